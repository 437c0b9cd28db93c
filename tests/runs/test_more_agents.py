"""Further real agents, against a scripted model. tests/tools/more-agents/install gets them."""

import json

import pytest

from tests.support import lab
from tests.support.agents import Agent, Opencode
from tests.support.origin import Call, Origin
from tests.support.runs import stored_bytes
from tests.support.scenarios import BROKEN, FILES, MENDED, PROMPT, record_scenario, replay_report

pytestmark = pytest.mark.wide

FOLDER = lab.TOOLS / "more-agents"
BINS = [FOLDER / "node/bin", FOLDER / "node_modules/.bin", *sorted(FOLDER.glob("venvs/*/bin"))]


class Kilo(Opencode):
    name = "kilo"

    def home(self):
        return {".config/kilo/kilo.json": next(iter(super().home().values()))}


class Configured(Agent):
    """Its address and key are in a file of its own, which refers to no variable."""

    def env(self, origin):
        self.user.write(self.user.home, self.settings(f"{origin.url}/v1", origin.key))
        return {}

    def shell(self, command):
        return Call(self.shell_tool, {"command": command})


class Qwen(Configured):
    name, shell_tool = "qwen", "run_shell_command"

    def args(self, prompt):
        return ["--yolo", "--prompt", prompt]

    def settings(self, url, key):
        settings = {
            "modelProviders": {"openai": [{"id": "coder", "baseUrl": url, "envKey": "WORK_KEY"}]},
            "env": {"WORK_KEY": key},
            "security": {"auth": {"selectedType": "openai"}},
            "model": {"name": "coder"},
        }
        return {".qwen/settings.json": json.dumps(settings)}


class Grok(Configured):
    name, shell_tool = "grok", "bash"

    def args(self, prompt):
        return ["--prompt", prompt]

    def settings(self, url, key):
        return {".grok/user-settings.json": json.dumps({"baseURL": url, "apiKey": key})}


class Hermes(Configured):
    name, shell_tool = "hermes", "terminal"

    def args(self, prompt):
        return ["--yolo", "-z", prompt]

    def settings(self, url, key):
        model = f"model:\n  provider: custom\n  default: coder\n  base_url: {url}\n  api_key: {key}\n"
        return {".hermes/config.yaml": model}


class OpenClaw(Configured):
    name, shell_tool = "openclaw", "exec"

    def args(self, prompt):
        return ["agent", "exec", prompt]

    def settings(self, url, key):
        models = [{"id": "coder", "name": "coder"}]
        work = {"baseUrl": url, "apiKey": key, "api": "openai-completions", "models": models}
        settings = {"models": {"providers": {"work": work}}, "agents": {"defaults": {"model": "work/coder"}}}
        return {".openclaw/openclaw.json": json.dumps(settings)}


def with_agent(user, name):
    lab.need(any((folder / name).exists() for folder in BINS), f"{name}: run {FOLDER}/install")
    own = [folder for folder in BINS if (folder / name).exists() or folder == BINS[0]]
    user.env["PATH"] = ":".join([*map(str, own), user.env["PATH"]])


def assert_faithful(user, project, recorded, key):
    assert [where for where, data in stored_bytes(recorded.json["runDir"]) if key.encode() in data] == []
    report, result = replay_report(user, project)
    # Kilo asks for a title as it exits, if at all.
    assert (result.returncode, report["matchedExact"] + report["unused"]) == (0, report["exchanges"]), result
    assert user.orca("apply", recorded.json["runId"], cwd=project).returncode == 0
    assert MENDED in (project / "calc.py").read_text()


def shell_fix(session):
    shell = session.agent.shell
    assert "FAILED" in (yield shell("python3 -B -m unittest 2>&1 | cat"))
    yield shell("tr - + < calc.py > mended.py && mv mended.py calc.py")
    assert "OK" in (yield shell("python3 -B -m unittest 2>&1 | cat"))


@pytest.mark.parametrize("kind", [Kilo, Qwen, Grok, Hermes, OpenClaw], ids=lambda kind: kind.name)
def test_a_fix_replays_exactly(any_user, kind):
    agent = kind()
    agent.user = any_user
    with_agent(any_user, agent.name)
    project, recorded, origin = record_scenario(any_user, agent, shell_fix)
    assert_faithful(any_user, project, recorded, origin.key)


def test_aider_replays_its_fix_and_its_commit(any_user):
    with_agent(any_user, "aider")
    project = any_user.project(FILES | {".gitignore": ".aider*\n"})
    edit = f"calc.py\n```\n<<<<<<< SEARCH\n{BROKEN}\n=======\n{MENDED}\n>>>>>>> REPLACE\n```\n"
    with Origin(
        [lambda request: edit if b"SEARCH" in request.body else "Add, do not subtract"] * 9
    ) as origin:
        settings = f"model: openai/gpt-4o\nopenai-api-base: {origin.url}/v1\nopenai-api-key: {origin.key}\n"
        any_user.write(any_user.home, {".aider.conf.yml": settings})
        command = ("aider", "--yes-always", "--edit-format", "diff", "--message", PROMPT, "calc.py")
        recorded = any_user.orca("record", "--json", "--", *command, cwd=project, timeout=280)
    assert (recorded.returncode, origin.refusals) == (0, []), recorded
    assert_faithful(any_user, project, recorded, origin.key)
