"""The target's reply on its way to the agent: as it is within a dialect, and reworded across two."""

import re
from collections.abc import Callable, Iterator

import msgspec

from orca_runner.dialects.conversation import Reply, Usage
from orca_runner.dialects.dialect import Dialect, ReplyReader
from orca_runner.dialects.events import (
    Began,
    Counted,
    Failed,
    Grew,
    Opened,
    ReplyEvent,
    Restated,
    Stopped,
    added,
    collect,
)
from orca_runner.dialects.losses import Loss, Losses
from orca_runner.dialects.sequencer import Sequencer
from orca_runner.dialects.turns import calls_in
from orca_runner.dialects.wire import as_dict, parse_json
from orca_runner.dialects.writer import Ending, ReplyWriter

_JSON, _STREAM = "application/json", "text/event-stream"
_REASONS = {
    "end_turn": "end_turn",
    "tool_use": "end_turn",
    "stop_sequence": "end_turn",
    "max_tokens": "max_tokens",
    "model_context_window_exceeded": "max_tokens",
    "refusal": "refusal",
}
_EXCERPT = 300
_BAD_REQUEST, _BAD_GATEWAY = 400, 502
_CUT_SHORT = Failed("the model's reply was cut short, or was no reply", _BAD_GATEWAY)
_OVERFLOW = re.compile(
    r"(?i)prompt is too long|maximum context length|context.length.exceeded"
    r"|exceeds? (?:the )?(?:available )?context (?:window|limit|size)|input token count.{0,20} exceeds"
)

# Told of the target's reply and the agent's bytes, before the agent can see that the reply is over.
Remember = Callable[[Reply, bytes], None]


class ReplyTranslator:
    """Leaves the bytes alone. Call `feed` for each chunk, and `end` once, also if the reply broke off.

    `status` and `content_type` are final from the start, unless the reply `comes_whole`: then all
    of it comes from `end`, and its status can turn into an error there.
    """

    comes_whole = False

    def __init__(self, source: Dialect, status: int, content_type: str, remember: Remember) -> None:
        self.status, self.content_type = status, content_type
        # The target's own counts, which the agent's dialect may have no way to call unknown.
        self.usage = Usage()
        # The target's message, for an error status or an error event.
        self.error: str | None = None
        self._reader = ReplyReader(source)
        self._events: list[ReplyEvent] = []
        self._stop_reason: str | None = None
        self._given = bytearray()
        self._remember = remember
        self._losses = Losses()

    @property
    def losses(self) -> tuple[Loss, ...]:
        return self._losses.all()

    def feed(self, chunk: bytes) -> bytes:
        self._given += chunk
        self._watch(self._reader.feed(chunk))
        return chunk

    def end(self) -> bytes:
        self._watch(self._reader.close())
        return b""

    def _watch(self, events: list[ReplyEvent]) -> None:
        for event in events:
            self._note(event)
        if any(isinstance(event, Stopped) for event in events):
            self._remember(collect(self._events), bytes(self._given))

    def _note(self, event: ReplyEvent) -> None:
        self._events.append(event)
        match event:
            case Counted():
                self.usage = added(self.usage, event.usage)
            case Stopped():
                self._stop_reason = event.reason
            case Failed():
                self.error = self.error or event.message


class Rewording(ReplyTranslator):
    def __init__(
        self,
        source: Dialect,
        agent: Dialect,
        status: int,
        stream: bool,
        writer: ReplyWriter,
        sequencer: Callable[[Losses], Sequencer],
        remember: Remember,
    ) -> None:
        self._refused = not 200 <= status < 300
        self._stream = stream and not self._refused
        self.comes_whole = not self._stream
        super().__init__(source, 200, _STREAM if self._stream else _JSON, remember)
        if self._refused:
            # A redirect is never followed.
            self.status = writer.status(status) if status >= 400 else _BAD_GATEWAY
        self._agent, self._writer, self._sequencer = agent, writer, sequencer(self._losses)
        self._began = False
        self._opening = b""
        self._failure: Failed | None = None

    def feed(self, chunk: bytes) -> bytes:
        self._opening += chunk[: _EXCERPT - len(self._opening)]
        return self._give(self._reword(self._reader.feed(chunk)))

    def end(self) -> bytes:
        rest = self._give(self._reword(self._reader.close()))
        if self._refused:
            self.error = self.error or self._opening.decode(errors="replace").strip() or "no reason was given"
            return self._error_body(Failed(self.error, self.status))
        if self._failure or self._stop_reason is None:
            failure = self._failure or _CUT_SHORT
            self.error = failure.message
            if self._stream:
                # Several SDKs take a stream that simply ends for a whole reply.
                return rest if self._failure else rest + self._give(self._fail(failure))
            self.status = self._writer.status(failure.status)
            return self._error_body(failure)
        rest += self._give(self._finish())
        ending = self._ending(self._stop_reason)
        if self._stream:
            rest += self._give(iter([self._writer.finish(ending)]))
        else:
            rest = msgspec.json.encode(self._writer.whole(ending))
            self._given += rest
        self._remember(collect(self._events), bytes(self._given))
        return rest

    def _give(self, pieces: Iterator[bytes]) -> bytes:
        data = b"".join(pieces)
        if not self._stream:
            return b""
        self._given += data
        return data

    def _reword(self, events: list[ReplyEvent]) -> Iterator[bytes]:
        for event in events:
            if self._failure:
                return
            self._note(event)
            match event:
                case Began() if not self._began:
                    self._writer.model = event.model
                case Opened(key, block) | Restated(key, block):
                    self._sequencer.state(key, block)
                case Grew(key, text):
                    self._sequencer.grow(key, text)
                case Failed():
                    yield from self._fail(event)
                case Stopped("schema_enforcement_failed"):
                    # Anthropic says to discard such a reply, and to run none of its calls.
                    yield from self._fail(Failed("the model's reply does not fit its schema"))
            if isinstance(event, Opened | Restated | Grew | Counted):
                yield from self._begin()
                yield from self._sequencer.flush()

    def _begin(self) -> Iterator[bytes]:
        if not self._began:
            self._began = True
            yield self._writer.begin(self.usage)

    def _finish(self) -> Iterator[bytes]:
        yield from self._begin()
        yield from self._sequencer.flush(last=True)

    def _ending(self, given: str) -> Ending:
        reason = _REASONS.get(given, "end_turn")
        if reason == "end_turn" and calls_in(self._writer.blocks):
            reason = "tool_use"
        if given != reason and given not in ("end_turn", "tool_use"):
            self._losses.note("stop-reason", f"{given} became {reason}")
        ending = Ending(reason, self.usage)
        self._losses.note("usage-unknown", "the model gave no token counts", ending.all_input is None)
        return ending

    def _fail(self, failure: Failed) -> Iterator[bytes]:
        self._failure = failure
        yield from self._begin()
        yield self._writer.fail(as_dict(parse_json(self._error_body(failure))))

    def _error_body(self, failure: Failed) -> bytes:
        if _OVERFLOW.search(failure.message):
            body = self._agent.error_body(_BAD_REQUEST, failure.message)
            return msgspec.json.encode(self._writer.overflow(as_dict(parse_json(body))))
        return self._agent.error_body(self._writer.status(failure.status), failure.message)
