"""Scrubbing what checks have printed about a run, which compares and their journals keep outside it."""

import fcntl
import json
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from orca_runner.errors import UsageError
from orca_runner.files import write_atomic
from orca_runner.runs.caller import Caller
from orca_runner.runs.journal import journals_dir, records
from orca_runner.sharing.eraser import Eraser

# The rest is ids, figures and verdicts, which must stay readable.
_FREE_TEXT = frozenset(("verify", "verify_output", "command", "error", "edited_tests", "message", "output"))


class Checks:
    """The files that name a run."""

    def __init__(self, compares: dict[Path, Any], journals: dict[Path, list[tuple[str, Any]]]) -> None:
        self._compares, self._journals = compares, journals
        self._new: dict[Path, bytes] = {}

    def erase(self, eraser: Eraser) -> int:
        """In how many places. Nothing is written until `save`."""
        before = eraser.erased
        for path, document in self._compares.items():
            if (new := _erased(document, eraser)) != document:
                self._new[path] = json.dumps(new, indent=2).encode()
        for path, old in self._journals.items():
            if (noted := [(name, _erased(value, eraser)) for name, value in old]) != old:
                self._new[path] = "\n".join(map(json.dumps, noted)).encode()
        return eraser.erased - before

    def save(self) -> None:
        for path, data in self._new.items():
            write_atomic(path, data)


@contextmanager
def checks_of(caller: Caller, run_id: str) -> Iterator[Checks]:
    compares, journals = {}, {}
    with ExitStack() as stack:
        for path in journals_dir(caller.host).glob("*.jsonl"):
            with suppress(FileNotFoundError):
                if run_id.encode() not in path.read_bytes():
                    continue
                try:
                    fcntl.flock(file := stack.enter_context(path.open("rb")), fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    # It would write the value again at its end.
                    hint = "nothing was changed; scrub it when that has ended"
                    raise UsageError(f"a compare or a test of {run_id} is under way", hint) from None
                journals[path] = list(records(file))
        for path in (caller.root / ".orca/compares").glob("cmp_*.json"):
            with suppress(FileNotFoundError, ValueError):
                if run_id.encode() in (data := path.read_bytes()):
                    compares[path] = json.loads(data)
        yield Checks(compares, journals)


def _erased(value: Any, eraser: Eraser, *, free: bool = False) -> Any:
    if isinstance(value, dict):
        return {key: _erased(item, eraser, free=key in _FREE_TEXT) for key, item in value.items()}
    if isinstance(value, list):
        return [_erased(item, eraser, free=free) for item in value]
    if free and isinstance(value, str):
        return eraser.text(value.encode(errors="surrogatepass")).decode(errors="replace")
    return value
