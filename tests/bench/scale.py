"""Every command, the Python API and the MCP server, on a usual input and on one about ten times as large.

    sandbox/bench scale
    sandbox/lab python -m tests.bench.scale turns images     # some parts, once their inputs are installed

Each figure is one run. Memory is the peak of the largest process, be that `orca`, its sidecar or the agent.
"""

import argparse
import asyncio
import json
import re
import shutil
import subprocess
import sys
import sysconfig
import urllib.request
from pathlib import Path

from tests.bench.measure import bench_user
from tests.bench.meter import ORCA, Cost, Meter
from tests.support import lab
from tests.support.gateway import Gateway
from tests.support.runs import succeeded

HERE = Path(__file__).parent
PACKAGES = lab.TOOLS / "large/node_modules"
FILES = {name: HERE / name for name in ("scale_agent.py", "long_session.py")}
FILES |= {"src/__init__.py": "", ".gitignore": "node_modules/\n__pycache__/\n/dist/\n"}
AGENT = ("python3", "-B", "scale_agent.py")
# Commands that take less than this on the large input share a row.
QUICK_S = 1
NEVER_FOLDED = re.compile("record|replay|without orca")
API = """
from orca_runner import Orca
orca = Orca()
trace = orca.open(orca.runs()[-1].run_id)
assert sum(len(trace.body(event)) for event in trace.events() if event.type == "model.request")
assert orca.show().events and orca.graph().edges and orca.checkpoints() and orca.diff().changes
"""
TSC = (
    "node node_modules/typescript/bin/tsc --outDir dist --target es2020 --moduleResolution node --types node"
)


def turns(meter, size):
    run = record(meter, "turns", size, exchanges=size)
    for command in ("show", "show --json", "events", "checkpoints", "graph", "diff", "prompt", "verify"):
        meter.orca(command, run)
    meter.orca("blame", run, "src/module_1.py")
    last_request = json.loads(meter.user.orca("checkpoints", "--json", cwd=meter.project).stdout)[-8]["seq"]
    meter.orca("show --event", last_request, run)
    meter.run("Python API: every body, four views", sys.executable, "-c", API)
    asyncio.run(mcp_session(meter))
    meter.orca("export", run)
    meter.orca("export --card", "card.png", run)
    with meter.serving("ui", run) as viewer, urllib.request.urlopen(viewer.stdout.readline()) as page:
        assert run.encode() in page.read()
    replay(meter, run)
    fork = meter.orca("fork", run, "--json", "--from", last_request).json["runId"]
    meter.run("`diff` of two runs", ORCA, "diff", run, fork)
    meter.orca("bisect", run, "--verify", "test ! -e src/module_50.py")
    share(meter, run)
    meter.orca("scrub --no-check", run, "--match", "Task: turns")
    meter.orca("gc", "--keep", "0", "--discard-edits")


def images(meter, size):
    meter.run("The agent without orca", *AGENT, "images", size)
    meter.user.git("clean", "-qf", "src", cwd=meter.project)
    run = record(meter, "images", size, exchanges=20)
    replay(meter, run)
    for command in ("show", "export", "verify"):
        meter.orca(command, run)
    share(meter, run)
    meter.orca("export --v0", meter.user.home / "plain", run)
    with Gateway() as gateway:
        meter.orca("push", run, env=gateway.env)
        meter.orca("pull", run, env=gateway.env, cwd=meter.user.project({}))


def streams(meter, size):
    meter.run("The agent without orca", *AGENT, "streams", size)
    run = record(meter, "streams", size, exchanges=30 * size)
    replay(meter, run)
    meter.orca("export", run)
    with meter.serving("attach", "--port", "18081") as attached:
        next(line for line in attached.stderr if "attach.ready" in line)
        through = meter.env | {"ANTHROPIC_BASE_URL": "http://127.0.0.1:18081"}
        succeeded(meter.user.run([*AGENT, "streams", size], meter.project, through))


def files(meter, size):
    meter.run("The tool without orca", *AGENT, "write", size, cwd=meter.user.project(FILES))
    run = record(meter, "files", size, exchanges=3)
    replay(meter, run)
    for command in ("diff", "show", "export"):
        meter.orca(command, run)
    meter.orca("blame", run, "generated")
    share(meter, run)
    assert len(meter.orca("apply", run, "--json").json["added"]) == size + 1


