"""A recorded run, checked and laid out for replay. The folder may come from a stranger."""

from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import partial
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Annotated, Any

import msgspec

from orca_runner.agents.route import Provider
from orca_runner.errors import TraceError
from orca_runner.replay.asides import asides
from orca_runner.replay.tape import Tape
from orca_runner.sidecar.exchange import Side
from orca_runner.trace.event import Event
from orca_runner.trace.placeholders import CREDENTIAL, PLACEHOLDER
from orca_runner.trace.reader import Trace
from orca_runner.trace.restore import Restorer
from orca_runner.workspace.listing import object_id
from orca_runner.workspace.shadow import Shadow


@dataclass(frozen=True)
class RecordedTree:
    tree: Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-f]{40}\Z")]
    unsettled: bool = False
    final: bool = False


@dataclass(frozen=True)
class _Started:
    providers: tuple[Provider, ...] = ("anthropic", "openai")


@dataclass(frozen=True)
class Question:
    """The attrs of a request that a replay goes by."""

    dialect: str | None = None
    provider: Provider | None = None
    path: str = ""
    call_key: str | None = None
    snapshot: int | None = None
    messages: int = 0
    tools: int = 0


@dataclass(frozen=True)
class Result:
    """The attrs of a response that a replay goes by."""

    status: Annotated[int, msgspec.Meta(ge=0, le=999)] = 200
    headers: dict[str, str] = field(default_factory=dict)
    streamed: bool = False
    cut: Side | None = None
    abandoned: bool = False
    duration_ms: int = 0
    # In a fork: the tree that its files were set to before this answer.
    files_set_to: str | None = None


@dataclass
class Recorded:
    """One exchange of the recording."""

    request: Event
    response: Event
    question: Question
    result: Result
    calls_tools: bool = False
    # A title or the like, which an agent may or may not get round to.
    aside: bool = False


