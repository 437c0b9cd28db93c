"""Reads what a `devcontainer.json` says of its image. Its mounts and commands are never followed."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from orca_runner.agents.documents import parse
from orca_runner.errors import UsageError

# The host's variables are not the project's to read, so these get their defaults.
_LOCAL_VARIABLE = re.compile(r"\$\{(?:localEnv|env):[^:}]{0,256}+:?([^}]{0,1024}+)\}")


@dataclass(frozen=True)
class Build:
    dockerfile: Path
    context: Path
    arguments: dict[str, str] = field(default_factory=dict)
    target: str | None = None


def read_devcontainer(path: Path, content: bytes) -> tuple[str | Build, list[str]]:
    """An image's name or how to build it, and the keys that would have added tools to it."""
    table = parse(content, path, "correct the file")
    if not isinstance(build := table.get("build", {}), dict):
        raise UsageError(f"{path} does not describe a dev container", "correct the file")
    unused = [key for key in ("features", "onCreateCommand", "postCreateCommand") if table.get(key)]
    dockerfile = build.get("dockerfile", table.get("dockerFile"))
    context = build.get("context", table.get("context", "."))
    match dockerfile, context, build.get("args", {}), build.get("target"), table.get("image"):
        case str(), str(), dict(given), str() | None as target, _ if f"{dockerfile}{context}".isprintable():
            arguments = {name: _LOCAL_VARIABLE.sub(r"\1", str(value)) for name, value in given.items()}
            return Build(path.parent / dockerfile, path.parent / context, arguments, target), unused
        case None, _, _, _, str(image):
            return _LOCAL_VARIABLE.sub(r"\1", image), unused
    raise UsageError(
        f"{path} has no usable `image` or `build.dockerfile`",
        "for a container that Compose defines, name its image or its Dockerfile directly",
    )
