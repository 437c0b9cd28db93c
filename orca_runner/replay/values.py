"""Compares JSON values and text: applies the text rules, learns ids, and notes what is left."""

import re
from collections.abc import Mapping
from itertools import zip_longest
from typing import Any

import msgspec

from orca_runner.dialects.conversation import Fields
from orca_runner.replay import rules
from orca_runner.replay.changes import Change, Finding, Kind
from orca_runner.replay.ids import SHORT_HASH, IdMap
from orca_runner.replay.listings import by_file
from orca_runner.replay.outcomes import Difference
from orca_runner.replay.rules import TextRule
from orca_runner.replay.text import (
    distance,
    excerpts,
    fills_placeholders,
    mask,
    same_around_cut,
    same_ending,
    split_reminders,
    value_spans,
)
from orca_runner.text import printable

ABSENT = "(absent)"
# The user's text may change by this much, at most, and still be served as a major divergence.
_REWORDING_SHARE, _REWORDING_LIMIT = 0.02, 512


class ValueComparer:
    """Adds to `finding` as it goes. The bodies are those of the two whole requests."""

    def __init__(self, recorded_body: bytes, live_body: bytes, ids: IdMap) -> None:
        self._recorded_body, self._live_body = recorded_body, live_body
        self.ids = ids
        self.finding = Finding()

    def take_finding(self) -> Finding:
        finding, self.finding = self.finding, Finding()
        return finding

    def are_made_up(self, recorded: str, live: str) -> bool:
        """An id that is made up in one run cannot occur in the other."""
        return live.encode() not in self._recorded_body and recorded.encode() not in self._live_body

    def extras(
        self, kind: Kind, where: str, recorded: Fields, live: Fields, ignored: Mapping[str, str]
    ) -> None:
        """A field that is absent counts as null."""
        for name in {**recorded, **live}:
            if name not in ignored:
                self.json(kind, f"{where}, {name}" if where else name, recorded.get(name), live.get(name))
            elif recorded.get(name) != live.get(name):
                self.finding.rules.add(ignored[name])

    def json(self, kind: Kind, where: str, recorded: Any, live: Any) -> None:
        # A stack, as JSON can nest deeper than Python can call.
        stack = [(where, recorded, live)]
        while stack:
            where, a, b = stack.pop()
            if isinstance(a, str) and isinstance(b, str):
                if left := self._unexplained(where, a, b, ()):
                    self.report(kind, where, a, b, masked=left)
            elif isinstance(a, dict) and isinstance(b, dict):
                stack += [(f"{where}.{k}", a.get(k, ...), b.get(k, ...)) for k in reversed({**a, **b})]
            elif isinstance(a, list) and isinstance(b, list):
                items = enumerate(zip_longest(a, b, fillvalue=...))
                stack += reversed([(f"{where}[{n}]", x, y) for n, (x, y) in items])
            elif a != b and type(a) is type(b) is int and self._same_process(where, a, b):
                self.finding.rules.add(rules.PROCESS_ID)
            elif a != b or isinstance(a, bool) != isinstance(b, bool):
                self.report(kind, where, spell(a), spell(b))

    def _same_process(self, where: str, recorded: int, live: int) -> bool:
        name = where.rpartition(".")[2]
        return self.ids.to_recorded(f"{name}={live}") == f"{name}={recorded}"

    def prose(
        self, kind: Kind, where: str, recorded: str, live: str, text_rules: tuple[TextRule, ...]
    ) -> None:
        """Text in which the agent may have put reminders. They are judged apart from the rest."""
        if not (left := self._unexplained(where, recorded, live, text_rules)):
            return
        pieces = [split_reminders(text) for text in left]
        a, b = ("".join(side[::2]).strip() for side in pieces)
        if pieces[0][1::2] != pieces[1][1::2] and kind is not Kind.CONTEXT and a == b:
            only_stamps = len({re.sub(rules.STAMP_LINE, "", text) for text in left}) == 1
            kind = Kind.CONTEXT if only_stamps else Kind.REMINDER
        if kind is Kind.QUESTION and distance(a, b) <= min(_REWORDING_SHARE * len(a), _REWORDING_LIMIT):
            kind = Kind.REWORDED
        self.report(kind, where, recorded, live, masked=left)

    def _unexplained(
        self, where: str, recorded: str, live: str, text_rules: tuple[TextRule, ...]
    ) -> tuple[str, str] | None:
        """Both sides after the rules, if they still differ by more than an unknown secret."""
        if recorded == live:
            return None
        self._learn(recorded, live, text_rules)
        self.finding.rules |= self.ids.rules_behind(recorded, live)
        a, b = mask(recorded, text_rules), mask(self._as_recorded(live, text_rules), text_rules)
        for rule in (rule for rule in text_rules if rule.steady):
            pairs = zip(a.hidden.get(rule.name, ()), b.hidden.get(rule.name, ()), strict=False)
            if any(
                x != y and re.fullmatch(rule.steady, x) and re.fullmatch(rule.steady, y) for x, y in pairs
            ):
                return self._unexplained(where, recorded, live, tuple(r for r in text_rules if r is not rule))
        for name in a.hidden | b.hidden:
            values = a.hidden.get(name, []), b.hidden.get(name, [])
            # A line that only one side has is a real change, whatever a rule left out of it.
            if values[0] != values[1] and (a.text == b.text or len(values[0]) == len(values[1])):
                self.finding.rules.add(name)
        if a.text == b.text:
            return None
        for rule in text_rules:
            if (
                (rule.window and same_ending(rule, a.text, b.text))
                or (rule.cut and same_around_cut(rule, a.text, b.text))
                or (rule.listing and by_file(a.text) == by_file(b.text))
            ):
                self.finding.rules.add(rule.name)
                return None
        if fills_placeholders(a.text, b.text):
            # The live side is the secret itself, so it is not quoted.
            difference = Difference(printable(where), excerpts(a.text, b.text)[0], "(a token in its place)")
            self.finding.changes.append(Change(Kind.SECRET, 0, difference))
            return None
        return a.text, b.text

    def _as_recorded(self, live: str, text_rules: tuple[TextRule, ...]) -> str:
        """With the recorded ids. A process id may stand alone in the line that announces it."""
        text = self.ids.to_recorded(live)
        for rule in (rule for rule in text_rules if rule.name == rules.PROCESS_ID and rule.mapped):
            spans = [value_spans(rule, side) for side in (live, text)]
            for (start, end), (first, stop) in reversed(list(zip(*spans, strict=False))):
                if (number := self.ids.recorded_process(live[start:end])) != live[start:end]:
                    text = text[:first] + number + text[stop:]
                    self.finding.rules.add(rule.name)
        return text

    def _learn(self, recorded: str, live: str, text_rules: tuple[TextRule, ...]) -> None:
        for rule in (rule for rule in text_rules if rule.mapped):
            found = [[text[a:b] for a, b in value_spans(rule, text)] for text in (recorded, live)]
            if len(found[0]) != len(found[1]):
                continue
            size = SHORT_HASH if rule.name == rules.COMMIT_HASH else None
            for a, b in zip(*found, strict=True):
                if a == b or self.ids.live_of.get(a) == b:
                    continue
                known = rule.name == rules.PROCESS_ID or self.ids.live_of.get(a[:size]) == b[:size]
                if known or self.are_made_up(a[:size], b[:size]):
                    self.ids = self.ids.with_pair(rule.name, a, b)

    def report(
        self,
        kind: Kind,
        where: str,
        recorded: str,
        live: str,
        *,
        masked: tuple[str, str] | None = None,
        cost: int | None = None,
    ) -> None:
        cost = distance(*(masked or (recorded, live))) if cost is None else cost
        difference = Difference(printable(where), *excerpts(recorded, live, masked))
        self.finding.changes.append(Change(kind, cost, difference))


def spell(value: Any) -> str:
    return ABSENT if value is None or value is ... else msgspec.json.encode(value).decode()
