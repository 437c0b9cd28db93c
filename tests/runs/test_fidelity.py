"""Real agents replay exactly and fork onto other dialects, and a real change is never called exact.

The model is scripted. Each scenario runs once by default; every agent on both runtimes is `wide`.
"""

import json
import re
import shutil
from copy import copy
from pathlib import Path

import pytest

from orca_runner.dialects.registry import for_path
from orca_runner.replay.tape import Exact, Tape
from tests.support import lab
from tests.support.agents import AGENTS
from tests.support.forks import TARGETS, asked, events, vendors_env
from tests.support.lab import AGENTS_BIN, wide
from tests.support.origin import Origin, Step
from tests.support.runs import stored_bytes
from tests.support.scenarios import (
    BROKEN,
    MENDED,
    PROMPT,
    SCENARIOS,
    cases,
    record_case,
    record_scenario,
    replay_report,
)

EVERY_COMMIT = {
    ("codex", "fix"),
    ("opencode", "parallel"),
    ("claude", "large-output"),
    ("codex", "background"),
    ("codex", "sub-agent"),
    ("codex", "commit"),
    ("claude", "image"),
    ("gemini", "compaction"),
    ("codex", "timings"),
    ("claude", "searches"),
    ("codex", "two-streams"),
    ("claude", "50-turns"),
    ("codex", "another-date"),
}
QUICKEST, DOCKER = ("bubblewrap", "root"), ("docker", "plain")
TEST = "python3 -B -m unittest"


def matrix():
    for name, scenario in cases():
        for user in (QUICKEST, DOCKER):
            mark = pytest.param if user == QUICKEST and (name, scenario) in EVERY_COMMIT else wide
            yield mark(name, scenario, user, id=f"{name}-{scenario}-{user[0]}")


def agents(*every_commit):
    return [name if name in every_commit else wide(name) for name in AGENTS]


def assert_exact(report, result):
    assert (result.returncode, report["divergences"], report["unmatched"], report["unused"]) == (
        0,
        0,
        0,
        0,
    ), result
    assert report["matchedExact"] == report["exchanges"], result
    assert report["treesMatched"] == report["treesTotal"] >= 2, result


@pytest.mark.parametrize(("name", "scenario", "user"), list(matrix()), indirect=["user"])
def test_every_request_is_exact_and_every_tree_equal(user, claude, name, scenario):
    project, recorded, origin, now = record_case(user, name, scenario)
    # The provider's own search is left out of requests unless it is allowed.
    assert recorded.json["refused"].keys() <= {"web_search"}
    assert [
        where for where, data in stored_bytes(recorded.json["runDir"]) if origin.key.encode() in data
    ] == []
    report, result = replay_report(user, project, *now)
    assert_exact(report, result)
    assert report["exchanges"] == sum(for_path(request.path) is not None for request in asked(origin))
    if scenario == "another-date":
        assert report["normalised"]["date"] > 0
    # Only a title may be asked for while a tool is at work.
    if scenario not in ("background", "sub-agent"):
        assert report["treesUnsettled"] <= (name == "opencode"), result


@pytest.mark.wide
def test_opencode_is_given_the_end_of_every_long_output(any_user, claude):
    """Left alone it loses about one in eight."""

    def scenario(session):
        for number in range(40):
            said = yield session.agent.shell(f"seq {number} 100000")
            assert "\n100000\n" in said

    record_scenario(any_user, AGENTS["opencode"], scenario)


@pytest.mark.parametrize("name", agents("codex"))
def test_a_fork_onto_each_other_dialect_finishes_the_fix(any_user, claude, name):
    agent = AGENTS[name]

    def gives_up(session):
        yield agent.read(session.project / "calc.py")
        assert "FAILED" in (yield agent.shell(TEST))

    project, _, origin = record_scenario(any_user, agent, gives_up)
    own = asked(origin)[-1].route.rpartition("/")[2].rpartition(":")[2]
    targets = {model: route for model, route in TARGETS.items() if not route.endswith(own)}
    steps = (agent.edit(project / "calc.py", BROKEN, MENDED), agent.shell(TEST))
    script = ["Unasked.", "Unasked.", *(Step(calls=[call]) for call in steps), "Fixed."]
    point = str(events(any_user, project, "last", "model.request")[-1]["seq"] - 1)
    with Origin({"other": script}) as origin:
        flags = ("--json", "--from", point, "--models", ",".join(targets), "--verify", TEST)
        result = any_user.orca("compare", *flags, cwd=project, env=vendors_env(origin), timeout=280)
    assert origin.refusals == [], result
    assert [(row["verdict"], row["turns"]) for row in result.json] == [("fail", 1), *[("pass", 3)] * 3], (
        result
    )
    assert sorted(request.route for request in asked(origin)) == sorted([*targets.values()] * 3)
    assert_exact(*replay_report(any_user, project, run=result.json[1]["forkRunId"]))


