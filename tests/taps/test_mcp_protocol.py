"""The corners of MCP that an SDK's server seldom shows, spoken by hand on both sides."""

import json

from tests.support.runs import inside, succeeded
from tests.taps.test_mcp import config

_WIRE = """
import json, os, subprocess, sys

def say(to, **fields):
    print(json.dumps({"jsonrpc": "2.0", **fields}), file=to, flush=True)
"""
SERVER = f"""{_WIRE}
out = sys.stdout
for line in sys.stdin:
    match json.loads(line):
        case {{"method": "notifications/cancelled"}}:
            say(out, id=1, result="too late")
        case {{"id": 3}}:
            say(out, method="notifications/progress", params={{"progressToken": "of 2"}})
            say(out, id="q", method="elicitation/create")
            say(out, method="notifications/cancelled", params={{"requestId": "q"}})
            say(out, id=3, result="half a pair: \\ud83d")
            say(out, id=2, result="second")
"""
AGENT = f"""{_WIRE}
entry = json.load(open(os.environ["ORCA_MCP_CONFIG"]))["mcpServers"]["notes"]
server = subprocess.Popen([entry["command"], *entry["args"]], stdin=-1, stdout=-1, text=True)

def call(id):
    params = {{"name": id, "_meta": {{"progressToken": f"of {{id}}"}}}}
    say(server.stdin, id=id, method="tools/call", params=params)

call(1)
say(server.stdin, method="notifications/cancelled", params={{"requestId": 1}})
call(2)
call(3)
heard = []
while not {{2, 3}} <= {{message.get("id") for message in heard}}:
    heard.append(json.loads(server.stdout.readline()))
print(json.dumps(heard))
"""


def test_a_replay_keeps_to_cancellations_progress_tokens_and_lone_surrogates(any_user):
    project = any_user.project({"server.py": SERVER, "agent.py": AGENT})
    flags = config(any_user, {"command": "python3", "args": ["server.py"]})
    recorded = succeeded(inside(any_user, project, "python3 agent.py", *flags))
    replayed = succeeded(any_user.orca("replay", "--strict", cwd=project, timeout=30))
    late, *others = json.loads(recorded.stdout.splitlines()[0])
    again = json.loads(next(line for line in replayed.stdout.splitlines() if line.startswith("[{")))
    assert late["result"] == "too late" and len(others) == 5
    assert sorted(again, key=str) == sorted(others, key=str)
