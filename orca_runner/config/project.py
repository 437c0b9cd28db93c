"""Reads `orca.toml`, and says what in it would widen the sandbox."""

import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, get_args

from orca_runner.agents.documents import parse_toml, read_settings_file, too_deep
from orca_runner.agents.route import Provider
from orca_runner.config.consent import public_url
from orca_runner.errors import UsageError
from orca_runner.text import printable

FILE_NAME = "orca.toml"


@dataclass(frozen=True)
class ProjectConfig:
    """Defaults for the flags of the same names. None or empty where the file says nothing."""

    runtime: str | None = None
    image: str | None = None
    setup: str | None = None
    setup_allow: tuple[str, ...] = ()
    env: tuple[str, ...] = ()
    mount: tuple[str, ...] = ()
    expose: tuple[str, ...] = ()
    track: tuple[str, ...] = ()
    allow: tuple[str, ...] = ()
    tunnel: tuple[str, ...] = ()
    egress: str | None = None
    tls_intercept: bool | None = None
    tls_hosts: tuple[str, ...] = ()
    history: int | None = None
    # In seconds.
    timeout: float | None = None
    upstream: Mapping[Provider, str] = field(default_factory=dict)
    path: Path = Path(FILE_NAME)
    content: bytes = field(default=b"", repr=False)

    @property
    def wishes(self) -> tuple[str, ...]:
        """What needs the user's consent, each as the end of "orca.toml asks to ..."."""
        return (
            *(
                f"send {provider} requests, with your key, to {public_url(url)}"
                for provider, url in self.upstream.items()
            ),
            *self.network_wishes,
            *(f"mount {mount} in the sandbox" for mount in self.mount),
            *(f"set {entry}" if "=" in entry else f"give the agent your {entry}" for entry in self.env),
            *(f"show the agent the real {path}" for path in self.expose),
            *(f"show the agent, and record, {path} even if it is ignored" for path in self.track),
            *([f"run `{self.setup}` in a sandbox"] if self.setup else []),
            *(f"let the setup command reach {hosts}" for hosts in self.setup_allow),
            *([f"run in the image {self.image}"] if self.image else []),
        )

    @property
    def network_wishes(self) -> tuple[str, ...]:
        return (
            *(f"let the agent reach {hosts}" for hosts in self.allow),
            *(f"let the agent reach {hosts}, unrecorded" for hosts in self.tunnel),
            *(f"let the agent call models at {hosts.removeprefix('+')}" for hosts in self.tls_hosts),
            *(["let the agent call models at every known vendor"] if self.tls_intercept else []),
            *(["leave the agent's HTTPS unrecorded"] if self.tls_intercept is False else []),
            *(["let the agent reach any public host"] if self.egress == "open" else []),
        )


def _is_text(value: object) -> bool:
    return isinstance(value, str) and bool(value.strip()) and "\0" not in value


def _is_list(value: object) -> bool:
    return isinstance(value, list) and all(map(_is_text, value))


# A key's test, what passes it, and an example.
_Rule = tuple[Callable[[Any], bool], str, str]
_KEYS: dict[str, _Rule] = {
    "runtime": (lambda value: value in ("docker", "bubblewrap"), '"docker" or "bubblewrap"', '"docker"'),
    "image": (_is_text, "an image's name or file", '"python:3.12"'),
    "setup": (_is_text, "a shell command", '"npm ci"'),
    "setup_allow": (_is_list, "a list of strings", '["npm"]'),
    "env": (_is_list, "a list of strings", '["CI", "NODE_ENV=test"]'),
    "mount": (_is_list, "a list of strings", '["/srv/data"]'),
    "expose": (_is_list, "a list of strings", '[".env.test"]'),
    "track": (_is_list, "a list of strings", '["build/"]'),
    "allow": (_is_list, "a list of strings", '["pypi", "*.example.com"]'),
    "tunnel": (_is_list, "a list of strings", '["pinned.example.com"]'),
    "egress": (lambda value: value in ("allowlist", "open"), '"allowlist" or "open"', '"open"'),
    "tls_intercept": (lambda value: type(value) is bool, "true or false", "false"),
    "tls_hosts": (_is_list, "a list of strings", '["+llm.example.com"]'),
    "history": (lambda value: type(value) is int and value >= 0, "a whole number of commits", "50"),
    "timeout": (
        lambda value: type(value) in (int, float) and 0 < value < math.inf,
        "a positive number of seconds",
        "600",
    ),
    "upstream": (lambda value: isinstance(value, dict), "a table", '{ openai = "https://gateway.example" }'),
}
_UPSTREAM_KEYS: dict[str, _Rule] = dict.fromkeys(
    get_args(Provider),
    (
        lambda value: _is_text(value) and value.lower().startswith(("http://", "https://")),
        "an http or https URL",
        '"https://gateway.example"',
    ),
)


def load_project(root: Path) -> ProjectConfig:
    """The project's defaults. Raises UsageError for a file that cannot be followed to the letter."""
    path = root / FILE_NAME
    if (content := read_settings_file(path)) is None:
        return ProjectConfig(path=path)
    try:
        table = parse_toml(content.decode("utf-8-sig"))
    except RecursionError:
        raise too_deep(path) from None
    except UnicodeDecodeError as error:
        raise UsageError(f"{path} is not UTF-8 text", hint="save it as UTF-8") from error
    except ValueError as error:
        raise UsageError(f"{path} is not valid TOML: {error}", hint="correct the file") from error
    _check(path, table, _KEYS)
    _check(path, table.get("upstream", {}), _UPSTREAM_KEYS, "upstream.")
    values: dict[str, Any] = {
        key: tuple(value) if isinstance(value, list) else value for key, value in table.items()
    }
    return ProjectConfig(**values, path=path, content=content)


def _check(path: Path, table: Mapping[str, object], rules: Mapping[str, _Rule], prefix: str = "") -> None:
    for key, value in table.items():
        if key not in rules:
            raise UsageError(f"{path} has an unknown key `{prefix}{printable(key)}`", _advice(key, rules))
        accepts, expected, example = rules[key]
        if not accepts(value):
            raise UsageError(f"{path}: `{prefix}{key}` must be {expected}", f"for example, {key} = {example}")


def _advice(key: str, known: Collection[str]) -> str:
    from difflib import get_close_matches

    if key in _KEYS:
        return f"move `{key}` above the [upstream] line"
    if near := get_close_matches(key.lower(), known, n=1):
        return f"did you mean `{near[0]}`?"
    return f"the keys are {', '.join(known)}"
