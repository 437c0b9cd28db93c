"""Undoes a request's content coding, under a size cap. No I/O."""

import gzip
import io
import zlib

import zstandard

CODINGS = ("gzip", "deflate", "zstd")
# zstd cannot be told when to stop. This much of it holds at most 32 MiB.
_ZSTD_PIECE = 1024


def decode(data: bytes, coding: str, most: int) -> bytes:
    """At most `most` bytes of what `data` holds. Raises ValueError if it is damaged or cut short."""
    try:
        if coding == "gzip":
            return gzip.GzipFile(fileobj=io.BytesIO(data)).read(most)
        body, whole = _inflate(data, most) if coding == "deflate" else _unzstd(data, most)
        if not whole and len(body) < most:
            raise EOFError
        return body
    except (OSError, EOFError, zlib.error, zstandard.ZstdError) as error:
        raise ValueError(f"the request body is not valid {coding}") from error


def _inflate(data: bytes, most: int) -> tuple[bytes, bool]:
    stream = zlib.decompressobj()
    return stream.decompress(data, most), stream.eof


def _unzstd(data: bytes, most: int) -> tuple[bytes, bool]:
    decompressor, body, at = zstandard.ZstdDecompressor(), bytearray(), 0
    frame = decompressor.decompressobj()
    while at < len(data) and len(body) < most:
        if frame.eof:
            frame = decompressor.decompressobj()
        piece = data[at : at + _ZSTD_PIECE]
        body += frame.decompress(piece)
        at += len(piece) - len(frame.unused_data)
    del body[most:]
    return bytes(body), frame.eof
