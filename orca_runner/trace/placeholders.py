"""The names that stand for removed values, and all that a run keeps about them."""

import hashlib
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from orca_runner.trace.disk import append_records, drop_torn_line, read_records
from orca_runner.trace.format import PLACEHOLDERS, POLICY_VERSION, VAULT
from orca_runner.trace.randomness import unguessable
from orca_runner.trace.shapes import ISSUED, TOKEN_ALPHABET
from orca_runner.trace.vault import Vault

PLACEHOLDER = re.compile(rb"<secret:([a-z0-9_]{1,32}):[0-9a-f]{8}>")
# One name for all of the user's real keys: it says nothing about them, and is equal from run to run.
CREDENTIAL = b"<secret:credential:00000000>"
# The kind of a text that was itself one of the run's placeholders.
LITERAL = "literal"
_FIELDS = {"rule": str, "identifier": str, "placeholder": str, "count": int}


def check_value(salt: str, value: bytes) -> str:
    return hashlib.sha256(salt.encode(errors="replace") + value).hexdigest()[:32]


def kind_of(placeholder: bytes) -> str:
    return placeholder.split(b":")[1].decode()


def open_vault(run_dir: Path, vault: Vault) -> Iterator[tuple[bytes, bytes]]:
    """The placeholders that the key opens, with their values."""
    return filter(None, map(vault.read, read_records(run_dir / VAULT)))


def read_placeholders(run_dir: Path) -> Iterator[dict[str, Any]]:
    """The records of placeholders.jsonl, without those that are damaged."""
    for record in read_records(run_dir / PLACEHOLDERS):
        if "placeholder" in record and all(
            type(record[key]) is _FIELDS[key] for key in _FIELDS.keys() & record
        ):
            yield record


class Placeholders:
    """Gives out a run's placeholders, and writes its vault and placeholders.jsonl."""

    def __init__(self, run_dir: Path, vault_key: bytes) -> None:
        self._dir = run_dir
        self._vault = Vault(vault_key)
        self._salt = os.urandom(16).hex()
        self._unwritten: list[dict[str, Any]] = []
        for name in (VAULT, PLACEHOLDERS):
            drop_torn_line(run_dir / name)
        self.values = dict(open_vault(run_dir, self._vault))
        self._names = {value: name for name, value in self.values.items()}

    def name(self, kind: str, value: bytes) -> bytes:
        """The placeholder for exactly these bytes."""
        while value not in self._names:
            name = f"<secret:{kind}:{os.urandom(4).hex()}>".encode()
            if name not in self.values:
                self._vault.add(name, value)
                self.values[name], self._names[value] = value, name
        return self._names[value]

    def log(self, context: str, names: Iterable[bytes]) -> list[str]:
        """Note that these placeholders were stored in `context`. Returns their identifiers."""
        identifiers = []
        for name, count in Counter(filter(PLACEHOLDER.fullmatch, names)).items():
            identifiers.append(f"{context}:{name[-9:-1].decode()}")
            record = {"rule": kind_of(name), "identifier": identifiers[-1], "placeholder": name.decode()}
            self._unwritten.append({**record, "count": count, **self._clue(name)})
        return identifiers

    def forget_unwritten(self) -> None:
        self._unwritten.clear()

    def flush(self) -> None:
        """Call before writing anything that holds a placeholder."""
        append_records(self._dir / VAULT, self._vault.unwritten)
        append_records(self._dir / PLACEHOLDERS, self._unwritten)

    def summary(self) -> dict[str, Any]:
        """The content of redactions.json."""
        logged = (record for record in read_placeholders(self._dir) if record.keys() >= _FIELDS.keys())
        return {
            "policy_version": POLICY_VERSION,
            "records": [{key: one[key] for key in _FIELDS} for one in logged],
        }

    def _clue(self, name: bytes) -> dict[str, Any]:
        """What lets someone without the vault recognise the value."""
        if (value := self.values.get(name)) is None:
            return {}
        if (kind := kind_of(name)) == LITERAL:
            return {"literal": value.decode()}
        issued = (kind in ISSUED or kind == "private_key") and len(set(value)) >= 10
        # A walk over the keyboard looks random, so a password must be longer than people type.
        typed = kind.endswith("password") and len(value) < 24
        if typed or value.translate(None, TOKEN_ALPHABET) or not (issued or unguessable(value)):
            return {}
        return {"length": len(value), "salt": self._salt, "check": check_value(self._salt, value)}
