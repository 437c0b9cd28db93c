"""Where an agent's edits wait for `orca apply`: outside the project, so that `git clean` leaves them."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from orca_runner.errors import UsageError
from orca_runner.files import private_dir, remove, write_atomic
from orca_runner.host import Host
from orca_runner.locks import locked
from orca_runner.workspace.nofollow import open_root
from orca_runner.workspace.root import project_key

# Written last. A pending folder without it is still being filled.
EDITS_FILE = "edits.msgpack"


def pending_dir(host: Host, root: Path, run_id: str) -> Path:
    """Its path. Nothing is created."""
    if not run_id.replace("_", "").isalnum():
        raise UsageError(f"{run_id!r} is not the id of a run", "see `orca list`")
    return _project_dir(host, root) / run_id


def prepare(host: Host, root: Path, folder: Path) -> None:
    """Make a pending folder, and note whose it is."""
    private_dir(folder)
    write_atomic(private_dir(host.state_dir / "projects") / project_key(root), bytes(root.resolve()))


def follow(host: Host, root: Path) -> None:
    """Take over the edits of the runs that came here with a project that was moved. A copy takes none."""
    own = _project_dir(host, root)
    for folder in own.parent.glob("*/run_*"):
        run = Path(".orca/runs", folder.name)
        if folder.parent != own and (root / run).is_dir():
            with suppress(OSError):
                former = os.fsdecode((host.state_dir / "projects" / folder.parent.name).read_bytes())
                if not (former / run).exists():
                    prepare(host, root, own)
                    folder.rename(own / folder.name)


def set_aside_dir(host: Host, root: Path, run_id: str) -> Path:
    """Where `apply` leaves what it could not bring home."""
    return (
        host.state_dir / "set-aside" / pending_dir(host, root, run_id).relative_to(host.state_dir / "pending")
    )


def waiting(host: Host, root: Path) -> list[str]:
    """The runs whose edits wait, newest first."""
    times = {}
    for file in _project_dir(host, root).glob(f"*/{EDITS_FILE}"):
        with suppress(FileNotFoundError):
            times[file.parent.name] = file.stat().st_mtime_ns
    return sorted(times, key=lambda run_id: -times[run_id])


@contextmanager
def settled(host: Host, root: Path, *, shared: bool = False) -> Iterator[None]:
    """No other command applies or discards edits meanwhile. Those that only read the checkout share it."""
    with locked(private_dir(_project_dir(host, root)), shared=shared):
        yield


def discard(host: Host, root: Path, run_id: str) -> None:
    folder = pending_dir(host, root, run_id)
    (folder / EDITS_FILE).unlink(missing_ok=True)
    # Another command may be at the same work.
    with suppress(FileNotFoundError), open_root(folder.parent) as fd:
        remove(fd, os.fsencode(run_id))


def unfinished(host: Host, root: Path) -> list[str]:
    """The runs whose folder is being filled, or was half discarded."""
    return [one.name for one in _project_dir(host, root).glob("run_*") if not (one / EDITS_FILE).exists()]


def _project_dir(host: Host, root: Path) -> Path:
    return host.state_dir / "pending" / project_key(root)
