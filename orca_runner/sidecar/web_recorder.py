"""Turns tools' transfers into events. Text goes through redaction; anything else is streamed to a blob."""

import asyncio
import codecs
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from orca_runner.files import private_dir
from orca_runner.sidecar.keys import MaskedStream, Masks
from orca_runner.sidecar.runlog import RunLog
from orca_runner.sidecar.web import Transfer
from orca_runner.sidecar.worker import Worker
from orca_runner.trace.body import Body
from orca_runner.trace.downloads import Download, Spool
from orca_runner.trace.placeholders import CREDENTIAL
from orca_runner.workspace.packs import link_or_copy

# Redaction needs a body whole, and several times its size in memory. Longer text is kept as a download.
TEXT_LIMIT = 8 << 20

_SECRET_HEADER = re.compile(r"cookie|authorization|authentication-info|token|secret|passw|api-?key")
_SECRET_PARAMETER = re.compile(
    r"[?&#][\w.-]{0,32}(?:sig|token|key|secret|auth|passw|credential|jwt|code)[\w.-]{0,32}=([^&#\s>;]{12,})",
    re.I,
)


class WebRecorder:
    """`secrets` are the user's real keys. `tape` is the run folder that a fork's prefix is served from."""

    def __init__(self, log: RunLog, pen: Worker, secrets: Iterable[str], tape: Path | None) -> None:
        self.log, self.pen, self.tape = log, pen, tape
        self.masks = Masks((CREDENTIAL.decode(), secret) for secret in secrets)

    def keep(self, transfer: Transfer) -> _Keeping:
        return _Keeping(self, transfer)


class _Keeping:
    def __init__(self, recorder: WebRecorder, transfer: Transfer) -> None:
        self._recorder, self._transfer = recorder, transfer
        self._writer = recorder.log.writer
        self._text = bytearray()
        self._decoder = codecs.getincrementaldecoder("utf-8")()
        self._masked = MaskedStream(recorder.masks)
        self._is_download = False
        self._spool: Spool | None = None

    async def add(self, chunk: bytes) -> None:
        if self._transfer.taped:
            return
        if not self._is_download:
            self._text += chunk
            if len(self._text) <= TEXT_LIMIT and _is_text(self._decoder, chunk):
                return
            self._is_download, chunk = True, bytes(self._text)
            self._text.clear()
        # Off the event loop, where a slow disk would stall every stream.
        await asyncio.shield(self._recorder.pen.run(self._spill, chunk))

    def _spill(self, chunk: bytes) -> None:
        self._spool = self._spool or Spool(self._writer.dir)
        try:
            self._spool.write(self._masked.feed(chunk))
        except OSError:
            self._spool.discard()
            raise

    def end(self) -> asyncio.Future[None]:
        # A client that hangs up cancels whoever waits for this, and the transfer must still be written.
        return self._recorder.pen.run(self._write)

    def _payload(self) -> Download | Body | None:
        if (taped := self._transfer.taped) and self._recorder.tape:
            private_dir(taped.path(self._writer.dir).parent)
            link_or_copy(taped.path(self._recorder.tape), taped.path(self._writer.dir))
            return taped
        if self._spool:
            self._spool.write(self._masked.end())
            return self._spool.finish()
        return Body(bytes(self._text), "reply") if self._text else None

    def _write(self) -> None:
        transfer, writer = self._transfer, self._writer
        answer, place = transfer.answer, transfer.fetch.place
        headers = _stored(answer.headers) if answer else {}
        for text in (transfer.fetch.target, *headers.values()):
            for value in _SECRET_PARAMETER.findall(text):
                writer.conceal(value, "url_token")
        sent = bytes(transfer.sent)
        whole = len(sent) == transfer.sent_bytes and _is_text(codecs.getincrementaldecoder("utf-8")(), sent)
        both = {"host": place.host, "port": place.port, "intercepted": True}
        request = {
            **both,
            "scheme": transfer.fetch.scheme,
            "method": transfer.request.method,
            "path": transfer.path,
            "headers": {},
            "bytes": transfer.sent_bytes,
            "truncated": not whole,
            "web_key": transfer.web_key,
            "route_key": transfer.route_key,
        }
        response: dict[str, Any] = {
            **both,
            "status": answer.status if answer else 0,
            "headers": headers,
            "bytes": transfer.received_bytes,
            "truncated": False,
            "duration_ms": round((transfer.ended - transfer.arrived) * 1000),
        }
        marks = {"cut": transfer.cut, "abandoned": not answer, "made_by_orca": answer and answer.made_by_orca}
        response |= {name: value for name, value in marks.items() if value}
        payload = self._payload()
        with writer.together():
            body = Body(sent, "reply") if whole and sent else None
            turn = writer.turn
            seq = writer.append(
                "net.request", "agent", turn=turn, attrs=request, payload=body, at=transfer.arrived
            )
            writer.append(
                "net.response",
                "orca",
                turn=turn,
                attrs=response,
                payload=payload,
                causes=[seq],
                at=transfer.ended,
            )


def _is_text(decoder: codecs.IncrementalDecoder, chunk: bytes) -> bool:
    try:
        decoder.decode(chunk)
    except UnicodeDecodeError:
        return False
    return True


def _stored(headers: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in headers.items() if not _SECRET_HEADER.search(name)}
