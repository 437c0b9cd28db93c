"""What the benchmarks share: a user in the lab, clocks, and a row of the table."""

import os
import statistics
import tempfile
import time
from contextlib import closing, contextmanager
from pathlib import Path

from tests.support import lab

PEERS = lab.TOOLS / "peers"


@contextmanager
def bench_user(runtime="bubblewrap"):
    with (
        tempfile.TemporaryDirectory(prefix="orca-bench-", dir="/var/tmp") as home,
        closing(lab.User(runtime, os.getuid(), Path(home))) as user,
    ):
        yield user


def timed_ms(work):
    began = time.perf_counter()
    work()
    return (time.perf_counter() - began) * 1000


def medians(*measures, repeats=9):
    """The median of what each returns. They take turns, so that a slow moment is the same for all."""
    rounds = [[measure() for measure in measures] for _ in range(repeats)]
    return [statistics.median(values) for values in zip(*rounds, strict=True)]


def command_ms(user, argv, cwd=None, env=None):
    """A measure of one command, from its start to its exit."""

    def run():
        result = user.run(argv, cwd, env, timeout=900)
        assert result.returncode == 0, result

    return lambda: timed_ms(run)


def row(work, ours, peer, theirs, goal, unit="ms"):
    ratio = ours / theirs
    verdict = goal and f"{goal:g}, {'met' if ratio <= goal else 'missed'}"
    cells = (
        work,
        f"{ours:,.1f} {unit}",
        peer,
        f"{theirs:,.1f} {unit}",
        f"{ratio:.3f}",
        verdict or "",
    )
    print(f"| {' | '.join(cells)} |", flush=True)
