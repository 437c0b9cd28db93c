"""orca's own images, built from the Dockerfiles in `images/` when they are asked for or first needed."""

import hashlib
import io
import re
import tarfile
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import IO, Any

from filelock import FileLock

from orca_runner.agents.registry import find_adapter
from orca_runner.errors import SandboxError, UsageError
from orca_runner.files import private_dir
from orca_runner.host import Host
from orca_runner.reporter import Reporter
from orca_runner.runtimes.engine import Engine, engine_errors
from orca_runner.runtimes.interpreter import PACKAGE

AGENTS = ("claude", "codex", "opencode", "gemini")
NAMES = ("sidecar", "base", *AGENTS)
SIDECAR_COMMAND = ("orca-outpost",)
IMAGE_LABEL = "orca.image"
PROJECT_LABEL = "orca.project"
_DOCKERFILES = PACKAGE / "runtimes/dockerfiles"
_DISTRIBUTION = "orca-runner"
_STEP = re.compile(r"(?:Step|STEP) (\d+)/(\d+)")


@dataclass(frozen=True)
class Image:
    # One of `NAMES`, one of those with `-ci` after it, or `project`.
    name: str
    tag: str
    id: str
    size_bytes: int
    # Seconds since 1970.
    created: int


@dataclass(frozen=True)
class BuildOptions:
    # What `base` and `sidecar` start from.
    base: str | None = None
    # Of an agent's npm package.
    version: str | None = None
    network: str | None = None
    # Whether to run every step again, as for a newer agent.
    fresh: bool = False


class Images:
    def __init__(
        self, engine: Engine, host: Host, reporter: Reporter, options: BuildOptions | None = None
    ) -> None:
        self._engine, self._host, self._reporter = engine, host, reporter
        self._options = options or BuildOptions()

    def listed(self) -> list[Image]:
        with engine_errors("list the images"):
            found = self._engine.client.images(filters={"label": IMAGE_LABEL})
        images = [
            Image(image["Labels"][IMAGE_LABEL], tag, image["Id"], image["Size"], image["Created"])
            for image in found
            for tag in (full.rpartition("/")[2] for full in image["RepoTags"] or ())
            # A label is handed down to the images that others build on ours.
            if tag.startswith("orca-")
        ]
        return sorted(images, key=lambda image: (image.name, -image.created, image.tag))

    def sidecar(self) -> str:
        """The id of an image that holds this very orca, or of the one that the user vouches for."""
        if named := self._host.env.get("ORCA_SIDECAR_IMAGE"):
            return self._engine.image_id(named)
        return self._engine.image_id(self._ensure("sidecar"))

    def for_adapter(self, adapter: str) -> str:
        return self._ensure(adapter_image(adapter))

    def build(self, name: str) -> str:
        """Build one image, and first what it stands on if that is missing or an option concerns it."""
        tools = name.removesuffix("-ci")
        arguments = {}
        options = self._options
        if tools != name:
            concerned = options.base or options.version or options.fresh
            arguments["BASE"] = self.build(tools) if concerned else self._ensure(tools)
        elif name in AGENTS:
            arguments["BASE"] = self.build("base") if options.base else self._ensure("base")
            arguments |= {"VERSION": options.version} if options.version else {}
        elif base := options.base or self._host.env.get("ORCA_BASE_IMAGE"):
            arguments["BASE"] = base
        files = _own_code() if name == "sidecar" or tools != name else {"Dockerfile": _dockerfile(name)}
        self.build_context(name, tag_of(name), _archive(files), arguments)
        return tag_of(name)

    def build_context(
        self,
        name: str,
        tag: str,
        context: IO[bytes],
        arguments: Mapping[str, str],
        project: str = "",
        **more: Any,
    ) -> None:
        label, total = f"building {tag}", 1
        last: deque[str] = deque(maxlen=15)
        self._reporter.log("info", "image.build", image=tag)
        try:
            with engine_errors(f"build {tag}"):
                for news in self._engine.client.build(
                    fileobj=context,
                    custom_context=True,
                    tag=tag,
                    buildargs=dict(arguments),
                    labels={IMAGE_LABEL: name} | ({PROJECT_LABEL: project} if project else {}),
                    network_mode=self._options.network,
                    nocache=self._options.fresh,
                    rm=True,
                    forcerm=True,
                    decode=True,
                    **more,
                ):
                    for line in filter(str.strip, str(news.get("stream", "")).splitlines()):
                        last.append(line)
                        self._reporter.log("debug", "image.output", line=line)
                        if step := _STEP.match(line):
                            total = int(step[2])
                            self._reporter.progress(label, int(step[1]) - 1, total)
                    # Engines are to stop sending `error` beside `errorDetail`.
                    if failure := news.get("errorDetail", {}).get("message") or news.get("error"):
                        raise SandboxError(
                            "\n".join([f"cannot build {tag}: {str(failure).strip()}", *last]),
                            "the engine must reach the base image and the package registries; "
                            "see `orca image build --help`",
                        )
        finally:
            self._reporter.progress(label, total, total)

    def _ensure(self, name: str) -> str:
        tag = tag_of(name)
        if not self._engine.find_image(tag):
            # Runs that start side by side would each build it.
            with FileLock(private_dir(self._host.cache_dir / "images") / f"{name}.lock"):
                if not self._engine.find_image(tag):
                    self.build(name)
        return tag


def adapter_image(adapter: str) -> str:
    program = find_adapter(adapter).program
    return program if program in AGENTS else "base"


def check_name(name: str) -> None:
    if name.removesuffix("-ci") not in NAMES or name == "sidecar-ci":
        hint = f"use {', '.join(NAMES)}, an agent or base with -ci, or project"
        raise UsageError(f"there is no image called {name!r}", hint)


def tag_of(name: str) -> str:
    if name != "sidecar":
        return f"orca-{name}:latest"
    # The sidecar and its client must be the same code.
    return f"orca-sidecar:{hashlib.sha256(_archive(_own_code()).getvalue()).hexdigest()[:12]}"


def _dockerfile(name: str) -> bytes:
    return (_DOCKERFILES / f"{name}.Dockerfile").read_bytes()


@cache
def _own_code() -> dict[str, bytes]:
    """The sidecar's build context: this package as it is installed, and the versions of its libraries."""
    from importlib import metadata

    own = metadata.distribution(_DISTRIBUTION)
    needed = (re.split(r"[^\w.-]", need)[0] for need in own.requires or () if ";" not in need)
    files = {
        "Dockerfile": _dockerfile("sidecar"),
        "requirements.txt": "".join(f"{name}=={metadata.version(name)}\n" for name in needed).encode(),
    }
    for name in ("METADATA", "entry_points.txt"):
        files[f"site/orca_runner-{own.version}.dist-info/{name}"] = (own.read_text(name) or "").encode()
    folders = [PACKAGE]
    while folders:
        for path in folders.pop().iterdir():
            if path.is_file():
                files[f"site/{path.relative_to(PACKAGE.parent)}"] = path.read_bytes()
            elif path.is_dir() and path.name != "__pycache__":
                folders.append(path)
    return files


def _archive(files: Mapping[str, bytes]) -> io.BytesIO:
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        for name, content in sorted(files.items()):
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            tar.addfile(entry, io.BytesIO(content))
    archive.seek(0)
    return archive
