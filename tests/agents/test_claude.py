import dataclasses
import json
import uuid

import pytest

from orca_runner.agents import home
from orca_runner.agents.registry import find_adapter
from orca_runner.agents.route import PROXY_URL
from orca_runner.errors import UsageError
from tests.agents.machine import key, login, token, visible, write


def read(setup, name):
    return json.loads(setup.home_files[name][0])


def test_no_secret_of_any_settings_file_goes_in(machine):
    def settings(seed):
        return {"env": {"ANTHROPIC_API_KEY": key(seed), "GH_TOKEN": token(f"gh {seed}"), "RETRIES": 3}}

    server = {
        "args": ["--token", "short1", "--port", "80"],
        "headers": {"Authorization": f"Bearer {token('mcp')}"},
    }
    state = {
        "primaryApiKey": key("primary"),
        "oauthAccount": {"emailAddress": "private@example.invalid"},
        "mcpServers": {"s": server},
        "projects": {
            str(machine.root): {"mcpServers": {"s": server}},
            "/other": {"hasTrustDialogAccepted": True},
        },
    }
    write(machine.home, {".claude/settings.json": settings("user"), ".claude/.credentials.json": login()})
    write(
        machine.home,
        {".claude.json": state, ".claude/CLAUDE.md": f"Use {key('prose')} or {token('gh user')}"},
    )
    allow = {"permissions": {"allow": [f"Bash(curl -H 'X-Key: {token('rule')}':*)"]}}
    write(
        machine.root,
        {".claude/settings.local.json": settings("local") | allow, "flag.json": settings("flag")},
    )
    write(
        machine.root,
        {".claude/settings.json": settings("project"), ".mcp.json": {"mcpServers": {"s": server}}},
    )
    setup = machine.prepare("claude", "--settings", "flag.json", f"--mcp-config={json.dumps({'s': server})}")

    keys = ["user", "local", "project", "flag", "primary", "access"]
    assert sorted(setup.routes[0].swaps.values()) == sorted(map(key, keys))
    for seed in (*keys, "refresh", "gh user", "gh local", "gh flag", "mcp", "rule", "prose"):
        assert token(seed) not in visible(setup), seed
        assert any(token(seed) in secret for secret in setup.secrets), seed
    assert not any(text in visible(setup) for text in ("short1", "private@", "/other"))
    assert read(setup, ".claude/settings.json")["env"]["RETRIES"] == 3
    assert read(setup, ".claude.json")["mcpServers"]["s"]["args"] == [
        "--token",
        "orca-placeholder",
        "--port",
        "80",
    ]


def test_project_files_without_secrets_are_left_alone(machine):
    rules = [
        "Bash(gh auth:*)",
        "Bash(sort --key 2)",
        "Bash(npm run auth:setup)",
        "Read(./secrets/**)",
        "WebFetch(domain:example.test)",
    ]
    server = {"env": {"API_KEY": "${API_KEY}"}, "headers": {"Authorization": "Bearer ${TOKEN}"}}
    settings = {"permissions": {"deny": rules}, "env": {"MAX_THINKING_TOKENS": 9}, "model": "claude-opus-4-1"}
    machine.commit({".claude/settings.json": settings, ".mcp.json": {"mcpServers": {"s": server}}})
    setup = machine.prepare("claude", cwd="a[1]")
    assert setup.overrides == {}
    names = ("CLAUDE.local.md", ".claude/settings.local.json")
    assert set(setup.track) == {folder + name for folder in ("", "a[[]1]/") for name in names}


