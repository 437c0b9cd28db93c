"""The standard streams of an `exec`, for one thread that reads and others that write."""

import json
import select
import socket
import ssl
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any

from kubernetes.stream import ws_client
from websocket import ABNF, WebSocketException


class Stream:
    def __init__(self, configuration: Any, url: str, headers: Mapping[str, str]) -> None:
        self._socket = ws_client.create_websocket(configuration, ws_client.get_websocket_url(url), headers)
        self._shared = self._socket.sock = _Shared(self._socket.sock)
        self._hung_up = False
        # Whether it ended before we hung up.
        self.broke = False

    def output(self) -> Iterator[tuple[int, bytes]]:
        with suppress(WebSocketException, OSError):
            while (frame := self._socket.recv_data())[0] != ABNF.OPCODE_CLOSE:
                data = frame[1]
                if len(data) < 2:
                    continue
                if data[0] != ws_client.ERROR_CHANNEL:
                    yield data[0], data[1:]
                elif (status := json.loads(data[1:])).get("status") != "Success":
                    yield ws_client.STDERR_CHANNEL, f"\n{status.get('message')}".encode()
        self.broke = self.broke or not self._hung_up
        self.close_input()

    def write(self, data: bytes) -> None:
        try:
            self._socket.send_binary(bytes([ws_client.STDIN_CHANNEL]) + data)
        except (WebSocketException, OSError) as error:
            self.broke = self.broke or not self._hung_up
            raise BrokenPipeError(str(error)) from error

    def close_input(self) -> None:
        """Hangs up, which the command sees as the end of its input."""
        self._hung_up = True
        self._shared.close()


class _Shared:
    """A socket for several threads. OpenSSL must not read and write one connection at the same moment."""

    def __init__(self, sock: socket.socket) -> None:
        self._socket, self._lock = sock, threading.Lock()
        sock.setblocking(False)

    def recv(self, size: int) -> bytes:
        return self._patiently(lambda: self._socket.recv(size), select.POLLIN)

    def send(self, data: bytes) -> int:
        return self._patiently(lambda: self._socket.send(data), select.POLLOUT)

    def gettimeout(self) -> None:
        return None

    def close(self) -> None:
        with self._lock, suppress(OSError), self._socket:
            self._socket.shutdown(socket.SHUT_RDWR)

    def _patiently[T](self, attempt: Callable[[], T], readiness: int) -> T:
        while True:
            with self._lock:
                try:
                    return attempt()
                except ssl.SSLWantReadError, ssl.SSLWantWriteError, BlockingIOError:
                    poll = select.poll()
                    poll.register(self._socket, readiness)
            # Not for ever: another thread may close the socket, or take in what we wait for.
            poll.poll(1000)
