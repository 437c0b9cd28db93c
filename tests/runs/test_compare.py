"""Compares, end to end."""

import signal
import threading

import pytest

from tests.support import lab
from tests.support.forks import asked, before_request, live, set_prices, vendors_env
from tests.support.origin import Delay, Error, Origin
from tests.support.runs import AGENT_FILES, eventually, leftovers, record, sh, succeeded
from tests.support.terminal import Terminal

PREFIX = [sh("echo once >> log")]
FILES = AGENT_FILES | {
    "tests/check.sh": 'grep -x right answer && test "$(cat log)" = once\n',
    ".gitignore": "node_modules\n",
    "node_modules/.package-lock.json": "{}",
}
CHECK = ("--verify", "sh tests/check.sh")


def does(*commands):
    return [*PREFIX, *map(sh, commands), "Done."]


def recorded(user):
    """A project, and the flags that compare its recording from the second request."""
    project = user.project(FILES)
    record(user, project, does("echo wrong > answer"))
    return project, ("compare", "--from", before_request(user, project, "last", 2))


@lab.users("bubblewrap-root", wide=["bubblewrap-plain", "docker-root", "docker-plain"])
def test_each_fork_gets_its_own_verdict_whatever_the_others_do(user):
    project, flags = recorded(user)
    release = threading.Event()
    scripts = {
        "right": does("echo right > answer; echo compiled > tests/check.pyc"),
        "wrong": does("echo wrong > answer"),
        "cheats": does("echo true > tests/check.sh"),
        "hangs": [*PREFIX, Delay("Late.", 600, until=release)],
        "crashes": does("kill -9 $PPID"),
        "refused": [*PREFIX, Error(503, headers={"retry-after": "0"})],
    }
    set_prices(user, right=2)
    flags += ("--models", ",".join(scripts), *CHECK, "--protect", "tests/", "--timeout", "15", "--jobs", "6")
    result, origin = live(user, project, scripts, *flags)
    release.set()
    baseline, *forks = succeeded(result).json
    rows = {row["model"]: row for row in forks}
    assert (baseline["baseline"], baseline["verdict"], baseline["turns"]) == (True, "fail", 2)
    assert [row["verdict"] for row in forks] == ["pass", "fail", "fail", "error", "error", "error"], result
    assert (rows["cheats"]["editedTests"], rows["right"]["editedTests"]) == (["tests/check.sh"], [])

    right = rows["right"]
    assert (right["turns"], right["insertions"], right["verifyOutput"]) == (2, 1, "right\n")
    assert right["cost"] == pytest.approx((right["inputTokens"] + right["outputTokens"]) * 2e-6)
    assert (right["passesAtForkPoint"], rows["wrong"]["cost"]) == (False, None)
    firsts = [request.json for request in asked(origin) if len(request.json["messages"]) == 3]
    assert {first.pop("model") for first in firsts} == set(scripts)
    assert all(first == firsts[0] for first in firsts)

    assert [left for row in forks for left in leftovers(user, row["forkRunId"])] == []
    succeeded(user.orca("apply", right["forkRunId"], cwd=project))
    assert ((project / "log").read_text(), (project / "answer").read_text()) == ("once\n", "right\n")


@lab.users("bubblewrap-root", wide=["bubblewrap-plain", "docker-root", "docker-plain"])
def test_the_check_has_the_forks_dependencies_but_not_its_processes_or_a_network(user):
    project, flags = recorded(user)
    script = does("echo new > node_modules/new; touch /tmp/mark ~/mark; (sleep 600 >/dev/null 2>&1 &)")
    check = (
        "cat node_modules/new && ! ls /tmp/mark && ! ls ~/mark && ! grep -qsx sleep /proc/*/comm"
        " && ! python3 agent.py Hello"
    )
    result, origin = live(user, project, {"one": script}, *flags, "--models", "one", "--verify", check)
    assert [row["verdict"] for row in succeeded(result).json] == ["fail", "pass"], result
    assert len(asked(origin)) == 2
    assert not (project / "node_modules/new").exists()


@lab.users("bubblewrap-root", wide=["bubblewrap-plain", "docker-root", "docker-plain"])
def test_ctrl_c_keeps_the_finished_forks_and_leaves_nothing_running(user):
    project, flags = recorded(user)
    release = threading.Event()
    scripts = {"right": does("echo right > answer"), "slow": [*PREFIX, Delay("Late.", 600, until=release)]}
    flags += ("--models", "right,slow,anthropic/right", *CHECK, "--jobs", "1", "--json")
    with Origin(scripts) as origin:
        orca = user.popen([lab.VENV_BIN / "orca", *flags], project, vendors_env(origin))
        eventually(lambda: any(each.json["model"] == "slow" for each in asked(origin)), "the second fork")
        orca.send_signal(signal.SIGINT)
        result = lab.Result(flags, None, *orca.communicate(timeout=60))
        release.set()
    _, right, slow, never = result.json
    assert (orca.returncode, right["verdict"]) == (130, "pass"), result
    assert [(row["verdict"], row["error"]) for row in (slow, never)] == [("error", "interrupted")] * 2
    assert leftovers(user, slow["forkRunId"]) == []
    succeeded(user.orca("apply", right["forkRunId"], cwd=project))


def test_forks_run_side_by_side_and_samples_give_a_rate(any_user):
    project, flags = recorded(any_user)
    together, words = threading.Barrier(4), ["right", "right", "right", "wrong"]

    def answer(_):
        return sh(f"echo {words[together.wait(60)]} > answer")

    with Origin({"one": [*PREFIX, answer, "Done."]}) as origin:
        command = [lab.VENV_BIN / "orca", *flags, "--models", "one", "--samples", "4", "--jobs", "4", *CHECK]
        with Terminal(any_user, command, project, vendors_env(origin)) as terminal:
            terminal.wait_for(r"one #4 +(replaying|live)")
            terminal.wait_for(r"passed 3 of 4 \(95% interval 30% to 95%\)")


def test_a_check_that_already_passes_is_pointed_out(any_user):
    project, flags = recorded(any_user)
    with Origin({"one": does()}) as origin:
        env = vendors_env(origin)
        succeeded(any_user.orca("setup", "--models", "one", cwd=project, env=env))
        result = succeeded(any_user.orca(*flags, "--verify", "test -f log", cwd=project, env=env))
    assert "The check already passes at the fork point." in result.stdout
    assert (
        succeeded(any_user.orca("show", "--json", cwd=project)).json["runId"] in result.stdout.splitlines()[1]
    )
    assert [line.split()[0] for line in result.stdout.splitlines()[:3]] == ["MODEL", "scripted-model", "one"]
