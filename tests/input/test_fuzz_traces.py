"""Properties of stored edits, of the commands that read a run, and of bundles."""

import hashlib
import io
import json
import shutil
import zipfile
from contextlib import suppress
from functools import cache
from pathlib import Path

import pytest
import zstandard
from hypothesis import example, given
from hypothesis import strategies as st

from orca_runner import Orca
from orca_runner.errors import OrcaError, TraceError
from orca_runner.runs.bundling import refusing
from orca_runner.sharing.bundle import read_bundle, write_bundle
from orca_runner.sharing.contents import Entry, fill, is_allowed
from orca_runner.sharing.v0 import read_zip
from orca_runner.trace import edits
from orca_runner.trace.overlap import shared_stretches
from orca_runner.workspace.bundles import MARK
from tests.support.fuzz import examples, spoiled_bytes, spoiled_json, text_of

RELEASED = Path(__file__).parents[1] / "released/0.1/run.orca"
BODIES = text_of(
    *(bytes([n]) * 150 + b"%d" % n for n in b"abcd"), "é".encode() * 200, b"\xff", b"quoted", b"z" * 40_000
)


@given(BODIES, BODIES, st.data())
def test_edits_rebuild_their_request_and_spoiled_ones_its_size_or_an_error(base, body, data):
    attr, blob = edits.encode(0, body, shared_stretches(base, body), {1: b"quoted"})

    def rebuilt(steps):
        return b"".join(
            edits.follow(edits.Edits(2, 0, attr["bytes"], steps), base, blob, lambda _: b"quoted")
        )

    assert rebuilt(json.loads(json.dumps(attr["steps"]))) == body
    with suppress(TraceError):
        steps = data.draw(spoiled_json(attr["steps"]))
        assert len(rebuilt(steps if isinstance(steps, list) else [steps])) == len(body)


@cache
def released():
    with RELEASED.open("rb") as file:
        return {entry.name: entry.data for entry in read_bundle(file, RELEASED)}


def entries_in(content):
    with refusing("it"):
        return {entry.name: entry.data for entry in read_bundle(io.BytesIO(content), "it")}


@examples(40)
@given(
    st.dictionaries(st.sampled_from(["events.jsonl", "a.json", "b.json"]), st.binary() | st.just(bytes(512)))
)
def test_a_bundle_gives_back_its_entries(tmp_path, files):
    write_bundle(tmp_path / "a.orca", [Entry(*file) for file in files.items()])
    assert entries_in((tmp_path / "a.orca").read_bytes()) == files


@given(st.data())
def test_a_spoiled_bundle_is_refused_or_has_all_that_it_had(data):
    with suppress(TraceError):
        assert entries_in(data.draw(spoiled_bytes(RELEASED.read_bytes()))) == released()


@given(st.data())
def test_a_spoiled_archive_in_a_sound_frame_is_refused_or_has_only_allowed_names(data):
    archive = zstandard.decompress(RELEASED.read_bytes()[len(MARK) + 1 :], 1 << 24)
    archive = data.draw(spoiled_bytes(archive[:512])) + archive[512:]
    with suppress(TraceError):
        assert all(map(is_allowed, entries_in(MARK + b"\1" + zstandard.compress(archive))))


@given(st.data())
def test_a_spoiled_zip_from_a_gateway_is_refused_or_has_nothing_new(tmp_path, data):
    files, packed = {"manifest.json": b"{}", "events.jsonl": b"a\n" * 9}, io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for name, content in files.items():
            archive.writestr(zipfile.ZipInfo(f"run_abcdef/{name}"), content, zipfile.ZIP_DEFLATED)
    (path := tmp_path / "a.zip").write_bytes(data.draw(spoiled_bytes(packed.getvalue())))
    with suppress(TraceError), refusing("it"), path.open("rb") as file:
        assert {entry.name: entry.data for entry in read_zip(file, tmp_path)}.items() <= files.items()


