"""What a runtime on another machine must provide. See `far`."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from orca_runner.errors import OrcaError, UsageError
from orca_runner.reporter import Reporter
from orca_runner.runtimes.base import Agent, Box, Sandbox, Site
from orca_runner.runtimes.layers import Bind

if TYPE_CHECKING:
    from orca_runner.runtimes.far.visit import ShortCut, Visit


class Streams(Protocol):
    """As an `Agent`'s."""

    def output(self) -> Iterator[tuple[int, bytes]]: ...

    def write(self, data: bytes) -> None: ...

    def close_input(self) -> None: ...


class Post(Protocol):
    """A started outpost."""

    @property
    def stream(self) -> Streams: ...

    def start_agent(self, box: Box, binds: Sequence[Bind]) -> Agent:
        """`binds` stand for the box's mounts and its workspace. Raises `OrcaError` if it cannot start."""


class FarRuntime(ABC):
    """A `Runtime` with no tools of the host, so every box has an image."""

    name: str
    # Known once `prepare` has been called.
    sidecar_image: str | None = None

    @abstractmethod
    def limits(self) -> str: ...

    @abstractmethod
    def image_id(self, image: str) -> str: ...

    @abstractmethod
    def prepare(self, adapter: str | None, reporter: Reporter) -> str | None:
        """Make sure of the sidecar's image. With an adapter's id, also of an image for it, which is named."""

    @abstractmethod
    def outpost(self, site: Site) -> AbstractContextManager[Post]:
        """Leaving ends every process of the run, but keeps its folder."""

    @abstractmethod
    def sweep(self, site: Site) -> None: ...

    def short_cut(self, site: Site) -> ShortCut | None:
        return None

    def open(self, site: Site) -> AbstractContextManager[Sandbox]:
        return self.visit(site, uplink=False)

    @contextmanager
    def visit(self, site: Site, *, uplink: bool) -> Iterator[Visit]:
        from orca_runner.runtimes.far.visit import Visit

        with self.outpost(site) as post:
            visit = Visit(post, site, uplink, self.short_cut(site))
            try:
                visit.arrive()
                try:
                    yield visit
                except Exception:
                    # If this fails too, winding up tries again.
                    with suppress(OrcaError):
                        visit.collect()
                    raise
                visit.collect()
            finally:
                visit.leave()


class Foreseeing(FarRuntime):
    """One that must know all of a run's boxes before the first starts."""

    # What another process needs in its environment to find the run again.
    variables: Mapping[str, str]

    @abstractmethod
    def expect(
        self, site: Site, boxes: Sequence[Box], reporter: Reporter, stopped: Callable[[], bool]
    ) -> None:
        """`boxes` are in order. Only a run's first call counts. Waiting for room ends once `stopped`."""


def uncollected(site: Site) -> Path:
    """Exists while the far side may hold a part of the run that we lack."""
    return site.scratch / "uncollected"


def refuse_writable(source: Path) -> UsageError:
    return UsageError(
        f"{source} cannot be mounted writable, as this runtime shares no files with this machine",
        "mount it read-only, or use a local engine or --runtime bubblewrap",
    )
