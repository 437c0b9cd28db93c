"""Takes the checkout into a run folder as the agent is to see it. Writes only under `.orca` and the cache."""

import os
import re
import stat
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import replace
from pathlib import Path

import msgspec

from orca_runner.errors import UsageError, WorkspaceError
from orca_runner.host import Host
from orca_runner.reporter import Reporter
from orca_runner.workspace import layout, paths
from orca_runner.workspace.bundles import is_bundle
from orca_runner.workspace.carrying import with_edits
from orca_runner.workspace.dependencies import digest
from orca_runner.workspace.dirt import Dirt
from orca_runner.workspace.git import GitError, has_repository
from orca_runner.workspace.history import History, warn_no_git
from orca_runner.workspace.listing import DEFAULT_MTIME_NS, File, Folder, Kind, graft, object_id, tree_id
from orca_runner.workspace.packs import PackWriter, SharedPacks, locked_packs
from orca_runner.workspace.paths import shown
from orca_runner.workspace.pending import settled
from orca_runner.workspace.repository import Source
from orca_runner.workspace.root import check_root, is_tracked
from orca_runner.workspace.scanner import MAX_FILE_BYTES, Scanner
from orca_runner.workspace.selection import IGNORE_FILE, MAX_RULES_BYTES, Place, Reason, Selection, is_cache
from orca_runner.workspace.shadow import init_git_dir
from orca_runner.workspace.start import Dependency, Start

MAX_FILES = 300_000

_ENV_FILE = re.compile(rb"\.env([._-].*)?|.*\.env|\.dev\.vars", re.DOTALL)
_KEY_FILE = re.compile(
    rb"\.env.*|.*\.(pem|key|p12|pfx|jks|keystore|tfstate|tfstate\.backup)|id_(rsa|dsa|ecdsa|ed25519).*"
    rb"|[._]netrc|\.(npmrc|pypirc|pgpass|git-credentials|htpasswd|vault-token|credentials\.json)",
    re.DOTALL,
)
_KEY_FOLDERS = frozenset({b".ssh", b".aws", b".gnupg", b".kube", b".azure"})
# What is said about the paths left out for each reason.
_NOTICES: dict[Reason, tuple[str, str]] = {
    Reason.IGNORED: ("workspace.ignored", "the agent does not see these; --track PATH brings one in"),
    Reason.KEY_FILE: ("workspace.hidden", "these may hold keys; --expose PATH shows one to the agent"),
    Reason.TOO_LARGE: ("workspace.too_large", f"over {MAX_FILE_BYTES >> 20} MiB; --expose PATH shows one"),
    Reason.TOO_DEEP: ("workspace.too_deep", f"more than {paths.MAX_DEPTH} folders deep"),
    Reason.UNREADABLE: ("workspace.unreadable", "the agent does not see these; check their permissions"),
}


class _Cache(msgspec.Struct):
    """The checkout as last seen, and the packs that hold every object that this names."""

    top: Folder = msgspec.field(default_factory=Folder)
    packs: list[str] = []


