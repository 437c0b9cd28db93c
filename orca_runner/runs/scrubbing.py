"""`orca scrub`: a run is written anew without some values, checked, and swapped in."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from filelock import FileLock

from orca_runner.errors import UsageError
from orca_runner.files import private_dir, remove_tree
from orca_runner.runs.bundling import export_bundle, require_whole, scan_for
from orca_runner.runs.caller import Caller
from orca_runner.runs.recipe import RECIPE_FILE, Recipe, read_recipe
from orca_runner.runs.restage import Restaging
from orca_runner.runs.scrub_checks import Checks, checks_of
from orca_runner.runs.testing import Trial, run_tests
from orca_runner.runs.using import at_work, use_alone
from orca_runner.sharing.carried import DEPENDENCIES_FILE
from orca_runner.sharing.contents import Contents, fill
from orca_runner.sharing.eraser import Eraser
from orca_runner.sharing.objects import HEX_ID
from orca_runner.sharing.scan import Scan
from orca_runner.sharing.scrub_events import scrub_events, with_overlapping
from orca_runner.sharing.scrub_git import GitScrub
from orca_runner.sharing.staging import drop, put, staging
from orca_runner.sharing.v0 import plain_entries
from orca_runner.sidecar.strokes import INPUT_FILE
from orca_runner.trace import jsontext
from orca_runner.trace.placeholders import open_vault, read_placeholders
from orca_runner.trace.reader import Trace
from orca_runner.trace.redactor import SHORTEST
from orca_runner.trace.restore import Restorer
from orca_runner.trace.store import Store
from orca_runner.trace.vault import Vault, user_key
from orca_runner.workspace.paths import shown
from orca_runner.workspace.shadow import Shadow

MIN_MATCH = 4
_WORD = re.compile(rb"REDACTED([0-9]{1,6})")


@dataclass(frozen=True)
class Scrubbed:
    run_id: str
    dry_run: bool
    # How many different values were looked for, and in how many places they were.
    values: int
    in_events: int
    in_files: int
    # In what compares and their journals keep about the run.
    in_checks: int
    # The files whose content has changed, in the snapshots or the history.
    paths: tuple[str, ...]
    dropped_fs: bool
    changed: bool
    # By a strict replay of the scrubbed run. None where that was not or could not be tried.
    replays_exactly: bool | None = field(default=None, metadata={"nullable": True})
    why_not: str | None = None
    # Its parent, forks and reports, which have their own copies of what it held.
    related: tuple[str, ...] = ()


def scrub(
    caller: Caller, run: str, matches: Sequence[str], *, dry_run: bool, drop_fs: bool, check: bool
) -> Scrubbed:
    """Without `matches`, what `export` would refuse is erased."""
    # Of two at once, the later swap would bring back what the earlier had erased.
    with (
        FileLock(private_dir(caller.host.state_dir) / "scrub.lock"),
        at_work(caller.host),
        ExitStack() as held,
    ):
        finder = caller.finder
        trace = Trace.open(use_alone(held, finder.resolve(run), caller.reporter))
        return _scrub(caller, trace, finder.bundle(run), held, matches, dry_run, drop_fs, check)


def _scrub(
    caller: Caller,
    trace: Trace,
    bundle: Path | None,
    held: ExitStack,
    matches: Sequence[str],
    dry_run: bool,
    drop_fs: bool,
    check: bool,
) -> Scrubbed:
    """`held` has the locks that are needed until the swap."""
    if any(len(text.strip()) < MIN_MATCH for text in matches):
        raise UsageError(f"--match takes at least {MIN_MATCH} characters", "give the whole value")
    if drop_fs and bundle:
        raise UsageError("a bundle cannot do without its files", "import it, and scrub the run")
    if not bundle and trace.dir.resolve().is_relative_to(caller.host.cache_dir.resolve()):
        raise UsageError(f"{trace.run_id} is a bundle's run", "name the bundle's file")
    require_whole(trace)
    key, contents = user_key(caller.host.config_dir), Contents(trace)
    if drop_fs:
        contents.side_files.pop(RECIPE_FILE, None)
        contents.side_files.pop(DEPENDENCIES_FILE, None)
    values = list(map(os.fsencode, matches)) or _suspects(scan_for(caller, trace), contents, drop_fs)
    values = with_overlapping(values, trace, key)
    checks = held.enter_context(checks_of(caller, trace.run_id))

    with staging(trace.dir.parent.parent if bundle else trace.dir.resolve().parent) as stage:
        new = private_dir(stage / trace.run_id)
        try:
            result = _rewrite(contents, checks, values, new, key, drop_fs=drop_fs)
            if left := _left(Trace.open(new), values):
                raise ValueError(f"it would still be in {left}")
        except ValueError as reason:
            raise UsageError(
                f"that cannot be scrubbed, as the run's own structure has it too: {reason}",
                "nothing was changed; give a longer match",
            ) from None
        if not trace.extended:
            plain = private_dir(stage / "plain" / trace.run_id)
            fill(plain, plain_entries(Contents(Trace.open(new)), fs=not drop_fs))
            new = plain
        result = replace(result, dry_run=dry_run, related=_related(caller, trace))
        if not result.changed:
            return result
        if not dry_run:
            # First, as a second try may no longer find in the run what is to be erased.
            checks.save()
        if not dry_run and bundle:
            export_bundle(caller, Trace.open(new), bundle.resolve(), with_deps=False, force=True)
            drop(trace.dir.parent)
            new = bundle
        elif not dry_run:
            put(new, trace.dir.resolve())
            remove_tree(new)
            new = trace.dir
        held.close()
        return _checked(caller, result, new, replays=RECIPE_FILE in contents.side_files, check=check)


def _suspects(scan: Scan, contents: Contents, drop_fs: bool) -> list[bytes]:
    for _ in scan.run(contents, contents.files() if drop_fs else contents.entries()):
        pass
    # Only a URL's password is ever this short.
    return [value if len(value) >= SHORTEST else b":%s@" % value for value in scan.found]


def _rewrite(
    contents: Contents, checks: Checks, values: list[bytes], run_dir: Path, key: bytes, *, drop_fs: bool
) -> Scrubbed:
    trace, restorer = contents.trace, Restorer(contents.trace, key)
    # Where there is no vault, this is what tells a value's placeholder and its check value from the others.
    restorer.learn(b" ".join(values))
    taken = [int(number) for entry in contents.files() for number in _WORD.findall(entry.data)]
    eraser = Eraser(values, max(taken, default=0) + 1)
    git = GitScrub(contents, eraser)
    if not drop_fs:
        fill(run_dir, git.entries())
    in_files = eraser.erased

    def moved(data: bytes) -> bytes:
        def new_id(old: re.Match[bytes]) -> bytes:
            return git.moved.get(oid := bytes.fromhex(old[0].decode()), oid).hex().encode()

        return HEX_ID.sub(new_id, data)

    side_files: dict[str, Any] = {}
    for name, data in contents.side_files.items():
        document = restorer.value(jsontext.loads(data))
        if name == INPUT_FILE and (strokes := document.get("strokes")):
            typed = eraser.pieces([stroke["text"].encode(errors="surrogatepass") for stroke in strokes])
            for stroke, text in zip(strokes, typed, strict=True):
                stroke["text"] = text.decode(errors="surrogatepass")
        side_files[name] = eraser.value(jsontext.loads(moved(jsontext.dumps(document))))
        if name == RECIPE_FILE:
            own = read_recipe(trace, document, key)[1]
            recipe = _protecting(read_recipe(trace, side_files[name], key)[0], contents, git, eraser)
            side_files[name] = recipe.signed(key)
            if not own:
                del side_files[name]["signature"]
    scrub_events(
        trace, restorer, eraser, run_dir, key, side_files, lambda tree: moved(tree.encode()).decode()
    )
    in_events = eraser.erased - in_files
    in_files += sum(not eraser.is_clean(data) for data in _strays(contents, key)) if values else 0
    in_checks = checks.erase(eraser)
    dropped = drop_fs and (trace.dir / "fs").is_dir()
    return Scrubbed(
        trace.run_id,
        dry_run=False,
        values=len(values),
        in_events=in_events,
        in_files=in_files,
        in_checks=in_checks,
        paths=tuple(sorted(shown(eraser.text(path)) for path in git.changed_paths)),
        dropped_fs=dropped,
        changed=dropped or in_events + in_files + in_checks > 0,
    )


def _strays(contents: Contents, key: bytes) -> Iterator[bytes]:
    """What the folder holds and the run does not need, such as other runs' objects. None of it is kept."""
    run_dir = contents.trace.dir
    for objects, reached in ((contents.fs, contents.in_fs), (contents.history, contents.in_history)):
        yield from (objects.read(oid) for oid in objects if oid not in reached)
    needed = {entry.name for entry in contents.files()}
    for path in run_dir.rglob("*"):
        name = str(path.relative_to(run_dir))
        if name not in needed and "/objects/" not in name and path.is_file() and not path.is_symlink():
            yield path.read_bytes()
    named = {record.get("placeholder") for record in read_placeholders(run_dir)}
    yield from (value for name, value in open_vault(run_dir, Vault(key)) if name.decode() not in named)


