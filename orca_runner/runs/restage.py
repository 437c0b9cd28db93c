"""Building a recorded sandbox again, from the run folder and this host's tools."""

import os
import shutil
from collections.abc import Container, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from orca_runner.agents.adapter import Adapter
from orca_runner.agents.own_secrets import Passed, in_env_files, passed_again
from orca_runner.agents.registry import find_adapter
from orca_runner.agents.setup import asked_variables, harness_version
from orca_runner.errors import UsageError
from orca_runner.reporter import Reporter
from orca_runner.runs import imaging, programs
from orca_runner.runs.box import agent_tools
from orca_runner.runs.caller import Caller
from orca_runner.runs.network import taped_plan
from orca_runner.runs.no_sandbox import replay_unboxed
from orca_runner.runs.plan import Plan, Tools
from orca_runner.runs.recipe import RECIPE_FILE, HostMount, Recipe, read_recipe
from orca_runner.runs.typed import read_input
from orca_runner.runtimes.base import Mount, Runtime
from orca_runner.runtimes.choice import choose_runtime, is_cut_off
from orca_runner.runtimes.unboxed import Unboxed
from orca_runner.sharing.carried import DEPENDENCIES_FILE, carried_trees, unpacked
from orca_runner.sidecar.egress import NETWORK_FILE
from orca_runner.sidecar.strokes import INPUT_FILE, Typing
from orca_runner.trace.reader import Trace
from orca_runner.trace.restore import Restorer
from orca_runner.trace.vault import user_key
from orca_runner.workspace import dependencies

_INHERITED = ("adapter", "argv", "cwd", "env_allowlisted", "git")
_KEPT_AGENT = Path("/opt/orca/agent")


@dataclass(frozen=True)
class Restaging:
    """The flags that every command has which runs a recording's sandbox."""

    runtime: str | None = None
    image: str | None = None
    env: Sequence[str] = ()
    mount: Sequence[str] = ()
    expose: Sequence[str] = ()
    timeout: float | None = None
    fs: bool = True
    setup_allow: Sequence[str] = ()
    sandbox: bool = True
    in_place: bool = False


