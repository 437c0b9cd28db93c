"""The runtime that needs no daemon. The sidecar and the agent each run under `bwrap`.

A plain user's overlay cannot rename folders, so the agent works in the working copy itself.
"""

import json
import os
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from orca_runner.errors import SandboxError, UsageError
from orca_runner.files import private_dir, write_atomic
from orca_runner.host import Host
from orca_runner.runtimes import cgroup, layers
from orca_runner.runtimes.base import Agent, Box, Sandbox, Site
from orca_runner.runtimes.child import Child, LocalSidecar, gate_orders
from orca_runner.runtimes.interpreter import PACKAGE, PYTHON
from orca_runner.runtimes.layout import HOSTNAME, make_dirs
from orca_runner.runtimes.seccomp import filter_program
from orca_runner.runtimes.toolchain import system_links
from orca_runner.syscalls import memory_file

_GATE = "/opt/orca/gate.py"
_ISOLATION = ("--unshare-net", "--unshare-pid", "--unshare-ipc", "--unshare-uts", "--unshare-cgroup-try")
# Root's gate needs these to become a plain user, and gives them up with that.
_ROOTS_GATE = ("--cap-add", "CAP_SETUID", "--cap-add", "CAP_SETGID", "--cap-add", "CAP_SETPCAP")
# What bwrap says if any of the host's mounts goes while it copies them, as when a container ends.
_MOUNT_GONE = "bwrap: Can't bind mount / on /"
_MOST_RESTARTS = 4
_BOOT_ID = Path("/proc/sys/kernel/random/boot_id")
_USERNS_RESTRICTED = Path("/proc/sys/kernel/apparmor_restrict_unprivileged_userns")


class Bubblewrap:
    name = "bubblewrap"

    def __init__(self, host: Host) -> None:
        program = shutil.which("bwrap", path=f"{host.env.get('PATH', '')}:{os.defpath}")
        if not program:
            raise SandboxError(
                "bubblewrap is not installed", "install it, as with `sudo apt-get install bubblewrap`"
            )
        self.bwrap = program
        self._waiting: dict[Path, tuple[LocalSidecar, ExitStack]] = {}
        self._proof = private_dir(host.state_dir) / "bubblewrap-works"
        self.overlays = self._proof.exists() and self._proof.read_bytes() == self._circumstances()
        if not self.overlays:
            self.probe()

    def probe(self) -> None:
        """Raises if there can be no sandbox. Success is remembered, as finding it out takes 10 ms."""
        self._proof.unlink(missing_ok=True)
        with tempfile.TemporaryDirectory(dir=self._proof.parent) as probe:
            lower, upper, work = (private_dir(Path(probe, name)) for name in ("lower", "upper", "work"))
            self.overlays = not self._failure("--overlay-src", lower, "--overlay", upper, work, lower)
        if self.overlays:
            write_atomic(self._proof, self._circumstances())
        elif failure := self._failure():
            restricted = _USERNS_RESTRICTED.exists() and _USERNS_RESTRICTED.read_text().strip() == "1"
            raise SandboxError(
                f"bubblewrap cannot make a sandbox here: {failure}",
                "load the AppArmor profile in the project's sandbox folder, which lets bwrap make namespaces"
                if restricted
                else "allow user namespaces (in a container: run it privileged), or use --runtime docker",
            )

    def _circumstances(self) -> bytes:
        spaces = [os.readlink(f"/proc/self/ns/{kind}") for kind in ("user", "mnt")]
        facts = (self.bwrap, os.stat(self.bwrap).st_ctime_ns, os.getuid(), spaces)
        return _BOOT_ID.read_bytes() + ascii(facts).encode()

    def _failure(self, *options: str | Path) -> str:
        command = [self.bwrap, *_ISOLATION, "--ro-bind", "/", "/", "--proc", "/proc", *options, "true"]
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, env={"PATH": os.defpath}
        )
        return (os.fsdecode(done.stderr).strip() or f"exit code {done.returncode}") if done.returncode else ""

    def limits(self) -> str:
        if group := cgroup.limit_memory(f"orca-probe-{os.getpid()}"):
            cgroup.remove(group)
            return "processes and memory are limited"
        return "processes are limited; memory is not, as this user can make no control group"

    def image_id(self, image: str) -> str:
        raise UsageError(f"the image {image} needs a Docker engine", "start one and use --runtime docker")

    @contextmanager
    def head_start(self, scratch: Path) -> Iterator[None]:
        """Start the sidecar that the next `open` of this folder will use."""
        with ExitStack() as stack:
            self._waiting[scratch] = self._sidecar(scratch, stack), stack
            stack.callback(self._waiting.pop, scratch, None)
            yield

    @contextmanager
    def open(self, site: Site) -> Iterator[Sandbox]:
        sidecar, stack = self._waiting.get(site.scratch, (None, ExitStack()))
        with stack:
            sidecar = (sidecar or self._sidecar(site.scratch, stack)).wake()
            for _ in range(_MOST_RESTARTS):
                if not (sidecar.failure() or "").startswith(_MOUNT_GONE):
                    break
                sidecar = self._sidecar(site.scratch, stack).wake()
            yield _Sandbox(self, sidecar, site, stack)

    def _sidecar(self, scratch: Path, stack: ExitStack) -> LocalSidecar:
        return LocalSidecar([self.bwrap, "--unshare-net", "--dev-bind", "/", "/"], scratch, stack)

    def sweep(self, site: Site) -> None:
        if not site.started.exists():
            self._end_half_made(site.scratch)
        layers.release(site.scratch)
        if (site.scratch / "cgroup").is_symlink():
            cgroup.remove((site.scratch / "cgroup").readlink())

    def _end_half_made(self, scratch: Path) -> None:
        """If bwrap dies with `orca` just after it has forked, its child waits for it for ever."""
        for folder in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                command = (folder / "cmdline").read_bytes()
                if (
                    command.startswith(os.fsencode(f"{self.bwrap}\0"))
                    and os.fsencode(f"\0{scratch}/") in command
                ):
                    os.kill(int(folder.name), signal.SIGKILL)


