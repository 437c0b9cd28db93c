"""What a recording holds, and when."""

import errno
import threading

import orca_trace
import pytest

from orca_runner.errors import TraceError
from orca_runner.replay.asides import asides
from orca_runner.scripted.server import Response
from orca_runner.sidecar.job import Ending
from orca_runner.sidecar.runlog import RunLog
from orca_runner.sidecar.session import recover
from orca_runner.sidecar.tools import PATIENCE
from orca_runner.trace.reader import Trace
from orca_runner.trace.writer import TraceWriter
from orca_runner.workspace.snapshots import Snapshotter
from tests.sidecar.rig import WAIT_S, calls, eventually, hear, paused, question, says, used

TITLE = question("Name this chat.", system="Write a title.", tools=[])


def stall(monkeypatch, owner, name, gate, when=lambda *args: True):
    """Make a method wait for `gate`. Gives an event that says when one is waiting."""
    real, waiting = getattr(owner, name), threading.Event()

    def slow(self, *args, **options):
        if when(*args):
            waiting.set()
            gate.wait(WAIT_S)
        return real(self, *args, **options)

    monkeypatch.setattr(owner, name, slow)
    return waiting


def arrives_soon(connection, read):
    connection.sock.settimeout(0.2)
    try:
        return read()
    except TimeoutError:
        return None


def test_a_run_is_written_whole_and_in_order(rig):
    origin = rig.origin(calls("t1", command="fix"), says("Done."))
    run = rig.record(origin.url, side_files={"sandbox.json": {"a": 1}}, start_attrs={"runtime": "test"})
    run.ask(question("Fix it."))
    (run.work / "calc.py").write_text("def add(a, b):\n    return a + b\n")
    run.ask(question("Fix it.", *used("t1", "fixed", command="fix"), {"role": "system", "content": "Hurry."}))
    (run.work / "notes.txt").write_text("done\n")
    outcome = run.finish(3)

    events = run.events()
    assert [(event.turn, event.type, list(event.causes)) for event in events] == [
        (0, "run.start", []),
        (0, "fs.snapshot", []),
        (1, "fs.snapshot", []),
        (1, "model.request", []),
        (1, "model.response", [3]),
        (1, "tool.call", [4]),
        (2, "fs.snapshot", []),
        (2, "fs.change", []),
        (2, "tool.result", [5]),
        (2, "model.request", [8]),
        (2, "model.response", [9]),
        (2, "fs.snapshot", []),
        (2, "fs.change", []),
        (2, "run.end", []),
    ]
    assert events[0].attrs["runtime"] == "test"
    assert events[5].attrs == {"tool_use_id": "t1", "name": "run", "input": {"command": "fix"}}
    assert events[7].attrs == {"path": "calc.py", "status": "modified", "insertions": 1, "deletions": 1}
    assert (events[8].attrs["name"], events[8].payload, events[9].attrs["snapshot"]) == ("run", "fixed", 6)
    assert (events[4].attrs["input_tokens"], events[4].attrs["stop_reason"]) == (7, "tool_use")
    assert (outcome.exit_code, outcome.events, outcome.changed_files, outcome.pending) == (3, 14, 2, True)
    assert run.unsettled() == [False, False]
    assert run.trace.side_file("sandbox.json") == {"a": 1}
    reader = orca_trace.TraceReader.open(run.job.run_dir)
    assert (len(reader.events()), reader.problems(), reader.verify_integrity()[0]) == (14, [], True)


def test_each_result_is_derived_once_however_long_or_often_repeated_the_history(rig):
    run = rig.record(rig.origin(*(calls(f"t{n}") for n in range(9)), says("Done.")).url)
    history = ["Go."]
    for number in range(9):
        run.ask(question(*history))
        history += used(f"t{number}")
    run.ask(question(*history, *["And another thing."] * 9))
    run.ask(question(*history))
    assert [event.attrs["tool_use_id"] for event in run.events("tool.result")] == [f"t{n}" for n in range(9)]
    assert not any(run.unsettled())


def test_a_call_id_that_a_server_uses_again_gets_its_own_result(rig):
    run = rig.record(rig.origin(calls("call_0"), calls("call_0"), says("Done.")).url)
    run.ask(question("Go."))
    run.ask(question("Go.", *used("call_0", "first")))
    run.ask(question("Go.", *used("call_0", "first"), *used("call_0", "second")))
    assert [event.payload for event in run.events("tool.result")] == ["first", "second"]


