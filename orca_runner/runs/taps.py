"""Puts the taps for shells, MCP servers and agent frameworks into a sandbox."""

import os
import shlex
from dataclasses import replace
from pathlib import Path

from orca_runner.agents.registry import find_adapter
from orca_runner.errors import UsageError
from orca_runner.inside import FOLDER, MCP_STAND_IN, PACE, SHELL_PIPE, SITE, SPAN_PIPE
from orca_runner.runs.plan import Plan
from orca_runner.runtimes import layout
from orca_runner.runtimes.base import Box, Mount, Runtime
from orca_runner.runtimes.far.runtime import FarRuntime
from orca_runner.runtimes.guest_python import far_python, guest_python
from orca_runner.runtimes.interpreter import PACKAGE, PYTHON


def can_tap(runtime: Runtime) -> bool:
    """Whether its sandbox can be shown a Python, and share a folder with the sidecar."""
    return runtime.name in ("docker", "bubblewrap", "container") or isinstance(runtime, FarRuntime)


def is_harness(plan: Plan) -> bool:
    """Whether the agent is a product that we know, and not the user's own program."""
    return find_adapter(plan.manifest["adapter"]["id"]).program is not None


def tapped(box: Box, plan: Plan, runtime: Runtime, folder: Path) -> Box:
    """`folder` is not made yet. The sidecar sees it at the same path, as `Job.taps_dir`."""
    recipe = plan.recipe
    wanted = {SHELL_PIPE: recipe.shell, SPAN_PIPE: recipe.agent_spans and not is_harness(plan)}
    pipes = [name for name, on in wanted.items() if on]
    if recipe.mcp_servers and not can_tap(runtime):
        raise UsageError(
            "the recording has MCP servers, which this runtime cannot stand in for",
            "use --runtime docker or bubblewrap",
        )
    if not (can_tap(runtime) and (pipes or recipe.mcp_servers)):
        return box
    (python, mounts), files = _python(runtime, bool(box.image)), _code()
    files[f"{SITE}/sitecustomize.py"] = files.pop("inside/spans.py")
    if find_adapter(plan.manifest["adapter"]["id"]).paced:
        files[PACE] = b"", 0o644
    if recipe.mcp_servers:
        script = f'#!/bin/sh\nexec {shlex.join(_command(python, "mcp_relay"))} "$@"\n'
        files[Path(MCP_STAND_IN).name] = os.fsencode(script), 0o755
    layout.write_files(folder, files)
    for name in pipes:
        os.mkfifo(folder / name, 0o600)
        layout.own(folder / name)
    return replace(
        box,
        argv=(*_command(python, "launch"), *box.argv) if pipes else box.argv,
        mounts=(*box.mounts, Mount(folder, Path(FOLDER), "read"), *mounts),
    )


def inside_program(module: str, runtime: Runtime, image: bool, folder: Path) -> tuple[list[str], list[Mount]]:
    """The command and the mounts for a module of `inside`, in a sandbox that has no taps."""
    python, mounts = _python(runtime, image)
    return _command(python, module), [
        Mount(layout.write_files(folder, _code()), Path(FOLDER), "read"),
        *mounts,
    ]


def _python(runtime: Runtime, image: bool) -> tuple[list[str], list[Mount]]:
    if isinstance(runtime, FarRuntime):
        return far_python()
    return guest_python() if image and runtime.name != "container" else ([str(PYTHON)], [])


def _code() -> dict[str, tuple[bytes, int]]:
    return {f"inside/{path.name}": (path.read_bytes(), 0o644) for path in (PACKAGE / "inside").glob("*.py")}


def _command(python: list[str], module: str) -> list[str]:
    code = f'import sys; sys.path.insert(0, "{FOLDER}"); from inside.{module} import main; main()'
    return [*python, "-I", "-S", "-B", "-c", code]
