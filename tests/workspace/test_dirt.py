"""The manifest's `dirty` in a large repository, where git is not asked about every file."""

import os

import pytest

from orca_runner.workspace import dirt


def stage_and_undo(project):
    project.write({"a": "2\n"})
    project.git("add", "a")
    project.write({"a": "1\n"})


def convert_line_ends(project):
    project.git("config", "core.autocrlf", "true")
    project.commit({f"crlf/{number}": "1\r\n" for number in range(3)})


def edit_behind_converted_files(project):
    convert_line_ends(project)
    project.write({"d/b": "2\r\n"})


CASES = {
    "clean": (lambda project: None, False),
    "ignored": (lambda project: project.write({"x.log": "1", "node_modules/m/x": "1"}), False),
    "line ends": (convert_line_ends, False),
    "edited": (lambda project: project.write({"d/b": "2\n"}), True),
    "edited, after many suspects": (edit_behind_converted_files, True),
    "new": (lambda project: project.write({"new/*": "1"}), True),
    "deleted": (lambda project: os.unlink(project.root / "a"), True),
    "executable": (lambda project: os.chmod(project.root / "a", 0o755), True),
    "only in the index": (stage_and_undo, True),
    "hidden": (lambda project: project.write({"d/id_rsa": "1"}), True),
    "masked": (lambda project: project.write({".env": "KEY=1\n"}), True),
    "empty repository inside": (lambda project: project.git("init", "-q", "inner"), True),
}


@pytest.mark.parametrize("case", CASES)
def test_dirty_is_what_git_status_says(project, case, monkeypatch):
    monkeypatch.setattr(dirt, "MANY_FILES", 0)
    monkeypatch.setattr(dirt, "_MOST_SUSPECTS", 2)
    project.commit({"a": "1\n", "d/b": "1\n", ".gitignore": "*.log\nnode_modules\n"})
    change, dirty = CASES[case]
    change(project)
    assert project.capture().start.git_dirty is bool(project.git("status", "--porcelain")) is dirty
