"""Putting a harmless word in the place of given values, however they are escaped or split. No I/O."""

from collections.abc import Callable, Iterable, Sequence
from itertools import accumulate
from typing import Any

from orca_runner.trace import jsontext, streams
from orca_runner.trace.escapes import Decoded
from orca_runner.trace.known import KnownValues
from orca_runner.trace.redactor import Credentials, Redactor, Removal, replace
from orca_runner.trace.requests import Requests


class _AsRedactor(Redactor):
    """Knows these values from the start, and learns no others."""

    def __init__(self, find: Callable[[bytes], list[Removal]], values: Iterable[bytes]) -> None:
        self._find, self.known, self.credentials = find, KnownValues(), Credentials(())
        # Their length says how far around a change to look, and an escape takes six bytes for one.
        self.credentials.values = [value * 6 for value in values]

    def find(self, data: bytes) -> list[Removal]:
        return self._find(data)


class Eraser:
    """Each value gets one word, the same in files and in bodies, so that a replay can still match."""

    def __init__(self, values: Iterable[bytes], first_number: int = 1) -> None:
        self.erased = 0
        self._values = KnownValues()
        self._words: dict[bytes, bytes] = {}
        for number, value in enumerate(values, first_number):
            # No shell, parser or secret rule makes anything of it.
            word = b"REDACTED%d" % number
            # A password too short to be erased everywhere comes with its place in a URL.
            self._words[value] = b":%s@" % word if value[:1] + value[-1:] == b":@" else word
            self._values.add(value, "")
        self._requests = Requests(_AsRedactor(self.find, self._words))

    def is_clean(self, data: bytes) -> bool:
        return not any(any(self._values.find(text)) for text in Decoded(data).texts)

    def find(self, data: bytes) -> list[Removal]:
        decoded = Decoded(data)
        found = [
            Removal(*decoded.raw_span(start, start + len(value), depth), self._words[value])
            for depth, text in enumerate(decoded.texts)
            for start, value in self._values.find(text)
        ]
        removals: list[Removal] = []
        for one in sorted(found, key=lambda one: (one.start, -one.end)):
            if removals and one.start < removals[-1].end:
                removals[-1] = removals[-1]._replace(end=max(one.end, removals[-1].end))
            else:
                removals.append(one)
        self.erased += len(removals)
        return removals

    def text(self, data: bytes) -> bytes:
        return replace(data, self.find(data))

    def request(self, seq: int, data: bytes) -> bytes:
        """`text`, for requests in their order. What one repeats of an earlier one is not searched again."""
        before, stored = self.erased, self._requests.store(seq, data)
        self.erased = before + stored.removed
        return stored.data

    def stream(self, data: bytes) -> bytes:
        return streams.redact_stream(data, self)[0]

    def pieces(self, pieces: Sequence[bytes]) -> list[bytes]:
        """Texts that are read as one. A word goes where its value began."""
        whole, erased, start = b"".join(pieces), [], 0
        found = self.find(whole)
        for end in accumulate(map(len, pieces)):
            inside = [
                Removal(max(one.start - start, 0), one.end - start, one.placeholder * (one.start >= start))
                for one in found
                if one.start < end and start < min(one.end, end)
            ]
            erased.append(replace(whole[start:end], inside))
            start = end
        return erased

    def value(self, value: Any) -> Any:
        """A JSON value. Raises ValueError if what was erased was part of its structure."""
        return jsontext.loads(self.text(jsontext.dumps(value)))
