"""An agent that writes HTTP by hand, and prints what it saw of each case. Standard library only.

Usage: python rough_agent.py [--at-once] CASE...
A case that is no habit of this file's is an ordinary request, and the upstream's to spoil.
"""

import gzip
import http.client
import json
import os
import socket
import sys
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from types import SimpleNamespace
from urllib.parse import urlsplit

BASE = urlsplit(os.environ["ANTHROPIC_BASE_URL"])


def question(name, padding=0):
    messages = [{"role": "user", "content": f"case:{name}"}]
    body = json.dumps({"model": "m", "max_tokens": 9, "stream": True, "messages": messages})
    return body.encode() + b" " * padding


def head(*headers, method="POST", path="/v1/messages", version="1.1"):
    usual = [f"Host: {BASE.netloc}", f"x-api-key: {os.environ['ANTHROPIC_API_KEY']}"]
    return "\r\n".join([f"{method} {BASE.path}{path} HTTP/{version}", *usual, *headers, "", ""]).encode()


def request(body, *headers, **options):
    return head(f"Content-Length: {len(body)}", "Content-Type: application/json", *headers, **options) + body


def chunked(body, end=b"0\r\n\r\n"):
    pieces = (body[at : at + 7] for at in range(0, len(body), 7))
    return b"".join(b"%x\r\n%b\r\n" % (len(piece), piece) for piece in pieces) + end


class Line:
    """One connection."""

    def __init__(self, data=b""):
        self.socket = socket.create_connection((BASE.hostname, BASE.port))
        self.file = self.socket.makefile("rb")
        with suppress(OSError):
            self.socket.sendall(data)

    def reply(self, method="POST", until=None):
        """Its status (0 for none), its decoded body, and whether it came to a proper end."""
        status, body, whole = 0, bytearray(), False
        with suppress(OSError, ValueError, http.client.HTTPException, zlib.error):
            response = self._final_head(method)
            status = response.status
            unpack = zlib.decompressobj(31) if response.getheader("content-encoding") else None
            while piece := response.read1(1 << 16):
                body += unpack.decompress(piece) if unpack else piece
                if until and until in body:
                    break
            else:
                whole = not response.length
        shown = body.decode("latin-1") if len(body) < 1 << 14 else f"{len(body)} bytes, {zlib.crc32(body)}"
        return {"status": status, "body": shown, "whole": whole}

    def _final_head(self, method):
        # http.client would close the file after one reply.
        reads = {name: getattr(self.file, name) for name in ("read", "read1", "readline", "flush")}
        lent = SimpleNamespace(makefile=lambda _: SimpleNamespace(close=lambda: None, **reads))
        while True:
            response = http.client.HTTPResponse(lent, method=method)
            response.begin()
            if response.status >= 200:
                return response

    def close(self):
        self.file.close()
        self.socket.close()


def ordinary(name):
    return [Line(request(question(name))).reply()]


def insists(name):
    """Tries again as an SDK does, but at once."""
    seen = ordinary(name)
    while seen[-1]["status"] in (0, 502) and len(seen) < 6:
        seen += ordinary(name)
    return seen


def until(what):
    """Wait for something to happen at the upstream. This is a token count, so that it is no exchange."""
    return Line(request(question(f"until {what}"), path="/v1/messages/count_tokens")).reply()


def gives_up(name):
    line = Line(request(question(name)))
    marks = {"stalls between events": b'Begun."}}\n\n', "stalls within an event": b"Caf\xc3"}
    seen = line.reply(until=marks[name]) if name in marks else until(f"{name} arrived")
    line.close()
    return [seen, until(f"{name} closed")]


def idles(name):
    return [*ordinary(name), until(f"{name} closed")]


def pipelines(name):
    line = Line(b"".join(request(question(f"{name} {number}")) for number in (1, 2, 3)))
    return [line.reply(), line.reply(), line.reply()]


def keeps_alive(name):
    line, seen = Line(), []
    for data in (head(method="GET", path="/v1/models"), request(question(name)), request(question("again"))):
        line.socket.sendall(data)
        seen.append(line.reply())
    return seen


def sends_head(name):
    line = Line(head("Connection: close", method="HEAD", path="/v1/models"))
    return [line.reply("HEAD") | {"after": line.file.read().decode()}]


def expects_continue(name):
    body = question(name)
    line = Line(request(body, "Expect: 100-continue").removesuffix(body))
    interim = line.file.readline().split()[1].decode() + line.file.readline().decode()
    line.socket.sendall(body)
    return [line.reply() | {"interim": interim}]