def capture(
    root: Path,
    run_dir: Path,
    host: Host,
    reporter: Reporter,
    *,
    track: Sequence[str] = (),
    expose: Sequence[str] = (),
    history: int = 50,
    overrides: Mapping[str, bytes],
    mask_env: Callable[[str, bytes], bytes],
    on_top: Path | None = None,
) -> Start:
    """`overrides` is content that the agent sees in place of those files.

    `mask_env(path, data)` gives the placeholder form of any other `.env` file that git does not track.
    `on_top` is a pending folder whose edits are laid over the checkout.
    """
    check_root(root, host.home)
    root, run_dir = root.resolve(), run_dir.absolute()
    track = tuple(_relative(root, pattern, "--track") for pattern in track)
    exposed = _exposed(root, expose, overrides)
    masked = {os.fsencode(path): data for path, data in overrides.items() if not _below(path, exposed)}
    cache_dir = layout.project_cache(host, root)
    cache = layout.read_cached(cache_dir / "checkout", _Cache) or _Cache()

    with (
        # Or the run could start from half of an `apply`.
        settled(host, root, shared=True),
        locked_packs(root) as (file_packs, history_packs),
        PackWriter(file_packs, 0o600) as writer,
        # Git reads the history on another core while we read the files.
        ThreadPoolExecutor(1) as beside,
    ):
        packs = SharedPacks(file_packs, cache.packs)
        # An earlier run, of an agent that had no use for such a file, may have stored it as it is.
        packs.drop_holding(
            {object_id(b"blob", _read_small(root, path) or b"") for path in masked} - _ids(masked)
        )
        if packs.names != cache.packs:
            _forget_all_but(cache.top, packs.ids())

        kept = History(history_packs, cache_dir / "history", history, dict(masked))
        withheld = [*masked, *map(os.fsencode, exposed), *(ours := _own_folders(root, host))]
        checkout = _Checkout(root, host, reporter, track, withheld, packs, writer, kept, beside)
        top = seen = checkout.read(cache.top)
        seen_tree = tree_id(seen, checkout.store)
        if on_top:
            top = with_edits(top, on_top, checkout.store)

        hidden = [path for path, reason in checkout.left_out.items() if reason is Reason.KEY_FILE]
        shown_as = dict(masked)
        for path in filter(_is_env_file, list(hidden)):
            if (real := _read_small(root, path)) is not None:
                del checkout.left_out[path]
                withheld.append(path)
                shown_as[path] = mask_env(os.fsdecode(path), real)
                if shown_as[path] == real:
                    hidden.remove(path)
        for path, data in shown_as.items():
            top = graft(top, paths.split(path), _stand_in(root, path, checkout.store(b"blob", data)))
        tree = tree_id(top, checkout.store)

        if name := writer.finish():
            packs.add(name)
        packs.link_into(pack_dir := init_git_dir(run_dir / "fs"))
        checkout.compare_with_head(seen_tree, pack_dir.parent, withheld)
        if (now := _Cache(seen, packs.names)) != cache:
            layout.write(cache_dir / "checkout", now)
        folders = [path for path, reason in checkout.left_out.items() if reason is Reason.DEPENDENCY]
        folders += [os.fsencode(path) for path in exposed if (root / path).is_dir()]
        dependencies = tuple(
            Dependency(shown(path), digest(root / shown(path)))
            for path in sorted(folders)
            if shown(path) == os.fsdecode(path)
        )
        checkout.wait_for_history()
        repositories = kept.finish(run_dir, reporter)
        side = layout.Layout(layout.VERSION, top.without_stamps(), checkout.excludes, repositories)
        layout.write(run_dir / layout.LAYOUT_FILE, side)

    _report(checkout.left_out, reporter)
    # With no sandbox the snapshots are of the checkout, and must leave out what this has.
    ours += [path for path, reason in checkout.left_out.items() if reason is Reason.BUNDLE]
    start = Start(tree, dependencies, tuple(sorted(map(shown, [*masked, *hidden, *ours]))), exposed, track)
    if checkout.main is None or b"" in kept.failures:
        return start
    dirty = checkout.dirt.result() if checkout.dirt else None
    head, branch = checkout.main.head.decode(), shown(checkout.main.branch.removeprefix(b"refs/heads/"))
    return replace(start, git_head=head or None, git_branch=branch or None, git_dirty=dirty)


