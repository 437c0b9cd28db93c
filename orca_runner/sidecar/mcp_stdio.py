"""The sidecar's end of the stand-ins for stdio MCP servers; see `inside.mcp_relay`."""

import asyncio
import os
import socket
from collections.abc import AsyncIterator, Coroutine
from contextlib import suppress
from pathlib import Path

import orjson

from orca_runner.inside import MCP_MESSAGE_LIMIT, MCP_SOCKET
from orca_runner.inside.mcp_relay import AGENT_DONE, FAILED, SERVER_DONE, START, TO_AGENT, TO_SERVER
from orca_runner.replay.mcp_tape import CLOSED, Message, parse
from orca_runner.sidecar.mcp_session import McpHub, McpSession

_NAME_CHARS = 200


class StdioServers:
    def __init__(self, hub: McpHub) -> None:
        self.hub = hub
        self._tasks: set[asyncio.Task[None]] = set()

    async def start(self, folder: Path) -> None:
        listener, handle = socket.socket(socket.AF_UNIX), os.open(folder, os.O_PATH)
        # The folder's own path may be too long for a socket's.
        listener.bind(f"/proc/self/fd/{handle}/{MCP_SOCKET}")
        os.close(handle)
        (folder / MCP_SOCKET).chmod(0o666)
        self._server = await asyncio.start_unix_server(
            lambda reader, writer: self.spawn(_Link(self, reader, writer).run()),
            sock=listener,
            # It would look the socket up by that path, whose descriptor is another file's by now.
            cleanup_socket=False,
            # With its mark.
            limit=MCP_MESSAGE_LIMIT + 1,
        )

    async def stop(self) -> None:
        self._server.close()
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def spawn(self, work: Coroutine[None, None, None]) -> None:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)


class _Link:
    def __init__(
        self, servers: StdioServers, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        self._servers, self._hub, self._reader, self._writer = servers, servers.hub, reader, writer
        self._started = self._agent_done = self._answered = False
        # In a fork: the ids of requests that the server hears late, whose responses the agent has had.
        self._repeated: set[object] = set()
        # Lines for the server, while it is still answering such an `initialize`.
        self._held: list[bytes] | None = None

    async def run(self) -> None:
        try:
            self._session = McpSession(
                self._hub, str(orjson.loads(await self._reader.readline()))[:_NAME_CHARS]
            )
            if not self._hub.on_tape():
                self._start()
            elif self._session.server in self._hub.tape.mute:
                await self._on_server_done()
            while (line := await self._next_line()).endswith(b"\n"):
                await self._take(line[:1], line[1:-1])
        except ValueError, ConnectionError:
            pass
        finally:
            self._writer.close()

    async def _next_line(self) -> bytes:
        try:
            return await self._reader.readline()
        except ValueError:
            reason = f"a message is over the limit of {MCP_MESSAGE_LIMIT >> 20} MiB"
            self._hub.unavailable(self._session.server, reason, "have the server send less at a time")
            await self._session.told(CLOSED)
            raise

    async def _take(self, mark: bytes, line: bytes) -> None:
        if mark == TO_SERVER:
            await self._from_agent(line)
        elif mark == TO_AGENT:
            await self._from_server(line)
        elif mark == AGENT_DONE:
            self._agent_done = True
            self._to_server(AGENT_DONE)
        elif mark == FAILED:
            self._complain(f"its program cannot start: {line.decode(errors='replace')[:_NAME_CHARS]}")
        elif mark == SERVER_DONE:
            if not (self._answered or self._agent_done):
                self._complain("it ended without an answer")
            await self._on_server_done()

    async def _on_server_done(self) -> None:
        if not self._agent_done:
            # One that never spoke may end before or after the agent's first message, so that has no cause.
            await self._session.told(CLOSED, None if self._answered or self._session.setting_up else -1)
        self._send(SERVER_DONE)

    async def _from_agent(self, line: bytes) -> None:
        if message := parse(line):
            seq = await self._session.heard(message)
            if self._session.is_for_tape(message):
                return self._servers.spawn(self._play(self._session.play(message, seq)))
        elif self._hub.on_tape():
            return None
        if not self._started:
            self._start()
        return self._to_server(TO_SERVER + line)

    async def _from_server(self, line: bytes) -> None:
        if message := parse(line):
            self._answered = True
            if message.kind == "response" and message.id in self._repeated:
                self._repeated.remove(message.id)
                held, self._held = self._held or [], None
                for waiting in held:
                    self._send(waiting)
                return
            await self._session.told(message)
        self._send(TO_AGENT + line)

    async def _play(self, replies: AsyncIterator[Message]) -> None:
        async for reply in replies:
            self._send(SERVER_DONE if reply.kind == "closed" else TO_AGENT + reply.line)

    def _start(self) -> None:
        self._started = True
        self._send(START)
        for message in self._session.setting_up:
            self._to_server(TO_SERVER + message.line)
            if message.kind == "request":
                self._repeated.add(message.id)
            if message.method == "initialize" and self._held is None:
                self._held = []

    def _to_server(self, line: bytes) -> None:
        if self._held is None:
            self._send(line)
        else:
            self._held.append(line)

    def _send(self, line: bytes) -> None:
        with suppress(RuntimeError):
            self._writer.write(line + b"\n")

    def _complain(self, reason: str) -> None:
        hint = "it runs in the sandbox: its files must be on PATH, in the workspace, or given with --mount"
        self._hub.unavailable(self._session.server, reason, hint)
