"""Where Claude Code keeps and finds things under HOME, and which conversation its arguments go on with."""

import glob
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from orca_runner.agents.arguments import option_value, own_arguments
from orca_runner.agents.documents import dump_json

_CONTINUES = re.compile(r"-[a-z]*[cr]p?|--(continue|resume)")
_LONGEST_SLUG = 200


def slug(path: Path) -> str:
    """The name that Claude Code files a folder under."""
    units = memoryview(str(path).encode("utf-16-le", "surrogatepass")).cast("H")
    name = re.sub(r"[^A-Za-z0-9]", "-", "".join(map(chr, units)))
    if len(name) <= _LONGEST_SLUG:
        return name
    # JavaScript's usual hash of a string, in base 36.
    number, digits = 0, ""
    for unit in units:
        number = (number * 31 + unit + (1 << 31)) % (1 << 32) - (1 << 31)
    number = abs(number)
    while number:
        number, digit = divmod(number, 36)
        digits = "0123456789abcdefghijklmnopqrstuvwxyz"[digit] + digits
    return f"{name[:_LONGEST_SLUG]}-{digits}"


def sessions_folder(env: Mapping[str, str], home: Path, cwd: Path) -> Path:
    """For a Claude Code that is started in `cwd` with these variables."""
    return cwd / env.get("CLAUDE_CONFIG_DIR", home / ".claude") / "projects" / slug(cwd)


def wanted_session(args: Sequence[str]) -> str | None:
    """None for a new conversation, "" for the latest, and otherwise what `--resume` names."""
    named = option_value(args, "--resume") or option_value(args, "-r") or ""
    if named and not named.startswith("-"):
        return named
    return "" if any(map(_CONTINUES.fullmatch, own_arguments(args))) else None


def apart_from_home(files: Mapping[str, tuple[bytes, int]], real_home: Path) -> dict[str, tuple[bytes, int]]:
    """The settings of a throw-away HOME on the host, if it is Claude Code's.

    Claude Code looks in every folder above the project, and would read the real HOME's notes a second time.
    """
    from orca_runner.dialects.wire import as_dict, parse_json

    name = ".claude/settings.json"
    settings = as_dict(parse_json(files[name][0])) if name in files else None
    if settings is None:
        return {}
    excluded = settings.get("claudeMdExcludes")
    theirs = [f"{glob.escape(str(real_home))}/.claude/{notes}" for notes in ("CLAUDE.md", "rules/**")]
    settings["claudeMdExcludes"] = [*(excluded if isinstance(excluded, list) else ()), *theirs]
    return {name: (dump_json(settings), files[name][1])}
