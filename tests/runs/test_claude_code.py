"""The real Claude Code against a scripted model."""

import json
import shutil
import time

import orca_trace
import pytest

from tests.support import lab
from tests.support.origin import Origin, call
from tests.support.runs import fingerprint, record, replays_exactly, stored_bytes, succeeded, tool_results
from tests.support.terminal import Terminal

HEADLESS = ("--sandbox", "claude", "--", "-p", "Fix the failing test.", "--dangerously-skip-permissions")
FILES = {
    ".gitignore": "node_modules\n.env\n",
    "retry.js": 'const ms = require("ms");\nexports.delay = (text) => ms(text) / 1000;\n',
    "retry.test.js": (
        'const test = require("node:test");\nconst assert = require("node:assert");\n'
        'test("in milliseconds", () => assert.equal(require("./retry").delay("2s"), 2000));\n'
    ),
}


@pytest.fixture
def project(user, claude, node_dependencies):
    return user.project(FILES | {path.name: path for path in node_dependencies.iterdir()})


def fix(project):
    source = str(project / "retry.js")
    test = call("Bash", command="node --test --test-reporter=tap")
    edit = call("Edit", file_path=source, old_string="ms(text) / 1000", new_string="ms(text)")
    return [call("Read", file_path=source), test, edit, test, "Fixed."]


def test_a_fix_is_recorded_replayed_anywhere_and_applied(user, project, node_dependencies):
    user.write(user.home, {".claude/CLAUDE.md": "Marker of the user's own notes.\n"})
    before = fingerprint(project)
    recorded, origin = record(user, project, fix(project), command=HEADLESS)
    results = [json.dumps(result) for result in tool_results(origin)]
    assert "fail 1" in results[1] and "pass 1" in results[3]
    assert b"Marker of the user's own notes." in origin.requests[-1].body
    assert (recorded.json["modelExchanges"], recorded.json["changedFiles"], recorded.json["refused"]) == (
        5,
        1,
        {},
    )
    assert "warn" not in recorded.stderr

    assert replays_exactly(user, project, 5).json["treesTotal"] == 6
    assert fingerprint(project) == before

    theirs = orca_trace.TraceReader.open(recorded.json["runDir"])
    ours = user.orca("checkpoints", "--json", cwd=project).json
    derived = orca_trace.derive_checkpoints(theirs.events())
    assert (
        [{"seq": point.seq, "turn": point.turn, "fsTree": point.fs_tree} for point in derived] == ours != []
    )
    assert (list(theirs.problems()), theirs.verify_integrity()[0]) == ([], True)

    user.write(project, {"retry.js": "// Delays.\n" + FILES["retry.js"], "new.js": ""})
    user.write(user.home, {".claude/CLAUDE.md": "Other notes.\n"})
    user.git("switch", "--create", "later", cwd=project)
    user.git("add", "--all", cwd=project)
    user.git("commit", "--message=Later work", cwd=project)
    replays_exactly(user, project, 5)

    clone = user.home / "elsewhere/clone"
    user.git("clone", project, clone, cwd=user.home)
    run = f".orca/runs/{recorded.json['runId']}"
    user.write(clone, {"node_modules": node_dependencies / "node_modules", run: project / run})
    moved = project.rename(user.home / "moved")
    strangers = {
        name: user.home / "fresh" / name for name in ("XDG_CONFIG_HOME", "XDG_CACHE_HOME", "XDG_STATE_HOME")
    }
    replays_exactly(user, clone, 5, env=strangers)
    moved.rename(project)

    succeeded(user.orca("apply", "last", cwd=project))
    assert (project / "retry.js").read_text() == "// Delays.\n" + FILES["retry.js"].replace(" / 1000", "")
    succeeded(user.run(["node", "--test"], project))


