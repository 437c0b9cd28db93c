"""Fixtures of the test lab. Run tests that use them with sandbox/test or sandbox/lab."""

import io
import os
import shutil
import signal
import subprocess
import tarfile
import tempfile
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import pytest

from tests.support import fuzz, lab

_EVERYDAY = (("bubblewrap", "root"), ("docker", "plain"))

# A shell's background job ignores Ctrl-C, and so would every `orca` that a test interrupts.
signal.signal(signal.SIGINT, signal.default_int_handler)
fuzz.settings.load_profile("everyday")


@pytest.fixture(scope="session")
def private_network():
    lab.need(lab.network_is_private(), "a private network: run it with sandbox/test or sandbox/lab")


@pytest.fixture(params=[each if each in _EVERYDAY else lab.wide(each) for each in lab.USERS], ids="-".join)
def user(request, private_network):
    """Each runtime, as root and as a plain user. Two of the four are `wide`."""
    runtime, who = request.param
    is_root = os.getuid() == 0
    lab.need(is_root or who == "plain", "root: run sudo sandbox/test")
    with _user(request, runtime, lab.unused_uid() if is_root and who == "plain" else os.getuid()) as made:
        yield made


@pytest.fixture
def any_user(request, private_network):
    """The quickest combination: the invoking user, on bubblewrap."""
    with _user(request, "bubblewrap", os.getuid()) as made:
        yield made


@contextmanager
def _user(request, runtime, uid):
    request.getfixturevalue("docker_client" if runtime == "docker" else "bubblewrap")
    if runtime == "docker" and "claude" in request.fixturenames:
        lab.need(lab.engine_is_private(), "the lab's own engine for a real agent: run sudo sandbox/test")
    # Not in tmp_path, whose parents are closed to other users, nor in /tmp, which a sandbox replaces.
    with (
        tempfile.TemporaryDirectory(prefix="orca-user-", dir="/var/tmp") as home,
        closing(lab.User(runtime, uid, Path(home))) as made,
    ):
        yield made


@pytest.fixture(scope="session")
def bubblewrap():
    lab.need(shutil.which("bwrap"), "bubblewrap, which sandbox/test installs")
    probe = subprocess.run(["bwrap", "--unshare-all", "--ro-bind", "/", "/", "true"], capture_output=True)
    lab.need(probe.returncode == 0, f"a bubblewrap that works: {probe.stderr.decode().strip()}")


@pytest.fixture(scope="session")
def claude(private_network):
    """The pinned Claude Code."""
    program = lab.AGENTS_BIN / "claude"
    lab.need(program.exists(), "the pinned Claude Code, which sandbox/test installs")
    return program


@pytest.fixture(scope="session")
def node_dependencies():
    """A folder with package.json, package-lock.json and node_modules (is-number and ms). Copy from it."""
    folder = lab.TOOLS / "node-project"
    installed = shutil.which("node") and (folder / "node_modules").is_dir()
    lab.need(installed, "node and the packages of tests/tools/node-project, which sandbox/test installs")
    return folder


@pytest.fixture(scope="session")
def docker_client():
    import docker

    client = None
    if path := lab.engine_socket():
        with suppress(docker.errors.DockerException):
            client = docker.DockerClient(f"unix://{path}")  # asks the engine for its version
    lab.need(client, "a Docker engine: run sudo sandbox/test")
    with closing(client):
        yield client


@pytest.fixture(scope="session")
def busybox_image(docker_client):
    """The name of an image that holds busybox and nothing else."""
    program = shutil.which("busybox")
    is_static = program and subprocess.run(["ldd", program], capture_output=True).returncode != 0
    lab.need(is_static, "busybox-static, which sandbox/test installs")
    applets = subprocess.run([program, "--list"], capture_output=True, text=True, check=True).stdout.split()
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w", dereference=True) as tar:
        tar.add(program, "bin/busybox")
        for applet in set(applets) - {"busybox"}:
            link = tarfile.TarInfo(f"bin/{applet}")
            link.type, link.linkname = tarfile.SYMTYPE, "busybox"
            tar.addfile(link)
    name = f"orca-test-busybox-{os.urandom(4).hex()}"
    docker_client.api.import_image_from_data(archive.getvalue(), repository=name)
    yield name
    docker_client.images.remove(name, force=True)
