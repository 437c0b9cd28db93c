"""Runs in progress, and the one way that they are wound up: at their end, or after a kill.

Each has a scratch folder, locked while its `orca` lives. A waiting shell winds it up if `orca` is killed;
if that is killed too, the next command does.
"""

import fcntl
import json
import os
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from orca_runner.errors import OrcaError, SandboxError, SandboxLost
from orca_runner.files import private_dir, remove_tree, write_atomic
from orca_runner.host import Host
from orca_runner.locks import take
from orca_runner.plain import from_plain, to_plain
from orca_runner.reporter import Reporter
from orca_runner.runs.causes import explained, is_deleted, warn_if_full
from orca_runner.runs.link import linked
from orca_runner.runs.scratch import live_dir
from orca_runner.runtimes import layers
from orca_runner.runtimes.base import Runtime, Site
from orca_runner.runtimes.bubblewrap import Bubblewrap
from orca_runner.runtimes.choice import choose_runtime
from orca_runner.runtimes.engine import ENGINE_VARIABLES
from orca_runner.runtimes.far.runtime import FarRuntime, Foreseeing, uncollected
from orca_runner.runtimes.interpreter import module_command, module_env
from orca_runner.runtimes.unboxed import Unboxed
from orca_runner.sidecar.job import Ending, Job
from orca_runner.sidecar.lifeline import SIDECAR_LOCK
from orca_runner.trace.format import MANIFEST
from orca_runner.trace.vault import user_key
from orca_runner.workspace.pending import EDITS_FILE, prepare

_REMAINS = "remains.json"
_CUT_OFF = Ending(error="the run was cut off")
# A sidecar whose lifeline broke is sealing a run. One that takes longer than this is stuck.
_SIDECAR_PATIENCE_S = 60


@dataclass(frozen=True)
class _Remains:
    """What it takes to wind a run up. No secret is in it."""

    run_dir: Path
    runtime: str
    engine_env: dict[str, str]
    site: Site | None = None
    job: Job | None = None


class LiveRun:
    def __init__(self, host: Host, runtime: Runtime, scratch: Path, run_dir: Path) -> None:
        self._host, self.runtime, self.scratch, self.run_dir = host, runtime, scratch, run_dir
        self.keeps_edits = False
        self._save(None, None)

    def begin(self, site: Site, job: Job) -> None:
        """Call before anything starts, with a job that has no secrets in it yet."""
        self._save(site, job)
        if job.files.pending_dir and site.origin:
            prepare(self._host, site.origin.root, job.files.pending_dir)
            self.keeps_edits = True

    def _save(self, site: Site | None, job: Job | None) -> None:
        engine_env = {name: self._host.env.get(name, "") for name in ENGINE_VARIABLES}
        engine_env |= self.runtime.variables if isinstance(self.runtime, Foreseeing) else {}
        remains = _Remains(self.run_dir, self.runtime.name, engine_env, site, job)
        write_atomic(self.scratch / _REMAINS, json.dumps(to_plain(remains)).encode())


@contextmanager
def live_run(host: Host, reporter: Reporter, runtime: Runtime, run_dir: Path | None) -> Iterator[LiveRun]:
    """Guard a new, empty run folder; without one, the run is written to scratch and thrown away."""
    name = run_dir.name if run_dir else f"run_{os.urandom(6).hex()}"
    with ExitStack() as stack:
        scratch = private_dir(live_dir(host)).resolve() / name
        stack.enter_context(_undertaker(host, scratch))
        # Until it is locked, another command may take it for abandoned and remove it.
        while not take(stack, private_dir(scratch)):
            pass
        stack.callback(wind_up, host, reporter, scratch, runtime)
        (scratch / SIDECAR_LOCK).touch()
        if isinstance(runtime, Bubblewrap):
            stack.enter_context(runtime.head_start(scratch))
        live = LiveRun(host, runtime, scratch, run_dir or private_dir(scratch / name))
        try:
            yield live
        except (OrcaError, OSError) as error:
            if better := explained(error, host, runtime, live.run_dir, keeps_edits=live.keeps_edits):
                raise better from error
            raise
        warn_if_full(host, reporter, live.run_dir)


