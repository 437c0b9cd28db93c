"""What the requests of OpenAI's two formats share."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from orca_runner.dialects.abilities import USUAL_EFFORTS, Abilities
from orca_runner.dialects.bridge import Bridge, Conversation
from orca_runner.dialects.conversation import Block, Image, Message, Opaque, Text, Tool
from orca_runner.dialects.losses import Losses
from orca_runner.dialects.options import Options
from orca_runner.dialects.target import Target
from orca_runner.dialects.wire import Wire, as_dict, as_text, image_at, present

CHOICES = {"auto": "auto", "none": "none", "any": "required"}


class OpenAIBridge(Bridge):
    def abilities(self, target: Target) -> Abilities:
        can = super().abilities(target)
        if can.family != "gpt":
            # Gateways turn these three into each vendor's own settings.
            can = replace(can, efforts=USUAL_EFFORTS if can.efforts else ())
        # The chat templates of many other servers refuse a system entry that is not the first.
        return replace(can, system_entries="anywhere" if target.vendor == "openai" else None)

    def headers(self, target: Target, given: Mapping[str, str], losses: Losses) -> dict[str, str]:
        return super().headers(target, given, losses) | present(**{"openai-beta": given.get("openai-beta")})


def with_tool_choice(options: Options, rest: Wire) -> Options:
    """A choice that has no equal elsewhere stays in `rest`."""
    choice = rest.get("tool_choice")
    named = as_dict(choice)
    name = as_text((as_dict(named.get("function") or named.get("custom")) or named).get("name"))
    kind: Any = "any" if name else next((ours for ours, theirs in CHOICES.items() if theirs == choice), None)
    if kind:
        del rest["tool_choice"]
    return replace(options, tool_choice=kind, tool_name=name or None)


def output_schema(form: Any) -> Wire | None:
    match form:
        case {"json_schema": {"schema": dict(schema)}} | {"schema": dict(schema)}:
            return schema
        case {"type": "json_object"}:
            return {}
    return None


def asking_for_json(conversation: Conversation, losses: Losses) -> list[Message]:
    """Its messages. JSON without a schema is refused unless one has the word; `instructions` do not count."""
    messages = list(conversation.messages)
    said = (b.text for m in messages if m.role == "user" for b in m.blocks if isinstance(b, Text))
    if conversation.options.output_schema == {} and not any("json" in text.lower() for text in said):
        losses.note("setting", "JSON output asked for in words as well")
        first = next(number for number, message in enumerate(messages) if message.role == "user")
        messages[first] = Message("user", (*messages[first].blocks, Text("Answer in JSON.")))
    return messages


def plain_tool(tool: Tool, extra: Mapping[str, Any]) -> Tool:
    """`extra` holds the fields that stand beside the tool's name."""
    form = as_dict(extra.get("format"))
    grammar = as_dict(form.get("grammar")) or form
    if tool.kind == "free_text" and "definition" in grammar:
        tool = replace(tool, schema={"syntax": grammar.get("syntax"), "definition": grammar["definition"]})
    return replace(tool, extra={**tool.extra, **extra})


def plain_block(block: Block) -> Block:
    match block:
        case Opaque({"file_data": str(url)} | {"file": {"file_data": str(url)}}):
            inline = image_at(url, {})
            return inline if inline.media_type else block
    return block


def url_of(image: Image) -> str:
    return f"data:{image.media_type};base64,{image.source}" if image.media_type else image.source
