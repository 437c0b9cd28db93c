"""HTTP from the sandbox. Turns requests into `Call`s, fetches and refusals, and answers back into HTTP."""

import asyncio
import logging
import socket
import ssl
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial
from typing import cast

from aiohttp import HttpVersion11
from aiohttp.http import HttpProcessingError
from aiohttp.web_protocol import RequestPayloadError
from aiohttp.web_request import BaseRequest
from aiohttp.web_response import StreamResponse
from aiohttp.web_server import Server

from orca_runner.agents.mcp_access import REMOTE_PATH
from orca_runner.dialects.registry import for_path
from orca_runner.sidecar import codings
from orca_runner.sidecar.exchange import Answer, Call, error_answer, plain_answer
from orca_runner.sidecar.hosts import Place
from orca_runner.sidecar.incoming import Outlet, Request, Via
from orca_runner.sidecar.policy import Fetch, Pass, Policy, Refusal, ascii_excerpt, without_tokens

# Of a model request, as sent and once decoded. The providers' own limits are lower.
BODY_LIMIT = 64 << 20


class Proxy:
    """`serve`, `fetch` and `mcp` are cancelled when their agent hangs up."""

    def __init__(
        self,
        policy: Policy,
        serve: Callable[[Call, Outlet], Awaitable[None]],
        fetch: Callable[[Request, Fetch, Outlet], Awaitable[None]],
        refused: Callable[[Refusal], None],
        mcp: Callable[[Request, Outlet], Awaitable[None]],
    ) -> None:
        self._policy = policy
        self._serve = serve
        self._fetch = fetch
        self._refused = refused
        self._mcp = mcp
        self._serving: set[asyncio.Task[object]] = set()
        self._servers: dict[Via | None, Server] = {}
        self._http2: list[asyncio.Transport] = []
        # Where a request has come through TLS, which shows that a client trusts our authority.
        self.trusted_at: set[Place] = set()

    async def take(
        self, connection: socket.socket, via: Via | None, tls: ssl.SSLContext | None = None
    ) -> None:
        """Serve a connection, which is ours to close from now on. Raises `OSError` if the handshake fails."""
        chooser = partial(_Chooser, partial(self._protocol, via))
        await asyncio.get_running_loop().connect_accepted_socket(chooser, connection, ssl=tls)

    async def stop(self) -> None:
        """End each open call as if its agent had hung up."""
        for server in self._servers.values():
            for connection in server.connections:
                connection.force_close()
        for transport in self._http2:
            transport.abort()
        for task in self._serving:
            task.cancel()
        await asyncio.gather(*self._serving, return_exceptions=True)

    def _protocol(self, via: Via | None, transport: asyncio.Transport) -> asyncio.Protocol:
        tls = transport.get_extra_info("ssl_object")
        if via and tls and tls.selected_alpn_protocol() == "h2":
            from orca_runner.sidecar.http2 import Http2

            self._http2 = [*(each for each in self._http2 if not each.is_closing()), transport]
            return Http2(via, self._handle)
        if via not in self._servers:
            self._servers[via] = Server(
                partial(self._handle_http1, via),
                handler_cancellation=True,
                auto_decompress=False,
                max_line_size=1 << 16,
                max_field_size=1 << 16,
                read_bufsize=4 << 20,
                access_log=None,
                # Malformed HTTP gets its 400; a traceback for it would land in the agent's terminal.
                logger=logging.Logger(__name__, logging.CRITICAL),
            )
        return self._servers[via]()

    async def _handle_http1(self, via: Via | None, request: BaseRequest) -> StreamResponse:
        outlet = _Http1(request)
        length = request.content_length if request.body_exists else 0
        await self._handle(
            Request(request.method, request.raw_path, request.headers, outlet.body(), length, via), outlet
        )
        return outlet.response

    async def _handle(self, request: Request, outlet: Outlet) -> None:
        task = asyncio.current_task()
        assert task is not None
        self._serving.add(task)
        task.add_done_callback(self._serving.discard)
        if (via := request.via) and via.host and via.scheme == "https":
            self.trusted_at.add(Place(via.host, via.port))

        if via is None and request.target.startswith(REMOTE_PATH):
            await self._mcp(request, outlet)
            return
        verdict = self._policy.judge(request.method, request.target, request.headers, via)
        match await _read(request, verdict) if isinstance(verdict, Pass) else verdict:
            case Call() as call:
                await self._serve(call, outlet)
            case Fetch() as fetch:
                await self._fetch(request, fetch, outlet)
            case Refusal() as refusal:
                self._refused(refusal)
                answer = refusal_answer(refusal)
                if isinstance(outlet, _Http1):
                    outlet.response.force_close()
                await outlet.end(answer, await anext(answer.chunks))


