"""The course of a tool's request to an allowed host: answered live or from the tape, and written down."""

import asyncio
import hashlib
import re
import time
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Protocol

from orca_runner.sidecar.exchange import HOP_HEADERS, Answer, HungUp, Side
from orca_runner.sidecar.incoming import Outlet, Request
from orca_runner.sidecar.policy import Fetch, without_tokens
from orca_runner.trace.downloads import Download

# Of a request's body, no more is kept than this. A replay needs only its digest.
KEPT_REQUEST_BYTES = 1 << 20
# The headers by which two requests for one URL ask for different things.
_VARYING = ("accept", "range", "git-protocol")
# `alt-svc` would send a client to HTTP/3, which the sandbox does not carry.
_NOT_RELAYED = HOP_HEADERS | {"alt-svc"}
_HEADER_NAME = re.compile(r"[a-z0-9!#$%&'*+.^_`|~-]+")
_CONTROLS = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")


@dataclass(eq=False)
class Transfer:
    """A tool's request, and what has come of it so far."""

    request: Request
    fetch: Fetch
    arrived: float = field(default_factory=time.monotonic)
    # The start of the request's body, and the size and digest of all of it.
    sent: bytearray = field(default_factory=bytearray, repr=False)
    sent_bytes: int = 0
    sent_digest: hashlib._Hash = field(default_factory=hashlib.sha256)
    answer: Answer | None = None
    # Set where the answer's body is this blob of the tape.
    taped: Download | None = None
    received_bytes: int = 0
    cut: Side | None = None
    ended: float = 0.0

    async def body(self) -> AsyncIterator[bytes]:
        async for chunk in self.request.body:
            self.sent += chunk[: KEPT_REQUEST_BYTES - len(self.sent)]
            self.sent_bytes += len(chunk)
            self.sent_digest.update(chunk)
            yield chunk

    @property
    def path(self) -> str:
        """The only form of the target that is stored or shown."""
        return without_tokens(self.fetch.target)

    @property
    def route_key(self) -> str:
        """Equal for requests that differ only in their bodies, headers or query values."""
        return _digest(self.request.method, self.fetch.origin, self.path)

    @property
    def web_key(self) -> str:
        """Call once the body has been read."""
        varying = [self.request.headers.get(name, "") for name in _VARYING]
        return _digest(self.route_key, self.fetch.target, *varying, self.sent_digest.hexdigest())


class WebSource(Protocol):
    async def answer(self, transfer: Transfer) -> Answer:
        """Reads the request's body. Raises `HungUp` to give no answer at all."""


class Keeping(Protocol):
    """One transfer on its way into the trace."""

    async def add(self, chunk: bytes) -> None: ...

    def end(self) -> asyncio.Future[None]:
        """Done when it is on disk."""


class Web:
    """`source` gives whoever answers now. A replay has no `keep`. `failed` hears of a failed write."""

    def __init__(
        self,
        source: Callable[[], WebSource],
        keep: Callable[[Transfer], Keeping] | None,
        failed: Callable[[Exception], None],
    ) -> None:
        self._source, self._keep, self._failed = source, keep, failed

    async def serve(self, request: Request, fetch: Fetch, outlet: Outlet) -> None:
        transfer, last = Transfer(request, fetch), b""
        keeping = self._keep(transfer) if self._keep else None
        try:
            try:
                transfer.answer = await self._source().answer(transfer)
                last = await _relay(transfer, transfer.answer, keeping, outlet)
            except HungUp:
                transfer.cut = "upstream"
            except asyncio.CancelledError, ConnectionError:
                transfer.cut = "agent"
                raise
            finally:
                transfer.ended = time.monotonic()
                kept = keeping.end() if keeping else None
            if kept:
                await asyncio.shield(kept)
            if transfer.answer is None or transfer.cut:
                outlet.hang_up()
            else:
                await outlet.end(transfer.answer, last)
        except ConnectionError:
            outlet.hang_up()
        except Exception as error:
            self._failed(error)
            outlet.hang_up()
        finally:
            if transfer.answer is not None:
                transfer.answer.done()


def sendable(headers: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    """Those of an origin's or a recording's that can be passed on, with their names in lower case."""
    for name, value in headers.items():
        name = name.lower()
        malformed = not _HEADER_NAME.fullmatch(name) or (name == "content-length" and not value.isdecimal())
        if not malformed and name not in _NOT_RELAYED:
            yield name, _CONTROLS.sub(" ", value.encode(errors="replace").decode())


def has_body(method: str, status: int) -> bool:
    return method != "HEAD" and status not in (204, 304)


async def _relay(transfer: Transfer, answer: Answer, keeping: Keeping | None, outlet: Outlet) -> bytes:
    """Pass the answer on as it comes, and return the part that would tell the client that it is over."""
    length = answer.headers.get("content-length")
    if length == "0" or not has_body(transfer.request.method, answer.status):
        return b""
    await outlet.send(answer, b"")
    async for chunk in answer.chunks:
        transfer.received_bytes += len(chunk)
        if keeping:
            await keeping.add(chunk)
        if str(transfer.received_bytes) == length:
            return chunk
        await outlet.send(answer, chunk)
    return b""


def _digest(*parts: str) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()
