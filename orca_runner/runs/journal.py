"""What a compare or a test has finished so far, kept so that the same command can go on after a kill."""

import fcntl
import hashlib
import json
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import IO, Any

from msgspec import ValidationError

from orca_runner.files import private_dir
from orca_runner.host import Host
from orca_runner.plain import from_plain, to_plain
from orca_runner.runs.caller import Caller
from orca_runner.version import __version__

_KEPT_S = 30 * 24 * 3600
_FINISHED = "finished"


def journals_dir(host: Host) -> Path:
    return host.state_dir / "journals"


def records(file: IO[bytes]) -> Iterator[tuple[str, Any]]:
    for line in file:
        # A kill can tear a line.
        with suppress(ValueError, TypeError):
            name, value = json.loads(line)
            yield str(name), value


class Journal:
    """Values by name, of which the last one counts. Any thread may note one."""

    def __init__(self, file: IO[bytes], resume: bool | None) -> None:
        self._file, self._lock = file, threading.Lock()
        file.seek(0)
        self._noted = dict(records(file))
        # Whether the command that wrote it had come to its end.
        self.was_finished = bool(self._noted.get(_FINISHED))
        if resume is False or (resume is None and self.was_finished):
            self._noted.clear()
            file.truncate(0)
        self.note(_FINISHED, False)

    def get[T](self, name: str, kind: type[T]) -> T | None:
        with suppress(KeyError, ValidationError):
            return from_plain(self._noted[name], kind)
        return None

    def note(self, name: str, value: object) -> None:
        with self._lock:
            self._noted[name] = to_plain(value)
            self._file.write(b"\n" + json.dumps([name, self._noted[name]]).encode())
            self._file.flush()


@contextmanager
def journal(caller: Caller, terms: object, resume: bool | None) -> Iterator[Journal]:
    """The one for these `terms`, which are all that the results depend on.

    It starts empty unless `resume` is true, or is None and the last such command was cut short.
    """
    folder = private_dir(journals_dir(caller.host))
    _drop_old(folder)
    key = hashlib.sha256(json.dumps(to_plain([__version__, caller.root, terms])).encode()).hexdigest()[:32]
    with ExitStack() as stack:
        # The same command may be running beside us, and is not to be resumed.
        for number in count():
            file = stack.enter_context((folder / f"{key}-{number}.jsonl").open("a+b"))
            with suppress(BlockingIOError):
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
        opened = Journal(file, resume)
        yield opened
        opened.note(_FINISHED, not caller.interrupts.fired)


def _drop_old(folder: Path) -> None:
    for path in folder.iterdir():
        with suppress(FileNotFoundError):
            if time.time() - path.stat().st_mtime > _KEPT_S:
                path.unlink()
