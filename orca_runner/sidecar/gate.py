"""The first program in a bubblewrap sandbox. It hands the sidecar its way in, then becomes the agent.

Run as a script, with nothing of the package in reach. It imports only C modules, to start quickly.
"""

import _signal  # type: ignore[import-not-found]
import _socket
import marshal
import os
import resource
import sys

_PR_CAPBSET_DROP = 24
_PR_SET_NO_NEW_PRIVS = 38


def _open_sandbox(sidecar_fd: int, port: int) -> None:
    listener = _socket.socket()
    # In a job container, the run before this one had the same port.
    listener.setsockopt(_socket.SOL_SOCKET, _socket.SO_REUSEADDR, 1)
    listener.bind(("127.0.0.1", port))
    listener.listen(1024)
    fds = (listener.fileno(), os.open("/proc", os.O_RDONLY))
    rights = b"".join(fd.to_bytes(4, sys.byteorder) for fd in fds)
    sidecar = _socket.socket(fileno=sidecar_fd)
    sidecar.sendmsg([b"."], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, rights)])
    sidecar.close()


def _stop_being_root(uid: int, gid: int) -> None:
    import ctypes

    prctl = ctypes.CDLL(None).prctl
    for capability in range(64):
        prctl(_PR_CAPBSET_DROP, ctypes.c_ulong(capability))
    prctl(_PR_SET_NO_NEW_PRIVS, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    os.setgroups([])
    os.setgid(gid)
    os.setuid(uid)


def main() -> None:
    with open(int(sys.argv[1]), "rb") as file:
        orders = marshal.load(file)
    if (held := orders["held_fd"]) is not None:
        if os.getuid() == 0:
            # While there is time.
            import ctypes  # noqa: F401
        if not os.read(held, 1):
            sys.exit(1)
        os.close(held)
    _open_sandbox(orders["sidecar_fd"], orders["port"])
    if os.getsid(0) != os.getpid():
        os.setsid()
    if orders["terminal"]:
        import fcntl
        import termios

        fcntl.ioctl(0, termios.TIOCSCTTY, 0)
    _, ceiling = resource.getrlimit(resource.RLIMIT_NPROC)
    processes = (
        orders["processes"] if ceiling == resource.RLIM_INFINITY else min(orders["processes"], ceiling)
    )
    resource.setrlimit(resource.RLIMIT_NPROC, (processes, processes))
    if os.getuid() == 0:
        _stop_being_root(orders["uid"], orders["gid"])
    # As in a container, whatever Python or the caller's shell had set.
    os.umask(0o022)
    for name in ("SIGHUP", "SIGINT", "SIGQUIT", "SIGPIPE", "SIGXFSZ"):
        _signal.signal(getattr(_signal, name), _signal.SIG_DFL)
    argv = orders["argv"]
    try:
        os.chdir(orders["cwd"])
        os.execvpe(argv[0], argv, orders["env"])
    except OSError as error:
        print(f"orca: cannot run {argv[0]!r} in the sandbox: {error.strerror}", file=sys.stderr)
        sys.exit(127)


if __name__ == "__main__":
    main()
