"""Times whole commands in one project, with the peak memory of the largest process that each starts."""

import os
import signal
import threading
import time
from collections import namedtuple
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

from tests.support import lab
from tests.support.runs import succeeded

ORCA = lab.VENV_BIN / "orca"
Cost = namedtuple("Cost", "seconds peak_mb")


class Meter:
    def __init__(self, user, project, env):
        self.user, self.project, self.env = user, project, env
        # By the name of the work.
        self.costs = {}

    @contextmanager
    def timing(self, work):
        """Gives what to put before the command. A child of ours would count our own memory as its peak."""
        report, over = self.user.home / "peak", threading.Event()
        with ThreadPoolExecutor(1) as beside:
            sampled, began = beside.submit(_sampled_peak_kb, _processes(), over), time.perf_counter()
            try:
                yield ["/usr/bin/time", "--quiet", "--format=%M", f"--output={report}"]
                seconds = time.perf_counter() - began
            finally:
                over.set()
        self.costs[work] = Cost(seconds, max(int(report.read_text()), sampled.result()) * 1024 / 1e6)

    def run(self, work, *argv, cwd=None, env=None):
        with self.timing(work) as timed:
            result = self.user.run([*timed, *argv], cwd or self.project, self.env | (env or {}), timeout=900)
            return succeeded(result)

    def orca(self, command, *args, **options):
        """`command` names the row, and `args` are the details that the table leaves out."""
        return self.run(f"`{command}`", ORCA, *command.split(), *args, **options)

    @contextmanager
    def serving(self, command, *args):
        """For a command that runs until Ctrl-C."""
        with self.timing(f"`{command}`") as timed:
            process = self.user.popen([*timed, ORCA, *command.split(), *args], self.project, self.env)
            yield process
            os.killpg(process.pid, signal.SIGINT)
            process.communicate()


def _processes():
    return set(Path("/proc").glob("[0-9]*"))


def _sampled_peak_kb(earlier, over):
    """Of the lab's new processes. `time` hears nothing of those in a sandbox, such as the sidecar."""
    peak_kb = 0
    while not over.wait(0.1):
        for process in _processes() - earlier:
            with suppress(OSError, IndexError):
                peak_kb = max(peak_kb, int((process / "status").read_text().split("VmHWM:")[1].split()[0]))
    return peak_kb
