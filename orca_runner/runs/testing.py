"""`orca test`: many recordings replayed strictly, side by side, each with a verdict of its own."""

import os
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from orca_runner.errors import OrcaError, UsageError
from orca_runner.reporter import Level, Reporter
from orca_runner.runs.bundling import require_whole
from orca_runner.runs.caller import Caller
from orca_runner.runs.ci_reports import append_summary, write_junit
from orca_runner.runs.execute import staged
from orca_runner.runs.grading import Check, run_check, tail
from orca_runner.runs.journal import Journal, journal
from orca_runner.runs.live import live_run
from orca_runner.runs.restage import Restaging, restage, set_up
from orca_runner.runs.results import replayed
from orca_runner.runs.scheduler import again_if_lost, side_by_side
from orca_runner.runs.scoreboard import Row
from orca_runner.runs.using import using
from orca_runner.runs.verdicts import Case, Suite, failure
from orca_runner.runtimes.console import Stdio
from orca_runner.trace.format import MANIFEST
from orca_runner.trace.manifest import epoch_s
from orca_runner.trace.reader import Trace
from orca_runner.views.redaction import Redaction
from orca_runner.workspace.bundles import SUFFIX
from orca_runner.workspace.selection import is_dependency
from orca_runner.workspace.shadow import share_objects

WORKSPACES = ("recorded", "current")
# What a replay has beyond the length of its recording, unless --timeout says otherwise.
GRACE_S = 600
_INTERRUPTED = "interrupted"


@dataclass(frozen=True)
class Trial:
    """The flags that only `test` has."""

    verify: str | None = None
    protect: Sequence[str] = ()
    workspace: str | None = None
    update: bool = False
    jobs: int | None = None
    junit: str | os.PathLike[str] | None = None
    summary: bool = False
    trust: bool = False
    # Whether to take the passes of the same command's last run.
    resume: bool = False


def run_tests(
    caller: Caller, paths: Sequence[str | os.PathLike[str]], trial: Trial, restaging: Restaging
) -> Suite:
    if trial.workspace not in (None, *WORKSPACES):
        raise UsageError(f"there is no workspace {trial.workspace!r}", f"use {' or '.join(WORKSPACES)}")
    if trial.update and trial.workspace == "recorded":
        raise UsageError("--update records today's checkout", "leave --workspace out")
    if trial.resume and (trial.update or trial.workspace == "current"):
        raise UsageError("--resume cannot know that the checkout is as it was", "leave it out")
    if trial.jobs is not None and trial.jobs < 1:
        raise UsageError("--jobs counts from 1", "give a number of 1 or more")
    if trial.update:
        trial = replace(trial, workspace="current")
    began, names = time.monotonic(), list(dict.fromkeys(recordings_at(caller, paths)))
    tester = _Tester(replace(caller, stdio=Stdio()), trial, restaging)
    terms = (
        names,
        trial.verify,
        trial.protect,
        trial.workspace or "recorded",
        replace(restaging, runtime=None),
    )
    with (
        journal(caller, terms, trial.resume) as kept,
        side_by_side(caller, trial.jobs, restaging.runtime) as scheduler,
    ):
        futures = [scheduler.start(tester.case, name, scheduler.board.row(name), kept) for name in names]
    cases = [future.result() for future in futures]
    if trial.update:
        from orca_runner.runs.updating import update

        # One at a time and on this thread, as each spends money and may have a question for the user.
        cases = [
            update(caller, case, restaging, tester.judge, trust=trial.trust)
            if case.verdict == "fail" and not caller.interrupts.fired
            else case
            for case in cases
        ]
    suite = Suite.of(cases, trial.workspace or "recorded", time.monotonic() - began)
    if trial.junit:
        write_junit(suite, caller.cwd / trial.junit)
    if trial.summary and (summary := caller.host.env.get("GITHUB_STEP_SUMMARY")):
        append_summary(suite, Path(summary))
    return suite


def recordings_at(caller: Caller, paths: Sequence[str | os.PathLike[str]]) -> Iterator[str]:
    for given in paths or ["."]:
        folder = caller.cwd / given
        if given == "last" or not folder.is_dir() or (folder / MANIFEST).exists():
            yield os.path.normpath(given)
            continue
        found = []
        for parent, folders, files, fd in os.fwalk(folder.resolve()):
            folders[:] = [
                name
                for name in folders
                if not name.startswith(".") and not is_dependency(fd, os.fsencode(name))
            ]
            place = Path(given, Path(parent).relative_to(folder.resolve()))
            found += [str(place / name) for name in files if name.endswith(SUFFIX)]
        if not found:
            raise UsageError(f"there is no bundle in {folder}", "make one with `orca export -o NAME.orca`")
        yield from sorted(found)


