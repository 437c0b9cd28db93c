"""Gemini's requests, read from an agent and written for a model."""

import mimetypes
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import groupby
from typing import Any, ClassVar
from urllib.parse import quote

from orca_runner.dialects.abilities import BUDGETS, Abilities, level_of, same_model
from orca_runner.dialects.bridge import Bridge, Conversation, Ownership
from orca_runner.dialects.conversation import (
    PDF,
    Block,
    Image,
    Message,
    Opaque,
    Reasoning,
    Request,
    Text,
    ToolCall,
    ToolResult,
)
from orca_runner.dialects.gemini import AS_ARRAY, PLACEHOLDER_SIGNATURE, SIGNATURE
from orca_runner.dialects.gemini.writer import GeminiWriter
from orca_runner.dialects.losses import Losses, Untranslatable
from orca_runner.dialects.options import Options, drop_unsafe_limit, without
from orca_runner.dialects.schemas import from_openapi
from orca_runner.dialects.target import Target
from orca_runner.dialects.toolbox import object_of
from orca_runner.dialects.turns import calls_in
from orca_runner.dialects.wire import Wire, as_dict, as_list, as_text, camel, objects, present, pull, put

_THINKING = "generationConfig.thinkingConfig"
_CALLING = "toolConfig.functionCallingConfig"
_STANDARD_BASE64 = str.maketrans("-_", "+/")


