"""A reply as it unfolds, in no dialect's words, and the fold that makes a `Reply` of it."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import Any

from orca_runner.dialects.conversation import Block, Reasoning, Reply, Text, ToolCall, Usage
from orca_runner.dialects.wire import as_count, as_dict, error_message, parse_arguments

# By a word in the error's type or code. An agent tries again after any 5xx, which helps with none of the 4xx.
_STATUSES = {
    "overloaded": 529,
    "timeout": 504,
    **dict.fromkeys(("rate_limit", "quota"), 429),
    **dict.fromkeys(("invalid_", "context_length", "image", "policy", "residency"), 400),
    "authentication": 401,
    "billing": 402,
    "permission": 403,
    "not_found": 404,
}


@dataclass(frozen=True, slots=True)
class Began:
    model: str
    id: str = ""


@dataclass(frozen=True, slots=True)
class Opened:
    """A block starts, with whatever content it has so far. Blocks may be open side by side."""

    key: Hashable
    block: Block


@dataclass(frozen=True, slots=True)
class Grew:
    """More text, reasoning, or input of a tool call."""

    key: Hashable
    text: str


@dataclass(frozen=True, slots=True)
class Signed:
    key: Hashable
    signature: str


@dataclass(frozen=True, slots=True)
class Restated:
    """The whole of a block, in place of all that came before under its key."""

    key: Hashable
    block: Block


@dataclass(frozen=True, slots=True)
class Counted:
    """Running totals. A count that is None stays as it was."""

    usage: Usage


@dataclass(frozen=True, slots=True)
class Stopped:
    reason: str


@dataclass(frozen=True, slots=True)
class Failed:
    message: str
    # The HTTP status that such an error has outside a stream.
    status: int = 500


ReplyEvent = Began | Opened | Grew | Signed | Restated | Counted | Stopped | Failed
_COUNTS = attrgetter(*Usage.__match_args__)


def collect(events: Iterable[ReplyEvent]) -> Reply:
    model = error = None
    reply_id, stop_reason, usage = "", "unknown", Usage()
    blocks: dict[Hashable, Block] = {}
    growth: dict[Hashable, list[str]] = {}
    for event in events:
        match event:
            case Grew(key, text):
                growth.setdefault(key, []).append(text)
            case Opened(key, block) | Restated(key, block):
                blocks[key], growth[key] = block, []
            case Signed(key, signature):
                if isinstance(reasoning := blocks.get(key), Reasoning):
                    blocks[key] = replace(reasoning, signature=signature)
            case Began():
                model, reply_id = event.model, event.id
            case Counted():
                usage = added(usage, event.usage)
            case Stopped():
                stop_reason = event.reason
            case Failed():
                error = event.message
    whole = tuple(_grown(block, "".join(growth[key])) for key, block in blocks.items())
    return Reply(model, whole, stop_reason if error is None else "error", usage, error, reply_id)


def added(usage: Usage, newer: Usage) -> Usage:
    counts = zip(_COUNTS(usage), _COUNTS(newer), strict=True)
    return Usage(*(old if new is None else new for old, new in counts))


def failure(error: Any) -> Failed:
    """From an error object of any provider."""
    fields = as_dict(error)
    code = as_count(fields.get("code")) or 0
    names = f"{fields.get('type')} {fields.get('code')}"
    status = next((status for word, status in _STATUSES.items() if word in names), 500)
    return Failed(error_message(error), code if 400 <= code < 600 else status)


def _grown(block: Block, more: str) -> Block:
    if not more:
        return block
    match block:
        case Text() | Reasoning():
            return replace(block, text=block.text + more)
        case ToolCall(free_text=True):
            return replace(block, input=block.input + more)
        case ToolCall(arguments=str(start)):
            return replace(block, input=parse_arguments(start + more), arguments=start + more)
        case ToolCall():
            return replace(block, input=parse_arguments(more))
    return block