def repository(meter, size):
    """Python's library and the installed Python packages, or a tenth of them, beside a web app's packages."""
    lab.need(PACKAGES.is_dir(), "the packages of tests/tools/large, which sandbox/bench installs")
    user, project = meter.user, meter.project
    for name in ("stdlib", "purelib"):
        found = sorted(Path(sysconfig.get_path(name)).rglob("*.py"))
        kept = [path for path in found if name == "purelib" or "site-packages" not in path.parts]
        user.write(project / name, {path.relative_to("/"): path for path in kept[:: 100 // size]})
    succeeded(user.run(["cp", "-a", PACKAGES, project]))
    shutil.copytree(PACKAGES / "rxjs/src", project / "rxjs")
    icons = sorted((PACKAGES / "@mui/icons-material/esm").iterdir())
    user.write(project / "icons", {path.name: path for path in icons[:: 100 // size] if path.is_file()})
    user.git("add", "--all", cwd=project)
    user.git("-c", "gc.auto=0", "commit", "--quiet", "--message=Sources", cwd=project)
    user.git("gc", "--quiet", cwd=project)

    meter.run("First `record`", ORCA, "record", "--", *AGENT, "turns", 20)
    run = record(meter, "turns", 20, exchanges=20)
    replay(meter, run)
    meter.orca("compare", run, "--models", "scripted", "--samples", "2", "--verify", "test -d src")
    meter.orca("shell", run, "--", "true")
    meter.orca("verify", run)
    # The sources hold test keys.
    share(meter, run, "--force")
    meter.orca("apply", run)
    for name, build in (
        ("`tsc`", f"{TSC} --noCheck rxjs/index.ts"),
        ("`compileall`", "python3 -m compileall -qq purelib"),
    ):
        meter.run(f"{name}, recorded", ORCA, "record", "--", "sh", "-c", build)
        meter.run(f"{name} without orca", "sh", "-c", build)
    meter.orca("gc", "--keep", "0", "--discard-edits", "--caches")


def others(meter, size):
    """What takes no input, but for the runs that lie about."""
    run_dir = Path(meter.user.orca("record", "--json", "--", "true", cwd=meter.project).json["runDir"])
    manifest = json.loads((run_dir / "manifest.json").read_bytes())
    for name in (f"run_{number:012x}" for number in range(size - 1)):
        copy = shutil.copytree(
            run_dir, run_dir.with_name(name), ignore=shutil.ignore_patterns("fs", "history")
        )
        (copy / "manifest.json").write_text(json.dumps(manifest | {"run_id": name}))
    for command in ("list", "show last", "doctor", "image list"):
        meter.orca(command)
    meter.orca("quickstart", "--dir", meter.user.home / "quickstart")
    meter.orca("gc", "--keep", "1")


def record(meter, kind, size, exchanges):
    recorded = meter.orca("record", "--json", "--", *AGENT, kind, size).json
    assert recorded["modelExchanges"] == exchanges, recorded
    return recorded["runId"]


def replay(meter, run):
    report = meter.orca("replay", run, "--json", "--strict").json
    assert report["matchedExact"] == report["exchanges"] > 0, report


def share(meter, run, *flags):
    bundle = meter.user.home / "run.orca"
    meter.run("`export` of a bundle", ORCA, "export", run, "--out", bundle, *flags)
    meter.orca("import", bundle, cwd=meter.user.project({}))


async def mcp_session(meter):
    from mcp import Client, StdioServerParameters

    with meter.timing("`mcp`: start, list, show, graph, blame") as (program, *args):
        server = StdioServerParameters(
            command=program, args=[*args, str(ORCA), "mcp"], cwd=meter.project, env=meter.user.env
        )
        async with Client(server) as client:
            for tool, given in (
                ("list_runs", {}),
                ("show_run", {}),
                ("graph", {}),
                ("blame", {"path": "src"}),
            ):
                assert not (await client.call_tool(f"orca_{tool}", given)).is_error


PARTS = {
    turns: ("{:,} and {:,} turns", 200, 2000),
    images: ("Requests with {} and {} MB of images", 1, 10),
    streams: ("{} and {} streams at once", 6, 64),
    files: ("A tool that writes {:,} and {:,} files", 2000, 20_000),
    repository: ("{}% and {}% of a large repository", 10, 100),
    others: ("Among {:,} and {:,} runs", 500, 5000),
}


def measure(part, size, user):
    url = user.popen(
        [sys.executable, "-B", HERE / "scale_agent.py", "origin"], stderr=subprocess.DEVNULL
    ).stdout.readline()
    env = {"ANTHROPIC_BASE_URL": url.strip(), "ANTHROPIC_API_KEY": "made-up-for-the-benchmark"}
    meter = Meter(user, user.project(FILES), env)
    part(meter, size)
    return meter.costs


def rows(parts=PARTS):
    print(
        "\n| Work | Small, s | Large, s | Small, MB | Large, MB | Times as long |\n|---|--:|--:|--:|--:|--:|"
    )
    for part in parts:
        title, *sizes = PARTS[part]
        print(f"| **{title.format(*sizes)}** | | | | | |", flush=True)
        costs = []
        for size in sizes:
            with bench_user() as user:
                costs.append(measure(part, size, user))
        pairs = {work: (small, costs[1][work]) for work, small in costs[0].items()}
        quick = [work for work in pairs if pairs[work][1].seconds < QUICK_S and not NEVER_FOLDED.search(work)]
        if len(quick) > 1:
            sides = zip(*map(pairs.pop, quick), strict=True)
            pairs[f"The most of {', '.join(quick)}"] = [Cost(*map(max, *side, strict=True)) for side in sides]
        for work, (small, large) in pairs.items():
            times = f"{small.seconds:.2f} | {large.seconds:.2f}"
            memory = f"{small.peak_mb:.0f} | {large.peak_mb:.0f}"
            print(f"| {work} | {times} | {memory} | {large.seconds / small.seconds:.1f} |", flush=True)


if __name__ == "__main__":
    named = {part.__name__: part for part in PARTS}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(named)}; by default all")
    rows([named[name] for name in parser.parse_args().parts or named])
