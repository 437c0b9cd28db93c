"""Who asks for a run, and from where."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from orca_runner.config.consent import require_consent
from orca_runner.host import Host
from orca_runner.reporter import Reporter
from orca_runner.runs.finding import Finder
from orca_runner.runtimes.console import Stdio


class Interrupts:
    """Carries a Ctrl-C, which only the main thread gets, to runs on other threads."""

    def __init__(self) -> None:
        self.fired = False
        self._listeners: set[Callable[[], None]] = set()
        self._lock = threading.Lock()

    def fire(self) -> None:
        with self._lock:
            self.fired = True
            for listener in self._listeners:
                listener()

    @contextmanager
    def heard_by(self, listener: Callable[[], None]) -> Iterator[None]:
        with self._lock:
            self._listeners.add(listener)
            if self.fired:
                listener()
        try:
            yield
        finally:
            with self._lock:
                self._listeners.remove(listener)


@dataclass(frozen=True)
class Caller:
    # The project's checkout on this host, and the folder in it that relative paths start from.
    root: Path
    cwd: Path
    host: Host
    reporter: Reporter
    stdio: Stdio
    interrupts: Interrupts = field(default_factory=Interrupts)

    @property
    def finder(self) -> Finder:
        return Finder(self.root, self.cwd, self.host)

    def consent(self, trust: bool) -> Callable[[Path, bytes, Sequence[str]], None]:
        """Takes a file, its content, and what it asks for. Raises unless the user agrees, or has."""
        return partial(require_consent, self.host, self.reporter, granted=trust)
