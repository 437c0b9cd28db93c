"""MCP capture, end to end, with a real server on the `mcp` SDK."""

import json
import shutil
from pathlib import Path

import pytest

from orca_runner.trace.reader import Trace
from tests.support import lab
from tests.support.origin import Origin, call
from tests.support.runs import (
    AGENT_FILES,
    inside,
    provider_env,
    record,
    replays_exactly,
    stored_bytes,
    succeeded,
    tool_results,
)

HERE = Path(__file__).parent
FILES = {**AGENT_FILES, "mcp_agent.py": HERE / "mcp_agent.py"}
TOKEN = "nt-" + "Qx7Lm2Vb9Rt4Kd8Zs1Wp6Hn3"
HEADLESS = ("claude", "--", "-p", "Draw a ticket.", "--dangerously-skip-permissions")


def use(tool, **given):
    return call("sh", tool=tool, **given)


def agent(mode="auto"):
    return "--", "python3", "mcp_agent.py", mode


def messages(run_dir):
    return [event for event in Trace.open(Path(run_dir)).events() if event.type.startswith("mcp.")]


def leaks(result):
    return [place for place, data in stored_bytes(result.json["runDir"]) if TOKEN.encode() in data]


def stdio_server(user, **env):
    """Installs the server outside the project. Gives its folder and its entry."""
    folder = user.home / "server"
    user.write(folder, {"notes.py": HERE / "notes_server.py"})
    return folder, {
        "command": "python3",
        "args": [str(folder / "notes.py")],
        "env": {"NOTES_TOKEN": TOKEN, **env},
    }


def config(user, entry):
    user.write(user.home, {"servers.json": "\ufeff" + json.dumps({"mcpServers": {"notes": entry}})})
    return "--mcp-config", str(user.home / "servers.json")


def fork_before_last_call(user, project, run, script, *flags):
    requests = [e for e in Trace.open(Path(run.json["runDir"])).events() if e.type == "model.request"]
    with Origin(script) as origin:
        point = str(requests[1].seq - 1)
        forked = user.orca("fork", "--from", point, "--json", *flags, cwd=project, env=provider_env(origin))
    return succeeded(forked), origin


@lab.users("bubblewrap-root")
@pytest.mark.parametrize("mode", ["legacy", lab.wide("auto")])
def test_a_stdio_server_is_recorded_forked_and_replayed_with_its_program_deleted(user, mode):
    project = user.project(FILES)
    folder, entry = stdio_server(user)
    script = [use("draw", label="first"), use("draw", label="second"), use("token"), "Done."]
    flags = (*config(user, entry), "--mount", str(folder))
    recorded, origin = record(user, project, script, *flags, command=agent(mode))
    first, second, token = tool_results(origin)
    assert (first[-6:], second[-6:], token) == ("call 1", "call 2", "orca-placeholder")
    assert "mcp.withheld server=notes secret_in=NOTES_TOKEN" in recorded.stderr and not leaks(recorded)
    assert "progress 2" in recorded.stderr
    calls = [event for event in messages(recorded.json["runDir"]) if event.attrs["method"] == "tools/call"]
    assert [event.type for event in calls] == ["mcp.request", "mcp.response"] * 3
    assert list(calls[1].causes) == [calls[0].seq] and calls[0].attrs["name"] == "draw"

    forked, origin = fork_before_last_call(user, project, recorded, script)
    again, live, _ = tool_results(origin)
    # The server starts at the cursor, and never hears the call before it.
    assert again == first and live.startswith("second") and live.endswith("call 1")

    shutil.rmtree(folder)
    for run in (recorded.json["runId"], forked.json["forkRunId"]):
        replayed = succeeded(user.orca("replay", run, "--json", "--strict", cwd=project))
        report = replayed.json
        assert (report["matchedExact"], report["divergences"], report["treesMatched"]) == (4, 0, 5), replayed
        assert "progress 2" in replayed.stderr


@lab.users("docker-plain")
@pytest.mark.parametrize("place", [".mcp.json", lab.wide(".claude.json"), lab.wide("flag")])
def test_claude_codes_server_is_captured_wherever_it_is_configured(user, claude, place):
    # Longer than Claude Code would wait for it of its own accord.
    folder, entry = stdio_server(user, NOTES_DELAY="6" if place == ".claude.json" else "0")
    servers = json.dumps({"mcpServers": {"notes": entry}})
    project = user.project({".mcp.json": servers} if place == ".mcp.json" else {})
    user.write(user.home, {".claude.json": servers} if place == ".claude.json" else {})
    flags = ("--mount", str(folder), *(config(user, entry) if place == "flag" else ()))
    script = [call("mcp__notes__draw", label="first"), "Done."]
    recorded, origin = record(user, project, script, *flags, command=HEADLESS)
    assert "first: ticket" in json.dumps(tool_results(origin)) and not leaks(recorded)
    assert recorded.json["changedFiles"] == 0
    assert "tools/call  draw" in succeeded(user.orca("show", "--kind", "mcp", cwd=project)).stdout
    shutil.rmtree(folder)
    replays_exactly(user, project, 2)


def test_a_server_that_cannot_start_is_named_and_fails_in_the_replay_too(any_user):
    project, flags = any_user.project(FILES), config(any_user, {"command": "no-such-server"})
    recorded = any_user.orca("record", *flags, *agent("legacy"), cwd=project)
    assert "mcp.unavailable server=notes" in recorded.stderr and "--mount" in recorded.stderr
    replayed = any_user.orca("replay", "--json", cwd=project)
    assert "Connection closed" in recorded.stderr and "Connection closed" in replayed.stderr
    assert replayed.json["divergences"] == 0


def test_a_malformed_configuration_is_refused_by_name_before_the_run(any_user):
    project = any_user.project({"bad.json": json.dumps({"mcpServers": {"notes": {"args": [TOKEN]}}})})
    result = inside(any_user, project, "true", "--mcp-config", "bad.json")
    assert result.returncode == 1 and TOKEN not in result.stderr
    assert f"'notes' in {project}/bad.json has neither a `command` nor a `url`" in result.stderr
    assert not (project / ".orca").exists()
