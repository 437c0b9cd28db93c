"""Pages and cards of a project's runs: finding what they need, and writing them."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from orca_runner.errors import TraceError, UsageError
from orca_runner.files import write_atomic
from orca_runner.host import Host
from orca_runner.reporter import Reporter
from orca_runner.trace.format import RUN_ID
from orca_runner.trace.reader import Trace
from orca_runner.trace.store import Store
from orca_runner.views.cards.compare import compare_card
from orca_runner.views.cards.drawing import Card
from orca_runner.views.cards.formats import check_ending, encode
from orca_runner.views.cards.run import chain_card, graph_card
from orca_runner.views.compare_page import compare_page, run_of
from orca_runner.views.comparison import Comparison, load_comparison
from orca_runner.views.costs import PriceOf
from orca_runner.views.log import Log, counted
from orca_runner.views.page import Page, render
from orca_runner.views.redaction import Redaction
from orca_runner.views.run_page import run_page


@dataclass(frozen=True)
class Exported:
    # Of the run or the compare.
    id: str
    path: Path
    bytes: int
    # What the file holds, in words.
    holds: str
    # How many different secrets were taken out, beyond those that the recording had.
    redacted: int


@dataclass(frozen=True)
class Exporter:
    store: Store
    host: Host
    price_of: PriceOf
    reporter: Reporter

    def page(self, name: str) -> tuple[str, Page]:
        """The id that `name` stands for, and its page. A replay's report is shown with its recording."""
        if name.startswith("cmp_"):
            comparison = load_comparison(self.store.root, name)
            logs = self._logs(comparison)
            redaction = self._redaction(*logs.values())
            holds = f"the diffs, last replies and check output of {counted(len(comparison.entries), 'run')}"
            return comparison.compare_id, render(compare_page(comparison, logs, redaction), holds, redaction)
        log = named = self._log(name)
        manifest, report = log.trace.manifest, None
        if "fork_point" not in manifest and (parent := self._relative(manifest.get("parent_run"))):
            log, report = parent, named
        redaction = self._redaction(log, named)
        holds = (
            f"{counted(len(log.events), 'event')} of {log.trace.run_id}: the system prompt, "
            f"the conversation, what tools printed, and {counted(len(log.of('fs.change')), 'diff')}"
        )
        return named.trace.run_id, render(run_page(log, self.price_of, redaction, report), holds, redaction)

    def write_page(self, name: str, path: Path | None, folder: Path) -> Exported:
        if path and path.suffix.lower() not in (".html", ".htm"):
            raise UsageError(
                f"{path.name} does not end in .html", "name a bundle NAME.orca; for a picture, use --card"
            )
        found, page = self.page(name)
        return self._write(found, path or folder / f"{found}.html", page.html, page.holds, page.redacted)

    def write_card(self, name: str, path: Path, to: int | None, *, whole_graph: bool) -> Exported:
        check_ending(path)
        if name.startswith("cmp_"):
            if whole_graph or to is not None:
                raise UsageError("a compare has no graph", "use --card alone, or name one of its forks")
            return self.write_comparison(load_comparison(self.store.root, name), path)
        log = self._log(name)
        draw = graph_card if whole_graph else chain_card
        redaction = self._redaction(log)
        card = draw(log, self.price_of, to, path.name, redaction.text)
        return self._write_card(log.trace.run_id, path, card, redaction)

    def write_comparison(self, comparison: Comparison, path: Path) -> Exported:
        check_ending(path)
        redaction = self._redaction(*self._logs(comparison).values())
        return self._write_card(
            comparison.compare_id, path, compare_card(comparison, redaction.text), redaction
        )

    def _write_card(self, found: str, path: Path, card: Card, redaction: Redaction) -> Exported:
        return self._write(found, path, encode(card, path), card.holds, len(redaction.removed))

    def _write(self, found: str, path: Path, data: bytes, holds: str, redacted: int) -> Exported:
        self.reporter.log(
            "info", "export.writing", path=path, bytes=len(data), holds=holds, redacted=redacted
        )
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            write_atomic(path, data)
        except OSError as error:
            raise UsageError(f"cannot write {path}: {error.strerror}", "name another file") from error
        return Exported(found, path, len(data), holds, redacted)

    def _log(self, run: str) -> Log:
        return Log(Trace.open(self.store.resolve(run)))

    def _relative(self, run_id: str | None) -> Log | None:
        """A run that another names: in the store, or in a bundle that has been opened."""
        with suppress(TraceError):
            if run_id and RUN_ID.fullmatch(run_id) and (log := self._log(run_id)).trace.run_id == run_id:
                return log
        return None

    def _logs(self, comparison: Comparison) -> dict[str, Log]:
        names = {comparison.run_id, *(run_of(comparison, entry) for entry in comparison.entries)}
        return {name: log for name in names if name and (log := self._relative(name))}

    def _redaction(self, *logs: Log) -> Redaction:
        return Redaction({log.trace.dir for log in logs}, self.store.root, self.host)
