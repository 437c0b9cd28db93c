"""Codex's launch: its providers, its key, and no sandbox of its own inside ours."""

import json
import re
import tomllib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import PurePath
from typing import Any

from orca_runner.agents import documents
from orca_runner.agents.adapter import Adapter, Server, ServerTable, Settings, SettingsFile
from orca_runner.agents.arguments import option_value, own_arguments
from orca_runner.agents.context import Context
from orca_runner.agents.documents import load_json, table
from orca_runner.agents.route import Login
from orca_runner.agents.settings_files import Loaded, SettingsFiles
from orca_runner.agents.tokens import CHATGPT_API, CODEX, codex_stand_in, read_token
from orca_runner.agents.variables import PROXY_BASES, Source, placeholder, winner
from orca_runner.errors import UsageError

_OPEN = "danger-full-access"
_PROVIDERS = ServerTable(
    "model_providers.*", "base_url", "experimental_bearer_token", "env_key", "http_headers"
)
_CONFIG = SettingsFile("~/.codex/config.toml", (_PROVIDERS,))
_FORCED = {
    # Its sandbox cannot start inside ours, and Codex would exit 0 with nothing done.
    "sandbox_mode": _OPEN,
    "cli_auth_credentials_store": "file",
    "check_for_update_on_startup": False,
}
# Options that also turn its sandbox on, and the rest of what they do.
_WITHOUT_SANDBOX = {
    "--approve-for-me": ("-c", 'approvals_reviewer="auto_review"'),
    "--full-auto": ("-c", 'approval_policy="on-request"'),
}
_KEY_VARIABLES = ("CODEX_API_KEY", "OPENAI_API_KEY")


def read_settings(adapter: Adapter, context: Context, args: Sequence[str]) -> Settings:
    """Raises UsageError for settings that cannot be read, and for a provider that cannot be signed for."""
    files = SettingsFiles(adapter, context)
    own = _split_options(own_arguments(args))
    overrides = {
        position: (steps := _override(arg)[0], files.add(_CONFIG, _nested(steps, _override(arg)[1])))
        for position, arg in reversed(list(enumerate(own)))
        if position and own[position - 1] in ("-c", "--config") and "=" in arg
    }
    profile = option_value(own, "--profile") or option_value(own, "-p")
    if profile and re.fullmatch(r"[\w-]+", profile):
        files.load([replace(_CONFIG, path=f"~/.codex/{profile}.config.toml")])
    files.load([replace(_CONFIG, forced=_FORCED), SettingsFile("~/.codex/.env")])
    selected, base_url = str(files.setting("model_provider") or "openai"), files.setting("openai_base_url")
    _refuse_unsigned(files, selected, own)
    # Codex takes no provider from a project's file.
    files.load([SettingsFile(".codex/config.toml", forced={"sandbox_mode": _OPEN})])
    if selected != "openai":
        context.servers.add(Server(selected, provider="openai"))
    files.mask()

    auth, logins, login = _login(context, files)
    if login and base_url:
        login = replace(login, api_root=None)
    if auth:
        context.home.write(PurePath(".codex/auth.json"), json.dumps(auth).encode(), 0o600)
    for file in files.loaded:
        _finish(context, files, file, logins)
    for position, (steps, file) in overrides.items():
        kept = steps[0] in file.shown
        own[position] = (
            f"{'.'.join(steps)}={_inline(_at(file.shown, steps))}" if kept else f'sandbox_mode="{_OPEN}"'
        )
    for position, arg in enumerate(own[:-1]):
        if arg in ("-s", "--sandbox") and context.boxed:
            own[position + 1] = _OPEN
    if context.boxed:
        own = [word for arg in own for word in _WITHOUT_SANDBOX.get(arg, (arg,))]
    if "--ignore-user-config" in own:
        forced = context.forcing({"openai_base_url": PROXY_BASES["openai"], "sandbox_mode": _OPEN})
        own = [*(word for name, value in forced.items() for word in ("-c", f'{name}="{value}"')), *own]
    settings = files.write([*own, *args[len(own_arguments(args)) :]])
    configured = [Source("codex-config", {"OPENAI_BASE_URL": str(base_url)})] if base_url else []
    return replace(settings, sources=[*configured, *settings.sources], logins={"openai": logins}, login=login)


