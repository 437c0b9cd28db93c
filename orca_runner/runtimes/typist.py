"""Passes keys to an agent's terminal, the user's or a recording's, and tells the sidecar of each."""

import codecs
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from queue import SimpleQueue
from typing import Any

from orca_runner.plain import from_plain, to_plain
from orca_runner.runtimes.base import Agent
from orca_runner.runtimes.screen import Screen, answer_questions, split_input
from orca_runner.sidecar.strokes import Stroke, Typing

# Of a pause that the user made before a key, this much is kept: a new dialog may ignore keys at first.
_PAUSE_S = 0.7
# If the recorded words do not come: how long the screen must be dead, and the most that is waited.
_DEAD_S = 3.0
_LONGEST_S = 15.0
_ECHO_S = 0.02
_CTRL_C = (b"\x03", b"\x1b[99;5u", b"\x1b[27;5;99~")


class Typist:
    """With a `script` the user's keys are dropped, until the sidecar says that the keyboard is theirs."""

    ORDERS = ("noted", "type", "yours")

    def __init__(
        self,
        agent: Agent,
        script: Typing | None,
        *,
        tell: Callable[[str, Any], None],
        interrupt: Callable[[], None],
    ) -> None:
        self._agent, self._script, self._tell, self._interrupt = agent, script, tell, interrupt
        self._screen = Screen(time.monotonic())
        self._changed = threading.Condition()
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._noted = threading.Semaphore(0)
        self._orders: SimpleQueue[Any] = SimpleQueue()
        self._closed = False
        if script:
            threading.Thread(target=self._type_orders, daemon=True).start()

    def order(self, kind: str, value: Any) -> None:
        """One of `ORDERS`, from the sidecar."""
        if kind == "noted":
            self._noted.release()
        elif kind == "type":
            self._orders.put(value)
        else:
            self._script = None

    def close(self) -> None:
        self._closed = True
        self._orders.put(None)
        self._noted.release()

    def printed(self, data: bytes) -> bytes:
        """Takes the agent's output, and gives what the user's terminal is to get."""
        with self._changed:
            self._screen.feed(data, time.monotonic())
            self._changed.notify_all()
        if script := self._script:
            data, said = answer_questions(data, script.answers)
            if said:
                # Not on this thread: an agent that does not read must still be read.
                threading.Thread(target=self._write, args=(said,), daemon=True).start()
        return data

    def pressed(self, data: bytes) -> None:
        """Takes what the user's terminal sent."""
        if self._script:
            if any(key in data for key in _CTRL_C):
                self._interrupt()
            return
        keys, answers = split_input(self._decoder.decode(data))
        if answers:
            self._tell("answers", answers)
        if keys:
            self._announce(Stroke(keys))
        self._agent.write(data)

    def _announce(self, stroke: Stroke) -> None:
        with self._changed:
            screen, now = self._screen, time.monotonic()
            still_ms = round((now - screen.changed_at) * 1000)
            stroke = replace(stroke, drew=screen.drew, cue=screen.cue(), still_ms=still_ms)
            screen.key_pressed(now)
        self._tell("stroke", to_plain(stroke))
        if not self._closed:
            self._noted.acquire()

    def _type_orders(self) -> None:
        while order := self._orders.get():
            stroke = from_plain(order[0], Stroke)
            self._await_screen(stroke, order[1] / 1000)
            self._announce(Stroke(stroke.text, keyed=stroke.keyed, hidden=stroke.hidden))
            if not stroke.keyed:
                self._write(stroke.keys.encode(errors="replace"))
                continue
            for key in stroke.keys:
                with self._changed:
                    self._write(key.encode(errors="replace"))
                    self._changed.wait(_ECHO_S)

    def _await_screen(self, stroke: Stroke, took_s: float) -> None:
        """Until the screen is as it was for the recorded stroke, which it took `took_s` to become."""
        began, screen = time.monotonic(), self._screen
        pause_s = min(stroke.still_ms / 1000, _PAUSE_S)
        with self._changed:
            while not self._closed:
                now = time.monotonic()
                shown = screen.shows(stroke.cue) and screen.drew >= stroke.drew
                if shown and now - max(screen.changed_at, began) >= pause_s:
                    return
                # Before its first output an agent is starting, however long that takes.
                dead = screen.drew >= stroke.drew and now - screen.printed_at > _DEAD_S
                if now - began > (took_s + _DEAD_S if dead else 2 * took_s + _LONGEST_S):
                    return
                self._changed.wait(_ECHO_S)

    def _write(self, data: bytes) -> None:
        with suppress(OSError):
            self._agent.write(data)
