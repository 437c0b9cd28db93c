"""The uplink of a sidecar on another machine, where no socket can be lent: `orca` connects, and relays."""

import asyncio
import socket
from collections.abc import Callable
from concurrent.futures import Future
from socket import socket as Socket
from threading import Thread
from typing import Any

import uvloop

from orca_runner.sidecar.lifeline import Line
from orca_runner.sidecar.uplink import Uplink

# Has `orca` connect to an address and port, and joins the socket to that. Blocks, and raises `OSError`.
Dial = Callable[[str, int, Socket], None]


class FarUplink(Uplink):
    def __init__(self, dial: Dial, names: Line) -> None:
        super().__init__(names, names)
        self._dial = dial

    def socket(self, family: int) -> Socket:
        return _Relayed(self._dial)


class _Relayed(Socket):
    """A real TCP socket, so that every library takes it. Its peer is in this process."""

    def __init__(self, dial: Dial) -> None:
        super().__init__()
        self._dial = dial

    def connect(self, address: Any, /) -> None:
        self._dial(address[0], address[1], self.peer())

    def peer(self) -> Socket:
        with socket.create_server(("127.0.0.1", 0)) as listener:
            self.connect_ex(listener.getsockname())
            listener.settimeout(5)
            while True:
                peer, origin = listener.accept()
                # The agent shares this loopback.
                if origin == self.getsockname():
                    peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    return peer
                peer.close()

    async def connect_later(self, address: Any) -> None:
        done: Future[None] = Future()
        done.set_running_or_notify_cancel()

        def dial(peer: Socket) -> None:
            try:
                done.set_result(self._dial(address[0], address[1], peer))
            except OSError as error:
                done.set_exception(error)

        Thread(target=dial, args=(self.peer(),), daemon=True).start()
        await asyncio.wrap_future(done)


class Loop(uvloop.Loop):
    """Waits for a relayed connection as it does for any other, without standing still."""

    async def sock_connect(self, sock: Socket, address: Any) -> None:
        if isinstance(sock, _Relayed):
            await sock.connect_later(address)
        else:
            await super().sock_connect(sock, address)
