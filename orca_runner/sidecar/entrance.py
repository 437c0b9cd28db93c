"""Connections from the sandbox: finds whom each is for, then refuses, decrypts or tunnels it."""

import asyncio
import re
import socket
import ssl
from collections.abc import Callable, Coroutine, Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from orca_runner.sidecar.dial import read_head
from orca_runner.sidecar.egress import SHARED_ADDRESS, EgressPlan
from orca_runner.sidecar.greeting import HANDSHAKE, is_partial, server_name
from orca_runner.sidecar.hosts import WEB_PORTS, Place, place_of
from orca_runner.sidecar.incoming import Via
from orca_runner.sidecar.names import Resolver
from orca_runner.sidecar.policy import Policy, Refusal, denied, malformed
from orca_runner.sidecar.proxy import Proxy
from orca_runner.sidecar.refusals import Refusals

if TYPE_CHECKING:
    from orca_runner.sidecar.tunnels import Tunnels

# Mail, directories, queues and stores, whose TLS holds no HTTP.
_NOT_HTTPS = frozenset({465, 636, 853, 993, 995, 5671, 6380, 8883, 9093, 27017})
_REQUEST_LINE = re.compile(rb"[A-Z-]{3,16} (?:/|\* HTTP/1|http://)")
_ACCESS_DENIED = b"\x15\x03\x03\x00\x02\x02\x31"
_CONNECT = b"CONNECT "
_WHO_ARE_YOU = (
    b'HTTP/1.1 407 Proxy Authentication Required\r\nProxy-Authenticate: Basic realm="orca"\r\n'
    b"Connection: close\r\nContent-Length: 0\r\n\r\n"
)
# How long a client may take over a greeting that it has begun, and a refused one over its first bytes.
_GREETING_S = 10.0
_REFUSED_S = 0.25


