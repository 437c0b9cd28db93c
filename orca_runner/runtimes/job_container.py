"""`--runtime container`: a replay in the very container that `orca` runs in, where no namespace can be made.

The agent is another user, at the recorded paths, with the container's tools and the container's network.
Paths and ports are the container's own, so runs take turns.
"""

import fcntl
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from orca_runner.errors import SandboxError
from orca_runner.files import remove_tree
from orca_runner.host import Host
from orca_runner.runtimes import layers
from orca_runner.runtimes.base import Agent, Box, Sandbox, Site, agent_ids
from orca_runner.runtimes.child import Child, LocalSidecar, gate_orders
from orca_runner.runtimes.interfaces import leading_out
from orca_runner.runtimes.interpreter import PACKAGE, PYTHON
from orca_runner.runtimes.placing import Placer
from orca_runner.sidecar.doors import send_doors
from orca_runner.sidecar.processes import USER_VARIABLE

# What stands for the image of a run here.
THIS_CONTAINER = "this container"
_MARKS = ("/.dockerenv", "/run/.containerenv")
_TEMPORARY = tuple(map(Path, ("/tmp", "/var/tmp", "/dev/shm")))
# An image gives these to its programs. The job's other variables may be secrets.
_OF_THE_IMAGE = ("LANG", "SHELL")


class JobContainer:
    name = "container"

    def __init__(self, host: Host) -> None:
        if not (any(map(os.path.exists, _MARKS)) or "KUBERNETES_SERVICE_HOST" in host.env):
            raise SandboxError("--runtime container is for use inside a container", "leave it out")
        if os.getuid():
            raise SandboxError(
                "--runtime container needs the container's root, to run the agent as another user",
                "start the container as user 0; it needs no privileges",
            )
        self._host = host
        # Those that lead out of the container.
        self.interfaces = leading_out()

    def limits(self) -> str:
        return "processes are limited; memory is as the container's"

    def image_id(self, image: str) -> str:
        return THIS_CONTAINER

    @contextmanager
    def open(self, site: Site) -> Iterator[Sandbox]:
        with ExitStack() as stack:
            turn = os.open("/", os.O_RDONLY)
            stack.callback(os.close, turn)
            fcntl.flock(turn, fcntl.LOCK_EX)
            stack.callback(self.sweep, site)
            yield _Sandbox(self._host, site, stack)

    def sweep(self, site: Site) -> None:
        placer = Placer(site.scratch)
        if placer.has_placed:
            end_processes_of(agent_ids()[0])
            placer.undo()
            for entry in (entry for folder in _TEMPORARY for entry in folder.glob("*")):
                if entry.lstat().st_uid == agent_ids()[0]:
                    remove_tree(entry)


def end_processes_of(uid: int) -> None:
    from orca_runner.sidecar.processes import Processes

    proc = os.open("/proc", os.O_RDONLY)
    try:
        Processes(proc, uid).kill()
    finally:
        os.close(proc)


class _Sandbox:
    def __init__(self, host: Host, site: Site, stack: ExitStack) -> None:
        assert site.origin
        self._host, self._site, self._stack = host, site, stack
        self.view = site.origin.workspace
        self._placer = Placer(site.scratch)
        self._placer.move(site.working_copy, self.view)
        self._sidecar = LocalSidecar([], site.scratch, stack, {USER_VARIABLE: str(agent_ids()[0])}).wake()

    def sidecar_failure(self) -> str | None:
        return self._sidecar.failure()

    def start_agent(self, box: Box) -> Agent:
        scratch, given = self._site.scratch, self._host.env
        for mount in layers.realise(box, scratch, overlays=False):
            assert isinstance(mount, layers.Bind)
            source, target = mount.source, mount.target
            if target in _TEMPORARY or source == target:
                continue
            if source.is_file():
                self._placer.write(source, target)
            elif source.is_relative_to(scratch / "copies"):
                self._placer.move(source, target)
            elif source.is_relative_to(scratch) and not mount.writable:
                self._placer.link(source, target)
            else:
                self._placer.copy(source, target)
        env = {name: given[name] for name in _OF_THE_IMAGE if name in given} | dict(box.env)
        folders = [*env.get("PATH", "").split(":"), *given.get("PATH", os.defpath).split(":")]
        env["PATH"] = ":".join(filter(None, dict.fromkeys(folders)))
        with self._sidecar.gate as gate, gate_orders(box, env, gate) as orders:
            if self._site.doors:
                send_doors(gate, self._site.doors)
            command = [str(PYTHON), "-I", "-S", str(PACKAGE / "sidecar/gate.py"), str(orders)]
            return Child(command, [orders, gate.fileno()], box.terminal, self._stack)
