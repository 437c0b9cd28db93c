"""Each event in one line."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import Any

from orca_runner.errors import TraceError
from orca_runner.trace.event import Event
from orca_runner.views.log import Log, call_input, clipped, command, count, counted, words

_DETAIL_CHARS = 200
_KINDS = {"fs.snapshot": "SNAP", "fs.change": "FILE", "divergence": "DIVERGE", "checkpoint": "CKPT"}
# For each type: the attrs that make its label, and those that make its detail.
_WORDING = {
    "run.start": ("start", "{adapter}", "on {runtime}", "egress {egress}"),
    "run.end": ("end", "exit {exit_code}", "{error}"),
    "model.response": ("response", "{stop_reason}", "{error}"),
    "fs.change": ("{status}", "{old_path} ->", "{path}", "+{insertions}", "-{deletions}"),
    "net.request": ("request", "{method}", "{host}", "{path}", "{reason}"),
    "net.response": ("response", "{host}", "status {status}", "{bytes} bytes", "{error}"),
    "mcp.request": ("{server}", "{kind}", "{method}", "{name}"),
    "mcp.response": ("{server}", "{kind}", "{method}"),
    "route.decision": ("route", "{model}", "{reason}"),
    "fork": ("fork", "of {parent_run}", "from {fork_point}", "to {model}"),
    "divergence": ("{level}", "{detail}"),
    "error": ("error", "{kind}", "{reason}", "{suite}"),
}
# The arguments that say most about a call.
_TELLING = ("file_path", "filePath", "path", "pattern", "url", "query", "description")


@dataclass(frozen=True)
class Row:
    seq: int
    turn: int
    kind: str
    label: str
    detail: str
    meta: str
    failed: bool


def kind_of(event_type: str) -> str:
    return _KINDS.get(event_type) or event_type.partition(".")[0].upper()


def row(log: Log, event: Event, cost: float | None = None) -> Row:
    label, detail = _wording(log, event)
    attrs = event.attrs
    marks = [mark for mark in ("initial", "final", "unsettled") if attrs.get(mark) is True]
    marks += ["failed"] if attrs.get("is_error") else []
    if event.type == "model.response":
        if (stop := words(event.attrs.get("stop_reason"))) not in ("tool_use", "end_turn", "", detail):
            marks.append(clipped(stop, 40))
        counts = {"input": "in", "cache_read": "cached", "cache_write": "to cache", "output": "out"}
        marks += [f"{n:,} {word}" for name, word in counts.items() if (n := count(event, f"{name}_tokens"))]
        marks += [] if cost is None else [dollars(cost)]
    if (duration_ms := count(event, "duration_ms")) is not None:
        marks.append(duration(duration_ms))
    kind = "NET" if is_refusal(event) else kind_of(event.type)
    label, detail = clipped(log.relative(label), _DETAIL_CHARS), clipped(log.relative(detail), _DETAIL_CHARS)
    return Row(event.seq, event.turn, kind, label, detail, ", ".join(marks), has_failed(event))


def is_refusal(event: Event) -> bool:
    return event.type == "note" and event.attrs.get("rule") == "refused"


def has_failed(event: Event) -> bool:
    attrs = event.attrs
    if event.type in ("error", "divergence") or is_refusal(event):
        return True
    if event.type in ("shell.result", "run.end") and (attrs.get("exit_code") or attrs.get("signal")):
        return True
    is_response = event.type.endswith(".response")
    return bool(attrs.get("is_error") or attrs.get("error")) or (
        is_response and (count(event, "status") or 0) >= 400
    )


def dollars(cost: float) -> str:
    return f"${cost:,.2f}" if cost >= 1 else f"${cost:.4f}"


def duration(ms: int) -> str:
    if ms < 60_000:
        return f"{ms} ms" if ms < 1000 else f"{ms / 1000:.1f} s"
    return f"{ms // 60_000} min {ms // 1000 % 60} s"


def call_summary(call: Event) -> str:
    given = call_input(call)
    telling = [words(given[name]) for name in _TELLING if name in given] if isinstance(given, dict) else []
    return _first_line(command(call) or "  ".join(telling[:2]) or words(given))


def _wording(log: Log, event: Event) -> tuple[str, str]:
    attrs = event.attrs
    family, _, rest = event.type.partition(".")
    match event.type:
        case "model.request":
            sizes = (counted(n, noun) for noun in ("message", "tool") if (n := count(event, f"{noun}s")))
            return rest, ", ".join([log.model(event), *sizes])
        case "model.response" if not has_failed(event) and (said := log.opening(event, 400).strip()):
            return rest, clipped(" ".join(log.relative(said[:400]).split()), 80)
        case "tool.call":
            return words(attrs.get("name", rest)), call_summary(event)
        case "tool.result":
            # A blob is not opened for the sake of one line.
            start = " ".join(event.payload[:400].split()) if isinstance(event.payload, str) else ""
            size = count(event, "bytes")
            returned = f"returned {counted(size, 'character')}" if size is not None else "returned"
            return words(
                attrs.get("name", rest)
            ), f"returned: {clipped(log.relative(start), 80)}" if start else returned
        case "shell.exec":
            return "exec", _first_line(command(event))
        case "shell.result":
            asked = log.question(event)
            ending = _fill(["exit {exit_code}", "signal {signal}"], attrs)
            script = _first_line(command(asked)) if asked else ""
            complaint = _complaint(log, event) if has_failed(event) else ""
            return ending or rest, f"{clipped(script, 30)}  stderr: {complaint}" if complaint else script
        case "fs.snapshot":
            return "snapshot", words(attrs.get("tree"))[:12]
        case "note" if is_refusal(event):
            return "refused", _fill(["{target}", "{reason}"], attrs)
        case known if known in _WORDING:
            label, *parts = _WORDING[known]
            if detail := _fill(parts, attrs):
                return _fill([label], attrs) or rest or family, detail
    pairs = (f"{name}={words(value)}" for name, value in attrs.items() if name != "rule")
    return words(attrs.get("rule", rest or family)), " ".join(pairs)


def _complaint(log: Log, result: Event) -> str:
    """The start of a command's stderr, on one line."""
    with suppress(TraceError):
        match log.trace.payload(result):
            case {"stderr": str(text)}:
                return " ".join(text[:400].split())
    return ""


def _fill(templates: Iterable[str], attrs: Mapping[str, Any]) -> str:
    """The templates whose attr the event has."""
    filled = [
        before + words(value) + after
        for before, name, after in map(_split, templates)
        if (value := attrs.get(name)) is not None or not name
    ]
    return "  ".join(filled)


@cache
def _split(template: str) -> tuple[str, str, str]:
    before, _, rest = template.partition("{")
    name, _, after = rest.partition("}")
    return before, name, after


def _first_line(text: str) -> str:
    first, _, rest = text.strip().partition("\n")
    line = first.rstrip().replace("\t", " ")
    return f"{line} ..." if rest else line
