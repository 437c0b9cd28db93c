"""Turns an adapter and the user's machine into a launch: what the agent gets, and what stays outside."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from pathlib import Path, PurePath

from orca_runner.agents import env_file
from orca_runner.agents.adapter import Adapter, Settings
from orca_runner.agents.context import Context
from orca_runner.agents.documents import read_settings_file
from orca_runner.agents.gateway import through_gateway
from orca_runner.agents.home import Home, git_identity
from orca_runner.agents.libraries import NO_UPDATE_CHECKS
from orca_runner.agents.masking import Masker
from orca_runner.agents.mcp import McpServers
from orca_runner.agents.mcp_flag import with_config
from orca_runner.agents.route import PROXY_URL, Provider, Route
from orca_runner.agents.servers import BASE_URL_VARS, Servers
from orca_runner.agents.settings_files import read_settings
from orca_runner.agents.upstream import Consent, Router, wishes_of
from orca_runner.agents.variables import BASE_URLS, CREDENTIALS, PROXY_BASES, ROUTING, Source, swapped, winner
from orca_runner.errors import UsageError
from orca_runner.host import Host
from orca_runner.reporter import Reporter

_PASSES = (
    *("LANG", "LANGUAGE", "LC_*", "TZ"),
    *("TERM", "COLORTERM", "COLORFGBG", "NO_COLOR", "FORCE_COLOR"),
    *("GIT_AUTHOR_NAME", "GIT_AUTHOR_EMAIL", "GIT_COMMITTER_NAME", "GIT_COMMITTER_EMAIL"),
)
_SET_BY_THE_SANDBOX = ("PATH", "HOME", "USER", "PWD", "SHELL", "ORCA_PROXY_URL")


@dataclass(frozen=True)
class Setup:
    argv: tuple[str, ...]
    # Holds no secret, so it is stored and replay uses it again. The sandbox adds PATH, HOME and the like.
    env: dict[str, str]
    # Secret values that the user passed with `--env`: for the agent, never for the run folder.
    private_env: dict[str, str] = field(repr=False)
    # Path under HOME to content and mode.
    home_files: dict[str, tuple[bytes, int]] = field(repr=False)
    # Workspace path to what the agent sees there.
    overrides: dict[str, bytes] = field(repr=False)
    # Glob patterns, from the root, for what goes into snapshots even where it is ignored.
    track: tuple[str, ...]
    # The form that the agent sees of a `.env` file, from its workspace path and its content.
    mask_env: Callable[[str, bytes], bytes]
    routes: tuple[Route, ...]
    router: Router
    mcp: McpServers
    # Values that may never be stored. `mask_env` adds to them.
    secrets: set[str] = field(repr=False)


def prepare(
    adapter: Adapter,
    args: Sequence[str],
    *,
    host: Host,
    root: Path,
    cwd: Path,
    upstreams: Mapping[Provider, str],
    pass_env: Sequence[str],
    consent: Consent,
    reporter: Reporter,
    mcp_config: Path | None = None,
    boxed: bool = True,
    capture_mcp: bool = False,
) -> Setup:
    """Read the host and decide the launch. Nothing is written.

    Raises:
        UsageError: A setting cannot be used, or no command was given where one is needed.
        ConsentError: From `consent`, which is asked about a file that would send a key elsewhere.
    """
    if adapter.program is None and not args:
        raise UsageError(
            f"{adapter.id} needs a command to run", hint=f"orca record {adapter.id} -- python agent.py"
        )
    asked = asked_variables(pass_env, host, reporter)
    masker = Masker()
    environment = Source("environment", host.env | asked)
    for name, value in (*host.env.items(), *asked.items()):
        masker.notice(name, value)
        if name in CREDENTIALS:
            masker.variable(name, value, environment.place)
    mcp = McpServers(masker, reporter, environment.values, asked, capture_mcp)
    context = Context(
        host, root, cwd, reporter, masker, environment, Home(masker, reporter), mcp, Servers(masker)
    )
    context = replace(context, boxed=boxed)
    _read_env_files(context)
    args, mcp_env = with_config(adapter, context, args, mcp_config) if mcp_config else (args, {})
    settings = (adapter.read_settings or read_settings)(adapter, context, args)
    _refuse_unsigned_providers(adapter, settings.sources)
    servers = context.servers
    servers.add_named(
        [*adapter.base_url_variables, environment.values.get(BASE_URL_VARS, "")], settings.sources
    )
    if masker.stand_ins:
        for source in context.env_files:
            _mask_env_file(context, source)
    for path, (source, wishes) in servers.wishes.items():
        consent(path, source.content, list(dict.fromkeys([*wishes, *wishes_of(source)])))

    router = Router(context, settings.sources, consent)
    routes = tuple(
        router.route(
            provider,
            upstreams.get(provider),
            {**servers.logins(provider), **settings.logins.get(provider, {})},
        )
        for provider in adapter.providers
    )
    routes = tuple(router.subscribed(route, settings, route.provider in upstreams) for route in routes)
    others = tuple(
        router.route_of(endpoint, upstreams, routes)
        for endpoint in servers.endpoints.values()
        if endpoint.url and endpoint.in_use
    )
    swaps = [pair for route in (*others, *routes) for pair in route.swaps.items()]
    keys = {real: shown for shown, real in swaps if real in masker.secrets}
    env, private_env = _variables(adapter, context, settings, asked, keys)
    routes, gateway_env = through_gateway(router, routes, list(upstreams), adapter.program is None)
    if identity := git_identity(host, root):
        context.home.write(PurePath(".gitconfig"), identity)
    if adapter.program and boxed and "RIPGREP_CONFIG_PATH" not in asked:
        # Unsorted, a search that is cut short finds other files from run to run.
        context.home.write(PurePath(".ripgreprc"), b"--sort=path\n")
        env["RIPGREP_CONFIG_PATH"] = str(host.home / ".ripgreprc")
    context.home.report()

    def mask_env(path: str, data: bytes) -> bytes:
        place = next((file.place for file in context.env_files if file.path == root / path), "unrouted")
        return env_file.mask_env(data, masker, place, env_file.read_env(data, environment.values))

    return Setup(
        argv=(*filter(None, [adapter.program]), *(swapped(keys, arg) for arg in settings.args)),
        env=env | gateway_env | mcp_env,
        private_env=private_env,
        home_files=context.home.files,
        overrides=context.overrides,
        track=(*adapter.track, *settings.track),
        mask_env=mask_env,
        routes=tuple(router.renewable(route, settings.login) for route in (*routes, *others)),
        router=router,
        mcp=mcp,
        secrets=masker.secrets,
    )


def harness_version(adapter: Adapter, program: Path) -> str | None:
    """The version of the agent installed at `program`, read from its install so that nothing is run."""
    if adapter.package is None:
        return None
    real = program.resolve()
    for part in (real.name, real.parent.name):
        if re.fullmatch(r"\d+\.\d+\.\d+\S*", part):
            return part
    for folder in real.parents[:3]:
        try:
            package = json.loads((folder / "package.json").read_bytes())
            if package["name"].startswith(adapter.package):
                return str(package["version"])
        except OSError, ValueError, KeyError:
            continue
    wheel = adapter.package.replace("-", "_")
    for info in real.parent.parent.glob(f"lib/python*/site-packages/{wheel}-*.dist-info"):
        return info.stem.removeprefix(f"{wheel}-")
    return None


def asked_variables(pass_env: Sequence[str], host: Host, reporter: Reporter) -> dict[str, str]:
    """The values of `--env`."""
    asked = {}
    for entry in pass_env:
        name, equals, value = entry.partition("=")
        if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
            # The entry is not repeated: `--env $TOKEN` is an easy slip.
            raise UsageError("--env takes NAME or NAME=VALUE", hint="a name is letters, digits and _")
        if name in _SET_BY_THE_SANDBOX:
            raise UsageError(f"--env cannot set {name}", hint="the sandbox sets it; leave it out")
        if equals or name in host.env:
            asked[name] = value if equals else host.env[name]
        else:
            reporter.log("warn", "env.unset", name=name, hint=f"export it, or pass --env {name}=VALUE")
    return asked


def _read_env_files(context: Context) -> None:
    for folder in context.folders:
        path = folder / ".env"
        if (content := read_settings_file(path)) is None:
            continue
        values = env_file.read_env(content, context.environment.values)
        source = context.source(
            "dotenv-root" if folder == context.root else "dotenv-cwd", values, path, content
        )
        context.env_files.append(source)
        _mask_env_file(context, source)


def _mask_env_file(context: Context, file: Source) -> None:
    masked = env_file.mask_env(
        file.content, context.masker, file.place, file.values, only_routing=file.tracked
    )
    if file.path and masked != file.content:
        context.override(file.path, masked)


def _refuse_unsigned_providers(adapter: Adapter, sources: Sequence[Source]) -> None:
    for name, provider in adapter.refuses.items():
        source = winner(sources, name)
        if source and source.values[name].lower() in ("1", "true", "yes", "on"):
            raise UsageError(
                f"{provider} is not supported: orca cannot sign its requests outside the sandbox",
                hint=f"unset {name} in {source.path or 'the environment'}, and use an API key or a login",
            )


def _variables(
    adapter: Adapter, context: Context, settings: Settings, asked: Mapping[str, str], keys: Mapping[str, str]
) -> tuple[dict[str, str], dict[str, str]]:
    """The agent's environment: the part that may be stored, and the part that may not."""
    masker, place = context.masker, context.environment.place
    env = {
        name: value
        for name, value in context.host.env.items()
        if any(fnmatchcase(name, pattern) for pattern in (*_PASSES, *adapter.passes))
        and value not in keys
        and not masker.notice(name, value)
    }
    env |= {**NO_UPDATE_CHECKS, **context.forcing(adapter.env), "ORCA_PROXY_URL": PROXY_URL}
    private: dict[str, str] = {}
    for name, value in asked.items():
        env.pop(name, None)
        if name in ROUTING:
            if (shown := masker.variable(name, value, place)) is not None:
                env[name] = shown
            continue
        keyless = swapped(keys, value)
        harmless = (name, place) not in masker.stand_ins and not masker.holds_secret(name, keyless)
        (env if harmless or keyless in keys.values() else private)[name] = keyless
    # An agent that does not load the `.env` itself still finds the key that the user keeps there.
    for source in reversed(settings.sources):
        if source is context.environment or source in context.env_files:
            for name, provider in CREDENTIALS.items():
                if provider in adapter.providers and source.values.get(name, "").strip():
                    env[name] = masker.variable(name, source.values[name], source.place) or ""
    if adapter.sets_base_urls:
        env |= {name: PROXY_BASES[owner] for name, owner in BASE_URLS.items() if owner in adapter.providers}
    routed = context.servers.env
    return env | routed | dict(settings.env), {name: private[name] for name in private if name not in routed}
