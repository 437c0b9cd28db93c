"""Shell capture, end to end."""

import json
import shutil
import textwrap
from pathlib import Path

import pytest

from orca_runner.trace.reader import Trace
from tests.support import lab
from tests.support.origin import call
from tests.support.runs import (
    AGENT_FILES,
    inside,
    record,
    replays_exactly,
    sh,
    stored_bytes,
    succeeded,
    tool_results,
)

HEADLESS = ("claude", "--", "-p", "Run the check.", "--dangerously-skip-permissions")
TOKEN = "ghp_" + "aB3dE5gH7jK9mN1pQ3sT5vW7yZ9bC1dE3fG5"
INTERLEAVED = "for i in 1 2 3; do echo out$i; echo err$i >&2; done; /bin/echo last >&2; exit 3"


def shells(run_dir):
    """Each shell's exec event, the attrs of its result, and its output."""
    trace = Trace.open(run_dir)
    events = list(trace.events())
    return [
        (events[event.causes[0]], event.attrs, trace.payload(event))
        for event in events
        if event.type == "shell.result"
    ]


def run_dir(result):

    return Path(result.json["runDir"])


def asked(result):
    found = shells(run_dir(result))
    return {start.attrs["command"]: (attrs, out) for start, attrs, out in found if "command" in start.attrs}


def test_commands_are_recorded_with_their_streams_apart_and_replay_exactly(user):
    project = user.project(
        {**AGENT_FILES, "sub/job.sh": "#!/bin/bash -e\nexit 4\n", "words": "from a file\n"}
    )
    nested = "cd sub; cp job.sh /tmp; chmod +x /tmp/job.sh; /tmp/job.sh now; /bin/bash -c 'exit 5'; true"
    large = "seq 100000; cat words"
    leaky = "echo " + "''".join(textwrap.wrap(TOKEN, 8)) + " >&2"
    commands = [INTERLEAVED, nested, "kill -TERM $$", large, leaky]
    recorded, origin = record(user, project, [*map(sh, commands), "Done."])
    assert tool_results(origin)[0] == "out1\nerr1\nout2\nerr2\nout3\nerr3\nlast\nexit 3"

    found = asked(recorded)
    assert list(found) == commands
    attrs, output = found[INTERLEAVED]
    assert output == {"stdout": "out1\nout2\nout3\n", "stderr": "err1\nerr2\nerr3\nlast\n"}
    assert (attrs["exit_code"], attrs["stdout_bytes"], attrs["stderr_bytes"]) == (3, 15, 20)
    assert found["kill -TERM $$"][0]["signal"] == 15
    attrs, output = found[large]
    assert attrs["stdout_bytes"] == 588895 + 12 and len(output["stdout"]) < 33_000
    assert output["stdout"].startswith("1\n2\n") and output["stdout"].endswith("\n100000\nfrom a file\n")
    assert found[leaky][1]["stderr"].startswith("<secret:")
    assert not [place for place, data in stored_bytes(run_dir(recorded)) if TOKEN.encode() in data]

    inner = [
        (s.attrs, attrs["exit_code"]) for s, attrs, _ in shells(run_dir(recorded)) if "nested" in s.attrs
    ]
    assert [(attrs["argv"], attrs["cwd"], code) for attrs, code in inner] == [
        (["/bin/bash", "-e", "/tmp/job.sh", "now"], str(project / "sub"), 4),
        (["/bin/bash", "-c", "exit 5"], str(project / "sub"), 5),
    ]
    events = list(Trace.open(run_dir(recorded)).events())
    first = next(event.seq for event in events if event.type == "tool.call")
    story = [event for event in events[first:] if event.type != "fs.snapshot"][:4]
    assert [event.type for event in story] == ["tool.call", "shell.exec", "shell.result", "tool.result"]
    assert sorted(story, key=lambda event: event.mono_us) == story and list(story[1].causes) == [first]
    replays_exactly(user, project, 6)


PROBE = r"""
import os, signal, subprocess, sys, time
def run(script, **how):
    done = subprocess.run(["bash", "-c", script], capture_output=True, text=True, **how)
    print(done.returncode, repr(done.stdout), repr(done.stderr))
run("echo $0; readlink /proc/$$/exe; nonesuch")
run("read line; echo got $line", input="typed\n")
run("(sleep 0.1; echo late) & echo early")
run("yes | head -1; echo ${PIPESTATUS[0]}; echo reopened >/dev/stderr")
run("grep -E '^(SigBlk|SigIgn|TracerPid)' /proc/self/status; ls /proc/self/fd; env | sort")
run("kill -INT $$")
print(open("/proc/self/status").read().split("SigBlk:")[1].split()[0], os.listdir("/proc/self/fd"))
victim = subprocess.Popen(["sh", "-c", "echo up; exec sleep 600"], stdout=subprocess.PIPE)
victim.stdout.readline()
victim.kill()
print(victim.wait(), victim.stdout.read())
master, slave = os.openpty()
print(subprocess.call(["sh", "-c", "test -t 0 -a -t 1 -a -t 2"], stdin=slave, stdout=slave, stderr=slave))
with open("/tmp/log", "w+") as log:
    subprocess.run(["sh", "-c", "echo a; echo b >&2; echo c"], stdout=log, stderr=log)
    print(repr(open("/tmp/log").read()))
sys.stdout.flush()
os.kill(os.getpid(), signal.SIGTERM)
"""


@lab.users("bubblewrap-root", "docker-plain")
def test_a_command_cannot_tell_that_it_is_captured(user):
    project = user.project({"probe.py": PROBE})
    without, captured = (
        user.orca("record", *flags, "exec", "--", "python3", "probe.py", cwd=project, env={"LANG": None})
        for flags in (["--no-shell"], [])
    )
    assert (captured.returncode, captured.stdout) == (without.returncode, without.stdout)
    assert captured.returncode == 143 and "-9 b''\n0\n'a\\nb\\nc\\n'" in captured.stdout, captured
    counts = sorted(len(shells(folder)) for folder in (project / ".orca/runs").iterdir())
    assert counts == [0, 9]


