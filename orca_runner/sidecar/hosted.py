"""Tools that a provider runs itself, and that would carry data out past the egress policy. No I/O."""

import json
import re
from typing import Any

import msgspec

from orca_runner.dialects.wire import NOT_JSON, as_dict, as_list

# Anthropic and the Responses API give a tool a type; Gemini, a key of its own.
_TYPES = re.compile(r"(web_search|web_fetch|x_search|browser_search|mcp)(_.*)?|openrouter:web_.*")
_KEYS = re.compile(r"(?!file).*search(_?retrieval)?|url_?context|google_?maps|mcp_?servers", re.IGNORECASE)
_FIELDS = ("mcp_servers", "web_search_options", "search_parameters")


class _Outline(msgspec.Struct):
    """All else is skipped unread, which is most of a request."""

    tools: Any = None
    mcp_servers: Any = None
    web_search_options: Any = None
    search_parameters: Any = None
    plugins: Any = None


def without_hosted_tools(body: bytes) -> tuple[bytes, list[str]] | None:
    """The request without them, and their names. None if it has none."""
    try:
        outline = msgspec.json.decode(body, type=_Outline)
        fields = (getattr(outline, name) for name in (*_FIELDS, "plugins"))
        if not any(map(_hosted_in, as_list(outline.tools))) and all(each is None for each in fields):
            return None
    except NOT_JSON:
        # A laxer parser may read it, as the provider's may.
        pass
    try:
        request = json.loads(body)
    except ValueError, RecursionError:
        return None
    if not isinstance(request, dict):
        return None
    names = [name for name in _FIELDS if request.pop(name, None) is not None]
    plugins = as_list(request.get("plugins"))
    if len(others := [each for each in plugins if as_dict(each).get("id") != "web"]) < len(plugins):
        request["plugins"] = others
        names.append("plugins.web")
    kept = []
    for tool in as_list(request.get("tools")):
        hosted = _hosted_in(tool)
        names += hosted
        if not hosted:
            kept.append(tool)
        elif "type" not in tool and (
            rest := {key: value for key, value in tool.items() if key not in hosted}
        ):
            kept.append(rest)
    if not names:
        return None
    choice = request.get("tool_choice")
    offered = [tool.get("name") for tool in kept if isinstance(tool, dict)]
    if (
        not kept
        or _hosted_in(choice)
        or (isinstance(choice, dict) and choice.get("name", None) not in (None, *offered))
    ):
        request.pop("tool_choice", None)
    if kept:
        request["tools"] = kept
    else:
        request.pop("tools", None)
    return json.dumps(request).encode(), names


def _hosted_in(tool: object) -> list[str]:
    if not isinstance(tool, dict):
        return []
    if "type" in tool:
        # A provider's container has no network unless its policy gives it one.
        container = as_dict(tool.get("environment") or tool.get("container"))
        connected = as_dict(container.get("network_policy")).get("type") == "allowlist"
        return [kind] if _TYPES.fullmatch(kind := str(tool["type"])) or connected else []
    return [key for key in tool if _KEYS.fullmatch(key)]
