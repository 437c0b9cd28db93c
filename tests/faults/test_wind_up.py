"""Winding a run up is itself safe against a kill."""

import pytest

from tests.faults import checks
from tests.faults.points import shares, struck
from tests.faults.trial import Moment, Trial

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