def test_a_busy_sandbox_unsettles_its_snapshot(rig):
    run = rig.record(rig.origin(says("hi")).url)
    for busy in (True, False):
        run.busy = lambda busy=busy: busy
        run.ask(question("hi"))
    assert run.unsettled() == [True, False]


def test_a_title_that_races_a_tool_unsettles_only_itself(rig):
    run = rig.record(rig.origin(calls("t1"), says("A title"), says("Done.")).url)
    for request in (question("Go."), TITLE, question("Go.", *used("t1"))):
        run.ask(request)
    assert run.unsettled() == [False, True, False]


@pytest.mark.parametrize("harness", [True, False])
def test_a_known_agents_title_after_the_last_turn_is_no_work(rig, harness):
    run = rig.record(rig.origin(says("hi")).url, harness=harness)
    for request in (TITLE, question("Go."), TITLE):
        run.ask(request)
    pairs = list(zip(run.events("model.request"), run.events("model.response"), strict=True))
    assert [request.seq in asides(pairs) for request, _ in pairs] == [True, False, harness]


def test_a_sub_agent_is_unsettled_for_as_long_as_it_works(rig):
    task, turns = "Look into the failing test.", PATIENCE + 2
    run = rig.record(rig.origin(calls("task", prompt=task), says("Looking.")).url)
    run.ask(question("Go."))
    for turn in range(turns):
        run.ask(question(task, *["More."] * turn, system="You are a helper."))
    run.ask(question("Go.", *used("task", prompt=task)))
    assert run.unsettled() == [False, *[True] * turns, False]


def test_a_call_that_its_own_conversation_drops_unsettles_nothing(rig):
    run = rig.record(rig.origin(calls("t1"), says("hi")).url)
    for request in (question("Go."), question("Go.", "Never mind."), TITLE):
        run.ask(request)
    assert run.unsettled() == [False] * 3


def test_a_call_whose_result_goes_into_a_summary_unsettles_nothing(rig):
    run = rig.record(rig.origin(calls("t1"), says("hi")).url)
    told = "<conversation>\n[User]: Go.\n[Tool result]: ok\n</conversation>"
    for request in (question("Go."), question(told, system="Summarise.", tools=[]), question("Go on.")):
        run.ask(request)
    assert run.unsettled() == [False] * 3


def test_a_call_that_is_never_answered_is_given_up_on(rig):
    run = rig.record(rig.origin(calls("submit", answer="It is forty-two."), says("hi")).url)
    for number in range(PATIENCE + 3):
        run.ask(question(f"Task {number}."))
    assert run.unsettled() == [False, *[True] * PATIENCE, False, False]


def test_a_tool_that_starts_before_its_reply_ends_unsettles_a_snapshot(rig, gate):
    run = rig.record(rig.origin(paused(calls("t1"), 4, gate), says("A title")).url)
    connection = run.send(question("Go."))
    response = connection.getresponse()
    while b"content_block_stop" not in response.read1():
        pass
    run.ask(TITLE)
    gate.set()
    hear(connection, response)
    assert run.unsettled() == [False, True]


def test_a_slow_snapshot_holds_its_own_reply_but_not_the_upstream_nor_another_stream(rig, gate, monkeypatch):
    flow = threading.Event()
    origin = rig.origin(paused(says("first"), 1, flow), says("second"))
    run = rig.record(origin.url)
    first = run.send(question("one"))
    first_response = first.getresponse()
    stall(monkeypatch, Snapshotter, "take", gate)
    second = run.send(question("two"))
    eventually(lambda: len(origin.requests) == 2)
    flow.set()

    assert hear(first, first_response).body == b"".join(says("first"))
    assert arrives_soon(second, lambda: second.sock.recv(1)) is None
    gate.set()
    second.sock.settimeout(WAIT_S)
    assert hear(second).body == b"".join(says("second"))


