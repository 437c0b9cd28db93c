"""Google's Gemini format. Its path names the model, and says whether the reply is streamed."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any
from urllib.parse import parse_qs, unquote

import orjson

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
    Usage,
)
from orca_runner.dialects.dialect import Dialect, Fragment, StreamDecoder
from orca_runner.dialects.events import Began, Counted, Failed, Grew, Opened, ReplyEvent, Restated, Stopped
from orca_runner.dialects.wire import (
    Wire,
    as_count,
    as_dict,
    as_list,
    as_text,
    camel,
    nest,
    objects,
    spell,
    take,
)

if TYPE_CHECKING:
    from orca_runner.dialects.bridge import Bridge

SIGNATURE = "thoughtSignature"
# What Google documents for a function call that the model did not make.
PLACEHOLDER_SIGNATURE = "skip_thought_signature_validator"
# A field of ours, for a stream that is asked for as one JSON array.
AS_ARRAY = "asArray"

_ROUTE = re.compile(r"/(?:models|tunedModels)/(.+):(generateContent|streamGenerateContent)$")
_STATUSES = {
    401: "UNAUTHENTICATED",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    429: "RESOURCE_EXHAUSTED",
    503: "UNAVAILABLE",
    504: "DEADLINE_EXCEEDED",
}
_REFUSALS = re.compile(r"SAFETY|RECITATION|BLOCKLIST|PROHIBITED|SPII|LANGUAGE|MODEL_ARMOR|ESCALATION|PUP_")
_FAULTS = re.compile(r"MALFORMED|TOOL_CALL|MISSING")


class Gemini(Dialect):
    id = "gemini"
    provider = "gemini"
    history_field = "contents"
    system_field = "systemInstruction"

    def serves(self, route: str) -> bool:
        return _ROUTE.search(route) is not None

    def with_path(self, path: str, body: bytes) -> bytes:
        route, _, query = path.partition("?")
        found, opening = _ROUTE.search(route.rstrip("/")), body.rstrip()
        if not found or not opening.endswith(b"}"):
            return body
        streams, as_events = found[2].startswith("stream"), parse_qs(query).get("alt") == ["sse"]
        said: Wire = {"model": unquote(found[1]), "stream": streams and as_events}
        if streams and not as_events:
            said[AS_ARRAY] = True
        opening = opening[:-1].rstrip()
        # Last, so that they outrank fields of the same name.
        return opening + (b"" if opening.endswith(b"{") else b",") + orjson.dumps(said)[1:]

    def key_headers(self, key: str) -> dict[str, str]:
        return {"x-goog-api-key": key}

    def bridge(self) -> Bridge:
        from orca_runner.dialects.gemini.bridge import GeminiBridge

        return GeminiBridge()

    def error_body(self, status: int, message: str) -> bytes:
        name = _STATUSES.get(status, "INVALID_ARGUMENT" if status < 500 else "INTERNAL")
        return orjson.dumps({"error": {"code": status, "message": message, "status": name}})

    def decode_request(self, wire: Wire) -> Request:
        return super().decode_request(camel(wire))

    def stream_decoder(self) -> StreamDecoder:
        return _ReplyDecoder().decode

    def fragments(self, data: Wire) -> Iterator[Fragment]:
        for candidate in objects(data.get("candidates")):
            for part in objects(as_dict(candidate.get("content")).get("parts")):
                if isinstance(part.get("text"), str):
                    yield Fragment(
                        (as_count(candidate.get("index")) or 0, bool(part.get("thought"))), part, "text"
                    )

    def _system(self, wire: Any) -> Message:
        match wire:
            case {"parts": list(parts), **rest}:
                return Message("system", tuple(map(_part, parts)), extra=as_dict(rest))
        return super()._system(wire)

    def _message(self, wire: Any) -> Message:
        match as_dict(wire):
            case {"role": "model", "parts": list(parts), **rest}:
                return Message("assistant", tuple(map(_part, parts)), extra=rest)
            case {"parts": list(parts), **rest}:
                if rest.get("role") == "user":
                    del rest["role"]
                return Message("user", tuple(map(self._block, parts)), extra=rest)
        return Message("user", (Opaque(wire),))

    def _block(self, wire: Any) -> Block:
        match camel(wire):
            case {"functionResponse": {"name": str(name), "response": response, **inner}, **rest}:
                own = as_dict(inner)
                call_id, attached = take(own, "id", str), take(own, "parts", list) or ()
                failed = bool(as_dict(response).get("error"))
                match response:
                    case {"output": str(text)} | {"error": str(text)} if len(response) == 1:
                        said = Text(text)
                    case _:
                        said = Text(spell(response), {"json": True})
                extra = nest(rest, "functionResponse", {"name": name, **own})
                return ToolResult(call_id or name, (said, *map(_part, attached)), failed, extra=extra)
        return _part(wire)

    def _tools(self, wire: Any) -> Iterator[Tool]:
        if not as_dict(wire):
            yield Tool("", kind="builtin", extra={"tool": wire})
        for name, value in camel(wire).items():
            if name == "functionDeclarations" and isinstance(value, list):
                yield from map(self._tool, value)
            else:
                yield Tool(name, kind="builtin", extra={name: value})

    def _tool(self, wire: Any) -> Tool:
        match camel(wire):
            case {"name": str(name), **rest}:
                # `parameters` is not JSON Schema, so it stays an extra.
                return Tool(
                    name, take(rest, "description", str), rest.pop("parametersJsonSchema", None), extra=rest
                )
        return Tool("", kind="builtin", extra={"tool": wire})

    def _whole_reply(self, data: Wire) -> Iterator[ReplyEvent]:
        return _ReplyDecoder().decode(data)


def _part(wire: Any) -> Block:
    """Any part but a function's response. A call that has no id goes by its name, as its result does."""
    match camel(wire):
        case {"thought": True, "text": str(text), **rest}:
            return Reasoning(text, take(rest, SIGNATURE, str), rest)
        case {"text": str(text), **rest}:
            return Text(text, rest)
        case {"functionCall": {"name": str(name), **inner}, **rest}:
            call_id, value = take(as_dict(inner), "id", str), inner.pop("args", None)
            extra = nest(rest if call_id else {"unnamed": True, **rest}, "functionCall", inner)
            return ToolCall(call_id or name, name, {} if value is None else value, extra=extra)
        case {"inlineData": blob, **rest}:
            match camel(blob):
                case {"mimeType": str(media_type), "data": str(data), **more}:
                    return Image(data, media_type, nest(rest, "inlineData", more))
        case {"thoughtSignature": str(signature), **rest} if set(rest) <= {"thought"}:
            return Reasoning("", signature, rest)
    return Opaque(wire)


