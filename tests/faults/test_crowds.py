"""Eight commands at once in one project, `gc` among them.

Each is held at a seeded step until the others are held, blocked or done; then they go on in a seeded order.
"""

import math
import random
import re
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from tests.faults import checks
from tests.faults.points import SEED
from tests.faults.trial import Moment, Trial
from tests.faults.world import SECRET, job
from tests.support import lab
from tests.support.runs import PATIENCE_S, eventually, stored_bytes, succeeded

pytestmark = pytest.mark.xdist_group("faults")

MIXES = 30
# Longer than a command takes between two steps, unless it waits for a lock.
_STILL_S = 0.3
# Roughly the steps of `orca` in each. One that is over before its step simply runs through.
_STEPS = {"record": 350, "replay": 300, "fork": 300, "apply": 120, "scrub": 200, "reimport": 80, "gc": 60}
# `spare` may be deleted at any time. Its id then names nothing, or a bundle that has been opened.
_GONE = r"there is no run '?{0}|{0} is a bundle's run"


def commands(world):
    spare, base = world.spare, world.base
    return {name: world.arguments(name) for name in _STEPS} | {
        "replay spare": ["replay", spare, "--strict", "--json"],
        "replay bundle": ["replay", world.bundle, "--strict", "--no-trace", "--json"],
        "scrub base": ["scrub", base, "--match", "Do the job", "--no-check", "--json"],
        "export": ["export", spare, "-o", world.home / "out.orca", "--json"],
        "list": world.arguments("list"),
        "gc caches": ["gc", "--caches", "--json"],
    }


class Member:
    def __init__(self, world, name, arguments, step):
        self.name, self._step, self.go = name, step, threading.Event()
        self.moved = self._call = None
        self.trial = Trial(world, arguments, self._tick, patience_s=4 * PATIENCE_S)

    def is_still(self):
        return self.moved and time.monotonic() - self.moved > _STILL_S

    def _tick(self, trial):
        # Trying a lock again and again is waiting.
        if not (self.moved and trial.last_call == self._call == "flock"):
            self.moved = time.monotonic()
        self._call = trial.last_call
        if trial.clocks["orca"] >= self._step:
            self.go.wait()


def crowd(world, names, chance):
    known = commands(world)
    members = [
        Member(world, name, known[name], chance.randrange(_STEPS.get(name.split()[0], 20))) for name in names
    ]
    with ThreadPoolExecutor(len(members)) as pool, ExitStack() as stack:
        running = {member: pool.submit(member.trial.run) for member in members}
        for member in members:
            stack.callback(member.go.set)
        for member in chance.sample(members, len(members)):
            while not all(future.done() or one.is_still() for one, future in running.items()):
                time.sleep(0.02)
            member.moved = time.monotonic()
            member.go.set()
    return [(member.name, future.result()) for member, future in running.items()]


@pytest.mark.parametrize("mix", [0, *map(lab.wide, range(1, MIXES))])
def test_eight_commands_at_once_all_do_their_work(world, mix):
    chance = random.Random(f"{SEED} crowd {mix}")
    names = ["gc", *chance.choices(sorted(commands(world)), k=7)]
    world.reset("record")
    done = crowd(world, names, chance)

    print(*(trial.result for _, trial in done), sep="\n")
    for _, trial in done:
        checks.no_traceback(trial.result)
        if trial.result.returncode:
            assert re.match(_GONE.format(world.spare), trial.result.json["error"]["message"]), trial.result
    checks.nothing_is_left(world, None)
    checks.runs_open(world)
    if "apply" in names:
        checks.edits_are_there(world, world.base, job("a"))
        changed = [bool(trial.result.json["added"]) for name, trial in done if name == "apply"]
        assert changed.count(True) == 1, "one of them does it all"
    else:
        checks.checkout_is_intact(world)
        checks.edits_apply(world, world.base, job("a"))
    scrubbed = any(name == "scrub" and not trial.result.returncode for name, trial in done)
    if scrubbed and "reimport" not in names:
        assert not any(SECRET.encode() in data for _, data in stored_bytes(world.runs / world.spare))

    for run_id in (trial.result.json["runId"] for name, trial in done if name == "record"):
        checks.started_from_a_whole_checkout(world, run_id)

    world.edit_notes("b")
    for name, trial in done:
        if name in ("record", "fork"):
            run_id = trial.result.json["runId" if name == "record" else "forkRunId"]
            checks.exchanges_are_kept(world, [run_id], checks.EXCHANGES)
            checks.edits_apply(world, run_id, trial.model.finished_commands())
    checks.gc_leaves_no_litter(world)


def beside(world, first, held, second):
    """Runs `second` while `first` is held, which is from when `held()` until `second` is done or blocked."""
    known, later = commands(world), []

    def start_second(_):
        if not held():
            return False
        later.append(pool.submit((member := Member(world, second, known[second], math.inf)).trial.run))
        eventually(lambda: later[0].done() or member.is_still(), second)
        return True

    with ThreadPoolExecutor(1) as pool:
        done = [Trial(world, known[first], Moment("orca", 0, start_second)).run(), later[0].result()]
    return [succeeded(trial.result) for trial in done]


@pytest.mark.wide
def test_a_recording_waits_for_an_apply(world):
    world.reset("record")
    _, recorded = beside(world, "apply", (world.project / "a/made.txt").exists, "record")
    checks.started_from_a_whole_checkout(world, recorded.json["runId"])


@pytest.mark.wide
@pytest.mark.parametrize("second", ["gc", "scrub", "reimport"])
def test_a_run_is_not_taken_from_under_its_replay(world, second):
    world.reset()
    replayed, other = beside(world, "replay spare", lambda: any(world.state.glob("live/run_*")), second)
    assert replayed.json["matchedExact"] == checks.EXCHANGES
    assert other.json["runs"] == [] if second == "gc" else "run.waiting" in other.stderr, other
