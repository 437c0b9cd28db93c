"""What must hold after any fault. Each check raises AssertionError, with the promise that was broken."""

import os
import re
import stat
from contextlib import suppress

from orca_runner import Orca
from orca_runner.host import Host
from orca_runner.reporter import Reporter
from orca_runner.workspace.pending import waiting
from orca_runner.workspace.shadow import Shadow
from tests.faults.world import RUNNING, SECRET, job, mounts
from tests.support.runs import eventually, fingerprint, stored_bytes

EXCHANGES = 4
_EFFECTS = job("a") | job("b")


def after(trial, command, *, unattended=True):
    """All the checks. With `unattended`, the command must have cleaned up before any other is run."""
    world = trial.world
    no_traceback(trial.result)
    if command == "apply":
        checkout_is_old_or_new(world)
    else:
        checkout_is_intact(world)
    if unattended:
        nothing_is_left(world, trial.engine)
    if trial.engine:
        trial.engine.start()
    recover(world)
    runs_open(world)
    new = [run.run_id for run in world.orca.runs() if run.run_id not in (world.base, world.spare)]
    if command in ("record", "fork"):
        exchanges_are_kept(world, new, trial.model.finished_exchanges())
        if command == "record":
            world.edit_notes("b")
        if done := trial.model.finished_commands():
            edits_apply(world, new[0], done)
    if command in RUNNING and trial.result.returncode == 0:
        success_is_true(world, command, new)
    if command not in RUNNING:
        is_finished_by_a_second_try(world, command)
    if command != "apply":
        edits_apply(world, world.base, job("a"))
    nothing_is_left(world, trial.engine)
    gc_leaves_no_litter(world)


def no_traceback(result):
    """The agent may print one of its own."""
    assert not re.search(r"File \S*orca_runner/", result.stderr), f"a traceback: {result}"


def checkout_is_intact(world):
    now = fingerprint(world.project)
    changed = [path for path in {*now, *world.before} if now.get(path) != world.before.get(path)]
    assert not changed, f"the checkout has changed: {changed}"


def checkout_is_as_it_was(world):
    """But for the times of its folders."""
    now = fingerprint(world.project)
    assert (now.keys(), _files(now, world)) == (world.before.keys(), _files(world.before, world)), (
        "it has changed"
    )


def checkout_is_old_or_new(world):
    """Each file is the user's or the agent's, and whole. Git sees nothing else."""
    effects = {world.project / name: text for step in job("a").values() for name, text in step.items()}
    old, new = _files(world.before, world), _files(fingerprint(world.project), world)
    for path in {*old, *new}:
        applied = [effects[path] and effects[path].encode()] if path in effects else []
        assert new.get(path) in (old.get(path), *applied), f"{path} is neither old nor new"
    status = world.user.git("status", "--porcelain", cwd=world.project)
    assert ".orca" not in status, f"git sees a folder of ours: {status}"


def started_from_a_whole_checkout(world, run):
    """From all of the edits of `base`, or none."""
    tree = next(event.attrs["tree"] for event in world.orca.open(run).events() if event.type == "fs.snapshot")
    files = {
        name: data.decode() for name, (data, _) in Shadow(world.runs / run / "fs").read_files(tree).items()
    }
    effects = {name: text for step in job("a").values() for name, text in step.items() if "build" not in name}
    assert len({files.get(name) == text for name, text in effects.items()}) == 1, (
        "it started from half an apply"
    )


def recover(world):
    """Any command does it."""
    heard = _Warnings()
    Orca(world.project, env=world.user.env, reporter=heard).runs()
    assert not heard.unrecovered, f"a run is not recovered: {heard.unrecovered}"


def runs_open(world):
    orca = world.orca
    for run in orca.runs():
        verdict = orca.verify(run.run_id)
        assert run.sealed and verdict.ok, f"{run.run_id} is not whole: {run} {verdict}"
        if run.run_id in (world.base, world.spare):
            exchanges_are_kept(world, [run.run_id], EXCHANGES)


def exchanges_are_kept(world, runs, finished):
    kept = sum(_answers(world, run) for run in runs)
    assert kept >= finished, f"the agent had {finished} answers, and {kept} are kept"


