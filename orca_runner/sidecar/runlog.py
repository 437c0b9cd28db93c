"""The events that every run has, and the tally that becomes its `Outcome`. For one thread at a time."""

from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any, Self

from orca_runner.agents.route import PROXY_URL
from orca_runner.sidecar.job import Ending, Job, Outcome, Proof
from orca_runner.sidecar.trees import Snapshot
from orca_runner.trace.event import Event
from orca_runner.trace.reader import Trace
from orca_runner.trace.writer import TraceWriter
from orca_runner.workspace.snapshots import Snapshotter


class RunLog:
    def __init__(self, job: Job, writer: TraceWriter) -> None:
        self.writer = writer
        self._job = job
        self._tree = job.files.start.tree
        self._has_final = False
        self._ended: Mapping[str, Any] | None = None
        self._errors = 0
        self._last_error: str | None = None
        self.exchanges = 0
        # They hear the seq and the input of each `tool.call`.
        self.on_tool_call: list[Callable[[int, Any], None]] = []
        # What was refused and how often, without the hosts that are no news.
        self.refused: Counter[str] = Counter()

    @classmethod
    def create(cls, job: Job) -> Self:
        writer = TraceWriter.create(job.run_dir, job.manifest, vault_key=job.vault_key, secrets=_secrets(job))
        return cls(job, writer)

    @classmethod
    def resume(cls, job: Job) -> Self:
        """Take over an unsealed run from a process that was killed."""
        log = cls(job, TraceWriter.resume(job.run_dir, vault_key=job.vault_key, secrets=_secrets(job)))
        for event in Trace.open(job.run_dir).events():
            log._recall(event)
        if log.writer.events == 0:
            log.start({})
        return log

    @property
    def turn(self) -> int:
        """The turn that is under way."""
        return self.exchanges + 1

    def start(self, attrs: Mapping[str, Any]) -> None:
        job = self._job
        self._write_side_files(job.side_files)
        basics = {"adapter": job.manifest["adapter"]["id"], "cwd": job.manifest["cwd"], "proxy": PROXY_URL}
        with self.writer.together():
            self.writer.append("run.start", "orca", turn=0, attrs={**basics, **attrs, **job.start_attrs})
            if job.fork:
                where = {"parent_run": job.manifest["parent_run"], "fork_point": job.fork.point}
                how = {"model": job.manifest.get("fork_model"), "prompt": job.fork.prompt}
                known = {name: value for name, value in how.items() if value}
                self.remark("fork", {**where, **known, "worktree": job.manifest["cwd"]})
            # Not a look at the workspace, since the agent may be at work already.
            self._snapshot(Snapshot(self._tree), 0, {"initial": True})

    def count_exchange(self, error: str | None = None) -> None:
        self.exchanges += 1
        if error is not None:
            self._errors += 1
            self._last_error = self.writer.redact(error)

    def snapshot(self, snapshot: Snapshot, *, unsettled: bool = False) -> int:
        with self.writer.together():
            flags = {"unsettled": True} if unsettled or snapshot.busy else {}
            return self._snapshot(snapshot, self.turn, flags)

    def remark(self, kind: str, attrs: Mapping[str, Any], actor: str = "orca") -> None:
        """An event of our own that belongs to no exchange."""
        self.writer.append(kind, actor, turn=self.writer.turn, attrs=attrs)

    def finding(self, kind: str, attrs: Mapping[str, Any]) -> None:
        """An event of our own about the turn that is under way."""
        turn = self.writer.turn if self._has_final else self.turn
        self.writer.append(kind, "orca", turn=turn, attrs=attrs)

    def final_snapshot(self, snapshotter: Snapshotter) -> tuple[str, int, bool]:
        """Keep the agent's work. Gives the last tree, how many files it changes, and whether any waits."""
        files, shadow = self._job.files, snapshotter.shadow
        final = snapshotter.finish(files.pending_dir)
        if not self._has_final:
            snapshot = Snapshot(final.tree, shadow.changes(self._tree, final.tree))
            with self.writer.together():
                self._snapshot(snapshot, self.writer.turn, {"final": True})
            self._has_final = True
        return final.tree, len(shadow.changes(files.start.tree, final.tree)), final.pending

    def end(
        self, ending: Ending, exit_code: int | None, changed: int, pending: bool, proof: Proof | None = None
    ) -> Outcome:
        """Write `run.end` and seal, where an earlier process has not."""
        self._write_side_files(ending.side_files)
        if self._ended is None:
            attrs = {"exit_code": exit_code, "error": ending.error, "refused": dict(self.refused) or None}
            if proof is not None:
                attrs |= _report(proof, ending)
            self.remark("run.end", {key: value for key, value in attrs.items() if value is not None})
        else:
            exit_code = self._ended.get("exit_code")
        self.writer.seal(exit_code)
        return Outcome(
            exit_code=exit_code,
            events=self.writer.events,
            model_exchanges=self.exchanges,
            model_errors=self._errors,
            last_error=self._last_error,
            changed_files=changed,
            pending=pending,
            refused={self.writer.redact(target): count for target, count in self.refused.items()},
            proof=proof,
        )

    def _recall(self, event: Event) -> None:
        attrs = event.attrs
        if event.type == "fs.snapshot":
            self._tree, self._has_final = attrs["tree"], attrs.get("final", False)
        elif event.type == "model.response":
            self.count_exchange(attrs.get("error"))
        elif event.type == "note" and attrs.get("rule") == "refused" and not attrs.get("quiet"):
            self.refused[attrs["target"]] += 1
        elif event.type == "run.end":
            self._ended = attrs

    def _write_side_files(self, files: Mapping[str, Any]) -> None:
        for name, value in files.items():
            self.writer.write_side_file(name, value)

    def _snapshot(self, snapshot: Snapshot, turn: int, flags: Mapping[str, bool]) -> int:
        attrs = {"tree": snapshot.tree, "changes": len(snapshot.changes), **flags}
        seq = self.writer.append("fs.snapshot", "orca", turn=turn, attrs=attrs)
        for change in snapshot.changes:
            attrs = {
                "path": change.path,
                "status": change.status,
                "insertions": change.insertions,
                "deletions": change.deletions,
            }
            if change.eol_only:
                attrs["eol_only"] = True
            if change.old_path is not None:
                attrs["old_path"] = change.old_path
            self.writer.append("fs.change", "orca", turn=turn, attrs=attrs)
        self._tree = snapshot.tree
        return seq


def _secrets(job: Job) -> list[str]:
    return [*job.secrets, *(key for route in job.routes for key in route.swaps.values())]


def _report(proof: Proof, ending: Ending) -> dict[str, Any]:
    return {
        "agent_exit_code": ending.exit_code,
        "matched": proof.exact,
        "divergences": len(proof.divergences),
        "unmatched": proof.unmatched,
        "reordered": proof.reordered,
        "unused": proof.unused,
        "trees_matched": proof.trees_matched,
        "trees_total": proof.trees_total,
        "trees_unsettled": proof.trees_unsettled,
        "normalised": proof.normalised,
        "placeholders": len(proof.placeholders),
    }
