import os
import shutil
import zlib

import pytest

from orca_runner.errors import OrcaError, WorkspaceError
from orca_runner.workspace import keeping, scanner
from orca_runner.workspace.apply import ConflictError, apply
from orca_runner.workspace.pending import discard, pending_dir, waiting
from tests.support.file_operations import operate, tree_id
from tests.support.workspaces import PLACEHOLDER, state_of, write

LINES = "".join(f"line {number}\n" for number in range(20))
FILES = {".gitignore": ".env\ndist/\n*.log\n__pycache__/\nnode_modules/\n", "a.txt": LINES, "src/b.py": "b\n"}


@pytest.fixture
def project(project):
    project.commit(FILES)
    return project


def bring_home(run, **options):
    return apply(run.project.root, run.project.host, run.id, run.dir, run.start, run.final.tree, **options)


def edited(project, files, **options):
    run = project.capture(**options)
    with run.agent():
        write(run.view, files)
    return run


@pytest.mark.parametrize("seed", range(16))
def test_random_edits_come_home_and_applying_again_changes_nothing(project, seed):
    operate(project.root, seed, "before", 20)
    for folder, _, files in os.walk(project.root):
        for path in (os.path.join(folder, name) for name in files):
            if not os.path.isfile(path) and not os.path.islink(path):
                os.unlink(path)
    run = project.capture()
    with run.agent():
        for number in range(4):
            operate(run.view, seed, number, 10)
    if seed % 2:
        discard(project.host, project.root, run.id)
    assert not bring_home(run).skipped
    assert tree_id(project.root) == run.final.tree != run.start.tree
    before = state_of(project.root)
    again = bring_home(run)
    assert state_of(project.root) == before
    assert again.already_there and not (again.added or again.modified or again.merged or again.deleted)


def test_edits_survive_git_clean_and_wait_until_applied(project):
    run = edited(project, {"a.txt": "new\n", "dist/out.js": "js", "run.log": "log", "__pycache__/x.pyc": "c"})
    later = edited(project, {"other": "x", "node_modules/m/i.js": "m"})
    project.git("clean", "-xdf")
    assert not run.dir.exists()
    assert waiting(project.host, project.root) == [later.id, run.id]
    applied = apply(project.root, project.host, run.id, None, None, None)
    assert (applied.added, applied.modified) == (("dist/out.js", "run.log"), ("a.txt",))
    assert (project.root / "dist/out.js").read_text() == "js"
    assert apply(project.root, project.host, later.id, None, None, None).added == ("other",)
    assert waiting(project.host, project.root) == []
    with pytest.raises(WorkspaceError, match="no edits"):
        apply(project.root, project.host, run.id, None, None, None)


def test_a_run_that_only_touched_files_leaves_nothing_waiting(project):
    run = edited(project, {"a.txt": LINES})
    assert not run.final.pending and waiting(project.host, project.root) == []


def test_the_users_later_edits_and_permissions_are_merged(project):
    run = project.capture()
    with run.agent():
        write(run.view, {"a.txt": LINES.encode().replace(b"line 1\n", b"agent \xff\n")})
        (run.view / "a.txt").chmod(0o755)
    project.write({"a.txt": LINES.replace("line 18", "user")})
    (project.root / "a.txt").chmod(0o640)
    assert bring_home(run).merged == ("a.txt",)
    assert (project.root / "a.txt").read_bytes() == LINES.replace("line 18", "user").encode().replace(
        b"line 1\n", b"agent \xff\n"
    )
    assert (project.root / "a.txt").stat().st_mode & 0o777 == 0o750
    assert bring_home(run).already_there == 1


def test_a_conflict_names_each_file_and_writes_nothing(project):
    project.commit({"gone": "1\n", "doomed": "1\n", "binary": b"\0" + LINES.encode()})
    run = project.capture()
    with run.agent():
        write(run.view, {"a.txt": "agent\n", "new": "agent\n", "gone": "2\n", "fine": "x"})
        write(run.view, {"binary": b"\0" + LINES.encode() + b"agent"})
        (run.view / "doomed").unlink()
    project.write({"a.txt": "user\n", "new": "user\n", "doomed": "2\n", "binary": b"\0user" + LINES.encode()})
    (project.root / "gone").unlink()
    before = state_of(project.root)
    with pytest.raises(ConflictError, match=r"a\.txt") as refusal:
        bring_home(run)
    names = {conflict.path for conflict in refusal.value.conflicts}
    assert names == {"a.txt", "new", "gone", "doomed", "binary"}
    assert bring_home(run, dry_run=True).conflicts == refusal.value.conflicts
    assert state_of(project.root) == before
    assert waiting(project.host, project.root) == [run.id]

    applied = bring_home(run, skip=names)
    assert applied.added == ("fine",)
    assert state_of(applied.set_aside)["files/new"][2] == b"agent\n"


