"""Sessions typed into a terminal: recorded, replayed, forked and compared."""

import json
import os
import signal
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.support import lab
from tests.support.agents import Codex
from tests.support.origin import MODEL, Delay, Origin, Step, call
from tests.support.runs import (
    AGENT_FILES,
    SUPPORT,
    eventually,
    processes_mentioning,
    provider_env,
    replays_exactly,
    sh,
    stored_bytes,
    succeeded,
)
from tests.support.terminal import Terminal

FILES = AGENT_FILES | {"chat.py": SUPPORT / "chat_agent.py"}
CHAT = ("record", "--no-apply", "--", "python3", "chat.py")
TOKEN = "ghp_" + "Zq8x7Lw2Rb9Kd4Vn6Tc1" + "Hy3Js5Mf0Pa"


@contextmanager
def session(user, project, script, *args, key=None):
    with (
        Origin(script, key) as origin,
        Terminal(user, [lab.VENV_BIN / "orca", *args], project, provider_env(origin)) as terminal,
    ):
        yield terminal, origin
    assert origin.refusals == []


def press(terminal, keys):
    """Key by key, as a person types."""
    terminal.child.delaybeforesend = 0.01
    for key in keys:
        terminal.child.send(key)


def do_one_job(terminal):
    terminal.wait_for("Ready 0>")
    terminal.enter("One job")
    terminal.wait_for("Ready 2>")


def last_run(user, project):
    return Path(user.orca("list", "--json", cwd=project).json[0]["dir"])


def test_prompts_answers_and_secrets_are_kept_and_typed_again(any_user):
    project = any_user.project(FILES)
    script = [sh("touch allowed"), sh("touch denied"), "First done.", "Second done."]
    with session(any_user, project, script, *CHAT) as (terminal, _):
        terminal.wait_for("Ready 0>")
        press(terminal, "Make twp\x7fo files, café\r")
        terminal.wait_for("Allow touch allowed")
        press(terminal, "y")
        terminal.wait_for("Allow touch denied")
        press(terminal, "n")
        terminal.wait_for("Ready 6>")
        press(terminal, "/login\r")
        terminal.wait_for("Password:")
        press(terminal, "plain old words\r")
        terminal.wait_for("Read 15 characters\nReady")
        # With a slip, and a change of focus, in the middle of the token.
        press(terminal, [*"Use ", *TOKEN[:12], "\x1b[O", "#", "\x7f", *TOKEN[12:], "\r"])
        terminal.wait_for("Ready 8>")
        terminal.enter("/colour")
        eventually(lambda: b"]11;?" in terminal.child.read_nonblocking(999, 60), "the agent's question")
        terminal.child.send("\x1b]11;rgb:12/34/56\a")
        terminal.wait_for("rgb:12/34/56\nReady")
        terminal.enter("/exit")
        terminal.wait_for("record.done .* exit=0")

    run_dir = last_run(any_user, project)
    pieces = [TOKEN[:12], TOKEN[12:], "old words"]
    assert [where for where, data in stored_bytes(run_dir) if any(p.encode() in data for p in pieces)] == []
    typed = "".join(
        one.get("text", "") for one in json.loads((run_dir / "stdin.json").read_text())["strokes"]
    )
    assert typed.startswith("Make twp\x7fo files, café\ryn/login\r\rUse <secret:github_token:")

    shown = replays_exactly(any_user, project, 4).stderr
    assert "Read 15 characters" in shown and "The background is rgb:12/34/56" in shown

    with Origin({"other": script}) as origin:
        flags = ("--from", "1", "--models", "other")
        refused = any_user.orca("compare", *flags, cwd=project, env=provider_env(origin))
    assert (refused.returncode, origin.requests) == (1, []), refused
    assert "typed while the agent was at work" in refused.stderr


@pytest.fixture
def two_prompts(any_user):
    project = any_user.project(FILES)
    script = [call("write", path="one", text="1"), "First done.", call("write", path="two", text="2"), "End."]
    with session(any_user, project, script, *CHAT) as (terminal, _):
        for ready, line in (("Ready 0>", "First job"), ("Ready 4>", "Second job"), ("Ready 8>", "/exit")):
            terminal.wait_for(ready)
            terminal.enter(line)
        terminal.wait_for("record.done .* exit=0")
    return project, script


def test_a_fork_hands_over_the_keyboard_and_a_compare_needs_none(any_user, two_prompts):
    project, script = two_prompts
    recording = last_run(any_user, project).name
    other = {"other": [*script[:2], sh("touch forked"), "Other end.", "Third done."]}
    with session(any_user, project, other, "fork", "--model", "other") as (terminal, origin):
        terminal.wait_for("Allow touch forked")
        press(terminal, "y")
        terminal.wait_for("Ready 8>")
        terminal.enter("A new third job")
        terminal.wait_for("Ready 10>")
        terminal.enter("/exit")
        terminal.wait_for("fork.done")
    assert origin.requests[-1].json["messages"][-1]["content"] == "A new third job"
    replays_exactly(any_user, project, 5)

    longer = [
        call("write", path="a", text="a"),
        call("write", path="b", text="b"),
        "Done.",
        script[2],
        "End.",
    ]
    with Origin({"other": longer}) as origin:
        flags = ("--from", "1", "--models", "other", "--verify", "test -f two", "--json")
        compared = succeeded(
            any_user.orca("compare", recording, *flags, cwd=project, env=provider_env(origin))
        )
    assert [(entry["model"], entry["verdict"]) for entry in compared.json] == [
        (MODEL, "pass"),
        ("other", "pass"),
    ]
    assert b"Second job" in origin.requests[-1].body


