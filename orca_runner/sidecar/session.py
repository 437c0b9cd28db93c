"""One run, from its manifest to its seal. Puts the sidecar's HTTP parts together for a job."""

import asyncio
import socket
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from orca_runner.agents.route import Provider
from orca_runner.errors import OrcaError, TraceError
from orca_runner.sidecar.border import Border
from orca_runner.sidecar.dial import Dialer, Network
from orca_runner.sidecar.job import Ending, Job, Notify, Outcome
from orca_runner.sidecar.pipeline import Pipeline, Scribe, Source
from orca_runner.sidecar.recorder import Recorder
from orca_runner.sidecar.refusals import Refusals
from orca_runner.sidecar.renewals import Renewals
from orca_runner.sidecar.runlog import RunLog
from orca_runner.sidecar.taps import Taps
from orca_runner.sidecar.transcripts import SESSION_FILE, newest_transcript
from orca_runner.sidecar.trees import Trees
from orca_runner.sidecar.upstream import Upstream
from orca_runner.sidecar.worker import Worker
from orca_runner.trace.format import MANIFEST
from orca_runner.workspace.snapshots import Snapshotter

if TYPE_CHECKING:
    from orca_runner.sidecar.keyboard import Keyboard
    from orca_runner.sidecar.replaying import Replaying


