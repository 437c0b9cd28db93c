"""What a RUN argument may be beyond the store's own: the path of a bundle."""

from contextlib import suppress
from pathlib import Path

from orca_runner.errors import TraceError
from orca_runner.host import Host
from orca_runner.trace.format import RUN_ID
from orca_runner.trace.store import Store
from orca_runner.workspace.bundles import SUFFIX


def opened_bundles(host: Host) -> Path:
    return host.cache_dir / "bundles"


class Finder(Store):
    def __init__(self, root: Path, cwd: Path, host: Host) -> None:
        super().__init__(root, cwd)
        self._host = host

    def bundle(self, selector: str) -> Path | None:
        """The file that `selector` means, if it does not mean a run of the store."""
        path = self._cwd / selector
        if selector.endswith(SUFFIX) and not path.is_dir():
            return path
        if selector != "last" and not RUN_ID.fullmatch(selector) and path.is_file():
            with suppress(TraceError):
                super().resolve(selector)
                return None
            return path
        return None

    def resolve(self, selector: str) -> Path:
        if path := self.bundle(selector):
            from orca_runner.runs.bundling import open_bundle

            return open_bundle(path, self._host)
        try:
            return super().resolve(selector)
        except TraceError:
            if selector.startswith("cmp_"):
                hint = f"see it with `orca ui {selector}`, or name one of its forks"
                raise TraceError(f"{selector} is a compare's id, and not a run's", hint) from None
            # Messages about a bundle name its run by id, and their hints must work.
            opened = (
                opened_bundles(self._host).glob(f"[!.]*/{selector}") if RUN_ID.fullmatch(selector) else ()
            )
            if found := max(opened, key=lambda run_dir: run_dir.parent.stat().st_mtime, default=None):
                return found
            raise
