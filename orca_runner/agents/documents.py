"""Settings files as data, in whichever format their name says, and dotted paths into them."""

import json
import re
from collections.abc import Iterator
from pathlib import Path, PurePath
from typing import Any

from orca_runner.errors import UsageError
from orca_runner.nesting import is_deeper

Document = dict[str, Any]
# The keys and list positions that lead to a value.
Steps = tuple[str | int, ...]

MAX_SETTINGS_BYTES = 1 << 20

_FORMATS = {".toml": "TOML", ".yaml": "YAML", ".yml": "YAML"}
_MOST_VALUES = 200_000
_MOST_LEVELS = 100
_KEYS_UNSEEN = "correct it: orca cannot find the keys in settings that it cannot read"
_KEY_PART = r"""[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.){0,256}+"|'[^'\n]{0,256}+')[ \t]*+\."""
_ENDLESS_KEY = rf"(?m)(?:^|[\[{{,])(?:{_KEY_PART}){{{_MOST_LEVELS}}}"


def read_settings_file(path: Path, limit: int = MAX_SETTINGS_BYTES) -> bytes | None:
    """The content of `path`, or None where there is no such file."""
    try:
        if not path.is_file():
            return None
        if path.stat().st_size > limit:
            raise UsageError(f"{path} is larger than {limit >> 20} MiB", hint="move it aside or trim it")
        return path.read_bytes()
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}", hint="check its permissions") from error


def parse(content: bytes, path: PurePath, hint: str = _KEYS_UNSEEN) -> Document:
    """Raises UsageError. Its message quotes nothing of the file, which may hold a key."""
    kind = _FORMATS.get(path.suffix, "JSON")
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise UsageError(f"{path} is not UTF-8 text", "save it as UTF-8") from None
    try:
        data = _unshared(_decode(text, kind), iter(range(_MOST_VALUES))) if text.strip() else None
    except OverflowError:
        raise UsageError(f"{path} has more than {_MOST_VALUES:,} values", "trim it") from None
    except RecursionError:
        raise too_deep(path) from None
    except ValueError as error:
        raise UsageError(f"{path} is not valid {kind}{_place(str(error), text)}", hint) from None
    if not isinstance(data, dict | None):
        raise UsageError(f"{path} is not a table of settings", hint)
    check_depth(data, path)
    return data or {}


def check_depth(data: object, origin: object) -> None:
    """A parser takes more levels than the code that masks settings can go down."""
    if is_deeper(data, _MOST_LEVELS):
        raise too_deep(origin)


def too_deep(origin: object) -> UsageError:
    return UsageError(f"{origin} is nested more than {_MOST_LEVELS} levels deep", "correct the file")


def parse_toml(text: str) -> Document:
    """Raises ValueError or RecursionError."""
    import tomllib

    # The parser takes time and memory by the square of a dotted key's length.
    if text.count(".") >= _MOST_LEVELS and re.search(_ENDLESS_KEY, text):
        raise RecursionError
    return tomllib.loads(text)


def _decode(text: str, kind: str) -> object:
    if kind == "TOML":
        return parse_toml(text)
    import pyjson5
    import yaml

    try:
        return yaml.safe_load(text) if kind == "YAML" else pyjson5.decode(text, maxdepth=-1)
    except pyjson5.Json5NestingTooDeep:
        raise RecursionError from None
    except yaml.YAMLError as error:
        raise ValueError(getattr(error, "problem_mark", None)) from None
    except pyjson5.Json5Exception as error:
        raise ValueError(error.message) from None


def _place(reason: str, text: str) -> str:
    """Where a parser stopped. Of its own words nothing else is shown, as they may quote a key."""
    if found := re.search(r"line (\d+), column \d+", reason):
        return f" at line {found[1]}"
    if found := re.search(r"near (\d{1,9})\b", reason):
        line = text.count("\n", 0, max(0, int(found[1]) - 1)) + 1
        return f" at line {line}"
    return ""


def _unshared(value: object, allowance: Iterator[int]) -> Any:
    """A YAML alias names a value again, so a few lines can stand for more than fits in memory."""
    if next(allowance, None) is None:
        raise OverflowError
    if isinstance(value, dict):
        return {str(key): _unshared(item, allowance) for key, item in value.items()}
    return [_unshared(item, allowance) for item in value] if isinstance(value, list) else value


def dump(document: Document, path: PurePath) -> bytes:
    match _FORMATS.get(path.suffix):
        case "TOML":
            import tomli_w

            return tomli_w.dumps(document).encode()
        case "YAML":
            import yaml

            return yaml.safe_dump(document, sort_keys=False, allow_unicode=True).encode()
    return dump_json(document)


def table(value: object) -> Document:
    return value if isinstance(value, dict) else {}


def load_json(path: Path, *limit: int) -> tuple[Document, bytes]:
    content = read_settings_file(path, *limit) or b""
    return parse_strict(content, str(path)), content


def parse_strict(content: bytes, origin: str) -> Document:
    """JSON with no comments, which needs no library."""
    try:
        data = json.loads(content) if content.strip() else {}
    except RecursionError:
        raise too_deep(origin) from None
    except ValueError as error:
        raise UsageError(f"{origin} is not valid JSON: {error}", _KEYS_UNSEEN) from error
    if not isinstance(data, dict):
        raise UsageError(f"{origin} is not a JSON object", _KEYS_UNSEEN)
    check_depth(data, origin)
    return data


def dump_json(data: Document) -> bytes:
    return json.dumps(data, indent=2).encode() + b"\n"


def find(value: Any, dotted: str, _above: Steps = ()) -> Iterator[tuple[Steps, Any]]:
    """Each value at a dotted path, in which `*` stands for every key or position."""
    if not dotted:
        yield _above, value
        return
    first, _, rest = dotted.partition(".")
    entries = dict(enumerate(value)) if isinstance(value, list) else value if isinstance(value, dict) else {}
    for key in list(entries) if first == "*" else entries.keys() & {first}:
        yield from find(entries[key], rest, (*_above, key))


def get(document: Any, dotted: str) -> Any:
    return next((value for _, value in find(document, dotted)), None)


def put(document: Any, steps: Steps, value: Any) -> None:
    for step in steps[:-1]:
        if isinstance(document, dict) and not isinstance(document.get(step), dict | list):
            document[step] = {}
        document = document[step]
    document[steps[-1]] = value
