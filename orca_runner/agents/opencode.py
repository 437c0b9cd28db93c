"""The launch of opencode, and of Kilo, which is built on it: every provider in use is aimed at the proxy."""

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import PurePath
from urllib.parse import urlsplit

from orca_runner.agents import documents
from orca_runner.agents.adapter import Adapter, Server, ServerTable, Settings, SettingsFile
from orca_runner.agents.arguments import option_value
from orca_runner.agents.context import Context
from orca_runner.agents.documents import Document, load_json, table
from orca_runner.agents.servers import Endpoint
from orca_runner.agents.settings_files import SettingsFiles
from orca_runner.errors import UsageError

_CONFIG = SettingsFile("", (ServerTable("provider.*.options", "baseURL", "apiKey", headers="headers"),))
_MAX_CATALOGUE_BYTES = 64 << 20
_UNSIGNED = {
    "amazon-bedrock": "Amazon Bedrock",
    "google-vertex": "Google Vertex AI",
    "google-vertex-anthropic": "Google Vertex AI",
    "github-copilot": "GitHub Copilot",
}


def read_settings(adapter: Adapter, context: Context, args: Sequence[str]) -> Settings:
    """Raises UsageError for settings that cannot be read, and for a provider that cannot be signed for."""
    name, given = adapter.id, context.environment.values
    inline_variable, file_variable = f"{name.upper()}_CONFIG_CONTENT", f"{name.upper()}_CONFIG"
    files = SettingsFiles(adapter, context)
    inline = files.add(
        _CONFIG, documents.parse(given.get(inline_variable, "").encode(), PurePath(inline_variable))
    )
    names = [f"{stem}.{end}" for stem in dict.fromkeys((name, "opencode")) for end in ("jsonc", "json")]
    files.load([replace(_CONFIG, path=f"{folder}{each}") for folder in (f".{name}/", "") for each in names])
    env = {}
    if custom := given.get(file_variable):
        inside = PurePath(f".config/{name}/custom.json")
        files.load_file(_CONFIG, context.cwd / custom, inside)
        env[file_variable] = str(context.host.home / inside)
    files.load([replace(_CONFIG, path=f"~/.config/{name}/{each}") for each in (*names, "config.json")])

    state = load_json(files.on_host(f".local/state/{name}/model.json"))[0]
    model = option_value(args, "--model") or option_value(args, "-m") or files.setting("model")
    chosen = (
        str(model).partition("/")[0]
        if model
        else documents.get((state.get("recent") or [{}])[0], "providerID")
    )
    if chosen in _UNSIGNED:
        raise UsageError(
            f"{_UNSIGNED[chosen]} is not supported: orca cannot sign its requests outside the sandbox",
            hint="choose another provider's model with --model",
        )
    auth = load_json(files.on_host(f".local/share/{name}/auth.json"))[0]
    catalogue = load_json(files.on_host(f".cache/{name}/models.json"), _MAX_CATALOGUE_BYTES)[0]
    # With no model chosen, it falls back on its maker's own service.
    named = {
        chosen or name,
        *auth,
        *(key for file in files.loaded for key in table(file.real.get("provider"))),
    }
    _declare_listed(adapter, context, files, catalogue, named)
    files.mask()
    shown_auth = _logins(context, auth, chosen)

    shown_catalogue = {}
    for provider, endpoint in list(context.servers.endpoints.items()):
        # A provider that the settings mention is on offer, so one that is not in use stays unmentioned.
        if (provider in named or endpoint.swaps) and (endpoint.url or endpoint.server.provider):
            endpoint.wanted = True
            if entry := table(catalogue.get(provider)):
                shown_catalogue[provider] = entry
            if endpoint.url and endpoint.url == entry.get("api") and not endpoint.given:
                _aim_entry(context, entry, endpoint)
            else:
                documents.put(inline.shown, ("provider", provider, "options", "baseURL"), endpoint.shown_url)
    for path, content in (
        (f".local/share/{name}/auth.json", shown_auth),
        (f".local/state/{name}/model.json", state),
        (f".cache/{name}/models.json", shown_catalogue),
    ):
        if content:
            context.home.write(PurePath(path), json.dumps(content).encode(), 0o600)
    return replace(files.write(args), env=env | {inline_variable: json.dumps(inline.shown)})


def _declare_listed(
    adapter: Adapter, context: Context, files: SettingsFiles, catalogue: Document, named: set[str]
) -> None:
    """The providers of the agent's own list that the user names or has a key for."""
    for provider, entry in catalogue.items():
        url, variables = table(entry).get("api"), table(entry).get("env") or ()
        ours = next((server for server in adapter.servers if server.name == provider), None)
        if (
            isinstance(url, str)
            and "${" not in url
            and provider not in _UNSIGNED
            and not (ours and ours.provider)
        ):
            # A variable such as GITHUB_TOKEN is seldom there for a model's sake.
            keys = tuple(key for key in variables if provider in named or key.endswith("_API_KEY"))
            context.servers.declare(Server(provider, url, key_variables=keys), files.sources)


def _aim_entry(context: Context, entry: Document, endpoint: Endpoint) -> None:
    """Aim a listed provider at the proxy. It may serve some of its models from other addresses."""
    entry["api"] = endpoint.shown_url
    for steps, url in documents.find(entry, "models.*.provider.api"):
        if str(url).startswith(("http://", "https://")) and "${" not in url:
            other = context.servers.add(Server(f"{endpoint.server.name} {urlsplit(url).path}", url))
            other.swaps, other.wanted = endpoint.swaps, True
            documents.put(entry, steps, other.shown_url)


def _logins(context: Context, auth: Document, chosen: str) -> Document:
    """The stand-in for `auth.json`: its API keys, as placeholders."""
    context.masker.json(auth)
    shown = {}
    for provider, login in auth.items():
        endpoint = context.servers.endpoints.get(provider)
        if table(login).get("type") == "api" and endpoint:
            shown[provider] = {
                "type": "api",
                "key": context.servers.take_key(endpoint, str(login.get("key"))),
            }
        elif provider == chosen and not (endpoint and endpoint.swaps):
            raise UsageError(
                f"orca cannot use your {provider} login outside the sandbox",
                hint=f"give {provider} an API key, and a baseURL in the settings if orca does not know it",
            )
    return shown
