"""The agents that orca knows by name: the entry points of one group, ours among them."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from orca_runner import plugins
from orca_runner.agents.adapter import Adapter
from orca_runner.errors import UsageError

GROUP = "orca_runner.agents"
GENERIC = "generic-openai"


def installed() -> Iterator[Adapter]:
    """Ours come first, so that another package neither takes their names nor breaks them."""
    for name, place in plugins.entry_points(GROUP).items():
        yield _load(name, place)


def find_adapter(name: str) -> Adapter:
    """The adapter with this id or alias. Raises UsageError, which lists the known ones."""
    for adapter in installed():
        if name == adapter.id or name in adapter.aliases:
            return adapter
    known = ", ".join(f"{a.id} ({', '.join(a.aliases)})" if a.aliases else a.id for a in installed())
    raise UsageError(
        f"unknown agent {name!r}",
        hint=f"the known agents are {known}; record any other program with `orca record -- CMD`",
    )


def agent_for(command: Sequence[str]) -> tuple[str, Sequence[str]]:
    """The adapter's id and its arguments, for a command that was given without one."""
    for name, place in plugins.entry_points(GROUP).items():
        # One that is broken says so when it is asked for by name.
        with suppress(UsageError):
            if _load(name, place).program == command[0]:
                return name, command[1:]
    return GENERIC, command


def _load(name: str, place: str) -> Adapter:
    adapter = plugins.load("adapter", name, place)
    if not isinstance(adapter, Adapter) or adapter.id != name:
        raise UsageError(f"{place} is not an Adapter with the id {name}", plugins.BROKEN_HINT)
    return adapter