def edits_apply(world, run, commands):
    assert run in waiting(Host(world.user.env), world.project), f"no edits of {run} wait"
    world.orca.apply(run)
    edits_are_there(world, run, commands)


def edits_are_there(world, run, commands):
    for command in commands:
        for name, text in _EFFECTS[command].items():
            path = world.project / name
            assert (path.read_text() if path.is_file() else None) == text, f"the edit of {name} is lost"
        if "commit" in command:
            subject = world.user.git(
                "for-each-ref", "--format=%(subject)", f"refs/orca/{run}", cwd=world.project
            )
            assert subject.strip() == command[-1], "the agent's commit is lost"


def success_is_true(world, command, new):
    """A command that exits 0 has the whole run."""
    assert len(new) == 1, "it exited 0 with no run"
    (end,) = (event for event in world.orca.open(new[0]).events() if event.type == "run.end")
    assert "error" not in end.attrs, f"it exited 0, and its run ends with {end.attrs}"
    if command != "replay":
        exchanges_are_kept(world, new, EXCHANGES)


def is_finished_by_a_second_try(world, command):
    orca = world.orca
    if command not in ("import", "gc"):
        assert {world.base, world.spare} <= {run.run_id for run in orca.runs()}, "a run is lost"
    if command == "apply":
        orca.apply(world.base)
        edits_are_there(world, world.base, job("a"))
        assert not (world.project / "a/old").exists(), "a folder that the agent deleted is still there"
    elif command == "scrub":
        # All of the value is left, or none.
        holders = [place for place, data in stored_bytes(world.runs / world.spare) if SECRET.encode() in data]
        again = orca.scrub(world.spare, [SECRET], check=False)
        assert bool(holders) == bool(again.in_events) == bool(again.in_files), "it is half scrubbed"
        assert not any(SECRET.encode() in data for _, data in stored_bytes(world.runs / world.spare))
    elif command == "gc":
        orca.gc(keep=0, caches=True)
        assert [run.run_id for run in orca.runs()] == [world.base], "gc has not kept just the run with edits"
    else:
        orca.import_bundle(world.bundle, force=True)
        assert world.spare in [run.run_id for run in orca.runs()]
    runs_open(world)


def nothing_is_left(world, engine):
    """That no process of the command's is left, `Trial.run` has seen."""
    nothing_is_mounted(world)
    left = list(world.state.glob("live/run_*"))
    if engine and engine.process.poll() is None:
        left += engine.leftovers()
        with suppress(AssertionError):
            eventually(lambda: left or not engine.running(), "the containers' processes to end")
        left += engine.running()
    assert not left, f"left behind: {left}"


def nothing_is_mounted(world):
    left = [point for _, point in mounts() if world.state in point.parents]
    assert not left, f"still mounted: {left}"


def cause_is_named(result, cause):
    """In orca's own error, if it has one."""
    if result.returncode:
        said = " ".join(result.json.get("error", {}).values()) or result.stderr
        assert re.search(cause, said), f"the cause is not named: {said}"


def gc_leaves_no_litter(world):
    orca = world.orca
    orca.gc()
    litter = [path for path in world.runs.iterdir() if path.name not in [run.run_id for run in orca.runs()]]
    litter += [*world.state.glob("live/*"), *world.project.glob(".orca-*")]
    edits = waiting(Host(world.user.env), world.project)
    litter += [path for path in world.state.glob("pending/*/*") if path.name not in edits]
    litter += [*world.cache.rglob(".orca-staging-*"), *world.project.glob(".orca/packs/**/tmp_*")]
    assert not litter, f"litter: {litter}"


class _Warnings(Reporter):
    def __init__(self):
        self.unrecovered = []

    def log(self, level, event, /, **fields):
        if event == "run.unrecovered":
            self.unrecovered.append(fields)


def _answers(world, run):
    events = world.orca.open(run).events()
    return sum(event.type == "model.response" and not event.attrs.get("error") for event in events)


def _files(found, world):
    return {
        path: content
        for path, (mode, _, _, content) in found.items()
        if not stat.S_ISDIR(mode) and not os.path.relpath(path, world.project).startswith((".git/", ".orca-"))
    }
