"""One command, with one blow struck when it has come a given way."""

import os
import signal
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, suppress
from functools import partial

from tests.faults.processes import command_of, family, is_python, kill, process_of, side_of
from tests.faults.steps import Stepped
from tests.faults.world import Model
from tests.support import lab
from tests.support.runs import PATIENCE_S

_POLL_S = 0.002


class Trial:
    """Progress is counted by clocks: the steps of `orca`, `sidecar` and `agent`, `exchange`, and `event`.

    `tick(trial)` is called when one has moved. For all but `event`, whoever moved it waits meanwhile.
    """

    def __init__(self, world, arguments, tick, engine=None, patience_s=PATIENCE_S):
        self._patience_s = patience_s
        self.world, self.engine, self._arguments, self._tick = world, engine, arguments, tick
        self.clocks = Counter()
        self.last_call = None
        self.model = Model(lambda: self._advance("exchange"))
        self._known = set(os.listdir(world.runs))
        self._lock = threading.Lock()

    def run(self):
        """Returns when every process that came from the command has ended."""
        world, argv = self.world, [lab.VENV_BIN / "orca", *self._arguments]
        with ExitStack() as stack:
            env = stack.enter_context(self.model.serving())
            if self.engine:
                env |= {"DOCKER_HOST": self.engine.url, "ORCA_RUNTIME": "docker"}
            out, err = (stack.enter_context(tempfile.TemporaryFile("w+")) for _ in range(2))
            popen = partial(world.user.popen, cwd=world.project, env=env, stdout=out, stderr=err)
            self._stepped = Stepped(argv, popen)
            code = stack.enter_context(ThreadPoolExecutor(1)).submit(self._stepped.follow, self._step)
            deadline, left = time.monotonic() + self._patience_s, []
            while not wait([code], _POLL_S).done:
                if (events := self._events()) > self.clocks["event"]:
                    self._advance("event", events - self.clocks["event"])
                if time.monotonic() > deadline:
                    left = left or [command_of(pid) for pid in self._processes()]
                    kill(self._processes())
            # A blow from the model's thread may outlast its victims.
            with self._lock:
                self.result = lab.Result(argv, code.result(), *(_read(file) for file in (out, err)))
        assert not left, f"still running: {left}\n{self.result}"
        return self

    def victims(self, name):
        """Those of its processes that are alive."""
        if name == "engine":
            return [self.engine.process.pid]
        ours = self._processes()
        if name in ("orca", "interrupt"):
            return [pid for pid in ours if pid == self._stepped.pid]
        ours += self.engine.contained() if self.engine else ()
        if name == "all":
            return [*ours, *(family([self.engine.process.pid]) if self.engine else ())]
        return [pid for pid in ours if is_python(pid) and side_of(pid, self.world.project) == name]

    def strike(self, name):
        """Whether there was anyone to hit."""
        if (victims := self.victims(name)) and name == "interrupt":
            os.kill(victims[0], signal.SIGINT)
        else:
            kill(victims)
        if self.engine and self.engine.process.pid in victims:
            self.engine.process.wait()
        return bool(victims)

    def _processes(self):
        return family({*map(process_of, tuple(self._stepped.threads))} - {None})

    def _step(self, thread, call):
        self.last_call = call
        self._advance(side_of(thread, self.world.project))

    def _advance(self, clock, by=1):
        with self._lock:
            self.clocks[clock] += by
            self._tick(self)

    def _events(self):
        with suppress(OSError):
            for name in set(os.listdir(self.world.runs)) - self._known:
                return (self.world.runs / name / "events.jsonl").read_bytes().count(b"\n")
        return 0


def spans(world, command, victims, engine=None):
    """By victim and clock, the readings at which that victim was alive when nothing went wrong."""
    readings = {}

    def note(trial):
        for victim in victims:
            if trial.victims(victim):
                for clock, reading in trial.clocks.items():
                    readings.setdefault((victim, clock), set()).add(reading)

    trial = Trial(world, world.arguments(command), note, engine).run()
    assert trial.result.returncode == 0, trial.result
    return {key: sorted(found) for key, found in readings.items()}


class Moment:
    """A `tick` that calls `blow(trial)` from a reading of a clock on, until that says it has landed."""

    def __init__(self, clock, reading, blow):
        self._clock, self._reading, self._blow = clock, reading, blow
        self.landed = None

    def __call__(self, trial):
        if not self.landed and trial.clocks[self._clock] >= self._reading and self._blow(trial):
            self.landed = f"{dict(trial.clocks)}, at {trial.last_call}"


def _read(file):
    file.seek(0)
    return file.read()
