"""The limits of docs/limits.md on requests and replies: at each it works, and past it there is a refusal."""

import gzip
import json

import pytest

from orca_runner.nesting import MAX_LEVELS
from orca_runner.sidecar.proxy import BODY_LIMIT
from orca_runner.sidecar.upstream import REPLY_LIMIT
from tests.input.capped import MIB, capped
from tests.input.rough import FILES, replayed, saw, told, with_orca
from tests.input.rough_upstream import GZIP, MESSAGES, RoughUpstream, endless, event, sized
from tests.support.forks import events, vendors_env
from tests.support.lab import wide
from tests.support.runs import succeeded

WORDS = b"a b c d " * (MIB // 8)


def statuses(result):
    return {case: replies[0]["status"] for case, replies in saw(result).items()}


def test_a_request_past_the_limit_is_refused_however_it_is_sent_and_the_run_goes_on(any_user):
    over = [f"weighs {how} {BODY_LIMIT + 1}" for how in ("plainly", "chunked", "gzipped")]
    over.append(f"weighs gzipped {8 << 30}")
    result, upstream = with_orca(any_user, any_user.project(FILES), [*over, "whole"], run=capped(any_user))
    assert statuses(succeeded(result)) == dict.fromkeys(over, 413) | {"whole": 200}
    assert all("over the limit of 64 MiB" in saw(result)[case][0]["body"] for case in over)
    assert list(upstream.asked) == ["whole"]


@pytest.mark.wide
@pytest.mark.parametrize("how", ["plainly", "chunked", "gzipped"])
def test_a_request_at_the_limit_is_recorded_and_replayed(any_user, how):
    project, case, orca = any_user.project(FILES), f"weighs {how} {BODY_LIMIT}", capped(any_user, 2048, 60)
    result, _ = with_orca(any_user, project, [case], run=orca)
    assert statuses(succeeded(result)) == {case: 200}
    assert saw(succeeded(orca("replay", "--strict", cwd=project))) == saw(result)


def delta(size):
    return event("content_block_delta", index=0, delta={"type": "text_delta", "text": WORDS[:size].decode()})


PAST = {
    "an endless line": lambda: endless(MESSAGES[0] + b"data: ", WORDS),
    "an endless event": lambda: endless(MESSAGES[0], (b"data: " + WORDS[:1000] + b"\n") * 1000),
    "endless events": lambda: endless(MESSAGES[0], delta(1000) * 1000),
    "endless gzip": lambda: endless(gzip.compress(MESSAGES[0]), gzip.compress(WORDS * 512), GZIP),
}


@pytest.mark.parametrize("case", [wide(case) for case in PAST])
def test_a_reply_past_the_limit_is_cut_off_and_named_and_the_run_goes_on(any_user, case):
    project, orca, more = any_user.project(FILES), capped(any_user, 3072, 90), {case: PAST[case]()}
    result, _ = with_orca(any_user, project, [case, "whole"], run=orca, more=more, timeout=280)
    assert [replies[0]["whole"] for replies in saw(succeeded(result)).values()] == [False, True]
    assert "over the limit of 128 MiB" in result.stderr
    assert "over the limit of 128 MiB" in told(result.json["runDir"])[case]["error"]
    assert saw(succeeded(orca("replay", "--strict", cwd=project))) == saw(result)


@pytest.mark.wide
def test_a_fork_that_rewords_an_endless_line_cuts_it_off_too(any_user):
    project = any_user.project(FILES)
    with_orca(any_user, project, ["asked"])
    with RoughUpstream(more={"asked": endless(b"data: ", WORDS)}) as upstream:
        fork = ("fork", "last", "--from", "1", "--model", "openai-chat/other")
        result = capped(any_user, 1024)(*fork, cwd=project, env=vendors_env(upstream))
    assert not saw(result)["asked"][0]["whole"] and "over the limit of 128 MiB" in result.stderr


@pytest.mark.wide
def test_a_reply_at_the_limit_is_recorded_and_replayed(any_user):
    body = MESSAGES[0] + delta(MIB) * 127
    body += delta(REPLY_LIMIT - len(body + delta(0) + MESSAGES[2])) + MESSAGES[2]
    assert len(body) == REPLY_LIMIT
    project, orca = any_user.project(FILES), capped(any_user, 3072, 90)
    result, _ = with_orca(any_user, project, ["large"], run=orca, more={"large": [sized(body)]}, timeout=280)
    (reply,) = saw(succeeded(result))["large"]
    assert reply["whole"] and reply["body"].startswith(f"{REPLY_LIMIT} bytes")
    assert saw(succeeded(orca("replay", "--strict", cwd=project))) == saw(result)


def arguments(levels):
    return '{"a":' + "[" * (levels - 1) + "]" * (levels - 1) + "}"


def calling(text):
    call = {"type": "tool_use", "id": "a", "name": "t", "input": {}}
    grown = {"type": "input_json_delta", "partial_json": text}
    middle = event("content_block_start", index=1, content_block=call)
    return [sized(MESSAGES[0] + middle + event("content_block_delta", index=1, delta=grown) + MESSAGES[2])]


def test_json_past_the_nesting_limit_passes_and_replays_as_text(any_user):
    # Just under 1,000 is where a parser still takes what Python can no longer walk.
    depths = [MAX_LEVELS, MAX_LEVELS + 1, *range(940, 1000, 6), 100_000]
    replies = {f"calls {levels}": calling(arguments(levels)) for levels in depths}
    cases = [*replies, *(f"nests {levels}" for levels in depths)]
    project, orca = any_user.project(FILES), capped(any_user)
    result, _ = with_orca(any_user, project, cases, run=orca, more=replies)
    assert statuses(succeeded(result)) == dict.fromkeys(cases, 200)
    inputs = [call["attrs"]["input"] for call in events(any_user, project, "last", "tool.call")]
    assert inputs == [json.loads(arguments(MAX_LEVELS)), *map(arguments, depths[1:])]
    assert replayed(any_user, project) == saw(result)
    succeeded(orca("export", "last", "-o", "run.html", cwd=project))


@pytest.mark.wide
@pytest.mark.parametrize("first", [MAX_LEVELS, 2000])
def test_a_fork_translates_a_request_at_the_nesting_limit_and_refuses_one_past_it(any_user, first):
    project, cases = any_user.project(FILES), [f"nests {first}", f"nests {MAX_LEVELS + 1}"]
    with_orca(any_user, project, cases)
    with RoughUpstream() as upstream:
        fork = ("fork", "last", "--from", "1", "--model", "openai-chat/other")
        result = capped(any_user)(*fork, cwd=project, env=vendors_env(upstream))
    assert list(statuses(result).values()) == [200 if first == MAX_LEVELS else 400, 400]
    assert f"at most {MAX_LEVELS} levels" in saw(result)[cases[1]][0]["body"]
