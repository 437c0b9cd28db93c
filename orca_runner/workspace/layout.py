"""The side file that holds what a tree cannot: modes, mtimes, empty folders and each private `.git`."""

import errno
from pathlib import Path

import msgspec

from orca_runner.errors import TraceError
from orca_runner.files import private_dir, write_atomic
from orca_runner.host import Host
from orca_runner.workspace.listing import Folder
from orca_runner.workspace.nofollow import open_root, read_file
from orca_runner.workspace.root import project_key

LAYOUT_FILE = "workspace.msgpack"
VERSION = 1
_MAX_BYTES = 1 << 30


class Repository(msgspec.Struct):
    # Its work tree: empty for the workspace itself.
    path: bytes
    # The content of its `.git`, by path.
    files: dict[bytes, bytes]
    # Of those files. Git compares the index's with those of the entries in it.
    mtime_ns: int
    # The commits that the run's history holds, in hex.
    commits: list[bytes]


class Layout(msgspec.Struct):
    version: int
    top: Folder
    # Ignore rules from outside the tree.
    excludes: bytes
    repositories: list[Repository]

    @classmethod
    def of(cls, top: Folder) -> Layout:
        """For a run that has only its first tree, as another recorder's has."""
        return cls(VERSION, top, b"node_modules/\n", [])


class Leased(msgspec.Struct):
    """What a working copy held when it was handed out: its listing file."""

    top: Folder
    owner: tuple[int, int] | None
    excludes: bytes
    # By work tree, the commits that are not the agent's.
    commits: dict[bytes, list[bytes]]


class _Versioned(msgspec.Struct):
    version: int


def write(path: Path, value: msgspec.Struct, *, sync: bool = False) -> None:
    write_atomic(path, msgspec.msgpack.encode(value), sync=sync)


def read_versioned[T](path: Path, kind: type[T]) -> T | None:
    """A file that cannot be made again. None if it is not there."""
    try:
        with open_root(path.parent) as fd:
            data = read_file(fd, path.name.encode(), _MAX_BYTES)
        if msgspec.msgpack.decode(data, type=_Versioned).version > VERSION:
            raise TraceError(f"{path} was written by a newer orca", "upgrade orca-runner")
        return msgspec.msgpack.decode(data, type=kind)
    except (OSError, msgspec.DecodeError, RecursionError) as error:
        if isinstance(error, OSError) and error.errno == errno.ENOENT:
            return None
        raise TraceError(f"{path} is damaged: {error}", "restore it from a copy, or delete it") from error


def read_cached[T](path: Path, kind: type[T]) -> T | None:
    """A file that only saves time. None if it is missing or of no use."""
    try:
        return msgspec.msgpack.decode(path.read_bytes(), type=kind)
    except FileNotFoundError, msgspec.DecodeError:
        return None


def project_cache(host: Host, root: Path) -> Path:
    return private_dir(host.cache_dir / "workspaces" / project_key(root))
