"""The rows of one recording's compare: each fork made and graded, and the recording graded alike."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from orca_runner.agents.route import Destination
from orca_runner.errors import OrcaError
from orca_runner.replay.trees import volatile_rule
from orca_runner.routing.price_cache import cached_price
from orca_runner.runs.caller import Caller
from orca_runner.runs.cursor import find_cursor
from orca_runner.runs.execute import Stage, staged
from orca_runner.runs.figures import Figures, figures, live_figures, live_ms, span_ms
from orca_runner.runs.fork import Going, forked, routed
from orca_runner.runs.grading import Check, Checked, check_tree, edited_tests, fault, grade, run_check
from orca_runner.runs.journal import Journal
from orca_runner.runs.live import live_run
from orca_runner.runs.plan import Plan
from orca_runner.runs.restage import Restaging, restage
from orca_runner.runs.scheduler import again_if_lost
from orca_runner.runs.scoreboard import Row
from orca_runner.runs.typed import check_keyboard
from orca_runner.sidecar.job import Outcome
from orca_runner.trace.format import MANIFEST
from orca_runner.trace.reader import Trace
from orca_runner.trace.store import ENTRY_FILE, Store
from orca_runner.views.comparison import Entry
from orca_runner.views.costs import Costs
from orca_runner.views.files import span
from orca_runner.views.log import Log
from orca_runner.views.redaction import Redaction
from orca_runner.workspace.inheritance import inherit
from orca_runner.workspace.shadow import Shadow, share_objects

_INTERRUPTED = "interrupted"


@dataclass(frozen=True)
class _Kept:
    """An entry in the journal. One that is not `graded` has been paid for, and lacks only its check."""

    entry: Entry
    graded: bool


class Field:
    """What all entries share. Making one refuses what cannot be forked; `enter` comes before the rest.

    Each entry is made on a thread of its own.
    """

    _journal: Journal
    compare_id: str

    def __init__(
        self,
        caller: Caller,
        trace: Trace,
        models: Sequence[str],
        check: Check | None,
        going: Going,
        restaging: Restaging,
    ) -> None:
        self._caller, self._check, self._going, self._restaging = caller, check, going, restaging
        self._trace, self.run_id = trace, trace.run_id
        plan, self._runtime = restage(caller, trace, restaging)
        self.cursor = find_cursor(trace, going.checkpoint, caller.reporter)
        check_keyboard(caller, trace, plan, self.cursor.point)
        costs = Costs(Log(trace), partial(cached_price, host=caller.host)).of
        responses = [response for _, response in self.cursor.rest]
        self._recorded = figures(responses, lambda response: costs.get(response.seq), {})
        self._plan, self.destinations = routed(caller, plan, models, self.cursor, going)

    def enter(self, journal: Journal) -> None:
        """A compare that was cut short keeps its id."""
        self._journal, name = journal, f"{self.run_id} id"
        earlier = None if journal.was_finished else journal.get(name, str)
        self.compare_id = earlier or f"cmp_{os.urandom(6).hex()}"
        journal.note(name, self.compare_id)

    def censor(self, text: str) -> str:
        return Redaction([self._trace.dir], self._caller.root, self._caller.host, self._plan.secrets).text(
            text
        )

    def is_paid_for(self, destination: Destination, sample: int) -> bool:
        return self._kept(Entry(model=destination.name, sample=sample, verdict="error")) is not None

    def fork(self, destination: Destination, sample: int, row: Row) -> Entry:
        entry = Entry(model=destination.name, sample=sample, verdict="error")
        return self._entered(entry, row, partial(self._fork, destination))

    def baseline(self, row: Row) -> Entry:
        entry = Entry(model=self.cursor.model, baseline=True, fork_run_id=self.run_id, verdict="error")
        return self._entered(entry, row, self._baseline)

    def passes_at_fork_point(self) -> bool | None:
        name = f"{self.run_id} fork point"
        passes = self._journal.get(name, bool)
        if passes is not None or self._check is None or self._caller.interrupts.fired:
            return passes
        try:
            checked = check_tree(self._caller, self._plan, self._runtime, self._check, self.cursor.tree)
        except OrcaError as error:
            self._caller.reporter.log("warn", "compare.unchecked", at="the fork point", reason=str(error))
            return None
        if self._caller.interrupts.fired:
            return None
        self._journal.note(name, checked.exit_code == 0)
        return checked.exit_code == 0

    def _entered(self, entry: Entry, row: Row, work: Callable[[Caller, Row, Entry], Entry]) -> Entry:
        """One entry's fault is its own."""
        caller = replace(self._caller, reporter=row)
        try:
            if (kept := self._kept(entry)) and kept.graded:
                entry = kept.entry
            elif caller.interrupts.fired:
                entry = replace(entry, error=_INTERRUPTED)
            else:
                entry = again_if_lost(caller, partial(work, caller, row, entry))
        except (OrcaError, OSError) as error:
            kept = self._kept(entry)
            entry = replace(kept.entry if kept else entry, error=str(error))
        row.set(entry.verdict)
        return entry

    def _fork(self, destination: Destination, caller: Caller, row: Row, entry: Entry) -> Entry:
        if kept := self._kept(entry):
            if kept.graded:
                return kept.entry
            # Its replay leaves the files and the dependencies as it did, and costs nothing.
            trace = Trace.open(Store(caller.root).dir / str(kept.entry.fork_run_id))
            plan = restage(caller, trace, self._restaging)[0]
            regraded = self._replayed(caller, row, kept.entry, plan)
            if regraded.verdict != "error" or caller.interrupts.fired:
                return regraded
        plan = forked(self._plan, self.cursor.point, self._going, destination)
        plan = replace(plan, side_files={**plan.side_files, ENTRY_FILE: {"compare_id": self.compare_id}})
        run_dir = Store(caller.root).new_run()
        with live_run(caller.host, row, self._runtime, run_dir) as live:
            inherit(plan.source, run_dir)
            row.set("replaying")
            with staged(caller, plan, live) as stage:
                outcome = stage.run(last=self._check is None)
                trace = Trace.open(run_dir)
                spent = live_figures(trace)
                entry = replace(entry, fork_run_id=run_dir.name, wall_ms=live_ms(trace))
                entry, why = _ended(self._measured(entry, trace, spent), outcome), fault(outcome, spent)
                # One that was stopped would not replay to an end.
                if not (why or outcome.timed_out or outcome.over_budget or caller.interrupts.fired):
                    self._keep(entry, graded=False)
                return self._graded(caller, row, entry, stage, outcome, why)

    def _baseline(self, caller: Caller, row: Row, entry: Entry) -> Entry:
        entry = replace(self._measured(entry, self._trace, self._recorded), wall_ms=span_ms(self.cursor.rest))
        exit_code = self._trace.manifest.get("exit_code")
        if self._check is None:
            return replace(entry, exit_code=exit_code, verdict="pass" if exit_code == 0 else "fail")
        # Replayed, so that its check has the dependencies that it installed, as a fork's has.
        return self._replayed(caller, row, entry, self._plan)

    def _replayed(self, caller: Caller, row: Row, entry: Entry, plan: Plan) -> Entry:
        with live_run(caller.host, row, self._runtime, None) as live:
            share_objects(plan.source, live.run_dir)
            row.set("replaying")
            with staged(caller, plan, live) as stage:
                outcome = stage.run()
                entry = _ended(entry, outcome) if entry.baseline else entry
                return self._graded(caller, row, entry, stage, outcome, fault(outcome, None))

    def _measured(self, entry: Entry, trace: Trace, spent: Figures) -> Entry:
        changes = Shadow(trace.dir / "fs").changes(self.cursor.tree, span(Trace.open(trace.dir))[1])
        changes = [change for change in changes if not volatile_rule(change.path)]
        paths = [path for change in changes for path in (change.old_path, change.path) if path]
        return replace(
            entry,
            input_tokens=spent.input_tokens,
            output_tokens=spent.output_tokens,
            cost=spent.cost,
            turns=spent.turns,
            model_ms=spent.model_ms,
            losses=tuple(spent.losses),
            insertions=sum(change.insertions for change in changes),
            deletions=sum(change.deletions for change in changes),
            edited_tests=edited_tests(paths, self._check),
        )

    def _graded(
        self, caller: Caller, row: Row, entry: Entry, stage: Stage, outcome: Outcome, why: str | None
    ) -> Entry:
        checked: Checked | None = None
        if self._check and not why and not caller.interrupts.fired:
            row.set("verifying")
            checked = run_check(caller, stage, self._check)
            entry = replace(
                entry, verify_exit_code=checked.exit_code, verify_output=self.censor(checked.output)
            )
        if caller.interrupts.fired or why:
            return replace(entry, error=_INTERRUPTED if caller.interrupts.fired else why)
        verdict, word = grade(outcome, checked)
        entry = replace(entry, verdict=verdict, error=word)
        self._keep(entry, graded=True)
        return entry

    def _keep(self, entry: Entry, *, graded: bool) -> None:
        self._journal.note(self._name(entry), _Kept(entry, graded))

    def _kept(self, entry: Entry) -> _Kept | None:
        """Not one whose fork has been deleted since."""
        kept = self._journal.get(self._name(entry), _Kept)
        if kept is None or entry.baseline:
            return kept
        run_dir = Store(self._caller.root).dir / str(kept.entry.fork_run_id)
        return kept if (run_dir / MANIFEST).exists() else None

    def _name(self, entry: Entry) -> str:
        return f"{self.run_id} recorded" if entry.baseline else f"{self.run_id} {entry.sample} {entry.model}"


def _ended(entry: Entry, outcome: Outcome) -> Entry:
    divergences = len(outcome.proof.divergences) if outcome.proof else 0
    return replace(entry, exit_code=outcome.exit_code, divergences=divergences)
