"""Recorded answers: finds each call on the tape and plays what came of it. It has no way out."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import replace

from orca_runner.dialects.dialect import Dialect
from orca_runner.dialects.wire import NOT_JSON
from orca_runner.replay.calls import call_key
from orca_runner.replay.outcomes import Drifted, Exact, Miss
from orca_runner.replay.retrieval import rule_of
from orca_runner.sidecar.exchange import Answer, Call, HungUp, error_answer, is_kept
from orca_runner.sidecar.job import Halt
from orca_runner.sidecar.policy import ascii_excerpt
from orca_runner.sidecar.proof import TreeProof
from orca_runner.sidecar.recording import Recorded, Recording
from orca_runner.sidecar.report import Report
from orca_runner.sidecar.retrieval import Retrievals
from orca_runner.sidecar.tools import Asked
from orca_runner.sidecar.trees import Snapshot

# Where the recorded agent hung up, the live one gets as long to do so, and a margin, up to this.
LONGEST_WAIT_S = 5.0
_MARGIN_S = 1.0
# What a fork keeps of where its prefix came from.
_INHERITED = ("upstream", "served_by", "files_set_to", "instruction")


class Player:
    def __init__(
        self,
        recording: Recording,
        proof: TreeProof,
        report: Report,
        stop_agent: Callable[[], None],
        *,
        harness: bool,
    ) -> None:
        """With `harness`, the agent is a product that we know, whose work is all in requests with tools."""
        self._has_side_calls = harness and any(each.question.tools for each in recording.answered)
        self._recording = recording
        self._proof = proof
        self._report = report
        self._stop_agent = stop_agent
        self._halt_message: str | None = None
        self._served = 0
        self._abandoned: set[bytes] = set()
        self._missed_calls: set[str] = set()
        # Is given the seq of a request, and waited for before its recorded reply goes out.
        self.before_reply: Callable[[int], Awaitable[None]] | None = None
        self.retrievals = Retrievals(recording)
        self.exact = 0
        self.reordered = 0
        self.strays = 0

    @property
    def halted(self) -> bool:
        return self._halt_message is not None

    async def answer(self, call: Call, snapshot: asyncio.Future[Snapshot] | None) -> Answer:
        if self._halt_message is not None:
            return error_answer(call.provider, 400, self._halt_message)
        if call.dialect is None:
            return await self._answer_other(call)
        found = self.find(call, call.dialect)
        return await (
            self.miss(call, found) if isinstance(found, Miss) else self.serve(call, found, snapshot)
        )

    def find(self, call: Call, dialect: Dialect) -> Exact | Drifted | Miss:
        return self._recording.tape.find(dialect.id, self._recording.comparable(call.body), call.path)

    def knows(self, call: Call) -> bool:
        """Whether the recording has this call among those that are no model request."""
        if rule_of(call.path):
            return self.retrievals.find(call) is not None
        return (call.provider, call_key(call.method, call.path, call.body)) in self._recording.other_calls

    def is_stray(self, call: Call) -> bool:
        """Whether it asks for a title or the like, which the recorded agent never got round to."""
        exchanges = self._recording.exchanges
        if not (self._has_side_calls and call.dialect) or any(
            not exchanges[seq].question.tools for seq in self._recording.tape.unused
        ):
            return False
        try:
            return Asked(call.dialect, call.dialect.with_path(call.path, call.body)).is_errand
        except NOT_JSON:
            return False

    async def miss(self, call: Call, found: Miss) -> Answer:
        if call.body in self._abandoned:
            # Not 400, at which Claude Code would rewrite the request and try again.
            message = "orca: the recorded agent gave up on this request, so it has no answer"
            return error_answer(call.provider, 403, message)
        if self.is_stray(call):
            self.strays += 1
            return error_answer(call.provider, 403, "orca: the recorded agent did not make this side request")
        # A body that was no request at all, and its refusal, were recorded as another call.
        return await self._answer_other(call) if self.knows(call) else self._halt(call, found)

    async def serve(
        self, call: Call, found: Exact | Drifted, snapshot: asyncio.Future[Snapshot] | None
    ) -> Answer:
        exchange = self._recording.exchanges[found.seq]
        if isinstance(found, Drifted):
            self._report.drifted(found)
        if exchange.result.abandoned:
            self._abandoned.add(call.body)
        else:
            self._served += 1
            if isinstance(found, Exact):
                self.exact += 1
                self.reordered += found.reordered
        if snapshot is not None:
            await self._proof.at_request(exchange, snapshot)
        if self.before_reply:
            await self.before_reply(found.seq)
        return await self._play(exchange)

    async def _answer_other(self, call: Call) -> Answer:
        key = call_key(call.method, call.path, call.body)
        retrieves = rule_of(call.path) is not None
        if retrieves and (found := self.retrievals.find(call)):
            self.retrievals.served.add(found.exchange.request.seq)
            return await self._play(*found)
        if not retrieves and (answers := self._recording.other_calls.get((call.provider, key))):
            return await self._play(answers.popleft() if len(answers) > 1 else answers[0])
        detail = f"{ascii_excerpt(f'{call.method} {call.path}')} is not in the recording"
        if retrieves and self.retrievals.digests:
            detail += ", which was made with --retrieval-store digest"
        if key not in self._missed_calls:
            self._missed_calls.add(key)
            self._report.diverged("minor", detail, -1, rule="call")
        return error_answer(call.provider, 400, f"orca: {detail}")

    def _halt(self, call: Call, miss: Miss) -> Answer:
        halt = Halt(self._served + 1, -1 if miss.nearest_seq is None else miss.nearest_seq, miss.reason)
        if difference := miss.difference:
            halt = replace(halt, where=difference.where, recorded=difference.recorded, live=difference.live)
        self._report.halted(halt, self._recording.trace.manifest["cwd"])
        self._halt_message = f"orca stopped the replay at turn {halt.turn}: this request was not recorded"
        return replace(error_answer(call.provider, 400, self._halt_message), done=self._stop_agent)

    async def _play(self, exchange: Recorded, body: bytes | None = None) -> Answer:
        recording, result = self._recording, exchange.result
        patience_s = min(result.duration_ms / 1000 + _MARGIN_S, LONGEST_WAIT_S)
        if result.abandoned:
            await asyncio.sleep(patience_s)
            raise HungUp
        body = recording.tape.to_live(body or recording.reply(exchange), result.streamed)
        for placeholder in recording.placeholders_in(body):
            self._report.served_placeholder(placeholder, exchange.response.seq)

        async def chunks() -> AsyncIterator[bytes]:
            yield body
            if result.cut == "agent":
                await asyncio.sleep(patience_s)
            if result.cut is not None:
                raise HungUp

        facts = recording.restored({name: exchange.response.attrs.get(name) for name in _INHERITED})
        return Answer(result.status, self._headers(exchange), chunks(), facts=facts)

    def _headers(self, exchange: Recorded) -> dict[str, str]:
        stored = self._recording.headers(exchange)
        headers = {name: ascii_excerpt(value) for name, value in stored.items() if is_kept(name)}
        if exchange.result.status >= 400 and self._recording.was_retried(exchange):
            # The agent is known to try again, so it may as well do so now.
            headers |= {"retry-after": "0", "retry-after-ms": "1"}
        return headers