def _protecting(recipe: Recipe, contents: Contents, git: GitScrub, eraser: Eraser) -> Recipe:
    """`apply` must not write our word into a file of the user's."""
    first, last = (contents.event_trees[end].hex() for end in (0, -1))
    edited = Shadow(contents.trace.dir / "fs").deltas(first, last)
    spoiled = [
        shown(eraser.text(path))
        for path, _, new in edited
        if (new and new.blob in git.moved) or not eraser.is_clean(path)
    ]
    return replace(
        recipe, start=replace(recipe.start, scrubbed=tuple(sorted({*recipe.start.scrubbed, *spoiled})))
    )


def _left(trace: Trace, values: list[bytes]) -> str | None:
    scan, contents = Scan(dict.fromkeys(values, "")), Contents(trace)
    for entry in scan.run(contents, contents.entries()):
        if not entry.name.startswith("objects/"):
            scan.text(entry.data, entry.name)
    return next((scan.found[value].where for value in values if value in scan.found), None)


def _related(caller: Caller, trace: Trace) -> tuple[str, ...]:
    runs = Store(caller.root).runs()
    parent = trace.manifest.get("parent_run")
    family = {trace.run_id, parent} - {None}
    return tuple(
        run.run_id for run in runs if run.run_id != trace.run_id and {run.run_id, run.parent_run} & family
    )


def _checked(caller: Caller, result: Scrubbed, scrubbed: Path, *, replays: bool, check: bool) -> Scrubbed:
    if not replays:
        return replace(result, replays_exactly=False, why_not="it has no sandbox to build")
    if not check:
        return result
    (case,) = run_tests(caller, [scrubbed], Trial(), Restaging()).cases
    exact = {"pass": True, "fail": False, "error": None}[case.verdict]
    return replace(result, replays_exactly=exact, why_not=case.message)
