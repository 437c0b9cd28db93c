"""Recording: decide what the agent gets, capture the workspace, and run with an empty tape."""

import os
import shutil
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from orca_runner.agents.registry import find_adapter
from orca_runner.agents.route import Provider
from orca_runner.agents.setup import harness_version, prepare
from orca_runner.config.consent import public_url, require_consent
from orca_runner.config.project import ProjectConfig, load_project
from orca_runner.errors import UsageError
from orca_runner.reporter import Reporter
from orca_runner.runs import imaging, programs
from orca_runner.runs.box import agent_tools, base_env
from orca_runner.runs.caller import Caller
from orca_runner.runs.continuing import continuation
from orca_runner.runs.execute import execute
from orca_runner.runs.live import live_run
from orca_runner.runs.network import NetworkOptions, granted, live_plan, setup_hosts, with_vendor_keys
from orca_runner.runs.plan import Plan
from orca_runner.runs.recipe import RECIPE_FILE, HostMount, Install, Program, Recipe, usable_target
from orca_runner.runs.results import Recorded
from orca_runner.runs.taps import can_tap
from orca_runner.runtimes.base import agent_ids
from orca_runner.runtimes.choice import choose_runtime
from orca_runner.runtimes.unboxed import Unboxed
from orca_runner.sidecar.egress import Egress
from orca_runner.sidecar.job import Outcome
from orca_runner.trace.store import Store
from orca_runner.trace.vault import user_key
from orca_runner.workspace.capture import capture
from orca_runner.workspace.carrying import carry
from orca_runner.workspace.copies import surveying
from orca_runner.workspace.pending import pending_dir, waiting
from orca_runner.workspace.root import check_root
from orca_runner.workspace.shadow import Shadow

DEFAULT_HISTORY = 50
_MANIFEST_VARIABLES = ("TERM", "LANG", "LC_ALL", "PATH", "HOME", "SHELL", "TZ", "USER", "PWD")


@dataclass(frozen=True)
class RecordOptions:
    """The flags of `orca record`. None leaves the choice to `orca.toml`; lists add to its lists."""

    runtime: str | None = None
    image: str | None = None
    env: Sequence[str] = ()
    mount: Sequence[str] = ()
    expose: Sequence[str] = ()
    track: Sequence[str] = ()
    history: int | None = None
    timeout: float | None = None
    upstreams: Mapping[Provider, str] = field(default_factory=dict)
    fs: bool = True
    trust: bool = False
    shell: bool = True
    agent_spans: bool = True
    mcp_config: str | Path | None = None
    setup: str | None = None
    setup_allow: Sequence[str] = ()
    network: NetworkOptions = field(default_factory=NetworkOptions)
    sandbox: bool = True


