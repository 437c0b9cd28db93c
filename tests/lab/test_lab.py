"""The lab gives the other tests what they count on."""

import json
import os
import pwd
import socket
import subprocess
import sys

import pytest

from tests.support import lab


def test_user_has_their_own_uid_home_and_environment(user):
    lines = user.run(["sh", "-c", "id -u; touch ~/mine; echo $EXTRA"], env={"EXTRA": "given"}).stdout.split()
    assert lines == [str(user.uid), "given"]
    assert (user.home / "mine").stat().st_uid == user.uid
    names = {line.partition("=")[0] for line in user.run(["env"], env={"LANG": None}).stdout.splitlines()}
    assert names == {"PATH", "HOME", "DOCKER_HOST", "ORCA_RUNTIME"}


def test_plain_uid_has_no_account():
    with pytest.raises(KeyError):
        pwd.getpwuid(lab.unused_uid())


def test_project_is_committed_and_belongs_to_the_user(user):
    project = user.project({"src/a.txt": "text", "b.bin": b"\0", ".gitignore": "*.bin\n"})
    user.write(project, {"new/deep/c.txt": "later"})
    assert user.git("ls-files", cwd=project).split() == [".gitignore", "src/a.txt"]
    assert user.git("status", "--short", cwd=project) == "?? new/\n"
    assert {path.lstat().st_uid for path in (project, *project.rglob("*"))} == {user.uid}


def test_user_can_run_the_installed_package_and_the_agent(user, claude):
    program = "import json, sys, orca_runner.host, pygit2; print(json.dumps(sys.stdin.read()))"
    assert user.run(["python", "-c", program], input="piped").json == "piped"
    pinned = json.loads((lab.TOOLS / "agents/package.json").read_bytes())["dependencies"]
    assert user.run(["claude", "--version"]).stdout.split()[0] == pinned["@anthropic-ai/claude-code"]


def test_user_can_use_their_runtime(user, request):
    if user.runtime == "docker":
        run = "docker.from_env().containers.run(sys.argv[1], 'echo in', network_mode='none', remove=True)"
        image = request.getfixturevalue("busybox_image")
        result = user.run(["python", "-c", f"import docker, sys; sys.stdout.buffer.write({run})", image])
    else:
        result = user.run(["bwrap", "--unshare-all", "--ro-bind", "/", "/", "--proc", "/proc", "echo", "in"])
    assert result.stdout == "in\n", result


def test_node_dependencies_can_be_copied_into_a_project(user, node_dependencies):
    project = user.project({path.name: path for path in node_dependencies.iterdir()}, git=False)
    assert user.run(["node", "-p", "require('ms')('2s')"], project).stdout == "2000\n"


def test_network_with_another_interface_is_not_private(monkeypatch, private_network):
    monkeypatch.setattr(socket, "if_nameindex", lambda: [(1, "lo"), (2, "eth0")])
    monkeypatch.setattr(lab, "_is_up", lambda name: True)
    assert not lab.network_is_private()


@pytest.mark.parametrize(("ci", "outcome"), [("true", pytest.fail.Exception), ("", pytest.skip.Exception)])
def test_what_is_missing_is_a_skip_but_in_ci_a_failure(monkeypatch, ci, outcome):
    monkeypatch.setenv("CI", ci)
    with pytest.raises((pytest.fail.Exception, pytest.skip.Exception), match="needs an engine") as raised:
        lab.need(False, "an engine")
    assert raised.type is outcome


def test_lab_hides_the_environment_and_listeners_outside_it(bubblewrap):
    program = (
        "import os, socket, sys; print(os.environ.get('PLANTED'));"
        "print(socket.socket().connect_ex(('127.0.0.1', int(sys.argv[1]))) != 0); sys.exit(7)"
    )
    env = {"PATH": os.environ["PATH"], "ORCA_VENV": sys.prefix, "PLANTED": "outside"}
    with socket.create_server(("127.0.0.1", 0)) as listener:
        argv = [lab.TOOLS.parents[1] / "sandbox/lab", "python", "-c", program, str(listener.getsockname()[1])]
        result = subprocess.run(argv, env=env, capture_output=True, text=True)
    assert (result.returncode, result.stdout.split()) == (7, ["None", "True"]), result.stderr
