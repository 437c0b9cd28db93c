"""Engines that cannot see the client's files, and a sidecar image that takes seconds to make."""

import io
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import sysconfig
import tarfile
import tempfile
from contextlib import contextmanager, suppress
from importlib import metadata
from pathlib import Path

import docker
from filelock import FileLock
from packaging.requirements import Requirement

import orca_runner
from tests.support import lab
from tests.support.runs import eventually

_NOT_FOR_A_REPLAY = {"docker", "genai-prices", "mcp", "pillow", "resvg-py"}
_NOT_FOR_THE_SIDECAR = _NOT_FOR_A_REPLAY | {"typer"}
_NOT_PACKED = re.compile(
    r"/(test|tests|site-packages|dist-packages|idlelib|tkinter|ensurepip|config-3[^/]*)$"
)
_LAUNCHER = """#!{python} -IS
import os, sys
os.environ.update(SSL_CERT_FILE=os.devnull, SSL_CERT_DIR="/site")
sys.path.append("/site")
from orca_runner.{module} import main
main()
"""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def answering(url):
    with suppress(docker.errors.DockerException, OSError):
        return docker.APIClient(url)
    return None


@contextmanager
def running(command, log, group=False, **options):
    with log.open("wb") as output:
        process = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, start_new_session=True, **options
        )
    try:
        yield process
    finally:
        # Podman's service is a child of the command.
        with suppress(ProcessLookupError):
            (os.killpg if group else os.kill)(process.pid, signal.SIGTERM)
        process.wait()


@contextmanager
def blind_docker(*flags, within=()):
    """The URL of an engine on TCP, for which the folders of every test user are empty."""
    lab.need(os.getuid() == 0 and shutil.which("dockerd"), "root and dockerd: run sudo sandbox/test")
    url = f"tcp://127.0.0.1:{free_port()}"
    with tempfile.TemporaryDirectory(prefix="orca-engine-", dir="/var/tmp") as folder:
        os.chmod(folder, 0o711)
        Path(folder, "daemon.json").write_text("{}")
        hide = f'mount -t tmpfs none /run && mkdir /run/e && mount --bind {folder} /run/e && mount -t tmpfs none /var/tmp && exec "$@"'  # noqa: E501
        engine = ["dockerd", "--host", url, "--tls=false", "--config-file=/run/e/daemon.json", *flags]
        engine += ["--data-root=/run/e/data", "--bridge=none", "--iptables=false", "--ip-forward=false"]
        log = Path(folder, "log")
        with running([*within, "unshare", "--mount", "sh", "-c", hide, "sh", *engine], log) as process:
            eventually(lambda: answering(url) or process.poll() is not None, "the engine")
            assert process.poll() is None, log.read_text()
            yield url


@contextmanager
def with_built_images():
    """The socket and the TCP address of an engine that has what sandbox/build-images has built."""
    folder = Path(__file__).parents[2] / ".images"
    lab.need(os.getuid() == 0 and (folder / "data").is_dir(), "the images of sudo sandbox/build-images")
    urls = f"unix:///run/orca-images-{os.getpid()}.sock", f"tcp://127.0.0.1:{free_port()}"
    engine = ["dockerd", *(f"--host={url}" for url in urls), "--tls=false", f"--data-root={folder}/data"]
    engine += [f"--config-file={folder}/daemon.json", "--exec-root=/run/orca-images", "--bridge=none"]
    engine += ["--pidfile=/run/orca-images.pid", "--iptables=false", "--ip-forward=false"]
    engine += ["--containerd-namespace=images", "--containerd-plugins-namespace=images-plugins"]
    with FileLock(folder / "lock"), running(engine, folder / "engine.log") as process:
        eventually(lambda: answering(urls[0]) or process.poll() is not None, "the engine")
        assert process.poll() is None, (folder / "engine.log").read_text()
        yield urls


# Each of these gives a plain URL for the test itself, and the variables that lead `user` to the engine.


@contextmanager
def by_context(user):
    with blind_docker() as url:
        for command in (["create", "far", f"--docker=host={url}"], ["use", "far"]):
            assert user.run(["docker", "context", *command], env={"DOCKER_HOST": None}).returncode == 0
        yield url, {"DOCKER_HOST": None}


