"""What every runtime promises, as root and as a plain user, through the installed command."""

import json
import os
import select
import shutil
import socket
from contextlib import ExitStack

import pytest

from tests.support import lab
from tests.support.runs import (
    AGENT_FILES,
    fingerprint,
    inside,
    leftovers,
    record,
    replays_exactly,
    sh,
    succeeded,
    tool_results,
)


@pytest.fixture(params=lab.USERS, ids="-".join)
def user(user):
    """All four, on every commit."""
    return user


def test_streams_stay_apart_and_a_failing_command_is_a_result(user):
    project = user.project({})
    result = inside(user, project, "cat; echo out >/dev/stdout; echo err >&2; exit 7", input="in\n")
    assert (result.returncode, result.stdout) == (7, "in\nout\n"), result
    assert "\nerr\n" in result.stderr
    again = user.orca("replay", cwd=project)
    assert (again.returncode, again.stdout) == (7, "in\nout\n"), again


def test_the_agent_has_no_privileges_and_is_limited(user):
    script = (
        "id -u; grep -E '^(Cap(Prm|Eff|Bnd|Amb)|NoNewPrivs|Seccomp):' /proc/self/status; ls /run /var/run"
    )
    uid, *status = inside(user, user.project({}), script).stdout.splitlines()
    assert int(uid) == user.uid if user.uid else int(uid) != 0
    none = "0" * 16
    expected = {
        "CapPrm": none,
        "CapEff": none,
        "CapBnd": none,
        "CapAmb": none,
        "NoNewPrivs": "1",
        "Seccomp": "2",
    }
    assert dict(line.split(":\t") for line in status) == expected
    script = (
        "cat /sys/fs/cgroup/pids/pids.max /sys/fs/cgroup/pids.max; grep 'Max processes' /proc/self/limits"
    )
    assert "8192" in inside(user, user.project({}), script).stdout.split()


REACH = """
import json, socket, sys
tcp, udp, abstract, *paths = sys.argv[1:]
reached = []
targets = [(socket.AF_INET, ("127.0.0.1", int(tcp))), (socket.AF_UNIX, "\\0" + abstract)]
for family, address in targets + [(socket.AF_UNIX, path) for path in paths]:
    if socket.socket(family).connect_ex(address) == 0:
        reached.append(address)
socket.socket(type=socket.SOCK_DGRAM).sendto(b"hello", ("127.0.0.1", int(udp)))
print(json.dumps({"reached": reached, "interfaces": [name for _, name in socket.if_nameindex()]}))
"""


def test_listeners_outside_receive_nothing_in_record_or_replay(user):
    project = user.project({**AGENT_FILES, "reach.py": REACH, ".gitignore": "node_modules\n"})
    folders = [user.home / "tools/bin", user.home / "data", project / "node_modules", project, user.home]
    user.write(user.home, {"tools/bin/tool": "", "data/file": "", f"{project.name}/node_modules/file": ""})
    with ExitStack() as stack:
        tcp = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        udp = stack.enter_context(socket.socket(type=socket.SOCK_DGRAM))
        udp.bind(("127.0.0.1", 0))
        abstract, paths = f"orca-test-{os.urandom(4).hex()}", [str(folder / "socket") for folder in folders]
        listeners = [tcp, udp]
        for address in ["\0" + abstract, *paths]:
            listeners.append(stack.enter_context(socket.socket(socket.AF_UNIX)))
            listeners[-1].bind(address)
            listeners[-1].listen()
        for path in paths:
            os.chmod(path, 0o777)
        reach = [
            "python3",
            "reach.py",
            str(tcp.getsockname()[1]),
            str(udp.getsockname()[1]),
            abstract,
            *paths,
        ]
        env = {"PATH": f"{folders[0]}:{user.env['PATH']}"}

        _, origin = record(user, project, [sh(" ".join(reach)), "Done."], "--mount", folders[1], env=env)
        assert json.loads(tool_results(origin)[0].splitlines()[0]) == {"reached": [], "interfaces": ["lo"]}
        replays_exactly(user, project, 2, env=env)
        assert select.select(listeners, [], [], 0)[0] == []

        # The same program outside the sandbox reaches every one of them.
        user.run(reach, project)
        assert len(select.select(listeners, [], [], 0)[0]) == len(listeners)


