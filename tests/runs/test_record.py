"""What a recording holds, and what it takes the user's consent for."""

import json
import shutil
import sys
from pathlib import Path

import pytest

from tests.support import file_operations
from tests.support.origin import Origin
from tests.support.runs import (
    AGENT,
    AGENT_FILES,
    SUPPORT,
    inside,
    provider_env,
    record,
    sh,
    succeeded,
    tool_results,
)

ROUNDS, OPERATIONS = 12, 25


def test_each_snapshot_equals_the_same_operations_on_a_plain_folder(user):
    seed = sum(f"{user.runtime}{user.uid == 0}".encode())
    project, plain = (user.project({}, git=False) for _ in range(2))
    user.write(
        user.home,
        {"tools/operate.py": SUPPORT / "file_operations.py", "tools/agent.py": AGENT_FILES["agent.py"]},
    )

    def operate(folder, number):
        succeeded(user.run(["python3", user.home / "tools/operate.py", seed, number, OPERATIONS], folder))

    # Folders that are there from the start lie in the overlay's lower layer, where renaming is hardest.
    for folder in (project, plain):
        user.write(folder, {f"{a}/{b}/file": a + b for a in ("a", "lib", "src") for b in ("a", "b")})
    script = [sh(f"python3 /tools/operate.py {seed} {number} {OPERATIONS}") for number in range(ROUNDS)]
    command = ("--", "python3", "/tools/agent.py", "Go.")
    _, origin = record(user, project, [*script, "Done."], "--mount", "~/tools:/tools", command=command)
    assert "rename_folder" in "".join(tool_results(origin))
    assert all(result.endswith("exit 0") for result in tool_results(origin))

    expected = [file_operations.tree_id(plain)] * 2
    for number in range(ROUNDS):
        operate(plain, number)
        expected.append(file_operations.tree_id(plain))
    events = user.orca("events", "--json", cwd=project).json
    assert [event["attrs"]["tree"] for event in events if event["type"] == "fs.snapshot"] == [
        *expected,
        expected[-1],
    ]


def test_the_long_session_is_stored_in_five_megabytes_and_replays(any_user):
    project = any_user.project({"session.py": SUPPORT.parent / "bench/long_session.py"})
    origin = any_user.popen([sys.executable, "session.py", "origin"], project)
    env = {"ANTHROPIC_BASE_URL": origin.stdout.readline().strip()}
    recorded = succeeded(
        any_user.orca("record", "--", "python3", "session.py", "agent", cwd=project, env=env)
    )
    assert recorded.json["sent_bytes"] > 100_000_000
    assert sum(path.stat().st_size for path in (project / ".orca").rglob("*") if path.is_file()) < 5_000_000
    replayed = succeeded(any_user.orca("replay", "--strict", cwd=project))
    assert replayed.json["replies_sha256"] == recorded.json["replies_sha256"]
    assert "exact=200" in replayed.stderr


def test_a_cloned_project_cannot_send_the_key_elsewhere_without_consent(any_user):
    with Origin(["Done."]) as theirs:
        upstream = any_user.project(AGENT_FILES | {"orca.toml": f'[upstream]\nanthropic = "{theirs.url}"\n'})
        clone, env = any_user.home / "clone", {"ANTHROPIC_API_KEY": theirs.key}
        any_user.git("clone", upstream, clone, cwd=any_user.home)

        def attempt(*flags):
            return any_user.orca("record", *flags, "--", *AGENT, cwd=clone, env=env)

        refused = attempt()
        assert (refused.returncode, theirs.requests, (clone / ".orca").exists()) == (1, [], False)
        assert theirs.url in refused.stderr and "--trust" in refused.stderr
        succeeded(attempt("--trust"))
        succeeded(attempt())
        any_user.write(clone, {"orca.toml": 'mount = ["~"]\n' + (clone / "orca.toml").read_text()})
        assert (attempt().returncode, len(theirs.requests)) == (1, 2)


def test_edits_outlive_git_clean_and_are_mentioned_until_they_are_applied_or_dropped(any_user):
    project = any_user.project({".gitignore": "build\n"})
    first = succeeded(inside(any_user, project, "touch dropped", "--json")).json["runId"]
    second = succeeded(inside(any_user, project, "mkdir build; echo a >build/out; echo b >new"))
    assert f"apply.waiting runs=1 newest={first}" in second.stderr
    any_user.git("clean", "-xdf", cwd=project)
    succeeded(any_user.orca("apply", cwd=project))
    succeeded(any_user.orca("apply", first, "--discard", cwd=project))
    assert [(project / name).read_text() for name in ("build/out", "new")] == ["a\n", "b\n"]
    assert not (project / "dropped").exists()
    assert "apply.waiting" not in succeeded(inside(any_user, project, "true")).stderr


