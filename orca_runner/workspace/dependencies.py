"""Installed dependency folders: a digest that names what is in one, and moving one to another path."""

import hashlib
import os
import re
import stat
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path

import orjson

from orca_runner.workspace import nofollow, paths
from orca_runner.workspace.selection import is_dependency

_SITE_PACKAGES = "lib*/*/site-packages"
# Where installers write the absolute path of the environment, or of a project installed as editable.
_NAMING_THE_CHECKOUT = (
    "pyvenv.cfg",
    "bin/*",
    ".bin/*",
    *(f"{_SITE_PACKAGES}/{name}" for name in ("*.pth", "*.egg-link", "__editable__*.py", "_editable*.py")),
    f"{_SITE_PACKAGES}/*.dist-info/direct_url.json",
)
_MAX_SCRIPT_BYTES = 1 << 20


def digest(folder: Path, name: str | None = None) -> str:
    """The same for two installs of the same packages, wherever and whenever they were made.

    `name` is what the folder is called in a workspace, if it is kept under another.
    """
    if (name or folder.name) == "node_modules":
        packages = set(_node_packages(folder))
    elif (folder / "pyvenv.cfg").exists() or (folder / "conda-meta").exists():
        found = (folder.glob(p) for p in (f"{_SITE_PACKAGES}/*.*-info", "lib/python*", "conda-meta/*.json"))
        packages = {path.name.lower() for path in chain(*found)}
    else:
        packages = {str(path.relative_to(folder)) for path in chain(folder.glob("*"), folder.glob("*/*"))}
        packages = {path for path in packages if "__pycache__" not in path}
    return hashlib.sha256(os.fsencode("\0".join(sorted(packages)))).hexdigest()


def _node_packages(folder: Path) -> Iterator[str]:
    with suppress(OSError):
        for entry in list(os.scandir(folder)):
            if entry.name == ".pnpm":
                # Each folder here is named for a package and its version.
                yield from (name for name in os.listdir(entry) if "@" in name)
            elif entry.name.startswith("@") and entry.is_dir(follow_symlinks=False):
                yield from (f"{entry.name}/{name}" for name in _node_packages(Path(entry)))
            elif not entry.name.startswith("."):
                yield f"{entry.name}@{_version(Path(entry.path, 'package.json'))}"
                if entry.is_dir(follow_symlinks=False):
                    yield from _node_packages(Path(entry.path, "node_modules"))


def _version(manifest: Path) -> object:
    try:
        return orjson.loads(manifest.read_bytes())["version"]
    except OSError, ValueError, KeyError, TypeError:
        return None


def is_installed(root: Path, path: str) -> bool:
    """Whether a recording made here would take `path` for a dependency folder too."""
    *above, name = paths.split(os.fsencode(path))
    with (
        suppress(OSError),
        nofollow.open_root(root) as top,
        nofollow.open_folder(top, *above) as parent,
        nofollow.open_folder(parent, name),
    ):
        return is_dependency(parent, name)
    return False


def relocate(folder: Path, old_root: Path, new_root: Path) -> dict[str, tuple[bytes, int]]:
    """The scripts and path files in `folder` that name `old_root`, as they would be under `new_root`.

    Keys are relative to `folder`. Nothing is written.
    """
    if old_root == new_root:
        return {}
    # Not /work/app2, nor /mnt/work/app, when the checkout is /work/app.
    mention = re.compile(rb"(?<![\w.-])" + re.escape(os.fsencode(old_root)) + rb"(?![\w.-])")
    inside = folder.resolve()
    moved = {}
    for path in chain.from_iterable(map(folder.glob, _NAMING_THE_CHECKOUT)):
        name = path.relative_to(folder)
        info = path.lstat()
        # Nothing is read through a link: lib64 is only lib again, and another may lead out of the folder.
        if (
            stat.S_ISREG(info.st_mode)
            and info.st_size <= _MAX_SCRIPT_BYTES
            and path.resolve() == inside / name
        ):
            data = path.read_bytes()
            if b"\0" not in data and mention.search(data):
                moved[str(name)] = mention.sub(lambda _: os.fsencode(new_root), data), info.st_mode & 0o777
    return moved
