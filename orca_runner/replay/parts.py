"""Compares one part of a recorded request with its live counterpart, under the named rules."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import zip_longest

import msgspec

from orca_runner.dialects.conversation import (
    Block,
    Image,
    Message,
    Opaque,
    Reasoning,
    Request,
    Text,
    Tool,
    ToolCall,
    ToolResult,
)
from orca_runner.replay import rules
from orca_runner.replay.changes import Finding, Kind
from orca_runner.replay.ids import IdMap
from orca_runner.replay.outline import Outline, Step
from orca_runner.replay.rules import Place, TextRule
from orca_runner.replay.text import (
    HARNESS_RULES,
    QUESTION_RULES,
    in_order,
    rules_for,
    split_reminders,
)
from orca_runner.replay.tool_calls import command_of, reads_a_file, transcript, unfolded
from orca_runner.replay.values import ABSENT, ValueComparer, spell

_SPEAKERS = {
    "user": (Kind.QUESTION, "the user's message"),
    "assistant": (Kind.ANSWER, "the model's reply"),
    "system": (Kind.CONTEXT, "a system entry"),
}
# A block, with the place of its message.
Located = tuple[str, Block]


class PartComparer:
    """Give it the parts of two requests in order: ids that one part declares are used in the next."""

    def __init__(self, recorded: Outline, live: Outline, ids: IdMap, call_ids: Mapping[str, str]) -> None:
        self._recorded, self._live = recorded, live
        self.values = ValueComparer(recorded.body, live.body, ids)
        # Recorded to live, for tool calls whose ids the agent makes up.
        self.call_ids = call_ids

    def fields(self, name: str, recorded: Request, live: Request) -> Finding:
        self.values.json(Kind.MODEL, name, recorded.model, live.model)
        self.values.json(Kind.STREAM, name, recorded.stream, live.stream)
        self.values.extras(Kind.CONTEXT, "", recorded.settings, live.settings, rules.REQUEST_FIELDS)
        systems = [request.system or Message("system", ()) for request in (recorded, live)]
        self._note_form(*systems)
        self.values.extras(Kind.CONTEXT, name, systems[0].extra, systems[1].extra, rules.MESSAGE_FIELDS)
        blocks = [[(f"{name}[{n}], the system prompt", b) for n, b in enumerate(s.blocks)] for s in systems]
        self._blocks(Kind.CONTEXT, blocks[0], blocks[1])
        self._tools(recorded, live)
        return self.values.take_finding()

    def steps(self, recorded: Step | None, live: Step | None) -> Finding:
        if recorded is None or live is None or recorded.role != live.role:
            step = recorded or live
            assert step is not None
            kind = Kind.ENTRIES if step.role == "system" else Kind.TURN
            self.values.report(
                kind, self._place(step, 0), *(_describe_step(side) for side in (recorded, live))
            )
            return self.values.take_finding()
        kind, _ = _SPEAKERS[recorded.role]
        for offset, (a, b) in enumerate(zip(recorded.messages, live.messages, strict=False)):
            self._note_form(a, b)
            self.values.extras(kind, self._place(recorded, offset), a.extra, b.extra, rules.MESSAGE_FIELDS)
        sides = [list(self._locate(step)) for step in (recorded, live)]
        # An extra reminder or result must not put the user's words out of step.
        self._results(recorded.index, _of_sort("result", sides[0]), _of_sort("result", sides[1]))
        self._blocks(Kind.REMINDER, _of_sort("reminder", sides[0]), _of_sort("reminder", sides[1]))
        self._blocks(kind, _of_sort("other", sides[0]), _of_sort("other", sides[1]))
        if all(change.kind is Kind.SECRET for change in self.values.finding.changes):
            sorts = [[_sort_of(block) for _, block in side] for side in sides]
            self.values.json(Kind.REMINDER, f"{self._place(recorded, 0)}, the order of its blocks", *sorts)
        return self.values.take_finding()

    def _place(self, step: Step, offset: int) -> str:
        return f"{self._recorded.dialect.history_field}[{step.index + offset}]"

    def _locate(self, step: Step) -> Iterator[Located]:
        for offset, message in enumerate(step.messages):
            for block in message.blocks:
                match _sort_of(block), block:
                    case "result", _:
                        label = ""
                    case "reminder", _:
                        label = ", a reminder"
                    case _, ToolCall(name=name):
                        label = f", the call of {name}"
                    case _:
                        label = f", {_SPEAKERS[step.role][1]}"
                yield self._place(step, offset) + label, block

    def _tools(self, recorded: Request, live: Request) -> None:
        names = [[tool.name for tool in request.tools] for request in (recorded, live)]
        if names[0] != names[1] and sorted(names[0]) == sorted(names[1]):
            self.values.finding.rules.add(rules.TOOL_ORDER)
        for name in dict.fromkeys(names[0] + names[1]):
            where = f"tools, the definition of {name}"
            for a, b in zip_longest(
                *([t for t in side.tools if t.name == name] for side in (recorded, live))
            ):
                if a and b:
                    self.values.extras(Kind.CONTEXT, where, a.extra, b.extra, rules.BLOCK_FIELDS)
                    a, b = replace(a, extra={}), replace(b, extra={})
                if name == rules.SKILL_TOOL and a != b and _skills_sorted(a) == _skills_sorted(b):
                    self.values.finding.rules.add(rules.SKILL_ORDER)
                    continue
                self.values.json(Kind.CONTEXT, where, *(msgspec.to_builtins(tool) for tool in (a, b)))

    def _results(self, index: int, recorded: list[Located], live: list[Located]) -> None:
        waiting = [(where, block) for where, block in live if isinstance(block, ToolResult)]
        for where, a in recorded:
            assert isinstance(a, ToolResult)
            call = self._call(a.call_id, index)
            where = f"{where}, the output of {call.name if call else 'a tool'}"
            wanted = (a.call_id, self.call_ids.get(a.call_id))
            position = next((n for n, (_, b) in enumerate(waiting) if b.call_id in wanted), None)
            # Gemini's clients make up an id for a result whose call has none. Then the order decides.
            if position is None and call is None and waiting and a.extra:
                made_up = self.values.are_made_up(f'"{a.call_id}"', f'"{waiting[0][1].call_id}"')
                position = 0 if made_up and a.extra == waiting[0][1].extra else None
            if position is None:
                self.values.report(Kind.TURN, where, _describe(a), ABSENT)
                continue
            _, b = waiting.pop(position)
            if position:
                self.values.finding.rules.add(rules.TOOL_RESULT_ORDER)
            if a.call_id != b.call_id:
                self.values.finding.rules.add(rules.TOOL_CALL_ID)
            if a.is_error != b.is_error:
                self.values.report(
                    Kind.OUTCOME, where, *(f"{'failed' if r.is_error else 'ok'}: {r.text}" for r in (a, b))
                )
            self._note_form(a, b)
            self.values.extras(Kind.OUTPUT, where, a.extra, b.extra, rules.BLOCK_FIELDS)
            contents = [[(where, _unfolded(call, block)) for block in result.content] for result in (a, b)]
            self._blocks(Kind.OUTPUT, contents[0], contents[1], self._output_rules(call))
        for where, b in waiting:
            self.values.report(Kind.TURN, f"{where}, the output of a tool", ABSENT, _describe(b))

    def _call(self, call_id: str, before: int) -> ToolCall | None:
        return next((call for call in self._calls(before) if call.id == call_id), None)

    def _calls(self, before: int) -> Iterator[ToolCall]:
        """The recorded calls, latest first."""
        for step in reversed(self._recorded.steps):
            if step.index < before:
                yield from (b for m in step.messages for b in m.blocks if isinstance(b, ToolCall))

    @cached_property
    def _has_committed(self) -> bool:
        return rules.COMMIT_HASH in self.values.ids.rule_of.values() or any(
            re.search(rules.MAKES_COMMIT, command_of(call)) for call in self._calls(len(self._recorded.body))
        )

    def _output_rules(self, call: ToolCall | None) -> tuple[TextRule, ...]:
        if call is None:
            return rules_for(Place.OUTPUT)
        if reads_a_file(call):
            return rules_for(Place.FRAME, tool=call.name, command=command_of(call))
        command = command_of(call)
        history = re.search(rules.SHOWS_COMMITS, command) is not None and self._has_committed
        return rules_for(Place.FRAME, Place.OUTPUT, tool=call.name, command=command, git_history=history)

    def _blocks(
        self,
        kind: Kind,
        recorded: Sequence[Located],
        live: Sequence[Located],
        text_rules: tuple[TextRule, ...] = (),
    ) -> None:
        text_rules = {Kind.CONTEXT: HARNESS_RULES, Kind.QUESTION: QUESTION_RULES}.get(kind, text_rules)
        for (where, a), (live_where, b) in zip_longest(recorded, live, fillvalue=("", None)):
            match a, b:
                case Text() as a, Text() as b:
                    self._text(kind, where, a.text, b.text, text_rules)
                case ToolCall() as a, ToolCall() as b:
                    self._tool_call(kind, where, a, b)
                case Reasoning() as a, Reasoning() as b:
                    self.values.json(kind, where, a.text, b.text)
                    self.values.json(kind, f"{where}, signature", a.signature, b.signature)
                case Image() as a, Image() as b:
                    if (a.source, a.media_type) != (b.source, b.media_type):
                        # Pixels have no distance: a screenshot is never the same twice.
                        slight = Kind.REWORDED if kind is Kind.QUESTION else kind
                        self.values.report(slight, f"{where}, an image", _describe(a), _describe(b), cost=0)
                case Opaque() as a, Opaque() as b:
                    if isinstance(a.value, dict) and isinstance(b.value, dict):
                        self.values.extras(kind, where, a.value, b.value, rules.BLOCK_FIELDS)
                    else:
                        self.values.json(kind, where, a.value, b.value)
                    continue
                case _:
                    self.values.report(kind, where or live_where, _describe(a), _describe(b))
                    continue
            self.values.extras(kind, where, a.extra, b.extra, rules.BLOCK_FIELDS)

    def _text(
        self, kind: Kind, where: str, recorded: str, live: str, text_rules: tuple[TextRule, ...]
    ) -> None:
        entries = [transcript(text) if kind is Kind.QUESTION else [] for text in (recorded, live)]
        if not entries[0] or len(entries[0]) != len(entries[1]):
            self.values.prose(kind, where, recorded, live, text_rules)
            return
        for (a, call), (b, _) in zip(*entries, strict=True):
            if call:
                self.values.prose(
                    Kind.OUTPUT, f"{where}, the output of {call.name}", a, b, self._output_rules(call)
                )
            else:
                self.values.prose(kind, where, a, b, text_rules)

    def _tool_call(self, kind: Kind, where: str, recorded: ToolCall, live: ToolCall) -> None:
        if recorded.id != live.id and self.values.are_made_up(f'"{recorded.id}"', f'"{live.id}"'):
            self.call_ids = {**self.call_ids, recorded.id: live.id}
            self.values.finding.rules.add(rules.TOOL_CALL_ID)
        else:
            self.values.json(kind, f"{where}, id", recorded.id, live.id)
        self.values.json(kind, f"{where}, name", recorded.name, live.name)
        self.values.json(kind, f"{where}, free text", recorded.free_text, live.free_text)
        self.values.json(kind, f"{where}, input", recorded.input, live.input)

    def _note_form(self, recorded: Message | ToolResult, live: Message | ToolResult) -> None:
        if recorded.plain != live.plain:
            self.values.finding.rules.add(rules.STRING_OR_BLOCKS)


def _skills_sorted(tool: Tool | None) -> str:
    """Its description has their names in single quotes, and its schema has them as a list."""
    text = in_order(r"'[\w.:-]+'", spell(msgspec.to_builtins(tool)))
    return re.sub(r'(?<="enum":\[)[^\]]*', lambda names: in_order(r'"[^"]*"', names[0]), text)


def _unfolded(call: ToolCall | None, block: Block) -> Block:
    return replace(block, text=unfolded(call, block.text)) if isinstance(block, Text) else block


def _of_sort(sort: str, blocks: list[Located]) -> list[Located]:
    return [(where, block) for where, block in blocks if _sort_of(block) == sort]


def _sort_of(block: Block) -> str:
    if isinstance(block, ToolResult):
        return "result"
    if isinstance(block, Text):
        pieces = split_reminders(block.text)
        if len(pieces) > 1 and not "".join(pieces[::2]).strip():
            return "reminder"
    return "other"


def _describe(block: Block | None) -> str:
    match block:
        case Text() | Reasoning():
            return block.text
        case ToolResult():
            return f"the result of {block.call_id}: {block.text}"
        case ToolCall():
            return f"a call of {block.name}: {spell(block.input)}"
        case Image():
            return f"{block.media_type or 'at'} {block.source}"
        case Opaque():
            return spell(block.value)
    return ABSENT


def _describe_step(step: Step | None) -> str:
    if step is None:
        return ABSENT
    return f"{step.role}: " + " ".join(_describe(block) for m in step.messages for block in m.blocks)
