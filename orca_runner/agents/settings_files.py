"""Reads the files that an adapter's record names, and leaves the agent their masked forms."""

import copy
import glob
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePath
from typing import cast, get_args

from orca_runner.agents import documents, env_file
from orca_runner.agents.adapter import Adapter, Server, ServerTable, Settings, SettingsFile
from orca_runner.agents.context import Context
from orca_runner.agents.documents import Document, Steps, read_settings_file
from orca_runner.agents.masking import is_plain_header
from orca_runner.agents.route import Provider
from orca_runner.agents.servers import Endpoint
from orca_runner.agents.variables import KEYS, Source, winner
from orca_runner.errors import UsageError

_REFERENCE = re.compile(r"\$\{(\w+)\}|^\$([A-Z_][A-Z0-9_]*)$|\{env:(\w+)\}|\{file:(?P<file>[^}]+)\}")


@dataclass
class Loaded:
    """Settings as the user has them, and as the agent will."""

    spec: SettingsFile
    # Its variables, and where it came from.
    source: Source
    real: Document = field(repr=False)
    # Its name in the sandbox's HOME, if that is where it belongs.
    inside: PurePath | None = None
    shown: Document = field(default_factory=dict)


def read_settings(adapter: Adapter, context: Context, args: Sequence[str]) -> Settings:
    """All that an adapter needs whose record says everything."""
    given = {position: option for position, *option in _options(adapter, args)}
    arguments = Source("arguments", {name: value for _, name, value in given.values()})
    files = SettingsFiles(adapter, context, [arguments] if given else [])
    files.load(adapter.files)
    files.mask()
    shown = list(args)
    for position, (head, name, value) in given.items():
        shown[position] = head + (context.masker.variable(name, value, arguments.place) or "")
    return files.write(shown)


def _options(adapter: Adapter, args: Sequence[str]) -> Iterator[tuple[int, str, str, str]]:
    """Each argument with a key or an address: its position, its head, its variable and its value."""
    for position, arg in enumerate(args):
        option, equals, value = arg.partition("=")
        if equals and option in adapter.options:
            yield position, option + equals, adapter.options[option], value
        elif position and args[position - 1] in adapter.options:
            yield position, "", adapter.options[args[position - 1]], arg


