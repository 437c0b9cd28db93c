"""`sandbox.json`: what a run keeps of its sandbox, so that a replay can build the same one."""

import hmac
import json
import os
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec import ValidationError

from orca_runner.agents.route import Provider
from orca_runner.errors import TraceError, UsageError
from orca_runner.plain import from_plain, to_plain
from orca_runner.sidecar.egress import Egress
from orca_runner.trace.format import UPGRADE
from orca_runner.workspace.paths import split
from orca_runner.workspace.start import Start

if TYPE_CHECKING:
    from orca_runner.trace.reader import Trace

RECIPE_FILE = "sandbox.json"
_VERSION = 1
_RESERVED = tuple(map(Path, ("/proc", "/sys", "/dev", "/etc", "/opt/orca")))


@dataclass(frozen=True)
class HostMount:
    """A host path that the user shows to the agent."""

    source: Path
    target: Path
    writable: bool = False

    @classmethod
    def parse(cls, text: str, cwd: Path, home: Path) -> HostMount:
        """`SOURCE[:TARGET][:ro|rw]`. Read-only, and at the same path, unless it says otherwise."""
        parts = text.split(":")
        writable = len(parts) > 1 and parts[-1] in ("ro", "rw") and parts.pop() == "rw"
        paths = [
            Path(os.path.normpath(home / part[2:] if f"{part}/"[:2] == "~/" else cwd / part))
            for part in parts
        ]
        if len(parts) > 2 or not all(parts) or not usable_target(paths[-1]):
            raise UsageError(
                f"cannot mount {text!r}", "write SOURCE[:TARGET][:ro|rw], with a target of your own"
            )
        if not paths[0].exists():
            raise UsageError(f"cannot mount {paths[0]}: it does not exist", "check the path")
        return cls(paths[0].resolve(), paths[-1], writable)


@dataclass(frozen=True)
class Program:
    """The agent's own program, of which we keep a copy."""

    digest: str
    version: str | None = None


@dataclass(frozen=True)
class Install:
    """`--setup`. All but the first two are known once it has run."""

    command: str
    # Patterns of the hosts that it may reach, beside those that the agent may.
    allow: tuple[str, ...] = ()
    key: str = ""
    # What it made: dependency folders of the workspace, and folders of HOME.
    folders: tuple[str, ...] = ()
    in_home: tuple[str, ...] = ()


@dataclass(frozen=True)
class Recipe:
    """Paths are as the agent sees them. No secret is among the values."""

    runtime: str
    argv: tuple[str, ...]
    env: dict[str, str]
    workspace: Path
    cwd: Path
    home: Path
    # The tree, in the run's `fs/`, of the files that the throw-away HOME starts with.
    home_tree: str
    start: Start
    image: str | None = None
    image_id: str | None = None
    program: Program | None = None
    install: Install | None = None
    terminal: tuple[int, int] | None = None
    # The folder under HOME where the agent keeps its conversations, and the one that it goes on with.
    sessions: str | None = None
    # Files of HOME that are kept here and not in the tree, so that they are redacted.
    home_texts: dict[str, str] = field(default_factory=dict, repr=False)
    every_turn: bool = True
    shell: bool = True
    agent_spans: bool = True
    # The MCP servers that have stand-ins, and the file that `--mcp-config` named.
    mcp_servers: tuple[str, ...] = ()
    mcp_config: Path | None = None
    # What the user granted. A replay honours these only in a run that this user recorded.
    mounts: tuple[HostMount, ...] = ()
    secret_env: tuple[str, ...] = ()
    egress: Egress = field(default_factory=Egress)
    # Where `--upstream-*` sent each provider's calls, without login or query.
    upstreams: dict[Provider, str] = field(default_factory=dict)

    def signed(self, key: bytes) -> dict[str, Any]:
        document = {"version": _VERSION, **to_plain(self)}
        return {**document, "signature": _signature(document, key)}


def read_recipe(trace: Trace, document: object, key: bytes) -> tuple[Recipe, bool]:
    """A recording's recipe from its restored side file, and whether the holder of `key` recorded it."""
    run_id, again = trace.run_id, "record the run again"
    if "parent_run" in trace.manifest and "fork_point" not in trace.manifest:
        raise UsageError(
            f"{run_id} is a replay's report", f"use its recording, {trace.manifest['parent_run']}"
        )
    if document is None and any(
        first.attrs.get("runtime") == "attach" for first in islice(trace.events(), 1)
    ):
        raise UsageError(
            f"{run_id} has only model calls: its agent ran elsewhere", f"use `orca attach --replay {run_id}`"
        )
    if not isinstance(document, dict):
        raise TraceError(
            f"{run_id} has no {RECIPE_FILE}, so its sandbox cannot be built", f"use `orca show`, or {again}"
        )
    if document.get("version") != _VERSION:
        raise TraceError(f"{run_id} was recorded by a newer orca", UPGRADE)
    try:
        recipe = from_plain(document, Recipe)
    except (ValidationError, TypeError) as error:
        raise TraceError(f"{RECIPE_FILE} of {run_id} is damaged: {error}", again) from None
    paths = (recipe.workspace, recipe.cwd, recipe.home)
    for name in (*recipe.home_texts, *filter(None, [recipe.sessions])):
        split(os.fsencode(name))
    if not (recipe.argv and all(map(usable_target, paths)) and recipe.cwd.is_relative_to(recipe.workspace)):
        raise TraceError(f"{RECIPE_FILE} of {run_id} is damaged: its command or folders make no sense", again)
    unsigned = {name: value for name, value in document.items() if name != "signature"}
    return recipe, document.get("signature") == _signature(unsigned, key)


def usable_target(path: Path) -> bool:
    return (
        path.root == "/"
        and path.name != ""
        and ".." not in path.parts
        and not any(map(path.is_relative_to, _RESERVED))
    )


def _signature(document: dict[str, Any], key: bytes) -> str:
    return hmac.new(key, b"recipe" + json.dumps(document, sort_keys=True).encode(), "sha256").hexdigest()