def test_edits_follow_a_project_that_is_moved_and_not_one_that_is_copied(any_user):
    project = any_user.project({".gitignore": "build\n"})
    succeeded(inside(any_user, project, "mkdir build; echo a >build/out"))
    copy = shutil.copytree(project, project.with_name("copy"))
    assert succeeded(any_user.orca("apply", "--json", cwd=copy)).json["added"] == []
    shutil.rmtree(copy)
    for name in ("moved", "moved again"):
        project = project.rename(project.with_name(name))
        assert succeeded(any_user.orca("gc", "--keep", "0", "--json", cwd=project)).json["runs"] == []
    assert succeeded(any_user.orca("apply", "--json", cwd=project)).json["added"] == ["build/out"]


def test_a_conflict_applies_nothing_and_loses_nothing(any_user):
    project = any_user.project({"a": "one\n", "b": "one\n"})
    succeeded(inside(any_user, project, "echo agent >a; echo agent >b"))
    any_user.write(project, {"b": "user\n"})
    assert any_user.orca("apply", cwd=project).returncode == 1
    assert [(project / name).read_text() for name in "ab"] == ["one\n", "user\n"]
    any_user.git("checkout", "b", cwd=project)
    succeeded(any_user.orca("apply", cwd=project))
    assert [(project / name).read_text() for name in "ab"] == ["agent\n", "agent\n"]


def test_a_turns_diff_is_what_its_tools_changed_and_git_takes_the_whole(any_user):
    project = any_user.project(AGENT_FILES)
    record(any_user, project, [sh("echo 1 >one"), sh("true"), sh("printf '\\0\\377' >two"), "Done."])
    by_turn = [
        any_user.orca("diff", "--turn", str(turn), "--json", cwd=project).json["changes"] for turn in range(5)
    ]
    assert [[change["path"] for change in changes] for changes in by_turn] == [[], ["one"], [], ["two"], []]
    succeeded(any_user.run(["sh", "-c", "orca diff | git apply"], project))
    assert (project / "two").read_bytes() == b"\0\xff"


def test_without_snapshots_of_turns_the_run_still_replays_and_applies(any_user):
    project = any_user.project(AGENT_FILES)
    record(any_user, project, [sh("echo 1 >one"), "Done."], "--no-fs")
    events = any_user.orca("events", "--json", cwd=project).json
    assert [event["type"] for event in events].count("fs.snapshot") == 2
    assert succeeded(any_user.orca("replay", "--json", cwd=project)).json["matchedExact"] == 2
    succeeded(any_user.orca("apply", cwd=project))
    assert (project / "one").exists()


def test_a_recording_with_no_model_call_says_so(any_user):
    assert "warn capture.empty" in succeeded(inside(any_user, any_user.project({}), "true")).stderr


def test_a_dead_upstream_is_named_once_with_the_next_step(any_user):
    project = any_user.project(AGENT_FILES)
    with Origin([]) as origin:
        env = provider_env(origin)
    result = any_user.orca("record", "--", *AGENT, cwd=project, env=env)
    assert result.returncode == 1 and "Traceback" not in result.stderr
    (line,) = [line for line in result.stderr.splitlines() if line.startswith(("error ", "warn upstream"))]
    assert origin.url in line and "hint=" in line
    succeeded(any_user.orca("verify", cwd=project))


@pytest.mark.parametrize("damage", ["events.jsonl", "manifest.json", "sandbox.json", "blobs", "fs"])
def test_a_damaged_run_gets_a_message_and_is_left_as_it_is(any_user, damage):
    project = any_user.project(AGENT_FILES)
    recorded, _ = record(any_user, project, [sh("seq 20000 | tee numbers"), "Done."])
    place = Path(recorded.json["runDir"], damage)
    stored = [path for path in (place, *place.rglob("*")) if path.is_file() and path.stat().st_size > 200]
    for path in stored:
        path.write_bytes(path.read_bytes()[:150])
    assert stored

    for command in ("verify", "replay"):
        result = any_user.orca(command, "--json", cwd=project)
        assert (result.returncode, "Traceback" in result.stderr) == (1, False), result
        assert result.json.get("problems") or result.json["error"]["hint"], result
    for command in ("list", "show", "events", "checkpoints", "diff"):
        result = any_user.orca(command, "--json", cwd=project)
        assert "Traceback" not in result.stderr and json.loads(result.stdout) is not None, result
    assert all(path.stat().st_size == 150 for path in stored)
    assert len(list((project / ".orca/runs").iterdir())) == 1


def test_npms_search_for_a_newer_npm_is_no_refusal(any_user, node_dependencies):
    project = any_user.project({"package.json": '{"scripts": {"test": "sleep 1"}}'})
    assert succeeded(inside(any_user, project, "npm test", "--json")).json["refused"] == {}
