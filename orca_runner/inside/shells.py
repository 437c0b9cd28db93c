"""Follows every shell in the sandbox from its start to its end, and tells the sidecar."""

import fcntl
import os
import select
import stat
import struct
import termios
import time
from _json import encode_basestring_ascii

from . import FOLDER, PACE, kernel, searches
from .output import Stream, Writes, fd_info
from .pacing import Pacing, Reader

_SHELLS = {b"sh", b"bash", b"dash", b"zsh", b"ash", b"ksh", b"mksh", b"fish"}
_INTERRUPTIBLE = ("dash", "ash", "busybox", "sh")
_PAGE = 4096
_MOST_ARGUMENTS, _MOST_ARGV_BYTES = 256, 256 * 1024
_NULL_DEVICE = os.makedev(1, 3)
# Marks a stderr that leads where stdout does. Given to `open`, this flag does nothing else.
_MARK = os.O_ASYNC

_File = tuple[int, int]


class Reports:
    """Lines of JSON, in a pipe that the sidecar may not have opened yet."""

    def __init__(self, path: str) -> None:
        self._fd = os.open(path, os.O_RDWR)

    def send(self, message: dict[str, object]) -> None:
        data = f"{_json(message)}\n".encode()
        while data:
            data = data[os.write(self._fd, data) :]

    def await_delivery(self) -> None:
        while any(fcntl.ioctl(self._fd, termios.FIONREAD, bytes(4))):
            time.sleep(0.002)


class _Shell:
    def __init__(self, number: int, files: list[_File | None]) -> None:
        self.number = number
        # Where its stdout and its stderr lead.
        self.files = files
        self.streams = Stream(), Stream()
        self.marked = False
        # For a command of an agent whose commands are paced.
        self.reader: Reader | None = None


