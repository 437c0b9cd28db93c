"""Gemini CLI's launch: it signs in with a key, trusts what the user trusts, and has its session pinned."""

import json
import re
import uuid
from collections.abc import Sequence
from pathlib import Path, PurePath

from orca_runner.agents.adapter import Adapter, Settings
from orca_runner.agents.arguments import own_arguments
from orca_runner.agents.context import Context
from orca_runner.agents.documents import load_json
from orca_runner.agents.settings_files import SettingsFiles
from orca_runner.agents.variables import has_key
from orca_runner.errors import UsageError

_SUBCOMMANDS = ("mcp", "extensions", "extension", "skills", "skill", "hooks", "hook", "gemma", "models")
_CHOOSES_SESSION = re.compile(r"(-r|--resume|--session-id|--session-file)(=.*)?")
_TRUSTED = ".gemini/trustedFolders.json"
_LOGINS = {
    "oauth-personal": "a Google login",
    "vertex-ai": "Google Vertex AI",
    "compute-default-credentials": "Google Cloud's default credentials",
}


def read_settings(adapter: Adapter, context: Context, args: Sequence[str]) -> Settings:
    """Raises UsageError for settings that cannot be read, and for a way to sign in that needs the sandbox."""
    files = SettingsFiles(adapter, context)
    files.load(adapter.files)
    if login := _LOGINS.get(str(files.setting("security.auth.selectedType"))):
        if not has_key(files.sources, "gemini"):
            raise UsageError(
                f"{login} is not supported: orca cannot sign its requests outside the sandbox",
                hint="set GEMINI_API_KEY",
            )
        context.reporter.log(
            "warn", "login.unused", hint=f"your API key is used, and billed, in place of {login}"
        )
    files.mask()
    trusted = load_json(files.on_host(_TRUSTED))[0]
    # An entry may also stand for its folder's parent.
    near = {
        folder: level
        for folder, level in trusted.items()
        if context.cwd.is_relative_to(Path(folder).parent if level == "TRUST_PARENT" else folder)
    }
    if near:
        context.home.write(PurePath(_TRUSTED), json.dumps(near).encode(), 0o600)
    own = own_arguments(args)
    if not (own and own[0] in _SUBCOMMANDS) and not any(map(_CHOOSES_SESSION.fullmatch, own)):
        args = ["--session-id", str(uuid.uuid4()), *args]
    return files.write(args)
