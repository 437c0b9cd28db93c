"""The one pipeline: build the workspace, then run the agent in it, and any check, each in a fresh sandbox."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from itertools import count
from pathlib import Path
from typing import Any

from orca_runner.errors import OrcaError, UsageError
from orca_runner.files import private_dir
from orca_runner.plain import from_plain, to_plain
from orca_runner.runs.box import build_box
from orca_runner.runs.caller import Caller
from orca_runner.runs.certificates import Certificates
from orca_runner.runs.link import Link, linked
from orca_runner.runs.live import LiveRun
from orca_runner.runs.network import report_refusals
from orca_runner.runs.plan import Plan
from orca_runner.runs.taps import is_harness, tapped
from orca_runner.runs.watch import Exit, Watch
from orca_runner.runtimes.base import Agent, Box, Origin, Site, agent_ids
from orca_runner.runtimes.console import MAX_KEPT_INPUT_BYTES
from orca_runner.runtimes.far.runtime import FarRuntime, Foreseeing
from orca_runner.runtimes.unboxed import Unboxed
from orca_runner.sidecar.job import Ending, Files, Job, Outcome, Outside, Staging
from orca_runner.sidecar.strokes import INPUT_FILE
from orca_runner.workspace.copies import WorkingCopy, lease
from orca_runner.workspace.pending import pending_dir
from orca_runner.workspace.shadow import share_objects

# The start, the end, and a snapshot at each.
_LEAST_EVENTS = 4


@contextmanager
def staged(caller: Caller, plan: Plan, live: LiveRun) -> Iterator[Stage]:
    if live.runtime.name == "container" and not plan.is_replay:
        raise UsageError(
            "--runtime container only replays, as it cannot hold an agent to an allowlist",
            "record, fork and run --setup on docker or bubblewrap",
        )
    if isinstance(live.runtime, FarRuntime):
        live.runtime.prepare(None, caller.reporter)
        # The far side builds it, at its mirror of these paths.
        yield Stage(caller, plan, live, WorkingCopy(live.scratch / "work", live.scratch / "listing"))
        return
    owner = None if os.getuid() else (0, os.getgid()) if plan.unboxed else agent_ids()
    start = plan.recipe.start
    if plan.in_place:
        from orca_runner.workspace.in_place import checkout_as_copy

        checkout = checkout_as_copy(caller.root, plan.source, start, live.scratch, compare=plan.tape)
        yield Stage(caller, plan, live, checkout)
        return
    with lease(
        caller.root, plan.source, start, caller.host, caller.reporter, owner=owner, hold=live.scratch
    ) as copy:
        if plan.recipe.runtime == Unboxed.name:
            from orca_runner.workspace.in_place import outline_store

            outline_store(copy.path)
        yield Stage(caller, plan, live, copy)


def execute(caller: Caller, plan: Plan, live: LiveRun) -> Outcome:
    with staged(caller, plan, live) as stage:
        return stage.run(last=True)


class Stage:
    """A workspace and its dependencies. What one sandbox does to those, the next one sees; nothing else."""

    def __init__(self, caller: Caller, plan: Plan, live: LiveRun, copy: WorkingCopy) -> None:
        self._caller, self._plan, self._live = caller, plan, live
        self._copy = copy
        self._numbers = count()
        self._box: Box | None = self._new_box()
        kept = not (plan.is_replay or plan.in_place) and live.run_dir.parent != live.scratch
        pending = pending_dir(caller.host, caller.root, live.run_dir.name) if kept else None
        tape = plan.source if plan.tape else None
        self._site = Site(
            live.run_dir.name,
            live.scratch,
            copy.path,
            writes=(live.run_dir, *([pending] if pending else [])),
            reads=(copy.listing, *([tape] if tape else [])),
            layers=sum(mount.kind in ("dependency", "cache") for mount in self._box.mounts),
            doors=" ".join(f"{address}:{port}" for address, port in plan.network.doors()),
            origin=Origin(caller.root, plan.source, plan.recipe.start, copy.listing, plan.recipe.workspace),
        )
        self._files = Files(
            copy.path, plan.recipe.start, copy.listing, pending, plan.recipe.every_turn, plan.in_place
        )
        live.begin(self._site, Job(live.run_dir, plan.manifest, self._files, vault_key=b""))

    def run(self, *, last: bool = False) -> Outcome:
        """Run the agent, and have the run sealed. Unless it is the `last`, one check may follow."""
        plan, site, taps_dir = self._plan, self._site, self._live.scratch / "taps"
        box = tapped(self._take_box(), plan, self._live.runtime, taps_dir)
        certificates = Certificates(plan.network, box, self._live.scratch / "tls")
        box, finish_certificates = certificates.box, cache(certificates.finish)
        if isinstance(runtime := self._live.runtime, Foreseeing):
            self._box = None if last else self._new_box()
            finish_certificates()
            self._announce(runtime, box)
        with linked(
            self._live.runtime, site, uplink=not plan.is_replay, box=box, meanwhile=finish_certificates
        ) as link:
            box, outside = self._placed(self._caller, box, link)
            job = Job(
                self._live.run_dir,
                plan.manifest,
                replace(self._files, view=link.sandbox.view),
                plan.vault_key,
                secrets=plan.secrets,
                routes=plan.routes,
                egress=finish_certificates(),
                outside=outside,
                tape=plan.source if plan.tape else None,
                fork=plan.fork,
                taps_dir=taps_dir,
                harness=is_harness(plan),
                mcp=plan.mcp,
                side_files={} if plan.is_replay else plan.side_files,
                start_attrs={"runtime": self._live.runtime.name, "egress": plan.egress},
                quiet_hosts=plan.quiet_hosts,
                strict=plan.strict,
                terminal=box.terminal is not None,
                typing=plan.typing,
                attended=self._caller.stdio.terminal_size() is not None,
                transcripts=_transcripts(plan, box),
            )
            link.order("run", job)
            site.started.touch()
            try:
                agent = _start(link, box)
            except OrcaError:
                site.started.unlink()
                raise
            destination = plan.fork.destination if plan.fork else None
            watch = Watch(self._caller, link, [*plan.routes, destination.own_route if destination else None])
            if job.terminal:
                watch.keep_keys(agent, plan.typing)
            left = watch.follow(
                agent,
                terminal=box.terminal is not None,
                script=plan.piped_input,
                timeout_s=plan.timeout_s,
                farewell=lambda left: to_plain(self._ending(left)),
            )
            if left.timed_out:
                self._caller.reporter.log("warn", "run.timeout", seconds=plan.timeout_s)
            outcome = replace(from_plain(watch.expect("outcome"), Outcome), timed_out=left.timed_out)
        # Behind the taps' launcher, only this shows what the engine would otherwise have refused.
        if box.image and (outcome.exit_code, outcome.events, outcome.pending) == (127, _LEAST_EVENTS, False):
            site.started.unlink()
            raise UsageError(
                f"{plan.recipe.argv[0]} is not in the image, or could not start there",
                "name an image that has it with --image",
            )
        if not plan.is_replay:
            report_refusals(outcome, self._caller.reporter)
        return outcome

    def check(
        self,
        caller: Caller,
        argv: Sequence[str],
        *,
        tree: str | None = None,
        protect: Sequence[str] = (),
        timeout_s: float | None = None,
    ) -> Exit:
        """Run a command with no network and keep nothing. The files are `tree`'s, or as they were left."""
        box = replace(self._take_box(), argv=tuple(argv), terminal=caller.stdio.terminal_size())
        store = private_dir(self._live.scratch / "check")
        if tree or protect:
            share_objects(self._plan.source, store)
        if isinstance(runtime := self._live.runtime, Foreseeing):
            self._announce(runtime, box)
        with linked(self._live.runtime, self._site, uplink=False) as link:
            files = replace(self._files, view=link.sandbox.view)
            link.order("check", Staging(files, store, tree, tuple(protect)))
            watch = Watch(caller, link)
            watch.expect("staged")
            box, _ = self._placed(caller, box, link)
            terminal = box.terminal is not None
            return watch.follow(
                _start(link, box),
                terminal=terminal,
                script=None,
                timeout_s=timeout_s,
                farewell=lambda _: None,
            )

    def _announce(self, runtime: Foreseeing, box: Box) -> None:
        boxes, caller = [box, *([self._box] if self._box else [])], self._caller
        runtime.expect(self._site, boxes, caller.reporter, lambda: caller.interrupts.fired)

    def _placed(self, caller: Caller, box: Box, link: Link) -> tuple[Box, Outside | None]:
        if not self._plan.unboxed:
            return box, None
        from orca_runner.runs.outside import on_host

        return on_host(self._plan, caller, box, link.sandbox)

    def _take_box(self) -> Box:
        box, self._box = self._box or self._new_box(), None
        return box

    def _new_box(self) -> Box:
        folder: Path = private_dir(self._live.scratch / f"box{next(self._numbers)}")
        if self._plan.unboxed:
            from orca_runner.runs.outside import unboxed

            return unboxed(self._plan, self._caller, self._copy.path, folder)
        return build_box(self._plan, self._caller.root, self._caller.host, folder)

    def _ending(self, left: Exit) -> Ending:
        side_files: dict[str, Any] = {}
        if left.sent and not self._plan.tape:
            kept = len(left.sent) <= MAX_KEPT_INPUT_BYTES
            # Latin-1 keeps any bytes, and leaves a key among them readable to redaction.
            side_files[INPUT_FILE] = {"latin1": left.sent.decode("latin-1") if kept else None}
        return Ending(left.code, "the time limit was reached" if left.timed_out else None, side_files)


def _transcripts(plan: Plan, box: Box) -> tuple[Path, str] | None:
    homes = [mount.source for mount in box.mounts if mount.target == plan.recipe.home]
    return (homes[0], plan.recipe.sessions) if homes and plan.recipe.sessions and not plan.is_replay else None


def _start(link: Link, box: Box) -> Agent:
    try:
        return link.sandbox.start_agent(box)
    except OrcaError as error:
        raise link.early_failure() or error from None
