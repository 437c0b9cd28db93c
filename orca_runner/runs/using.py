"""Keeps `gc`, `scrub` and `import` from pulling a run or a cache from under another command."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from orca_runner.errors import TraceError
from orca_runner.files import private_dir
from orca_runner.host import Host
from orca_runner.locks import locked, take
from orca_runner.reporter import Reporter
from orca_runner.runs.scratch import live_dir
from orca_runner.trace.store import Store

if TYPE_CHECKING:
    from orca_runner.trace.reader import Trace


@contextmanager
def at_work(host: Host) -> Iterator[None]:
    """For a command that makes a run, or uses what is in the cache."""
    with locked(private_dir(host.cache_dir), shared=True):
        yield


@contextmanager
def if_alone(host: Host) -> Iterator[bool]:
    """Whether no command of this user's is `at_work` or has a run going. None starts meanwhile."""
    with ExitStack() as stack:
        free = take(stack, host.cache_dir, wait=False) or not host.cache_dir.exists()
        yield free and not any(map(is_used, live_dir(host).glob("run_*")))


@contextmanager
def using(store: Store, run: str, host: Host) -> Iterator[Trace]:
    """The run, which stays as it is meanwhile."""
    from orca_runner.trace.reader import Trace

    with at_work(host), ExitStack() as stack:
        if not take(stack, run_dir := store.resolve(run), shared=True):
            raise _gone(run_dir)
        yield Trace.open(run_dir)


def use_alone(stack: ExitStack, run_dir: Path, reporter: Reporter) -> Path:
    """For a command that replaces the run. Waits for those that use it."""
    if not take(stack, run_dir, wait=False):
        if run_dir.exists():
            reporter.log("info", "run.waiting", run=run_dir.name, reason="another command is using it")
        if not take(stack, run_dir):
            raise _gone(run_dir)
    return run_dir


def is_used(folder: Path) -> bool:
    with ExitStack() as stack:
        return not take(stack, folder, wait=False) and folder.exists()


def _gone(run_dir: Path) -> TraceError:
    return TraceError(f"there is no run {run_dir.name} any more", "see the runs with `orca list`")
