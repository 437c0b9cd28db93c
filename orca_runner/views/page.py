"""The viewer as one HTML file that loads nothing and runs only its own script."""

import base64
import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from importlib.resources import files
from string import Template
from typing import Any

from orca_runner.trace import jsontext
from orca_runner.views.redaction import Redaction

# They share one scope, in this order.
_SCRIPTS = ("dom.js", "parts.js", "timeline.js", "story.js", "usage.js", "compare.js", "main.js")
_EVENTS_AT_ONCE = 50


@dataclass(frozen=True)
class Page:
    html: bytes = field(repr=False)
    # What it holds, in words.
    holds: str
    redacted: int


def render(data: dict[str, Any], holds: str, redaction: Redaction) -> Page:
    assets = files(__package__) / "assets"
    style = (assets / "viewer.css").read_text("utf-8")
    script = "\n".join(['"use strict";', *((assets / name).read_text("utf-8") for name in _SCRIPTS)])
    policy = (
        f"default-src 'none'; script-src '{_digest(script)}'; style-src '{_digest(style)}'; img-src data:; "
        "base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'"
    )
    # With no `<` in the data, nothing in it can end its element.
    pieces = (piece.replace(b"<", b"\\u003c") for piece in redaction.pieces(list(_json_pieces(data))))
    before, after = (
        Template(half).substitute(policy=policy, style=style, script=script).encode()
        for half in (assets / "page.html").read_text("utf-8").split("$data")
    )
    return Page(b"".join([before, *pieces, after]), holds, len(redaction.removed))


def _json_pieces(data: dict[str, Any]) -> Iterator[bytes]:
    """Its JSON, cut between events. Redaction needs twenty times the memory of the text that it is given."""
    if not (events := data.get("events")):
        yield jsontext.dumps(data)
        return
    yield (
        jsontext.dumps({name: value for name, value in data.items() if name != "events"})[:-1]
        + b',"events":['
    )
    for start in range(0, len(events), _EVENTS_AT_ONCE):
        yield b"," * bool(start) + jsontext.dumps(events[start : start + _EVENTS_AT_ONCE])[1:-1]
    yield b"]}"


def _digest(text: str) -> str:
    return "sha256-" + base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()
