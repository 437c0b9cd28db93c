import os
import random
import shutil
import time

import pytest

from orca_runner.errors import UsageError, WorkspaceError
from orca_runner.workspace import capture, nofollow, scanner
from orca_runner.workspace.pending import pending_dir
from tests.support.file_operations import operate, tree_id
from tests.support.workspaces import PLACEHOLDER, state_of, write


def stored(project, run):
    """The content of every object in the run, reachable or not."""
    folders = [str(path) for path in run.dir.glob("*/objects")]
    batch = "--git-dir", str(run.dir / "fs"), "cat-file", "--batch", "--batch-all-objects"
    return project.git(*batch, GIT_ALTERNATE_OBJECT_DIRECTORIES=":".join(folders))


def test_the_first_tree_is_the_one_git_would_write_and_the_checkout_is_untouched(project):
    for number in range(4):
        operate(project.root, 5, number, 20)
    project.commit({})
    before = state_of(project.root)
    run = project.capture()
    assert run.start.tree == project.git("rev-parse", "HEAD^{tree}")
    assert state_of(project.root) == before
    project.git("--git-dir", str(run.dir / "fs"), "fsck", "--strict", "--full")
    assert not [mode for mode, _, _ in state_of(run.dir / "fs").values() if mode & 0o077]


def test_an_empty_project_has_the_empty_tree(project):
    run = project.capture()
    with run.agent() as snapshots:
        assert snapshots.take() == run.start.tree == tree_id(project.root)
    assert run.start.manifest_git() == {}


PATTERNS = [
    "*",
    "*/",
    "**",
    "/*",
    "a",
    "a/",
    "/a",
    "b/*",
    "b/**",
    "b/**/",
    "**/c",
    "a/**/c",
    "*.x",
    "c.?",
    "[ab]",
    "a/b",
    "a/*/c.x",
    "/*.x",
    "\\#d",
    "[",
    "é.x",
    "?.x",
]


@pytest.mark.parametrize("seed", range(24))
def test_ignore_rules_agree_with_git(project, seed):
    rng = random.Random(seed)
    folders = ["", "a/", "b/", "a/b/", "b/a/", "a/b/c/"]
    project.write({folder + name: "1" for folder in folders for name in ("c.x", "#d", "é.x", "e")})
    project.git("init", "-q")

    def rules():
        return "".join(
            rng.choice(["", "", "!"]) + rng.choice(PATTERNS) + "\n" for _ in range(rng.randrange(4))
        )

    project.write({folder + ".gitignore": rules() for folder in folders})
    project.write({".git/info/exclude": rules(), "../home/.config/git/ignore": rules()})
    run = project.capture()

    def assert_agreement(tree):
        untracked = project.git("ls-files", "-zo", "--exclude-standard").split("\0")[:-1]
        # An ignore file that ignores itself is captured all the same, so that its rules hold inside.
        assert [path for path in sorted(run.files(tree)) if not path.endswith(".gitignore")] == [
            path for path in sorted(untracked) if not path.endswith(".gitignore")
        ]

    assert_agreement(run.start.tree)
    with run.agent() as snapshots:
        for top in (run.view, project.root):
            write(top, {folder + "n.x": "1" for folder in folders})
        assert_agreement(snapshots.take())


def test_ignored_paths_are_left_out_unless_git_or_the_user_tracks_them(project):
    project.commit({"build/kept": "1", "tracked.log": "1"})
    project.write({".gitignore": "build/\n*.log\nout/\n__pycache__/\n", "__pycache__/a.pyc": "1"})
    project.write(dict.fromkeys(["build/junk", "a.log", "out/x/wanted.json", "out/x/other", "b.log"], "1"))
    run = project.capture(track=["out/*/*.json", "b.log"])
    assert set(run.files()) == {".gitignore", "build/kept", "tracked.log", "out/x/wanted.json", "b.log"}
    note = project.notes.events["workspace.ignored"]
    assert note["paths"] == "a.log, build/junk, out/x/other" and "--track" in note["hint"]


