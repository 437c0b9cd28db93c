"""A client's first bytes: whether more of them are due, and the host that they ask for. No I/O."""

import re

from orca_runner.sidecar.hosts import host_of

HANDSHAKE = b"\x16\x03"
_CLIENT_HELLO = b"\x01"
# The record's head, the message's head, the version and the random bytes.
_FIXED_BYTES = 5 + 4 + 2 + 32
_SERVER_NAME = b"\0\0"


def is_partial(data: bytes) -> bool:
    if HANDSHAKE.startswith(data[:2]):
        return len(data) < 5 + int.from_bytes(data[3:5])
    return re.fullmatch(rb"[A-Z]{1,7} ?", data) is not None


def server_name(greeting: bytes) -> str | None:
    """Of a TLS greeting. Read by hand, as `ssl` prints a traceback for a name that is not ASCII."""
    if not greeting.startswith(HANDSHAKE) or greeting[5:6] != _CLIENT_HELLO:
        return None
    rest = greeting[_FIXED_BYTES:]
    # The session's id, the ciphers, and the kinds of compression.
    for width in (1, 2, 1):
        _, rest = _field(rest, width)
    extensions, _ = _field(rest, 2)
    while extensions:
        kind = extensions[:2]
        content, extensions = _field(extensions[2:], 2)
        if kind == _SERVER_NAME:
            # A list of one name, after a byte for its kind.
            name, _ = _field(_field(content, 2)[0][1:], 2)
            return host_of(name.decode("latin-1"))
    return None


def _field(data: bytes, width: int) -> tuple[bytes, bytes]:
    """A field that begins with its length, and what follows it. Both are empty if it is cut short."""
    end = width + int.from_bytes(data[:width])
    return (data[width:end], data[end:]) if end <= len(data) else (b"", b"")
