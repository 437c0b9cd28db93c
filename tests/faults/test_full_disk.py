"""A disk that fills up loses nothing, and is named as the cause."""

from functools import partial

import pytest

from tests.faults import checks
from tests.faults.disk import disk_at
from tests.faults.points import shares, struck
from tests.support import lab
from tests.support.runs import fingerprint

pytestmark = pytest.mark.xdist_group("faults")

# Command, runtime, what is on the disk, and how many moments by each clock. `home` is all the others.
PLAN = [
    ("record", "bubblewrap", "store", {"orca": 4, "sidecar": 6}),
    ("record", "bubblewrap", "cache", {"orca": 3, "agent": 2}),
    ("record", "bubblewrap", "state", {"orca": 3, "sidecar": 5}),
    ("record", "bubblewrap", "home", {"orca": 4, "sidecar": 4}),
    *(
        (command, "bubblewrap", place, {"orca": 2, "sidecar": 2})
        for command in ("replay", "fork")
        for place in ("store", "cache", "state", "home")
    ),
    *(("record", "docker", place, {"event": 2}) for place in ("store", "state")),
    ("apply", None, "checkout", {"orca": 10}),
    ("apply", None, "state", {"orca": 2}),
    ("apply", None, "home", {"orca": 4}),
    *((command, None, place, {"orca": 3}) for command in ("scrub", "import") for place in ("store", "home")),
    ("reimport", None, "store", {"orca": 3}),
    ("import", None, "cache", {"orca": 3}),
    *(("gc", None, place, {"orca": 2}) for place in ("store", "cache", "home")),
]
QUICK = {"record-bubblewrap-store-sidecar-2", "apply-checkout-orca-3", "gc-home-orca-1"}


def points():
    for command, runtime, place, counts in PLAN:
        for clock, count in counts.items():
            name = "-".join(filter(None, (command, runtime, place, clock)))
            for number, share in enumerate(shares(f"disk {name}", count)):
                values, point = (command, runtime, place, clock, share, number % 2 == 1), f"{name}-{number}"
                yield (pytest.param if point in QUICK else lab.wide)(*values, id=point)


@pytest.mark.parametrize("command,engine,place,clock,share,inodes", list(points()), indirect=["engine"])
def test_a_full_disk_loses_nothing(world, command, engine, place, clock, share, inodes):
    places = {"store": world.runs.parent, "checkout": world.project, "cache": world.cache}
    folder = (places | {"state": world.state, "home": world.home})[place]
    with disk_at(folder) as disk:

        def reset(command):
            disk.make_room()
            world.reset(command)

        fill = partial(disk.fill, inodes=inodes)
        trial = struck(world, command, lambda _: fill(), clock=clock, share=share, engine=engine, reset=reset)
        checks.cause_is_named(trial.result, "No space left|is full")
        assert command != "gc" or trial.result.returncode == 0, "gc cannot make room"
        checks.nothing_is_mounted(world)
        if command == "apply" and "nothing was applied" in trial.result.stderr:
            checks.checkout_is_as_it_was(world)
        fill()
        assert world.orca.verify(world.base).ok, "a run cannot be read while the disk is full"
        disk.make_room()
        checks.after(trial, command, unattended=False)


@pytest.mark.wide
@pytest.mark.parametrize("command", ["apply", "scrub"])
def test_a_full_temporary_folder_changes_nothing(world, command):
    """libgit2 works there. It has room for the first file, and not for the second."""
    with disk_at(world.home / "tmp") as disk:
        world.reset()
        disk.fill(inodes=False)
        before = fingerprint(world.runs)
        arguments = ["--match", "gone.txt", "--no-check"] * (command == "scrub")
        result = world.user.orca(command, world.base, *arguments, "--json", cwd=world.project)
    assert result.returncode == 1, result
    checks.cause_is_named(result, "No space left")
    checks.checkout_is_intact(world)
    assert fingerprint(world.runs) == before
