"""A request cut into parts that can be compared, and remembered, by digest.

Each request repeats nearly all of the one before it, so only the bytes that are new get decoded.
"""

import hashlib
import re
from bisect import bisect_right
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from operator import attrgetter

import msgspec

from orca_runner.dialects.conversation import Message, Request, Role, Text, ToolResult
from orca_runner.dialects.dialect import Dialect
from orca_runner.dialects.wire import NOT_JSON, decode_json
from orca_runner.trace.overlap import common_after

# Conversations that can take turns, as sub-agents do, and still be decoded only where they grow.
_CONVERSATIONS = 80
# Past this, all but the latest few are forgotten.
_KEPT_BYTES, _FEW = 32 << 20, 4
_FIELDS = msgspec.json.Decoder(dict[str, msgspec.Raw])
_ENTRIES = msgspec.json.Decoder(list[msgspec.Raw])


@dataclass(frozen=True, slots=True)
class Field:
    """A top-level field other than the history, decoded as a request that holds nothing else."""

    raw: bytes
    digest: bytes
    request: Request


@dataclass(frozen=True, slots=True)
class Step:
    """One entry of the history, or a run of entries that hold only tool results."""

    # Of its first entry, on the wire.
    index: int
    role: Role
    messages: tuple[Message, ...]
    digest: bytes
    # Where it ends in `Outline.history`.
    end: int


@dataclass(frozen=True, slots=True)
class Outline:
    dialect: Dialect
    body: bytes
    fields: dict[str, Field]
    steps: list[Step]
    # The body from the history's `[` on. Empty when that could not be found.
    history: memoryview

    @property
    def dialogue(self) -> list[Step]:
        return [step for step in self.steps if step.role != "system"]

    @property
    def system_entries(self) -> list[Step]:
        return [step for step in self.steps if step.role == "system"]


class Outliner:
    """For the requests of one side, recorded or live. It keeps a few bodies, however many it is given."""

    def __init__(self) -> None:
        self._recent: deque[Outline] = deque(maxlen=_CONVERSATIONS)

    def outline(self, dialect: Dialect, body: bytes) -> Outline:
        opening = re.search(rb'"%b"\s*:\s*\[' % dialect.history_field.encode(), body)
        start = opening.end() - 1 if opening else len(body)
        bases = [
            (_shared_steps(base, body, start), position)
            for position, base in enumerate(self._recent)
            if base.dialect is dialect
        ]
        shared, position = max(bases, default=(0, None))
        base = None if position is None else self._recent[position]
        try:
            outline = _extend(dialect, body, start, base, shared) or _extend(dialect, body, start, base, 0)
        except NOT_JSON:
            outline = None
        if outline is None:
            return _unparsed(dialect, body)
        if base and position is not None and 2 * shared > len(base.steps):
            del self._recent[position]
        self._recent.append(outline)
        while len(self._recent) > _FEW and sum(len(one.body) for one in self._recent) > _KEPT_BYTES:
            self._recent.popleft()
        return outline


def _shared_steps(base: Outline, body: bytes, start: int) -> int:
    if not base.history:
        return 0
    same = common_after(base.body, len(base.body) - len(base.history), body, start, len(body) - start)
    equal = bisect_right(base.steps, same, key=attrgetter("end"))
    # The last equal step may be a run of results that now goes on.
    return max(0, equal - 1)


def _extend(dialect: Dialect, body: bytes, start: int, base: Outline | None, shared: int) -> Outline | None:
    """Takes `shared` steps from `base`. None if `start` turns out not to be where the history starts."""
    steps = base.steps[:shared] if base else []
    # The shared steps are cut out, and a 0 holds their place.
    short = b"".join((body[:start], b"[0", body[start + steps[-1].end :])) if steps else body
    raws = {name: bytes(raw) for name, raw in _FIELDS.decode(short).items()}
    history = raws.pop(dialect.history_field, b"[]")
    located = history.startswith(b"[") and short.startswith(history, start)
    if steps and not located:
        return None
    known = base.fields if base else {}
    fields = {
        name: known[name]
        if name in known and known[name].raw == raw
        else Field(raw, _digest(raw), _decode(dialect, name, raw))
        for name, raw in raws.items()
    }
    messages = _decode(dialect, dialect.history_field, history).messages
    entries = [bytes(raw) for raw in _ENTRIES.decode(history)] if history.startswith(b"[") else [history]
    ends, at = [], 0
    shift = len(body) - len(short)
    for entry in entries:
        # Only commas and spaces lie between entries, so the first byte is enough to find each one.
        at = history.find(entry[:1], at + (at == 0)) + len(entry)
        ends.append(at + shift)
    skip = 1 if steps else 0
    index = steps[-1].index + len(steps[-1].messages) if steps else 0
    steps += _steps(index, messages[skip:], entries[skip:], ends[skip:])
    return Outline(dialect, body, fields, steps, memoryview(body)[start:] if located else memoryview(b""))


def _steps(index: int, messages: Sequence[Message], entries: list[bytes], ends: list[int]) -> list[Step]:
    steps, first = [], 0
    for stop, message in enumerate(messages, 1):
        if stop == len(messages) or not (_only_results(message) and _only_results(messages[stop])):
            digest = _digest(b",".join(entries[first:stop]))
            steps.append(
                Step(index + first, message.role, tuple(messages[first:stop]), digest, ends[stop - 1])
            )
            first = stop
    return steps


def _only_results(message: Message) -> bool:
    return bool(message.blocks) and all(isinstance(block, ToolResult) for block in message.blocks)


def _unparsed(dialect: Dialect, body: bytes) -> Outline:
    """A body that is no JSON object counts as the user's text, all of it."""
    message = Message("user", (Text(body.decode("latin-1")),))
    return Outline(dialect, body, {}, [Step(0, "user", (message,), _digest(body), 0)], memoryview(b""))


def _decode(dialect: Dialect, name: str, raw: bytes) -> Request:
    return dialect.decode_request({name: decode_json(raw)})


def _digest(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()
