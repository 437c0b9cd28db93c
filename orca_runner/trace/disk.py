"""The two ways in which a run's files are touched: wary reads, and appends that land whole."""

import errno
import os
import stat
from collections.abc import Iterator
from io import BufferedReader
from pathlib import Path
from typing import Any

from orca_runner.errors import TraceError
from orca_runner.trace import jsontext
from orca_runner.trace.format import MAX_READ_BYTES, RECOPY


def open_file(path: Path) -> BufferedReader | None:
    """None if there is no such file. A stranger's run may hold a link or a pipe in its place."""
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    except FileNotFoundError, NotADirectoryError:
        return None
    except OSError as error:
        if error.errno == errno.ELOOP:
            raise TraceError(f"{path} is a symbolic link", RECOPY) from error
        raise TraceError(f"cannot read {path}: {error.strerror}", "check who owns the run folder") from error
    if not stat.S_ISREG(os.fstat(descriptor).st_mode):
        os.close(descriptor)
        raise TraceError(f"{path} is not a regular file", RECOPY)
    return open(descriptor, "rb")


def read_file(path: Path) -> bytes | None:
    if (file := open_file(path)) is None:
        return None
    with file:
        if os.fstat(file.fileno()).st_size > MAX_READ_BYTES:
            raise TraceError(f"{path} is over the limit of {MAX_READ_BYTES >> 20} MiB", RECOPY)
        return file.read()


def read_json(path: Path) -> Any:
    """None if there is no such file."""
    if (data := read_file(path)) is None:
        return None
    try:
        return jsontext.loads(data)
    except jsontext.OverLimit as error:
        raise TraceError(f"{path} is past a limit: {error}", RECOPY) from error
    except ValueError as error:
        raise TraceError(f"{path} is not JSON: {error}", RECOPY) from error


def read_records(path: Path) -> Iterator[dict[str, Any]]:
    """The objects of a JSON Lines file, without the lines that are torn or damaged."""
    for line in (read_file(path) or b"").split(b"\n"):
        try:
            record = jsontext.loads(line)
        except ValueError:
            continue
        if isinstance(record, dict):
            yield record


def append(path: Path, data: bytes, *, create: bool = True) -> None:
    """Add `data` to the file. If the disk fills up, nothing is added."""
    descriptor = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT * create | os.O_NOFOLLOW, 0o600)
    written = 0
    try:
        while written < len(data):
            written += os.write(descriptor, data[written:])
    except BaseException:
        os.ftruncate(descriptor, os.fstat(descriptor).st_size - written)
        raise
    finally:
        os.close(descriptor)


def append_records(path: Path, records: list[dict[str, Any]]) -> None:
    """Write `records` as JSON Lines, and empty the list."""
    if records:
        append(path, b"".join(jsontext.dumps(record) + b"\n" for record in records))
        records.clear()


def drop_torn_line(path: Path) -> None:
    if (data := read_file(path)) is not None:
        os.truncate(path, data.rfind(b"\n") + 1)
