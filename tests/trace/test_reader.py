import codecs
import json
import os
import random
import subprocess
import sys

import pytest

from orca_runner.errors import TraceError
from orca_runner.trace.derive import checkpoints
from orca_runner.trace.reader import Trace
from orca_runner.trace.restore import Restorer
from orca_runner.trace.store import Store
from tests.trace.samples import (
    DELTAS,
    KEY,
    OTHER_KEY,
    api_key,
    claude_request,
    exchange,
    new_writer,
    of_type,
    restored,
    source,
    sse,
)

LAST_REQUEST = 13


@pytest.fixture
def run(tmp_path):
    writer = new_writer(tmp_path)
    reply = sse(DELTAS["chat text"](0, piece) for piece in (api_key(1)[:9], api_key(1)[9:]))
    for count in (1, 2, 3):
        request = claude_request([source(n) for n in range(count)], source(9, 40_000))
        exchange(writer, request, reply, kind="stream", result=source(count - 1))
    writer.seal(0)
    return writer.dir


def rewrite(path, change):
    path.write_bytes(change(path.read_bytes()))


def change_event(run, seq, change):
    lines = (run / "events.jsonl").read_text().split("\n")
    event = json.loads(lines[seq])
    change(event)
    lines[seq] = json.dumps(event)
    (run / "events.jsonl").write_text("\n".join(lines))


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"type": "future.thing"}, "type 'future.thing' is unknown"),
        ({"extra": 1}, "unknown key 'extra'"),
        ({"mono_us": 1.5}, "`mono_us`"),
        ({"ts": "2026-01-01T00:00:00"}, "`ts`"),
        ({"causes": None}, "`causes`"),
        ({"payload": {"$blob": "sha256:../../secret", "bytes": 1}}, "`payload`"),
        ({"seq": 2}, "repeats seq 2"),
    ],
)
def test_an_invalid_line_is_skipped_and_named(run, change, reason):
    change_event(run, 5, lambda event: event.update(change))
    trace = Trace.open(run)
    assert [event.seq for event in trace.events()] == [*range(5), *range(6, 16)]
    assert "line 6" in trace.problems[0]
    assert reason in trace.problems[0]
    assert trace.integrity() == "mismatch"


def test_a_torn_last_line_is_named(run):
    rewrite(run / "events.jsonl", lambda data: data[:-20])
    assert Trace.open(run).problems == ["events.jsonl line 16 was skipped: it is torn or not JSON"]


def test_a_run_from_a_crlf_checkout_still_replays_and_the_cause_is_named(run):
    before = restored(run), restored(run, "model.response")
    for path in filter(os.path.isfile, run.iterdir()):
        rewrite(path, lambda data: codecs.BOM_UTF8 + data.replace(b"\n", b"\r\n"))
    assert (restored(run), restored(run, "model.response")) == before
    [problem] = Trace.open(run).verify()
    assert "CRLF" in problem


@pytest.mark.parametrize(
    ("damage", "reason"),
    [
        (os.unlink, "is missing"),
        (lambda path: rewrite(path, bytes.swapcase), "was altered"),
        (lambda path: (path.unlink(), os.mkfifo(path)), "not a regular file"),
        (lambda path: (path.unlink(), path.symlink_to("../../manifest.json")), "symbolic link"),
        (lambda path: os.truncate(path, 1 << 30), "over the limit"),
    ],
)
def test_a_damaged_blob_is_named_with_all_that_builds_on_it(run, damage, reason):
    damage(max(run.glob("blobs/*/*"), key=os.path.getsize))
    trace = Trace.open(run)
    first, *rest = trace.verify()
    assert reason in first
    assert [problem.split()[1] for problem in rest] == ["8", "13"]
    with pytest.raises(TraceError, match=reason):
        trace.body(of_type(trace, "model.request")[-1])


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"base": LAST_REQUEST}, "not an earlier one"),
        ({"base": 99}, "not an earlier one"),
        ({"base": None}, "malformed"),
        ({"bytes": 1 << 40}, "over 256 MiB"),
        ({"steps": [[0, 40_000]] * 100_000}, "do not make"),
        ({"steps": [[0, 1 << 40]]}, "cannot be followed"),
        ({"steps": [{"blob": 5}]}, "cannot be followed"),
        ({"steps": [{"payload": LAST_REQUEST}]}, "cannot be followed"),
        ({"steps": [{"payload": 8}]}, "holds no text"),
    ],
)
def test_edits_that_loop_or_explode_are_refused(run, change, reason):
    change_event(run, LAST_REQUEST, lambda event: event["attrs"]["body_edits"].update(change))
    with pytest.raises(TraceError, match=reason):
        restored(run)
    assert reason in Trace.open(run).verify()[-1]


