"""`orca`'s end of the lifeline: starts a sidecar, and hears from it."""

import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from queue import SimpleQueue
from typing import TYPE_CHECKING, Any

import msgspec

from orca_runner.errors import OrcaError, SandboxError
from orca_runner.runtimes.base import Box, Holding, Runtime, Sandbox, Site
from orca_runner.runtimes.far.runtime import FarRuntime, uncollected
from orca_runner.sidecar.lifeline import Line, address, relayed_error
from orca_runner.sidecar.uplink import lend

if TYPE_CHECKING:
    from orca_runner.runtimes.far.visit import Visit

_POLL_S = 0.25
_ENDING_S = 5.0


@dataclass(frozen=True)
class Link:
    sandbox: Sandbox
    line: Line
    # The sidecar's messages as (kind, value), ending in ("gone", None). Others may add their own.
    news: SimpleQueue[tuple[str, Any]]
    site: Site
    # The sandbox again, if it is on another machine.
    visit: Visit | None = None

    def order(self, kind: str, value: object) -> None:
        """Send the sidecar its one order. The paths in it are the site's, as we see them."""
        locate = self.visit.locate if self.visit else Path
        if self.visit:
            self.visit.supply()
            if kind != "check":
                uncollected(self.site).touch()
        self.line.send(kind, msgspec.to_builtins(value, enc_hook=lambda path: str(locate(path))))

    def failure(self, kind: str, value: Any) -> OrcaError:
        """The error behind a `failed` or `gone`."""
        if kind == "failed":
            return relayed_error(value)
        # Its lifeline closes a moment before it ends.
        return _died(_await_end(self.sandbox) or "")

    def early_failure(self) -> OrcaError | None:
        """Why the sidecar has ended already, if it has. That is then why the agent cannot start."""
        while not self.news.empty():
            kind, value = self.news.get()
            if kind in ("failed", "gone"):
                return self.failure(kind, value)
        return None


@contextmanager
def linked(
    runtime: Runtime,
    site: Site,
    *,
    uplink: bool,
    box: Box | None = None,
    meanwhile: Callable[[], object] = lambda: None,
) -> Iterator[Link]:
    """A running sidecar that waits for its order. Only with `uplink` can it reach anything.

    `box` is the one that will be started, if that is known. `meanwhile` is for the time that they take.
    """
    with ExitStack() as stack:
        if isinstance(runtime, FarRuntime):
            visit = stack.enter_context(runtime.visit(site, uplink=uplink))
            link = Link(visit, Line(visit.lifeline), SimpleQueue(), site, visit)
            stack.callback(link.line.close)
        else:
            link = _link_here(stack, runtime, site, uplink, box, meanwhile)
        threading.Thread(target=_listen, args=(link,), daemon=True).start()
        yield link


def _link_here(
    stack: ExitStack,
    runtime: Runtime,
    site: Site,
    uplink: bool,
    box: Box | None,
    meanwhile: Callable[[], object],
) -> Link:
    listener = stack.enter_context(socket.socket(socket.AF_UNIX))
    (site.scratch / "lifeline").unlink(missing_ok=True)
    with address(site.scratch) as path:
        listener.bind(path)
    listener.listen()
    listener.settimeout(_POLL_S)
    sandbox = stack.enter_context(runtime.open(site))
    if box and isinstance(sandbox, Holding):
        sandbox.hold(box)
    meanwhile()
    line = Line(_accept(listener, sandbox))
    stack.push(partial(_let_seal, sandbox, site))
    stack.callback(line.close)
    for _ in range(2 if uplink else 0):
        ours, theirs = socket.socketpair()
        with theirs:
            line.send("uplink", fds=[theirs.fileno()])
        threading.Thread(target=lend, args=(Line(ours),), daemon=True).start()
    return Link(sandbox, line, SimpleQueue(), site)


def _let_seal(sandbox: Sandbox, site: Site, failure: object, *_: object) -> None:
    """With its lifeline broken, the sidecar is sealing the run. Only it holds what the user has typed."""
    if failure and site.started.exists():
        with suppress(OrcaError):
            _await_end(sandbox)


def _await_end(sandbox: Sandbox) -> str | None:
    """What the sidecar printed, or None if it is slow to end. Ctrl-C does not cut the wait short."""
    deadline = time.monotonic() + _ENDING_S
    while time.monotonic() < deadline:
        with suppress(KeyboardInterrupt):
            if (printed := sandbox.sidecar_failure()) is not None:
                return printed
            time.sleep(0.02)
    return None


def _accept(listener: socket.socket, sandbox: Sandbox) -> socket.socket:
    while True:
        try:
            return listener.accept()[0]
        except TimeoutError:
            if (printed := sandbox.sidecar_failure()) is not None:
                raise _died(printed) from None


def _listen(link: Link) -> None:
    while message := link.line.receive():
        link.news.put((message.kind, message.value))
    link.news.put(("gone", None))


def _died(printed: str) -> SandboxError:
    last_words = "\n".join(printed.strip().splitlines()[-12:])
    message = f"the sidecar died: {last_words}" if last_words else "the sidecar was killed"
    return SandboxError(message, "what it had recorded is kept: see `orca list`, and run `orca doctor`")