@pytest.mark.wide
def test_a_fork_that_meets_a_new_question_with_nobody_there_is_an_error(any_user, two_prompts):
    project, script = two_prompts
    with Origin({"other": [*script[:2], sh("touch forked"), "End."]}) as origin:
        compared = any_user.orca(
            "compare", "--models", "other", "--json", cwd=project, env=provider_env(origin)
        )
    assert (
        compared.json[1]["verdict"] == "error" and "nobody was at the keyboard" in compared.json[1]["error"]
    )


def test_signals_in_a_row_do_not_lose_what_was_typed(any_user):
    project = any_user.project(FILES)
    with session(any_user, project, ["Done."], *CHAT) as (terminal, _):
        do_one_job(terminal)
        while terminal.child.isalive():
            terminal.child.kill(signal.SIGHUP)
    eventually(lambda: not processes_mentioning(str(any_user.home)), "the end of its winding up")
    run_dir = last_run(any_user, project)
    assert "One job" in (run_dir / "stdin.json").read_text()


@pytest.mark.wide
def test_a_session_whose_keys_went_with_its_sidecar_does_not_replay_for_ever(any_user):
    project = any_user.project(FILES)
    with session(any_user, project, ["Done."], *CHAT) as (terminal, _):
        do_one_job(terminal)
        for pid in processes_mentioning(f"orca_runner.sidecar\0{any_user.home}"):
            os.kill(int(pid), signal.SIGKILL)
        terminal.wait_for("sidecar")
    assert not (last_run(any_user, project) / "stdin.json").exists()
    replayed = any_user.orca("replay", "--json", cwd=project)
    assert (replayed.returncode, replayed.json["unused"]) == (1, 1), replayed


@pytest.mark.wide
@pytest.mark.parametrize("number", [signal.SIGHUP, signal.SIGKILL])
def test_a_session_whose_terminal_was_closed_replays_to_its_end(any_user, number):
    user = any_user
    project = user.project(FILES)
    with session(user, project, ["Done."], *CHAT) as (terminal, _):
        do_one_job(terminal)
        terminal.child.kill(number)
    eventually(lambda: "integrity" in (last_run(user, project) / "manifest.json").read_text(), "the seal")
    replays_exactly(user, project, 1)


@contextmanager
def claude_session(user, project, script, *args, mode="default"):
    key = "made-up-key-for-a-typed-session"
    answers = {
        "hasCompletedOnboarding": True,
        "projects": {str(project): {"hasTrustDialogAccepted": True}},
        "customApiKeyResponses": {"approved": [key[-20:]]},
    }
    user.write(user.home, {".claude.json": json.dumps(answers)})
    command = ("record", "--no-apply", "claude", "--", "--permission-mode", mode, *args)
    with session(user, project, script, *command, key=key) as (terminal, origin):
        terminal.wait_for("for shortcuts|shift\\+tab")
        yield terminal, origin
        terminal.enter("/exit")
        terminal.wait_for("record.done .* exit=0")


def replays_whole(user, project, requests, run="last"):
    """With however many titles the agent asked for."""
    result = succeeded(user.orca("replay", run, "--json", "--strict", cwd=project))
    report = result.json
    assert (report["divergences"], report["unmatched"]) == (0, 0), result
    assert report["matchedExact"] == report["exchanges"] >= requests, result
    assert report["treesMatched"] == report["treesTotal"] > 0, result


@lab.users("bubblewrap-root")
def test_two_prompts_and_a_permission_answer_to_claude_code_replay_exactly(user, claude):
    project = user.project({"notes.txt": "one\n"})
    script = [call("Bash", command="touch made.txt"), "The first is done.", "The second is done."]
    with claude_session(user, project, script) as (terminal, origin):
        press(terminal, "Make a file.")
        terminal.wait_for("Make a file")
        press(terminal, "\r")
        terminal.wait_for("Do you want to proceed")
        press(terminal, "1")
        terminal.wait_for("The first is done")
        terminal.enter("And say so.")
        terminal.wait_for("The second is done")
    assert b"And say so." in origin.requests[-1].body
    assert [change["path"] for change in user.orca("diff", "--json", cwd=project).json["changes"]] == [
        "made.txt"
    ]
    replays_whole(user, project, 3)


@pytest.mark.wide
def test_an_escape_in_mid_reply_to_claude_code_replays(any_user, claude):
    project = any_user.project({})
    slow = Delay("A long answer that is never finished, as the user has had enough.", after=3)

    def step(request):
        return "The second is done." if b"Try again." in request.body else slow

    with claude_session(any_user, project, [step, step, call("Bash", command="true")]) as (terminal, origin):
        terminal.enter("Say a lot.")
        eventually(lambda: any(b'"Bash"' in request.body for request in origin.requests), "the request")
        terminal.child.send("\x1b")
        terminal.wait_for("Say a lot")
        terminal.enter("Try again.")
        terminal.wait_for("The second is done")
        slow.until.set()
    replays_whole(any_user, project, 2)


@pytest.mark.wide
def test_two_prompts_to_codex_replay_exactly(any_user):
    lab.need((lab.AGENTS_BIN / "codex").exists(), "the pinned Codex, which sandbox/test installs")
    project = any_user.project({})
    any_user.write(
        any_user.home, {".codex/config.toml": f'[projects."{project}"]\ntrust_level = "trusted"\n'}
    )
    script = [Step(calls=(Codex().shell("touch made"),)), "The first is done.", "The second is done."]
    with session(any_user, project, script, "record", "--no-apply", "codex") as (terminal, _):
        terminal.wait_for("for shortcuts|default")
        for line, answer in (
            ("Make a file.", "first is done"),
            ("Say so.", "second is done"),
            ("/quit", "exit=0"),
        ):
            terminal.enter(line)
            terminal.wait_for(answer)
    replays_whole(any_user, project, 3)
