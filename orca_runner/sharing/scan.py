"""The search for secrets in what is about to leave the machine, and what would be lost without the vault."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from orca_runner.agents.own_secrets import own_secrets
from orca_runner.agents.variables import PLACEHOLDER as STAND_IN
from orca_runner.errors import UsageError
from orca_runner.host import Host
from orca_runner.sharing.carried import DEPENDENCIES_FILE
from orca_runner.sharing.contents import BLOB_NAME, Contents, Entry
from orca_runner.sharing.objects import hex_ids
from orca_runner.trace import jsontext, streams
from orca_runner.trace.blobs import Blobs
from orca_runner.trace.downloads import Download
from orca_runner.trace.edits import edits_of
from orca_runner.trace.escapes import Decoded
from orca_runner.trace.event import is_blob
from orca_runner.trace.format import EVENTS, REDACTIONS, VAULT
from orca_runner.trace.known import KnownValues
from orca_runner.trace.placeholders import (
    CREDENTIAL,
    LITERAL,
    PLACEHOLDER,
    kind_of,
    open_vault,
    read_placeholders,
)
from orca_runner.trace.reader import Trace
from orca_runner.trace.redactor import SHORTEST, Removal
from orca_runner.trace.restore import Restorer
from orca_runner.trace.shapes import KEY_BYTES, scan
from orca_runner.trace.vault import Vault, user_key
from orca_runner.workspace.layout import LAYOUT_FILE
from orca_runner.workspace.paths import shown

_RANDOM = "high_entropy"
# Other people's packages are full of sample passwords, and those are no secret of the user's.
_BY_LABEL = frozenset({"password", "labelled_secret", "url_password", "authorization"})
_NAMED = 10
# A search takes many times the memory of its text.
_WINDOW_BYTES = 1 << 20
# A sandbox is built from these, before any value can be learned.
_READ_FIRST = ("sandbox.json", "stdin.json", "network.json")


@dataclass(frozen=True)
class Finding:
    kind: str
    where: str


def known_secrets(run_dir: Path, root: Path, host: Host, more: Iterable[str] = ()) -> dict[bytes, str]:
    """Value to kind: what the run's vault, the user's variables and the project's `.env` files hold."""
    values = (*own_secrets(root, host, [run_dir]), *more)
    known = {os.fsencode(value): "known_secret" for value in values if len(value) >= SHORTEST}
    if (run_dir / VAULT).exists():
        for name, spelling in open_vault(run_dir, Vault(user_key(host.config_dir))):
            if kind_of(name) not in (_RANDOM, LITERAL) and len(spelling) >= SHORTEST:
                known[Decoded(spelling).plain] = kind_of(name)
    return known


