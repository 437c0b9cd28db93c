"""Telling an agent's side calls, such as for a title, from its work."""

from collections.abc import Sequence

from orca_runner.dialects.wire import as_count
from orca_runner.trace.event import Event


def asides(exchanges: Sequence[tuple[Event, Event]]) -> set[int]:
    """The seqs of the requests without tools in a run that has them, unless asked after all of those.

    Such a late one counts too if an earlier one had its errand, as when Claude Code renames its session.
    """
    last_us = max(
        (response.mono_us for request, response in exchanges if request.attrs.get("tools")), default=-1
    )
    bare = [request for request, _ in exchanges if not request.attrs.get("tools")]
    errands = {_errand(request) for request in bare if request.mono_us < last_us} - {None}
    return {request.seq for request in bare if request.mono_us < last_us or _errand(request) in errands}


def _errand(request: Event) -> int | None:
    return as_count(request.attrs.get("errand"))
