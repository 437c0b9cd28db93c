"""Going on with a Claude Code conversation in a later recording."""

import pytest

from tests.support import lab
from tests.support.origin import Origin, call
from tests.support.runs import provider_env, record, replays_exactly, stored_bytes, succeeded, tool_results

TOKEN = "ghp_" + "Zq8x7Lw2Rb9Kd4Vn6Tc1" + "Hy3Js5Mf0Pa"
FILES = {".gitignore": "*.log\n", "notes": "one\n", "old": "", "mine": "a\n"}


def claude_says(prompt, *args):
    return ("claude", "--", "-p", prompt, "--dangerously-skip-permissions", *args)


@lab.users("bubblewrap-root", wide=["docker-plain"])
def test_a_conversation_goes_on_from_the_files_that_were_not_applied(user, claude):
    project = user.project(FILES)
    script = [
        call("Bash", command="echo two >> notes; rm old; echo 1 > first; echo kept > run.log; touch brief"),
        "The first part is done.",
        call("Bash", command="cat notes run.log; ls; echo three >> notes; rm brief"),
        "The second part is done.",
    ]
    record(user, project, script, command=claude_says(f"Start, with {TOKEN}."))
    second, origin = record(user, project, script, command=claude_says("Go on.", "--continue"))
    assert TOKEN.encode() in origin.requests[0].body and b"The first part is done." in origin.requests[0].body
    assert tool_results(origin)[-1].split() == [
        "one",
        "two",
        "kept",
        "brief",
        "first",
        "mine",
        "notes",
        "run.log",
    ]
    assert [where for where, data in stored_bytes(second.json["runDir"]) if TOKEN.encode() in data] == []
    replays_exactly(user, project, 2)

    user.write(project, {"mine": "b\n"})
    succeeded(user.orca("apply", cwd=project))
    now = {path.name: path.read_text() for path in project.iterdir() if not path.name.startswith(".")}
    assert now == {"notes": "one\ntwo\nthree\n", "first": "1\n", "run.log": "kept\n", "mine": "b\n"}
    assert list(user.home.glob(".local/state/orca/pending/*/*")) == []


@pytest.mark.wide
@pytest.mark.parametrize("folder", [".", "caf\u00e9 \U0001f433/" + "long" * 55], ids=["plain", "long"])
def test_a_conversation_from_outside_orca_goes_on_and_a_run_can_be_named(any_user, claude, folder):
    cwd = any_user.project({f"{folder}/file": ""}) / folder
    script = ["Said outside.", "Said inside.", "Said later."]
    refused = any_user.orca("record", *claude_says("Go on.", "-c"), cwd=cwd)
    assert (refused.returncode, "no conversation to go on with" in refused.stderr) == (1, True), refused

    with Origin(script) as origin:
        succeeded(any_user.run([claude, "-p", "Begin."], cwd, provider_env(origin)))
    first, origin = record(any_user, cwd, script, command=claude_says("Go on.", "-c"))
    assert b"Said outside." in origin.requests[-1].body
    record(any_user, cwd, script, command=claude_says("Something else."))
    _, origin = record(any_user, cwd, script, command=claude_says("Again.", "--resume", first.json["runId"]))
    assert b"Said inside." in origin.requests[-1].body
