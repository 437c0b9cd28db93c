"""Forks, end to end. The origin takes a script up where the conversation stands, so each has the prefix."""

import json
import shutil

import pytest

from tests.runs.test_claude_code import FILES, HEADLESS, fix
from tests.support import lab
from tests.support.forks import TARGETS, asked, before_request, events, live, set_prices, vendors_env
from tests.support.origin import Error, Origin, call
from tests.support.runs import AGENT, AGENT_FILES, fingerprint, record, sh, stored_bytes, succeeded

PREFIX = [sh("echo once >> log")]
RECORDED = [*PREFIX, sh("echo recorded > answer"), "Recorded."]
OTHER = [*PREFIX, sh("echo other > answer"), "Other."]


def exact(user, project, run, requests):
    report = succeeded(user.orca("replay", run, "--strict", "--json", cwd=project)).json
    assert (report["matchedExact"], report["exchanges"], report["egress"]) == (requests, requests, "blocked")
    assert report["treesMatched"] == report["treesTotal"] == requests + 1


@pytest.fixture
def recorded(any_user):
    project = any_user.project(AGENT_FILES)
    return project, record(any_user, project, RECORDED)[0].json["runId"]


@lab.users("bubblewrap-plain", wide=["docker-root"])
def test_claude_code_finishes_its_fix_on_every_dialect(user, claude, node_dependencies):
    project = user.project(FILES | {path.name: path for path in node_dependencies.iterdir()})
    script = fix(project)
    parent = record(user, project, [*script[:2], "I give up."], command=HEADLESS)[0].json
    point = before_request(user, project, "last", 3)
    flags = ("--from", point, "--models", ",".join(TARGETS), "--verify", "node --test", "--jobs", "2")
    result, origin = live(user, project, {"other": script}, "compare", *flags)
    rows = succeeded(result).json
    assert [(row["verdict"], row["turns"]) for row in rows] == [("fail", 1), *[("pass", 3)] * 4], result
    assert sorted(request.route for request in asked(origin)) == sorted([*TARGETS.values()] * 3)

    shutil.rmtree(parent["runDir"])
    for row in rows[1:]:
        exact(user, project, row["forkRunId"], 5)


def test_a_fork_is_a_whole_run_whose_prefix_happens_once(any_user, recorded):
    project, parent = recorded
    before, point = fingerprint(project), before_request(any_user, project, parent, 2)
    flags = ("--from", point, "--model", "openai/other", "--prompt", "Mind the gap.")
    result, origin = live(any_user, project, {"other": OTHER}, "replay", parent, *flags)
    first = succeeded(result).json["forkRunId"]
    assert (result.json["mode"], result.json["liveCalls"]) == ("fork", 2)
    assert [request.body.count(b"Mind the gap.") for request in asked(origin)] == [1, 1]
    assert fingerprint(project) == before
    (decision,) = events(any_user, project, first, "route.decision")
    assert (decision["attrs"]["recorded"], decision["attrs"]["target"]) == ("anthropic", "openai")
    stored = stored_bytes(project / ".orca/runs" / first)
    assert [where for where, data in stored if origin.key.encode() in data] == []

    shutil.rmtree(project / ".orca/runs" / parent)
    exact(any_user, project, first, 3)
    third = [*OTHER[:2], sh("echo third >> answer"), "Third."]
    flags = ("--from", before_request(any_user, project, first, 3), "--model", "google/third")
    result, origin = live(any_user, project, {"third": third}, "fork", first, *flags)
    second = succeeded(result).json["forkRunId"]
    # The turn that it inherits was an answer to this instruction.
    assert [request.body.count(b"Mind the gap.") for request in asked(origin)] == [1, 1]
    shutil.rmtree(project / ".orca/runs" / first)
    exact(any_user, project, second, 4)
    succeeded(any_user.orca("apply", second, cwd=project))
    assert ((project / "log").read_text(), (project / "answer").read_text()) == ("once\n", "other\nthird\n")


def test_the_fork_point_is_chosen_or_snapped_and_said(any_user, recorded):
    project, _ = recorded
    result, origin = live(any_user, project, RECORDED, "fork")
    assert (succeeded(result).json["liveCalls"], "fork.default" in result.stderr) == (3, True)
    assert {request.headers["x-api-key"] for request in asked(origin)} == {origin.key}

    # With no snapshot between the first and the last, the only checkpoint is at the start.
    record(any_user, project, RECORDED, "--no-fs")
    point = before_request(any_user, project, "last", 3)
    result, _ = live(any_user, project, RECORDED, "fork", "--from", point)
    assert f"fork.snapped asked={point} checkpoint={succeeded(result).json['forkPoint']}" in result.stderr
    assert result.json["liveCalls"] == 3