class _Chooser(asyncio.Protocol):
    """Stands in until the handshake has said which protocol the connection needs."""

    def __init__(self, choose: Callable[[asyncio.Transport], asyncio.Protocol]) -> None:
        self._choose = choose

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        protocol = self._choose(cast(asyncio.Transport, transport))
        transport.set_protocol(protocol)
        protocol.connection_made(transport)


class _Http1:
    def __init__(self, request: BaseRequest) -> None:
        self._request = request
        self.response = StreamResponse()

    async def body(self) -> AsyncIterator[bytes]:
        request = self._request
        if request.headers.get("expect", "").lower() == "100-continue" and request.version == HttpVersion11:
            await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        try:
            async for chunk in request.content.iter_any():
                yield chunk
        except (RequestPayloadError, HttpProcessingError) as error:
            raise ConnectionResetError from error

    async def send(self, answer: Answer, data: bytes) -> None:
        if not self.response.prepared:
            self.response.set_status(answer.status)
            self.response.headers.extend(answer.headers)
            await self.response.prepare(self._request)
        if data:
            await self.response.write(data)

    async def end(self, answer: Answer, data: bytes) -> None:
        await self.send(answer, b"")
        await self.response.write_eof(b"" if self._request.method == "HEAD" else data)

    def hang_up(self) -> None:
        self._request.protocol.force_close()


async def _read(request: Request, verdict: Pass) -> Call | Refusal:
    target = verdict.target or request.target
    path = target.partition("?")[0]

    def refuse(status: int, reason: str) -> Refusal:
        return Refusal(ascii_excerpt(f"{request.method} {path}"), reason, status, verdict.provider)

    too_large = f"the request is over the limit of {BODY_LIMIT >> 20} MiB"
    coding = request.headers.get("content-encoding", "identity").lower()
    if coding != "identity" and coding not in codings.CODINGS:
        return refuse(415, f"the request's content coding is not one of {', '.join(codings.CODINGS)}")
    if (request.length or 0) > BODY_LIMIT:
        return refuse(413, too_large)

    chunks, size = [], 0
    async for chunk in request.body:
        chunks.append(chunk)
        if (size := size + len(chunk)) > BODY_LIMIT:
            return refuse(413, too_large)
    body = sent = b"".join(chunks)
    if coding != "identity":
        try:
            body = await asyncio.to_thread(codings.decode, sent, coding, BODY_LIMIT + 1)
        except ValueError as error:
            return refuse(400, str(error))
        if len(body) > BODY_LIMIT:
            return refuse(413, too_large)
    return Call(
        method=request.method,
        target=target,
        path=without_tokens(target),
        provider=verdict.provider,
        dialect=for_path(path) if request.method == "POST" else None,
        headers=tuple(request.headers.items()),
        sent=sent,
        body=body,
        arrived=time.monotonic(),
        origin=verdict.origin,
    )


def refusal_answer(refusal: Refusal) -> Answer:
    if refusal.provider:
        return error_answer(refusal.provider, refusal.status, refusal.message)
    return plain_answer(refusal.status, refusal.message)
