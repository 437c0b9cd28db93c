"""What one Claude model takes and another refuses, changed in place in a request."""

from typing import Any, NamedTuple

from orca_runner.dialects.abilities import BUDGETS, USUAL_EFFORTS, Abilities
from orca_runner.dialects.history import reminder
from orca_runner.dialects.losses import Losses
from orca_runner.dialects.options import Options
from orca_runner.dialects.wire import Wire, as_count, as_dict, as_list, as_text, objects, pull, put

# The first versions that take these.
SYSTEM_ENTRIES = (4, 8)
_ENTRY_EXTRAS = (5, 5)
_FLAGS = {
    "context-1m": (4, 6),
    "effort": (4, 6),
    "fast-mode": (4, 6),
    "mid-conversation": _ENTRY_EXTRAS,
    "per-turn-control": _ENTRY_EXTRAS,
}
_LEAST_BUDGET = BUDGETS["minimal"]


class ToolChange(NamedTuple):
    name: str
    available: bool
    definition: Wire | None = None

    @property
    def notice(self) -> str:
        return f"The tool {self.name} is {'now' if self.available else 'no longer'} available."


def tool_change(block: Any) -> ToolChange | None:
    match block:
        case {"type": "tool_reference", "tool_name": str(name)}:
            return ToolChange(name, True)
        case {"type": "tool_addition", "tool": {"definition": {"name": str(name)} as definition}}:
            return ToolChange(name, True, dict(definition))
        case {"type": "tool_addition" | "tool_removal" as kind, "tool": {"name": str(name)}}:
            return ToolChange(name, kind == "tool_addition")
    return None


def is_thinking(block: Wire) -> bool:
    return block.get("type") in ("thinking", "redacted_thinking")


def clears_thinking(edit: Wire) -> bool:
    return as_text(edit.get("type")).startswith("clear_thinking")


def fit_flags(flags: list[str], can: Abilities, losses: Losses) -> list[str]:
    """Of a model that is no Claude, it is only known that it lacks Claude's long context."""
    lacking = tuple(
        name
        for name, since in _FLAGS.items()
        if (can.version < since if can.family == "claude" else name == "context-1m")
    )
    for flag in flags:
        losses.note("beta-flag", f"{flag} left out", flag.startswith(lacking))
    return [flag for flag in flags if not flag.startswith(lacking)]


def put_effort(wire: Wire, effort: str | None, can: Abilities) -> None:
    thinking: Wire | None = None
    if effort == "none":
        thinking = {"type": "disabled"}
    elif effort and can.budgeted:
        thinking = {"type": "enabled", "budget_tokens": BUDGETS[effort]}
    elif effort:
        thinking = {"type": "adaptive"}
    put(wire, "thinking", thinking)
    put(wire, "output_config.effort", None if can.budgeted or effort == "none" else effort)


def fit_to_claude(wire: Wire, options: Options, can: Abilities, losses: Losses) -> None:
    """`options` are the request's own, fitted."""
    if can.version < _ENTRY_EXTRAS and isinstance(wire.get("messages"), list):
        wire["messages"] = [entry for entry in wire["messages"] if _fit_entry(entry, wire, can, losses)]
    if can.version < _FLAGS["fast-mode"] and wire.pop("speed", None):
        losses.note("setting", "speed left out")
    if options.tool_choice == "auto" and (choice := as_dict(wire.get("tool_choice"))):
        choice["type"] = "auto"
        choice.pop("name", None)
    thinking = as_dict(wire.get("thinking"))
    taken = {
        "disabled": "none" in can.efforts,
        "enabled": bool(can.efforts) and can.version < (4, 7),
        # One model's own word for `disabled`.
        "between_tools": False,
    }
    if thinking and not taken.get(as_text(thinking.get("type")), bool(can.efforts) and not can.budgeted):
        put_effort(wire, options.effort, can)
        if fitted := as_dict(wire.get("thinking")):
            put(fitted, "display", thinking.get("display") if fitted["type"] != "disabled" else None)
        losses.note(
            "effort", f"thinking of the type {thinking.get('type')} became {fitted.get('type', 'off')}"
        )
    elif (effort := as_dict(wire.get("output_config")).get("effort")) is not None:
        if can.budgeted or not can.efforts:
            losses.note("effort", "the level left out, as the model takes none")
            put(wire, "output_config.effort", None)
        elif options.effort == "none" and effort not in USUAL_EFFORTS:
            losses.note("effort", f"{effort} became high, as thinking is off")
            put(wire, "output_config.effort", "high")
        elif effort not in can.efforts:
            put(wire, "output_config.effort", options.effort)
    settle_thinking(wire, losses)
    settle_sampling(wire, losses)


