"""Redaction of an event stream, in which a secret may be split across any number of deltas.

The deltas of each text, tool call or reasoning block are laid end to end and searched as one. A split value's
placeholder takes the place of its first piece and its other pieces are left out, so the reply that a client
assembles holds the same placeholder as the next request does.
"""

import re
from bisect import bisect_right
from collections.abc import Hashable, Iterator, Sequence
from itertools import accumulate
from typing import Any, Protocol

from orca_runner.trace import jsontext
from orca_runner.trace.placeholders import CREDENTIAL, PLACEHOLDER
from orca_runner.trace.redactor import Removal, replace

ATTR = "body_splits"

_FIELDS = (
    "text|partial_json|thinking|content|arguments|delta|input|reasoning|reasoning_content|refusal|transcript"
)
_FIELD_NAMES = frozenset(_FIELDS.split("|"))
_DATA_LINE = re.compile(rb"data:([^\r\n]*)")
# The closing quote is not required, as a stream can be cut anywhere.
_FRAGMENT = re.compile(rb'("(?:' + _FIELDS.encode() + rb')"\s*:\s*")((?:[^"\\]++|\\.)*+)')
_POSITIONS = ("index", "output_index", "content_index", "summary_index")

Span = tuple[int, int]


class Finds(Protocol):
    def find(self, data: bytes) -> list[Removal]: ...


def redact_stream(data: bytes, redactor: Finds) -> tuple[bytes, list[bytes], list[list[list[int]]]]:
    """The stream to store, the placeholders in it, and where the pieces of each split value go."""
    channels = _channels(data)
    # Pieces of the text that is searched: everything but the deltas, then each channel after a line break.
    edges = [0, *sorted(edge for spans in channels for span in spans for edge in span), len(data)]
    pieces = list(zip(edges[::2], edges[1::2], strict=True))
    source = data + b"\n"
    for spans in channels:
        pieces += [(len(data), len(source)), *spans]
    found = redactor.find(b"".join([source[start:end] for start, end in pieces]))
    if not found:
        return data, [], []

    offsets = [0, *accumulate(end - start for start, end in pieces)]
    places = [[span for span in _places(one, pieces, offsets) if span[0] < len(data)] for one in found]
    removals = sorted(
        Removal(*span, b"" if number else one.placeholder)
        for one, spans in zip(found, places, strict=True)
        for number, span in enumerate(spans)
    )
    stored_at, shift = {}, 0
    for start, end, placeholder in removals:
        stored_at[start] = start + shift
        shift += len(placeholder) - (end - start)
    splits = [
        [[stored_at[start], end - start] for start, end in spans]
        for one, spans in zip(found, places, strict=True)
        if len(spans) > 1 and one.placeholder != CREDENTIAL and PLACEHOLDER.fullmatch(one.placeholder)
    ]
    return replace(data, removals), [one.placeholder for one in found], splits


def _places(removal: Removal, pieces: Sequence[Span], offsets: Sequence[int]) -> Iterator[Span]:
    index = bisect_right(offsets, removal.start) - 1
    while offsets[index] < removal.end:
        start, end = pieces[index]
        shift = start - offsets[index]
        if start < end:
            yield max(start, removal.start + shift), min(end, removal.end + shift)
        index += 1


def _channels(data: bytes) -> list[list[Span]]:
    """Where the deltas are, grouped by what they add up to."""
    channels: dict[Hashable, list[Span]] = {}
    # Most events differ only in their deltas, and need to be parsed once.
    layouts: dict[tuple[bytes, ...], dict[int, Hashable]] = {}
    latest: dict[bytes, Hashable] = {}
    for line in _DATA_LINE.finditer(data):
        parts = _FRAGMENT.split(line[1])
        layout = (*parts[::3], *parts[1::3])
        if (keys := layouts.get(layout)) is None:
            keys = layouts[layout] = _channel_keys(parts)
        position = line.start(1)
        for at in range(2, len(parts), 3):
            field = parts[at - 1]
            start = position + len(parts[at - 2]) + len(field)
            position = start + len(parts[at])
            # An event that was cut short continues what came last.
            key = latest[field] = keys.get(at) or latest.get(field, field)
            if start < position:
                channels.setdefault(key, []).append((start, position))
    return list(channels.values())


def _channel_keys(parts: list[bytes]) -> dict[int, Hashable]:
    numbered = [b"%d" % at if at % 3 == 2 else part for at, part in enumerate(parts)]
    try:
        return dict(_walk(jsontext.loads(b"".join(numbered)), ())) if len(parts) > 1 else {}
    except ValueError, RecursionError:
        return {}


def _walk(value: Any, place: tuple[Hashable, ...]) -> Iterator[tuple[int, Hashable]]:
    if isinstance(value, list):
        for number, item in enumerate(value):
            yield from _walk(item, place if isinstance(item, dict) and "index" in item else (*place, number))
    elif isinstance(value, dict):
        own = [(key, str(value[key])) for key in _POSITIONS if key in value]
        place = (*place, *own) if own or "item_id" not in value else (*place, str(value["item_id"]))
        for key, item in value.items():
            if key in _FIELD_NAMES and isinstance(item, str):
                yield int(item), (*place, key)
            else:
                yield from _walk(item, place)
