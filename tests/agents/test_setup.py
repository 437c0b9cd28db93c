import json

import pytest

from orca_runner.agents.libraries import NO_UPDATE_CHECKS
from orca_runner.agents.registry import find_adapter
from orca_runner.agents.route import PROXY_URL
from orca_runner.agents.setup import harness_version
from orca_runner.errors import UsageError
from orca_runner.trace.shapes import find_secrets
from tests.agents.machine import key, token, visible, write


def test_unknown_agent_lists_the_known_ones_and_the_command_form():
    with pytest.raises(UsageError, match=r"'claud'.*claude-code \(claude\), codex, .*-- CMD"):
        find_adapter("claud")


@pytest.mark.parametrize("agent", ["generic-openai", "exec", "any"])
def test_an_adapter_without_a_program_needs_a_command(machine, agent):
    with pytest.raises(UsageError, match="needs a command"):
        machine.prepare(agent)


def test_generic_sets_base_urls_and_exec_only_names_the_proxy(machine):
    generic = machine.prepare("generic-openai", "python", "a.py")
    assert generic.argv == ("python", "a.py")
    assert generic.env["ANTHROPIC_BASE_URL"] == generic.env["ORCA_PROXY_URL"] == PROXY_URL
    assert generic.env["OPENAI_BASE_URL"] == f"{PROXY_URL}/v1"
    own = {"OPENAI_BASE_URL": "http://gateway.test"}
    assert machine.prepare("exec", "run", env=own).env == {"ORCA_PROXY_URL": PROXY_URL, **NO_UPDATE_CHECKS}


@pytest.mark.parametrize("agent", ["generic-openai", "exec"])
def test_each_key_goes_to_its_own_providers_route_alone(machine, agent):
    setup = machine.prepare(agent, "run", env={"ANTHROPIC_API_KEY": key("a"), "OPENAI_API_KEY": key("o")})
    assert {route.provider: route.swaps for route in setup.routes} == {
        "anthropic": {setup.env["ANTHROPIC_API_KEY"]: key("a")},
        "openai": {setup.env["OPENAI_API_KEY"]: key("o")},
        "gemini": {},
    }
    assert setup.secrets == {key("a"), key("o")}
    assert token("a") not in visible(setup) + repr(setup)


def test_another_providers_key_has_no_route_even_when_asked_for(machine):
    setup = machine.prepare("claude", env={"OPENAI_API_KEY": key("o")}, pass_env=["OPENAI_API_KEY"])
    assert [(route.provider, route.swaps) for route in setup.routes] == [("anthropic", {})]
    assert token("o") not in visible(setup)


def test_environment_beats_the_nearest_env_file_and_each_placeholder_finds_its_key(machine):
    write(
        machine.root,
        {".env": f"OPENAI_API_KEY={key('root')}\n", "app/.env": f"OPENAI_API_KEY={key('app')}\n"},
    )
    for env, expected in (({}, "app"), ({"OPENAI_API_KEY": key("shell")}, "shell")):
        setup = machine.prepare("generic-openai", "run", cwd="app", env=env)
        swaps = setup.routes[1].swaps
        assert swaps[setup.env["OPENAI_API_KEY"]] == key(expected)
        for path, seed in ((".env", "root"), ("app/.env", "app")):
            assert swaps[setup.overrides[path].decode().strip().partition("=")[2]] == key(seed)
            assert setup.mask_env(path, (machine.root / path).read_bytes()) == setup.overrides[path]
    for shown in swaps:
        assert "orca-placeholder" in shown
        assert not list(find_secrets(shown))
        assert sum(shown in other for other in swaps) == 1


def test_a_key_that_refers_to_another_variable_is_resolved(machine):
    write(machine.root, {".env": f"WORK={token('w')}\nOPENAI_API_KEY=${{WORK}}\n"})
    setup = machine.prepare("generic-openai", "run")
    assert list(setup.routes[1].swaps.values()) == [token("w")]
    assert token("w") not in visible(setup)


def test_an_env_file_cannot_exhaust_memory_or_the_stack(machine):
    write(
        machine.root, {".env": "A=xx\n" + "A=${A}${A}\n" * 28 + "B=1 # " * 2000 + "\nOPENAI_API_KEY=$A${A}"}
    )
    (real,) = machine.route("openai").swaps.values()
    assert len(real) < 10_000


def test_custom_headers_move_out(machine):
    headers = f"X-Team: platform-tools\nProxy-Auth: Bearer {token('h')}\nX-Gate: abc123"
    setup = machine.prepare("claude", env={"ANTHROPIC_CUSTOM_HEADERS": headers})
    swaps = setup.routes[0].swaps
    assert list(swaps.values()) == [f"Bearer {token('h')}", "abc123"]
    shown = "X-Team: platform-tools\nProxy-Auth: {}\nX-Gate: {}".format(*swaps)
    assert setup.env["ANTHROPIC_CUSTOM_HEADERS"] == shown
    assert setup.secrets == {token("h")}