def record(caller: Caller, agent: str, args: Sequence[str], options: RecordOptions) -> Recorded:
    """Every refusal comes before anything is written."""
    root, cwd, host, reporter, stdio = caller.root, caller.cwd, caller.host, caller.reporter, caller.stdio
    adapter = find_adapter(agent)
    check_root(root, host.home)
    if not usable_target(root) or not usable_target(host.home):
        raise UsageError(
            f"a sandbox cannot have its workspace at {root} and HOME at {host.home}", "move the project"
        )
    project = load_project(root)
    egress = granted(Egress(model_hosts=adapter.model_hosts), project, options.network)
    install = _install(options, project) if options.sandbox else None
    consent = partial(require_consent, host, reporter, granted=options.trust)
    consent(project.path, project.content, project.wishes)
    mounts = [HostMount.parse(text, root, host.home) for text in project.mount]
    mounts += [HostMount.parse(text, cwd, host.home) for text in options.mount]
    _check_writable(mounts, root)
    image = imaging.typed(caller, options.image) or project.image
    wanted = (
        options.runtime or host.env.get("ORCA_RUNTIME") or project.runtime or ("docker" if image else None)
    )
    unboxed = None
    if not options.sandbox:
        from orca_runner.runs.no_sandbox import own_home, record_unboxed, unenforced

        unboxed = record_unboxed(caller, project, options)
        image, mounts = None, []
    runtime = Unboxed() if unboxed else choose_runtime(host, required=wanted)
    mcp_config = Path(os.path.normpath(cwd / options.mcp_config)) if options.mcp_config else None
    setup = prepare(
        adapter,
        args,
        host=host,
        root=root,
        cwd=cwd,
        upstreams={**project.upstream, **options.upstreams},
        pass_env=[*project.env, *options.env],
        consent=consent,
        reporter=reporter,
        mcp_config=mcp_config,
        capture_mcp=can_tap(runtime),
        boxed=not unboxed,
    )
    image = imaging.image_for(runtime, image, adapter.id, mounts, reporter)
    image_id = imaging.image_id(caller, runtime, image, None if options.image else consent) if image else None
    if unboxed:
        setup, egress, network = unenforced(setup, egress, adapter, host, unboxed)
    else:
        setup, network = with_vendor_keys(setup, egress), live_plan(egress, setup)
    env = base_env(host, cwd, host_tools=not image) | dict(setup.env)
    program = None if image else _find_program(setup.argv[0], env["PATH"], cwd)
    pinned = None
    if program and adapter.program:
        real = program.resolve()
        digest = programs.keep(host, real, reporter) if adapter.pinned else programs.identify(host, real)
        pinned = Program(digest, harness_version(adapter, program))
    earlier_run = continuation(caller, adapter, setup.argv, env, setup.router.context.masker.known)
    if unboxed and (run_id := earlier_run.run_id):
        raise UsageError(f"the edits of {run_id} are not in the checkout", f"run `orca apply {run_id}` first")
    vault_key = user_key(host.config_dir)
    if earlier := [run for run in waiting(host, root) if run != earlier_run.run_id]:
        hint = "see them with `orca diff RUN`, then `orca apply RUN` or `orca apply RUN --discard`"
        reporter.log("info", "apply.waiting", runs=len(earlier), newest=earlier[0], hint=hint)

    run_dir = Store(root).new_run()
    with (
        live_run(host, reporter, runtime, run_dir) as live,
        # A setup command may need the copy first.
        nullcontext() if install else surveying(root, host, hold=live.scratch),
    ):
        history = next(n for n in (options.history, project.history, DEFAULT_HISTORY) if n is not None)
        start = capture(
            root,
            run_dir,
            host,
            reporter,
            track=[*setup.track, *project.track, *(_from_root(path, root, cwd) for path in options.track)],
            expose=[*project.expose, *(_from_root(path, root, cwd) for path in options.expose)],
            history=history,
            overrides=setup.overrides,
            mask_env=setup.mask_env,
            on_top=earlier_run.pending,
        )
        if earlier_run.pending:
            carry(earlier_run.pending, pending_dir(host, root, run_dir.name))
        if unboxed:
            env = own_home(env, setup.home_files, host, live.scratch)
        recipe = Recipe(
            runtime=runtime.name,
            argv=earlier_run.argv,
            env=env,
            workspace=root,
            cwd=cwd,
            home=Path(env["HOME"]),
            home_tree=Shadow(run_dir / "fs").write_files(setup.home_files),
            start=start,
            image=image,
            image_id=image_id,
            program=pinned,
            install=install,
            terminal=stdio.terminal_size(),
            sessions=earlier_run.sessions,
            home_texts=earlier_run.home_texts,
            every_turn=options.fs,
            shell=options.shell and can_tap(runtime),
            agent_spans=options.agent_spans and can_tap(runtime),
            mcp_servers=tuple(setup.mcp.names),
            mcp_config=mcp_config,
            mounts=tuple(mounts),
            secret_env=tuple(setup.private_env),
            egress=egress,
            upstreams={provider: public_url(url) for provider, url in options.upstreams.items()},
        )
        manifest: dict[str, Any] = {
            "adapter": {
                "id": adapter.id,
                **({"harness_version": pinned.version} if pinned and pinned.version else {}),
            },
            "argv": [agent, *args],
            "cwd": str(cwd),
            **({"git": git} if (git := start.manifest_git()) else {}),
            "env_allowlisted": {name: env[name] for name in _MANIFEST_VARIABLES if name in env},
        }
        plan = Plan(
            run_dir,
            recipe,
            agent_tools(adapter, env.get("PATH", ""), program),
            manifest,
            vault_key,
            side_files={RECIPE_FILE: recipe.signed(vault_key)},
            secret_env=setup.private_env,
            secrets=tuple(setup.secrets),
            routes=tuple(setup.routes),
            network=network,
            unboxed=unboxed,
            mcp=setup.mcp.access,
            quiet_hosts=adapter.quiet_hosts,
            timeout_s=options.timeout or project.timeout,
        )
        if install:
            from orca_runner.runs.installing import installed

            plan = installed(caller, plan, runtime)
            plan = replace(plan, side_files={**plan.side_files, RECIPE_FILE: plan.recipe.signed(vault_key)})
        reporter.log("info", "record.start", run=run_dir.name, adapter=adapter.id, runtime=runtime.name)
        outcome = execute(caller, plan, live)
    earlier_run.settle(caller)
    _report(outcome, adapter.id, reporter)
    return Recorded(
        run_id=run_dir.name,
        run_dir=run_dir,
        runtime=runtime.name,
        events=outcome.events,
        model_exchanges=outcome.model_exchanges,
        exit_code=1 if outcome.exit_code is None else outcome.exit_code,
        changed_files=outcome.changed_files,
        pending=outcome.pending,
        refused=outcome.refused,
    )


