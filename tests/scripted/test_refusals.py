"""The strict origin refuses what the real APIs refuse. Each case spoils one part of a request that passes."""

import http.client
import json
from contextlib import closing

import pytest
from anthropic.types import ErrorResponse, message_count_tokens_params, message_create_params
from anthropic.types.beta import message_create_params as beta_create_params
from google.genai import types as gemini_types
from openai.types import ErrorObject
from openai.types.chat import completion_create_params
from openai.types.responses import input_token_count_params, response_create_params

from tests.support import origin_anthropic, origin_gemini, origin_openai, origin_responses
from tests.support.origin import Origin, Step

MESSAGES, CHAT, RESPONSES = "/v1/messages", "/v1/chat/completions", "/v1/responses"
GEMINI = "/v1beta/models/m:generateContent"
CAP = 4096
GONE = object()
QUESTION = {"role": "user", "content": "Fix it."}
TEXT = {"type": "text", "text": "Text."}
MARKED = TEXT | {"cache_control": {"type": "ephemeral"}}
USE = {"type": "tool_use", "id": "a", "name": "run", "input": {}}
RESULT = {"type": "tool_result", "tool_use_id": "a", "content": [TEXT]}
FUNCTION = {"name": "run", "arguments": "{}"}
TOOL = {"name": "run", "input_schema": {"type": "object"}}
IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}}
CHAT_IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
INPUT_IMAGE = {"type": "input_image", "image_url": "data:image/png;base64,AAAA"}
BLOB = {"inlineData": {"mimeType": "image/png", "data": "AAAA"}}
SYSTEM = {"role": "system", "content": "Be brief."}
BUDGET = {"type": "enabled", "budget_tokens": 1024}
CALLED = {"functionCall": {"name": "run", "args": {"snake_case": 1}}}
ANSWERED = {"functionResponse": {"name": "run", "response": {}}}
PARAMETERS = "tools.0.functionDeclarations.0.parameters"
GOOD = {
    GEMINI: {
        "tools": [{"functionDeclarations": [{"name": "run", "parameters": {"type": "OBJECT"}}]}],
        "contents": [
            {"parts": [{"text": "Fix it."}]},
            {"role": "model", "parts": [CALLED | {"thoughtSignature": "skip_thought_signature_validator"}]},
            {"role": "user", "parts": [ANSWERED]},
        ],
    },
    MESSAGES: {
        "model": "m",
        "max_tokens": 9,
        "system": [MARKED] * 4,
        "tools": [TOOL],
        "messages": [
            QUESTION,
            {"role": "assistant", "content": [USE]},
            {"role": "user", "content": [RESULT]},
        ],
    },
    CHAT: {
        "model": "m",
        "tools": [{"type": "function", "function": {"name": "run"}}],
        "messages": [
            QUESTION,
            {"role": "assistant", "tool_calls": [{"id": "a", "type": "function", "function": FUNCTION}]},
            {"role": "tool", "tool_call_id": "a", "content": "ok"},
        ],
    },
    RESPONSES: {
        "model": "m",
        "tools": [{"type": "function", "name": "run"}],
        "input": [
            QUESTION,
            {"type": "function_call", "call_id": "a", **FUNCTION},
            {"type": "function_call_output", "call_id": "a", "output": "ok"},
        ],
    },
}
SPOILED = [
    *((route, "model", GONE, "model: field required") for route in GOOD if route != GEMINI),
    *((route, "surprise", 1, "surprise: unknown field") for route in GOOD),
    (MESSAGES, "max_tokens", GONE, "max_tokens: field required"),
    (MESSAGES, "max_tokens", 0, "at least 1"),
    (MESSAGES, "context_management", {}, "context_management: unknown field"),
    (MESSAGES, "messages", [], "at least one message"),
    (MESSAGES, "messages.0", "text", "messages.0: must be an object"),
    (MESSAGES, "messages.0.role", "tool", "messages.0.role"),
    (MESSAGES, "messages.0.content", "", "must not be empty"),
    (MESSAGES, "messages.0.content", [TEXT | {"text": ""}], "must not be empty"),
    (MESSAGES, "messages.0.content", [USE], "belongs in an assistant message"),
    (MESSAGES, "messages.1", GONE, "has no tool call"),
    (MESSAGES, "messages.1.content", [USE, USE], "used twice"),
    (MESSAGES, "messages.1.content", [USE, USE | {"id": "b"}], "no result: b"),
    (MESSAGES, "messages.1.content.0.id", "run:0", "id: must match"),
    (MESSAGES, "messages.1.content.0.input", "{}", "input: wrong type"),
    (MESSAGES, "messages.2", GONE, "no result: a"),
    (MESSAGES, "messages.2.content", [TEXT, RESULT], "no result: a"),
    (MESSAGES, "messages.2.content.0.content", [MARKED], "at most 4, found 5"),
    (MESSAGES, "tools.0.cache_control", {"type": "ephemeral"}, "at most 4, found 5"),
    (MESSAGES, "tools.0.name", "a.b", "name: must match"),
    (MESSAGES, "tools.0.input_schema", GONE, "input_schema: field required"),
    (MESSAGES, "tools", [TOOL, TOOL], "must be unique"),
    (CHAT, "messages", GONE, "messages: field required"),
    (CHAT, "stream_options", {"include_usage": True}, "only with stream"),
    (CHAT, "messages.0.role", "model", "messages.0.role"),
    (CHAT, "messages.0.content", GONE, "content: field required"),
    (CHAT, "messages.1", GONE, "has no tool call"),
    (CHAT, "messages.1.tool_calls.0.id", "a" * 41, "id: must match"),
    (CHAT, "messages.1.tool_calls.0.function.arguments", {}, "arguments: wrong type"),
    (CHAT, "messages.2", GONE, "no result: a"),
    (CHAT, "messages.2", QUESTION, "no result: a"),
    (CHAT, "tools.0.function.name", "a" * 65, "name: must match"),
    (RESPONSES, "input", GONE, "input: field required"),
    (RESPONSES, "previous_response_id", "resp_unknown", "not found"),
    (RESPONSES, "input.0.role", "tool", "input.0.role"),
    (RESPONSES, "input.0.content", [TEXT], "does not go with the role user"),
    (RESPONSES, "input.1", GONE, "has no tool call"),
    (RESPONSES, "input.1.call_id", "a" * 65, "call_id: must match"),
    (RESPONSES, "input.2", GONE, "no result: a"),
    (RESPONSES, "tools.0.name", "a b", "name: must match"),
    (MESSAGES, "max_tokens", CAP + 1, "the most that m can write"),
    (MESSAGES, "max_completion_tokens", 9, "unknown field"),
    (MESSAGES, "temperature", 1.5, "from 0 to 1"),
    (MESSAGES, "thinking", BUDGET | {"budget_tokens": 5}, "at least 1024"),
    (MESSAGES, "thinking", BUDGET, "greater than thinking.budget_tokens"),
    (MESSAGES, "tool_choice", {"type": "tool", "name": "other"}, "is not one of run"),
    (MESSAGES, "system", [IMAGE], "system.0.type"),
    (MESSAGES, "messages.0", SYSTEM, "goes after the user"),
    (MESSAGES, "messages.0.content", " \n", "must not be empty"),
    (MESSAGES, "messages.0.content", [TEXT | {"annotations": []}], "annotations: unknown field"),
    (MESSAGES, "messages.0.content", [CHAT_IMAGE], "image_url is unknown"),
    (MESSAGES, "messages.1.content", [IMAGE, USE], "belongs in a user message"),
    (MESSAGES, "messages.1.content", [{"type": "redacted_thinking", "data": "x"}, USE], "data: invalid"),
    (MESSAGES, "messages.2.content.0.content", [TEXT | {"text": ""}], "must not be empty"),
    (MESSAGES, "tools.0.input_schema.anyOf", [], "not supported at the top level"),
    (CHAT, "max_completion_tokens", CAP + 1, "the most that m can write"),
    (CHAT, "max_output_tokens", 99, "unknown field"),
    (CHAT, "reasoning_effort", "huge", "is not one of"),
    (CHAT, "stop", list("abcde"), "at most 4"),
    (CHAT, "tools", [], "must not be empty"),
    (CHAT, "messages.0.content", [TEXT | {"text": ""}], "must not be empty"),
    (CHAT, "messages.0.content", [MARKED], "cache_control: unknown field"),
    (CHAT, "messages.0", SYSTEM | {"content": [CHAT_IMAGE]}, "does not go with the role system"),
    (CHAT, "messages.2.content", [CHAT_IMAGE], "does not go with the role tool"),
    (CHAT, "messages.2.is_error", True, "is_error: unknown field"),
    (
        CHAT,
        "tools.0.function.parameters",
        {"type": "object", "properties": {"a": {"type": "array"}}},
        "needs",
    ),
    (RESPONSES, "max_output_tokens", 15, "at least 16"),
    (RESPONSES, "max_output_tokens", CAP + 1, "the most that m can write"),
    (RESPONSES, "max_tokens", 99, "unknown field"),
    (RESPONSES, "stream_options", {"include_usage": True}, "unknown field"),
    (RESPONSES, "input.0.content", [INPUT_IMAGE | {"image_url": "AAAA"}], "is not an image's URL"),
    (RESPONSES, "input.1.id", "toolu_1", "id: must match"),
    (RESPONSES, "input.2.type", "custom_tool_call_output", "takes a function_call_output"),
    (RESPONSES, "input.2.output", [TEXT], "does not go with"),
    (GEMINI, "stream", True, "stream: unknown field"),
    (GEMINI, "contents", [], "at least one"),
    (GEMINI, "generationConfig", {"maxOutputTokens": CAP + 1}, "the most that m can write"),
    (GEMINI, "generationConfig", {"maxTokens": 9}, "unknown field"),
    (
        GEMINI,
        "generationConfig",
        {"thinkingConfig": {"thinkingBudget": 9, "thinkingLevel": "low"}},
        "not with",
    ),
    (GEMINI, "systemInstruction", {"parts": [BLOB]}, "text: field required"),
    (GEMINI, "contents.0", GONE, "must follow a user turn"),
    (GEMINI, "contents.0.role", "system", "contents.0.role"),
    (GEMINI, "contents.0.parts", [], "must not be empty"),
    (GEMINI, "contents.0.parts.0.text", "", "must not be empty"),
    (GEMINI, "contents.0.parts.0", BLOB | {"text": "Both."}, "one kind of data"),
    (GEMINI, "contents.1", GONE, "0 function calls are followed by 1"),
    (GEMINI, "contents.1.role", "user", "does not go with the role user"),
    (GEMINI, "contents.1.parts.0.thoughtSignature", GONE, "a call of the current turn needs one"),
    (GEMINI, "contents.1.parts.0.thoughtSignature", "AAAA", "is corrupted"),
    (GEMINI, "contents.1.parts.0.functionCall.args", "{}", "args: wrong type"),
    (GEMINI, "contents.2", GONE, "1 function calls are followed by 0"),
    (GEMINI, "contents.2.parts", [ANSWERED, ANSWERED], "1 function calls are followed by 2"),
    (GEMINI, "contents.2.parts.0.functionResponse.name", "other", "does not match the call"),
    (GEMINI, "contents.2.parts.0.functionResponse.response", "ok", "response: wrong type"),
    (GEMINI, "tools.0.functionDeclarations.0.name", "1st", "name: must match"),
    (GEMINI, f"{PARAMETERS}.additionalProperties", False, "additionalProperties: unknown field"),
    (GEMINI, f"{PARAMETERS}.required", ["a"], "is not a property"),
    (GEMINI, f"{PARAMETERS}.properties", {"a": {"type": "string", "const": "x"}}, "const: unknown field"),
    (GEMINI, f"{PARAMETERS}.properties", {"a": {"type": ["string", "null"]}}, "type: wrong type"),
    (GEMINI, f"{PARAMETERS}.properties", {"a": {"type": "integer", "enum": [1]}}, "only allowed for"),
    (GEMINI, f"{PARAMETERS}.properties", {"a": {"type": "array"}}, "items: field required"),
]
# A request with these fields, a model that takes it, and one that does not.
BY_GENERATION = [
    (MESSAGES, {"messages": [QUESTION, SYSTEM]}, "claude-opus-5-6", "claude-sonnet-4-5"),
    (MESSAGES, {"thinking": {"type": "adaptive"}}, "claude-sonnet-4-6", "claude-sonnet-4-20250514"),
    (MESSAGES, {"output_config": {"effort": "low"}}, "claude-opus-4-5", "claude-haiku-4-5"),
    (
        MESSAGES,
        {"messages": [QUESTION], "thinking": BUDGET, "max_tokens": CAP},
        "claude-opus-4-1",
        "claude-opus-5",
    ),
    (CHAT, {"max_tokens": 99}, "gpt-4o", "gpt-5"),
    (CHAT, {"temperature": 0}, "gpt-4.1", "o3"),
    (RESPONSES, {"reasoning": {"effort": "low"}}, "gpt-5", "gpt-4o"),
    (
        GEMINI,
        {"generationConfig": {"thinkingConfig": {"thinkingLevel": "LOW"}}},
        "gemini-3-pro",
        "gemini-2.5-pro",
    ),
]