class GeminiBridge(Bridge):
    fields: ClassVar = {
        "max_tokens": "generationConfig.maxOutputTokens",
        "temperature": "generationConfig.temperature",
        "top_p": "generationConfig.topP",
        "top_k": "generationConfig.topK",
        "seed": "generationConfig.seed",
        "stop": "generationConfig.stopSequences",
    }
    call_id = r"[\w-]{1,128}"
    tool_name = r"[A-Za-z_][\w.:-]{0,127}"

    def abilities(self, target: Target) -> Abilities:
        can = super().abilities(target)
        return replace(
            can,
            efforts=can.efforts if can.family == "gemini" else (),
            stop_sequences=5,
            images_in_results=can.family == "gemini" and can.version >= (3, 0),
            error_flag=True,
            media_types=("image/png", "image/jpeg", "image/webp", "image/heic", "image/heif", PDF),
        )

    def complete(self, wire: Wire, losses: Losses) -> None:
        # The API takes its field names in snake case too.
        spelled = camel(wire)
        wire.clear()
        wire.update(spelled)
        for outer, inner in (_THINKING.split("."), _CALLING.split(".")):
            if config := camel(wire.get(outer)):
                wire[outer] = config | present(**{inner: camel(config.get(inner)) or None})

    def user_entry(self, text: str) -> Wire:
        return {"role": "user", "parts": [{"text": text}]}

    def seals(self, block: Block) -> Iterable[Any]:
        return () if isinstance(block, Opaque) else (*super().seals(block), block.extra.get(SIGNATURE))

    def _read_options(self, rest: Wire, plain: Options) -> Options:
        rest.pop(AS_ARRAY, None)
        budget = pull(rest, f"{_THINKING}.thinkingBudget", int)
        level = as_text(pull(rest, f"{_THINKING}.thinkingLevel", str)).lower()
        shows = bool(pull(rest, f"{_THINKING}.includeThoughts", bool))
        modes: dict[str, Any] = {"AUTO": "auto", "VALIDATED": "auto", "NONE": "none", "ANY": "any"}
        mode = modes.get(as_text(pull(rest, f"{_CALLING}.mode", str)).upper())
        name = None
        match rest:
            case {"toolConfig": {"functionCallingConfig": {"allowedFunctionNames": [str(only)]}}} if (
                mode == "any"
            ):
                name = only
                put(rest, f"{_CALLING}.allowedFunctionNames", None)
        schema = pull(rest, "generationConfig.responseJsonSchema", dict)
        schema = schema or from_openapi(pull(rest, "generationConfig.responseSchema", dict))
        is_json = pull(rest, "generationConfig.responseMimeType", str) == "application/json"
        if as_dict(rest.get("generationConfig")).get("candidateCount") == 1:
            put(rest, "generationConfig.candidateCount", None)
        return replace(
            plain,
            top_k=None if plain.top_k is None else int(plain.top_k),
            # A budget of -1 leaves it to the model.
            effort=level or (level_of(budget) if budget is not None and budget >= 0 else None),
            shows_reasoning=shows,
            tool_choice=mode,
            tool_name=name,
            output_schema=schema if is_json else None,
        )

    def read(self, request: Request, losses: Losses) -> Conversation:
        if request.settings.get("cachedContent"):
            raise Untranslatable("the request uses `cachedContent`, which needs the provider's own storage")
        messages = tuple(
            replace(message, blocks=tuple(part for block in message.blocks for part in _reworded(block)))
            for message in _paired(filter(None, (request.system, *request.messages)))
        )
        tools = tuple(
            replace(tool, schema=tool.schema or from_openapi(tool.extra.get("parameters")))
            for tool in request.tools
        )
        return Conversation(messages, tools, self.read_options(request.settings, losses))

    def write(self, conversation: Conversation, target: Target, stream: bool, losses: Losses) -> Wire:
        can, messages = self.abilities(target), list(conversation.messages)
        options = drop_unsafe_limit(conversation.options, can, losses)
        wire: Wire = {}
        if messages[0].role == "system":
            wire["systemInstruction"] = {"parts": _parts(messages.pop(0).blocks, losses)}
        calls = {call.id: call for message in messages for call in calls_in(message.blocks)}
        wire["contents"] = [entry for message in messages for entry in _contents(message, calls, losses)]
        _sign_calls(wire, can, losses)
        if conversation.tools:
            # `parameters` would take only a small part of JSON Schema.
            functions = [
                present(name=tool.name, description=tool.description, parametersJsonSchema=tool.schema)
                for tool in conversation.tools
            ]
            wire["tools"] = [{"functionDeclarations": functions}]
        put(wire, f"{_CALLING}.mode", options.tool_choice and options.tool_choice.upper())
        put(wire, f"{_CALLING}.allowedFunctionNames", options.tool_name and [options.tool_name])
        if options.parallel_calls is False:
            without(options, ("parallel_calls",), losses)
        if options.output_schema is not None:
            put(wire, "generationConfig.responseMimeType", "application/json")
            put(wire, "generationConfig.responseJsonSchema", options.output_schema or None)
        self.write_options(wire, options, losses)
        _put_effort(wire, options.effort, can)
        put(wire, f"{_THINKING}.includeThoughts", (options.shows_reasoning and bool(can.efforts)) or None)
        return wire

    def drop_foreign_reasoning(self, wire: Wire, own: Ownership, losses: Losses) -> None:
        gone: set[int] = set()
        for parts in _replies(wire):
            thought = "".join(as_text(part.get("text")) for part in parts if part.get("thought"))
            signatures = [camel(part).get(SIGNATURE) for part in parts]
            is_signed = any(signature not in (None, PLACEHOLDER_SIGNATURE) for signature in signatures)
            if (thought or is_signed) and not own(*signatures, thought):
                losses.note("foreign-reasoning", "left out")
                gone.update(id(part) for part in parts if not _stays_unsigned(part))
        for entry in objects(wire.get("contents")) if gone else ():
            if parts := as_list(entry.get("parts")):
                entry["parts"] = [part for part in parts if id(part) not in gone]
                if not entry["parts"]:
                    wire["contents"] = [other for other in wire["contents"] if other is not entry]

    def retarget(self, wire: Wire, request: Request, target: Target, losses: Losses) -> None:
        for name in ("model", "stream", AS_ARRAY):
            wire.pop(name, None)
        can = self.abilities(target)
        _sign_calls(wire, can, losses)
        if same_model(request.model, target.model):
            can = Abilities(max_output_tokens=can.max_output_tokens)
        options = self.refit(wire, request.settings, can, losses)
        thinking = as_dict(as_dict(wire.get("generationConfig")).get("thinkingConfig"))
        if can.family != "gemini" or not thinking:
            return
        if not can.efforts:
            losses.note("setting", "thinkingConfig left out")
            put(wire, _THINKING, None)
        elif "thinkingLevel" in thinking and can.budgeted:
            losses.note("effort", "the thinking level became a budget")
            _put_effort(wire, options.effort, can)
        elif options.effort != self.read_options(request.settings, Losses()).effort:
            _put_effort(wire, options.effort, can)

    def path(self, target: Target, stream: bool, given: str | None) -> str:
        method = "streamGenerateContent?alt=sse" if stream else "generateContent"
        if not stream and ":streamGenerateContent" in (given or ""):
            method = "streamGenerateContent"
        return f"/models/{quote(target.model.removeprefix('models/'))}:{method}"

    def writer(self, request: Request, reply_id: str) -> GeminiWriter:
        return GeminiWriter(reply_id, as_array=AS_ARRAY in request.settings)


