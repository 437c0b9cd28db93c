"""The agents that orca knows by name: the entry points of one group, ours among them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from orca_runner import plugins
from orca_runner.agents.adapter import Adapter
from orca_runner.errors import UsageError

GROUP = "orca_runner.agents"
GENERIC = "generic-openai"
_LAUNCHERS = ("npx", "bunx", "pnpx", "uvx")


def installed() -> Iterator[Adapter]:
    """Ours come first, so that another package neither takes their names nor breaks them."""
    for name, place in plugins.entry_points(GROUP).items():
        yield _load(name, place)


def find_adapter(name: str) -> Adapter:
    """The adapter with this id or alias, or for the program at this path.

    Raises UsageError, which lists the known ones.
    """
    for adapter in installed():
        if name == adapter.id or name in adapter.aliases:
            return adapter
        if "/" in name and name.rpartition("/")[2] == adapter.program:
            return replace(adapter, program=name)
    known = ", ".join(f"{a.id} ({', '.join(a.aliases)})" if a.aliases else a.id for a in installed())
    raise UsageError(
        f"unknown agent {name!r}",
        hint=f"the known agents are {known}; record any other program with `orca record -- CMD`",
    )


def agent_for(command: Sequence[str]) -> tuple[str, Sequence[str]]:
    """The name for `find_adapter` and the arguments, for a command that was given without one.

    Raises UsageError for a known agent behind a launcher, which would run without its settings and login.
    """
    launched = _launched(command)
    for name, place in plugins.entry_points(GROUP).items():
        try:
            adapter = _load(name, place)
        except UsageError:
            # One that is broken says so when it is asked for by name.
            continue
        if adapter.program == command[0].rpartition("/")[2]:
            return command[0] if "/" in command[0] else name, command[1:]
        if launched and launched in (adapter.program, adapter.package):
            raise UsageError(
                f"{name} cannot be set up behind {command[0]}",
                f"install it, and run `orca record {name} -- ARGUMENTS`, or give its program's path",
            )
    return GENERIC, command


def _launched(command: Sequence[str]) -> str:
    """The package or program that a launcher is to start, without its version."""
    word = next((word for word in command[1:] if not word.startswith("-")), "")
    return word[:1] + word[1:].partition("@")[0] if command[0] in _LAUNCHERS else ""


def _load(name: str, place: str) -> Adapter:
    adapter = plugins.load("adapter", name, place)
    if not isinstance(adapter, Adapter) or adapter.id != name:
        raise UsageError(f"{place} is not an Adapter with the id {name}", plugins.BROKEN_HINT)
    return adapter
