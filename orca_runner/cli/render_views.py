"""The views as lines for people. `Output.result` makes each line safe to print."""

import json
import shutil
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

from orca_runner.cli.render import changes, table

if TYPE_CHECKING:
    from orca_runner.runs.bisect import Bisected
    from orca_runner.views.blame import Blame
    from orca_runner.views.content import Detail
    from orca_runner.views.costs import Usage
    from orca_runner.views.graph import Graph
    from orca_runner.views.parting import Difference, Parting
    from orca_runner.views.prompt import Prompt
    from orca_runner.views.rows import Row
    from orca_runner.views.timeline import Timeline

_LABEL_CHARS = 32
_MOST_FILES = 20
_OUTPUT_LINES = 15


def timeline(run: Timeline) -> Iterator[str]:
    from orca_runner.views.log import counted
    from orca_runner.views.rows import duration

    ending = "no exit code" if run.exit_code is None else f"exit {run.exit_code}"
    sizes = counted(run.turns, "turn"), counted(run.event_count, "event"), duration(run.duration_ms)
    yield "  ".join([run.run_id, run.adapter, ending, *sizes, run.integrity])
    if run.parent_run and run.fork_point is None:
        yield f"replay of {run.parent_run}"
    elif run.parent_run:
        yield f"fork of {run.parent_run} from event {run.fork_point}" + f" to {run.fork_model}" * bool(
            run.fork_model
        )
    if run.concerns:
        yield ""
        yield "Looks wrong:"
        yield from _indented(
            table([(c.kind, c.text if c.seq is None else f"{c.text} (event {c.seq})") for c in run.concerns])
        )
    yield ""
    rows = [(r.seq, r.turn, r.kind, "!" * r.failed, r.label[:_LABEL_CHARS], _told(r)) for r in run.events]
    yield from (
        _fitted(table([("SEQ", "TURN", "KIND", "", "WHAT", ""), *rows])) if rows else ["no event matches"]
    )
    if run.folded:
        yield f"and {counted(run.folded, 'event')} of the agent's housekeeping, which --all shows"
    yield ""
    yield _usage(run.usage)


def detail(event: Detail) -> Iterator[str]:
    row, raw = event.row, event.event
    yield f"event {row.seq} of {event.run_id}  turn {row.turn}  {raw['type']}  {raw['ts']}"
    attrs = {
        name: value for name, value in raw.get("attrs", {}).items() if name not in ("input", "body_edits")
    }
    attrs |= {"caused by": raw["causes"]} if raw.get("causes") else {}
    yield from _indented(
        table(
            [(name, value if isinstance(value, str) else json.dumps(value)) for name, value in attrs.items()]
        )
    )
    for part in event.parts:
        yield ""
        yield f"{part.form}, {part.title}:" if part.form in ("recorded", "now") else f"{part.title}:"
        yield from _indented(_lines(part.text))


def graph(found: Graph) -> Iterator[str]:
    from orca_runner.views.log import clipped

    names = {
        node.seq: clipped(f"{node.row.kind} {node.row.label} {node.row.detail}", 40) for node in found.nodes
    }
    for kind, heading in (
        ("recorded", "Recorded edges"),
        ("inferred", "Inferred edges, which are never stored"),
    ):
        rows = [
            (e.from_, names[e.from_], "->", e.to, names[e.to], e.rule) for e in found.edges if e.kind == kind
        ]
        yield from [""] * (kind == "inferred")
        yield f"{heading}:" if rows else f"{heading}: none"
        yield from _indented(table(rows))


def blame(found: Blame) -> Iterator[str]:
    if not found.changes:
        yield f"no snapshot of {found.run_id} shows a change to {found.path}"
        return
    rows: list[Sequence[object]] = [("TURN", "SEQ", "CHANGE", "CALL", "")]
    for change in found.changes:
        path = f"{change.old_path} -> {change.path}" if change.old_path else change.path
        start = [change.turn, change.seq, f"{change.status} {path} +{change.insertions} -{change.deletions}"]
        for call in change.calls:
            doubt = (
                ""
                if len(change.calls) == 1
                else "  (names the path)"
                if call.names_path
                else "  (also at work)"
            )
            rows.append([*start, call.seq, f"{call.name} {call.detail}{doubt}"])
            start = ["", "", ""]
        if not change.calls:
            rows.append([*start, "-", "no tool call was at work"])
    yield from table(rows)


