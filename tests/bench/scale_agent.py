"""The scripted agent and model of the scale benchmark. Both are cheap, so that the time is orca's.

    python scale_agent.py origin            serves until stopped; prints its URL first
    python scale_agent.py turns N           edits a file a turn, and runs a shell at every tenth
    python scale_agent.py images MB         twenty turns over that many megabytes of screenshots
    python scale_agent.py streams N         N conversations of thirty turns at once, whose replies take 0.2 s
    python scale_agent.py files N           one tool call writes that many files
    python scale_agent.py write N           that tool

The task is in the first message, and the model knows the turn by the last tool call's id.
"""

import base64
import http.client
import json
import os
import random
import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

from long_session import source

TURNS = {"images": 20, "streams": 30, "files": 3}
TOOLS = [{"name": name, "input_schema": {"type": "object"}} for name in ("sh", "write", "screenshot")]
SCREENSHOTS = 10


def tool_for(kind, size, number, turn):
    if kind == "images" and turn <= SCREENSHOTS:
        return "screenshot", {"seed": turn, "bytes": size * 750_000 // SCREENSHOTS}
    if kind == "files" and turn == 1:
        return "sh", {"command": f"python3 -B scale_agent.py write {size}"}
    if kind == "turns" and turn % 10 == 0:
        return "sh", {"command": f"wc -l src/module_{(turn - 1) % 97}.py"}
    if kind == "streams":
        return "screenshot", {"seed": f"{number} {turn}", "bytes": 3000}
    return "write", {"path": f"src/module_{turn % 97}.py", "text": source(turn, 500)}


def reply_events(body):
    kind, size, number = re.search(rb"Task: (\w+) (\d+) (\d+)", body).groups()
    kind, size, last = kind.decode(), int(size), body.rfind(b'"toolu_')
    turn = int(body[last + 11 : last + 16]) + 1 if last >= 0 else 1
    usage = {"input_tokens": len(body) // 4, "output_tokens": 1}
    message = {"id": f"msg_{int(number)}_{turn}", "role": "assistant", "model": "scripted", "usage": usage}
    yield {"type": "message_start", "message": {**message, "type": "message", "content": []}}
    yield {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}}
    for word in source(f"prose {turn}", 200).split()[:20]:
        yield {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": f"{word} "}}
    yield {"type": "content_block_stop", "index": 0}
    if going_on := turn < TURNS.get(kind, size):
        name, given = tool_for(kind, size, int(number), turn)
        block = {"type": "tool_use", "id": f"toolu_{int(number):03}_{turn:05}", "name": name, "input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(given)}
        yield {"type": "content_block_start", "index": 1, "content_block": block}
        yield {"type": "content_block_delta", "index": 1, "delta": delta}
        yield {"type": "content_block_stop", "index": 1}
    stop = {"stop_reason": "tool_use" if going_on else "end_turn"}
    yield {"type": "message_delta", "delta": stop, "usage": {"output_tokens": 200}}
    yield {"type": "message_stop"}


class Model(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        chunks = [b"event: %b\ndata: %b\n\n" % (e["type"].encode(), compact(e)) for e in reply_events(body)]
        paced = b"Task: streams" in body[:30_000]
        head = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
        self.wfile.write(head)
        for chunk in chunks if paced else [b"".join(chunks)]:
            self.wfile.write(b"%x\r\n%b\r\n" % (len(chunk), chunk))
            time.sleep(paced * 0.2 / len(chunks))
        self.wfile.write(b"0\r\n\r\n")


class Origin(ThreadingHTTPServer):
    request_queue_size = 128


def compact(value):
    return json.dumps(value, separators=(",", ":")).encode()


def use(name, given):
    if name == "sh":
        return subprocess.run(["bash", "-c", given["command"]], capture_output=True, text=True).stdout
    if name == "write":
        Path(given["path"]).write_text(given["text"])
        return f"The file now reads:\n{given['text']}"
    picture = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + random.Random(given["seed"]).randbytes(given["bytes"])
    encoded = {"type": "base64", "media_type": "image/png", "data": base64.b64encode(picture).decode()}
    return [{"type": "image", "source": encoded}]


def converse(kind, size, number=0):
    url = urlsplit(os.environ["ANTHROPIC_BASE_URL"])
    connection = http.client.HTTPConnection(url.hostname, url.port)
    key = os.environ["ANTHROPIC_API_KEY"]
    headers = {"content-type": "application/json", "anthropic-version": "2023-06-01", "x-api-key": key}
    head = {"model": "scripted", "max_tokens": 1024, "stream": True, "system": source("system", 20_000)}
    task = {"role": "user", "content": f"Task: {kind} {size} {number}"}
    body = bytearray(compact({**head, "tools": TOOLS, "messages": [task]}))
    while True:
        connection.request("POST", f"{url.path}/v1/messages", body, headers)
        response = connection.getresponse()
        reply = response.read()
        if response.status != 200:
            raise SystemExit(f"status {response.status}: {reply.decode()}")
        events = [json.loads(line[6:]) for line in reply.splitlines() if line.startswith(b"data: ")]
        blocks = [event["content_block"] for event in events if "content_block" in event]
        if len(blocks) == 1:
            return
        deltas = [event["delta"] for event in events if event["type"] == "content_block_delta"]
        said, call = blocks
        said["text"] = "".join(delta.get("text", "") for delta in deltas)
        call["input"] = json.loads("".join(delta.get("partial_json", "") for delta in deltas))
        result = {
            "type": "tool_result",
            "tool_use_id": call["id"],
            "content": use(call["name"], call["input"]),
        }
        new = [{"role": "assistant", "content": blocks}, {"role": "user", "content": [result]}]
        body[-2:] = b",%b}" % compact(new)[1:]


def write(files):
    text = source("generated", 1500)
    for number in range(files):
        folder = Path(f"generated/part_{number // 1000}/{number // 50 % 20}")
        if number % 50 == 0:
            folder.mkdir(parents=True)
        (folder / f"model_{number}.py").write_text(f"# Model {number}\n{text}")


def main(kind, size="0"):
    if kind == "origin":
        server = Origin(("127.0.0.1", 0), Model)
        print(f"http://127.0.0.1:{server.server_port}", flush=True)
        server.serve_forever()
    elif kind == "write":
        write(int(size))
    elif kind == "streams":
        with ThreadPoolExecutor(int(size)) as pool:
            list(pool.map(lambda number: converse(kind, int(size), number), range(int(size))))
    else:
        converse(kind, int(size))


if __name__ == "__main__":
    main(*sys.argv[1:])
