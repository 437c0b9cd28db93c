"""`orca quickstart`: the whole round on a small project, with a scripted model in place of a real one."""

import shlex
import subprocess
from dataclasses import dataclass, replace
from pathlib import Path
from typing import get_args

import pygit2

from orca_runner.agents.route import Provider
from orca_runner.host import Host
from orca_runner.quickstart.material import AGENT_ARGS, RIVALS, SCRIPT, SHARED_STEPS, TEST_ARGS, write_project
from orca_runner.runs.caller import Caller
from orca_runner.runs.compare import Contest, compare
from orca_runner.runs.fork import Going
from orca_runner.runs.grading import Check
from orca_runner.runs.homecoming import apply_run
from orca_runner.runs.record import RecordOptions, record
from orca_runner.runs.replay import replay
from orca_runner.runs.restage import Restaging
from orca_runner.runs.results import Recorded, Replayed
from orca_runner.runtimes.choice import choose_runtime
from orca_runner.runtimes.console import Stdio
from orca_runner.runtimes.engine import ENGINE_VARIABLES
from orca_runner.runtimes.far.runtime import FarRuntime
from orca_runner.runtimes.interpreter import PYTHON
from orca_runner.scripted.model import ScriptedModel
from orca_runner.trace.reader import Trace
from orca_runner.views.comparison import Comparison
from orca_runner.workspace.pending import discard


@dataclass(frozen=True)
class Tour:
    ok: bool
    dir: Path
    model: str
    tests_pass_before: bool
    record: Recorded
    replay: Replayed
    tests_pass_after: bool
    compare: Comparison


def take_tour(caller: Caller, folder: Path, runtime: str | None) -> Tour:
    # Chosen first, so that a machine with no sandbox is not left with a half-made project.
    chosen = choose_runtime(
        caller.host, required=runtime or caller.host.env.get("ORCA_RUNTIME"), host_tools=True
    )
    runtime, python = chosen.name, "python3" if isinstance(chosen, FarRuntime) else str(PYTHON)
    # None of the user's keys, base URLs or proxies takes part.
    env = caller.host.bare_env("LANG", *ENGINE_VARIABLES, "KUBE", "ORCA_KUBE_")
    caller = replace(
        caller, root=folder, cwd=folder, host=Host({**env, "ANTHROPIC_API_KEY": "made-up-for-quickstart"})
    )
    write_project(folder)
    _commit(folder)
    before = _tests_pass(folder)
    caller.reporter.log("info", "quickstart.model", scripted=True, note="no key and no network are used")
    with ScriptedModel(SCRIPT) as model:
        options = RecordOptions(runtime=runtime, upstreams=_all_at(model.url))
        recorded = record(caller, "generic-openai", [python, *AGENT_ARGS], options)
    # The agent would only print the same again.
    quiet = replace(caller, stdio=Stdio())
    replayed = replay(quiet, Trace.open(recorded.run_dir), Restaging(runtime), strict=True, report=True)
    apply_run(caller, recorded.run_dir)
    after = _tests_pass(folder)
    compared = _compare(quiet, Trace.open(recorded.run_dir), runtime, python)
    verdicts = [entry.verdict for entry in compared.entries]
    ok = not before and after and recorded.exit_code == replayed.exit_code == 0
    ok = ok and verdicts == ["pass", "pass", "fail"]
    return Tour(ok, folder, "scripted", before, recorded, replayed, after, compared)


def _compare(caller: Caller, trace: Trace, runtime: str, python: str) -> Comparison:
    requests = [event.seq for event in trace.events() if event.type == "model.request"]
    contest = Contest(list(RIVALS), Check(shlex.join([python, *TEST_ARGS])))
    with ScriptedModel(RIVALS) as models:
        going = Going(requests[SHARED_STEPS] - 1, upstreams=_all_at(models.url))
        (found,) = compare(caller, [trace], contest, going, Restaging(runtime))
    # The checkout has its fix, so the forks' edits need not wait for `apply`.
    for entry in found.entries:
        if entry.fork_run_id and not entry.baseline:
            discard(caller.host, caller.root, entry.fork_run_id)
    return found


def _all_at(url: str) -> dict[Provider, str]:
    """A provider that is left out would be routed to the user's gateway, and need its key."""
    return dict.fromkeys(get_args(Provider), url)


def _commit(folder: Path) -> None:
    """A repository of its own keeps the project apart from any that `folder` lies in."""
    repository = pygit2.init_repository(folder, initial_head="main")
    repository.index.add_all()
    repository.index.write()
    author = pygit2.Signature("orca quickstart", "quickstart@example.invalid")
    repository.create_commit("HEAD", author, author, "Split bills\n", repository.index.write_tree(), [])


def _tests_pass(folder: Path) -> bool:
    return subprocess.run([PYTHON, *TEST_ARGS], cwd=folder, env={}, capture_output=True).returncode == 0
