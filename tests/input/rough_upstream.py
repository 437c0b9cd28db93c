"""A scripted upstream that misbehaves on the wire. A request picks its fault with `case:NAME` in its body."""

import gzip
import json
import re
import socket
import struct
import threading
import time
import zlib
from collections import Counter, defaultdict
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

PATIENCE_S = 60
LONG_S = 630


def event(kind, **fields):
    return f"event: {kind}\ndata: {json.dumps({'type': kind, **fields}, ensure_ascii=False)}\n\n".encode()


def _chat_event(delta, finish=None):
    choice = {"index": 0, "delta": delta, "finish_reason": finish}
    return f"data: {json.dumps({'model': 'm', 'choices': [choice]}, ensure_ascii=False)}\n\n".encode()


# Each stream as its beginning, one event in the middle, and its end.
MESSAGES = (
    event("message_start", message={"model": "m", "content": [], "usage": {"input_tokens": 3}})
    + event("content_block_start", index=0, content_block={"type": "text", "text": ""})
    + event("content_block_delta", index=0, delta={"type": "text_delta", "text": "Begun."}),
    event("content_block_delta", index=0, delta={"type": "text_delta", "text": " Café."}),
    event("content_block_stop", index=0)
    + event("message_delta", delta={"stop_reason": "end_turn"}, usage={"output_tokens": 2})
    + event("message_stop"),
)
CHAT = (
    _chat_event({"role": "assistant", "content": "Begun."}),
    _chat_event({"content": " Café."}),
    _chat_event({}, "stop") + b"data: [DONE]\n\n",
)
ERROR = b'{"type": "error", "error": {"type": "invalid_request_error", "message": "a scripted error"}}'
CHUNKED, GZIP, LAST_CHUNK = "Transfer-Encoding: chunked", "Content-Encoding: gzip", b"0\r\n\r\n"
# Steps that are no bytes. A connection is kept alive unless its steps close it.
CLOSE, RESET, FORGET, STALL, LONG = "close", "reset", "forget", "stall", "long"


def head(*headers, status="200 OK", version="1.1", kind="text/event-stream"):
    return "\r\n".join([f"HTTP/{version} {status}", f"Content-Type: {kind}", *headers, "", ""]).encode()


def chunk(data):
    return b"%x\r\n%b\r\n" % (len(data), data)


def sized(body, *headers, off_by=0, **options):
    return head(f"Content-Length: {len(body) + off_by}", *headers, **options) + body


def endless(start, piece, *headers):
    def go_on(write):
        while True:
            write(chunk(piece))

    return [head(CHUNKED, *headers) + chunk(start), go_on]


def replies(stream):
    """The steps of each case."""
    first, middle, last = stream
    whole = b"".join(stream)
    half = middle[: middle.index("é".encode()) + 1]
    begun = head(CHUNKED) + chunk(first)
    rest = chunk(middle + last) + LAST_CHUNK
    packer = zlib.compressobj(wbits=31)
    packed_first = packer.compress(first) + packer.flush(zlib.Z_FULL_FLUSH)
    return {
        "whole": [begun, rest],
        "sized": [sized(whole)],
        "ended by closing": [head(version="1.0") + first, middle + last, CLOSE],
        "chunk extensions and trailers": [
            begun,
            b"%x;a=b\r\n%b\r\n0\r\nX-Sum: 1\r\n\r\n" % (len(middle + last), middle + last),
        ],
        "interim replies": [
            b"HTTP/1.1 100 Continue\r\n\r\n",
            b"HTTP/1.1 103 Early Hints\r\n\r\n",
            begun,
            rest,
        ],
        "no content": [head(status="204 No Content")],
        "gzip": [sized(gzip.compress(whole), GZIP)],
        "closes when idle": [begun, rest, CLOSE],
        "after a close": [begun, rest],
        "resets when idle": [begun, rest, RESET],
        "after a reset": [begun, rest],
        "forgets when idle": [begun, rest, FORGET],
        "after it forgot": [begun, rest],
        "closes before the head": [CLOSE],
        "resets before the head": [RESET],
        "resets at first": [RESET],
        "half a head": [head(CHUNKED)[:12], CLOSE],
        "no HTTP": [b"SSH-2.0-scripted\r\n\r\n", CLOSE],
        "two lengths": [sized(whole, "Content-Length: 7"), CLOSE],
        "a length that is no number": [head("Content-Length: many") + whole, CLOSE],
        "closes after the head": [head(CHUNKED), CLOSE],
        "closes between events": [begun, CLOSE],
        "resets between events": [begun, RESET],
        "half an event, then closes": [begun, chunk(half), CLOSE],
        "half an event, then ends": [begun, chunk(half) + LAST_CHUNK],
        "half an event, ended by closing": [head(version="1.0") + first + half, CLOSE],
        "half a chunk": [begun, b"%x\r\n%b" % (len(middle), half), CLOSE],
        "a length too great": [sized(first, off_by=500), CLOSE],
        "a length too small": [sized(whole, off_by=-len(last)), CLOSE],
        "a bad chunk size": [begun, b"zz\r\n" + rest, STALL],
        "a bad chunk size at once": [begun + b"zz\r\n" + rest, STALL],
        "half an error": [sized(ERROR[:40], off_by=9, status="400 Bad", kind="application/json"), CLOSE],
        "gzip cut short": [head(CHUNKED, GZIP) + chunk(packed_first), CLOSE],
        "gzip left unfinished": [sized(packed_first, GZIP)],
        "gzip gone bad": [head(CHUNKED, GZIP) + chunk(packed_first), chunk(b"\xff" * 40), STALL],
        "gzip that is none": [sized(whole, GZIP)],
        "stalls before the head": [STALL],
        "stalls between events": [begun, STALL],
        "stalls within an event": [begun + chunk(half), STALL],
        "long before the head": [LONG, begun, rest],
        "long between events": [begun, LONG, rest],
    }


