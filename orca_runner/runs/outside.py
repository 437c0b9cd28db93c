"""`--no-sandbox`: from a plan to a process on the host, with host paths in place of a sandbox's."""

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path, PurePath

from orca_runner.agents.claude_sessions import apart_from_home, slug
from orca_runner.agents.registry import find_adapter
from orca_runner.agents.route import PROXY_PORT
from orca_runner.agents.variables import CA_FILES, PROXIES
from orca_runner.host import Host
from orca_runner.replay.moves import Moves
from orca_runner.runs.box import home_files
from orca_runner.runs.caller import Caller
from orca_runner.runs.plan import Plan
from orca_runner.runtimes import layout
from orca_runner.runtimes.base import Box, Mount, Sandbox
from orca_runner.runtimes.interpreter import PACKAGE
from orca_runner.runtimes.unboxed import OnHost
from orca_runner.sidecar.job import Outside
from orca_runner.workspace import layout as stored
from orca_runner.workspace.start import HISTORY_MOUNT

_OURS = Path("/opt/orca")
# Many programs share these, so the agent's own files join the user's there and do not hide them.
_SHARED = tuple(map(PurePath, (".", ".config", ".local", ".local/share", ".local/state", ".cache")))
# What a sandbox makes up, and a recording on the host has for real.
_REAL = ("USER", "LOGNAME", "HOSTNAME")


def unboxed(plan: Plan, caller: Caller, copy: Path, scratch: Path) -> Box:
    """The box with the recorded paths. Its mounts say what stands for each; `scratch` is an empty folder."""
    recipe, host = plan.recipe, caller.host
    home = scratch / "home" if plan.tape else recipe.home
    mounts = [Mount(home, recipe.home, "write"), Mount(copy, recipe.workspace, "write"), *plan.tools.mounts]
    mounts += [Mount(mount.source, mount.target, "read") for mount in recipe.mounts]
    if copy != caller.root:
        _furnish(copy, plan, caller.root)
    env = {**recipe.env, **plan.secret_env}
    return Box(
        recipe.argv,
        env if plan.tape else _with_users(env, plan, host),
        recipe.cwd,
        recipe.workspace,
        tuple(mounts),
        terminal=recipe.terminal,
    )


def on_host(plan: Plan, caller: Caller, box: Box, sandbox: Sandbox) -> tuple[Box, Outside]:
    """Give `box` the host's paths and the proxy's port, and make its HOME."""
    assert plan.unboxed and isinstance(sandbox, OnHost)
    recipe, host = plan.recipe, caller.host
    places = {str(mount.target): str(mount.source) for mount in box.mounts}
    cwd = sandbox.view / recipe.cwd.relative_to(recipe.workspace)
    if cwd != recipe.cwd:
        places |= {slug(recipe.workspace): slug(sandbox.view), slug(recipe.cwd): slug(cwd)}
        places[_gemini_folder(recipe.cwd)] = _gemini_folder(cwd)
    moves = Moves({**places, f"127.0.0.1:{PROXY_PORT}": f"127.0.0.1:{sandbox.port}"})
    home = Path(places.get(str(recipe.home), recipe.home))
    if home != host.home:
        files = {
            moves.text(name): (moves.body(data), mode) for name, (data, mode) in home_files(plan).items()
        }
        layout.write_files(home, files | apart_from_home(files, host.home))
        _link_home(host.home, home, PurePath(), {caller.root: sandbox.view})

    ours = str(_OURS / "tls")
    env = {
        name: moves.text(value)
        for name, value in box.env.items()
        if plan.unboxed.proxied or not value.startswith(ours)
    }
    hosts = dict.fromkeys(name for egress in plan.network.grants for name in egress.model_hosts)
    if hosts and takes_fetch_hook(plan.manifest["adapter"]["id"]):
        env |= _fetch_hook(env, hosts)
    box = replace(box, argv=tuple(map(moves.text, box.argv)), env=env, cwd=cwd)
    shown = {old: new for old, new in places.items() if not old.startswith(("/etc/", f"{_OURS}/"))}
    return box, Outside(moves=shown if plan.tape else {})


