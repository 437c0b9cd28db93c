"""Says why a run failed, where one cause shows in many ways: a full disk, a deleted folder, a dead engine."""

from pathlib import Path

from orca_runner.errors import OrcaError, SandboxError, TraceError, WorkspaceError
from orca_runner.host import Host
from orca_runner.reporter import Reporter
from orca_runner.room import full_disk
from orca_runner.runtimes.base import Runtime
from orca_runner.runtimes.engine import Engine
from orca_runner.trace.format import MANIFEST
from orca_runner.workspace.layout import LAYOUT_FILE

_MAKE_ROOM = "make room there, as with `orca gc --caches`"


def explained(
    error: OrcaError | OSError, host: Host, runtime: Runtime, run_dir: Path, *, keeps_edits: bool
) -> OrcaError | None:
    """A better error, if there is one. Ask before the run is wound up, which makes room again."""
    said = error.message if isinstance(error, OrcaError) else str(error)
    if keeps_edits and is_deleted(run_dir):
        message = f"{run_dir} was deleted while it was being written, so the run was stopped"
        return TraceError(message, f"any edits are kept: `orca apply {run_dir.name}`")
    if full := _full(host, run_dir):
        kind = next((one for one in (TraceError, WorkspaceError) if isinstance(error, one)), SandboxError)
        return kind(f"the disk of {full} is full: {said}", _MAKE_ROOM)
    if isinstance(error, SandboxError) and isinstance(engine := getattr(runtime, "engine", None), Engine):
        try:
            engine.client.ping()
        except OSError:
            hint = "start it again; what was recorded is kept, and the next command clears up"
            return type(error)(f"the engine has stopped answering: {said}", hint)
    return None


def warn_if_full(host: Host, reporter: Reporter, run_dir: Path) -> None:
    if full := _full(host, run_dir):
        reason = "the disk is full, so the agent's own writes may have failed"
        reporter.log("warn", "disk.full", path=full, reason=reason, hint=_MAKE_ROOM)


def is_deleted(run_dir: Path) -> bool:
    """Of a run that has begun. Its sidecar may have made the folder again, for a blob."""
    return not any((run_dir / name).exists() for name in (MANIFEST, LAYOUT_FILE))


def _full(host: Host, run_dir: Path) -> Path | None:
    return full_disk(run_dir, host.state_dir, host.cache_dir)