def restage(
    caller: Caller, trace: Trace, options: Restaging, *, agent: bool = True, install: bool = True
) -> tuple[Plan, Runtime]:
    """The plan of a replay, and where to run it. Says what this host lacks; starts only a setup.

    Without `agent` the plan is only for checks, which need neither its program nor its input.
    Without `install` the recording's setup is left to the caller.
    """
    host, reporter = caller.host, caller.reporter
    vault_key = user_key(host.config_dir)
    restorer = Restorer(trace, vault_key)
    stored = {
        name: restorer.value(trace.side_file(name)) for name in (RECIPE_FILE, INPUT_FILE, DEPENDENCIES_FILE)
    }
    recorded, own = read_recipe(trace, stored[RECIPE_FILE], vault_key)
    adapter = find_adapter(trace.manifest["adapter"]["id"])
    if (integrity := trace.integrity()) != "verified":
        reporter.log("warn", "trace.integrity", run=trace.run_id, state=integrity, hint="run `orca verify`")
    recipe, given = _grants(caller, recorded, own, options)
    passed = passed_again(given, recipe.env, host)
    secrets = passed.secrets | in_env_files((caller.root / path for path in recipe.start.exposed), host)
    carried = {path: unpacked(trace.dir, tree, host) for path, tree in carried_trees(trace).items()}
    provided = {*carried, *(recipe.install.folders if recipe.install else ())}
    recipe = _dependencies(recipe, caller.root, provided, reporter)

    image = imaging.typed(caller, options.image) or recipe.image
    required = options.runtime or host.env.get("ORCA_RUNTIME") or ("docker" if image else None)
    unboxed = replay_unboxed(caller, recipe, options, own)
    runtime = (
        Unboxed()
        if unboxed
        else choose_runtime(host, required=required, preferred=recipe.runtime, host_tools=not image)
    )
    # A replay writes to no mount.
    if image := imaging.image_for(runtime, image, adapter.id, (), reporter):
        tools = Tools()
        found = (
            imaging.image_id(caller, runtime, image)
            if options.image
            else imaging.recorded_image_id(caller, runtime, image, recipe.image_id)
        )
        recipe = replace(recipe, image=image, image_id=found)
    else:
        recipe, tools = _host_tools(
            caller, recipe if agent else replace(recipe, argv=("sh",), program=None), own, adapter
        )
    recipe = replace(
        recipe,
        terminal=recipe.terminal and (caller.stdio.terminal_size() or recipe.terminal),
        every_turn=recipe.every_turn and options.fs,
    )
    piped, typing, timeout_s = read_input(trace, stored[INPUT_FILE] if agent else None, reporter)
    if agent and recipe.terminal and not typing and "exit_code" not in trace.manifest:
        # Its sidecar was killed, and any keys went with it. The agent must not wait for them for ever.
        typing = Typing(cut_off=True)
    if typing:
        # A fork keeps its own, which is timed by its own turns.
        del stored[INPUT_FILE]
    if options.env or options.mount or options.image:
        # A fork of a stranger's run must not come to carry this user's signature.
        key = vault_key if own else os.urandom(32)
        stored[RECIPE_FILE] = _as_forked(recorded, recipe, passed, options).signed(key)
    inherited = {key: value for key, value in trace.manifest.items() if key in _INHERITED}
    plan = Plan(
        trace.dir.resolve(),
        recipe,
        tools,
        {**restorer.value(inherited), "parent_run": trace.run_id},
        vault_key,
        side_files={name: value for name, value in stored.items() if value is not None},
        secret_env=passed.env,
        secrets=tuple(secrets),
        quiet_hosts=adapter.quiet_hosts,
        timeout_s=options.timeout or timeout_s,
        network=taped_plan(trace.run_id, restorer.value(trace.side_file(NETWORK_FILE))),
        tape=True,
        piped_input=piped,
        carried=carried,
        typing=typing,
        own=own,
        cut_off=is_cut_off(runtime, reporter),
        unboxed=unboxed,
    )
    return set_up(caller, plan, runtime, options) if install else plan, runtime


def set_up(caller: Caller, plan: Plan, runtime: Runtime, options: Restaging) -> Plan:
    if not plan.recipe.install:
        return plan
    from orca_runner.runs.installing import installed

    return installed(caller, plan, runtime, options.setup_allow)


def _grants(caller: Caller, recipe: Recipe, own: bool, options: Restaging) -> tuple[Recipe, dict[str, str]]:
    """What reaches the agent from this host: what the user grants now, or granted when recording."""
    root, cwd, host, reporter = caller.root, caller.cwd, caller.host, caller.reporter
    mounts = [HostMount.parse(text, cwd, host.home) for text in options.mount]
    exposed = {os.path.relpath(cwd / path, root) for path in options.expose}
    given = asked_variables(options.env, host, reporter)
    withheld = []
    for mount in recipe.mounts:
        if mount.target not in [granted.target for granted in mounts]:
            if own and mount.source.exists():
                mounts.append(mount)
            else:
                withheld.append(f"--mount {mount.source}:{mount.target}{':rw' if mount.writable else ''}")
    for name in recipe.secret_env:
        if own and name in host.env:
            given.setdefault(name, host.env[name])
        elif name not in given:
            withheld.append(f"--env {name}")
    shown = tuple(path for path in recipe.start.exposed if own or path in exposed)
    withheld += [f"--expose {path}" for path in recipe.start.exposed if path not in shown]
    if withheld:
        reporter.log("warn", "replay.withheld", hint=f"the recording also had: {' '.join(withheld)}")
    return replace(recipe, mounts=tuple(mounts), start=replace(recipe.start, exposed=shown)), given