class Recording:
    """Raises `TraceError` for a run that cannot be replayed as it is."""

    def __init__(self, run_dir: Path, vault_key: bytes, secrets: Iterable[str]) -> None:
        self.trace = Trace.open(run_dir)
        self.providers = _Started().providers
        # By the seq of their events.
        self.trees: dict[int, RecordedTree] = {}
        self.exchanges: dict[int, Recorded] = {}
        self.other_calls: dict[tuple[Provider | None, str], deque[Recorded]] = {}
        # The events of shells and of MCP servers.
        self.tapped: list[Event] = []
        # Tools' own requests, and their tunnels.
        self.transfers: list[Recorded] = []
        self._read_events()
        # A kill may tear the last line of an unsealed run. Any other lost line has left a gap.
        excused = self.trace.problems if self.trace.integrity() == "unsealed" else []
        self._check([problem for problem in self.trace.verify() if problem not in excused])

        self._restorer = Restorer(self.trace, vault_key, secrets)
        self._shadow = Shadow(run_dir / "fs")
        trees = [recorded.tree for recorded in self.trees.values()]
        # Reading what the agent wrote also shows that every later snapshot is whole.
        for old, new in pairwise(trees):
            self._learn_from(old, new)
        self._unread_tree = next(iter(trees), None)

        self.answered = [exchange for exchange in self.exchanges.values() if not exchange.result.abandoned]
        for seq in asides([(exchange.request, exchange.response) for exchange in self.answered]):
            self.exchanges[seq].aside = True
        self.tape = Tape(in_flight=self._most_in_flight())
        for seq, exchange in self.exchanges.items():
            reload = partial(self.request, exchange)
            self.tape.add(
                seq,
                exchange.question.dialect or "",
                None,
                reload,
                optional=exchange.result.abandoned,
                path=exchange.question.path,
            )

    def comparable(self, body: bytes) -> bytes:
        """A live request as the tape would hold it. Values that the recording lacks are learned from it."""
        self._restorer.learn(body)
        if CREDENTIAL.decode() not in self._restorer.missing:
            return body
        return self._restorer.conceal(body.decode(errors="replace")).encode()

    def request(self, exchange: Recorded) -> bytes:
        return self._restorer.body(exchange.request)

    def reply(self, exchange: Recorded) -> bytes:
        body = self._restorer.body(exchange.response)
        # The first tree can be large, so it is searched only when nothing else has helped.
        if self._unread_tree and self.placeholders_in(body):
            self._learn_from(object_id(b"tree", b"").hex(), self._unread_tree)
            self._unread_tree = None
            return self.reply(exchange)
        return body

    def headers(self, exchange: Recorded) -> dict[str, str]:
        """Without any whose value is unknown."""
        restored: dict[str, str] = self._restorer.value(exchange.result.headers)
        return {name: value for name, value in restored.items() if not self.placeholders_in(value.encode())}

    def body(self, event: Event) -> bytes:
        return self._restorer.body(event)

    def restored(self, attrs: dict[str, Any]) -> dict[str, Any]:
        return dict(self._restorer.value(attrs))

    def placeholders_in(self, data: bytes) -> list[str]:
        found = (match[0].decode() for match in PLACEHOLDER.finditer(data))
        return [placeholder for placeholder in found if placeholder in self._restorer.missing]

    def was_retried(self, exchange: Recorded) -> bool:
        """Whether the agent went on to send the same request again."""
        question = exchange.question
        peers = self.other_calls.get((question.provider, question.call_key or ""), self.exchanges.values())
        body = self.trace.body(exchange.request)
        return any(
            later.request.seq > exchange.request.seq
            and later.question.messages == question.messages
            and self.trace.body(later.request) == body
            for later in peers
        )

    def _read_events(self) -> None:
        # v0 pairs model exchanges by position, and other calls by cause.
        model_requests: deque[Event] = deque()
        net_requests: dict[int, Event] = {}
        by_response: dict[int, Recorded] = {}
        for expected, event in enumerate(self.trace.events()):
            if event.seq != expected:
                raise self._damaged(f"event {expected} is missing or malformed")
            cause = event.causes[0] if event.causes else -1
            match event.type:
                case "run.start":
                    self.providers = self._attrs(event, _Started).providers
                case "fs.snapshot":
                    self.trees[event.seq] = self._attrs(event, RecordedTree)
                case "shell.exec" | "shell.result" | "mcp.request" | "mcp.response":
                    self.tapped.append(event)
                case "model.request":
                    model_requests.append(event)
                case "net.request":
                    net_requests[event.seq] = event
                case "model.response" if model_requests:
                    by_response[event.seq] = self._add(model_requests.popleft(), event)
                case "net.response" if cause in net_requests:
                    self._add(net_requests.pop(cause), event)
                case "tool.call" if cause in by_response:
                    by_response[cause].calls_tools = True
        self._check([f"the request at seq {event.seq} has no response" for event in model_requests])

    def _add(self, request: Event, response: Event) -> Recorded:
        exchange = Recorded(request, response, self._attrs(request, Question), self._attrs(response, Result))
        question = exchange.question
        if question.dialect is not None:
            self.exchanges[request.seq] = exchange
        elif question.call_key is not None:
            self.other_calls.setdefault((question.provider, question.call_key), deque()).append(exchange)
        else:
            self.transfers.append(exchange)
        return exchange

    def _learn_from(self, old_tree: str, new_tree: str) -> None:
        for content in self._shadow.changed_contents(old_tree, new_tree):
            self._restorer.learn(content)

    def _most_in_flight(self) -> int:
        opened = [(exchange.request.mono_us, 1) for exchange in self.exchanges.values()]
        closed = [(exchange.response.mono_us, -1) for exchange in self.exchanges.values()]
        return max(accumulate(step for _, step in sorted(opened + closed)), default=0)

    def _attrs[T](self, event: Event, kind: type[T]) -> T:
        try:
            return msgspec.convert(event.attrs, kind)
        except msgspec.ValidationError as error:
            raise self._damaged(f"the {event.type} event at seq {event.seq} is malformed: {error}") from error

    def _check(self, problems: list[str]) -> None:
        if problems:
            raise self._damaged(problems[0])

    def _damaged(self, problem: str) -> TraceError:
        run_id = self.trace.run_id
        hint = f"`orca verify {run_id}` lists the damage; copy the run again, or record a new one"
        return TraceError(f"{run_id} is damaged: {problem}", hint)
