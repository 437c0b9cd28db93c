"""What MCP servers said in a recording, found again by what the agent says. No I/O."""

import json
from collections import defaultdict
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from orca_runner.nesting import MAX_LEVELS
from orca_runner.trace import jsontext

Kind = Literal["request", "response", "notification", "closed"]
# These name the client and its version, which is no part of the question.
_GREETINGS = ("initialize", "server/discover")
_LISTENING = "io.modelcontextprotocol/subscriptionId"


@dataclass(frozen=True)
class Message:
    line: bytes
    kind: Kind
    method: str | None
    id: str | int | None
    params: dict[str, Any]
    # A response that is an error, or a tool's result that says it is one.
    failed: bool = False
    # That of the HTTP response which carried it, if that was an error.
    status: int | None = None

    @property
    def meta(self) -> dict[str, Any]:
        meta = self.params.get("_meta")
        return meta if isinstance(meta, dict) else {}

    @property
    def subject(self) -> str:
        """Its method, and the tool, prompt or resource that it is about."""
        return " ".join(
            map(str, filter(None, (self.method, self.params.get("name") or self.params.get("uri"))))
        )

    @property
    def key(self) -> str:
        params = {} if self.method in _GREETINGS else {k: v for k, v in self.params.items() if k != "_meta"}
        return json.dumps([self.method, params], sort_keys=True)

    def cancels(self, request: Message) -> bool:
        return self.method == "notifications/cancelled" and self.params.get("requestId") == request.id


# No message: a stdio server ended while the agent still wanted it.
CLOSED = Message(b"", "closed", None, None, {}, failed=True)


def parse(line: bytes) -> Message | None:
    """None for anything but one JSON-RPC message."""
    try:
        data = jsontext.loads(line, MAX_LEVELS)
    except ValueError:
        return None
    if not isinstance(data, dict) or not isinstance(id := data.get("id"), str | int | None):
        return None
    params = data["params"] if isinstance(data.get("params"), dict) else {}
    if isinstance(method := data.get("method"), str):
        return Message(line, "notification" if id is None else "request", method, id, params)
    failed = "error" in data or (
        isinstance(data.get("result"), dict) and data["result"].get("isError") is True
    )
    return Message(line, "response", None, id, {}, failed) if failed or "result" in data else None


def answer(to: Message, **outcome: object) -> Message:
    line = jsontext.dumps({"jsonrpc": "2.0", "id": to.id, **outcome})
    return Message(line, "response", None, to.id, {}, "error" in outcome)


@dataclass
class Cue:
    """A message of the agent's, and what the server sent because of it."""

    seq: int
    message: Message
    replies: list[Message] = field(default_factory=list)
    used: bool = False


@dataclass(frozen=True)
class Found:
    replies: list[Message]
    # Where they are not what was recorded for this very message: a level and what differs.
    divergence: tuple[str, str] | None = None
    seq: int = -1


class McpTape:
    def __init__(self) -> None:
        self._by_seq: dict[int, Cue] = {}
        # Servers that ended without a word.
        self.mute: set[str] = set()
        self._by_subject: dict[tuple[str, str], list[Cue]] = defaultdict(list)

    def add_cue(self, server: str, seq: int, message: Message) -> None:
        self._by_seq[seq] = cue = Cue(seq, message)
        self._by_subject[server, message.subject].append(cue)

    def add_reply(self, cue: int, message: Message) -> None:
        if cue in self._by_seq:
            self._by_seq[cue].replies.append(message)

    def find(self, server: str, message: Message) -> Found:
        cues, key = self._by_subject[server, message.subject], message.key
        same = [cue for cue in cues if cue.message.key == key]
        if cue := next((cue for cue in same if not cue.used), None):
            return _served(cue, message)
        if message.kind != "request":
            return Found([])
        if message.method == "ping":
            return Found([answer(message, result={})])
        asked = f"{message.subject} of the MCP server {server}"
        if same:
            # A list is the same every time; a tool need not be.
            again = ("minor", f"{asked} was called more often than in the recording")
            return _served(same[-1], message, again if message.method == "tools/call" else None)
        if cue := next((cue for cue in cues if not cue.used), None):
            return _served(cue, message, ("major", f"{asked} has other arguments than in the recording"))
        error = {"code": -32601, "message": f"orca: {asked} is not in the recording"}
        return Found([answer(message, error=error)], ("major", f"{asked} is not in the recording"))


def _served(cue: Cue, live: Message, divergence: tuple[str, str] | None = None) -> Found:
    cue.used = True
    return Found([_readdressed(reply, cue.message, live) for reply in cue.replies], divergence, cue.seq)


def _readdressed(reply: Message, recorded: Message, live: Message) -> Message:
    """With the ids of this run. Where they are the recorded ones, it is sent byte for byte."""
    if reply.kind == "closed":
        return reply
    data = jsontext.loads(reply.line)
    if reply.kind == "response" and reply.id != live.id:
        data["id"] = live.id
    elif _LISTENING in reply.meta and reply.meta[_LISTENING] == recorded.id != live.id:
        data["params"]["_meta"][_LISTENING] = live.id
    elif "progressToken" in reply.params and reply.params["progressToken"] != live.meta.get("progressToken"):
        data["params"]["progressToken"] = live.meta.get("progressToken")
    else:
        return reply
    return replace(parse(jsontext.dumps(data)) or reply, status=reply.status)
