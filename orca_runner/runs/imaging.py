"""Which image a run's tools come from, and `orca image`."""

import os
import re
import shlex
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from orca_runner.errors import UsageError
from orca_runner.reporter import Reporter
from orca_runner.runs.caller import Caller
from orca_runner.runs.recipe import HostMount
from orca_runner.runtimes.base import Runtime
from orca_runner.runtimes.engine import Engine, connect
from orca_runner.runtimes.far.runtime import FarRuntime, refuse_writable
from orca_runner.runtimes.job_container import THIS_CONTAINER, JobContainer

if TYPE_CHECKING:
    from orca_runner.runs.project_image import Consent
    from orca_runner.runtimes.images import BuildOptions, Image

# No image can be called so: a name has no capitals, and does not start with a dot or a slash.
_FILE = re.compile(r"[./].*|[^:]*((Docker|Container)file[^/:]*|devcontainer\.json)")


def is_file(image: str) -> bool:
    """Whether it names a Dockerfile or a `devcontainer.json`."""
    return _FILE.fullmatch(image) is not None


def typed(caller: Caller, image: str | None) -> str | None:
    """`--image` as `orca.toml` would have it, where a file's path starts at the project's root."""
    return f"./{os.path.relpath(caller.cwd / image, caller.root)}" if image and is_file(image) else image


def image_id(caller: Caller, runtime: Runtime, image: str, consent: Consent | None = None) -> str:
    """Builds an image that is named by its file."""
    if is_file(image):
        from orca_runner.runs.project_image import project_image

        if not isinstance(engine := getattr(runtime, "engine", None), Engine):
            raise UsageError(f"the {runtime.name} runtime cannot build {image}", "use --runtime docker")
        image = project_image(caller, engine, caller.root / image, consent)
    return runtime.image_id(image)


def recorded_image_id(caller: Caller, runtime: Runtime, image: str, recorded: str | None) -> str:
    """The recording's very image, or else what has its name now. A run cannot have a file built."""
    if recorded:
        with suppress(UsageError):
            return runtime.image_id(recorded)
    if is_file(image):
        raise UsageError(
            f"the image that the recording built from {image} is not here",
            f"pass --image {shlex.quote(os.path.relpath(caller.root / image, caller.cwd))} to build it",
        )
    found = runtime.image_id(image)
    # A cluster knows images only by name.
    if recorded and found != image:
        caller.reporter.log(
            "warn", "replay.environment", changed=image, hint=f"the recording used {recorded}"
        )
    return found


def image_for(
    runtime: Runtime, named: str | None, adapter: str, mounts: Sequence[HostMount], reporter: Reporter
) -> str | None:
    """The `named` one. Without, None for the host's tools, or where those cannot serve one of ours."""
    if isinstance(runtime, JobContainer):
        return THIS_CONTAINER
    if not isinstance(runtime, FarRuntime):
        return named
    for mount in mounts:
        if mount.writable:
            raise refuse_writable(mount.source)
    own = runtime.prepare(None if named else adapter, reporter)
    if own:
        hint = "this runtime cannot show your own tools; name another --image, or use --runtime bubblewrap"
        reporter.log("info", "image.default", image=own, hint=hint)
    return named or own


def list_images(caller: Caller) -> list[Image]:
    from orca_runner.runtimes.images import Images

    return Images(connect(caller.host), caller.host, caller.reporter).listed()


def build_images(caller: Caller, names: Sequence[str], options: BuildOptions, trust: bool) -> list[Image]:
    from orca_runner.config.project import load_project
    from orca_runner.runs.project_image import project_image
    from orca_runner.runtimes.images import Images, check_name

    for name in names:
        if name != "project":
            check_name(name)
    engine, tags = connect(caller.host), []
    images = Images(engine, caller.host, caller.reporter, options)
    for name in names:
        if name != "project":
            tags.append(images.build(name))
        elif (described := load_project(caller.root).image) and is_file(described):
            tags.append(
                project_image(caller, engine, caller.root / described, caller.consent(trust), options)
            )
        else:
            raise UsageError("orca.toml names no Dockerfile", 'add one, as in image = "Dockerfile"')
    return [image for image in images.listed() if image.tag in tags]