def test_base_url_follows_claudes_precedence_and_files_point_at_the_proxy(machine):
    env = {"ANTHROPIC_BASE_URL": "http://shell.test"}
    for folder, name in (
        (machine.home, "settings"),
        (machine.root, "settings"),
        (machine.root, "settings.local"),
    ):
        url = f"http://{folder.name}.{name}.test"
        write(
            folder,
            {f".claude/{name}.json": {"env": {"ANTHROPIC_BASE_URL": url, "HTTP_PROXY": "http://c.test"}}},
        )
        setup = machine.prepare("claude", env=env)
        assert (setup.routes[0].api_root, setup.routes[0].proxy) == (f"{url}/v1", "http://c.test")
        assert ".test" not in visible(setup)
    assert json.loads(setup.overrides[".claude/settings.json"]) == {"env": {"ANTHROPIC_BASE_URL": PROXY_URL}}
    only_user = machine.prepare("claude", "--setting-sources", "user")
    assert only_user.routes[0].api_root == "http://home.settings.test/v1"
    write(machine.root, {".claude/settings.local.json": {"env": {"ANTHROPIC_BASE_URL": ""}}})
    assert machine.prepare("claude", env=env).routes[0].api_root == "https://api.anthropic.com/v1"


def test_env_file_signs_in_only_when_nothing_else_does(machine):
    write(machine.root, {".env": f"ANTHROPIC_API_KEY={key('app')}\nANTHROPIC_BASE_URL=http://app.test\n"})
    setup = machine.prepare("claude")
    assert setup.routes[0].api_root == "http://app.test/v1"
    assert setup.routes[0].swaps == {setup.env["ANTHROPIC_API_KEY"]: key("app")}
    write(machine.home, {".claude/.credentials.json": login()})
    setup = machine.prepare("claude")
    assert setup.routes[0].api_root == "https://api.anthropic.com/v1"
    assert list(setup.routes[0].swaps.values()) == [key("access")]
    assert "ANTHROPIC_API_KEY" not in setup.env


def test_only_the_users_own_helper_runs(machine):
    write(machine.root, {".claude/settings.local.json": {"apiKeyHelper": f"touch {machine.root}/ran"}})
    write(machine.home, {".claude/settings.json": {"apiKeyHelper": "cat ~/key"}, "key": token("k") + "\n"})
    setup = machine.prepare("claude")
    assert list(setup.routes[0].swaps.values()) == [token("k")]
    assert not (machine.root / "ran").exists()
    assert json.loads(setup.overrides[".claude/settings.local.json"]) == {}
    (machine.home / "key").unlink()
    with pytest.raises(UsageError, match=r"apiKeyHelper .* exited with 1"):
        machine.prepare("claude")


def test_a_login_that_cannot_be_renewed_is_a_clear_message_unless_a_key_is_used(machine):
    spent = {"claudeAiOauth": login(expires=1000)["claudeAiOauth"] | {"refreshToken": None}}
    write(machine.home, {".claude/.credentials.json": spent})
    with pytest.raises(UsageError, match=r"login has expired.*claude auth login"):
        machine.prepare("claude")
    setup = machine.prepare("claude", env={"ANTHROPIC_API_KEY": key("a")})
    assert ".claude/.credentials.json" not in setup.home_files


@pytest.mark.parametrize("name", ["Bedrock", "Vertex", "Foundry"])
def test_cloud_providers_are_refused_by_name(machine, name):
    variable = f"CLAUDE_CODE_USE_{name.upper()}"
    with pytest.raises(UsageError, match=name):
        machine.prepare("claude", env={variable: "1"})
    write(machine.home, {".claude/settings.json": {"env": {variable: True}}})
    with pytest.raises(UsageError, match=rf"{name}.*settings\.json"):
        machine.prepare("claude")


def test_a_key_in_managed_settings_is_refused(machine, tmp_path):
    write(tmp_path, {"etc/managed-settings.json": {"env": {"ANTHROPIC_AUTH_TOKEN": token("m")}}})
    with pytest.raises(UsageError, match="sets ANTHROPIC_AUTH_TOKEN"):
        machine.prepare(dataclasses.replace(find_adapter("claude"), system_paths=(str(tmp_path / "etc"),)))


@pytest.mark.parametrize("text", ['{"env": {,}}', "[]", '{"env": ["A=1"]}', b"\xff\x00\xfe"])
def test_settings_that_cannot_be_read_are_named(machine, text):
    write(machine.root, {".claude/settings.local.json": text})
    with pytest.raises(UsageError, match=r"settings\.local\.json"):
        machine.prepare("claude")


