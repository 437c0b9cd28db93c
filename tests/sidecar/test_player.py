"""A recording, played to the same agent and to one that strays."""

import json
import random
import string
import threading
from concurrent.futures import ThreadPoolExecutor
from http.client import RemoteDisconnected

import pytest

from orca_runner.errors import TraceError
from orca_runner.scripted.server import Response
from orca_runner.sidecar import player, proof
from tests.sidecar.rig import WAIT_S, calls, cut, eventually, hear, paused, question, says, used

TITLE = question("Name this chat.", system="Write a title.", tools=[])
FIRST = question("Fix it.")
SECOND = question("Fix it.", *used("t1", command="fix"))
SECRET = "sk-" + "".join(random.Random(1).choices(string.ascii_letters + string.digits, k=40))


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    monkeypatch.setattr(player, "LONGEST_WAIT_S", 0.1)


def fix(run, files=None):
    heard = [run.ask(FIRST)]
    for name, text in ({"calc.py": "fixed\n"} if files is None else files).items():
        (run.work / name).write_text(text)
    return [*heard, run.ask(SECOND)]


@pytest.fixture
def recorded(rig):
    origin = rig.origin(calls("t1", command="fix"), says("Done."))
    run = rig.record(origin.url)
    run.heard = fix(run)
    run.finish()
    origin.stop()
    return run


def test_the_same_agent_is_exact_and_leaves_a_report_without_exchanges(rig, recorded):
    replay = rig.replay(recorded, strict=True)
    assert fix(replay) == recorded.heard
    outcome = replay.finish()

    found = outcome.proof
    assert (outcome.exit_code, found.exchanges, found.exact, found.unused) == (0, 2, 2, 0)
    assert (found.trees_matched, found.trees_total, found.divergences) == (3, 3, ())
    start, *middle, end = replay.events()
    assert (start.attrs["mode"], start.attrs["parent_run"]) == ("replay", recorded.trace.run_id)
    assert {event.type for event in middle} == {"fs.snapshot", "fs.change"}
    assert (end.attrs["matched"], end.attrs["agent_exit_code"], end.attrs["trees_matched"]) == (2, 0, 3)
    assert replay.trace.verify() == []


@pytest.mark.parametrize(("strict", "exit_code"), [(False, 0), (True, 1)])
def test_a_tree_that_differs_is_a_divergence_that_names_its_paths(rig, recorded, strict, exit_code):
    replay = rig.replay(recorded, strict=strict)
    fix(replay, {"calc.py": "other\n", "stray.txt": "left over\n"})
    outcome = replay.finish()
    assert (outcome.exit_code, outcome.proof.trees_matched, outcome.proof.trees_total) == (exit_code, 1, 3)
    assert "at turn 2: 'calc.py' (differs), 'stray.txt' (extra)" in outcome.proof.divergences[0].detail
    assert len(replay.events("divergence")) == 2


def test_a_volatile_file_is_counted_and_is_no_difference(rig, recorded):
    replay = rig.replay(recorded, strict=True)
    fix(replay, {"calc.py": "fixed\n", "calc.pyc": "compiled"})
    outcome = replay.finish()
    assert (outcome.exit_code, outcome.proof.trees_matched, sum(outcome.proof.normalised.values())) == (
        0,
        3,
        2,
    )


@pytest.mark.parametrize("settles", [True, False])
def test_a_live_tree_that_is_still_changing_gets_a_bounded_time(rig, recorded, monkeypatch, settles):
    monkeypatch.setattr(proof, "SETTLE_S", WAIT_S if settles else 0.1)
    replay = rig.replay(recorded)
    replay.ask(FIRST)
    replay.busy = lambda: True
    connection = replay.send(SECOND)
    eventually(lambda: replay.unsettled() == [False, True])
    if settles:
        (replay.work / "calc.py").write_text("fixed\n")
    hear(connection)
    assert replay.finish().proof.trees_matched == (3 if settles else 1)