_Held = tuple["GatedAgent", BinaryIO, subprocess.Popen[bytes] | None]


class _Sandbox:
    def __init__(self, runtime: Bubblewrap, sidecar: LocalSidecar, site: Site, stack: ExitStack) -> None:
        self.view = site.working_copy
        self._runtime, self._sidecar, self._site, self._stack = runtime, sidecar, site, stack
        self._gate = sidecar.gate
        self._held: _Held | None = None

    def sidecar_failure(self) -> str | None:
        printed = self._sidecar.failure()
        if printed and printed.startswith("bwrap:"):
            # The machine's rules have changed since the last probe, and a new one names the fix.
            self._runtime.probe()
        return printed

    def start_agent(self, box: Box) -> Agent:
        agent, release, doors = self._held or self.hold(box)
        # Where bwrap itself has failed, its own words say more.
        if doors and (said := doors.communicate()[1]) and os.path.exists(f"/proc/{agent.init}/ns/net"):
            agent.signal(signal.SIGKILL)
            reason = os.fsdecode(said).strip().rpartition("\n")[2]
            raise SandboxError(f"cannot listen in the sandbox's network: {reason}", "use --runtime docker")
        with release, suppress(BrokenPipeError):
            release.write(b".")
        return agent

    def hold(self, box: Box) -> _Held:
        command = [
            self._runtime.bwrap,
            *_ISOLATION,
            "--hostname",
            HOSTNAME,
            "--die-with-parent",
            "--cap-drop",
            "ALL",
        ]
        command += _ROOTS_GATE if os.getuid() == 0 else ()
        command += self._file_system(box)
        group = self._site.scratch / "cgroup"
        if not group.exists() and (made := cgroup.limit_memory(f"orca-{self._site.run_id}")):
            group.symlink_to(made)
        if group.exists():
            command = ["/bin/sh", "-c", 'echo 0 >"$0" && exec "$@"', str(group / "cgroup.procs"), *command]
        held, to_held = os.pipe()
        release = self._stack.enter_context(open(to_held, "wb", 0))  # noqa: SIM115
        with (
            open(held),
            self._gate,
            gate_orders(box, box.env, self._gate, held) as given,
            memory_file(filter_program()) as rules,
        ):
            command += ["--seccomp", str(rules)]
            gate = [str(PYTHON), "-I", "-S", _GATE, str(given)]
            agent = GatedAgent(
                command, gate, [given, rules, held, self._gate.fileno()], box.terminal, self._stack
            )
            self._held = agent, release, self._open_doors(agent)
        return self._held

    def _open_doors(self, agent: GatedAgent) -> subprocess.Popen[bytes] | None:
        if not (self._site.doors and agent.init):
            return None
        way_in = self._gate.fileno()
        script = [PYTHON, "-I", "-S", PACKAGE / "sidecar/doors.py", agent.init, way_in, self._site.doors]
        opener = subprocess.Popen(
            list(map(str, script)),
            stdin=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            env={},
            pass_fds=[way_in],
        )
        return self._stack.enter_context(opener)

    def _file_system(self, box: Box) -> list[str]:
        scratch = self._site.scratch
        options: list[str | Path] = [
            "--proc",
            "/proc",
            "--dev",
            "/dev",
            "--perms",
            "1777",
            "--tmpfs",
            "/dev/shm",
        ]
        for path, destination in system_links().items():
            options += ["--symlink", destination, path]
        gate = layers.Bind(
            Path(shutil.copyfile(PACKAGE / "sidecar/gate.py", scratch / "gate.py")), Path(_GATE), False
        )
        workspace = layers.Bind(self.view, box.workspace, writable=True)
        mounts = [gate, workspace, *layers.realise(box, scratch, overlays=self._runtime.overlays)]
        for mount in sorted(mounts, key=lambda mount: len(mount.target.parts)):
            # Left to bwrap, the folders on the way would be closed to all but root.
            options += ["--dir", mount.target.parent]
            if isinstance(mount, layers.Bind):
                options += ["--bind" if mount.writable else "--ro-bind", mount.source, mount.target]
                continue
            for lower in reversed(mount.lowers):
                options += ["--overlay-src", lower]
            if mount.writable:
                upper, work = (
                    make_dirs(scratch, Path(name, layers.layer_name(mount.target)))
                    for name in ("upper", "work")
                )
                options += ["--overlay", upper, work, mount.target]
            else:
                options += ["--ro-overlay", mount.target]
        return [*map(str, options), "--remount-ro", "/"]


class GatedAgent(Child):
    def __init__(
        self,
        bwrap: list[str],
        gate: list[str],
        fds: list[int],
        terminal: tuple[int, int] | None,
        stack: ExitStack,
    ) -> None:
        status, to_status = os.pipe()
        try:
            super().__init__(
                [*bwrap, "--json-status-fd", str(to_status), *gate], [*fds, to_status], terminal, stack
            )
        finally:
            os.close(to_status)
        self.init = json.loads(stack.enter_context(open(status, "rb")).readline() or "{}").get("child-pid")  # noqa: SIM115

    def signal(self, number: int) -> None:
        if self._process.poll() is not None:
            return
        if number == signal.SIGKILL:
            self._process.kill()
            return
        # The agent is the first child of the sandbox's process 1.
        with suppress(OSError, IndexError):
            os.kill(int(Path(f"/proc/{self.init}/task/{self.init}/children").read_text().split()[0]), number)
