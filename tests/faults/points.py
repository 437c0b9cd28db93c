"""Seeded moments in a command's progress. ORCA_FAULT_SEED picks others."""

import os
import random

from tests.faults.trial import Moment, Trial, spans

SEED = os.environ.get("ORCA_FAULT_SEED", "0")
_VICTIMS = ("orca", "sidecar", "agent")
_SPANS = {}


def shares(name, count):
    """One in each of `count` equal parts of the way, so that no stretch of it goes untried."""
    chance = random.Random(f"{SEED} {name}")
    return [(part + chance.random()) / count for part in range(count)]


def struck(world, command, blow, *, clock, share, alive="orca", engine=None, reset=None):
    """Runs it with a `blow` at this share of the way that `clock` goes while `alive` lives."""
    reset = reset or world.reset
    if (command, engine) not in _SPANS:
        reset(command)
        _SPANS[command, engine] = spans(world, command, _VICTIMS, engine)
    readings = _SPANS[command, engine][alive, clock]
    place = int(share * len(readings))
    # A run may take a few steps fewer than the one that was measured. A blow that missed does not count.
    for back in (0, 2, 5, 12, 30, 80):
        reset(command)
        moment = Moment(clock, readings[max(0, place - back)], blow)
        trial = Trial(world, world.arguments(command), moment, engine).run()
        if moment.landed:
            print(f"struck at {moment.landed}\n{trial.result}")
            return trial
    raise AssertionError("the moment never came")
