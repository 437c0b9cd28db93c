"""A fork's live reply streams, also where the ids in it must be changed to this run's."""

import re

from tests.support import lab
from tests.support.forks import before_request, vendors_env
from tests.support.origin import Delay, Origin, Step
from tests.support.runs import AGENT_FILES, SUPPORT, record, sh, tool_results

READS = "events = [json.loads(line[5:]) for line in reply"
ECHOES = "events = [print(line, flush=True) or json.loads(line[5:]) for line in reply"
COMMIT = "git -c user.name=T -c user.email=t@example.invalid commit --allow-empty -m one -m $(date +%N)"


def test_the_start_of_a_reply_arrives_before_the_model_has_ended_it(any_user):
    source = (SUPPORT / "shell_agent.py").read_text().replace(READS, ECHOES)
    project = any_user.project(dict.fromkeys(AGENT_FILES, source))
    _, origin = record(any_user, project, [sh(COMMIT), "Done."])
    recorded_hash = re.search(r"\[main (\w+)\]", tool_results(origin)[0])[1]

    reply = Delay(Step("Opening.", sh(f"git show -s --format=%s {recorded_hash}").calls), 3600, after=4)
    command = ["fork", "--model", "other", "--from", before_request(any_user, project, "last", 2)]
    with Origin({"other": ["Unasked.", reply, "Done."]}) as origin:
        fork = any_user.popen([lab.VENV_BIN / "orca", *command], project, vendors_env(origin))
        assert any("Opening." in line for line in fork.stdout)
        reply.until.set()
        assert fork.communicate() and fork.returncode == 0
    assert tool_results(origin)[-1] == "one\nexit 0"
