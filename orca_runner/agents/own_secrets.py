"""The user's own secrets, for the commands that must know them though they start no recording."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from orca_runner.agents import env_file
from orca_runner.agents.documents import MAX_SETTINGS_BYTES
from orca_runner.agents.masking import Masker
from orca_runner.agents.route import PROXY_URL
from orca_runner.agents.variables import KEYS, PLACEHOLDER, ROUTING, placeholder, swapped
from orca_runner.errors import UsageError
from orca_runner.host import Host
from orca_runner.trace.reader import Trace
from orca_runner.trace.redactor import SHORTEST

_SAMPLES = (".example", ".sample", ".template", ".dist")


def own_secrets(root: Path, host: Host, run_dirs: Iterable[Path]) -> set[str]:
    """What the variables and the project's `.env` files hold now, and what `--env` gave these runs."""
    masker = Masker()
    for name, value in host.env.items():
        masker.notice(name, value)
    for recipe in (Trace.open(run_dir).side_file("sandbox.json") for run_dir in run_dirs):
        match recipe:
            case {"secret_env": list(names)}:
                for name in host.env.keys() & set(map(str, names)):
                    masker.holds_secret(name, host.env[name])
    return masker.secrets | in_env_files(root.glob(".env*"), host)


def in_env_files(paths: Iterable[Path], host: Host) -> set[str]:
    masker = Masker()
    for path in paths:
        usable = path.name.startswith(".env") and path.suffix not in _SAMPLES and os.access(path, os.R_OK)
        if usable and path.is_file() and path.stat().st_size <= MAX_SETTINGS_BYTES:
            for name, value in env_file.read_env(path.read_bytes(), host.env).items():
                masker.notice(name, value)
    return masker.secrets


class Passed(NamedTuple):
    # No model's key is in it.
    env: dict[str, str]
    # The names whose values may not be stored, and the secrets in those.
    private: set[str]
    secrets: set[str]


def passed_again(given: Mapping[str, str], recorded: Mapping[str, str], host: Host) -> Passed:
    """`--env` for a recorded sandbox, by the rules of a recording."""
    masker, env, private = Masker(), {}, set()
    reals = {name: host.env.get(name, "").strip() for name in KEYS}
    keys = {real: placeholder(name, "environment") for name, real in reals.items() if len(real) >= SHORTEST}
    for name, value in given.items():
        if name in ROUTING or recorded.get(name, "").startswith((f"{PLACEHOLDER}.", PROXY_URL)):
            if value != host.env.get(name):
                raise UsageError(
                    f"--env cannot change {name} for a recorded agent: orca uses it outside the sandbox",
                    f"set {name} in your own environment",
                )
            continue
        value = swapped(keys, value)
        if masker.holds_secret(name, value):
            private.add(name)
        env[name] = value
    return Passed(env, private, masker.secrets)