def test_replay_reports_a_command_that_ends_otherwise(any_user):
    project = any_user.project(
        {"agent.py": AGENT_FILES["agent.py"].read_text().replace("exit {done.returncode}", "")}
    )
    record(any_user, project, [sh("true"), sh('test -z "$FLIP"'), "Done."])
    replayed = any_user.orca("replay", "last", "--json", "--strict", "--env", "FLIP=1", cwd=project)
    assert "matchedExact" in replayed.json, replayed
    assert (replayed.returncode, replayed.json["matchedExact"], replayed.json["divergences"]) == (1, 3, 1)
    assert "ended with exit code 1, and in the recording with exit code 0" in replayed.stderr


def test_the_agent_cannot_end_the_watcher_by_accident_or_break_the_run_with_false_reports(any_user):
    lines = ["{", '{"type":"end","number":7,"status":0,"at":1}', '{"type":"start","number":1,"at":1e99}']
    forged = "; ".join(f"echo '{line}' >/opt/orca/taps/shells" for line in lines)
    script = f"pkill -9 -f 'pyth[o]n'; {forged}; bash -c 'exit 6'; exit 0"
    recorded = succeeded(inside(any_user, any_user.project({}), script, "--json"))
    assert [attrs["exit_code"] for _, attrs, _ in shells(run_dir(recorded))] == [6]


@lab.users("docker-root", wide=["docker-plain"])
def test_an_image_needs_no_python(user, busybox_image):
    project = user.project({"words": "from a file\n"})
    script = "which python3; /bin/sh -c 'cat words; echo bad >&2; exit 2' 2>&1 | cat; true"
    recorded = succeeded(inside(user, project, script, "--json", "--image", busybox_image))
    [(start, attrs, output)] = shells(run_dir(recorded))
    assert (start.attrs["argv"][0], attrs["exit_code"]) == ("/bin/sh", 2)
    assert output == {"stdout": "from a file\n", "stderr": "bad\n"}


@lab.users("bubblewrap-root")
def test_claude_codes_failed_check_shows_with_its_stderr(user, claude):
    makefile = "check:\n\t@echo checking\n\t@echo 'retry.js: delay is wrong' >&2; exit 1\n"
    project = user.project({"Makefile": makefile})
    commands = ["ls", "make check || exit 1", 'echo "it\'s" | tr a-z A-Z']
    script = [*(call("Bash", command=command) for command in commands), "All is well."]
    recorded, _ = record(user, project, script, command=HEADLESS)
    found = asked(recorded)
    assert list(found) == commands
    attrs, output = found[commands[1]]
    assert (attrs["exit_code"], output["stdout"]) == (1, "checking\n")
    assert output["stderr"].startswith("retry.js: delay is wrong\n")
    assert found["ls"][1]["stdout"] == "Makefile\n"

    shown = succeeded(user.orca("show", "--json", cwd=project)).json
    rows = [(row["label"], row["detail"]) for row in shown["events"] if row["kind"] == "SHELL"]
    assert [detail for label, detail in rows if label == "exec"] == commands
    assert shown["exitCode"] == 0 and shown["folded"] > 0
    assert "yet the run exited 0" in json.dumps(shown["concerns"])
    assert "retry.js: delay is wrong" in dict(rows)["exit 1"]
    assert "retry.js: delay is wrong" in succeeded(user.orca("show", "--kind", "shell", cwd=project)).stdout
    replays_exactly(user, project, 4)


@pytest.mark.wide
def test_background_jobs_that_end_interrupt_no_command_of_dash_or_busybox(any_user):
    lab.need(shutil.which("busybox"), "busybox-static, which sandbox/test installs")
    script = """ln -s "$(which busybox)" /tmp/sh
        /tmp/sh -c 'for i in $(seq 3000); do true & printf "y\\n"; done' | wc -l
        for i in $(seq 1500); do sh -c 'true & exec /bin/echo'; done | wc -l"""
    assert succeeded(inside(any_user, any_user.project({}), script)).stdout.split() == ["3000", "1500"]


@pytest.mark.wide
def test_claude_codes_commands_are_recognised_however_it_rewrites_them(any_user, claude):
    project = any_user.project({"sub/file": "text\n"})
    commands = [
        f"cd {project} && ls",
        "cat <<'END' | wc -l\nit's \"$HOME\" \\n\nEND",
        "find . -name file -exec cat {} \\; 2>&1 | tail -1",
        "# A comment\nif ! test -e nothing; then echo 'gone!' >/dev/stderr; fi",
        'for name in sub/*; do echo "${name%e}"; done | sort; echo é',
        "python3 -c 'import sys; print(\"x\" * 200000); sys.exit(2)'",
        "cd sub",
        "pwd",
    ]
    script = [*(call("Bash", command=command) for command in commands), "Done."]
    recorded, _ = record(any_user, project, script, command=HEADLESS)
    assert list(asked(recorded)) == commands
    assert asked(recorded)["pwd"][1]["stdout"] == f"{project}/sub\n"


def test_an_agent_that_cannot_be_inspected_runs_on_and_is_warned_of(any_user):
    code = "import ctypes, os; ctypes.CDLL(None).prctl(4, 0); print(os.system('exit 3') >> 8)"
    result = succeeded(any_user.orca("record", "exec", "--", "python3", "-c", code, cwd=any_user.project({})))
    assert result.stdout == "3\n" and "warn shell.ineffective" in result.stderr
