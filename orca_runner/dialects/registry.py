"""The installed dialects, ours and others', by id and by request path."""

from functools import cache

from orca_runner import plugins
from orca_runner.dialects.dialect import Dialect
from orca_runner.errors import TraceError, UsageError

GROUP = "orca_runner.dialects"


@cache
def installed() -> tuple[Dialect, ...]:
    """Ours come first, so that another package takes neither their ids nor their paths."""
    found = tuple(_load(name, place) for name, place in plugins.entry_points(GROUP).items())
    if not found:
        raise UsageError("no dialect is installed", hint="install orca-runner again, with pip or uv")
    return found


def added() -> list[Dialect]:
    """Those that other packages bring."""
    return [dialect for dialect in installed() if not type(dialect).__module__.startswith(GROUP)]


def for_path(path: str) -> Dialect | None:
    """The dialect of a model route. None for any other path, token counts among them."""
    route = path.partition("?")[0].rstrip("/")
    return next((dialect for dialect in installed() if dialect.serves(route)), None)


def by_id(dialect_id: str) -> Dialect:
    for dialect in installed():
        if dialect.id == dialect_id:
            return dialect
    known = ", ".join(dialect.id for dialect in installed())
    raise TraceError(
        f"the run uses the dialect {dialect_id!r}, and this version of orca knows only {known}",
        hint="update orca, install the package that adds this dialect, or record the run again",
    )


def _load(name: str, place: str) -> Dialect:
    dialect = plugins.load("dialect", name, place, call=True)
    if not isinstance(dialect, Dialect) or dialect.id != name:
        raise UsageError(f"{place} is not a Dialect with the id {name}", plugins.BROKEN_HINT)
    return dialect
