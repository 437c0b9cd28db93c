"""The runtime that isolates nothing. Only `--no-sandbox` and `orca attach` choose it."""

import marshal
import os
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from orca_runner.errors import UsageError
from orca_runner.runtimes.base import Agent, Box, Site
from orca_runner.runtimes.bubblewrap import GatedAgent
from orca_runner.runtimes.child import LocalSidecar
from orca_runner.runtimes.interpreter import module_command, module_env
from orca_runner.sidecar.family import KEEPER_MARK
from orca_runner.syscalls import memory_file


class Unboxed:
    name = "host"

    def __init__(self, address: str = "127.0.0.1", port: int = 0) -> None:
        self._address = address, port

    def limits(self) -> str:
        return "nothing is limited"

    def image_id(self, image: str) -> str:
        raise UsageError(f"the image {image} needs a sandbox", "leave out --no-sandbox")

    @contextmanager
    def open(self, site: Site) -> Iterator[OnHost]:
        with ExitStack() as stack:
            yield OnHost(stack.enter_context(self._listen()), site, stack)

    def sweep(self, site: Site) -> None:
        """Its processes end with the sidecar, and it makes nothing else."""

    def _listen(self) -> socket.socket:
        address, port = self._address
        family = socket.AF_INET6 if ":" in address else socket.AF_INET
        try:
            return socket.create_server(self._address, family=family, backlog=1024)
        except OSError as error:
            raise UsageError(
                f"cannot listen on {address}, port {port}: {os.strerror(error.errno or 0).lower()}",
                "give --bind an address of this machine, and --port a free port",
            ) from None


class OnHost:
    """A started sidecar with a port on the host."""

    def __init__(self, listener: socket.socket, site: Site, stack: ExitStack) -> None:
        self.view = site.working_copy
        self.port: int = listener.getsockname()[1]
        self._listener, self._stack = listener, stack
        self._sidecar = LocalSidecar([], site.scratch, stack).wake()
        self._gate = self._sidecar.gate

    def sidecar_failure(self) -> str | None:
        return self._sidecar.failure()

    def start_agent(self, box: Box) -> Agent:
        """Of `box`, only the command, its variables, folder and terminal count."""
        fds = {"sidecar_fd": self._gate.fileno(), "listener_fd": self._listener.fileno()}
        orders = {"argv": box.argv, "env": dict(box.env), "cwd": str(box.cwd), "terminal": bool(box.terminal)}
        env = (f"{name}={value}" for name, value in module_env().items())
        keeper = ["/usr/bin/env", *env, *module_command("orca_runner.runtimes.keeper")]
        with self._gate, self._listener, memory_file(marshal.dumps(orders | fds)) as given:
            return GatedAgent(keeper, [str(given)], [given, *fds.values()], box.terminal, self._stack)

    def open_port(self) -> None:
        """In place of starting an agent: serve one that runs elsewhere."""
        with self._listener:
            socket.send_fds(self._gate, [KEEPER_MARK], [self._listener.fileno()])