def _put_effort(wire: Wire, effort: str | None, can: Abilities) -> None:
    put(wire, f"{_THINKING}.thinkingBudget", BUDGETS[effort] if effort and can.budgeted else None)
    put(wire, f"{_THINKING}.thinkingLevel", effort.upper() if effort and not can.budgeted else None)


def _stays_unsigned(part: Wire) -> bool:
    """Takes its signature off, and says whether anything but reasoning is left."""
    for name in (SIGNATURE, "thought_signature"):
        part.pop(name, None)
    return not part.get("thought") and any(part.values())


def _replies(wire: Wire) -> Iterator[list[Wire]]:
    """The parts of each. A streamed reply may come back as one entry for each chunk."""
    for role, run in groupby(objects(wire.get("contents")), lambda entry: entry.get("role")):
        if role == "model":
            yield [part for entry in run for part in objects(entry.get("parts"))]


def _sign_calls(wire: Wire, can: Abilities, losses: Losses) -> None:
    """From Gemini 3 on, the first call of a reply must be signed."""
    if can.family == "gemini" and can.version < (3, 0):
        return
    for parts in _replies(wire):
        first = next((part for part in parts if "functionCall" in camel(part)), None)
        if first and not camel(first).get(SIGNATURE):
            losses.note("placeholder-signature", "on a tool call that the model did not sign")
            first[SIGNATURE] = PLACEHOLDER_SIGNATURE


def _paired(messages: Iterable[Message]) -> Iterator[Message]:
    """Clients give an id to a call and none to its response, or the other way round. Then names decide."""
    waiting: list[ToolCall] = []
    for role, run in groupby(messages, lambda message: message.role):
        group = list(run)
        blocks = [block for message in group for block in message.blocks]
        if role == "assistant":
            waiting = calls_in(blocks)
            yield from group
            continue
        known = {call.id for call in waiting} & {b.call_id for b in blocks if isinstance(b, ToolResult)}
        for message in group:
            yield replace(message, blocks=tuple(_answering(b, waiting, known) for b in message.blocks))


def _answering(block: Block, waiting: list[ToolCall], known: set[str]) -> Block:
    if isinstance(block, ToolResult) and block.call_id not in known:
        name = block.extra["functionResponse"]["name"]
        for position, call in enumerate(waiting):
            if call.name == name and call.id not in known:
                return replace(block, call_id=waiting.pop(position).id)
    return block


def _reworded(block: Block) -> Iterator[Block]:
    if isinstance(block, Text | ToolCall) and block.extra.get(SIGNATURE) not in (None, PLACEHOLDER_SIGNATURE):
        yield Reasoning("")
    match block:
        case Image():
            yield replace(block, source=block.source.translate(_STANDARD_BASE64))
        case ToolResult():
            yield replace(block, content=tuple(part for inner in block.content for part in _reworded(inner)))
        case _:
            yield block


def _contents(message: Message, calls: dict[str, ToolCall], losses: Losses) -> Iterator[Wire]:
    # The results stand alone, since the API counts the parts of the entry that answers a call.
    results = [_response(b, calls[b.call_id], losses) for b in message.blocks if isinstance(b, ToolResult)]
    for parts in filter(None, (results, _parts(message.blocks, losses))):
        yield {"role": "model" if message.role == "assistant" else "user", "parts": parts}


def _response(result: ToolResult, call: ToolCall, losses: Losses) -> Wire:
    images = _parts((block for block in result.content if isinstance(block, Image)), losses)
    response = {"error": result.text or "The tool failed."} if result.is_error else {"output": result.text}
    return {
        "functionResponse": present(id=_id(call), name=call.name, response=response, parts=images or None)
    }


def _id(call: ToolCall) -> str | None:
    return None if call.extra.get("unnamed") else call.id


def _parts(blocks: Iterable[Block], losses: Losses) -> list[Wire]:
    parts = []
    for block in blocks:
        match block:
            case Text():
                parts.append(present(text=block.text, thoughtSignature=block.extra.get(SIGNATURE)))
            case Reasoning():
                parts.append(present(text=block.text, thought=True, thoughtSignature=block.signature))
            case Image(url, None):
                media_type = mimetypes.types_map.get("." + url.partition("?")[0].rpartition(".")[2].lower())
                parts.append({"fileData": present(fileUri=url, mimeType=media_type)})
            case Image():
                parts.append({"inlineData": {"mimeType": block.media_type, "data": block.source}})
            case ToolCall():
                call = present(id=_id(block), name=block.name, args=object_of(block, losses))
                parts.append(present(functionCall=call, thoughtSignature=block.extra.get(SIGNATURE)))
    return parts