@pytest.mark.wide
@pytest.mark.parametrize("name", ["codex", "opencode", "gemini"])
def test_an_agent_that_was_updated_or_removed_replays_from_the_kept_copy(any_user, claude, name):
    project, _, _ = record_scenario(any_user, AGENTS[name], SCENARIOS["image"])
    any_user.write(any_user.home, {"bin/node": Path(shutil.which("node")).resolve()})
    # As someone else's run, whose PATH shows none of the agents.
    search = f"{any_user.home}/bin:/usr/bin:/bin:{lab.VENV_BIN}"
    elsewhere = {"PATH": search, "XDG_CONFIG_HOME": any_user.home / "other"}
    report, result = replay_report(any_user, project, env=elsewhere)
    assert "kept copy" in result.stderr
    assert_exact(report, result)


@pytest.mark.wide
@pytest.mark.parametrize("name", ["claude", "codex"])
def test_an_agent_that_is_given_by_its_path_replays(any_user, claude, name):
    agent = copy(AGENTS[name])
    agent.name = str(AGENTS_BIN / name)
    any_user.env["PATH"] = any_user.env["PATH"].replace(f"{AGENTS_BIN}:", "")
    project, _, _ = record_scenario(any_user, agent, SCENARIOS["fix"])
    assert_exact(*replay_report(any_user, project))


# Each of these looks like something that a rule lets differ elsewhere.
NOTES = "Ran 2 tests in 0.004s\nToday's date is 2027-02-01.\nChunk ID: abc123\nProcess Group PGID: 7\n"
CHANGES = {
    "the prompt": ("Fix the failing", "Delete the failing"),
    "a number in the prompt": ("has 2 parts", "has 3 parts"),
    "a date in the prompt": ("2027-03-01", "2027-03-02"),
    "a timing in a file": ("0.004s", "0.005s"),
    "a date in a file": ("2027-02-01", "2027-02-02"),
    "an id in a file": ("abc123", "abc124"),
    "a process id in a file": ("PGID: 7", "PGID: 8"),
    "the number of tests": ("Ran 1 test ", "Ran 2 tests "),
}


def record_with_outside_files(user, agent):
    """The agent reads a file, and runs a test, from a folder that a replay shows as it is by then."""
    outside = user.home / "outside"
    test = "import unittest\nclass Limits(unittest.TestCase):\n    def test(self): self.assertTrue({})\n"
    user.write(outside, {"notes.txt": NOTES, "test_limits.py": test.format(True)})

    def scenario(session):
        assert "0.004s" in (yield agent.read(session.project / "outside/notes.txt"))
        assert "OK" in (yield agent.shell(f"{TEST} discover outside"))

    flags = ("--mount", f"{outside}:{user.home}/project-1/outside")
    return outside, *record_scenario(user, agent, scenario, *flags)


@pytest.mark.parametrize("name", agents("codex"))
def test_no_rule_hides_a_real_change(any_user, claude, name):
    outside, project, recorded, origin = record_with_outside_files(any_user, AGENTS[name])
    last = asked(origin)[-1]

    def found(body):
        tape, dialect = Tape(), for_path(last.path).id
        tape.add(0, dialect, None, lambda: last.body, path=last.path)
        return tape.find(dialect, body, last.path)

    assert isinstance(found(json.dumps(last.json, indent=1).encode()), Exact)
    hidden = [
        what
        for what, (old, new) in CHANGES.items()
        if isinstance(found(last.body.replace(old.encode(), new.encode())), Exact)
    ]
    assert hidden == []

    def reported(path, old, new):
        before = path.read_text()
        path.write_text(before.replace(old, new))
        report, result = replay_report(any_user, project)
        path.write_text(before)
        assert (result.returncode, report["matchedExact"] < report["exchanges"]) == (1, True), result
        return result.stdout

    assert "0.005s" in reported(outside / "notes.txt", "0.004s", "0.005s")
    assert re.search(
        "output changed|failed in one", reported(outside / "test_limits.py", "(True)", "(False)")
    )
    recipe = Path(recorded.json["runDir"], "sandbox.json")
    assert "the user's message" in reported(recipe, PROMPT, "Delete the failing test.")
