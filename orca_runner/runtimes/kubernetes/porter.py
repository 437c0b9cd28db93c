"""Process 1 of a box: starts the program that `orca` asks for, carries its streams and ends what it leaves.

Run as a script, `porter.py DOOR FORSAKEN_S`, in an image that has nothing of ours. It makes two connections
to the outpost, which joins them to `orca`. The first has JSON lines: orders in, and the exit code out. The
second has the program's input, and its output in frames.
"""

import ctypes
import fcntl
import json
import os
import resource
import signal
import socket
import struct
import sys
import termios
import threading
import time
from contextlib import suppress
from typing import Any, BinaryIO

# The stream's number, and the length of what follows.
FRAME = struct.Struct("!BI")
_PR_SET_DUMPABLE = 4


def main() -> None:
    door, forsaken_s = sys.argv[1], int(sys.argv[2])
    # Not os.environ, to which Python adds.
    with open("/proc/self/environ", "rb") as file:
        given = dict(os.fsdecode(entry).partition("=")[::2] for entry in file.read().split(b"\0") if entry)
    # The agent has our uid. This keeps it out of our memory, and process 1 gets no signal without a handler.
    if ctypes.CDLL(None).prctl(_PR_SET_DUMPABLE, ctypes.c_ulong(0)):
        sys.exit("cannot protect the porter's memory")
    signal.signal(signal.SIGINT, signal.SIG_DFL)

    def wanted() -> bool:
        return time.time() - os.stat(door).st_mtime < forsaken_s

    signal.signal(signal.SIGTERM, _leave)
    while wanted() and not os.path.exists(f"{door}/socket"):
        time.sleep(0.05)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    with (
        suppress(OSError),
        socket.socket(socket.AF_UNIX) as control,
        socket.socket(socket.AF_UNIX) as streams,
    ):
        control.connect(f"{door}/socket")
        socket.send_fds(control, [b"."], [os.open("/proc", os.O_RDONLY)])
        streams.connect(f"{door}/socket")
        _serve(control, streams, {k: v for k, v in given.items() if not k.startswith("KUBERNETES_")})
    _end_all()
    signal.signal(signal.SIGTERM, _leave)
    # The pod ends with its boxes, and the run has yet to be fetched.
    while wanted():
        time.sleep(1)


def _leave(*_: object) -> None:
    os._exit(0)


def _serve(control: socket.socket, streams: socket.socket, env: dict[str, str]) -> None:
    def say(kind: str, value: object = None) -> None:
        control.sendall(json.dumps([kind, value]).encode() + b"\n")

    lines = control.makefile("rb")
    if not (line := lines.readline()):
        return
    orders = json.loads(line)
    if orders["terminal"]:
        master, slave = os.openpty()
        termios.tcsetwinsize(master, orders["terminal"])
        ours, theirs = [os.dup(master), master], [slave] * 3
    else:
        (stdin, to_stdin), (from_stdout, stdout), (from_stderr, stderr) = os.pipe(), os.pipe(), os.pipe()
        ours, theirs = [to_stdin, from_stdout, from_stderr], [stdin, stdout, stderr]
    complaint, complain = os.pipe()
    if not (agent := os.fork()):
        try:
            _become(orders, env, theirs)
        except OSError as error:
            os.write(complain, json.dumps([error.errno, error.strerror]).encode())
        finally:
            os._exit(127)
    for fd in {*theirs, complain}:
        os.close(fd)
    if problem := os.read(complaint, 4096):
        say("failed", json.loads(problem))
        return
    say("started")

    sending = threading.Lock()
    _spawn(_obey, lines, agent, ours[1])
    _spawn(_copy_input, streams, ours[0])
    outputs = [_spawn(_copy_output, fd, number, streams, sending) for number, fd in enumerate(ours[1:], 1)]
    while (ended := os.wait())[0] != agent:
        pass
    # The sidecar cannot reach into our namespace, so this is ours to do before it hears of the end.
    _end_all()
    code = os.waitstatus_to_exitcode(ended[1])
    say("exit", code if code >= 0 else 128 - code)
    for thread in outputs:
        thread.join()
    streams.shutdown(socket.SHUT_RDWR)
    control.shutdown(socket.SHUT_RDWR)


def _become(orders: dict[str, Any], env: dict[str, str], stdio: list[int]) -> None:
    os.setsid()
    for number, fd in enumerate(stdio):
        os.dup2(fd, number)
    if orders["terminal"]:
        fcntl.ioctl(0, termios.TIOCSCTTY, 0)
        env = {"TERM": "xterm", **env}
    ceiling = resource.getrlimit(resource.RLIMIT_NPROC)[1]
    most = orders["processes"] if ceiling == resource.RLIM_INFINITY else min(orders["processes"], ceiling)
    resource.setrlimit(resource.RLIMIT_NPROC, (most, most))
    os.umask(0o022)
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.chdir(orders["cwd"])
    os.execvpe(orders["argv"][0], orders["argv"], env | orders["env"])


def _obey(lines: BinaryIO, agent: int, terminal: int) -> None:
    with suppress(OSError, ValueError):
        for line in lines:
            kind, value = json.loads(line)
            with suppress(OSError, termios.error):
                if kind == "signal":
                    os.kill(agent, value)
                else:
                    termios.tcsetwinsize(terminal, value)
    # `orca` is gone.
    with suppress(ProcessLookupError):
        os.kill(-1, signal.SIGKILL)


def _copy_input(streams: socket.socket, fd: int) -> None:
    with suppress(OSError), open(fd, "wb") as target:
        while data := streams.recv(65536):
            target.write(data)
            target.flush()


def _copy_output(fd: int, number: int, streams: socket.socket, sending: threading.Lock) -> None:
    # A terminal reports its end as an error.
    with suppress(OSError):
        while data := os.read(fd, 65536):
            with sending:
                streams.sendall(FRAME.pack(number, len(data)) + data)


def _end_all() -> None:
    with suppress(ProcessLookupError, ChildProcessError):
        while True:
            os.kill(-1, signal.SIGKILL)
            os.wait()


def _spawn(work: Any, *args: object) -> threading.Thread:
    thread = threading.Thread(target=work, args=args, daemon=True)
    thread.start()
    return thread


if __name__ == "__main__":
    if os.getpid() != 1:
        sys.exit("the porter must be process 1: it ends every process that it can see")
    main()