class _Checkout(Scanner):
    """Scans the user's own files, which it never changes, and finds the repositories among them."""

    def __init__(
        self,
        root: Path,
        host: Host,
        reporter: Reporter,
        track: Iterable[str],
        withheld: Iterable[bytes],
        packs: SharedPacks,
        writer: PackWriter,
        history: History,
        beside: ThreadPoolExecutor,
    ) -> None:
        self._root, self._host, self._reporter = root, host, reporter
        self._packs, self._writer, self._history, self._beside = packs, writer, history, beside
        self._tracked: dict[bytes, set[bytes]] = {}
        self._nested: list[bytes] = []
        self._jobs: list[Future[None]] = []
        self._count = self._files_read = self._unreported_bytes = 0
        self._reported = False

        self.main = self._add_repository(b"") if has_repository(root) else None
        self.dirt = Dirt(self.main.git, self.main.file_count, beside) if self.main else None
        self.excludes = self.main.excludes if self.main else b""
        if not self.main and not (root / ".gitignore").exists():
            self.excludes = b"node_modules/\n__pycache__/\n"
        super().__init__(Selection(self._tracked, self.excludes, track, withheld), self.store, unlock=False)

    def read(self, cached: Folder) -> Folder:
        top = self.scan(self._root, cached)
        self._jobs.append(self._beside.submit(self._history.pack))
        if self._reported:
            self._reporter.progress("Reading the project", self._files_read, self._files_read)
        return top

    def compare_with_head(self, tree: str, objects: Path, withheld: Iterable[bytes]) -> None:
        """`tree` is what was read, and `objects` holds it."""
        if self.dirt:
            unseen = [path for path, why in self.left_out.items() if why is not Reason.IGNORED]
            self.dirt.scanned(tree, objects, [*unseen, *withheld, *self._nested])

    def wait_for_history(self) -> None:
        slow = bool(wait(self._jobs, timeout=0.5).not_done)
        if slow:
            self._reporter.progress("Packing git history", 0, 1)
        for job in self._jobs:
            job.result()
        if slow:
            self._reporter.progress("Packing git history", 1, 1)

    def reading(self, place: Place, name: bytes) -> None:
        if self.dirt:
            self.dirt.suspect(place.prefix + name)

    def store(self, kind: Kind, data: bytes) -> bytes:
        self._files_read += kind == b"blob"
        # A small file costs about as much as 16 KB more of a large one.
        self._unreported_bytes += len(data) + (16 << 10)
        if self._unreported_bytes > 32 << 20:
            self._unreported_bytes, self._reported = 0, True
            self._reporter.progress("Reading the project", self._files_read)
        oid = object_id(kind, data)
        return oid if oid in self._packs else self._writer.add(kind, data, oid)

    def entering(self, place: Place) -> None:
        nested = place.prefix and os.access(b".git", os.F_OK, dir_fd=place.fd)
        if nested and has_repository(self._root / os.fsdecode(place.prefix)):
            self._nested.append(place.prefix[:-1])
            self._add_repository(place.prefix[:-1])

    def why_not(self, place: Place, name: bytes, is_folder: bool) -> Reason | None:
        if name in _KEY_FOLDERS or not _KEY_FOLDERS.isdisjoint(place.names):
            return Reason.KEY_FILE
        if not is_folder and (_KEY_FILE.fullmatch(name) or _ENV_FILE.fullmatch(name)):
            return Reason.KEY_FILE
        if not is_folder and is_bundle(place.fd, name):
            return Reason.BUNDLE
        # One that ignores itself must still be there, or what it ignores would be snapshotted.
        if name == IGNORE_FILE and not is_folder and not place.is_ignored:
            return None
        reason = super().why_not(place, name, is_folder)
        self._add_to_count(reason is None and not is_folder)
        return reason

    def _add_repository(self, path: bytes) -> Source | None:
        try:
            source = Source(self._root, path, self._host)
        except GitError as error:
            warn_no_git(self._reporter, path, error)
            return None
        self._add_to_count(source.file_count)
        self._jobs.append(self._beside.submit(self._history.add, source))
        for folder, names in source.tracked():
            if (prefix := source.prefix + folder) not in self._tracked:
                for above in paths.parents(prefix):
                    self._tracked.setdefault(above + b"/", set())
            self._tracked.setdefault(prefix, set()).update(names)
        for folder, slash, name in (file.rpartition(b"/") for file in source.bundles):
            self._tracked[source.prefix + folder + slash].discard(name)
        return source

    def _add_to_count(self, files: int) -> None:
        self._count += files
        if self._count > MAX_FILES:
            raise WorkspaceError(
                f"{self._root} has more than {MAX_FILES:,} files that are not ignored",
                "add the large folders to .gitignore, or record in a smaller project",
            )


