"""A project on disk, and the workspace steps of a run without a sandbox around them."""

import os
import shutil
import subprocess
from contextlib import contextmanager
from itertools import count
from pathlib import Path

from orca_runner.host import Host
from orca_runner.reporter import Reporter
from orca_runner.workspace.capture import capture
from orca_runner.workspace.copies import lease, surveying
from orca_runner.workspace.pending import pending_dir
from orca_runner.workspace.shadow import Shadow
from orca_runner.workspace.snapshots import Snapshotter
from orca_runner.workspace.start import HISTORY_MOUNT

PLACEHOLDER = "sk-orca-placeholder-0"


def write(folder, files):
    for name, content in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())


def state_of(top, skip=(".orca",)):
    """Mode, mtime and content by path. Not the top folder's, whose mtime moves when `.orca` is made."""
    found = {}
    for folder, folders, files in os.walk(top):
        folders[:] = [name for name in folders if name not in skip]
        for path in (Path(folder, name) for name in folders + files if name not in skip):
            info = path.lstat()
            content = (
                os.readlink(path) if path.is_symlink() else path.read_bytes() if path.is_file() else None
            )
            found[str(path.relative_to(top))] = info.st_mode, info.st_mtime_ns, content
    return found


class Notes(Reporter):
    def __init__(self):
        self.events = {}
        self.steps = []

    def log(self, level, event, /, **fields):
        self.events[event] = fields

    def progress(self, label, done, total=None):
        self.steps.append((label, done, total))


class Project:
    def __init__(self, place):
        self.place = place
        self.root = place / "project"
        self.root.mkdir(parents=True)
        write(place, {"home/.gitconfig": "[user]\nname = Tester\nemail = tester@example.test\n"})
        self.env = {"HOME": str(place / "home"), "PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
        self.host = Host(self.env)
        self.notes = Notes()
        self.numbers = count()

    def write(self, files):
        write(self.root, files)

    def git(self, *args, cwd=None, check=True, stdin=None, **env):
        done = subprocess.run(
            ["git", *args], cwd=cwd or self.root, env=self.env | env, capture_output=True, input=stdin
        )
        assert not check or done.returncode == 0, done.stderr
        return os.fsdecode(done.stdout).rstrip("\n")

    def commit(self, files, message="work", cwd=None):
        folder = cwd or self.root
        write(folder, files)
        if not (folder / ".git").exists():
            self.git("init", "-qb", "main", cwd=folder)
        self.git("add", "-A", cwd=folder)
        self.git("commit", "-qm", message, "--allow-empty", cwd=folder)
        return self.git("rev-parse", "HEAD", cwd=folder)

    def capture(self, overrides=None, **options):
        run_dir = self.root / ".orca" / "runs" / f"run_{next(self.numbers):012x}"
        run_dir.mkdir(parents=True, mode=0o700)
        self.write({".orca/.gitignore": "*\n"})
        options |= {"overrides": overrides or {}, "mask_env": _mask_env}
        return Run(self, run_dir, capture(self.root, run_dir, self.host, self.notes, **options))


def _mask_env(path, data):
    lines = data.splitlines(keepends=True)
    return b"".join(f"KEY={PLACEHOLDER}\n".encode() if line.startswith(b"KEY=") else line for line in lines)


class Run:
    def __init__(self, project, run_dir, start):
        self.project, self.dir, self.start = project, run_dir, start
        self.id = run_dir.name
        self.shadow = Shadow(run_dir / "fs")

    def files(self, tree=None):
        return {path: data for path, (data, _) in self.shadow.read_files(tree or self.start.tree).items()}

    @contextmanager
    def lease(self, owner=None):
        project = self.project
        hold = project.place / f"hold-{next(project.numbers)}"
        root, host = project.root, project.host
        with (
            surveying(root, host, hold=hold),
            lease(root, self.dir, self.start, host, project.notes, owner=owner, hold=hold) as copy,
        ):
            self.view = copy.path
            yield copy
        shutil.rmtree(hold)

    @contextmanager
    def agent(self):
        """Whatever is done to `self.view` inside is the agent's work, and then waits to be applied."""
        with self.lease() as copy, Snapshotter(copy.path, self.dir, self.start, copy.listing) as snapshots:
            yield snapshots
            self.final = snapshots.finish(pending_dir(self.project.host, self.project.root, self.id))

    def git(self, *args, folder="", **options):
        """Git in the working copy. With no sandbox to mount the history, its real path is put in."""
        for alternates in self.view.glob("**/.git/objects/info/alternates"):
            alternates.write_text(
                alternates.read_text().replace(HISTORY_MOUNT, str(self.dir / "history/objects"))
            )
        return self.project.git(*args, cwd=self.view / folder, HOME="/nonexistent", **options)
