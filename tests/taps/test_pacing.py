"""An agent whose reading is a race is given the time to take it in. test_fidelity.py has real ones."""

# Takes a while over the output, and says whether the command had ended by then.
SLOW_READER = """#!/usr/bin/env python3
import os, subprocess, time
command = subprocess.Popen(["sh", "-c", "echo out; exit 3"], stdout=subprocess.PIPE)
os.set_blocking(command.stdout.fileno(), False)
while not command.stdout.read():
    pass
until = time.monotonic() + 0.3
while time.monotonic() < until:
    pass
print("while reading:", command.poll(), "at last:", command.wait())
"""


def test_a_command_ends_only_once_such_an_agent_is_idle(any_user):
    project = any_user.project({"opencode": SLOW_READER})
    (project / "opencode").chmod(0o755)
    result = any_user.orca("record", "--", "./opencode", cwd=project)
    assert "while reading: None at last: 3" in result.stdout, result