@contextmanager
def remapped(user):
    """Behind a local socket, with user ids of its own."""
    with _accounts(user) as accounts:
        socket_path = Path("/run/orca-remapped") / f"{os.getpid()}.sock"
        with blind_docker(f"--userns-remap={user.uid}", within=accounts) as url, _forwarded(socket_path, url):
            yield url, {"DOCKER_HOST": f"unix://{socket_path}"}


@contextmanager
def _forwarded(path, url):
    lab.need(shutil.which("socat"), "socat")
    path.parent.mkdir(exist_ok=True)
    command = ["socat", "-t600", f"UNIX-LISTEN:{path},fork,mode=666", url.replace("tcp://", "TCP:")]
    with running(command, path.with_suffix(".log")):
        eventually(path.exists, "socat")
        yield


@contextmanager
def over_tls(user):
    lab.need(shutil.which("socat"), "socat")
    folder, port = user.home / "certificates", free_port()
    folder.mkdir()
    request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=engine -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(
        ["openssl", *request.split(), "-keyout", "key.pem", "-out", "cert.pem"],
        cwd=folder,
        capture_output=True,
    ).check_returncode()
    shutil.copy(folder / "cert.pem", folder / "ca.pem")
    user.own(folder)
    with blind_docker() as url:
        secured = f"OPENSSL-LISTEN:{port},bind=127.0.0.1,fork,cert=cert.pem,key=key.pem,cafile=ca.pem"
        with running(
            ["socat", "-t600", secured, url.replace("tcp://", "TCP:")], user.home / "log", cwd=folder
        ):
            env = {"DOCKER_TLS_VERIFY": "1", "DOCKER_CERT_PATH": str(folder)}
            yield url, env | {"DOCKER_HOST": f"tcp://127.0.0.1:{port}"}


@contextmanager
def over_ssh(user):
    lab.need(shutil.which("sshd"), "openssh-server")
    folder, port = user.home / "ssh", free_port()
    folder.mkdir()
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / "key"], check=True)
    options = f"-i {folder}/key -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null -o LogLevel=ERROR"
    # ssh takes its settings from the account's home, and the test's user has no account.
    (folder / "ssh").write_text(f'#!/bin/sh\nexec {shutil.which("ssh")} -F none {options} "$@"\n')
    (folder / "ssh").chmod(0o755)
    shutil.copy(folder / "key", user.home / "host-key")
    user.own(folder)
    Path("/run/sshd").mkdir(exist_ok=True)
    with blind_docker() as url, _accounts(user) as accounts:
        settings = {
            "ListenAddress": f"127.0.0.1:{port}",
            "HostKey": user.home / "host-key",
            "PidFile": "none",
        }
        settings |= {"AuthorizedKeysFile": folder / "key.pub", "StrictModes": "no", "MaxStartups": 100}
        settings |= {"SetEnv": f"DOCKER_HOST={url}"}
        server = [
            shutil.which("sshd"),
            "-De",
            "-f",
            "/dev/null",
            *(f"-o{k}={v}" for k, v in settings.items()),
        ]
        as_user = user.command
        user.command = lambda argv: [*accounts, *as_user(argv)]
        with running([*accounts, *server], user.home / "log"):
            eventually(lambda: "listening" in (user.home / "log").read_text(), "sshd")
            path = f"{folder}:{user.env['PATH']}"
            yield url, {"DOCKER_HOST": f"ssh://tester@127.0.0.1:{port}", "PATH": path}


@contextmanager
def rootless_podman(user):
    lab.need(shutil.which("podman") and shutil.which("newuidmap"), "podman and uidmap")
    url = f"unix://{user.home}/podman.sock"
    user.write(user.home, {"run/keep": ""})
    env = user.env | {"XDG_RUNTIME_DIR": str(user.home / "run")}
    podman = ["podman", "--cgroup-manager=cgroupfs", "--events-backend=file", "--storage-driver=overlay"]
    # crun refuses a machine that has both versions of cgroups.
    podman.append("--runtime=runc")
    with _accounts(user) as accounts:
        serve = [*accounts, *user.command([*podman, "system", "service", "--time=0", url])]
        with running(serve, user.home / "log", group=True, env=env, cwd=user.home) as process:
            eventually(lambda: answering(url) or process.poll() is not None, "Podman")
            assert process.poll() is None, (user.home / "log").read_text()
            yield url, {"DOCKER_HOST": url}
    # It keeps a process for its user namespace.
    os.kill(int((user.home / "run/libpod/tmp/pause.pid").read_text()), signal.SIGKILL)


