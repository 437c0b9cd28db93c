"""Bundles: writing one from a run, and opening or importing one."""

import hashlib
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from orca_runner.config.user import find_gateway
from orca_runner.errors import OrcaError, TraceError, UsageError
from orca_runner.files import private_dir
from orca_runner.host import Host
from orca_runner.runs.caller import Caller
from orca_runner.runs.finding import opened_bundles
from orca_runner.runs.install_cache import cached
from orca_runner.runs.recipe import RECIPE_FILE, Recipe, read_recipe
from orca_runner.runs.using import use_alone
from orca_runner.sharing.bundle import read_bundle, write_bundle
from orca_runner.sharing.carried import DEPENDENCIES_FILE, carried_trees, store_folder
from orca_runner.sharing.contents import Contents, Entry, fill
from orca_runner.sharing.scan import Finding, Scan, known_secrets, needs_vault
from orca_runner.sharing.staging import put, staging
from orca_runner.sharing.v0 import check_recipe
from orca_runner.trace import jsontext
from orca_runner.trace.reader import Trace
from orca_runner.trace.restore import Restorer
from orca_runner.trace.store import Store
from orca_runner.trace.vault import user_key
from orca_runner.workspace import dependencies
from orca_runner.workspace.packs import PackWriter, link_or_copy
from orca_runner.workspace.shadow import init_git_dir


@dataclass(frozen=True)
class Bundled:
    run_id: str
    path: Path
    bytes: int
    image: str | None
    # The dependency folders that it carries, and those that must be installed where it is replayed.
    carries: tuple[str, ...]
    expects: tuple[str, ...]
    # The flags that a replay of it needs, since a bundle is granted nothing.
    needs_flags: tuple[str, ...]
    # Placeholders whose values only the vault has. With any, a replay of the bundle is not exact.
    needs_vault: tuple[str, ...]
    # What the scan found and `force` let through.
    secrets: tuple[Finding, ...]


@dataclass(frozen=True)
class Arrived:
    run_id: str
    run_dir: Path
    replaced: bool


def export_bundle(caller: Caller, trace: Trace, path: Path, *, with_deps: bool, force: bool) -> Bundled:
    require_whole(trace)
    stored, key = trace.side_file(RECIPE_FILE), user_key(caller.host.config_dir)
    recipe, _ = read_recipe(trace, Restorer(trace, key).value(stored), key)
    mounts = [f"--mount {mount.source}:{mount.target}" for mount in recipe.mounts]
    if mounts and not force:
        raise UsageError(
            f"{trace.run_id} was recorded with {mounts[0]}, and a bundle cannot ask for a host's files",
            "record without it; or pass --force, and give the flag to each replay",
        )
    # Unsigned, it is a stranger's run to its maker too, and so replays here as it will elsewhere.
    stored.pop("signature", None)
    replaced = {RECIPE_FILE: _document(stored | {"mounts": []})}
    trees = carried_trees(trace)
    with tempfile.TemporaryDirectory() as more:
        if with_deps and (trees := _with_dependencies(caller, recipe, trees, Path(more))):
            replaced[DEPENDENCIES_FILE] = _document({"trees": trees})
        contents = Contents(trace, replaced, Path(more).resolve())
        scan = scan_for(caller, trace)
        write_bundle(path, vetted(caller, scan, contents, contents.entries(), force=force))
        lost = needs_vault(contents)
    exposed, install = recipe.start.exposed, recipe.install
    provided = (*trees, *exposed, *(install.folders if install else ()))
    hosts = dict.fromkeys((*recipe.egress.allow, *install.allow)) if install and not trees else {}
    return Bundled(
        trace.run_id,
        path,
        path.stat().st_size,
        recipe.image,
        tuple(trees),
        tuple(one.path for one in recipe.start.dependencies if one.path not in provided),
        (
            *mounts,
            *(f"--env {name}" for name in recipe.secret_env),
            *(f"--expose {one}" for one in exposed),
            *(f"--setup-allow {host}" for host in hosts),
        ),
        lost,
        scan.findings(),
    )


def require_whole(trace: Trace) -> None:
    if trace.integrity() == "unsealed":
        raise UsageError(f"{trace.run_id} is still being recorded", "wait for its end")
    if problems := trace.verify():
        raise TraceError(f"{trace.run_id} is damaged: {problems[0]}", "`orca verify` lists the damage")


def scan_for(caller: Caller, trace: Trace) -> Scan:
    gateway = find_gateway(caller.host)
    keys = [gateway.key] if gateway and gateway.key else []
    return Scan(known_secrets(trace.dir, caller.root, caller.host, keys))