class Entrance:
    def __init__(
        self,
        plan: EgressPlan,
        policy: Policy,
        proxy: Proxy,
        refusals: Refusals,
        tunnels: Callable[[], Tunnels],
    ) -> None:
        self._plan, self._policy, self._proxy = plan, policy, proxy
        self._refusals, self._tunnels = refusals, tunnels
        self._addresses = plan.addresses()
        self._names = {address: name for name, address in self._addresses.items()}
        self._contexts: dict[str, ssl.SSLContext] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._resolver: asyncio.BaseTransport | None = None
        self._greeted: set[Place] = set()

    async def start(self, listener: socket.socket, doors: Sequence[socket.socket]) -> None:
        """The first of the doors is the resolver's."""
        self._spawn(self._accept(listener, self._at_proxy))
        for door in doors[1:]:
            self._spawn(self._accept(door, self._at_door))
        if doors:
            loop, resolver = asyncio.get_running_loop(), partial(Resolver, self._address_of)
            self._resolver, _ = await loop.create_datagram_endpoint(resolver, sock=doors[0])

    async def stop(self) -> None:
        if self._resolver:
            self._resolver.close()
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        await self._proxy.stop()
        # Some clients give no alert: they finish the handshake, look at the certificate, and leave.
        for place in sorted(self._greeted - self._proxy.trusted_at):
            self._refusals.distrusted(place)

    def _spawn(self, work: Coroutine[None, None, None]) -> None:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    def _address_of(self, host: str) -> str | None:
        egress = self._policy.egress()
        if not egress.knows(host):
            if "." not in host or host.endswith(".invalid"):
                return None
            if not egress.open:
                self._refusals.looked_up(host)
        return self._addresses.get(host, SHARED_ADDRESS)

    async def _accept(
        self, listener: socket.socket, admit: Callable[[socket.socket], Coroutine[None, None, None]]
    ) -> None:
        async def admitted(connection: socket.socket) -> None:
            # A connection that the proxy has taken is detached, and so stays open.
            with connection, suppress(OSError):
                await admit(connection)

        listener.setblocking(False)
        with listener:
            while True:
                await readable(listener)
                try:
                    connection, _ = listener.accept()
                except OSError:
                    # Out of descriptors, perhaps: those that wait are taken once others have ended.
                    await asyncio.sleep(0.01)
                    continue
                connection.setblocking(False)
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                self._spawn(admitted(connection))

    async def _at_proxy(self, connection: socket.socket) -> None:
        if not self._policy.admits(connection):
            return
        if not (await _peek(connection)).startswith(_CONNECT):
            await self._proxy.take(_handed_over(connection), None)
            return
        asked = await read_head(connection)
        if not self._policy.connects(asked):
            connection.sendall(_WHO_ARE_YOU)
            return
        authority = asked.split()[1].decode("latin-1")
        place = place_of(authority, 443)
        refusal = self._refusal(place) if place else malformed(authority)
        if refusal:
            self._refusals.refused(refusal)
            body = f"{refusal.message}\n".encode()
            head = f"HTTP/1.1 403 Forbidden\r\nConnection: close\r\nContent-Length: {len(body)}\r\n\r\n"
            connection.sendall(head.encode() + body)
        elif place:
            connection.sendall(b"HTTP/1.1 200 Connection established\r\n\r\n")
            await self._admit(connection, place)

    async def _at_door(self, connection: socket.socket) -> None:
        address, port = connection.getsockname()
        host = None if address == SHARED_ADDRESS else self._names.get(address, address)
        if host and not self._refusal(Place(host, port)):
            await self._admit(connection, Place(host, port))
            return
        greeting = b""
        with suppress(TimeoutError):
            async with asyncio.timeout(
                None if port in WEB_PORTS else _GREETING_S if host is None else _REFUSED_S
            ):
                greeting = await _peek(connection)
        if _REQUEST_LINE.match(greeting):
            await self._proxy.take(_handed_over(connection), Via("http", host, port))
            return
        host = host or server_name(greeting)
        if host is None:
            if greeting:
                self._refusals.nameless(port)
        elif refusal := self._refusal(Place(host, port)):
            self._refusals.refused(refusal)
            if greeting.startswith(HANDSHAKE):
                # Closing with its greeting unread would reset the connection before the alert is seen.
                connection.recv(len(greeting))
                connection.sendall(_ACCESS_DENIED)
        else:
            await self._admit(connection, Place(host, port))

    def _refusal(self, place: Place) -> Refusal | None:
        egress = self._policy.egress()
        return None if egress.allows(place) or egress.serves_models(place) else denied(place)

    async def _admit(self, connection: socket.socket, place: Place) -> None:
        egress = self._policy.egress()
        if egress.tunnels(place):
            await self._tunnels().carry(connection, place, "it is exempt from decryption")
            return
        # In some protocols the server speaks first.
        listens = place.port not in WEB_PORTS and egress.allows(place)
        if listens and await self._tunnels().carry_if_silent(connection, place):
            return
        greeting = await _peek(connection)
        tls = greeting.startswith(HANDSHAKE)
        if _REQUEST_LINE.match(greeting):
            await self._proxy.take(_handed_over(connection), Via("http", *place))
        elif tls and egress.intercept and self._plan.authority_pem and place.port not in _NOT_HTTPS:
            await self._decrypt(connection, place, self._plan.authority_pem)
        elif greeting and egress.allows(place):
            reason = "decryption is off" if tls and not egress.intercept else "it is not HTTP"
            await self._tunnels().carry(connection, place, reason)
        elif greeting:
            self._refusals.refused(denied(place))

    async def _decrypt(self, connection: socket.socket, place: Place, authority_pem: str) -> None:
        from orca_runner.sidecar.authority import server_context

        if place.host not in self._contexts:
            self._contexts[place.host] = server_context(authority_pem, place.host)
        try:
            await self._proxy.take(_handed_over(connection), Via("https", *place), self._contexts[place.host])
        except ssl.SSLError as error:
            if re.search("UNKNOWN_CA|CERTIFICATE", str(error)):
                self._refusals.distrusted(place)
        finally:
            self._greeted.add(place)


async def readable(*sockets: socket.socket) -> None:
    """Wait until one of them has something to read, or has ended."""
    loop = asyncio.get_running_loop()
    ready = asyncio.Event()
    for each in sockets:
        loop.add_reader(each.fileno(), ready.set)
    try:
        await ready.wait()
    finally:
        for each in sockets:
            loop.remove_reader(each.fileno())


def _handed_over(connection: socket.socket) -> socket.socket:
    return socket.socket(fileno=connection.detach())


async def _peek(connection: socket.socket) -> bytes:
    """The client's first bytes, left unread: enough to tell its protocol, and all of a TLS greeting."""
    await readable(connection)
    data = connection.recv(1 << 15, socket.MSG_PEEK)
    deadline = asyncio.get_running_loop().time() + _GREETING_S
    while data and is_partial(data) and asyncio.get_running_loop().time() < deadline:
        await asyncio.sleep(0.005)
        data = connection.recv(1 << 15, socket.MSG_PEEK)
    return data
