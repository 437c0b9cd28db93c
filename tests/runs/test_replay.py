"""Recording and replaying agents other than Claude Code, and what a replay says when things differ."""

import json
import secrets
import sys
from pathlib import Path

import pytest

from tests.support import lab
from tests.support.origin import call
from tests.support.runs import (
    AGENT_FILES,
    SUPPORT,
    fingerprint,
    inside,
    record,
    replays_exactly,
    sh,
    stored_bytes,
    succeeded,
    tool_results,
)


def stranger(user):
    """The same machine as a user who has none of the recorder's keys, consents or caches."""
    return {
        name: user.home / "stranger" / name
        for name in ("XDG_CONFIG_HOME", "XDG_CACHE_HOME", "XDG_STATE_HOME")
    }


def install_venv(user, project):
    """A real virtual environment, with a package and a script that names the environment's own path."""
    succeeded(user.run([Path(sys.executable).resolve(), "-m", "venv", "--without-pip", ".venv"], project))
    (packages,) = project.glob(".venv/lib/*/site-packages")
    user.write(
        packages, {"dependency.py": "TWO = 2\n", "dependency-1.0.dist-info/METADATA": "Name: dependency\n"}
    )
    check = "import sys, unittest\nsys.path.append('.')\nunittest.main('test_calc')\n"
    user.write(project, {".venv/bin/check": f"#!{project}/.venv/bin/python\n{check}"})
    (project / ".venv/bin/check").chmod(0o755)


@pytest.mark.parametrize("dialect", ["anthropic", "chat", "responses"])
@lab.users("bubblewrap-root", wide=["bubblewrap-plain", "docker-root", "docker-plain"])
def test_an_official_sdk_replays_after_a_commit_and_in_a_fresh_clone(user, dialect):
    files = {
        "agent.py": SUPPORT / "sdk_agent.py",
        ".gitignore": ".venv\n__pycache__\n",
        "calc.py": "from dependency import TWO\nN = TWO + 1\n",
        "test_calc.py": "import unittest as u, calc\nclass T(u.TestCase):\n def test(_): assert calc.N == 4",
    }
    project = user.project(files)
    install_venv(user, project)
    before = fingerprint(project)
    script = [
        sh("cat calc.py"),
        sh(".venv/bin/check"),
        sh("sed -i 's/+ 1/+ TWO/' calc.py"),
        sh(".venv/bin/check"),
        "Fixed.",
    ]
    recorded, origin = record(user, project, script, command=("--", "python", "agent.py", dialect, "stream"))
    assert b"FAILED" in origin.requests[-1].body and b"OK\\nexit 0" in origin.requests[-1].body
    assert "Fixed." in replays_exactly(user, project, 5).stderr
    assert fingerprint(project) == before

    user.write(project, {"calc.py": "N = 5\n"})
    user.git("commit", "--all", "--message=Later work", cwd=project)
    replays_exactly(user, project, 5)
    clone, run = user.home / "clone", f".orca/runs/{recorded.json['runId']}"
    user.git("clone", project, clone, cwd=user.home)
    install_venv(user, clone)
    user.write(clone, {run: project / run})
    project.rename(user.home / "moved")
    assert "warn" not in replays_exactly(user, clone, 5, env=stranger(user)).stderr


@pytest.mark.parametrize("dialect", ["anthropic", "chat", "responses"])
def test_replies_that_are_not_streamed_replay_and_their_tools_are_derived(any_user, dialect):
    project = any_user.project({"agent.py": SUPPORT / "sdk_agent.py"})
    record(
        any_user,
        project,
        [sh("echo hi >file"), "Done."],
        command=("--", "python", "agent.py", dialect, "whole"),
    )
    replays_exactly(any_user, project, 2)
    events = any_user.orca("events", "--json", cwd=project).json
    (asked,), (answered,) = (
        [event for event in events if event["type"] == kind] for kind in ("tool.call", "tool.result")
    )
    assert asked["attrs"]["input"] == {"command": "echo hi >file"}
    assert (answered["payload"], answered["causes"]) == ("exit 0", [asked["seq"]])


def test_a_file_with_secrets_that_the_model_wrote_replays_exactly_and_they_are_not_stored(user):
    project = user.project(AGENT_FILES)
    values = ["ghp_" + secrets.token_hex(18), "7Qz" + secrets.token_urlsafe(36)]
    text = f'TOKEN = "{values[0]}"\nSALT = "{values[1]}"\n'
    recorded, _ = record(
        user, project, [call("write", path="conf.py", text=text), sh("cat conf.py"), "Done."]
    )
    replays_exactly(user, project, 3)
    assert replays_exactly(user, project, 3, env=stranger(user)).json["placeholders"] == []

    run_dir = Path(recorded.json["runDir"])
    kept = {where: data for where, data in stored_bytes(run_dir) if not where.startswith(str(run_dir / "fs"))}
    # Half of each, as the stream carried them in pieces.
    assert [where for where, data in kept.items() for value in values if value[-20:].encode() in data] == []
    succeeded(user.orca("apply", cwd=project))
    assert (project / "conf.py").read_text() == text