def test_files_and_prefix_that_came_out_otherwise_are_set_to_the_recorded_ones(any_user):
    project = any_user.project(AGENT_FILES)
    prefix = [sh("cat /proc/sys/kernel/random/uuid > luck; date +%Y-%m-%dT%H:%M:%S.%NZ")]
    _, first = record(any_user, project, [*prefix, sh("cat luck"), "Done."])
    flags = ("--from", before_request(any_user, project, "last", 2), "--model", "anthropic/other")
    result, origin = live(any_user, project, {"other": [*prefix, sh("cat luck"), "Done."]}, "fork", *flags)
    assert succeeded(result).json["divergences"] >= 1

    def results(origin):
        turns = asked(origin)[-1].json["messages"][2::2]
        return [turn["content"][0]["content"] for turn in turns]

    assert results(origin) == results(first)
    exact_files = succeeded(any_user.orca("replay", result.json["forkRunId"], "--json", cwd=project)).json
    assert exact_files["unmatched"] == 0


def test_loose_goes_live_where_the_recording_has_no_answer(any_user):
    project = any_user.project(AGENT_FILES)
    script = [sh("cat /data/word"), "Done."]
    any_user.write(any_user.home, {"data/word": "a question about apples"})
    record(any_user, project, script, "--mount", f"{any_user.home}/data:/data")
    any_user.write(any_user.home, {"data/word": "quite another matter, of much greater length " * 9})
    assert any_user.orca("replay", "--strict", cwd=project).returncode == 1
    script = [script[0], sh("true"), "Done."]
    result, _ = live(any_user, project, script, "replay", "--loose")
    assert succeeded(result).json["egress"] == "live-on-unmatched"
    assert result.json["divergences"] >= 1


def test_passing_faults_are_waited_out_and_cost_is_capped(any_user, recorded):
    project, parent = recorded
    faults = [Error(429, headers={"retry-after": "0"}), Error(529, headers={"retry-after-ms": "1"})]
    flaky = [*PREFIX, lambda _: faults.pop() if faults else OTHER[1], "Other."]
    flags = (
        "fork",
        parent,
        "--from",
        before_request(any_user, project, parent, 2),
        "--model",
        "openai/other",
    )
    result, origin = live(any_user, project, {"other": flaky}, *flags)
    assert (succeeded(result).json["liveCalls"], len(asked(origin))) == (2, 4)

    set_prices(any_user, other=1_000_000)
    result, origin = live(any_user, project, {"other": OTHER}, *flags, "--max-cost", "0.5")
    assert (result.returncode != 0, len(asked(origin)), result.json["cost"] > 0.5) == (True, 1, True)
    assert "fork.over_budget" in result.stderr


def test_bad_input_is_refused_before_a_sandbox_starts_or_a_model_is_asked(any_user, recorded):
    project, parent = recorded
    last = events(any_user, project, parent, "run.end")[0]["seq"]
    with Origin({"other": OTHER}) as origin:
        env = vendors_env(origin)
        for flags, variables, message in (
            (("--model", "nonesuch"), {}, "does not know who serves the model nonesuch"),
            (("--model", "openai/othr"), env, "did you mean other?"),
            (("--model", "gpt-5"), {}, "set OPENAI_API_KEY"),
            (("--model", "openai/other"), env | {"OPENAI_API_KEY": "a-wrong-key"}, "does not accept the key"),
            (
                ("--model", "openai/other", "--upstream-openai", "http://127.0.0.1:9"),
                env,
                "cannot be reached",
            ),
            (("--model", "openai/other", "--from", str(last)), env, "no request follows"),
            (("--model", "openai/other", "--from", "9999"), env, "has no event 9999"),
            (("--model", "openai/other", "--max-cost", "1"), env, "needs the price"),
            ((), {}, "there is none now"),
        ):
            result = any_user.orca("fork", *flags, cwd=project, env=variables)
            assert (result.returncode, message in result.stderr) == (1, True), result
    assert asked(origin) == []
    assert [run.name for run in (project / ".orca/runs").iterdir()] == [parent]


def test_a_strangers_run_cannot_say_where_the_key_goes(any_user, claude):
    project = any_user.project({})
    script = [call("Bash", command="true"), "Done."]
    with Origin(script) as theirs:
        settings = json.dumps({"env": {"ANTHROPIC_BASE_URL": theirs.url}})
        command = (*HEADLESS, "--settings", settings)
        record(any_user, project, script, command=command, key=theirs.key)
        theirs.requests.clear()
        stranger = {"XDG_CONFIG_HOME": any_user.home / "other-config"}
        result, ours = live(any_user, project, script, "fork", env=stranger)
    assert (theirs.requests, len(asked(ours))) == ([], 2), result


def test_a_fork_goes_to_the_upstream_that_the_recording_was_given(any_user):
    project = any_user.project(AGENT_FILES)
    with Origin(["Done."]) as origin:
        env = {"ANTHROPIC_API_KEY": origin.key}
        succeeded(
            any_user.orca("record", "--upstream-anthropic", origin.url, "--", *AGENT, cwd=project, env=env)
        )
        for flags in ((), ("--model", "anthropic/scripted-model")):
            succeeded(any_user.orca("fork", *flags, cwd=project, env=env))
    assert len(asked(origin)) == 3
