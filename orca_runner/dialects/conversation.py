"""The one conversation model that every wire format decodes to.

Decoding loses nothing that could tell two requests apart: a field that the model has no name for stays
in `extra`, and a block that it has no class for stays whole in `Opaque`. Both are in the words of the
dialect that they came from.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

Fields = Mapping[str, Any]
Role = Literal["system", "user", "assistant"]
PDF = "application/pdf"


@dataclass(frozen=True, slots=True)
class Text:
    text: str
    extra: Fields = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Image:
    # Base64 when `media_type` is set, otherwise a URL.
    source: str
    media_type: str | None = None
    extra: Fields = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Reasoning:
    text: str
    # The signature or encrypted form, which only the model that made it can read.
    signature: str | None = None
    extra: Fields = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Opaque:
    value: Any


@dataclass(frozen=True, slots=True)
class ToolCall:
    id: str
    name: str
    # A JSON value. It is the text itself for a free-text tool, and for arguments that do not parse.
    input: Any
    free_text: bool = False
    # `input` as it was spelled, where the wire carries it as JSON inside a string.
    arguments: str | None = None
    extra: Fields = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class ToolResult:
    call_id: str
    content: tuple[Block, ...]
    is_error: bool = False
    # The content came as a bare string, not as a list of blocks.
    plain: bool = False
    extra: Fields = field(default_factory=dict)

    @property
    def text(self) -> str:
        return "\n".join(block.text for block in self.content if isinstance(block, Text))


Block = Text | Image | Reasoning | ToolCall | ToolResult | Opaque


@dataclass(frozen=True, slots=True)
class Message:
    """One entry of the wire's history. Tool results have the role `user` in every dialect."""

    role: Role
    blocks: tuple[Block, ...]
    # The content came as a bare string, not as a list of blocks.
    plain: bool = False
    extra: Fields = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Tool:
    name: str
    description: str | None = None
    schema: Any = None
    # A `builtin` is defined by the provider, and described by `extra` alone.
    kind: Literal["function", "free_text", "builtin"] = "function"
    extra: Fields = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Request:
    """`messages[i]` is entry `i` on the wire, so nothing is merged or moved.

    The results of one turn can therefore span several messages, and a system entry can follow them.
    """

    model: str
    # The dialect's own field for the system prompt. System entries of the history stay in `messages`.
    system: Message | None
    messages: tuple[Message, ...]
    tools: tuple[Tool, ...]
    stream: bool
    # Every other top-level field.
    settings: Fields


@dataclass(frozen=True, slots=True)
class Usage:
    """Token counts that do not overlap: `input` leaves out cached tokens. None is unknown, not zero."""

    input: int | None = None
    output: int | None = None
    cache_read: int | None = None
    cache_write: int | None = None
    # The one overlap: those of `cache_write` that are kept for an hour, which costs more.
    cache_write_1h: int | None = None

    @property
    def attrs(self) -> dict[str, int | None]:
        """As an event names them."""
        return {f"{name}_tokens": getattr(self, name) for name in self.__match_args__}


@dataclass(frozen=True, slots=True)
class Reply:
    model: str | None
    blocks: tuple[Block, ...]
    # In Anthropic's words, or `error`, or `unknown` when the reply ended before it gave one.
    stop_reason: str
    usage: Usage
    # The provider's message, for an error body or an error event inside a stream.
    error: str | None = None
    id: str = field(default="", compare=False)