def dribbles(name):
    line = Line()
    line.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    for byte in request(question(name)):
        line.socket.sendall(bytes([byte]))
    return [line.reply()]


def sends(make):
    return lambda name: [Line(make(question(name))).reply()]


def hangs_up(make):
    def habit(name):
        Line(make(question(name))).close()
        return []

    return habit


def is_answered_early(how):
    return lambda name: [Line(request(question(name, 8 << 20), f"x-answer-early: {how}")).reply()]


CHUNKED, GZIP = "Transfer-Encoding: chunked", "Content-Encoding: gzip"
HABITS = {
    "resets at first": insists,
    "stalls before the head": gives_up,
    "stalls between events": gives_up,
    "stalls within an event": gives_up,
    "closes when idle": idles,
    "resets when idle": idles,
    "answers early and listens on": is_answered_early("stall"),
    "answers early and closes": is_answered_early("close"),
    "pipelines": pipelines,
    "keeps alive": keeps_alive,
    "sends HEAD": sends_head,
    "expects continue": expects_continue,
    "dribbles": dribbles,
    "sends chunks": sends(lambda body: head(CHUNKED) + chunked(body)),
    "sends trailers": sends(lambda body: head(CHUNKED) + chunked(body, b"0;a=b\r\nX-Sum: 1\r\n\r\n")),
    "sends gzip": sends(lambda body: request(gzip.compress(body), GZIP)),
    "sends gzip in chunks": sends(lambda body: head(CHUNKED, GZIP) + chunked(gzip.compress(body))),
    "speaks HTTP/1.0": sends(lambda body: request(body, version="1.0")),
    "asks to close": sends(lambda body: request(body, "Connection: close")),
    "hangs up at once": hangs_up(lambda body: b""),
    "hangs up in the head": hangs_up(lambda body: request(body)[:30]),
    "hangs up in the body": hangs_up(lambda body: request(body)[:-5]),
    "hangs up before the last chunk": hangs_up(lambda body: head(CHUNKED) + chunked(body, b"")),
    "sends a bad chunk": sends(lambda body: head(CHUNKED) + chunked(body, b"zz\r\n\r\n")),
    "sends a bad length": sends(lambda body: head("Content-Length: many") + body),
    "sends half its gzip": sends(lambda body: request(gzip.compress(body)[:-20], GZIP)),
    "sends half its deflate": sends(
        lambda body: request(zlib.compress(body)[:-20], "Content-Encoding: deflate")
    ),
}


def nests(name):
    """`nests N`: its history has a tool call that makes the request N levels deep."""
    depth = int(name.split()[-1]) - 6
    call = {"type": "tool_use", "id": "a", "name": "t", "input": {"a": "NEST"}}
    result = {"type": "tool_result", "tool_use_id": "a", "content": "done"}
    body = json.loads(question(name))
    body["messages"] += [{"role": "assistant", "content": [call]}, {"role": "user", "content": [result]}]
    return [Line(request(json.dumps(body).replace('"NEST"', "[" * depth + "]" * depth).encode())).reply()]


def weighs(name):
    """`weighs HOW N`: a request of N bytes, most of them one text."""
    _, how, size = name.split()
    start, end = question(name)[:-1] + b', "system": "', b'"}'
    words = int(size) - len(start + end)
    pieces = [start, *[b"a b c d " * (1 << 17)] * (words >> 20), b"a" * (words % (1 << 20)), end]
    if how == "gzipped":
        packed = {piece: gzip.compress(piece) for piece in set(pieces)}
        return [Line(request(b"".join(map(packed.get, pieces)), GZIP)).reply()]
    line = Line(head(CHUNKED if how == "chunked" else f"Content-Length: {size}"))
    with suppress(OSError):
        for piece in filter(None, pieces):
            line.socket.sendall(b"%x\r\n%b\r\n" % (len(piece), piece) if how == "chunked" else piece)
        line.socket.sendall(b"0\r\n\r\n" if how == "chunked" else b"")
    return [line.reply()]


def act(name):
    return (HABITS.get(name) or {"nests": nests, "weighs": weighs}.get(name.split()[0], ordinary))(name)


def main():
    names = [name for name in sys.argv[1:] if name != "--at-once"]
    with ThreadPoolExecutor(len(names) if "--at-once" in sys.argv else 1) as pool:
        seen = pool.map(act, names)
        print("saw", json.dumps(dict(zip(names, seen, strict=True))))


if __name__ == "__main__":
    main()
