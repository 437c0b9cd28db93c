"""Turns what `inside.spans` reports into events. The agent could forge it, so it is checked."""

import time
from datetime import UTC, datetime
from typing import Literal

import msgspec

from orca_runner.sidecar.runlog import RunLog
from orca_runner.sidecar.shell_reports import Moment

MOST_SPANS = 100_000


class _Span(msgspec.Struct):
    type: Literal["agent.start", "agent.handoff", "agent.guardrail", "graph.node.start", "graph.node.end"]
    at: Moment
    attrs: dict[str, str | int | bool]


class SpanLog:
    """For the pen's thread."""

    def __init__(self, log: RunLog) -> None:
        self._writer = log.writer
        self._count = 0

    def take(self, lines: list[bytes]) -> None:
        for line in lines[: MOST_SPANS - self._count]:
            try:
                span = msgspec.json.decode(line, type=_Span)
            except msgspec.DecodeError, UnicodeError:
                continue
            self._count += 1
            now = time.monotonic()
            at = min(span.at, now)
            when = datetime.fromtimestamp(max(0, time.time() - (now - at)), UTC).isoformat(
                timespec="milliseconds"
            )
            attrs = {**span.attrs, "ended_at" if span.type == "graph.node.end" else "started_at": when}
            self._writer.append(span.type, "harness", turn=self._writer.turn, attrs=attrs, at=at)
