"""Seeded properties of translation: round trips, every split of a stream, and input of any shape."""

import json
from contextlib import suppress
from itertools import pairwise, permutations, product

import pytest
from hypothesis import given
from hypothesis import strategies as st

from orca_runner.dialects.conversation import Reasoning, Text, ToolCall
from orca_runner.dialects.registry import by_id
from orca_runner.dialects.translation import Untranslatable
from tests.dialects.agents import PICTURE, SCHEMA, TARGETS
from tests.dialects.forks import accepted, onto, relayed, translate
from tests.dialects.samples import REPLIES, REQUESTS, sse, with_one_value_replaced
from tests.support.fuzz import examples

across = pytest.mark.parametrize(("speaks", "target"), list(permutations(TARGETS, 2)))

ANY_TEXT = st.text(st.sampled_from('ab \n\r"\\{}:☃\u2028\U0001f600\0'), max_size=8)
WORDS = ANY_TEXT.filter(str.strip)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**70), 2**70) | st.floats(-9, 9) | ANY_TEXT,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(ANY_TEXT, inner, max_size=2),
    max_leaves=4,
)
INPUTS = st.lists(st.dictionaries(st.sampled_from(["snake_case", "type", "☃"]), VALUES), max_size=3)
IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": PICTURE}}
TOOLS = [{"name": "run", "description": "Runs.", "input_schema": SCHEMA}]


def text(words):
    return {"type": "text", "text": words}


@st.composite
def conversations(draw):
    """A Messages request that holds only what all four dialects can say."""
    messages = [{"role": "user", "content": [*draw(st.sampled_from([[], [IMAGE]])), text(draw(WORDS))]}]
    for turn in range(draw(st.integers(0, 3))):
        calls = [
            {"type": "tool_use", "id": f"c{turn}_{n}", "name": "run", "input": v}
            for n, v in enumerate(draw(INPUTS))
        ]
        results = [
            {"type": "tool_result", "tool_use_id": c["id"], "content": [text(draw(WORDS))]} for c in calls
        ]
        said, asked = ([] if calls and draw(st.booleans()) else [text(draw(WORDS))] for _ in range(2))
        messages += [
            {"role": "assistant", "content": said + calls},
            {"role": "user", "content": results + asked},
        ]
    return {"max_tokens": 4000, "system": [text(draw(WORDS))], "tools": TOOLS, "messages": messages}


@examples(60)
@given(conversations(), st.permutations(["openai", "openai-responses", "gemini"]))
def test_a_conversation_is_the_same_after_a_trip_through_every_dialect(request, others):
    wire, stops = request, ["anthropic", *others, "anthropic"]
    for speaks, target in pairwise(stops):
        sent = accepted(speaks, wire, target)
        assert sent.rules <= {"placeholder-signature"}
        wire = sent.wire
    for marked in (wire["system"][-1], wire["messages"][-1]["content"][-1]):
        del marked["cache_control"]
    assert wire == {**request, "model": TARGETS["anthropic"].model}


IDS = st.sampled_from(["a", "b", "x:y", "", "long" * 40])
BLOCKS = {
    "system": st.builds(text, ANY_TEXT),
    "assistant": st.builds(text, ANY_TEXT)
    | st.just({"type": "thinking", "thinking": "Hm.", "signature": "s"})
    | st.builds(lambda at, value: {"type": "tool_use", "id": at, "name": "a.b", "input": value}, IDS, VALUES),
    "user": st.builds(text, ANY_TEXT)
    | st.just(IMAGE)
    | st.builds(
        lambda at, content, failed: {
            "type": "tool_result",
            "tool_use_id": at,
            "content": content,
            "is_error": failed,
        },
        IDS,
        ANY_TEXT | st.just([IMAGE]),
        st.booleans(),
    ),
}
ENTRIES = st.one_of(
    st.fixed_dictionaries({"role": st.just(role), "content": st.lists(blocks, max_size=3)})
    for role, blocks in BLOCKS.items()
)


