"""`orca scrub`."""

import base64
import json
import random
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st
from orca_trace import TraceReader

from orca_runner import Orca, OrcaError, Trace
from orca_runner.sharing.eraser import Eraser
from orca_runner.sharing.scan import Scan
from orca_runner.trace.body import Body
from orca_runner.trace.placeholders import open_vault
from orca_runner.trace.vault import Vault, user_key
from orca_runner.workspace.shadow import Shadow
from tests.support.runs import AGENT_FILES, fingerprint, inside, record, sh, stored_bytes, succeeded
from tests.trace.samples import new_writer

NAME = "Wilhelmina"


def places(made, text, run_dir=None):
    """Files, git objects, rebuilt bodies, joined deltas and the opened vault."""
    run_dir = run_dir or made.run_dir
    trace = made.orca.open(str(run_dir))
    held = list(stored_bytes(run_dir))
    held += open_vault(run_dir, Vault(user_key(made.user.home / ".config/orca")))
    for event in trace.events():
        if event.type.startswith("model."):
            held.append((event.seq, body := trace.body(event)))
            events = [json.loads(line[5:]) for line in body.splitlines() if line.startswith(b"data:")]
            deltas = (one.get("delta", {}) for one in events)
            held.append(
                (event.seq, "".join(d.get("text") or d.get("partial_json", "") for d in deltas).encode())
            )
    return [where for where, data in held if text.encode() in data]


def test_a_scrubbed_string_is_nowhere_in_the_run_which_still_replays_and_others_are_intact(made):
    succeeded(inside(made.user, made.project, "true"))
    sibling = made.orca.runs()[0].dir
    report = made.orca.replay(made.run_id).trace_run_id
    shared = next((made.run_dir / "fs/objects/pack").glob("*.pack"))
    assert shared.stat().st_nlink > 1 and len(places(made, NAME)) > 10
    untouched, before = fingerprint(sibling), fingerprint(made.run_dir)
    times = [(event.seq, event.ts, event.mono_us, event.causes) for event in made.orca.events(made.run_id)]

    planned = made.orca.scrub(made.run_id, [NAME], dry_run=True, check=False)
    assert {"notes.txt", "made.txt"} <= set(planned.paths) and fingerprint(made.run_dir) == before
    flags = ("--match", NAME, "--matches", made.random[5:15], "--json")
    done = succeeded(made.cli("scrub", made.run_id, *flags)).json
    assert (done["replaysExactly"], done["related"]) == (True, [report]), done.get("whyNot")
    for text in (NAME, made.random[:5], made.random[15:]):
        assert places(made, text) == []
    assert [(e.seq, e.ts, e.mono_us, e.causes) for e in made.orca.events(made.run_id)] == times
    assert fingerprint(sibling) == untouched and places(made, NAME, sibling)
    assert all(made.orca.verify(run.run_id).ok for run in made.orca.runs())
    assert sorted(path.name for path in made.run_dir.parent.iterdir()) == sorted(
        [made.run_id, sibling.name, report]
    )
    assert "signature" in made.orca.open(made.run_id).side_file("sandbox.json")

    applied = made.orca.apply(made.run_id)
    assert "made.txt" in [problem.path for problem in applied.skipped]
    assert not any(b"REDACTED" in path.read_bytes() for path in made.project.glob("*.txt"))


def test_what_only_a_shared_pack_or_a_stray_file_holds_goes_too_and_a_plain_run_stays_plain(made):
    Shadow(made.run_dir / "fs").store(b"blob", b"from an earlier run\n")
    assert made.orca.scrub("last", ["an earlier run"], check=False).changed
    assert places(made, "an earlier run") == [] and made.orca.verify().ok

    plain = made.orca.export_v0("last", "plain").path
    (plain / "mcp-frames.jsonl").write_text("left by another recorder")
    assert made.orca.scrub("plain", ["another recorder"]).changed
    assert made.orca.scrub("plain", [NAME]).changed
    assert places(made, "another recorder", plain) == places(made, NAME, plain) == []
    assert (
        TraceReader.open(plain).verify_integrity()[0]
        and b"body_edits" not in (plain / "events.jsonl").read_bytes()
    )


def test_a_bundle_is_scrubbed_in_place_without_its_vault(made):
    bundle = made.orca.bundle("last", "a.orca").path
    assert made.orca.scrub("a.orca", [made.random, "a page"]).replays_exactly
    opened = made.orca.open(str(bundle)).dir
    assert places(made, made.random, opened) == places(made, "a page", opened) == []
    assert b'"check"' not in b"".join(data for _, data in stored_bytes(opened))
    assert [path.name for path in opened.parent.parent.iterdir()] == [opened.parent.name]


