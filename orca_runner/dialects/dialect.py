"""What a wire format must provide, and the decoding that all of them share."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from orca_runner.dialects.conversation import Block, Message, Opaque, Reply, Request, Text, Tool
from orca_runner.dialects.events import ReplyEvent, collect, failure
from orca_runner.dialects.sse import SseEvent, SseParser
from orca_runner.dialects.wire import as_dict, content_blocks, parse_json, take

if TYPE_CHECKING:
    from orca_runner.dialects.bridge import Bridge

# Takes the data of one stream's events in order, and gives the reply events that each one stands for.
StreamDecoder = Callable[[dict[str, Any]], Iterator[ReplyEvent]]


class Fragment(NamedTuple):
    """`holder[name]` is a piece of a longer string. Pieces with one `channel` join in stream order."""

    channel: Hashable
    holder: dict[str, Any]
    name: str


class Dialect(ABC):
    id: ClassVar[str]
    provider: ClassVar[str]
    # How the path of a model request ends.
    path_suffix: ClassVar[str]
    history_field: ClassVar[str]
    system_field: ClassVar[str | None]

    def decode_request(self, wire: dict[str, Any]) -> Request:
        """Never raises. Each top-level field decodes alone, so a part of a request may be given."""
        rest = dict(wire)
        model = take(rest, "model", str) or ""
        stream = take(rest, "stream", bool) or False
        tools = tuple(tool for entry in take(rest, "tools", list) or () for tool in self._tools(entry))
        system = None
        if self.system_field and (prompt := rest.pop(self.system_field, None)) is not None:
            system = self._system(prompt)
        match rest.pop(self.history_field, []):
            case list(entries):
                messages = tuple(map(self._message, entries))
            case str(question):
                messages = (Message("user", (Text(question),), plain=True),)
            case odd:
                messages = (Message("user", (Opaque({self.history_field: odd}),)),)
        return Request(model, system, messages, tools, stream, rest)

    def decode_reply(self, body: bytes, streamed: bool) -> Reply:
        """Never raises. Of a cut stream it gives what arrived. The body outranks `streamed`."""
        reader = ReplyReader(self)
        return collect([*reader.feed(body), *reader.close()])

    def serves(self, route: str) -> bool:
        """Whether a path, without its query, is that of a model request."""
        return route.endswith(self.path_suffix)

    def with_path(self, path: str, body: bytes) -> bytes:
        """The body, with `model` and `stream` added if this dialect says them in the path."""
        return body

    def _system(self, wire: Any) -> Message:
        return Message("system", content_blocks(wire, self._block), isinstance(wire, str))

    def _tools(self, wire: Any) -> Iterator[Tool]:
        """The tools in one entry of the request's list."""
        yield self._tool(wire)

    @abstractmethod
    def key_headers(self, key: str) -> dict[str, str]: ...

    @abstractmethod
    def bridge(self) -> Bridge:
        """A new one. Import it here, so that only a fork pays for it."""

    @abstractmethod
    def stream_decoder(self) -> StreamDecoder: ...

    @abstractmethod
    def fragments(self, data: dict[str, Any]) -> Iterator[Fragment]:
        """The pieces of streamed strings in the data of one event."""

    @abstractmethod
    def error_body(self, status: int, message: str) -> bytes:
        """An error that this provider's clients parse and show."""

    @abstractmethod
    def _message(self, wire: Any) -> Message: ...

    @abstractmethod
    def _block(self, wire: Any) -> Block: ...

    @abstractmethod
    def _tool(self, wire: Any) -> Tool: ...

    @abstractmethod
    def _whole_reply(self, data: dict[str, Any]) -> Iterator[ReplyEvent]: ...


class ReplyReader:
    """A reply's bytes in, its events out. The body's first byte says whether it is a stream."""

    def __init__(self, dialect: Dialect) -> None:
        self._dialect = dialect
        self._decode = dialect.stream_decoder()
        self._held = bytearray()
        self._is_json = False
        self._parser: SseParser | None = None

    def feed(self, chunk: bytes) -> list[ReplyEvent]:
        if self._parser is None:
            self._held += chunk
            if self._is_json or not (first := chunk.lstrip()[:1]):
                return []
            if first in b"{[":
                self._is_json = True
                return []
            self._parser, chunk = SseParser(), bytes(self._held)
        return self._of_stream(self._parser.feed(chunk))

    def close(self) -> list[ReplyEvent]:
        if self._parser is not None:
            return self._of_stream(self._parser.close())
        document = parse_json(bytes(self._held))
        # An array is a stream in another frame.
        if isinstance(document, list):
            return [found for data in document for found in _events(self._decode, "", data)]
        return list(_events(self._dialect._whole_reply, "", document))

    def _of_stream(self, events: list[SseEvent]) -> list[ReplyEvent]:
        return [found for one in events for found in _events(self._decode, one.name, parse_json(one.data))]


def _events(decode: StreamDecoder, name: str, document: Any) -> Iterator[ReplyEvent]:
    data = as_dict(document)
    yield from decode(data)
    if data.get("error") or "error" in (name, data.get("type")) or data.get("object") == "error":
        yield failure(data.get("error") or data)