def test_damaged_pending_edits_are_not_applied(project):
    run = edited(project, {"new": "content"})
    [kept] = (pending_dir(project.host, project.root, run.id) / "contents").iterdir()
    kept.write_bytes(b"")
    with pytest.raises(WorkspaceError, match="damaged"):
        bring_home(run)
    assert not (project.root / "new").exists()


def test_a_dry_run_changes_nothing(project):
    run = project.capture()
    with run.agent():
        write(run.view, {"a.txt": "new\n"})
        run.git("commit", "-qam", "fix")
    before = state_of(project.root)
    applied = bring_home(run, dry_run=True)
    assert applied.modified == ("a.txt",) and applied.refs
    assert state_of(project.root) == before and waiting(project.host, project.root)


@pytest.mark.parametrize("failure", [OSError(28, "No space left on device"), KeyboardInterrupt()], ids=repr)
def test_a_failure_at_any_step_is_rolled_back(project, monkeypatch, failure):
    run = project.capture()
    with run.agent():
        shutil.rmtree(run.view / "src")
        (run.view / "a.txt").unlink()
        write(run.view, {"src": "now a file", "a.txt/inner/c": "now a folder", ".gitignore": "x"})
    before, rename = tree_id(project.root), os.rename
    names = set(state_of(project.root))
    for fail_at in range(6):
        calls = iter(range(99))

        def failing(*args, calls=calls, fail_at=fail_at, **kwargs):
            if next(calls) == fail_at:
                raise failure
            rename(*args, **kwargs)

        with monkeypatch.context() as patch, pytest.raises((WorkspaceError, KeyboardInterrupt)):
            patch.setattr(os, "rename", failing)
            bring_home(run)
        assert (tree_id(project.root), set(state_of(project.root))) == (before, names)
    bring_home(run)
    assert tree_id(project.root) == run.final.tree


@pytest.mark.parametrize("renames", range(3))
def test_a_killed_apply_is_finished_by_the_next(project, renames):
    run = edited(project, {"a.txt": "1", "new/c": "2", "src/b.py": "3"})
    if (child := os.fork()) == 0:
        calls, rename = iter(range(99)), os.rename
        os.rename = lambda *args, **kwargs: os._exit(9) if next(calls) == renames else rename(*args, **kwargs)
        try:
            bring_home(run)
        finally:
            os._exit(0)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 9
    assert bring_home(run).already_there == renames
    assert not list(project.root.glob(".orca-apply-*"))
    assert tree_id(project.root) == run.final.tree


def test_a_link_in_mid_path_is_never_followed(project, tmp_path):
    run = edited(project, {"src/b.py": "changed\n", "src/new.py": "new\n"})
    (project.root / "src").rename(tmp_path / "outside")
    (project.root / "src").symlink_to(tmp_path / "outside")
    before = state_of(tmp_path / "outside")
    with pytest.raises(ConflictError, match="link"):
        bring_home(run)
    assert state_of(tmp_path / "outside") == before


@pytest.mark.parametrize("from_pending", [True, False])
def test_masked_hidden_and_unseen_files_are_left_alone(project, from_pending):
    own = {".env": "KEY=real\n", "tls.key": "real", "settings.json": "real", "dist/out.js": "the user's"}
    project.write(own)
    run = project.capture(overrides={"settings.json": b"masked"})
    with run.agent():
        write(run.view, {".env": "KEY=\n", "tls.key": "agent", "dist/out.js": "agent", "a.txt": "fine"})
        (run.view / "settings.json").unlink()
    if not from_pending:
        discard(project.host, project.root, run.id)
    applied = bring_home(run)
    assert applied.modified == ("a.txt",)
    assert {name: (project.root / name).read_text() for name in own} == own
    assert {one.path for one in applied.skipped} == set(own) - (set() if from_pending else {"dist/out.js"})
    assert state_of(applied.set_aside)["files/tls.key"][2] == b"agent"


@pytest.mark.parametrize("mark", [PLACEHOLDER, "<secret:high_entropy:0123abcd>"])
def test_a_placeholder_is_never_written_unless_it_was_there_before(project, mark):
    project.write({".env": "KEY=real\n"})
    with pytest.raises(ConflictError, match="placeholder"):
        bring_home(edited(project, {"src/b.py": f"key = '{mark}'\n", ".env": "A=1\n"}))
    assert [one.path for one in bring_home(edited(project, {"run.log": mark})).skipped] == ["run.log"]

    project.write({"notes": f"{mark}\n"})
    run = project.capture()
    with run.agent():
        (run.view / "notes").rename(run.view / "moved")
    assert bring_home(run).added == ("moved",)


def test_files_that_run_automatically_are_flagged(project):
    risky = (".github/workflows/ci.yml", ".husky/pre-commit", "web/package.json")
    run = edited(project, dict.fromkeys((*risky, "a.txt", "not-package.json"), "x"))
    assert bring_home(run).runs_automatically == risky


