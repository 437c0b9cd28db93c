"""Puts this run's ids into a reply while it streams. No I/O."""

import re
from collections.abc import Hashable

from orca_runner.dialects.dialect import Dialect, ReplyReader
from orca_runner.dialects.events import Failed, Stopped
from orca_runner.dialects.sse import parse_stream
from orca_runner.dialects.wire import as_dict, parse_json
from orca_runner.replay.ids import IdMap

_WHOLE_EVENTS = re.compile(rb"(?s:.*)(?:\n\r?\n)")
# Enough for any id, and for the words before a process id.
_CONTEXT = 200


class FlowingIds:
    """Holds events back only while a string ends in what may be the start of an id."""

    def __init__(self, ids: IdMap, dialect: Dialect, streamed: bool) -> None:
        self._ids, self._dialect, self._streamed = ids, dialect, streamed
        self._starts = ids.starts()
        self._reader = ReplyReader(dialect)
        self._over = False
        self._held = self._unfinished = b""
        # How each streamed string ends, with and without the held events.
        self._seen: dict[Hashable, str] = {}
        self._given: dict[Hashable, str] = {}

    def feed(self, chunk: bytes) -> bytes:
        self._unfinished += chunk
        if b"\n" not in chunk or not (whole := _WHOLE_EVENTS.match(self._unfinished)):
            return b""
        self._held, self._unfinished = self._held + whole[0], self._unfinished[whole.end() :]
        events = parse_stream(whole[0])
        for event in events:
            for channel, holder, name in self._dialect.fragments(as_dict(parse_json(event.data))):
                self._seen[channel] = (self._seen.get(channel, "") + holder[name])[-_CONTEXT:]
        self._over |= any(isinstance(event, Stopped | Failed) for event in self._reader.feed(whole[0]))
        waits = not self._over and any(text.endswith(self._starts) for text in self._seen.values())
        # What is no stream has no events, and is swapped whole at its end.
        return b"" if waits or not (events or self._seen) else self._release()

    def end(self) -> bytes:
        self._held, self._unfinished = self._held + self._unfinished, b""
        return self._release()

    def _release(self) -> bytes:
        held, before = self._held, self._given
        self._held, self._given = b"", dict(self._seen)
        return self._ids.to_live(held, self._streamed, before)
