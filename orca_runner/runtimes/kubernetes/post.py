"""The client's end of an outpost in a pod, where a box's `porter` starts the agent."""

import errno
import json
import socket
import threading
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from orca_runner.errors import SandboxError, SandboxLost, UsageError
from orca_runner.runtimes.base import MAX_PROCESSES, Agent, Box
from orca_runner.runtimes.far.visit import Visit
from orca_runner.runtimes.kubernetes.porter import FRAME
from orca_runner.runtimes.kubernetes.waiting import Waiting
from orca_runner.runtimes.layers import Bind

if TYPE_CHECKING:
    from orca_runner.runtimes.kubernetes.stream import Stream


class PodPost:
    # Set once it has arrived. The porter is reached over its wire.
    visit: Visit

    def __init__(self, stream: Stream, boxes: Sequence[Box], waiting: Waiting) -> None:
        self.stream, self._boxes, self._waiting = stream, boxes, waiting
        self._agent: _Ported | None = None

    def start_agent(self, box: Box, binds: Sequence[Bind]) -> Agent:
        number = [expected.mounts for expected in self._boxes].index(box.mounts)
        if not number:
            self.visit.lend_python()
            for later in self._boxes[1:]:
                self.visit.furnish(later)
            self.visit.errand(["furnished", len(self._boxes)])
        self._waiting.restart()
        self._agent = _Ported(self._reach("control", number), self._reach("streams", number))
        self._agent.start(box)
        return self._agent

    @property
    def box_died(self) -> bool:
        return bool(self._agent and self._agent.died)

    def close(self) -> None:
        self.stream.close_input()
        if self._agent:
            self._agent.close()

    def _reach(self, purpose: str, number: int) -> socket.socket:
        while True:
            try:
                return self.visit.wire.open([purpose, number])
            except TimeoutError:
                self._waiting.for_box()
            except OSError as error:
                raise SandboxError(
                    f"cannot start the agent: {error.strerror}", "check the cluster"
                ) from error


class _Ported:
    """An `Agent` at the other end of a porter's two connections."""

    def __init__(self, control: socket.socket, streams: socket.socket) -> None:
        self._control, self._streams = control, streams
        self._heard = control.makefile("rb")
        self._saying = threading.Lock()
        self.died = False

    def start(self, box: Box) -> None:
        orders = {"argv": box.argv, "env": dict(box.env), "cwd": str(box.cwd), "terminal": box.terminal}
        self._say(orders | {"processes": MAX_PROCESSES})
        kind, value = self._hear()
        if kind == "failed" and value[0] == errno.ENOENT:
            raise UsageError(f"{box.argv[0]} is not in the image", "name an image that has it with --image")
        if kind == "failed":
            raise SandboxError(f"cannot start {box.argv[0]} in its container: {value[1]}", "check the image")

    def output(self) -> Iterator[tuple[int, bytes]]:
        with suppress(OSError), self._streams.makefile("rb") as frames:
            while len(head := frames.read(FRAME.size)) == FRAME.size:
                stream, size = FRAME.unpack(head)
                yield stream, frames.read(size)

    def write(self, data: bytes) -> None:
        self._streams.sendall(data)

    def close_input(self) -> None:
        with suppress(OSError):
            self._streams.shutdown(socket.SHUT_WR)

    def resize(self, rows: int, columns: int) -> None:
        self._say(["resize", [rows, columns]])

    def signal(self, number: int) -> None:
        self._say(["signal", int(number)])

    def wait(self) -> int:
        return int(self._hear()[1])

    def close(self) -> None:
        self._control.close()
        self._streams.close()

    def _say(self, message: object) -> None:
        with self._saying, suppress(OSError):
            self._control.sendall(json.dumps(message).encode() + b"\n")

    def _hear(self) -> Any:
        with suppress(OSError, ValueError):
            return json.loads(self._heard.readline())
        # Only the porter's word is an exit code. A box that is taken away must not look like a failing agent.
        self.died = True
        raise SandboxLost("the agent's container was lost", "run it again")
