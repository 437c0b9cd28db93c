"""Stands in for a stdio MCP server: `mcp NAME COMMAND...`. Every line goes by way of the sidecar.

Each line on the socket starts with a mark. The sidecar says when the real server is to start, if ever.
"""

import _signal  # type: ignore[import-not-found]
import _socket
import _thread
import os
import sys
import time
from _json import encode_basestring_ascii

from . import FOLDER, MCP_MESSAGE_LIMIT, MCP_SOCKET, TLS_FOLDER, TLS_VARIABLES
from .environment import become

TO_SERVER, TO_AGENT, START, AGENT_DONE, SERVER_DONE, FAILED = b">", b"<", b"+", b".", b"-", b"!"


class _Relay:
    def __init__(self) -> None:
        self._socket = _socket.socket(_socket.AF_UNIX)
        # The agent may be quicker to start than the sidecar.
        while self._socket.connect_ex(f"{FOLDER}/{MCP_SOCKET}"):
            time.sleep(0.01)
        self._lock = _thread.allocate_lock()
        self._server = 0
        self._server_input = -1

    def run(self, name: str, command: list[str]) -> int:
        self._send(encode_basestring_ascii(name).encode())
        for number in (_signal.SIGTERM, _signal.SIGINT, _signal.SIGHUP):
            _signal.signal(number, self._on_signal)
        _thread.start_new_thread(self._pass_on, (0, TO_SERVER, AGENT_DONE))
        if not self._obey(command) and self._server:
            # Nobody can hear it any more, and the agent must not wait for it.
            os.kill(self._server, _signal.SIGKILL)
        code = os.waitstatus_to_exitcode(os.waitpid(self._server, 0)[1]) if self._server else 0
        return code if code >= 0 else 128 - code

    def _obey(self, command: list[str]) -> bool:
        """False if the sidecar hangs up, as it does at a message that is over the limit."""
        try:
            with open(self._socket.fileno(), "rb", closefd=False) as orders:
                for line in orders:
                    mark = line[:1]
                    if mark == START:
                        self._start(command)
                    elif mark in (TO_SERVER, TO_AGENT):
                        _write(self._server_input if mark == TO_SERVER else 1, line[1:])
                    elif mark == AGENT_DONE and self._server:
                        os.close(self._server_input)
                    else:
                        return True
        except ConnectionError:
            pass
        return False

    def _start(self, command: list[str]) -> None:
        (their_input, self._server_input), (output, their_output) = os.pipe(), os.pipe()
        failure, their_failure = os.pipe()
        self._server = os.fork()
        if not self._server:
            os.dup2(their_input, 0)
            os.dup2(their_output, 1)
            try:
                # Clients give a server few of their variables, and it may have roots of its own.
                become(command, defaults=TLS_VARIABLES if os.path.isdir(TLS_FOLDER) else None)
            except OSError as error:
                os.write(their_failure, str(error.strerror).encode())
            os._exit(127)
        for fd in (their_input, their_output, their_failure):
            os.close(fd)
        if reason := os.read(failure, 200):
            self._send(FAILED + reason)
        _thread.start_new_thread(self._pass_on, (output, TO_AGENT, SERVER_DONE))

    def _pass_on(self, fd: int, mark: bytes, at_end: bytes) -> None:
        try:
            with open(fd, "rb", closefd=False) as lines:
                while line := lines.readline(MCP_MESSAGE_LIMIT + 1):
                    self._send(mark + line.removesuffix(b"\n"))
        except OSError:
            pass
        self._send(at_end)

    def _send(self, line: bytes) -> None:
        with self._lock:
            _write(self._socket.fileno(), line + b"\n")

    def _on_signal(self, number: int, _: object) -> None:
        if not self._server:
            os._exit(128 + number)
        os.kill(self._server, number)


def _write(fd: int, data: bytes) -> None:
    """A reader that has gone shows as the end of its own output."""
    left = memoryview(data)
    try:
        while left:
            left = left[os.write(fd, left) :]
    except OSError:
        pass


def main() -> None:
    os._exit(_Relay().run(sys.argv[1], sys.argv[2:]))
