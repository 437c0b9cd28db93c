"""Puts an agent's wall clock back by 400 days, which gives another day, month and year.

libfaketime does it for programs that are linked dynamically. Codex is not, so `static.py` starts it.
"""

import platform
from datetime import UTC, datetime, timedelta
from pathlib import Path

from tests.support import lab

DAYS = 400
_LIBRARY = Path(f"/usr/lib/{platform.machine()}-linux-gnu/faketime/libfaketime.so.1")
_INSIDE = "/opt/clock"
_VARIABLES = {
    "LD_PRELOAD": _LIBRARY,
    "FAKETIME": f"-{DAYS}d",
    "FAKETIME_DONT_FAKE_MONOTONIC": 1,
    "NO_FAKE_STAT": 1,
    "NODE_OPTIONS": f"--require={_INSIDE}/launcher.cjs",
}
# For `orca replay`, which would otherwise set the recording's variables again.
TODAY = tuple(f"--env={name}=" for name in _VARIABLES)


def put_back(user):
    """The flags for `orca record`."""
    lab.need(_LIBRARY.exists() and platform.machine() == "x86_64", "libfaketime, on x86-64")
    user.write(user.home, {"clock": Path(__file__).parent})
    return (f"--mount={user.home}/clock:{_INSIDE}", *(f"--env={a}={b}" for a, b in _VARIABLES.items()))


def spellings(days_ago):
    """That date as the agents write it, and the one before in case midnight has just passed."""
    days = [datetime.now(UTC) - timedelta(days=days_ago, hours=hours) for hours in (0, 1)]
    return [day.strftime(form) for day in days for form in ("%Y-%m-%d", "%b %d %Y", "%B %-d, %Y")]