class SettingsFiles:
    """`load` and `add` strongest first, then `mask`, then `write`. In between, an adapter may do its own."""

    def __init__(self, adapter: Adapter, context: Context, stronger: Sequence[Source] = ()) -> None:
        """`stronger` outrank the environment."""
        self._adapter, self._context, self._stronger = adapter, context, stronger
        self.loaded: list[Loaded] = []

    @property
    def sources(self) -> list[Source]:
        context = self._context
        return [
            *self._stronger,
            context.environment,
            *context.env_files,
            *(file.source for file in self.loaded),
        ]

    def on_host(self, inside: str) -> Path:
        """Where the user keeps what the agent looks for at this path under HOME."""
        for folder, variable in self._adapter.moved_by.items():
            moved = self._context.environment.values.get(variable)
            if moved and PurePath(inside).is_relative_to(folder):
                return self._context.cwd / moved / PurePath(inside).relative_to(folder)
        return self._context.host.home / inside

    def load(self, specs: Sequence[SettingsFile]) -> None:
        for spec in specs:
            if spec.path.startswith("~/"):
                self.load_file(spec, self.on_host(spec.path[2:]), PurePath(spec.path[2:]))
            else:
                for folder in self._context.folders:
                    self.load_file(spec, folder / spec.path)

    def load_file(self, spec: SettingsFile, path: Path, inside: PurePath | None = None) -> None:
        context, content = self._context, read_settings_file(path)
        if content is None and not (inside and spec.forced):
            return
        tracked = context.came_with_project(path)
        try:
            real: Document = (
                dict(env_file.read_env(content or b"", context.environment.values))
                if path.name.endswith(".env")
                else documents.parse(content or b"", path)
            )
        except UsageError as error:
            # The history shows the agent a tracked file anyway.
            if not tracked:
                raise
            context.reporter.log("warn", "settings.unreadable", path=str(path), hint=error.message)
            return
        self.add(spec, real, Source("", {}, path, content or b"", tracked), inside)

    def add(
        self, spec: SettingsFile, real: Document, origin: Source | None = None, inside: PurePath | None = None
    ) -> Loaded:
        """Without `origin`, they are the user's own words, such as arguments."""
        values = {name: value for name, _, value in _variables(spec, real)}
        origin = origin or Source("", {})
        source = Source(
            f"file{len(self.loaded)}-settings", values, origin.path, origin.content, origin.tracked
        )
        self.loaded.append(Loaded(spec, source, real, inside))
        return self.loaded[-1]

    def setting(self, dotted: str) -> object:
        """Its value in the strongest file that has it."""
        values = (documents.get(file.real, dotted) for file in self.loaded)
        return next((value for value in values if value is not None), None)

    def mask(self) -> None:
        """Hand the servers and their keys to the proxy, and fill in each `shown`."""
        servers, masker = self._context.servers, self._context.masker
        for server in self._adapter.servers:
            servers.declare(server, self.sources)
        moved = [
            [edit for table in file.spec.servers for edit in self._take_servers(file, table)]
            for file in self.loaded
        ]
        servers.point_variables(self.sources)
        for file, edits in zip(self.loaded, moved, strict=True):
            for name, steps, value in _variables(file.spec, file.real):
                if not file.source.tracked or masker.routes(name):
                    shown = masker.variable(name, value, file.source.place) or ""
                    edits.append((steps, shown))
            file.shown = copy.deepcopy(file.real) if file.source.tracked else masker.json(file.real)
            # Codex's options give a server piece by piece, and no piece can be replaced alone.
            if file.source.path or "mcp_servers" not in file.real:
                origin, own = file.source.path or "the agent's options", not file.source.tracked
                file.shown = self._context.mcp.taken(file.real, file.shown, origin, own=own)
            for steps, value in edits:
                documents.put(file.shown, steps, value)
            for dotted, forced in self._context.forcing(file.spec.forced).items():
                if file.inside or documents.get(file.real, dotted) is not None:
                    documents.put(file.shown, tuple(dotted.split(".")), forced)

    def write(self, args: Sequence[str]) -> Settings:
        context, track = self._context, []
        for file in self.loaded:
            if (path := file.source.path) is None:
                continue
            content = self._content(file, path)
            if file.inside:
                context.home.write(file.inside, content, 0o600)
            elif name := context.relative(path):
                track.append(glob.escape(name))
                if content != file.source.content:
                    context.override(path, content)
        for name in self._adapter.home:
            context.home.copy(self.on_host(name), PurePath(name))
        return Settings(args, self.sources, track=track)

    def _content(self, file: Loaded, path: Path) -> bytes:
        source, masker = file.source, self._context.masker
        if path.name.endswith(".env"):
            only_routing = source.tracked
            return env_file.mask_env(
                source.content, masker, source.place, file.real, only_routing=only_routing
            )
        text = source.content.decode("utf-8-sig")
        # A comment may hold a key too.
        untouched = file.shown == file.real and (source.tracked or masker.text(text) == text)
        return source.content if untouched and not file.inside else documents.dump(file.shown, path)

    def _take_servers(self, file: Loaded, table: ServerTable) -> Iterator[tuple[Steps, str]]:
        """Gives the fields that the agent sees otherwise."""
        servers = self._context.servers
        for above, fields in documents.find(file.real, table.at):
            texts = {
                role: (above + steps, value)
                for role, dotted in (("url", table.url), ("key", table.key), ("name", table.key_variable))
                for steps, value in (documents.find(fields, dotted) if dotted else ())
                if isinstance(value, str) and value.strip()
            }
            endpoint = servers.add(_server_at(file, table, above))
            if "url" in texts and (url := self.resolve(texts["url"][1], file, endpoint)):
                servers.locate(endpoint, url, file.source, ".".join(map(str, texts["url"][0])))
                yield texts["url"][0], endpoint.shown_url
            if "key" in texts and (key := self.resolve(texts["key"][1], file, endpoint)):
                yield texts["key"][0], servers.take_key(endpoint, key)
            if "name" in texts:
                self.take_variable(texts["name"][1], file, endpoint)
                yield texts["name"]
            for steps, value in documents.find(fields, f"{table.headers}.*") if table.headers else ():
                real = self.resolve(value, file, endpoint) if isinstance(value, str) else ""
                if real:
                    plain = is_plain_header(str(steps[-1]), real)
                    yield above + steps, real if plain else servers.take_key(endpoint, real)

    def take_variable(self, name: str, file: Loaded, endpoint: Endpoint) -> None:
        """`file` says that this variable holds a key for `endpoint`."""
        self._wish_for(name, file, endpoint)
        self._context.servers.take_variable(endpoint, name, self.sources)

    def resolve(self, text: str, file: Loaded, endpoint: Endpoint) -> str:
        """`text` with the variables and files that it refers to filled in."""

        def value(found: re.Match[str]) -> str:
            name = found[found.lastindex or 0]
            self._wish_for(name, file, endpoint)
            if found["file"]:
                folder = file.source.path.parent if file.source.path else self._context.cwd
                path = self._context.host.home / name[2:] if name.startswith("~/") else folder / name
                return (read_settings_file(path) or b"").decode("utf-8-sig", "replace").strip()
            if source := winner(self.sources, name):
                self._context.servers.wish(
                    source, f"set {name}, which {endpoint.server.name} is reached with"
                )
            return source.values[name] if source else ""

        return _REFERENCE.sub(value, text).strip()

    def _wish_for(self, name: str, file: Loaded, endpoint: Endpoint) -> None:
        server = endpoint.server
        if name not in server.key_variables and not (name in KEYS and KEYS[name] == server.provider):
            self._context.servers.wish(file.source, f"send your {name} to the model server {server.name}")


def _server_at(file: Loaded, table: ServerTable, steps: Steps) -> Server:
    names = [step for step, part in zip(steps, table.at.split("."), strict=False) if part == "*"]
    # Files merge their tables by name, but each has lists of its own.
    own = [file.source.place] if any(isinstance(name, int) for name in names) else []
    provider = cast(Provider, names[0]) if names and names[0] in get_args(Provider) else None
    return Server(table.name or " ".join(map(str, names + own)), provider=provider)


def _variables(spec: SettingsFile, real: Document) -> Iterator[tuple[str, Steps, str]]:
    env = "" if spec.path.endswith(".env") else spec.env
    wanted = {**({} if env is None else {f"{env}.*".lstrip("."): ""}), **spec.variables}
    for dotted, name in wanted.items():
        for steps, value in documents.find(real, dotted):
            if isinstance(value, str):
                yield name or str(steps[-1]), steps, value