@st.composite
def spoiled_runs(draw):
    """The released run with a file spoiled, and sealed again so that the damage gets past the first check."""
    files = dict(released())
    others = sorted(name for name in files if "/" not in name)
    name = draw(st.just("events.jsonl") | st.sampled_from(others))
    if draw(st.integers(0, 9)) == 9 or not name.endswith((".json", ".jsonl")):
        files[name] = draw(spoiled_bytes(files[name]))
    elif name.endswith(".json"):
        files[name] = json.dumps(draw(spoiled_json(json.loads(files[name])))).encode()
    else:
        lines = [json.loads(line) for line in files[name].splitlines()]
        for line in draw(st.randoms(use_true_random=True)).sample(lines, min(len(lines), 4)):
            if "attrs" in line and draw(st.booleans()):
                line["attrs"] = draw(spoiled_json(line["attrs"]))
            elif draw(st.booleans()):
                key = draw(st.sampled_from(sorted(line)))
                line[key] = draw(spoiled_json(line[key]))
        files[name] = "".join(json.dumps(line) + "\n" for line in lines).encode()
    seals = (hashlib.sha256(each["events.jsonl"]).hexdigest().encode() for each in (released(), files))
    files["manifest.json"] = files["manifest.json"].replace(*seals)
    return {name: content for name, content in files.items() if content != released()[name]}


def readings(orca, run):
    yield from (orca.runs, lambda: orca.diff_runs(run, str(RELEASED)), lambda: orca.blame(run, "."))
    for read in (orca.show, orca.graph, orca.prompt, orca.checkpoints, orca.diff, orca.verify, orca.export):
        yield lambda read=read: read(run)
    yield lambda: [orca.event(run, event.seq) for event in orca.events(run)]
    yield lambda: orca.card(run, "card.svg")
    yield lambda: orca.export_v0(run, "plain", force=True)
    yield lambda: orca.bundle(run, "again.orca", force=True)
    yield lambda: orca.scrub(run, ["Done"], dry_run=True)


def with_record(**fields):
    return {
        "placeholders.jsonl": json.dumps(
            json.loads(released()["placeholders.jsonl"].splitlines()[0]) | fields
        ).encode()
    }


@examples(4, shrink=False)
@given(spoiled_runs())
@example(with_record(count=None))
@example(
    with_record(placeholder=["x"])
    | {"sandbox.json": json.dumps(json.loads(released()["sandbox.json"]) | {"program": "\udcff"}).encode()}
)
def test_every_reading_of_a_spoiled_run_gives_a_result_or_an_error_of_ours(tmp_path, changed):
    project, run = tmp_path / "project", json.loads(released()["manifest.json"])["run_id"]
    shutil.rmtree(project, ignore_errors=True)
    entries = [Entry(*file) for file in (released() | changed).items()]
    with suppress(OrcaError):
        fill(project / ".orca/runs" / run, entries)
    orca = Orca(project, env={"HOME": str(tmp_path), "PATH": "/usr/bin:/bin"})
    write_bundle(project / "spoiled.orca", entries)
    results = 0
    for read in [*readings(orca, run), lambda: orca.import_bundle("spoiled.orca", force=True)]:
        with suppress(OrcaError):
            results += read() is not None
    # The list of runs, at the least.
    assert results


@pytest.mark.wide
@pytest.mark.timeout(3600)
@examples(10, shrink=False)
@given(spoiled_runs())
def test_a_replay_of_a_spoiled_run_ends_without_a_traceback(any_user, changed):
    project = any_user.project({}, git=False)
    write_bundle(project / "spoiled.orca", [Entry(*file) for file in (released() | changed).items()])
    result = any_user.orca("replay", "spoiled.orca", "--json", cwd=project)
    # The agent may print a traceback of its own when it is stopped.
    assert "/orca_runner/" not in result.stderr and result.json, result
