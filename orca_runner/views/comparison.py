"""What a compare found, and its file in `.orca/compares`."""

import json
import math
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from msgspec import ValidationError

from orca_runner.errors import TraceError
from orca_runner.files import private_dir, write_atomic
from orca_runner.plain import from_plain, to_plain
from orca_runner.trace.disk import read_json
from orca_runner.trace.format import UPGRADE

_VERSION = 1
_Z_95 = 1.96


@dataclass(frozen=True, kw_only=True)
class Entry:
    """One fork, or the recording itself. Figures are of the part after the fork point."""

    model: str
    # `error` is a fault of the provider or the sandbox, and says nothing of the model.
    verdict: Literal["pass", "fail", "error"]
    baseline: bool | None = None
    sample: int = 1
    fork_run_id: str | None = None
    error: str | None = None
    exit_code: int | None = field(default=None, metadata={"nullable": True})
    verify_exit_code: int | None = None
    # The end of what the check printed, redacted.
    verify_output: str | None = None
    divergences: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    # In dollars. None is unknown.
    cost: float | None = field(default=None, metadata={"nullable": True})
    turns: int = 0
    insertions: int = 0
    deletions: int = 0
    model_ms: int = 0
    wall_ms: int = 0
    edited_tests: tuple[str, ...] = ()
    # What translation could not carry, by rule.
    losses: tuple[str, ...] = ()


@dataclass(frozen=True)
class Rate:
    """How often a model passed. Errors are left out of `graded`."""

    model: str
    passed: int
    graded: int
    errors: int
    # Wilson's 95% interval.
    low: float
    high: float


@dataclass(frozen=True, kw_only=True)
class Comparison:
    compare_id: str
    created_at: str
    run_id: str
    fork_point: int
    # The files at the fork point, from which each entry's changes count.
    fork_tree: str
    verify: str | None
    passes_at_fork_point: bool | None
    # The command that makes this compare again.
    command: str
    entries: tuple[Entry, ...]
    interrupted: bool = False

    def rates(self) -> list[Rate]:
        forks = [entry for entry in self.entries if not entry.baseline]
        models = dict.fromkeys(entry.model for entry in forks)
        return [_rate(model, [fork.verdict for fork in forks if fork.model == model]) for model in models]

    def save(self, root: Path) -> None:
        path = private_dir(root / ".orca/compares") / f"{self.compare_id}.json"
        write_atomic(path, json.dumps({"version": _VERSION, **to_plain(self)}, indent=2).encode())


@dataclass(frozen=True)
class Standing:
    """One model over several recordings."""

    model: str
    # Those on which it has a verdict, and those on which it passed at least once.
    recordings: int
    solved: int
    passed: int
    graded: int
    errors: int
    # The mean of the recordings' pass rates, so that errors shift no weight between them. None without any.
    rate: float | None = field(metadata={"nullable": True})
    # Wilson's 95% interval, with a recording as one trial: its samples are not independent.
    low: float
    high: float
    input_tokens: int
    output_tokens: int
    # None if that of any fork which was answered is unknown.
    cost: float | None = field(metadata={"nullable": True})
    model_ms: int


@dataclass(frozen=True)
class Survey:
    """A compare of several recordings."""

    comparisons: tuple[Comparison, ...]
    standings: tuple[Standing, ...]

    @classmethod
    def of(cls, comparisons: Sequence[Comparison]) -> Survey:
        models = dict.fromkeys(rate.model for found in comparisons for rate in found.rates())
        return cls(tuple(comparisons), tuple(_standing(model, comparisons) for model in models))


def _standing(model: str, comparisons: Sequence[Comparison]) -> Standing:
    rates = [rate for found in comparisons for rate in found.rates() if rate.model == model]
    shares = [rate.passed / rate.graded for rate in rates if rate.graded]
    forks = [e for found in comparisons for e in found.entries if e.model == model and not e.baseline]
    costs = [fork.cost for fork in forks if fork.turns]
    low, high = _interval(sum(shares), len(shares))
    return Standing(
        model=model,
        recordings=len(shares),
        solved=sum(share > 0 for share in shares),
        passed=sum(rate.passed for rate in rates),
        graded=sum(rate.graded for rate in rates),
        errors=sum(rate.errors for rate in rates),
        rate=sum(shares) / len(shares) if shares else None,
        low=low,
        high=high,
        input_tokens=sum(fork.input_tokens for fork in forks),
        output_tokens=sum(fork.output_tokens for fork in forks),
        cost=None if None in costs or not costs else sum(filter(None, costs)),
        model_ms=sum(fork.model_ms for fork in forks),
    )


def load_comparison(root: Path, compare_id: str) -> Comparison:
    """By its id, or the start of that."""
    folder = root / ".orca/compares"
    kept = sorted(folder.glob("cmp_*.json"), key=os.path.getmtime, reverse=True)
    found = [path for path in kept if path.stem.startswith(compare_id)]
    if len(found) != 1 or not isinstance(document := read_json(path := found[0]), dict):
        newest = ", ".join(path.stem for path in (found or kept)[:5])
        hint = f"name one of {newest}" if newest else "make one with `orca compare`"
        raise TraceError(f"there is no {'one ' * bool(found)}compare {compare_id!r} in {folder}", hint)
    if document.get("version") != _VERSION:
        raise TraceError(f"{compare_id} was made by a newer orca", UPGRADE)
    try:
        return from_plain(document, Comparison)
    except ValidationError as error:
        raise TraceError(f"{path} is damaged: {error}", "run the compare again") from None


def _rate(model: str, verdicts: list[str]) -> Rate:
    passed, errors = verdicts.count("pass"), verdicts.count("error")
    graded = len(verdicts) - errors
    return Rate(model, passed, graded, errors, *_interval(passed, graded))


def _interval(passed: float, trials: int) -> tuple[float, float]:
    if not trials:
        return 0.0, 1.0
    centre = passed + _Z_95**2 / 2
    spread = _Z_95 * math.sqrt(passed * (trials - passed) / trials + _Z_95**2 / 4)
    low, high = ((centre + sign * spread) / (trials + _Z_95**2) for sign in (-1, 1))
    return max(0.0, low), min(1.0, high)
