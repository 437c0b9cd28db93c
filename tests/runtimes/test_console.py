"""Terminals, on every runtime."""

import fcntl
import os
import resource
from contextlib import ExitStack
from tempfile import TemporaryFile

import pexpect

from orca_runner.runtimes.child import Child
from orca_runner.runtimes.console import Stdio, relay
from tests.support import lab
from tests.support.runs import PATIENCE_S


def terminal(user, project, script):
    """A shell script in a terminal of 31 by 97, with `orca` on its PATH."""
    program, *args = user.command(["/bin/sh", "-c", script])
    options = {
        "cwd": project,
        "env": user.env,
        "dimensions": (31, 97),
        "encoding": "utf-8",
        "timeout": PATIENCE_S,
    }
    return pexpect.spawn(program, args, **options)


AGENT = """
import os, signal, sys
def size(*_):
    print("size", *os.get_terminal_size()[::-1], flush=True)
signal.signal(signal.SIGWINCH, lambda *_: os.write(1, b"size %d %d\\n" % os.get_terminal_size()[::-1]))
size()
open("/dev/tty").close()
print("typed", ascii(input()), flush=True)
try:
    input()
except KeyboardInterrupt:
    sys.exit(42)
"""


def test_size_resize_typing_and_ctrl_c_reach_the_agent_and_the_terminal_is_restored(user):
    project = user.project({"agent.py": AGENT})
    script = """before=$(stty -g); orca record exec -- python3 agent.py; echo "exit $?"
        [ "$before" = "$(stty -g)" ] && echo restored"""
    with terminal(user, project, script) as session:
        session.expect("size 31 97")
        session.setwinsize(40, 120)
        session.expect("size 40 120")
        # Docker's own keys for detaching.
        session.send("a\x10\x16\x11b\r")
        session.expect_exact("typed 'a\\x10\\x11b'")
        session.sendintr()
        session.expect("exit 42")
        session.expect("restored")


def test_edits_come_home_after_a_yes_at_the_prompt_and_not_otherwise(any_user):
    project = any_user.project({})
    for answer, applied in (("", False), ("y", True)):
        with terminal(any_user, project, f"{lab.VENV_BIN}/orca record exec -- touch new.txt") as session:
            session.expect("new.txt")
            session.expect_exact("[y/N]")
            session.sendline(answer)
            session.expect(pexpect.EOF)
        assert (project / "new.txt").exists() == applied


def test_a_run_from_a_terminal_replays_without_one(any_user):
    project = any_user.project({})
    with terminal(any_user, project, "orca record exec -- stty size") as session:
        session.expect(pexpect.EOF)
    result = any_user.orca("replay", cwd=project)
    assert (result.returncode, result.stdout.strip()) == (0, "31 97"), result


def test_streams_are_relayed_from_a_process_with_many_files_open():
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    lab.need(hard > 2048, "a limit of more than 2,048 open files")
    with ExitStack() as stack:
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 2048), hard))
        stack.callback(resource.setrlimit, resource.RLIMIT_NOFILE, (soft, hard))
        typed, printed = (stack.enter_context(TemporaryFile(buffering=0)) for _ in range(2))
        os.pwrite(typed.fileno(), b"through", 0)
        stdio = Stdio(*(fcntl.fcntl(file, fcntl.F_DUPFD, 1500) for file in (typed, printed)))
        stack.callback(os.close, stdio.stdin)
        stack.callback(os.close, stdio.stdout)
        cat = Child(["/usr/bin/timeout", "20", "/bin/cat"], [], None, stack)
        with relay(cat, stdio, terminal=False):
            assert cat.wait() == 0
        assert os.pread(printed.fileno(), 99, 0) == b"through"