@contextmanager
def _accounts(user):
    """The start of a command for which `user` has an account and further ids. The machine's files stay."""
    lab.need(os.getuid() == 0, "root: run sudo sandbox/test")
    ids = "tester:200000:65536\n"
    files = {"subuid": ids, "subgid": ids, "group": f"root:x:0:\ntester:x:{user.gid}:\n"}
    accounts = ["root:*:0:0::/:/bin/sh", "sshd:*:99:99::/run/sshd:/bin/false"]
    files["passwd"] = "\n".join([*accounts, f"tester:*:{user.uid}:{user.gid}::{user.home}:/bin/sh\n"])
    with tempfile.TemporaryDirectory() as folder:
        for name, text in files.items():
            Path(folder, name).write_text(text)
        script = f'for name in {" ".join(files)}; do mount --bind {folder}/$name /etc/$name; done; exec "$@"'
        yield ["unshare", "--mount", "sh", "-ec", script, "sh"]


def add_busybox(tar):
    program = shutil.which("busybox")
    is_static = program and subprocess.run(["ldd", program], capture_output=True).returncode != 0
    lab.need(is_static, "busybox-static, which sandbox/test installs")
    applets = subprocess.run([program, "--list"], capture_output=True, text=True, check=True).stdout.split()
    tar.add(program, "bin/busybox")
    for applet in set(applets) - {"busybox"}:
        link = tarfile.TarInfo(f"bin/{applet}")
        link.type, link.linkname = tarfile.SYMTYPE, "busybox"
        tar.addfile(link)


def import_image(client, name, fill):
    with tempfile.TemporaryFile() as archive:
        with tarfile.open(fileobj=archive, mode="w", dereference=True) as tar:
            fill(tar)
        archive.seek(0)
        client.import_image_from_data(archive, repository=name, changes=["ENV PATH=/bin"])
    return name


def add_orca(tar):
    """The same, with what the commands need too."""
    add_sidecar(tar, _NOT_FOR_A_REPLAY)


def add_sidecar(tar, left_out=_NOT_FOR_THE_SIDECAR):
    """Busybox, this Python as `python3`, and orca with its libraries. It also serves as an agent's image."""
    add_busybox(tar)
    python, stdlib = Path(sys.executable).resolve(), Path(sysconfig.get_path("stdlib"))
    for program in (python, "/bin/bash", "/usr/bin/ldd"):
        tar.add(program)
    tar.add(stdlib, filter=lambda entry: None if _NOT_PACKED.search(entry.name) else entry)
    site, packed = Path(sysconfig.get_path("purelib")), set()
    for distribution in _needed("orca-runner", set(left_out)):
        packed |= {file.parts[0] for file in distribution.files} - {"..", "__pycache__", "orca_runner"}
    for name in packed:
        tar.add(site / name, f"site/{name}")
    tar.add(Path(orca_runner.__file__).parent, "site/orca_runner")
    binaries = [
        python,
        *stdlib.glob("lib-dynload/*.so"),
        *(f for n in packed for f in (site / n).rglob("*.so")),
    ]
    linked = subprocess.run(["ldd", "/bin/bash", *binaries], capture_output=True, text=True).stdout
    for library in set(map(os.path.normpath, re.findall(r"(/\S+) \(0x", linked))):
        if not library.startswith(str(site)):
            tar.add(library)
    scripts = {
        "orca-outpost": _LAUNCHER.format(python=python, module="runtimes.far.outpost"),
        "orca": _LAUNCHER.format(python=python, module="cli.main"),
        "python3": f'#!/bin/sh\nexec {python} "$@"\n',
    }
    for name, text in scripts.items():
        script = tarfile.TarInfo(f"bin/{name}")
        script.size, script.mode = len(text), 0o755
        tar.addfile(script, io.BytesIO(text.encode()))
    for name in ("orca", "tmp", "var/tmp", "opt"):
        folder = tarfile.TarInfo(name)
        folder.type, folder.mode = tarfile.DIRTYPE, 0o1777
        tar.addfile(folder)


def _needed(name, seen):
    if name.lower() not in seen:
        seen.add(name.lower())
        yield (distribution := metadata.distribution(name))
        for need in map(Requirement, distribution.requires or ()):
            if not need.marker or need.marker.evaluate({"extra": ""}):
                yield from _needed(need.name, seen)


def left_on(url):
    with docker.APIClient(url) as client:
        return [*client.containers(all=True), *(client.volumes()["Volumes"] or [])]