def bisected(found: Bisected) -> Iterator[str]:
    if found.result == "passes_at_end":
        yield "The check passes on the run's first and final files, so no turn left it broken."
    elif found.result == "fails_from_start":
        yield "The check fails from the start, so no turn broke it."
    else:
        culprit = f"Turn {found.turn}" if found.turn else "The agent's start-up, before any reply,"
        yield f"{culprit} broke the check (snapshot at event {found.seq}; {found.checks} checks)."
    if found.timed_out:
        yield "It failed by not ending in time. --timeout gives it longer."
    if found.unsettled:
        yield "A tool was still at work then, so an earlier turn may have started this change."
    sections = {
        "The model said:": list(_lines(found.said)) if found.said else [],
        "It called:": list(found.calls),
        "The files changed:": list(_lines(found.patch)) if found.patch else [],
        "The check printed:": list(_lines(found.verify_output))[-_OUTPUT_LINES:]
        if found.verify_output
        else [],
    }
    for title, lines in sections.items():
        yield from ("", title, *_indented(lines)) if lines else ()
    if found.fork_from is not None:
        yield from ("", f"To have that turn answered anew: orca fork {found.run_id} --from {found.fork_from}")


def parting(found: Parting) -> Iterator[str]:
    yield f"A is {found.run_a}, B is {found.run_b}"
    for difference in found.setup:
        yield from _difference(f"Set-up, from turn {difference.turn}", difference)
    if found.conversation:
        yield from _difference(
            f"The conversations part in turn {found.conversation.turn}", found.conversation
        )
    elif not any(reason.startswith("conversation") for reason in found.skipped):
        yield from ("", "The conversations are the same.")
    if files := found.files:
        yield ""
        when = f"after turn {files.turn}" if files.turn else "at the start"
        yield f"The files part {when}. From A's to B's:"
        yield from _indented(changes(files.changes, _MOST_FILES))
        if files.at_end != files.changes:
            yield "At the end:" if files.at_end else "At the end they are the same."
            yield from _indented(changes(files.at_end, _MOST_FILES))
    elif not any(reason.startswith("files") for reason in found.skipped):
        yield from ("", "The files are the same.")
    yield from [""] * bool(found.skipped or found.normalised)
    yield from (f"Not compared, {reason}" for reason in found.skipped)
    if found.normalised:
        yield f"Left out as volatile: {', '.join(sorted(found.normalised))}"


def prompt(sent: Prompt) -> Iterator[str]:
    yield f"# System prompt, for {sent.model}"
    yield from ("", *_lines(sent.system or "(none)"))
    for tool in sent.tools:
        yield from ("", f"# Tool: {tool.name}")
        for text in (tool.description, tool.schema and json.dumps(tool.schema, indent=2, ensure_ascii=False)):
            yield from ("", *_lines(text)) if text else ()


def _difference(heading: str, difference: Difference) -> Iterator[str]:
    yield from ("", f"{heading}: {difference.reason}", f"  in {difference.where}")
    sides = (("A", difference.seq_a, difference.a), ("B", difference.seq_b, difference.b))
    yield from _indented(
        table([(name, "" if seq is None else f"event {seq}", text) for name, seq, text in sides])
    )


def _usage(usage: Usage) -> str:
    from orca_runner.views.rows import dollars

    counts = {
        "in": usage.input,
        "cached": usage.cache_read,
        "to cache": usage.cache_write,
        "out": usage.output,
    }
    tokens = ", ".join(f"{n:,} {word}" for word, n in counts.items() if n) or "none"
    cost = "" if usage.cost is None else f"  cost: {dollars(usage.cost)}"
    cost += "" if usage.live_cost is None else f", of which {dollars(usage.live_cost)} after the fork point"
    unpriced = f"  (no price is known for {', '.join(usage.unpriced)})" if usage.unpriced else ""
    return f"tokens: {tokens}{cost}{unpriced}"


def _told(row: Row) -> str:
    return f"{row.detail}  ({row.meta})" if row.meta else row.detail


def _fitted(lines: Iterable[str]) -> Iterator[str]:
    """On a terminal, each on one row."""
    width = shutil.get_terminal_size().columns if sys.stdout.isatty() else sys.maxsize
    return (line if len(line) <= width else f"{line[: width - 3]}..." for line in lines)


def _lines(text: str) -> Iterator[str]:
    return (line.expandtabs() for line in text.rstrip("\n").split("\n"))


def _indented(lines: Iterable[str]) -> Iterator[str]:
    return (f"  {line}" if line else "" for line in lines)
