"""Connections to the outside, on lent sockets. A name is dialled at the address that was checked."""

import asyncio
import base64
import os
import socket
import ssl
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import Protocol

import aiohttp
from aiohttp.abc import AbstractResolver, ResolveResult
from yarl import URL

from orca_runner.agents.route import is_exempt
from orca_runner.sidecar.egress import Egress, EgressPlan
from orca_runner.sidecar.exchange import HungUp
from orca_runner.sidecar.hosts import Place, address_in
from orca_runner.sidecar.policy import Refusal
from orca_runner.tls import trusting

# For the lookup, the connection and the handshake. After those, an origin may take as long as it likes.
CONNECT_TIMEOUT_S = 15.0
# A dead connection fails within a round trip. After longer, the origin may have been at work on the request.
_STALE_S = 3.0


class Network(Protocol):
    """The host's network, as `Uplink` lends it. Both methods block."""

    def socket(self, family: int, /) -> socket.socket: ...

    def resolve(self, host: str, port: int, /) -> list[tuple[int, str]]: ...


class PrivateAddress(Exception):
    """An allowed name leads only to addresses that the user has not named."""

    def __init__(self, place: Place, address: str) -> None:
        reason = f"it resolves to {address}, which is not a public address"
        flag = f"--allow {Place(address, place.port).pattern}"
        self.refusal = Refusal(str(place), reason, host=place.host, flag=flag)


class _Resolver(AbstractResolver):
    def __init__(self, network: Network, threads: ThreadPoolExecutor, guard: Egress | None) -> None:
        self._network, self._threads, self._guard = network, threads, guard

    async def resolve(
        self, host: str, port: int = 0, family: socket.AddressFamily = socket.AF_INET
    ) -> list[ResolveResult]:
        found = await asyncio.wrap_future(self._threads.submit(self._network.resolve, host, port))
        usable = [each for each in found if not self._guard or self._guard.reaches(each[1], port)]
        if not usable:
            raise PrivateAddress(Place(host, port), found[0][1])
        return [
            ResolveResult(
                hostname=host, host=address, port=port, family=kind, proto=0, flags=socket.AI_NUMERICHOST
            )
            for kind, address in usable
        ]

    async def close(self) -> None:
        pass


class Dialer:
    """Where `guarded`, the agent chose the host. Otherwise the user did: it is an upstream or a proxy."""

    def __init__(self, network: Network, plan: EgressPlan) -> None:
        self._network = network
        self.plan = plan
        # Not the loop's own pool, which would be waited for at the end however long a lookup hangs.
        self._threads = ThreadPoolExecutor(4, "resolve")
        self._clients: dict[bool, aiohttp.ClientSession] = {}
        self._dialled = 0

    @cached_property
    def tls(self) -> ssl.SSLContext | bool:
        return trusting(self.plan.ca_pem) if self.plan.ca_pem else True

    def proxy(self, scheme: str, place: Place) -> str | None:
        # To a proxy, loopback would be its own.
        address = address_in(place.host)
        local = place.host == "localhost" or (address is not None and address.is_loopback)
        proxy = None if local else self.plan.proxies.get(scheme)
        return None if proxy and is_exempt(str(place), self.plan.proxies["no"]) else proxy

    def client(self, *, guarded: bool) -> aiohttp.ClientSession:
        if guarded not in self._clients:
            connector = aiohttp.TCPConnector(
                limit=0,
                socket_factory=lambda address: self._socket(address[0]),
                resolver=self._resolver(guarded),
            )
            self._clients[guarded] = aiohttp.ClientSession(
                connector=connector,
                timeout=aiohttp.ClientTimeout(total=None, connect=CONNECT_TIMEOUT_S),
                cookie_jar=aiohttp.DummyCookieJar(),
                skip_auto_headers=("Accept", "Content-Type", "User-Agent"),
                max_field_size=1 << 16,
                requote_redirect_url=False,
            )
        return self._clients[guarded]

    async def request(self, send: Callable[[], Awaitable[aiohttp.ClientResponse]]) -> aiohttp.ClientResponse:
        """Sends again if a connection that we had kept open was dead: the agent knows nothing of those."""
        while True:
            dialled, began = self._dialled, time.monotonic()
            try:
                return await send()
            except aiohttp.ClientError as error:
                if not broke_off(error) or self._dialled != dialled or time.monotonic() - began > _STALE_S:
                    raise

    async def connect(self, place: Place) -> socket.socket:
        """A plain connection. Raises `OSError` or `PrivateAddress`."""
        async with asyncio.timeout(CONNECT_TIMEOUT_S):
            if (proxy := self.proxy("https", place)) is None:
                return await self._connect(place, guarded=True)
            url = URL(proxy)
            if url.scheme != "http":
                raise OSError("a tunnel cannot pass a proxy that is itself reached by TLS")
            connection = await self._connect(Place(url.raw_host or "", url.port or 80), guarded=False)
            try:
                await _ask_proxy(connection, url, place)
            except BaseException:
                connection.close()
                raise
            return connection

    async def close(self) -> None:
        for client in self._clients.values():
            await client.close()
        self._threads.shutdown(wait=False, cancel_futures=True)

    async def _connect(self, place: Place, *, guarded: bool) -> socket.socket:
        failure = OSError()
        for found in await self._resolver(guarded).resolve(*place):
            connection = self._socket(found["family"])
            connection.setblocking(False)
            try:
                await asyncio.get_running_loop().sock_connect(connection, (found["host"], place.port))
                return connection
            except BaseException as error:
                connection.close()
                if not isinstance(error, OSError):
                    raise
                failure = error
        raise failure

    def _resolver(self, guarded: bool) -> _Resolver:
        return _Resolver(self._network, self._threads, self.plan.live if guarded else None)

    def _socket(self, family: int) -> socket.socket:
        self._dialled += 1
        lent = self._network.socket(family)
        # With no read timeout, only this notices a peer that has vanished.
        lent.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        lent.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 60)
        return lent


