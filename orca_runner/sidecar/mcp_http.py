"""Streamable HTTP MCP servers. The agent calls the proxy; the address and the headers stay here."""

import asyncio
import re
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import count
from urllib.parse import unquote

import aiohttp
from multidict import CIMultiDict
from yarl import URL

from orca_runner.agents.mcp_access import REMOTE_PATH, Remote
from orca_runner.agents.variables import PLACEHOLDER
from orca_runner.dialects.sse import SseParser
from orca_runner.inside import MCP_MESSAGE_LIMIT
from orca_runner.replay.mcp_tape import Message, answer, parse
from orca_runner.sidecar.dial import Dialer, pieces, problem_of
from orca_runner.sidecar.exchange import Answer, HungUp, plain_answer
from orca_runner.sidecar.hosts import Place
from orca_runner.sidecar.incoming import Outlet, Request
from orca_runner.sidecar.keys import MaskedStream, Masks
from orca_runner.sidecar.mcp_session import McpHub, McpSession
from orca_runner.trace import jsontext

_SESSION = "mcp-session-id"
# The headers of the agent's that a server gets. Not `accept-encoding`, since it is we who decode.
_PASSED = re.compile(r"mcp-.*|accept|content-type|last-event-id|user-agent", re.IGNORECASE)
_MOST_REDIRECTS = 5
_STREAM = "text/event-stream"
_HINT = "check its url and headers; orca cannot sign in with OAuth, so give it a token in a header"


@dataclass
class _Link:
    session: McpSession
    # The agent's id for the session is ours, since a fork has the server's only from its cursor on.
    ours: str | None = None
    theirs: str | None = None
    waking: asyncio.Lock = field(default_factory=asyncio.Lock)


