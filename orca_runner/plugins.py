"""Entry points, by which adapters and dialects are found: ours and those of other packages."""

import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from importlib import import_module

from orca_runner.errors import UsageError

BROKEN_HINT = "update or uninstall the package that it comes from"


def entry_points(group: str) -> dict[str, str]:
    """Each name and its `module:attribute`. Ours come first, and another package cannot take their names."""
    places: dict[str, str] = {}
    declared = _declared(group, tuple(sys.path))
    for name, place in sorted(declared, key=lambda point: not point[1].startswith(f"{group}.")):
        places.setdefault(name, place)
    return places


def load(kind: str, name: str, place: str, *, call: bool = False) -> object:
    module, _, attribute = place.partition(":")
    try:
        found = getattr(import_module(module), attribute)
        return found() if call else found
    except Exception as error:
        raise UsageError(f"the {kind} {name} cannot be loaded from {place}: {error}", BROKEN_HINT) from error


@cache
def _declared(group: str, folders: tuple[str, ...]) -> list[tuple[str, str]]:
    """Read by hand: every run needs them, and importlib.metadata takes several times as long."""
    points: list[tuple[str, str]] = []
    for folder in folders:
        with suppress(OSError):
            for name in sorted(os.listdir(folder or ".")):
                if name.endswith((".dist-info", ".egg-info")):
                    points += _declared_in(f"{folder or '.'}/{name}/entry_points.txt", group)
    return points


def _declared_in(path: str, group: str) -> Iterator[tuple[str, str]]:
    with suppress(OSError), open(path, "rb", 0) as file:
        section = file.read().partition(f"[{group}]".encode())[2].partition(b"\n[")[0]
        for line in section.decode().splitlines():
            name, equals, place = line.partition("=")
            if equals and not name.lstrip().startswith("#"):
                yield name.strip(), place.partition("[")[0].strip()
