"""What every runtime is asked for, and what it promises."""

import os
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, Protocol, runtime_checkable

from orca_runner.workspace.start import Start

MAX_PROCESSES = 8192
# Root's agents run under this id. No distribution hands it out, so it owns nothing on the host.
_STAND_IN_ID = 60900

MountKind = Literal[
    "read",
    "write",
    # Read-only and through an overlay where possible, which leaves any socket in it dead.
    "tools",
    # Copy-on-write; a copy where no overlay can be had.
    "dependency",
    # Copy-on-write; left out where no overlay can be had.
    "cache",
]


def agent_ids() -> tuple[int, int]:
    """The uid and gid that the agent runs as."""
    return (os.getuid(), os.getgid()) if os.getuid() else (_STAND_IN_ID, _STAND_IN_ID)


def memory_limit_bytes(machine_bytes: int | None = None) -> int:
    """Enough for any build that fits the machine, while a runaway leaves the machine usable."""
    return (machine_bytes or os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")) * 3 // 4


@dataclass(frozen=True)
class Mount:
    source: Path
    target: Path
    kind: MountKind
    # A folder whose files are seen in place of the source's.
    patch: Path | None = None


@dataclass(frozen=True)
class Origin:
    """What a working copy is built from, and where its listing goes."""

    # The checkout, of which only exposed files are read.
    root: Path
    source: Path
    start: Start
    listing: Path
    # Where the agent will see it.
    workspace: Path


@dataclass(frozen=True)
class Site:
    """What a run's sidecar works on. It holds no secret, and is kept for recovery after a kill."""

    run_id: str
    scratch: Path
    working_copy: Path
    # Other host folders for the sidecar, at their own paths.
    writes: tuple[Path, ...] = ()
    reads: tuple[Path, ...] = ()
    # How many copy-on-write mounts the agent will have.
    layers: int = 0
    # Where the sidecar listens in the sandbox beside its port, as `sidecar.doors` takes it.
    doors: str = ""
    # For a runtime that builds the working copy itself, as it cannot see ours.
    origin: Origin | None = None

    @property
    def started(self) -> Path:
        """Exists once the agent may have run, and so may have left something worth keeping."""
        return self.scratch / "started"


@dataclass(frozen=True)
class Box:
    """All that the agent sees."""

    argv: tuple[str, ...]
    env: Mapping[str, str] = field(repr=False)
    cwd: Path
    # Where the working copy appears.
    workspace: Path
    # A mount comes after those that hold its target.
    mounts: tuple[Mount, ...]
    # Without an image, the root is empty but for the mounts.
    image: str | None = None
    # Rows and columns, for an agent that gets a terminal.
    terminal: tuple[int, int] | None = None


class Agent(Protocol):
    """A started agent. Each method may be called from any thread, and after the agent has ended."""

    def output(self) -> Iterator[tuple[int, bytes]]:
        """What it prints to stream 1 or 2, until the end. A terminal has only stream 1."""

    def write(self, data: bytes) -> None:
        """Send to its standard input. Raises `OSError` once that is closed."""

    def close_input(self) -> None: ...

    def resize(self, rows: int, columns: int) -> None: ...

    def signal(self, number: int) -> None: ...

    def wait(self) -> int:
        """Its exit code, or 128 plus the signal that ended it."""


class Sandbox(Protocol):
    """A started sidecar, in a network that has loopback and nothing else, waiting for its agent."""

    @property
    def view(self) -> Path:
        """Where the sidecar sees the workspace."""

    def sidecar_failure(self) -> str | None:
        """None while the sidecar runs; then what it printed."""

    def start_agent(self, box: Box) -> Agent:
        """Call once the sidecar is on the lifeline. Raises `SandboxError` if the agent cannot start."""


@runtime_checkable
class Holding(Protocol):
    """A `Sandbox` that can be built while its sidecar starts."""

    def hold(self, box: Box) -> object:
        """Do all but run the command. `start_agent` must then be given the same box."""


class Runtime(Protocol):
    """Making one raises `SandboxError`, with the fix, if it cannot isolate on this machine."""

    name: str

    def limits(self) -> str:
        """Which of processes and memory are limited, in words."""

    def image_id(self, image: str) -> str:
        """Raises `OrcaError` if the image is not there, or this runtime takes none."""

    def open(self, site: Site) -> AbstractContextManager[Sandbox]:
        """Start the sidecar. Leaving ends every process, but keeps the agent's edits for a later `open`."""

    def sweep(self, site: Site) -> None:
        """Remove all that the run left with this runtime. Harmless when there is nothing."""