def test_private_files_cannot_be_read_in_record_or_replay(user):
    project = user.project({**AGENT_FILES, ".gitignore": "*.pem\n"})
    secret = "not-for-the-agent"
    private = [
        ".ssh/id_ed25519",
        "notes.txt",
        "tools/.npmrc",
        "other-project/file",
        f"{project.name}/deploy.pem",
    ]
    user.write(
        user.home, dict.fromkeys(private, secret) | {"tools/bin/readable": "visible\n", "tools/lib/file": ""}
    )
    if os.getuid() == 0:
        private.append("tools/bin/root-only")
        (user.home / private[-1]).write_text(secret)
        (user.home / private[-1]).chmod(0o600)
    env = {"PATH": f"{user.home / 'tools/bin'}:{user.env['PATH']}"}
    script = [
        sh(f"cd ~; cat tools/bin/readable {' '.join(private)} 2>/dev/null"),
        sh("cat /etc/shadow .orca/.gitignore ~/.config/orca/* 2>/dev/null"),
        sh("ls -d .orca ~/.ssh ~/.local/state/orca ~/.cache/orca /proc/*/root/orca 2>/dev/null"),
        "Done.",
    ]
    _, origin = record(user, project, script, env=env)
    assert tool_results(origin) == ["visible\nexit 1", "exit 1", "exit 2"]
    replays_exactly(user, project, 4, env=env)


def test_the_agent_cannot_stop_its_sidecar(user):
    project = user.project(AGENT_FILES)
    _, origin = record(
        user, project, [sh("for s in INT TERM STOP KILL; do kill -$s 1; done 2>/dev/null; true"), "Done."]
    )
    assert tool_results(origin) == ["exit 0"]


def test_the_workspace_is_a_plain_folder_at_its_own_path_and_the_checkout_is_never_written(user):
    project = user.project({"src/deep/a.txt": "a\n", "b.txt": "b\n", ".gitignore": "node_modules\n"})
    user.write(project, {"node_modules/pkg/index.js": "old\n", "node_modules/gone/index.js": ""})
    before = fingerprint(project)
    script = """set -e; pwd; cd ..; git mv src lib; rm b.txt; git status --short
        echo new >>node_modules/pkg/index.js; rm -r node_modules/gone; mkdir node_modules/added
        cat node_modules/pkg/index.js; ls node_modules; touch ~/file /tmp/file /var/tmp/file /dev/shm/file
        ! touch /usr/file /etc/file /file 2>/dev/null"""
    result = succeeded(inside(user, project / "src", script))
    status = " D b.txt\nR  src/deep/a.txt -> lib/deep/a.txt\n"
    assert result.stdout == f"{project / 'src'}\n{status}old\nnew\nadded\npkg\n"
    assert succeeded(user.orca("replay", "--strict", cwd=project)).stdout == result.stdout
    assert fingerprint(project) == before
    assert not (user.home / "file").exists()


def test_nothing_stays_and_the_user_can_delete_all_that_is_left(user):
    project = user.project({".gitignore": "node_modules\n"})
    user.write(project, {"node_modules/pkg/index.js": ""})
    script = """sleep 600 & rm -r node_modules/pkg
        for d in ~/a /tmp/a a node_modules/a; do mkdir -p $d/b; chmod 0 $d/b $d; done"""
    run_id = succeeded(inside(user, project, script, "--json")).json["runId"]
    assert leftovers(user, run_id) == []
    succeeded(inside(user, project, "test ! -e a"))
    succeeded(user.run(["rm", "-rf", project, ".cache", ".local", ".config"]))


def test_package_caches_are_there_and_stay_unchanged(user):
    user.write(user.home, {".npm/_cacache/index/entry": "cached\n"})
    script = "cd ~/.npm/_cacache; echo more >>index/entry; cat index/entry; mkdir ../_logs"
    assert succeeded(inside(user, user.project({}), script)).stdout == "cached\nmore\n"
    assert (user.home / ".npm/_cacache/index/entry").read_text() == "cached\n"


