import os
import platform
import shutil
import tempfile
from contextlib import closing
from pathlib import Path

import pytest

from tests.faults.engine import throw_away_engine
from tests.faults.world import World
from tests.support import lab


@pytest.fixture(scope="session")
def world(private_network, bubblewrap):
    in_lab = Path("/proc/1/cmdline").read_bytes().count(b"sandbox/lab\0--inside")
    lab.need(os.getuid() == 0 and in_lab, "the lab's own mounts and processes: run sudo sandbox/test")
    lab.need(platform.machine() == "x86_64", "x86-64, whose system calls it counts")
    with (
        tempfile.TemporaryDirectory(prefix="orca-user-", dir="/var/tmp") as home,
        tempfile.TemporaryDirectory(prefix="orca-saved-", dir="/var/tmp") as saved,
        closing(lab.User("bubblewrap", 0, Path(home))) as user,
    ):
        user.env["DOCKER_HOST"] = f"unix://{home}/no-engine.sock"
        yield World(user, Path(saved))


@pytest.fixture(scope="session")
def _own_engine(world):
    lab.need(shutil.which("dockerd"), "dockerd, which sandbox/test installs")
    with throw_away_engine() as engine:
        yield engine


@pytest.fixture
def engine(request):
    """For the runtime `docker`, an engine that the test may kill. Otherwise None."""
    if request.param != "docker":
        return None
    (own := request.getfixturevalue("_own_engine")).clear()
    return own