def test_what_export_refuses_is_scrubbed_by_default_and_a_replay_that_differs_is_reported(any_user):
    token = "ghp_" + base64.b32encode(bytes(range(7, 32))).decode()
    project = any_user.project({**AGENT_FILES, "ci.yml": f"token: {token}\ndb: pg://app:k9x2@db/k9x2\n"})
    record(any_user, project, [sh("git status --short; cat ci.yml"), sh("wc -c ci.yml"), "Done."])
    orca = Orca(project, env=any_user.env)
    with pytest.raises(OrcaError, match="orca scrub"):
        orca.bundle("last", "a.orca")
    scrubbed = orca.scrub()
    assert (scrubbed.paths, scrubbed.replays_exactly) == (("ci.yml",), False)
    assert "messages[4]" in scrubbed.why_not, "git finds the file unchanged, and only its size differs"
    assert orca.bundle("last", "a.orca").secrets == ()
    assert not orca.scrub().changed


def test_a_scrub_that_cannot_be_done_changes_nothing_and_the_files_can_be_dropped(made):
    before = fingerprint(made.run_dir)
    for text, reason in [("mono_us", "structure"), ("ab", "at least"), ("    ", "at least")]:
        with pytest.raises(OrcaError, match=reason):
            made.orca.scrub("last", [text])
    assert not made.orca.scrub("last", ["is not in the run"]).changed
    assert fingerprint(made.run_dir) == before

    dropped = made.orca.scrub(drop_fs=True)
    assert (dropped.dropped_fs, dropped.replays_exactly) == (True, False)
    assert places(made, "in the work tree") == [] and made.orca.verify().ok


@given(st.lists(st.integers(0, 30), max_size=5))
def test_a_value_is_erased_wherever_it_is_split(cuts):
    whole, edges = b"say caf\\u00e9 x, caf\xc3\xa9 x.", [0, *sorted(cuts), 40]
    pieces = [whole[start:end] for start, end in pairwise(edges)]
    assert b"".join(Eraser(["café x".encode()]).pieces(pieces)) == b"say REDACTED1, REDACTED1."


def test_requests_are_erased_as_if_each_were_searched_whole_though_only_what_is_new_is():
    value = 'Ünïcode "name"\n' * 30
    stepwise, whole, searched = Eraser([value.encode()]), Eraser([value.encode()]), []
    find = stepwise._values.find
    stepwise._values.find = lambda text: searched.append(len(text)) or find(text)
    dice, messages, sent = random.Random(1), [], 0
    for seq in range(60):
        # The last message grows, so a value is often completed by the next request.
        messages[-1:] = [last | {"text": last["text"] + value[400:]} for last in messages[-1:]]
        messages.append({"text": dice.randbytes(2000).hex() + value[: dice.choice([0, 400, 400, 1000])]})
        body = json.dumps({"messages": messages}).encode()
        assert stepwise.request(seq, body) == whole.text(body)
        sent += len(body)
    assert stepwise.erased == whole.erased > 60
    assert sum(searched) < sent / 2


@pytest.mark.parametrize("shift", [-70, -30, 0, 30])
def test_the_scan_of_a_large_file_misses_nothing_where_it_is_cut_up(shift):
    key = b"-----BEGIN " + b"PRIVATE KEY-----\n" + b"Aa1a" * 16 + b"\ntwo\nlines of it\n"
    scan = Scan({b"two\nlines": "known_secret"})
    scan.text(b"\n" * ((1 << 20) + shift - 30) + key + b"\n" * (1 << 18), "a file")
    assert set(scan.found) == {b"Aa1a" * 16, b"two\nlines"}


def test_the_scan_finds_a_known_value_that_lies_across_two_stored_edits(tmp_path):
    writer, start = new_writer(tmp_path), "a long history " * 400 + "plain old"
    for text in (start, f"{start} words"):
        body = Body(json.dumps({"messages": text}).encode(), "request")
        writer.append("model.request", "agent", turn=1, payload=body)
    assert b"old words" not in (writer.dir / "events.jsonl").read_bytes()
    scan = Scan({b"plain old words": "known_secret"})
    scan.events(Trace.open(writer.dir))
    assert [finding.where for finding in scan.findings()] == ["event 2"]
