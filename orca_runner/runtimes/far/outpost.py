"""The far end: takes a run's inputs, is its sidecar, and hands back what that wrote. See `far`."""

import os
import socket
import sys
import threading
import traceback
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from orca_runner.errors import OrcaError, SandboxError
from orca_runner.host import Host
from orca_runner.plain import from_plain
from orca_runner.reporter import Reporter
from orca_runner.runtimes.far import GUEST_PYTHON, ROOT, parcels
from orca_runner.runtimes.far.wire import Wire, spawn
from orca_runner.runtimes.guest_python import copy_python
from orca_runner.runtimes.interpreter import module_env
from orca_runner.sidecar.__main__ import open_sandbox, protect
from orca_runner.sidecar.lifeline import Line
from orca_runner.version import __version__
from orca_runner.workspace.start import Start

# How long a sidecar that has lost its lifeline may take to seal its run.
_SEALING_S = 60


class Outpost:
    def __init__(self, way_in: socket.socket, reader: int, writer: int) -> None:
        self._way_in = way_in
        self._idle = threading.Event()
        self._idle.set()
        stream = os.fdopen(writer, "wb")
        ready = threading.Event()

        def write(data: bytes) -> None:
            stream.write(data)
            stream.flush()

        def answer(purpose: Any) -> socket.socket:
            ready.wait()
            return self._answer(*purpose)

        self._wire = Wire(iter(partial(os.read, reader, 1 << 20), b""), write, answer, client=False)
        ready.set()

    def wait(self) -> None:
        self._wire.closed.wait()
        self._idle.wait(_SEALING_S)

    def _answer(self, errand: str, *args: Any) -> socket.socket:
        ours, carried = socket.socketpair()
        if errand == "lifeline":
            self._idle.clear()
            spawn(self._attend, ours, *args)
        else:
            spawn(_run_errand, self.errands()[errand], ours, args)
        return carried

    def errands(self) -> dict[str, Callable[..., None]]:
        return {
            "hello": _hello,
            "put": lambda sock: parcels.unpack(sock, ROOT),
            "build": _build,
            "python": lambda _: copy_python(GUEST_PYTHON),
            "get": self._get,
        }

    def _attend(self, lifeline: socket.socket, uplink: bool) -> None:
        def dial(address: str, port: int, sock: socket.socket) -> None:
            self._wire.carry(["dial", address, port], sock)

        try:
            from orca_runner.sidecar.far_uplink import FarUplink
            from orca_runner.sidecar.service import serve

            line = Line(lifeline)
            serve(line, self._way_in, FarUplink(dial, Line(self._wire.open(["names"]))) if uplink else None)
        except BaseException:
            # As process 1, we take the agent with us.
            traceback.print_exc()
            sys.stderr.flush()
            os._exit(1)
        line.close()
        self._idle.set()

    def _get(self, _: socket.socket, folders: list[str], known: list[str]) -> None:
        if not self._idle.wait(_SEALING_S):
            raise SandboxError("the sidecar is still at work", "try again later")
        items = [parcels.Item(Path(folder), Path(str(number))) for number, folder in enumerate(folders)]
        with self._wire.open(["parcel"]) as sock:
            parcels.send(sock, items, set(known))


def _run_errand(work: Callable[..., None], sock: socket.socket, args: tuple[Any, ...]) -> None:
    with sock:
        try:
            work(sock, *args)
            Line(sock).send("done")
        except OrcaError as error:
            Line(sock).send("failed", [type(error).__name__, error.message, error.hint])
        except OSError as error:
            hint = "check the free space of the machine that runs the sandbox"
            Line(sock).send("failed", ["SandboxError", f"the far side failed: {error}", hint])
        except Exception:
            Line(sock).send("failed", ["SandboxError", f"the far side broke: {traceback.format_exc()}", None])


def _hello(_: socket.socket, version: str) -> None:
    if version != __version__:
        raise SandboxError(
            f"the sidecar image holds orca {__version__}, and this is {version}",
            "run `orca image build sidecar`, or correct ORCA_SIDECAR_IMAGE",
        )


def _build(_: socket.socket, order: dict[str, Any]) -> None:
    from orca_runner.workspace.copies import lease

    root, source, work, listing = (Path(order[name]) for name in ("root", "source", "work", "listing"))
    owner = (order["owner"][0], order["owner"][1]) if os.getuid() == 0 else None
    start, host = from_plain(order["start"], Start), Host({"HOME": str(ROOT)})
    with lease(root, source, start, host, Reporter(), owner=owner, hold=work.parent) as copy:
        copy.listing.rename(listing)
        copy.path.rename(work)


def main() -> None:
    protect()
    os.environ.update(module_env())
    # A stray print must not land on the wire.
    reader, writer = os.dup(0), os.dup(1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    if sys.argv[1:]:
        from orca_runner.runtimes.kubernetes import station

        station.main(sys.argv[1:], reader, writer)
    else:
        Outpost(open_sandbox(), reader, writer).wait()
    sys.stderr.flush()
    os._exit(0)


if __name__ == "__main__":
    main()
