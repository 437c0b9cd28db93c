"""A project's runs: making their folders, listing them, and finding the one that the user means."""

import os
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from orca_runner.errors import TraceError
from orca_runner.files import private_dir, write_atomic
from orca_runner.trace.format import MANIFEST, RUN_ID
from orca_runner.trace.manifest import epoch_s, read_manifest

# In a fork that a compare made; it names the compare.
ENTRY_FILE = "compare.json"


@dataclass(frozen=True)
class RunInfo:
    run_id: str
    dir: Path
    created_at: str
    parent_run: str | None = None
    fork_point: int | None = None
    adapter: str = ""
    argv: tuple[str, ...] = ()
    exit_code: int | None = None
    sealed: bool = False
    # Why the manifest cannot be read. Such a run stays in the list, so that `last` never means an older one.
    problem: str | None = None
    fork_model: str | None = None

    @property
    def is_replay_report(self) -> bool:
        return self.parent_run is not None and self.fork_point is None


class Store:
    def __init__(self, root: Path, cwd: Path = Path()) -> None:
        self.root, self._cwd = root, cwd
        self.dir = root / ".orca" / "runs"

    def new_run(self) -> Path:
        return self.prepare(f"run_{os.urandom(6).hex()}")

    def prepare(self, name: str = "") -> Path:
        """Make the folder of runs, which git ignores, and the folder `name` in it."""
        run_dir = self.dir / name
        ignore = self.dir.parent / ".gitignore"
        try:
            private_dir(self.dir)
            if not ignore.exists():
                write_atomic(ignore, b"# Recorded runs hold prompts and source code.\n*\n")
            run_dir.mkdir(mode=0o700, exist_ok=not name)
        except OSError as error:
            raise TraceError(
                f"cannot make a run folder in {self.dir}: {error.strerror}",
                "check that you can write to the project and that its disk has room",
            ) from error
        return run_dir

    def runs(self) -> list[RunInfo]:
        """Newest first. A folder with no manifest yet is not a run."""
        found = filter(None, (_describe(self.dir / name) for name in self._names()))
        return sorted(found, key=lambda run: (epoch_s(run.created_at), run.run_id), reverse=True)

    def resolve(self, selector: str) -> Path:
        """The folder of `last`, an id, a unique prefix of one (`run_` may be left out), or a path."""
        if selector == "last":
            runs = self.runs()
            if not runs:
                raise TraceError(f"there are no runs in {self.dir}", "make one with `orca record`")
            # Which fork of a compare is the newest is a matter of chance.
            chosen = (run for run in runs if not (run.is_replay_report or (run.dir / ENTRY_FILE).exists()))
            return next(chosen, runs[0]).dir
        names = self._names()
        if selector in names:
            return self.dir / selector
        matches = sorted(name for name in names if name.startswith((selector, f"run_{selector}")))
        if selector and len(matches) == 1:
            return self.dir / matches[0]
        if selector and os.path.lexists(self._cwd / selector / MANIFEST):
            return (self._cwd / selector).resolve()
        if selector and matches:
            some = ", ".join(matches[:5])
            raise TraceError(f"{selector!r} matches {len(matches)} runs ({some})", "give more of the id")
        raise TraceError(f"there is no run {selector!r} in {self.dir}", "see the runs with `orca list`")

    def _names(self) -> list[str]:
        try:
            return [name for name in os.listdir(self.dir) if RUN_ID.fullmatch(name)]
        except FileNotFoundError, NotADirectoryError:
            return []
        except OSError as error:
            raise TraceError(f"cannot list {self.dir}: {error.strerror}", "check who owns it") from error


def _describe(run_dir: Path) -> RunInfo | None:
    try:
        manifest = read_manifest(run_dir)
    except TraceError as error:
        modified = datetime.fromtimestamp(run_dir.lstat().st_mtime, UTC)
        return RunInfo(
            run_dir.name, run_dir, modified.isoformat(timespec="milliseconds"), problem=error.message
        )
    if manifest is None:
        return None
    return RunInfo(
        run_id=run_dir.name,
        dir=run_dir,
        created_at=manifest["created_at"],
        parent_run=manifest.get("parent_run"),
        fork_point=manifest.get("fork_point"),
        fork_model=manifest.get("fork_model"),
        adapter=manifest["adapter"]["id"],
        argv=tuple(manifest["argv"]),
        exit_code=manifest.get("exit_code"),
        sealed="integrity" in manifest,
    )
