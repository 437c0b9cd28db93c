"""Connects the user's terminal, or pipes, to a started agent."""

import os
import select
import signal
import termios
import threading
import tty
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from orca_runner.runtimes.base import Agent

if TYPE_CHECKING:
    from orca_runner.runtimes.typist import Typist

MAX_KEPT_INPUT_BYTES = 16 << 20
# Cursor on; colours, mouse reports, focus reports and bracketed paste off.
_TERMINAL_RESET = b"\x1b[?25h\x1b[0m\x1b[?1000l\x1b[?1002l\x1b[?1003l\x1b[?1006l\x1b[?1004l\x1b[?2004l"


@dataclass(frozen=True)
class Stdio:
    """File descriptors for the agent's streams. Without them it reads nothing, and its output is dropped."""

    stdin: int | None = None
    stdout: int | None = None
    stderr: int | None = None

    def terminal_size(self) -> tuple[int, int] | None:
        """Rows and columns, if the user sits at a terminal where we are the foreground job."""
        if self.stdin is None or self.stdout is None or not os.isatty(self.stdout):
            return None
        try:
            foreground = os.tcgetpgrp(self.stdin) == os.getpgrp()
        except OSError:
            return None
        rows, columns = termios.tcgetwinsize(self.stdout)
        return (rows or 24, columns or 80) if foreground else None


@dataclass
class Relay:
    """What went through."""

    # The start of what was piped to the agent, up to one read past the limit.
    sent: bytearray = field(default_factory=bytearray)
    # Set this when the agent was cut off, and so could not undo what it did to the terminal.
    cut_off: bool = False


@contextmanager
def relay(
    agent: Agent, stdio: Stdio, *, terminal: bool, script: bytes | None = None, typist: Typist | None = None
) -> Iterator[Relay]:
    """Relay until the block ends, by when the agent must have. `script` stands in for a piped input.

    With a `typist`, all that passes to and from the agent's terminal goes through it.
    """
    seen = Relay()
    with ExitStack() as stack:
        keyboard = terminal and stdio.terminal_size() is not None
        if keyboard:
            stack.enter_context(_raw_terminal(agent, stdio, seen))
        output = threading.Thread(target=_copy_output, args=(agent, stdio, typist), daemon=True)
        output.start()
        stack.callback(output.join)

        # An agent that is given a pipe waits for its end, and a keyboard would never send one.
        piped = not terminal and script is None and stdio.stdin is not None and not os.isatty(stdio.stdin)
        stop, to_stop = os.pipe()
        stack.callback(os.close, to_stop)
        source = _read(stdio.stdin if keyboard or piped else None, stop, script)
        threading.Thread(
            target=_copy_input, args=(agent, source, seen, terminal, typist), daemon=True
        ).start()
        yield seen


@contextmanager
def _raw_terminal(agent: Agent, stdio: Stdio, seen: Relay) -> Iterator[None]:
    assert stdio.stdin is not None and stdio.stdout is not None

    def resize(*_: object) -> None:
        if size := stdio.terminal_size():
            agent.resize(*size)

    settings = termios.tcgetattr(stdio.stdin)
    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            stack.callback(signal.signal, signal.SIGWINCH, signal.signal(signal.SIGWINCH, resize))
        # TCSANOW keeps what the user has typed ahead.
        tty.setraw(stdio.stdin, termios.TCSANOW)
        try:
            yield
        finally:
            with suppress(OSError, termios.error):
                termios.tcsetattr(stdio.stdin, termios.TCSADRAIN, settings)
                if seen.cut_off:
                    os.write(stdio.stdout, _TERMINAL_RESET)


def _copy_output(agent: Agent, stdio: Stdio, typist: Typist | None) -> None:
    for stream, data in agent.output():
        data = typist.printed(data) if typist else data
        target = stdio.stdout if stream == 1 else stdio.stderr
        # A reader that has gone, as after `| head`, must not block the agent or end the run.
        with suppress(OSError):
            while data and target is not None:
                _ready(select.POLLOUT, target)
                data = data[os.write(target, data) :]


def _ready(event: int, *fds: int) -> list[int]:
    """Waits for any. Not `select`, which takes no descriptor past 1023."""
    poll = select.poll()
    for fd in fds:
        poll.register(fd, event)
    return [fd for fd, _ in poll.poll()]


def _read(source: int | None, stop: int, script: bytes | None) -> Iterator[bytes]:
    try:
        if script:
            yield script
        while source is not None and stop not in _ready(select.POLLIN, source, stop):
            if not (data := os.read(source, 65536)):
                break
            yield data
    finally:
        os.close(stop)


def _copy_input(
    agent: Agent, source: Iterator[bytes], seen: Relay, terminal: bool, typist: Typist | None
) -> None:
    with suppress(OSError):
        for data in source:
            if typist:
                typist.pressed(data)
                continue
            if len(seen.sent) <= MAX_KEPT_INPUT_BYTES:
                seen.sent += data
            agent.write(data)
    if not terminal:
        agent.close_input()
