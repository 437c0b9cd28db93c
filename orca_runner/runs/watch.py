"""Follows a started program to its end: Ctrl-C, the time limit, and what the sidecar has to say."""

import signal
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from queue import Empty
from typing import TYPE_CHECKING, Any

from orca_runner.agents.route import Login, Route
from orca_runner.errors import OrcaError, SandboxError
from orca_runner.runs.caller import Caller
from orca_runner.runs.link import Link
from orca_runner.runtimes.base import Agent
from orca_runner.runtimes.console import relay
from orca_runner.sidecar.strokes import Typing

if TYPE_CHECKING:
    from orca_runner.runtimes.typist import Typist

TIMED_OUT_EXIT_CODE = 124
# How long an agent has to leave by itself: after a signal, and after the sidecar has turned it away.
_GRACE_S = 2.0
_HALT_GRACE_S = 0.3


@dataclass(frozen=True)
class Exit:
    code: int
    timed_out: bool
    # The start of what was piped to it.
    sent: bytes


class Watch:
    def __init__(self, caller: Caller, link: Link, routes: Iterable[Route | None] = ()) -> None:
        """`routes` are the sidecar's, of which one may have a login to renew."""
        self._caller, self._link = caller, link
        self._login = next((route.login for route in routes if route and route.login), None)
        self._held_logs: list[Any] | None = None
        self._cut_off = False
        self._timed_out = False
        self._typist: Typist | None = None

    def keep_keys(self, agent: Agent, script: Typing | None) -> None:
        """Have the sidecar hear of each key for the agent's terminal, and say when `script`'s are due."""
        from orca_runner.runtimes.typist import Typist

        self._typist = Typist(agent, script, tell=self._link.line.send, interrupt=self._interrupt)

    def follow(
        self,
        agent: Agent,
        *,
        terminal: bool,
        script: bytes | None,
        timeout_s: float | None,
        farewell: Callable[[Exit], object],
    ) -> Exit:
        """Wait for `agent`. `farewell` gives what to tell the sidecar, which then ends all that is left."""
        stdio = self._caller.stdio
        threading.Thread(target=self._await_exit, args=(agent,), daemon=True).start()
        # A log line would tear through whatever the agent has drawn.
        self._held_logs = [] if terminal and stdio.terminal_size() else None
        try:
            with (
                self._caller.interrupts.heard_by(self._interrupt),
                relay(agent, stdio, terminal=terminal, script=script, typist=self._typist) as seen,
            ):
                try:
                    code = self._until_exit(agent, timeout_s)
                    left = Exit(
                        TIMED_OUT_EXIT_CODE if self._timed_out else code, self._timed_out, bytes(seen.sent)
                    )
                    self._link.line.send("end", farewell(left))
                    return left
                except BaseException:
                    self._kill(agent)
                    raise
                finally:
                    seen.cut_off = self._cut_off
        finally:
            if self._typist:
                self._typist.close()
            held, self._held_logs = self._held_logs or [], None
            for entry in held:
                self._log(entry)

    def expect(self, kind: str) -> Any:
        """The value of the sidecar's next message of this kind. A Ctrl-C does not cut the wait short."""
        while (news := self._next(None))[0] != kind:
            pass
        return news[1]

    def _until_exit(self, agent: Agent, timeout_s: float | None) -> int:
        deadline = time.monotonic() + timeout_s if timeout_s else None
        stopping = False
        while True:
            kind, value = self._next(deadline)
            if kind == "exit":
                return int(value)
            if kind == "outcome":
                raise SandboxError("the sidecar ended the run early", "see `orca show`")
            if stopping:
                self._kill(agent)
                deadline = None
                continue
            stopping = True
            if self._typist:
                self._link.line.send("stopping")
            self._timed_out = kind == "deadline"
            if kind != "stop":
                agent.signal(signal.SIGTERM if self._timed_out else signal.SIGINT)
            deadline = time.monotonic() + (_HALT_GRACE_S if kind == "stop" else _GRACE_S)

    def _next(self, deadline: float | None) -> tuple[str, Any]:
        """The next thing that needs a decision."""
        while True:
            try:
                kind, value = self._link.news.get(timeout=deadline and max(0, deadline - time.monotonic()))
            except Empty:
                return "deadline", None
            except KeyboardInterrupt:
                self._caller.interrupts.fire()
                continue
            if kind == "log":
                self._log(value)
            elif self._typist and kind in self._typist.ORDERS:
                self._typist.order(kind, value)
            elif kind == "renew" and self._login:
                # No daemon: once the old refresh token is spent, the new one must reach the disk.
                threading.Thread(target=self._renew, args=(self._login, value)).start()
            elif kind == "error":
                raise value
            elif kind in ("failed", "gone"):
                raise self._link.failure(kind, value)
            else:
                return kind, value

    def _renew(self, login: Login, spent: str) -> None:
        from orca_runner.agents.logins import renewed

        answer = None
        try:
            token = renewed(login, spent)
            answer = [token.access, token.refresh, token.expires_s]
            entry = ["info", "login.renewed", {"agent": login.agent}]
        except OrcaError as error:
            entry = [
                "warn",
                "login.failed",
                {"agent": login.agent, "reason": error.message, "hint": error.hint},
            ]
        finally:
            with suppress(OSError):
                self._link.line.send("renewed", answer)
        self._link.news.put(("log", entry))

    def _interrupt(self) -> None:
        self._link.news.put(("interrupt", None))

    def _await_exit(self, agent: Agent) -> None:
        try:
            self._link.news.put(("exit", agent.wait()))
        except OrcaError as error:
            self._link.news.put(("error", error))

    def _kill(self, agent: Agent) -> None:
        self._cut_off = True
        agent.signal(signal.SIGKILL)

    def _log(self, entry: Any) -> None:
        if self._held_logs is None:
            level, event, fields = entry
            self._caller.reporter.log(level, event, **fields)
        else:
            self._held_logs.append(entry)
