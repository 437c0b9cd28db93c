"""What `--no-sandbox` changes in a plan, what it refuses, and what it says is lost."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from orca_runner.agents.adapter import Adapter
from orca_runner.agents.model_hosts import MODEL_HOSTS
from orca_runner.agents.setup import Setup
from orca_runner.config.project import ProjectConfig
from orca_runner.errors import UsageError
from orca_runner.host import Host
from orca_runner.replay.moves import Moves
from orca_runner.runs.caller import Caller
from orca_runner.runs.network import NetworkOptions, granted, live_plan, with_vendor_keys
from orca_runner.runs.outside import takes_fetch_hook
from orca_runner.runs.plan import NoSandbox
from orca_runner.runs.recipe import Recipe
from orca_runner.sidecar.egress import Egress, EgressPlan

if TYPE_CHECKING:
    from orca_runner.runs.record import RecordOptions
    from orca_runner.runs.restage import Restaging

_LOST = "egress is not enforced, and the agent can read and change all that you can"


def record_unboxed(caller: Caller, project: ProjectConfig, options: RecordOptions) -> NoSandbox:
    network = options.network
    _refuse(runtime=options.runtime, image=options.image, mount=options.mount)
    _refuse(setup=options.setup, allow=network.allow, tunnel=network.tunnel, egress=network.egress)
    caller.reporter.log("warn", "sandbox.off", files="your checkout itself", hint=_LOST)
    wished = project.tls_intercept or project.tls_hosts
    proxied = network.tls_hosts or (wished if network.tls_intercept is None else network.tls_intercept)
    return NoSandbox(in_place=True, proxied=bool(proxied))


def replay_unboxed(caller: Caller, recipe: Recipe, options: Restaging, own: bool) -> NoSandbox | None:
    if options.sandbox:
        return None
    _refuse(runtime=options.runtime, image=options.image, mount=options.mount)
    needs = {
        "an image": recipe.image,
        "a setup": recipe.install,
        "MCP servers": recipe.mcp_servers,
        "a writable mount": any(mount.writable for mount in recipe.mounts),
    }
    if need := next((name for name, had in needs.items() if had), None):
        raise UsageError(
            f"the recording had {need}, which only a sandbox can replay", "leave out --no-sandbox"
        )
    files = "your checkout itself" if options.in_place else "a scratch copy"
    hint = _LOST if own else f"{_LOST}; and its commands come from a run that you did not record"
    caller.reporter.log("warn", "sandbox.off", files=files, hint=hint)
    # Tools that honour a proxy are then answered from the recording, or refused.
    return NoSandbox(in_place=options.in_place, proxied=True)


def unenforced(
    setup: Setup, egress: Egress, adapter: Adapter, host: Host, unboxed: NoSandbox
) -> tuple[Setup, Egress, EgressPlan]:
    """For a recording: the setup, the grants that a fork of it will have, and its own network."""
    if unboxed.proxied:
        setup = with_vendor_keys(setup, egress)
    if takes_fetch_hook(adapter.id):
        hosts = host.env.get("ORCA_INSTRUMENT_HOSTS") or ",".join(MODEL_HOSTS)
        added = ",".join(f"+{name.strip()}" for name in hosts.split(",") if name.strip())
        egress = granted(egress, ProjectConfig(), NetworkOptions(tls_hosts=added))
    live = replace(egress, allow=(), tunnel=(), open=unboxed.proxied, hosted_tools=True, unenforced=True)
    return setup, egress, live_plan(live, setup)


def own_home(env: Mapping[str, str], files: Collection[str], host: Host, scratch: Path) -> dict[str, str]:
    """For a recording: `env`, with a throw-away HOME if the adapter has made settings files for one."""
    if not (tops := {name.partition("/")[0] for name in files} - {".gitconfig"}):
        return dict(env)
    home = scratch / "home"
    moves = Moves({str(host.home / top): str(home / top) for top in tops})
    moved = {name: value if name == "PATH" else moves.text(value) for name, value in env.items()}
    return moved | {"HOME": str(home)}


def _refuse(**flags: object) -> None:
    for name, value in flags.items():
        if value:
            raise UsageError(f"--{name} is for a sandbox", "leave it out, or leave out --no-sandbox")
