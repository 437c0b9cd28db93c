"""`orca doctor`: tries each runtime with a real recording, and looks for what else a run needs."""

import json
import os
import shutil
import socket
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from orca_runner.agents.registry import installed
from orca_runner.agents.setup import harness_version
from orca_runner.config.project import load_project
from orca_runner.errors import OrcaError, SandboxError
from orca_runner.files import private_dir, remove_tree
from orca_runner.host import Host
from orca_runner.reporter import Reporter
from orca_runner.runs.caller import Caller
from orca_runner.runs.record import RecordOptions, record
from orca_runner.runtimes.choice import RUNTIMES, choose_runtime
from orca_runner.runtimes.console import Stdio
from orca_runner.runtimes.engine import ENGINE_VARIABLES
from orca_runner.runtimes.far.runtime import FarRuntime
from orca_runner.runtimes.interpreter import PYTHON
from orca_runner.workspace.root import check_root

_LOW_DISK_BYTES = 1 << 30
# Runs in the sandbox, with the port of a listener on the host. Prints what it found.
_PROBE = """
import json, os, socket, sys
os.rename("folder", "renamed")
print(json.dumps({
    "reached_host": socket.socket().connect_ex(("127.0.0.1", int(sys.argv[1]))) == 0,
    "uid": os.getuid(),
    "overlay": any(line.split()[1:3] == [os.getcwd(), "overlay"] for line in open("/proc/mounts")),
}))
"""


@dataclass(frozen=True)
class Checkup:
    name: str
    status: Literal["ok", "warn", "fail"]
    detail: str
    fix: str | None = None


@dataclass(frozen=True)
class Diagnosis:
    checks: list[Checkup]
    ok: bool


def diagnose(caller: Caller) -> Diagnosis:
    required = caller.host.env.get("ORCA_RUNTIME")
    runtimes = [_runtime(caller, name) for name in (*RUNTIMES, *["kubernetes"] * (required == "kubernetes"))]
    if any(check.status == "ok" and required in (None, check.name) for check in runtimes):
        # One runtime is enough.
        runtimes = [replace(check, status="warn") if check.status == "fail" else check for check in runtimes]
    checks = [*runtimes, _project(caller), _disk(caller.host), *_programs(caller.host)]
    return Diagnosis(checks, all(check.status != "fail" for check in checks))


def _runtime(caller: Caller, name: str) -> Checkup:
    label = f"trying {name}"
    caller.reporter.progress(label, 0, 1)
    try:
        runtime, image = choose_runtime(caller.host, required=name), None
        if isinstance(runtime, FarRuntime):
            runtime.prepare(None, caller.reporter)
            image = runtime.sidecar_image
        return Checkup(name, "ok", f"{_probe(caller.host, name, image)}; {runtime.limits()}")
    except OrcaError as error:
        return Checkup(name, "fail", error.message, error.hint)
    except OSError as error:
        return Checkup(name, "fail", str(error), "check the permissions there and the free disk space")
    finally:
        caller.reporter.progress(label, 1, 1)


def _probe(host: Host, runtime: str, image: str | None) -> str:
    """Record a small program in a project of its own, on the file system that real runs use."""
    folder = Path(tempfile.mkdtemp(dir=private_dir(host.state_dir))).resolve()
    try:
        (private_dir(folder / "project/folder") / "file").touch()
        wanted = ("PATH", "KUBE", "ORCA_KUBE_", *ENGINE_VARIABLES)
        env = {name: value for name, value in host.env.items() if name.startswith(wanted)}
        env.setdefault("KUBECONFIG", str(host.home / ".kube/config"))
        env.setdefault("DOCKER_CONFIG", str(host.home / ".docker"))
        probe_host = Host({**env, "HOME": str(private_dir(folder / "home"))})
        with socket.create_server(("127.0.0.1", 0)) as listener, tempfile.TemporaryFile() as output:
            stdio = Stdio(None, output.fileno(), output.fileno())
            caller = Caller(folder / "project", folder / "project", probe_host, Reporter(), stdio)
            command = ["python3" if image else str(PYTHON), "-ISc", _PROBE, str(listener.getsockname()[1])]
            recorded = record(
                caller, "exec", command, RecordOptions(runtime=runtime, image=image, timeout=30)
            )
            output.seek(0)
            printed = output.read().decode(errors="replace").strip()
    finally:
        remove_tree(folder)
    other = "use the other runtime"
    if recorded.exit_code or not recorded.changed_files:
        raise SandboxError(f"a test program failed in the sandbox: {printed[-300:]}", other)
    found = json.loads(printed)
    if found["reached_host"] or found["uid"] == 0:
        raise SandboxError(f"the sandbox does not isolate: {printed}", other)
    workspace = "an overlay" if found["overlay"] else "a copy"
    return (
        f"recorded a test program as uid {found['uid']}, cut off from this host; the workspace is {workspace}"
    )


def _project(caller: Caller) -> Checkup:
    try:
        check_root(caller.root, caller.host.home)
    except OrcaError as error:
        return Checkup("project", "warn", error.message, error.hint)
    try:
        load_project(caller.root)
    except OrcaError as error:
        return Checkup("project", "fail", error.message, error.hint)
    store = caller.root / ".orca"
    if not os.access(store if store.exists() else caller.root, os.W_OK):
        return Checkup(
            "project", "fail", f"runs cannot be written to {store}", "change its owner, or work in a copy"
        )
    return Checkup("project", "ok", f"runs go to {store}")


def _disk(host: Host) -> Checkup:
    folder = next(path for path in host.cache_dir.parents if os.path.exists(path))
    free = shutil.disk_usage(folder).free
    detail = f"{free / (1 << 30):.1f} GiB free for working copies in {host.cache_dir}"
    if free < _LOW_DISK_BYTES:
        return Checkup("disk", "warn", detail, "make room, or point XDG_CACHE_HOME at another disk")
    return Checkup("disk", "ok", detail)


def _programs(host: Host) -> Iterator[Checkup]:
    search_path = host.env.get("PATH", os.defpath)
    if git := shutil.which("git", path=search_path):
        yield Checkup("git", "ok", git)
    else:
        yield Checkup("git", "warn", "not on PATH", "install it to record in a git repository")
    for adapter in installed():
        if adapter.program and (found := shutil.which(adapter.program, path=search_path)):
            yield Checkup(adapter.id, "ok", f"{found} {harness_version(adapter, Path(found)) or ''}".strip())
        elif adapter.id == "claude-code":
            yield Checkup(adapter.id, "warn", "not on PATH", f"npm install --global {adapter.package}")
