"""`orca test --update`: recording a bundle again, with the same command on today's checkout."""

import json
import os
import shlex
import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from orca_runner.agents.libraries import NO_UPDATE_CHECKS
from orca_runner.agents.registry import find_adapter
from orca_runner.agents.route import PROXY_URL
from orca_runner.agents.variables import PLACEHOLDER, ROUTING
from orca_runner.errors import OrcaError, UsageError
from orca_runner.runs.box import base_env
from orca_runner.runs.bundling import export_bundle, open_bundle
from orca_runner.runs.caller import Caller
from orca_runner.runs.imaging import is_file
from orca_runner.runs.record import RecordOptions, record
from orca_runner.runs.restage import Restaging, restage
from orca_runner.runs.verdicts import Case
from orca_runner.runtimes.console import Stdio
from orca_runner.sharing.carried import carried_trees
from orca_runner.sharing.staging import staging
from orca_runner.trace.reader import Trace
from orca_runner.workspace.bundles import SUFFIX


def update(
    caller: Caller, case: Case, restaging: Restaging, judge: Callable[[str, Caller], Case], *, trust: bool
) -> Case:
    """The bundle is replaced only by one that has passed."""
    caller = replace(caller, stdio=Stdio())
    try:
        path = caller.finder.bundle(case.name)
        if path is None:
            raise UsageError("it is no bundle", "use `orca record`")
        old = Trace.open(open_bundle(path, caller.host))
        new = Trace.open(_record_again(caller, old, path, restaging, trust))
        if (code := new.manifest.get("exit_code")) not in (0, old.manifest.get("exit_code")):
            raise UsageError(f"the agent exited {code}", f"see `orca show {new.run_id}`")
        with staging(path.parent) as stage:
            fresh = stage / f"new{SUFFIX}"
            export_bundle(caller, new, fresh, with_deps=bool(carried_trees(old)), force=False)
            again = judge(str(fresh), caller)
            if again.verdict != "pass":
                return replace(again, name=case.name, message=f"not updated: {again.message}")
            fresh.replace(path.resolve())
    except (OrcaError, OSError) as error:
        return replace(case, message=f"not updated: {error}\n{case.message}")
    return replace(again, name=case.name, updated=True)


def _record_again(caller: Caller, old: Trace, path: Path, restaging: Restaging, trust: bool) -> Path:
    plan, runtime = restage(caller, old, restaging, install=False)
    recipe, (agent, *args) = plan.recipe, plan.manifest["argv"]
    adapter = find_adapter(agent)
    ours = {*base_env(caller.host, caller.cwd, host_tools=True), *ROUTING, *adapter.env}
    ours |= {*NO_UPDATE_CHECKS, "RIPGREP_CONFIG_PATH"}
    env = [
        f"{name}={value}"
        for name, value in recipe.env.items()
        if name not in ours and PLACEHOLDER not in value and PROXY_URL not in value
    ]
    if recipe.terminal:
        raise UsageError("it was recorded in a terminal", "record it again with `orca record`")
    # The bundle may be a stranger's, and an agent's arguments and variables can say where a key goes.
    wishes = [f"run {shlex.join([agent, *args])} with your keys", *(f"set {entry}" for entry in env)]
    wishes += [f"install with {recipe.install.command}"] if recipe.install else []
    caller.consent(trust)(path, json.dumps(wishes).encode(), wishes)
    options = RecordOptions(
        runtime=runtime.name,
        image=str(caller.root / recipe.image) if recipe.image and is_file(recipe.image) else recipe.image,
        env=[*env, *restaging.env],
        mount=[_from(caller.cwd, text) for text in restaging.mount],
        expose=[_from(caller.cwd, text) for text in restaging.expose],
        timeout=restaging.timeout,
        fs=recipe.every_turn,
        trust=trust,
        shell=recipe.shell,
        agent_spans=recipe.agent_spans,
        mcp_config=recipe.mcp_config if plan.own else None,
        setup=recipe.install.command if recipe.install else None,
        setup_allow=restaging.setup_allow if recipe.install else (),
    )
    with tempfile.TemporaryFile() as piped:
        piped.write(plan.piped_input or b"")
        piped.seek(0)
        cwd = caller.root / recipe.cwd.relative_to(recipe.workspace)
        recorded = record(replace(caller, cwd=cwd, stdio=Stdio(piped.fileno())), agent, args, options)
    if not recorded.model_exchanges and any(event.type == "model.request" for event in old.events()):
        raise UsageError("the agent did not reach the model", f"see `orca show {recorded.run_id}`")
    replies = [event for event in Trace.open(recorded.run_dir).events() if event.type == "model.response"]
    if replies and (error := replies[-1].attrs.get("error")):
        raise UsageError(f"the provider failed: {error}", "check your key, and try again")
    return recorded.run_dir


def _from(cwd: Path, text: str) -> str:
    return text if text.startswith("~") else os.path.join(cwd, text)
