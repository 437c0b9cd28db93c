"""Which tool calls are still unanswered, and whether one of them may be at work. No I/O."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, cast

import msgspec

from orca_runner.dialects.conversation import Request, Text, ToolCall, ToolResult
from orca_runner.dialects.dialect import Dialect
from orca_runner.dialects.wire import as_dict, as_text, parse_json
from orca_runner.replay.tool_calls import transcript

# The entries at the end of a conversation that are decoded on every turn.
_TAIL = 8
# How many requests of other conversations a call may sit through before it counts as never answered.
PATIENCE = 3
# A request for a title or the like has no more entries than this.
_ERRAND_ENTRIES = 3
# An argument that is shorter than this, or a single word, is no sub-agent's task.
_SHORTEST_TASK = 12
_NEVER_ESCAPED = re.compile(r"[A-Za-z0-9 _.,:-]+")


class _Outline(msgspec.Struct):
    model: Any = None
    history: list[msgspec.Raw] | str | None = None
    tools: list[msgspec.Raw] | None = None
    tool_choice: Any = None


@cache
def _outline_of(history_field: str) -> type[_Outline]:
    history = ("history", list[msgspec.Raw] | str | None, msgspec.field(default=None, name=history_field))
    return cast(type[_Outline], msgspec.defstruct("Outline", [history], bases=(_Outline,)))


class Asked:
    """A model request, decoded only as far as a question needs, since a long history is costly.

    Raises one of `NOT_JSON` for a body that has not even the outline of a request.
    """

    def __init__(self, dialect: Dialect, body: bytes) -> None:
        outline = msgspec.json.decode(body, type=_outline_of(dialect.history_field))
        history = outline.history or []
        self._dialect = dialect
        self._body = body
        self.model = as_text(outline.model)
        self.entries = 1 if isinstance(history, str) else len(history)
        self.tools = len(outline.tools or ())
        # A reply that must call one given tool is how structured output is asked for.
        self.names_its_tool = not as_dict(outline.tool_choice).keys().isdisjoint({"name", "function"})
        self._history = history
        self.tail = dialect.decode_request({dialect.history_field: self._entries(slice(-_TAIL, None))})

    def _entries(self, some: slice) -> object:
        history = self._history
        return history if isinstance(history, str) else [parse_json(bytes(entry)) for entry in history[some]]

    def may_hold(self, text: str) -> bool:
        """False if no string of the request does, which takes no decoding."""
        return max(_NEVER_ESCAPED.findall(text), key=len, default="").encode() in self._body

    @cached_property
    def whole(self) -> Request:
        return self._dialect.decode_request(as_dict(parse_json(self._body)))

    @cached_property
    def _opening(self) -> list[str]:
        """The text up to the first question, which tells one conversation from another."""
        texts: list[str] = []
        dialect, raws = self._dialect, msgspec.json.decode(self._body, type=dict[str, msgspec.Raw])
        fields = {
            name: parse_json(bytes(raws[name])) for name in raws.keys() - {dialect.history_field, "tools"}
        }
        head = dialect.decode_request(fields | {dialect.history_field: self._entries(slice(_TAIL))})
        if all(message.role != "user" for message in head.messages):
            head = self.whole
        for message in filter(None, (head.system, *head.messages)):
            texts += (block.text for block in message.blocks if isinstance(block, Text))
            if message.role == "user":
                break
        return texts

    @property
    def is_errand(self) -> bool:
        """Whether it has the form of a request for a title or the like."""
        return not self.tools and self.entries <= _ERRAND_ENTRIES

    def continues(self, earlier: Asked) -> bool:
        return self._opening == earlier._opening

    def was_set(self, task: str) -> bool:
        return self.may_hold(task) and any(task in text for text in self._user_texts())

    def wants_a_summary(self) -> bool:
        """Of a history that it holds as one text, so that no result in it can be told by its id."""
        return not self.tools and any(map(transcript, self._user_texts()))

    def _user_texts(self) -> Iterator[str]:
        return (
            block.text
            for message in self.whole.messages
            if message.role == "user"
            for block in message.blocks
            if isinstance(block, Text)
        )


@dataclass
class OpenCall:
    name: str
    # Of its `tool.call` event.
    seq: int
    asked: Asked | None
    # What a sub-agent would have been told, if this call started one.
    task: str | None
    waited: int = 0


@dataclass(frozen=True)
class Reading:
    # Results that no earlier request held, each with its call if that was recorded.
    results: list[tuple[ToolResult, OpenCall | None]]
    at_work: bool


class ToolLedger:
    """Told of each request as it arrives, and of each tool call as its reply ends.

    An unanswered call may be at work until its own conversation goes on without it, or until `PATIENCE`
    requests of others have passed. A sub-agent, known by having been set the call's text, uses none up.
    """

    def __init__(self) -> None:
        # A call that is given up on loses its `asked`, but can still be answered.
        self._open: dict[str, OpenCall] = {}
        self._answered: set[str] = set()

    def called(self, call: ToolCall, seq: int, asked: Asked) -> None:
        task = max(_strings(call.input), key=len, default="").strip()
        is_task = len(task) >= _SHORTEST_TASK and " " in task and not asked.names_its_tool
        # A Gemini call may have no id, and then goes by its name.
        key = f"{call.id}#{seq}" if call.id == call.name and call.id in self._open else call.id
        self._open[key] = OpenCall(call.name, seq, asked, task if is_task else None)

    def read(self, asked: Asked) -> Reading:
        results = self._new_results(asked.tail)
        answered_all = all(call.asked is None or id in results for id, call in self._open.items())
        # While sub-agents work side by side, the open calls are mostly those of the others.
        answered_all = answered_all or not any(asked.may_hold(id) for id in self._open if id not in results)
        sees_enough = asked.entries <= _TAIL or any(m.role == "assistant" for m in asked.tail.messages)
        if not (answered_all and sees_enough):
            results = self._new_results(asked.whole)
        self._answered.update(results)
        answers = [(result, self._open.pop(self._key_of(result), None)) for result in results.values()]

        waiting = [call for call in self._open.values() if call.asked is not None]
        # A sub-agent that has reported is over, also if it ended with a call.
        done = [call.task for _, call in answers if call and call.task]
        # A history is summarised between its turns, when the tools of the latest one have ended.
        summarised = waiting[-1].asked if waiting and asked.wants_a_summary() else None
        for call in waiting:
            if call.asked is not None and (
                call.asked is summarised or asked.continues(call.asked) or any(map(call.asked.was_set, done))
            ):
                call.asked = None
        if not any(call.asked and call.task and asked.was_set(call.task) for call in waiting):
            for call in waiting:
                call.waited += 1
                if call.waited > PATIENCE:
                    call.asked = None
        return Reading(answers, at_work=any(call.asked for call in waiting))

    def _key_of(self, result: ToolResult) -> str:
        """Gemini CLI makes up the ids of results, or puts the tool's name before them."""
        name = as_dict(result.extra.get("functionResponse")).get("name")
        if name is None or result.call_id in self._open:
            return result.call_id
        return next((key for key, call in self._open.items() if call.name == name), result.call_id)

    def _new_results(self, request: Request) -> dict[str, ToolResult]:
        """Results of open calls from anywhere, and others only from after the model last spoke."""
        known: dict[str, ToolResult] = {}
        for message in request.messages:
            if message.role == "assistant":
                known = {id: result for id, result in known.items() if id in self._open}
            for block in message.blocks:
                if isinstance(block, ToolCall):
                    # Some servers number their calls afresh in each reply.
                    known.pop(block.id, None)
                elif isinstance(block, ToolResult) and (
                    block.call_id in self._open or block.call_id not in self._answered
                ):
                    known[block.call_id] = block
        return known


def _strings(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, Mapping):
        yield from (item for item in value.values() if isinstance(item, str))
