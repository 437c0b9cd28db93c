"""Images that a project describes in a Dockerfile or a devcontainer.json."""

from pathlib import Path

import pytest

from orca_runner.config.devcontainer import Build, read_devcontainer
from orca_runner.errors import UsageError
from orca_runner.runs.imaging import is_file
from tests.support import lab
from tests.support.runs import inside, succeeded

DEVCONTAINER = """\ufeff// Made by an editor.\r
{\r
  "name": "a // b, }", /* "image": "no" */\r
  "build": {"dockerfile": "Dockerfile", "context": "..", "args": {"WORD": "${localEnv:HOME:default}",},},\r
  "postCreateCommand": "npm ci",\r
}\r
"""


def test_a_devcontainer_is_read_as_editors_write_it():
    path = Path("/p/.devcontainer/devcontainer.json")
    build = Build(path.parent / "Dockerfile", path.parent / "..", {"WORD": "default"})
    assert read_devcontainer(path, DEVCONTAINER.encode()) == (build, ["postCreateCommand"])
    assert read_devcontainer(path, b'{"image": "python:3.12"}') == ("python:3.12", [])
    for content in (b"[]", b"{", b'{"dockerComposeFile": "a.yml"}', b'{"build": {"dockerfile": 1}}'):
        with pytest.raises(UsageError, match=r"devcontainer\.json"):
            read_devcontainer(path, content)


def test_a_file_is_told_from_the_name_of_an_image():
    files = ["Dockerfile", "ci/Dockerfile.dev", "a.Dockerfile", "Containerfile", "./x", "a/devcontainer.json"]
    assert all(map(is_file, files))
    assert not any(map(is_file, ["python:3.12", "team/dockerfile", "host:5000/a/b", "a:Dockerfile"]))


@lab.users("docker-plain", wide=["docker-root"])
def test_the_projects_image_is_built_with_consent_and_without_its_keys(user, busybox_image, docker_client):
    dockerfile = f"FROM {busybox_image}\nARG WORD\nENV WORD=$WORD\nCOPY . /copied\n"
    files = {".devcontainer/devcontainer.json": DEVCONTAINER, ".devcontainer/Dockerfile": dockerfile}
    files |= {"orca.toml": 'image = ".devcontainer/devcontainer.json"', "kept.txt": "", "skipped.txt": ""}
    project = user.project(files | {".gitignore": "local.json\n", ".dockerignore": ".*\nskipped.txt\n!.env"})
    user.write(project, {".env": "KEY=made-up\n", "local.json": "{}"})
    look = "echo $WORD $(ls -A /copied)"

    assert "--trust" in inside(user, project, look).stderr
    first = succeeded(inside(user, project, look, "--trust"))
    assert first.stdout.startswith("default kept.txt orca.toml\n")
    assert "image.build" in first.stderr and "postCreateCommand" in first.stderr
    (image,) = succeeded(user.orca("image", "build", "project", "--json", cwd=project)).json
    assert image in succeeded(user.orca("image", "list", "--json", cwd=project)).json
    assert image["id"] in next(project.glob(".orca/runs/*/sandbox.json")).read_text()

    docker_client.images.remove(image["tag"], force=True)
    missing = user.orca("replay", cwd=project)
    assert missing.returncode == 1 and "--image .devcontainer/devcontainer.json" in missing.stderr

    user.write(project, {".devcontainer/Dockerfile": f"FROM {busybox_image}\nRUN exit 3\n"})
    assert "--trust" in inside(user, project, look).stderr
    broken = inside(user, project, look, "--trust")
    assert broken.returncode == 1 and "RUN exit 3" in broken.stderr


@lab.users(wide=["docker-plain"])
def test_a_bundle_from_a_sub_folder_is_recorded_again_in_the_projects_image(user, busybox_image):
    project = user.project({"Dockerfile": f"FROM {busybox_image}\n", "sub/word": "old\n"})
    succeeded(inside(user, project / "sub", "cp word copy", "--image", "../Dockerfile"))
    succeeded(user.orca("export", "-o", "copy.orca", cwd=project))
    user.write(project, {"sub/word": "new\n"})
    (case,) = succeeded(user.orca("test", "--update", "--trust", "--json", cwd=project)).json["cases"]
    assert case["updated"]