def vetted(
    caller: Caller, scan: Scan, contents: Contents, entries: Iterable[Entry], *, force: bool
) -> Iterator[Entry]:
    """The entries, and after the last a refusal if there were secrets in them."""
    count = 0
    for count, entry in enumerate(scan.run(contents, entries), 1):
        caller.reporter.progress("Searching for secrets", count)
        yield entry
    caller.reporter.progress("Searching for secrets", count, count)
    if not force:
        scan.refuse_if_any(contents.trace.run_id)


def open_bundle(path: Path, host: Host) -> Path:
    """Its run as a folder in the cache. A bundle that is refused leaves nothing."""
    if not path.is_file():
        raise TraceError(f"there is no bundle {path}", "check the path")
    with path.open("rb") as file:
        home = opened_bundles(host).resolve() / hashlib.file_digest(file, "sha256").hexdigest()[:32]
        if not home.is_dir():
            file.seek(0)
            with staging(home.parent) as stage, refusing(path):
                run_dir = unpack(private_dir(stage / home.name), read_bundle(file, path))
                trace = Trace.open(run_dir)
                if problems := trace.verify():
                    raise ValueError(problems[0])
                read_recipe(trace, trace.side_file(RECIPE_FILE), b"")
                Contents(trace).in_fs  # noqa: B018  Raises if a snapshot is not whole.
                with suppress(OSError):  # Another command has just opened the same.
                    run_dir.parent.rename(home)
    home.touch()
    return next(home.iterdir())


@contextmanager
def refusing(source: object) -> Iterator[None]:
    try:
        yield
    except ValueError as reason:
        raise TraceError(f"{source} is refused: {reason}", "nothing was kept; get a new copy of it") from None


def unpack(parent: Path, entries: Iterable[Entry]) -> Path:
    """A run folder in `parent`, named after the run. Raises ValueError for a run that is not to be had."""
    run_dir = private_dir(parent / "run")
    try:
        fill(run_dir, entries)
        trace = Trace.open(run_dir)
        if trace.integrity() == "mismatch":
            raise ValueError("its events were altered after the run was sealed")
        recipe = trace.side_file(RECIPE_FILE)
    except OrcaError as error:
        if "upgrade" in (error.hint or ""):
            raise
        raise ValueError(error.message.replace(f"{run_dir}/", "").replace(str(run_dir), "it")) from None
    check_recipe(recipe)
    if isinstance(recipe, dict) and recipe.pop("signature", None) is not None:
        # A signature lifted from another run would win this tape that run's grants.
        (run_dir / RECIPE_FILE).write_bytes(_document(recipe))
    return run_dir.rename(parent / trace.run_id)


def take_in(caller: Caller, source: Path, *, force: bool) -> Arrived:
    """Add a checked run folder to the project's runs."""
    store = Store(caller.root)
    target = store.dir / source.name
    if (replaced := os.path.lexists(target)) and not force:
        raise UsageError(
            f"{source.name} is in this project already",
            "pass --force to replace it, and lose whatever only the copy here has, such as its vault",
        )
    with ExitStack() as held, staging(store.prepare()) as stage:
        with suppress(TraceError):
            use_alone(held, target, caller.reporter)
        put(shutil.copytree(source, stage / source.name, copy_function=_link), target)
    return Arrived(source.name, target, replaced)


def _link(source: str, target: str) -> None:
    link_or_copy(Path(source), Path(target))


def _with_dependencies(
    caller: Caller, recipe: Recipe, carried: dict[str, str], run_dir: Path
) -> dict[str, str]:
    trees = dict(carried)
    set_up = (cached(caller.host, recipe.install.key, own=False) if recipe.install else None) or {}
    with PackWriter(init_git_dir(run_dir / "fs"), 0o600) as pack:
        for one in recipe.start.dependencies:
            if one.path in carried or one.path in recipe.start.exposed:
                continue
            if folder := set_up.get(recipe.workspace / one.path):
                trees[one.path] = store_folder(folder, {}, pack.add)
                continue
            folder = caller.root / one.path
            usable = dependencies.is_installed(caller.root, one.path)
            if not usable or dependencies.digest(folder) != one.digest:
                raise UsageError(
                    f"{one.path} has changed since the recording" if usable else f"{one.path} is missing",
                    "install the dependencies from the lock file of the recording, or record again",
                )
            patch = dependencies.relocate(folder, caller.root, recipe.workspace)
            trees[one.path] = store_folder(folder, patch, pack.add)
        pack.finish()
    return trees


def _document(value: Any) -> bytes:
    return jsontext.dumps(value, indent=True) + b"\n"
