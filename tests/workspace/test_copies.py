import dataclasses
import os
import shutil

import msgspec
import pytest

from orca_runner.errors import OrcaError, TraceError
from orca_runner.workspace import building, copies, halving, layout
from orca_runner.workspace.copies import lease
from orca_runner.workspace.listing import File, Folder, object_id, tree_id
from orca_runner.workspace.shadow import Shadow
from orca_runner.workspace.start import Dependency
from tests.support import file_operations
from tests.support.workspaces import Project, Run, state_of, write


@pytest.fixture
def run(project):
    project.commit({"a": "1", "bin/run": "#!/bin/sh\n", "src/deep/b": "2", "private": "3"})
    (project.root / "bin/run").chmod(0o750)
    (project.root / "private").chmod(0o400)
    (project.root / "link").symlink_to("src")
    (project.root / "empty/inner").mkdir(parents=True)
    os.utime(project.root / "src", ns=(1, 123_456_789_012_345_678))
    return project.capture()


def test_a_copy_has_the_checkouts_modes_mtimes_links_and_empty_folders(project, run):
    with run.lease() as copy:
        assert state_of(copy.path, skip=[".git"]) == state_of(project.root, skip=[".git", ".orca"])
        assert all(folder.stat().st_mode & 0o077 == 0 for folder in list(copy.path.parents)[:5])


def test_the_run_folder_alone_builds_the_same_copy_elsewhere(project, run, tmp_path):
    with run.lease() as copy:
        expected = state_of(copy.path)
    elsewhere = Project(tmp_path / "elsewhere")
    moved = Run(elsewhere, shutil.copytree(run.dir, elsewhere.root / "run"), run.start)
    shutil.rmtree(project.root)
    with moved.lease() as copy:
        assert state_of(copy.path) == expected


def test_a_run_without_the_side_file_still_builds(run):
    (run.dir / layout.LAYOUT_FILE).unlink()
    with run.agent() as snapshots:
        assert snapshots.take() == file_operations.tree_id(run.view) == run.start.tree
    assert not run.final.pending


@pytest.mark.parametrize("seed", range(8))
def test_nothing_that_an_earlier_agent_did_survives(run, tmp_path, seed, monkeypatch):
    if seed % 2:
        monkeypatch.setattr(copies, "_LARGE_LISTING_BYTES", 0)
    with run.lease() as first:
        expected = state_of(first.path)
    with run.lease():
        write(first.path, {".git/hooks/pre-commit": "x", ".git/config": "x", ".orca/x": "x"})
        os.link(first.path / "a", tmp_path / "second name")
        os.setxattr(first.path / "bin", "user.note", b"x")
        (first.path / "empty").chmod(0o2777)
        file_operations.operate(first.path, seed, 0, 3 * seed)
    with run.lease() as second:
        assert second.path == first.path
        assert state_of(second.path, skip=[]) == expected
        assert (second.path / "a").stat().st_nlink == 1
        assert os.listxattr(second.path / "bin") == []
    assert os.listdir(second.path.with_name("trash")) == []


def test_a_recycled_copy_keeps_what_is_right_and_follows_the_run(project, run):
    with run.lease() as copy:
        untouched = (copy.path / "private").stat().st_ctime_ns
    project.write({"a": "changed"})
    (project.root / "bin/run").chmod(0o700)
    shutil.rmtree(project.root / "src")
    with project.capture().lease() as copy:
        assert (copy.path / "private").stat().st_ctime_ns == untouched
        assert state_of(copy.path, skip=[".git"]) == state_of(project.root, skip=[".git", ".orca"])


def test_a_large_copy_is_looked_over_by_another_process(project, run, monkeypatch):
    with run.lease() as copy:
        expected = state_of(copy.path)
    (copy.path / "bin/run").write_text("changed between two runs")
    os.setxattr(copy.path / "empty/inner", "user.note", b"x")
    monkeypatch.setattr(copies, "_LARGE_LISTING_BYTES", 0)
    looked, look = [], building.look
    monkeypatch.setattr(building, "look", lambda fd: looked.extend(os.listdir(fd)) or look(fd))
    with run.lease():
        assert state_of(copy.path) == expected
        assert os.listxattr(copy.path / "empty/inner") == looked == []


