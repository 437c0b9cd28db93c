"""Properties of the parsers of event streams, replies, requests and MCP messages."""

import json
from contextlib import suppress

import pytest
import zstandard
from hypothesis import given
from hypothesis import strategies as st

from orca_runner.dialects.dialect import ReplyReader
from orca_runner.dialects.events import collect
from orca_runner.dialects.registry import by_id
from orca_runner.dialects.sse import SseParser, parse_stream
from orca_runner.dialects.translation import Translator, Untranslatable
from orca_runner.replay import mcp_tape
from orca_runner.replay.calls import call_key
from orca_runner.replay.tape import Exact, Miss, Tape
from orca_runner.sidecar import codings
from orca_runner.sidecar.hosted import without_hosted_tools
from tests.dialects.agents import TARGETS
from tests.dialects.forks import PATHS, relayed
from tests.dialects.samples import REPLIES, REQUESTS
from tests.support.fuzz import ODD_VALUES, chunks_of, examples, spoiled_bytes, spoiled_json, text_of

each_dialect = pytest.mark.parametrize("dialect", list(REPLIES))
LINE_ENDS = st.sampled_from([b"\n", b"\r\n", b"\r"])
ANY_STREAM = text_of(
    *(
        b"data:",
        b"data",
        b"event: e",
        b":",
        b" ",
        b"\n",
        b"\n\n",
        b"\r",
        b"{",
        b"}",
        b"\xef\xbb\xbf",
        b"\xc3",
        b"x",
    )
)


def fed(parser, chunks):
    return [event for chunk in chunks for event in parser.feed(chunk)] + parser.close()


@given(
    st.lists(st.tuples(st.sampled_from(["", "a", "é"]), text_of(b"x", b" ", b":", b"\n", b"{", b"\xc2\x85"))),
    LINE_ENDS,
    st.sampled_from([b"", b"\xef\xbb\xbf"]),
    st.sampled_from([[], [b": ping"], [b"id: 1", b"retry: 5"]]),
    st.data(),
)
def test_events_come_back_as_they_were_sent(events, line_end, mark, ignored, data):
    lines = []
    for name, text in events:
        lines += [b"event: " + name.encode(), *ignored, *(b"data: " + one for one in text.split(b"\n")), b""]
    stream = mark + b"".join(line + line_end for line in lines)
    found = fed(SseParser(), data.draw(chunks_of(stream)))
    assert [(event.name, event.data) for event in found] == events
    for event in found:
        assert stream[event.start : event.end] == line_end.join(
            b"data: " + one for one in event.data.split(b"\n")
        )


@examples(200)
@given(ANY_STREAM, st.data())
def test_any_bytes_give_the_same_events_wherever_they_are_split(stream, data):
    assert fed(SseParser(), data.draw(chunks_of(stream))) == parse_stream(stream)


@st.composite
def spoiled_replies(draw, dialect):
    whole, events = REPLIES[dialect]("Größe ☃", [{"a": "é"}], 5)
    if draw(st.integers(0, 3)) == 3:
        body = json.dumps(draw(spoiled_json(whole))).encode()
    else:
        events = draw(spoiled_json(events))
        listed = events if isinstance(events, list) else [events]
        body = b"".join(b"data: %b\n\n" % json.dumps(event).encode() for event in listed)
    return draw(st.just(body) | spoiled_bytes(body))


@each_dialect
@examples(40)
@given(st.data(), st.sampled_from(list(TARGETS)), st.booleans())
def test_a_spoiled_reply_reads_the_same_at_any_split_and_is_reworded_to_an_end(dialect, data, speaks, stream):
    body = data.draw(spoiled_replies(dialect))
    chunks = data.draw(chunks_of(body))
    assert collect(fed(ReplyReader(by_id(dialect)), chunks)) == by_id(dialect).decode_reply(body, True)
    given = b"".join(relayed(speaks, dialect, chunks, stream=stream)[1])
    if speaks == dialect:
        assert given == body
    else:
        assert by_id(speaks).decode_reply(given, stream).stop_reason != "unknown"


@each_dialect
@examples(40)
@given(st.data(), st.sampled_from(list(TARGETS)))
def test_a_spoiled_request_matches_itself_and_is_translated_or_refused(dialect, data, target):
    wire = {**REQUESTS[dialect], "previous_response_id": None}
    if dialect == "openai-responses":
        wire["input"] = [item for item in wire["input"] if item["type"] != "item_reference"]
    spoiled = data.draw(spoiled_json(wire))
    sound, body, path = json.dumps(wire).encode(), json.dumps(spoiled).encode(), PATHS[dialect]
    path = path.format(model="m", method="generateContent")

    def found(recorded, live):
        tape = Tape()
        tape.add(1, dialect, recorded, lambda: recorded, path=path)
        return tape.find(dialect, live, path)

    assert isinstance(found(body, body), Exact)
    for recorded, live in ((sound, body), (body, sound)):
        outcome = found(recorded, live)
        assert outcome.reason if isinstance(outcome, Miss) else outcome.seq == 1
    assert len(call_key("POST", "/v1/messages/count_tokens", body)) == 64
    if without := without_hosted_tools(body):
        assert without_hosted_tools(without[0]) is None
    with suppress(Untranslatable):
        assert isinstance(json.loads(Translator(TARGETS[target]).request(dialect, path, {}, body).body), dict)


@given(st.lists(st.binary(max_size=3000) | st.just(bytes(300_000)), min_size=1, max_size=3), st.data())
def test_zstd_frames_decode_to_their_content_up_to_the_cap_and_half_of_one_is_refused(parts, data):
    frames = [zstandard.compress(part) for part in parts]
    most = data.draw(st.integers(1, 1_000_000))
    assert codings.decode(b"".join(frames), "zstd", most) == b"".join(parts)[:most]
    with pytest.raises(ValueError, match="not valid zstd"):
        codings.decode(b"".join(frames)[: -data.draw(st.integers(1, len(frames[-1]) - 1))], "zstd", 1 << 20)


ASKED = {
    "jsonrpc": "2.0",
    "id": 1,
    "method": "tools/call",
    "params": {"name": "a", "arguments": {"b": 1}, "_meta": {"progressToken": 1}},
}
TOLD = [
    {"jsonrpc": "2.0", "method": "notifications/progress", "params": {"progressToken": 1, "_meta": {}}},
    {"jsonrpc": "2.0", "id": 1, "result": {"content": [], "isError": False}},
]


@examples(150)
@given(spoiled_json([ASKED, *TOLD]), st.integers(-(2**53), 2**53) | st.text(), ODD_VALUES)
def test_whatever_passes_for_an_mcp_call_is_answered_under_its_live_id(talk, live_id, token):
    messages = [
        mcp_tape.parse(json.dumps(one).encode()) for one in (talk if isinstance(talk, list) else [talk])
    ]
    if not messages or not messages[0] or messages[0].kind != "request":
        return
    tape, told = mcp_tape.McpTape(), [message for message in messages[1:] if message]
    tape.add_cue("server", 1, messages[0])
    for message in told:
        tape.add_reply(1, message)
    live = {
        **json.loads(messages[0].line),
        "id": live_id,
        "params": {**messages[0].params, "_meta": {"progressToken": token}},
    }
    found = tape.find("server", mcp_tape.parse(json.dumps(live).encode()))
    assert (found.divergence, [reply.kind for reply in found.replies]) == (None, [one.kind for one in told])
    assert all(json.loads(one.line)["id"] == live_id for one in found.replies if one.kind == "response")
