"""A Docker engine of a test's own, which it may kill and start again."""

import subprocess
import tempfile
from contextlib import closing, contextmanager
from pathlib import Path

from tests.faults.processes import command_of, family, kill
from tests.support.engines import answering
from tests.support.runs import eventually, processes_mentioning


class Engine:
    def __init__(self, folder):
        self._folder, self.url = folder, f"unix://{folder}/docker.sock"
        self.process = None
        (folder / "daemon.json").write_text("{}")

    def start(self):
        """Unless it runs."""
        if self.process and self.process.poll() is None:
            return
        folder, name = self._folder, self._folder.name.replace("_", "x")
        eventually(lambda: not processes_mentioning(f"{folder}/run/containerd/containerd.toml"), "containerd")
        for stale in (folder / "pid", folder / "run/containerd/containerd.pid"):
            stale.unlink(missing_ok=True)
        command = ["dockerd", f"--host={self.url}", f"--config-file={folder}/daemon.json", "--bridge=none"]
        command += [f"--data-root={folder}/data", f"--exec-root={folder}/run", f"--pidfile={folder}/pid"]
        command += [f"--containerd-namespace={name}", f"--containerd-plugins-namespace={name}-plugins"]
        command += ["--iptables=false", "--ip-forward=false"]
        with (folder / "log").open("wb") as log:
            self.process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True
            )
        eventually(lambda: "API listen on" in self._log() or self.process.poll() is not None, "the engine")
        assert self.process.poll() is None, self._log()

    def clear(self):
        """So that one test's failure is not the next one's too."""
        self.start()
        with closing(answering(self.url)) as client:
            for container in client.containers(all=True):
                client.remove_container(container["Id"], v=True, force=True)
            for volume in client.volumes()["Volumes"] or ():
                client.remove_volume(volume["Name"], force=True)
        kill(self.contained())

    def contained(self):
        """The processes of its containers, with the shims that hold them."""
        return family(self._shims())

    def running(self):
        """Without the shims: an engine that is killed as it starts a container may forget its own."""
        return [command_of(pid) for pid in set(self.contained()) - set(self._shims())]

    def _shims(self):
        return processes_mentioning(f"-address\0{self._folder}/")

    def leftovers(self):
        with closing(answering(self.url)) as client:
            found = [*client.containers(all=True), *(client.volumes()["Volumes"] or [])]
        mounts = Path("/proc/self/mounts").read_text().splitlines()
        return [*found, *(line for line in mounts if f" {self._folder}/data/volumes/" in line)]

    def _log(self):
        return (self._folder / "log").read_text()


@contextmanager
def throw_away_engine():
    with tempfile.TemporaryDirectory(prefix="e", suffix="e", dir="/var/tmp") as folder:
        Path(folder).chmod(0o711)
        # All that it has mounted goes with this, however it ended.
        subprocess.run(["mount", "--bind", folder, folder], check=True)
        engine = Engine(Path(folder))
        try:
            yield engine
        finally:
            if engine.process:
                # Only a clean stop removes the containers' control groups.
                engine.start()
                engine.process.terminate()
                engine.process.wait()
            subprocess.run(["umount", "--lazy", folder], check=True)
