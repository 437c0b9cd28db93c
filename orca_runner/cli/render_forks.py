"""A compare as lines for people, and as the reference's JSON."""

from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from orca_runner.cli.output import document
from orca_runner.cli.render import table

if TYPE_CHECKING:
    from orca_runner.views.comparison import Comparison, Entry, Standing, Survey


def rows(found: Comparison) -> list[dict[str, Any]]:
    """An array, so what concerns the whole compare, or one model, is said in each of its rows."""
    whole = {
        "compareId": found.compare_id,
        "runId": found.run_id,
        "forkPoint": found.fork_point,
        "passesAtForkPoint": found.passes_at_fork_point,
    }
    rates = {rate.model: {"passRate": document(rate)} for rate in found.rates()}
    return [
        document(entry) | whole | ({} if entry.baseline else rates[entry.model]) for entry in found.entries
    ]


def survey_rows(found: Survey) -> list[dict[str, Any]]:
    standings = {standing.model: {"standing": document(standing)} for standing in found.standings}
    return [
        row | ({} if row.get("baseline") else standings[row["model"]])
        for each in found.comparisons
        for row in rows(each)
    ]


def survey(found: Survey) -> Iterator[str]:
    lines: list[tuple[object, ...]] = [
        ("RECORDING", "RECORDED", *(standing.model for standing in found.standings), "COMPARE")
    ]
    notes: Counter[tuple[str, str]] = Counter()
    for each in found.comparisons:
        cells = [f"{r.passed}/{r.graded}" + f" +{r.errors} error" * bool(r.errors) for r in each.rates()]
        lines.append((each.run_id, each.entries[0].verdict, *cells, each.compare_id))
        for entry in each.entries:
            name = "recorded" if entry.baseline else entry.model
            notes.update(
                (name, note) for note in (entry.error, entry.edited_tests and "edited tests") if note
            )
        notes.update(
            [(each.run_id, "the check already passes at the fork point")] * bool(each.passes_at_fork_point)
        )
    yield from table(lines)
    yield ""
    head = ("MODEL", "PASS RATE", "95% INTERVAL", "SOLVED", "PASSED", "ERRORS", "TOKENS IN", "OUT", "COST")
    yield from table([head, *map(_standing, found.standings)])
    if notes:
        yield ""
        yield from table([(name, note + f" ({n} times)" * (n > 1)) for (name, note), n in notes.items()])


def _standing(standing: Standing) -> tuple[object, ...]:
    return (
        standing.model,
        "-" if standing.rate is None else f"{standing.rate:.0%}",
        f"{standing.low:.0%} to {standing.high:.0%}",
        f"{standing.solved} of {standing.recordings}",
        f"{standing.passed} of {standing.graded}",
        standing.errors,
        *_spent(standing),
    )


def _spent(spender: Entry | Standing) -> tuple[str, ...]:
    cost = "-" if spender.cost is None else f"${spender.cost:.4f}"
    return f"{spender.input_tokens:,}", f"{spender.output_tokens:,}", cost


def comparison(found: Comparison) -> Iterator[str]:
    several = any(entry.sample > 1 for entry in found.entries)

    def name(entry: Entry) -> str:
        return f"{entry.model} (recorded)" if entry.baseline else entry.model + f" #{entry.sample}" * several

    head = ("MODEL", "VERDICT", "TURNS", "TOKENS IN", "OUT", "COST", "LINES", "MODEL TIME", "WALL", "RUN")
    yield from table([head, *((name(entry), *_figures(entry)) for entry in found.entries)])
    notes = []
    for entry in found.entries:
        notes += [(name(entry), entry.error)] if entry.error else []
        notes += (
            [(name(entry), f"edited tests: {', '.join(entry.edited_tests)}")] if entry.edited_tests else []
        )
        notes += (
            [(name(entry), f"lost in translation: {', '.join(entry.losses)}")]
            if entry.losses and entry.sample == 1
            else []
        )
    for rate in found.rates() if several else ():
        interval = f"95% interval {rate.low:.0%} to {rate.high:.0%}"
        errors = f"; {rate.errors} errors left out" if rate.errors else ""
        notes.append(
            (
                rate.model,
                f"passed {rate.passed} of {rate.graded} ({interval}){errors}",
            )
        )
    if notes:
        yield ""
        yield from table(notes)
    if found.passes_at_fork_point:
        yield ""
        yield "The check already passes at the fork point."


def _figures(entry: Entry) -> tuple[object, ...]:
    return (
        entry.verdict,
        entry.turns,
        *_spent(entry),
        f"+{entry.insertions} -{entry.deletions}",
        f"{entry.model_ms / 1000:.1f} s",
        f"{entry.wall_ms / 1000:.1f} s",
        entry.fork_run_id or "-",
    )
