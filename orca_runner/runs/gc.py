"""`orca gc`: old runs, what no run needs any more, and what killed runs have left with an engine."""

import math
import os
import re
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from orca_runner.errors import OrcaError, SandboxError, UsageError
from orca_runner.host import Host
from orca_runner.locks import locked
from orca_runner.runs.caller import Caller
from orca_runner.runs.finding import opened_bundles
from orca_runner.runs.recipe import RECIPE_FILE
from orca_runner.runs.scratch import live_dir
from orca_runner.runs.using import if_alone, is_used
from orca_runner.runtimes.engine import connect
from orca_runner.runtimes.old_images import remove_old
from orca_runner.runtimes.stale import remove_stale
from orca_runner.sharing.staging import drop, sweep
from orca_runner.trace.disk import read_file
from orca_runner.trace.manifest import epoch_s
from orca_runner.trace.store import RunInfo, Store
from orca_runner.workspace.copies import is_held
from orca_runner.workspace.packs import PACK_FILE, locked_packs
from orca_runner.workspace.pending import discard, pending_dir, settled, unfinished, waiting
from orca_runner.workspace.root import project_key

CACHE_DAYS = 30
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
# A run that is not sealed may be another user's, or another machine's, and still going.
_UNSEALED_S = _SECONDS["d"]


@dataclass(frozen=True)
class Policy:
    older_than: str | None
    keep: int | None
    caches: bool
    discard_edits: bool
    dry_run: bool

    @property
    def limit_s(self) -> float:
        """What was last used before this moment goes from the caches."""
        return math.inf if self.caches else time.time() - CACHE_DAYS * _SECONDS["d"]


@dataclass(frozen=True)
class Collected:
    dry_run: bool
    runs: tuple[str, ...]
    # Those of `runs` whose edits were never applied; and runs that stay only because theirs were not.
    edits_dropped: tuple[str, ...]
    kept_for_edits: tuple[str, ...]
    compares: tuple[str, ...]
    caches: tuple[Path, ...]
    # Runs that had left containers or volumes.
    containers: tuple[str, ...]
    images: tuple[str, ...]
    bytes: int


def collect(caller: Caller, policy: Policy) -> Collected:
    root, host, store = caller.root, caller.host, Store(caller.root)
    runs = store.runs()
    wanted = _unwanted(runs, policy, host)
    unapplied = [run_id for run_id in waiting(host, root) if run_id in _without_ancestors(wanted, runs)]
    question = f"The edits of {', '.join(unapplied)} were never applied. Delete them too?"
    agreed = policy.discard_edits or bool(
        unapplied and not policy.dry_run and caller.reporter.confirm(question)
    )
    going = _without_ancestors(wanted if agreed else wanted - set(unapplied), runs)

    scale = _Scale()
    if not policy.dry_run:
        sweep(store.dir)
    # Newest first, so that a kill leaves no fork without its parent.
    gone = [run.run_id for run in runs if run.run_id in going and _drop_run(caller, run, scale, policy)]
    staying = [run for run in runs if run.run_id not in gone]
    compares = list(_orphaned_compares(root, {run.run_id for run in staying}))
    for path in () if policy.dry_run else compares:
        path.unlink(missing_ok=True)
    caches = [*_shared_packs(root, scale, policy), *_working_copies(host, scale, policy)]
    recipes = b"".join(read_file(run.dir / RECIPE_FILE) or b"" for run in staying)
    with if_alone(host) as alone:
        caches += _shelves(host, recipes, scale, policy) if alone else ()
        if alone and not policy.dry_run:
            _clear_litter(caller)
    ended = {run.run_id for run in runs if run.sealed}
    containers, images = _with_the_engine(caller, ended, recipes if alone else None, policy)
    return Collected(
        policy.dry_run,
        tuple(gone),
        tuple(run_id for run_id in unapplied if run_id in gone),
        () if agreed else tuple(unapplied),
        tuple(path.stem for path in compares),
        tuple(caches),
        tuple(containers),
        tuple(images),
        scale.bytes,
    )


def _drop_run(caller: Caller, run: RunInfo, scale: _Scale, policy: Policy) -> bool:
    """Not one that a command has begun to use since it was chosen."""
    if not scale.drop(run.dir, policy):
        return False
    if not policy.dry_run and pending_dir(caller.host, caller.root, run.run_id).exists():
        with settled(caller.host, caller.root):
            discard(caller.host, caller.root, run.run_id)
    return True


def _clear_litter(caller: Caller) -> None:
    """What a kill leaves of a run that had not begun, and of edits that were being discarded."""
    for run_dir in Store(caller.root).dir.glob("run_*"):
        with suppress(OSError):
            run_dir.rmdir()
    unrecovered = {scratch.name for scratch in live_dir(caller.host).glob("run_*")}
    for run_id in set(unfinished(caller.host, caller.root)) - unrecovered:
        with settled(caller.host, caller.root):
            discard(caller.host, caller.root, run_id)


def _with_the_engine(
    caller: Caller, ended: Collection[str], recipes: bytes | None, policy: Policy
) -> tuple[list[str], list[str]]:
    """The runs that had left containers, and old images. Without `recipes`, every image stays."""
    host, containers, images = caller.host, [], []
    try:
        engine = connect(host)
    except SandboxError:
        return [], []
    try:
        containers = remove_stale(engine, host, live_dir(host).resolve(), ended, dry_run=policy.dry_run)
        if recipes is not None:
            named = recipes + host.env.get("ORCA_SIDECAR_IMAGE", "").encode()
            images = remove_old(
                engine, project_key(caller.root), named, policy.limit_s, dry_run=policy.dry_run
            )
    except OrcaError as error:
        caller.reporter.log("warn", "gc.engine", reason=str(error))
    return containers, images


