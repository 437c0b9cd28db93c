"""When a run can no longer be recorded, its agent is stopped and the user is told why."""

import pytest

from orca_runner.workspace.apply import ConflictError
from tests.faults import checks
from tests.faults.disk import disk_at
from tests.faults.processes import is_python
from tests.faults.trial import Moment, Trial
from tests.faults.world import job
from tests.support import lab

pytestmark = pytest.mark.xdist_group("faults")

# It would try for ever. `Trial.run` fails on anything that does not end.
STUBBORN = ["record", "--json", "--", "sh", "-c", "until python3 agent.py Go. 2>/dev/null; do sleep 1; done"]
RUNTIMES = ["bubblewrap", lab.wide("docker")]


def stopped(world, engine, blow, cause):
    """The blow falls while the model is asked for the third time."""
    trial = Trial(world, STUBBORN, Moment("exchange", 3, blow), engine).run()
    assert trial.result.returncode == 1, trial.result
    checks.cause_is_named(trial.result, cause)
    assert len(trial.model.requests) == 3, "the model was asked again"
    return trial


@pytest.mark.parametrize("engine", RUNTIMES, indirect=True)
def test_a_dead_sidecar_ends_the_run(world, engine):
    world.reset("record")
    checks.after(
        stopped(world, engine, lambda trial: trial.strike("sidecar"), "sidecar was killed"), "record"
    )


@pytest.mark.wide
@pytest.mark.parametrize("engine", ["docker"], indirect=True)
def test_a_dead_engine_ends_the_run(world, engine):
    world.reset("record")
    trial = stopped(world, engine, lambda trial: trial.strike("engine"), "engine has stopped")
    assert not any(map(is_python, engine.contained())), "the agent outlived the run"
    checks.nothing_is_mounted(world)
    assert world.orca.apply(dry_run=True).added, "its edits are to be had with no engine"
    checks.after(trial, "record", unattended=False)


@pytest.mark.wide
@pytest.mark.parametrize("engine", ["bubblewrap", "docker"], indirect=True)
def test_a_full_store_ends_the_run(world, engine):
    with disk_at(world.runs.parent) as disk:
        world.reset("record")
        trial = stopped(world, engine, lambda _: disk.fill(inodes=True), "is full")
        (shelved := world.cache / "carried" / ("f" * 40)).mkdir(parents=True)
        assert shelved in world.orca.gc(caches=True).caches, (
            "a run that waits for room keeps gc from making it"
        )
        disk.make_room()
        checks.after(trial, "record", unattended=False)


@pytest.mark.parametrize("engine", RUNTIMES, indirect=True)
def test_git_clean_ends_the_run_and_its_edits_are_kept(world, engine):
    world.reset("record")

    def clean(_):
        world.user.git("clean", "-xdfq", "--exclude=node_modules", cwd=world.project)
        return True

    trial = stopped(world, engine, clean, "was deleted")
    checks.checkout_is_intact(world)
    checks.nothing_is_left(world, engine)
    assert world.orca.runs() == []

    # What the agent started from is gone with the run, so there is no merging with the user's changes.
    notes = world.project / "b/notes.txt"
    before = notes.read_text()
    world.edit_notes("b")
    with pytest.raises(ConflictError, match=r"because of b/notes.txt \([^;]*;[^;]*$"):
        world.orca.apply()
    notes.write_text(before)
    run_id = world.orca.apply().run_id
    notes.write_text(notes.read_text() + "the user's own\n")
    assert trial.model.finished_commands() == list(job("b"))[:2]
    checks.edits_are_there(world, run_id, trial.model.finished_commands())
    checks.edits_apply(world, world.base, job("a"))
