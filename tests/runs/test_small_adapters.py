"""The adapters that run a command of the user's."""

import json
import shutil
import time
import zlib

import pytest

from tests.frameworks.cases import Embedder
from tests.support import lab
from tests.support.runs import SUPPORT, provider_env, record, replays_exactly, succeeded

INDEXER = ("indexrag", "--", "python3", "indexer.py")
TEXTS = {f"dataset/{number}.txt": f"Text number {number}." for number in range(13)}


def slowly(request):
    """So that the replies end in another order than a replay's do."""
    time.sleep(0.05 + zlib.crc32(request.body) % 120 / 1000)
    return f"A fact: {request.json['messages'][0]['content']}"


def test_an_index_built_in_parallel_replays_whatever_the_cache_holds_by_then(any_user):
    files = {".gitignore": "cache\nvector_store\ndataset\n", "cache/facts.json": '{"0.txt": "Known."}'}
    project = any_user.project({"indexer.py": SUPPORT / "indexer.py", **files, **TEXTS})
    with Embedder([slowly]) as origin:
        env = provider_env(origin) | {"INDEXRAG_EMBEDDING_BASE_URL": f"{origin.url}/v1"}
        succeeded(any_user.orca("record", "--apply", *INDEXER, cwd=project, env=env))
    assert len(json.loads((project / "cache/facts.json").read_text())) == len(TEXTS)

    # With this full cache the program would ask nothing.
    assert replays_exactly(any_user, project, len(TEXTS) - 1).json["retrievalServed"] == 1


@pytest.mark.wide
def test_a_cache_that_ends_differently_is_reported(any_user):
    stamps = (
        (SUPPORT / "indexer.py")
        .read_text()
        .replace("done.result()", "done.result(), ('x', os.urandom(4).hex())")
    )
    stamps = stamps.replace("sorted(facts.values())", "['Hi']")
    project = any_user.project({"indexer.py": stamps, **TEXTS})
    with Embedder([slowly]) as origin:
        succeeded(any_user.orca("record", *INDEXER, cwd=project, env=provider_env(origin)))
    result = any_user.orca("replay", "--strict", cwd=project)
    assert result.returncode == 1 and "at the end: 'cache/facts.json'" in result.stderr, result


FETCHES = """
const reply = await fetch(`${process.env.OPENAI_BASE_URL}/chat/completions`, {
  method: "POST",
  headers: { authorization: `Bearer ${process.env.OPENAI_API_KEY}`, "content-type": "application/json" },
  body: JSON.stringify({ model: "scripted-model", messages: [{ role: "user", content: "Hi" }] }),
});
console.log((await reply.json()).choices[0].message.content);
"""


@pytest.mark.wide
def test_a_node_program_replays(any_user):
    lab.need(shutil.which("node"), "node")
    project = any_user.project({"agent.mjs": FETCHES})
    record(any_user, project, ["Hello from the script."], command=("node", "--", "node", "agent.mjs"))
    assert "Hello from the script." in replays_exactly(any_user, project, 1).stderr
