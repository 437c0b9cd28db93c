"""What `orca test` comes to. The fields, in camel case, are the keys of `--json`."""

from collections.abc import Sequence
from dataclasses import dataclass

from orca_runner.runs.grading import Verdict
from orca_runner.runs.results import Replayed
from orca_runner.sidecar.job import Divergence, Halt, Outcome

_MOST_DIVERGENCES = 10


@dataclass(frozen=True)
class Case:
    name: str
    verdict: Verdict
    # Why it did not pass. The first line can stand alone.
    message: str | None = None
    run_id: str | None = None
    seconds: float = 0
    replay: Replayed | None = None
    verify_exit_code: int | None = None
    # The end of what the agent or the check printed, redacted. Only for a failure.
    output: str | None = None
    # Whether `--update` has replaced the bundle.
    updated: bool = False


@dataclass(frozen=True)
class Suite:
    ok: bool
    passed: int
    failed: int
    errors: int
    workspace: str
    seconds: float
    cases: tuple[Case, ...]

    @property
    def tally(self) -> str:
        return f"{self.passed} passed, {self.failed} failed, {self.errors} could not run"

    @classmethod
    def of(cls, cases: Sequence[Case], workspace: str, seconds: float) -> Suite:
        verdicts: list[str] = [case.verdict for case in cases]
        passed, failed, errors = map(verdicts.count, ("pass", "fail", "error"))
        return cls(passed == len(cases), passed, failed, errors, workspace, round(seconds, 3), tuple(cases))


def failure(outcome: Outcome, recorded_exit: int | None) -> str | None:
    """How a strict replay differed from its recording, the earliest cause first. None if it did not."""
    proof = outcome.proof
    assert proof is not None
    lines = [_told(one.detail, one) for one in proof.divergences[:_MOST_DIVERGENCES]]
    if halt := proof.halt:
        lines.append(_told(f"the replay stopped at turn {halt.turn}: {halt.reason}", halt))
    elif outcome.timed_out:
        lines.insert(0, "the time limit was reached")
    elif proof.unfinished:
        # That the files then differ at the end only follows from this.
        lines.insert(0, f"the agent ended with {proof.unused} of {proof.exchanges} recorded requests unasked")
    if proof.placeholders:
        lines.insert(0, f"the value of {proof.placeholders[0]} is only in the vault of whoever recorded it")
    if not lines and outcome.exit_code != recorded_exit:
        lines.append(f"the agent exited {outcome.exit_code}, and in the recording {recorded_exit}")
    # A change to the system prompt is met again in each request.
    return "\n".join(dict.fromkeys(lines)) or None


def _told(what: str, found: Divergence | Halt) -> str:
    if not found.where:
        return what
    return f"{what}, first difference: {found.where}\n  recorded: {found.recorded}\n  now:      {found.live}"
