"""Recorded answers to tools' requests. It has no way out."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator

from orca_runner.sidecar.exchange import Answer, HungUp, plain_answer
from orca_runner.sidecar.hosts import Place
from orca_runner.sidecar.policy import ascii_excerpt
from orca_runner.sidecar.recording import Recorded, Recording
from orca_runner.sidecar.report import Report
from orca_runner.sidecar.retrieval import next_unserved
from orca_runner.sidecar.web import Transfer, has_body, sendable
from orca_runner.trace.downloads import Download
from orca_runner.trace.placeholders import PLACEHOLDER

# Where the recorded client hung up, the live one gets as long to do so, and this.
_MARGIN_S = 1.0
_MOST_REPORTED = 200


class WebTape:
    """Equal requests get their answers in the recorded order, and then the last one again."""

    def __init__(self, recording: Recording, report: Report) -> None:
        self._recording, self._report = recording, report
        self._exact: dict[str, deque[Recorded]] = {}
        self._alike: dict[str, deque[Recorded]] = {}
        self._reported: set[str] = set()
        self._tunnels: list[tuple[object, object]] = []
        # The seqs of the requests that were answered.
        self.served: set[int] = set()
        for exchange in sorted(recording.transfers, key=lambda exchange: exchange.request.mono_us):
            attrs = exchange.request.attrs
            if "web_key" in attrs:
                self._exact.setdefault(str(attrs["web_key"]), deque()).append(exchange)
                self._alike.setdefault(str(attrs.get("route_key")), deque()).append(exchange)
            else:
                self._tunnels.append((attrs.get("host"), attrs.get("port")))
        self.total = len(recording.transfers) - len(self._tunnels)

    def had_tunnel(self, place: Place) -> bool:
        return place in self._tunnels

    async def answer(self, transfer: Transfer) -> Answer:
        async for _ in transfer.body():
            pass
        if exact := next_unserved(self._exact.get(transfer.web_key), self.served):
            return await self._play(exact, transfer)
        shown = ascii_excerpt(f"{transfer.request.method} {transfer.fetch.origin}{transfer.path}")
        alike = next_unserved(self._alike.get(transfer.route_key), self.served)
        if alike and alike.request.seq not in self.served:
            detail = f"{shown} differs from the recorded request in its query, headers or body"
            self._diverged("minor", detail, alike.request.seq)
            return await self._play(alike, transfer)
        self._diverged("major", f"{shown} is not in the recording", -1)
        # Not a 5xx, which package managers try again for minutes.
        return plain_answer(403, f"orca: {shown} is not in the recording")

    def _diverged(self, level: str, detail: str, seq: int) -> None:
        if detail not in self._reported and len(self._reported) < _MOST_REPORTED:
            self._reported.add(detail)
            self._report.diverged(level, detail, seq, rule="http")

    async def _play(self, exchange: Recorded, transfer: Transfer) -> Answer:
        recording, result = self._recording, exchange.result
        self.served.add(exchange.request.seq)
        patience_s = result.duration_ms / 1000 + _MARGIN_S
        if result.abandoned or result.status < 200:
            await asyncio.sleep(patience_s if result.cut == "agent" else 0)
            raise HungUp
        download = transfer.taped = Download.of(exchange.response.payload)
        text = b"" if download else recording.reply(exchange)
        for placeholder in recording.placeholders_in(text):
            self._report.served_placeholder(placeholder, exchange.response.seq)
        headers = self._headers(exchange)
        if (
            "content-length" in headers
            and not result.cut
            and has_body(transfer.request.method, result.status)
        ):
            # Redaction may have changed it.
            headers["content-length"] = str(download.size if download else len(text))

        async def chunks() -> AsyncIterator[bytes]:
            for piece in download.pieces(recording.trace.dir) if download else (text,):
                yield piece
            if result.cut == "agent":
                await asyncio.sleep(patience_s)
            if result.cut:
                raise HungUp

        made_by_orca = exchange.response.attrs.get("made_by_orca") is True
        return Answer(result.status, headers, chunks(), made_by_orca)

    def _headers(self, exchange: Recorded) -> dict[str, str]:
        """Without the vault, a redirect loses its token, and still leads to the recorded request."""
        bare = {
            name: PLACEHOLDER.sub(b"", value.encode(errors="replace")).decode()
            for name, value in exchange.result.headers.items()
        }
        return dict(sendable(bare | self._recording.headers(exchange)))