def _refuse_unsigned(files: SettingsFiles, selected: str, args: Sequence[str]) -> None:
    if "bedrock" in selected and files.setting(f"model_providers.{selected}.base_url") is None:
        raise UsageError(
            "Amazon Bedrock is not supported: orca cannot sign its requests outside the sandbox",
            hint="choose another model_provider, as with `-c model_provider=openai`",
        )
    if "--oss" in args or selected in ("ollama", "lmstudio"):
        raise UsageError(
            "Codex's built-in local providers look for their server inside the sandbox",
            hint="describe the server under [model_providers.NAME] in config.toml, with its base_url",
        )


def _login(context: Context, files: SettingsFiles) -> tuple[dict[str, Any], dict[str, str], Login | None]:
    """A stand-in for `auth.json`, the real values of its placeholders, and the subscription if it is one."""
    stored = load_json(path := files.on_host(".codex/auth.json"))[0]
    context.masker.json(stored)
    keyed = stored.get("auth_mode", "apikey" if stored.get("OPENAI_API_KEY") else None) == "apikey"
    if (token := read_token(CODEX, stored)) and not (keyed or winner(files.sources, "CODEX_API_KEY")):
        for secret in (token.access, token.refresh):
            context.masker.remember(secret, certain=True)
        return *codex_stand_in(stored), token.login(CODEX, path, CHATGPT_API)
    # Only `codex exec` reads a key from the environment, so the file has it for the others.
    from_variables = (
        source.values[name] for name in _KEY_VARIABLES if (source := winner(files.sources, name))
    )
    key = str(stored.get("OPENAI_API_KEY") or next(filter(str.strip, from_variables), "")).strip()
    if not key:
        return {}, {}, None
    context.masker.remember(key, certain=True)
    shown = placeholder("OPENAI_API_KEY", "login")
    return {"auth_mode": "apikey", "OPENAI_API_KEY": shown}, {shown: key}, None


def _finish(context: Context, files: SettingsFiles, file: Loaded, logins: dict[str, str]) -> None:
    """What the table of providers cannot say."""
    shown = file.shown
    if "openai_base_url" in shown or file.inside == PurePath(".codex/config.toml"):
        shown["openai_base_url"] = PROXY_BASES["openai"]
    if "sandbox_mode" in shown and context.boxed:
        shown["sandbox_mode"] = _OPEN
    if context.boxed:
        shown.pop("default_permissions", None)
    if "projects" in shown and file.inside:
        near = map(str, (context.cwd, *context.cwd.parents))
        shown["projects"] = {path: entry for path in near if (entry := table(shown["projects"]).get(path))}
    for name, provider in table(file.real.get("model_providers")).items() if file.spec.servers else ():
        endpoint = context.servers.endpoints[name]
        if table(provider).get("requires_openai_auth"):
            endpoint.swaps |= logins
            context.servers.take_variable(endpoint, "CODEX_API_KEY", files.sources)
        for steps, variable in documents.find(provider, "env_http_headers.*"):
            files.take_variable(str(variable), file, endpoint)
            documents.put(shown, ("model_providers", name, *steps), variable)
        if table(provider).get("auth"):
            hint = "orca runs no command for a token; give the provider an env_key"
            context.reporter.log("warn", "helper.ignored", provider=name, hint=hint)


def _split_options(args: Sequence[str]) -> list[str]:
    """The options that are rewritten, each apart from its value."""
    parts = (re.fullmatch(r"(-[cs])=?(\S.*)|(--config|--sandbox)=(.*)", arg, re.DOTALL) for arg in args)
    return [
        word
        for arg, found in zip(args, parts, strict=True)
        for word in ([group for group in found.groups() if group is not None] if found else [arg])
    ]


def _override(text: str) -> tuple[tuple[str, ...], object]:
    name, _, value = (part.strip() for part in text.partition("="))
    try:
        return tuple(name.split(".")), tomllib.loads(f"value = {value}")["value"]
    except ValueError:
        return tuple(name.split(".")), value.strip("\"'")


def _nested(steps: tuple[str, ...], value: object) -> documents.Document:
    document: documents.Document = {}
    documents.put(document, steps, value)
    return document


def _at(document: Any, steps: tuple[str, ...]) -> object:
    return _at(document[steps[0]], steps[1:]) if steps else document


def _inline(value: object) -> str:
    """TOML on one line."""
    if isinstance(value, dict):
        return "{" + ",".join(f"{_inline(key)}={_inline(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(_inline, value)) + "]"
    return json.dumps(value, ensure_ascii=False, default=str)
