"""What it takes to make a run folder for one replay out of another run."""

import hashlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from orca_runner.agents import env_file
from orca_runner.agents.masking import Masker
from orca_runner.files import write_atomic
from orca_runner.trace import jsontext
from orca_runner.trace.format import EVENTS, MANIFEST
from orca_runner.trace.reader import Trace


def write_events(trace: Trace, events: Iterable[dict[str, Any]], run_dir: Path) -> None:
    """With the manifest of `trace`, sealed anew if it was sealed."""
    write_atomic(run_dir / EVENTS, log := b"".join(jsontext.dumps(event) + b"\n" for event in events))
    manifest = dict(trace.manifest)
    if "integrity" in manifest:
        manifest["integrity"] = manifest["integrity"] | {"events_sha256": hashlib.sha256(log).hexdigest()}
    write_atomic(run_dir / MANIFEST, jsontext.dumps(manifest))


def unrouted_env(_path: str, data: bytes) -> bytes:
    """A `.env` file with placeholders that stand for nothing, as a replay holds no key."""
    return env_file.mask_env(data, Masker(), "unrouted", env_file.read_env(data, {}))
