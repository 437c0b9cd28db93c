"""The parts that only a run with a tape has, and its verdict."""

from collections import Counter
from collections.abc import Callable
from typing import TYPE_CHECKING

from orca_runner.sidecar.job import Job, Proof
from orca_runner.sidecar.pipeline import Source
from orca_runner.sidecar.player import Player
from orca_runner.sidecar.proof import TreeProof
from orca_runner.sidecar.recording import Recording
from orca_runner.sidecar.report import Report
from orca_runner.sidecar.trees import Trees
from orca_runner.sidecar.upstream import Upstream
from orca_runner.sidecar.worker import Worker

if TYPE_CHECKING:
    from orca_runner.sidecar.forking import Forking


class Replaying:
    def __init__(
        self,
        job: Job,
        recording: Recording,
        report: Report,
        trees: Trees,
        upstream: Upstream | None,
        stop_agent: Callable[[], None],
    ) -> None:
        self._job = job
        self.recording = recording
        self._trees = TreeProof(recording, trees, report)
        self.report = report
        self.player = Player(recording, self._trees, report, stop_agent, harness=job.harness)
        self.source: Source = self.player
        self.forking: Forking | None = None
        if job.fork and upstream:
            # Only a fork pays for importing the translators.
            from orca_runner.sidecar import forking

            parts = (recording, self.player, self._trees, report, upstream, stop_agent)
            self.source = self.forking = forking.Forking(job.fork, *parts)

    async def conclude(self, tree: str, agent_exit: int | None, pen: Worker) -> tuple[Proof, int | None]:
        recording, report, trees = self.recording, self.report, self._trees
        on_tape = self.forking is None or not self.forking.live
        # A replay that was halted has not reached the recording's end.
        if self._job.files.every_turn and report.halt is None and on_tape:
            await trees.at_end(tree)
        await pen.idle()
        unused = recording.tape.unused if on_tape else []
        strays = Counter({"side-request": self.player.strays})
        proof = Proof(
            exchanges=len(recording.answered),
            exact=self.player.exact,
            reordered=self.player.reordered,
            unmatched=int(report.halt is not None),
            unused=len(unused),
            trees_matched=trees.matched,
            trees_total=trees.total,
            trees_unsettled=trees.unsettled,
            divergences=tuple(report.divergences),
            normalised=dict(recording.tape.normalised + trees.normalised + strays),
            placeholders=tuple(report.placeholders),
            halt=report.halt,
            retrieval=(len(self.player.retrievals.served), self.player.retrievals.total),
            unfinished=any(not recording.exchanges[seq].aside for seq in unused),
        )
        inexact = self._job.strict and bool(proof.divergences or proof.placeholders)
        failed = proof.halt is not None or (agent_exit == 0 and proof.unfinished) or inexact
        return proof, 1 if failed else agent_exit
