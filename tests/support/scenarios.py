"""Sessions that a scripted model leads a real agent through. The fidelity tests and benchmark share them.

A scenario is a generator: it yields the model's replies, and is sent what the agent answered. It asserts that
the agent really did the thing, so that an exact replay of it proves something.
"""

import io
import re
import threading

from PIL import Image

from tests.support import clock
from tests.support.agents import AGENTS
from tests.support.origin import Call, Origin, Step

PROMPT = "Fix the failing test. It has 2 parts, and is due on 2027-03-01."
TASK = "Find out what the function in calc.py does."
SUMMARY = "A scripted summary"
BROKEN, MENDED = "    return a - b", "    return a + b"
FILES = {
    ".gitignore": "__pycache__\n",
    "calc.py": f"def add(a, b):\n{BROKEN}\n",
    "test_calc.py": (
        "import unittest\n\nfrom calc import add\n\n\nclass Sums(unittest.TestCase):\n"
        "    def test_add(self):\n        self.assertEqual(add(2, 3), 5)\n"
    ),
    "wait.test.js": 'require("node:test")("waits", (t, done) => setTimeout(done, Math.random() * 150));\n',
}
GIT_IDENTITY = {".gitconfig": "[user]\nname = Test\nemail = test@example.invalid\n"}
_HISTORIES = ("messages", "input", "contents")


class Session:
    """What a scenario works with."""

    def __init__(self, agent, project):
        self.agent, self.project = agent, project
        # A generator like the scenario's, for the conversation of a sub-agent.
        self.helper = None
        self.latest = None


def fix(session):
    agent, source = session.agent, session.project / "calc.py"
    assert BROKEN in (yield agent.read(source))
    assert "FAILED" in (yield agent.shell("python3 -B -m unittest"))
    yield agent.edit(source, BROKEN, MENDED)
    assert "OK" in (yield agent.shell("python3 -B -m unittest"))


def parallel(session):
    agent = session.agent
    # These end in another order from run to run.
    commands = [agent.shell(f"sleep 0.$((RANDOM % 4)); echo part-{number}") for number in range(3)]
    reads = [agent.read(session.project / name) for name in ("calc.py", "test_calc.py")]
    said = yield Step(calls=[*reads, *commands])
    assert all(text in said for text in (BROKEN, "assertEqual", "part-0", "part-1", "part-2"))
    yield agent.edit(session.project / "calc.py", BROKEN, MENDED)


def large_output(session):
    agent = session.agent
    said = yield agent.shell("seq --format 'line %g of a very long listing' 20000")
    assert "line 10000 of" not in said
    if agent.saved_output:
        path = re.search(agent.saved_output, said)[0]
        assert "line 10000 of" in (yield agent.shell(f"grep 'line 10000 ' {path} | tee found.txt"))


def background(session):
    agent = session.agent
    # So that no two runs have the same process ids.
    yield agent.shell("for _ in $(seq $((RANDOM % 200))); do /bin/true; done")
    said = yield agent.start("echo warming-up; until [ -e /tmp/go ]; do sleep 0.1; done; echo all-served")
    assert "warming-up" in said + (yield agent.poll(said))
    yield from agent.finish(said, "touch /tmp/go")


def sub_agent(session):
    def helper():
        assert BROKEN in (yield session.agent.read(session.project / "calc.py"))
        yield session.agent.shell("echo subtracts > note.txt")
        yield session.agent.report("It subtracts.")

    session.helper = helper()
    assert "It subtracts." in (yield from session.agent.delegate(TASK))
    assert "subtracts" in (yield session.agent.read(session.project / "note.txt"))


def commit(session):
    agent = session.agent
    yield agent.edit(session.project / "calc.py", BROKEN, MENDED)
    said = yield agent.shell("git commit --all --message 'Add, do not subtract'")
    short = re.search(r"\[main (\w+)\]", said)[1]
    assert MENDED in (yield agent.shell(f"git show {short}"))
    assert short in (yield agent.shell("git log --oneline"))


def image(session):
    assert "iVBORw0KGgo" in (yield session.agent.look(session.project / "chart.png"))


def compaction(session):
    agent, source = session.agent, session.project / "calc.py"
    for name in ("calc.py", "test_calc.py", ".gitignore"):
        yield agent.read(session.project / name)
    yield agent.shell("seq --format 'line %g of a long listing' 700")
    yield from agent.fill_context()
    yield agent.read(source)
    yield agent.edit(source, BROKEN, MENDED)
    assert SUMMARY in session.latest.body.decode()