@pytest.mark.parametrize(
    ("reply", "end"),
    [
        (says("hi"), b"message_stop"),
        ([b'data: {"choices":[]}\n\n', b"data: [DO", b"NE]\n\n"], b"[DONE]"),
        ([b"event: response.completed\r\n", b"data: {}\r\n\r\n"], b"{}"),
        (b"{}", b"0\r\n\r\n"),
        (Response(b"{}", 429), b"429"),
    ],
)
def test_the_agent_sees_no_end_before_the_exchange_is_on_disk(rig, gate, monkeypatch, reply, end):
    run = rig.record(rig.origin(reply).url)
    waiting = stall(monkeypatch, TraceWriter, "append", gate, lambda kind, *_: kind == "model.response")
    connection = run.send(question("hi"))
    assert waiting.wait(WAIT_S)
    seen = b""
    while data := arrives_soon(connection, lambda: connection.sock.recv(65536)):
        seen += data
    assert end not in seen
    assert run.ask(None, "/v1/files").status == 403, "the loop is free meanwhile"
    gate.set()
    connection.sock.settimeout(WAIT_S)
    while not seen.endswith(b"0\r\n\r\n"):
        seen += connection.sock.recv(65536)
    assert len(run.events("model.response")) == 1
    connection.close()


def test_an_error_inside_a_200_stream_reaches_the_agent_and_counts(rig):
    error = b'event: error\ndata: {"type":"error","error":{"type":"overloaded_error","message":"Busy"}}\n\n'
    run = rig.record(rig.origin([*says("hi")[:3], error]).url)
    assert run.ask(question("hi")).body.endswith(error)
    outcome = run.finish()
    assert (outcome.model_errors, outcome.last_error) == (1, "Busy")


def test_a_run_that_cannot_be_written_answers_nothing_more(rig, monkeypatch):
    origin = rig.origin(says("hi"))
    run = rig.record(origin.url)
    real = TraceWriter.append

    def full(self, kind, *args, **options):
        if kind == "model.response":
            raise OSError(errno.ENOSPC, "No space left on device")
        return real(self, kind, *args, **options)

    monkeypatch.setattr(TraceWriter, "append", full)
    heard = run.ask(question("hi"))
    assert heard.cut
    assert b"message_stop" not in heard.body
    assert "No space left" in str(run.session.broken.exception())
    assert (run.ask(question("hi")).status, len(origin.requests)) == (400, 1)
    (run.work / "work.txt").write_text("kept\n")
    with pytest.raises(TraceError):
        run.finish()
    assert any(run.job.files.pending_dir.iterdir())


def test_finishing_with_calls_open_keeps_what_arrived(rig, gate):
    origin = rig.origin(paused(says("hi"), 1, gate), lambda _: gate.wait(WAIT_S) and b"{}")
    run = rig.record(origin.url)
    streaming = run.send(question("one"))
    response = streaming.getresponse()
    response.read1()
    waiting = run.send(question("two"))
    eventually(lambda: len(origin.requests) == 2)
    run.finish(None)

    (cut,), (abandoned,) = run.events("model.response"), run.events("net.response")
    assert (run.trace.body(cut), cut.attrs["cut"], abandoned.attrs["abandoned"]) == (
        says("hi")[0],
        "agent",
        True,
    )
    turns = [event.turn for event in run.events()]
    assert (turns, run.trace.integrity()) == (sorted(turns), "verified")
    assert hear(streaming, response).cut
    waiting.close()


def test_without_a_snapshot_for_each_turn_the_first_and_last_are_still_taken(rig):
    run = rig.record(rig.origin(calls("t1"), says("Done.")).url, every_turn=False)
    run.ask(question("Go."))
    run.ask(question("Go.", *used("t1")))
    run.finish()
    assert (len(run.events("fs.snapshot")), len(run.events("tool.result"))) == (2, 1)


@pytest.mark.parametrize("killed", ["before the start", "mid-run", "before the seal"])
def test_a_run_is_recovered_wherever_its_sidecar_was_killed(rig, monkeypatch, killed):
    job = rig.job()
    log = RunLog.create(job)
    if killed == "mid-run":
        log.start({})
        with open(job.run_dir / "events.jsonl", "ab") as events:
            events.write(b'{"seq":2,"ts"')
    (job.files.view / "calc.py").rename(job.files.view / "sums.py")
    if killed == "before the seal":
        with monkeypatch.context() as patch:
            patch.setattr(TraceWriter, "seal", lambda *_: None)
            recover(job, Ending(error="cut off"))
    outcome = recover(job, Ending(error="cut off"))

    trace = Trace.open(job.run_dir)
    types = [event.type for event in trace.events()]
    assert types == ["run.start", "fs.snapshot", "fs.snapshot", "fs.change", "run.end"]
    assert (trace.integrity(), trace.verify()) == ("verified", [])
    assert (outcome.exit_code, outcome.changed_files, outcome.pending) == (None, 1, True)