class Session:
    """Make it, `start` it and `finish` it on one event loop."""

    def __init__(
        self,
        job: Job,
        *,
        uplink: Network | None,
        busy: Callable[[], bool],
        notify: Notify,
        stop_agent: Callable[[], None],
        tell: Callable[[str, Any], None] = lambda *_: None,
    ) -> None:
        self._job = job
        self._busy = busy
        self._notify = notify
        self._stop_agent = stop_agent
        self._tell = tell
        self._renewals = Renewals(tell, lambda secret: self._log.writer.forbid(secret))
        self._keyboard: Keyboard | None = None
        self._pen = Worker("pen", self._fail)
        self._camera = Worker("camera", self._fail)
        self._held = ExitStack()
        self._dialer = Dialer(uplink, job.egress) if uplink else None
        self._upstream: Upstream | None = None
        self._replay: Replaying | None = None

    @cached_property
    def broken(self) -> asyncio.Future[None]:
        """Gets an exception when the run can no longer be written down. No call is answered after that."""
        return asyncio.get_running_loop().create_future()

    async def start(self, listener: socket.socket, doors: Sequence[socket.socket] = ()) -> None:
        job, files = self._job, self._job.files
        self._loop = self.broken.get_loop()
        recording = None
        if job.tape:
            # Only a run with a tape pays for importing the matcher.
            from orca_runner.sidecar.recording import Recording
            from orca_runner.sidecar.replaying import Replaying
            from orca_runner.sidecar.report import Report

            recording = Recording(job.tape, job.vault_key, job.secrets)
        providers: Mapping[Provider, Collection[str]]
        attrs: dict[str, Any] = {}
        if recording is None:
            providers = {route.provider: route.swaps.keys() for route in job.routes if not route.name}
        else:
            providers = dict.fromkeys(recording.providers, ())
            attrs = {"mode": "fork" if job.fork else "replay", "parent_run": recording.trace.run_id}
            attrs |= {} if job.fork else {"exchanges": len(recording.answered)}
        self._log = RunLog.create(job)
        self._log.start({**attrs, "providers": list(providers)})
        self._snapshotter = _snapshotter(job)
        # Its first scan takes a while in a large tree, and the first model call need not wait for that.
        self._camera.submit(self._held.enter_context, self._snapshotter)
        trees = Trees(self._snapshotter, files.start.tree, self._busy, self._camera, self._pen)

        self._refusals = Refusals(self._log, self._pen, self._notify, job.quiet_hosts)
        source: Source
        scribe: Scribe
        if recording is None or job.fork:
            assert self._dialer is not None, "only a replay does without an uplink"
            destination = job.fork.destination if job.fork else None
            source = self._upstream = Upstream(
                job.routes, destination, self._dialer, self._refusals, self._notify, self._renewals
            )
            scribe = Recorder(
                self._log,
                self._pen,
                job.routes,
                digests=job.egress.live.retrieval_digest,
                harness=job.harness,
            )
        if recording is not None:
            report = Report(self._log, self._pen, self._notify)
            self._replay = Replaying(job, recording, report, trees, self._upstream, self._stop_agent)
            source = self._replay.source
            if not job.fork:
                scribe = report
        if job.terminal:
            from orca_runner.sidecar.keyboard import Keyboard

            scribe = self._keyboard = Keyboard(
                job, self._log.writer, scribe, self._replay, busy=self._busy, tell=self._tell
            )
        self._taps = Taps(job, self._log, self._pen, scribe, self._replay, self._notify)
        self._pipeline = Pipeline(
            source, self._taps, trees if files.every_turn else None, self.broken, self._fail
        )
        await self._taps.start()
        self._border = Border(
            job, self._log, self._pen, self._refusals, self._dialer, self._replay, self._notify, self._fail
        )
        await self._border.start(listener, doors, providers, self._pipeline.serve)

    def heard(self, kind: str, value: Any) -> None:
        """A message from `orca`, about a login or the agent's terminal."""
        if kind == "renewed":
            self._renewals.heard(value)
        elif self._keyboard:
            self._keyboard.heard(kind, value)

    async def finish(self, ending: Ending) -> Outcome:
        """Seal the run. The agent must be dead. Its edits are kept even if the trace then fails."""
        try:
            await self._border.stop()
            await self._pipeline.drain()
            await self._taps.finish()
            if self._dialer is not None:
                await self._dialer.close()
            await self._camera.idle()
            if self._keyboard:
                ending = self._keyboard.close(ending)
            if self._job.transcripts and (transcript := newest_transcript(*self._job.transcripts)):
                ending = replace(ending, side_files={**ending.side_files, SESSION_FILE: transcript})
            tree, changed, pending = await self._pen.run(self._log.final_snapshot, self._snapshotter)
            proof, exit_code = None, ending.exit_code
            if self._replay is not None:
                proof, exit_code = await self._replay.conclude(tree, exit_code, self._pen)
            if self.broken.done():
                self.broken.result()
            outcome = await self._pen.run(self._log.end, ending, exit_code, changed, pending, proof)
            outcome = replace(outcome, allow_flags=tuple(self._refusals.flags), http=self._border.reused)
            forking = self._replay.forking if self._replay else None
            return replace(outcome, over_budget=forking is not None and forking.over_budget)
        except OSError as error:
            raise _unwritable(error) from error
        finally:
            await self._camera.close()
            await self._pen.close()
            self._held.close()

    def _fail(self, error: Exception) -> None:
        def fire() -> None:
            if not self.broken.done():
                self.broken.set_exception(_unwritable(error) if isinstance(error, OSError) else error)

        self._loop.call_soon_threadsafe(fire)


def recover(job: Job, ending: Ending) -> Outcome:
    """Seal a recording that has a manifest but no seal, keeping the agent's edits.

    Of a run that has no manifest any more, only the edits are kept.
    """
    if not (job.run_dir / MANIFEST).exists():
        with _snapshotter(job) as snapshotter:
            pending = snapshotter.finish(job.files.pending_dir).pending
        return Outcome(None, 0, 0, 0, None, 0, pending, {}, None)
    log = RunLog.resume(job)
    try:
        with _snapshotter(job) as snapshotter:
            _, changed, pending = log.final_snapshot(snapshotter)
    except OSError as error:
        raise _unwritable(error) from error
    return log.end(ending, ending.exit_code, changed, pending)


def _snapshotter(job: Job) -> Snapshotter:
    return Snapshotter(
        job.files.view, job.run_dir, job.files.start, job.files.listing, in_place=job.files.in_place
    )


def _unwritable(error: OSError) -> OrcaError:
    return TraceError(
        f"the run cannot be written: {error.strerror or error}", "check the free space on the project's disk"
    )
