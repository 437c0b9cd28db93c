"""What an adapter is: a record, and where an agent needs it one function that reads the agent's settings."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from orca_runner.agents.route import Login, Provider
from orca_runner.agents.variables import Source

if TYPE_CHECKING:
    from orca_runner.agents.context import Context


@dataclass(frozen=True)
class Settings:
    """What an agent's own files add to a run."""

    args: Sequence[str]
    # Every place that the agent takes variables from, strongest first. The environment is among them.
    sources: Sequence[Source]
    # Placeholder to real value for logins that are not variables, by provider.
    logins: Mapping[Provider, Mapping[str, str]] = field(default_factory=dict, repr=False)
    env: Mapping[str, str] = field(default_factory=dict)
    track: Sequence[str] = ()
    # The subscription whose token is among the `logins`.
    login: Login | None = None


@dataclass(frozen=True)
class Server:
    """A model server that the agent knows under a name or variables of its own."""

    name: str
    # Where it is unless the user says otherwise. Without one, it is wherever `provider` is.
    url: str | None = None
    # Whose `--upstream-*` flag redirects it.
    provider: Provider | None = None
    url_variables: tuple[str, ...] = ()
    key_variables: tuple[str, ...] = ()
    # What the agent needs after the proxy's address, where that is not what the provider's own clients need.
    path: str | None = None


@dataclass(frozen=True)
class ServerTable:
    """Where a settings file describes model servers, and the names of their fields. Paths are dotted."""

    # A `*` stands for each entry, and names the server.
    at: str
    url: str
    key: str = ""
    # Holds the name of a variable with the key.
    key_variable: str = ""
    headers: str = ""
    # The `Server` that it sets up, where `at` has no `*`.
    name: str = ""


@dataclass(frozen=True)
class SettingsFile:
    """JSON with or without comments, TOML, YAML or a `.env`, by its name. The agent sees it masked."""

    # From `~/`, or else from the working folder and the project's root.
    path: str
    servers: tuple[ServerTable, ...] = ()
    # Dotted path to the variable that this field stands for.
    variables: Mapping[str, str] = field(default_factory=dict)
    # The dotted path of a table of variables. Empty for the whole file.
    env: str | None = None
    # Dotted path to the value that it has in the sandbox. Such a file under `~/` is made if need be.
    forced: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Adapter:
    id: str
    aliases: tuple[str, ...] = ()
    # None where the user gives the command.
    program: str | None = None
    # The npm or PyPI package that `program` comes in.
    package: str | None = None
    providers: tuple[Provider, ...] = ("anthropic", "openai", "gemini")
    sets_base_urls: bool = True
    # As in `ORCA_BASE_URL_VARS`.
    base_url_variables: tuple[str, ...] = ()
    servers: tuple[Server, ...] = ()
    # Its options that give a key or an address, each with the variable that it stands for.
    options: Mapping[str, str] = field(default_factory=dict)
    # Strongest first. The environment is stronger than all of them.
    files: tuple[SettingsFile, ...] = ()
    # Instructions, skills and the like, which are copied from HOME.
    home: tuple[str, ...] = ()
    # A folder under HOME, and the variable in which the user may name another in its place.
    moved_by: Mapping[str, str] = field(default_factory=dict)
    # Glob patterns for what goes into snapshots even where it is ignored.
    track: tuple[str, ...] = ()
    # Always set, unless `--env` says otherwise.
    env: Mapping[str, str] = field(default_factory=dict)
    # Glob patterns for the host variables that it gets, where their values are not secret.
    passes: tuple[str, ...] = ()
    # Switches that select a provider whose requests we cannot sign, and that provider's name.
    refuses: Mapping[str, str] = field(default_factory=dict)
    # Patterns for the hosts whose model routes it may call by their own names.
    model_hosts: tuple[str, ...] = ()
    # Hosts that it tries for telemetry and updates.
    quiet_hosts: tuple[str, ...] = ()
    # Host files outside HOME that it reads.
    system_paths: tuple[str, ...] = ()
    # Whether replay needs a copy of the program, because it updates itself.
    pinned: bool = False
    # Whether its commands wait for it, as it joins stdout and stderr as they come, or drops late output.
    paced: bool = False
    # For what the fields above cannot say. It takes the place of `settings_files.read_settings`.
    read_settings: Callable[[Adapter, Context, Sequence[str]], Settings] | None = None
