import random
import shutil

import pytest

from orca_runner.errors import TraceError
from orca_runner.workspace.shadow import Change, Shadow, share_objects
from tests.support.file_operations import operate, tree_id

LINES = b"".join(b"line %d\n" % number for number in range(10))


@pytest.fixture
def shadow(tmp_path):
    return Shadow(tmp_path / "run/fs")


def tree(shadow, files):
    return shadow.write_files({path: (data, 0o644) for path, data in files.items()})


def test_files_round_trip(shadow):
    files = {"a/b/c": (b"\0\xff", 0o644), "a.b": (b"", 0o755), "caf\udce9": (b"x", 0o644)}
    assert shadow.read_files(shadow.write_files(files)) == files
    assert shadow.read_files(shadow.write_files({})) == {}


def test_changes_have_counts_renames_and_line_endings(shadow):
    old = tree(
        shadow, {"edit": LINES, "gone": b"1\n2\n", "eol": b"a\nb\n", "d/move": b"m\n", "like": b"x" + LINES}
    )
    new = tree(
        shadow,
        {"edit": LINES + b"+\n", "new\udcff": b"\0", "eol": b"a\r\nb\r\n", "e/move": b"m\n", "liked": LINES},
    )
    assert shadow.changes(old, new) == [
        Change("e/move", "renamed", 0, 0, old_path="d/move"),
        Change("edit", "modified", 1, 0),
        Change("eol", "modified", 2, 2, eol_only=True),
        Change("gone", "deleted", 0, 2),
        Change("liked", "renamed", 1, 1, old_path="like"),
        Change("new\\xff", "added", 0, 0),
    ]
    assert list(shadow.changed_contents(old, new)) == [b"m\n", LINES + b"+\n", b"a\r\nb\r\n", LINES, b"\0"]


@pytest.mark.parametrize("seed", range(12))
def test_git_applies_the_patch_of_random_changes(project, seed):
    project.write({"text": LINES, "binary": b"\0\1"})
    operate(project.root, seed, "before", 15)
    project.commit({})
    run = project.capture()
    with run.agent():
        operate(run.view, seed, 0, 25)
    project.git("apply", "--cached", stdin=run.shadow.patch(run.start.tree, run.final.tree))
    assert project.git("write-tree") == tree_id(run.view)


def test_verify_names_missing_and_altered_objects(shadow, tmp_path):
    first, second = tree(shadow, {"a": b"1"}), tree(shadow, {"a": b"1", "d/b": b"2", "c": b"3"})
    assert shadow.verify([first, second]) == []
    one, two, three = (shadow.store(b"blob", data).hex() for data in (b"1", b"2", b"3"))
    objects = tmp_path / "run/fs/objects"
    shutil.copy(objects / one[:2] / one[2:], objects / two[:2] / two[2:])
    (objects / three[:2] / three[2:]).unlink()
    problems = Shadow(objects.parent).verify([first, "f" * 40, "junk", second])
    assert len(problems) == 4 and ": c: " in problems[2] and ": d/b: " in problems[3]


@pytest.mark.parametrize("size", [0, 15, 16, 5000, 300_000])
def test_many_objects_at_once_go_into_a_pack_that_git_and_we_both_read(project, shadow, tmp_path, size):
    files = {f"d/{number}": b"%d" % number for number in range(150)} | {"last": random.randbytes(size)}
    with shadow.batch():
        made = tree(shadow, files)
    git_dir = tmp_path / "run/fs"
    assert len(list(git_dir.glob("objects/??/*"))) == 100
    project.git("--git-dir", git_dir, "fsck", "--strict")
    reader = Shadow(git_dir)
    assert {path: data for path, (data, _) in reader.read_files(made).items()} == files
    assert "_odb" not in vars(reader)


def test_a_pack_with_deltas_is_read_too(project, tmp_path):
    text = "".join(f"line {number}\n" for number in range(500))
    project.commit({"a": text, "b": text + "more\n"})
    project.git("gc", "-q")
    reader = Shadow(project.root / ".git")
    files = reader.read_files(project.git("rev-parse", "HEAD^{tree}"))
    assert (files["a"][0].decode(), files["b"][0].decode()) == (text, text + "more\n")
    assert "_odb" in vars(reader)


def test_alternates_are_not_honoured_but_shared_objects_are_whole(shadow, tmp_path):
    elsewhere = tree(shadow, {"a": b"1"})
    other = Shadow(tmp_path / "other/fs")
    other.write_files({})
    (tmp_path / "other/fs/objects/info").mkdir()
    (tmp_path / "other/fs/objects/info/alternates").write_text(str(tmp_path / "run/fs/objects"))
    with pytest.raises(TraceError, match="missing"):
        Shadow(tmp_path / "other/fs").read_files(elsewhere)
    share_objects(tmp_path / "run", tmp_path / "other")
    shutil.rmtree(tmp_path / "run")
    assert other.read_files(elsewhere) == {"a": (b"1", 0o644)}


def test_a_name_given_twice_or_an_endless_tree_is_refused(shadow):
    blob = shadow.store(b"blob", b"/etc")
    inner = shadow.store(b"tree", b"100644 f\0" + blob)
    twice = shadow.store(b"tree", b"120000 a\0" + blob + b"40000 a\0" + inner)
    for _ in range(200):
        inner = shadow.store(b"tree", b"40000 a\0" + inner + b"40000 b\0" + inner)
    for forged in (twice, inner):
        with pytest.raises(TraceError, match=r"malformed|too deep"):
            shadow.read_files(forged.hex())
