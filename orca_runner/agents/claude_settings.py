"""Reads Claude Code's settings files and options, and gives the form of each that the agent may see."""

import glob
import json
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from orca_runner.agents.arguments import own_arguments
from orca_runner.agents.context import Context
from orca_runner.agents.documents import Document, dump_json, load_json, parse_strict, table
from orca_runner.agents.variables import BASE_URLS, CREDENTIALS, Source, placeholder
from orca_runner.errors import UsageError

HELPER_TIMEOUT_S = 60


@dataclass
class SettingsReader:
    """Call its methods in the order of Claude Code's precedence: `sources` is strongest first."""

    context: Context
    # The value of `--setting-sources`.
    scopes: str | None
    sources: list[Source] = field(default_factory=list)
    logins: dict[str, str] = field(default_factory=dict)
    # Whether Claude Code's own sandbox is on. It cannot start inside ours.
    sandboxed: bool = False

    def managed(self, folder: Path) -> None:
        for path in [
            *sorted(folder.glob("managed-settings.d/*.json"))[::-1],
            folder / "managed-settings.json",
        ]:
            settings, content = load_json(path)
            env = _env(settings, path)
            names = [name for name in env if name in CREDENTIALS or name in BASE_URLS]
            # The sandbox sees these files as they are, and nothing overrides them.
            if names or settings.get("apiKeyHelper"):
                raise UsageError(
                    f"{path} sets {names[0] if names else 'apiKeyHelper'}, which orca cannot keep out of the "
                    "sandbox in managed settings",
                    hint="have it moved to your own settings.json or to the environment",
                )
            self.sources.append(Source("managed-settings", env, path, content))

    def arguments(self, args: Sequence[str]) -> list[str]:
        """`args` with the settings and MCP servers that they give as masked JSON text."""
        own, shown, option = own_arguments(args), [], ""
        for arg in own:
            head, value = "", arg
            if arg.startswith("-"):
                option, equals, value = arg.partition("=")
                head = option + equals
            if value and option in ("--settings", "--mcp-config"):
                value = self._argument(option, value)
                option = option if option == "--mcp-config" and not head else ""
            shown.append(head + value)
        return [*shown, *args[len(own) :]]

    def _argument(self, option: str, value: str) -> str:
        path = None if value.lstrip().startswith("{") else self.context.cwd / value
        if path and not path.is_file():
            raise UsageError(f"{option} names {path}, which is not a file", hint="check the path")
        given, content = load_json(path) if path else (parse_strict(value.encode(), option), b"")
        if option == "--mcp-config":
            shown = self.context.mcp.taken(given, self.context.masker.json(given), path or option)
        else:
            shown = self.clean(given, "argument", path, content)
        if path and shown != given:
            self.context.override(path, dump_json(shown))
        return json.dumps(
            shown | self.context.forcing({"sandbox": {"enabled": False}}) if option == "--settings" else shown
        )

    def project_files(self) -> list[str]:
        """Mask the project's settings, and return the patterns of its personal files."""
        context = self.context
        for scope, name in (("local", "settings.local.json"), ("project", "settings.json")):
            for folder in reversed(context.folders):
                path = folder / ".claude" / name
                settings, content = self._project_file(path)
                # In a subfolder, Claude Code puts the root's local settings first and skips its shared ones.
                read = self._reads(scope) and (scope == "local" or folder == context.cwd)
                place = f"{scope}-{'root' if folder == context.root else 'cwd'}"
                if (shown := self.clean(settings, place, path, content, read=read)) != settings:
                    context.override(path, dump_json(shown))
        for folder in context.folders:
            servers = self._project_file(path := folder / ".mcp.json")[0]
            own = bool(servers) and not context.came_with_project(path)
            if (shown := context.mcp.taken(servers, context.masker.json(servers), path, own=own)) != servers:
                context.override(path, dump_json(shown))
        personal = [
            *(folder / "CLAUDE.local.md" for folder in (context.cwd, *context.cwd.parents)),
            *(folder / ".claude/settings.local.json" for folder in context.folders),
        ]
        return [glob.escape(inner) for path in personal if (inner := context.relative(path))]

    def user_file(self, path: Path) -> Document:
        settings = load_json(path)[0]
        helper = settings.pop("apiKeyHelper", None)
        if any(table(settings.pop("enabledPlugins", None)).values()):
            hint = "plugins are not copied into the sandbox; pass --plugin-dir with --mount for one"
            self.context.reporter.log("warn", "plugins.skipped", hint=hint)
        # These need the network: one to install plugins, the other to check the login's organisation.
        for name in ("extraKnownMarketplaces", "forceLoginOrgUUID"):
            settings.pop(name, None)
        shown = self.clean(settings, "user-settings", path, b"", read=self._reads("user"), own=True)
        if helper and self._reads("user"):
            stand_in = placeholder("api_key_helper", "login")
            self.logins[stand_in] = _run_helper(self.context, str(helper), path)
            shown["apiKeyHelper"] = f"echo {stand_in}"
        return shown

    def clean(
        self,
        settings: Document,
        place: str,
        path: Path | None,
        content: bytes,
        *,
        read: bool = True,
        own: bool = False,
    ) -> Document:
        """`read` says that the agent reads these settings, and `own` that no project supplied them."""
        context, env = self.context, _env(settings, path)
        if read and env:
            self.sources.append(
                context.source(place, env, path, content) if path and not own else Source(place, env, path)
            )
        self.sandboxed |= read and bool(table(settings.get("sandbox")).get("enabled"))
        if read and settings.get("apiKeyHelper"):
            hint = "orca runs an apiKeyHelper only from your own settings.json"
            context.reporter.log("warn", "helper.ignored", path=str(path or "--settings"), hint=hint)
        shown_env = {}
        for name, value in env.items():
            if (masked := context.masker.variable(name, value, place)) is not None:
                masked = context.masker.known(masked)
                shown_env[name] = settings["env"][name] if masked == value else masked
        shown = {key: value for key, value in settings.items() if key != "apiKeyHelper"}
        # A masked file cannot be applied, and the history shows a tracked one's rules and hooks anyway.
        if own or not path or not shown or not context.came_with_project(path):
            shown = context.masker.json(shown)
        return shown | ({"env": shown_env} if env else {})

    def _project_file(self, path: Path) -> tuple[Document, bytes]:
        try:
            return load_json(path)
        except UsageError as error:
            # Claude Code skips a broken file, and the history shows the agent a tracked one anyway.
            if not self.context.came_with_project(path):
                raise
            self.context.reporter.log("warn", "settings.unreadable", path=str(path), hint=error.message)
            return {}, b""

    def _reads(self, scope: str) -> bool:
        return self.scopes is None or scope in self.scopes


def _run_helper(context: Context, command: str, path: Path) -> str:
    try:
        # In HOME, so that a relative path in the command cannot pick a script from the project.
        done = subprocess.run(
            command,
            shell=True,
            cwd=context.host.home,
            env=context.host.env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=HELPER_TIMEOUT_S,
        )
    except subprocess.TimeoutExpired:
        problem = f"gave no key in {HELPER_TIMEOUT_S} s"
    else:
        if not done.returncode and done.stdout.strip():
            return done.stdout.decode(errors="replace").strip()
        problem = f"exited with {done.returncode}" if done.returncode else "printed no key"
    raise UsageError(f"the apiKeyHelper of {path} {problem}", hint="run it by hand to see why")


def _env(settings: Document, path: Path | None) -> dict[str, str]:
    env = settings.get("env") or {}
    if not isinstance(env, dict):
        raise UsageError(
            f"`env` in {path or 'the settings'} is not an object", 'write "env": {"NAME": "value"}'
        )
    return {k: v if isinstance(v, str) else json.dumps(v) for k, v in env.items() if v is not None}
