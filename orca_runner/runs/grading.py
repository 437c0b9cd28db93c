"""Running the user's check in a sandbox, and what its result and a run's say together."""

import os
import re
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import IO, Literal

from pathspec import GitIgnoreSpec

from orca_runner.errors import UsageError
from orca_runner.runs.caller import Caller
from orca_runner.runs.execute import Stage, staged
from orca_runner.runs.figures import Figures
from orca_runner.runs.live import live_run
from orca_runner.runs.plan import Plan
from orca_runner.runs.scheduler import again_if_lost
from orca_runner.runtimes.base import Runtime
from orca_runner.runtimes.console import Stdio
from orca_runner.sidecar.job import Outcome
from orca_runner.sidecar.strokes import UNANSWERED

DEFAULT_CHECK_TIMEOUT_S = 600
KEPT_OUTPUT_BYTES = 64 << 10
_KILLED_EXIT_CODE = 137
_TEST_FILE = re.compile(
    r"(^|/)(tests?|specs?|__tests__|__snapshots__|testdata)/"
    r"|(^|/)(test_[^/]*|conftest\.py|pytest\.ini|(jest|vitest|playwright)\.config\.\w+)$"
    r"|([._-](test|spec)s?|Tests?)\.\w+$"
)

Verdict = Literal["pass", "fail", "error"]


@dataclass(frozen=True)
class Check:
    """A shell command that passes by exiting 0."""

    command: str
    # Patterns as in .gitignore, for the files that go back to how the run found them.
    protect: Sequence[str] = ()
    timeout_s: float | None = None

    def __post_init__(self) -> None:
        # As from a shell variable that is not set. It would pass whatever the files are.
        if not self.command.strip():
            raise UsageError("the check is empty", 'give a shell command, as in --verify "npm test"')

    @classmethod
    def of(cls, verify: str | None, protect: Sequence[str], timeout_s: float | None) -> Check | None:
        if protect and verify is None:
            raise UsageError("--protect is for a check", "add --verify")
        return None if verify is None else cls(verify, protect, timeout_s)


@dataclass(frozen=True)
class Checked:
    exit_code: int
    timed_out: bool
    # The end of it, not yet redacted.
    output: str


def run_check(caller: Caller, stage: Stage, check: Check, tree: str | None = None) -> Checked:
    """On `tree`, or on the files as the stage's agent left them."""
    with tempfile.TemporaryFile() as output:
        left = stage.check(
            replace(caller, stdio=Stdio(None, output.fileno(), output.fileno())),
            ["/bin/sh", "-c", f"exec 2>&1\n{check.command}"],
            tree=tree,
            protect=check.protect,
            timeout_s=check.timeout_s or DEFAULT_CHECK_TIMEOUT_S,
        )
        return Checked(left.code, left.timed_out, tail(output))


def tail(output: IO[bytes]) -> str:
    output.seek(max(0, os.fstat(output.fileno()).st_size - KEPT_OUTPUT_BYTES))
    return output.read().decode(errors="replace")


def check_tree(caller: Caller, plan: Plan, runtime: Runtime, check: Check, tree: str) -> Checked:
    """On one of a recording's trees, with the dependencies that the recording started with."""

    def attempt() -> Checked:
        with (
            live_run(caller.host, caller.reporter, runtime, None) as live,
            staged(caller, plan, live) as stage,
        ):
            return run_check(caller, stage, check, tree)

    return again_if_lost(caller, attempt)


def fault(outcome: Outcome, live: Figures | None) -> str | None:
    """Why a run says nothing of its model, if so. `live` is None for a replay."""
    if outcome.proof and (halt := outcome.proof.halt):
        return f"the replay stopped at turn {halt.turn}: {halt.reason}"
    if outcome.proof and any(found.detail == UNANSWERED for found in outcome.proof.divergences):
        return UNANSWERED
    if live is None:
        return "the replay did not reach the end" if outcome.proof and outcome.proof.unfinished else None
    if outcome.timed_out or outcome.over_budget:
        return None if live.turns else "the time limit was reached before the model's first answer"
    if not live.calls:
        return "the agent ended without asking the model"
    if live.error:
        return f"the provider failed: {live.error}"
    return (
        "the agent was killed, perhaps for want of memory" if outcome.exit_code == _KILLED_EXIT_CODE else None
    )


def grade(outcome: Outcome, checked: Checked | None) -> tuple[Verdict, str | None]:
    """The verdict on a run with no fault, and a word on it."""
    if (checked.exit_code if checked else outcome.exit_code) == 0:
        return "pass", None
    if outcome.timed_out:
        # A slow provider and a slow model cannot be told apart.
        return "error", "the time limit was reached"
    if outcome.over_budget:
        return "fail", "the cost limit was reached"
    return "fail", "the check did not end in time" if checked and checked.timed_out else None


def edited_tests(paths: Sequence[str], check: Check | None) -> tuple[str, ...]:
    protected = GitIgnoreSpec.from_lines(check.protect if check else ())
    return tuple(path for path in paths if _TEST_FILE.search(path) or protected.match_file(path))
