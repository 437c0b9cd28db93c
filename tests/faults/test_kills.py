"""A kill at any moment loses nothing and leaves nothing."""

import pytest

from tests.faults import checks
from tests.faults.points import shares, struck

pytestmark = pytest.mark.xdist_group("faults")

# Command, runtime, victim, and how many points by each clock. `all` is every process, the engine's too.
# `interrupt` is a Ctrl-C to `orca`.
PLAN = [
    ("record", "bubblewrap", "orca", {"orca": 14, "sidecar": 3, "exchange": 1}),
    ("record", "bubblewrap", "sidecar", {"sidecar": 14, "agent": 1, "exchange": 1}),
    ("record", "bubblewrap", "agent", {"agent": 4, "exchange": 1, "event": 1}),
    ("record", "bubblewrap", "all", {"orca": 6, "sidecar": 6}),
    ("replay", "bubblewrap", "orca", {"orca": 7, "event": 1}),
    ("replay", "bubblewrap", "sidecar", {"sidecar": 5}),
    ("replay", "bubblewrap", "agent", {"agent": 3}),
    ("replay", "bubblewrap", "all", {"orca": 3}),
    ("fork", "bubblewrap", "orca", {"orca": 7, "exchange": 1}),
    ("fork", "bubblewrap", "sidecar", {"sidecar": 7, "event": 1}),
    ("fork", "bubblewrap", "agent", {"agent": 2, "exchange": 1}),
    ("fork", "bubblewrap", "all", {"orca": 2, "sidecar": 2}),
    ("record", "docker", "orca", {"orca": 3, "exchange": 1}),
    ("record", "docker", "sidecar", {"event": 2, "exchange": 1}),
    ("record", "docker", "agent", {"event": 1}),
    ("record", "docker", "engine", {"orca": 3, "exchange": 1, "event": 1}),
    ("record", "docker", "all", {"exchange": 1}),
    ("replay", "docker", "orca", {"event": 1}),
    ("replay", "docker", "engine", {"orca": 1, "event": 1}),
    ("fork", "docker", "sidecar", {"event": 1}),
    ("fork", "docker", "engine", {"exchange": 1, "event": 1}),
    ("apply", None, "orca", {"orca": 24}),
    ("apply", None, "all", {"orca": 8}),
    ("scrub", None, "orca", {"orca": 18}),
    ("import", None, "orca", {"orca": 9}),
    ("reimport", None, "orca", {"orca": 9}),
    ("gc", None, "orca", {"orca": 18}),
]
INTERRUPTS = [
    ("record", "bubblewrap", "interrupt", {"orca": 12}),
    ("fork", "bubblewrap", "interrupt", {"orca": 4}),
    *((command, None, "interrupt", {"orca": 4}) for command in ("apply", "scrub", "reimport", "gc")),
]
QUICK = {
    "record-bubblewrap-orca-orca-10",
    "record-bubblewrap-sidecar-sidecar-9",
    "record-bubblewrap-all-sidecar-3",
    "apply-orca-orca-9",
    "scrub-orca-orca-14",
    "gc-orca-orca-2",
}


def points(plan, wanted=lambda _: True):
    found = []
    for command, runtime, victim, counts in plan:
        for clock, count in counts.items():
            name = "-".join(filter(None, (command, runtime, victim, clock)))
            for number, share in enumerate(shares(name, count)):
                if wanted(point := f"{name}-{number}"):
                    found.append(pytest.param(command, runtime, victim, clock, share, id=point))
    return pytest.mark.parametrize("command,engine,victim,clock,share", found, indirect=["engine"])


def kill_and_check(world, command, engine, victim, clock, share):
    alive = victim if victim in ("sidecar", "agent") else "orca"
    trial = struck(
        world,
        command,
        lambda trial: trial.strike(victim),
        clock=clock,
        share=share,
        alive=alive,
        engine=engine,
    )
    if victim == "engine":
        checks.nothing_is_mounted(world)
    checks.after(trial, command, unattended=victim not in ("all", "engine"))
    if victim in ("sidecar", "engine"):
        checks.cause_is_named(trial.result, victim)


def test_there_are_200_points():
    assert sum(sum(counts.values()) for *_, counts in PLAN) == 200
    assert len(points(PLAN, QUICK.__contains__).args[1]) == len(QUICK)


@points(PLAN, QUICK.__contains__)
def test_a_sample_of_kills_loses_nothing(world, command, engine, victim, clock, share):
    kill_and_check(world, command, engine, victim, clock, share)


@pytest.mark.wide
@points(PLAN)
def test_a_kill_loses_nothing(world, command, engine, victim, clock, share):
    kill_and_check(world, command, engine, victim, clock, share)


@pytest.mark.wide
@points(INTERRUPTS)
def test_ctrl_c_loses_nothing(world, command, engine, victim, clock, share):
    kill_and_check(world, command, engine, victim, clock, share)
