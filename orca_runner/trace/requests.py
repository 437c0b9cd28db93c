"""The writer's memory of recent requests, which keeps both redaction and storage in step with new content."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import Any

from orca_runner.trace import edits, jsontext
from orca_runner.trace.known import occurrences
from orca_runner.trace.overlap import Shared, common_after, common_before, gaps, shared_stretches
from orca_runner.trace.redactor import Redactor, Removal, replace
from orca_runner.trace.shapes import KEY_BYTES, KEY_MARK

_SMALL = 4096
_KEPT_REQUESTS = 80
_KEPT_BYTES = 40 << 20
_QUOTABLE_BYTES = 4 << 20
_SAMPLE = 96
# How far content may have moved for a sample of it to be found.
_SLACK = 1024
# What a rule may need to see on either side of a change, before rounding to a place that no rule crosses.
_CONTEXT = 256
_BREAKS = (b"\\n", b'"}', b"\n")
# Past this many newly known values, one search of the whole request is quicker than one for each.
_MANY_VALUES = 32

_START, _END = itemgetter(0), itemgetter(1)


@dataclass(eq=False)
class _Request:
    seq: int
    raw: bytes
    stored: bytes
    removals: list[Removal]
    # How many values were known when it was redacted.
    known: int
    # Offsets by which a successor is recognised, each with the number of bytes that it speaks for.
    samples: list[tuple[int, int]]
    chain_bytes: int

    def newest_sample(self) -> bytes:
        offset, _ = self.samples[-1]
        return self.raw[offset : offset + _SAMPLE]


@dataclass(frozen=True)
class StoredRequest:
    data: bytes
    # Those in its new content.
    placeholders: list[bytes]
    # The attribute and the blob, unless the request is to be stored whole.
    edits: tuple[dict[str, Any], bytes] | None
    # How many places were replaced in all of it.
    removed: int


class Requests:
    def __init__(self, redactor: Redactor) -> None:
        self._redactor = redactor
        self._context = _CONTEXT + 2 * max(map(len, redactor.credentials.values), default=0)
        self._recent: list[_Request] = []
        self._quotable: dict[int, bytes] = {}

    def offer(self, seq: int, text: str) -> None:
        """Note a stored payload, such as a tool's result, that the next request is likely to repeat."""
        if len(text) >= _SAMPLE and sum(map(len, self._quotable.values())) < _QUOTABLE_BYTES:
            self._quotable[seq] = jsontext.dumps(text)[1:-1]

    def forget(self) -> None:
        """Call when events were not written after all, so that nothing builds on them."""
        self._recent.clear()
        self._quotable.clear()

    def store(self, seq: int, raw: bytes) -> StoredRequest:
        quotable, self._quotable = self._quotable, {}
        base, shared = self._base(raw) if len(raw) > _SMALL and self._recent else (None, [])
        removals, fresh = self._redact(raw, base, shared)
        stored = replace(raw, removals)
        known = len(self._redactor.known.in_order)
        request = _Request(seq, raw, stored, removals, known, _samples(raw, shared), 0)
        encoded = None
        if base:
            if len(base.raw) - _covered(shared) <= edits.SPENT_BYTES:
                self._recent.remove(base)
            if removals or base.removals:
                shared = shared_stretches(base.stored, stored)
            chain_bytes = base.chain_bytes + len(stored)
            if _covered(shared) >= _SLACK and chain_bytes <= edits.MAX_CHAIN_BYTES:
                encoded = edits.encode(base.seq, stored, shared, quotable)
                request.chain_bytes = chain_bytes
        if len(raw) > _SMALL:
            self._keep(request)
        return StoredRequest(stored, [removal.placeholder for removal in fresh], encoded, len(removals))

    def _base(self, raw: bytes) -> tuple[_Request, list[Shared]]:
        """The request that `raw` continues. Conversations interleave, so that need not be the last one."""
        best = self._likeliest(raw)
        shared = shared_stretches(best.raw, raw)
        # Samples miss a history that has moved, as it does when an agent drops its oldest messages.
        covered = _covered(shared)
        rivals = (
            old
            for old in reversed(self._recent)
            if old is not best
            and min(len(old.raw), len(raw)) > covered + _SMALL
            and old.newest_sample() in raw
        )
        if rival := next(rivals, None):
            theirs = shared_stretches(rival.raw, raw)
            if _covered(theirs) > covered:
                return rival, theirs
        return best, shared

    def _likeliest(self, raw: bytes) -> _Request:
        best, best_score, contained = self._recent[-1], 0, 0
        if len(self._recent) == 1:
            return best
        for candidate in reversed(self._recent):
            # Once a request is found to be all in `raw`, only a longer one can do better.
            if len(old := candidate.raw) <= contained:
                continue
            hits = [weight for offset, weight in candidate.samples if _sample_is_in(old, offset, raw)]
            if len(hits) == len(candidate.samples):
                contained = len(old)
            head = common_after(old, 0, raw, 0, len(raw))
            score = sum(hits) + head + common_before(old, len(old), raw, len(raw), len(raw) - head)
            if score > best_score:
                best, best_score = candidate, score
        return best

    def _keep(self, request: _Request) -> None:
        recent = self._recent
        while recent and (
            len(recent) >= _KEPT_REQUESTS or sum(map(_memory, [*recent, request])) > _KEPT_BYTES
        ):
            # By size over age: a long conversation outlasts the many small requests made while it waits.
            recent.remove(min(recent, key=lambda old: len(old.raw) / (request.seq - old.seq)))
        recent.append(request)

    def _redact(
        self, raw: bytes, base: _Request | None, shared: Sequence[Shared]
    ) -> tuple[list[Removal], list[Removal]]:
        """All removals, and those among them that were not carried over from the base."""
        if base is None:
            found = self._redactor.find(raw)
            return found, found
        carried = list(_carry(base.removals, shared))
        changed = _changes(shared, len(base.raw), len(raw))
        seen = base.known
        while True:
            windows = _joined([self._window(raw, start, end, carried) for start, end in changed])
            found = [
                Removal(left + start, left + end, placeholder)
                for left, right in windows
                for start, end, placeholder in self._redactor.find(raw[left:right])
            ]
            for left, right in reversed(windows):
                del carried[bisect_left(carried, left, key=_START) : bisect_left(carried, right, key=_START)]
            removals = sorted(carried + found)
            if not (missed := list(self._missed(raw, seen, removals))):
                return removals, found
            changed += missed
            seen = len(self._redactor.known.in_order)

    def _missed(self, raw: bytes, seen: int, removals: Sequence[Removal]) -> Iterator[tuple[int, int]]:
        """Where values that became known after the first `seen` lie in text that was searched before."""
        known = self._redactor.known
        if len(values := known.in_order[seen:]) > _MANY_VALUES:
            recent = set(values)
            places = ((start, value) for start, value in known.find(raw) if value in recent)
        else:
            places = ((start, value) for value in values for start in occurrences(raw, value))
        for start, value in places:
            before = bisect_right(removals, start, key=_START)
            if not before or removals[before - 1].end < start + len(value):
                yield start, start + len(value)

    def _window(self, raw: bytes, start: int, end: int, carried: Sequence[Removal]) -> tuple[int, int]:
        """A span around a change, so wide that a search of it alone finds what a full search would."""
        start, end = _break_before(raw, start - self._context), _break_after(raw, end + self._context)
        # Escapes make a key's spelling longer than the key.
        if (mark := raw.find(KEY_MARK, max(0, start - 2 * KEY_BYTES), end)) >= 0:
            start = min(start, _break_before(raw, mark - _CONTEXT))
            end = max(end, _break_after(raw, raw.rfind(KEY_MARK, mark, end) + 2 * KEY_BYTES))
        touched = carried[bisect_right(carried, start, key=_END) : bisect_left(carried, end, key=_START)]
        return (min(start, touched[0].start), max(end, touched[-1].end)) if touched else (start, end)


