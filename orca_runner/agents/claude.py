"""Claude Code's launch: which credentials it may sign in with, and the arguments that pin its session."""

import json
import re
import time
import uuid
from collections.abc import Sequence
from pathlib import Path, PurePath

from orca_runner.agents import claude_home
from orca_runner.agents.adapter import Adapter, Settings
from orca_runner.agents.arguments import option_value, own_arguments
from orca_runner.agents.claude_settings import SettingsReader
from orca_runner.agents.context import Context
from orca_runner.agents.documents import Document, dump_json, load_json
from orca_runner.agents.route import SHOWN_TOKEN, Login
from orca_runner.agents.tokens import CLAUDE, claude_stand_in, read_token
from orca_runner.agents.variables import has_key, placeholder
from orca_runner.errors import UsageError

# Older versions kept the prompt history in `.claude.json`.
_MAX_STATE_BYTES = 256 << 20
_SUBCOMMANDS = frozenset((
    "accept-program", "agents", "attach", "auth", "auto-mode", "config", "doctor", "gateway", "import",
    "install", "kill", "logs", "mcp", "plugin", "plugins", "purge", "respawn", "rm", "setup-token", "stop",
    "ultrareview", "update", "upgrade",
))  # fmt: skip
# Left alone, it starts without a slow MCP server, which a replay's prompt would then have from the first.
_AWAITS_SERVERS = {
    "MCP_CONNECTION_NONBLOCKING": "0",
    "MCP_CONNECT_TIMEOUT_MS": "60000",
    "CLAUDE_CODE_MCP_STARTUP_WAIT_MS": "60000",
}
_CHOOSES_SESSION = re.compile(r"-[a-z]*[cr]|--(resume|continue|session-id|from-pr|teleport|cloud)(=.*)?")
_PRINTS = re.compile(r"-[cp]*p[cr]?|--print")


def read_settings(adapter: Adapter, context: Context, args: Sequence[str]) -> Settings:
    """Raises UsageError for settings that cannot be read or masked, and for a login that has expired."""
    custom = context.environment.values.get("CLAUDE_CONFIG_DIR")
    folder = context.cwd / custom if custom else context.host.home / ".claude"
    # Hooks and imports name the folder by its path, so it keeps its place if that is under HOME.
    moved = bool(custom) and context.host.home in folder.parents and ".." not in folder.parts
    inside = PurePath(folder.relative_to(context.host.home) if moved else ".claude")
    state = load_json((folder if custom else context.host.home) / ".claude.json", _MAX_STATE_BYTES)[0]

    reader = SettingsReader(context, option_value(args, "--setting-sources"))
    for path in adapter.system_paths:
        reader.managed(Path(path))
    arguments = reader.arguments(args)
    track = reader.project_files()
    user = reader.user_file(folder / "settings.json")
    legacy_env = reader.clean({"env": state.get("env", {})}, "global-config", None, b"")
    sources = [*reader.sources, context.environment]

    logins = reader.logins
    keyed = bool(logins) or has_key(sources, "anthropic")
    login = None
    if subscription := _subscription(context, folder / ".credentials.json", needed=not keyed):
        login, stand_in = subscription
        logins[SHOWN_TOKEN] = login.token
        context.home.write(inside / ".credentials.json", dump_json(stand_in), 0o600)
    if state.get("primaryApiKey"):
        logins[placeholder("primary_api_key", "login")] = str(state["primaryApiKey"])
    # Claude Code reads no `.env`, so one counts only where there is nothing else to sign in with.
    if not keyed and not logins:
        sources += [source for source in context.env_files if has_key([source], "anthropic")]
    for real in logins.values():
        context.masker.remember(real, certain=True)

    context.home.write(inside / "settings.json", dump_json(user))
    shown_state = claude_home.state(context, state, sources) | (legacy_env if state.get("env") else {})
    context.home.write((inside if moved else PurePath()) / ".claude.json", dump_json(shown_state), 0o600)
    claude_home.copy_files(context, folder, inside, user)

    own = own_arguments(args)
    subcommand = any(arg in _SUBCOMMANDS for arg in own) and not any(map(_PRINTS.fullmatch, own))
    if not subcommand:
        if context.boxed and reader.sandboxed and option_value(args, "--settings") is None:
            arguments = ["--settings", json.dumps({"sandbox": {"enabled": False}}), *arguments]
        if not any(map(_CHOOSES_SESSION.fullmatch, own)):
            arguments = ["--session-id", str(uuid.uuid4()), *arguments]
    env = {"CLAUDE_CONFIG_DIR": str(context.host.home / inside)} if moved else {}
    if context.mcp.names:
        env |= {name: context.environment.values.get(name, value) for name, value in _AWAITS_SERVERS.items()}
    return Settings(arguments, sources, {"anthropic": logins}, env, track, login)


def _subscription(context: Context, path: Path, *, needed: bool) -> tuple[Login, Document] | None:
    """The login, and a stand-in for its file."""
    stored = load_json(path)[0]
    context.masker.json(stored)
    if (token := read_token(CLAUDE, stored)) is None:
        return None
    if token.expires_s <= time.time() and not token.refresh:
        hint = "run `claude auth login`, or set CLAUDE_CODE_OAUTH_TOKEN from `claude setup-token`"
        if needed:
            raise UsageError("your Claude Code login has expired, and cannot be renewed", hint)
        context.reporter.log("warn", "login.expired", hint=f"your key is used; for the login, {hint}")
        return None
    context.masker.remember(token.refresh, certain=True)
    return token.login(CLAUDE, path), claude_stand_in(stored)
