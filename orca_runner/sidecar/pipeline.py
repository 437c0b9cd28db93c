"""The course of one call, the same in every mode: snapshot, answer, relay, write down, release the end."""

import asyncio
import re
import time
from collections.abc import Callable
from typing import Protocol

from orca_runner.sidecar.exchange import Answer, Call, Exchange, HungUp, error_answer
from orca_runner.sidecar.incoming import Outlet
from orca_runner.sidecar.trees import Snapshot, Trees

# An agent takes one of these events for the end of a stream, without waiting for the end of the body.
_LAST = rb"(?:message_stop|error|response\.(?:completed|failed|incomplete))"
_LAST_EVENT = re.compile(
    rb'\n(?:event: ?%b[\r\n]|data: ?(?:\[DONE\]|\{"error":|\{"type": ?"%b"))' % (_LAST, _LAST)
)
_LONGEST_MARK = 64
# How long a stream may stay open after its last event before it counts as whole.
LINGER_S = 0.5


class Source(Protocol):
    """Where answers come from: a provider, or a recording."""

    async def answer(self, call: Call, snapshot: asyncio.Future[Snapshot] | None) -> Answer:
        """`snapshot` is under way, and must not be cancelled. Raises `HungUp` to give no answer at all."""


class Scribe(Protocol):
    """What a run keeps of its exchanges. Both methods queue their work and return at once."""

    def arrived(self, exchange: Exchange) -> Callable[[Snapshot], object]:
        """Gives what is to write the exchange's snapshot."""

    def ended(self, exchange: Exchange) -> asyncio.Future[None]:
        """Done when the exchange is on disk."""


class Pipeline:
    """`failed` hears of anything that stops an exchange from being kept, and then sets `broken`."""

    def __init__(
        self,
        source: Source,
        scribe: Scribe,
        trees: Trees | None,
        broken: asyncio.Future[None],
        failed: Callable[[Exception], None],
    ) -> None:
        self._source = source
        self._scribe = scribe
        self._trees = trees
        self._broken = broken
        self._failed = failed
        self._keeping: set[asyncio.Task[bool]] = set()

    async def serve(self, call: Call, outlet: Outlet) -> None:
        if self._broken.done():
            await _refuse(call, outlet)
            return
        exchange = Exchange(call)
        write = self._scribe.arrived(exchange)
        snapshot = self._trees.take(write) if self._trees and call.dialect else None
        answer, rest = None, b""
        try:
            try:
                answer = await self._source.answer(call, snapshot)
                if snapshot is not None:
                    await asyncio.shield(snapshot)
                exchange.answer = answer
                rest = await _relay(exchange, answer, outlet)
            except HungUp:
                exchange.cut = "upstream"
            except asyncio.CancelledError, ConnectionError:
                exchange.cut = "agent"
                raise
            finally:
                exchange.ended = time.monotonic()
                # A task of its own, which an agent that hangs up cannot cancel.
                kept = asyncio.create_task(self._keep(exchange, snapshot))
                self._keeping.add(kept)
                kept.add_done_callback(self._keeping.discard)
            if not await asyncio.shield(kept) or answer is None:
                outlet.hang_up()
            elif exchange.cut:
                await outlet.send(answer, rest)
                outlet.hang_up()
            else:
                await outlet.end(answer, rest)
        except ConnectionError:
            outlet.hang_up()
        except Exception as error:
            self._failed(error)
            outlet.hang_up()
        finally:
            if answer is not None:
                answer.done()

    async def drain(self) -> None:
        """Wait until every exchange that has ended is on disk."""
        await asyncio.gather(*self._keeping)

    async def _keep(self, exchange: Exchange, snapshot: asyncio.Future[Snapshot] | None) -> bool:
        try:
            if snapshot is not None:
                await snapshot
            await self._scribe.ended(exchange)
        except Exception as error:
            self._failed(error)
            return False
        return not self._broken.done()


async def _refuse(call: Call, outlet: Outlet) -> None:
    answer = error_answer(call.provider, 400, "orca can no longer write this run, and is stopping it")
    await outlet.end(answer, await anext(answer.chunks))


async def _relay(exchange: Exchange, answer: Answer, outlet: Outlet) -> bytes:
    """Pass the answer on as it comes, and return the part that would tell the agent that it is over."""
    # An agent may act on an error's status alone.
    holding = answer.status != 200
    if not holding:
        await outlet.send(answer, b"")
    released, window, closing = 0, b"\n", False
    try:
        async with asyncio.timeout(None) as linger:
            async for chunk in answer.chunks:
                exchange.received += chunk
                window = window[-_LONGEST_MARK:] + chunk
                closing = closing or _LAST_EVENT.search(window) is not None
                if not (holding or closing):
                    released += len(chunk)
                    await outlet.send(answer, chunk)
                elif closing and linger.when() is None and window.endswith((b"\n\n", b"\n\r\n")):
                    linger.reschedule(asyncio.get_running_loop().time() + LINGER_S)
    except TimeoutError:
        pass
    except HungUp:
        exchange.cut = "upstream"
    return bytes(exchange.received[released:])