class _Lacks(Reporter):
    """Notes what this machine lacks for a replay. That is often why it fails, and a report has no log."""

    def __init__(self, reporter: Reporter) -> None:
        self._reporter = reporter
        self.lines: list[str] = []

    def log(self, level: Level, event: str, /, **fields: object) -> None:
        if event in ("replay.environment", "replay.withheld"):
            facts = (str(value) if key == "hint" else f"{value} is {key}" for key, value in fields.items())
            self.lines.append(f"note: {'; '.join(facts)}")
        self._reporter.log(level, event, **fields)


class _Tester:
    def __init__(self, caller: Caller, trial: Trial, restaging: Restaging) -> None:
        self._caller, self._trial, self._restaging = caller, trial, restaging
        self._check = Check.of(trial.verify, trial.protect, restaging.timeout)

    def case(self, name: str, row: Row, kept: Journal) -> Case:
        # A bundle that has been replaced is another case.
        try:
            trace = Trace.open(self._caller.finder.resolve(name))
            key = f"{name} {trace.run_id} {trace.manifest.get('integrity')}"
        except OrcaError, OSError:
            key = name
        if not (case := kept.get(key, Case)):
            row.set("replaying")
            case = self.judge(name, replace(self._caller, reporter=row))
            if case.verdict == "pass":
                kept.note(key, case)
        row.set(case.verdict)
        return case

    def judge(self, name: str, caller: Caller) -> Case:
        """One recording's fault is its own."""
        began, case = time.monotonic(), Case(name, "error", _INTERRUPTED)
        caller = replace(caller, reporter=(heard := _Lacks(caller.reporter)))
        try:
            if not caller.interrupts.fired:
                with using(caller.finder, name, caller.host) as trace:
                    case = replace(case, run_id=trace.run_id)
                    case = again_if_lost(caller, partial(self._replayed, caller, trace, case))
        except (OrcaError, OSError) as error:
            case = replace(case, message=str(error))
        if case.message:
            case = replace(case, message="\n".join([case.message, *heard.lines]))
        if caller.interrupts.fired and case.verdict != "pass":
            case = Case(name, "error", _INTERRUPTED, run_id=case.run_id)
        return replace(case, seconds=round(time.monotonic() - began, 3))

    def _replayed(self, caller: Caller, trace: Trace, case: Case) -> Case:
        if trace.integrity() != "verified":
            require_whole(trace)
        plan, runtime = restage(caller, trace, self._restaging, install=self._trial.workspace != "current")
        created, ended = (epoch_s(trace.manifest.get(key)) or 0 for key in ("created_at", "ended_at"))
        plan = replace(plan, strict=True, timeout_s=plan.timeout_s or max(ended - created, 0) + GRACE_S)
        with ExitStack() as stack:
            printed = stack.enter_context(tempfile.TemporaryFile())
            caller = replace(caller, stdio=Stdio(None, printed.fileno(), printed.fileno()))
            live = stack.enter_context(live_run(caller.host, caller.reporter, runtime, None))
            if self._trial.workspace == "current":
                from orca_runner.runs.current import on_current

                (source := live.scratch / "current").mkdir()
                plan = set_up(caller, on_current(caller, trace, plan, source), runtime, self._restaging)
            share_objects(plan.source, live.run_dir)
            stage = stack.enter_context(staged(caller, plan, live))
            outcome = stage.run(last=self._check is None)
            case = replace(case, replay=replayed(trace.run_id, plan.egress, runtime.name, outcome))
            why, output = failure(outcome, trace.manifest.get("exit_code")), ""
            if why:
                output = tail(printed)
            elif (check := self._check) and not caller.interrupts.fired:
                checked = run_check(caller, stage, check)
                case = replace(case, verify_exit_code=checked.exit_code)
                if checked.exit_code:
                    ending = "did not end in time" if checked.timed_out else f"exited {checked.exit_code}"
                    why, output = f"the check {ending}", checked.output
            elif check:
                why = _INTERRUPTED
        if not why:
            return replace(case, verdict="pass", message=None)
        censor = Redaction([trace.dir], caller.root, caller.host, plan.secrets).text
        return replace(case, verdict="fail", message=why, output=censor(output) or None)
