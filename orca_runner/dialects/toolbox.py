"""The agent's tools as the target can take them: their names, schemas and inputs, there and back."""

import hashlib
import re

from orca_runner.dialects.abilities import Abilities
from orca_runner.dialects.conversation import Tool, ToolCall
from orca_runner.dialects.losses import Losses, Untranslatable
from orca_runner.dialects.schemas import fit_schema
from orca_runner.dialects.wire import as_dict, spell

# The one property of a wrapped free-text tool.
WRAPPER = "input"
_UNPARSED = "unparsed_arguments"
_TOOL_EXTRAS = ("strict", "input_examples", "output_schema", "response", "responseJsonSchema")
# The provider holds the definitions of these, but it is the agent that runs them.
_RUN_BY_AGENT = re.compile(r"bash|text_editor|computer|browser|memory|wait|(?:local_)?shell|apply_patch")


class Toolbox:
    """For one request and its reply."""

    def __init__(self, tools: tuple[Tool, ...], name_pattern: str, can: Abilities, losses: Losses) -> None:
        self._pattern, self._can, self._losses = name_pattern, can, losses
        self._agents: dict[str, Tool] = {}
        for tool in tools:
            if tool.kind != "builtin":
                self._agents[self.name(tool.name)] = tool
            elif _RUN_BY_AGENT.match(str(tool.extra.get("type", tool.name))):
                raise Untranslatable(f"the agent runs the tool {tool.name}, which only its provider defines")
            else:
                losses.note("hosted-tool", f"{tool.name} left out")
        if tools and not self._agents:
            raise Untranslatable(f"the request is only for {tools[0].name}, which its provider hosts")
        self.offered = tuple(self._offer(name, tool) for name, tool in self._agents.items())

    def name(self, name: str) -> str:
        if re.fullmatch(self._pattern, name, re.ASCII):
            return name
        stem = re.sub(r"^(?![A-Za-z])|[^A-Za-z0-9_-]", "_", name)[:55]
        return f"{stem}_{digest(name)[:8]}"

    def agents_tool(self, name: str) -> Tool:
        """A name that the model made up stays, for the agent to refuse."""
        return self._agents.get(name) or Tool(name)

    def call(self, call: ToolCall) -> ToolCall:
        """A call of the history, for the target."""
        if call.free_text and not self._can.free_text_tools:
            return ToolCall(call.id, self.name(call.name), {WRAPPER: call.input})
        return ToolCall(call.id, self.name(call.name), call.input, call.free_text, call.arguments)

    def _offer(self, name: str, tool: Tool) -> Tool:
        if name != tool.name:
            self._losses.note("tool-name", f"{tool.name} is offered as {name}")
        for field in _TOOL_EXTRAS:
            self._losses.note("tool-schema", f"{field} left out", bool(tool.extra.get(field)))
        if tool.kind == "function":
            schema, loosened = fit_schema(tool.schema)
            self._losses.note("tool-schema", f"the alternatives of {tool.name} merged", loosened)
            return Tool(name, tool.description, schema)
        if self._can.free_text_tools:
            return Tool(name, tool.description, tool.schema, "free_text")
        self._losses.note("free-text-tool", f"{tool.name} wrapped in JSON")
        about = "The tool's whole input, as plain text."
        if grammar := as_dict(tool.schema):
            about += f" It must follow this {grammar.get('syntax')} grammar:\n{grammar.get('definition')}"
        properties = {WRAPPER: {"type": "string", "description": about}}
        return Tool(
            name, tool.description, {"type": "object", "properties": properties, "required": [WRAPPER]}
        )


def arguments_of(call: ToolCall) -> str:
    return call.arguments or spell(call.input)


def object_of(call: ToolCall, losses: Losses) -> dict[str, object]:
    """Its input, for an API that takes only an object."""
    if isinstance(call.input, dict):
        return call.input
    losses.note("broken-arguments", f"those of {call.name} are no JSON object, and are passed as {_UNPARSED}")
    return {_UNPARSED: arguments_of(call)}


def free_id(wanted: str, pattern: str, taken: set[str]) -> str:
    """`wanted` if it is valid and not yet taken, else an id that follows from it. Adds it to `taken`."""
    found, attempt = wanted, 0
    while found in taken or not re.fullmatch(pattern, found, re.ASCII):
        found, attempt = f"call_{digest(f'{wanted} {attempt}')}", attempt + 1
    taken.add(found)
    return found


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:24]
