"""The sandbox's processes, seen through its /proc. Process 1 is ours, never the agent's."""

import os
import re
import time
from contextlib import suppress
from typing import NamedTuple

from orca_runner import syscalls

# Names the agent's uid to a sidecar whose /proc also shows processes that are not the sandbox's.
USER_VARIABLE = "ORCA_AGENT_UID"
_SHELLS = {b"sh", b"bash", b"dash", b"zsh", b"ash"}
# Parts of an agent that start late, in a group of their own, and only relay. The kernel cuts names short.
_HELPERS = {b"codex-code-mode"}
# What an agent runs for itself, as opencode does for its snapshots. None of it edits the workspace.
_LOOKING = re.compile(
    rb"(?:[^\0]*/)?(?:rg|git\0(?:(?:-[cC]|--git-dir|--work-tree)\0[^\0]*\0|--[^\0]*\0)*+"
    rb"(?:add|cat-file|check-ignore|config|diff|diff-files|for-each-ref|log|ls-files|ls-tree|rev-list|rev-parse"
    rb"|show|status|symbolic-ref|worktree\0list|write-tree))\0"
)
_FORKED_ONLY = 0x40
# A process in an uninterruptible wait may never go, and the run must still be sealed.
_KILL_WAIT_S = 2.0


class _Process(NamedTuple):
    pid: int
    name: bytes
    parent: int
    group: int
    flags: int


class Processes:
    def __init__(self, proc_fd: int, uid: int | None = None) -> None:
        """With `uid`, only that user's processes count."""
        self._mark = None if uid is None else b"\nUid:\t%d\t" % uid
        self._proc = proc_fd
        self._harness: list[_Process] | None = None

    def busy(self) -> bool:
        """Whether something that a tool left behind still runs.

        What runs at the first call is the agent itself. Its later children in the same process group,
        such as MCP servers, are too, as are those that only look at files. Tools get a group of their own,
        or are orphaned.
        """
        if self._harness is None:
            self._harness = self._running()
        pids = {process.pid for process in self._harness}
        if pids.issuperset(self._pids()):
            return False
        running = self._running()
        groups = {process.group for process in self._harness}
        parents = {process.parent for process in running}
        return any(
            process.pid not in pids
            and process.name not in _HELPERS
            and (process.group not in groups or process.parent == 1)
            # A shell with no child waits for the harness's next command, unless it was left behind.
            and (process.name not in _SHELLS or process.pid in parents or process.parent == 1)
            and not (process.parent in pids and self._only_looks(process))
            for process in running
        )

    def _only_looks(self, process: _Process) -> bool:
        """Or is just ending, or has no program yet: a tool's call is unanswered until it has started."""
        if process.flags & _FORKED_ONLY and process.name not in _SHELLS:
            return True
        try:
            command = self._read(f"{process.pid}/cmdline")
        except FileNotFoundError, ProcessLookupError:
            return True
        return bool(_LOOKING.match(command)) if command else process.name in (b"git", b"rg")

    def kill(self) -> None:
        """End them all, and wait until none can write any more."""
        deadline = time.monotonic() + _KILL_WAIT_S
        while (running := self._running()) and time.monotonic() < deadline:
            for process in running:
                # A pod's box is out of our reach. Its own process 1 ends them, and we only wait.
                with suppress(OSError):
                    handle = os.open(str(process.pid), os.O_RDONLY, dir_fd=self._proc)
                    try:
                        syscalls.kill(handle)
                    finally:
                        os.close(handle)
            time.sleep(0.002)

    def _pids(self) -> list[int]:
        listing = os.open(".", os.O_RDONLY, dir_fd=self._proc)
        try:
            return [int(name) for name in os.listdir(listing) if name.isdigit() and name != "1"]
        finally:
            os.close(listing)

    def _running(self) -> list[_Process]:
        running = []
        for pid in self._pids():
            with suppress(FileNotFoundError, ProcessLookupError):
                if self._mark and self._mark not in self._read(f"{pid}/status"):
                    continue
                head, _, tail = self._read(f"{pid}/stat").rpartition(b") ")
                fields = tail.split()
                # A zombie with threads left is a process whose first thread alone has ended.
                if fields[0] not in b"ZX" or int(fields[17]) > 1:
                    parent, group, flags = (int(fields[place]) for place in (1, 2, 6))
                    running.append(_Process(pid, head.partition(b"(")[2], parent, group, flags))
        return running

    def _read(self, name: str) -> bytes:
        with open(os.open(name, os.O_RDONLY, dir_fd=self._proc), "rb", 0) as file:
            return file.read(2048)
