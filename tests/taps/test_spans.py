"""The structure of LangGraph and OpenAI Agents programs, which are the real frameworks, unchanged."""

from pathlib import Path

import pytest

from orca_runner.trace.reader import Trace
from tests.support import lab
from tests.support.origin import call
from tests.support.runs import inside, record, replays_exactly, succeeded

GRAPH = """
import asyncio, contextlib
from typing import TypedDict
from langchain_core.runnables import RunnableLambda
from langgraph.graph import START, StateGraph
from agent import ask

class State(TypedDict):
    text: str

def plan(state):
    reply = ask([{"role": "user", "content": state["text"]}])[0]["text"]
    return {"text": RunnableLambda(str.upper, name="plan").invoke(reply)}

async def act(state):
    raise KeyError("private words")

inner = StateGraph(State).add_node(act).add_edge(START, "act").compile()
graph = StateGraph(State).add_node(plan).add_node("team", inner).add_edge(START, "plan")
graph.add_conditional_edges("plan", lambda state: "team")
with contextlib.suppress(KeyError):
    asyncio.run(graph.compile().ainvoke({"text": "Plan."}))
"""
TRIAGE = """
import sys
import agents
from agents import Agent, GuardrailFunctionOutput, Runner, function_tool, input_guardrail

agents.set_trace_processors([])
agents.set_tracing_disabled(sys.argv[1] == "off")

@input_guardrail(run_in_parallel=False)
def polite(context, agent, given):
    return GuardrailFunctionOutput(None, tripwire_triggered=False)

@function_tool
def refund() -> str:
    return "refunded"

billing = Agent("billing", model="scripted-model", tools=[refund])
triage = Agent("triage", model="scripted-model", handoffs=[billing], input_guardrails=[polite])
print(Runner.run_sync(triage, "Refund me.").final_output)
"""


def structure(result):
    events = Trace.open(Path(result.json["runDir"])).events()
    return [event for event in events if event.type.startswith(("graph.", "agent.", "model.request"))]


@lab.users("bubblewrap-root", wide=["docker-plain"])
def test_a_graphs_nodes_are_recorded_around_their_model_calls(user):
    project = user.project({"graph.py": GRAPH, "agent.py": lab.TOOLS.parent / "support/shell_agent.py"})
    recorded, _ = record(user, project, ["A plan."], command=("--", "python3", "graph.py"))
    events = structure(recorded)
    assert [(e.type, e.attrs.get("node"), e.attrs.get("error")) for e in events] == [
        ("graph.node.start", "plan", None),
        ("model.request", None, None),
        ("graph.node.end", "plan", None),
        ("graph.node.start", "team", None),
        ("graph.node.start", "act", None),
        ("graph.node.end", "act", "KeyError"),
        ("graph.node.end", "team", "KeyError"),
    ]
    assert (events[0].attrs["run_id"], events[3].attrs["step"]) == (events[2].attrs["run_id"], 2)
    assert "private words" not in Path(recorded.json["runDir"], "events.jsonl").read_text()
    replays_exactly(user, project, 1)


@pytest.mark.parametrize("tracing", ["off", lab.wide("on")])
def test_agents_handoffs_and_guardrails_are_recorded_whatever_the_program_does_with_tracing(
    any_user, tracing
):
    project = any_user.project({"triage.py": TRIAGE})
    script = [call("transfer_to_billing"), call("refund"), "Refunded."]
    recorded, _ = record(any_user, project, script, command=("--", "python3", "triage.py", tracing))
    events = sorted(structure(recorded), key=lambda event: event.mono_us)
    named = [
        (e.type, {k: v for k, v in e.attrs.items() if k != "started_at"} if "agent" in e.type else None)
        for e in events
    ]
    assert named == [
        ("agent.start", {"name": "triage", "handoffs": "billing", "tools": 0, "output_type": "str"}),
        ("agent.guardrail", {"name": "polite", "triggered": False}),
        ("model.request", None),
        ("agent.handoff", {"from": "triage", "to": "billing"}),
        ("agent.start", {"name": "billing", "tools": 1, "output_type": "str"}),
        ("model.request", None),
        ("model.request", None),
    ]


def test_the_users_own_sitecustomize_and_path_still_hold_and_the_switch_leaves_nothing(any_user):
    project = any_user.project({"lib/sitecustomize.py": "MINE = 1\n"})
    script = "echo $PYTHONPATH; python3 -c 'import sys, sitecustomize as s; print(s.MINE, sys.path)'"
    on, off = (
        succeeded(inside(any_user, project, script, "--env", "PYTHONPATH=lib", *flags)).stdout.splitlines()
        for flags in ([], ["--no-agent-spans"])
    )
    assert (on[0], off[0]) == ("/opt/orca/taps/site:lib", "lib")
    assert on[1] == off[1] and on[1].startswith("1 ")
