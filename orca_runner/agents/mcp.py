"""Takes the MCP servers out of an agent's configuration, and puts orca's stand-ins in their place."""

import json
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import quote, urlsplit

from orca_runner.agents.documents import Document
from orca_runner.agents.masking import Masker
from orca_runner.agents.mcp_access import REMOTE_PATH, McpAccess, Remote, Token
from orca_runner.agents.route import PROXY_URL
from orca_runner.agents.variables import PLACEHOLDER, placeholder
from orca_runner.errors import UsageError
from orca_runner.inside import MCP_STAND_IN
from orca_runner.reporter import Reporter

# What Claude Code and Gemini CLI, Codex and opencode call their tables of servers.
_TABLES = ("mcpServers", "mcp_servers", "mcp")
_URLS = ("httpUrl", "url")
_HEADERS = ("headers", "http_headers")
_ENVIRONMENTS = ("env", "environment")
_CARRIED = ("stdio", "local", "http", "streamable-http", "streamable_http", "streamableHttp", "remote")
_NOT_CARRIED = ("sse", "ws", "websocket", "sdk")
_REFERENCE = re.compile(r"\$\{(\w+)(?::-([^}]*))?\}|^\$([A-Z_][A-Z0-9_]*)$|\{env:(\w+)\}")
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
# Where a token belongs whose server's entry names no address, by the first word of its variable.
_SERVICES = {
    "GITHUB": "https://api.github.com",
    "GITLAB": "https://gitlab.com",
    "NOTION": "https://api.notion.com",
    "SLACK": "https://slack.com",
    "BRAVE": "https://api.search.brave.com",
}


@dataclass
class McpServers:
    masker: Masker
    reporter: Reporter
    # The host's variables, and the names of those that `--env` lets into the sandbox.
    environment: Mapping[str, str] = field(repr=False)
    passed: Collection[str] = ()
    # False where the runtime cannot have stand-ins.
    captured: bool = True
    names: dict[str, None] = field(default_factory=dict)
    _remotes: dict[str, Remote] = field(default_factory=dict)
    _tokens: dict[str, Token] = field(default_factory=dict)

    @property
    def access(self) -> McpAccess:
        return McpAccess(tuple(self._remotes.values()), tuple(self._tokens.values()))

    def taken(self, real: Document, shown: Document, origin: object, *, own: bool = True) -> Document:
        """`shown`, the masked form of the settings `real`, with stand-ins for the servers.

        Settings that came with the project are not the user's `own`, and get nothing from the host.
        Raises UsageError for a server that is not well formed.
        """
        shown = dict(shown)
        for table in _TABLES if self.captured else ():
            # Gemini CLI keeps mere settings under this name.
            if real.get(table) is None or (table == "mcp" and not _has_typed_entry(real[table])):
                continue
            if not isinstance(real[table], dict):
                raise UsageError(f"`{table}` in {origin} is not an object", _EXAMPLE)
            shown[table] = dict(shown[table])
            for name, entry in real[table].items():
                if problem := next(_problems(entry), None):
                    raise UsageError(f"the MCP server {name!r} in {origin} {problem}", _EXAMPLE)
                if entry.get("enabled") is not False and not entry.get("disabled"):
                    shown[table][name] = self._server(name, entry, dict(shown[table][name]), origin, own)
        return shown

    def _server(self, name: str, entry: Document, shown: Document, origin: object, own: bool) -> Document:
        address = next((key for key in _URLS if entry.get(key)), None)
        if (kind := _kind(entry)) in _NOT_CARRIED:
            self._warn(name, f"its transport is {kind}", "only stdio and streamable HTTP are captured")
        elif entry.get("command"):
            self._local(name, entry, shown, own)
        elif address and own:
            self._remote(name, entry, shown, address, origin)
        elif address and name not in self.names:
            self._warn(name, f"{origin} came with the project", f"to connect, pass --mcp-config {origin}")
        return shown

    def _local(self, name: str, entry: Document, shown: Document, own: bool) -> None:
        self.names[name] = None
        if isinstance(entry["command"], list):
            shown["command"] = [MCP_STAND_IN, name, *shown["command"]]
        else:
            shown["args"] = [name, shown["command"], *(shown.get("args") or ())]
            shown["command"] = MCP_STAND_IN
        for key in _ENVIRONMENTS:
            if own and entry.get(key):
                shown[key] = self._variables(name, {k: _text(v) for k, v in entry[key].items()})
        if PLACEHOLDER in json.dumps([shown["command"], shown.get("args")]):
            self._withheld(name, "an argument")

    def _variables(self, server: str, given: Mapping[str, str]) -> dict[str, str]:
        """A token's placeholder is good at the addresses beside it, or else at its known service."""
        real = {name: self._expanded(value, keep=self.passed) for name, value in given.items()}
        shown: dict[str, str] = self.masker.json(real)
        named = tuple(dict.fromkeys(filter(None, map(_origin, real.values()))))
        for name, value in real.items():
            if shown[name] == value:
                continue
            service = _SERVICES.get(name.partition("_")[0])
            origins = named or ((service,) if service else ())
            if shown[name] == PLACEHOLDER and origins and value.isprintable():
                words = re.sub(r"[^a-z0-9]+", ".", server.lower())
                shown[name] = placeholder(name, f"{words}.mcp")
                self.masker.remember(value, certain=True)
                self._tokens.setdefault(shown[name], Token(shown[name], value, origins))
            else:
                self._withheld(server, name)
        return shown

    def _remote(self, name: str, entry: Document, shown: Document, address: str, origin: object) -> None:
        url = self._expanded(entry[address])
        if not _origin(url):
            raise UsageError(
                f"the MCP server {name!r} in {origin} has a `{address}` that is not an http or https URL",
                "correct it, and set any variable that it names",
            )
        given = {key: _text(value) for table in _HEADERS for key, value in (entry.get(table) or {}).items()}
        # Codex names the variables that hold these.
        given |= {key: f"${{{value}}}" for key, value in (entry.get("env_http_headers") or {}).items()}
        if variable := entry.get("bearer_token_env_var"):
            given["Authorization"] = f"Bearer ${{{variable}}}"
        headers = {key: self._expanded(value) for key, value in given.items()}
        for key, value in headers.items():
            if not (_HEADER_NAME.fullmatch(key) and value.isprintable()):
                raise UsageError(
                    f"the MCP server {name!r} in {origin} has a malformed header",
                    "a header's name is one word, and its value one line",
                )
            if _REFERENCE.search(given[key]) and _REFERENCE.search(value):
                hint = f"export the variable that its {key} header names"
                self.reporter.log("warn", "mcp.unset", server=name, hint=hint)
        # For the secrets that masking notices.
        self.masker.json({**headers, "url": url})
        self.names[name] = None
        # Agents read their strongest settings first, and so do we.
        self._remotes.setdefault(name, Remote(name, url, headers))
        for key in (*_HEADERS, "env_http_headers", "bearer_token_env_var", "headersHelper", "oauth"):
            shown.pop(key, None)
        shown[address] = f"{PROXY_URL}{REMOTE_PATH}{quote(name, safe='')}"

    def _expanded(self, text: str, keep: Collection[str] = ()) -> str:
        def value(found: re.Match[str]) -> str:
            name = found[1] or found[3] or found[4]
            if name in keep:
                return found[0]
            return self.environment.get(name, found[0] if found[2] is None else found[2])

        return _REFERENCE.sub(value, text)

    def _withheld(self, server: str, what: str) -> None:
        hint = "to let it into the sandbox, write ${NAME} in its place and pass --env NAME"
        self.reporter.log("warn", "mcp.withheld", server=server, secret_in=what, hint=hint)

    def _warn(self, server: str, reason: str, hint: str) -> None:
        self.reporter.log("warn", "mcp.skipped", server=server, reason=reason, hint=hint)


