"""Deleting what an agent leaves."""

import os

from orca_runner.files import remove_tree


def test_a_folder_goes_however_deep_and_locked_and_no_link_is_followed(tmp_path):
    (kept := tmp_path / "kept").mkdir()
    (kept / "file").touch()
    (top := tmp_path / "top").mkdir()
    (top / "link").symlink_to(kept)
    fd = os.open(top, os.O_RDONLY)
    for _ in range(3000):
        os.mkdir("in", dir_fd=fd)
        inner = os.open("in", os.O_RDONLY, dir_fd=fd)
        os.fchmod(fd, 0)
        os.close(fd)
        fd = inner
    os.close(fd)
    for _ in range(2):
        remove_tree(top)
    assert [path.name for path in tmp_path.rglob("*")] == ["kept", "file"]
