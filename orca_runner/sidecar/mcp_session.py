"""One agent's talk with one MCP server, whatever carries it: written down, or answered from the tape."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

from orca_runner.replay.mcp_tape import CLOSED, McpTape, Message, parse
from orca_runner.sidecar.job import Notify
from orca_runner.sidecar.runlog import RunLog
from orca_runner.sidecar.worker import Worker
from orca_runner.trace.body import Body

if TYPE_CHECKING:
    from orca_runner.sidecar.replaying import Replaying

_ERRORS = range(300, 600)
# It stays unanswered for as long as the agent listens.
_LISTEN = "subscriptions/listen"
# What a server must be told again when a fork first needs it. No tool is called twice.
_SETTING_UP = ("initialize", "notifications/initialized", "logging/setLevel", "resources/subscribe", _LISTEN)


class McpHub:
    """What the sessions of a run share. A replay's report `keeps` no messages."""

    def __init__(
        self,
        log: RunLog,
        pen: Worker,
        replay: Replaying | None,
        on_tape: Callable[[], bool],
        notify: Notify,
    ) -> None:
        self.log, self.pen, self.replay, self.on_tape, self._notify = log, pen, replay, on_tape, notify
        self.keeps = replay is None or replay.forking is not None
        self._told: set[str] = set()

    @cached_property
    def tape(self) -> McpTape:
        assert self.replay
        tape, recording = McpTape(), self.replay.recording
        spoke = set()
        for event in recording.tapped:
            if not event.type.startswith("mcp."):
                continue
            server = str(recording.restored(dict(event.attrs)).get("server"))
            message = CLOSED if event.attrs.get("kind") == "closed" else parse(recording.body(event))
            if message and event.type == "mcp.request":
                tape.add_cue(server, event.seq, message)
            elif message and event.causes:
                status = event.attrs.get("status")
                tape.add_reply(
                    event.causes[0], replace(message, status=status if status in _ERRORS else None)
                )
                spoke.add(server)
            elif message is CLOSED:
                tape.mute.add(server)
        tape.mute -= spoke
        return tape

    def unavailable(self, server: str, reason: str, hint: str) -> None:
        if server not in self._told:
            self._told.add(server)
            facts = {"server": self.log.writer.redact(server), "reason": reason}
            self._notify("warn", "mcp.unavailable", {**facts, "hint": hint})
            self.pen.submit(self.log.remark, "note", {"rule": "mcp_unavailable", **facts})


class McpSession:
    def __init__(self, hub: McpHub, server: str) -> None:
        self._hub, self.server = hub, server
        # The agent's requests that have no response yet, by seq, and when each was made.
        self._open: dict[int, tuple[Message, float]] = {}
        self._latest = -1
        # Requests from the tape that the agent has yet to answer.
        self._awaited: dict[object, asyncio.Future[None]] = {}
        self.setting_up: list[Message] = []

    async def heard(self, message: Message) -> int:
        """From the agent. Gives its seq, once it is on disk."""
        seq = await self._write("mcp.request", message, {"method": message.method}, -1)
        if message.kind == "request":
            self._open[seq] = message, time.monotonic()
        elif message.kind == "notification":
            # The agent ignores a response that comes after this, so a replay must not send it in time.
            self._open = {at: entry for at, entry in self._open.items() if not message.cancels(entry[0])}
        if message.kind != "response":
            self._latest = seq
        return seq

    async def told(self, message: Message, cause: int | None = None) -> None:
        """From the server. `cause` is the request whose HTTP response it came in."""
        attrs: dict[str, object] = {"method": message.method, "status": message.status}
        cause = self._cause_of(message) if cause is None else cause
        if message.kind == "response" and cause in self._open:
            asked, since = self._open.pop(cause)
            attrs["method"], attrs["is_error"] = asked.method, message.failed or None
            attrs["duration_ms"] = round((time.monotonic() - since) * 1000)
        elif message.kind == "response":
            cause = -1
        await self._write("mcp.response", message, attrs, cause)

    def _cause_of(self, message: Message) -> int:
        """The request that it names, by id or by progress token, or else the one that was made last."""
        waiting = {seq: asked for seq, (asked, _) in self._open.items()}
        if message.kind == "response":
            return max((seq for seq, asked in waiting.items() if asked.id == message.id), default=-1)
        if (token := message.params.get("progressToken")) is not None:
            return max(
                (seq for seq in waiting if waiting[seq].meta.get("progressToken") == token), default=-1
            )
        listening = (message.method or "").startswith("notifications/subscriptions/")
        alike = (seq for seq, asked in waiting.items() if (asked.method == _LISTEN) == listening)
        return max(alike, default=self._latest)

    def is_for_tape(self, message: Message) -> bool:
        return self._hub.on_tape() or (message.kind == "response" and message.id in self._awaited)

    def play(self, message: Message, seq: int) -> AsyncIterator[Message]:
        """What the recorded server sent after this message. The tape moves at once, not at the first read."""
        assert self._hub.replay
        if message.kind == "response":
            if (awaited := self._awaited.pop(message.id, None)) and not awaited.done():
                awaited.set_result(None)
            return self._in_turn([], seq)
        if message.method in _SETTING_UP:
            self.setting_up.append(message)
        found = self._hub.tape.find(self.server, message)
        if found.divergence:
            self._hub.replay.report.diverged(*found.divergence, found.seq, rule="mcp")
        for reply in found.replies:
            for placeholder in self._hub.replay.recording.placeholders_in(reply.line):
                self._hub.replay.report.served_placeholder(placeholder, found.seq)
        return self._in_turn(found.replies, seq)

    async def _in_turn(self, replies: list[Message], seq: int) -> AsyncIterator[Message]:
        for reply in replies:
            answered = asyncio.get_running_loop().create_future()
            if reply.kind == "request":
                self._awaited[reply.id] = answered
            await self.told(reply, seq)
            yield reply
            # The server asked the agent something, perhaps for a model's answer, and went on only after it.
            if reply.kind == "request" and not any(later.cancels(reply) for later in replies):
                await answered

    async def _write(self, kind: str, message: Message, attrs: dict[str, object], cause: int) -> int:
        if not self._hub.keeps:
            return -1
        named = message.params.get("name") if message.kind == "request" else None
        attrs = {"server": self.server, "kind": message.kind, "id": message.id, "name": named, **attrs}
        writer, now = self._hub.log.writer, time.monotonic()

        def write() -> int:
            return writer.append(
                kind,
                "agent",
                turn=writer.turn,
                attrs={name: value for name, value in attrs.items() if value is not None},
                payload=Body(message.line, "reply") if message.line else None,
                causes=[] if cause < 0 else [cause],
                at=now,
            )

        return await asyncio.shield(self._hub.pen.run(write))
