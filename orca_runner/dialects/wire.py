"""Helpers for wire JSON of any shape, shared by the dialects. None of them raises."""

import re
from collections.abc import Callable
from typing import Any

import msgspec

from orca_runner.dialects.conversation import Block, Fields, Image, Opaque, Text
from orca_runner.nesting import MAX_LEVELS, is_deeper

# What decoding raises for bytes that are not JSON, not UTF-8, or nested too deeply.
NOT_JSON = (msgspec.DecodeError, UnicodeError, RecursionError)

Wire = dict[str, Any]

_SNAKE = re.compile(r"_([a-z])")
_DATA_URL = re.compile(r"data:([^;,]+);base64,")


def decode_json(data: bytes | str) -> Any:
    """Alone of these, it raises: one of `NOT_JSON`."""
    # Not orjson: it rounds integers past 64 bits, so two different values would come out equal.
    value = msgspec.json.decode(data)
    if len(data) > 2 * MAX_LEVELS and is_deeper(value, MAX_LEVELS):
        raise RecursionError
    return value


def parse_json(data: bytes | str, otherwise: Any = None) -> Any:
    try:
        return decode_json(data)
    except NOT_JSON:
        return otherwise


def parse_arguments(text: str) -> Any:
    return parse_json(text, otherwise=text) if text else {}


def as_dict(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def objects(value: Any) -> list[Wire]:
    return [item for item in as_list(value) if isinstance(item, dict)]


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else ""


def as_count(value: Any) -> int | None:
    return value if type(value) is int else None


def take(fields: dict[str, Any], name: str, kind: type) -> Any:
    """Removes and returns a field if it has the expected type. Otherwise the field stays an extra."""
    return fields.pop(name) if isinstance(fields.get(name), kind) else None


def pull(fields: Wire, path: str, kind: type | tuple[type, ...]) -> Any:
    """`take` by a dotted path. An object that this leaves empty goes too."""
    name, _, below = path.partition(".")
    if not below:
        return fields.pop(name, None) if isinstance(fields.get(name), kind) else None
    value = pull(as_dict(fields.get(name)), below, kind)
    if value is not None and not fields[name]:
        del fields[name]
    return value


def put(fields: Wire, path: str, value: Any) -> None:
    """Sets a field by its dotted path. None removes it."""
    name, _, below = path.partition(".")
    if value is None:
        pull(fields, path, object)
    elif below:
        fields[name] = as_dict(fields.get(name))
        put(fields[name], below, value)
    else:
        fields[name] = value


def present(**fields: Any) -> Wire:
    return {name: value for name, value in fields.items() if value is not None}


def camel(value: Any) -> Wire:
    """An object with its own keys in camel case."""
    return {
        _SNAKE.sub(lambda found: found[1].upper(), name) if "_" in name else name: inner
        for name, inner in as_dict(value).items()
    }


def spell(value: Any) -> str:
    return msgspec.json.encode(value).decode()


def nest(outer: dict[str, Any], name: str, inner: dict[Any, Any]) -> dict[str, Any]:
    """The extras of an object, with those of the object inside it."""
    return {**outer, name: inner} if inner else outer


def content_blocks(content: Any, decode_block: Callable[[Any], Block]) -> tuple[Block, ...]:
    match content:
        case None:
            return ()
        case str():
            return (Text(content),)
        case list():
            return tuple(map(decode_block, content))
    return (Opaque({"content": content}),)


def image_at(url: str, extra: Fields) -> Image:
    if inline := _DATA_URL.match(url):
        return Image(url[inline.end() :], inline[1], extra)
    return Image(url, None, extra)


def error_message(error: Any) -> str:
    return as_text(error) or as_text(as_dict(error).get("message")) or "the provider gave no reason"