def test_untracked_keys_are_hidden_and_env_files_are_masked(project):
    project.commit({"tests/fixture.pem": "public", ".gitignore": ".env\n"})
    hidden = ["deploy/tls.key", ".npmrc", "id_ed25519", ".envrc"]
    project.write(dict.fromkeys([*hidden, ".ssh/config"], "TOPSECRET"))
    project.write(
        {".env": "KEY=TOPSECRET\nPORT=1\n", "../shared.env": "KEY=TOPSECRET\n", ".env.example": "A=1\n"}
    )
    (project.root / ".env.local").symlink_to("../shared.env")
    project.write({".env.empty": ""})
    run = project.capture(track=["deploy"])
    files = run.files()
    assert set(files) == {
        "tests/fixture.pem",
        ".gitignore",
        ".env",
        ".env.local",
        ".env.example",
        ".env.empty",
    }
    assert files[".env"] == f"KEY={PLACEHOLDER}\nPORT=1\n".encode()
    assert set(run.start.masked) == {*hidden, ".ssh", ".env", ".env.local"}
    assert "TOPSECRET" not in stored(project, run)


def test_an_overridden_file_is_nowhere_in_the_run_even_if_committed_or_captured_before(project):
    project.commit({".agent/settings.json": "TOPSECRET, first version"})
    project.commit({".agent/settings.json": "TOPSECRET", "a": "1"})
    assert "TOPSECRET" in stored(project, project.capture())
    run = project.capture(overrides={".agent/settings.json": b"masked"})
    assert run.files() == {".agent/settings.json": b"masked", "a": b"1"}
    assert "TOPSECRET" not in stored(project, run)
    with run.lease():
        assert run.git("show", "HEAD~:.agent/settings.json") == "masked"
        (run.view / ".agent/new").write_text("1")
        run.git("add", ".agent/new")
        run.git("commit", "-qm", "git still works")
    assert "TOPSECRET" in stored(project, project.capture())


def test_dependency_folders_are_named_but_not_stored(project):
    project.commit({".gitignore": "node_modules/\n/vendor\n.env\n", "third/vendor/tracked": "1"})
    installed = [
        "node_modules/a/i.js",
        "web/node_modules/b/i.js",
        "vendor/c",
        ".env/pyvenv.cfg",
        "py/pyvenv.cfg",
    ]
    project.write(dict.fromkeys(installed, "1"))
    run = project.capture()
    assert [one.path for one in run.start.dependencies] == [
        ".env",
        "node_modules",
        "py",
        "vendor",
        "web/node_modules",
    ]
    assert set(run.files()) == {".gitignore", "third/vendor/tracked"}
    with run.lease() as copy:
        assert list((copy.path / "web/node_modules").iterdir()) == []


def test_node_modules_is_a_dependency_where_there_are_no_ignore_rules_at_all(project):
    project.write({"index.js": "1", "node_modules/a/i.js": "1"})
    assert [one.path for one in project.capture().start.dependencies] == ["node_modules"]


def test_exposed_paths_reach_the_working_copy_and_no_snapshot(project):
    project.commit({".gitignore": "data/\nconf/\n", "tracked": "1"})
    project.write({".env": "KEY=TOPSECRET\n", "conf/a.key": "TOPSECRET", "data/set": "1"})
    run = project.capture(expose=[".env", "conf/a.key", "data", "data/set", "tracked"])
    assert run.start.exposed == (".env", "conf/a.key", "data")
    assert [one.path for one in run.start.dependencies] == ["data"]
    with run.agent() as snapshots:
        assert (run.view / "conf/a.key").read_text() == "TOPSECRET"
        (run.view / ".env").write_text("KEY=TOPSECRET, edited\n")
        assert snapshots.take() == run.start.tree
    assert "TOPSECRET" not in stored(project, run) and not run.final.pending
    assert not (run.view / ".env").exists() and not (run.view / "conf/a.key").exists()


@pytest.mark.parametrize("path", ["../home", "/etc", ".git/config", ".", "missing", "link", "src"])
def test_a_path_that_cannot_be_exposed_is_refused(project, path):
    project.commit({"src/a": "1"})
    (project.root / "link").symlink_to("../home")
    with pytest.raises(UsageError, match="--expose"):
        project.capture(expose=[path])