def _unwanted(runs: Sequence[RunInfo], policy: Policy, host: Host) -> set[str]:
    """With both conditions, a run must meet both. With neither, none goes."""
    now, age_s = time.time(), 0.0
    if policy.older_than is not None:
        if not (age := re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]+)?) ?([smhdw])", policy.older_than.strip())):
            raise UsageError(
                f"{policy.older_than!r} is not an age", "write a number and s, m, h, d or w: 30d"
            )
        age_s = float(age[1]) * _SECONDS[age[2]]
    elif policy.keep is None:
        return set()
    if (policy.keep or 0) < 0:
        raise UsageError("--keep counts from 0", "give the number of runs to keep")
    unwanted, newer = set(), 0
    for run in runs:
        passed = now - (epoch_s(run.created_at) or 0)
        going_on = (live_dir(host) / run.run_id).exists() or (not run.sealed and passed < _UNSEALED_S)
        if newer >= (policy.keep or 0) and passed >= age_s and not going_on and not is_used(run.dir):
            unwanted.add(run.run_id)
        # Or a few replays would crowd every recording out.
        newer += not run.is_replay_report
    return unwanted


def _without_ancestors(unwanted: Collection[str], runs: Sequence[RunInfo]) -> set[str]:
    """A fork that stays keeps its ancestors, and a report goes with its recording."""
    going, by_id = set(unwanted), {run.run_id: run for run in runs}
    for run in runs:
        keeps = run.run_id not in going and not (run.is_replay_report and run.sealed)
        while keeps and run.parent_run in going:
            going.remove(run.parent_run)
            run = by_id[run.parent_run]
    return going | {run.run_id for run in runs if run.is_replay_report and run.parent_run in going}


def _orphaned_compares(root: Path, staying: Collection[str]) -> Iterator[Path]:
    for path in (root / ".orca/compares").glob("cmp_*.json"):
        named = re.findall(rb"run_[0-9a-f]{6,32}", read_file(path) or b"")
        if not any(run_id.decode() in staying for run_id in named):
            yield path


class _Scale:
    """Weighs what is deleted. A file with several names counts once all of them have gone."""

    def __init__(self) -> None:
        self.bytes = 0
        self._names_left: dict[tuple[int, int], int] = {}

    def add(self, path: Path) -> None:
        below = (Path(parent, name) for parent, _, names in os.walk(path) for name in names)
        for file in below if path.is_dir() else [path]:
            with suppress(OSError):
                info = file.lstat()
                left = self._names_left[info.st_dev, info.st_ino] = self.names_left(info) - 1
                self.bytes += info.st_size * (left == 0)

    def drop(self, folder: Path, policy: Policy, unless: Callable[[Path], bool] = lambda _: False) -> bool:
        """Delete it, if it is free, and count it."""

        def kept(folder: Path) -> bool:
            if not (stays := unless(folder)):
                self.add(folder)
            return stays

        return not kept(folder) if policy.dry_run else drop(folder, kept)

    def names_left(self, info: os.stat_result) -> int:
        return self._names_left.get((info.st_dev, info.st_ino), info.st_nlink)


def _shared_packs(root: Path, scale: _Scale, policy: Policy) -> list[Path]:
    """Those that no run links to any more."""
    if not (root / ".orca/packs").is_dir():
        return []
    with locked_packs(root) as folders:
        files = [file for folder in folders for file in folder.iterdir() if PACK_FILE.fullmatch(file.name)]
        unused = [file for file in sorted(files) if scale.names_left(file.lstat()) == 1]
        # Of a capture that was killed.
        unused += [file for folder in folders for file in folder.glob("tmp_*")]
        for file in unused:
            scale.add(file)
            if not policy.dry_run:
                file.unlink()
    return [file for file in unused if file.suffix == ".pack"]


def _working_copies(host: Host, scale: _Scale, policy: Policy) -> Iterator[Path]:
    for pool in sorted(host.cache_dir.glob("workspaces/*/copies")):
        if not policy.dry_run:
            sweep(pool)
        with locked(pool):
            # A copy's folder is written to each time that it is handed out.
            aged = _aged(pool.glob("[0-9]*"), policy)
        yield from (slot for slot in aged if scale.drop(slot, policy, unless=is_held))


def _shelves(host: Host, recipes: bytes, scale: _Scale, policy: Policy) -> Iterator[Path]:
    """Opened bundles, dependencies, and copies of agents. A command at work may be using any."""
    for shelf in (
        opened_bundles(host),
        *(host.cache_dir / name for name in ("carried", "installs", "agents")),
    ):
        if not policy.dry_run:
            sweep(shelf)
        for folder in _aged(shelf.glob("[0-9a-f]*"), policy):
            # Only a download can bring an agent's old version back.
            if folder.name.encode() not in recipes and scale.drop(folder, policy):
                yield folder


def _aged(folders: Iterable[Path], policy: Policy) -> list[Path]:
    return sorted(folder for folder in folders if folder.is_dir() and folder.stat().st_mtime < policy.limit_s)
