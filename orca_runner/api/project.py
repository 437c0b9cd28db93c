"""What every call starts from: the project, its host and its runs."""

import os
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from copy import copy
from functools import wraps
from pathlib import Path
from types import FunctionType
from typing import TYPE_CHECKING, Self

from orca_runner.errors import UsageError
from orca_runner.host import Host
from orca_runner.reporter import Reporter
from orca_runner.runs.finding import Finder
from orca_runner.runs.scratch import abandoned
from orca_runner.trace.store import RunInfo
from orca_runner.workspace.pending import follow
from orca_runner.workspace.root import find_root

if TYPE_CHECKING:
    from orca_runner.runs.caller import Caller, Interrupts
    from orca_runner.runtimes.console import Stdio
    from orca_runner.trace.reader import Trace

# The parameters that take several values.
_LISTS = frozenset(
    (
        *("args", "command", "env", "mount", "expose", "track", "allow", "tunnel", "setup_allow"),
        *("runs", "paths", "models", "protect", "skip", "kinds", "matches", "names"),
    )
)


def _taking_lone_strings(method: Callable[..., object]) -> Callable[..., object]:
    """A string is a sequence of strings too, and `skip="a.py"` would skip four files of one letter."""
    names = dict(enumerate(method.__code__.co_varnames))

    def listed(name: str | None, value: object) -> object:
        return [value] if name in _LISTS and isinstance(value, str | os.PathLike) else value

    @wraps(method)
    def call(*args: object, **keywords: object) -> object:
        return method(
            *(listed(names.get(place), value) for place, value in enumerate(args)),
            **{name: listed(name, value) for name, value in keywords.items()},
        )

    return call


class Project:
    def __init_subclass__(cls) -> None:
        for name, method in vars(cls).items():
            if isinstance(method, FunctionType) and not name.startswith("_"):
                setattr(cls, name, _taking_lone_strings(method))

    def __init__(
        self,
        cwd: str | os.PathLike[str] = ".",
        *,
        env: Mapping[str, str] | None = None,
        reporter: Reporter | None = None,
    ) -> None:
        self.cwd = Path(cwd).resolve()
        if not self.cwd.is_dir():
            raise UsageError(f"{self.cwd} is not a folder", "name the project's folder")
        self._host = Host(env)
        self._reporter = reporter or Reporter()
        self._interrupts: Interrupts | None = None
        self.root = find_root(self.cwd, self._host.home)

    def runs(self) -> list[RunInfo]:
        """Newest first."""
        return self._store().runs()

    def open(self, run: str = "last") -> Trace:
        """A streaming reader of the run."""
        from orca_runner.trace.reader import Trace

        return Trace.open(self._store().resolve(run))

    def stopped_by(self, interrupts: Interrupts) -> Self:
        """A copy whose runs end as on a Ctrl-C once `interrupts.fire()` is called, from any thread."""
        other = copy(self)
        other._interrupts = interrupts
        return other

    def _using(self, run: str) -> AbstractContextManager[Trace]:
        from orca_runner.runs.using import using

        return using(self._store(), run, self._host)

    def _caller(self, stdio: Stdio | None) -> Caller:
        from orca_runner.runs.caller import Caller, Interrupts
        from orca_runner.runtimes.console import Stdio

        self._recover()
        interrupts = self._interrupts or Interrupts()
        return Caller(self.root, self.cwd, self._host, self._reporter, stdio or Stdio(), interrupts)

    def _store(self) -> Finder:
        self._recover()
        return Finder(self.root, self.cwd, self._host)

    def _recover(self) -> None:
        for scratch in abandoned(self._host):
            from orca_runner.runs.live import wind_up

            wind_up(self._host, self._reporter, scratch)
        follow(self._host, self.root)
