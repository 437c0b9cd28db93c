"""Winding a run up is itself safe against a kill."""

import os
import subprocess

import pytest

from orca_runner.host import Host
from orca_runner.runtimes.base import Site
from orca_runner.runtimes.bubblewrap import Bubblewrap
from tests.faults import checks
from tests.faults.points import shares, struck
from tests.faults.trial import Moment, Trial
from tests.support.runs import PATIENCE_S

pytestmark = pytest.mark.xdist_group("faults")


def test_a_kill_half_way_through_a_scratch_folder_keeps_the_run(world):
    """In which order its files go is up to the file system, so this takes the worst."""

    def half_removed(trial):
        (scratch,) = world.state.glob("live/run_*")
        kept = any(world.state.glob(f"pending/*/{scratch.name}/edits.*"))
        if not (kept and trial.last_call == "unlinkat" and not trial.victims("sidecar")):
            return False
        trial.strike("all")
        (scratch / "started").unlink(missing_ok=True)
        return True

    world.reset("record")
    moment = Moment("exchange", 4, half_removed)
    trial = Trial(world, world.arguments("record"), moment).run()
    assert moment.landed
    checks.after(trial, "record", unattended=False)


@pytest.mark.wide
@pytest.mark.parametrize(
    ("clock", "share"),
    [(clock, share) for clock in ("orca", "sidecar") for share in shares(f"again {clock}", 6)],
)
def test_a_second_kill_during_recovery_loses_nothing(world, clock, share):
    first = []

    def kill_all(trial):
        return trial.strike("all")

    def crash(_):
        world.reset("record")
        first.append(Trial(world, world.arguments("record"), Moment("exchange", 4, kill_all)).run())

    struck(world, "list", kill_all, clock=clock, share=share, reset=crash)
    checks.after(first[-1], "record", unattended=False)


def test_a_sandbox_that_was_half_made_is_ended_and_no_other(bubblewrap, tmp_path):
    runtime = Bubblewrap(Host({"HOME": str(tmp_path), "PATH": os.environ["PATH"]}))
    site = Site("run_1", tmp_path / "run_1", tmp_path)
    # Each waits for its input before it runs anything.
    ours, other = (
        subprocess.Popen(
            [runtime.bwrap, "--ro-bind", "/", "/", "--block-fd", "0", "true", tmp_path / name / "home"],
            stdin=subprocess.PIPE,
        )
        for name in ("run_1", "run_12")
    )
    with ours, other:
        runtime.sweep(site)
        assert ours.wait(PATIENCE_S) != 0
        other.stdin.close()
        assert other.wait(PATIENCE_S) == 0


def test_a_mount_that_goes_while_the_sidecar_starts_does_not_fail_the_run(any_user):
    once = any_user.home / "failed-once"
    wrapper = f"""#!/bin/sh
if [ "$2" = --dev-bind ] && mkdir {once} 2>/dev/null; then
  echo "bwrap: Can't bind mount / on /: Unable to apply mount flags" >&2; exit 1
fi
exec /usr/bin/bwrap "$@"
"""
    any_user.write(any_user.home, {"bin/bwrap": wrapper})
    (any_user.home / "bin/bwrap").chmod(0o755)
    env = {"PATH": f"{any_user.home}/bin:{any_user.env['PATH']}"}
    result = any_user.orca("record", "--", "echo", "ran", cwd=any_user.project({}), env=env)
    assert (result.returncode, result.stdout, once.exists()) == (0, "ran\n", True), result