@pytest.mark.parametrize("place", ["environment", "settings", "dotenv"])
@lab.users("bubblewrap-root", wide=["bubblewrap-plain", "docker-root", "docker-plain"])
def test_the_real_key_reaches_the_origin_and_nothing_else(user, project, place):
    key = "sk-ant-api03-" + "Zq8" * 5 + "x7Lw2Rb9Kd4Vn6Tc"
    env = {"ANTHROPIC_API_KEY": key if place == "environment" else None, "OPENAI_API_KEY": None}
    if place == "settings":
        user.write(user.home, {".claude/settings.json": json.dumps({"env": {"ANTHROPIC_API_KEY": key}})})
    if place == "dotenv":
        user.write(project, {".env": f"ANTHROPIC_API_KEY={key}\n"})
    # The pattern finds the key without being it.
    pattern = key[:-1] + f"[{key[-1]}]"
    search = f"cat /proc/*/environ /proc/*/cmdline 2>/dev/null | grep -ac '{pattern}'"
    search += f"; grep -rls '{pattern}' ~ /tmp /etc /opt/orca ."
    script = [call("Bash", command=f"{search}; env | grep -c 'API_KEY=.*orca-placeholder'"), "Done."]
    recorded, origin = record(user, project, script, command=HEADLESS, env=env, key=key)
    assert tool_results(origin) == ["0\n1"]
    assert {request.headers["x-api-key"] for request in origin.requests if request.body} == {key}
    assert [where for where, data in stored_bytes(recorded.json["runDir"]) if key.encode() in data] == []


def test_the_agents_commit_replays_and_is_offered_as_a_ref(user, project):
    user.write(user.home, {".gitconfig": "[user]\nname = Test\nemail = test@example.invalid\n"})
    commit = call("Bash", command="git mv retry.js delay.js && git commit -m 'Rename' && git log --oneline")
    recorded, _ = record(user, project, [commit, "Done."], command=HEADLESS)
    replays_exactly(user, project, 2)
    head = user.git("rev-parse", "HEAD", cwd=project)
    succeeded(user.orca("apply", cwd=project))
    assert (
        user.git("log", "--format=%s", f"refs/orca/{recorded.json['runId']}", cwd=project)
        == "Rename\nStart\n"
    )
    assert user.git("rev-parse", "HEAD", cwd=project) == head
    assert (project / "delay.js").exists() and not (project / "retry.js").exists()


def test_an_agent_that_updated_itself_does_not_break_the_replay(any_user, claude):
    project, program = any_user.project({}), any_user.home / "bin/claude"
    any_user.write(any_user.home, {"bin/claude": claude.resolve()})
    env = {"PATH": f"{program.parent}:{any_user.env['PATH']}"}
    record(any_user, project, [call("Bash", command="touch file"), "Done."], command=HEADLESS, env=env)
    shutil.copyfile("/bin/false", program)
    assert "kept copy" in replays_exactly(any_user, project, 2, env=env).stderr

    shutil.rmtree(any_user.home / ".cache/orca/agents")
    result = any_user.orca("replay", cwd=project, env=env)
    assert (result.returncode, "replay.environment changed=claude" in result.stderr) == (1, True), result


@pytest.mark.parametrize("login", ["key", "subscription"])
@lab.users("bubblewrap-root", wide=["bubblewrap-plain", "docker-root", "docker-plain"])
def test_a_bare_record_in_a_terminal_reaches_the_prompt_with_no_dialog(user, project, login):
    with Origin(["A scripted reply."]) as origin:
        answers = {
            "hasCompletedOnboarding": True,
            "projects": {str(project): {"hasTrustDialogAccepted": True}},
            "customApiKeyResponses": {"approved": [origin.key[-20:]]},
        }
        user.write(user.home, {".claude.json": json.dumps(answers)})
        env = {"ANTHROPIC_BASE_URL": origin.url, "ANTHROPIC_API_KEY": origin.key}
        if login == "subscription":
            tokens = {"accessToken": env.pop("ANTHROPIC_API_KEY"), "refreshToken": "made-up-refresh-token"}
            terms = {"expiresAt": (time.time() + 3600) * 1000, "scopes": ["user:inference", "user:profile"]}
            user.write(
                user.home, {".claude/.credentials.json": json.dumps({"claudeAiOauth": tokens | terms})}
            )
        with Terminal(user, [lab.VENV_BIN / "orca", "record", "claude"], project, env) as terminal:
            terminal.wait_for("for shortcuts|shift\\+tab")
            terminal.enter("Say something.")
            terminal.wait_for("A scripted reply")
            terminal.enter("/exit")
            terminal.wait_for("record.done .* exit=0")
    assert "egress.refused" not in terminal.text