def test_a_tree_recorded_as_unsettled_is_counted_apart(rig):
    run = rig.record(rig.origin(says("hi")).url)
    run.busy = lambda: True
    run.ask(FIRST)
    run.finish()
    replay = rig.replay(run)
    replay.ask(FIRST)
    found = replay.finish().proof
    assert (found.trees_unsettled, found.trees_total) == (1, 1)


def test_a_title_may_come_late_or_never(rig):
    run = rig.record(rig.origin(says("A title"), calls("t1", command="fix"), says("Done.")).url)
    title = run.ask(TITLE)
    fix(run)
    run.finish()

    late = rig.replay(run, strict=True)
    fix(late)
    assert late.ask(TITLE) == title
    outcome = late.finish()
    assert (outcome.exit_code, outcome.proof.exact, outcome.proof.trees_unsettled) == (0, 3, 1)
    never = rig.replay(run, strict=True)
    fix(never)
    outcome = never.finish()
    assert (outcome.exit_code, outcome.proof.unused) == (0, 1)


@pytest.mark.parametrize(
    ("harness", "extra", "exit_code"), [(True, TITLE, 0), (False, TITLE, 1), (True, question("More."), 1)]
)
def test_only_a_known_agent_may_ask_for_a_title_that_was_not_recorded(
    rig, recorded, harness, extra, exit_code
):
    replay = rig.replay(recorded, strict=True, harness=harness)
    fix(replay)
    assert replay.ask(extra).status >= 400
    outcome = replay.finish()
    assert (outcome.exit_code, outcome.proof.normalised.get("side-request", 0)) == (exit_code, 1 - exit_code)


@pytest.mark.parametrize(("agent_exit", "exit_code"), [(0, 1), (7, 7)])
def test_a_conversation_left_unfinished_is_no_success(rig, recorded, agent_exit, exit_code):
    replay = rig.replay(recorded)
    replay.ask(FIRST)
    outcome = replay.finish(agent_exit)
    assert (outcome.exit_code, outcome.proof.unused, outcome.proof.unfinished) == (exit_code, 1, True)


def test_parallel_requests_that_differ_only_in_the_system_prompt_get_their_own_answers(rig):
    together = threading.Barrier(8)

    def answer(request):
        together.wait(WAIT_S)
        return says(request.json["system"])

    def ask_all(run, numbers):
        with ThreadPoolExecutor(8) as pool:
            heard = pool.map(lambda number: run.ask(question("Sum up.", system=f"Page {number}")), numbers)
            assert [each.body for each in heard] == [b"".join(says(f"Page {number}")) for number in numbers]
        return run.finish()

    run = rig.record(rig.origin(answer).url)
    ask_all(run, range(8))
    assert ask_all(rig.replay(run), range(7, -1, -1)).proof.exact == 8


def test_a_request_that_drifted_is_served_and_reported(rig, recorded):
    replay = rig.replay(recorded)
    replay.ask(FIRST)
    (replay.work / "calc.py").write_text("fixed\n")
    assert replay.ask(question("Fix it.", *used("t1", "3 tests failed", command="fix"))) == recorded.heard[1]
    found = replay.finish().proof
    assert (found.exact, len(found.divergences)) == (1, 1)
    assert found.divergences[0].source_seq == recorded.events("model.request")[1].seq


def test_a_halt_stops_the_agent_once_and_shows_a_redacted_difference(rig, recorded):
    replay = rig.replay(recorded)
    answers = [replay.ask(request) for request in (question(f"Use {SECRET}"), question("Again?"), FIRST)]
    outcome = replay.finish(137)

    assert {(heard.status, heard.headers["x-should-retry"]) for heard in answers} == {(400, "false")}
    assert json.loads(answers[0].body)["error"]["type"] == "invalid_request_error"
    assert (outcome.exit_code, outcome.proof.unmatched, replay.stops) == (1, 1, [True])
    assert outcome.proof.divergences == ()
    halt = outcome.proof.halt
    assert (halt.turn, "Fix it." in halt.recorded, "Use " in halt.live) == (1, True, True)
    assert SECRET[3:20] not in str(outcome) + replay.stored().decode(errors="replace")
    assert [event.attrs["rule"] for event in replay.events("error")] == ["replay_unmatched"]