def test_a_mount_is_read_only_unless_asked_and_a_replay_never_writes_it(user):
    project = user.project({})
    user.write(user.home, {"in/file": "given\n", "out/log": ""})
    for path in ("out", "out/log"):
        (user.home / path).chmod(0o777)
    flags = ("--mount", "~/in:/data", "--mount", "~/out:rw")
    script = "cat /data/file >>~/out/log; ! touch /data/new 2>/dev/null"
    succeeded(inside(user, project, script, *flags))
    succeeded(user.orca("replay", cwd=project))
    assert (user.home / "out/log").read_text() == "given\n"


def test_a_time_limit_stops_even_an_agent_that_ignores_it(user):
    project = user.project({})
    result = inside(user, project, "trap '' TERM; echo kept >file; sleep 600", "--timeout", "2", "--json")
    assert (result.returncode, result.json["changedFiles"]) == (124, 1), result
    assert "run.timeout" in result.stderr


def test_paths_with_separators_in_them_work(user):
    project = user.project({"a.txt": "a\n", ".gitignore": "node_modules\n"})
    user.write(project, {"node_modules/file": "dependency\n"})
    project = project.rename(project.with_name("my proj,ect:\\ é'\""))
    env = {"XDG_CACHE_HOME": user.home / "ca che,:", "XDG_STATE_HOME": user.home / "st ate,:"}
    result = succeeded(
        inside(user, project, "pwd; cat node_modules/file; echo b >>a.txt", "--apply", env=env)
    )
    assert result.stdout == f"{project}\ndependency\n"
    assert (project / "a.txt").read_text() == "a\nb\n"


def test_a_replay_works_on_the_other_runtime(user, docker_client, bubblewrap):
    project = user.project(AGENT_FILES)
    record(user, project, [sh("id -u; id -un; hostname; umask; env | sort; echo x >file"), "Done."])
    other = {"docker": "bubblewrap", "bubblewrap": "docker"}[user.runtime]
    assert replays_exactly(user, project, 2, "--runtime", other).json["runtime"] == other
    preferred = replays_exactly(user, project, 2, env={"ORCA_RUNTIME": None})
    assert preferred.json["runtime"] == user.runtime


@lab.users("docker-root", "docker-plain", wide=[])
def test_an_image_brings_its_own_tools(user, busybox_image):
    project = user.project({"a.txt": "a\n"})
    script = "test ! -e /usr/bin/git && whoami >/dev/null && ls /sys/class/net && cat a.txt >b.txt"
    assert succeeded(inside(user, project, script, "--image", busybox_image)).stdout == "lo\n"
    report = succeeded(user.orca("replay", "--strict", "--json", cwd=project)).json
    assert report["treesMatched"] == report["treesTotal"] == 1

    assert (
        "run `orca image build codex`"
        in user.orca("record", "--image", "orca-codex", "codex", cwd=project).stderr
    )
    missing = user.orca("record", "--image", busybox_image, "claude", cwd=project)
    assert (missing.returncode, "claude is not in the image" in missing.stderr) == (1, True), missing
    assert len(user.orca("list", "--json", cwd=project).json) == 2


@lab.users("bubblewrap-root", "bubblewrap-plain", wide=[])
def test_a_bubblewrap_without_overlays_uses_copies_and_still_hides_sockets(user):
    old = f'#!/bin/sh\ncase "$*" in *-overlay*) exit 1;; esac\nexec {shutil.which("bwrap")} "$@"\n'
    project = user.project({".gitignore": "node_modules\n"})
    user.write(user.home, {"old/bwrap": old, f"{project.name}/node_modules/file": "old\n"})
    (user.home / "old/bwrap").chmod(0o755)
    script = """echo new >>node_modules/file; cat node_modules/file
        test ! -S ~/old/socket && ! grep " $PWD/node_modules overlay" /proc/mounts"""
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(user.home / "old/socket"))
        result = inside(user, project, script, env={"PATH": f"{user.home / 'old'}:{user.env['PATH']}"})
    assert succeeded(result).stdout == "old\nnew\n"
    assert (project / "node_modules/file").read_text() == "old\n"
