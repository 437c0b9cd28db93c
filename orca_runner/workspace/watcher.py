"""Which files of a folder may have changed, from inotify. Says so when it cannot be sure."""

import ctypes
import os
import select
import threading
from contextlib import suppress

import inotify_simple
from inotify_simple import flags

from orca_runner.workspace.nofollow import by_fd

# Plain ints, as the loop below runs for every file that the agent opens.
_OPEN, _CLOSE = int(flags.OPEN), int(flags.CLOSE_WRITE | flags.CLOSE_NOWRITE)
_WRITE = int(flags.MODIFY | flags.ATTRIB | flags.CLOSE_WRITE)
_CREATE, _DELETE, _FROM, _TO = map(int, (flags.CREATE, flags.DELETE, flags.MOVED_FROM, flags.MOVED_TO))
_IS_FOLDER, _OVERFLOW = int(flags.ISDIR), int(flags.Q_OVERFLOW)
_CHANGE = _WRITE | _CREATE | _DELETE | _FROM | _TO
_MASK = _CHANGE | _OPEN | _CLOSE | flags.ONLYDIR | flags.EXCL_UNLINK
_DRAIN_PAUSE_S = 0.002

# A watch and a name in its folder.
_Key = tuple[int, str]
Names = tuple[bytes, ...]


class Watcher:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._inotify: inotify_simple.INotify | None = None
        self._folders: dict[int, Names] = {}
        self._touched: set[_Key] = set()
        # Written since the last `collect`. Whoever looks at these finds out if they were hard links.
        self._written: set[_Key] = set()
        # A write to a mapped file raises no event, so a file that is open may always have changed.
        self._open: dict[_Key, int] = {}
        self._moving: dict[int, tuple[bool, int]] = {}
        self._unsure = False
        self._blind = False

    def __enter__(self) -> Watcher:
        # Left to find the C library by itself, inotify_simple would start a subprocess.
        inotify_simple._libc = ctypes.CDLL(None, use_errno=True)
        # The user may have no inotify instance left. Every scan is then a full one.
        with suppress(OSError):
            self._inotify = inotify_simple.INotify(nonblocking=True)
        if self._inotify:
            self._stop = os.eventfd(0)
            self._thread = threading.Thread(target=self._keep_draining, args=[self._inotify.fd], daemon=True)
            self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._inotify:
            os.eventfd_write(self._stop, 1)
            self._thread.join()
            os.close(self._stop)
            self._inotify.close()

    def start_over(self) -> None:
        """Before each folder is given to `watch` again, under the path that it has now."""
        self._folders = {}
        self._blind = self._inotify is None

    def watch(self, fd: int, names: Names) -> None:
        if self._inotify and not self._blind:
            try:
                self._folders[self._inotify.add_watch(by_fd(fd), _MASK)] = names
            except OSError:
                self._blind = True

    def collect(self) -> tuple[list[Names], bool]:
        """The paths that may have changed since the last call, and whether it is sure that no other has."""
        with self._lock:
            self._drain()
            keys = self._touched.union(self._open)
            moved_away = any(written for written, _ in self._moving.values())
            sure = not (self._unsure or self._blind or moved_away)
            self._touched, self._written, self._moving, self._unsure = set(), set(), {}, False
        return [(*self._folders[wd], os.fsencode(name)) for wd, name in keys if wd in self._folders], sure

    def _keep_draining(self, fd: int) -> None:
        events, stop = select.poll(), select.poll()
        events.register(fd, select.POLLIN)
        for poller in (events, stop):
            poller.register(self._stop, select.POLLIN)
        while events.poll() and not stop.poll(_DRAIN_PAUSE_S * 1000):
            with self._lock:
                self._drain()

    def _drain(self) -> None:
        for wd, mask, cookie, name in self._inotify.read(timeout=0) if self._inotify else ():
            key = wd, name
            if mask & _OVERFLOW:
                self._unsure = True
            elif not name:
                continue
            elif mask & _IS_FOLDER:
                if mask & _CHANGE:
                    self._touched.add(key)
                # Nothing watched a new folder at first, and a moved one takes its watches to other paths.
                if mask & (_CREATE | _FROM | _TO):
                    self._unsure = True
            elif mask & _OPEN:
                self._open[key] = self._open.get(key, 0) + 1
            else:
                self._file_event(key, mask, cookie)

    def _file_event(self, key: _Key, mask: int, cookie: int) -> None:
        if mask & _CHANGE:
            self._touched.add(key)
        if mask & _WRITE:
            self._written.add(key)
        if mask & _CLOSE and (opens := self._open.pop(key, 0)) > 1:
            self._open[key] = opens - 1
        if mask & (_DELETE | _FROM | _TO):
            written, opens = key in self._written, self._open.pop(key, 0)
            self._written.discard(key)
            if mask & _FROM:
                self._moving[cookie] = written, opens
            elif written or opens:
                # It may have been a second name of another file, which then changed without an event.
                self._unsure = True
        if mask & _TO:
            written, opens = self._moving.pop(cookie, (False, 0))
            if written:
                self._written.add(key)
            if opens:
                self._open[key] = opens
