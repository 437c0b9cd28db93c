"""Puts the recorded prefix back into a fork's requests. No I/O.

The agent's own prefix has today's date, and timings and ids of its own. Left in, those would differ from
fork to fork, and the model would not be the one thing that does.
"""

from collections.abc import Iterator
from typing import Any

import msgspec

from orca_runner.dialects.dialect import Dialect
from orca_runner.dialects.wire import as_dict, parse_json

# An entry of the history by its position, or another field by its name.
_Part = int | str
_CALL_IDS = ("tool_use_id", "tool_call_id", "call_id")


class Graft:
    """Made from the two requests that met at the cursor."""

    def __init__(self, dialect: Dialect, live: bytes, recorded: bytes) -> None:
        self._history = dialect.history_field
        self._live, self._recorded = live, recorded
        theirs = dict(self._parts(as_dict(parse_json(recorded))))
        self._swaps = {
            part: swaps
            for part, value in self._parts(as_dict(parse_json(live)))
            if (swaps := dict(_differing(value, theirs.get(part))))
        }

    def apply(self, body: bytes) -> bytes:
        """`body`, with the recorded text wherever it still has the prefix's."""
        if body == self._live:
            return self._recorded
        if not self._swaps or not (wire := as_dict(parse_json(body))):
            return body
        for part, value in list(self._parts(wire)):
            if part in self._swaps:
                holder: Any = wire[self._history] if isinstance(part, int) else wire
                holder[part] = _swapped(value, self._swaps[part])
        return msgspec.json.encode(wire)

    def _parts(self, wire: dict[str, Any]) -> Iterator[tuple[_Part, Any]]:
        for name, value in wire.items():
            if name == self._history and isinstance(value, list):
                yield from enumerate(value)
            else:
                yield name, value


def _differing(live: Any, recorded: Any) -> Iterator[tuple[str, str]]:
    if isinstance(live, str) and isinstance(recorded, str):
        if live != recorded:
            yield live, recorded
    elif isinstance(live, dict) and isinstance(recorded, dict):
        if _call_id(live) == _call_id(recorded):
            for name, value in live.items():
                yield from _differing(value, recorded.get(name))
    elif isinstance(live, list) and isinstance(recorded, list) and len(live) == len(recorded):
        # Results of parallel calls come in the order that they finished.
        for pair in zip(sorted(live, key=_call_id), sorted(recorded, key=_call_id), strict=True):
            yield from _differing(*pair)


def _call_id(value: Any) -> str:
    return "".join(str(value.get(name, "")) for name in _CALL_IDS) if isinstance(value, dict) else ""


def _swapped(value: Any, swaps: dict[str, str]) -> Any:
    if isinstance(value, dict):
        return {name: _swapped(item, swaps) for name, item in value.items()}
    if isinstance(value, list):
        return [_swapped(item, swaps) for item in value]
    return swaps.get(value, value) if isinstance(value, str) else value
