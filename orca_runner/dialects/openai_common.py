"""What OpenAI's two formats share: roles, tool definitions, token counts and errors."""

from typing import Any

import orjson

from orca_runner.dialects.conversation import Block, Message, Opaque, Tool, Usage
from orca_runner.dialects.dialect import Dialect
from orca_runner.dialects.wire import as_count, as_dict, take


class OpenAIDialect(Dialect):
    provider = "openai"

    def key_headers(self, key: str) -> dict[str, str]:
        return {"authorization": f"Bearer {key}"}

    def error_body(self, status: int, message: str) -> bytes:
        kind = "invalid_request_error" if status < 500 else "server_error"
        code = "rate_limit_exceeded" if status == 429 else None
        return orjson.dumps({"error": {"message": message, "type": kind, "param": None, "code": code}})


def message_from(role: Any, blocks: tuple[Block, ...], plain: bool, extra: dict[str, Any]) -> Message:
    if role in ("system", "user", "assistant"):
        return Message(role, blocks, plain, extra)
    return Message("system" if role == "developer" else "user", blocks, plain, {"role": role, **extra})


def unknown_entry(wire: Any) -> Message:
    return Message("user", (Opaque(wire),))


def tool_from(wire: Any) -> Tool:
    """From the flat form that Responses uses."""
    match as_dict(wire):
        case {"type": "function", "name": str(name), **rest}:
            return Tool(name, take(rest, "description", str), rest.pop("parameters", None), extra=rest)
        case {"type": "custom", "name": str(name), **rest}:
            return Tool(name, take(rest, "description", str), kind="free_text", extra=rest)
        case {"type": str(kind)}:
            return Tool(kind, kind="builtin", extra=wire)
    return Tool("", kind="builtin", extra={"tool": wire})


def usage_from(wire: Any, input_field: str, output_field: str) -> Usage:
    usage = as_dict(wire)
    details = as_dict(usage.get(f"{input_field}_details"))
    read, written = as_count(details.get("cached_tokens")), as_count(details.get("cache_write_tokens"))
    # OpenAI counts cached tokens as part of the input.
    sent, output = as_count(usage.get(input_field)), as_count(usage.get(output_field))
    fresh = None if sent is None else max(0, sent - (read or 0) - (written or 0))
    if sent is not None and output is not None:
        # xAI leaves reasoning out of the output, and has it in the total.
        output = max(output, (as_count(usage.get("total_tokens")) or 0) - sent)
    return Usage(fresh, output, read, written)