@examples(150)
@given(
    st.lists(ENTRIES, min_size=1, max_size=7).filter(lambda some: any(e["role"] != "system" for e in some))
)
def test_a_history_in_any_order_becomes_one_that_each_api_takes(messages):
    wire = {"max_tokens": 4000, "tools": TOOLS, "messages": messages}
    for target in ("openai", "gemini", onto("gemini", "gemini-2.5-pro"), onto("openai", "gpt-5")):
        accepted("anthropic", wire, target)
    # This one keeps system entries where they stand, for Anthropic to place.
    accepted("openai-responses", accepted("anthropic", wire, "openai-responses").wire, "anthropic")


def content(reply):
    said = ["".join(b.text for b in reply.blocks if isinstance(b, kind)) for kind in (Reasoning, Text)]
    calls = [(b.id, b.name, b.input) for b in reply.blocks if isinstance(b, ToolCall)]
    return said, calls, reply.usage.output, reply.usage.cache_read, reply.error


@examples(60)
@given(WORDS, INPUTS, st.integers(1, 9), st.permutations(list(TARGETS)), st.booleans())
def test_a_reply_is_the_same_after_a_trip_through_every_dialect(words, inputs, size, order, stream):
    whole, events = REPLIES[order[0]](words, inputs, size)
    body = sse(events) if stream else json.dumps(whole).encode()
    for source, speaks in zip(order, [*order[1:], order[0]], strict=True):
        body = b"".join(relayed(speaks, source, [body], stream=stream)[1])
        calls = [(f"c{n}", "run", value) for n, value in enumerate(inputs)]
        assert content(by_id(speaks).decode_reply(body, stream)) == (["Hm.", words], calls, 7, 80, None)


def sample_stream(dialect):
    return sse(REPLIES[dialect]("Größe ☃", [{"a": "é"}, {}], 5)[1]).replace(b"\n", b"\r\n")


@pytest.mark.parametrize(("speaks", "target"), list(product(TARGETS, repeat=2)))
def test_a_stream_that_comes_byte_by_byte_gives_the_same_bytes(speaks, target):
    body = sample_stream(target)
    bytewise = relayed(speaks, target, [bytes([byte]) for byte in body])[1]
    assert b"".join(bytewise) == b"".join(relayed(speaks, target, [body])[1]) != b""


@pytest.mark.parametrize(
    ("speaks", "target"),
    [
        # By default, each dialect is read once and written once.
        pytest.param(
            *pair, marks=() if pair in zip(TARGETS, reversed(TARGETS), strict=True) else pytest.mark.wide
        )
        for pair in permutations(TARGETS, 2)
    ],
)
def test_a_stream_gives_the_same_bytes_wherever_it_is_split(speaks, target):
    body = sample_stream(target)
    given = {b"".join(relayed(speaks, target, [body[:at], body[at:]])[1]) for at in range(len(body) + 1)}
    assert [content(by_id(speaks).decode_reply(one, True))[0] for one in given] == [["Hm.", "Größe ☃"]]


ODD = [None, 7, "x", [[]], {"a": {}}]


@pytest.mark.parametrize("speaks", REQUESTS)
def test_a_request_with_a_wrong_type_anywhere_is_translated_or_refused(speaks):
    wire, translated = {**REQUESTS[speaks], "previous_response_id": None}, 0
    if speaks == "openai-responses":
        wire["input"] = [item for item in wire["input"] if item["type"] != "item_reference"]
    targets = [*TARGETS, onto("anthropic", "claude-haiku-4-5")]
    for odd, target in product(ODD, targets):
        for changed in list(with_one_value_replaced(wire, odd))[1:]:
            with suppress(Untranslatable):
                translated += bool(translate(speaks, changed, target).wire)
    assert translated > 500


@across
def test_a_stream_with_a_wrong_type_anywhere_ends_in_a_stop_or_an_error(speaks, target):
    _, events = REPLIES[target]("Hi", [{"a": 1}], 99)
    odd = ODD[list(TARGETS).index(speaks)]
    for n, event in enumerate(events):
        for changed in with_one_value_replaced(event, odd):
            body = sse(events[:n]) + f"data: {json.dumps(changed)}\n\n".encode() + sse(events[n + 1 :])
            given = b"".join(relayed(speaks, target, [body])[1])
            assert by_id(speaks).decode_reply(given, True).stop_reason != "unknown"