@dataclass
class Scan:
    known: dict[bytes, str]
    # Each value that was found, with the first place where it was.
    found: dict[bytes, Finding] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._known, self._longest = KnownValues(), max(map(len, self.known), default=0)
        for value, kind in self.known.items():
            self._known.add(value, kind)

    def run(self, contents: Contents, entries: Iterable[Entry]) -> Iterator[Entry]:
        """Pass the entries on, searching each."""
        carried = hex_ids(contents.side_files.get(DEPENDENCIES_FILE, b""))
        own = contents.fs.reach(contents.event_trees if carried else [], whole=True)
        packages = contents.fs.reach(carried, whole=True).keys() - own.keys()
        self.events(contents.trace)
        for entry in entries:
            if entry.name == LAYOUT_FILE and contents.layout:
                for repository in contents.layout.repositories:
                    for path, data in repository.files.items():
                        self.text(data, f".git/{shown(path)}")
            if not entry.name.startswith("objects/"):
                if entry.name != EVENTS and not BLOB_NAME.fullmatch(entry.name):
                    # Other recorders write a variable's name before an id, as if that were its value.
                    self.text(entry.data, entry.name, foreign=entry.name == REDACTIONS)
            else:
                _, store, kind, name = entry.name.split("/")
                foreign = store == "fs" and bytes.fromhex(name) in packages
                place = (
                    "the git history"
                    if store == "history"
                    else "the dependencies"
                    if foreign
                    else "the files"
                )
                self.text(
                    entry.data, f"{shown(entry.path) or f'{kind} {name[:12]}'} in {place}", foreign=foreign
                )
            yield entry

    def events(self, trace: Trace) -> None:
        blobs, longest = Blobs(trace.dir), self._longest
        for event in trace.events():
            where = f"event {event.seq}"
            self.text(jsontext.dumps(event.raw), where)
            if Download.of(event.payload):
                self.text(blobs.get(event.payload), where, foreign=True)
            elif event.type.endswith(".response") and event.payload is not None:
                streams.redact_stream(trace.body(event), _Joined(self, where))
            elif is_blob(event.payload):
                self.text(blobs.get(event.payload), where)
            if self.known and edits_of(event):
                # A value may lie across two steps of the edits.
                body = trace.body(event)
                for seam in trace.seams(event):
                    self._note_known(body[max(0, seam - longest) : seam + longest], where)

    def text(self, data: bytes, where: str, *, foreign: bool = False) -> None:
        # Escapes make the spelling of a key or a value longer than it is.
        for window in _windows(data, 6 * max(KEY_BYTES, self._longest)):
            self._window(window, where, foreign)

    def _window(self, data: bytes, where: str, foreign: bool) -> None:
        decoded = Decoded(data)
        for text in decoded.texts:
            self._note_known(text, where)
        plain = decoded.plain
        for kind, start, end in scan(plain, guess=False):
            value = plain[start:end]
            if not (foreign and kind in _BY_LABEL) and STAND_IN.encode() not in value:
                self.found.setdefault(value, Finding(kind, where))

    def findings(self) -> tuple[Finding, ...]:
        return tuple(dict.fromkeys(self.found.values()))

    def refuse_if_any(self, run_id: str) -> None:
        if found := self.findings():
            lines = [f"{one.kind}: {one.where}" for one in found[:_NAMED]]
            lines += [f"and {len(found) - _NAMED} more"] * (len(found) > _NAMED)
            raise UsageError(
                "\n".join([f"{run_id} holds what looks like secrets:", *lines]),
                f"remove them with `orca scrub {run_id}`, or pass --force if they are harmless",
            )

    def _note_known(self, text: bytes, where: str) -> None:
        for _, value in self._known.find(text):
            self.found.setdefault(value, Finding(self.known[value], where))


def _windows(data: bytes, overlap: int) -> Iterator[bytes]:
    """Whole lines. Each stretch of up to `overlap` bytes is all in one of them."""
    start = 0
    while (cut := data.find(b"\n", start + _WINDOW_BYTES) + 1) and (
        end := data.find(b"\n", cut + overlap) + 1
    ):
        yield data[start:end]
        start = cut
    yield data[start:]


@dataclass(frozen=True)
class _Joined:
    """Is shown a stream with its deltas joined, and removes nothing."""

    scan: Scan
    where: str

    def find(self, data: bytes) -> list[Removal]:
        self.scan.text(data, self.where)
        return []


def needs_vault(contents: Contents) -> tuple[str, ...]:
    """The placeholders that a replay needs the values of, and could find neither in files nor in requests."""
    trace = contents.trace
    # No vault opens with this key.
    stranger = Restorer(trace, bytes(32))
    removed = stranger.missing - {CREDENTIAL.decode()}

    def held(data: bytes) -> set[str]:
        return {match[0].decode() for match in PLACEHOLDER.finditer(data)} & removed

    if not removed:
        return ()
    needed = held(b" ".join(contents.side_files.get(name, b"") for name in _READ_FIRST))
    checkable = {one.get("placeholder") for one in read_placeholders(trace.dir) if "check" in one}
    for oid, reached in contents.fs.reach(contents.event_trees, whole=True).items():
        if reached.kind == b"blob" and checkable & stranger.missing:
            stranger.learn(contents.fs.read(oid))
    lost = set(stranger.missing)
    for event in trace.events():
        if event.type.startswith(("model.", "net.", "mcp.")):
            present = held(trace.body(event))
            if event.type.endswith(".request"):
                lost -= present & checkable
            needed |= present & lost
    return tuple(sorted(needed))
