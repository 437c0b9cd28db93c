"""The calls that run an agent or a check."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Unpack

from orca_runner.api.project import Project
from orca_runner.errors import UsageError

if TYPE_CHECKING:
    from orca_runner.runs.attach import Attachment
    from orca_runner.runs.bisect import Bisected
    from orca_runner.runs.flags import AttachFlags, LiveFlags, RecordFlags, SandboxFlags
    from orca_runner.runs.quickstart import Tour
    from orca_runner.runs.results import Recorded, Replayed
    from orca_runner.runs.shell import Visited
    from orca_runner.runs.verdicts import Suite
    from orca_runner.runtimes.console import Stdio
    from orca_runner.trace.reader import Trace
    from orca_runner.views.comparison import Comparison, Survey


class Running(Project):
    def record(
        self,
        agent: str,
        args: Sequence[str] = (),
        *,
        stdio: Stdio | None = None,
        **flags: Unpack[RecordFlags],
    ) -> Recorded:
        """Run an agent in a sandbox. The keywords are the flags of `orca record`."""
        from orca_runner.runs.network import grouped
        from orca_runner.runs.record import RecordOptions, record
        from orca_runner.runs.using import at_work

        with at_work(self._host):
            return record(self._caller(stdio), agent, args, RecordOptions(**grouped(flags)))

    def replay(
        self,
        run: str = "last",
        *,
        strict: bool = False,
        trace: bool = True,
        in_place: bool = False,
        stdio: Stdio | None = None,
        **flags: Unpack[SandboxFlags],
    ) -> Replayed:
        """Run a recording again with no network. The keywords are the flags of `orca replay`."""
        from orca_runner.runs.replay import replay
        from orca_runner.runs.restage import Restaging

        if in_place and flags.get("sandbox", True):
            raise UsageError("--in-place needs --no-sandbox", "leave it out; `orca apply` brings edits home")
        restaging = Restaging(in_place=in_place, **flags)
        with self._runnable(run, flags) as recorded:
            return replay(self._caller(stdio), recorded, restaging, strict=strict, report=trace)

    def attach(
        self, ready: Callable[[Attachment], None], replay: str | None = None, **flags: Unpack[AttachFlags]
    ) -> Recorded | Replayed:
        """Be the proxy of an agent that runs elsewhere, until stopped. `ready` is told how to reach it."""
        from orca_runner.runs.attach import AttachOptions, attach
        from orca_runner.runs.network import grouped
        from orca_runner.runs.using import at_work

        with self._using(replay) if replay else at_work(self._host) as tape:
            return attach(self._caller(None), tape, AttachOptions(**grouped(flags)), ready)

    def fork(
        self,
        run: str = "last",
        model: str | None = None,
        *,
        stdio: Stdio | None = None,
        **flags: Unpack[LiveFlags],
    ) -> Replayed:
        """Replay up to `checkpoint`, and go on with a live model."""
        from orca_runner.runs.fork import fork, split_flags

        with self._runnable(run, flags) as trace:
            return fork(self._caller(stdio), trace, model, *split_flags(flags))

    def compare(
        self,
        run: str = "last",
        models: Sequence[str] = (),
        *,
        verify: str | None = None,
        protect: Sequence[str] = (),
        samples: int = 1,
        jobs: int | None = None,
        resume: bool | None = None,
        **flags: Unpack[LiveFlags],
    ) -> Comparison:
        """Fork one checkpoint onto each model, and grade the forks and the recording by `verify`.

        `resume` keeps what the same compare finished last time. By default it does so if that was cut short.
        """
        return self._compare([run], models, verify, protect, samples, jobs, resume, flags)[0]

    def compare_many(
        self,
        runs: Sequence[str | os.PathLike[str]],
        models: Sequence[str] = (),
        *,
        verify: str | None = None,
        protect: Sequence[str] = (),
        samples: int = 1,
        jobs: int | None = None,
        resume: bool | None = None,
        **flags: Unpack[LiveFlags],
    ) -> Survey:
        """The same for runs, bundles and folders of bundles, all at once and summed up by model."""
        from orca_runner.runs.testing import recordings_at
        from orca_runner.views.comparison import Survey

        names = list(recordings_at(self._caller(None), runs))
        return Survey.of(self._compare(names, models, verify, protect, samples, jobs, resume, flags))

    def _compare(
        self,
        runs: Sequence[str],
        models: Sequence[str],
        verify: str | None,
        protect: Sequence[str],
        samples: int,
        jobs: int | None,
        resume: bool | None,
        flags: LiveFlags,
    ) -> list[Comparison]:
        from orca_runner.runs.compare import Contest, compare
        from orca_runner.runs.fork import split_flags
        from orca_runner.runs.grading import Check

        contest = Contest(models, Check.of(verify, protect, flags.get("timeout")), jobs, samples, resume)
        with ExitStack() as stack:
            traces = [stack.enter_context(self._runnable(run, flags)) for run in runs]
            return compare(self._caller(None), traces, contest, *split_flags(flags))

    def bisect(
        self, run: str = "last", *, verify: str, protect: Sequence[str] = (), **flags: Unpack[SandboxFlags]
    ) -> Bisected:
        """Find the turn after which the shell command `verify` fails."""
        from orca_runner.runs.bisect import bisect
        from orca_runner.runs.grading import Check
        from orca_runner.runs.restage import Restaging

        check = Check(verify, protect, flags.get("timeout"))
        with self._runnable(run, flags) as trace:
            return bisect(self._caller(None), trace, check, Restaging(**flags))

    def shell(
        self,
        run: str = "last",
        command: Sequence[str] = (),
        *,
        at: int | None = None,
        stdio: Stdio | None = None,
        **flags: Unpack[SandboxFlags],
    ) -> Visited:
        """Run `command`, or a shell, on the files as of event `at`. Nothing of it is kept."""
        from orca_runner.runs.restage import Restaging
        from orca_runner.runs.shell import shell

        with self._runnable(run, flags) as trace:
            return shell(self._caller(stdio), trace, at, command, Restaging(**flags))

    def test(
        self,
        paths: Sequence[str | os.PathLike[str]] = (),
        *,
        verify: str | None = None,
        protect: Sequence[str] = (),
        workspace: str | None = None,
        update: bool = False,
        jobs: int | None = None,
        junit: str | os.PathLike[str] | None = None,
        summary: bool = False,
        resume: bool = False,
        trust: bool = False,
        **flags: Unpack[SandboxFlags],
    ) -> Suite:
        """Replay bundles strictly, side by side. `summary` writes GitHub's job summary, if there is one."""
        from orca_runner.runs.restage import Restaging
        from orca_runner.runs.testing import Trial, run_tests

        trial = Trial(verify, protect, workspace, update, jobs, junit, summary, trust, resume)
        return run_tests(self._caller(None), paths, trial, Restaging(**flags))

    def quickstart(
        self,
        folder: str | os.PathLike[str] = "orca-quickstart",
        *,
        runtime: str | None = None,
        stdio: Stdio | None = None,
    ) -> Tour:
        """Record and replay a small fix by a scripted model, in a new project at `folder`."""
        from orca_runner.runs.quickstart import take_tour

        return take_tour(self._caller(stdio), (self.cwd / folder).resolve(), runtime)

    @contextmanager
    def _runnable(self, run: str, flags: SandboxFlags) -> Iterator[Trace]:
        """The run, in our own form if another recorder wrote it."""
        with self._using(run) as trace:
            if not trace.extended:
                from orca_runner.runs.adopting import adopted

                trace = adopted(self._caller(None), trace, fs=flags.get("fs", True))
            yield trace
