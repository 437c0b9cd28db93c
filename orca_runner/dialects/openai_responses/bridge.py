"""Responses requests, read from an agent and written for a model."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import groupby
from typing import Any, ClassVar

from orca_runner.dialects.abilities import Abilities, same_model
from orca_runner.dialects.bridge import Conversation, Ownership, query_of
from orca_runner.dialects.conversation import (
    PDF,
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
from orca_runner.dialects.openai_common import tool_from
from orca_runner.dialects.openai_responses.store import ResponseStore
from orca_runner.dialects.openai_responses.writer import ResponsesWriter, spell_call, text_part
from orca_runner.dialects.options import Options, drop_unsafe_limit
from orca_runner.dialects.target import Target
from orca_runner.dialects.turns import calls_in
from orca_runner.dialects.wire import Wire, as_dict, as_list, as_text, present, pull, put

_ENCRYPTED = "reasoning.encrypted_content"
_LEAST_LIMIT = 16
# Each stands for content that only the provider can read.
_HELD_BY_PROVIDER = ("conversation", "prompt", "background")


class ResponsesBridge(OpenAIBridge):
    fields: ClassVar = {
        "max_tokens": "max_output_tokens",
        "temperature": "temperature",
        "top_p": "top_p",
        "parallel_calls": "parallel_tool_calls",
    }
    call_id = r"[\w-]{1,64}"

    def __init__(self) -> None:
        self._store = ResponseStore()

    def abilities(self, target: Target) -> Abilities:
        can = super().abilities(target)
        free_text = can.family == "gpt" and can.version >= (5, 0)
        return replace(can, free_text_tools=free_text, images_in_results=target.vendor == "openai")

    def remember(self, request: bytes, reply: bytes) -> None:
        self._store.remember(request, reply)

    def complete(self, wire: Wire, losses: Losses) -> None:
        self._store.rebuild(wire, losses)

    def offers_tools(self, request: Request) -> bool:
        return any(_tools(request))

    def can_pass(self, request: Request, target: Target) -> bool:
        can = self.abilities(target)
        lacks_free_text = (
            can.family and not can.free_text_tools and not same_model(request.model, target.model)
        )
        return not (lacks_free_text and any(tool.kind == "free_text" for _, tool in _tools(request)))

    def seals(self, block: Block) -> Iterable[Any]:
        if isinstance(block, Opaque):
            return ()
        call_id = block.id if isinstance(block, ToolCall) else None
        return (*super().seals(block), call_id, as_dict(block.extra.get("item")).get("id"))

    def _read_options(self, rest: Wire, plain: Options) -> Options:
        return replace(
            with_tool_choice(plain, rest),
            effort=pull(rest, "reasoning.effort", str),
            shows_reasoning=pull(rest, "reasoning.summary", str) is not None,
            output_schema=output_schema(pull(rest, "text.format", dict)),
        )

    def read(self, request: Request, losses: Losses) -> Conversation:
        if held := next((name for name in _HELD_BY_PROVIDER if request.settings.get(name)), None):
            raise Untranslatable(f"the request uses `{held}`, which needs the provider's own storage")
        messages = tuple(
            replace(message, blocks=tuple(part for block in message.blocks for part in _reworded(block)))
            for message in filter(None, (request.system, *request.messages))
        )
        tools = tuple(replace(tool, name=_full_name(space, tool.name)) for space, tool in _tools(request))
        losses.note(
            "deferred-tool", "offered like any other", sum(bool(t.extra.get("defer_loading")) for t in tools)
        )
        options = self.read_options(request.settings, losses)
        for block in (block for message in request.messages for block in message.blocks):
            match block:
                case Opaque({"type": "configuration_update", "reasoning": {"effort": str(effort)}}):
                    options = replace(options, effort=effort)
        return Conversation(messages, tools, options)

    def write(self, conversation: Conversation, target: Target, stream: bool, losses: Losses) -> Wire:
        can, messages = self.abilities(target), asking_for_json(conversation, losses)
        options = drop_unsafe_limit(conversation.options, can, losses)
        if options.max_tokens is not None and options.max_tokens < _LEAST_LIMIT:
            losses.note("token-limit", f"raised from {options.max_tokens} to {_LEAST_LIMIT}")
            options = replace(options, max_tokens=_LEAST_LIMIT)
        wire: Wire = {"model": target.model, "store": False}
        if messages[0].role == "system":
            wire["instructions"] = "\n\n".join(b.text for b in messages.pop(0).blocks if isinstance(b, Text))
        free_text = {call.id for message in messages for call in calls_in(message.blocks) if call.free_text}
        wire["input"] = [item for message in messages for item in _items(message, free_text)]
        put(wire, "tools", [_tool(tool) for tool in conversation.tools] or None)
        if options.tool_name:
            kind = next(tool["type"] for tool in wire["tools"] if tool["name"] == options.tool_name)
            wire["tool_choice"] = {"type": kind, "name": options.tool_name}
        elif options.tool_choice:
            wire["tool_choice"] = CHOICES[options.tool_choice]
        if options.output_schema:
            form = {"type": "json_schema", "name": "reply", "schema": options.output_schema, "strict": False}
            put(wire, "text.format", form)
        elif options.output_schema is not None:
            put(wire, "text.format", {"type": "json_object"})
        self.write_options(wire, options, losses)
        put(wire, "reasoning.effort", options.effort)
        if options.shows_reasoning and options.effort not in (None, "none"):
            put(wire, "reasoning.summary", "auto")
        if can.efforts or can.family is None:
            wire["include"] = [_ENCRYPTED]
        put(wire, "stream", stream or None)
        return wire

    def drop_foreign_reasoning(self, wire: Wire, own: Ownership, losses: Losses) -> None:
        if not isinstance(wire.get("input"), list):
            return
        kept = []
        for item in wire["input"]:
            fields = as_dict(item)
            kind = as_text(fields.get("type"))
            from_model = kind in ("reasoning", "function_call", "custom_tool_call")
            if (from_model or fields.get("role") == "assistant") and not own(
                fields.get("encrypted_content"), fields.get("id"), fields.get("call_id")
            ):
                if kind == "reasoning":
                    losses.note("foreign-reasoning", "left out")
                    continue
                # By its id, the API would look for the reasoning that went with the item.
                fields.pop("id", None)
            kept.append(item)
        wire["input"] = kept

    def retarget(self, wire: Wire, request: Request, target: Target, losses: Losses) -> None:
        wire["model"], can = target.model, self.abilities(target)
        if same_model(request.model, target.model):
            can = Abilities(max_output_tokens=can.max_output_tokens)
        options = self.refit(wire, request.settings, can, losses)
        if options.tool_choice == "auto":
            wire["tool_choice"] = "auto"
        if not can.verbosity:
            losses.note("setting", "text.verbosity left out", pull(wire, "text.verbosity", str) is not None)
        if can.efforts:
            put(wire, "reasoning.effort", options.effort)
            included = as_list(wire.get("include"))
            if wire.get("store") is False and _ENCRYPTED not in included:
                # Otherwise the agent would send back reasoning by an id that the API has not kept.
                wire["include"] = [*included, _ENCRYPTED]
        elif can.family:
            losses.note("setting", "reasoning left out", wire.pop("reasoning", None) is not None)
            put(
                wire, "include", [name for name in as_list(wire.get("include")) if name != _ENCRYPTED] or None
            )

    def path(self, target: Target, stream: bool, given: str | None) -> str:
        return "/responses" + query_of(given)

    def writer(self, request: Request, reply_id: str) -> ResponsesWriter:
        spaced = {
            _full_name(space, tool.name): (space, tool.name) for space, tool in _tools(request) if space
        }
        return ResponsesWriter(reply_id, spaced)


def _full_name(space: Any, name: str) -> str:
    return f"{space}__{name}" if space and space != "functions" else name


def _tools(request: Request) -> Iterator[tuple[str, Tool]]:
    """Each with its namespace, those that the history brings included."""
    tools = list(request.tools)
    for block in (block for message in request.messages for block in message.blocks):
        match block:
            case Opaque({"type": "additional_tools" | "tool_search_output", "tools": list(more)}):
                tools += map(tool_from, more)
    for tool in tools:
        if tool.kind == "builtin" and tool.name == "namespace":
            for inner in map(tool_from, as_list(tool.extra.get("tools"))):
                yield as_text(tool.extra.get("name")), plain_tool(inner, inner.extra)
        else:
            yield "", plain_tool(tool, tool.extra)


def _reworded(block: Block) -> Iterator[Block]:
    match block:
        case Opaque({"type": "additional_tools"}):
            return
        case Opaque({"type": "configuration_update", "reasoning": _, **rest}) if not rest:
            return
        case Opaque({"type": "compaction"}):
            raise Untranslatable("the history was compacted into a form that only its provider can read")
        case ToolCall():
            yield replace(block, name=_full_name(block.extra.get("namespace"), block.name))
        case ToolResult():
            yield replace(block, content=tuple(map(plain_block, block.content)))
        case _:
            yield plain_block(block)


def _tool(tool: Tool) -> Wire:
    if tool.kind == "free_text":
        form = tool.schema and {"type": "grammar", **tool.schema}
        return present(type="custom", name=tool.name, description=tool.description, format=form)
    # Left to itself, the API would make every optional property a required one.
    return present(
        type="function", name=tool.name, description=tool.description, parameters=tool.schema, strict=False
    )


def _items(message: Message, free_text: set[str]) -> Iterator[Wire]:
    if message.role == "assistant":
        yield from _model_items(message.blocks)
        return
    for result in (block for block in message.blocks if isinstance(block, ToolResult)):
        kind = "custom_tool_call_output" if result.call_id in free_text else "function_call_output"
        only_text = all(isinstance(block, Text) for block in result.content)
        output = result.text if only_text else _parts(result.content)
        yield {"type": kind, "call_id": result.call_id, "output": output}
    if content := _parts(message.blocks):
        yield {
            "type": "message",
            "role": "user" if message.role == "user" else "developer",
            "content": content,
        }


def _model_items(blocks: tuple[Block, ...]) -> Iterator[Wire]:
    said = [block for block in blocks if isinstance(block, Text | Reasoning | ToolCall)]
    # The API refuses reasoning that nothing follows.
    while said and isinstance(said[-1], Reasoning):
        said.pop()
    for (is_text, item), run in groupby(said, lambda b: (isinstance(b, Text), as_dict(b.extra.get("item")))):
        if is_text:
            texts = [block.text for block in run if isinstance(block, Text)]
            content = [text_part(text) for text in texts] if "id" in item else "\n\n".join(texts)
            status = {"status": "completed"} if "id" in item else {}
            yield {"type": "message", "role": "assistant", **item, **status, "content": content}
            continue
        for block in run:
            if isinstance(block, ToolCall):
                yield item | spell_call(block)
            elif isinstance(block, Reasoning) and (block.signature or block.extra.get("content")):
                parts = {
                    "summary": as_list(block.extra.get("summary")),
                    "content": block.extra.get("content"),
                }
                yield item | present(type="reasoning", **parts, encrypted_content=block.signature)


def _parts(blocks: Iterable[Block]) -> list[Wire]:
    parts: list[Wire] = []
    for block in blocks:
        if isinstance(block, Text):
            parts.append({"type": "input_text", "text": block.text})
        elif isinstance(block, Image) and block.media_type == PDF:
            parts.append({"type": "input_file", "filename": "document.pdf", "file_data": url_of(block)})
        elif isinstance(block, Image):
            parts.append({"type": "input_image", "image_url": url_of(block), "detail": "auto"})
    return parts
