"""A run that another recorder wrote in plain orca-trace v0, made into one that replays here.

The result is a run folder like any other, in a temporary place. Its events keep their numbers.
"""

import os
import re
import tempfile
import weakref
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from orca_runner.agents.adapter import Adapter
from orca_runner.agents.arguments import own_arguments
from orca_runner.agents.registry import find_adapter
from orca_runner.agents.setup import Setup, prepare
from orca_runner.agents.variables import KEYS
from orca_runner.config.project import ProjectConfig
from orca_runner.errors import TraceError, UsageError
from orca_runner.files import private_dir, remove_tree, write_atomic
from orca_runner.host import Host
from orca_runner.plain import to_plain
from orca_runner.replay.calls import call_key
from orca_runner.reporter import Reporter
from orca_runner.runs.box import base_env
from orca_runner.runs.caller import Caller
from orca_runner.runs.network import NetworkOptions, granted
from orca_runner.runs.recipe import RECIPE_FILE, Recipe
from orca_runner.runs.remaking import unrouted_env, write_events
from orca_runner.sidecar.egress import NETWORK_FILE, Egress, Phase
from orca_runner.trace import jsontext
from orca_runner.trace.blobs import Blobs
from orca_runner.trace.body import to_text
from orca_runner.trace.event import Event
from orca_runner.trace.format import PLACEHOLDERS, RECOPY
from orca_runner.trace.placeholders import PLACEHOLDER
from orca_runner.trace.reader import Trace
from orca_runner.trace.store import Store
from orca_runner.workspace.capture import capture
from orca_runner.workspace.dependencies import digest
from orca_runner.workspace.shadow import Shadow, share_objects
from orca_runner.workspace.start import Dependency, Start

_DIALECTS = {"codex": "openai-responses"}
_DEPENDENCIES = ("node_modules", ".venv", "venv")
_KEPT_VARIABLES = ("TERM", "LANG", "LC_ALL", "TZ", "USER", "PATH")
# Redaction that ran over JSON text may have taken the letter of an escape, nearly always the `n` of `\n`.
_TORN_ESCAPE = re.compile(rb"(?<!\\)((?:\\\\)*\\)(?=<secret:)")
# How each agent is asked one question, and what shows that it was.
_ONE_PROMPT = {
    "claude-code": (("-p", "--print"), ("-p",)),
    "codex": (("exec", "e"), ("exec", "--skip-git-repo-check")),
}


def adopted(caller: Caller, trace: Trace, *, fs: bool = True, sandbox: bool = True) -> Trace:
    """`trace` itself if it is one of ours. Without `sandbox`, the result is only good for its tape."""
    manifest = trace.manifest
    is_report = "parent_run" in manifest and "fork_point" not in manifest
    if trace.extended or is_report or trace.side_file(RECIPE_FILE) is not None:
        return trace
    if "fork_point" in manifest:
        raise UsageError(
            f"{trace.run_id} is another recorder's fork, which holds only what came after the fork",
            f"use its recording, {manifest.get('parent_run')}",
        )
    if problems := trace.verify():
        raise TraceError(f"{trace.run_id} is damaged: {problems[0]}", RECOPY)
    holder = Path(tempfile.mkdtemp(dir=private_dir(caller.host.cache_dir / "adopted")))
    try:
        made = _convert(caller, trace, private_dir(holder / trace.run_id), fs, sandbox)
    except BaseException:
        remove_tree(holder)
        raise
    weakref.finalize(made, remove_tree, holder)
    return made


def _convert(caller: Caller, trace: Trace, run_dir: Path, fs: bool, sandbox: bool) -> Trace:
    events = list(trace.events())
    trees = [str(event.attrs.get("tree")) for event in events if event.type == "fs.snapshot"]
    has_files = bool(trees) and (trace.dir / "fs/objects").is_dir()
    share_objects(trace.dir, run_dir)
    egress = _intercepted(events)
    if sandbox:
        if not has_files and fs:
            raise UsageError(
                f"{trace.run_id} has no snapshot of its files, as a pulled run has not",
                "pass --no-fs to replay it on a copy of your checkout as it is now",
            )
        start = _first_tree(caller, run_dir, trees[0]) if has_files else _checkout(caller, run_dir)
        recipe = _recipe(caller, trace, events, run_dir, start, egress)
        # With nobody's key, so that it gets no more than any stranger's run.
        write_atomic(run_dir / RECIPE_FILE, jsontext.dumps(recipe.signed(os.urandom(32))))
        hint = "it has no HOME, git history or variables of the agent's, and only its last tree is compared"
        caller.reporter.log("info", "replay.foreign", run=trace.run_id, hint=hint)
    if egress != Egress():
        write_atomic(run_dir / NETWORK_FILE, jsontext.dumps({"phases": to_plain([Phase(0, egress)])}))

    unknown: set[bytes] = set()
    write_events(trace, _converted(trace, events, Blobs(run_dir), unknown, has_files), run_dir)
    # Their salt was never stored, so these stay unknown. Listed, each one that is served is reported.
    records = (jsontext.dumps({"placeholder": name.decode()}) + b"\n" for name in sorted(unknown))
    write_atomic(run_dir / PLACEHOLDERS, b"".join(records))
    return Trace.open(run_dir)


