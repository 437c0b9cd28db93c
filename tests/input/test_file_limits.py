"""The limits of docs/limits.md on files: at each it works, and past it there is a quick refusal."""

import hashlib
import json
import os
import shutil
import tarfile
from pathlib import Path

import pytest
import zstandard

from orca_runner.agents.documents import MAX_SETTINGS_BYTES
from orca_runner.sharing.limits import MAX_TOTAL_BYTES
from orca_runner.trace.format import MAX_READ_BYTES
from orca_runner.trace.jsontext import MOST_VALUES, STORED_LEVELS
from orca_runner.workspace.bundles import MARK
from orca_runner.workspace.scanner import MAX_FILE_BYTES
from tests.input.capped import MIB, capped, hollow, refusal
from tests.support.lab import users, wide
from tests.support.runs import succeeded

EXAMPLE = next((Path(__file__).parents[2] / "spec/examples").glob("run_*"))
HUGE = 1 << 40
TRUE = ("exec", "--", "true")
# A file, a sound content for it, and a command that reads it.
SETTINGS = {
    "orca.toml": ("history = 5\n", ("record", *TRUE)),
    "../.config/orca/config.json": ('{"models": ["a"]}', ("models",)),
    "mcp.json": ('{"mcpServers": {"a": {"command": "a"}}}', ("record", "--mcp-config", "mcp.json", *TRUE)),
    ".env": ("A=b\n", ("record", *TRUE)),
}


def nested(levels):
    return "[" * levels + "]" * levels


def spoils(name):
    """Ways to take a settings file past a limit, and what the refusal says."""
    yield lambda path: hollow(path, MAX_SETTINGS_BYTES + 1), "larger than 1 MiB"
    yield lambda path: hollow(path, HUGE), "larger than 1 MiB"
    form = "a = {}" if name.endswith(".toml") else '{{"a": {}}}'
    # No key of orca.toml takes a nested list, so a small one is refused as an unknown key.
    for levels in {".env": (), "orca.toml": (400_000,)}.get(name, (100, 400_000)):
        yield lambda path, n=levels: path.write_text(form.format(nested(n))), "more than 100 levels"
    if name.endswith(".toml"):
        yield lambda path: path.write_text("a." * 500_000 + "a = 1"), "more than 100 levels"


def check_refusals(orca, project, name, command):
    for spoil, reason in spoils(name):
        spoil(project / name)
        message = refusal(orca(command[0], "--json", *command[1:], cwd=project))
        assert reason in message and Path(name).name in message


@pytest.mark.parametrize("name", [name if "config.json" in name else wide(name) for name in SETTINGS])
def test_a_settings_file_may_have_1_mib_and_100_levels(any_user, name):
    content, command = SETTINGS[name]
    project, orca = any_user.project({}), capped(any_user)
    (project / name).resolve().parent.mkdir(parents=True, exist_ok=True)
    (project / name).write_text(content.ljust(MAX_SETTINGS_BYTES, "\n"))
    succeeded(orca(*command, cwd=project))
    check_refusals(orca, project, name, command)


@pytest.mark.wide
@users(wide=["docker-root"])
def test_a_devcontainer_may_have_1_mib_and_100_levels(user, busybox_image):
    content = f'{{"image": "{busybox_image}", "a": {nested(99)}}}'.ljust(MAX_SETTINGS_BYTES)
    project, orca = user.project({"devcontainer.json": content}), capped(user, 1024)
    command = ("record", "--image", "devcontainer.json", *TRUE)
    succeeded(orca(*command, cwd=project))
    check_refusals(orca, project, "devcontainer.json", command)


@pytest.fixture
def run_dir(any_user):
    """A copy of the format's example, unsealed so that lines can be added to it."""
    made = shutil.copytree(EXAMPLE, any_user.project({}) / ".orca/runs" / EXAMPLE.name)
    manifest = json.loads((made / "manifest.json").read_text())
    del manifest["integrity"]
    (made / "manifest.json").write_text(json.dumps(manifest))
    return made


def add_note(run_dir, member):
    lines = (run_dir / "events.jsonl").read_text().splitlines()
    note = {
        "seq": len(lines),
        "ts": "2026-01-01T00:00:00Z",
        "mono_us": 1,
        "turn": 0,
        "type": "note",
        "actor": "orca",
    }
    with (run_dir / "events.jsonl").open("a") as log:
        log.write(f"{json.dumps(note)[:-1]}, {member}}}\n")


def said(orca, run_dir, *command):
    result = orca(*command, "--json", cwd=run_dir.parents[2])
    return result.stdout + result.stderr


