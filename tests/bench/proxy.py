"""The long session through `orca record` and `orca replay`, and through mitmproxy."""

import json
import socket
import statistics
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

from orca_runner.runtimes.interpreter import module_env
from tests.bench.measure import PEERS, bench_user, row
from tests.support import lab
from tests.support.runs import eventually, processes_mentioning, succeeded

WORKLOAD = Path(__file__).with_name("long_session.py")
AGENT = ("python3", "-I", "long_session.py", "agent")
_PORT = 18080


def rows():
    with bench_user() as user:
        project = user.project({WORKLOAD.name: WORKLOAD})
        url, slow_url = (
            user.popen([sys.executable, "-I", WORKLOAD, "origin", "--think-ms", think])
            .stdout.readline()
            .strip()
            for think in ("0", "10")
        )
        rounds = [_round(user, project, url) | _slow_round(user, project, slow_url) for _ in range(5)]
        found = {name: statistics.median(each[name] for each in rounds) for name in rounds[0]}
        _, _, long_mb = _orca(user, project, url, "record", "--", *AGENT, "2000")
    for work, name, flag, goal, unit in (
        ("Added to a recorded turn", "added", "-w", 0.5, "ms"),
        ("The same by a bare relay on orca's libraries", "floor", "-w", None, "ms"),
        ("The same by orca, with a model that takes 10 ms", "slow", "-w", None, "ms"),
        ("A replayed turn", "turn", "-S", 0.5, "ms"),
        ("A whole replay", "whole", "-S", 0.4, "ms"),
        ("Stored size", "size", "-w", 0.05, "MB"),
        ("Sidecar's peak memory, 200 turns", "memory", "-w", 0.6, "MB"),
    ):
        row(work, found[name], f"`mitmdump {flag}`", found[f"their {name}"], goal, unit)
    row("Sidecar's peak memory, 2,000 turns", long_mb, "`mitmdump -w`, 200", found["their memory"], 1, "MB")


def _agent(user, project, base=f"http://127.0.0.1:{_PORT}"):
    return json.loads(succeeded(user.run(AGENT, project, {"ANTHROPIC_BASE_URL": base})).stdout)


def _slow_round(user, project, url):
    direct = _agent(user, project, url)["median_ms"]
    recorded, _, _ = _orca(user, project, url, "record", "--", *AGENT)
    with _mitmproxy(user, url, "-w", user.home / "flows"):
        written = _agent(user, project)
    return {"slow": recorded["median_ms"] - direct, "their slow": written["median_ms"] - direct}


def _round(user, project, url):
    direct, flows = _agent(user, project, url), user.home / "flows"
    with _listening(user, [sys.executable, WORKLOAD.with_name("bare_proxy.py"), url, _PORT], module_env()):
        relayed = _agent(user, project)
    recorded, _, memory = _orca(user, project, url, "record", "--", *AGENT)
    size = sum(path.stat().st_size for path in Path(recorded["runDir"]).rglob("*") if path.is_file())
    replayed, whole_ms, _ = _orca(user, project, url, "replay", "--strict")
    with _mitmproxy(user, url, "-w", flows) as proxy:
        written = _agent(user, project)
        their_memory = _peak_mb(proxy.pid)
    began = time.perf_counter()
    with _mitmproxy(user, url, "-S", flows, "--set", "server_replay_extra=kill"):
        served = _agent(user, project)
        their_whole_ms = (time.perf_counter() - began) * 1000
    assert len({each["replies_sha256"] for each in (direct, recorded, replayed, written, served)}) == 1
    return {
        "added": recorded["median_ms"] - direct["median_ms"],
        "their added": written["median_ms"] - direct["median_ms"],
        "floor": relayed["median_ms"] - direct["median_ms"],
        "their floor": written["median_ms"] - direct["median_ms"],
        "turn": replayed["median_ms"],
        "their turn": served["median_ms"],
        "whole": whole_ms,
        "their whole": their_whole_ms,
        "size": size / 1e6,
        "their size": flows.stat().st_size / 1e6,
        "memory": memory,
        "their memory": their_memory,
    }


def _orca(user, project, url, command, *args):
    """What orca and its agent printed, how long it took, and the sidecar's peak memory."""
    env = {"ANTHROPIC_BASE_URL": url, "ANTHROPIC_API_KEY": "made-up-for-the-benchmark"}
    began, peak_mb = time.perf_counter(), 0
    orca = user.popen([lab.VENV_BIN / "orca", command, "--json", *args], project, env)
    if command == "record":
        time.sleep(0.7)
        pids = eventually(lambda: processes_mentioning(f"{user.home}/.local/state/orca/live"), "the sidecar")
        while orca.poll() is None:
            peak_mb = max(peak_mb, *(_peak_mb(pid) for pid in pids))
            time.sleep(0.05)
    stdout, stderr = orca.communicate()
    took_ms = (time.perf_counter() - began) * 1000
    assert orca.returncode == 0, stderr
    (timings,) = (line for line in stderr.splitlines() if line.startswith("{"))
    return json.loads(stdout) | json.loads(timings), took_ms, peak_mb


def _peak_mb(pid):
    with suppress(OSError, IndexError):
        return int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e6
    return 0


def _mitmproxy(user, url, *flags):
    program = PEERS / ".venv/bin/mitmdump"
    lazy = ("--set", "connection_strategy=lazy")
    return _listening(user, [program, "-q", "--mode", f"reverse:{url}", "-p", _PORT, *lazy, *flags])


@contextmanager
def _listening(user, command, env=None):
    proxy = user.popen(command, None, env)
    while True:
        assert proxy.poll() is None, proxy.communicate()
        with suppress(OSError), socket.create_connection(("127.0.0.1", _PORT)):
            break
        time.sleep(0.005)
    try:
        yield proxy
    finally:
        proxy.terminate()
        proxy.communicate()
