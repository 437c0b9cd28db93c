"""The corners of MCP that an SDK's server seldom shows, spoken by hand on both sides."""

import json

from orca_runner.scripted.server import Response
from tests.support.runs import inside, succeeded
from tests.support.web import Internet
from tests.taps.test_mcp import TOKEN, config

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


def test_an_http_server_may_move_its_path_and_is_offered_no_coding_that_we_cannot_read(any_user):
    def site(request):
        if request.path == "/mcp/":
            return b'{"jsonrpc":"2.0","id":1,"result":{"tools":[]}}'
        # The first is what a server says that does not know of the TLS in front of it.
        place = {"/mcp": "http://notes.test/mcp/", "/away": "https://other.test/mcp/"}[request.path]
        return Response(b"", 307, {"location": place})

    ask = """curl -s -H 'accept-encoding: own' --json '{"id":1,"method":"m"}' $ORCA_PROXY_URL/mcp/notes"""
    project, said = any_user.project({}), {}
    with Internet(any_user) as internet:
        internet.serve({"notes.test": site, "other.test": site})
        for path in ("/mcp", "/away"):
            entry = {"url": f"https://notes.test{path}", "headers": {"Authorization": f"Bearer {TOKEN}"}}
            said[path] = inside(any_user, project, ask, *config(any_user, entry), env=internet.env).stdout
    assert '"tools":[]' in said["/mcp"] and "status 307" in said["/away"]
    assert internet.asked("POST") == ["notes.test/mcp", "notes.test/mcp/", "notes.test/away"]
    assert {request.headers["authorization"] for request in internet.requests} == {f"Bearer {TOKEN}"}
    assert "own" not in {request.headers["accept-encoding"] for request in internet.requests}
