"""The model that a fork asks once it has left the tape, and the account of how that went."""

import time
from collections.abc import AsyncIterator, Callable
from dataclasses import replace
from typing import Any

from yarl import URL

from orca_runner.agents.route import Destination
from orca_runner.dialects.conversation import Usage
from orca_runner.dialects.dialect import Dialect
from orca_runner.dialects.registry import by_id
from orca_runner.dialects.translation import Loss, ReplyTranslator, Translator
from orca_runner.errors import OrcaError
from orca_runner.sidecar.exchange import Answer, Call, HungUp, error_answer, whole
from orca_runner.sidecar.job import Fork
from orca_runner.sidecar.retries import patiently
from orca_runner.sidecar.upstream import Upstream, route_to

# Those of the agent's headers that speak of its own key or body.
_NOT_CARRIED = ("authorization", "x-api-key", "api-key", "x-goog-api-key", "content-", "anthropic-beta")


class LiveModel:
    """`decided` hears the attrs of each `route.decision`."""

    def __init__(self, fork: Fork, upstream: Upstream, decided: Callable[[dict[str, Any]], None]) -> None:
        self._destination = fork.destination
        self._instruction = fork.prompt
        self._upstream = upstream
        self._decided = decided
        self._origin = str(URL(fork.destination.api_root).origin()) if fork.destination else None
        self._told: set[tuple[str, str]] | None = None
        self.translator = (
            Translator(fork.destination.target, prompt=fork.prompt) if fork.destination else None
        )
        self.calls = 0
        self.cost = 0.0

    async def answer(self, call: Call, dialect: Dialect) -> Answer:
        """Its facts are whole once its chunks have ended."""
        self.calls += 1
        facts: dict[str, Any] = {"live": True}
        destination = self._destination
        if destination is None or self.translator is None:
            answer, began = await patiently(self._upstream, call)
            return replace(answer, chunks=self._timed(answer.chunks, began, facts), facts=facts)

        try:
            outbound = self.translator.request(dialect, call.target, dict(call.headers), call.body)
        except OrcaError as error:
            return replace(error_answer(call.provider, 400, f"orca: {error}"), facts=facts)
        self._decide(dialect, outbound.losses)
        target = by_id(destination.target.dialect)
        own = {name.lower(): value for name, value in call.headers if target is dialect}
        headers = {name: value for name, value in own.items() if not name.startswith(_NOT_CARRIED)}
        headers |= {name.lower(): value for name, value in outbound.headers.items()}
        betas = ",".join(
            filter(None, (each.get("anthropic-beta") for each in (headers, destination.headers)))
        )
        headers |= _own_login(call, destination) or destination.headers
        headers |= {"anthropic-beta": betas} if betas else {}
        sent = replace(
            call,
            target=f"/v1{outbound.path}",
            provider=route_to(destination).provider,
            headers=tuple(headers.items()),
            sent=outbound.body,
            body=outbound.body,
            origin=None,
            redirected=True,
        )
        answer, began = await patiently(self._upstream, sent)
        reply = outbound.reply(answer.status, answer.headers.get("content-type", ""))
        facts |= {
            "served_by": destination.target.model,
            "upstream": self._origin,
        }
        if outbound.instructed and self._instruction:
            # Once, so that a fork of this fork knows where the instruction stood.
            facts["instruction"], self._instruction = self._instruction, None
        chunks = self._timed(self._translated(answer.chunks, reply, dialect, facts), began, facts)
        if reply.comes_whole:
            # Its status is known only at its end.
            try:
                chunks = whole(b"".join([chunk async for chunk in chunks]))
            except BaseException:
                answer.done()
                raise
        kept = {**answer.headers, "content-type": reply.content_type}
        return replace(answer, status=reply.status, headers=kept, chunks=chunks, facts=facts)

    async def _timed(
        self, chunks: AsyncIterator[bytes], began: float, facts: dict[str, Any]
    ) -> AsyncIterator[bytes]:
        async for chunk in chunks:
            # At every chunk, as the pipeline stops reading a stream that lingers after its last event.
            facts["model_ms"] = round((time.monotonic() - began) * 1000)
            yield chunk

    async def _translated(
        self, chunks: AsyncIterator[bytes], reply: ReplyTranslator, dialect: Dialect, facts: dict[str, Any]
    ) -> AsyncIterator[bytes]:
        def accounted(data: bytes) -> bytes:
            self._account(reply.usage, facts)
            self._decide(dialect, reply.losses)
            return data

        try:
            async for chunk in chunks:
                yield accounted(reply.feed(chunk))
        except HungUp:
            accounted(b"")
            raise
        yield accounted(reply.end())

    def _account(self, usage: Usage, facts: dict[str, Any]) -> None:
        """The target's own counts, which the agent's dialect may have no words for."""
        assert self._destination
        cost = self._destination.price.cost(usage) if self._destination.price else None
        self.cost += (cost or 0) - (facts.get("cost") or 0)
        facts |= {**usage.attrs, "cost": cost}

    def _decide(self, recorded: Dialect, losses: tuple[Loss, ...] | list[Loss]) -> None:
        """One event for the first request, and another whenever something new is lost."""
        assert self._destination
        new = [loss for loss in losses if (loss.rule, loss.detail) not in (self._told or ())]
        if self._told is not None and not new:
            return
        self._told = (self._told or set()) | {(loss.rule, loss.detail) for loss in new}
        target = by_id(self._destination.target.dialect)
        self._decided(
            {
                "model": self._destination.name,
                "target": target.id,
                "recorded": recorded.id,
                "origin": self._origin,
                "crossProvider": target.provider != recorded.provider,
                "reason": self._destination.reason,
                "losses": [{"rule": loss.rule, "detail": loss.detail, "count": loss.count} for loss in new],
            }
        )


def _own_login(call: Call, destination: Destination) -> dict[str, str]:
    """The agent's headers that hold a placeholder of this destination's."""
    known = destination.own_route.swaps if destination.own_route else {}
    return {name.lower(): value for name, value in call.headers if any(each in value for each in known)}