def test_a_stream_that_the_upstream_cut_is_cut_again(rig):
    run = rig.record(rig.origin(cut(says("hi"), 3)).url)
    # The stream breaks while its start still waits for the snapshot.
    run.busy = lambda: threading.Event().wait(0.1)
    heard = run.ask(FIRST)
    assert (heard.body, heard.cut, run.finish().model_errors) == (b"".join(says("hi")[:3]), True, 1)
    assert rig.replay(run).ask(FIRST) == heard


def test_a_stream_that_the_agent_cut_replays_as_far_as_it_went(rig, gate):
    run = rig.record(rig.origin(paused(says("hi"), 1, gate)).url)
    connection = run.send(FIRST)
    with connection.getresponse() as response:
        first = response.read1()
    connection.close()
    assert eventually(lambda: run.events("model.response"))[0].attrs["cut"] == "agent"
    run.finish()
    heard = rig.replay(run).ask(FIRST)
    assert (heard.body, heard.cut) == (first, True)


def test_a_call_abandoned_before_any_response_is_no_exchange_and_no_halt(rig, gate):
    origin = rig.origin(lambda _: gate.wait(WAIT_S) and b"{}", says("hi"))
    run = rig.record(origin.url)
    connection = run.send(TITLE)
    eventually(lambda: origin.requests)
    connection.close()
    eventually(lambda: run.events("net.response"))
    run.ask(FIRST)
    assert run.finish().model_exchanges == 1

    replay = rig.replay(run, strict=True)
    with pytest.raises(RemoteDisconnected):
        replay.ask(TITLE)
    assert (replay.ask(TITLE).status, replay.ask(FIRST).status) == (403, 200)
    outcome = replay.finish()
    assert (outcome.exit_code, outcome.proof.exact, outcome.proof.exchanges) == (0, 1, 1)


def test_a_back_off_is_skipped_only_where_the_agent_went_on_to_retry(rig):
    busy = Response(b"{}", 429, {"retry-after": "30", "x-should-retry": "true"})
    run = rig.record(rig.origin(busy, says("hi"), busy).url)
    assert [run.ask(request).headers.get("retry-after") for request in (FIRST, FIRST, TITLE)] == [
        "30",
        None,
        "30",
    ]
    run.finish()
    replay = rig.replay(run)
    retried, answered, final = (replay.ask(request) for request in (FIRST, FIRST, TITLE))
    assert (retried.status, retried.headers["retry-after-ms"], retried.headers["x-should-retry"]) == (
        429,
        "1",
        "true",
    )
    assert (answered.status, final.headers["retry-after"]) == (200, "30")


def test_other_calls_replay_by_key_and_a_miss_is_no_halt(rig):
    run = rig.record(rig.origin(b'{"n":1}', b'{"n":2}', b'{"n":3}', Response(b'{"n":4}', 400)).url)
    run.ask(None, "/v1/models")
    run.ask(None, "/v1/models")
    run.ask(None, "/v1/models", {"authorization": "Bearer x"})
    run.ask(b"not JSON")
    assert (run.finish().model_exchanges, len(run.events("net.response"))) == (0, 4)

    replay = rig.replay(run)
    assert replay.ask(b"not JSON").body == b'{"n":4}'
    assert replay.ask(None, "/v1/models", {"authorization": "Bearer x"}).body == b'{"n":3}'
    assert [replay.ask(None, "/v1/models").body for _ in range(3)] == [b'{"n":1}', b'{"n":2}', b'{"n":2}']
    assert [replay.ask(FIRST, "/v1/messages/count_tokens").status for _ in range(2)] == [400, 400]
    outcome = replay.finish()
    assert (outcome.exit_code, len(outcome.proof.divergences), replay.stops) == (0, 1, [])


