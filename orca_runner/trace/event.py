"""One line of events.jsonl. Checked by hand, so that reading a run loads no schema library."""

import re
from dataclasses import dataclass, field
from typing import Any, TypeGuard

from orca_runner.trace import jsontext
from orca_runner.trace.format import ACTORS, EVENT_TYPES
from orca_runner.trace.manifest import epoch_s

_KEYS = frozenset({"seq", "ts", "mono_us", "turn", "type", "actor", "causes", "attrs", "payload", "redacted"})
_CHECKED = ("seq", "mono_us", "turn", "ts", "attrs", "causes", "redacted", "payload")
_DIGEST = re.compile(r"sha256:[0-9a-f]{64}")


@dataclass(frozen=True, slots=True)
class Event:
    seq: int
    ts: str
    mono_us: int
    turn: int
    type: str
    actor: str
    causes: tuple[int, ...]
    attrs: dict[str, Any]
    # As stored, so possibly a blob reference. `Trace.payload` and `Trace.body` give the content.
    payload: Any
    redacted: tuple[str, ...]
    raw: dict[str, Any] = field(repr=False, compare=False)


def is_blob(payload: Any) -> bool:
    return isinstance(payload, dict) and "$blob" in payload


def is_count(value: object) -> TypeGuard[int]:
    return type(value) is int and value >= 0


def parse_event(line: bytes) -> Event:
    """Raises ValueError, with the reason, for a line that is not a valid event."""
    try:
        raw = jsontext.loads(line)
    except jsontext.OverLimit:
        raise
    except ValueError:
        raise ValueError("it is torn or not JSON") from None
    if not isinstance(raw, dict):
        raise ValueError("it is not a JSON object")
    if not raw.keys() <= _KEYS:
        raise ValueError(f"it has the unknown key {min(raw.keys() - _KEYS)[:40]!r}")
    get = raw.get
    kind, actor, payload, attrs = get("type"), get("actor"), get("payload"), get("attrs", {})
    if not isinstance(kind, str) or kind not in EVENT_TYPES:
        raise ValueError(f"its type {kind!r:.40} is unknown")
    if not isinstance(actor, str) or actor not in ACTORS:
        raise ValueError(f"its actor {actor!r:.40} is unknown")
    causes, redacted = get("causes", []), get("redacted", [])
    valid = (
        is_count(get("seq")),
        is_count(get("mono_us")),
        is_count(get("turn")),
        epoch_s(get("ts")) is not None,
        isinstance(attrs, dict),
        isinstance(causes, list) and (not causes or all(map(is_count, causes))),
        isinstance(redacted, list) and (not redacted or all(isinstance(name, str) for name in redacted)),
        not is_blob(payload) or _is_valid_reference(raw["payload"]),
    )
    if not all(valid):
        raise ValueError(f"it has no valid `{_CHECKED[valid.index(False)]}`")
    head = (raw["seq"], raw["ts"], raw["mono_us"], raw["turn"], kind, actor)
    return Event(*head, tuple(causes), attrs, payload, tuple(redacted), raw)


def _is_valid_reference(reference: dict[str, Any]) -> bool:
    return (
        reference.keys() <= {"$blob", "bytes", "media_type"}
        and isinstance(reference["$blob"], str)
        and _DIGEST.fullmatch(reference["$blob"]) is not None
        and is_count(reference.get("bytes"))
        and isinstance(reference.get("media_type", ""), str)
    )