@pytest.fixture(scope="module")
def origin():
    with Origin(["First.", "Second."], key="right", max_output_tokens=CAP) as started:
        yield started


def post(origin, route, body, headers=None):
    """The status, and the message of an error that the API's own SDK can read."""
    keys = {"authorization": "Bearer right", "x-goog-api-key": "right"}
    headers = keys | {"anthropic-version": "2023-06-01"} | (headers or {})
    data = body if isinstance(body, bytes) else json.dumps(body)
    with closing(http.client.HTTPConnection(*origin.server_address)) as link:
        link.request("POST", route, data, {name: value for name, value in headers.items() if value})
        response = link.getresponse()
        reply = json.load(response)
    if response.status == 200:
        return 200, None
    if ":" in route:
        assert reply["error"]["code"] == response.status
        return response.status, reply["error"]["message"]
    error = ErrorResponse.model_validate(reply).error if route == MESSAGES else ErrorObject(**reply["error"])
    return response.status, error.message


@pytest.mark.parametrize("route", GOOD)
def test_unspoiled_request_passes(origin, route):
    assert post(origin, route, GOOD[route]) == (200, None)


def changed(route, path, value):
    holder = body = json.loads(json.dumps(GOOD[route]))
    *parents, last = (int(part) if part.isdigit() else part for part in path.split("."))
    for part in parents:
        holder = holder[part]
    if value is GONE:
        del holder[last]
    else:
        holder[last] = value
    return body


