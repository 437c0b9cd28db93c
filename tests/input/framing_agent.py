"""An MCP client that frames its own messages, and its server. Usage: python agent.py CASE..., or `serve`."""

import json
import os
import random
import subprocess
import sys
import urllib.request
import zlib
from contextlib import suppress
from http.client import HTTPException
from pathlib import Path


def asking(case, size=0):
    message = json.dumps({"jsonrpc": "2.0", "id": case, "method": f"case:{case}"}, ensure_ascii=False)
    return message.encode().ljust(size)


def dribble(data, file):
    pieces = random.Random(len(data))
    while data:
        size = pieces.randint(1, 40) if len(data) < 9000 else len(data)
        file.write(data[:size])
        file.flush()
        data = data[size:]


def serve():
    for line in sys.stdin.buffer:
        with suppress(ValueError):
            case = json.loads(line)["id"]
            while case == "endless":
                sys.stdout.buffer.write(b"a" * (1 << 20))
            reply = json.dumps(
                {"jsonrpc": "2.0", "id": case, "result": "é\u2028☃"}, ensure_ascii=False
            ).encode()
            size = int(case.split()[1]) if case.startswith("gets") else 0
            dribble(b"not JSON\n\n" + reply.ljust(size) + (b"\n" if size else b"\r\n"), sys.stdout.buffer)


def over_stdio(entry, case):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    server = subprocess.Popen([entry["command"], *entry["args"]], **pipes)
    cases = [f"{case} é{number}" for number in range(30)] if case == "many" else [case]
    size = int(case.split()[1]) if case.startswith("sends") else 0
    with suppress(OSError):
        dribble(b"".join(asking(each, size) + b"\n" for each in cases), server.stdin)
    answers = (json.loads(line) for line in server.stdout if line.startswith(b"{"))
    return sorted([answer["id"], answer.get("result")] for _, answer in zip(cases, answers, strict=False))


def over_http(entry, case):
    try:
        with urllib.request.urlopen(entry["url"], asking(case)) as reply:
            return zlib.crc32(reply.read().strip().removeprefix(b"event: message\ndata: "))
    except OSError, HTTPException:
        return None


if sys.argv[1] == "serve":
    serve()
else:
    (entry,) = json.loads(Path(os.environ["ORCA_MCP_CONFIG"]).read_text())["mcpServers"].values()
    ask = over_http if "url" in entry else over_stdio
    print("saw", json.dumps({case: ask(entry, case) for case in sys.argv[1:]}))
