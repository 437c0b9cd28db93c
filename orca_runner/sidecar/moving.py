"""Lets an agent work in a scratch copy, while all behind the proxy sees the recorded paths."""

from collections.abc import Awaitable, Callable, Mapping

from orca_runner.replay.moves import Moves
from orca_runner.sidecar.exchange import Answer, Call
from orca_runner.sidecar.incoming import Outlet

Serve = Callable[[Call, Outlet], Awaitable[None]]


def moved(serve: Serve, places: Mapping[str, str]) -> Serve:
    """`places` has each recorded path with the one that stands for it now."""
    if not places:
        return serve
    to_live, to_recorded = Moves(places), Moves({new: old for old, new in places.items()})

    async def serve_moved(call: Call, outlet: Outlet) -> None:
        await serve(call.with_body(to_recorded.body(call.body)), _Whole(outlet, to_live))

    return serve_moved


class _Whole:
    """Holds a reply until its end: half a path, let through, could lead a tool to the real checkout."""

    def __init__(self, outlet: Outlet, moves: Moves) -> None:
        self._outlet, self._moves = outlet, moves
        self._held = bytearray()

    async def send(self, answer: Answer, data: bytes) -> None:
        self._held += data
        await self._outlet.send(answer, b"")

    async def end(self, answer: Answer, data: bytes) -> None:
        streamed = "event-stream" in answer.headers.get("content-type", "")
        await self._outlet.end(answer, self._moves.reply(bytes(self._held + data), streamed))

    def hang_up(self) -> None:
        self._outlet.hang_up()
