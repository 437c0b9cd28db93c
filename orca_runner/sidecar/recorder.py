"""Turns exchanges into events."""

import asyncio
import hashlib
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from yarl import URL

from orca_runner.agents.route import PROXY_URL, Route, route_key
from orca_runner.dialects.conversation import Reply, Text, ToolCall
from orca_runner.dialects.dialect import Dialect
from orca_runner.dialects.wire import NOT_JSON
from orca_runner.replay.calls import call_key
from orca_runner.replay.retrieval import context_in, keys_of
from orca_runner.sidecar.exchange import Call, Exchange
from orca_runner.sidecar.runlog import RunLog
from orca_runner.sidecar.tools import Asked, OpenCall, Reading, ToolLedger
from orca_runner.sidecar.trees import Snapshot
from orca_runner.sidecar.worker import Worker
from orca_runner.trace.body import Body

# Most events of a stream are pieces of prose, from which nothing is derived. Decoding them would be
# a third of the cost of an exchange.
_PROSE = re.compile(
    rb'event: (?:content_block_delta\ndata: \{"type":"content_block_delta","index":\d+,'
    rb'"delta":\{"type":"(?:text|thinking)_delta"|response\.output_text\.delta\ndata: )[^\n]*\n\n'
)
# How a stream marks its end when it gives no reason to stop, or one that we do not know.
_END = re.compile(rb'data: ?\[DONE\]|"(?:message_stop|response\.incomplete|finishReason)"')


@dataclass
class _Draft:
    """What is known of an exchange before its answer. Only the pen's thread fills it in."""

    # None unless the call is a model request whose body has the outline of one.
    asked: Asked | None = None
    reading: Reading = field(default_factory=lambda: Reading([], at_work=False))
    at_work: bool = False
    snapshot_seq: int | None = None
    result_seqs: list[int] = field(default_factory=list)


