"""What a user typed, as `stdin.json` holds it. No I/O."""

import os
import re
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate

INPUT_FILE = "stdin.json"
UNANSWERED = "the agent waited for an answer, and nobody was at the keyboard"

_ESCAPE = r"\x1b(?:\[[0-?]*[ -/]*[@-~]|O?.)?"
_LINE = re.compile(rf"{_ESCAPE}|([^\0-\x07\t-\x1f]+)", re.DOTALL)
# Keys that arrive in one read because the machine was busy are no paste.
_MOST_KEYS_AT_ONCE = 4
# What answers a menu with no Enter, so that the next key may be meant for another screen.
_MENU_KEY = re.compile(r"[\dyna]", re.IGNORECASE)
# A line that has not shown after this long is not echoed.
_ECHO_US = 100_000


@dataclass(frozen=True)
class Stroke:
    text: str = field(default="", repr=False)
    # On the clock of the run's events.
    at_us: int = 0
    # Whether the agent had printed anything since the stroke before.
    drew: bool = False
    # Checksums of the words that it had printed last, and how long ago that was.
    cue: tuple[int, ...] = ()
    still_ms: int = 0
    # Typed key by key, and not pasted.
    keyed: bool = False
    # In place of `text`, for a line that was not echoed: the line, a space, and random padding.
    hidden: str | None = field(default=None, repr=False)

    @property
    def keys(self) -> str:
        return self.text if self.hidden is None else self.hidden.rpartition(" ")[0]


@dataclass(frozen=True)
class Typing:
    strokes: tuple[Stroke, ...] = ()
    # What the terminal last said to each question that the agent put to it.
    answers: dict[str, str] = field(default_factory=dict)
    # The agent did not leave by itself, as when its terminal was closed.
    cut_off: bool = False


def tidy(
    reads: Sequence[Stroke], moments_us: Sequence[int], is_secret: Callable[[str], bool]
) -> list[Stroke]:
    """Join single keys into words, so that they can be read, searched and redacted.

    `moments_us` are, in order, when a model call began or ended. Only a secret is joined across one.
    """
    strokes: list[Stroke] = []
    reads = list(_with_secrets_whole(reads, is_secret))
    echoed = True
    for before, read in zip([None, *reads], reads, strict=False):
        last = strokes[-1] if strokes else Stroke()
        same_turn = before and bisect_right(moments_us, before.at_us) == bisect_right(moments_us, read.at_us)
        on_same_screen = not (read.cue and _MENU_KEY.fullmatch(last.text))
        if same_turn and on_same_screen and _is_keys(before) and _is_keys(read):
            strokes[-1] = replace(last, text=last.text + read.text, keyed=True)
            echoed |= read.drew
            continue
        waited = read.at_us - last.at_us >= _ECHO_US
        if read.text in ("\r", "\n") and not (echoed or read.drew) and waited and _is_text(last.text):
            strokes[-1] = replace(last, text="", hidden=f"{last.text} {os.urandom(8).hex()}")
        strokes.append(read)
        echoed = False
    return strokes


def _is_text(text: str) -> bool:
    return bool((match := _LINE.fullmatch(text)) and match[1])


def _is_keys(read: Stroke | None) -> bool:
    return read is not None and len(read.text) <= _MOST_KEYS_AT_ONCE and _is_text(read.text)


def _with_secrets_whole(reads: Sequence[Stroke], is_secret: Callable[[str], bool]) -> Iterator[Stroke]:
    """A line with a secret becomes one stroke, with its corrections made: redaction cannot see pieces."""
    typed = "".join(read.text for read in reads)
    lines = [
        match.span()
        for match in _LINE.finditer(typed)
        if match[1] and (is_secret(match[1]) or is_secret(_corrected(match[1])))
    ]
    ends = [right for _, right in lines]

    def has_secret(start: int, end: int) -> bool:
        return (at := bisect_right(ends, start)) < len(lines) and lines[at][0] < end

    first = start = 0
    for index, end in enumerate(accumulate(len(read.text) for read in reads)):
        if has_secret(end, end):
            continue
        if has_secret(start, end):
            text = _LINE.sub(lambda match: _corrected(match[1]) if match[1] else match[0], typed[start:end])
            keyed = index > first and _is_keys(reads[first])
            yield replace(reads[first], text=text, keyed=keyed, at_us=reads[index].at_us)
        else:
            yield reads[index]
        first, start = index + 1, end


def _corrected(line: str) -> str:
    kept: list[str] = []
    for key in line:
        if key in "\b\x7f" and kept and kept[-1] not in "\b\x7f":
            kept.pop()
        else:
            kept.append(key)
    return "".join(kept)