@pytest.mark.parametrize(
    ("route", "path", "value"),
    [
        (MESSAGES, "messages.2.content.0.content", [IMAGE]),
        (CHAT, "messages.0.content", [CHAT_IMAGE]),
        (RESPONSES, "input.2.output", [INPUT_IMAGE]),
        (GEMINI, "contents.2.parts.0.functionResponse.parts", [BLOB]),
        (GEMINI, "contents.2.parts", [ANSWERED, BLOB]),
        (GEMINI, "system_instruction", {"parts": [{"text": "Be brief."}]}),
    ],
)
def test_what_the_api_has_a_place_for_passes(origin, route, path, value):
    assert post(origin, route, changed(route, path, value)) == (200, None)


@pytest.mark.parametrize(("route", "fields", "takes", "refuses"), BY_GENERATION)
def test_real_models_name_brings_its_generations_limits(origin, route, fields, takes, refuses):
    def status(model):
        return post(origin, route.replace("/m:", f"/{model}:"), GOOD[route] | fields | {"model": model})[0]

    assert (status(takes), status(refuses)) == (200, 400)


def test_thinking_budget_needs_thinking_at_the_start_of_the_current_turn(origin):
    status, message = post(origin, MESSAGES, GOOD[MESSAGES] | {"thinking": BUDGET, "max_tokens": CAP})
    assert (status, "must start with thinking" in message) == (400, True)