_EXAMPLE = 'write {"mcpServers": {"NAME": {"command": "PROGRAM", "args": []}}}, or a "url" for the command'


def check_config(document: Document, path: Path) -> None:
    """For a file that is there to name servers."""
    if not isinstance(document.get("mcpServers"), dict):
        raise UsageError(f"{path} has no `mcpServers` object", _EXAMPLE)


def _problems(entry: object) -> Iterator[str]:
    """None quotes a value, which may be a token."""
    if not isinstance(entry, dict):
        yield "is not an object"
        return
    kind, command = _kind(entry), entry.get("command")
    if kind not in (None, *_CARRIED, *_NOT_CARRIED):
        yield "has a `type` that is none of stdio, http and sse"
    # An entry may do no more than switch on or off a server of another file.
    if not (command or any(map(entry.get, _URLS)) or kind == "sdk" or "enabled" in entry):
        yield "has neither a `command` nor a `url`"
    if command and not (isinstance(command, str) or (kind == "local" and _are_texts(command))):
        yield "has a `command` that is not a string"
    if not _are_texts(entry.get("args") or []):
        yield "has `args` that are not a list of strings"
    yield from (
        f"has a `{key}` that is not a string" for key in _URLS if not isinstance(entry.get(key, ""), str)
    )
    for key in (*_ENVIRONMENTS, *_HEADERS, "env_http_headers"):
        values = entry.get(key) or {}
        if not isinstance(values, dict) or not all(isinstance(v, str | int | float) for v in values.values()):
            yield f"has an `{key}` that is not an object of strings"


def _kind(entry: Document) -> object:
    return entry.get("type") or entry.get("transport")


def _has_typed_entry(table: object) -> bool:
    return isinstance(table, dict) and any(isinstance(one, dict) and "type" in one for one in table.values())


def _are_texts(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(item, str) for item in value)


def _text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def _origin(url: str) -> str | None:
    """Scheme, host and any port that is not the usual one."""
    try:
        parts = urlsplit(url)
        port = None if parts.port == {"http": 80, "https": 443}[parts.scheme] else parts.port
    except ValueError, KeyError:
        return None
    host = f"[{parts.hostname}]" if ":" in (parts.hostname or "") else parts.hostname
    return (
        f"{parts.scheme}://{host}{f':{port}' if port else ''}"
        if host and not re.search(r"[\s$]", url)
        else None
    )
