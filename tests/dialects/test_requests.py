import pytest
from hypothesis import given
from hypothesis import strategies as st

from orca_runner.dialects.conversation import Image, Opaque, Reasoning, Text, ToolCall, ToolResult
from orca_runner.dialects.registry import by_id, for_path
from orca_runner.errors import TraceError
from tests.dialects.samples import REQUESTS, SCHEMA, mutations
from tests.support.fuzz import examples


def blocks(dialect, kind):
    request = by_id(dialect).decode_request(REQUESTS[dialect])
    return [block for message in request.messages for block in message.blocks if isinstance(block, kind)]


@pytest.mark.parametrize("dialect", REQUESTS)
def test_every_dialect_decodes_to_the_same_conversation(dialect):
    request = by_id(dialect).decode_request(REQUESTS[dialect])
    assert (request.model, request.stream) == ("m", True)
    assert (request.system or request.messages[0]).blocks == (Text("Be brief."),)
    assert (request.tools[0].name, request.tools[0].description, request.tools[0].schema) == (
        "read",
        "Reads.",
        SCHEMA,
    )
    assert len(request.messages) == len(REQUESTS[dialect][by_id(dialect).history_field])
    assert dialect == "gemini" or "system" in [message.role for message in request.messages]
    call, result = blocks(dialect, ToolCall)[0], blocks(dialect, ToolResult)[0]
    assert (call.id, call.name, call.input) == ("c1", "read", {"path": "a"})
    assert (result.call_id, result.text) == ("c1", "seen")
    assert blocks(dialect, Reasoning)[0].text == "Hm."


@pytest.mark.parametrize("dialect", ["anthropic", "openai-responses", "gemini"])
def test_an_image_in_a_tool_result_is_carried(dialect):
    assert blocks(dialect, ToolResult)[0].content[1] == Image("AAAA", "image/png")


@pytest.mark.parametrize("dialect", ["openai", "openai-responses"])
def test_a_free_text_tool_keeps_its_text(dialect):
    assert blocks(dialect, ToolCall)[1] == ToolCall("c2", "patch", "*** go", free_text=True)
    assert by_id(dialect).decode_request(REQUESTS[dialect]).tools[1].kind == "free_text"


def test_an_unknown_block_is_kept_whole():
    assert blocks("anthropic", Opaque) == [Opaque(REQUESTS["anthropic"]["messages"][3]["content"][1])]


@pytest.mark.parametrize("dialect", REQUESTS)
def test_no_change_to_a_request_is_lost(dialect):
    decode = by_id(dialect).decode_request
    original = decode(REQUESTS[dialect])
    assert [at for at, changed in mutations(REQUESTS[dialect]) if decode(changed) == original] == []


VOCABULARY = (
    "type role content text id name input output function custom arguments call_id tool_use tool_result "
    "tool_use_id tool_calls tool user reasoning summary function_call image source "
    "parts model functionCall functionResponse response args inlineData functionDeclarations"
)
WORDS = st.sampled_from(VOCABULARY.split())
ODD_JSON = st.recursive(
    st.none() | st.booleans() | st.integers(0, 2) | WORDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=5),
    max_leaves=12,
)


@examples(60)
@given(st.lists(ODD_JSON, max_size=3), ODD_JSON)
def test_a_request_of_any_shape_decodes(history, other):
    for dialect in map(by_id, REQUESTS):
        wire = {"tools": history, "system": other, "model": other, dialect.history_field: history}
        assert len(dialect.decode_request(wire).messages) == len(history)


@pytest.mark.parametrize(
    ("path", "dialect"),
    [
        ("/v1/messages?beta=true", "anthropic"),
        ("/gateway/v1/messages", "anthropic"),
        ("/openai/deployments/d/chat/completions?api-version=1", "openai"),
        ("/v1/responses", "openai-responses"),
        ("/v1beta/models/gemini-3-pro:streamGenerateContent?alt=sse", "gemini"),
        ("/v1/models/gemini-3-pro:generateContent", "gemini"),
        ("/v1beta/models/gemini-3-pro:countTokens", None),
        ("/v1/messages/count_tokens?beta=true", None),
        ("/v1/threads/t/messages", None),
        ("/v1/responses/input_tokens", None),
        ("/v1/models?after=/responses", None),
    ],
)
def test_only_model_routes_have_a_dialect(path, dialect):
    assert for_path(path) is (dialect and by_id(dialect))


def test_an_unknown_dialect_names_the_known_ones():
    with pytest.raises(TraceError, match="openai-responses"):
        by_id("morse")