def _as_forked(recorded: Recipe, staged: Recipe, passed: Passed, options: Restaging) -> Recipe:
    """What a fork keeps, so that it replays without being given its flags again."""
    private = dict.fromkeys((*recorded.secret_env, *sorted(passed.private)))
    plain = {name: value for name, value in passed.env.items() if name not in private}
    mounts = {mount.target: mount for mount in (*recorded.mounts, *staged.mounts)}
    image = staged if options.image else recorded
    return replace(
        recorded,
        env=recorded.env | plain,
        secret_env=tuple(private),
        mounts=tuple(mounts.values()),
        image=image.image,
        image_id=image.image_id,
    )


def _dependencies(recipe: Recipe, root: Path, carried: Container[str], reporter: Reporter) -> Recipe:
    usable = []
    for dependency in recipe.start.dependencies:
        if dependency.path in carried:
            usable.append(dependency)
            continue
        folder = root / dependency.path
        if not (dependency.path in recipe.start.exposed or dependencies.is_installed(root, dependency.path)):
            reporter.log(
                "warn",
                "replay.environment",
                missing=dependency.path,
                hint="install the project's dependencies",
            )
            continue
        usable.append(dependency)
        if dependencies.digest(folder) != dependency.digest:
            hint = "install the dependencies from the lock file of the recording"
            reporter.log("warn", "replay.environment", changed=dependency.path, hint=hint)
    return replace(recipe, start=replace(recipe.start, dependencies=tuple(usable)))


def _host_tools(caller: Caller, recipe: Recipe, own: bool, adapter: Adapter) -> tuple[Recipe, Tools]:
    """The recorded PATH and program where this host has them, and this user's in their place where not."""
    root, host, reporter, name = caller.root, caller.host, caller.reporter, recipe.argv[0]
    recorded = recipe.env.get("PATH", "").split(os.pathsep)
    current = host.env.get("PATH", os.defpath).split(os.pathsep)
    search = [_moved(folder, recipe.workspace, root) for folder in recorded] if own else []
    in_workspace = "/" in name and (recipe.cwd / name).is_relative_to(recipe.workspace)
    if ("/" not in name and not shutil.which(name, path=os.pathsep.join(search))) or not own:
        search += current
        recorded += [_moved(folder, root, recipe.workspace) for folder in current]
    recipe = replace(recipe, env={**recipe.env, "PATH": os.pathsep.join(dict.fromkeys(recorded))})
    found = None if in_workspace else shutil.which(name, path=os.pathsep.join(search))
    # A stranger's run must not pick a file of ours to be shown to it.
    tools = agent_tools(
        adapter, os.pathsep.join(search), Path(found) if found and (own or "/" not in name) else None
    )

    if (pinned := recipe.program) and not (
        found
        and programs.identify(host, Path(found).resolve()) == pinned.digest
        # A Python package's launcher is the same in every version.
        and (adapter.pinned or harness_version(adapter, Path(found)) == pinned.version)
    ):
        version = f"version {pinned.version}" if pinned.version else "the recorded version"
        if kept := programs.kept(host, pinned.digest):
            reporter.log("info", "replay.agent", using=f"the kept copy of {version}")
            tools = replace(tools, mounts=(*tools.mounts, Mount(kept.parent, _KEPT_AGENT, "read")))
            return replace(recipe, argv=(str(_KEPT_AGENT / kept.name), *recipe.argv[1:])), tools
        if not found:
            raise UsageError(f"{name} is not on PATH", f"install {version} of it")
        reporter.log(
            "warn", "replay.environment", changed=name, hint=f"install {version} for an exact replay"
        )
    elif not found and not in_workspace:
        raise UsageError(
            f"the recorded program {name} is not installed here", "install it, or put it on PATH"
        )
    return recipe, tools


def _moved(folder: str, old: Path, new: Path) -> str:
    return str(new / Path(folder).relative_to(old)) if Path(folder).is_relative_to(old) else folder