def _converted(
    trace: Trace, events: Sequence[Event], blobs: Blobs, unknown: set[bytes], has_files: bool
) -> Iterator[dict[str, Any]]:
    # A snapshot races the tool that the reply before it asked for. Only after the last reply is there none.
    last = {event.type: event.seq for event in events}
    settled = last.get("fs.snapshot", -1) > last.get("model.response", -1) > last.get("tool.call", -1)
    calls: set[int] = set()
    for event in events:
        line, attrs = dict(event.raw), dict(event.attrs)
        body = _mended(trace, event) if event.payload is not None else b""
        if event.payload is not None:
            line["payload"] = blobs.put(jsontext.dumps(to_text(body)), "application/json")
            unknown.update(match[0] for match in PLACEHOLDER.finditer(body))
        path = str(attrs.get("path", ""))
        if event.type == "model.request":
            dialect = str(attrs.get("dialect", "anthropic"))
            attrs["dialect"] = _DIALECTS.get(dialect, dialect)
        elif event.type == "fs.snapshot" and has_files:
            attrs["final"] = settled and event.seq == last["fs.snapshot"]
        elif event.type == "net.request" and path.startswith("/v1/") and attrs.get("method") == "POST":
            calls.add(event.seq)
            provider = "anthropic" if path.startswith("/v1/messages") else "openai"
            attrs |= {"provider": provider, "call_key": call_key("POST", path, body)}
        elif event.type.startswith(("net.", "shell.", "mcp.", "fs.snapshot")) and not calls & {*event.causes}:
            # Taken in other ways than ours, so there is nothing to compare them with.
            line["type"], attrs = "note", {"rule": "not_replayed", "type": event.type}
        yield line | {"attrs": attrs}


def _mended(trace: Trace, event: Event) -> bytes:
    body = trace.body(event)
    if body.startswith(b'"') and _TORN_ESCAPE.search(body):
        # The quoted form of a whole body, which could not be read as a string.
        try:
            body = str(jsontext.loads(_TORN_ESCAPE.sub(rb"\1n", body))).encode(errors="surrogatepass")
        except ValueError:
            return body
    return _TORN_ESCAPE.sub(rb"\1n", body)


def _intercepted(events: Sequence[Event]) -> Egress:
    notes = (event.attrs for event in events if event.attrs.get("rule") == "tls_intercept")
    hosts = next((str(note["hosts"]) for note in notes if note.get("hosts")), None)
    return granted(Egress(), ProjectConfig(), NetworkOptions(tls_hosts=hosts))


def _first_tree(caller: Caller, run_dir: Path, tree: str) -> Start:
    """The snapshots leave the dependency folders out, so the checkout's are used."""
    top = Shadow(run_dir / "fs").listing(tree)
    absent = [name for name in _DEPENDENCIES if os.fsencode(name) not in {*top.files, *top.folders}]
    installed = [name for name in absent if (caller.root / name).is_dir()]
    return Start(tree, tuple(Dependency(name, digest(caller.root / name)) for name in installed))


def _checkout(caller: Caller, run_dir: Path) -> Start:
    Store(caller.root).prepare()
    return capture(
        caller.root,
        run_dir,
        caller.host,
        caller.reporter,
        overrides={},
        mask_env=unrouted_env,
    )


def _recipe(
    caller: Caller, trace: Trace, events: Sequence[Event], run_dir: Path, start: Start, egress: Egress
) -> Recipe:
    manifest, cwd = trace.manifest, Path(trace.manifest["cwd"])
    adapter = find_adapter(manifest["adapter"]["id"])
    had = manifest.get("env_allowlisted", {})
    setup = _launch(
        adapter, _arguments(caller, trace, events, adapter), private_dir(run_dir.parent / "empty")
    )
    env = base_env(caller.host, cwd, host_tools=True) | setup.env
    env |= {name: had[name] for name in (*_KEPT_VARIABLES, "HOME") if name in had}
    if os.path.exists(had.get("SHELL", "")):
        env["SHELL"] = had["SHELL"]
    return Recipe(
        runtime="host",
        argv=setup.argv,
        env=env,
        workspace=cwd,
        cwd=cwd,
        home=Path(env["HOME"]),
        home_tree=Shadow(run_dir / "fs").write_files(setup.home_files),
        start=start,
        shell=False,
        agent_spans=False,
        egress=egress,
    )


def _arguments(caller: Caller, trace: Trace, events: Sequence[Event], adapter: Adapter) -> list[str]:
    """A session that was typed kept its prompts and not its keys, so the first is asked as an argument."""
    args = list(trace.manifest["argv"][1:])
    marks, asking = _ONE_PROMPT.get(adapter.id, ((), ()))
    sessions = (trace.payload(event) for event in events if event.type == "session.snapshot")
    match next(sessions, None):
        case {"prompts": [str(prompt), *others]} if asking and not {*marks} & {*own_arguments(args)}:
            hint = "the session was typed; it is run without a terminal, with its first prompt"
            caller.reporter.log("warn", "replay.undrivable", prompts_left_out=len(others), hint=hint)
            return [*asking, *(arg for arg in args if arg != prompt), "--", prompt]
    return args


def _launch(adapter: Adapter, args: Sequence[str], empty: Path) -> Setup:
    """As for a user who has a key and no settings. The arguments may be a stranger's."""
    for word in (arg.rpartition("=")[2] for arg in args if adapter.program):
        if (os.path.isabs(word) or ".." in word.split("/")) and os.path.isfile(empty / word):
            raise UsageError(
                f"the run's command names {word}, a file of this machine", "record the run again"
            )
    host = Host(
        {**dict.fromkeys([key for key in KEYS if key.endswith("_API_KEY")], "none"), "HOME": str(empty)}
    )
    return prepare(
        adapter,
        args,
        host=host,
        root=empty,
        cwd=empty,
        upstreams={},
        pass_env=(),
        consent=lambda *_: None,
        reporter=Reporter(),
    )