class _ReplyDecoder:
    """Reads the first candidate. Neighbouring parts of text are one block, which a signature ends."""

    def __init__(self) -> None:
        self._began = self._called = False
        self._key = 0
        # The block that more text would join, with all of its text so far.
        self._growing: Text | Reasoning | None = None
        self._pieces: list[str] = []

    def decode(self, data: Wire) -> Iterator[ReplyEvent]:
        if not self._began and (model := as_text(data.get("modelVersion"))):
            self._began = True
            yield Began(model, as_text(data.get("responseId")))
        candidate = next((one for one in objects(data.get("candidates")) if not one.get("index")), {})
        for part in as_list(as_dict(candidate.get("content")).get("parts")):
            yield from self._part(_part(part))
        if counts := as_dict(data.get("usageMetadata")):
            yield Counted(_usage(counts))
        if as_dict(data.get("promptFeedback")).get("blockReason"):
            yield Stopped("refusal")
        elif reason := as_text(candidate.get("finishReason")):
            yield self._stop(reason, candidate)

    def _part(self, block: Block) -> Iterator[ReplyEvent]:
        if not isinstance(block, Text | Reasoning):
            self._called |= isinstance(block, ToolCall)
            self._key, self._growing = self._key + 1, None
            yield Opened(self._key, block)
            return
        signed = bool(block.signature if isinstance(block, Reasoning) else block.extra.get(SIGNATURE))
        if type(block) is type(self._growing):
            self._pieces.append(block.text)
            yield Grew(self._key, block.text)
            if signed:
                yield Restated(self._key, replace(block, text="".join(self._pieces)))
        elif block.text or signed:
            self._key, self._growing, self._pieces = self._key + 1, block, [block.text]
            yield Opened(self._key, block)
        if signed:
            self._growing = None

    def _stop(self, reason: str, candidate: Wire) -> ReplyEvent:
        if reason == "STOP":
            return Stopped("tool_use" if self._called else "end_turn")
        # The second is a limit for one request, past which only Google's own SDK can go on.
        if reason in ("MAX_TOKENS", "CONTINUATION"):
            return Stopped("max_tokens")
        if _FAULTS.search(reason):
            return Failed(
                f"the model stopped with {reason}. {as_text(candidate.get('finishMessage'))}".strip()
            )
        return Stopped("refusal" if _REFUSALS.search(reason) else "unknown")


def _usage(counts: Wire) -> Usage:
    """Gemini leaves out a count that is zero, and counts thoughts apart from the rest of the output."""
    if (sent := as_count(counts.get("promptTokenCount"))) is None:
        return Usage()
    cached, from_tools, said, thought = (
        as_count(counts.get(f"{name}TokenCount")) or 0
        for name in ("cachedContent", "toolUsePrompt", "candidates", "thoughts")
    )
    return Usage(max(0, sent - cached) + from_tools, said + thought, cached)
