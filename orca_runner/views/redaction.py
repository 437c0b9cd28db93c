"""Removing secrets from what leaves a run folder. Snapshots are not redacted on disk."""

import os
import re
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

from orca_runner.agents.own_secrets import own_secrets
from orca_runner.host import Host
from orca_runner.trace.format import VAULT
from orca_runner.trace.placeholders import LITERAL, Placeholders, open_vault
from orca_runner.trace.redactor import Redactor, replace
from orca_runner.trace.vault import Vault, user_key

_KEY_VARIABLE = re.compile(r"\w+_(?:API_KEY|AUTH_TOKEN|OAUTH_TOKEN|GATEWAY_KEY)")


class _Unstored(Placeholders):
    """Knows the names of the vaults, and makes up others. It writes to no run."""

    def __init__(self, values: dict[bytes, bytes]) -> None:
        self.values = values
        self._names = {value: name for name, value in values.items()}

    def name(self, kind: str, value: bytes) -> bytes:
        if kind == LITERAL:
            return value
        return self._names.setdefault(value, f"<secret:{kind}:{os.urandom(4).hex()}>".encode())


class Redaction:
    """Removes what looks like a secret, the values in these runs' vaults, and the user's own secrets."""

    def __init__(self, run_dirs: Collection[Path], root: Path, host: Host, more: Iterable[str] = ()) -> None:
        values: dict[bytes, bytes] = {}
        for run_dir in run_dirs:
            if (run_dir / VAULT).exists():
                values.update(open_vault(run_dir, Vault(user_key(host.config_dir))))
        keys = [value for name, value in host.env.items() if _KEY_VARIABLE.fullmatch(name)]
        self._redactor = Redactor(_Unstored(values), {*keys, *own_secrets(root, host, run_dirs), *more})
        # The different values that were taken out so far.
        self.removed: set[bytes] = set()

    def __call__(self, data: bytes) -> bytes:
        """`data` is plain text or JSON. What it once found, it removes from all later data."""
        removals = [one for one in self._redactor.find(data) if data[one.start : one.end] != one.placeholder]
        self.removed.update(one.placeholder for one in removals)
        return replace(data, removals)

    def pieces(self, pieces: Sequence[bytes]) -> list[bytes]:
        """The parts of one text. A value that one gives away may stand bare in any other."""
        known = self._redactor.known.in_order
        cleaned = [(self(piece), len(known)) for piece in pieces]
        return [
            clean if then == len(known) else self(piece)
            for piece, (clean, then) in zip(pieces, cleaned, strict=True)
        ]

    def text(self, text: str) -> str:
        return self(text.encode(errors="replace")).decode(errors="replace")