def test_a_long_chain_of_huge_bodies_is_refused_before_any_is_built(run):
    event = of_type(Trace.open(run), "model.request")[-1].raw
    with (run / "events.jsonl").open("a") as log:
        for seq in range(16, 100):
            attrs = {"body_edits": {"base": seq - 1, "bytes": 256 << 20, "steps": []}}
            print(json.dumps(event | {"seq": seq, "attrs": attrs}), file=log)
    trace = Trace.open(run)
    with pytest.raises(TraceError, match="too much to rebuild"):
        trace.body(of_type(trace, "model.request")[-1])


@pytest.mark.parametrize("text", ["", "{", "[]", "null", "{}", "[" * 5000], ids=range(6))
def test_a_bad_manifest_is_one_clear_error(run, text):
    (run / "manifest.json").write_text(text)
    with pytest.raises(TraceError, match=r"manifest\.json") as caught:
        Trace.open(run)
    assert caught.value.hint


def test_newer_versions_are_named(run):
    change_event(
        run, LAST_REQUEST, lambda event: event["payload"].update(media_type="application/vnd.orca.edits.v2")
    )
    with pytest.raises(TraceError, match=r"newer form.*upgrade"):
        restored(run)
    rewrite(run / "manifest.json", lambda data: data.replace(b'"0.3.0"', b'"0.10.0"'))
    assert "newer" in Trace.open(run).problems[0]
    (run / "extensions.json").write_text('{"version": 2}')
    with pytest.raises(TraceError, match=r"newer orca.*upgrade"):
        Trace.open(run)


def spoil(value, chance):
    if isinstance(value, dict | list) and value and chance.random() < 0.85:
        key = chance.choice(list(value) if isinstance(value, dict) else range(len(value)))
        value[key] = spoil(value[key], chance)
        return value
    return chance.choice([None, -1, 0, 7, 1 << 70, 1.5, True, "", "\ud800", [], [[]], {}, {"\ud800": []}])


@pytest.mark.parametrize("seed", range(150))
def test_random_damage_never_gives_anything_but_a_trace_error(run, seed):
    chance = random.Random(seed)
    for name in chance.choices(["events.jsonl"] * 9 + ["placeholders.jsonl", "vault", "manifest.json"], k=8):
        text = (run / name).read_text()
        documents = [json.loads(line) for line in ([text] if name.endswith(".json") else text.splitlines())]
        at = chance.randrange(len(documents))
        documents[at] = spoil(documents[at], chance)
        (run / name).write_text("".join(json.dumps(document) + "\n" for document in documents))
    try:
        Store(run.parents[2]).runs()
        trace = Trace.open(run)
        assert all(isinstance(problem, str) for problem in trace.verify())
        checkpoints(trace.events())
        restorer = Restorer(trace, chance.choice([KEY, OTHER_KEY]))
        restorer.learn(api_key(1).encode())
        for event in trace.events():
            restorer.body(event), restorer.value(event.attrs), trace.payload(event)
    except TraceError as error:
        assert error.hint


def test_listing_and_showing_load_no_heavy_library(run):
    script = (
        "import sys, pathlib; from orca_runner.trace import store, reader, derive, vault, shapes;"
        "trace = reader.Trace.open(store.Store(pathlib.Path(sys.argv[1])).resolve('last'));"
        "derive.turns(trace.events()); print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", script, run.parents[2]], text=True).split()
    assert "orca_runner.trace.reader" in loaded
    assert not {"fastjsonschema", "cryptography"} & set(loaded)
