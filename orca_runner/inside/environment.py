"""Starting a program as if no Python had come between."""

import _signal  # type: ignore[import-not-found]
import os


def become(argv: list[str], python_path: str = "", defaults: dict[str, str] | None = None) -> None:
    """`python_path` goes first in PYTHONPATH. Returns only by raising `OSError`."""
    # Python adds LC_CTYPE to its environment, and ignores two signals.
    with open("/proc/self/environ", "rb") as file:
        entries = [entry.partition(b"=") for entry in file.read().split(b"\0")]
    for number in (_signal.SIGPIPE, _signal.SIGXFSZ):
        _signal.signal(number, _signal.SIG_DFL)
    env = {name.encode(): value.encode() for name, value in (defaults or {}).items()}
    env |= {name: value for name, _, value in entries if name}
    if python_path:
        env[b"PYTHONPATH"] = b":".join(filter(None, (python_path.encode(), env.get(b"PYTHONPATH"))))
    os.execvpe(argv[0], argv, env)
