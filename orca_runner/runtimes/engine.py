"""Finding a container engine that can serve, and the empty images that the host's tools are mounted on."""

import hashlib
import io
import json
import os
import re
import socket
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from orca_runner.errors import SandboxError, UsageError
from orca_runner.host import Host
from orca_runner.runtimes.base import agent_ids, memory_limit_bytes
from orca_runner.runtimes.toolchain import system_links

if TYPE_CHECKING:
    from docker import APIClient

# All that it takes to find the same engine again. None is a secret.
ENGINE_VARIABLES = (
    *(
        "DOCKER_HOST",
        "DOCKER_CONTEXT",
        "DOCKER_CONFIG",
        "DOCKER_CERT_PATH",
        "DOCKER_TLS",
        "DOCKER_TLS_VERIFY",
    ),
    *("SSH_AUTH_SOCK", "XDG_RUNTIME_DIR", "ORCA_SIDECAR_IMAGE", "ORCA_BASE_IMAGE"),
)
_OTHER_RUNTIME = "use --runtime bubblewrap"
_ANSWER_TIMEOUT_S = 15
_CALL_TIMEOUT_S = 120


@dataclass(frozen=True)
class Engine:
    client: APIClient
    # What it says of itself.
    info: dict[str, Any]
    # Whether its containers can mount this machine's files and sockets, under this machine's user ids.
    shares_files: bool

    def limits(self, processes: int) -> dict[str, int]:
        """Those of a container's limits that it can set."""
        memory = memory_limit_bytes(self.info.get("MemTotal"))
        wanted = {"PidsLimit": ("PidsLimit", processes), "Memory": ("MemoryLimit", memory)}
        possible = {name: value for name, (ability, value) in wanted.items() if self._can(ability)}
        return {**possible, "ShmSize": memory // 2}

    def limits_in_words(self) -> str:
        processes, memory = ("" if self._can(name) else " not" for name in ("PidsLimit", "MemoryLimit"))
        return f"processes are{processes} limited; memory is{memory}"

    def _can(self, ability: str) -> bool:
        # Podman reports the kernel's abilities, which a plain user has only under cgroup v2.
        helpless = (
            "rootless" in str(self.info.get("SecurityOptions")) and self.info.get("CgroupVersion") != "2"
        )
        return bool(self.info.get(ability)) and not helpless

    def find_image(self, image: str) -> str | None:
        """Its id, which is the digest of its configuration."""
        from docker.errors import NotFound

        with engine_errors(f"find the image {image}"), suppress(NotFound):
            return str(self.client.inspect_image(image)["Id"])
        return None

    def image_id(self, image: str) -> str:
        try:
            found = self.find_image(image)
        except SandboxError as error:
            raise UsageError(error.message, "check the image's name") from error
        if not found:
            own = re.fullmatch(r"orca-((base|claude|codex|opencode|gemini)(-ci)?)(:latest)?", image)
            hint = (
                f"run `orca image build {own[1]}`" if own else "pull or build it first; orca pulls no image"
            )
            raise UsageError(f"cannot find the image {image}", hint)
        return found


def connect(host: Host) -> Engine:
    url = _address(host)
    secured = "DOCKER_TLS_VERIFY" in host.env or "DOCKER_TLS" in host.env
    local = url.startswith("unix://")
    if local and not os.access(url.removeprefix("unix://"), os.W_OK):
        raise SandboxError(
            f"cannot use the engine's socket {url}",
            f"start the engine, join the socket's group, or {_OTHER_RUNTIME}",
        )
    from docker import APIClient

    if local or (url.startswith("tcp://") and not secured):
        with engine_errors(f"reach the engine at {url}"):
            client = APIClient(url, timeout=_ANSWER_TIMEOUT_S)
            # The user's proxy is for the internet, and could not carry a container's streams.
            client.trust_env = False
    else:
        from orca_runner.runtimes.dial import dialled_client

        client = dialled_client(host, url, _ANSWER_TIMEOUT_S)
    with engine_errors(f"reach the engine at {url}"):
        info = client.info()
    if info.get("OSType", "linux") != "linux":
        raise SandboxError(f"the engine at {url} runs no Linux containers", "switch it to Linux containers")
    client.timeout = _CALL_TIMEOUT_S
    return Engine(client, info, local and _is_this_machine(info))


def _address(host: Host) -> str:
    """As the `docker` command would choose, and then Podman's sockets."""
    if url := host.env.get("DOCKER_HOST"):
        return url
    context = host.env.get("DOCKER_CONTEXT")
    with suppress(OSError, ValueError, AttributeError):
        settings = Path(host.env.get("DOCKER_CONFIG") or host.home / ".docker", "config.json")
        context = context or json.loads(settings.read_bytes()).get("currentContext")
    if context and context != "default":
        return f"context {context}"
    own = host.env.get("XDG_RUNTIME_DIR", f"/run/user/{os.getuid()}")
    sockets = (
        "/var/run/docker.sock",
        f"{own}/docker.sock",
        f"{own}/podman/podman.sock",
        "/run/podman/podman.sock",
    )
    found = [path for path in sockets if os.path.exists(path)]
    if not found:
        raise SandboxError("no Docker engine is running", f"start one, set DOCKER_HOST, or {_OTHER_RUNTIME}")
    return f"unix://{min(found, key=lambda path: not os.access(path, os.W_OK))}"


def _is_this_machine(info: dict[str, Any]) -> bool:
    """A socket may lead into a VM, through a tunnel, or out of the container that we are in."""
    security = " ".join(info.get("SecurityOptions") or ())
    remapped = "rootless" in security or "userns" in security
    podman = "BuildahVersion" in info
    desktop = "Docker Desktop" in info.get("OperatingSystem", "")
    same = (info.get("Name"), info.get("KernelVersion")) == (socket.gethostname(), os.uname().release)
    return sys.platform == "linux" and same and not (remapped or podman or desktop)


@contextmanager
def engine_errors(doing: str) -> Iterator[None]:
    from docker.errors import DockerException

    try:
        yield
    except (DockerException, OSError) as error:
        reason = getattr(error, "explanation", None) or error
        raise SandboxError(f"cannot {doing}: {reason}", f"run `orca doctor`, or {_OTHER_RUNTIME}") from error


def empty_image(client: APIClient, folders: Iterable[Path] = ()) -> str:
    """An image with only the host's links into /usr, and `folders`, which belong to the agent's user."""
    import tarfile

    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        for path, destination in system_links().items():
            entry = tarfile.TarInfo(path.name)
            entry.type, entry.linkname = tarfile.SYMTYPE, destination
            tar.addfile(entry)
        for folder in folders:
            entry = tarfile.TarInfo(str(folder.relative_to("/")))
            entry.type, entry.mode = tarfile.DIRTYPE, 0o755
            entry.uid, entry.gid = agent_ids()
            tar.addfile(entry)
    tag = hashlib.sha256(archive.getvalue()).hexdigest()[:12]
    from docker.errors import NotFound

    try:
        client.inspect_image(f"orca-empty:{tag}")
    except NotFound:
        client.import_image_from_data(archive.getvalue(), repository="orca-empty", tag=tag)
    return f"orca-empty:{tag}"
