"""The OpenAI Chat Completions format, with the reasoning fields that compatible servers add."""

from collections.abc import Hashable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from orca_runner.dialects.conversation import (
    Block,
    Message,
    Opaque,
    Reasoning,
    Text,
    Tool,
    ToolCall,
    ToolResult,
)
from orca_runner.dialects.dialect import Fragment, StreamDecoder
from orca_runner.dialects.events import Began, Counted, Grew, Opened, ReplyEvent, Restated, Stopped, failure
from orca_runner.dialects.openai_common import (
    OpenAIDialect,
    message_from,
    tool_from,
    unknown_entry,
    usage_from,
)
from orca_runner.dialects.wire import (
    as_count,
    as_dict,
    as_list,
    as_text,
    content_blocks,
    image_at,
    nest,
    objects,
    parse_arguments,
    present,
    take,
)

if TYPE_CHECKING:
    from orca_runner.dialects.bridge import Bridge

_STOP_REASONS = {
    "stop": "end_turn",
    "length": "max_tokens",
    "tool_calls": "tool_use",
    "function_call": "tool_use",
    "content_filter": "refusal",
}
REASONING_FIELDS = ("reasoning_content", "reasoning")
# Where OpenRouter carries signed and encrypted reasoning.
DETAILS = "reasoning_details"
# The object that holds a call's name, and its field for the input.
_CALL_FORMS = (("function", "arguments"), ("custom", "input"))


class OpenAIChat(OpenAIDialect):
    id = "openai"
    path_suffix = "/completions"
    history_field = "messages"
    system_field = None

    def bridge(self) -> Bridge:
        from orca_runner.dialects.openai_chat.bridge import ChatBridge

        return ChatBridge()

    def stream_decoder(self) -> StreamDecoder:
        return _ReplyDecoder().decode

    def fragments(self, data: dict[str, Any]) -> Iterator[Fragment]:
        for choice in map(as_dict, as_list(data.get("choices"))):
            delta = as_dict(choice.get("delta"))
            places = [(name, delta, name) for name in ("content", "refusal", *REASONING_FIELDS)]
            for call in _calls_in(delta):
                channel = f"call {as_count(call.get('index'))}"
                places += [(channel, as_dict(call.get(form)), name) for form, name in _CALL_FORMS]
            for channel, holder, name in places:
                if isinstance(holder.get(name), str):
                    yield Fragment((as_count(choice.get("index")), channel), holder, name)

    def _message(self, wire: Any) -> Message:
        match as_dict(wire):
            case {"role": "tool", "tool_call_id": str(call_id), "content": content, **rest}:
                blocks = content_blocks(content, self._block)
                return Message("user", (ToolResult(call_id, blocks, False, isinstance(content, str), rest),))
            case {"role": role, **rest}:
                content = rest.pop("content", None)
                blocks = (
                    *(
                        Reasoning(text, extra={"field": name})
                        for name in REASONING_FIELDS
                        if (text := take(rest, name, str))
                    ),
                    *content_blocks(content, self._block),
                    *map(_call, take(rest, "tool_calls", list) or ()),
                )
                return message_from(role, blocks, isinstance(content, str), rest)
        return unknown_entry(wire)

    def _block(self, wire: Any) -> Block:
        match as_dict(wire):
            case {"type": "text", "text": str(text), **rest}:
                return Text(text, rest)
            case {"type": "image_url", "image_url": {"url": str(url), **inner}, **rest}:
                return image_at(url, nest(rest, "image_url", inner))
        return Opaque(wire)

    def _tool(self, wire: Any) -> Tool:
        match as_dict(wire):
            case {"type": "function" | "custom" as kind, **rest} if "type" not in as_dict(rest.get(kind)):
                if inner := take(rest, kind, dict):
                    tool = tool_from({"type": kind, **inner})
                    return replace(tool, extra=nest(rest, kind, dict(tool.extra)))
        return tool_from(wire)

    def _whole_reply(self, data: dict[str, Any]) -> Iterator[ReplyEvent]:
        return _ReplyDecoder().decode(data)


