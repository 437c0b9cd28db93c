"""Opens the sandbox's doors: the sockets on which the sidecar answers lookups and hard-coded origins.

As a script, `doors.py PID SIDECAR_FD DOORS` opens them in the network of a bubblewrap sandbox. That is done
from outside, because nothing inside may bind a low port. It imports only C modules, to start quickly.
"""

import _socket
import os
import sys

# What one message can carry, less a margin.
MOST_DOORS = 240
# The variable that names the doors to a sidecar which is in the sandbox's network itself.
VARIABLE = "ORCA_DOORS"
# The byte of the message that holds them.
MARK = b"d"

_IP_FREEBIND = 15
_NS_GET_USERNS = 0xB701


def send_doors(sidecar: _socket.socket, doors: str) -> None:
    """`doors` is `ADDRESS:PORT ...`. The resolver's socket comes first."""
    opened = [_bound(_socket.SOCK_DGRAM, "127.0.0.1:53")]
    for door in doors.split():
        opened.append(_bound(_socket.SOCK_STREAM, door))
        opened[-1].listen(1024)
    rights = b"".join(door.fileno().to_bytes(4, sys.byteorder) for door in opened)
    sidecar.sendmsg([MARK], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, rights)])
    for each in opened:
        each.close()


def _bound(kind: int, door: str) -> _socket.socket:
    address, port = door.split(":")
    made = _socket.socket(_socket.AF_INET, kind)
    # Loopback may not be up yet.
    made.setsockopt(_socket.IPPROTO_IP, _IP_FREEBIND, 1)
    if kind == _socket.SOCK_STREAM:
        made.setsockopt(_socket.SOL_SOCKET, _socket.SO_REUSEADDR, 1)
    made.bind((address, int(port)))
    return made


def _join_network(pid: str) -> None:
    import fcntl

    network = os.open(f"/proc/{pid}/ns/net", os.O_RDONLY)
    # A plain user has the right only within the user namespace that owns the network.
    owner = fcntl.ioctl(network, _NS_GET_USERNS)
    ours = os.path.samestat(os.fstat(owner), os.stat("/proc/self/ns/user"))
    for namespace in (network,) if ours else (owner, network):
        os.setns(namespace)


if __name__ == "__main__":
    _join_network(sys.argv[1])
    send_doors(_socket.socket(fileno=int(sys.argv[2])), sys.argv[3])
