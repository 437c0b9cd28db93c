"""Telling an agent's side calls, such as for a title, from its work."""

from collections.abc import Sequence

from orca_runner.trace.event import Event


def asides(exchanges: Sequence[tuple[Event, Event]]) -> set[int]:
    """The seqs of the requests without tools in a run that has them, unless asked after all of those.

    A known agent's errand counts however late, as when Claude Code renames its session after a turn.
    """
    last_us = max(
        (response.mono_us for request, response in exchanges if request.attrs.get("tools")), default=-1
    )
    return {
        request.seq
        for request, _ in exchanges
        if last_us >= 0
        and not request.attrs.get("tools")
        and (request.mono_us < last_us or request.attrs.get("errand"))
    }
