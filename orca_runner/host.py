"""The invoking user's environment and folders. Nothing else in the package reads `os.environ`."""

import os
import pwd
from collections.abc import Mapping
from pathlib import Path


class Host:
    def __init__(self, env: Mapping[str, str] | None = None) -> None:
        # An empty variable counts as unset, as it does for the agents.
        self.env = {name: value for name, value in (os.environ if env is None else env).items() if value}
        self.home = Path(self.env.get("HOME") or pwd.getpwuid(os.getuid()).pw_dir)

    @property
    def config_dir(self) -> Path:
        """Consent and the vault key."""
        return self._folder("XDG_CONFIG_HOME", ".config")

    @property
    def cache_dir(self) -> Path:
        """What can be rebuilt: working copies, file listings, copies of agents."""
        return self._folder("XDG_CACHE_HOME", ".cache")

    @property
    def state_dir(self) -> Path:
        """What must outlive `git clean`: edits that wait to be applied, and runs in progress."""
        return self._folder("XDG_STATE_HOME", ".local/state")

    def bare_env(self, *prefixes: str) -> dict[str, str]:
        """The variables that say where programs and our folders are, and those that start as given."""
        wanted = ("HOME", "PATH", "XDG_CONFIG_HOME", "XDG_CACHE_HOME", "XDG_STATE_HOME")
        return {
            name: value for name, value in self.env.items() if name in wanted or name.startswith(prefixes)
        }

    def _folder(self, variable: str, default: str) -> Path:
        base = Path(self.env.get(variable, ""))
        return (base if base.is_absolute() else self.home / default) / "orca"
