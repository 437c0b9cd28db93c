"""Anthropic's API as the strict origin speaks it: what it refuses, beside the scripted model's replies."""

import json
import re
from dataclasses import replace
from itertools import groupby

from orca_runner.scripted import messages
from orca_runner.scripted.script import count_tokens
from orca_runner.scripted.server import encode_event
from tests.support.origin_rules import (
    IMAGE_TYPES,
    Api,
    OpenCalls,
    between,
    decoded,
    entries,
    field,
    known_fields,
    matching,
    object_schema,
    one_of,
    optional,
    require,
    unique,
    wrap_free_text,
)

COUNT_FIELDS = {
    *("model", "messages", "system", "tools", "tool_choice", "thinking"),
    *("cache_control", "output_config", "speed"),
}
FIELDS = COUNT_FIELDS | {
    *("max_tokens", "stream", "stop_sequences", "metadata"),
    *("container", "diagnostics", "inference_geo", "service_tier"),
}
# Gone from the SDK's types, but still sent by clients of earlier models.
SAMPLING_FIELDS = {"temperature", "top_p", "top_k"}
# Known only to a request that has an anthropic-beta header.
BETA_FIELDS = {
    *("billing_policy", "compaction", "context_management", "fallback_credit_token", "fallbacks"),
    *("mcp_servers", "resumption", "safeguards", "server_timeout_minutes", "thread"),
}
ROLES = {"user", "assistant", "system"}
VERSION = r"\d{4}-\d\d-\d\d"
MAX_CACHE_MARKERS = 4
TOOL_NAME = "[a-zA-Z0-9_-]{1,128}"
CALL_ID = "[a-zA-Z0-9_-]+"
LEAST_BUDGET = 1024
EFFORTS = {"low", "medium", "high", "xhigh", "max"}
TOOL_FIELDS = {
    *("name", "description", "input_schema", "type", "strict", "cache_control"),
    *("allowed_callers", "defer_loading", "eager_input_streaming", "input_examples"),
}
BLOCK_FIELDS = {
    "text": {"text", "cache_control", "citations"},
    "image": {"source", "cache_control", "transformations"},
    "tool_use": {"id", "name", "input", "cache_control", "caller", "toolset_name"},
    "tool_result": {"tool_use_id", "content", "is_error", "status", "cache_control", "toolset_name"},
    "thinking": {"thinking", "signature"},
    "redacted_thinking": {"data"},
}
# Blocks whose fields are not checked.
OTHER_BLOCKS = (
    r"document|search_result|container_upload|compaction|fallback|browser_state|mcp_tool_listing"
    r"|tool_(reference|addition|removal)|\w+_tool_(use|result)"
)
BLOCK_ROLES = {
    "image": "user",
    "tool_result": "user",
    "tool_use": "assistant",
    "thinking": "assistant",
    "redacted_thinking": "assistant",
}
# The check that Claude Code asks for in auto mode flags a call that has this word.
DANGEROUS = "dangerous"
DEFAULT_THOUGHT = "A scripted thought."