def _relative(root: Path, given: str, flag: str) -> str:
    path = os.path.relpath(root / given, root)
    try:
        paths.split(path.encode())
    except WorkspaceError, UnicodeError:
        hint = "name a path below the project's top folder, outside .git and .orca"
        raise UsageError(f"{flag} cannot take {given!r}", hint) from None
    return path


def _exposed(root: Path, expose: Iterable[str], overrides: Collection[str]) -> tuple[str, ...]:
    found: list[str] = []
    for path in sorted({_relative(root, given, "--expose") for given in expose}):
        place = root / path
        if not (place.is_file() or place.is_dir()):
            raise UsageError(f"--expose {path}: no such file or folder in {root}", "check the path")
        if place.resolve() != place:
            hint = "name the real path, or use --mount for one outside the project"
            raise UsageError(f"--expose {path} leads through a link", hint)
        # The agent sees a tracked file as it is anyway, and its edits to that must not be lost.
        if not _below(path, found) and (path in overrides or not is_tracked(root, path)):
            found.append(path)
        elif place.is_dir() and not _below(path, found):
            raise UsageError(f"--expose {path} holds tracked files", "expose the untracked paths inside it")
    return tuple(found)


def _below(path: str, folders: Collection[str]) -> bool:
    return paths.within(os.fsencode(path), folders)


def _own_folders(root: Path, host: Host) -> list[bytes]:
    """Our cache, state and keys, where the user keeps them inside the project."""
    own = (folder.resolve() for folder in (host.cache_dir, host.state_dir, host.config_dir))
    return [bytes(folder.relative_to(root)) for folder in own if folder.is_relative_to(root)]


def _is_env_file(path: bytes) -> bool:
    *folders, name = path.split(b"/")
    return _KEY_FOLDERS.isdisjoint(folders) and _ENV_FILE.fullmatch(name) is not None


def _read_small(root: Path, path: bytes) -> bytes | None:
    """Through links, since many a `.env` is one. None if it is not a small file that we can read."""
    file = root / os.fsdecode(path)
    usable = os.path.isfile(file) and file.stat().st_size <= MAX_RULES_BYTES and os.access(file, os.R_OK)
    return file.read_bytes() if usable else None


def _ids(contents: Mapping[bytes, bytes]) -> set[bytes]:
    return {object_id(b"blob", data) for data in (b"", *contents.values())}


def _stand_in(root: Path, path: bytes, blob: bytes) -> File:
    try:
        info = os.stat(root / os.fsdecode(path))
    except OSError:
        return File(stat.S_IFREG | 0o600, DEFAULT_MTIME_NS, blob)
    return File(stat.S_IFREG | stat.S_IMODE(info.st_mode), info.st_mtime_ns, blob)


def _forget_all_but(top: Folder, packed: Collection[bytes]) -> None:
    for _, folder in top.walk():
        folder.stored_stamps = {
            name: s for name, s in folder.stamps.items() if folder.files[name].blob in packed
        }
        if folder.tree not in packed:
            folder.tree = None


def _report(left_out: Mapping[bytes, Reason], reporter: Reporter) -> None:
    for reason, (event, hint) in _NOTICES.items():
        found = sorted(path for path, why in left_out.items() if why is reason)
        if reason is Reason.IGNORED:
            found = [path for path in found if not any(map(is_cache, path.split(b"/")))]
        if found:
            usual = reason in (Reason.IGNORED, Reason.KEY_FILE)
            named = ", ".join(map(shown, found[: 5 if usual else 20]))
            reporter.log("info" if usual else "warn", event, count=len(found), paths=named, hint=hint)


def may_hold_keys(path: bytes) -> bool:
    """Whether a file that git does not track is kept from the agent."""
    names = path.split(b"/")
    return not _KEY_FOLDERS.isdisjoint(names) or any(
        rule.fullmatch(names[-1]) for rule in (_KEY_FILE, _ENV_FILE)
    )
