"""How to start another process of this package, with this very Python and these libraries."""

import os
import sys
from pathlib import Path

import orca_runner

PACKAGE = Path(orca_runner.__file__).parent
PYTHON = Path(sys.executable).resolve()


def import_paths() -> list[Path]:
    # The first entry is the caller's script folder, whose files must not shadow ours.
    entries = sys.path if sys.flags.safe_path else sys.path[1:]
    paths = [Path(entry).absolute() for entry in entries if entry]
    return [path for path in dict.fromkeys([*paths, PACKAGE.parent]) if path.exists()]


def module_command(module: str, *args: object) -> list[str]:
    return [str(PYTHON), "-S", "-P", "-m", module, *map(str, args)]


def module_env() -> dict[str, str]:
    return {
        "PYTHONPATH": os.pathsep.join(map(str, import_paths())),
        "PYTHONUTF8": "1",
        # Each route brings its own roots. Left alone, aiohttp and pygit2 load the system's on import,
        # which is slow, and fails in a container that has none.
        "SSL_CERT_FILE": os.devnull,
        "SSL_CERT_DIR": str(PACKAGE),
        # Each request is a little larger than the last, so glibc would take fresh pages for every copy of it.
        "MALLOC_MMAP_THRESHOLD_": str(4 << 20),
        "MALLOC_TRIM_THRESHOLD_": str(8 << 20),
        "MALLOC_ARENA_MAX": "1",
    }
