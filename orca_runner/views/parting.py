"""Where two runs first part. What a replay would call volatile is no difference here either."""

import json
from bisect import bisect_right
from collections import Counter
from dataclasses import dataclass, field
from itertools import zip_longest

from orca_runner.dialects.conversation import Text, ToolCall
from orca_runner.replay.changes import Kind
from orca_runner.replay.compare import Comparison, Learned
from orca_runner.replay.outline import Outliner
from orca_runner.replay.text import excerpts
from orca_runner.replay.trees import volatile_rule
from orca_runner.trace.event import Event
from orca_runner.trace.placeholders import PLACEHOLDER
from orca_runner.views.log import Log, dialect_of
from orca_runner.views.patches import Snapshots
from orca_runner.workspace.shadow import Change

type Exchange = tuple[Event, Event]
# These differ from the first request on in any fork, so they must not hide where the conversations part.
_SETUP = (Kind.MODEL, Kind.CONTEXT, Kind.STREAM, Kind.ENTRIES, Kind.REMINDER)


@dataclass(frozen=True)
class Difference:
    turn: int
    # Absent for a run that had ended.
    seq_a: int | None
    seq_b: int | None
    reason: str
    where: str
    a: str
    b: str


@dataclass(frozen=True)
class FileParting:
    # The turn whose tools made them differ. 0 is the start.
    turn: int
    # From A's files to B's: after that turn, and at the end of both runs.
    changes: list[Change]
    at_end: list[Change]


@dataclass(frozen=True)
class Parting:
    run_a: str
    run_b: str
    same: bool
    # The first difference of each sort in models, settings, system prompts and tools.
    setup: list[Difference]
    conversation: Difference | None = field(metadata={"nullable": True})
    files: FileParting | None = field(metadata={"nullable": True})
    # The rules that hid a difference, and how often.
    normalised: dict[str, int]
    # What could not be compared, and why.
    skipped: list[str]


def parting(a: Log, b: Log) -> Parting:
    talk, skipped, files = _Talk(a, b), [], None
    if silent := [log for log in (a, b) if all(e.payload is None for e in log.of("model.request"))]:
        skipped.append(f"conversation: {silent[0].trace.run_id} holds none")
    conversation = None if silent else talk.first_difference()
    if bare := [log for log in (a, b) if not (log.steps and Snapshots(log.trace.dir).present)]:
        skipped.append(f"files: {bare[0].trace.run_id} holds no snapshots")
    else:
        files = _files(a, b, talk.rules)
    skipped += [
        f"damage in {log.trace.run_id}: {problem}" for log in (a, b) for problem in log.trace.problems[:3]
    ]
    setup = list(talk.setup.values())
    same = not (setup or conversation or files or skipped)
    return Parting(
        a.trace.run_id, b.trace.run_id, same, setup, conversation, files, dict(talk.rules), skipped
    )


