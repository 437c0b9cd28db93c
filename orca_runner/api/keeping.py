"""The calls that move, clean or apply stored runs."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from orca_runner.api.project import Project
from orca_runner.errors import TraceError

if TYPE_CHECKING:
    from orca_runner.runs.bundling import Arrived, Bundled
    from orca_runner.runs.gc import Collected
    from orca_runner.runs.remote import Plain, Pushed, RemoteRun
    from orca_runner.runs.scrubbing import Scrubbed
    from orca_runner.workspace.apply import Applied


class Keeping(Project):
    def apply(self, run: str = "last", *, dry_run: bool = False, skip: Sequence[str] = ()) -> Applied:
        """Bring a run's edits into the checkout: three-way, all or nothing, but for the paths in `skip`."""
        from orca_runner.runs.homecoming import apply_run

        return apply_run(self._caller(None), self._with_edits(run), dry_run=dry_run, skip=skip)

    def discard(self, run: str = "last") -> str:
        """Stop keeping a run's edits for `apply`, and return its id. The run stays."""
        from orca_runner.workspace.pending import discard, settled

        run_id = self._with_edits(run).name
        with settled(self._host, self.root):
            discard(self._host, self.root, run_id)
        return run_id

    def bundle(
        self, run: str, path: str | os.PathLike[str], *, with_deps: bool = False, force: bool = False
    ) -> Bundled:
        """Write all that a replay needs as one file. Refuses a run with secrets in it, unless `force`."""
        from orca_runner.runs.bundling import export_bundle

        with self._using(run) as trace:
            return export_bundle(self._caller(None), trace, self.cwd / path, with_deps=with_deps, force=force)

    def import_bundle(self, path: str | os.PathLike[str], *, force: bool = False) -> Arrived:
        """Add a bundle's run to the project's. `force` replaces a run of the same id."""
        from orca_runner.runs.bundling import open_bundle, take_in
        from orca_runner.runs.using import at_work

        with at_work(self._host):
            return take_in(self._caller(None), open_bundle(self.cwd / path, self._host), force=force)

    def export_v0(self, run: str, folder: str | os.PathLike[str], *, force: bool = False) -> Plain:
        """Write a run folder with whole bodies, for any reader of orca-trace v0."""
        from orca_runner.runs.remote import export_plain

        with self._using(run) as trace:
            return export_plain(self._caller(None), trace, self.cwd / folder, force=force)

    def push(
        self, run: str = "last", *, gateway: str | None = None, fs: bool = False, force: bool = False
    ) -> Pushed:
        """Send a run to a gateway; with `fs`, its snapshots too."""
        from orca_runner.runs.remote import push

        with self._using(run) as trace:
            return push(self._caller(None), trace, gateway, fs=fs, force=force)

    def pull(self, key: str, *, gateway: str | None = None, force: bool = False) -> Arrived:
        """Fetch a run from a gateway. `force` replaces a run of the same id."""
        from orca_runner.runs.remote import pull

        return pull(self._caller(None), key, gateway, force=force)

    def remote_runs(
        self, *, gateway: str | None = None, source: str | None = None, limit: int | None = None
    ) -> list[RemoteRun]:
        from orca_runner.runs.remote import list_remote

        return list_remote(self._caller(None), gateway, source, limit or 20)

    def scrub(
        self,
        run: str = "last",
        matches: Sequence[str] = (),
        *,
        dry_run: bool = False,
        drop_fs: bool = False,
        check: bool = True,
    ) -> Scrubbed:
        """Erase `matches`, or else the secrets that a scan finds. With `check`, then replay the run."""
        from orca_runner.runs.scrubbing import scrub

        return scrub(self._caller(None), run, matches, dry_run=dry_run, drop_fs=drop_fs, check=check)

    def gc(
        self,
        *,
        older_than: str | None = None,
        keep: int | None = None,
        caches: bool = False,
        discard_edits: bool = False,
        dry_run: bool = False,
    ) -> Collected:
        """Delete old runs, unused caches and stale containers. The reporter is asked about waiting edits."""
        from orca_runner.runs.gc import Policy, collect

        return collect(self._caller(None), Policy(older_than, keep, caches, discard_edits, dry_run))

    def _with_edits(self, run: str) -> Path:
        """A run's folder. It may be gone, as after `git clean -xdf`, while the edits still wait."""
        from orca_runner.workspace.pending import waiting

        store = self._store()
        try:
            return store.resolve(run)
        except TraceError:
            kept = waiting(self._host, self.root)
            named = (
                kept[:1] if run == "last" else [name for name in kept if name.startswith((run, f"run_{run}"))]
            )
            if len(named) != 1:
                raise
            return store.dir / named[0]