def test_a_second_run_reads_only_what_changed_and_shares_the_rest(project, monkeypatch):
    project.commit({f"d{number % 3}/f{number}": str(number) for number in range(30)})
    time.sleep(0.05)  # A newer stamp is not trusted.
    first = project.capture()
    before = (project.root / "d1/f1").stat()
    project.write({"d1/f1": "x"})
    os.utime(project.root / "d1/f1", ns=(before.st_atime_ns, before.st_mtime_ns))
    read, read_file = [], nofollow.read_file
    monkeypatch.setattr(nofollow, "read_file", lambda *a, **k: read.append(a[1]) or read_file(*a, **k))
    second = project.capture()
    assert read == [b"f1"] and second.start.tree == tree_id(project.root)
    for pack in first.dir.glob("*/objects/pack/*"):
        assert pack.samefile(second.dir / pack.relative_to(first.dir))


def test_a_second_run_sees_what_happened_beside_unchanged_files(project):
    names = [f"{folder}/{name}" for folder in "abcde" for name in ("same", "other")]
    project.commit(dict.fromkeys(names, "1") | {"e/inner/x": "1", "e/z": "1"})
    time.sleep(0.05)
    project.write({"d/other": "too new to be known again"})
    project.capture()
    project.write({"a/new": "1", ".git/info/exclude": "c/other\n"})
    project.git("rm", "-q", "--cached", "c/other")
    for name in ("b/other", "d/other", "e/inner/x"):
        (project.root / name).unlink()
    assert set(project.capture().files()) == {*names, "a/new", "e/z"} - {"b/other", "c/other", "d/other"}


def test_runs_stay_whole_when_shared_packs_are_lost_or_pile_up(project):
    project.write({"stable": "1"})
    runs = []
    for number in range(40):
        project.write({f"d{number}/f": str(number)})
        if number == 3:
            shutil.rmtree(project.root / ".orca/packs")
        runs.append(project.capture())
    assert [run.shadow.verify([run.start.tree]) for run in runs] == [[]] * 40
    assert len(list(runs[-1].dir.glob("fs/objects/pack/*.pack"))) < 25


def test_a_link_planted_as_our_pack_folder_is_refused(project):
    project.commit({"a": "1"})
    (project.root / ".orca/packs").mkdir(parents=True)
    (project.root / ".orca/packs/files").symlink_to("../../.git/objects/pack")
    with pytest.raises(WorkspaceError, match="not a folder of orca's"):
        project.capture()


def test_limits_are_reported(project, monkeypatch):
    project.write({"small": "1", "large": "x" * (40 << 20)})
    project.capture()
    assert project.notes.steps[-1][1:] == (2, 2)
    project.write({"large": "y" * 11})
    monkeypatch.setattr(scanner, "MAX_FILE_BYTES", 10)
    assert set(project.capture().files()) == {"small"}
    assert project.notes.events["workspace.too_large"]["paths"] == "large"
    monkeypatch.setattr(capture, "MAX_FILES", 1)
    with pytest.raises(WorkspaceError, match="more than 1 files"):
        project.capture()


def test_unreadable_host_files_are_listed_and_never_unlocked(as_plain_user):
    def check(project):
        project.write({"ok": "1", "locked": "1", "shut/file": "1", "listable/file": "1"})
        for name, mode in (("locked", 0), ("shut", 0), ("listable", 0o400)):
            (project.root / name).chmod(mode)
        assert set(project.capture().files()) == {"ok"}
        assert project.notes.events["workspace.unreadable"]["paths"] == "listable, locked, shut"

    as_plain_user(check)


@pytest.mark.parametrize("seed", range(4))
def test_waiting_edits_are_laid_over_the_checkout_as_the_agent_left_them(project, seed):
    project.commit({"file": "1", "folder/inner/a": "1", "kept/a": "1", "kept/b": "1"})
    first = project.capture()
    with first.agent():
        (first.view / "file").unlink()
        shutil.rmtree(first.view / "folder")
        write(first.view, {"file/now/a": "2", "folder": "2"})
        operate(first.view, seed, 0, 10 * seed)
    pending = pending_dir(project.host, project.root, first.id)
    assert project.capture(on_top=pending).start.tree == first.final.tree
