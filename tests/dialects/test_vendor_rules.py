"""What the vendors' SDKs and error messages say of their APIs, held against the dialects."""

import json
from typing import get_args

import pytest
from anthropic import transform_schema
from anthropic.types.shared import ErrorType
from google.genai.types import FinishReason
from openai.types.responses import ResponseError

from orca_runner.dialects.conversation import Usage
from orca_runner.dialects.events import failure
from orca_runner.dialects.registry import by_id
from orca_runner.dialects.translation import Untranslatable
from tests.dialects.forks import accepted, onto, question, relayed, translate
from tests.dialects.samples import REPLIES, sse
from tests.dialects.test_losses import HI, RUN, claude, used


def reply(dialect, document):
    return by_id(dialect).decode_reply(json.dumps(document).encode(), False)


@pytest.mark.parametrize(
    ("model", "asked", "sent"),
    [
        ("gpt-5", "none", "minimal"),
        ("gpt-5.2", "none", "none"),
        ("gpt-5-codex", "minimal", "low"),
        ("gpt-5.1-codex-mini", "none", "low"),
        ("gpt-5-pro", "low", "high"),
        ("o1-pro", "medium", "high"),
        ("gpt-5.2-pro-2025-12-11", "low", "medium"),
        ("gpt-6-sol", "none", "none"),
        ("gpt-6-astra", "none", "low"),
    ],
)
def test_a_gpt_gets_an_effort_that_it_takes(model, asked, sent):
    for speaks, setting in (("openai", "reasoning_effort"), ("openai-responses", "reasoning")):
        wire = question(speaks, **{setting: asked if speaks == "openai" else {"effort": asked}})
        assert accepted(speaks, wire, onto("openai-responses", model)).wire["reasoning"]["effort"] == sent


@pytest.mark.parametrize(("model", "kept"), [("gpt-5.4", True), ("gpt-5.1-codex", False), ("o3", False)])
def test_verbosity_goes_only_to_a_model_that_has_it(model, kept):
    for speaks, setting in (
        ("openai", {"verbosity": "low"}),
        ("openai-responses", {"text": {"verbosity": "low"}}),
    ):
        sent = accepted(speaks, question(speaks, **setting), onto(speaks, model))
        assert (b"verbosity" in sent.outbound.body, "setting" in sent.rules) == (kept, not kept)


@pytest.mark.parametrize("target", ["openai", "openai-responses"])
def test_json_without_a_schema_is_asked_for_in_a_message(target):
    wire = question("gemini", generationConfig={"responseMimeType": "application/json"})
    wire["systemInstruction"] = {"parts": [{"text": "JSON only."}]}
    assert b"Answer in JSON." in accepted("gemini", wire, target).outbound.body
    wire["contents"][0]["parts"] = [{"text": "As json, please."}]
    assert accepted("gemini", wire, target).rules == set()


def test_an_output_schema_keeps_what_anthropics_sdk_keeps():
    properties = {
        "day": {"type": "string", "format": "date"},
        "file": {"type": "string", "format": "path", "pattern": "(?!x)"},
        "count": {"type": "integer", "format": "int32", "example": 3},
    }
    schema = {"type": "object", "properties": properties}
    wire = question("gemini", generationConfig={"responseMimeType": "application/json"})
    wire["generationConfig"]["responseJsonSchema"] = schema
    sent = accepted("gemini", wire, "anthropic").wire["output_config"]["format"]["schema"]["properties"]
    theirs = transform_schema(schema)["properties"]
    assert [set(one) for one in sent.values()] == [set(one) for one in theirs.values()]


@pytest.mark.parametrize(
    ("thinking", "effort", "model", "sent"),
    [
        ("between_tools", "high", "claude-opus-4-8", ("disabled", None)),
        ("between_tools", "high", "claude-opus-5-5", ("adaptive", "low")),
        ("disabled", "max", "claude-opus-5", ("disabled", "high")),
        ("disabled", "high", "claude-haiku-5-5", ("disabled", "high")),
    ],
)
def test_thinking_is_off_in_the_new_claudes_own_way(thinking, effort, model, sent):
    wire = question("anthropic", thinking={"type": thinking}, output_config={"effort": effort})
    fitted = translate("anthropic", wire, onto("anthropic", model)).wire
    assert (fitted["thinking"]["type"], fitted.get("output_config", {}).get("effort")) == sent


