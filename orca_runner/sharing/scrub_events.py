"""A run's events, side files and vault, written anew without some values.

Each body is restored, has the values erased, and goes through the writer again. So nothing hides in the
edits between requests, in a stream's deltas or in the vault.
"""

from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any

from orca_runner.replay.calls import call_key
from orca_runner.sharing.contents import TREE_ATTRS
from orca_runner.sharing.eraser import Eraser
from orca_runner.trace import edits, jsontext, streams
from orca_runner.trace.body import Body, to_text
from orca_runner.trace.disk import append_records
from orca_runner.trace.downloads import Download, Spool
from orca_runner.trace.escapes import Decoded
from orca_runner.trace.event import Event, is_blob
from orca_runner.trace.format import PLACEHOLDERS, VAULT
from orca_runner.trace.placeholders import LITERAL, kind_of, open_vault, read_placeholders
from orca_runner.trace.reader import Trace
from orca_runner.trace.restore import Restorer
from orca_runner.trace.vault import Vault
from orca_runner.trace.writer import TraceWriter

_SEALED = ("integrity", "counts", "redaction", "run_id")


def with_overlapping(values: Collection[bytes], trace: Trace, vault_key: bytes) -> list[bytes]:
    """Also each value of the vault that holds or is held by one. What was left of it would not be hidden."""
    removed = (Decoded(spelling).plain for _, spelling in open_vault(trace.dir, Vault(vault_key)))
    overlapping = (one for one in removed if any(value in one or one in value for value in values))
    return list(dict.fromkeys([*values, *overlapping]))


class _Copier(TraceWriter):
    """Keeps the times of the run that it copies."""

    ended_at: str | None = None

    def copy(self, event: Event, attrs: dict[str, Any], payload: Any) -> None:
        head = {key: value for key, value in event.raw.items() if key not in ("attrs", "payload", "redacted")}
        with self._transaction() as group:
            group.append(jsontext.dumps(head | self._content(event.seq, attrs, payload)))
            self.events += 1

    def _write_manifest(self, manifest: dict[str, Any]) -> None:
        super()._write_manifest(manifest | ({"ended_at": self.ended_at} if self.ended_at else {}))


def scrub_events(
    trace: Trace,
    restorer: Restorer,
    eraser: Eraser,
    run_dir: Path,
    vault_key: bytes,
    side_files: Mapping[str, Any],
    new_tree: Callable[[str], str],
) -> None:
    """Fills and seals `run_dir`. `side_files` are written as they are given."""
    vault = Vault(vault_key)
    # Known from the start, these are hidden again wherever they were, and under the same names.
    for name, spelling in open_vault(trace.dir, Vault(vault_key)):
        if kind_of(name) != LITERAL and eraser.is_clean(spelling):
            vault.add(name, spelling)
    append_records(run_dir / VAULT, vault.unwritten)
    unknown = [one for one in read_placeholders(trace.dir) if one.get("placeholder") in restorer.missing]
    append_records(run_dir / PLACEHOLDERS, unknown)

    manifest = {key: value for key, value in restorer.value(trace.manifest).items() if key not in _SEALED}
    writer = _Copier.create(run_dir, eraser.value(manifest), vault_key=vault_key)
    writer.ended_at = trace.manifest.get("ended_at")
    for file, document in side_files.items():
        writer.write_side_file(file, document)
    for event in trace.events():
        stored = {key: value for key, value in event.attrs.items() if key not in (edits.ATTR, streams.ATTR)}
        attrs = eraser.value(restorer.value(stored))
        attrs |= {key: new_tree(stored[key]) for key in TREE_ATTRS if isinstance(stored.get(key), str)}
        if download := Download.of(event.payload):
            spool = Spool(run_dir)
            spool.write(eraser.text(b"".join(download.pieces(trace.dir))))
            writer.copy(event, attrs, spool.finish())
        elif event.type.startswith(("model.", "net.", "mcp.")) and (
            isinstance(event.payload, str) or is_blob(event.payload)
        ):
            old, asked = restorer.body(event), event.type == "model.request" or "call_key" in attrs
            new = eraser.request(event.seq, old) if asked else eraser.stream(old)
            if "call_key" in attrs and (new != old or attrs.get("path") != stored.get("path")):
                attrs["call_key"] = call_key(str(attrs.get("method")), str(attrs.get("path")), new)
            writer.copy(event, attrs, Body(new, "request" if asked else "reply"))
        elif isinstance(payload := trace.payload(event), bytes):
            writer.copy(event, attrs, to_text(eraser.text(payload)))
        else:
            writer.copy(event, attrs, eraser.value(restorer.value(payload)))
    writer.seal(trace.manifest.get("exit_code"))