class Shells:
    def __init__(self, listener: kernel.Listener, poller: select.epoll, reports: Reports, agent: int) -> None:
        self._listener, self._poller, self._reports, self._agent = listener, poller, reports, agent
        self._count = 0
        # By process. One that replaces itself with another shell has several.
        self._running: dict[int, list[_Shell]] = {}
        self._handles: dict[int, int] = {}
        # A thread's process, then that one's ancestors.
        self._lineages: dict[int, list[int]] = {}
        self._writes = Writes()
        self._complained = False
        self.pacing = Pacing(listener)
        self._paces = os.path.exists(f"{FOLDER}/{PACE}")
        poller.register(listener.fd, select.EPOLLIN)

    def on_ready(self, fd: int) -> None:
        if fd in self._handles:
            # A shell's own exit is seen earlier, so this one was killed.
            self._end(self._handles[fd], kernel.wait_status(self._handles[fd], fd))
        elif fd == self._listener.fd:
            try:  # noqa: SIM105
                self._attend(*self._listener.receive())
            except OSError:
                pass

    def sweep(self) -> None:
        """The agent has ended. Report on the shells that have not, or only just."""
        for fd, pid in list(self._handles.items()):
            self._end(pid, kernel.wait_status(pid, fd))

    def _attend(self, ticket: int, thread: int, call: str, arguments: list[int]) -> None:
        try:
            if call == "exec":
                self._on_exec(ticket, thread, arguments)
            elif call == "exit":
                if self._on_exit(ticket, thread, arguments[0] & 255):
                    return
            elif call == "sigaction":
                self._on_child_handler(thread, arguments[1])
            elif self._running and self._on_output(ticket, thread, call, arguments):
                return
        except PermissionError:
            if call == "exec":
                self._on_unreadable(thread)
        except Exception:
            # Most likely the process has gone, or its arguments are nonsense. The agent must go on anyway.
            pass
        self._listener.release(ticket)

    def _on_unreadable(self, thread: int) -> None:
        """Within a command, or in a daemon, that costs only a nested shell."""
        try:
            lineage = self._lineage(thread)
        except OSError, IndexError:
            return
        if self._agent in lineage and not self._around(lineage) and not self._complained:
            self._complained = True
            self._reports.send({"type": "trouble", "reason": "the agent's processes may not be inspected"})

    def _on_exec(self, ticket: int, thread: int, arguments: list[int]) -> None:
        self._forget(thread)
        with open(f"/proc/{thread}/mem", "rb", 0) as memory:
            path = _string(memory.fileno(), arguments[0])
            # The agent is no command of its own, even if it is a script.
            interpreter = None if thread == self._agent else _interpreter(thread, path)
            if interpreter is None:
                if os.path.basename(b"".join(_strings(memory.fileno(), arguments[1], 1))) in searches.NAMES:
                    searches.steady(thread, _strings(memory.fileno(), arguments[1]), arguments[1])
                return
            argv = _strings(memory.fileno(), arguments[1])
        lineage = self._lineage(thread)
        around, pid = self._around(lineage), lineage[0]
        cwd = os.readlink(f"/proc/{thread}/cwd".encode())
        shell = _Shell(self._count + 1, [_file(thread, 1), _file(thread, 2)])
        if pid not in self._running:
            handle = kernel.pidfd(pid)
            self._poller.register(handle, select.EPOLLIN)
            self._handles[handle] = pid
        if self._paces and not around and len(lineage) > 1:
            shell.reader = Reader(lineage[1])
        self._count += 1
        self._running.setdefault(pid, []).append(shell)
        if shell.files[0] and shell.files[0] == shell.files[1]:
            inherited = next((outer for outer in around if outer.files == shell.files), None)
            shell.marked = inherited.marked if inherited else self._mark_stderr(ticket, thread)
        self._reports.send(
            {
                "type": "start",
                "number": shell.number,
                "parent": around[0].number if around else 0,
                "argv": [*interpreter, path, *argv[1:]] if interpreter else argv,
                "cwd": cwd,
                "at": time.monotonic(),
            }
        )

    def _mark_stderr(self, ticket: int, thread: int) -> bool:
        """Open the same pipe or log a second time, or `echo >&2` could not be told from `echo`."""
        try:
            path, flags = f"/proc/{thread}/fd/2", fd_info(thread, 2)[1]
            mode = os.stat(path).st_mode
            # Two openings of any other file would each have a position, and overwrite each other.
            if not (stat.S_ISFIFO(mode) or (stat.S_ISREG(mode) and flags & os.O_APPEND)):
                return False
            again = os.open(path, flags & (os.O_ACCMODE | os.O_APPEND) | os.O_NONBLOCK | _MARK)
            try:
                os.set_blocking(again, not flags & os.O_NONBLOCK)
                self._listener.replace_fd(ticket, 2, again)
            finally:
                os.close(again)
        except OSError:
            return False
        return True

    def _on_child_handler(self, thread: int, action: int) -> None:
        """A background job that ends must not make a held call fail. Bash sees to that itself."""
        is_shell = thread in self._running or thread == self._agent
        if action and is_shell and os.path.basename(os.readlink(f"/proc/{thread}/exe")) in _INTERRUPTIBLE:
            kernel.make_restarting(thread, action)

    def _on_output(self, ticket: int, thread: int, call: str, arguments: list[int]) -> bool:
        """Whether the call is still held."""
        fd = arguments[kernel.OUTPUT_ARGUMENT[call]] & 3
        if not (around := self._around(self._lineage(thread))) or not (file := _file(thread, fd)):
            return False
        if not (readers := [shell for shell in around if file in shell.files]):
            return False
        pieces = self._writes.read(thread, call, arguments, fd)
        marked = any(shell.marked for shell in readers) and bool(fd_info(thread, fd)[1] & _MARK)
        for shell in readers:
            if shell.files[0] != shell.files[1]:
                stream = shell.streams[shell.files.index(file)]
            else:
                stream = shell.streams[marked if shell.marked else fd - 1]
            for data, size in pieces:
                stream.add(data, size)
        outer = readers[-1]
        return bool(outer.reader and self.pacing.holds_write(ticket, outer.reader, outer.files.index(file)))

    def _on_exit(self, ticket: int, thread: int, code: int) -> bool:
        """Whether the call is still held."""
        pid = thread if thread in self._running or not self._running else self._lineage(thread)[0]
        self._forget(thread)
        if pid not in self._running:
            return False
        reader = self._running[pid][0].reader
        self._end(pid, code << 8)
        return bool(reader and self.pacing.holds_exit(ticket, reader))

    def _end(self, pid: int, status: int | None) -> None:
        handle = next(fd for fd, owner in self._handles.items() if owner == pid)
        self._poller.unregister(handle)
        os.close(handle)
        del self._handles[handle]
        self._forget(pid)
        for shell in reversed(self._running.pop(pid)):
            out, err = shell.streams
            self._reports.send(
                {
                    "type": "end",
                    "number": shell.number,
                    "status": status,
                    "at": time.monotonic(),
                    "stdout": out.text(),
                    "stderr": err.text(),
                    "sizes": [out.size, err.size],
                }
            )

    def _around(self, lineage: list[int]) -> list[_Shell]:
        """The shells that a process is in, innermost first."""
        return [shell for pid in lineage for shell in reversed(self._running.get(pid, ()))]

    def _lineage(self, thread: int) -> list[int]:
        if thread not in self._lineages:
            status = kernel.read_file(f"/proc/{thread}/status")
            pid, parent = (
                int(status.partition(name)[2].split(None, 1)[0]) for name in (b"\nTgid:", b"\nPPid:")
            )
            above = [] if parent <= 1 or pid == self._agent else self._lineage(parent)
            self._lineages[thread] = [pid, *above]
        return self._lineages[thread]

    def _forget(self, thread: int) -> None:
        self._lineages.pop(thread, None)
        self._writes.forget(thread)


