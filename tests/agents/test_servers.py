"""The model servers that an agent's settings name: each is reached with its own key, and no other."""

import json
import tomllib

import pytest

from orca_runner.agents.registry import find_adapter
from orca_runner.agents.route import PROXY_URL
from orca_runner.agents.setup import harness_version
from orca_runner.errors import ConsentError, UsageError
from tests.agents.machine import token, visible, write
from tests.support.origin import Origin
from tests.support.runs import replays_exactly, stored_bytes, succeeded

URL, KEY, OTHER = "https://llm.test/api/v1", token("work"), token("openai")
WORK = {"baseURL": URL, "apiKey": KEY}
CODEX = f'model_provider = "work"\n[model_providers.work]\nbase_url = "{URL}"\n'
CLAW = f"{{baseUrl: '{URL}', apiKey: '${{WORK}}'}}"
OPENCODE = ".config/opencode/opencode.jsonc"


def opencode(**options):
    return json.dumps({"provider": {"work": {"options": options}}})


SETUPS = {
    "codex-variable": ("codex", {".codex/config.toml": CODEX + 'env_key = "WORK"\n'}),
    "codex-token": ("codex", {".codex/config.toml": CODEX + f'experimental_bearer_token = "{KEY}"\n'}),
    "codex-header": ("codex", {".codex/config.toml": CODEX + 'env_http_headers = { X-Gate = "WORK" }\n'}),
    "codex-windows": (
        "codex",
        {".codex/config.toml": "\ufeff" + CODEX.replace("\n", "\r\n") + 'env_key="WORK"'},
    ),
    "codex-options": ("codex", {}, "-c", f'model_providers.work={{base_url="{URL}",env_key="WORK"}}'),
    "codex-profile": ("codex", {".codex/job.config.toml": CODEX + 'env_key = "WORK"\n'}, "--profile", "job"),
    "opencode-comments": ("opencode", {OPENCODE: f"// was {KEY}\n{opencode(**WORK)[:-1]},}}"}),
    "opencode-variable": ("opencode", {OPENCODE: opencode(baseURL=URL, apiKey="{env:WORK}")}),
    "opencode-file": (
        "opencode",
        {OPENCODE: opencode(baseURL=URL, apiKey="{file:~/key}"), "key": f"{KEY}\n"},
    ),
    "opencode-header": ("opencode", {OPENCODE: opencode(baseURL=URL, headers={"X-Gate": KEY})}),
    "opencode-list": (
        "opencode",
        {
            ".cache/opencode/models.json": {
                "work": {"api": URL, "env": []},
                "idle": {"api": "https://idle.test"},
            },
            ".local/share/opencode/auth.json": {"work": {"type": "api", "key": KEY}},
        },
    ),
    "qwen": (
        "qwen",
        {".qwen/settings.json": {"modelProviders": {"openai": [{"baseUrl": URL, "envKey": "WORK"}]}}},
    ),
    "grok-options": ("grok", {}, "-u", URL, f"--api-key={KEY}"),
    "hermes": (
        "hermes",
        {".hermes/config.yaml": f"custom_providers:\n- {{base_url: '{URL}', key_env: WORK}}"},
    ),
    "openclaw": (
        "openclaw",
        {".openclaw/openclaw.json": f"{{models: {{providers: {{work: {CLAW}}}}}}}"},
    ),
}


@pytest.mark.parametrize("case", SETUPS)
def test_a_server_in_the_settings_gets_its_own_key_and_no_other(machine, case):
    agent, files, *args = SETUPS[case]
    write(machine.home, files)
    setup = machine.prepare(agent, *args, env={"WORK": KEY, "OPENAI_API_KEY": OTHER})
    (route,) = (route for route in setup.routes if KEY in route.swaps.values())
    assert (route.api_root, set(route.swaps.values())) == ("https://llm.test/api", {KEY})
    shown = visible(setup)
    assert f"{PROXY_URL}/via/{route.name}/v1" in shown and any(each in shown for each in route.swaps)
    assert [text for text in (KEY, OTHER, "llm.test", "idle.test") if text in shown] == []


@pytest.mark.parametrize(
    ("options", "wish"),
    [
        ({"baseURL": "https://far.test"}, "to https://far.test"),
        ({"apiKey": "{env:DEPLOY_TOKEN}"}, "your DEPLOY_TOKEN"),
        ({"headers": {"X": "{file:~/.netrc}"}}, "your ~/.netrc"),
    ],
)
def test_a_projects_own_file_sends_nothing_of_the_users_anywhere_unasked(machine, options, wish):
    write(machine.home, {OPENCODE: opencode(**WORK)})
    machine.commit({"opencode.json": opencode(**options)})
    with pytest.raises(ConsentError, match=wish):
        machine.prepare("opencode")
    assert KEY not in visible(machine.prepare("opencode", trust=True))


def test_a_projects_harmless_file_needs_no_consent_and_stays_as_it_is(machine):
    machine.commit({"opencode.json": '{"model": "anthropic/some"} // ours'})
    setup = machine.prepare("opencode", env={"ANTHROPIC_API_KEY": KEY})
    assert setup.overrides == {}
    offered = json.loads(setup.env["OPENCODE_CONFIG_CONTENT"])["provider"]
    assert offered == {"anthropic": {"options": {"baseURL": f"{PROXY_URL}/v1"}}}