def test_a_changed_dependency_is_named_and_so_is_what_it_changed(any_user):
    project = any_user.project(AGENT_FILES | {".gitignore": "node_modules\n"})
    package = {
        "node_modules/pkg/package.json": '{"name": "pkg", "version": "1.0.0"}',
        "node_modules/pkg/data": "old",
    }
    any_user.write(project, package)
    record(any_user, project, [sh("cat node_modules/pkg/data | tee copy"), "Done."])
    any_user.write(
        project,
        {name: text.replace("1.0.0", "2.0.0").replace("old", "new") for name, text in package.items()},
    )

    result = succeeded(any_user.orca("replay", "--json", cwd=project))
    assert "replay.environment changed=node_modules" in result.stderr
    assert result.json["matchedExact"] == 1
    assert result.json["treesMatched"] < result.json["treesTotal"]
    assert any("copy" in divergence["detail"] for divergence in result.json["details"])
    assert any_user.orca("replay", "--strict", cwd=project).returncode == 1


def test_another_question_halts_the_replay_and_shows_the_first_difference(any_user):
    project = any_user.project(AGENT_FILES)
    any_user.write(any_user.home, {"prompts/today": "Fix the login page."})
    command = ("--", "sh", "-c", 'python3 agent.py "$(cat /prompts/today)"; sleep ${PAUSE:-0}')
    recorded, _ = record(any_user, project, ["Done."], "--mount", "~/prompts:/prompts", command=command)
    any_user.write(any_user.home, {"prompts/today": "Drop the database."})

    result = any_user.orca("replay", "--json", "--env", "PAUSE=600", cwd=project)
    assert (result.returncode, result.json["unmatched"], result.json["halt"]["turn"]) == (1, 1, 1), result
    for words in ("first difference: messages[0]", "Fix the login page.", "Drop the database.", "orca show"):
        assert words in result.stderr
    report = any_user.orca("show", result.json["traceRunId"], "--json", cwd=project).json
    assert report["parentRun"] == recorded.json["runId"]
    assert "ERROR" in [row["kind"] for row in report["events"]]
    assert any_user.orca("show", "last", "--json", cwd=project).json["runId"] == recorded.json["runId"]


def test_no_report_is_written_when_none_is_asked_for(any_user):
    project = any_user.project(AGENT_FILES)
    record(any_user, project, [sh("touch file"), "Done."])
    assert "traceRunId" not in replays_exactly(any_user, project, 2, "--no-trace").json
    assert len(any_user.orca("list", "--json", cwd=project).json) == 1


def test_a_run_from_elsewhere_gets_nothing_of_this_host_unless_it_is_granted_again(any_user):
    project = any_user.project({".gitignore": ".env\n"})
    any_user.write(any_user.home, {"data/file": "mounted\n", f"{project.name}/.env": "TOKEN=exposed-value\n"})
    flags = ("--mount", "~/data:/data", "--expose", ".env", "--env", "DEPLOY_TOKEN")
    env = {"DEPLOY_TOKEN": "passed-" + secrets.token_hex(8)}
    seen = succeeded(
        inside(any_user, project, "cat /data/file .env; echo $DEPLOY_TOKEN", *flags, env=env)
    ).stdout
    assert seen == f"mounted\nTOKEN=exposed-value\n{env['DEPLOY_TOKEN']}\n"
    assert any_user.orca("replay", cwd=project, env=env).stdout == seen

    withheld = any_user.orca("replay", cwd=project, env=env | stranger(any_user))
    assert withheld.stdout == "\n"
    assert all(flag in withheld.stderr for flag in flags[::2])
    assert any_user.orca("replay", *flags, cwd=project, env=env | stranger(any_user)).stdout == seen


@pytest.mark.parametrize("field", ["mounts", "dependency", "parent", "exposed", "PATH", "argv"])
def test_an_edited_recipe_cannot_widen_the_sandbox(any_user, field):
    project = any_user.project({".gitignore": "private\n"})
    private = [any_user.home / "private", project / "private"]
    for folder in private:
        any_user.write(folder, {"file": "#!/bin/sh\necho not-for-the-agent\n"})
        (folder / "file").chmod(0o755)
    recorded = succeeded(inside(any_user, project, "cat ~/private/file private/file; true", "--json"))
    path = Path(recorded.json["runDir"], "sandbox.json")
    recipe = json.loads(path.read_text())
    match field:
        case "mounts":
            recipe["mounts"] = [{"source": str(private[0]), "target": str(private[0])}]
        case "dependency":
            recipe["start"]["dependencies"] = [{"path": "private", "digest": ""}]
        case "parent":
            recipe["start"]["dependencies"] = [{"path": "../private", "digest": ""}]
        case "exposed":
            recipe["start"]["exposed"] = ["private", "private/file"]
        case "PATH":
            recipe["env"]["PATH"] += f":{private[0]}"
        case "argv":
            recipe["argv"] = [str(private[0] / "file")]
    path.write_text(json.dumps(recipe))
    result = any_user.orca("replay", cwd=project)
    assert "not-for-the-agent" not in result.stdout
    assert "No such file" in result.stderr or "forged" in result.stderr, result


def test_a_background_tool_makes_its_trees_unsettled_and_they_are_counted_apart(user):
    project = user.project(AGENT_FILES)
    start = "(while [ ! -e stop ]; do date +%N >clock; sleep 0.05; done; rm clock stop) >/dev/null 2>&1 &"
    script = [sh(start), sh("touch stop; while [ -e stop ]; do sleep 0.05; done; sleep 0.3"), "Done."]
    _, origin = record(user, project, script)
    assert tool_results(origin) == ["exit 0", "exit 0"]
    report = replays_exactly(user, project, 3).json
    assert (report["treesTotal"], report["treesUnsettled"]) == (3, 1)
