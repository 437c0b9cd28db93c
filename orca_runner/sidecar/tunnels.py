"""Connections that are carried unread. Only their ends and sizes are recorded, so no tape can answer them."""

import asyncio
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from orca_runner.sidecar.dial import Dialer, PrivateAddress, problem_of
from orca_runner.sidecar.entrance import readable
from orca_runner.sidecar.hosts import Place
from orca_runner.sidecar.policy import Refusal
from orca_runner.sidecar.refusals import Refusals
from orca_runner.sidecar.report import Report
from orca_runner.sidecar.runlog import RunLog
from orca_runner.sidecar.worker import Worker

# After this much silence from a client, its server is given the chance to speak first.
_SILENCE_S = 0.25
# On the tape there is no server to ask, and a slow HTTP client must not be taken for a waiting one.
_LONG_SILENCE_S = 10.0
_NOT_HTTP = "it is not HTTP"


class Tunnels:
    """`dialer` gives None while the run is on its tape. `recorded` says where that had tunnels."""

    def __init__(
        self,
        dialer: Callable[[], Dialer | None],
        recorded: Callable[[Place], bool],
        log: RunLog,
        pen: Worker,
        refusals: Refusals,
        report: Report | None,
    ) -> None:
        self._dialer, self._recorded = dialer, recorded
        self._log, self._pen, self._refusals, self._report = log, pen, refusals, report
        self._reported: set[Place] = set()

    async def carry(
        self, client: socket.socket, place: Place, reason: str, origin: socket.socket | None = None
    ) -> None:
        if (dialer := self._dialer()) is None:
            self._refuse(place)
            return
        began = time.monotonic()
        facts: dict[str, Any] = {"bytes_to_origin": 0, "bytes_to_client": 0}
        try:
            with origin or await dialer.connect(place) as connection:
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                await asyncio.gather(
                    _pump(client, connection, facts, "bytes_to_origin"),
                    _pump(connection, client, facts, "bytes_to_client"),
                )
        except PrivateAddress as private:
            self._refusals.refused(private.refusal)
            facts["error"] = private.refusal.reason
        except OSError as error:
            facts["error"] = problem_of(error)
        finally:
            self._pen.submit(self._write, place, reason, facts, began, time.monotonic())

    async def carry_if_silent(self, client: socket.socket, place: Place) -> bool:
        """False, and nothing has been carried, if the client is the first to speak."""
        dialer = self._dialer()
        with suppress(TimeoutError):
            async with asyncio.timeout(_SILENCE_S if dialer or self._recorded(place) else _LONG_SILENCE_S):
                await readable(client)
                return False
        if _has_spoken(client):
            return False
        try:
            origin = await dialer.connect(place) if dialer else None
        except OSError, PrivateAddress:
            if _has_spoken(client):
                return False
            origin = None
        if origin is None:
            await self.carry(client, place, _NOT_HTTP)
            return True
        with origin:
            await readable(client, origin)
            if _has_spoken(client):
                return False
            await self.carry(client, place, _NOT_HTTP, origin)
        return True

    def _refuse(self, place: Place) -> None:
        reason = "a tunnel's traffic is not recorded, so it cannot be replayed"
        self._refusals.refused(Refusal(str(place), reason))
        if self._report and place not in self._reported:
            self._reported.add(place)
            self._report.diverged("major", f"refused {place}: {reason}", -1, rule="tunnel")

    def _write(self, place: Place, reason: str, facts: dict[str, Any], began: float, ended: float) -> None:
        writer = self._log.writer
        both = {"host": place.host, "port": place.port, "intercepted": False}
        with writer.together():
            request = {**both, "reason": reason}
            seq = writer.append("net.request", "agent", turn=writer.turn, attrs=request, at=began)
            response = {**both, **facts, "duration_ms": round((ended - began) * 1000)}
            writer.append("net.response", "orca", turn=writer.turn, attrs=response, causes=[seq], at=ended)


def _has_spoken(client: socket.socket) -> bool:
    with suppress(BlockingIOError):
        client.recv(1, socket.MSG_PEEK)
        return True
    return False


async def _pump(source: socket.socket, sink: socket.socket, counts: dict[str, Any], name: str) -> None:
    loop = asyncio.get_running_loop()
    try:
        while data := await loop.sock_recv(source, 1 << 18):
            counts[name] += len(data)
            await loop.sock_sendall(sink, data)
            # Neither call yields while data flows, and other connections need their turn.
            await asyncio.sleep(0)
        sink.shutdown(socket.SHUT_WR)
    except OSError:
        for end in (source, sink):
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
