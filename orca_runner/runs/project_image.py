"""An image that the project describes, in a Dockerfile or a `devcontainer.json`."""

import hashlib
import os
import re
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

from orca_runner.agents.documents import read_settings_file
from orca_runner.config.devcontainer import Build, read_devcontainer
from orca_runner.errors import UsageError
from orca_runner.runs.caller import Caller
from orca_runner.runtimes.engine import Engine
from orca_runner.runtimes.images import BuildOptions, Images
from orca_runner.workspace.capture import may_hold_keys
from orca_runner.workspace.git import Git, has_repository
from orca_runner.workspace.root import project_key

# Takes a file, its content, and what it asks for. Raises unless the user agrees.
Consent = Callable[[Path, bytes, Sequence[str]], None]
_READS_CONTEXT = re.compile(rb"^[^\S\n]*(ONBUILD\s+)?(COPY|ADD)\b", re.IGNORECASE | re.MULTILINE)
_DOCKERFILE = ".orca.Dockerfile"


def project_image(
    caller: Caller, engine: Engine, path: Path, consent: Consent | None, options: BuildOptions | None = None
) -> str:
    """Its name. It is built unless the engine has it from these very files."""
    from docker.utils.build import create_archive

    content = _read(path)
    build: str | Build = Build(path, caller.root)
    if path.name.endswith(".json"):
        build, unused = read_devcontainer(path, content)
        if unused:
            hint = "put tools in the Dockerfile, and install dependencies with --setup"
            caller.reporter.log("warn", "image.unused", keys=", ".join(unused), hint=hint)
    if isinstance(build, str):
        return build
    context = build.context.resolve()
    if path.is_relative_to(caller.root) and not (
        context.is_dir() and all(p.is_relative_to(caller.root) for p in (context, build.dockerfile.resolve()))
    ):
        raise UsageError(f"{path} builds from outside the project", "keep its Dockerfile and context inside")
    steps = _read(build.dockerfile)
    recipe = repr((content, steps)).encode()
    if consent:
        consent(path, recipe, ["build an image, with commands that can reach the engine's network"])
    files = _context(caller, context) if _READS_CONTEXT.search(steps) else []
    stamps = [(name, info.st_size, info.st_ctime_ns) for name in files for info in [os.lstat(context / name)]]
    # Each project has its own, so that `gc` in one cannot take an image that the runs of another name.
    project = project_key(caller.root)
    tag = f"orca-project:{hashlib.sha256(recipe + repr((project, stamps)).encode()).hexdigest()[:12]}"
    if (options and options.fresh) or not engine.find_image(tag):
        extra = [(_DOCKERFILE, steps.decode("utf-8-sig", "replace"))]
        with tempfile.TemporaryFile() as archive:
            create_archive(str(context), files, archive, extra_files=extra)
            images = Images(engine, caller.host, caller.reporter, options)
            images.build_context(
                "project", tag, archive, build.arguments, project, dockerfile=_DOCKERFILE, target=build.target
            )
    return tag


def _context(caller: Caller, context: Path) -> list[str]:
    """What Docker would send, less what the agent may not see: `COPY . .` must not hand it a key."""
    from docker.utils.build import exclude_paths

    ignore_file = context / ".dockerignore"
    lines = _read(ignore_file).decode("utf-8-sig", "replace").splitlines() if ignore_file.exists() else []
    patterns = [line.strip() for line in lines if line.strip() and not line.startswith("#")]
    ignored, tracked = {".git", ".orca"}, set()
    if has_repository(caller.root):
        git = Git(caller.root, caller.host.env)
        ignored |= _paths(
            git.run("ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory")
        )
        tracked = _paths(git.run("ls-files", "-z"))
    kept = []
    for name in sorted(exclude_paths(str(context), patterns)):
        path = Path(os.path.relpath(context / name, caller.root))
        hidden = ".git" in path.parts or not ignored.isdisjoint(map(str, (path, *path.parents)))
        if str(path) in tracked or not (hidden or may_hold_keys(os.fsencode(path))):
            kept.append(name)
    return kept


def _paths(listing: bytes) -> set[str]:
    return {os.fsdecode(path).rstrip("/") for path in listing.split(b"\0") if path}


def _read(path: Path) -> bytes:
    if (content := read_settings_file(path)) is None:
        raise UsageError(f"{path} is not a file", "correct the image's path")
    return content
