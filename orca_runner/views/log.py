"""A run's events in memory, with the look-ups that the views share. Attrs may hold anything."""

import json
import shlex
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from orca_runner.dialects.conversation import Reply, Text
from orca_runner.dialects.dialect import Dialect, ReplyReader
from orca_runner.dialects.events import collect
from orca_runner.dialects.registry import by_id
from orca_runner.errors import OrcaError, TraceError, UsageError
from orca_runner.trace.event import Event, is_count
from orca_runner.trace.reader import Trace

_ASKED_BY = {
    "model.response": "model.request",
    "tool.result": "tool.call",
    "shell.result": "shell.exec",
    "net.response": "net.request",
    "mcp.response": "mcp.request",
}

_as_json = json.JSONEncoder(ensure_ascii=False).encode


@dataclass
class Step:
    """What happened to the files from one snapshot to the next."""

    snapshot: Event
    before: str | None
    # The turn whose tools did it: that of the last reply before it, asides apart.
    turn: int
    # The tool calls that may have been at work.
    calls: list[Event]
    changes: list[Event] = field(default_factory=list)

    @property
    def after(self) -> str:
        return words(self.snapshot.attrs.get("tree"))


class Log:
    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        self.events = list(trace.events())
        self.by_seq = {event.seq: event for event in self.events}
        self.cwd: str = trace.manifest["cwd"]
        self._replies: dict[int, Reply] = {}
        self._of: dict[tuple[str, ...], Sequence[Event]] = {}

    @cached_property
    def top(self) -> str:
        """The workspace as the agent saw it. `cwd` may be a folder inside."""
        with suppress(TraceError):
            match self.trace.side_file("sandbox.json"):
                case {"workspace": str(top)}:
                    return top
        return self.cwd

    def event(self, seq: int) -> Event:
        if seq not in self.by_seq:
            hint = f"see its events with `orca show {self.trace.run_id}`"
            raise UsageError(f"{self.trace.run_id} has no event {seq}", hint)
        return self.by_seq[seq]

    def of(self, *types: str) -> Sequence[Event]:
        if types not in self._of:
            self._of[types] = [event for event in self.events if event.type in types]
        return self._of[types]

    def question(self, answer: Event) -> Event | None:
        """The request, call or command that an event answers."""
        if (asked_by := _ASKED_BY.get(answer.type)) is None:
            return None
        for seq in answer.causes:
            if (cause := self.by_seq.get(seq)) and cause.type == asked_by:
                return cause
        return self._by_position.get(answer.seq)

    @cached_property
    def _by_position(self) -> dict[int, Event]:
        """Older traces give a model's response no cause."""
        pairs = zip(self.of("model.response"), self.of("model.request"), strict=False)
        return {response.seq: request for response, request in pairs}

    @cached_property
    def steps(self) -> list[Step]:
        answered = {call.seq: e.seq for e in self.of("tool.result") if (call := self.question(e))}
        steps: list[Step] = []
        calls: list[Event] = []
        turn = 0
        for event in self.events:
            if event.type == "model.response":
                # A title's reply may come between a tool call and its effect.
                turn = turn if self.is_aside(self.question(event) or event) else event.turn
            elif event.type == "tool.call":
                calls.append(event)
            elif event.type == "fs.snapshot":
                steps.append(Step(event, steps[-1].after if steps else None, turn, calls))
                calls = [call for call in calls if answered.get(call.seq, -1) > event.seq]
            elif event.type == "fs.change" and steps:
                steps[-1].changes.append(event)
            elif event.type == "tool.result" and steps and self.trace.extended:
                # It ended before the last snapshot, which is taken as the result arrives.
                calls = [c for c in calls if c.seq > steps[-1].snapshot.seq or c is not self.question(event)]
        return steps

    def require_snapshots(self) -> None:
        if not self.steps or not (self.trace.dir / "fs").is_dir():
            hint = "`orca show` lists the files that it changed"
            raise TraceError(f"{self.trace.run_id} holds no snapshots", hint)

    def require_turn_snapshots(self, hint: str) -> None:
        """With only a first and a last one, every change would be laid on the last turn."""
        self.require_snapshots()
        if self.lacks_turn_snapshots:
            raise UsageError(f"{self.trace.run_id} has no snapshots of its turns", hint)

    @cached_property
    def lacks_turn_snapshots(self) -> bool:
        ends = (step.snapshot.attrs.get("initial") or step.snapshot.attrs.get("final") for step in self.steps)
        return all(ends) and bool(self.of("model.response"))

    def is_aside(self, request: Event) -> bool:
        """A title or the like: it offers no tools, in a run that has some."""
        return self._has_tools and not request.attrs.get("tools")

    @cached_property
    def _has_tools(self) -> bool:
        return any(event.attrs.get("tools") for event in self.of("model.request"))

    def is_folded(self, event: Event) -> bool:
        """The harness's own shells, and its telemetry that was refused."""
        asked = self.question(event)
        return _is_housekeeping(event) or (asked is not None and _is_housekeeping(asked))

    def relative(self, text: str) -> str:
        return text.replace(f"{self.top}/", "") if len(self.top) > 1 else text

    def damage(self) -> Iterator[str]:
        match self.trace.integrity():
            case "unsealed":
                yield "the run is not sealed: it is still going, or was killed"
            case "mismatch":
                yield "events.jsonl was altered after the run was sealed"
        yield from self.trace.problems

    def reply(self, response: Event) -> Reply:
        if response.seq not in self._replies:
            dialect, streamed = (
                dialect_of(self.question(response) or response),
                response.attrs.get("streamed"),
            )
            self._replies[response.seq] = dialect.decode_reply(self.trace.body(response), streamed is True)
        return self._replies[response.seq]

    def said(self, response: Event) -> str:
        """A reply's text, without its reasoning and its calls. Empty if it cannot be read."""
        with suppress(OrcaError):
            return _prose(self.reply(response))
        return ""

    def opening(self, response: Event, chars: int) -> str:
        """The start of `said`: all of it, or at least that much. The rest of a stream is not decoded."""
        if response.seq in self._replies:
            return self.said(response)
        with suppress(OrcaError):
            reader = ReplyReader(dialect_of(self.question(response) or response))
            body, heard, start, step = self.trace.body(response), [], 0, 16 * chars
            while start + step < len(body):
                heard += reader.feed(body[start : start + step])
                if len((text := _prose(collect(heard))).strip()) >= chars:
                    return text
                start, step = start + step, 2 * step
            return _prose(collect([*heard, *reader.feed(body[start:]), *reader.close()]))
        return ""

    def model(self, event: Event) -> str:
        """Who answered a request. In a fork, that is not the model that the agent asked for."""
        response = self._responses.get(event.seq, event)
        named = response.attrs.get("served_by") or response.attrs.get("model")
        return words(named or (self.question(response) or event).attrs.get("model"))

    @cached_property
    def _responses(self) -> dict[int, Event]:
        return {asked.seq: event for event in self.of("model.response") if (asked := self.question(event))}

    def output(self, event: Event) -> str:
        """What a tool or a shell printed. Empty if it cannot be read."""
        try:
            payload = self.trace.payload(event)
        except TraceError:
            return ""
        return "\n".join(strings(payload)) if isinstance(payload, dict) else words(payload)


