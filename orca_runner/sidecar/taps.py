"""What the sidecar hears from inside the sandbox itself: shells, MCP and agent frameworks."""

import asyncio
import os
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from orca_runner.inside import MCP_STAND_IN, SHELL_PIPE, SPAN_PIPE
from orca_runner.sidecar.exchange import Exchange
from orca_runner.sidecar.job import Job, Notify
from orca_runner.sidecar.pipeline import Scribe
from orca_runner.sidecar.runlog import RunLog
from orca_runner.sidecar.shell_log import ShellLog
from orca_runner.sidecar.shell_reports import DECODER, End, Start, Trouble
from orca_runner.sidecar.spans import SpanLog
from orca_runner.sidecar.trees import Snapshot
from orca_runner.sidecar.worker import Worker

if TYPE_CHECKING:
    from orca_runner.sidecar.mcp_session import McpHub
    from orca_runner.sidecar.mcp_stdio import StdioServers
    from orca_runner.sidecar.replaying import Replaying

_LONGEST_LINE = 4 << 20


class Taps:
    """Stands in front of the run's scribe, to keep its events in order with the exchanges."""

    def __init__(
        self, job: Job, log: RunLog, pen: Worker, scribe: Scribe, replay: Replaying | None, notify: Notify
    ) -> None:
        self._job, self._log, self._pen, self._scribe = job, log, pen, scribe
        self._replay, self._notify = replay, notify
        self._pipes: list[_Pipe] = []
        self._stdio: StdioServers | None = None
        keeps = replay is None or job.fork is not None
        self._shells = ShellLog(log, folds=job.harness) if keeps else None
        self._spans = SpanLog(log) if keeps else None
        self._proof = None
        if replay:
            from orca_runner.sidecar.shell_proof import ShellProof

            self._proof = ShellProof(replay.recording, replay.report, log.writer.redact)

    async def start(self) -> None:
        """The agent may be at work already."""
        if (folder := self._job.taps_dir) is None:
            return
        for name, take in ((SHELL_PIPE, self._on_shells), (SPAN_PIPE, self._on_spans)):
            if (folder / name).exists():
                self._pipes.append(_Pipe(folder / name, take))
        if (folder / Path(MCP_STAND_IN).name).exists():
            from orca_runner.sidecar import mcp_stdio

            self._stdio = mcp_stdio.StdioServers(self.mcp)
            await self._stdio.start(folder)

    @cached_property
    def mcp(self) -> McpHub:
        from orca_runner.sidecar.mcp_session import McpHub

        return McpHub(self._log, self._pen, self._replay, self._on_tape, self._notify)

    async def finish(self) -> None:
        """The agent is dead."""
        for pipe in self._pipes:
            pipe.close()
        if self._stdio:
            await self._stdio.stop()
        await self._pen.run(self._conclude)

    def arrived(self, exchange: Exchange) -> Callable[[Snapshot], object]:
        for pipe in self._pipes:
            pipe.read()
        if self._shells and exchange.call.dialect:
            self._pen.submit(self._shells.asking, exchange.call.arrived)
        return self._scribe.arrived(exchange)

    def ended(self, exchange: Exchange) -> asyncio.Future[None]:
        written = self._scribe.ended(exchange)
        if self._shells and exchange.call.dialect:
            self._pen.submit(self._shells.answered, exchange.call.arrived)
        return written

    def _on_tape(self) -> bool:
        replay = self._replay
        return replay is not None and not (replay.forking and replay.forking.live)

    def _on_spans(self, lines: list[bytes]) -> None:
        if self._spans:
            self._pen.submit(self._spans.take, lines)

    def _on_shells(self, lines: list[bytes]) -> None:
        reports: list[Start | End] = []
        for line in lines:
            with suppress(msgspec.DecodeError, UnicodeError):
                report = DECODER.decode(line)
                if isinstance(report, Trouble):
                    self._on_trouble(report.reason[:200])
                else:
                    reports.append(report)
        self._pen.submit(self._write_shells, reports, self._on_tape())

    def _write_shells(self, reports: list[Start | End], on_tape: bool) -> None:
        if self._shells:
            self._shells.take(reports)
        if self._proof and on_tape:
            for report in reports:
                self._proof.take(report, self._log.turn)

    def _on_trouble(self, reason: str) -> None:
        hint = "the run goes on without shell events; --no-shell silences this"
        self._notify("warn", "shell.ineffective", {"reason": reason, "hint": hint})
        self._pen.submit(self._log.remark, "note", {"rule": "shell_ineffective", "reason": reason})

    def _conclude(self) -> None:
        if self._shells:
            self._shells.finish()
        if self._proof and self._proof.compared:
            counts = {"compared": self._proof.compared, "differing": self._proof.differing}
            self._log.remark("note", {"rule": "shells_compared", **counts})


class _Pipe:
    """Hands on the whole lines that come through a named pipe."""

    def __init__(self, path: Path, take: Callable[[list[bytes]], None]) -> None:
        # Open for writing too, so that it never reads as ended.
        self._fd = os.open(path, os.O_RDWR | os.O_NONBLOCK)
        self._take, self._rest = take, b""
        asyncio.get_running_loop().add_reader(self._fd, self.read)

    def read(self) -> None:
        with suppress(BlockingIOError):
            *lines, rest = (self._rest + os.read(self._fd, 1 << 20)).split(b"\n")
            self._rest = rest if len(rest) < _LONGEST_LINE else b""
            if lines:
                self._take(lines)

    def close(self) -> None:
        self.read()
        asyncio.get_running_loop().remove_reader(self._fd)
        os.close(self._fd)