def test_unsigned_call_of_an_earlier_turn_passes():
    body = changed(GEMINI, "contents.1.parts.0.thoughtSignature", GONE)
    body["contents"].append({"parts": [{"text": "Another thing."}]})
    with Origin(["First.", "Second."], key="right") as origin:
        assert post(origin, GEMINI, body) == (200, None)


@pytest.mark.parametrize("route", [MESSAGES, RESPONSES])
def test_reasoning_that_was_altered_or_is_another_models_is_refused(route):
    history, extra = "messages", {"max_tokens": 99}
    if route == RESPONSES:
        history, extra = "input", {"store": False, "include": ["reasoning.encrypted_content"]}
    body = {"model": "m", history: [QUESTION], **extra}
    with Origin([Step("First.", reasoning="A thought."), "Second."], key="right") as origin:
        headers = {"authorization": "Bearer right", "anthropic-version": "2023-06-01"}
        with closing(http.client.HTTPConnection(*origin.server_address)) as link:
            link.request("POST", route, json.dumps(body), headers)
            reply = json.load(link.getresponse())
        body[history] += [
            *(reply.get("output") or [{"role": "assistant", "content": reply["content"]}]),
            QUESTION,
        ]
        altered = json.dumps(body).replace("A thought.", "Another.").encode()
        assert [post(origin, route, sent)[0] for sent in (body, altered, body | {"model": "n"})] == [
            200,
            400,
            400,
        ]