class Messages(Api):
    error = staticmethod(messages.error)
    position = staticmethod(messages.position)

    def keys(self, request):
        bearers = [value.removeprefix("Bearer ") for value in request.headers.get_all("authorization", [])]
        return request.headers.get_all("x-api-key", []) + bearers

    def check_key(self, request):
        super().check_key(request)
        version = request.headers["anthropic-version"] or ""
        require(re.fullmatch(VERSION, version), "anthropic-version: header required")

    def models(self, names):
        shared = {"type": "model", "created_at": "2025-01-01T00:00:00Z", "lifecycle": "active"}
        data = [shared | {"id": name, "display_name": name, "max_tokens": self.cap(name)} for name in names]
        return {"data": data, "has_more": False, "first_id": names[0], "last_id": names[-1]}

    def check(self, request):
        body = request.json
        field(body, "max_tokens", int)
        self.check_limit(body["model"], body, "max_tokens")
        self._check_conversation(request, FIELDS | SAMPLING_FIELDS)
        known_fields(optional(body, "metadata"), {"user_id"}, "metadata.")
        _check_sampling(body)
        _check_thinking(request)

    def count(self, request):
        self._check_conversation(request, COUNT_FIELDS)
        return {"input_tokens": count_tokens(request.body)}

    def reply(self, step, request):
        body = request.json
        # With a budget the model thinks at the start of a turn, and later wants to see that it did.
        if _thinking(body) == "enabled" and not _current_turn(body) and not step.reasoning:
            step = replace(step, reasoning=DEFAULT_THOUGHT)
        schemas = {tool.get("name"): tool.get("input_schema") for tool in body.get("tools") or ()}
        step = wrap_free_text(step, dict.fromkeys(call.name for call in step.calls) | schemas)
        reply = messages.reply(step, request, self.sign(body["model"], step.reasoning))
        return reply | ({"safeguard_results": _verdicts(reply)} if body.get("safeguards") else {})

    def stream(self, reply, body):
        reply = dict(reply)
        verdicts = reply.pop("safeguard_results", None)
        for event in messages.stream(reply):
            data = json.loads(event.partition(b"data: ")[2])
            if verdicts and data["type"] == "message_delta":
                data["delta"]["safeguard_results"] = verdicts
                event = encode_event(data)
            yield event

    def error_event(self, status, message, index):
        return encode_event(self.error(status, message))

    def _check_conversation(self, request, fields):
        body = request.json
        known_fields(body, (fields | BETA_FIELDS) if request.headers["anthropic-beta"] else fields)
        require(field(body, "messages", list), "messages: at least one message is required")
        _check_tools(body)
        system = list(_blocks(body, "system", "")) if body.get("system") else []
        for where, block in system:
            one_of(block, "type", {"text"}, where)
        blocks = _check_messages(body)
        _check_system_entries(body)
        for where, block in blocks:
            if block["type"] == "thinking":
                signature, thought = (field(block, name, str, where) for name in ("signature", "thinking"))
                require(self.signed(signature, body["model"], thought), f"{where}signature: invalid")
            # The origin never makes one.
            require(block["type"] != "redacted_thinking", f"{where}data: invalid")
        markable = [body, *(value for _, value in (*entries(body, "tools"), *system, *blocks))]
        markers = sum(bool(value.get("cache_control")) for value in markable)
        require(markers <= MAX_CACHE_MARKERS, f"cache_control: at most {MAX_CACHE_MARKERS}, found {markers}")


def _verdicts(reply):
    passed = {"type": "evaluated", "outcome": "not_flagged"}
    flagged = {"type": "evaluated", "outcome": "flagged", "explanation": "A scripted verdict."}
    calls = [block for block in reply["content"] if block["type"] == "tool_use"]
    each = {call["id"]: flagged if DANGEROUS in str(call["input"]) else passed for call in calls}
    return [{"type": "dangerous_tool_use", "status": {"type": "available", "tool_uses": each}}]


def _before(body, *version):
    """Whether the model is a real one, and older than `version`."""
    found = re.match(r"claude-(?:[a-z]+-)?(\d)(?:-(\d)(?!\d))?", body["model"])
    return bool(found) and (int(found[1]), int(found[2] or 0)) < version


def _thinks_only_adaptively(body):
    return bool(re.match(r"claude-opus-\d", body["model"])) and not _before(body, 4, 7)


def _thinking(body):
    return optional(body, "thinking").get("type", "disabled")


def _current_turn(body):
    """The model's messages since the user last did anything but hand over results."""
    turn = []
    for role, group in groupby(body["messages"], lambda message: message["role"]):
        blocks = [block for message in group for _, block in _blocks(message, "content", "")]
        if role == "assistant":
            turn.append(blocks)
        elif role == "user" and all(block["type"] != "tool_result" for block in blocks):
            turn = []
    return turn


