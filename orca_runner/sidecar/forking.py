"""A fork's answers: the tape's up to the cursor, and from there a live model's."""

import asyncio
from collections.abc import AsyncIterator, Callable
from dataclasses import replace

from orca_runner.dialects.dialect import Dialect
from orca_runner.replay.flowing import FlowingIds
from orca_runner.replay.outcomes import Drifted, Exact, Miss
from orca_runner.replay.retrieval import rule_of
from orca_runner.sidecar.exchange import Answer, Call, HungUp, error_answer
from orca_runner.sidecar.graft import Graft
from orca_runner.sidecar.job import Fork
from orca_runner.sidecar.live_model import LiveModel
from orca_runner.sidecar.player import Player
from orca_runner.sidecar.proof import TreeProof
from orca_runner.sidecar.recording import Recorded, Recording
from orca_runner.sidecar.report import Report
from orca_runner.sidecar.retries import is_passing
from orca_runner.sidecar.trees import Snapshot
from orca_runner.sidecar.upstream import Upstream


class Forking:
    def __init__(
        self,
        fork: Fork,
        recording: Recording,
        player: Player,
        proof: TreeProof,
        report: Report,
        upstream: Upstream,
        stop_agent: Callable[[], None],
    ) -> None:
        self._fork, self._recording, self._player, self._proof = fork, recording, player, proof
        self._report, self._upstream, self._stop_agent = report, upstream, stop_agent
        self._graft: Graft | None = None
        self.model = LiveModel(fork, upstream, report.decided)
        # Whether the agent has left the tape. Until then, nothing of its reaches the outside.
        self.live = False
        self.over_budget = False

    async def answer(self, call: Call, snapshot: asyncio.Future[Snapshot] | None) -> Answer:
        if self._player.halted or call.dialect is None:
            return await self._answer_other(call, snapshot)
        dialect, exchanges = call.dialect, self._recording.exchanges
        found = self._player.find(call, dialect) if not self.live or self._awaited(asides=True) else None
        if isinstance(found, Exact | Drifted):
            exchange = exchanges[found.seq]
            if self._is_given(exchange) and (isinstance(found, Exact) or not self.live):
                # A title from after the fork point was asked for over files that this fork does not make.
                comparable = snapshot if found.seq <= self._fork.point else None
                answer = await self._player.serve(call, found, comparable)
                return self._remembered(call, dialect, exchange, answer)
            if not self.live:
                return await self._leave_at(exchange, found, call, dialect, snapshot)
        elif isinstance(found, Miss) and not self.live:
            if (self._awaited(asides=False) or self._player.is_stray(call)) and not self._fork.loose:
                return await self._player.miss(call, found)
            seq = -1 if found.nearest_seq is None else found.nearest_seq
            self._report.diverged("major", f"went live: {found.reason}", seq, rung=4)
            self.live = True
        return await self._ask(call, dialect)

    def _is_given(self, exchange: Recorded) -> bool:
        """A title and the like is no part of the work, so it is the same in every fork."""
        return exchange.request.seq <= self._fork.point or exchange.aside

    def _awaited(self, *, asides: bool) -> bool:
        """Whether the tape still has something that the agent should ask for."""
        waiting = (self._recording.exchanges[seq] for seq in self._recording.tape.unused)
        return any(self._is_given(exchange) and (asides or not exchange.aside) for exchange in waiting)

    async def _leave_at(
        self,
        exchange: Recorded,
        found: Exact | Drifted,
        call: Call,
        dialect: Dialect,
        snapshot: asyncio.Future[Snapshot] | None,
    ) -> Answer:
        self.live = True
        if isinstance(found, Drifted):
            self._report.drifted(found)
        self._graft = Graft(dialect, call.body, self._recording.request(exchange))
        tree = await self._proof.at_cursor(exchange, snapshot) if snapshot else None
        answer = await self._ask(call, dialect)
        if tree:
            answer.facts["files_set_to"] = tree
        return answer

    async def _ask(self, call: Call, dialect: Dialect) -> Answer:
        if self._fork.max_cost is not None and self.model.cost >= self._fork.max_cost:
            self.over_budget = True
            message = f"orca stopped the fork: it has cost ${self.model.cost:.4f}, and its limit is reached"
            return replace(error_answer(call.provider, 400, message), done=self._stop_agent)
        if self._graft:
            call = call.with_body(self._graft.apply(call.body))
        self._report.notify("debug", "fork.live", {"turn": self.model.calls + 1})
        answer = await self.model.answer(call, dialect)
        if answer.status >= 400 and (is_passing(answer) or answer.status == 401):
            # We have waited already, and some agents would try for many minutes more.
            return replace(
                answer, headers={**answer.headers, "x-should-retry": "false"}, done=self._stop_agent
            )
        if ids := self._recording.tape.own_ids:
            flowing = FlowingIds(ids, dialect, "event-stream" in answer.headers.get("content-type", ""))
            return replace(answer, chunks=_with_live_ids(answer.chunks, flowing))
        return answer

    async def _answer_other(self, call: Call, snapshot: asyncio.Future[Snapshot] | None) -> Answer:
        if self._player.halted or self._player.knows(call) or not self.live:
            return await self._player.answer(call, snapshot)
        # New vectors must come from the model that made the recorded ones.
        if self._fork.destination is None or rule_of(call.path):
            return await self._upstream.answer(call, None)
        return error_answer(call.provider, 404, "orca: a fork onto another model serves only model requests")

    def _remembered(self, call: Call, dialect: Dialect, exchange: Recorded, answer: Answer) -> Answer:
        if translator := self.model.translator:
            attrs = exchange.response.attrs
            maker = str(attrs.get("served_by") or attrs.get("model") or "")
            request, reply = self._recording.request(exchange), self._recording.reply(exchange)
            translator.remember(dialect, call.target, request, reply, exchange.result.streamed, maker)
            if instruction := answer.facts.get("instruction"):
                translator.inherit(dialect, call.target, request, str(instruction))
        return answer


async def _with_live_ids(chunks: AsyncIterator[bytes], flowing: FlowingIds) -> AsyncIterator[bytes]:
    """The model knows the prefix's tasks and files by their recorded ids, and the agent by its own."""
    try:
        async for chunk in chunks:
            yield flowing.feed(chunk)
    except HungUp:
        yield flowing.end()
        raise
    yield flowing.end()
