"""The test lab as tests see it: what this machine offers, and users who run `orca` in it.

sandbox/lab makes the lab; tests/conftest.py turns this module into fixtures.
"""

import fcntl
import itertools
import json
import os
import pwd
import shutil
import signal
import socket
import struct
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

TOOLS = Path(__file__).parents[1] / "tools"
AGENTS_BIN = Path(os.environ.get("ORCA_TEST_AGENTS") or TOOLS / "agents") / "node_modules/.bin"
VENV_BIN = Path(sys.executable).parent
SYSTEM_PATH = ("/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin")
RUN_TIMEOUT_S = 120
USERS = [(runtime, who) for runtime in ("docker", "bubblewrap") for who in ("root", "plain")]

_SIOCGIFFLAGS = 0x8913
_IFF_UP = 1
_ENGINE_INTERFACES = ("docker0", "br-", "veth")


def need(present, what):
    """Skip for want of something; in CI, fail."""
    if not present:
        stop = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        stop(f"needs {what}")


def network_is_private():
    """Loopback is up, and nothing else but a Docker engine's own bridges."""
    up = {
        name for _, name in socket.if_nameindex() if not name.startswith(_ENGINE_INTERFACES) and _is_up(name)
    }
    return up == {"lo"}


def _is_up(interface):
    with socket.socket(type=socket.SOCK_DGRAM) as probe:
        answer = fcntl.ioctl(probe, _SIOCGIFFLAGS, struct.pack("16s24x", interface.encode()))
    return struct.unpack_from("16xH", answer)[0] & _IFF_UP


def engine_socket():
    """The socket in DOCKER_HOST, if there is one. Tests look for an engine nowhere else."""
    path = Path(os.environ.get("DOCKER_HOST", "").removeprefix("unix://"))
    return path if os.access(path, os.W_OK) and path.is_socket() else None


def engine_is_private():
    """The engine lives in this network, so that not even a faulty container can leave it."""
    with suppress(OSError), socket.socket(socket.AF_UNIX) as connection:
        connection.connect(str(engine_socket()))
        (pid,) = struct.unpack("i", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 4))
        return os.path.samefile(f"/proc/{pid}/ns/net", "/proc/self/ns/net")
    return False


def unused_uid():
    taken = {account.pw_uid for account in pwd.getpwall()}
    return next(uid for uid in itertools.count(54321) if uid not in taken)


class Result(subprocess.CompletedProcess):
    @property
    def json(self):
        try:
            return json.loads(self.stdout)
        except ValueError:
            pytest.fail(f"stdout is not one JSON document: {self!r}")

    def __repr__(self):
        return f"{self.args} exited {self.returncode}\n--- stdout\n{self.stdout}\n--- stderr\n{self.stderr}"


class User:
    """Someone with an empty HOME and a cleared environment.

    Wherever a method takes `env`, it is laid over `.env`, and None as a value removes a variable.
    """

    def __init__(self, runtime, uid, home):
        self.runtime = runtime
        self.uid = uid
        self.gid = os.getgid() if uid == os.getuid() else uid
        self.home = home
        node = [os.path.dirname(os.path.realpath(found))] if (found := shutil.which("node")) else []
        extra = [folder for folder in node if folder not in SYSTEM_PATH]
        self.env = {
            "PATH": ":".join([str(VENV_BIN), str(AGENTS_BIN), *extra, *SYSTEM_PATH]),
            "HOME": str(home),
            "LANG": "C.UTF-8",
            # Always set, so that orca never turns to an engine of the host.
            "DOCKER_HOST": f"unix://{engine_socket() or home / 'no-engine.sock'}",
            "ORCA_RUNTIME": runtime,
        }
        self._projects = itertools.count(1)
        self._processes = []
        self.own(home)

    def own(self, path):
        """Hand a file or a whole folder to this user."""
        if self.uid != os.getuid():
            subprocess.run(["chown", "-hR", f"{self.uid}:{self.gid}", path], check=True)

    def write(self, folder, files):
        """Write `files` (relative path to text, bytes, or a Path to copy) as this user would."""
        for name, content in files.items():
            path = folder / name
            new = [made for made in (path, *path.parents) if not made.exists()]
            path.parent.mkdir(parents=True, exist_ok=True)
            if not isinstance(content, Path):
                path.write_bytes(content.encode() if isinstance(content, str) else content)
            elif content.is_dir():
                shutil.copytree(content, path, symlinks=True)
            else:
                shutil.copy2(content, path)
            if new:
                self.own(new[-1])

    def project(self, files, git=True):
        """A new folder in HOME. With `git`, all that is not ignored is committed on main."""
        folder = self.home / f"project-{next(self._projects)}"
        folder.mkdir()
        self.own(folder)
        self.write(folder, files)
        if git:
            self.git("init", "--initial-branch=main", cwd=folder)
            self.git("add", "--all", cwd=folder)
            self.git("commit", "--allow-empty", "--message=Start", cwd=folder)
        return folder

    def git(self, *args, cwd):
        """Its output. Git refuses a repository of another user, so tests go through here."""
        result = self.run(
            ["git", "-c", "user.name=Test", "-c", "user.email=test@example.invalid", *args], cwd
        )
        assert result.returncode == 0, result
        return result.stdout

    def command(self, argv):
        """`argv`, made to run as this user under the same process id. For pexpect, with `env=user.env`."""
        argv = [str(argument) for argument in argv]
        if self.uid == os.getuid():
            return argv
        groups = f"--groups={engine.stat().st_gid}" if (engine := engine_socket()) else "--clear-groups"
        return [shutil.which("setpriv"), f"--reuid={self.uid}", f"--regid={self.gid}", groups, "--", *argv]

    def popen(self, argv, cwd=None, env=None, **options):
        """A process that leads its own group, with text pipes and no stdin unless `options` differ."""
        env = {name: str(value) for name, value in (self.env | (env or {})).items() if value is not None}
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        options = pipes | {"text": True, "start_new_session": True} | options
        process = subprocess.Popen(self.command(argv), cwd=cwd or self.home, env=env, **options)
        self._processes.append(process)
        return process

    def run(self, argv, cwd=None, env=None, input=None, timeout=RUN_TIMEOUT_S):
        process = self.popen(argv, cwd, env, stdin=subprocess.DEVNULL if input is None else subprocess.PIPE)
        try:
            stdout, stderr = process.communicate(input, timeout)
        except subprocess.TimeoutExpired as late:
            pytest.fail(f"{late}\n--- stdout\n{late.stdout}\n--- stderr\n{late.stderr}")
        return Result(argv, process.returncode, stdout, stderr)

    def orca(self, *args, **options):
        """The installed command. Takes the options of `run`."""
        return self.run([VENV_BIN / "orca", *args], **options)

    def close(self):
        """Kill what the test left running."""
        for process in self._processes:
            with process:
                if process.poll() is None:
                    kill = os.killpg if os.getpgid(process.pid) == process.pid else os.kill
                    kill(process.pid, signal.SIGKILL)


def wide(*values, **options):
    """A parameter that only `-m wide` runs."""
    return pytest.param(*values, marks=pytest.mark.wide, **options)


def users(*everyday, wide=None):
    """Runs a test as these users, such as "docker-plain", and under `-m wide` as `wide`, or all others."""
    wide = [name for name in map("-".join, USERS) if name not in everyday] if wide is None else wide
    marks = dict.fromkeys(everyday, ()) | dict.fromkeys(wide, pytest.mark.wide)
    chosen = [pytest.param(tuple(name.split("-")), marks=mark, id=name) for name, mark in marks.items()]
    return pytest.mark.parametrize("user", chosen, indirect=True)