@pytest.mark.parametrize("helped", [True, False])
def test_a_large_new_copy_is_written_by_two_processes_or_by_one_if_the_other_fails(
    project, monkeypatch, helped
):
    project.commit({f"only/{folder}/{name}": name for folder in "abcd" for name in "123"})
    (project.root / "only/d").chmod(0o555)
    monkeypatch.setattr(halving, "_MANY_FILES", 0)
    if not helped:
        monkeypatch.setattr(halving, "_START", "import %s_missing")
    run, read, blob = project.capture(), [], Shadow.blob
    monkeypatch.setattr(Shadow, "blob", lambda *args: read.append(1) or blob(*args))
    with run.lease() as copy:
        assert state_of(copy.path, skip=[".git"]) == state_of(project.root, skip=[".git", ".orca"])
    assert len(read) in ((6, 9) if helped else (12,))
    assert os.listdir(copy.path.with_name("trash")) == []


def test_a_copy_has_modes_that_the_umask_would_take_away(project, run):
    umask = os.umask(0o077)
    try:
        with run.lease() as copy:
            assert state_of(copy.path, skip=[".git"]) == state_of(project.root, skip=[".git", ".orca"])
    finally:
        os.umask(umask)


def test_a_copy_is_held_until_its_hold_folder_is_gone(project, run, tmp_path):
    with lease(
        project.root, run.dir, run.start, project.host, project.notes, owner=None, hold=tmp_path / "h"
    ) as held:
        write(held.path, {"work": "to be recovered"})
    with run.lease() as other:
        assert other.path != held.path and (held.path / "work").exists()
    (tmp_path / "h").rmdir()
    with run.lease() as again:
        assert again.path == held.path


@pytest.mark.skipif(os.getuid() != 0, reason="only root can give files away")
def test_the_owner_owns_everything(run):
    for owner in ((4321, 4321), (4322, 4323)):
        with run.lease(owner) as copy:
            infos = [(copy.path / path).lstat() for path in ("", *state_of(copy.path))]
            assert {(info.st_uid, info.st_gid) for info in infos} == {owner}


def forge(run, change):
    recorded = layout.read_versioned(run.dir / layout.LAYOUT_FILE, layout.Layout)
    change(recorded)
    for _, folder in recorded.top.walk():
        folder.tree = None
    run.start = dataclasses.replace(run.start, tree=tree_id(recorded.top, object_id))
    layout.write(run.dir / layout.LAYOUT_FILE, recorded)


FORGERIES = {
    "dots": lambda run: forge(run, lambda it: it.top.folders.update({b"..": it.top.folders[b"src"]})),
    "slash": lambda run: forge(run, lambda it: it.top.files.update({b"../x": it.top.files[b"a"]})),
    "git": lambda run: forge(run, lambda it: it.top.folders.update({b".Git": Folder()})),
    "link and folder": lambda run: forge(run, lambda it: it.top.folders.update({b"link": Folder()})),
    "git file": lambda run: forge(run, lambda it: it.repositories[0].files.update({b"../../x": b""})),
    "git behind a link": lambda run: forge(run, lambda it: setattr(it.repositories[0], "path", b"link/x")),
    "missing blob": lambda run: forge(
        run, lambda it: it.top.files.update({b"x": File(0o100644, 0, bytes(20))})
    ),
    "short id": lambda run: forge(run, lambda it: it.top.files.update({b"x": File(0o100644, 0, b"")})),
    "other tree": lambda run: setattr(run, "start", dataclasses.replace(run.start, tree="1" * 40)),
    "mount on a link": lambda run: setattr(
        run, "start", dataclasses.replace(run.start, dependencies=(Dependency("link/m", ""),))
    ),
    "exposed outside": lambda run: setattr(
        run, "start", dataclasses.replace(run.start, exposed=("../home/.gitconfig",))
    ),
    "history link": lambda run: (shutil.rmtree(run.dir / "history"), (run.dir / "history").symlink_to("fs")),
    "no map of files": lambda run: layout.write(
        run.dir / layout.LAYOUT_FILE, layout.Layout(layout.VERSION, Folder(stored_files=[1]), b"", [])
    ),
    "garbage": lambda run: (run.dir / layout.LAYOUT_FILE).write_bytes(b"\xc1"),
}


@pytest.mark.parametrize("forgery", FORGERIES)
def test_a_forged_run_is_refused_with_a_hint(run, forgery):
    FORGERIES[forgery](run)
    with pytest.raises(OrcaError) as refusal, run.lease():
        pass
    assert refusal.value.hint


def test_a_newer_side_file_asks_for_an_upgrade(run):
    (run.dir / layout.LAYOUT_FILE).write_bytes(msgspec.msgpack.encode({"version": layout.VERSION + 1}))
    with pytest.raises(TraceError, match="upgrade"), run.lease():
        pass