def _install(options: RecordOptions, project: ProjectConfig) -> Install | None:
    """An empty `--setup` turns the project's off."""
    command = (project.setup if options.setup is None else options.setup) or ""
    if options.setup_allow and not command.strip():
        raise UsageError("--setup-allow is for a setup command", "add --setup")
    hosts = setup_hosts([*project.setup_allow, *options.setup_allow])
    return Install(command, hosts) if command.strip() else None


def _report(outcome: Outcome, adapter: str, reporter: Reporter) -> None:
    """Say what makes a recording worth less than it looks."""
    if not outcome.model_exchanges:
        hint = (
            "exec sets no base URL; use `orca record -- COMMAND`, or point the agent at $ORCA_PROXY_URL"
            if adapter == "exec"
            else "the agent ended first, or does not take its base URL from the environment"
        )
        reporter.log("warn", "capture.empty", reason="no model call was captured", hint=hint)
    elif outcome.model_errors:
        failed = f"{outcome.model_errors}/{outcome.model_exchanges}"
        reporter.log("warn", "capture.errors", failed=failed, last=outcome.last_error)


def _find_program(name: str, search_path: str, cwd: Path) -> Path:
    folders = os.pathsep.join(str(cwd / folder) for folder in search_path.split(os.pathsep))
    if found := shutil.which(cwd / name if "/" in name else name, path=folders):
        return Path(os.path.normpath(found))
    raise UsageError(
        f"{name} is not an executable file" if "/" in name else f"{name} is not on PATH",
        "install it or correct the command; for a program that lives in an image, pass --image",
    )


def _from_root(path: str, root: Path, cwd: Path) -> str:
    """A path as typed in `cwd`, for the workspace's root."""
    if cwd == root and not os.path.isabs(path):
        return path
    return os.path.relpath(cwd / path, root)


def _check_writable(mounts: Sequence[HostMount], root: Path) -> None:
    for mount in mounts:
        if mount.writable and mount.source.is_relative_to(root):
            raise UsageError(
                f"{mount.source} is in the checkout, which a run never writes",
                "leave it out, and use `orca apply`",
            )
        stat = mount.source.stat()
        uid = agent_ids()[0]
        if mount.writable and os.getuid() == 0 and stat.st_uid != uid and not stat.st_mode & 0o002:
            raise UsageError(
                f"root's agent runs as uid {uid}, which cannot write {mount.source}", f"chown it to {uid}"
            )
