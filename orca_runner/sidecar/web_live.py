"""Live answers to tools' requests. No key is put in but an MCP server's own, and no redirect is followed."""

from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from email.utils import formatdate
from urllib.parse import quote

import aiohttp
from multidict import CIMultiDict
from yarl import URL

from orca_runner.agents.mcp_access import Token
from orca_runner.sidecar.dial import Dialer, PrivateAddress, pieces, problem_of
from orca_runner.sidecar.exchange import Answer, plain_answer, without_hop
from orca_runner.sidecar.hosts import Place
from orca_runner.sidecar.job import Notify
from orca_runner.sidecar.keys import MaskedStream, Masks, swap
from orca_runner.sidecar.policy import Refusal, ascii_excerpt
from orca_runner.sidecar.web import KEPT_REQUEST_BYTES, Transfer, sendable

# A "not modified" would leave the body out of the recording, and a replay may find another cache.
_CONDITIONS = ("if-none-match", "if-modified-since")
_DECODED = ("gzip", "deflate", "br", "zstd")


class LiveWeb:
    def __init__(
        self, dialer: Dialer, refused: Callable[[Refusal], None], notify: Notify, tokens: Sequence[Token]
    ) -> None:
        self._tokens = tokens
        self._dialer, self._refused, self._notify = dialer, refused, notify
        self._told: set[Place] = set()

    async def answer(self, transfer: Transfer) -> Answer:
        request, fetch = transfer.request, transfer.fetch
        swaps = {token.shown: token.real for token in self._tokens if fetch.origin in token.origins}
        headers = without_hop(
            CIMultiDict((name, swap(value, swaps)) for name, value in request.headers.items())
        )
        path, mark, query = fetch.target.partition("?")
        query = swap(query, {shown: quote(real, safe="") for shown, real in swaps.items()})
        if request.method == "GET":
            for name in _CONDITIONS:
                headers.popall(name, None)
        # Text is decoded here, so that it can be redacted.
        decoding = "gzip" in headers.get("accept-encoding", "") and "range" not in headers
        decoding = decoding and request.method != "HEAD"
        headers["Accept-Encoding"] = "gzip" if decoding else "identity"
        data: bytes | AsyncIterator[bytes] | None = transfer.body()
        if request.length is not None and request.length <= KEPT_REQUEST_BYTES:
            data = b"".join([chunk async for chunk in transfer.body()]) or None
        elif request.length is not None:
            headers["Content-Length"] = str(request.length)

        proxy = self._dialer.proxy(fetch.scheme, fetch.place)
        try:
            response = await self._dialer.client(guarded=proxy is None).request(
                request.method,
                URL(fetch.origin + path + mark + query, encoded=True),
                headers=headers,
                data=data,
                allow_redirects=False,
                auto_decompress=decoding,
                proxy=proxy,
                ssl=self._dialer.tls if "https" in (fetch.scheme, (proxy or "")[:5]) else True,
            )
        except PrivateAddress as private:
            self._refused(private.refusal)
            return plain_answer(403, private.refusal.message)
        except (aiohttp.ClientError, OSError, ValueError) as error:
            return self._fault(fetch.place, error)

        relayed = _as_replayed(response.headers)
        if decoding and relayed.get("content-encoding", "").lower() in _DECODED:
            del relayed["content-encoding"]
            relayed.popall("content-length", None)
        chunks = pieces(response)
        if swaps:
            masks = Masks(swaps.items())
            relayed.popall("content-length", None)
            relayed = CIMultiDict((k, masks.apply(value.encode()).decode()) for k, value in relayed.items())
            chunks = _masked(chunks, MaskedStream(masks))
        return Answer(response.status, relayed, chunks, done=response.release)

    def _fault(self, place: Place, error: Exception) -> Answer:
        problem = problem_of(error)
        if isinstance(error, aiohttp.ClientConnectorCertificateError) and place not in self._told:
            self._told.add(place)
            hint = "if you trust its authority, name that file in ORCA_TLS_UPSTREAM_CA"
            self._notify(
                "warn",
                "egress.untrusted",
                {"host": ascii_excerpt(str(place)), "reason": problem, "hint": hint},
            )
        return plain_answer(502, f"orca got no answer from {place}: {problem}")


async def _masked(chunks: AsyncIterator[bytes], stream: MaskedStream) -> AsyncIterator[bytes]:
    async for chunk in chunks:
        yield stream.feed(chunk)
    yield stream.end()


def _as_replayed(headers: Mapping[str, str]) -> CIMultiDict[str]:
    """In the form that a trace keeps, so that a tool which prints them prints the same in a replay."""
    merged: CIMultiDict[str] = CIMultiDict()
    for name, value in sendable(headers):
        if name in merged and name != "set-cookie":
            merged[name] += f", {value}"
        else:
            merged.add(name, value)
    # Our server would add the time of the replay.
    merged.setdefault("date", formatdate(usegmt=True))
    return merged
