"""Containers and volumes that outlived their run, as after a crash of the engine or of the machine."""

from collections.abc import Collection
from pathlib import Path

from orca_runner.host import Host
from orca_runner.runtimes.containers import LABEL, Containers
from orca_runner.runtimes.engine import Engine, engine_errors


def remove_stale(
    engine: Engine, host: Host, live_dir: Path, ended: Collection[str], *, dry_run: bool
) -> list[str]:
    """The ids of their runs. An engine may be shared, so a run must be known as this user's or as `ended`."""
    with engine_errors("list what runs have left"):
        containers = engine.client.containers(all=True, filters={"label": LABEL})
        volumes = engine.client.volumes({"label": LABEL})["Volumes"] or []
    # A sidecar is started on its scratch folder, and a workspace's volume lies over a working copy.
    marks = (f"{live_dir}/", f"lowerdir={host.cache_dir.resolve()}/")
    ours = {
        left["Labels"][LABEL]
        for left in (*containers, *volumes)
        if left["Labels"][LABEL] in ended
        or (
            engine.shares_files
            and any(mark in f"{left.get('Command')} {left.get('Options')}" for mark in marks)
        )
    }
    stale = sorted(run_id for run_id in ours if not (live_dir / run_id).exists())
    for run_id in () if dry_run else stale:
        Containers(engine, run_id).sweep()
    return stale