class Recorder:
    """The scribe of a run that keeps its exchanges. All of its work is done on `pen`'s thread."""

    def __init__(
        self, log: RunLog, pen: Worker, routes: Sequence[Route], *, digests: bool, harness: bool
    ) -> None:
        """With `digests`, the answers to embeddings and rerankings are not kept. For `harness`, see `Job`."""
        self._digests, self._harness = digests, harness
        self._contexts: set[int] = set()
        self._log = log
        self._pen = pen
        self._roots = {route.key: URL(route.api_root) for route in routes}
        self._ledger = ToolLedger()
        self._drafts: dict[Exchange, _Draft] = {}

    def arrived(self, exchange: Exchange) -> Callable[[Snapshot], object]:
        draft = _Draft()
        if exchange.call.dialect is not None:
            body = exchange.call.dialect.with_path(exchange.call.path, exchange.call.body)
            flowing = [
                (other.call.dialect, bytes(other.received))
                for other in self._drafts
                # In every dialect, a stream that has called a tool holds one of these.
                if other.call.dialect
                and any(sign in other.received for sign in (b"tool_use", b"_call", b"functionCall"))
            ]
            self._pen.submit(self._study, draft, exchange.call.dialect, body, flowing)
        self._drafts[exchange] = draft
        return lambda snapshot: self._write_snapshot(draft, snapshot, exchange.call)

    def ended(self, exchange: Exchange) -> asyncio.Future[None]:
        return self._pen.run(self._write, self._drafts.pop(exchange), exchange)

    def _study(
        self, draft: _Draft, dialect: Dialect, body: bytes, flowing: Sequence[tuple[Dialect, bytes]]
    ) -> None:
        try:
            draft.asked = Asked(dialect, body)
        except NOT_JSON:
            return
        draft.reading = self._ledger.read(draft.asked)
        # An agent may start a tool as soon as its call is whole, while the rest of the reply still flows.
        draft.at_work = draft.reading.at_work or any(
            _calls(other.decode_reply(so_far, True)) for other, so_far in flowing
        )

    def _write_snapshot(self, draft: _Draft, snapshot: Snapshot, call: Call) -> None:
        draft.snapshot_seq = self._log.snapshot(snapshot, unsettled=draft.at_work)
        self._write_results(draft, call)

    def _write_results(self, draft: _Draft, call: Call) -> None:
        for result, asked_by in draft.reading.results:
            text = result.text
            seq = self._log.writer.append(
                "tool.result",
                "harness",
                turn=self._log.turn,
                attrs={
                    "tool_use_id": result.call_id,
                    "name": asked_by.name if asked_by else "unknown",
                    "is_error": result.is_error,
                    "bytes": len(text),
                },
                payload=text,
                causes=_seqs(asked_by),
                at=call.arrived,
            )
            draft.result_seqs.append(seq)

    def _write(self, draft: _Draft, exchange: Exchange) -> None:
        call = exchange.call
        with self._log.writer.together():
            if draft.snapshot_seq is None:
                self._write_results(draft, call)
            if call.dialect and draft.asked and exchange.answer:
                self._write_model(draft, draft.asked, call.dialect, exchange, exchange.answer.status)
            else:
                self._write_net(draft, exchange)

    def _write_model(
        self, draft: _Draft, asked: Asked, dialect: Dialect, exchange: Exchange, status: int
    ) -> None:
        call, turn = exchange.call, self._log.turn
        reply = dialect.decode_reply(_PROSE.sub(b"", exchange.received), exchange.streamed)
        error = reply.error or (f"status {status}" if status >= 400 else None)
        if error is None and exchange.cut == "upstream":
            error = "the upstream broke off its reply"
        unexplained = error is None and reply.stop_reason == "unknown" and not exchange.cut
        if unexplained and exchange.streamed and not _END.search(exchange.received):
            error = "the upstream ended its stream before the last event"
        self._write_context(asked, call)
        response_seq = self._write_pair(
            draft,
            exchange,
            "model",
            turn,
            {"model": asked.model, "dialect": dialect.id, "messages": asked.entries, "tools": asked.tools}
            | {"errand": (self._harness and asked.is_errand) or None},
            {
                "model": reply.model or asked.model,
                "stop_reason": "error" if status >= 400 else reply.stop_reason,
                **reply.usage.attrs,
                "upstream": str(root.origin())
                if (root := self._roots.get(route_key(call.provider, call.target)))
                else None,
                "error": error,
            },
        )
        for tool in _calls(reply):
            seq = self._log.writer.append(
                "tool.call",
                "model",
                turn=turn,
                attrs={"tool_use_id": tool.id, "name": tool.name, "input": tool.input},
                causes=[response_seq],
                at=exchange.ended,
            )
            self._ledger.called(tool, seq, asked)
            for listener in self._log.on_tool_call:
                listener(seq, tool.input)
        self._log.count_exchange(error)

    def _write_context(self, asked: Asked, call: Call) -> None:
        blocks = next((each.blocks for each in reversed(asked.tail.messages) if each.role == "user"), ())
        if found := context_in("\n".join(block.text for block in blocks if isinstance(block, Text))):
            query, passages = found
            if (mark := hash((query, *passages))) not in self._contexts:
                self._contexts.add(mark)
                counts = {"passages": len(passages), "chars": sum(map(len, passages))}
                self._log.writer.append(
                    "retrieval.context",
                    "harness",
                    turn=self._log.turn,
                    attrs={"query": query, **counts, "derived_from": "prompt"},
                    payload={"query": query, "passages": passages},
                    at=call.arrived,
                )

    def _write_net(self, draft: _Draft, exchange: Exchange) -> None:
        call = exchange.call
        root = (
            URL(call.origin)
            if call.origin
            else self._roots.get(route_key(call.provider, call.target), URL(PROXY_URL))
        )
        both = {"host": root.host, "port": root.port, "intercepted": True, "truncated": False}
        request = {"method": call.method, "headers": {}, "provider": call.provider}
        if call.dialect and draft.asked:
            request["dialect"] = call.dialect.id
        else:
            request["call_key"] = call_key(call.method, call.path, call.body)
        response = {"status": 0, "headers": {}, "bytes": len(exchange.received)}
        if keys := keys_of(call.path, call.body):
            request |= keys
            response["response_sha256"] = hashlib.sha256(exchange.received).hexdigest()
            if self._digests and exchange.answer and exchange.answer.status == 200:
                response["stored"] = "digest"
        self._write_pair(draft, exchange, "net", self._log.writer.turn, both | request, both | response)

    def _write_pair(
        self,
        draft: _Draft,
        exchange: Exchange,
        family: str,
        turn: int,
        request: Mapping[str, Any],
        response: Mapping[str, Any],
    ) -> int:
        call, answer, writer = exchange.call, exchange.answer, self._log.writer
        request_seq = writer.append(
            f"{family}.request",
            "agent",
            turn=turn,
            attrs=_known({**request, "path": call.path, "snapshot": draft.snapshot_seq}),
            payload=Body(call.body, "request"),
            causes=draft.result_seqs,
            at=call.arrived,
        )
        attrs = {
            **response,
            "duration_ms": round((exchange.ended - call.arrived) * 1000),
            "streamed": exchange.streamed,
            "cut": exchange.cut,
        }
        if answer is None:
            attrs["abandoned"] = True
        else:
            attrs |= {"status": answer.status, "headers": dict(answer.headers), **answer.facts}
            attrs["made_by_orca"] = True if answer.made_by_orca else None
        body = Body(bytes(exchange.received), "stream" if exchange.streamed else "reply")
        return writer.append(
            f"{family}.response",
            "model" if family == "model" else "orca",
            turn=turn,
            attrs=_known(attrs),
            payload=None if "stored" in attrs else body,
            causes=[request_seq],
            at=exchange.ended,
        )


def _calls(reply: Reply) -> list[ToolCall]:
    return [block for block in reply.blocks if isinstance(block, ToolCall)]


def _seqs(call: OpenCall | None) -> list[int]:
    return [call.seq] if call else []


def _known(attrs: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in attrs.items() if value is not None}
