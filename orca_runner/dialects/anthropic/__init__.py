"""The Anthropic Messages format."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import orjson

from orca_runner.dialects.conversation import (
    Block,
    Image,
    Message,
    Opaque,
    Reasoning,
    Text,
    Tool,
    ToolCall,
    ToolResult,
    Usage,
)
from orca_runner.dialects.dialect import Dialect, Fragment, StreamDecoder
from orca_runner.dialects.events import Began, Counted, Grew, Opened, ReplyEvent, Signed, Stopped
from orca_runner.dialects.wire import (
    Wire,
    as_count,
    as_dict,
    as_list,
    as_text,
    content_blocks,
    nest,
    objects,
    take,
)

if TYPE_CHECKING:
    from orca_runner.dialects.bridge import Bridge

_ERROR_TYPES = {
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    429: "rate_limit_error",
    504: "timeout_error",
    529: "overloaded_error",
}
_GROWING_FIELDS = ("text", "partial_json", "thinking")
_USAGE_FIELDS = ("input_tokens", "output_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")


class AnthropicMessages(Dialect):
    id = "anthropic"
    provider = "anthropic"
    path_suffix = "/v1/messages"
    history_field = "messages"
    system_field = "system"

    def key_headers(self, key: str) -> dict[str, str]:
        return {"x-api-key": key}

    def bridge(self) -> Bridge:
        from orca_runner.dialects.anthropic.bridge import MessagesBridge

        return MessagesBridge()

    def error_body(self, status: int, message: str) -> bytes:
        kind = _ERROR_TYPES.get(status, "invalid_request_error" if status < 500 else "api_error")
        return orjson.dumps({"type": "error", "error": {"type": kind, "message": message}})

    def stream_decoder(self) -> StreamDecoder:
        return self._stream_event

    def fragments(self, data: dict[str, Any]) -> Iterator[Fragment]:
        holder = as_dict(data.get("delta") or data.get("content_block"))
        for name in _GROWING_FIELDS:
            if isinstance(holder.get(name), str):
                yield Fragment(as_count(data.get("index")), holder, name)

    def _message(self, wire: Any) -> Message:
        match as_dict(wire):
            case {"role": "system" | "user" | "assistant" as role, "content": content, **rest}:
                return Message(role, content_blocks(content, self._block), isinstance(content, str), rest)
        return Message("user", (Opaque(wire),))

    def _block(self, wire: Any) -> Block:
        match as_dict(wire):
            case {"type": "tool_result", "tool_use_id": str(call_id), **rest}:
                content = rest.pop("content", None)
                is_error = take(rest, "is_error", bool) or rest.get("status") == "failed"
                blocks = content_blocks(content, plain_part)
                return ToolResult(call_id, blocks, is_error, isinstance(content, str), rest)
        return plain_part(wire)

    def _tool(self, wire: Any) -> Tool:
        match as_dict(wire):
            case {"name": str(name), "input_schema": schema, **rest}:
                return Tool(name, take(rest, "description", str), schema, extra=rest)
            case {"name": str(name), **rest}:
                return Tool(name, kind="builtin", extra=rest)
            case {"type": str(kind)}:
                return Tool(kind, kind="builtin", extra=wire)
        return Tool("", kind="builtin", extra={"tool": wire})

    def _whole_reply(self, data: dict[str, Any]) -> Iterator[ReplyEvent]:
        if isinstance(model := data.get("model"), str):
            yield Began(model, as_text(data.get("id")))
        for index, block in enumerate(as_list(data.get("content"))):
            yield Opened(index, self._block(block))
        yield Counted(_usage(as_dict(data.get("usage"))))
        if isinstance(reason := data.get("stop_reason"), str):
            yield Stopped(reason)

    def _stream_event(self, data: dict[str, Any]) -> Iterator[ReplyEvent]:
        match data:
            case {"type": "content_block_delta", "index": int(index), "delta": {"signature": str(signature)}}:
                yield Signed(index, signature)
            case {"type": "content_block_delta"}:
                for channel, holder, name in self.fragments(data):
                    yield Grew(channel, holder[name])
            case {"type": "content_block_start", "index": int(index), "content_block": block}:
                yield Opened(index, self._block(block))
            case {"type": "message_start", "message": dict(message)}:
                yield from self._whole_reply(message)
            case {"type": "message_delta", "delta": dict(delta)}:
                yield from self._whole_reply({**delta, "usage": data.get("usage")})


def _usage(counts: Wire) -> Usage:
    # A compaction is charged for, and is in none of the other counts.
    more = [step for step in objects(counts.get("iterations")) if step.get("type") == "compaction"]

    def total(name: str) -> int | None:
        count = as_count(counts.get(name))
        return None if count is None else count + sum(as_count(step.get(name)) or 0 for step in more)

    for_an_hour = as_count(as_dict(counts.get("cache_creation")).get("ephemeral_1h_input_tokens"))
    return Usage(*(*map(total, _USAGE_FIELDS), for_an_hour or None))


def plain_part(wire: Any) -> Block:
    """Any block but a tool result, so that decoding cannot nest without end."""
    match as_dict(wire):
        case {"type": "text", "text": str(text), **rest}:
            return Text(text, rest)
        case {"type": "tool_use", "id": str(call_id), "name": str(name), "input": value, **rest}:
            return ToolCall(call_id, name, value, extra=rest)
        case {"type": "thinking", "thinking": str(text), **rest}:
            return Reasoning(text, take(rest, "signature", str), rest)
        case {"type": "redacted_thinking", "data": str(data), **rest}:
            return Reasoning("", data, {"type": "redacted_thinking", **rest})
        case {"type": "image", "source": source, **rest}:
            match source:
                case {"type": "base64", "media_type": str(media_type), "data": str(data), **inner}:
                    return Image(data, media_type, nest(rest, "source", inner))
                case {"type": "url", "url": str(url), **inner}:
                    return Image(url, None, nest(rest, "source", inner))
    return Opaque(wire)