def test_an_event_that_is_too_deep_or_has_too_many_values_is_skipped_and_named(any_user, run_dir):
    for value in (nested(STORED_LEVELS - 2), nested(STORED_LEVELS - 1), nested(990), nested(10**6)):
        add_note(run_dir, f'"attrs": {{"a": {value}}}')
    add_note(run_dir, f'"attrs": {{"a": [{"[]," * MOST_VALUES}[]]}}')
    text = said(capped(any_user), run_dir, "verify")
    assert (text.count(f"more than {STORED_LEVELS} levels"), text.count("more than 10,000,000 values")) == (
        3,
        1,
    )
    succeeded(capped(any_user)("export", "last", "-o", "run.html", cwd=run_dir.parents[2]))


@pytest.mark.parametrize(
    "name", ["blobs/*/*", wide("manifest.json"), wide("extensions.json"), wide("events.jsonl")]
)
def test_a_file_or_line_of_a_run_past_the_limit_is_refused(any_user, run_dir, name):
    hollow(next(run_dir.glob(name)), HUGE)
    orca = capped(any_user, 1536 if name == "events.jsonl" else 512)
    assert "over the limit of 512 MiB" in said(orca, run_dir, "verify", run_dir.name)


@pytest.mark.wide
def test_a_line_and_a_blob_at_the_limit_are_read_and_so_are_ten_million_values(any_user, run_dir):
    digest = hashlib.sha256(bytes(MAX_READ_BYTES)).hexdigest()
    hollow(run_dir / "blobs" / digest[:2] / digest, MAX_READ_BYTES)
    reference = {"$blob": f"sha256:{digest}", "bytes": MAX_READ_BYTES, "media_type": "text/plain"}
    add_note(run_dir, f'"payload": {json.dumps(reference)}')
    add_note(run_dir, f'"payload": [{"1," * (MOST_VALUES - 9)}1]')
    add_note(run_dir, f'"payload": "{"a" * (MAX_READ_BYTES - 200)}"')
    orca = capped(any_user, 4096, 60)
    text = said(orca, run_dir, "verify")
    assert "skipped" not in text and "limit" not in text and digest not in text
    assert '"events":16' in text


def bundle_of_zeros(path, sizes):
    """Each entry is a frame of its own, so that a large one is made by repeating a small one."""
    mib = zstandard.compress(bytes(MIB))
    with path.open("wb") as file:
        file.write(MARK + b"\1")
        for number, size in enumerate(sizes):
            header = tarfile.TarInfo(f"objects/history/blob/{number:040}")
            header.size = size
            file.write(zstandard.compress(header.tobuf(tarfile.USTAR_FORMAT)) + mib * (size // MIB))
        file.write(zstandard.compress(bytes(1024)))


@pytest.mark.parametrize(
    ("sizes", "reason"),
    [
        ([MAX_READ_BYTES + MIB], "over the limit of 512 MiB"),
        wide([MAX_READ_BYTES] * 99, "past the limit of 4 GiB"),
        # All of it is unpacked, and only then found to be no run.
        wide([MAX_READ_BYTES] * (MAX_TOTAL_BYTES // MAX_READ_BYTES), "no manifest.json"),
        wide([0] * 1_000_001, "more than 1,000,000 entries"),
    ],
    ids=["entry", "total", "at the limits", "entries"],
)
@pytest.mark.timeout(900)
def test_a_bundle_expands_up_to_its_limits_and_leaves_nothing_past_them(any_user, sizes, reason):
    project = any_user.project({})
    bundle_of_zeros(project / "zeros.orca", sizes)
    orca = capped(any_user, 512 if len(sizes) == 1 else 2048, 120)
    assert reason in refusal(orca("import", "zeros.orca", "--json", cwd=project, timeout=600))
    assert not [path for path in any_user.home.rglob("*") if path.stat().st_size > 200 * MIB]


@pytest.mark.parametrize("at_limit", [False, wide(True)])
def test_a_workspace_file_past_the_limit_is_left_out_and_named_however_large(any_user, at_limit):
    project, orca = any_user.project({}), capped(any_user, 2048 if at_limit else 512, 30)
    sizes = {"over": MAX_FILE_BYTES + 1, "huge": HUGE} | ({"at": MAX_FILE_BYTES} if at_limit else {})
    for name, size in sizes.items():
        hollow(project / name, size)
    script = f"echo seen: *; truncate --size={HUGE} made; echo new > small"
    result = succeeded(orca("record", "--json", "exec", "--", "sh", "-c", script, cwd=project))
    assert f"seen: {'at' if at_limit else '*'}\n" in result.stderr
    assert "huge" in result.stderr and "over" in result.stderr
    succeeded(orca("replay", "--strict", cwd=project))
    applied = orca("apply", cwd=project)
    assert "made" in applied.stdout + applied.stderr
    assert (project / "small").read_text() == "new\n"
    assert {name: os.path.getsize(project / name) for name in sizes} == sizes
