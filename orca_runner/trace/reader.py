"""Reading a run, ours or any other in orca-trace v0. Damage becomes a named problem or one TraceError."""

import codecs
import hashlib
import re
from collections.abc import Iterator, Mapping
from io import BufferedReader
from itertools import accumulate
from pathlib import Path
from typing import Any, Literal, Self

from orca_runner.errors import TraceError
from orca_runner.trace import edits, jsontext
from orca_runner.trace.blobs import Blobs
from orca_runner.trace.body import from_text, to_text
from orca_runner.trace.disk import open_file, read_json
from orca_runner.trace.downloads import Download
from orca_runner.trace.event import Event, is_blob, is_count, parse_event
from orca_runner.trace.format import (
    EVENTS,
    EXTENSIONS,
    EXTENSIONS_VERSION,
    MANIFEST,
    MAX_READ_BYTES,
    RECOPY,
    SCHEMA_VERSION,
    UPGRADE,
)
from orca_runner.trace.manifest import read_manifest

__all__ = ["Event", "Trace"]

_KEPT_BODIES = 80
_KEPT_BYTES = 48 << 20
_WORTH_KEEPING_BYTES = 4096
_MAX_PROBLEMS = 1000


class Trace:
    def __init__(self, run_dir: Path, manifest: dict[str, Any], *, extended: bool) -> None:
        self.dir = run_dir
        self.manifest = manifest
        self.run_id: str = manifest["run_id"]
        # Whether the run was written with our extensions.
        self.extended = extended
        self._blobs = Blobs(run_dir)
        self._log_path = run_dir / EVENTS
        self._problems: dict[str, None] = {}
        self._lines: dict[int, tuple[int, int]] = {}
        self._read_through = False
        self._bodies: dict[int, bytes] = {}
        self._largest = 0
        self._sizes: dict[int, int] = {}
        self._blank = memoryview(b"")

    @classmethod
    def open(cls, run_dir: Path | str) -> Self:
        run_dir = Path(run_dir)
        manifest = read_manifest(run_dir)
        if manifest is None:
            raise TraceError(f"{run_dir} is not a run: it has no {MANIFEST}", "see the runs with `orca list`")
        extensions = read_json(run_dir / EXTENSIONS)
        if extensions is not None:
            version = extensions.get("version") if isinstance(extensions, dict) else None
            if not is_count(version):
                raise TraceError(f"{run_dir / EXTENSIONS} has no valid `version`", RECOPY)
            if version > EXTENSIONS_VERSION:
                newer = f"its extensions are version {version}, and this orca reads {EXTENSIONS_VERSION}"
                raise TraceError(f"{manifest['run_id']} was written by a newer orca: {newer}", UPGRADE)
        trace = cls(run_dir, manifest, extended=extensions is not None)
        if _minor_version(schema := manifest["schema_version"]) > _minor_version(SCHEMA_VERSION):
            trace._report(
                f"schema {schema[:20]!r} is newer than {SCHEMA_VERSION}; unknown events are skipped"
            )
        return trace

    @property
    def problems(self) -> list[str]:
        """What is wrong with the lines of the log. Reads it through if that has not happened yet."""
        self._index()
        return list(self._problems)

    def events(self) -> Iterator[Event]:
        """The valid events, one at a time. Each line that is skipped goes into `problems`."""
        # Only a kill leaves half a write, and a seal says that none is left.
        grouped = self.extended and "integrity" not in self.manifest
        group: list[Event] = []
        expected = end = number = 0
        with self._open_log() as log:
            while line := log.readline(MAX_READ_BYTES):
                number, start, end = number + 1, end, end + len(line)
                if len(line) == MAX_READ_BYTES and not line.endswith(b"\n"):
                    limit = f"{MAX_READ_BYTES >> 20} MiB"
                    raise TraceError(f"{EVENTS} line {number} is over the limit of {limit}", RECOPY)
                if line.isspace():
                    continue
                try:
                    event = parse_event(line)
                    if self._lines.get(event.seq, (start, end))[0] != start:
                        raise ValueError(f"it repeats seq {event.seq}")
                except ValueError as reason:
                    self._report(f"{EVENTS} line {number} was skipped: {reason}")
                    continue
                if event.seq != expected:
                    self._report(f"{EVENTS} line {number} has seq {event.seq} where {expected} should be")
                if event.causes and max(event.causes) >= event.seq:
                    self._report(f"event {event.seq} names a cause that does not come before it")
                expected = event.seq + 1
                self._lines[event.seq] = (start, end)
                group.append(event)
                if not grouped or line.endswith((b"}\n", b"}\r\n")):
                    yield from group
                    group.clear()
        if group:
            self._report(f"events from {group[0].seq} on were skipped: their write was cut short")
        self._read_through = True

    def end_of(self, event: Event) -> int:
        """The offset in the log just past the event's line."""
        return self._lines[event.seq][1]

    def payload(self, event: Event) -> Any:
        """The payload as a JSON value, with a body as its string. A blob that is not JSON gives bytes."""
        if not is_blob(event.payload):
            return event.payload
        if edits.edits_of(event):
            return to_text(self.body(event))
        data = self._blob(event)
        if "json" not in event.payload.get("media_type", "json"):
            return data
        try:
            return jsontext.loads(data)
        except ValueError:
            # Other writers leave bodies unquoted, and their redaction can break an escape.
            return data

    def body(self, event: Event) -> bytes:
        """The body as stored: redacted, and rebuilt if it is edits. Quickest in the order of the log."""
        chain: list[tuple[edits.Edits, Event]] = []
        work = 0
        while event.seq not in self._bodies and (step := edits.edits_of(event)):
            if (work := work + step.size) > edits.MAX_CHAIN_BYTES:
                raise _too_much(chain[0][0].seq)
            chain.append((step, event))
            event = self._event(step.base, needed_by=step.seq)
        data = self._bodies[event.seq] if event.seq in self._bodies else self._whole_body(event)
        for step, event in reversed(chain):
            data = b"".join(edits.follow(step, data, self._blob(event), self._quoted))
            # A conversation's previous request is of no more use.
            if edits.copied(step) >= len(self._bodies.get(step.base, b"")) - edits.SPENT_BYTES:
                self._bodies.pop(step.base, None)
        if event.type.endswith(".request") and len(data) > _WORTH_KEEPING_BYTES:
            self._keep(event.seq, data)
        return data

    def seams(self, event: Event) -> list[int]:
        """Where the steps of its edits meet in the body. Checks the steps, and copies nothing."""
        if (step := edits.edits_of(event)) is None:
            return []
        if step.base not in self._sizes:
            self._sizes[step.base] = len(self.body(self._event(step.base, needed_by=step.seq)))
        if len(self._blank) < (size := self._sizes[step.base]):
            # Untouched, so it takes no memory.
            self._blank = memoryview(bytes(2 * size))
        pieces = edits.follow(step, self._blank[:size], self._blob(event), self._quoted)
        self._sizes[event.seq] = step.size
        return list(accumulate(map(len, pieces[:-1])))

    def blob(self, reference: Mapping[str, Any] | str) -> bytes:
        """The stored bytes of a blob, by its reference or its digest, checked against that digest."""
        name = reference if isinstance(reference, str) else str(reference.get("$blob"))
        if not re.fullmatch(r"(sha256:)?[0-9a-f]{64}", name):
            raise TraceError(f"{name[:80]!r} names no blob", "give a payload's `$blob`, or its 64 hex digits")
        return self._blobs.get({"$blob": name})

    def side_file(self, name: str) -> Any:
        """The JSON document of that name in the run folder, or None."""
        return read_json(self.dir / name)

    def integrity(self) -> Literal["verified", "unsealed", "mismatch"]:
        if "integrity" not in self.manifest:
            return "unsealed"
        return "verified" if self.events_sha256() == self._sealed_digest() else "mismatch"

    def events_sha256(self) -> str:
        with self._open_log() as log:
            return hashlib.file_digest(log, "sha256").hexdigest()

    def verify(self) -> list[str]:
        """All that is wrong with the manifest, the events and the blobs. To be unsealed is not damage."""
        from orca_runner.trace.schema import violation

        found = []
        if reason := violation("manifest", self.manifest):
            found.append(f"{MANIFEST} breaks its schema at {reason}")
        if self.integrity() == "mismatch":
            found.append(f"{EVENTS} was altered after the run was sealed{self._how_altered()}")
        broken: set[int] = set()
        chains: dict[int, int] = {}
        for event in self.events():
            try:
                step = edits.edits_of(event)
                if step and step.base in broken:
                    raise TraceError(f"event {event.seq} builds on event {step.base}, which is damaged")
                if download := Download.of(event.payload):
                    download.check(self.dir)
                elif step:
                    if (chain := chains.get(step.base, 0) + step.size) > edits.MAX_CHAIN_BYTES:
                        raise _too_much(event.seq)
                    chains[event.seq] = chain
                    self.seams(event)
                elif is_blob(event.payload):
                    self.body(event)
            except TraceError as error:
                broken.add(event.seq)
                found.append(error.message)
        return self.problems + found

    def _whole_body(self, event: Event) -> bytes:
        if event.payload is None:
            return b""
        if not is_blob(event.payload):
            return (
                from_text(event.payload) if isinstance(event.payload, str) else jsontext.dumps(event.payload)
            )
        data = self._blob(event)
        if Download.of(event.payload):
            return data
        try:
            return from_text(jsontext.loads(data)) if data.startswith(b'"') else data
        except ValueError:
            return data

    def _blob(self, event: Event) -> bytes:
        try:
            return self._blobs.get(event.payload)
        except TraceError as error:
            raise TraceError(f"event {event.seq}: {error.message}", error.hint) from error

    def _quoted(self, seq: int) -> bytes:
        event = self._event(seq, needed_by=None)
        text = None if edits.edits_of(event) else self.payload(event)
        if not isinstance(text, str) or not text:
            raise TraceError(f"stored edits quote event {seq}, which holds no text", RECOPY)
        return jsontext.dumps(text)[1:-1]

    def _event(self, seq: int, *, needed_by: int | None) -> Event:
        if seq not in self._lines:
            self._index()
        try:
            start, end = self._lines[seq]
            with self._open_log() as log:
                log.seek(start)
                return parse_event(log.read(end - start))
        except KeyError, ValueError:
            user = "a stored request" if needed_by is None else f"event {needed_by}"
            raise TraceError(f"{user} builds on event {seq}, which is missing", RECOPY) from None

    def _keep(self, seq: int, data: bytes) -> None:
        if len(data) > self._largest:
            # glibc maps fresh pages for any block larger than the largest that it has freed, and each
            # request is a little larger than the last. After this one is freed, it reuses its memory.
            self._largest = len(bytes(2 * len(data)))
        bodies = self._bodies
        bodies.pop(seq, None)
        while bodies and (
            len(bodies) >= _KEPT_BODIES or len(data) + sum(map(len, bodies.values())) > _KEPT_BYTES
        ):
            # By size over distance: a long conversation outlasts the small requests made while it waits.
            del bodies[min(bodies, key=lambda other: len(bodies[other]) / abs(seq - other))]
        bodies[seq] = data

    def _index(self) -> None:
        if not self._read_through:
            for _ in self.events():
                pass

    def _open_log(self) -> BufferedReader:
        if (log := open_file(self._log_path)) is None:
            raise TraceError(f"{self.dir} has no {EVENTS}", RECOPY)
        return log

    def _report(self, problem: str) -> None:
        self._problems[problem if len(self._problems) < _MAX_PROBLEMS else "there are more problems"] = None

    def _sealed_digest(self) -> object:
        return self.manifest["integrity"].get("events_sha256")

    def _how_altered(self) -> str:
        digest = hashlib.sha256()
        with self._open_log() as log:
            while line := log.readline(MAX_READ_BYTES):
                digest.update(line.removeprefix(codecs.BOM_UTF8).replace(b"\r\n", b"\n"))
        if digest.hexdigest() != self._sealed_digest():
            return ""
        return ": only by a byte order mark or CRLF line ends, which `-text` in .gitattributes prevents"


def _too_much(seq: int) -> TraceError:
    return TraceError(f"the edits of event {seq} are too much to rebuild", RECOPY)


def _minor_version(text: str) -> tuple[int, ...]:
    numbers = re.match(r"(\d{1,9})\.(\d{1,9})", text)
    return tuple(map(int, numbers.groups())) if numbers else ()