class RoughUpstream(ThreadingHTTPServer):
    """With `mends`, a case fails only the first time that it is asked for."""

    key = "made-up-key-of-the-rough-upstream"

    def __init__(self, *, mends=False, more=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.mends, self.more = mends, more or {}
        self.asked = Counter()
        self.happened = defaultdict(threading.Event)

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def handle(self):
        with suppress(OSError, ValueError, TypeError, EOFError):
            super().handle()

    def do_HEAD(self):
        self.wfile.write(head("Content-Length: 12", kind="application/json"))

    def do_GET(self):
        self.wfile.write(sized(b'{"data": []}', kind="application/json"))

    def do_POST(self):
        if early := self.headers["x-answer-early"]:
            self._play("early", [sized(ERROR, status="413 Too Large", kind="application/json"), early])
            return
        body = self._body()
        name = re.search(rb'case:([^"]+)', body)[1].decode()
        self.server.asked[name] += 1
        self.server.happened[f"{name} arrived"].set()
        if name.startswith("until "):
            happened = self.server.happened[name.removeprefix("until ")].wait(PATIENCE_S)
            self.wfile.write(sized(json.dumps({"happened": happened}).encode(), kind="application/json"))
            return
        known = replies(CHAT if "chat" in self.path else MESSAGES) | self.server.more
        mended = self.server.mends and self.server.asked[name] > 1
        steps = known["whole"] if mended else known.get(name, known["whole"])
        self._play(name, known["ended by closing"] if self.request_version == "HTTP/1.0" else steps)

    def _body(self):
        if self.headers["transfer-encoding"]:
            body = b""
            while size := int(self.rfile.readline().partition(b";")[0], 16):
                body += self.rfile.read(size + 2)[:-2]
            while self.rfile.readline().strip():
                pass
        elif len(body := self.rfile.read(size := int(self.headers["content-length"]))) < size:
            raise ConnectionResetError
        return gzip.decompress(body) if self.headers["content-encoding"] else body

    def _play(self, name, steps):
        for number, step in enumerate(steps):
            # So that each step is most often a packet of its own.
            time.sleep(0.01 if number else 0)
            if isinstance(step, bytes):
                self.wfile.write(step)
            elif callable(step):
                step(self.wfile.write)
            elif step == LONG:
                time.sleep(LONG_S)
            else:
                self._end(step)
                self.server.happened[f"{name} closed"].set()

    def _end(self, how):
        self.close_connection = True
        if how == FORGET:
            # As a gateway does that has dropped the connection in silence: more data gets a reset.
            self.connection.recv(1)
        if how == STALL:
            with suppress(OSError):
                while self.connection.recv(1 << 20):
                    pass
        elif how != CLOSE:
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.rfile.close()
        self.connection.close()