@pytest.mark.parametrize("where", ["vault", "written", "found", "nowhere"])
def test_a_removed_value_comes_back_from_wherever_it_still_is(rig, where):
    if where == "found":
        (rig.project / "settings.py").write_text(f"TOKEN = '{SECRET}'\n")
    run = rig.record(rig.origin(calls("t1", text=SECRET), says("Done.")).url)

    def act(run):
        heard = run.ask(FIRST)
        arguments = json.loads(json.loads(heard.body.splitlines()[7][6:])["delta"]["partial_json"])
        if where == "written":
            (run.work / "token.txt").write_text(arguments["text"])
        run.ask(question("Fix it.", *used("t1", **arguments)))
        return arguments["text"], run.finish()

    act(run)
    assert SECRET.encode() not in (run.job.run_dir / "events.jsonl").read_bytes()
    if where != "vault":
        (run.job.run_dir / "vault").unlink()
    text, outcome = act(rig.replay(run, strict=True))
    if where == "nowhere":
        assert (outcome.exit_code, outcome.proof.placeholders) == (1, (text,))
    else:
        assert (outcome.exit_code, outcome.proof.exact, text) == (0, 2, SECRET)


def test_a_secret_that_the_user_passed_in_matches_though_it_was_never_stored(rig):
    run = rig.record(rig.origin(says("hi")).url, secrets=("correct-horse",))
    run.ask(question("It is correct-horse."))
    run.finish()
    replay = rig.replay(run, secrets=("battery-staple",))
    replay.ask(question("It is battery-staple."))
    assert replay.finish().proof.exact == 1


ODD = {
    "half a character": (question("Go.", *used("t0", "\ud83d")), calls("t1", text="\ud83d")),
    "a huge number": (question("Go.", *used("t0", n=10**30)), calls("t1", n=10**30)),
    "deep nesting": (FIRST, calls("t1", deep=json.loads("[" * 400 + "]" * 400))),
    "wrong types": ({"model": 1, "messages": [1, None, {"content": {}}]}, [b"data: [1]\n\n", b"\xff\x00"]),
    "no history": ({"messages": 7}, b""),
    "not UTF-8": (b'{"messages":[{"role":"user","content":"\xff"}]}', b"\xfe"),
}


@pytest.mark.parametrize("kind", ODD)
def test_odd_bodies_and_file_names_are_recorded_and_replayed(rig, kind):
    def act(run):
        (run.work / "odd-\udcff\n").write_text("x")
        return run.ask(request), run.finish().exit_code

    request, reply = ODD[kind]
    run = rig.record(rig.origin(reply).url)
    heard, _ = act(run)
    assert (heard.status, heard.cut) == (200, False)
    assert act(rig.replay(run, strict=True)) == (heard, 0)


@pytest.mark.parametrize("damage", ["altered", "blob", "attrs", "tree"])
def test_a_damaged_recording_is_refused_before_anything_is_served(rig, damage):
    run = rig.record(rig.origin(says("hi " * 20_000)).url)
    (run.work / "new.txt").write_text("new")
    run.ask(FIRST)
    events = run.job.run_dir / "events.jsonl"
    manifest = run.job.run_dir / "manifest.json"
    unsealed = manifest.read_bytes()
    run.finish()
    if damage == "blob":
        next(path for path in (run.job.run_dir / "blobs").rglob("*") if path.is_file()).unlink()
    elif damage == "tree":
        tree = run.events("fs.snapshot")[-1].attrs["tree"]
        (run.job.run_dir / "fs" / "objects" / tree[:2] / tree[2:]).unlink()
    elif damage == "altered":
        events.write_bytes(events.read_bytes().replace(b"Fix it.", b"Mix it."))
    else:
        manifest.write_bytes(unsealed)
        events.write_bytes(events.read_bytes().replace(b'"status":200', b'"status":"OK"'))
    with pytest.raises(TraceError, match="damaged"):
        rig.replay(run)


def test_a_run_that_was_killed_mid_write_replays_what_it_holds(rig):
    run = rig.record(rig.origin(says("hi")).url)
    heard = run.ask(FIRST)
    files = {name: (run.job.run_dir / name).read_bytes() for name in ("manifest.json", "events.jsonl")}
    run.finish()
    (run.job.run_dir / "manifest.json").write_bytes(files["manifest.json"])
    (run.job.run_dir / "events.jsonl").write_bytes(files["events.jsonl"] + b'{"seq":5,"ts')
    assert rig.replay(run).ask(FIRST) == heard
