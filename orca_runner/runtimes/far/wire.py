"""Many connections over one byte stream. Each joins a socket at one end to a socket at the other.

A connection may have only so much under way, so one that nobody reads holds up no other.
"""

import errno
import json
import socket
import struct
import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from contextlib import suppress
from enum import IntEnum
from itertools import count
from queue import SimpleQueue
from typing import Any

# A peer that was cut off, rather than killed, closes nothing.
SILENCE_LIMIT_S = 120
_PULSE_S = 5
_HEAD = struct.Struct("!BII")
_CHUNK_BYTES = 256 << 10
_WINDOW_CHUNKS = 32
_MAX_FRAME_BYTES = 64 << 20

# Gives the socket for a connection that the peer asks for, or raises `OSError`. It may block.
Answer = Callable[[Any], socket.socket]


class _Frame(IntEnum):
    OPEN = 1
    ACCEPT = 2
    REFUSE = 3
    DATA = 4
    TAKEN = 5
    END = 6
    RESET = 7
    PULSE = 8


class _Channel:
    def __init__(self) -> None:
        self.opened: Future[None] = Future()
        # Empty bytes end the peer's half; None ends both.
        self.incoming: SimpleQueue[bytes | None] = SimpleQueue()
        self.window = threading.Semaphore(_WINDOW_CHUNKS)
        self.socket: socket.socket | None = None
        self.reset = False

    def cut(self) -> None:
        self.reset = True
        self.incoming.put(None)
        self.window.release()
        if self.socket:
            with suppress(OSError):
                self.socket.shutdown(socket.SHUT_RD)


class Wire:
    """One end. `write` sends all of its bytes or raises `OSError`; `chunks` ends when the peer is gone."""

    def __init__(
        self, chunks: Iterable[bytes], write: Callable[[bytes], object], answer: Answer, *, client: bool
    ) -> None:
        self.closed = threading.Event()
        self._write, self._answer = write, answer
        self._numbers = count(1 if client else 2, 2)
        self._channels: dict[int, _Channel] = {}
        self._writing, self._closing = threading.Lock(), threading.Lock()
        self._silent_s = 0
        spawn(self._receive, chunks)
        spawn(self._pulse)
        spawn(self._mind_silence)

    def open(self, purpose: object) -> socket.socket:
        """A connection to whatever the peer answers `purpose` with. Raises its `OSError`."""
        ours, carried = socket.socketpair()
        try:
            self.carry(purpose, carried)
        except BaseException:
            ours.close()
            raise
        return ours

    def carry(self, purpose: object, sock: socket.socket) -> None:
        """The same for a connected socket, which the wire then owns."""
        number = next(self._numbers)
        try:
            channel = self._add(number)
            self._send(_Frame.OPEN, number, json.dumps(purpose).encode())
            channel.opened.result()
        except BaseException:
            self._channels.pop(number, None)
            sock.close()
            raise
        spawn(self._join, number, channel, sock)

    def close(self) -> None:
        with self._closing:
            if self.closed.is_set():
                return
            self.closed.set()
            for channel in list(self._channels.values()):
                if not channel.opened.done():
                    channel.opened.set_exception(_lost())
                channel.cut()

    def _add(self, number: int) -> _Channel:
        with self._closing:
            if self.closed.is_set() or number in self._channels:
                raise _lost()
            channel = self._channels[number] = _Channel()
        return channel

    def _send(self, kind: _Frame, number: int, data: bytes = b"") -> None:
        with self._writing:
            try:
                self._write(_HEAD.pack(kind, number, len(data)) + data)
            except OSError:
                self.close()

    def _receive(self, chunks: Iterable[bytes]) -> None:
        held = bytearray()
        try:
            for chunk in chunks:
                self._silent_s = 0
                held += chunk
                while len(held) >= _HEAD.size:
                    kind, number, size = _HEAD.unpack_from(held)
                    if size > _MAX_FRAME_BYTES or not 0 < kind <= len(_Frame):
                        return
                    if len(held) < (end := _HEAD.size + size):
                        break
                    self._take(_Frame(kind), number, bytes(held[_HEAD.size : end]))
                    del held[:end]
        except OSError, ValueError, TypeError, RecursionError:
            # After a frame that makes no sense, nothing that follows can be trusted.
            pass
        finally:
            self.close()

    def _take(self, kind: _Frame, number: int, data: bytes) -> None:
        """Never blocks, and never writes: both ends could then be waiting for the other to read."""
        if kind is _Frame.OPEN:
            spawn(self._accept, number, self._add(number), json.loads(data))
        elif channel := self._channels.get(number):
            if kind in (_Frame.DATA, _Frame.END):
                channel.incoming.put(data)
            elif kind is _Frame.TAKEN:
                channel.window.release()
            elif kind is _Frame.RESET:
                channel.cut()
            else:
                with self._closing:
                    if not channel.opened.done() and kind is _Frame.ACCEPT:
                        channel.opened.set_result(None)
                    elif not channel.opened.done():
                        channel.opened.set_exception(OSError(*json.loads(data)))

    def _accept(self, number: int, channel: _Channel, purpose: object) -> None:
        try:
            sock = self._answer(purpose)
        except OSError as error:
            self._channels.pop(number, None)
            reason = [error.errno or errno.ETIMEDOUT, error.strerror or str(error)]
            self._send(_Frame.REFUSE, number, json.dumps(reason).encode())
        else:
            self._send(_Frame.ACCEPT, number)
            self._join(number, channel, sock)

    def _join(self, number: int, channel: _Channel, sock: socket.socket) -> None:
        with sock:
            sock.setblocking(True)
            channel.socket = sock
            inward = spawn(self._deliver, number, channel, sock)
            with suppress(OSError):
                while not channel.reset and (data := sock.recv(_CHUNK_BYTES)):
                    channel.window.acquire()
                    self._send(_Frame.DATA, number, data)
            self._send(_Frame.END, number)
            inward.join()
            self._channels.pop(number, None)

    def _deliver(self, number: int, channel: _Channel, sock: socket.socket) -> None:
        try:
            while data := channel.incoming.get():
                sock.sendall(data)
                self._send(_Frame.TAKEN, number)
            sock.shutdown(socket.SHUT_WR)
        except OSError:
            # Whoever sends must hear that nobody listens: a model goes on, and charges, until then.
            self._send(_Frame.RESET, number)

    def _pulse(self) -> None:
        while not self.closed.is_set():
            self._send(_Frame.PULSE, 0)
            self.closed.wait(_PULSE_S)

    def _mind_silence(self) -> None:
        # Counted, not timed, so that an end which was itself suspended does not blame the other.
        while not self.closed.is_set():
            time.sleep(1)
            self._silent_s += 1
            if self._silent_s > SILENCE_LIMIT_S:
                self.close()


def spawn(work: Callable[..., object], *args: object) -> threading.Thread:
    thread = threading.Thread(target=work, args=args, daemon=True)
    thread.start()
    return thread


def _lost() -> OSError:
    return ConnectionResetError(errno.ECONNRESET, "the connection to the sandbox was lost")
