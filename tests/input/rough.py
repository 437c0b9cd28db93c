"""Steps for runs of the rough agent against the rough upstream."""

import json
import re
from pathlib import Path

from orca_runner.trace.reader import Trace
from tests.input.rough_upstream import RoughUpstream
from tests.support.runs import provider_env, succeeded

FILES = {"agent.py": Path(__file__).with_name("rough_agent.py")}
AGENT = ("python3", "agent.py")


def saw(result):
    """By case, the replies as the agent saw them."""
    found = re.search(r"^saw (.*)", result.stdout + result.stderr, re.MULTILINE)
    assert found and "Traceback" not in result.stderr, result
    return json.loads(found[1])


def without_orca(user, project, cases):
    with RoughUpstream() as upstream:
        return saw(user.run([*AGENT, *cases], project, provider_env(upstream)))


def with_orca(user, project, cases, *, timeout=120, run=None, **upstream_options):
    """The result of a recording, and its upstream."""
    with RoughUpstream(**upstream_options) as upstream:
        command = ("record", "--json", "--", *AGENT, *cases)
        return (run or user.orca)(
            *command, cwd=project, env=provider_env(upstream), timeout=timeout
        ), upstream


def replayed(user, project, run="last"):
    result = succeeded(user.orca("replay", run, "--json", "--strict", cwd=project))
    assert result.json["matchedExact"] == result.json["exchanges"] > 0, result
    return saw(result)


def told(run_dir):
    """By case, the attributes of its last response in the trace, with the stored body."""
    trace, cases = Trace.open(run_dir), {}
    events = list(trace.events())
    for event in events:
        if event.type.endswith(".response") and event.type.startswith(("model", "net")):
            asked = re.search(rb'case:([^"]+)', trace.body(events[event.causes[0]]))
            if asked:
                cases[asked[1].decode()] = event.attrs | {"body": trace.body(event).decode("latin-1")}
    return cases
