"""The stored form of a request that is edits to an earlier one: making the steps, and following them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from orca_runner.errors import TraceError
from orca_runner.trace.event import Event, is_blob, is_count
from orca_runner.trace.format import INLINE_BYTES, MAX_BODY_BYTES, RECOPY, UPGRADE
from orca_runner.trace.overlap import Shared, gaps

ATTR = "body_edits"
_FAMILY = "application/vnd.orca.edits."
MEDIA_TYPE = _FAMILY + "v1"
# Not JSON, so that a reader which ignores the media type fails instead of replaying the wrong request.
_BLOB_HEADER = b"orca-edits 1\0"
# The sizes of all the bodies that must be rebuilt to reach one. It bounds the time that one read can take.
MAX_CHAIN_BYTES = 16 << 30
# A base is spent, and not kept for later requests, once a successor holds all but this much of it.
SPENT_BYTES = 2048


@dataclass(frozen=True)
class Edits:
    seq: int
    base: int
    size: int
    steps: list[Any]


def encode(
    base_seq: int, data: bytes, stretches: Sequence[Shared], quotable: Mapping[int, bytes]
) -> tuple[dict[str, Any], bytes]:
    """The attribute and the blob for `data`. `quotable` has earlier payloads in their JSON spelling."""
    pieces: list[Any] = []
    for (start, end), stretch in zip(gaps(stretches, len(data)), [*stretches, None], strict=True):
        pieces += _quote_payloads(data[start:end], quotable)
        if stretch:
            pieces.append([stretch.source, stretch.end - stretch.start])
    steps: list[Any] = []
    spilled = [_BLOB_HEADER]
    room = INLINE_BYTES
    for piece in filter(None, pieces):
        if not isinstance(piece, bytes):
            steps.append(piece)
        elif len(piece) <= room and (text := _decoded(piece)) is not None:
            steps.append(text)
            room -= len(piece)
        else:
            steps.append({"blob": len(piece)})
            spilled.append(piece)
    return {"base": base_seq, "bytes": len(data), "steps": steps}, b"".join(spilled)


def _quote_payloads(new: bytes, quotable: Mapping[int, bytes]) -> list[bytes | dict[str, int]]:
    pieces: list[bytes | dict[str, int]] = []
    position = 0
    for seq, text in quotable.items():
        if (found := new.find(text, position)) >= 0:
            pieces += [new[position:found], {"payload": seq}]
            position = found + len(text)
    return [*pieces, new[position:]]


def _decoded(piece: bytes) -> str | None:
    try:
        return piece.decode()
    except UnicodeDecodeError:
        return None


def edits_of(event: Event) -> Edits | None:
    """None if the event's payload is stored whole."""
    media_type = event.payload.get("media_type", "") if is_blob(event.payload) else ""
    if not media_type.startswith(_FAMILY):
        return None
    if media_type != MEDIA_TYPE:
        raise TraceError(f"event {event.seq} is stored in a newer form, {media_type[:80]!r}", UPGRADE)
    match event.attrs.get(ATTR):
        case {"base": base, "bytes": size, "steps": list(steps)} if is_count(base) and is_count(size):
            if base >= event.seq:
                raise _damaged(event.seq, f"they build on event {base}, which is not an earlier one")
            if size > MAX_BODY_BYTES:
                raise _damaged(event.seq, f"the body would be over {MAX_BODY_BYTES >> 20} MiB")
            return Edits(event.seq, base, size, steps)
    raise _damaged(event.seq, f"`{ATTR}` is missing or malformed")


def follow(
    edits: Edits, base: bytes | memoryview, blob: bytes, quoted: Callable[[int], bytes]
) -> list[bytes | memoryview]:
    """The pieces of the body. `quoted` gives an earlier event's payload in its JSON spelling."""
    view = memoryview(base)
    pieces: list[bytes | memoryview] = []
    taken, size = len(_BLOB_HEADER), 0
    for step in edits.steps:
        match step:
            case str():
                pieces.append(step.encode(errors="surrogatepass"))
            case [start, length] if is_count(start) and is_count(length) and start + length <= len(base):
                pieces.append(view[start : start + length])
            case {"blob": length} if is_count(length) and taken + length <= len(blob):
                pieces.append(blob[taken : taken + length])
                taken += length
            case {"payload": seq} if is_count(seq) and seq < edits.seq:
                pieces.append(quoted(seq))
            case _:
                raise _damaged(edits.seq, f"the step {step!r:.60} cannot be followed")
        if (size := size + len(pieces[-1])) > edits.size:
            break
    if size != edits.size:
        raise _damaged(edits.seq, f"they do not make the {edits.size} bytes that they should")
    return pieces


def copied(edits: Edits) -> int:
    """How many bytes come from the base."""
    return sum(step[1] for step in edits.steps if isinstance(step, list))


def _damaged(seq: int, reason: str) -> TraceError:
    return TraceError(f"the edits of event {seq} are damaged: {reason}", RECOPY)