def _interpreter(thread: int, path: bytes) -> list[bytes] | None:
    """Nothing for a shell, the `#!` line's words for a shell script, and None for anything else."""
    seen = b"/proc/%d/%b/%b" % (thread, b"root" if path.startswith(b"/") else b"cwd", path)
    if path.startswith(FOLDER.encode()) or not os.access(seen, os.X_OK) or not os.path.isfile(seen):
        return None
    if os.path.basename(path) in _SHELLS:
        return []
    start = kernel.read_file(seen, 256)
    words = start[2:].partition(b"\n")[0].strip().split(None, 1) if start.startswith(b"#!") else []
    return words if words and os.path.basename(words[0]) in _SHELLS else None


def _file(thread: int, fd: int) -> _File | None:
    try:
        info = os.stat(f"/proc/{thread}/fd/{fd}")
    except FileNotFoundError:
        return None
    return None if info.st_rdev == _NULL_DEVICE else (info.st_dev, info.st_ino)


def _string(memory: int, address: int) -> bytes:
    text = b""
    while len(text) < _MOST_ARGV_BYTES:
        # The next page may not be mapped.
        piece, end, _ = os.pread(memory, _PAGE - address % _PAGE, address).partition(b"\0")
        text, address = text + piece, address + len(piece)
        if end or not piece:
            break
    return text


def _strings(memory: int, address: int, most: int = _MOST_ARGUMENTS) -> list[bytes]:
    found: list[bytes] = []
    room = _MOST_ARGV_BYTES
    while room > 0 and len(found) < most:
        (pointer,) = struct.unpack("Q", os.pread(memory, 8, address + 8 * len(found)))
        if not pointer:
            break
        found.append(_string(memory, pointer))
        room -= len(found[-1])
    return found


def _json(value: object) -> str:
    """The agent waits while we start, and importing `json` would take as long as all the rest."""
    if isinstance(value, dict):
        return "{" + ",".join(f'"{name}":{_json(item)}' for name, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(_json, value)) + "]"
    if isinstance(value, bytes):
        value = value.decode(errors="replace")
    return (
        encode_basestring_ascii(value) if isinstance(value, str) else "null" if value is None else str(value)
    )
