"""The OpenAI Responses format."""

from collections.abc import Iterator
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
    parse_arguments,
    present,
    take,
)

if TYPE_CHECKING:
    from orca_runner.dialects.bridge import Bridge

_INCOMPLETE_REASONS = {"max_output_tokens": "max_tokens", "content_filter": "refusal"}
_TEXT_DELTAS = ("response.output_text.delta", "response.refusal.delta")
_ITEM_DELTAS = (
    "response.function_call_arguments.delta",
    "response.custom_tool_call_input.delta",
    "response.reasoning_summary_text.delta",
    "response.reasoning_text.delta",
)


class OpenAIResponses(OpenAIDialect):
    id = "openai-responses"
    path_suffix = "/responses"
    history_field = "input"
    system_field = "instructions"

    def bridge(self) -> Bridge:
        from orca_runner.dialects.openai_responses.bridge import ResponsesBridge

        return ResponsesBridge()

    def stream_decoder(self) -> StreamDecoder:
        return _ReplyDecoder().decode

    def fragments(self, data: dict[str, Any]) -> Iterator[Fragment]:
        match data:
            case {"type": str(kind), "delta": str()}:
                indexes = (as_count(data.get(f"{part}_index")) for part in ("output", "content", "summary"))
                yield Fragment((kind, *indexes), data, "delta")

    def _message(self, wire: Any) -> Message:
        return _item(wire)

    def _block(self, wire: Any) -> Block:
        return _part(wire)

    def _tool(self, wire: Any) -> Tool:
        return tool_from(wire)

    def _whole_reply(self, data: dict[str, Any]) -> Iterator[ReplyEvent]:
        return _ReplyDecoder().response(data)


def _part(wire: Any, usual_text: str = "input_text") -> Block:
    match as_dict(wire):
        case {"type": "input_text" | "output_text" as kind, "text": str(text), **rest}:
            return Text(text, rest if kind == usual_text else {"type": kind, **rest})
        case {"type": "refusal", "refusal": str(text), **rest}:
            return Text(text, {"type": "refusal", **rest})
        case {"type": "input_image", "image_url": str(url), **rest}:
            return image_at(url, rest)
    return Opaque(wire)


def _item(wire: Any) -> Message:
    """The item's own `id` goes to the message's extras, whatever the kind of item."""
    if not isinstance(wire, dict):
        return unknown_entry(wire)
    fields = dict(wire)
    own = {"id": fields.pop("id")} if "id" in fields and fields.get("type") is not None else {}
    match fields:
        case {"role": role, "content": content, **rest} if rest.get("type", "message") == "message":
            rest.pop("type", None)
            usual_text = "output_text" if role == "assistant" else "input_text"
            blocks = content_blocks(content, lambda part: _part(part, usual_text))
            return message_from(role, blocks, isinstance(content, str), own | rest)
        case {"type": str(kind), "call_id": str(call_id), "output": output, **rest}:
            extra = rest if kind == "function_call_output" else {"type": kind, **rest}
            failed = rest.get("status") == "failed"
            result = ToolResult(
                call_id, content_blocks(output, _part), failed, isinstance(output, str), extra
            )
            return Message("user", (result,), extra=own)
        case {"type": "item_reference"}:
            # Here the id is the content.
            return unknown_entry(wire)
        case {"role": role}:
            return message_from(role, (Opaque(fields),), False, own)
        case {"type": str(kind)} if kind == "reasoning" or kind.endswith("_call"):
            return Message("assistant", (_model_item(fields),), extra=own)
    return replace(unknown_entry(fields), extra=own)


def _model_item(wire: dict[str, Any]) -> Block:
    match wire:
        case {
            "type": "function_call",
            "call_id": str(call_id),
            "name": str(name),
            "arguments": str(text),
            **rest,
        }:
            return ToolCall(call_id, name, parse_arguments(text), arguments=text, extra=rest)
        case {
            "type": "custom_tool_call",
            "call_id": str(call_id),
            "name": str(name),
            "input": str(text),
            **rest,
        }:
            return ToolCall(call_id, name, text, free_text=True, extra=rest)
        case {"type": "reasoning", **rest}:
            # The parts stay in the extras as well, since joining them loses where each one ends.
            parts = as_list(rest.get("summary")) + as_list(rest.get("content"))
            text = "\n\n".join(as_text(as_dict(part).get("text")) for part in parts)
            return Reasoning(text, take(rest, "encrypted_content", str), rest)
        case {"type": str(kind), "call_id": str(call_id), **rest}:
            # A tool that the provider defines and the agent runs: shell, apply_patch, computer.
            return ToolCall(call_id, kind.removesuffix("_call"), rest, extra={"type": kind})
    return Opaque(wire)


class _ReplyDecoder:
    """A block's key is the index of its item, and of its part within a message."""

    def __init__(self) -> None:
        self._open: set[tuple[int, int]] = set()
        self._stop_reason = "end_turn"
        self._items_came_whole = False

    def decode(self, data: dict[str, Any]) -> Iterator[ReplyEvent]:
        key = as_count(data.get("output_index")) or 0, as_count(data.get("content_index")) or 0
        match data:
            case {"type": kind, "delta": str(text)} if kind in _TEXT_DELTAS:
                if key not in self._open:
                    yield self._state(key, Text(""))
                yield Grew(key, text)
            case {"type": kind, "delta": str(text)} if kind in _ITEM_DELTAS:
                yield Grew((key[0], 0), text)
            case {"type": "response.reasoning_summary_part.added", "summary_index": int(part)} if part:
                yield Grew((key[0], 0), "\n\n")
            case {"type": "response.output_item.added" | "response.output_item.done", "item": item}:
                self._items_came_whole |= data["type"].endswith(".done")
                yield from self._item(key[0], item)
            case {"type": str(kind), "response": dict(response)}:
                # The event's name says how the response ended, even where its `status` is left out.
                yield from self.response({"status": kind.removeprefix("response."), **response})

    def response(self, response: dict[str, Any]) -> Iterator[ReplyEvent]:
        if model := as_text(response.get("model")):
            yield Began(model, as_text(response.get("id")))
        # Some servers leave items out of the last event, which would shift the indexes of the rest.
        for index, item in enumerate([] if self._items_came_whole else as_list(response.get("output"))):
            yield from self._item(index, item)
        yield Counted(usage_from(response.get("usage"), "input_tokens", "output_tokens"))
        match response.get("status"):
            case "completed":
                yield Stopped(self._stop_reason)
            case "incomplete":
                reason = as_text(as_dict(response.get("incomplete_details")).get("reason"))
                yield Stopped(_INCOMPLETE_REASONS.get(reason, "unknown"))
            case "failed":
                yield failure(response.get("error"))

    def _item(self, index: int, item: Any) -> Iterator[ReplyEvent]:
        # A block goes back to its model as the item that it came in.
        about = present(id=as_dict(item).get("id"), phase=as_dict(item).get("phase"))
        for part, block in enumerate(_item(item).blocks):
            if about and not isinstance(block, Opaque):
                block = replace(block, extra={**block.extra, "item": about})
            match block:
                case ToolCall():
                    self._stop_reason = "tool_use"
                case Text(extra={"type": "refusal"}):
                    self._stop_reason = "refusal"
            yield self._state((index, part), block)

    def _state(self, key: tuple[int, int], block: Block) -> ReplyEvent:
        if key in self._open:
            return Restated(key, block)
        self._open.add(key)
        return Opened(key, block)