class _Talk:
    def __init__(self, a: Log, b: Log) -> None:
        self._logs = a, b
        self._outliners = Outliner(), Outliner()
        self._learned = Learned()
        self.setup: dict[Kind, Difference] = {}
        self.rules: Counter[str] = Counter()

    def first_difference(self) -> Difference | None:
        for position, (a, b) in enumerate(zip_longest(*map(_exchanges, self._logs))):
            if not (a and b):
                seqs = (a and a[0].seq, b and b[0].seq)
                said = ("asks the model again" if side else "has ended" for side in (a, b))
                return Difference((a or b)[0].turn, *seqs, "one run goes on", "the next request", *said)
            if found := self._requests(a[0], b[0], is_first=not position) or self._replies(a, b):
                return found
        return None

    def _requests(self, a: Event, b: Event, *, is_first: bool) -> Difference | None:
        bodies = [log.trace.body(event) for log, event in zip(self._logs, (a, b), strict=True)]
        if bodies[0] == bodies[1]:
            return None
        outlines = [
            self._outliners[side].outline(dialect_of(event), self._even(side, bodies[side]))
            for side, event in enumerate((a, b))
        ]
        comparison = Comparison(outlines[0], outlines[1], self._learned)
        comparison.keep()
        self.rules.update(comparison.rules)
        parted = None
        for change in (noted.change for noted in comparison.noted):
            seen = change.difference
            found = Difference(a.turn, a.seq, b.seq, change.kind.value, seen.where, seen.recorded, seen.live)
            if change.kind in _SETUP:
                self.setup.setdefault(change.kind, found)
            # A reply has been compared already, without the signatures that no two recordings share.
            elif change.kind is not Kind.SECRET and (is_first or change.kind is not Kind.ANSWER):
                parted = parted or found
        return parted

    def _replies(self, a: Exchange, b: Exchange) -> Difference | None:
        if any("served_by" in response.attrs for _, response in (a, b)):
            first, second = self._logs[0].model(a[1]), self._logs[1].model(b[1])
            if first != second:
                facts = (a[1].turn, a[1].seq, b[1].seq, "another model answered", "the model's name")
                self.setup.setdefault(Kind.MODEL, Difference(*facts, first, second))
        ours, theirs = self._reply(0, a[1]), self._reply(1, b[1])
        if ours == self._learned.ids.to_recorded(theirs):
            return None
        reason = "the model answered differently"
        return Difference(a[1].turn, a[1].seq, b[1].seq, reason, "the model's reply", *excerpts(ours, theirs))

    def _reply(self, side: int, response: Event) -> str:
        reply = self._logs[side].reply(response)
        pieces = [f"error: {reply.error}"] if reply.error else []
        for block in reply.blocks:
            if isinstance(block, Text):
                pieces.append(block.text)
            elif isinstance(block, ToolCall):
                pieces.append(f"{block.name} {json.dumps(block.input, sort_keys=True, ensure_ascii=False)}")
        text = self._even(side, " ".join(pieces).encode(errors="replace")).decode()
        return self._logs[0].relative(text)

    def _even(self, side: int, data: bytes) -> bytes:
        """With the folder of the first run, and without what is random in a placeholder."""
        own, first = (self._logs[n].top.encode(errors="replace") for n in (side, 0))
        if own != first and len(own) > 1:
            data = data.replace(own, first)
        return PLACEHOLDER.sub(rb"<secret:\1:00000000>", data)


def _exchanges(log: Log) -> list[Exchange]:
    pairs = ((log.question(response), response) for response in log.of("model.response"))
    return [(request, response) for request, response in pairs if request and not log.is_aside(request)]


def _files(a: Log, b: Log, rules: Counter[str]) -> FileParting | None:
    snapshots = Snapshots(a.trace.dir, b.trace.dir)

    def differing(old: str, new: str) -> list[Change]:
        changes = snapshots.changes(old, new) if old != new else []
        rules.update(filter(None, (volatile_rule(change.path) for change in changes)))
        return [change for change in changes if not volatile_rule(change.path)]

    ends = a.steps[-1].after, b.steps[-1].after
    sides = _trees(a), _trees(b)
    # A replay's report has no exchanges to count turns by, so only its start and its end are compared.
    pairs = zip_longest(*sides) if min(map(len, sides)) > 1 else zip(*sides, strict=False)
    for ours, theirs in pairs:
        # A run that has ended keeps its last files. A turn with no settled snapshot proves nothing.
        old, new = (own[1] if own else end for own, end in zip((ours, theirs), ends, strict=True))
        if old and new and (changes := differing(old, new)):
            return FileParting((ours or theirs)[0], changes, differing(*ends))
    changes = differing(*ends)
    return FileParting(max(side[-1][0] for side in sides), changes, changes) if changes else None


def _trees(log: Log) -> list[tuple[int, str | None]]:
    """The files at the start and after each turn that is no aside, where a settled snapshot has them."""
    turns = [0, *(response.turn for _, response in _exchanges(log))]
    after: list[str | None] = [log.steps[0].after] + [None] * (len(turns) - 1)
    for step in log.steps:
        if (position := bisect_right(turns, step.turn) - 1) and not step.snapshot.attrs.get("unsettled"):
            after[position] = step.after
    return list(zip(turns, after, strict=True))
