"""What the agent was refused: written to the trace, counted, and gathered for the closing summary."""

import asyncio
from collections.abc import Sequence
from fnmatch import fnmatchcase

from orca_runner.sidecar.hosts import Place
from orca_runner.sidecar.job import Notify
from orca_runner.sidecar.policy import Refusal, denied
from orca_runner.sidecar.runlog import RunLog
from orca_runner.sidecar.worker import Worker

# An agent that scans a network must not fill the trace.
REFUSALS_NAMED = 200
_OTHER_TARGETS = "(other targets)"


class Refusals:
    def __init__(self, log: RunLog, pen: Worker, notify: Notify, quiet_hosts: Sequence[str]) -> None:
        self._log, self._pen, self._notify, self._quiet_hosts = log, pen, notify, quiet_hosts
        self._loop = asyncio.get_running_loop()
        self._targets: set[str] = set()
        self._hosts: set[str | None] = set()
        self._looked_up: dict[str, None] = {}
        self._distrusted: set[Place] = set()
        # The rest is for the pen's thread. What would have let the refused through:
        self.flags: dict[str, None] = {}
        self._noted: set[tuple[str, bool]] = set()
        # The quiet hosts that a tool call has named, and that are therefore wanted for the work.
        self._wanted: set[str | None] = set()
        log.on_tool_call.append(self._called)

    def _called(self, seq: int, given: object) -> None:
        text = str(given)
        self._wanted.update(host for host in self._quiet_hosts if f"//{host}" in text or f"@{host}" in text)

    def refused(self, refusal: Refusal) -> None:
        # An agent that is told to fall back to HTTP has lost nothing.
        expected = (
            refusal.status == 426
            or refusal.target in self._quiet_hosts
            or any(
                refusal.host and (fnmatchcase(refusal.host, each) or refusal.host + refusal.path == each)
                for each in self._quiet_hosts
            )
        )
        named = refusal.target in self._targets or len(self._targets) < REFUSALS_NAMED
        target = refusal.target if named else _OTHER_TARGETS
        self._targets.add(target)
        if refusal.host in self._looked_up:
            self._hosts.add(refusal.host)

        def write() -> None:
            redact = self._log.writer.redact
            quiet = expected and (refusal.host not in self._wanted)
            if not quiet:
                self._log.refused[target] += 1
                if named and refusal.flag:
                    self.flags[redact(refusal.flag)] = None
            if (target, quiet) not in self._noted:
                self._noted.add((target, quiet))
                facts = {"target": redact(target), "reason": refusal.reason}
                facts |= {"flag": redact(refusal.flag)} if named and refusal.flag else {}
                self._log.remark(
                    "note", {"rule": "refused", **facts, "status": refusal.status, "quiet": quiet}
                )
                self._loop.call_soon_threadsafe(self._notify, "debug", "egress.refused", facts)

        self._pen.submit(write)

    def looked_up(self, host: str) -> None:
        """A name that is not allowed. A connection to it usually follows, and says more."""
        self._looked_up.pop(host, None)
        self._looked_up[host] = None
        if len(self._looked_up) > REFUSALS_NAMED:
            self._hosts.discard(oldest := next(iter(self._looked_up)))
            del self._looked_up[oldest]

    def nameless(self, port: int) -> None:
        """A connection that does not say whom it is for. That is most likely the last name looked up."""
        if host := next(reversed(self._looked_up), None):
            self.refused(denied(Place(host, port)))
        else:
            reason = "the connection does not say which host it is for"
            self.refused(Refusal(f"(unknown):{port}", reason, flag=f"--allow HOST:{port}"))

    def distrusted(self, place: Place) -> None:
        """A client did not accept our certificate."""
        if place in self._distrusted or len(self._distrusted) >= REFUSALS_NAMED:
            return
        self._distrusted.add(place)

        def write() -> None:
            flag = self._log.writer.redact(f"--tunnel {place.pattern}")
            host = self._log.writer.redact(str(place))
            self._log.remark("note", {"rule": "tls_rejected", "target": host, "flag": flag})
            fields = {
                "host": host,
                "reason": "a client did not accept the sandbox's certificate",
                "hint": f"have it trust $SSL_CERT_FILE, or pass {flag} to leave this host undecrypted",
            }
            self._loop.call_soon_threadsafe(self._notify, "warn", "tls.rejected", fields)

        self._pen.submit(write)

    def conclude(self) -> None:
        """Names that were looked up and never reached us were wanted on a port where nothing listens."""
        for host in [host for host in self._looked_up if host not in self._hosts]:
            reason = "the name was looked up, and is not allowed"
            self.refused(Refusal(host, reason, host=host, flag=f"--allow {host}:PORT"))
