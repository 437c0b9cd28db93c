"""Runs that go on side by side, each on a thread of its own."""

import os
import resource
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from typing import Any

from orca_runner.errors import SandboxLost
from orca_runner.runs.caller import Caller
from orca_runner.runs.scoreboard import Scoreboard
from orca_runner.runtimes.kubernetes.depot import BATCHES

# A run mostly waits, so more of them than there are cores can share a machine.
DEFAULT_JOBS = max(4, os.cpu_count() or 1)
# On a cluster it is the client's threads and the providers' rate limits that set the bound.
CLUSTER_JOBS = 32
ATTEMPTS = 3


class Scheduler:
    def __init__(self, caller: Caller, jobs: int) -> None:
        self.board = Scoreboard(caller.reporter)
        self._interrupts = caller.interrupts
        self._counted, self._spare = ThreadPoolExecutor(jobs), ThreadPoolExecutor(1)
        self._futures: list[Future[Any]] = []

    def start[T](self, work: Callable[..., T], *args: object, counted: bool = True) -> Future[T]:
        """Work that is not `counted` among the jobs has one more thread to share."""
        future = (self._counted if counted else self._spare).submit(work, *args)
        self._futures.append(future)
        return future

    def finish(self) -> None:
        while True:
            try:
                wait(self._futures)
                break
            except KeyboardInterrupt:
                self._interrupts.fire()
        self._counted.shutdown()
        self._spare.shutdown()
        self.board.close()


@contextmanager
def side_by_side(caller: Caller, jobs: int | None, runtime: str | None = None) -> Iterator[Scheduler]:
    """Leaving waits for all the work. A Ctrl-C is passed on to it, through `caller.interrupts`."""
    on_cluster = (runtime or caller.host.env.get("ORCA_RUNTIME")) == "kubernetes"
    scheduler = Scheduler(caller, jobs or (CLUSTER_JOBS if on_cluster else DEFAULT_JOBS))
    if on_cluster:
        # Each run holds some twenty descriptors, and the usual soft limit is 1024.
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 1 << 16)), hard))
    with BATCHES.batch():
        try:
            yield scheduler
        except BaseException:
            caller.interrupts.fire()
            raise
        finally:
            scheduler.finish()


def again_if_lost[T](caller: Caller, work: Callable[[], T]) -> T:
    """`work` must start from nothing each time. Only the attempt that ends counts."""
    for _ in range(ATTEMPTS - 1):
        try:
            return work()
        except SandboxLost as error:
            if caller.interrupts.fired:
                raise
            caller.reporter.log("warn", "run.retry", reason=error.message)
    return work()