def timings(session):
    said = yield session.agent.shell("PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 python3 -m pytest --durations=0 -vv")
    assert re.search(r"1 failed in \d", said)
    assert "duration_ms" in (yield session.agent.shell("node --test"))


def searches(session):
    agent = session.agent
    files = "for a in a b c d; do mkdir $a; for b in $(seq 30); do seq -f 'hit %g' $b > $a/$b.txt; done; done"
    yield agent.shell(files)
    for command in ("rg -n hit", "rg --files", "grep -rn hit .", "find . -name '*.txt'"):
        assert ".txt" in (yield agent.shell(f"{command} | head -50"))
    for call in agent.own_searches("hit", "**/*.txt"):
        assert ".txt" in (yield call)


def two_streams(session):
    said = yield session.agent.shell("for n in 1 2 3 4 5; do echo out$n; echo err$n >&2; done")
    assert re.findall(r"(?:out|err)\d", said) == [
        f"{name}{n}" for n in range(1, 6) for name in ("out", "err")
    ]


def long_session(session):
    for number in range(49):
        command = f"echo step-{number} | tee -a log.txt" if number % 7 else "python3 -B -m unittest"
        assert re.search(f"step-{number}|Ran 1 test", (yield session.agent.shell(command)))


SCENARIOS = {
    "fix": fix,
    "parallel": parallel,
    "large-output": large_output,
    "background": background,
    "sub-agent": sub_agent,
    "commit": commit,
    "image": image,
    "compaction": compaction,
    "timings": timings,
    "searches": searches,
    "two-streams": two_streams,
    "50-turns": long_session,
    "another-date": fix,
}


def cases():
    """Each agent's name with each scenario that it can do."""
    return [(name, each) for name, agent in AGENTS.items() for each in SCENARIOS if each not in agent.lacks]


def strings(value):
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from strings(item)


def history(request):
    return next(request.json[name] for name in _HISTORIES if name in request.json)


def news(request):
    """The text of all that came after the model last spoke."""
    entries = []
    for entry in history(request):
        own = entry.get("role") in ("assistant", "model") or entry.get("type", "").endswith("_call")
        entries = [] if own else [*entries, entry]
    return "\n".join(strings(entries))


class Director:
    """A script step that asks a scenario for each reply."""

    def __init__(self, scenario, session):
        self._session, self._main = session, scenario(session)
        self._lock = threading.Lock()
        self._started = set()
        self.finished = False
        self.failure = None

    def __call__(self, request):
        session, body = self._session, request.body.decode()
        if session.agent.asks_aside(request, news(request)):
            return session.agent.aside(request, SUMMARY)
        steps = session.helper if TASK in body and PROMPT not in body else self._main
        with self._lock:
            session.latest = request
            try:
                step = steps.send(news(request) if steps in self._started else None)
            except StopIteration:
                self.finished |= steps is self._main
                return "Done."
            except Exception as failure:
                failure.add_note(f"the agent had said: {news(request)[-3000:]}")
                self.failure = failure
                return "The scenario has failed."
            self._started.add(steps)
        return Step(calls=[step]) if isinstance(step, Call) else step


def _picture():
    saved = io.BytesIO()
    Image.linear_gradient("L").save(saved, "PNG")
    return saved.getvalue()


def record_scenario(user, agent, scenario, *flags, env=None):
    """Gives the project, the result of `orca record` and the origin, which has been stopped."""
    project = user.project(FILES | {"chart.png": _picture()})
    user.write(user.home, GIT_IDENTITY | agent.home())
    director = Director(scenario, Session(agent, project))
    with Origin([director] * 100) as origin:
        command = ("record", "--json", *flags, agent.name, "--", *agent.args(PROMPT))
        result = user.orca(*command, cwd=project, env=agent.env(origin) | (env or {}), timeout=280)
    if director.failure:
        raise director.failure
    assert origin.refusals == [], result
    assert director.finished, result
    assert result.returncode == 0, result
    return project, result, origin


def record_case(user, name, scenario):
    """As `record_scenario`, and then the flags for its replays."""
    if scenario != "another-date":
        return *record_scenario(user, AGENTS[name], SCENARIOS[scenario]), ()
    project, result, origin = record_scenario(user, AGENTS[name], fix, *clock.put_back(user))
    told = origin.requests[-1].body.decode()
    assert any(date in told for date in clock.spellings(clock.DAYS)), "the agent's clock was not moved"
    return project, result, origin, (*clock.TODAY, "--env=TZ=Asia/Tokyo")


def replay_report(user, project, *flags, run="last", env=None):
    """The JSON of a strict replay, and the whole result."""
    result = user.orca("replay", run, "--json", "--strict", *flags, cwd=project, env=env, timeout=280)
    return result.json, result
