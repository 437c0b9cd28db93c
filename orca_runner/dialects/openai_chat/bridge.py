"""Chat Completions requests, read from an agent and written for a model."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any, ClassVar

from orca_runner.dialects.abilities import Abilities, same_model
from orca_runner.dialects.bridge import Conversation, Ownership, query_of
from orca_runner.dialects.conversation import (
    PDF,
    Block,
    Image,
    Message,
    Reasoning,
    Request,
    Text,
    ToolCall,
    ToolResult,
)
from orca_runner.dialects.gemini import PLACEHOLDER_SIGNATURE
from orca_runner.dialects.losses import Losses, Untranslatable
from orca_runner.dialects.openai_bridge import (
    CHOICES,
    OpenAIBridge,
    asking_for_json,
    output_schema,
    plain_block,
    plain_tool,
    url_of,
    with_tool_choice,
)
from orca_runner.dialects.openai_chat import DETAILS, REASONING_FIELDS
from orca_runner.dialects.openai_chat.writer import ChatWriter, spell_call
from orca_runner.dialects.options import Options, drop_unsafe_limit
from orca_runner.dialects.target import Target
from orca_runner.dialects.turns import calls_in
from orca_runner.dialects.wire import Wire, as_dict, objects, present, pull, put

_NEW_LIMIT = "max_completion_tokens"


class ChatBridge(OpenAIBridge):
    fields: ClassVar = {
        "max_tokens": "max_tokens",
        "temperature": "temperature",
        "top_p": "top_p",
        "seed": "seed",
        "presence_penalty": "presence_penalty",
        "frequency_penalty": "frequency_penalty",
        "stop": "stop",
        "parallel_calls": "parallel_tool_calls",
    }

    def seals(self, block: Block) -> Iterable[Any]:
        match block:
            case Reasoning():
                return (block.text, *_detail_seals(block.extra.get(DETAILS)))
            case ToolCall():
                return (block.id,)
        return ()

    def _read_options(self, rest: Wire, plain: Options) -> Options:
        if rest.get("n") == 1:
            del rest["n"]
        return replace(
            with_tool_choice(plain, rest),
            max_tokens=pull(rest, _NEW_LIMIT, int) or plain.max_tokens,
            effort=pull(rest, "reasoning_effort", str) or pull(rest, "reasoning.effort", str),
            # It comes in a field of its own, which a client that does not know it skips.
            shows_reasoning=True,
            output_schema=output_schema(pull(rest, "response_format", dict)),
        )

    def read(self, request: Request, losses: Losses) -> Conversation:
        if "functions" in request.settings:
            raise Untranslatable("the request offers `functions`, the form that came before tools")
        messages = []
        for message in request.messages:
            sealed = DETAILS in message.extra or any(_signature(c.extra) for c in calls_in(message.blocks))
            blocks = (*([Reasoning("")] if sealed else []), *map(plain_block, message.blocks))
            losses.note("content", "a speaker's name left out", "name" in message.extra)
            messages.append(replace(message, blocks=blocks))
        tools = tuple(
            plain_tool(tool, as_dict(tool.extra.get("function") or tool.extra.get("custom")))
            for tool in request.tools
        )
        return Conversation(tuple(messages), tools, self.read_options(request.settings, losses))

    def write(self, conversation: Conversation, target: Target, stream: bool, losses: Losses) -> Wire:
        can = self.abilities(target)
        options = drop_unsafe_limit(conversation.options, can, losses)
        wire: Wire = {
            "model": target.model,
            "messages": [
                entry for message in asking_for_json(conversation, losses) for entry in _entries(message)
            ],
        }
        functions = [
            present(name=t.name, description=t.description, parameters=t.schema) for t in conversation.tools
        ]
        put(wire, "tools", [{"type": "function", "function": function} for function in functions] or None)
        if options.tool_name:
            wire["tool_choice"] = {"type": "function", "function": {"name": options.tool_name}}
        elif options.tool_choice:
            wire["tool_choice"] = CHOICES[options.tool_choice]
        if options.output_schema:
            schema = {"name": "reply", "schema": options.output_schema}
            wire["response_format"] = {"type": "json_schema", "json_schema": schema}
        elif options.output_schema is not None:
            wire["response_format"] = {"type": "json_object"}
        self.write_options(wire, options, losses)
        put(wire, "reasoning_effort", options.effort)
        if stream:
            wire.update(stream=True, stream_options={"include_usage": True})
        _fit_to_vendor(wire, target, can, losses)
        return wire

    def drop_foreign_reasoning(self, wire: Wire, own: Ownership, losses: Losses) -> None:
        for entry in objects(wire.get("messages")):
            calls = objects(entry.get("tool_calls"))
            texts = [entry.get(name) for name in REASONING_FIELDS]
            if not own(*_detail_seals(entry.get(DETAILS)), *texts, *(call.get("id") for call in calls)):
                gone = [entry.pop(name) for name in (*REASONING_FIELDS, DETAILS) if entry.get(name)]
                gone += [call.pop("extra_content") for call in calls if _signature(call)]
                losses.note("foreign-reasoning", "left out", bool(gone))

    def retarget(self, wire: Wire, request: Request, target: Target, losses: Losses) -> None:
        wire["model"], can = target.model, self.abilities(target)
        if same_model(request.model, target.model):
            can = Abilities(max_output_tokens=can.max_output_tokens)
        options = self.refit(wire, request.settings, can, losses)
        if _NEW_LIMIT in wire:
            wire.pop("max_tokens", None)
            wire[_NEW_LIMIT] = options.max_tokens
        if not can.verbosity:
            losses.note("setting", "verbosity left out", wire.pop("verbosity", None) is not None)
        if "reasoning_effort" in wire and can.family:
            put(wire, "reasoning_effort", options.effort)
        if options.tool_choice == "auto":
            wire["tool_choice"] = "auto"
        _fit_to_vendor(wire, target, can, losses)

    def path(self, target: Target, stream: bool, given: str | None) -> str:
        is_old = given is not None and "/chat/completions" not in given
        return ("/completions" if is_old else "/chat/completions") + query_of(given)

    def writer(self, request: Request, reply_id: str) -> ChatWriter:
        return ChatWriter(
            reply_id, bool(as_dict(request.settings.get("stream_options")).get("include_usage"))
        )


def _fit_to_vendor(wire: Wire, target: Target, can: Abilities, losses: Losses) -> None:
    if target.vendor == "google":
        for entry in objects(wire.get("messages")):
            calls = objects(entry.get("tool_calls"))
            if calls and not _signature(calls[0]):
                losses.note("placeholder-signature", "on a tool call that the model did not sign")
                put(calls[0], "extra_content.google.thought_signature", PLACEHOLDER_SIGNATURE)
    if can.family != "gpt" or not can.efforts:
        return
    if "max_tokens" in wire:
        losses.note("token-limit", f"renamed to {_NEW_LIMIT}")
        wire[_NEW_LIMIT] = wire.pop("max_tokens")
    needs_none = target.vendor == "openai" and can.version >= (5, 4) and wire.get("tools")
    if needs_none and wire.get("reasoning_effort") != "none":
        losses.note("effort", "reasoning is off, as this model takes tools with it only in Responses")
        wire["reasoning_effort"] = "none"


def _signature(call: Any) -> Any:
    return as_dict(as_dict(call.get("extra_content")).get("google")).get("thought_signature")


def _detail_seals(details: Any) -> list[Any]:
    return [detail.get(name) for detail in objects(details) for name in ("signature", "data")]


def _entries(message: Message) -> Iterator[Wire]:
    for result in (block for block in message.blocks if isinstance(block, ToolResult)):
        yield {"role": "tool", "tool_call_id": result.call_id, "content": result.text}
    shown = [block for block in message.blocks if isinstance(block, Text | Image)]
    # A string is the one form that every compatible server takes.
    texts = [block.text for block in shown if isinstance(block, Text)]
    content = "\n\n".join(texts) if len(texts) == len(shown) else [_part(block) for block in shown]
    if message.role != "assistant":
        if content:
            yield {"role": message.role, "content": content}
        return
    calls = [
        spell_call(c) | present(extra_content=c.extra.get("extra_content")) for c in calls_in(message.blocks)
    ]
    entry: Wire = {"role": "assistant", "content": content or (None if calls else "")}
    put(entry, "tool_calls", calls or None)
    for block in message.blocks:
        match block:
            case Reasoning(extra={"field": str(name)}):
                entry[name] = block.text
            case Reasoning():
                put(entry, DETAILS, block.extra.get(DETAILS))
    yield entry


def _part(block: Text | Image) -> Wire:
    if isinstance(block, Text):
        return {"type": "text", "text": block.text}
    if block.media_type == PDF:
        return {"type": "file", "file": {"filename": "document.pdf", "file_data": url_of(block)}}
    return {"type": "image_url", "image_url": {"url": url_of(block)}}
