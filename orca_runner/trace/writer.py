"""The one path to a run's files: redact, spill, validate, append.

Blobs and vault entries land before the events that need them, so a kill strands data and never a reference.
"""

import os
import threading
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Self

from orca_runner.errors import TraceError
from orca_runner.files import write_atomic
from orca_runner.trace import disk, edits, jsontext, streams
from orca_runner.trace.blobs import Blobs
from orca_runner.trace.body import Body, to_text
from orca_runner.trace.downloads import Download
from orca_runner.trace.event import Event, is_blob
from orca_runner.trace.format import (
    EVENTS,
    EXTENSIONS,
    EXTENSIONS_VERSION,
    INLINE_BYTES,
    MANIFEST,
    MAX_BODY_BYTES,
    POLICY_VERSION,
    REDACTIONS,
    SCHEMA_VERSION,
)
from orca_runner.trace.manifest import epoch_s
from orca_runner.trace.placeholders import PLACEHOLDER, Placeholders
from orca_runner.trace.reader import Trace
from orca_runner.trace.redactor import Credentials, Redactor, replace
from orca_runner.trace.requests import Requests
from orca_runner.trace.schema import violation
from orca_runner.version import __version__


class TraceWriter:
    """Safe to share between threads. A write that fails raises TraceError and leaves the log as it was."""

    def __init__(self, run_dir: Path, vault_key: bytes, secrets: Iterable[str]) -> None:
        self.dir = run_dir
        self.events = 0
        self.turn = 0
        self._manifest: dict[str, Any] = {}
        self._blobs = Blobs(run_dir)
        self._placeholders = Placeholders(run_dir, vault_key)
        self._redactor = Redactor(self._placeholders, secrets)
        self._requests = Requests(self._redactor)
        self._lock = threading.RLock()
        self._group: list[bytes] | None = None
        self._started_wall, self._started_mono = time.time(), time.monotonic()

    @classmethod
    def create(
        cls, run_dir: Path, manifest: Mapping[str, Any], *, vault_key: bytes, secrets: Iterable[str] = ()
    ) -> Self:
        if (run_dir / MANIFEST).exists():
            raise TraceError(f"{run_dir} already holds a run", "record into a new run folder")
        with _writing(run_dir):
            writer = cls(run_dir, vault_key, secrets)
            writer._manifest = {
                "schema_version": SCHEMA_VERSION,
                "run_id": run_dir.name,
                "created_at": _timestamp(writer._started_wall),
                "orca_version": __version__,
                **writer._redacted("manifest", _present(manifest))[0],
                "redaction": {"policy_version": POLICY_VERSION},
            }
            write_atomic(run_dir / EVENTS, b"")
            writer._write(EXTENSIONS, {"version": EXTENSIONS_VERSION})
            # Last, as the manifest is what makes a folder a run.
            writer._write_manifest(writer._manifest)
        return writer

    @classmethod
    def resume(cls, run_dir: Path, *, vault_key: bytes, secrets: Iterable[str] = ()) -> Self:
        """Continue a run whose writer was killed, from its last whole write."""
        trace = Trace.open(run_dir)
        if "integrity" in trace.manifest:
            raise TraceError(f"{trace.run_id} is sealed", "record a new run")
        with _writing(run_dir):
            writer = cls(run_dir, vault_key, secrets)
            writer._manifest = trace.manifest
            last: Event | None = None
            mono_us = turn = 0
            for event in trace.events():
                mono_us, turn = max(mono_us, event.mono_us), max(turn, event.turn)
                # Requests and responses pair by position, so a request that ends the log must go.
                if event.type != "model.request":
                    last, writer.events, writer.turn = event, event.seq + 1, turn
            os.truncate(run_dir / EVENTS, trace.end_of(last) if last else 0)
        created = epoch_s(trace.manifest["created_at"]) or 0
        elapsed = max(writer._started_wall - created, (mono_us + 1) / 1e6)
        writer._started_wall, writer._started_mono = created, writer._started_mono - elapsed
        return writer

    def append(
        self,
        type: str,
        actor: str,
        *,
        turn: int,
        attrs: Mapping[str, Any] | None = None,
        payload: Any = None,
        causes: Iterable[int] = (),
        at: float | None = None,
    ) -> int:
        """Returns the event's seq. `at` is the `time.monotonic()` at which it happened."""
        with self._transaction() as group, _writing(self.dir):
            seq = self.events
            elapsed = max(0.0, (time.monotonic() if at is None else at) - self._started_mono)
            event: dict[str, Any] = {
                "seq": seq,
                "ts": _timestamp(self._started_wall + elapsed),
                "mono_us": int(elapsed * 1e6),
                "turn": turn,
                "type": type,
                "actor": actor,
            }
            if causes := list(causes):
                if max(causes) >= seq:
                    raise ValueError(f"event {seq} names a cause that does not come before it: {causes}")
                event["causes"] = causes
            event |= self._content(seq, dict(attrs or {}), payload)
            _validate("event", event)
            group.append(jsontext.dumps(event))
            self.events, self.turn = seq + 1, max(self.turn, turn)
            return seq

    @contextmanager
    def together(self) -> Iterator[None]:
        """The events appended inside land in one write, or not at all. Do not await inside."""
        with self._transaction():
            yield

    def write_side_file(self, name: str, value: Any) -> None:
        if (
            Path(name).name != name
            or not name.endswith(".json")
            or name in (MANIFEST, REDACTIONS, EXTENSIONS)
        ):
            raise ValueError(f"{name!r} cannot be the name of a side file")
        with self._lock, _writing(self.dir):
            self._write(name, self._redacted(f"file:{name}", value)[0])

    def withhold(self, text: str, kind: str) -> None:
        """Remove `text` from all that is written from now on, whatever it looks like."""
        with self._lock:
            self._redactor.known.add(text.encode(errors="surrogatepass"), kind)

    def forbid(self, secret: str) -> None:
        """One more of the `secrets` that the run was begun with."""
        with self._lock:
            self._redactor.credentials.values += Credentials([secret]).values

    def elapsed_us(self) -> int:
        """The `mono_us` of this moment."""
        return int((time.monotonic() - self._started_mono) * 1e6)

    def redact(self, text: str) -> str:
        """`text` as it may be shown."""
        data = text.encode(errors="surrogatepass")
        with self._lock:
            found = [one for one in self._redactor.find(data) if not PLACEHOLDER.fullmatch(data, *one[:2])]
        return replace(data, found).decode(errors="surrogatepass")

    def conceal(self, value: str, kind: str) -> None:
        """From now on, remove a value that is secret by where it stands, whatever it looks like."""
        with self._lock:
            self._redactor.remember(value.encode(errors="surrogatepass"), kind)

    def seal(self, exit_code: int | None) -> None:
        with self._lock, _writing(self.dir):
            summary = self._placeholders.summary()
            self._write(REDACTIONS, summary)
            fired: Counter[str] = Counter()
            for record in summary["records"]:
                fired[record["rule"]] += record["count"]
            blobs = self._blobs.count()
            digest = Trace(self.dir, self._manifest, extended=True).events_sha256()
            ending = {
                "ended_at": _timestamp(self._started_wall + time.monotonic() - self._started_mono),
                "exit_code": exit_code,
                "counts": {"events": self.events, "blobs": blobs},
                "redaction": {"policy_version": POLICY_VERSION, "rules_fired": dict(fired)},
                "integrity": {"events_sha256": digest, "blob_count": blobs},
            }
            self._write_manifest(self._manifest | _present(ending))

    @contextmanager
    def _transaction(self) -> Iterator[list[bytes]]:
        with self._lock:
            if "integrity" in self._manifest:
                raise TraceError(f"{self.dir.name} is sealed", "record a new run")
            outer = self._group
            group = self._group = []
            before = self.events, self.turn
            try:
                yield group
                if outer is not None:
                    outer += group
                elif group:
                    self._commit(group)
            except BaseException:
                self.events, self.turn = before
                self._requests.forget()
                if outer is None:
                    self._placeholders.forget_unwritten()
                raise
            finally:
                self._group = outer

    def _commit(self, lines: list[bytes]) -> None:
        with _writing(self.dir):
            self._placeholders.flush()
            # A space at the end of a line says that the write goes on, so a torn one can be told.
            # A log that has been deleted must end the run, and not begin again.
            disk.append(self.dir / EVENTS, b" \n".join(lines) + b"\n", create=False)

    def _content(self, seq: int, attrs: dict[str, Any], payload: Any) -> dict[str, Any]:
        """The event's `attrs`, `payload` and `redacted`, as they are stored."""
        if isinstance(payload, Body):
            payload, storage, names = self._body(seq, payload)
            attrs, identifiers = self._redacted(f"event:{seq}", attrs)
            attrs |= storage
            identifiers += self._placeholders.log(f"event:{seq}:payload", names)
        elif payload is None or isinstance(payload, Download):
            payload = payload and payload.reference
            attrs, identifiers = self._redacted(f"event:{seq}", attrs)
        else:
            # As one text, so that a value which is recognised in either is removed from both.
            (attrs, payload), identifiers = self._redacted(f"event:{seq}", [attrs, payload])
            if isinstance(payload, str):
                self._requests.offer(seq, payload)
            payload = self._spilled(payload)
        return _present({"attrs": attrs or None, "payload": payload, "redacted": identifiers or None})

    def _body(self, seq: int, body: Body) -> tuple[Any, dict[str, Any], list[bytes]]:
        """The payload, the attributes that say how it is stored, and the placeholders in it."""
        if len(body.data) > MAX_BODY_BYTES:
            limit = f"{MAX_BODY_BYTES >> 20} MiB"
            raise TraceError(f"a {body.kind} is over the limit of {limit}", "send less in one call")
        if body.kind != "request":
            # Whatever the kind: some providers label a stream as JSON.
            data, names, splits = streams.redact_stream(body.data, self._redactor)
            return self._spilled(to_text(data)), {streams.ATTR: splits} if splits else {}, names
        request = self._requests.store(seq, body.data)
        if request.edits is None:
            return self._spilled(to_text(request.data)), {}, request.placeholders
        steps, blob = request.edits
        return self._blobs.put(blob, edits.MEDIA_TYPE), {edits.ATTR: steps}, request.placeholders

    def _redacted(self, context: str, value: Any) -> tuple[Any, list[str]]:
        data = jsontext.dumps(value)
        if not (found := self._redactor.find(data)):
            return value, []
        identifiers = self._placeholders.log(context, [removal.placeholder for removal in found])
        return jsontext.loads(replace(data, found)), identifiers

    def _spilled(self, payload: Any) -> Any:
        data = jsontext.dumps(payload)
        # Inline, an object with a `$blob` key would be taken for a reference.
        return (
            self._blobs.put(data, "application/json")
            if len(data) > INLINE_BYTES or is_blob(payload)
            else payload
        )

    def _write_manifest(self, manifest: dict[str, Any]) -> None:
        _validate("manifest", manifest)
        self._write(MANIFEST, manifest)
        self._manifest = manifest

    def _write(self, name: str, document: Any) -> None:
        self._placeholders.flush()
        write_atomic(self.dir / name, jsontext.dumps(document, indent=True) + b"\n")


@contextmanager
def _writing(run_dir: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        hint = "check that its disk has room and that you can write to it"
        raise TraceError(f"cannot write to {run_dir}: {error.strerror or error}", hint) from error


def _validate(schema: str, document: dict[str, Any]) -> None:
    if reason := violation(schema, document):
        raise ValueError(f"not a valid {schema}: {reason}")


def _present(mapping: Mapping[str, Any]) -> dict[str, Any]:
    """The format leaves absent values out, where Python would say None."""
    return {key: value for key, value in mapping.items() if value is not None}


def _timestamp(epoch: float) -> str:
    return datetime.fromtimestamp(epoch, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