def basic(url: URL) -> str:
    return base64.b64encode(f"{url.user}:{url.password or ''}".encode()).decode()


async def read_head(connection: socket.socket) -> bytes:
    """An HTTP head, and not a byte of what follows it."""
    head = bytearray()
    while not head.endswith((b"\n\r\n", b"\n\n")):
        byte = await asyncio.get_running_loop().sock_recv(connection, 1)
        if not byte or len(head) > 1 << 14:
            raise ConnectionResetError
        head += byte
    return bytes(head)


async def _ask_proxy(connection: socket.socket, proxy: URL, place: Place) -> None:
    login = "" if proxy.user is None else f"Proxy-Authorization: Basic {basic(proxy)}\r\n"
    request = f"CONNECT {place} HTTP/1.1\r\nHost: {place}\r\n{login}\r\n"
    await asyncio.get_running_loop().sock_sendall(connection, request.encode())
    if not (await read_head(connection))[8:].startswith(b" 2"):
        raise OSError("the proxy refused")


async def pieces(response: aiohttp.ClientResponse) -> AsyncIterator[bytes]:
    """A response's body as it comes. Raises `HungUp` where it breaks off."""
    content = response.content

    def end(_: object = None) -> None:
        # At bad chunking aiohttp closes the connection, but leaves the body's reader waiting for ever.
        if not content.is_eof():
            content.set_exception(ConnectionResetError())

    protocol = response.connection.protocol if response.connection else None
    if closed := None if protocol is None else protocol.closed:
        closed.remove_done_callback(_heard)
        closed.add_done_callback(_heard)
        closed.add_done_callback(end)
    else:
        end()
    try:
        async for chunk in content.iter_any():
            yield chunk
    except (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError) as error:
        # Once the connection has broken, aiohttp's public reads withhold what arrived before it did.
        yield content._read_nowait(-1)
        raise HungUp from error
    finally:
        if closed:
            closed.remove_done_callback(end)


def _heard(closed: asyncio.Future[None]) -> None:
    """Or asyncio would print the error of a connection that was reset."""
    if not closed.cancelled():
        closed.exception()


def broke_off(error: Exception) -> bool:
    """Whether a connection was made, and then closed or reset with no response."""
    broken = aiohttp.ServerDisconnectedError | aiohttp.ClientOSError | aiohttp.ClientConnectionResetError
    return isinstance(error, broken) and not isinstance(error, aiohttp.ClientConnectorError)


def problem_of(error: Exception) -> str:
    """What went wrong, in our own words: a library's may quote a URL or a header."""
    match error:
        case aiohttp.ClientConnectorCertificateError():
            why = getattr(error.certificate_error, "verify_message", "unknown issuer")
            return f"its certificate is not trusted ({why})"
        case aiohttp.ClientSSLError():
            return "the TLS handshake failed"
        case ssl.SSLError():
            return "no trusted authority could be loaded"
        case aiohttp.ClientHttpProxyError():
            return f"the proxy refused with status {error.status}"
        case aiohttp.ClientConnectorDNSError():
            return f"the name {error.host} does not resolve"
        case TimeoutError():
            return "the connection timed out"
        case OSError(errno=int(code)):
            return os.strerror(code).lower() if code > 0 else "the name does not resolve"
        case OSError(args=[str(ours)]) if type(error) is OSError:
            return ours
        case aiohttp.ServerDisconnectedError() | OSError():
            return "the connection closed before a response"
        case ValueError():
            return "a header or an address is malformed"
        case _:
            return "its response could not be read"
