"""Images that orca built and has replaced since: one for each edit of a Dockerfile, and each upgrade."""

from contextlib import suppress

from orca_runner.runtimes.engine import Engine, engine_errors
from orca_runner.runtimes.images import IMAGE_LABEL, PROJECT_LABEL, tag_of


def remove_old(engine: Engine, project: str, named: bytes, before_s: float, *, dry_run: bool) -> list[str]:
    """Their tags. One stays if it was built after `before_s`, or its id or tag is in `named`.

    So do this orca's sidecar, the newest of the `project`, and those of other projects.
    """
    from docker.errors import APIError

    with engine_errors("list the images"):
        found = sorted(engine.client.images(filters={"label": IMAGE_LABEL}), key=lambda one: -one["Created"])
    tagged = [(image, tag, tag.rpartition("/")[2]) for image in found for tag in image["RepoTags"] or ()]
    old = [
        (image, tag)
        for image, tag, name in tagged
        if name.startswith("orca-project:") and image["Labels"].get(PROJECT_LABEL) == project
    ][1:]
    old += [
        (image, tag)
        for image, tag, name in tagged
        # One in a registry's name is the user's own, as for a cluster.
        if tag.removeprefix("localhost/").startswith("orca-sidecar:") and name != tag_of("sidecar")
    ]
    removed = []
    for image, tag in old:
        if image["Created"] < before_s and not any(name.encode() in named for name in (image["Id"], tag)):
            # The engine refuses while a container has it.
            with engine_errors(f"remove the image {tag}"), suppress(APIError):
                if not dry_run:
                    engine.client.remove_image(tag)
                removed.append(tag)
    return removed
