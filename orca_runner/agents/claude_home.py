"""What Claude Code finds in its throw-away HOME: the user's instructions, and the answers already given."""

import hashlib
import json
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePath
from typing import Any

from orca_runner.agents.claude_sessions import slug
from orca_runner.agents.context import Context
from orca_runner.agents.documents import table
from orca_runner.agents.variables import Source, placeholder

_COPIED = (
    *("CLAUDE.md", "rules", "skills", "agents", "commands", "output-styles"),
    *("hooks", "themes", "keybindings.json"),
)
# Of `.claude.json`, these keys pass, and so do switches and counters: that is how dialogs are remembered.
_STATE = (
    *("theme", "editorMode", "preferredNotifChannel", "diffTool", "tipsHistory", "mcpServers"),
    *("lastOnboardingVersion", "lastReleaseNotesSeen", "seenNotifications"),
)
_PROJECT_STATE = (
    *("allowedTools", "mcpServers", "enabledMcpServers", "disabledMcpServers"),
    *("enabledMcpjsonServers", "disabledMcpjsonServers", "projectOnboardingSeenCount"),
)
_IMPORT = re.compile(r"(?<!\S)@((?:\\ |[^\s#])+)")
# Claude Code remembers a key by this many of its last characters.
_KEY_TAIL = 20


def copy_files(context: Context, folder: Path, inside: PurePath, settings: Mapping[str, Any]) -> None:
    """Copy from the config `folder` to `inside`, its path under the sandbox's HOME."""
    home = context.home
    for name in _COPIED:
        home.copy(folder / name, inside / name)
    memory = folder / "projects" / slug(_main_checkout(context.root)) / "memory"
    home.copy(memory, inside / "projects" / slug(context.root) / "memory")

    def take(path: Path) -> str | None:
        """Copy a file that is named from elsewhere, if it is a new one under the config folder."""
        path = Path(os.path.normpath(path))
        if folder not in path.parents or not os.path.isfile(path):
            return None
        name = inside / path.relative_to(folder)
        if name.as_posix() in home.files:
            return None
        home.copy(path, name)
        return name.as_posix() if name.as_posix() in home.files else None

    # The scripts that hooks and the status line run.
    for path in re.findall(r"(?:~|\$HOME|\$\{HOME\})?/[^\s\"'\\;()]+", json.dumps(_commands(settings))):
        take(_expand(context, folder, path))
    waiting = [
        name for name in home.files if re.fullmatch(rf"{re.escape(str(inside))}/(CLAUDE|rules/.*)\.md", name)
    ]
    for name in waiting:
        base = folder / PurePath(name).parent.relative_to(inside)
        for path in _IMPORT.findall(home.files[name][0].decode(errors="replace")):
            if imported := take(_expand(context, base, path.replace("\\ ", " "))):
                waiting.append(imported)


def state(context: Context, stored: Mapping[str, Any], sources: Sequence[Source]) -> dict[str, Any]:
    """The part of `.claude.json` that the agent gets: no account, no history, no other project."""
    shown: dict[str, Any] = context.masker.json(
        {key: value for key, value in stored.items() if key in _STATE or isinstance(value, int)}
    )
    # Onboarding begins by calling the vendor's own host, and exits when that is refused.
    shown["hasCompletedOnboarding"] = True
    # The id is sent in every request, so it is stored with the run; the real one need not be.
    shown["userID"] = hashlib.sha256(f"orca {stored.get('userID', context.host.home)}".encode()).hexdigest()
    if stored.get("primaryApiKey"):
        shown["primaryApiKey"] = placeholder("primary_api_key", "login")
    keys = {
        placeholder("ANTHROPIC_API_KEY", source.place)[-_KEY_TAIL:]: key.strip()[-_KEY_TAIL:]
        for source in sources
        if (key := source.values.get("ANTHROPIC_API_KEY"))
    }
    answers = table(stored.get("customApiKeyResponses"))
    shown["customApiKeyResponses"] = {
        answer: [tail for tail, real in keys.items() if real in (answers.get(answer) or ())]
        for answer in ("approved", "rejected")
    }
    projects = dict(table(stored.get("projects")))
    # In the sandbox a linked worktree is a repository of its own, so it needs its own entry.
    if main := projects.get(str(_main_checkout(context.root))):
        projects[str(context.root)] = main
    shown["projects"] = {}
    for folder in (context.cwd, *context.cwd.parents):
        names = _PROJECT_STATE if folder.is_relative_to(context.root) else ()
        if entry := table(projects.get(str(folder))):
            kept = {key: value for key, value in entry.items() if key in names or isinstance(value, bool)}
            shown["projects"][str(folder)] = context.mcp.taken(
                kept, context.masker.json(kept), ".claude.json"
            )
    return context.mcp.taken({"mcpServers": stored.get("mcpServers")}, shown, ".claude.json")


def _commands(settings: Mapping[str, Any]) -> list[Any]:
    # Not permission rules: a path in one of those is often a file that the agent must not read.
    return [settings.get(key) for key in ("hooks", "statusLine", "fileSuggestion")]


def _expand(context: Context, base: Path, path: str) -> Path:
    return base / re.sub(r"^(~|\$HOME|\$\{HOME\})(?=/)", lambda _: str(context.host.home), path)


def _main_checkout(root: Path) -> Path:
    """The checkout that a linked worktree belongs to, under which Claude Code files what it knows."""
    link = root / ".git"
    found = link.is_file() and re.fullmatch(
        r"gitdir: (.*)/\.git/worktrees/[^/]+", os.fsdecode(link.read_bytes()).strip()
    )
    return Path(os.path.normpath(root / found[1])) if found else root
