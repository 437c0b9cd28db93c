"""Reads `.env` files, and writes the form of one that the agent may see."""

import io
import re
from collections import ChainMap
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

from orca_runner.agents.masking import Masker

if TYPE_CHECKING:
    from dotenv.parser import Binding

HIDDEN = "# orca: a line that could not be read is not shown"

_MAX_EXPANDED = 8192
_NAME = re.compile(r"[A-Za-z_][\w.-]*", re.ASCII)
_ASSIGNMENT = re.compile(
    r"""(?P<head>[^=]*=[^\S\r\n]*)
    (?:(?P<quote>["'])(?:\\.|(?!(?P=quote))[^\\])*(?P=quote)|[^\r\n]*?(?=(?<!\s)\s+\#|\Z))
    (?P<tail>.*)""",
    re.VERBOSE | re.DOTALL,
)


def read_env(data: bytes, environment: Mapping[str, str]) -> dict[str, str]:
    """The variables that `data` sets, with `${NAME}` filled in from earlier lines or `environment`."""
    from dotenv.variables import parse_variables

    values: dict[str, str] = {}
    known = ChainMap(values, dict(environment))
    for binding in _bindings(data.decode("utf-8-sig", "surrogateescape")):
        if binding.key and binding.value is not None:
            pieces = [atom.resolve(known) for atom in parse_variables(binding.value)]
            # Lines that each double a value would otherwise fill the memory.
            fits = sum(map(len, pieces)) <= _MAX_EXPANDED
            values[binding.key] = "".join(pieces) if fits else binding.value
    return values


def mask_env(
    data: bytes, masker: Masker, place: str, values: Mapping[str, str], *, only_routing: bool = False
) -> bytes:
    """`data` with placeholders for its secrets. `values` is what `read_env` made of it.

    `only_routing` is for a file whose other lines the agent can read in the history anyway.
    """
    text = data.decode("utf-8", "surrogateescape")
    parts = ["\ufeff" if text.startswith("\ufeff") else ""]
    closer = ""
    for binding in _bindings(text.removeprefix("\ufeff")):
        original = binding.original.string
        line = original.strip()
        if closer and not only_routing:
            # The later lines of a value that the parser took for one line could pass for assignments.
            shown, closer = HIDDEN, "" if closer in line else closer
        elif not line or (only_routing and not masker.routes(binding.key or "")):
            shown = line
        else:
            shown, closer = _mask_line(line, binding, masker, place, values), _left_open(line, binding)
        parts.append(original.replace(line, shown, 1) if line else original)
    masked = "".join(parts)
    return (masked if only_routing else masker.known(masked)).encode("utf-8", "surrogateescape")


def _bindings(text: str) -> Iterator[Binding]:
    from dotenv.parser import parse_stream

    return parse_stream(io.StringIO(text, newline=""))


def _left_open(line: str, binding: Binding) -> str:
    if "-----BEGIN" in line and "-----END" not in line:
        return "-----END"
    value = binding.value or ""
    return "`" if re.match(r"[^=]*=\s*`", line) and value.count("`") == 1 else ""


def _mask_line(line: str, binding: Binding, masker: Masker, place: str, values: Mapping[str, str]) -> str:
    if line.startswith("#"):
        return _mask_comment(line, masker)
    return _mask_assignment(line, binding, masker, place, values) or HIDDEN


def _mask_comment(comment: str, masker: Masker) -> str:
    line = comment.lstrip("# \t")
    binding = next(_bindings(line), None)
    # An assignment's own comment comes back here, so the depth needs a bound.
    shown = binding and line.count("#") < 20 and _mask_assignment(line, binding, masker, "comment", {})
    return comment.removesuffix(line) + (shown or masker.text(line))


def _mask_assignment(
    line: str, binding: Binding, masker: Masker, place: str, values: Mapping[str, str]
) -> str | None:
    name, value, parts = binding.key, binding.value, _ASSIGNMENT.fullmatch(line)
    if not name or value is None or not parts or not _NAME.fullmatch(name) or masker.text(name) != name:
        return None
    if not value:
        head, mark, comment = line.partition("#")
        return head + _mask_comment(mark + comment, masker) if mark else line
    shown = masker.variable(name, values.get(name, value) if masker.routes(name) else value, place)
    if shown is None:
        return f"# orca: {name} is used outside the sandbox"
    comment = parts["tail"].lstrip()
    tail = parts["tail"].removesuffix(comment) + (comment and _mask_comment(comment, masker))
    if shown == value:
        return line[: parts.start("tail")] + tail
    quote = parts["quote"] or ('"' if "\n" in shown else "")
    if quote:
        shown = shown.replace("\\", "\\\\").replace(quote, "\\" + quote)
    return f"{parts['head']}{quote}{shown}{quote}{tail}"
