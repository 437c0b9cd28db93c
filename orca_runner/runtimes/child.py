"""A sidecar and an agent that are processes of ours, with no engine between."""

import marshal
import os
import selectors
import signal
import socket
import subprocess
import termios
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, suppress
from pathlib import Path
from typing import Self

from orca_runner.agents.route import PROXY_PORT
from orca_runner.runtimes.base import MAX_PROCESSES, Box, agent_ids
from orca_runner.runtimes.interpreter import module_command, module_env
from orca_runner.syscalls import memory_file


class LocalSidecar:
    """Started within `wrapper`. Once woken, it waits for the way into the sandbox to be sent over `gate`."""

    def __init__(
        self, wrapper: Sequence[str], scratch: Path, stack: ExitStack, env: Mapping[str, str] = {}
    ) -> None:
        self.gate, theirs = socket.socketpair()
        stack.enter_context(self.gate)
        self._log = scratch / "sidecar.log"
        command = module_command("orca_runner.sidecar", scratch, theirs.fileno())
        with theirs, self._log.open("wb") as log:
            # In a session of its own, so that it outlives a Ctrl-C or a kill of ours and seals the run.
            self._process = subprocess.Popen(
                [*wrapper, *command],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd="/",
                env={**module_env(), **env},
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        stack.callback(_end, self._process)

    def wake(self) -> Self:
        """Call when the lifeline listens. If it could not start, `failure` says so from now on."""
        with suppress(ConnectionError):
            if self.gate.recv(1):
                self.gate.send(b".")
            else:
                self._process.wait()
        return self

    def failure(self) -> str | None:
        return None if self._process.poll() is None else self._log.read_text(errors="replace")


def gate_orders(
    box: Box, env: Mapping[str, str], gate: socket.socket, held_fd: int | None = None
) -> AbstractContextManager[int]:
    """The file that `sidecar/gate.py` takes as its argument. The agent waits for a byte from `held_fd`."""
    uid, gid = agent_ids()
    orders = {
        "argv": box.argv,
        "env": dict(env),
        "cwd": str(box.cwd),
        "uid": uid,
        "gid": gid,
        "port": PROXY_PORT,
        "processes": MAX_PROCESSES,
        "terminal": box.terminal is not None,
        "sidecar_fd": gate.fileno(),
        "held_fd": held_fd,
    }
    return memory_file(marshal.dumps(orders))


class Child:
    """An `Agent` that is a process of ours."""

    def __init__(
        self,
        command: list[str],
        fds: list[int],
        terminal: tuple[int, int] | None,
        stack: ExitStack,
    ) -> None:
        # The agent never holds the user's own terminal or files, which it could reopen or type into.
        if terminal:
            master, slave = os.openpty()
            termios.tcsetwinsize(master, terminal)
            ours, theirs = [os.dup(master), master], [slave] * 3
        else:
            (stdin, to_stdin), (from_stdout, stdout), (from_stderr, stderr) = os.pipe(), os.pipe(), os.pipe()
            ours, theirs = [to_stdin, from_stdout, from_stderr], [stdin, stdout, stderr]
        self._input = stack.enter_context(open(ours[0], "wb", 0))  # noqa: SIM115
        self._outputs = [stack.enter_context(open(fd, "rb", 0)) for fd in ours[1:]]  # noqa: SIM115
        try:
            if os.getuid() == 0:
                for fd in theirs:
                    os.fchown(fd, *agent_ids())
            self._process = subprocess.Popen(
                command,
                stdin=theirs[0],
                stdout=theirs[1],
                stderr=theirs[2],
                cwd="/",
                env={},
                pass_fds=fds,
                start_new_session=True,
            )
        finally:
            for fd in set(theirs):
                os.close(fd)
        stack.callback(_end, self._process)

    def output(self) -> Iterator[tuple[int, bytes]]:
        with selectors.DefaultSelector() as selector:
            for stream, file in enumerate(self._outputs, 1):
                selector.register(file, selectors.EVENT_READ, stream)
            while selector.get_map():
                for key, _ in selector.select():
                    try:
                        data = os.read(key.fd, 65536)
                    except OSError:  # A terminal reports its end as an error.
                        data = b""
                    if data:
                        yield key.data, data
                    else:
                        selector.unregister(key.fd)

    def write(self, data: bytes) -> None:
        if self._input.closed:
            raise BrokenPipeError
        while data:
            data = data[self._input.write(data) :]

    def close_input(self) -> None:
        self._input.close()

    def resize(self, rows: int, columns: int) -> None:
        termios.tcsetwinsize(self._outputs[0], (rows, columns))

    def signal(self, number: int) -> None:
        self._process.send_signal(number)

    def wait(self) -> int:
        code = self._process.wait()
        return code if code >= 0 else 128 - code


def _end(process: subprocess.Popen[bytes]) -> None:
    if process.poll() is None:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
    process.wait()