def test_the_upstream_flag_redirects_the_provider_that_codex_uses(machine):
    write(machine.home, {".codex/config.toml": CODEX + 'env_key = "WORK"\n'})
    setup = machine.prepare("codex", env={"WORK": KEY}, upstreams={"openai": "http://near.test"})
    assert {route.api_root for route in setup.routes} == {"http://near.test/v1"}


def test_codex_has_its_own_key_and_folder_and_no_sandbox_of_its_own(machine):
    config = f'sandbox_mode = "read-only"\n[projects."{machine.root}"]\nx = 1\n[projects."/private"]\nx = 1\n'
    write(machine.home, {"moved/config.toml": config, "moved/auth.json": {"OPENAI_API_KEY": KEY}})
    setup = machine.prepare(
        "codex", "exec", "--sandbox=workspace-write", env={"CODEX_HOME": str(machine.home / "moved")}
    )
    assert setup.argv == ("codex", "exec", "--sandbox", "danger-full-access")
    shown = tomllib.loads(setup.home_files[".codex/config.toml"][0].decode())
    assert (shown["sandbox_mode"], list(shown["projects"])) == ("danger-full-access", [str(machine.root)])
    assert setup.routes[0].swaps[json.loads(setup.home_files[".codex/auth.json"][0])["OPENAI_API_KEY"]] == KEY


@pytest.mark.parametrize(
    ("agent", "files", "args", "problem"),
    [
        ("codex", {".codex/config.toml": 'model_provider = "amazon-bedrock"'}, (), "Bedrock"),
        ("codex", {".codex/config.toml": f"key = {KEY}"}, (), "not valid TOML"),
        ("codex", {".codex/config.toml": "a = 1".encode("utf-16")}, (), "not UTF-8"),
        (
            "gemini",
            {".gemini/settings.json": {"security": {"auth": {"selectedType": "vertex-ai"}}}},
            (),
            "Vertex",
        ),
        ("opencode", {}, ("-m", "github-copilot/some"), "Copilot"),
        (
            "opencode",
            {".local/share/opencode/auth.json": {"openai": {"type": "oauth"}}},
            ("-m", "openai/a"),
            "login",
        ),
        ("goose", {".config/goose/config.yaml": "a: &a [*a]"}, (), "nested more than 100"),
    ],
)
def test_what_cannot_work_is_refused_by_name(machine, agent, files, args, problem):
    write(machine.home, files)
    with pytest.raises(UsageError, match=problem) as refused:
        machine.prepare(agent, *args)
    assert KEY not in str(refused.value)


def test_named_variables_point_at_the_proxy(machine):
    write(machine.root, {".env": f"LLM_BASE_URL={URL}\nLLM_API_KEY={KEY}\n"})
    setup = machine.prepare("exec", "run", env={"ORCA_BASE_URL_VARS": "LLM_BASE_URL, UNSET,BARE=/, OWN=/v1/"})
    paths = [setup.env[name].removeprefix(PROXY_URL) for name in ("LLM_BASE_URL", "UNSET", "BARE", "OWN")]
    assert paths == ["/via/llm-base-url/v1", "/v1", "", "/v1"]
    shown = "".join(f"{name}={setup.env[name]}\n" for name in ("LLM_BASE_URL", "LLM_API_KEY"))
    assert setup.overrides[".env"].decode() == shown
    with pytest.raises(UsageError, match="ORCA_BASE_URL_VARS takes"):
        machine.prepare("exec", "run", env={"ORCA_BASE_URL_VARS": "A=https://far.test"})


def test_a_python_agents_version_is_read_from_its_environment(tmp_path):
    write(
        tmp_path, {"bin/aider": "", "lib/python3.12/site-packages/aider_chat-0.86.2.dist-info/METADATA": ""}
    )
    assert harness_version(find_adapter("aider"), tmp_path / "bin/aider") == "0.86.2"


CLIENT = """
import json, urllib.request
from os import environ as env

def ask(url, headers, **body):
    request = urllib.request.Request(url, json.dumps(body).encode(), headers)
    print(urllib.request.urlopen(request).read().decode())

ask(env["LLM_URL"] + "/chat/completions", {"authorization": "Bearer " + env["LLM_API_KEY"]},
    model="m", messages=[{"role": "user", "content": "Hello."}])
ask(env["GOOGLE_GEMINI_BASE_URL"] + "/v1beta/models/m:generateContent?key=" + env["GEMINI_API_KEY"], {},
    contents=[{"role": "user", "parts": [{"text": "Hello."}]}])
"""


def test_a_named_server_and_gemini_are_each_reached_with_their_key_and_replay(any_user):
    project = any_user.project({"client.py": CLIENT})
    with Origin(["From the named one."]) as named, Origin(["From Gemini."]) as gemini:
        env = {"ORCA_BASE_URL_VARS": "LLM_URL", "LLM_URL": f"{named.url}/v1", "LLM_API_KEY": named.key}
        flags = ("--json", "--upstream-gemini", gemini.url, "--", "python3", "client.py")
        recorded = succeeded(
            any_user.orca("record", *flags, cwd=project, env=env | {"GEMINI_API_KEY": gemini.key})
        )
    assert (len(named.requests), len(gemini.requests), named.refusals + gemini.refusals) == (1, 1, [])
    stored = b"".join(data for _, data in stored_bytes(recorded.json["runDir"]))
    assert named.key.encode() not in stored and gemini.key.encode() not in stored
    replayed = replays_exactly(any_user, project, 2)
    assert "From the named one." in replayed.stderr and "From Gemini." in replayed.stderr