def test_a_file_too_large_for_a_snapshot_still_comes_home(project, monkeypatch):
    monkeypatch.setattr(scanner, "MAX_FILE_BYTES", 500)
    run = edited(project, {"a.txt": "x" * 600, "big": "y" * 600})
    assert "a.txt" not in run.files(run.final.tree)
    applied = bring_home(run)
    assert (applied.modified, applied.added) == (("a.txt",), ("big",))


def test_what_is_too_large_to_keep_is_named_and_not_deleted(project, monkeypatch):
    monkeypatch.setattr(scanner, "MAX_FILE_BYTES", 500)
    monkeypatch.setattr(keeping, "MAX_EXTRA_BYTES", 550)
    applied = bring_home(
        edited(project, {"a.txt": "x" * 600, "dist/1": "1" * 300, "dist/2": "2" * 300, "z.log": "z"})
    )
    assert ({one.path for one in applied.skipped}, applied.added) == ({"a.txt", "dist"}, ("z.log",))
    assert (project.root / "a.txt").read_text() == LINES


@pytest.mark.parametrize("packed", [False, True])
def test_commits_are_offered_as_refs_and_nothing_of_the_agents_git_runs(project, tmp_path, packed):
    run = project.capture()
    with run.agent():
        write(run.view, {"a.txt": "fixed\n"})
        run.git("commit", "-qam", "fix")
        tip = run.git("rev-parse", "HEAD")
        run.git("branch", "try/more", run.git("commit-tree", "-m", "more", "-p", tip, "HEAD^{tree}"))
        write(run.view, {"src/b.py": "stashed\n"})
        run.git("stash")
        if packed:
            run.git("gc", "-q")
        run.git("config", "core.fsmonitor", f"touch {tmp_path}/ran")
        (run.view / ".git/objects/ab").mkdir(exist_ok=True)
        write(tmp_path, {"private": "not the agent's"})
        (run.view / ".git/objects/ab" / ("c" * 38)).symlink_to(tmp_path / "private")
    kept = state_of(pending_dir(project.host, project.root, run.id))
    assert b"not the agent's" not in [content for _, _, content in kept.values()]
    write(project.root, {".git/hooks/reference-transaction": f"#!/bin/sh\ntouch {tmp_path}/ran\n"})
    (project.root / ".git/hooks/reference-transaction").chmod(0o755)
    head, index = project.git("rev-parse", "HEAD"), (project.root / ".git/index").read_bytes()

    refs = [one.ref for one in bring_home(run).refs]
    assert refs == [f"refs/orca/{run.id}{suffix}" for suffix in ("", "-try-more", "-stash")]
    assert project.git("rev-parse", refs[0], "HEAD").split() == [tip, head]
    assert project.git("show", f"{refs[2]}:src/b.py") == "stashed"
    assert (project.root / ".git/index").read_bytes() == index
    assert not (tmp_path / "ran").exists()
    project.git("fsck", "--strict")


def test_a_commit_of_a_masked_file_is_offered_with_a_warning(project):
    project.commit({"settings.json": "real key"})
    run = project.capture(overrides={"settings.json": b"masked"})
    with run.agent():
        run.git("commit", "-qam", "everything")
    assert [one.masked for one in bring_home(run).refs] == [("settings.json",)]


def test_forged_commits_do_not_enter_the_repository(project):
    run = project.capture()
    with run.agent():
        write(run.view, {"a.txt": "shown\n"})
        run.git("commit", "-qam", "fix")
        blob = run.git("rev-parse", "HEAD:a.txt")
        (run.view / ".git/objects" / blob[:2] / blob[2:]).unlink()
        write(run.view, {f".git/objects/{blob[:2]}/{blob[2:]}": zlib.compress(b"blob 6\0other\n")})
    applied = bring_home(run)
    assert not applied.refs and [one.path for one in applied.skipped] == [".git"]
    assert project.git("for-each-ref", "refs/orca") == ""
    project.git("fsck", "--strict")


def test_the_first_commits_of_a_project_without_git_are_set_aside(project):
    shutil.rmtree(project.root / ".git")
    run = project.capture()
    with run.agent():
        tip = project.commit({}, cwd=run.view)
    aside = bring_home(run).set_aside
    project.git("init", "-q")
    project.git("fetch", "-q", f"{aside}/commits-0.git", "agent-0")
    assert project.git("rev-parse", "FETCH_HEAD") == tip


@pytest.mark.parametrize("name", [b"..", b".git", b".GIT", b".orca", b"a/b"])
def test_a_forged_tree_is_refused(project, name):
    run = project.capture()
    inner = run.shadow.store(b"tree", b"100644 planted\0" + run.shadow.store(b"blob", b"x"))
    forged = run.shadow.store(b"tree", b"40000 " + name + b"\0" + inner).hex()
    with pytest.raises(OrcaError, match="forged"):
        apply(project.root, project.host, run.id, run.dir, run.start, forged)
    assert not list(project.place.glob("**/planted"))
