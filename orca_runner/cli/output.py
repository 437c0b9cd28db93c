"""All that the command writes: log lines, progress, questions, text and JSON."""

import dataclasses
import json
import os
import re
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from orca_runner.reporter import Level, Reporter
from orca_runner.text import printable

_COLOURS = {"debug": "2", "info": "36", "warn": "33", "error": "31"}
# A step that is over sooner than this is not worth a flicker.
_PROGRESS_AFTER_S = 0.4
_PROGRESS_EVERY_S = 0.1
_AT_REST = ("waiting", "pass", "fail", "error")


class Output(Reporter):
    """Results go to stdout and everything else to stderr."""

    def __init__(self, *, as_json: bool, ci: bool, verbose: bool, colour: bool) -> None:
        self.as_json = as_json
        self._verbose = verbose
        self._live = sys.stderr.isatty() and not ci
        self._colour = colour and self._live
        self._progress_label = ""
        self._progress_due = 0.0
        self._progress_shown = False
        self._lines_shown = 0

    def log(self, level: Level, event: str, /, **fields: object) -> None:
        if level != "debug" or self._verbose:
            pairs = (f"{key}={_log_value(value)}" for key, value in fields.items() if value is not None)
            self.say(" ".join([self._paint(level), event, *pairs]))

    def progress(self, label: str, done: int, total: int | None = None) -> None:
        now = time.monotonic()
        if label != self._progress_label:
            self._progress_label, self._progress_due = label, now + _PROGRESS_AFTER_S
        if done == total:
            self._clear_progress()
        # A step with a single part has no later moment to show itself.
        elif self._live and (now >= self._progress_due or total == 1):
            count = "" if total == 1 else f" {done:,}/{total:,}" if total else f" {done:,}"
            sys.stderr.write(f"\r\x1b[K{printable(label)}{count}")
            sys.stderr.flush()
            self._progress_due, self._progress_shown = now + _PROGRESS_EVERY_S, True

    def status(self, rows: Sequence[tuple[str, str]]) -> None:
        self._clear_progress()
        if self._live and rows:
            columns, lines = os.get_terminal_size(2)
            # What has scrolled off the screen, or wrapped, could not be drawn over.
            shown = sorted(rows, key=lambda row: row[1] in _AT_REST)[: max(lines - 2, 1)]
            width = max(len(name) for name, _ in shown)
            for name, state in (row for row in rows if row in shown):
                sys.stderr.write(printable(f"{name:{width}}  {state}")[: (columns or 80) - 1] + "\n")
            sys.stderr.flush()
            self._progress_shown, self._lines_shown = True, len(shown)

    def can_ask(self) -> bool:
        return not self.as_json and self._live and os.isatty(0)

    def confirm(self, question: str) -> bool:
        if not self.can_ask():
            return False
        import termios

        # What was typed for the agent is no answer to this.
        termios.tcflush(0, termios.TCIFLUSH)
        self.say(f"{question} [y/N] ", end="")
        return sys.stdin.readline().strip().lower() in ("y", "yes")

    def say(self, line: str, end: str = "\n") -> None:
        """A line of our own words, for stderr."""
        self._clear_progress()
        print(line, end=end, file=sys.stderr, flush=True)

    def result[T](self, value: T, lines: Callable[[T], Iterable[str]] | None = None) -> None:
        """One JSON document, or `lines`, which may hold anybody's text."""
        if self.as_json:
            print(json.dumps(value, default=document, separators=(",", ":")))
        elif lines:
            sys.stdout.writelines(f"{printable(line)}\n" for line in lines(value))

    def complain(self, lines: Iterable[str]) -> None:
        self.say(f"{self._paint('error')}: " + "\n  ".join(map(printable, lines)))

    def error(self, message: str, hint: str | None) -> None:
        self.complain([*message.split("\n"), *([hint] if hint else [])])
        self.result({"error": {"message": message} | ({"hint": hint} if hint else {})})

    def _paint(self, level: Level) -> str:
        return f"\x1b[{_COLOURS[level]}m{level}\x1b[0m" if self._colour else level

    def _clear_progress(self) -> None:
        if self._progress_shown:
            sys.stderr.write("\x1b[A" * self._lines_shown + "\r\x1b[J")
            sys.stderr.flush()
            self._progress_shown, self._lines_shown = False, 0


def document(value: Any) -> Any:
    """A result's JSON form: keys in camel case, and absent values left out unless the field is `nullable`."""
    if not dataclasses.is_dataclass(value):
        return value.decode(errors="replace") if isinstance(value, bytes) else os.fspath(value)
    return {
        _camel(field.name): item
        for field in dataclasses.fields(value)
        if (item := getattr(value, field.name)) is not None or field.metadata.get("nullable")
    }


def _camel(name: str) -> str:
    first, *rest = name.split("_")
    return first + "".join(word.title() for word in rest)


def _log_value(value: object) -> str:
    text = str(value).lower() if isinstance(value, bool) else str(value)
    if re.fullmatch(r'[^\s"=]+', text) and text.isprintable():
        return text
    return '"' + printable(text.replace("\\", "\\\\").replace('"', '\\"')) + '"'
