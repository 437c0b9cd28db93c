"""Finding the scratch folders of runs whose `orca` is gone. Every command looks, so this stays light."""

from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

from orca_runner.host import Host
from orca_runner.locks import take


def live_dir(host: Host) -> Path:
    return host.state_dir / "live"


def abandoned(host: Host, wait_for: Path | None = None) -> Iterator[Path]:
    """Each is locked while the caller works on it. With `wait_for`: that one, once its lock is free."""
    for scratch in [wait_for] if wait_for else live_dir(host).resolve().glob("run_*"):
        with ExitStack() as stack:
            if take(stack, scratch, wait=bool(wait_for)):
                yield scratch
