"""MCP messages in any pieces, at their limit, past it, and without end."""

import json
import zlib
from pathlib import Path

import pytest

from orca_runner.inside import MCP_MESSAGE_LIMIT
from tests.input.capped import capped
from tests.input.rough import AGENT, saw
from tests.input.rough_upstream import RoughUpstream, endless, sized
from tests.support.runs import succeeded

STDIO = {"command": "python3", "args": ["agent.py", "serve"]}
TOLD = "over the limit of 32 MiB"


def recorded(user, server, cases, memory_mib=512):
    files = {"agent.py": Path(__file__).with_name("framing_agent.py")}
    project = user.project(files)
    user.write(user.home, {"mcp.json": json.dumps({"mcpServers": {"a": server}})})
    flags = ("--mcp-config", user.home / "mcp.json")
    return succeeded(capped(user, memory_mib)("record", *flags, "--", *AGENT, *cases, cwd=project)), project


def test_stdio_messages_pass_in_any_pieces_and_an_endless_one_ends_its_server(any_user):
    result, project = recorded(any_user, STDIO, ["many", "endless"])
    answers = sorted([f"many é{number}", "é\u2028☃"] for number in range(30))
    assert saw(result) == {"many": answers, "endless": []} and TOLD in result.stderr
    assert saw(any_user.orca("replay", cwd=project)) == saw(result)


@pytest.mark.wide
@pytest.mark.parametrize("way", ["sends", "gets"])
def test_a_stdio_message_may_have_32_mib(any_user, way):
    at, over = f"{way} {MCP_MESSAGE_LIMIT}", f"{way} {MCP_MESSAGE_LIMIT + 1}"
    result, _ = recorded(any_user, STDIO, [at, over], 2048)
    assert saw(result) == {at: [[at, "é\u2028☃"]], over: []} and TOLD in result.stderr


@pytest.mark.wide
def test_a_remote_servers_message_may_have_32_mib(any_user):
    start = b'{"jsonrpc": "2.0", "id": "at", "result": "'
    message = start.ljust(MCP_MESSAGE_LIMIT - 2) + b'"}'
    more = {
        "at": [sized(message, kind="application/json")],
        "over": [sized(message + b" ", kind="application/json")],
        "endless": endless(b"data: ", b"a" * (1 << 20)),
    }
    with RoughUpstream(more=more) as upstream:
        result, _ = recorded(any_user, {"type": "http", "url": upstream.url}, list(more), 2048)
    assert saw(result) == {"at": zlib.crc32(message), "over": None, "endless": None} and TOLD in result.stderr
