"""Command lines that users of other orca-trace tools type: each works, or is told what to use instead."""

import shlex
import signal
import socket
from contextlib import suppress

import pytest
import typer

from orca_runner.cli.main import build_app, without_negations
from tests.support import lab
from tests.support.forks import vendors_env
from tests.support.gateway import Gateway
from tests.support.origin import MODEL, Origin
from tests.support.runs import AGENT_FILES, eventually, sh, succeeded

_NETWORK = "--tls-intercept --tls-hosts= --upstream-anthropic= --upstream-openai="
# A flag that takes a value ends in `=`.
FLAGS = {
    "record": f"--fs --shell --agent-spans --mcp-config= --retrieval-store= {_NETWORK}",
    "replay": "--from= --model= --loose --in-place --worktree --trace --fs --serialize --quiet --ui --port= "
    f"--mcp-config= {_NETWORK}",
    "compare": f"--models= --from= --verify= --share= --loose --fs {_NETWORK}",
    "attach": f"--for= --bind= --advertise= --port= --remote-ca-path= --replay= --loose "
    f"--retrieval-store= {_NETWORK}",
    "list": "--remote --gateway= --source= --limit=",
    "graph": "--to=",
    "export": "-o= --out= --card= --graph-card= --to=",
    "ui": "--port=",
    "scrub": "--match= --matches= --dry-run --drop-fs",
    "gc": "--older-than= --keep= --dry-run",
    "setup": "--gateway= --key= --key-env= --models=",
    "push": "--gateway= --force --fs",
    "pull": "--gateway= --force",
    "quickstart": "--dir= --full",
    **dict.fromkeys(("show", "events", "checkpoints", "doctor", "models", "mcp"), ""),
}
AGENT = "-- python3 agent.py Go."
UP = "--upstream-anthropic {origin} --upstream-openai {origin} --tls-intercept --tls-hosts llm.example"
REPLAYED = "runId mode matchedExact divergences unmatched liveCalls exitCode"
# In order. With each, keys of its JSON document or of that list's first item, or after `!` its advice.
LINES = [
    (
        f"record --no-fs --no-shell --no-agent-spans --mcp-config mcp.json {UP} "
        f"--retrieval-store digest {AGENT}",
        "runId runDir events modelExchanges exitCode",
    ),
    ("replay last --worktree --no-trace --no-fs --quiet", REPLAYED),
    ("replay --serialize", "!in any order"),
    (f"record generic-openai {AGENT}", "runId"),
    ("replay --ci --verbose --no-color", f"{REPLAYED} traceRunId"),
    (f"replay {{run}} --from 2 --model {MODEL} --loose {UP}", f"{REPLAYED} forkRunId"),
    ("replay {run} --in-place", "!--no-sandbox"),
    ("replay {run} --mcp-config mcp.json", "!orca record"),
    (
        f"compare {{run}} --models {MODEL} --from 2 --verify true --loose --no-fs {UP} --share",
        "model verdict verifyExitCode exitCode divergences inputTokens outputTokens cost wallMs forkRunId",
    ),
    ("attach --replay {run} --loose", "!orca fork --loose"),
    ("list", "runId dir createdAt parentRun forkPoint"),
    ("show {run}", "runId adapter eventCount exitCode usage events loops"),
    ("events {run}", "seq type"),
    ("checkpoints {run}", "seq turn fsTree"),
    ("graph {run} --to 4", "nodes edges"),
    ("doctor", "checks ok"),
    ("export {run} -o ../run.html", "path"),
    ("export {run} --card ../card.svg --to 4", "path"),
    ("export {run} --graph-card ../graph.svg", "path"),
    ("scrub {run} --match Done --matches touch,unheard --dry-run --drop-fs", ""),
    ("push {run} --gateway {gateway} --force --fs", "runId"),
    ("list --remote --gateway {gateway} --source upload --limit 5", ""),
    ("pull {run} --gateway {gateway} --force", "runId"),
    ("gc --older-than 2w --keep 3 --dry-run", ""),
    (f"setup --gateway {{origin}} --key-env OPENAI_API_KEY --models {MODEL}", "gateway"),
    ("models", "id"),
    ("quickstart --dir ../first --full", ""),
]


@pytest.mark.parametrize("name", FLAGS)
def test_every_flag_is_known_and_every_switch_has_a_negation(name):
    params = typer.main.get_group(build_app()).commands[name].params
    known = {flag: param for param in params for flag in (*param.opts, *param.secondary_opts)}
    for flag in FLAGS[name].split():
        assert known[flag.rstrip("=")].is_flag != flag.endswith("="), flag
        if not flag.endswith("="):
            negation = f"--no-{flag[2:]}"
            assert without_negations([flag, negation], params) == (
                [flag, negation] if negation in known else []
            )


@pytest.mark.wide
@pytest.mark.timeout(900)
def test_every_command_works_or_says_what_to_use(any_user):
    project = any_user.project({**AGENT_FILES, "mcp.json": '{"mcpServers": {}}'})
    with Origin([sh("touch made"), "Done."]) as origin, Gateway() as gateway:
        names, wrong = {"origin": origin.url, "gateway": gateway.url}, []
        for line, expected in LINES:
            env = vendors_env(origin) | (gateway.env if "{gateway}" in line else {})
            result = any_user.orca("--json", *shlex.split(line.format(**names)), cwd=project, env=env)
            first = (result.json or [{}])[0] if isinstance(result.json, list) else result.json
            names |= {"run": first.get("runId")} if line.startswith("record") else {}
            if expected.startswith("!"):
                right = result.returncode == 1 and expected[1:] in result.stderr
            else:
                right = result.returncode == 0 and first.keys() >= set(expected.split())
            wrong += [] if right else [result]
    assert not wrong, "\n".join(map(repr, wrong))
    for args in (["help"], ["-h"], ["--version"], ["mcp"]):
        succeeded(any_user.orca(*args, cwd=project))
    for line in ("ui {run}", "replay {run} --ui", "attach --for claude --bind 127.0.0.1 --replay {run}"):
        _serves(any_user, project, line.format(**names))


def _serves(user, project, line):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]

    def answers():
        assert process.poll() is None, process.communicate()
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return True

    process = user.popen([lab.VENV_BIN / "orca", *line.split(), "--port", port], project)
    eventually(answers, line)
    process.send_signal(signal.SIGINT)
    assert "Traceback" not in process.communicate(timeout=lab.RUN_TIMEOUT_S)[1]