def test_a_broken_file_that_git_tracks_does_not_stop_the_run(machine):
    machine.commit({".mcp.json": "{"})
    assert machine.prepare("claude").overrides == {}
    assert "not valid JSON" in machine.events["settings.unreadable"]["hint"]


@pytest.mark.parametrize(("custom", "inside"), [("home/work", "work/"), ("elsewhere", ".claude/")])
def test_config_dir_is_honoured(machine, tmp_path, custom, inside):
    write(machine.home, {".claude/CLAUDE.md": "default"})
    write(
        tmp_path / custom,
        {"CLAUDE.md": "custom", ".credentials.json": login(), ".claude.json": {"theme": "t"}},
    )
    setup = machine.prepare("claude", env={"CLAUDE_CONFIG_DIR": str(tmp_path / custom)})
    assert setup.home_files[f"{inside}CLAUDE.md"][0] == b"custom"
    assert list(setup.routes[0].swaps.values()) == [key("access")]
    moved = inside == "work/"
    assert setup.env.get("CLAUDE_CONFIG_DIR") == (str(tmp_path / custom) if moved else None)
    assert read(setup, "work/.claude.json" if moved else ".claude.json")["theme"] == "t"


def test_instructions_go_in_through_links_and_key_files_do_not(machine):
    hook = {
        "statusLine": {"command": "sh ~/.claude/status.sh"},
        "permissions": {"deny": ["~/.claude/history"]},
    }
    files = {"CLAUDE.md": "@notes/a.md @../outside.md @.mcp/token.json", "notes/a.md": "@~/.claude/b.md"}
    files |= {
        "b.md": "@CLAUDE.md",
        "settings.json": hook,
        "status.sh": "",
        "history": "",
        ".mcp/token.json": "",
    }
    write(machine.home / ".claude", files | {"projects/-other/memory/MEMORY.md": ""})
    write(machine.home, {"outside.md": "", ".ssh/id_ed25519": ""})
    skill = machine.home / "dotfiles/skills/s"
    write(
        skill,
        {"SKILL.md": "", "run.sh": "", ".env": "", "server.pem": "", "big": "x" * (home.MAX_FILE_BYTES + 1)},
    )
    (skill / "run.sh").chmod(0o700)
    for name, target in (("loop", ".."), ("dangling", "gone"), ("plain", machine.home / ".ssh/id_ed25519")):
        (skill / name).symlink_to(target)
    (machine.home / ".claude/skills").symlink_to(skill.parent)
    setup = machine.prepare("claude")
    assert {name.removeprefix(".claude/") for name in setup.home_files} == {
        *(".claude.json", "settings.json", "status.sh", "CLAUDE.md", "notes/a.md", "b.md"),
        *("skills/s/SKILL.md", "skills/s/run.sh", ".ripgreprc"),
    }
    assert setup.home_files[".claude/skills/s/run.sh"][1] == 0o755
    assert machine.events["home.skipped"]["first"].endswith("/big")


def test_a_linked_worktree_has_its_main_checkouts_trust(machine, tmp_path):
    write(machine.home, {".claude.json": {"projects": {str(machine.root): {"hasTrustDialogAccepted": True}}}})
    machine.commit({})
    machine.git("worktree", "add", tmp_path / "linked")
    machine.root = tmp_path / "linked"
    projects = read(machine.prepare("claude"), ".claude.json")["projects"]
    assert projects == {str(machine.root): {"hasTrustDialogAccepted": True}}


@pytest.mark.parametrize("args", [(), ("-p", "update"), ("--model", "m", "--", "-c")])
def test_session_is_pinned(machine, args):
    program, flag, session, *rest = machine.prepare("claude", *args).argv
    assert (program, flag, uuid.UUID(session).version, tuple(rest)) == ("claude", "--session-id", 4, args)


@pytest.mark.parametrize("args", [("mcp", "list"), ("--resume",), ("-pc", "x"), ("--session-id=1",)])
def test_session_is_not_pinned_against_the_users_arguments(machine, args):
    assert machine.prepare("claude", *args).argv == ("claude", *args)