@contextmanager
def _undertaker(host: Host, scratch: Path) -> Iterator[None]:
    """A shell that waits for a line from us, and winds the run up if we die without sending it."""
    command = [
        "/bin/sh",
        "-c",
        'read _ || exec "$@"',
        "sh",
        *module_command("orca_runner.runs.undertaker", scratch),
    ]
    env = host.bare_env() | module_env()
    null = subprocess.DEVNULL
    shell = subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=null, stderr=null, cwd="/", env=env, start_new_session=True
    )
    try:
        yield
    finally:
        # A second Ctrl-C can cut our own winding up short.
        if scratch.exists() and shell.stdin:
            shell.stdin.close()
        else:
            shell.communicate(b"\n")


def wind_up(host: Host, reporter: Reporter, scratch: Path, runtime: Runtime | None = None) -> None:
    """Seal a recording that is not, then remove all else. On a failure, everything stays for another try."""
    try:
        if (scratch / _REMAINS).exists():
            remains = from_plain(json.loads((scratch / _REMAINS).read_bytes()), _Remains)
            started = remains.site is not None and remains.site.started.exists()
            if remains.site and remains.job:
                engine_host = Host({**host.env, **remains.engine_env})
                runtime = runtime or (Unboxed() if remains.runtime == Unboxed.name else None)
                runtime = runtime or choose_runtime(engine_host, required=remains.runtime)
                _await_sidecar(scratch)
                if started and _recover(host, runtime, remains.site, remains.job):
                    reporter.log("warn", "run.recovered", run=remains.run_dir.name)
                runtime.sweep(remains.site)
                if (pending := remains.job.files.pending_dir) and not (pending / EDITS_FILE).exists():
                    remove_tree(pending)
            if not (started and (remains.run_dir / MANIFEST).exists()):
                remove_tree(remains.run_dir)
            # First, since half a scratch folder would be read as a run that never started.
            (scratch / _REMAINS).unlink()
        remove_tree(scratch)
    except (OrcaError, OSError) as error:
        # Only the agent needed these, and the next try may be long in coming.
        with suppress(OSError):
            layers.release(scratch)
        hint = "the next command tries again"
        reporter.log("warn", "run.unrecovered", run=scratch.name, reason=str(error), kept=scratch, hint=hint)


def _recover(host: Host, runtime: Runtime, site: Site, job: Job) -> bool:
    """Whether the run had yet to be sealed."""
    # What a lost pod had is gone with it.
    with suppress(SandboxLost):
        if uncollected(site).exists():
            # Leaving fetches what the far side has.
            with linked(runtime, site, uplink=False):
                pass
        if job.files.pending_dir and _is_open(job.run_dir):
            _seal(host, runtime, site, job)
            return True
        if job.files.pending_dir and is_deleted(job.run_dir) and not isinstance(runtime, FarRuntime):
            # Hours of the agent's work must not go with a `git clean -xdf` in the checkout.
            _seal(host, runtime, site, replace(job, run_dir=private_dir(site.scratch / "salvage")))
            return False
    if job.run_dir.parent == site.scratch or not _is_open(job.run_dir):
        return False
    from orca_runner.sidecar.runlog import RunLog

    # There are no edits to keep, so it takes no sidecar.
    log = RunLog.resume(replace(job, vault_key=user_key(host.config_dir)))
    log.end(_CUT_OFF, None, 0, False)
    return True


def _is_open(run_dir: Path) -> bool:
    manifest = run_dir / MANIFEST
    return manifest.exists() and "integrity" not in json.loads(manifest.read_bytes())


def _await_sidecar(scratch: Path) -> None:
    deadline = time.monotonic() + _SIDECAR_PATIENCE_S
    with (scratch / SIDECAR_LOCK).open() as lock:
        while True:
            try:
                return fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                if time.monotonic() > deadline:
                    raise SandboxError("its sidecar is still at work", "try again later") from None
                time.sleep(0.005)


def _seal(host: Host, runtime: Runtime, site: Site, job: Job) -> None:
    with linked(runtime, site, uplink=False) as link:
        job = replace(
            job, files=replace(job.files, view=link.sandbox.view), vault_key=user_key(host.config_dir)
        )
        link.order("recover", [job, _CUT_OFF])
        kind, value = link.news.get()
        if kind != "outcome":
            raise link.failure(kind, value)