def _changes(shared: Sequence[Shared], base_size: int, size: int) -> list[tuple[int, int]]:
    """The gaps, without those at the ends where nothing was added or removed."""
    changes = list(gaps(shared, size))
    if shared and shared[-1].end == size and shared[-1].source + size - shared[-1].start == base_size:
        del changes[-1]
    if shared and shared[0].start == shared[0].source == 0:
        del changes[0]
    return changes


def _break_before(raw: bytes, position: int) -> int:
    found = 0
    for mark in _BREAKS:
        if (at := raw.rfind(mark, found, max(0, position))) >= 0:
            found = at + len(mark)
    return found


def _break_after(raw: bytes, position: int) -> int:
    found = len(raw)
    for mark in _BREAKS:
        if (at := raw.find(mark, position, found)) >= 0:
            found = at + len(mark)
    return found


def _carry(removals: Sequence[Removal], shared: Sequence[Shared]) -> Iterator[Removal]:
    for start, end, source in shared:
        first = bisect_left(removals, source, key=_START)
        inside = removals[first : bisect_right(removals, source + end - start, key=_END)]
        shift = start - source
        yield from (Removal(a + shift, b + shift, name) for a, b, name in inside) if shift else inside


def _joined(spans: list[tuple[int, int]]) -> list[tuple[int, int]]:
    joined: list[tuple[int, int]] = []
    for start, end in sorted(spans):
        if joined and start <= joined[-1][1]:
            joined[-1] = (joined[-1][0], max(end, joined[-1][1]))
        else:
            joined.append((start, end))
    return joined


def _covered(shared: Sequence[Shared]) -> int:
    """How many bytes of the base are used."""
    used = _joined([(source, source + end - start) for start, end, source in shared])
    return sum(end - start for start, end in used)


def _samples(raw: bytes, shared: Sequence[Shared]) -> list[tuple[int, int]]:
    stride = len(raw) // 12
    samples = [(stride // 2 + number * stride, stride) for number in range(12)]
    # What was new in a request is what sets it apart from its siblings.
    newest = sorted((end - start, start) for start, end in gaps(shared, len(raw)))[-3:]
    middles = [
        (start + (size - _SAMPLE) // 2, min(size, stride)) for size, start in newest if size >= _SAMPLE
    ]
    return samples + middles


def _sample_is_in(old: bytes, offset: int, new: bytes) -> bool:
    """Content keeps its distance from the start of a request, or from the end."""
    sample = old[offset : offset + _SAMPLE]
    places = (offset, offset + len(new) - len(old))
    return any(new.find(sample, max(0, at - _SLACK), max(0, at + _SLACK)) >= 0 for at in places)


def _memory(request: _Request) -> int:
    return len(request.raw) + (len(request.stored) if request.removals else 0)
