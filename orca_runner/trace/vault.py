"""The vault: values that redaction removed, encrypted so that only their user's replay gets them back.

Each run has a key of its own, which is stored wrapped by the user's key.
"""

import os
from base64 import b64decode, b64encode
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from orca_runner.errors import TraceError
from orca_runner.files import private_dir, write_atomic

_KEY_BYTES = 32
_NONCE_BYTES = 12


def user_key(config_dir: Path) -> bytes:
    """The key that opens this user's vaults, made on first use."""
    path = config_dir / "vault.key"
    try:
        if not path.exists():
            fresh = private_dir(config_dir) / f".{os.urandom(6).hex()}.key"
            write_atomic(fresh, os.urandom(_KEY_BYTES).hex().encode() + b"\n", sync=True)
            # A link never replaces, so two first runs at once end up with the same key.
            with suppress(FileExistsError):
                os.link(fresh, path)
            fresh.unlink()
        key = bytes.fromhex(path.read_text("utf-8-sig"))
    except OSError as error:
        hint = "set XDG_CONFIG_HOME to a folder that you can write to"
        raise TraceError(f"cannot use the vault key {path}: {error.strerror}", hint) from error
    except ValueError:
        key = b""
    if len(key) != _KEY_BYTES:
        hint = "restore it from a backup, or delete it and lose the vaults of earlier runs"
        raise TraceError(f"the vault key {path} is damaged", hint)
    return key


class Vault:
    """The records of one vault file. The caller reads and writes the file."""

    def __init__(self, user_key: bytes) -> None:
        self._user_key = user_key
        self._run_key: bytes | None = None
        self.unwritten: list[dict[str, Any]] = []

    def read(self, record: Mapping[str, Any]) -> tuple[bytes, bytes] | None:
        """Take the file's next record. Gives a placeholder and its value, if it is one that opens."""
        match record:
            case {"key": str(wrapped)}:
                self._run_key = _decrypt(self._user_key, wrapped, b"key")
            case {"placeholder": str(name), "value": str(sealed)} if self._run_key and name.isascii():
                if (value := _decrypt(self._run_key, sealed, name.encode())) is not None:
                    return name.encode(), value
        return None

    def add(self, placeholder: bytes, value: bytes) -> None:
        if self._run_key is None:
            self._run_key = os.urandom(_KEY_BYTES)
            self.unwritten.append({"key": _encrypt(self._user_key, self._run_key, b"key")})
        sealed = _encrypt(self._run_key, value, placeholder)
        self.unwritten.append({"placeholder": placeholder.decode(), "value": sealed})


def _encrypt(key: bytes, value: bytes, label: bytes) -> str:
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

    nonce = os.urandom(_NONCE_BYTES)
    return b64encode(nonce + AESGCM(key).encrypt(nonce, value, label)).decode()


def _decrypt(key: bytes, sealed: str, label: bytes) -> bytes | None:
    from cryptography.exceptions import InvalidTag
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

    try:
        data = b64decode(sealed)
        return AESGCM(key).decrypt(data[:_NONCE_BYTES], data[_NONCE_BYTES:], label)
    except InvalidTag, ValueError:
        return None
