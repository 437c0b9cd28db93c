"""A slow disk holds up only the call that needs it. fanotify keeps one file's opening waiting."""

import ctypes
import os
import select
import subprocess
import threading
from collections import defaultdict
from contextlib import contextmanager

from orca_runner.workspace.listing import object_id
from tests.support import lab
from tests.support.origin import Delay, Origin
from tests.support.runs import PATIENCE_S, eventually, provider_env

# Does as each line of its input says, and prints how far each of its streams has come.
AGENT = """
import json, os, sys, threading, urllib.request

def ask(name, padding):
    messages = [{"role": "user", "content": name + " " * int(padding)}]
    body = json.dumps({"model": "m", "max_tokens": 9, "stream": True, "messages": messages}).encode()
    headers = {"x-api-key": os.environ["ANTHROPIC_API_KEY"], "anthropic-version": "2023-06-01"}
    headers["content-type"] = "application/json"
    request = urllib.request.Request(os.environ["ANTHROPIC_BASE_URL"] + "/v1/messages", body, headers)
    for line in urllib.request.urlopen(request):
        if line.startswith(b"event: "):
            os.write(1, name.encode() + line[6:])

def write(path, text):
    with open(path, "w") as file:
        file.write(text)
    os.write(1, b"wrote %s\\n" % text.encode())

for verb, *words in map(str.split, sys.stdin):
    threading.Thread(target=globals()[verb], args=words).start()
"""
FAN_CLOEXEC, FAN_CLASS_CONTENT, FAN_MARK_ADD, FAN_OPEN_PERM, FAN_EVENT_ON_CHILD = 1, 4, 1, 0x10000, 0x8000000
LIBC = ctypes.CDLL(None, use_errno=True)


@contextmanager
def slow_disk(*folders):
    """No file in these folders opens until the end. Gives a function that waits for someone to try."""
    group = LIBC.fanotify_init(FAN_CLASS_CONTENT | FAN_CLOEXEC, os.O_RDONLY)
    lab.need(group >= 0, "root, and a kernel whose fanotify has permission events")
    try:
        for folder in folders:
            folder.mkdir(exist_ok=True, parents=True)
            mask = ctypes.c_uint64(FAN_OPEN_PERM | FAN_EVENT_ON_CHILD)
            assert LIBC.fanotify_mark(group, FAN_MARK_ADD, mask, -1, bytes(folder)) == 0
        yield lambda: select.select([group], [], [], PATIENCE_S)[0]
    finally:
        os.close(group)


class Puppet:
    def __init__(self, process):
        self._process, self.said = process, []
        threading.Thread(target=lambda: self.said.extend(map(str.strip, process.stdout)), daemon=True).start()

    def do(self, order, until=None):
        print(order, file=self._process.stdin, flush=True)
        if until:
            self.says(until)

    def says(self, line):
        eventually(lambda: line in self.said, f"{line!r} among {self.said}")


def test_a_slow_snapshot_or_write_stalls_no_other_stream(any_user):
    project, gates = any_user.project({"agent.py": AGENT, "src/a": "0"}), defaultdict(threading.Event)

    def step(request):
        name = request.json["messages"][0]["content"].strip()
        return Delay("A few words.", after=4, until=gates[name]) if name.startswith("other") else "Done."

    with Origin([step]) as origin:
        argv = [lab.VENV_BIN / "orca", "record", "--", "python3", "agent.py"]
        process = any_user.popen(argv, project, provider_env(origin), stdin=subprocess.PIPE)
        agent = Puppet(process)
        agent.do("ask first 0", until="first message_stop")
        (run_dir,) = (project / ".orca/runs").iterdir()
        (copy,) = any_user.home.glob(".cache/orca/workspaces/*/copies/0/work")
        objects = run_dir / "fs/objects"

        stored = [objects, objects / object_id(b"blob", b"storing")[:1].hex()]
        for name, folders in (("reading", [copy / "src"]), ("storing", stored)):
            agent.do(f"ask other-{name} 0", until=f"other-{name} message_start")
            agent.do(f"write src/a {name}", until=f"wrote {name}")
            with slow_disk(*folders) as someone_waits:
                agent.do(f"ask {name} 0")
                assert someone_waits()
                gates[f"other-{name}"].set()
                agent.says(f"other-{name} message_stop")
                assert f"{name} message_start" not in agent.said
            agent.says(f"{name} message_stop")

        with slow_disk(*(run_dir / f"blobs/{number:02x}" for number in range(256))) as someone_waits:
            agent.do("ask large 100000")
            assert someone_waits()
            agent.do("ask other-writing 0", until="other-writing content_block_delta")
            gates["other-writing"].set()
            # An exchange that the agent has seen end is on disk.
            assert "large message_stop" not in agent.said
        agent.says("large message_stop")
        agent.says("other-writing message_stop")
        process.stdin.close()
        assert process.wait(PATIENCE_S) == 0, process.stderr.read()
