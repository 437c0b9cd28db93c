"""Parcels that many runs need: kept by the depot's pod, and fetched by a run's pod before it is cut off.

Any pod can connect, so they are sealed, each with a key that `orca` gives only to its own outposts.
"""

import socket
import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, BinaryIO, cast

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from orca_runner.runtimes.far import ROOT, parcels
from orca_runner.runtimes.far.outpost import Outpost
from orca_runner.runtimes.far.wire import spawn

_PORT = 8471
_NAME_BYTES, _TAG_BYTES, _CHUNK_BYTES = 16, 16, 1 << 20
# A NetworkPolicy drops packets without a word.
_CONNECT_S, _SILENCE_S = 5, 60


class Shelf(Outpost):
    """The depot's outpost, which is never a sidecar."""

    def __init__(self, reader: int, writer: int) -> None:
        listener = socket.create_server(
            ("", _PORT),
            family=socket.AF_INET6 if (both := socket.has_dualstack_ipv6()) else socket.AF_INET,
            dualstack_ipv6=both,
            backlog=1024,
        )
        spawn(_serve, listener)
        super().__init__(socket.socket(), reader, writer)

    def errands(self) -> dict[str, Callable[..., None]]:
        return {"store": _store}


def _store(sock: socket.socket, name: str, key: str) -> None:
    sealer = _cipher(key).encryptor()
    with (ROOT / name).open("wb") as file:
        for chunk in iter(partial(sock.recv, _CHUNK_BYTES), b""):
            file.write(sealer.update(chunk))
        file.write(sealer.finalize() + sealer.tag)


def _serve(listener: socket.socket) -> None:
    while True:
        spawn(_hand_out, listener.accept()[0])


def _hand_out(sock: socket.socket) -> None:
    with sock, suppress(OSError):
        sock.settimeout(_SILENCE_S)
        with sock.makefile("rb") as asked, (ROOT / asked.read(_NAME_BYTES).hex()).open("rb") as file:
            sock.sendfile(file)


def fetch(_: socket.socket, address: str, name: str, key: str) -> None:
    """Nothing is unpacked before all of it has proved to be ours."""
    opener, held = _cipher(key).decryptor(), b""
    with (
        socket.create_connection((address, _PORT), _CONNECT_S) as sock,
        tempfile.TemporaryFile(dir=ROOT) as file,
    ):
        sock.settimeout(_SILENCE_S)
        sock.sendall(bytes.fromhex(name))
        for chunk in iter(partial(sock.recv, _CHUNK_BYTES), b""):
            held += chunk
            file.write(opener.update(held[:-_TAG_BYTES]))
            held = held[-_TAG_BYTES:]
        try:
            opener.finalize_with_tag(held)
        except InvalidTag, ValueError:
            raise OSError("the depot's parcel is damaged") from None
        file.seek(0)
        parcels.unpack(cast(BinaryIO, file), ROOT)


def _cipher(key: str) -> Cipher[Any]:
    # A key seals one parcel, so the nonce need not vary.
    return Cipher(algorithms.AES(bytes.fromhex(key)), modes.GCM(bytes(12)))
