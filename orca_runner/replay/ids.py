"""Ids that the agent makes up afresh in each run, mapped one to one between recorded and live values."""

import re
from bisect import bisect_right
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from itertools import accumulate

import msgspec

from orca_runner.dialects.dialect import Fragment
from orca_runner.dialects.registry import installed
from orca_runner.dialects.sse import is_stream, parse_stream
from orca_runner.dialects.wire import as_dict, parse_json
from orca_runner.replay.rules import COMMIT_HASH, PROCESS_ID, PROCESS_MENTION, TOKEN

SHORT_HASH = 7
_TOKEN = re.compile(TOKEN)
_MENTION = re.compile(PROCESS_MENTION)
# Before a process id in a table, so that it is no token.
_PROCESS = "#"


@dataclass(frozen=True, slots=True)
class IdMap:
    """Immutable, so that a candidate which is not served leaves nothing behind."""

    live_of: Mapping[str, str] = field(default_factory=dict)
    recorded_of: Mapping[str, str] = field(default_factory=dict)
    # By live id.
    rule_of: Mapping[str, str] = field(default_factory=dict)

    def with_pair(self, rule: str, recorded: str, live: str) -> IdMap:
        """Unchanged if either id already stands for another."""
        pairs = {_PROCESS + recorded: _PROCESS + live} if rule == PROCESS_ID else {recorded: live}
        if rule == COMMIT_HASH:
            if len(recorded) != len(live):
                return self
            pairs = {recorded[:size]: live[:size] for size in range(SHORT_HASH, len(live) + 1)}
        if any(self.live_of.get(a, b) != b or self.recorded_of.get(b, a) != a for a, b in pairs.items()):
            return self
        return IdMap(
            {**self.live_of, **pairs},
            {**self.recorded_of, **{b: a for a, b in pairs.items()}},
            {**dict.fromkeys(pairs.values(), rule), **self.rule_of},
        )

    def live_ids_in(self, text: str) -> set[str]:
        if not self.recorded_of:
            return set()
        processes = _MENTION.findall(text) if PROCESS_ID in self.rule_of.values() else ()
        return self.recorded_of.keys() & {*_TOKEN.findall(text), *(_PROCESS + number for number in processes)}

    def rules_behind(self, recorded: str, live: str) -> set[str]:
        """The rules of those ids that `live` has its own value for."""
        return {
            self.rule_of[found]
            for found in self.live_ids_in(live)
            if self.recorded_of[found] != found and self.recorded_of[found].removeprefix(_PROCESS) in recorded
        }

    def recorded_process(self, live: str) -> str:
        return self.recorded_of.get(_PROCESS + live, live).removeprefix(_PROCESS)

    def to_recorded(self, text: str) -> str:
        return _swap(text, self.recorded_of) if self.live_ids_in(text) else text

    def starts(self) -> tuple[str, ...]:
        """All that a recorded id begins with, itself included."""
        ids = [recorded.removeprefix(_PROCESS) for recorded in self.live_of]
        return tuple({id[: size + 1] for id in ids for size in range(len(id))})

    def to_live(self, reply: bytes, streamed: bool, before: Mapping[Hashable, str] | None = None) -> bytes:
        """Only the events that hold an id, or a piece of one, change.

        For a later part of a stream, `before` has how each of its strings ended so far.
        """
        if not self.live_of:
            return reply
        if not is_stream(reply, streamed):
            return self._swap_bytes(reply)
        events = [(event, as_dict(parse_json(event.data))) for event in parse_stream(reply)]
        channels: dict[Hashable, list[tuple[int, Fragment]]] = {}
        for position, (_, data) in enumerate(events):
            # No event has the shape of two dialects, so the reply need not name its own.
            for dialect in installed():
                for fragment in dialect.fragments(data):
                    channels.setdefault(fragment.channel, []).append((position, fragment))
        fragmented = {position for channel in channels.values() for position, _ in channel}
        changed = {
            position
            for name, channel in channels.items()
            for position in self._swap_across(channel, (before or {}).get(name, ""))
        }
        pieces, done = [], 0
        for position, (event, data) in enumerate(events):
            whole = reply[event.start : event.end]
            if position in changed:
                whole = b"data: " + msgspec.json.encode(data)
            # Gemini's calls come whole, and may share an event with a piece of text.
            if position not in fragmented or b'"functionCall"' in whole:
                whole = self._swap_bytes(whole)
            pieces += [reply[done : event.start], whole]
            done = event.end
        return b"".join([*pieces, reply[done:]])

    def _swap_bytes(self, data: bytes) -> bytes:
        # Ids are ASCII, and Latin-1 gives every other byte back as it was.
        return _swap(data.decode("latin-1"), self.live_of).encode("latin-1")

    def _swap_across(self, channel: list[tuple[int, Fragment]], before: str) -> set[int]:
        """Puts each live id where the recorded one starts. Gives the positions of the changed events."""
        texts: list[str] = [holder[name] for _, (_, holder, name) in channel]
        starts = list(accumulate(map(len, texts), initial=len(before)))
        changed = set()
        # Last first, so that the offsets of earlier ids stay right.
        for first, stop, put in reversed(_places("".join([before, *texts]), self.live_of)):
            if first < len(before):
                break
            for piece in range(bisect_right(starts, first) - 1, bisect_right(starts, stop - 1)):
                position, (_, holder, name) = channel[piece]
                start, end = max(0, first - starts[piece]), stop - starts[piece]
                holder[name] = holder[name][:start] + put + holder[name][min(end, len(texts[piece])) :]
                put = ""
                changed.add(position)
        return changed


def _places(text: str, table: Mapping[str, str]) -> list[tuple[int, int, str]]:
    """Where each id of `table` starts and ends in `text`, in order, and what stands for it."""
    found = {token.span(): table[token[0]] for token in _TOKEN.finditer(text) if token[0] in table}
    for mention in _MENTION.finditer(text) if any(key.startswith(_PROCESS) for key in table) else ():
        if other := table.get(_PROCESS + mention[1]):
            found[mention.span(1)] = other.removeprefix(_PROCESS)
    return sorted((*span, other) for span, other in found.items())


def _swap(text: str, table: Mapping[str, str]) -> str:
    pieces, done = [], 0
    for start, end, other in _places(text, table):
        pieces += [text[done:start], other]
        done = end
    return "".join([*pieces, text[done:]])
