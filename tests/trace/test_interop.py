"""Our runs in the `orca-trace` reader from PyPI, other writers' runs in ours, and the published spec."""

import json
import random
from pathlib import Path

import jsonschema
import orca_trace
import pytest

from orca_runner.errors import UsageError
from orca_runner.runtimes.interpreter import PACKAGE
from orca_runner.trace.blobs import Blobs
from orca_runner.trace.derive import causal_chain, checkpoints, turns
from orca_runner.trace.format import ACTORS, EVENT_TYPES
from orca_runner.trace.reader import Trace
from orca_runner.trace.restore import Restorer
from tests.trace.samples import KEY, TREE, api_key, claude_request, exchange, new_writer, of_type, source

CHECKOUT = Path(__file__).parents[2]
SPEC = CHECKOUT / "spec"
REFERENCE = CHECKOUT.parent / "shared/reference/traces/run_9f2c14a03b71"


def assert_both_readers_agree(run_dir):
    ours, theirs = Trace.open(run_dir), orca_trace.TraceReader.open(run_dir)
    events, their_events = list(ours.events()), theirs.events()
    assert not theirs.problems()
    assert theirs.verify_integrity()[0] is True
    assert (ours.verify(), ours.integrity()) == ([], "verified")
    assert [(one.seq, one.turn, one.fs_tree) for one in checkpoints(events)] == [
        (one.seq, one.turn, one.fs_tree) for one in orca_trace.derive_checkpoints(their_events)
    ]
    assert [(one.turn, one.start_seq, one.end_seq) for one in turns(events)] == [
        (one.turn, one.start_seq, one.end_seq) for one in orca_trace.turns_of(their_events)
    ]
    for event in events:
        chain = orca_trace.causal_chain(their_events, event.seq)
        assert [one.seq for one in causal_chain(events, event.seq)] == [one.seq for one in chain]
    return ours, theirs


def assert_files_follow_their_schemas(run_dir):
    """By another library than the writer's."""
    documents = {
        name: [(run_dir / f"{name}.json").read_bytes()] for name in ("manifest", "redactions", "extensions")
    }
    for name, file in (("event", "events.jsonl"), ("placeholder", "placeholders.jsonl"), ("vault", "vault")):
        documents[name] = (run_dir / file).read_bytes().splitlines()
    for name, texts in documents.items():
        schema = json.loads((PACKAGE / f"trace/schemas/{name}.schema.json").read_bytes())
        assert texts
        for text in texts:
            jsonschema.validate(json.loads(text), schema)


def test_the_pypi_reader_opens_our_runs_and_reads_replies_and_results(tmp_path):
    writer = new_writer(tmp_path, git={"head": TREE, "dirty": False})
    texts = [f"{api_key(1)} é\u2028", "short", "a long result\n" * 4000]
    for count, text in enumerate(texts, 1):
        exchange(writer, claude_request(texts[:count], source(1, 50_000)), text.encode(), result=text)
    writer.append("run.end", "orca", turn=3, attrs={"exit_code": 0})
    writer.seal(0)
    _, theirs = assert_both_readers_agree(writer.dir)
    read = {
        kind: [theirs.payload(one) for one in theirs.events() if one.type == kind] for kind in EVENT_TYPES
    }
    assert read["model.response"] == read["tool.result"] == [writer.redact(text) for text in texts]
    assert [type(body) for body in read["model.request"]] == [str, bytes, bytes]
    assert_files_follow_their_schemas(writer.dir)


@pytest.mark.parametrize("seed", range(30))
def test_both_readers_derive_the_same_from_any_order_of_events(tmp_path, seed):
    chance, writer = random.Random(seed), new_writer(tmp_path)
    for seq in range(1, 30):
        kind = chance.choice(["fs.snapshot", "model.request", "model.response", "note", "note"])
        causes = chance.choices(range(seq), k=chance.randint(0, 2))
        writer.append(kind, "orca", turn=chance.randint(0, 2), attrs={"tree": str(seq)}, causes=causes)
    writer.seal(0)
    assert_both_readers_agree(writer.dir)


def test_the_chain_of_an_unknown_event_is_refused():
    with pytest.raises(UsageError, match="no event 3"):
        causal_chain([], 3)


@pytest.mark.skipif(not REFERENCE.exists(), reason="the reference's example is not beside this checkout")
def test_we_read_the_references_example():
    ours, _ = assert_both_readers_agree(REFERENCE)
    assert [one.seq for one in checkpoints(ours.events())] == [1, 13, 14, 15, 16, 17, 20, 23, 24, 25]
    assert len(ours.body(of_type(ours, "tool.result")[0])) == 167


def test_bodies_are_read_in_every_form_that_v0_allows(tmp_path):
    writer = new_writer(tmp_path)
    blobs = Blobs(writer.dir)
    forms = [
        ("orca-base64:/wA=", b"\xff\x00"),
        ({"a": 1}, b'{"a":1}'),
        (blobs.put(b'"{\\"a\\":1}"', "application/json"), b'{"a":1}'),
        (blobs.put(b'{"a": 1}', "application/json"), b'{"a": 1}'),
        (blobs.put(b'"broken \\<secret>"', "application/json"), b'"broken \\<secret>"'),
    ]
    [start] = Trace.open(writer.dir).events()
    lines = [json.dumps(start.raw | {"seq": seq, "payload": form}) for seq, (form, _) in enumerate(forms)]
    (writer.dir / "events.jsonl").write_text("\n".join(lines))
    (writer.dir / "extensions.json").unlink()
    trace = Trace.open(writer.dir)
    assert [trace.body(event) for event in trace.events()] == [body for _, body in forms]


def test_the_schema_and_the_reader_know_the_same_names():
    properties = json.loads((SPEC / "schemas/event.schema.json").read_text())["properties"]
    assert (set(properties["type"]["enum"]), set(properties["actor"]["enum"])) == (EVENT_TYPES, ACTORS)


def test_the_published_example_opens_and_restores():
    [run_dir] = (SPEC / "examples").glob("run_*")
    trace, _ = assert_both_readers_agree(run_dir)
    assert_files_follow_their_schemas(run_dir)
    restorer = Restorer(trace, KEY)
    assert not restorer.missing
    second = of_type(trace, "model.request")[1]
    assert "body_edits" in second.attrs
    call = json.loads(restorer.body(second))["messages"][1]["content"][0]
    reply = of_type(trace, "model.response")[0]
    assert "body_splits" in reply.attrs
    events = [
        json.loads(line[6:]) for line in restorer.body(reply).splitlines() if line.startswith(b"data: ")
    ]
    pieces = [event["delta"]["partial_json"] for event in events if event["type"] == "content_block_delta"]
    assert json.loads("".join(pieces)) == call["input"]
    assert "<secret:" not in call["input"]["content"]
