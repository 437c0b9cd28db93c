"""Record a coding agent in a sandbox, and replay the run with no network."""

# Not imported from `typing`: the sidecar and the command line pay for every import here.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from orca_runner.api import Orca
    from orca_runner.errors import OrcaError
    from orca_runner.reporter import Reporter
    from orca_runner.runs.caller import Interrupts
    from orca_runner.runtimes.console import Stdio
    from orca_runner.trace.derive import causal_chain, checkpoints, snap_to_checkpoint, turns
    from orca_runner.trace.reader import Event, Trace

__all__ = [
    "Event",
    "Interrupts",
    "Orca",
    "OrcaError",
    "Reporter",
    "Stdio",
    "Trace",
    "causal_chain",
    "checkpoints",
    "snap_to_checkpoint",
    "turns",
]
_HOMES = {
    "Interrupts": "runs.caller",
    "Orca": "api",
    "OrcaError": "errors",
    "Reporter": "reporter",
    "Stdio": "runtimes.console",
}
_HOMES |= dict.fromkeys(["Event", "Trace"], "trace.reader")
_HOMES |= dict.fromkeys(["causal_chain", "checkpoints", "snap_to_checkpoint", "turns"], "trace.derive")


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(name)
    from importlib import import_module

    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
