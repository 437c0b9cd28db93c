"""The sandbox's edge. Puts together all that listens there; a part is loaded when traffic first needs it."""

import socket
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

from orca_runner.agents.route import Provider
from orca_runner.plain import to_plain
from orca_runner.sidecar.dial import Dialer
from orca_runner.sidecar.egress import NETWORK_FILE, Egress, Phase
from orca_runner.sidecar.entrance import Entrance
from orca_runner.sidecar.exchange import Call
from orca_runner.sidecar.incoming import Outlet
from orca_runner.sidecar.job import Job, Notify
from orca_runner.sidecar.policy import Policy
from orca_runner.sidecar.proxy import Proxy
from orca_runner.sidecar.refusals import Refusals
from orca_runner.sidecar.runlog import RunLog
from orca_runner.sidecar.worker import Worker

if TYPE_CHECKING:
    from orca_runner.sidecar.mcp_http import RemoteServers
    from orca_runner.sidecar.replaying import Replaying
    from orca_runner.sidecar.tunnels import Tunnels
    from orca_runner.sidecar.web import Web, WebSource
    from orca_runner.sidecar.web_tape import WebTape


class Border:
    """A replay has no `dialer`, and a recording no `replay`."""

    def __init__(
        self,
        job: Job,
        log: RunLog,
        pen: Worker,
        refusals: Refusals,
        dialer: Dialer | None,
        replay: Replaying | None,
        notify: Notify,
        failed: Callable[[Exception], None],
    ) -> None:
        self._job, self._plan, self._log, self._pen = job, job.egress, log, pen
        self._dialer, self._replay, self._notify, self._failed = dialer, replay, notify, failed
        self._refusals = refusals
        self._live: Egress | None = None

    async def start(
        self,
        listener: socket.socket,
        doors: Sequence[socket.socket],
        providers: Mapping[Provider, Collection[str]],
        serve: Callable[[Call, Outlet], Awaitable[None]],
    ) -> None:
        if self._job.fork:
            self._keep_phases(self._plan.taped)
        policy = Policy(providers, self._egress)
        if outside := self._job.outside:
            from orca_runner.sidecar.guard import Guard
            from orca_runner.sidecar.moving import moved

            policy, serve = Guard(providers, self._egress, outside.token), moved(serve, outside.moves)
        proxy = Proxy(
            policy,
            serve,
            lambda *given: self._web.serve(*given),
            self._refusals.refused,
            lambda *given: self._mcp.serve(*given),
        )
        self._entrance = Entrance(self._plan, policy, proxy, self._refusals, lambda: self._tunnels)
        self._egress()
        await self._entrance.start(listener, doors)

    async def stop(self) -> None:
        await self._entrance.stop()
        self._refusals.conclude()

    @property
    def reused(self) -> tuple[int, int]:
        """How many of the recorded tools' requests were asked for again, and how many there are."""
        if not (self._replay and self._replay.recording.transfers):
            return 0, 0
        return len(self._tape.served), self._tape.total

    def _way_out(self) -> Dialer | None:
        """None while the run is on its tape, so that nothing recorded happens a second time."""
        forking = self._replay and self._replay.forking
        return self._dialer if self._replay is None or (forking and forking.live) else None

    def _egress(self) -> Egress:
        """The grants that hold now."""
        if self._live:
            return self._live
        ended = self._log.exchanges
        past = [phase for phase in self._plan.taped if phase.after <= ended]
        taped = past[-1].egress if past else Egress()
        if self._way_out() is None:
            return taped
        # The recorded agent's model calls are still heard. Where they may go is for the upstream to say.
        live = self._plan.live
        self._live = replace(live, model_hosts=tuple(dict.fromkeys((*taped.model_hosts, *live.model_hosts))))
        # What went past us is not on the tape, so its replay refuses it like any other host.
        kept = replace(self._live, unenforced=False, open=False) if live.unenforced else self._live
        self._keep_phases([*past, Phase(ended, kept)])
        return self._live

    def _keep_phases(self, phases: Sequence[Phase]) -> None:
        if any(phase.egress != Egress() for phase in phases):
            self._pen.submit(self._log.writer.write_side_file, NETWORK_FILE, {"phases": to_plain(phases)})

    @cached_property
    def _tape(self) -> WebTape:
        from orca_runner.sidecar.web_tape import WebTape

        assert self._replay
        return WebTape(self._replay.recording, self._replay.report)

    @cached_property
    def _origins(self) -> WebSource:
        from orca_runner.sidecar.web_live import LiveWeb

        assert self._dialer
        return LiveWeb(self._dialer, self._refusals.refused, self._notify, self._job.mcp.tokens)

    @cached_property
    def _web(self) -> Web:
        from orca_runner.sidecar.web import Web
        from orca_runner.sidecar.web_recorder import WebRecorder

        recorder = WebRecorder(self._log, self._pen, self._job.secrets, self._job.tape)
        keep = recorder.keep if self._dialer else None
        return Web(lambda: self._origins if self._way_out() else self._tape, keep, self._failed)

    @cached_property
    def _mcp(self) -> RemoteServers:
        from orca_runner.sidecar.mcp_http import RemoteServers
        from orca_runner.sidecar.mcp_session import McpHub

        hub = McpHub(self._log, self._pen, self._replay, lambda: self._way_out() is None, self._notify)
        return RemoteServers(hub, self._job.mcp.remotes, self._dialer, self._job.secrets)

    @cached_property
    def _tunnels(self) -> Tunnels:
        from orca_runner.sidecar.tunnels import Tunnels

        report = self._replay.report if self._replay else None
        return Tunnels(
            self._way_out,
            lambda place: self._tape.had_tunnel(place),
            self._log,
            self._pen,
            self._refusals,
            report,
        )