def _check_sampling(body):
    between(body, "temperature", 0, 1)
    between(body, "top_p", 0, 1)
    changed = sorted(
        name for name in SAMPLING_FIELDS & body.keys() if (name, body[name]) != ("temperature", 1)
    )
    if _thinking(body) != "disabled":
        require(changed in ([], ["top_p"]), f"{', '.join(changed)}: cannot be set with thinking")
        between(body, "top_p", 0.95, 1)
    if _thinks_only_adaptively(body):
        require(not changed, f"{', '.join(changed)}: not supported by this model")
    both = {"temperature", "top_p"} <= body.keys()
    require(not both or _before(body, 4, 1), "temperature and top_p cannot both be given")
    for stop in body.get("stop_sequences") or ():
        require(stop.strip(), "stop_sequences: each must contain more than whitespace")


def _check_thinking(request):
    body, kind = request.json, "disabled"
    if thinking := optional(body, "thinking"):
        kind = one_of(thinking, "type", {"enabled", "adaptive", "between_tools", "disabled"}, "thinking.")
        own = {"budget_tokens"} if kind == "enabled" else set()
        known_fields(thinking, {"type", "display", "block_binding", *own}, "thinking.")
    if kind == "enabled":
        require(not _thinks_only_adaptively(body), "thinking.type: this model takes only adaptive")
        require(not _before(body, 3, 7), "thinking: not supported by this model")
        budget = field(thinking, "budget_tokens", int, "thinking.")
        require(budget >= LEAST_BUDGET, f"thinking.budget_tokens: must be at least {LEAST_BUDGET}")
        require(budget < body["max_tokens"], "max_tokens: must be greater than thinking.budget_tokens")
        forced = optional(body, "tool_choice").get("type") in ("any", "tool")
        require(not forced, "tool_choice: cannot force a tool with thinking")
        if turn := _current_turn(body):
            first = turn[0][0]["type"] if turn[0] else "nothing"
            require(first == "thinking", f"messages: the current turn must start with thinking, not {first}")
    elif kind != "disabled":
        require(not _before(body, 4, 6), f"thinking.type: {kind} is not supported by this model")
    config = optional(body, "output_config")
    known_fields(config, {"effort", "format", "task_budget"}, "output_config.")
    _check_output_schema(optional(config, "format").get("schema"), "output_config.format.schema.")
    if config.get("effort") is not None:
        one_of(config, "effort", EFFORTS, "output_config.")
        supported = not _before(body, 4, 6) or body["model"].startswith("claude-opus-4-5")
        require(supported, "output_config.effort: not supported by this model")
    for where, edit in entries(optional(body, "context_management"), "edits", "context_management."):
        clears = field(edit, "type", str, where).startswith("clear_thinking")
        require(not clears or kind != "disabled", f"{where}type: needs thinking")


def _check_output_schema(schema, where):
    if not isinstance(schema, dict):
        return
    closed = schema.get("type") != "object" or schema.get("additionalProperties") is False
    require(closed, f"{where}additionalProperties: must be false")
    for name in ("minimum", "maximum", "multipleOf", "minLength", "maxLength"):
        require(name not in schema, f"{where}{name}: not supported")
    for name, inner in (*optional(schema, "properties", where).items(), ("items", schema.get("items"))):
        _check_output_schema(inner, f"{where}{name}.")


