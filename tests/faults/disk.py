"""A small file system in the lab's own mounts, which can be made full at any moment."""

import os
import subprocess
from contextlib import contextmanager

from tests.support import lab

_ROOMY = "size=64m,nr_inodes=20k"


class Disk:
    def __init__(self, folder):
        self._folder = folder

    def fill(self, *, inodes):
        """Shrinks it to what it holds. Without `inodes`, empty files and folders can still be made."""
        # A process that is not waiting on us may write between our look and the change.
        while True:
            now = os.statvfs(self._folder)
            # A size of 0 would mean no limit.
            limits = f"nr_blocks={max(1, now.f_blocks - now.f_bfree)}"
            limits += f",nr_inodes={now.f_files - now.f_ffree}" * inodes
            if self._remount(limits).returncode == 0:
                return True

    def make_room(self):
        self._remount(_ROOMY).check_returncode()

    def _remount(self, limits):
        return subprocess.run(["mount", "-o", f"remount,{limits}", self._folder], capture_output=True)


@contextmanager
def disk_at(folder):
    lab.need(os.getuid() == 0 and lab.network_is_private(), "root in the lab, to mount a small disk")
    folder.mkdir(parents=True, exist_ok=True)
    subprocess.run(["mount", "-t", "tmpfs", "-o", f"{_ROOMY},mode=700", "small", folder], check=True)
    try:
        yield Disk(folder)
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)