@pytest.mark.parametrize(("route", "path", "value", "complaint"), SPOILED)
def test_spoiled_request_is_refused(origin, route, path, value, complaint):
    status, message = post(origin, route, changed(route, path, value))
    assert status == 400
    assert complaint in message
    assert complaint in origin.refusals[-1]


@pytest.mark.parametrize(("key", "status"), [(None, 403), ("wrong", 400)])
def test_gemini_takes_only_its_own_key_header(origin, key, status):
    assert post(origin, GEMINI, GOOD[GEMINI], {"x-goog-api-key": key})[0] == status


@pytest.mark.parametrize("route", [MESSAGES, CHAT, RESPONSES])
@pytest.mark.parametrize("authorization", [None, "Bearer wrong"])
def test_missing_or_wrong_key_is_refused(origin, route, authorization):
    assert post(origin, route, GOOD[route], {"authorization": authorization})[0] == 401


def test_wrong_key_is_refused_beside_a_right_one(origin):
    assert post(origin, MESSAGES, GOOD[MESSAGES], {"x-api-key": "wrong"})[0] == 401


def test_anthropic_needs_its_version_header(origin):
    status, message = post(origin, MESSAGES, GOOD[MESSAGES], {"anthropic-version": None})
    assert (status, message) == (400, "anthropic-version: header required")


@pytest.mark.parametrize("route", GOOD)
@pytest.mark.parametrize("body", [b"{", b"[]", b"\xff"])
def test_body_that_is_no_json_object_is_refused(origin, route, body):
    assert post(origin, route, body)[0] == 400


def test_doubled_prefix_is_no_route(origin):
    assert (
        post(origin, "/v1" + CHAT, GOOD[CHAT], {"anthropic-version": None, "x-goog-api-key": None})[0] == 404
    )


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (origin_anthropic.FIELDS, message_create_params.MessageCreateParamsStreaming),
        (
            origin_anthropic.FIELDS | origin_anthropic.BETA_FIELDS,
            beta_create_params.MessageCreateParamsStreaming,
        ),
        (origin_anthropic.COUNT_FIELDS, message_count_tokens_params.MessageCountTokensParams),
        (origin_openai.CHAT_FIELDS, completion_create_params.CompletionCreateParamsStreaming),
        (origin_responses.RESPONSES_FIELDS, response_create_params.ResponseCreateParamsStreaming),
        (origin_responses.COUNT_FIELDS, input_token_count_params.InputTokenCountParams),
    ],
)
def test_known_fields_are_those_of_the_sdks(ours, theirs):
    sent_as_headers = {"betas", "user_profile_id", "workspace_id"}
    # Claude Code's auto mode sends it, and the SDK has no type for it.
    assert ours - {"safeguards"} == theirs.__annotations__.keys() - sent_as_headers


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (origin_gemini.CONFIG_FIELDS, gemini_types.GenerationConfig),
        (origin_gemini.THINKING_FIELDS, gemini_types.ThinkingConfig),
        (origin_gemini.PART_FIELDS, gemini_types.Part),
        (origin_gemini.TOOL_FIELDS, gemini_types.Tool),
        (origin_gemini.FUNCTION_FIELDS, gemini_types.FunctionDeclaration),
        (origin_gemini.SCHEMA_FIELDS, gemini_types.Schema),
    ],
)
def test_gemini_fields_are_among_those_of_its_sdk_which_serves_vertex_too(ours, theirs):
    assert ours <= {field.alias for field in theirs.model_fields.values()}
