"""The progress table of runs that go on side by side, and their log lines, each said once."""

import threading

from orca_runner.reporter import Level, Reporter


class Scoreboard:
    def __init__(self, reporter: Reporter) -> None:
        self._reporter = reporter
        self._states: dict[str, str] = {}
        self._said: set[str] = set()
        self._lock = threading.Lock()

    def row(self, name: str) -> Row:
        row = Row(self, name)
        row.set("waiting")
        return row

    def close(self) -> None:
        self._reporter.status([])

    def _set(self, name: str, state: str) -> None:
        with self._lock:
            self._states[name] = state
            self._reporter.status(list(self._states.items()))

    def _log(self, name: str, level: Level, event: str, fields: dict[str, object]) -> None:
        with self._lock:
            if (line := f"{event}{fields}") not in self._said:
                self._said.add(line)
                self._reporter.log(level, event, **{"of": name, **fields})


class Row(Reporter):
    """The reporter of one of the runs."""

    def __init__(self, board: Scoreboard, name: str) -> None:
        self._board, self._name = board, name

    def set(self, state: str) -> None:
        self._board._set(self._name, state)

    def log(self, level: Level, event: str, /, **fields: object) -> None:
        if event == "fork.live":
            self.set(f"live turn {fields['turn']}")
        else:
            self._board._log(self._name, level, event, fields)