def test_the_text_of_summaries_search_results_and_documents_is_carried():
    parts = [{"type": "text", "text": "Found it."}]
    found = [
        {"type": "search_result", "title": "Guide", "source": "kb:1", "content": parts},
        {"type": "document", "source": {"type": "content", "content": [{"type": "text", "text": "Page."}]}},
    ]
    added = {"type": "tool_addition", "tool": {"definition": {**RUN, "name": "late"}}}
    summary = {"type": "compaction", "content": "So far.", "tool_changes": [added]}
    wire = claude({"role": "assistant", "content": [summary]}, HI, *used(content=found, status="failed"))
    sent = accepted("anthropic", wire, "openai")
    assert sent.wire["messages"][1]["content"].startswith("So far.")
    assert sent.wire["messages"][-1]["content"] == "The tool failed:\nGuide (kb:1)\nFound it.\nPage."
    assert [tool["function"]["name"] for tool in sent.wire["tools"]] == ["run", "late"]


def test_an_effort_that_the_history_updates_is_followed():
    update = {"type": "configuration_update", "reasoning": {"effort": "high"}}
    sent = accepted("openai-responses", {"input": [HI, update], "reasoning": {"effort": "low"}}, "anthropic")
    assert (sent.wire["output_config"], sent.rules) == ({"effort": "high"}, set())


@pytest.mark.parametrize(
    ("fields", "why"),
    [
        ({"thread": {"type": "continue", "previous_message_id": "msg_0"}}, "own storage"),
        ({"compaction": {"type": "summarize"}}, "only its provider makes"),
        ({"tools": [RUN, {"type": "browser_toolset_20260801"}]}, "browser_toolset"),
        ({"tools": [RUN, {"type": "computer_toolset_20260801"}]}, "computer_toolset"),
        ({"tools": [RUN, {"type": "wait_20261101", "name": "wait"}]}, "only its provider defines"),
    ],
)
def test_what_only_anthropic_can_serve_is_refused_elsewhere(fields, why):
    with pytest.raises(Untranslatable, match=why):
        translate("anthropic", claude(**fields), "openai")


def test_gemini_takes_a_long_tool_name_and_an_unspecified_type_is_none():
    assert accepted("anthropic", claude(tools=[{**RUN, "name": "n" * 128}]), "gemini").rules == set()
    declared = {"name": "run", "parameters": {"properties": {"any": {"type": "TYPE_UNSPECIFIED"}}}}
    wire = question("gemini", tools=[{"functionDeclarations": [declared]}])
    assert accepted("gemini", wire, "anthropic").wire["tools"][0]["input_schema"]["properties"] == {"any": {}}


def test_a_reply_that_broke_its_schema_is_an_error_and_not_a_call():
    body = sse(REPLIES["anthropic"]("Hello.", [], 9)[1]).replace(
        b'"tool_use"', b'"schema_enforcement_failed"'
    )
    for stream in (True, False):
        given = b"".join(relayed("openai", "anthropic", [body], stream=stream)[1])
        assert "does not fit its schema" in by_id("openai").decode_reply(given, stream).error


def test_every_finish_reason_of_gemini_that_names_a_cause_is_known():
    stops = {
        one.value: reply("gemini", {"candidates": [{"finishReason": one.value}]}) for one in FinishReason
    }
    unknown = {name for name, found in stops.items() if found.stop_reason == "unknown"}
    assert unknown == {"FINISH_REASON_UNSPECIFIED", "OTHER", "IMAGE_OTHER", "NO_IMAGE"}


def test_an_error_inside_a_stream_invites_a_retry_only_if_that_can_help():
    codes = (*get_args(ResponseError.model_fields["code"].annotation), "insufficient_quota")
    # The conflicts are those of other endpoints.
    types = [name for name in get_args(ErrorType) if not name.startswith(("memory_", "conflict"))]
    retried = {name for name in (*codes, *types) if failure({"type": name}).status >= 500}
    assert retried == {
        "server_error",
        "vector_store_timeout",
        "api_error",
        "overloaded_error",
        "timeout_error",
    }


def test_tokens_that_are_charged_for_beside_the_usual_counts_are_counted():
    details = {"completion_tokens_details": {"reasoning_tokens": 90}}
    grok = {"prompt_tokens": 30, "completion_tokens": 10, "total_tokens": 130, **details}
    assert reply("openai", {"usage": grok}).usage == Usage(30, 100)
    steps = [{"type": kind, "input_tokens": 5, "output_tokens": 7} for kind in ("compaction", "message")]
    compacted = {"input_tokens": 5, "output_tokens": 7, "iterations": steps}
    assert reply("anthropic", {"usage": compacted}).usage == Usage(10, 14)
