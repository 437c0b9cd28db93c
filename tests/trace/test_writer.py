import json
import resource
import shutil
import signal
import time
from contextlib import contextmanager

import pytest

from orca_runner.errors import TraceError
from orca_runner.trace import disk
from orca_runner.trace.body import Body
from orca_runner.trace.reader import Trace
from orca_runner.trace.restore import Restorer
from orca_runner.trace.writer import TraceWriter
from tests.trace.samples import (
    KEY,
    MANIFEST,
    OTHER_KEY,
    api_key,
    claude_request,
    compact,
    exchange,
    new_writer,
    of_type,
    restored,
    source,
)

REQUESTS = [
    claude_request([source(n) + " " + api_key(n) for n in range(count)], source(9)) for count in (1, 2, 3)
]


@contextmanager
def files_limited_to(size):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
        signal.signal(signal.SIGXFSZ, handler)


def test_a_sealed_run_says_how_it_ended_and_only_its_owner_can_read_it(tmp_path):
    writer = new_writer(tmp_path, git=None)
    exchange(writer, REQUESTS[0], b"x" * 50_000)
    assert Trace.open(writer.dir).integrity() == "unsealed"
    writer.seal(3)
    trace = Trace.open(writer.dir)
    assert (trace.integrity(), trace.verify(), trace.manifest["exit_code"]) == ("verified", [], 3)
    assert trace.manifest["counts"] == {"events": 5, "blobs": 1}
    for path in (tmp_path / ".orca").rglob("*"):
        assert path.stat().st_mode & 0o777 == (0o700 if path.is_dir() else 0o600)
    with pytest.raises(TraceError, match="sealed"):
        writer.append("note", "orca", turn=1)
    with pytest.raises(TraceError, match="sealed"):
        TraceWriter.resume(writer.dir, vault_key=KEY)
    with pytest.raises(TraceError, match="already"):
        TraceWriter.create(writer.dir, MANIFEST, vault_key=KEY)


@pytest.mark.parametrize(
    "payload",
    ["", 0, False, [None], {"$blob": "mine"}, "\ud800", "long " * 9000, json.loads("[" * 400 + "]" * 400)],
    ids=range(8),
)
def test_any_json_value_is_a_payload_or_an_attribute(tmp_path, payload):
    writer = new_writer(tmp_path)
    writer.append("note", "orca", turn=0, attrs={"value": payload}, payload=payload)
    trace = Trace.open(writer.dir)
    [note] = of_type(trace, "note")
    assert trace.payload(note) == note.attrs["value"] == payload


def test_an_event_is_stamped_with_when_it_happened(tmp_path):
    writer = new_writer(tmp_path)
    now = time.monotonic()
    for at in (now + 5, now + 3, now - 1000):
        writer.append("note", "orca", turn=0, at=at)
    late, early, before_the_run = of_type(Trace.open(writer.dir), "note")
    assert late.mono_us - early.mono_us == pytest.approx(2e6, abs=2)
    assert late.ts > early.ts
    assert before_the_run.mono_us == 0


@pytest.mark.parametrize("wrong", [{"type": "mystery"}, {"actor": "cat"}, {"turn": -1}, {"causes": [1]}])
def test_an_invalid_event_is_never_written(tmp_path, wrong):
    writer = new_writer(tmp_path)
    with pytest.raises(ValueError):
        writer.append(**{"type": "note", "actor": "orca", "turn": 0} | wrong)
    assert writer.events == len(list(Trace.open(writer.dir).events())) == 1


def test_a_group_that_fails_leaves_nothing_to_build_on(tmp_path):
    writer = new_writer(tmp_path)
    exchange(writer, REQUESTS[0])
    with pytest.raises(RuntimeError), writer.together():
        exchange(writer, REQUESTS[1])
        raise RuntimeError
    assert (writer.events, writer.turn) == (5, 1)
    exchange(writer, REQUESTS[2])
    assert restored(writer.dir) == [REQUESTS[0], REQUESTS[2]]


def test_a_full_disk_is_an_error_and_leaves_the_log_whole(tmp_path):
    writer = new_writer(tmp_path)
    exchange(writer, REQUESTS[0])
    log = (writer.dir / "events.jsonl").read_bytes()
    with pytest.raises(TraceError, match="cannot write"), files_limited_to(len(log) + 500):
        exchange(writer, REQUESTS[1])
    assert (writer.dir / "events.jsonl").read_bytes() == log
    exchange(writer, REQUESTS[2])
    assert restored(writer.dir) == [REQUESTS[0], REQUESTS[2]]


def test_a_kill_in_any_write_leaves_whole_exchanges_with_their_values(tmp_path, monkeypatch):
    writer = new_writer(tmp_path)
    append, states = disk.append, []

    def leaving_torn_copies(path, data, **_):
        line_ends = [at + 1 for at, byte in enumerate(data) if byte == 10]
        for size in {0, *line_ends, *(end - 1 for end in line_ends), *(end - 30 for end in line_ends)}:
            copy = shutil.copytree(writer.dir, tmp_path / str(len(states)) / writer.dir.name)
            append(copy / path.name, data[:size])
            states.append((copy, finished + (path.name == "events.jsonl" and size == len(data))))
        append(path, data)

    with monkeypatch.context() as patch:
        patch.setattr(disk, "append", leaving_torn_copies)
        for finished in range(2):
            exchange(writer, REQUESTS[finished])

    assert len(states) > 40
    for run_dir, count in states:
        assert restored(run_dir) == REQUESTS[:count]
        resumed = TraceWriter.resume(run_dir, vault_key=KEY)
        assert (resumed.events, resumed.turn) == (1 + 4 * count, count)
        exchange(resumed, REQUESTS[2])
        resumed.seal(None)
        trace = Trace.open(run_dir)
        assert (trace.verify(), trace.integrity()) == ([], "verified")
        assert restored(run_dir) == [*REQUESTS[:count], REQUESTS[2]]
        assert len(of_type(trace, "model.response")) == count + 1
        times = [event.mono_us for event in trace.events()]
        assert times == sorted(times)


def test_resume_drops_a_request_that_was_never_answered(tmp_path):
    writer = new_writer(tmp_path)
    writer.append("model.request", "agent", turn=1, payload=Body(b"{}", "request"))
    resumed = TraceWriter.resume(writer.dir, vault_key=KEY)
    assert (resumed.events, resumed.turn) == (1, 0)
    assert of_type(Trace.open(writer.dir), "model.request") == []


def test_resume_remembers_what_was_found(tmp_path):
    weak = "hunter2" + "go"
    writer = new_writer(tmp_path)
    exchange(writer, compact(f"PASSWORD={weak}"))
    assert TraceWriter.resume(writer.dir, vault_key=KEY).redact(weak) == writer.redact(weak) != weak


def test_resume_with_another_key_keeps_the_first_vault(tmp_path):
    writer = new_writer(tmp_path)
    exchange(writer, compact(api_key(1)))
    exchange(TraceWriter.resume(writer.dir, vault_key=OTHER_KEY), compact(api_key(2)))
    assert restored(writer.dir)[0] == compact(api_key(1))
    assert restored(writer.dir, key=OTHER_KEY)[1] == compact(api_key(2))
    assert len(Restorer(Trace.open(writer.dir), KEY).missing) == 1
