"""A call from the agent, and an answer to it from wherever. The sidecar's parts meet in these types."""

import re
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from multidict import CIMultiDict

from orca_runner.agents.route import Provider
from orca_runner.dialects.dialect import Dialect
from orca_runner.dialects.registry import by_id
from orca_runner.dialects.sse import is_stream

# Who hung up before the answer was whole.
Side = Literal["agent", "upstream"]

# The agent sees only the headers that are stored, so a replay can show it the same.
_KEPT = ("content-type", "retry-after", "retry-after-ms", "x-should-retry", "request-id", "x-request-id")
_KEPT_FAMILIES = re.compile(r"(anthropic|x)-ratelimit-[a-z0-9_-]+")

# These are about one connection, in either direction.
HOP_HEADERS = frozenset(
    {"connection", "keep-alive", "te", "trailer", "transfer-encoding", "upgrade", "http2-settings"}
    | {"proxy-authorization", "proxy-authenticate", "proxy-connection"}
)


def without_hop(headers: CIMultiDict[str]) -> CIMultiDict[str]:
    """A request's headers, less those that we set anew for the next connection."""
    named = ",".join(headers.getall("connection", ())).replace(" ", "").split(",")
    for name in (*HOP_HEADERS, "host", "content-length", "expect", *named):
        headers.popall(name, None)
    return headers


def is_kept(header: str) -> bool:
    """Whether a response header, named in lower case, reaches the agent and the trace."""
    return header in _KEPT or _KEPT_FAMILIES.fullmatch(header) is not None


@dataclass(frozen=True)
class Call:
    """A request that the policy let through."""

    method: str
    # Path and query, as the agent spelled them.
    target: str = field(repr=False)
    # `target` without the query values that could be tokens: the only form that is stored or shown.
    path: str
    provider: Provider
    # None for a call that is no model request, such as a token count.
    dialect: Dialect | None
    headers: Sequence[tuple[str, str]] = field(repr=False)
    # The body as it was sent, and with its content coding undone.
    sent: bytes = field(repr=False)
    body: bytes = field(repr=False)
    # A `time.monotonic()` value.
    arrived: float
    # Set where the agent called a model host by its own name, and no route of the run stands for that.
    origin: str | None = None
    # Whether it is for a fork's destination, and not for where the agent sent it.
    redirected: bool = False

    def with_body(self, body: bytes) -> Call:
        """`body` has no content coding."""
        headers = tuple(header for header in self.headers if header[0].lower() != "content-encoding")
        return replace(self, headers=headers, sent=body, body=body)


class HungUp(Exception):
    """The answer stops here, and the agent is to see its connection break."""


@dataclass(frozen=True)
class Answer:
    """A response whose body is still to come. `chunks` raises `HungUp` where it breaks off."""

    status: int
    headers: Mapping[str, str]
    chunks: AsyncIterator[bytes]
    # An error of our own, in place of an answer from the provider.
    made_by_orca: bool = False
    # Called once, when the answer is out or the agent has gone.
    done: Callable[[], object] = lambda: None
    # What its source knows of it, for the attrs of its response event.
    facts: dict[str, Any] = field(default_factory=dict)


@dataclass(eq=False)
class Exchange:
    """A call and what has come of it so far."""

    call: Call
    # None while nothing has been released to the agent.
    answer: Answer | None = None
    received: bytearray = field(default_factory=bytearray, repr=False)
    cut: Side | None = None
    # A `time.monotonic()` value.
    ended: float = 0.0

    @property
    def streamed(self) -> bool:
        labelled = self.answer is not None and "event-stream" in self.answer.headers.get("content-type", "")
        return is_stream(bytes(self.received[:256]), labelled)


def error_body(provider: Provider, status: int, message: str) -> bytes:
    """An error as `provider` spells them, in all of its dialects."""
    return by_id(provider).error_body(status, message)


def error_answer(provider: Provider, status: int, message: str, *, retry: bool = False) -> Answer:
    """An answer of our own, which tells the agent whether to try again."""

    headers = {"content-type": "application/json", "x-should-retry": "true" if retry else "false"}
    return Answer(status, headers, whole(error_body(provider, status, message)), made_by_orca=True)


def plain_answer(status: int, message: str) -> Answer:
    """The same for a client that is no model's."""
    headers = {"content-type": "text/plain", "x-should-retry": "false"}
    return Answer(status, headers, whole(f"{message}\n".encode()), made_by_orca=True)


async def whole(body: bytes) -> AsyncIterator[bytes]:
    yield body
