"""Work on the text inside requests: applying rules, filling placeholders, measuring, quoting."""

import re
import string
from bisect import bisect_left
from functools import lru_cache
from operator import add
from typing import NamedTuple

from orca_runner.replay.rules import HARNESS_TAGS, TEXT_RULES, Place, TextRule
from orca_runner.text import printable

_OPENING_TAG = re.compile("<({})>".format("|".join(HARNESS_TAGS)))
_PLACEHOLDER = re.compile(r"<secret:[\w.-]+:[0-9a-f]{8}>")
_SECRET = re.compile(rf"""{_PLACEHOLDER.pattern}|[^\s"'`<>]+|-----BEGIN [A-Z ]+-----[\w\s+/=:,\\-]+""")
_EXCERPT_BEFORE, _EXCERPT_AFTER = 40, 60
_WORD_CHARACTERS = string.ascii_letters + string.digits + "_-+/."
_LONGEST_WORD = 200
# In characters, on each side. Codex counts four as a token.
_CUT_SLACK = 32


class Masked(NamedTuple):
    text: str
    # By rule name, the values that were left out.
    hidden: dict[str, list[str]]


def rules_for(
    *places: Place, tool: str = "", command: str = "", git_history: bool = False
) -> tuple[TextRule, ...]:
    return tuple(
        rule
        for rule in TEXT_RULES
        if rule.place in places
        and (git_history or not rule.in_git_history)
        and re.fullmatch(rule.tool, tool, re.DOTALL)
        and re.search(rule.command, command)
    )


HARNESS_RULES = rules_for(Place.HARNESS)
QUESTION_RULES = rules_for(Place.AROUND_QUESTION)


def split_reminders(text: str) -> list[str]:
    """Pieces that join to `text`. Those at odd positions are reminders that the agent added."""
    pieces, done = [], 0
    while opening := _OPENING_TAG.search(text, done):
        closing = f"</{opening[1]}>"
        if (end := text.find(closing, opening.end())) < 0:
            break
        pieces += [text[done : opening.start()], text[opening.start() : end + len(closing)]]
        done = end + len(closing)
    return [*pieces, text[done:]]


# A system prompt comes back with every request.
@lru_cache(maxsize=16)
def mask(text: str, rules: tuple[TextRule, ...]) -> Masked:
    """`text` without its volatile values. Its reminders go by the harness's rules."""
    hidden: dict[str, list[str]] = {}
    pieces = split_reminders(text)
    for position, piece in enumerate(pieces):
        for rule in HARNESS_RULES if position % 2 else rules:
            if not (rule.mapped or rule.window or rule.cut or rule.listing) and (
                spans := value_spans(rule, piece)
            ):
                values = [piece[start:end] for start, end in spans]
                hidden.setdefault(rule.name, []).extend(values)
                edges = [0, *(edge for span in spans for edge in span), len(piece)]
                around = [piece[a:b] for a, b in zip(edges[::2], edges[1::2], strict=True)]
                kept = [in_order(rule.items, value) if rule.items else "" for value in values]
                piece = "".join(map(add, around, [*kept, ""], strict=True))
        pieces[position] = piece
    return Masked("".join(pieces), hidden)


def in_order(item: str, text: str) -> str:
    """`text` with the matches of `item` sorted among their places."""
    items = iter(sorted(re.findall(item, text)))
    return re.sub(item, lambda _: next(items), text)


def same_ending(rule: TextRule, recorded: str, live: str) -> bool:
    """Whether both show the end of one text, if more of it in one than in the other."""
    a, b = (re.search(rule.pattern, text) for text in (recorded, live))
    if not (a and b and recorded[: a.start(1)] == live[: b.start(1)]):
        return False
    shorter, longer = sorted((a[1], b[1]), key=len)
    return longer.endswith(shorter)


def same_around_cut(rule: TextRule, recorded: str, live: str) -> bool:
    """Whether both are one text with its middle cut out, if at slightly different places."""
    a, b = (re.split(rule.pattern, text) for text in (recorded, live))
    if not len(a) == len(b) == 3 or abs(int(a[1]) - int(b[1])) > _CUT_SLACK // 2:
        return False
    sides = (sorted((a[0], b[0]), key=len), sorted((a[2][::-1], b[2][::-1]), key=len))
    return all(
        longer.startswith(shorter) and len(longer) - len(shorter) <= _CUT_SLACK for shorter, longer in sides
    )


def value_spans(rule: TextRule, text: str) -> list[tuple[int, int]]:
    return [
        match.span(group)
        for match in re.finditer(rule.pattern, text, re.MULTILINE)
        for group in range(1, match.re.groups + 1)
        if match[group] is not None
    ]


def fills_placeholders(recorded: str, live: str) -> bool:
    """Whether `live` is `recorded` with one token in the place of each redaction placeholder."""
    first, *others = _PLACEHOLDER.split(recorded)
    if not others or not live.startswith(first):
        return False
    at = len(first)
    for number, literal in enumerate(others, 1):
        end = len(live) - len(literal) if number == len(others) else live.find(literal, at + 1)
        if end <= at or not live.startswith(literal, end) or not _SECRET.fullmatch(live, at, end):
            return False
        at = end + len(literal)
    return True


def distance(recorded: str, live: str) -> int:
    """The longer length less the common start and end; line by line when the line counts agree."""
    if recorded.count("\n") != live.count("\n"):
        return _changed_length(recorded, live)
    lines = zip(recorded.split("\n"), live.split("\n"), strict=True)
    return sum(_changed_length(a, b) for a, b in lines if a != b)


def _changed_length(a: str, b: str) -> int:
    start = _common_start(a, b)
    return max(len(a), len(b)) - start - _common_start(a[start:][::-1], b[start:][::-1])


def _common_start(a: str, b: str) -> int:
    return bisect_left(range(min(len(a), len(b))), True, key=lambda last: not b.startswith(a[: last + 1]))


def excerpts(recorded: str, live: str, masked: tuple[str, str] | None = None) -> tuple[str, str]:
    """Each side around the first difference. With `masked`, around the first that no rule hides."""
    skipped = 0
    if masked and all(a.count("\n") == b.count("\n") for a, b in zip((recorded, live), masked, strict=True)):
        skipped = masked[0].count("\n", 0, _common_start(*masked))
    rests = [text.split("\n", skipped)[-1] for text in (recorded, live)]
    offset = _common_start(*rests)
    return (
        _around(recorded, len(recorded) - len(rests[0]) + offset),
        _around(live, len(live) - len(rests[1]) + offset),
    )


def _around(text: str, at: int) -> str:
    start, end = max(0, at - _EXCERPT_BEFORE), at + _EXCERPT_AFTER
    # Out to whole words: a key that is cut in two would get past the redaction of the excerpt.
    start -= _word_length(text[max(0, start - _LONGEST_WORD) : start][::-1])
    end += _word_length(text[end : end + _LONGEST_WORD])
    return ("…" if start else "") + printable(text[start:end]) + ("…" if end < len(text) else "")


def _word_length(text: str) -> int:
    """The length of the word that `text` starts with."""
    return len(text) - len(text.lstrip(_WORD_CHARACTERS))
