"""The calls that read a run, or draw it."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from orca_runner.api.project import Project

if TYPE_CHECKING:
    from orca_runner.agents.price import Price
    from orca_runner.trace.derive import Checkpoint
    from orca_runner.trace.event import Event
    from orca_runner.trace.reader import Trace
    from orca_runner.views.blame import Blame
    from orca_runner.views.comparison import Comparison
    from orca_runner.views.content import Detail
    from orca_runner.views.export import Exported, Exporter
    from orca_runner.views.files import Diff, Verified
    from orca_runner.views.graph import Graph
    from orca_runner.views.log import Log
    from orca_runner.views.parting import Parting
    from orca_runner.views.prompt import Prompt
    from orca_runner.views.server import Viewer
    from orca_runner.views.timeline import Timeline


class Reading(Project):
    def show(
        self,
        run: str = "last",
        *,
        kinds: Sequence[str] = (),
        turns: Sequence[int] | None = None,
        housekeeping: bool = False,
    ) -> Timeline:
        """What looks wrong, usage and cost, and a row for each event of these kinds and turns."""
        from orca_runner.views.timeline import timeline

        return timeline(self._log(run), self._price_of, kinds=kinds, turns=turns, housekeeping=housekeeping)

    def event(self, run: str, seq: int) -> Detail:
        """One event in full, decoded for reading."""
        from orca_runner.views.content import detail

        return detail(self._log(run), seq)

    def graph(self, run: str = "last", *, to: int | None = None) -> Graph:
        """Recorded and inferred edges. With `to`, only what led to that event."""
        from orca_runner.views.graph import graph

        return graph(self._log(run, warn=True), to)

    def blame(self, run: str, path: str | os.PathLike[str]) -> Blame:
        """The turns and tool calls that changed a file, or the files in a folder."""
        from orca_runner.views.blame import blame, locate

        log = self._log(run, warn=True)
        return blame(log, locate(log, Path(path), self.cwd, self.root))

    def diff_runs(self, a: str, b: str) -> Parting:
        """Where two runs first part, in conversation and in files."""
        from orca_runner.views.parting import parting

        return parting(self._log(a), self._log(b))

    def prompt(self, run: str = "last", *, turn: int | None = None) -> Prompt:
        """The system prompt and tools that the agent sent, without details of the machine."""
        from orca_runner.views.prompt import prompt

        return prompt(self._log(run, warn=True), turn)

    def ui(self, run: str = "last", *, port: int = 0) -> Viewer:
        """Serve the page of a run or a compare on loopback, until the result is closed."""
        from orca_runner.views.server import Viewer

        return Viewer(self._exporter().page(run)[1].html, port)

    def export(self, run: str = "last", path: str | os.PathLike[str] | None = None) -> Exported:
        """Write the page of a run or a compare as one HTML file, by default named after it."""
        return self._exporter().write_page(run, None if path is None else self.cwd / path, self.cwd)

    def card(
        self, run: str, path: str | os.PathLike[str], *, to: int | None = None, graph: bool = False
    ) -> Exported:
        """Draw what led to event `to`, or the `graph`, as SVG, PNG or GIF by the ending of `path`."""
        return self._exporter().write_card(run, self.cwd / path, to, whole_graph=graph)

    def share(self, comparison: Comparison, path: str | os.PathLike[str]) -> Exported:
        """Draw a compare's verdicts, as SVG, PNG or GIF by the ending of `path`."""
        return self._exporter().write_comparison(comparison, self.cwd / path)

    def events(self, run: str = "last") -> Iterator[Event]:
        """A line that cannot be read is skipped, and logged at the end."""
        return self._reported(self.open(run))

    def checkpoints(self, run: str = "last") -> list[Checkpoint]:
        from orca_runner.trace.derive import checkpoints

        return checkpoints(self.events(run))

    def diff(self, run: str = "last", *, turn: int | None = None) -> Diff:
        """What the run changed, or only the tools that one turn asked for."""
        from orca_runner.views.files import diff

        return diff(self.open(run), turn)

    def verify(self, run: str = "last") -> Verified:
        from orca_runner.runs.recipe import RECIPE_FILE
        from orca_runner.views.files import verify

        trace = self.open(run)
        match trace.side_file(RECIPE_FILE):
            case {"home_tree": str(tree)}:
                return verify(trace, [tree])
        return verify(trace, [])

    def _log(self, run: str, *, warn: bool = False) -> Log:
        """With `warn`, for a view that has no place of its own for damage."""
        from orca_runner.views.log import Log

        log = Log(self.open(run))
        for problem in log.damage() if warn else ():
            self._reporter.log("warn", "trace.problem", run=log.trace.run_id, problem=problem)
        return log

    def _exporter(self) -> Exporter:
        from orca_runner.views.export import Exporter

        return Exporter(self._store(), self._host, self._price_of, self._reporter)

    def _price_of(self, model: str) -> Price | None:
        from orca_runner.routing.price_cache import cached_price

        return cached_price(model, self._host)

    def _reported(self, trace: Trace) -> Iterator[Event]:
        yield from trace.events()
        for problem in trace.problems:
            self._reporter.log("warn", "trace.problem", run=trace.run_id, problem=problem)
