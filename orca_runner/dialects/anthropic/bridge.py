"""Anthropic's requests, read from an agent and written for a model."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, ClassVar

from orca_runner.dialects.abilities import Abilities, level_of, same_model
from orca_runner.dialects.anthropic import fitting, plain_part
from orca_runner.dialects.anthropic.writer import MessagesWriter
from orca_runner.dialects.bridge import Bridge, Conversation, Ownership, query_of
from orca_runner.dialects.conversation import (
    PDF,
    Block,
    Image,
    Opaque,
    Reasoning,
    Request,
    Text,
    Tool,
    ToolCall,
    ToolResult,
)
from orca_runner.dialects.losses import Losses, Untranslatable
from orca_runner.dialects.options import Options, fit_limit
from orca_runner.dialects.schemas import closed_schema
from orca_runner.dialects.target import Target
from orca_runner.dialects.toolbox import object_of
from orca_runner.dialects.wire import Wire, as_dict, as_list, as_text, objects, present, pull, put

_VERSION = "2023-06-01"
_BILLING_LINE = "x-anthropic-billing-header:"
_CACHED = {"type": "ephemeral"}
# The API requires a limit. This one is for a model whose cap is unknown.
_DEFAULT_LIMIT = 16384


class MessagesBridge(Bridge):
    fields: ClassVar = {
        "max_tokens": "max_tokens",
        "temperature": "temperature",
        "top_p": "top_p",
        "top_k": "top_k",
        "stop": "stop_sequences",
    }
    call_id = r"[\w-]{1,128}"
    tool_name = r"[\w-]{1,128}"

    def abilities(self, target: Target) -> Abilities:
        can = super().abilities(target)
        entries = can.family == "claude" and can.version >= fitting.SYSTEM_ENTRIES
        return replace(
            can,
            efforts=can.efforts if can.family == "claude" else (),
            stop_sequences=8191,
            system_entries="before_reply" if entries else None,
            images_in_results=True,
            error_flag=True,
        )

    def _read_options(self, rest: Wire, plain: Options) -> Options:
        thinking = as_dict(pull(rest, "thinking", dict))
        effort = pull(rest, "output_config.effort", str)
        match thinking:
            case {"type": "disabled" | "between_tools"}:
                effort = "none"
            case {"budget_tokens": int(budget)}:
                effort = effort or level_of(budget)
            case {"type": _}:
                effort = effort or "high"
        choice = as_dict(pull(rest, "tool_choice", dict))
        kinds: dict[str, Any] = {"auto": "auto", "none": "none", "any": "any", "tool": "any"}
        output = as_dict(pull(rest, "output_config.format", dict) or pull(rest, "output_format", dict))
        # This edit is about Claude's own thinking, which no other model is sent.
        edits = objects(as_dict(rest.get("context_management")).get("edits"))
        if all(fitting.clears_thinking(edit) for edit in edits):
            rest.pop("context_management", None)
        return replace(
            plain,
            effort=effort,
            shows_reasoning=bool(thinking) and effort != "none" and thinking.get("display") != "omitted",
            tool_choice=kinds.get(as_text(choice.get("type"))),
            tool_name=as_text(choice.get("name")) or None,
            parallel_calls=False if choice.get("disable_parallel_tool_use") else None,
            output_schema=as_dict(output.get("schema")) if output else None,
        )

    def read(self, request: Request, losses: Losses) -> Conversation:
        if as_dict(request.settings.get("thread")).get("previous_message_id"):
            raise Untranslatable("the request continues a `thread`, which needs the provider's own storage")
        if request.settings.get("compaction"):
            raise Untranslatable("the request asks for a `compaction` block, which only its provider makes")
        options = self.read_options(request.settings, losses)
        # By name: whether the history has made a tool available, or withdrawn it.
        changes: dict[str, bool] = {}
        tools = list(request.tools)
        messages = []
        for message in filter(None, (request.system, *request.messages)):
            blocks = tuple(part for b in message.blocks for part in _reworded(b, changes, tools))
            messages.append(replace(message, blocks=blocks))
            effort = as_dict(message.extra.get("output_config")).get("effort")
            if isinstance(effort, str) and options.effort != "none":
                options = replace(options, effort=effort)
        hosted_search = any("tool_search" in str(tool.extra.get("type")) for tool in tools)
        offered = []
        for tool in tools:
            deferred = bool(tool.extra.get("defer_loading"))
            if changes.get(tool.name, hosted_search or not deferred):
                losses.note("deferred-tool", "offered like any other", deferred)
                offered.append(tool)
        return Conversation(tuple(messages), tuple(offered), options)

    def write(self, conversation: Conversation, target: Target, stream: bool, losses: Losses) -> Wire:
        options, can = conversation.options, self.abilities(target)
        entries: list[Wire] = [
            {"role": message.role, "content": [b for block in message.blocks for b in _block(block, losses)]}
            for message in conversation.messages
        ]
        entries = [entry for entry in entries if entry["content"]]
        system = entries.pop(0)["content"] if entries[0]["role"] == "system" else None
        tools = [
            present(name=tool.name, description=tool.description, input_schema=tool.schema)
            for tool in conversation.tools
        ]
        # Other APIs cache by themselves. Without markers, Claude would cost many times as much.
        for blocks in filter(None, (system or tools, entries[-1]["content"])):
            blocks[-1]["cache_control"] = _CACHED
        wire = present(model=target.model, system=system, messages=entries, tools=tools or None)
        limit = options.max_tokens or can.max_output_tokens or _DEFAULT_LIMIT
        stop = [text for text in options.stop or () if text.strip()]
        losses.note("setting", "a blank stop sequence left out", len(options.stop or ()) - len(stop))
        self.write_options(wire, replace(options, max_tokens=limit, stop=stop or None), losses)
        put(wire, "stream", stream or None)
        put(wire, "tool_choice", _tool_choice(options))
        if options.output_schema:
            schema = closed_schema(options.output_schema)
            losses.note(
                "setting",
                "the output schema closed and its limits put in words",
                schema != options.output_schema,
            )
            put(wire, "output_config.format", {"type": "json_schema", "schema": schema})
        elif options.output_schema is not None:
            losses.note("setting", "JSON output without a schema left out")
        fitting.put_effort(wire, options.effort, can)
        if options.shows_reasoning and as_dict(wire.get("thinking")).get("type") == "adaptive":
            wire["thinking"]["display"] = "summarized"
        fitting.settle_thinking(wire, losses)
        fitting.settle_sampling(wire, losses)
        return wire

    def drop_foreign_reasoning(self, wire: Wire, own: Ownership, losses: Losses) -> None:
        for entry in objects(wire.get("messages")):
            foreign = [
                block
                for block in objects(entry.get("content"))
                if fitting.is_thinking(block)
                and not own(block.get("signature"), block.get("data"), block.get("thinking"))
            ]
            if foreign:
                losses.note("foreign-reasoning", "left out", len(foreign))
                entry["content"] = [block for block in entry["content"] if block not in foreign]
                if not entry["content"]:
                    wire["messages"] = [other for other in wire["messages"] if other is not entry]

    def retarget(self, wire: Wire, request: Request, target: Target, losses: Losses) -> None:
        wire["model"], can = target.model, self.abilities(target)
        is_same = same_model(request.model, target.model)
        if is_same or can.family != "claude":
            asked = Options(max_tokens=pull(dict(wire), "max_tokens", int))
            put(wire, "max_tokens", fit_limit(asked, can, losses).max_tokens)
        else:
            options = self.refit(wire, request.settings, can, losses)
            fitting.fit_to_claude(wire, options, can, losses)
        # The agent knows best what its own model takes, unless we have changed the request.
        if not is_same or losses.all():
            fitting.settle_thinking(wire, losses)

    def path(self, target: Target, stream: bool, given: str | None) -> str:
        return "/messages" + query_of(given)

    def headers(self, target: Target, given: Mapping[str, str], losses: Losses) -> dict[str, str]:
        flags = [flag.strip() for flag in given.get("anthropic-beta", "").split(",") if flag.strip()]
        kept = fitting.fit_flags(flags, self.abilities(target), losses)
        return {
            **super().headers(target, given, losses),
            "anthropic-version": given.get("anthropic-version", _VERSION),
            **({"anthropic-beta": ",".join(kept)} if kept else {}),
        }

    def writer(self, request: Request, reply_id: str) -> MessagesWriter:
        return MessagesWriter(reply_id, objects(request.settings.get("safeguards")))


def _reworded(block: Block, changes: dict[str, bool], tools: list[Tool]) -> Iterator[Block]:
    match block:
        case Text() if block.text.startswith(_BILLING_LINE) and "\n" not in block.text.strip():
            # For Anthropic's accounts. It changes with each request, and would defeat every cache.
            return
        case ToolResult():
            content = (part for inner in block.content for part in _reworded(inner, changes, tools))
            yield replace(block, content=tuple(content))
        case Opaque({"type": "document", "source": {"media_type": "application/pdf", "data": str(data)}}):
            yield Image(data, PDF)
        case Opaque({"type": "document", "source": {"data": str(text)} | {"content": str(text)}}):
            yield Text(text)
        case Opaque({"type": "document", "source": {"content": list(parts)}}):
            yield from map(plain_part, parts)
        case Opaque({"type": "search_result", "title": title, "source": source, "content": list(parts)}):
            yield from (Text(f"{title} ({source})"), *map(plain_part, parts))
        case Opaque({"type": "compaction"} as summary):
            # It stands for the history before it, which the agent need not send again.
            yield Text(as_text(summary.get("content")))
            for each in as_list(summary.get("tool_changes")):
                yield from _reworded(Opaque(each), changes, tools)
        case Opaque(value) if change := fitting.tool_change(value):
            changes[change.name] = change.available
            if about := change.definition:
                tools.append(Tool(change.name, as_text(about.get("description")), about.get("input_schema")))
            yield Text(change.notice)
        case _:
            yield block


def _block(block: Block, losses: Losses) -> Iterator[Wire]:
    match block:
        case Text() if block.text.strip():
            yield {"type": "text", "text": block.text}
        case Image(url, None):
            yield {"type": "image", "source": {"type": "url", "url": url}}
        case Image(data, media_type):
            source = {"type": "base64", "media_type": media_type, "data": data}
            yield {"type": "document" if media_type == PDF else "image", "source": source}
        case Reasoning(extra={"type": "redacted_thinking"}):
            yield {"type": "redacted_thinking", "data": block.signature}
        case Reasoning():
            yield {"type": "thinking", "thinking": block.text, "signature": block.signature or ""}
        case ToolCall():
            yield {"type": "tool_use", "id": block.id, "name": block.name, "input": object_of(block, losses)}
        case ToolResult():
            content = [part for inner in block.content for part in _block(inner, losses)]
            # The API refuses an error that says nothing.
            said = content or ("The tool failed." if block.is_error else None)
            yield present(
                type="tool_result", tool_use_id=block.call_id, content=said, is_error=block.is_error or None
            )


def _tool_choice(options: Options) -> Wire | None:
    serial = options.parallel_calls is False and options.tool_choice != "none"
    if not (options.tool_choice or serial):
        return None
    kind = "tool" if options.tool_name else options.tool_choice or "auto"
    return present(type=kind, name=options.tool_name, disable_parallel_tool_use=serial or None)
