"""Upstreams and agents that misbehave on the wire. The control is the same agent without orca."""

import json

import pytest

from tests.input.rough import FILES, replayed, saw, told, with_orca, without_orca
from tests.input.rough_upstream import MESSAGES, RoughUpstream
from tests.support.forks import vendors_env
from tests.support.lab import wide
from tests.support.runs import succeeded

WHOLE = {"status": 200, "body": b"".join(MESSAGES).decode("latin-1"), "whole": True}
SOUND = [
    *("whole", "sized", "ended by closing", "chunk extensions and trailers", "interim replies", "gzip"),
    *("closes when idle", "after a close", "resets when idle", "after a reset"),
    *("forgets when idle", "after it forgot"),
]
BROKEN_OFF = [
    *("closes after the head", "closes between events", "resets between events", "half a chunk"),
    *("half an event, then closes", "a length too great", "gzip cut short", "gzip that is none"),
]
ENDED_EARLY = ["half an event, then ends", "half an event, ended by closing", "gzip left unfinished"]
GIVEN_UP = ["stalls before the head", "stalls between events", "stalls within an event"]
ERRORS = ["half an error", "answers early and listens on", "answers early and closes"]
UNANSWERED = [
    *("closes before the head", "resets before the head", "half a head", "no HTTP"),
    *("two lengths", "a length that is no number"),
]
# How much of these gets through depends on how their bytes fall into packets, with orca or without.
GARBLED = ["a length too small", "a bad chunk size", "a bad chunk size at once", "gzip gone bad"]

HABITS = [
    *("pipelines", "keeps alive", "expects continue", "dribbles", "speaks HTTP/1.0", "asks to close"),
    *("sends chunks", "sends trailers", "sends gzip", "sends gzip in chunks"),
]
HANG_UPS = [
    "hangs up at once",
    "hangs up in the head",
    "hangs up in the body",
    "hangs up before the last chunk",
]
MALFORMED = ["sends a bad chunk", "sends a bad length", "sends half its gzip", "sends half its deflate"]

ON_DOCKER_TOO = pytest.mark.parametrize(
    "user", [("bubblewrap", "root"), wide(("docker", "plain"))], indirect=True, ids="-".join
)


def only(cases, seen):
    return {case: seen[case] for case in cases}


@ON_DOCKER_TOO
def test_an_upstreams_faults_reach_the_agent_the_trace_and_the_replay(user):
    project = user.project(FILES)
    as_without = [*SOUND, "no content", *BROKEN_OFF, *ENDED_EARLY, *GIVEN_UP, *ERRORS]
    result, upstream = with_orca(user, project, [*as_without, *UNANSWERED, *GARBLED])
    seen, trace = saw(succeeded(result)), told(result.json["runDir"])

    assert only(as_without, seen) == without_orca(user, project, as_without)
    for case in SOUND:
        assert (seen[case][0], upstream.asked[case]) == (WHOLE, 1), case
        assert not {"error", "cut"} & trace[case].keys(), case
    for case in BROKEN_OFF:
        assert (seen[case][0]["whole"], trace[case]["cut"]) == (False, "upstream"), case
        assert "broke off" in trace[case]["error"], case
    for case in ENDED_EARLY:
        assert "before the last event" in trace[case]["error"], case
    for case in GIVEN_UP:
        # The upstream hears that the agent has gone, and so can stop its work.
        assert (json.loads(seen[case][-1]["body"]), trace[case]["cut"]) == ({"happened": True}, "agent"), case
    assert trace["stalls before the head"]["abandoned"]
    assert [trace[case]["status"] for case in ERRORS] == [400, 413, 413]
    for case in UNANSWERED:
        # Clients try again after this, as they do after a broken connection.
        assert (seen[case][0]["status"], trace[case]["headers"]["x-should-retry"]) == (502, "true"), case
        assert trace[case]["made_by_orca"] and "got no answer" in trace[case]["error"], case
    for case in GARBLED:
        (reply,) = seen[case]
        assert reply["status"] == 502 or (reply != WHOLE and WHOLE["body"].startswith(reply["body"])), case
        assert trace[case]["error"], case
    for case in seen.keys() - {"stalls before the head"}:
        assert trace[case]["body"] == seen[case][0]["body"], case

    assert replayed(user, project) == seen


@ON_DOCKER_TOO
def test_an_agent_may_speak_http_in_any_way_and_hang_up_anywhere(user):
    project = user.project(FILES)
    result, upstream = with_orca(user, project, [*HANG_UPS, *MALFORMED, "sends HEAD", *HABITS])
    seen, trace = saw(succeeded(result)), told(result.json["runDir"])

    assert only(HABITS, seen) == without_orca(user, project, HABITS)
    assert all(seen[case][-1].items() >= WHOLE.items() for case in HABITS)
    assert [seen[case][0]["status"] for case in MALFORMED] == [400] * len(MALFORMED)
    # No model's API has a use for HEAD. Its refusal has no body.
    assert seen["sends HEAD"] == [{"status": 403, "body": "", "whole": True, "after": ""}]
    asked = {*HABITS, "again", "pipelines 1", "pipelines 2", "pipelines 3"} - {"pipelines"}
    assert upstream.asked == dict.fromkeys(asked, 1)
    assert {case: attrs["body"] for case, attrs in trace.items()} == dict.fromkeys(asked, WHOLE["body"])

    assert replayed(user, project) == seen


@pytest.mark.parametrize(("mends", "statuses"), [wide(True, [502, 200]), (False, [502, 502, 400])])
def test_a_reset_of_the_very_first_request_may_be_retried_but_not_without_end(any_user, mends, statuses):
    project = any_user.project(FILES)
    result, _ = with_orca(any_user, project, ["resets at first"], mends=mends)
    assert [reply["status"] for reply in saw(result)["resets at first"]] == statuses
    assert ("upstream.failed" in result.stderr) != mends


@pytest.mark.parametrize("model", [wide("anthropic/other"), "openai-chat/other"])
def test_a_fork_never_passes_a_spoiled_reply_off_as_whole(any_user, model):
    project = any_user.project(FILES)
    spoiled = [*BROKEN_OFF, *ENDED_EARLY, "a bad chunk size", "gzip gone bad"]
    sound = [*SOUND, "resets before the head", *HABITS]
    with_orca(any_user, project, [*sound, *spoiled], mends=True)
    with RoughUpstream(mends=True) as upstream:
        flags = ("--from", "1", "--model", model, "--json")
        result = any_user.orca("fork", "last", *flags, cwd=project, env=vendors_env(upstream))
    seen = saw(result)
    run = result.json["forkRunId"]
    trace = told(project / ".orca/runs" / run)

    for case in sound:
        assert any("message_stop" in reply["body"] and reply["whole"] for reply in seen[case]), case
    # The fork has waited that one out.
    assert upstream.asked["resets before the head"] == 2
    for case in spoiled:
        assert "message_stop" not in seen[case][0]["body"] and trace[case]["error"], case

    assert replayed(any_user, project, run) == seen
