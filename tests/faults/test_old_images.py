"""`gc` removes the images that orca has replaced, and no others."""

import io

import pytest

from orca_runner import Orca
from orca_runner.runtimes.images import IMAGE_LABEL, tag_of
from tests.support.engines import answering
from tests.support.runs import inside, succeeded

pytestmark = [pytest.mark.xdist_group("faults"), pytest.mark.wide]


@pytest.mark.parametrize("engine", ["docker"], indirect=True)
def test_gc_removes_the_images_that_nothing_needs(any_user, engine, busybox_image, docker_client):
    client, env = answering(engine.url), {"DOCKER_HOST": engine.url, "ORCA_RUNTIME": "docker"}
    client.load_image(b"".join(docker_client.api.get_image(busybox_image)))
    projects = [any_user.project({"orca.toml": 'image = "Dockerfile"'}) for _ in range(2)]

    def built(project, version):
        any_user.write(project, {"Dockerfile": f"FROM {busybox_image}\nRUN sleep 1\nENV V={version}\n"})
        build = ("image", "build", "project", "--trust", "--no-cache", "--network", "none", "--json")
        return succeeded(any_user.orca(*build, cwd=project, env=env)).json[0]["tag"]

    def tags():
        return {tag for image in client.images() for tag in image["RepoTags"] or ()}

    recorded = built(projects[0], 1)
    succeeded(inside(any_user, projects[0], "true", "--trust", env=env))
    replaced, _newest = built(projects[0], 2), built(projects[0], 3)
    assert built(projects[1], 2) != replaced, "another project's is its own"
    built(projects[1], 3)
    for tag in ("orca-sidecar:earlier", tag_of("sidecar"), "registry.example/orca-sidecar:mine"):
        steps = io.BytesIO(f"FROM {busybox_image}\nENV TAG={tag}\n".encode())
        list(client.build(fileobj=steps, tag=tag, labels={IMAGE_LABEL: "sidecar"}, rm=True))

    orca, before = Orca(projects[0], env=any_user.env | env), tags()
    assert orca.gc().images == (), "none is 30 days old"
    assert set(orca.gc(caches=True, dry_run=True).images) == {replaced, "orca-sidecar:earlier"}
    assert tags() == before
    said = succeeded(any_user.orca("gc", "--caches", cwd=projects[0], env=env)).stdout
    assert before - tags() == {replaced, "orca-sidecar:earlier"} and f"deleted {replaced}" in said
    assert orca.gc(keep=0, caches=True).images == (recorded,), "one goes with the last run that names it"
