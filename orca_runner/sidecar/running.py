"""A run's life in the sidecar: serve until the agent ends or the lifeline breaks, then seal."""

import asyncio
import gc
import socket
import threading
from contextlib import suppress
from typing import Any

import uvloop

from orca_runner.plain import from_plain
from orca_runner.sidecar.far_uplink import Loop
from orca_runner.sidecar.job import Ending, Job, Outcome
from orca_runner.sidecar.lifeline import Line
from orca_runner.sidecar.processes import Processes
from orca_runner.sidecar.session import Session
from orca_runner.sidecar.uplink import Uplink


def run(
    job: Job,
    line: Line,
    uplink: Uplink | None,
    listener: socket.socket,
    processes: Processes,
    doors: list[socket.socket],
) -> Outcome:
    return uvloop.run(_run(job, line, uplink, listener, processes, doors), loop_factory=Loop)


async def _run(
    job: Job,
    line: Line,
    uplink: Uplink | None,
    listener: socket.socket,
    processes: Processes,
    doors: list[socket.socket],
) -> Outcome:
    loop = asyncio.get_running_loop()
    ended: asyncio.Future[Ending] = loop.create_future()

    def await_ending() -> None:
        while (order := line.receive()) and order.kind != "end":
            loop.call_soon_threadsafe(session.heard, order.kind, order.value)
        ending = from_plain(order.value, Ending) if order else Ending(error="orca was killed")
        # The loop has closed if the run broke first, and that error is the one to show.
        with suppress(RuntimeError):
            loop.call_soon_threadsafe(ended.set_result, ending)

    try:
        session = Session(
            job,
            uplink=uplink,
            busy=processes.busy,
            notify=lambda level, event, fields: line.send("log", [level, event, fields]),
            stop_agent=lambda: line.send("stop"),
            tell=line.send,
        )
        await session.start(listener, doors)
        gc.freeze()
        gc.enable()
        threading.Thread(target=await_ending, daemon=True).start()
        either: list[asyncio.Future[Any]] = [ended, session.broken]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
    finally:
        processes.kill()
    if session.broken.done():
        session.broken.result()
    return await session.finish(ended.result())
