"""A fork greets a remote MCP server itself, and reads no more of the answer than of any message."""

import asyncio

import aiohttp
import pytest

from orca_runner.inside import MCP_MESSAGE_LIMIT
from orca_runner.replay.mcp_tape import parse
from orca_runner.sidecar.exchange import HungUp
from orca_runner.sidecar.mcp_http import _agreed_version

GREETING = parse(b'{"jsonrpc":"2.0","id":1,"method":"initialize","params":{"protocolVersion":"ours"}}')
ANSWER = b'{"result":{"protocolVersion":"theirs"}}'


async def version_in(body):
    async def answer(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b"HTTP/1.1 200 OK\r\ncontent-length: %d\r\n\r\n%b" % (len(body), body))
        writer.close()

    async with (
        await asyncio.start_server(answer, "127.0.0.1", 0) as server,
        aiohttp.ClientSession() as client,
        client.get(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}") as response,
    ):
        return await _agreed_version(GREETING, response)


def test_the_answer_to_a_greeting_may_be_as_large_as_a_message_and_no_larger():
    assert asyncio.run(version_in(ANSWER.ljust(MCP_MESSAGE_LIMIT))) == "theirs"
    with pytest.raises(HungUp):
        asyncio.run(version_in(ANSWER.ljust(MCP_MESSAGE_LIMIT + 1)))
