"""Moments in keeping and applying edits that are too narrow for a seeded blow to be sure of."""

import errno
import os
import shutil

import pytest

from orca_runner.errors import OrcaError
from orca_runner.workspace import nofollow
from orca_runner.workspace.apply import apply
from orca_runner.workspace.pending import pending_dir, waiting
from orca_runner.workspace.snapshots import Snapshotter
from tests.faults.disk import disk_at
from tests.support.workspaces import Project, write


@pytest.fixture
def project(tmp_path):
    project = Project(tmp_path)
    project.commit({".gitignore": "dist/\n", "a.txt": "old\n"})
    return project


def bring_home(run):
    return apply(run.project.root, run.project.host, run.id, run.dir, run.start, None)


def committed(project):
    run = project.capture()
    with run.agent():
        run.git("commit", "--allow-empty", "-qm", "work")
    return run


def test_a_new_ignored_file_that_finds_no_room_is_kept_once_there_is(project, monkeypatch):
    def no_room(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    run = project.capture()
    folder = pending_dir(project.host, project.root, run.id)
    with run.lease() as copy, Snapshotter(copy.path, run.dir, run.start, copy.listing) as snapshots:
        write(copy.path, {"dist/app": "built"})
        # A disk that has room again a moment later, for the list of edits.
        with monkeypatch.context() as patch, pytest.raises(OSError, match="No space left"):
            patch.setattr(nofollow, "copy_all", no_room)
            snapshots.finish(folder)
        assert snapshots.finish(folder).pending
    bring_home(run)
    assert (project.root / "dist/app").read_text() == "built"


def test_commits_that_find_no_room_still_wait(project):
    run = committed(project)
    copy = shutil.copytree(project.root / ".git", project.place / "git")
    with disk_at(project.root / ".git") as disk:
        shutil.copytree(copy, project.root / ".git", dirs_exist_ok=True)
        disk.fill(inodes=False)
        with pytest.raises(OrcaError, match="is full"):
            bring_home(run)
        assert waiting(project.host, project.root) == [run.id]
        disk.make_room()
        assert len(bring_home(run).refs) == 1


def test_the_ref_lock_of_a_killed_apply_does_not_stop_the_next(project):
    run = committed(project)
    write(project.root, {f".git/refs/orca/{run.id}.lock": ""})
    assert [one.ref for one in bring_home(run).refs] == [f"refs/orca/{run.id}"]
