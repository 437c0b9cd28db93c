"""What an adapter's code is given to read the host with, and where it leaves the files for the agent."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from orca_runner.agents.home import Home
from orca_runner.agents.masking import Masker
from orca_runner.agents.mcp import McpServers
from orca_runner.agents.servers import Servers
from orca_runner.agents.variables import KEYS, Source
from orca_runner.host import Host
from orca_runner.reporter import Reporter
from orca_runner.workspace.root import is_tracked


@dataclass(frozen=True)
class Context:
    host: Host
    root: Path
    cwd: Path
    reporter: Reporter
    masker: Masker
    # The host's variables, with those of `--env` over them.
    environment: Source
    home: Home
    mcp: McpServers
    servers: Servers
    # The `.env` of the working folder, then the root's.
    env_files: list[Source] = field(default_factory=list)
    # Workspace path to what the agent sees there.
    overrides: dict[str, bytes] = field(default_factory=dict)
    # False under `--no-sandbox`.
    boxed: bool = True

    def forcing[T](self, settings: Mapping[str, T]) -> dict[str, T]:
        """The adapter's settings that hold: an agent's own sandbox is turned off only inside ours."""
        return {
            name: value for name, value in settings.items() if self.boxed or "sandbox" not in name.lower()
        }

    @property
    def folders(self) -> list[Path]:
        """Where the project's settings are looked for, nearest first."""
        return list(dict.fromkeys((self.cwd, self.root)))

    def source(self, place: str, values: Mapping[str, str], path: Path, content: bytes) -> Source:
        """The variables that a file in the project sets."""
        source = Source(place, values, path, content, tracked=self.came_with_project(path))
        if source.tracked and any(
            values.get(name, "").encode() in content for name in KEYS if values.get(name)
        ):
            self.reporter.log(
                "warn",
                "key.tracked",
                path=str(path),
                hint="git tracks this file, so a key in it is in the history that the agent can read",
            )
        return source

    def came_with_project(self, path: Path) -> bool:
        """Whether git tracks `path`, the file that it links to, or a link on the way to it."""
        steps = {path, path.resolve(), *(parent for parent in path.parents if parent.is_symlink())}
        return any(is_tracked(self.root, name) for step in steps if (name := self.relative(step)))

    def relative(self, path: Path) -> str | None:
        """The workspace's name for `path`, if it is inside."""
        return path.relative_to(self.root).as_posix() if self.root in path.parents else None

    def override(self, path: Path, content: bytes) -> None:
        """Show `content` where the agent would have read the file `path`."""
        name = self.relative(path.resolve())
        # A link that came with the project must not bring a host file in, even a masked one.
        if name is None and not self.came_with_project(path):
            name = self.relative(path)
        if name is not None:
            self.overrides[name] = content
