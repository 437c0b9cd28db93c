"""MCP capture where it meets the network: streamable HTTP servers, and the tokens of stdio servers."""

import json
import socket
from contextlib import suppress

import pytest

from tests.support import lab
from tests.support.origin import call
from tests.support.runs import eventually, inside, record, replays_exactly, succeeded, tool_results
from tests.support.web import Internet
from tests.taps.test_mcp import (
    FILES,
    HEADLESS,
    HERE,
    TOKEN,
    agent,
    config,
    fork_before_last_call,
    leaks,
    messages,
    stdio_server,
    use,
)


def http_server(user):
    """The running server, which lets only the token's bearer in, and its entry."""
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    server = user.popen(["python3", HERE / "notes_server.py", port], env={"NOTES_TOKEN": TOKEN})

    def listens():
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return True

    eventually(listens, "the MCP server")
    url = f"http://127.0.0.1:{port}/mcp"
    return server, {"type": "http", "url": url, "headers": {"Authorization": f"Bearer {TOKEN}"}}


def stop(server):
    server.kill()
    server.wait()


@lab.users("bubblewrap-root", wide=["docker-plain"])
@pytest.mark.parametrize("mode", ["legacy", lab.wide("auto")])
def test_an_http_server_is_recorded_forked_and_replayed_while_it_is_stopped(user, mode):
    project = user.project(FILES)
    server, entry = http_server(user)
    script = [use("draw", label="first"), use("draw", label="second"), use("token"), "Done."]
    recorded, origin = record(user, project, script, *config(user, entry), command=agent(mode))
    first, second, echoed = tool_results(origin)
    assert (first[-6:], second[-6:], echoed) == ("call 1", "call 2", "orca-placeholder")
    assert "progress 2" in recorded.stderr and "warn" not in recorded.stderr and not leaks(recorded)
    assert sum(event.attrs.get("method") == "tools/call" for event in messages(recorded.json["runDir"])) == 6

    forked, origin = fork_before_last_call(user, project, recorded, script)
    again, live, _ = tool_results(origin)
    # The server has heard the recording's two calls, and of the fork's only this one.
    assert again == first and live.startswith("second") and live.endswith("call 3")

    stop(server)
    for run in (recorded.json["runId"], forked.json["forkRunId"]):
        replayed = succeeded(user.orca("replay", run, "--json", "--strict", cwd=project))
        assert (replayed.json["matchedExact"], replayed.json["divergences"]) == (4, 0), replayed
        assert "progress 2" in replayed.stderr


@pytest.mark.wide
@pytest.mark.parametrize("token", ["right", "wrong"])
def test_claude_code_with_an_http_server_replays_even_if_it_was_refused(user, claude, token):
    project = user.project({})
    server, entry = http_server(user)
    entry["headers"]["Authorization"] = "Bearer ${NOTES}"
    user.write(user.home, {".claude.json": json.dumps({"mcpServers": {"notes": entry}})})
    script = [call("mcp__notes__draw", label="first")] * (token == "right") + ["Done."]
    env = {"NOTES": TOKEN if token == "right" else "stale"}
    recorded, origin = record(user, project, script, command=HEADLESS, env=env)
    assert ("first: ticket" in json.dumps(tool_results(origin))) == (token == "right") and not leaks(recorded)
    assert ("mcp.unavailable server=notes" in recorded.stderr) == (token == "wrong")
    stop(server)
    replays_exactly(user, project, len(script))


@lab.users("bubblewrap-root", wide=["docker-plain"])
def test_a_stdio_servers_token_is_put_in_only_for_its_own_origin(user):
    project = user.project(FILES)
    folder, entry = stdio_server(user, NOTES_URL="https://notes.test/api")
    script = [
        use("token"),
        *(use("fetch", url=f"https://{name}.test/") for name in ("notes", "other")),
        "Done.",
    ]
    heard = []

    def echo(request):
        heard.append(request.headers["authorization"])
        return heard[-1].encode()

    with Internet(user) as internet:
        internet.serve({"notes.test": echo, "other.test": echo})
        flags = (
            *config(user, entry),
            "--mount",
            str(folder),
            *internet.flags,
            "--allow",
            "notes.test,other.test",
        )
        recorded, origin = record(user, project, script, *flags, command=agent(), env=internet.env)
    shown, *echoed = tool_results(origin)
    assert heard == [f"Bearer {TOKEN}", f"Bearer {shown}"] and echoed == [f"Bearer {shown}"] * 2
    assert shown.startswith("orca-placeholder.") and not leaks(recorded)
    replays_exactly(user, project, 4)


@pytest.mark.wide
@pytest.mark.parametrize("transport", ["stdio", "http"])
def test_a_servers_own_question_is_asked_again_and_other_arguments_are_reported(any_user, transport):
    project = any_user.project(FILES)
    folder, entry = stdio_server(any_user)
    entry = entry if transport == "stdio" else http_server(any_user)[1]
    flags = (*config(any_user, entry), "--mount", str(folder))
    script = [use("where"), use("draw", label="first"), "Done."]
    _, origin = record(any_user, project, script, *flags, command=agent("legacy"))
    assert tool_results(origin)[0] == "file:///work"
    assert "asked for roots" in replays_exactly(any_user, project, 3).stderr
    drifted = any_user.orca("replay", "--strict", "--env", "LABEL=other", cwd=project)
    assert drifted.returncode == 1
    assert "tools/call draw of the MCP server notes has other arguments" in drifted.stderr


def test_an_https_server_is_verified_and_only_the_configured_one_is_reached(any_user):
    heard = []

    def site(request):
        heard.append((request.headers["authorization"], request.headers.get("cookie")))
        return b'{"jsonrpc":"2.0","id":1,"result":{"tools":[]}}'

    entry = {"url": "https://notes.test/mcp", "headers": {"Authorization": f"Bearer {TOKEN}"}}
    ask = (
        """curl -s -b a=b --json '{"jsonrpc":"2.0","id":1,"method":"tools/list"}' $ORCA_PROXY_URL/mcp/$name"""
    )
    script = f"cat $ORCA_MCP_CONFIG; for name in notes other; do {ask}; done"
    project, flags = any_user.project({}), config(any_user, entry)
    with Internet(any_user) as internet:
        internet.serve({"notes.test": site})
        trusted = succeeded(inside(any_user, project, script, *flags, env=internet.env))
        untrusted = inside(
            any_user, project, script, *flags, env=internet.env | {"ORCA_TLS_UPSTREAM_CA": None}
        )
    assert heard == [(f"Bearer {TOKEN}", None)]
    assert trusted.stdout.count('"tools":[]') == 1 and "not in your MCP configuration" in trusted.stdout
    assert TOKEN not in trusted.stdout and "notes.test" not in trusted.stdout
    assert "its certificate is not trusted" in untrusted.stderr
