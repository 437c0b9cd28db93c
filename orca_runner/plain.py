"""Dataclasses to plain JSON values and back, checked against their annotations."""

from pathlib import Path
from typing import Any

import msgspec


def to_plain(value: object) -> Any:
    return msgspec.to_builtins(value, enc_hook=str)


def from_plain[T](plain: object, kind: type[T]) -> T:
    """Raises `msgspec.ValidationError`, which names the field that does not fit."""
    try:
        return msgspec.convert(plain, kind, dec_hook=lambda _, text: Path(text))
    except UnicodeEncodeError:
        raise msgspec.ValidationError("a text that is not UTF-8 stands where no text belongs") from None
