"""JSON text for any value that an agent can send.

orjson refuses lone surrogates and very large integers, which JSON allows; the standard library takes those.
"""

import codecs
import json
from typing import Any

import orjson

from orca_runner.errors import TraceError
from orca_runner.nesting import MAX_LEVELS, is_deeper

# With room for the event around a value.
STORED_LEVELS = MAX_LEVELS + 20
MOST_VALUES = 10_000_000


class OverLimit(ValueError):
    """It may well be JSON, but we do not read it."""


def dumps(value: Any, *, indent: bool = False) -> bytes:
    try:
        return orjson.dumps(value, option=orjson.OPT_INDENT_2 if indent else 0)
    except orjson.JSONEncodeError:
        try:
            return (
                json.dumps(value, indent=2) if indent else json.dumps(value, separators=(",", ":"))
            ).encode()
        except RecursionError:
            raise TraceError(
                "a value is nested too deeply to store", f"keep to {MAX_LEVELS} levels"
            ) from None


def loads(data: bytes, levels: int = STORED_LEVELS) -> Any:
    """Raises ValueError for anything that is not JSON. A byte order mark is ignored."""
    # Three bytes of text can take sixty in memory. A body is stored as one string, whatever it holds.
    if len(data) > MOST_VALUES and not data.startswith(b'"') and data.count(b",") > MOST_VALUES:
        raise OverLimit(f"it has more than {MOST_VALUES:,} values")
    try:
        value = _parsed(data)
        if len(data) > 2 * levels and is_deeper(value, levels):
            raise RecursionError
    except RecursionError:
        raise OverLimit(f"it is nested more than {levels} levels deep") from None
    return value


def _parsed(data: bytes) -> Any:
    try:
        return orjson.loads(data)
    except orjson.JSONDecodeError:
        return json.loads(data.removeprefix(codecs.BOM_UTF8).decode())