def _check_tools(body):
    names = []
    for where, tool in entries(body, "tools"):
        if tool.get("type") in (None, "custom"):
            known_fields(tool, TOOL_FIELDS, where)
            matching(tool, "name", TOOL_NAME, where)
            object_schema(field(tool, "input_schema", dict, where), f"{where}input_schema.")
        else:
            matching(tool, "type", r"\w+_\d{8}|\w+_toolset|tool_search_\w+", where)
        names += [tool["name"]] if "name" in tool else []
    unique(names, "tools")
    if choice := optional(body, "tool_choice"):
        known_fields(choice, {"type", "name", "disable_parallel_tool_use"}, "tool_choice.")
        kind = one_of(choice, "type", {"auto", "any", "tool", "none"}, "tool_choice.")
        require(names or kind in ("auto", "none"), "tool_choice: only with tools")
        if kind == "tool":
            one_of(choice, "name", names, "tool_choice.")


def _check_system_entries(body):
    roles = [message["role"] for message in body["messages"]]
    for index, (before, role, after) in enumerate(
        zip([None, *roles], roles, [*roles[1:], None], strict=False)
    ):
        if role == "system":
            require(not _before(body, 4, 8), f"messages.{index}.role: this model takes no system entries")
            placed = before in ("user", "system") and after != "user"
            require(placed, f"messages.{index}: a system entry goes after the user and before the model")


def _check_messages(body):
    """Returns every content block, with its path."""
    calls, seen, ids = OpenCalls(), [], set()
    # The API joins neighbouring messages of one role.
    turns = groupby(entries(body, "messages"), lambda entry: one_of(entry[1], "role", ROLES, entry[0]))
    for role, turn in turns:
        for where, block in (found for entry in turn for found in _content(body, *entry)):
            seen.append((where, block))
            kind = block["type"]
            owner = BLOCK_ROLES.get(kind, role)
            article = "an" if owner == "assistant" else "a"
            require(role == owner, f"{where}type: {kind} belongs in {article} {owner} message")
            if kind == "tool_result":
                calls.answer(matching(block, "tool_use_id", CALL_ID, where), where)
                seen += _result_blocks(block, where)
            elif role != "assistant":
                calls.require_answered()  # results come before anything else
            elif kind == "tool_use":
                matching(block, "name", ".{1,200}", where)
                field(block, "input", dict, where)
                require(matching(block, "id", CALL_ID, where) not in ids, f"{where}id: is used twice")
                ids.add(block["id"])
                calls.add(block["id"], where)
        if role != "assistant":
            calls.require_answered()
    calls.require_answered()
    return seen


def _result_blocks(result, where):
    require(
        result.get("content") or not result.get("is_error"), f"{where}content: an error must not be empty"
    )
    return [] if isinstance(result.get("content"), str) else list(_blocks(result, "content", where))


def _content(body, where, message):
    own = {"clear_at", "output_config"} if message["role"] == "system" else set()
    known_fields(message, {"role", "content", *own}, where)
    if message.get("output_config") and not message.get("content"):
        return []
    prefill = message["role"] == "assistant" and message is body["messages"][-1]
    require(field(message, "content", (str, list), where) or prefill, f"{where}content: must not be empty")
    return _blocks(message, "content", where)


def _blocks(value, name, where):
    if isinstance(value.get(name), str):
        value = {name: [{"type": "text", "text": value[name]}] if value[name] else []}
    for inner, block in entries(value, name, where):
        kind = field(block, "type", str, inner)
        if kind in BLOCK_FIELDS:
            known_fields(block, {"type", *BLOCK_FIELDS[kind]}, inner)
        else:
            require(re.fullmatch(OTHER_BLOCKS, kind), f"{inner}type: {kind} is unknown")
        if kind == "text":
            require(field(block, "text", str, inner).strip(), f"{inner}text: must not be empty")
        elif kind == "image":
            _check_image(field(block, "source", dict, inner), f"{inner}source.")
        yield inner, block


def _check_image(source, where):
    kind = one_of(source, "type", {"base64", "url", "file"}, where)
    if kind == "base64":
        one_of(source, "media_type", IMAGE_TYPES, where)
        require(decoded(field(source, "data", str, where)), f"{where}data: is not base64")
    elif kind == "url":
        matching(source, "url", "https://.+", where)
