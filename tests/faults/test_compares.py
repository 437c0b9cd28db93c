"""What a compare leaves outside its runs, and what becomes of one that is no longer wanted."""

import asyncio
import fcntl
import json

import pytest
from mcp import Client, StdioServerParameters

from orca_runner.errors import UsageError
from orca_runner.views.comparison import load_comparison
from tests.faults import checks
from tests.faults.world import SECRET, script
from tests.support import lab
from tests.support.forks import asked, live
from tests.support.origin import MODEL, Delay, Origin
from tests.support.runs import PATIENCE_S, eventually, provider_env, sh, succeeded

pytestmark = pytest.mark.xdist_group("faults")


def holders(world):
    files = [*world.project.glob(".orca/compares/*"), *world.state.glob("journals/*")]
    return {path.parent.name for path in files if SECRET in path.read_text()}


def test_scrub_reaches_what_a_check_printed(world):
    world.reset()
    compare = (
        "compare",
        world.base,
        "--models",
        f"anthropic/{MODEL}",
        "--verify",
        f"cat a/made.txt # {SECRET}",
    )
    succeeded(live(world.user, world.project, script("a"), *compare)[0])
    (saved,) = world.project.glob(".orca/compares/*")
    assert world.orca.scrub(world.base, [SECRET], dry_run=True, check=False).in_checks > 0
    assert holders(world) == {"compares", "journals"}

    (journal,) = world.state.glob("journals/*")
    with journal.open() as held, pytest.raises(UsageError, match="under way"):
        fcntl.flock(held, fcntl.LOCK_EX)
        world.orca.scrub(world.base, [SECRET], check=False)

    world.orca.scrub(world.base, [SECRET], check=False)
    assert holders(world) == set()
    entries = load_comparison(world.project, saved.stem).entries
    assert [(entry.verdict, entry.verify_output) for entry in entries] == [("pass", "REDACTED1\n")] * 2
    resumed, origin = live(world.user, world.project, script("a"), *compare, "--resume")
    assert asked(origin) == [] and [row["verdict"] for row in resumed.json] == ["pass"] * 2


def test_a_cancelled_mcp_compare_stops(world):
    world.reset()
    first = script("a")[0]
    held = Delay(sh("true"), seconds=2 * PATIENCE_S)

    async def session(origin):
        env = world.user.env | provider_env(origin)
        server = StdioServerParameters(
            command=str(lab.VENV_BIN / "orca"), args=["mcp"], cwd=world.project, env=env
        )
        async with Client(server, mode="legacy") as client:
            arguments = {"models": [f"anthropic/{MODEL}"], "from": int(world.point)}
            call = asyncio.create_task(client.call_tool("orca_compare", arguments))
            await asyncio.to_thread(eventually, lambda: asked(origin), "the fork's first request")
            (fork,) = world.state.glob("live/run_*")
            call.cancel()
            await asyncio.to_thread(eventually, lambda: not fork.exists(), "the fork to stop")
            listed = await client.call_tool("orca_list_runs", {})
            assert len(json.loads(listed.content[0].text)) == 3, "the server goes on"

    with Origin([first, held, "Done."]) as origin:
        try:
            asyncio.run(session(origin))
        finally:
            held.until.set()
    assert len(asked(origin)) == 1
    checks.runs_open(world)
    checks.nothing_is_left(world, None)
