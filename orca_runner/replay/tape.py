"""The recorded model requests of a run, and the search for the one that a live request stands for."""

from collections import Counter, deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain, islice, takewhile
from typing import Literal

from orca_runner.dialects.conversation import Text
from orca_runner.dialects.dialect import Dialect
from orca_runner.dialects.registry import by_id
from orca_runner.replay.compare import Comparison, Learned
from orca_runner.replay.ids import IdMap
from orca_runner.replay.ladder import Grade, Rung, grade
from orca_runner.replay.outcomes import Difference, Drifted, Exact, Miss
from orca_runner.replay.outline import Outline, Outliner
from orca_runner.replay.text import HARNESS_RULES, QUESTION_RULES, mask

__all__ = ["Difference", "Drifted", "Exact", "Miss", "Tape"]

_LEAST_WINDOW = 8


@dataclass(frozen=True, slots=True)
class _Key:
    """Equal for two requests that match exactly, and for few that do not."""

    messages: int
    opening: int


@dataclass(slots=True, eq=False)
class _Entry:
    position: int
    seq: int
    dialect: Dialect
    reload: Callable[[], bytes]
    optional: bool
    key: _Key | None = None


class Tape:
    """Serves each recorded request once. It holds a few bodies, however long the run. Not thread-safe.

    `in_flight` is the most requests that the recording had open at once. It widens the search for a
    near match.
    """

    def __init__(self, *, in_flight: int = 1) -> None:
        # By rule, the served requests in which it hid a difference.
        self.normalised: Counter[str] = Counter()
        self._window = max(_LEAST_WINDOW, in_flight)
        # Not yet served, in recorded order: those that were stepped over, and those from the cursor on.
        self._held: list[_Entry] = []
        self._ahead: deque[_Entry] = deque()
        self._served: deque[_Entry] = deque(maxlen=_LEAST_WINDOW)
        self._added = 0
        self._learned = Learned()
        self._recorded, self._live = Outliner(), Outliner()

    def add(
        self,
        seq: int,
        dialect_id: str,
        body: bytes | None,
        reload: Callable[[], bytes],
        *,
        optional: bool = False,
        path: str = "",
    ) -> None:
        """Pass None for `body`, and a request is not read until the search reaches it.

        A body that is given is indexed now and not kept. `reload` is called mostly in recorded order.
        An `optional` request is one that the agent abandoned: it never counts as unused.
        `path`, with its query, counts in a dialect that names the model there. Give it to `find` as well.
        """
        dialect = by_id(dialect_id)
        entry = _Entry(self._added, seq, dialect, lambda: dialect.with_path(path, reload()), optional)
        if body is not None:
            self._outline(entry, dialect.with_path(path, body))
        self._ahead.append(entry)
        self._added += 1

    @property
    def unused(self) -> list[int]:
        return [entry.seq for entry in (*self._held, *self._ahead) if not entry.optional]

    @property
    def own_ids(self) -> IdMap | None:
        """None unless this run has an id of its own for one of the recording's."""
        ids = self._learned.ids
        return ids if any(recorded != live for recorded, live in ids.live_of.items()) else None

    def to_live(self, reply: bytes, streamed: bool) -> bytes:
        """A recorded reply, with the ids of this run in place of the recorded ones."""
        return self._learned.ids.to_live(reply, streamed)

    def find(self, dialect_id: str, body: bytes, path: str = "") -> Exact | Drifted | Miss:
        """Excerpts in a `Difference` quote both requests as they are: redact them before they are shown."""
        dialect = by_id(dialect_id)
        body = dialect.with_path(path, body)
        waiting = (entry for part in (self._held, self._ahead) for entry in part if entry.dialect is dialect)
        first = next(waiting, None)
        # A held request may never come, so it is read once and from then on known by its key.
        first_body = first.reload() if first and (first.key is None or not self._held) else None
        if first and first_body == body:
            return Exact(first.seq, self._take(first))
        live = self._live.outline(dialect, body)
        if first is None:
            return self._miss(live, None)

        key = _key_of(live, self._learned.ids)
        cursor = [entry for entry in self._cursor() if entry.dialect is dialect]
        compared: dict[_Entry, Comparison] = {}
        for entry in chain([first], waiting):
            # The cursor is compared whatever its key: `reload` may have learned a secret since.
            if entry.key in (None, key) or entry in cursor:
                recorded = self._outline(entry, first_body if entry is first else None)
                if entry.key == key or entry in cursor:
                    comparison = Comparison(recorded, live, self._learned)
                    if not comparison.noted:
                        return Exact(entry.seq, self._serve(entry, comparison))
                    if entry in cursor:
                        compared[entry] = comparison
        return self._find_near(live, key, compared, first)

    def _find_near(
        self, live: Outline, key: _Key, at_cursor: dict[_Entry, Comparison], first: _Entry
    ) -> Exact | Drifted | Miss:
        around = [*self._held, *islice(self._ahead, self._window + 1)]
        others = [
            entry
            for entry in around
            if entry not in at_cursor
            and entry.dialect is live.dialect
            and entry.key
            and entry.key.messages == key.messages
        ]
        best: tuple[Grade, _Entry, Comparison] | None = None
        for entry in [*at_cursor, *others] or [first]:
            comparison = at_cursor.get(entry) or Comparison(self._outline(entry), live, self._learned)
            if not comparison.noted:
                return Exact(entry.seq, self._serve(entry, comparison))
            found = grade(comparison, at_cursor=entry in at_cursor)
            if best is None or _rank(found, entry) < _rank(*best[:2]):
                best = found, entry, comparison
        assert best is not None
        found, entry, comparison = best
        if found.rung is Rung.HALT:
            return self._miss(live, Miss(entry.seq, found.reason, found.difference))
        self._serve(entry, comparison)
        level: Literal["minor", "major"] = "minor" if found.rung is Rung.MINOR else "major"
        return Drifted(entry.seq, level, int(found.rung), found.reason, found.difference)

    def _miss(self, live: Outline, nearest: Miss | None) -> Miss:
        for entry in reversed(self._served):
            if (
                entry.dialect is live.dialect
                and not Comparison(self._outline(entry), live, self._learned).noted
            ):
                return Miss(entry.seq, "the agent sent this request more often than in the recording", None)
        return nearest or Miss(None, f"the recording has no {live.dialect.id} request left", None)

    def _cursor(self) -> Iterator[_Entry]:
        """The next request, and those after it for as long as they are abandoned ones."""
        for entry in self._ahead:
            yield entry
            if not entry.optional:
                return

    def _outline(self, entry: _Entry, body: bytes | None = None) -> Outline:
        outline = self._recorded.outline(entry.dialect, entry.reload() if body is None else body)
        entry.key = _key_of(outline, IdMap())
        return outline

    def _serve(self, entry: _Entry, comparison: Comparison) -> bool:
        comparison.keep()
        self.normalised.update(comparison.rules)
        return self._take(entry)

    def _take(self, entry: _Entry) -> bool:
        """Removes it from the tape, and says whether it came out of order."""
        in_order = entry in self._cursor()
        if entry in self._held:
            self._held.remove(entry)
        else:
            while (skipped := self._ahead.popleft()) is not entry:
                self._held.append(skipped)
        self._served.append(entry)
        return not in_order


def _rank(found: Grade, entry: _Entry) -> tuple[int, int, int]:
    return found.rung, found.distance, entry.position


def _key_of(outline: Outline, ids: IdMap) -> _Key:
    """From the number of messages, and the text that comes before the model's first reply."""
    prompt = outline.fields.get(outline.dialect.system_field or "")
    opening = [prompt.request.system] if prompt and prompt.request.system else []
    for step in takewhile(lambda step: step.role != "assistant", outline.steps):
        opening += step.messages
    texts = (
        mask(block.text, HARNESS_RULES)
        if message.role == "system"
        else mask(ids.to_recorded(block.text), QUESTION_RULES)
        for message in opening
        for block in message.blocks
        if isinstance(block, Text)
    )
    return _Key(len(outline.dialogue), hash(tuple(masked.text for masked in texts)))
