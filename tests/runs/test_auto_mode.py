"""Claude Code in auto mode, where the provider judges each tool call. Model and verdicts are scripted."""

import pytest

from tests.runs.test_typing import claude_session, replays_whole
from tests.support.forks import asked, events, vendors_env
from tests.support.origin import Origin, call
from tests.support.origin_anthropic import DANGEROUS

pytestmark = pytest.mark.wide


def makes(name):
    return call("Bash", command=f'python3 -c \'open("{name}", "w")\'')


SCRIPT = [
    makes("allowed"),
    makes(DANGEROUS),
    call("Bash", command="git add -A && git -c user.name=T -c user.email=t@example.invalid commit -m one"),
    "The first is done.",
    makes("later"),
    "The second is done.",
]


@pytest.fixture
def recorded(any_user, claude):
    project = any_user.project({"notes.txt": "one\n"})
    with claude_session(any_user, project, SCRIPT, mode="auto") as (terminal, origin):
        terminal.enter("Make some files.")
        terminal.wait_for("The first is done")
        terminal.enter("And one more.")
        terminal.wait_for("The second is done")
    assert sum("safeguards" in request.json for request in origin.requests) == len(SCRIPT)
    return project


def changed(user, project):
    return [change["path"] for change in user.orca("diff", "--json", cwd=project).json["changes"]]


def test_the_verdicts_are_obeyed_and_the_session_replays_exactly(any_user, recorded):
    assert changed(any_user, recorded) == ["allowed", "later"]
    replays_whole(any_user, recorded, len(SCRIPT))


@pytest.mark.parametrize(("model", "own_checks"), [("anthropic/other", 0), ("openai/other", 1)])
def test_a_compare_goes_on_with_nobody_at_the_keyboard(any_user, recorded, model, own_checks):
    """Another provider gives no verdicts, so Claude Code asks the model itself."""

    def step(request):
        if not request.json.get("tools"):
            return "<block>no</block>"
        return "Forked." if b"forked" in request.body else makes("forked")

    with Origin({"other": [step] * 9}) as origin:
        flags = ("--json", "--models", model, "--verify", "test -f forked")
        result = any_user.orca("compare", *flags, cwd=recorded, env=vendors_env(origin), timeout=280)
    fork = result.json[1]
    assert (fork["verdict"], origin.refusals) == ("pass", []), result
    assert sum(b"<block>" in request.body for request in asked(origin)) == own_checks
    assert [event["attrs"] for event in events(any_user, recorded, fork["forkRunId"], "divergence")] == []
    replays_whole(any_user, recorded, len(SCRIPT), fork["forkRunId"])