def _call(wire: Any) -> Block:
    match as_dict(wire):
        case {"id": str(call_id), "function": {"name": str(name), "arguments": str(text), **inner}, **rest}:
            if rest.get("type") == "function":
                del rest["type"]
            return ToolCall(call_id, name, parse_arguments(text), False, text, nest(rest, "function", inner))
        case {
            "type": "custom",
            "id": str(call_id),
            "custom": {"name": str(name), "input": str(text), **inner},
            **rest,
        }:
            return ToolCall(call_id, name, text, free_text=True, extra=nest(rest, "custom", inner))
    return Opaque(wire)


def _calls_in(delta: dict[str, Any]) -> list[dict[str, Any]]:
    if legacy := delta.get("function_call"):
        return [{"function": legacy}]
    return [as_dict(call) for call in as_list(delta.get("tool_calls"))]


class _ReplyDecoder:
    """Reads the first choice. A whole reply is read as a stream of one chunk."""

    def __init__(self) -> None:
        self._began = False
        self._open: set[str] = set()
        # By the wire's index: the id and key of the call that is being written there.
        self._calls: dict[int, tuple[str, Hashable]] = {}
        self._call_count = 0
        self._details: list[dict[str, Any]] = []

    def decode(self, data: dict[str, Any]) -> Iterator[ReplyEvent]:
        if not self._began and (model := as_text(data.get("model"))):
            self._began = True
            yield Began(model, as_text(data.get("id")))
        for choice in map(as_dict, as_list(data.get("choices"))):
            if choice.get("index"):
                continue
            delta = as_dict(choice.get("delta") or choice.get("message"))
            # Some servers send the same reasoning under both names.
            if name := next((name for name in REASONING_FIELDS if delta.get(name)), None):
                yield from self._text("reasoning", Reasoning("", extra={"field": name}), delta[name])
            if details := objects(delta.get(DETAILS)):
                yield self._more_details(details)
            yield from self._text("content", Text(""), delta.get("content") or choice.get("text"))
            yield from self._text("refusal", Text(""), delta.get("refusal"))
            for position, call in enumerate(_calls_in(delta)):
                yield from self._call(position, call)
            if reason := as_text(choice.get("finish_reason")):
                yield self._stop(reason, choice)
        if data.get("usage"):
            yield Counted(usage_from(data["usage"], "prompt_tokens", "completion_tokens"))

    def _more_details(self, pieces: list[dict[str, Any]]) -> ReplyEvent:
        """Pieces of text with one type and index are one detail, and its signature comes last."""
        for piece in pieces:
            last = self._details[-1] if self._details else {}
            name = next((name for name in ("text", "summary") if name in last), None)
            if name and all(last.get(key) == piece.get(key) for key in ("type", "index")):
                text = as_text(last[name]) + as_text(piece.get(name))
                last.update({key: value for key, value in piece.items() if value}, **{name: text})
            else:
                self._details.append(dict(piece))
        return Restated(DETAILS, Reasoning("", extra={DETAILS: self._details}))

    def _text(self, key: str, empty: Block, text: Any) -> Iterator[ReplyEvent]:
        if as_text(text):
            if key not in self._open:
                self._open.add(key)
                yield Opened(key, empty)
            yield Grew(key, text)

    def _call(self, position: int, call: dict[str, Any]) -> Iterator[ReplyEvent]:
        index = call["index"] if isinstance(call.get("index"), int) else position
        call_id = as_text(call.get("id"))
        free_text = bool(call.get("custom"))
        form, field = _CALL_FORMS[free_text]
        inner = as_dict(call.get(form))
        # Some servers give every call the index 0, so a new id with a name starts a new call too.
        if index not in self._calls or (inner.get("name") and call_id not in ("", self._calls[index][0])):
            self._call_count += 1
            self._calls[index] = call_id, self._call_count
            name = as_text(inner.get("name"))
            empty = ToolCall(call_id, name, "", True) if free_text else ToolCall(call_id, name, {}, False, "")
            yield Opened(
                self._call_count, replace(empty, extra=present(extra_content=call.get("extra_content")))
            )
        if text := as_text(inner.get(field)):
            yield Grew(self._calls[index][1], text)

    def _stop(self, reason: str, choice: dict[str, Any]) -> ReplyEvent:
        if reason == "error":
            return failure(choice.get("error"))
        # A forced tool call finishes with `stop`, and so does a refusal.
        if reason == "stop" and self._calls:
            return Stopped("tool_use")
        if reason == "stop" and "refusal" in self._open:
            return Stopped("refusal")
        return Stopped(_STOP_REASONS.get(reason, "unknown"))