def takes_fetch_hook(adapter_id: str) -> bool:
    """The agents with a launch of their own are given their base URLs, and some are Bun programs."""
    return find_adapter(adapter_id).read_settings is None


def _gemini_folder(cwd: Path) -> str:
    """Gemini CLI names it after the project's folder, and quotes it in its prompt."""
    return ".gemini/tmp/" + (re.sub(r"[^a-z0-9]+", "-", cwd.name.lower()).strip("-") or "project")


def _with_users(env: Mapping[str, str], plan: Plan, host: Host) -> dict[str, str]:
    """A recording's agent has the user's whole environment, under what its adapter sets."""
    assert plan.unboxed
    adapter = find_adapter(plan.manifest["adapter"]["id"])
    # These would lead it back to the settings that hold the real addresses.
    dropped = {*adapter.moved_by.values(), "CLAUDE_CONFIG_DIR"} if plan.recipe.home != host.home else set()
    if plan.unboxed.proxied:
        dropped |= {*PROXIES, *CA_FILES, "CURL_CA_BUNDLE"}
    made_up = {*_REAL, *(name for name in PROXIES if not (plan.unboxed.proxied and "s_" in name.lower()))}
    users = {name: value for name, value in host.env.items() if name not in dropped}
    direct = ",".join(filter(None, [env.get("NO_PROXY"), users.get("no_proxy") or users.get("NO_PROXY")]))
    ours = {name: value for name, value in env.items() if name not in made_up}
    return users | ours | {"NO_PROXY": direct, "no_proxy": direct}


def _fetch_hook(env: Mapping[str, str], hosts: Iterable[str]) -> dict[str, str]:
    hook = PACKAGE / "runtimes/fetch_hook.cjs"
    options = {"NODE_OPTIONS": f'--require "{hook}"', "BUN_OPTIONS": f"--preload={hook}"}
    added = {name: f"{option} {env.get(name, '')}".strip() for name, option in options.items()}
    return added | {"ORCA_INSTRUMENT_HOSTS": ",".join(hosts)}


def _link_home(real: Path, home: Path, inner: PurePath, redirects: Mapping[Path, Path]) -> None:
    """Link all of the user's that the agent has no version of, so that tools find their settings and caches.

    `~/project` must lead to the copy, and not to the checkout.
    """
    for name in os.listdir(real / inner) if os.access(real / inner, os.R_OK | os.X_OK) else ():
        source, link = real / inner / name, home / inner / name
        on_the_way = any(source.resolve() in place.parents for place in redirects)
        if (on_the_way and not source.is_symlink()) or (inner / name in _SHARED and link.is_dir()):
            link.mkdir(exist_ok=True)
            _link_home(real, home, inner / name, redirects)
        elif not os.path.lexists(link):
            link.symlink_to(redirects.get(source.resolve(), source))


def _furnish(copy: Path, plan: Plan, root: Path) -> None:
    """What a sandbox would have mounted in the copy: the history, and the dependency folders."""
    recorded = stored.read_versioned(plan.source / stored.LAYOUT_FILE, stored.Layout)
    for repository in recorded.repositories if recorded else ():
        alternates = copy / os.fsdecode(repository.path) / ".git/objects/info/alternates"
        if alternates.is_file() and alternates.read_text().strip() == HISTORY_MOUNT:
            alternates.write_bytes(os.fsencode(plan.source / "history/objects") + b"\n")
    for dependency in plan.recipe.start.dependencies:
        source = plan.carried.get(dependency.path, root / dependency.path)
        # A folder of links, as a pattern such as `node_modules/` does not match a link.
        for name in os.listdir(source) if source.is_dir() and (copy / dependency.path).is_dir() else ():
            if not os.path.lexists(link := copy / dependency.path / name):
                link.symlink_to(source / name)