def _is_housekeeping(event: Event) -> bool:
    return event.attrs.get("housekeeping") is True or event.attrs.get("quiet") is True


def _prose(reply: Reply) -> str:
    return "\n".join(block.text for block in reply.blocks if isinstance(block, Text))


def dialect_of(request: Event) -> Dialect:
    return by_id(words(request.attrs.get("dialect", "anthropic")))


def words(value: object) -> str:
    if isinstance(value, str) or type(value) is int:
        return str(value)
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return "" if value is None else _as_json(value)


def clipped(text: str, most: int) -> str:
    return text if len(text) <= most else text[: most - 3] + "..."


def count(event: Event, name: str) -> int | None:
    value = event.attrs.get(name)
    return value if is_count(value) and value < 1 << 53 else None


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def strings(value: object) -> Iterator[str]:
    """Each string of a JSON value."""
    stack = [value]
    while stack:
        match stack.pop():
            case str(text):
                yield text
            case dict(members):
                stack += reversed(members.values())
            case list(items):
                stack += reversed(items)


def call_input(call: Event) -> Any:
    """Older traces have the arguments among the attrs."""
    if "input" in call.attrs:
        return call.attrs["input"]
    return {name: value for name, value in call.attrs.items() if name not in ("name", "tool_use_id")}


def command(event: Event) -> str:
    """The shell command of a `shell.exec` or a `tool.call`. Empty for a tool that takes none."""
    given = call_input(event) if event.type == "tool.call" else event.attrs
    if not isinstance(given, dict):
        return ""
    match given.get("command") or given.get("cmd") or given.get("argv"):
        case str(script) | [_, "-c" | "-lc", str(script)]:
            return script
        case list(argv):
            return shlex.join(map(words, argv))
    return ""