def test_a_key_stays_out_however_it_is_asked_for(machine):
    setup = machine.prepare(
        "generic-openai",
        "run",
        f"--key={key('a')}",
        env={"ANTHROPIC_API_KEY": key("a"), "ALIAS": key("a")},
        pass_env=["ANTHROPIC_API_KEY", "ALIAS", f"OPENAI_API_KEY={key('o')}"],
    )
    assert token("a") not in visible(setup)
    assert token("o") not in visible(setup)
    assert setup.routes[0].swaps[setup.env["ALIAS"]] == key("a")
    assert setup.routes[1].swaps[setup.env["OPENAI_API_KEY"]] == key("o")


def test_other_variables_pass_by_allowlist_or_by_request_and_secret_ones_are_private(machine):
    env = {
        "TZ": "UTC",
        "LC_TIME": "C",
        "ANTHROPIC_MODEL": "m",
        "EDITOR": "vi",
        "CI": "1",
        "NPM_TOKEN": token("n"),
    }
    setup = machine.prepare(
        "claude", env=env, pass_env=["CI", "MODE=a=b", "NPM_TOKEN", "DB_PASSWORD=x1", "GONE"]
    )
    assert {
        "TZ": "UTC",
        "LC_TIME": "C",
        "ANTHROPIC_MODEL": "m",
        "CI": "1",
        "MODE": "a=b",
    }.items() <= setup.env.items()
    assert not {"EDITOR", "NPM_TOKEN", "DB_PASSWORD", "PATH", "HOME", "GONE"} & set(setup.env)
    assert setup.private_env == {"NPM_TOKEN": token("n"), "DB_PASSWORD": "x1"}
    assert machine.events["env.unset"]["name"] == "GONE"


@pytest.mark.parametrize("entry", ["", "=x", "A B", "HOME=/x", "PATH"])
def test_a_variable_that_cannot_be_passed_is_refused(machine, entry):
    with pytest.raises(UsageError, match="--env"):
        machine.prepare("exec", "run", pass_env=[entry])


def test_host_secrets_are_known_but_ordinary_text_is_not(machine):
    env = {
        "DEPLOY_TOKEN": token("d"),
        "DATABASE_URL": f"postgres://app:{token('p')}@db/app",
        "GITHUB_SHA": token("a commit"),
        "PGPASSWORD": "postgres",
        "OLDPWD": "/srv/some/long/folder",
        "SSH_AUTH_SOCK": "/tmp/ssh-Xa81bQ/agent.4242",
        "GIT_CONFIG_KEY_0": "safe.directory",
        "OPENAI_API_KEY": "your-api-key-goes-here",
    }
    assert machine.prepare("exec", "run", env=env).secrets == {token("d"), token("p")}


def test_a_tracked_env_file_changes_only_where_it_routes(machine):
    machine.commit({".env": "APP_SECRET=dev\n"})
    assert machine.prepare("exec", "run").overrides == {}
    machine.commit({".env": f"APP_SECRET=dev\nOPENAI_API_KEY={key('t')}\n"})
    assert (
        machine.prepare("exec", "run").overrides[".env"].startswith(b"APP_SECRET=dev\nOPENAI_API_KEY=orca-")
    )
    assert "key.tracked" in machine.events


def test_a_link_that_came_with_the_project_brings_no_host_file_in(machine):
    write(machine.home, {"private.env": f"NOTE=mine\nOPENAI_API_KEY={key('x')}\n"})
    (machine.root / ".env").symlink_to(machine.home / "private.env")
    machine.commit({})
    assert machine.prepare("exec", "run").overrides == {}


def test_only_name_and_email_of_the_git_configuration_go_in(machine):
    included = '[user]\nname = "A \\"B\\" C"\nemail = a@example.invalid\nsigningkey = 1\n'
    write(
        machine.home,
        {".gitconfig": "[include]\npath = more\n[credential]\nhelper = store\n", "more": included},
    )
    assert machine.prepare("exec", "run").home_files == {
        ".gitconfig": (b'[user]\n\tname = "A \\"B\\" C"\n\temail = "a@example.invalid"\n', 0o644)
    }


def test_version_is_read_from_an_npm_or_a_native_install(tmp_path):
    claude = find_adapter("claude")
    package = json.dumps({"name": claude.package, "version": "2.1.7"})
    write(
        tmp_path, {"npm/package.json": package, "npm/bin/claude": "", "versions/2.0.9": "", "x/y/claude": ""}
    )
    (tmp_path / "link").symlink_to("versions/2.0.9")
    versions = [harness_version(claude, tmp_path / path) for path in ("npm/bin/claude", "link", "x/y/claude")]
    assert versions == ["2.1.7", "2.0.9", None]
