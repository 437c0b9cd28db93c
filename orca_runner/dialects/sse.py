"""Server-sent events: bytes in, events out, with the same result for every split of the bytes."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

_BOM = b"\xef\xbb\xbf"
_STREAM_START = re.compile(rb"(?:\xef\xbb\xbf)?\s*(?:event|data|id|retry|):")
_JSON_START = re.compile(rb"\s*[{\[]")


@dataclass(frozen=True, slots=True)
class SseEvent:
    name: str
    data: bytes
    # Where its first `data` line starts in the stream, and where the text of its last one ends.
    start: int
    end: int


class SseParser:
    def __init__(self) -> None:
        self._unfinished = bytearray()
        self._offset = 0
        self._name = ""
        self._data: list[bytes] = []
        self._start = self._end = 0
        self._bare: list[bytes] = []

    def feed(self, chunk: bytes) -> list[SseEvent]:
        ends_line = b"\n" in chunk or b"\r" in chunk or self._unfinished.endswith(b"\r")
        self._unfinished += chunk
        if not ends_line:
            # Or one long line would be searched anew for each of its chunks.
            return []
        lines = bytes(self._unfinished).splitlines(keepends=True)
        # A final CR waits too: the next chunk may bring its LF.
        self._unfinished = bytearray(b"" if lines[-1].endswith(b"\n") else lines.pop())
        return list(self._read(lines))

    def close(self) -> list[SseEvent]:
        """The last event, when the stream ends without the blank line that should follow it.

        Bare JSON at the end counts as one, since that is how Gemini reports an error in a stream.
        """
        events = list(self._read([bytes(self._unfinished), b""]))
        if bare := b"".join(self._bare):
            events.append(SseEvent("", bare, self._offset - len(bare), self._offset))
        return events

    def _read(self, lines: list[bytes]) -> Iterator[SseEvent]:
        for whole in lines:
            start = self._offset
            self._offset += len(whole)
            line = whole.rstrip(b"\r\n")
            end = start + len(line)
            if start == 0:
                line = line.removeprefix(_BOM)
            name, _, value = line.partition(b":")
            if self._bare or (line.startswith(b"{") and not self._data):
                self._bare.append(whole)
            if name == b"data":
                self._bare.clear()
                if not self._data:
                    self._start = end - len(line)
                self._end = end
                self._data.append(value.removeprefix(b" "))
            elif name == b"event":
                self._name = value.strip().decode(errors="replace")
            elif not line:
                if self._data:
                    yield SseEvent(self._name, b"\n".join(self._data), self._start, self._end)
                self._name, self._data = "", []


def parse_stream(body: bytes) -> list[SseEvent]:
    parser = SseParser()
    return parser.feed(body) + parser.close()


def is_stream(body: bytes, labelled_as_stream: bool) -> bool:
    """The body outranks its label: servers send streams as JSON, and JSON errors as streams."""
    return bool(_STREAM_START.match(body)) or (labelled_as_stream and not _JSON_START.match(body))