class RemoteServers:
    """A replay has no `dialer`. `secrets` are masked where a server echoes them."""

    def __init__(
        self, hub: McpHub, remotes: Sequence[Remote], dialer: Dialer | None, secrets: Sequence[str]
    ) -> None:
        self._hub, self._dialer = hub, dialer
        self._remotes = {remote.name: remote for remote in remotes}
        self._masks = Masks((PLACEHOLDER, secret) for secret in secrets)
        self._links: dict[tuple[str, str | None], _Link] = {}
        self._numbers = count(1)

    async def serve(self, request: Request, outlet: Outlet) -> None:
        try:
            await self._serve(request, outlet)
        except ConnectionError, HungUp:
            outlet.hang_up()

    async def _serve(self, request: Request, outlet: Outlet) -> None:
        name, body = unquote(request.target.removeprefix(REMOTE_PATH).partition("?")[0]), bytearray()
        async for chunk in request.body:
            body += chunk
            if len(body) > MCP_MESSAGE_LIMIT:
                return await _say(
                    outlet, 413, f"an MCP message may have {MCP_MESSAGE_LIMIT >> 20} MiB at most"
                )
        message = parse(bytes(body)) if request.method == "POST" else None
        if request.method not in ("GET", "DELETE") and not message:
            return await _say(outlet, 400, "orca takes one JSON-RPC message in a POST")
        opens = message is not None and message.method == "initialize"
        ours = f"orca-{next(self._numbers)}" if opens else request.headers.get(_SESSION)
        link = self._links.setdefault((name, ours), _Link(McpSession(self._hub, name), ours))
        seq = await link.session.heard(message) if message else -1
        if message and link.session.is_for_tape(message):
            return await _play(link, message, link.session.play(message, seq), outlet)
        if not message and (self._hub.on_tape() or link.session.setting_up):
            # A server need neither offer a stream of its own nor let a session be ended.
            return await _say(outlet, 405, "")
        try:
            await self._wake(link)
            response = await self._ask(link, request.method, request.headers, bytes(body))
        except (aiohttp.ClientError, OSError, ValueError) as error:
            return await self._fail(link, message, 502, problem_of(error), b"", outlet)
        async with response:
            await self._relay(link, message, seq, response, outlet)
        return None

    async def _wake(self, link: _Link) -> None:
        """In a fork, tell the server how the session began."""
        headers = {"accept": f"application/json, {_STREAM}", "content-type": "application/json"}
        async with link.waking:
            for message in link.session.setting_up:
                # Its stream was the tape's, and cannot be joined to another.
                if message.method == "subscriptions/listen":
                    continue
                async with await self._ask(link, "POST", headers, message.line) as response:
                    if message.method == "initialize":
                        headers["mcp-protocol-version"] = await _agreed_version(message, response)
            link.session.setting_up.clear()

    async def _ask(
        self, link: _Link, method: str, given: Mapping[str, str], body: bytes
    ) -> aiohttp.ClientResponse:
        if not (self._dialer and (remote := self._remotes.get(link.session.server))):
            raise OSError("it is not in your MCP configuration now")
        headers = CIMultiDict((k, v) for k, v in given.items() if _PASSED.fullmatch(k))
        headers.popall(_SESSION, None)
        headers.update({**remote.headers, **({_SESSION: link.theirs} if link.theirs else {})})
        url = URL(remote.url)
        proxy = self._dialer.proxy(url.scheme, Place(url.raw_host or "", url.port or 0))
        # The user named this address, so it may be a private one.
        send = partial(
            self._dialer.client(guarded=False).request,
            method,
            headers=headers,
            data=body or None,
            allow_redirects=False,
            proxy=proxy,
            ssl=self._dialer.tls if "https" in (url.scheme, (proxy or "")[:5]) else True,
        )
        response = await send(url)
        for _ in range(_MOST_REDIRECTS):
            # Many servers add or drop a final slash. The token stays at the origin that the user named.
            moved = url.join(URL(response.headers.get("location", "")))
            if response.status not in (307, 308) or moved.host != url.host:
                break
            response.release()
            url = url.with_path(moved.raw_path, encoded=True).with_query(moved.query)
            response = await send(url)
        if link.ours:
            link.theirs = link.theirs or response.headers.get(_SESSION)
        return response

    async def _relay(
        self, link: _Link, asked: Message | None, seq: int, response: aiohttp.ClientResponse, outlet: Outlet
    ) -> None:
        streams = response.status == 200 and response.content_type == _STREAM
        head, masked = _head(link, response.status, response.content_type), MaskedStream(self._masks)
        parser, body, unparsed = SseParser(), bytearray(), 0
        if streams:
            await outlet.send(head, b"")
        async for chunk in pieces(response):
            chunk = masked.feed(chunk)
            events = parser.feed(chunk) if streams else []
            if (unparsed := 0 if events else unparsed + len(chunk)) > MCP_MESSAGE_LIMIT:
                reason = f"a message is over the limit of {MCP_MESSAGE_LIMIT >> 20} MiB"
                self._hub.unavailable(link.session.server, reason, "have the server send less at a time")
                raise HungUp
            for told in filter(None, (parse(event.data) for event in events)):
                await link.session.told(told, seq if asked else None)
            if streams:
                await outlet.send(head, chunk)
            else:
                body += chunk
        body += masked.end()
        if asked and response.status >= 300:
            reason = f"it answered with status {response.status}"
            return await self._fail(link, asked, response.status, reason, bytes(body), outlet)
        if whole := parse(bytes(body)):
            await link.session.told(whole, seq)
        return await outlet.end(head, bytes(body))

    async def _fail(
        self, link: _Link, asked: Message | None, status: int, reason: str, body: bytes, outlet: Outlet
    ) -> None:
        """A request is given a response in any case, or a replay would have nothing to serve."""
        # With 400 and 404, a server tells which protocol versions and sessions it knows.
        if asked and (status not in (400, 404) or asked.method == "initialize"):
            self._hub.unavailable(link.session.server, reason, _HINT)
        if asked is None or asked.kind != "request":
            return await _say(outlet, status, reason)
        error = {"code": -32603, "message": f"orca: the MCP server failed: {reason}"}
        with suppress(ValueError, KeyError, TypeError):
            error = dict(jsontext.loads(body)["error"])
        failure = replace(answer(asked, error=error), status=status)
        await link.session.told(failure)
        return await outlet.end(_head(link, status, "application/json"), failure.line)


async def _play(link: _Link, asked: Message, replies: AsyncIterator[Message], outlet: Outlet) -> None:
    if asked.kind != "request":
        return await _say(outlet, 202, "")
    head = _head(link, 200, _STREAM)
    async for reply in replies:
        if reply.status:
            return await outlet.end(_head(link, reply.status, "application/json"), reply.line)
        event = b"event: message\n%b\n" % b"".join(b"data: %b\n" % line for line in reply.line.splitlines())
        if reply.kind == "response":
            return await outlet.end(head, event)
        await outlet.send(head, event)
    # The recorded server never answered either.
    await outlet.send(head, b"")
    return await asyncio.Future[None]()


async def _agreed_version(greeting: Message, response: aiohttp.ClientResponse) -> str:
    parser, body = SseParser(), bytearray()
    async for chunk in pieces(response):
        body += chunk
        if len(body) > MCP_MESSAGE_LIMIT:
            raise HungUp
        for event in parser.feed(chunk):
            if version := _version_in(event.data):
                return version
    return _version_in(bytes(body)) or str(greeting.params.get("protocolVersion"))


def _version_in(message: bytes) -> str | None:
    with suppress(ValueError, KeyError, TypeError):
        return str(jsontext.loads(message)["result"]["protocolVersion"])
    return None


def _head(link: _Link, status: int, content_type: str) -> Answer:
    headers = {"content-type": content_type, **({_SESSION: link.ours} if link.ours else {})}
    return replace(plain_answer(status, ""), headers=headers)


async def _say(outlet: Outlet, status: int, text: str) -> None:
    said = plain_answer(status, text)
    await outlet.end(said, await anext(said.chunks) if text else b"")