def settle_thinking(wire: Wire, losses: Losses) -> None:
    """Keeps a thinking budget to the API's conditions, and takes out what depends on thinking that is off."""
    thinking, limit = as_dict(wire.get("thinking")), as_count(wire.get("max_tokens")) or 0
    if (budget := as_count(thinking.get("budget_tokens"))) is not None:
        reason = None
        if limit <= _LEAST_BUDGET:
            reason = "the token limit leaves no room for it"
        elif as_dict(wire.get("tool_choice")).get("type") in ("any", "tool"):
            reason = "a tool call is forced"
        elif _began_without_thinking(wire):
            reason = "this model cannot start to think in the middle of a turn"
        elif budget >= limit:
            thinking["budget_tokens"] = max(_LEAST_BUDGET, limit // 2)
            losses.note("effort", f"the thinking budget lowered from {budget} to {thinking['budget_tokens']}")
        if reason:
            losses.note("effort", f"thinking is off, as {reason}")
            del wire["thinking"]
    edits = objects(as_dict(wire.get("context_management")).get("edits"))
    if not _thinks(wire) and thinking and any(map(clears_thinking, edits)):
        put(wire, "context_management.edits", [edit for edit in edits if not clears_thinking(edit)] or None)


def settle_sampling(wire: Wire, losses: Losses) -> None:
    temperature = wire.get("temperature")
    if _thinks(wire):
        refused = ["top_p", "top_k", *(["temperature"] if temperature != 1 else [])]
    else:
        refused = ["top_p"] if temperature is not None else []
    for name in refused:
        losses.note("setting", f"{name} left out", wire.pop(name, None) is not None)
    if isinstance(temperature, int | float) and temperature > 1 and "temperature" in wire:
        losses.note("setting", f"temperature lowered from {temperature} to 1")
        wire["temperature"] = 1


def _thinks(wire: Wire) -> bool:
    return as_dict(wire.get("thinking")).get("type") not in (None, "disabled")


def _began_without_thinking(wire: Wire) -> bool:
    """Whether the request goes on with a round of tool calls that did not open with thinking."""
    first = None
    for entry in objects(wire.get("messages")):
        blocks = objects(entry.get("content"))
        if entry.get("role") == "assistant":
            calls = any(block.get("type") == "tool_use" for block in blocks)
            first = (first or blocks[0]) if calls else None
    return first is not None and not is_thinking(first)


def _fit_entry(entry: Any, wire: Wire, can: Abilities, losses: Losses) -> bool:
    """Whether anything is left of it."""
    if as_dict(entry).get("role") != "system":
        return True
    for name in [name for name in entry if name not in ("role", "content")]:
        losses.note("setting", f"{name} of a system entry left out")
        del entry[name]
    content = entry.get("content") or []
    blocks = [{"type": "text", "text": content}] if isinstance(content, str) else objects(content)
    for block in blocks:
        if change := tool_change(block):
            losses.note("deferred-tool", "a change of tools made in the list of tools")
            _change_tools(wire, change)
            del block["tool" if "tool" in block else "tool_name"]
            block.update(type="text", text=change.notice)
    if can.version < SYSTEM_ENTRIES and blocks:
        losses.note("system-entry", "sent as the user's text")
        texts = [{**block, "text": reminder(as_text(block.get("text")))} for block in blocks]
        entry.update(role="user", content=texts)
    return bool(blocks)


def _change_tools(wire: Wire, change: ToolChange) -> None:
    tools = as_list(wire.get("tools"))
    named = [tool for tool in objects(tools) if tool.get("name") == change.name]
    for tool in named:
        pull(tool, "defer_loading", bool)
    if not change.available or change.definition:
        tools = [tool for tool in tools if tool not in named]
    put(wire, "tools", [*tools, *filter(None, [change.definition])] or None)
