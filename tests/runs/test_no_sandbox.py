"""Recording and replaying on the host itself."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys

import pytest

from tests.support import lab, scenarios
from tests.support.agents import AGENTS
from tests.support.origin import MODEL, Origin, call
from tests.support.runs import (
    AGENT,
    AGENT_FILES,
    eventually,
    fingerprint,
    leftovers,
    processes_mentioning,
    provider_env,
    record,
    replays_exactly,
    sh,
    stored_bytes,
    succeeded,
    tool_results,
)
from tests.support.web import Internet

HOST = "--no-sandbox"
# No runtime can be had with these.
BARE = {"ORCA_RUNTIME": "docker", "DOCKER_HOST": "unix:///nonexistent"}
SECRET = "Zq8x7Lw2Rb9Kd4Vn6Tc1Hy3Js5"


def replays_on_host(user, project, requests, *flags, **options):
    result = user.orca("replay", HOST, "--json", "--strict", *flags, cwd=project, **options)
    assert result.returncode == 0, result
    report = result.json
    assert (report["matchedExact"], report["exchanges"], report["divergences"]) == (requests, requests, 0), (
        result
    )
    assert report["treesMatched"] == report["treesTotal"] > 0, result
    assert (report["runtime"], report["egress"]) == ("host", "unenforced")
    assert "egress is not enforced" in result.stderr


def test_a_recording_works_in_the_checkout_and_its_replays_do_not(any_user):
    user = any_user
    hidden = {
        ".env": f"DB_PASSWORD={SECRET}\n",
        "id_rsa": SECRET,
        "node_modules/dep/index.js": "dependency\n",
    }
    project = user.project(AGENT_FILES | {".gitignore": "node_modules/\n", "notes": "one\n"})
    user.write(project, hidden)
    user.write(user.home, {".toolrc": "settings\n"})
    script = [
        call("write", path=f"{project}/made", text="by its whole path\n"),
        sh(f"echo two >> ~/{project.name}/notes; pwd; cat ~/.toolrc node_modules/dep/*; git log --format=%s"),
        sh("git status --short notes made node_modules; echo $ANTHROPIC_API_KEY"),
        "Done.",
    ]
    recorded, origin = record(user, project, script, HOST, env=BARE)
    assert tool_results(origin)[1] == f"{project}\nsettings\ndependency\nStart\nexit 0"
    assert "orca-placeholder" in tool_results(origin)[2]
    assert [recorded.json[key] for key in ("runtime", "changedFiles", "pending")] == ["host", 2, False]
    assert "egress is not enforced" in recorded.stderr
    assert (project / "notes").read_text() == "one\ntwo\n"
    assert [where for where, data in stored_bytes(recorded.json["runDir"]) if SECRET.encode() in data] == []

    (project / "made").unlink()
    before = fingerprint(project)
    replays_on_host(user, project, 4, "--worktree", env=BARE)
    refused = user.orca("replay", HOST, "--in-place", cwd=project)
    assert (refused.returncode, "not as the recording found it: notes" in refused.stderr) == (1, True), (
        refused
    )
    assert fingerprint(project) == before

    user.git("checkout", "notes", cwd=project)
    replays_on_host(user, project, 4, "--in-place")
    assert (project / "made").exists() and (project / ".env").read_text() == hidden[".env"]
    assert leftovers(user, recorded.json["runId"]) == []


def test_bundles_and_our_own_folders_in_the_checkout_are_in_no_snapshot(any_user):
    project = any_user.project(AGENT_FILES)
    env = {"XDG_CONFIG_HOME": project / "settings"}
    record(any_user, project, ["Done."], env=env)
    succeeded(any_user.orca("export", "-o", "fix.orca", cwd=project, env=env))
    recorded, _ = record(any_user, project, [sh("touch made"), "Done."], HOST, env=env)
    assert recorded.json["changedFiles"] == 1
    replays_exactly(any_user, project, 2, env=env)


def test_a_sandboxs_recording_is_compared_on_the_host(any_user):
    project = any_user.project(AGENT_FILES)
    record(any_user, project, [call("write", path=f"{project}/a", text="a"), "Done."])
    before = fingerprint(project)
    with Origin({"other": [sh(f"pwd; touch {project}/b"), "Done."]}) as origin:
        flags = ("--models", "other", "--verify", "test -f b", "--json")
        compared = any_user.orca("compare", HOST, *flags, cwd=project, env=provider_env(origin) | BARE)
    assert [(row["model"], row["verdict"]) for row in compared.json] == [(MODEL, "fail"), ("other", "pass")]
    assert tool_results(origin) == [f"{project}\nexit 0"]
    assert fingerprint(project) == before


@pytest.mark.parametrize("victim", ["nobody", lab.wide("orca"), lab.wide("sidecar")])
def test_nothing_of_the_agent_outlives_the_run_and_nothing_else_is_ended(any_user, victim):
    project, mark = any_user.project({}), f"mark-{os.urandom(4).hex()}"
    bystander = any_user.popen(["sleep", "600"])
    script = f"(setsid sh -c 'sleep 600; : {mark}' &); echo ready; read _; exit 7"
    command = [lab.VENV_BIN / "orca", "record", HOST, "exec", "--", "sh", "-c", script]
    orca = any_user.popen(command, project, stdin=subprocess.PIPE)
    assert orca.stdout.readline() == "ready\n"
    eventually(lambda: list(project.glob(".orca/runs/*/manifest.json")), "the run to start")
    if victim == "nobody":
        orca.communicate("\n", 60)
        assert orca.returncode == 7
    elif victim == "orca":
        orca.kill()
    else:
        ours = processes_mentioning(str(any_user.home))
        os.kill(next(pid for pid, argv in ours.items() if "orca_runner.sidecar" in argv), signal.SIGKILL)
    eventually(lambda: not processes_mentioning(mark), "the orphan to go")
    assert bystander.poll() is None


def test_another_user_of_the_machine_cannot_use_the_proxy(any_user):
    lab.need(os.getuid() == 0, "root, to be two users")
    ask = "import sys, urllib.request as u; print(u.urlopen(sys.argv[1] + '/v1/models').status)"
    asks = f'{sys.executable} -c "{ask}" $ORCA_PROXY_URL'
    script = f"{asks}; setpriv --reuid {lab.unused_uid()} {asks}"
    with Origin([]) as origin:
        env = {"OPENAI_BASE_URL": origin.url.replace("//", f"//{origin.key}@") + "/v1"}
        done = any_user.orca(
            "record", HOST, "exec", "--", "sh", "-c", script, cwd=any_user.project({}), env=env
        )
    assert len(origin.requests) == 1, done
    assert re.search("RemoteDisconnected|ConnectionResetError|reset by peer", done.stderr), done


FETCHER = """
const body = JSON.stringify({ model: "scripted-model", messages: [{ role: "user", content: "Hello" }] });
const init = { method: "POST", body, headers: { authorization: `Bearer ${process.env.OPENAI_API_KEY}` } };
const url = "https://api.openai.com/v1/chat/completions";
for (const call of [() => fetch(url, init), () => fetch(new Request(url, init))]) {
  console.log((await (await call()).json()).choices[0].message.content);
}
"""


@pytest.mark.parametrize("program", ["node", lab.wide("bun")])
def test_the_fetch_hook_catches_a_hard_coded_origin(any_user, program):
    # opencode's program holds a whole Bun.
    name, flags = ("opencode", ("--env", "BUN_BE_BUN=1")) if program == "bun" else ("node", ())
    lab.need(found := shutil.which(name, path=any_user.env["PATH"]), f"{name}, which sandbox/test installs")
    project = any_user.project({"agent.mjs": FETCHER})
    command = ("node", "--", os.path.realpath(found), "agent.mjs")
    recorded, _ = record(any_user, project, ["A scripted reply."], HOST, *flags, command=command)
    assert (recorded.json["modelExchanges"], recorded.stderr.count("A scripted reply.")) == (2, 2), recorded
    replays_on_host(any_user, project, 2)
    replays_exactly(any_user, project, 2)


def test_tls_is_decrypted_only_on_request_and_only_for_model_hosts(any_user):
    lab.need(os.getuid() == 0 and shutil.which("curl"), "root, for port 443, and curl")
    project = any_user.project({})
    body = json.dumps({"model": MODEL, "messages": [{"role": "user", "content": "Hello"}]})
    with Internet(any_user) as internet:
        internet.serve({"docs.test": lambda _: b"A page\n"})
        page = f"curl -sS --cacert {internet.folder}/site.pem https://docs.test/"
        key = '"authorization: Bearer $OPENAI_API_KEY"'
        model = f"curl -sS https://api.openai.com/v1/chat/completions -H {key} -d '{body}'"
        command = ("exec", "--", "sh", "-c", f"{page}; {model}")
        flags = (HOST, "--tls-intercept")
        recorded, _ = record(any_user, project, ["Scripted."], *flags, command=command, env=internet.env)
    assert "A page" in recorded.stderr and recorded.json["modelExchanges"] == 1, recorded
    assert [where for where, data in stored_bytes(recorded.json["runDir"]) if b"A page" in data] == []

    shown = any_user.orca(
        "record", HOST, "exec", "--", "env", cwd=project, env={"http_proxy": "http://users:1"}
    )
    variables = dict(line.split("=", 1) for line in shown.stdout.splitlines())
    assert variables["http_proxy"] == "http://users:1"
    assert not {"HTTPS_PROXY", "https_proxy", "SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS"} & set(variables)


def test_claude_code_on_the_host_replays_in_a_sandbox_and_in_a_copy(any_user, claude):
    project = any_user.project({"notes": "one\n"})
    user_files = {".claude/CLAUDE.md": "Marker of the user's own notes.\n", ".claude/settings.json": "{}"}
    any_user.write(any_user.home, user_files)
    notes = str(project / "notes")
    script = [
        call("Read", file_path=notes),
        call("Edit", file_path=notes, old_string="one", new_string="two"),
        "Done.",
    ]
    command = ("claude", "--", "-p", "Edit the notes.", "--permission-mode", "acceptEdits")
    before = fingerprint(any_user.home / ".claude")
    recorded, origin = record(any_user, project, script, HOST, command=command)
    assert recorded.json["refused"] == {}
    assert b"Marker of the user's own notes." in origin.requests[-1].body
    assert (project / "notes").read_text() == "two\n" and fingerprint(any_user.home / ".claude") == before
    any_user.write(project, {"notes": "one, and the user's own edit\n"})
    replays_exactly(any_user, project, 3)
    replays_on_host(any_user, project, 3)
    assert (project / "notes").read_text() == "one, and the user's own edit\n"


@pytest.mark.parametrize(
    "agent, own",
    [("codex", ["-s", "read-only"]), ("claude", ["--settings", '{"sandbox": {"enabled": true}}'])],
)
def test_an_agents_own_sandbox_stays_on(any_user, agent, own):
    any_user.write(any_user.home, {f"bin/{agent}": '#!/bin/sh\necho "$@"; cat ~/.codex/config.toml; true\n'})
    (any_user.home / "bin" / agent).chmod(0o755)
    env = {"PATH": f"{any_user.home}/bin:{any_user.env['PATH']}"}
    shown = succeeded(
        any_user.orca("record", HOST, agent, "--", *own, cwd=any_user.project({}), env=env)
    ).stdout
    assert own[1] in shown and "danger" not in shown


def test_only_the_flag_turns_the_sandbox_off(any_user):
    project = any_user.project({})
    for flags, env, problem in (
        ((), {"ORCA_RUNTIME": "host"}, "unknown runtime"),
        ((HOST, "--allow", "pypi"), {}, "--allow is for a sandbox"),
    ):
        result = any_user.orca("record", *flags, "--", *AGENT, cwd=project, env=env)
        assert (result.returncode, problem in result.stderr) == (1, True), result
    assert not (project / ".orca/runs").exists()


@pytest.mark.wide
@pytest.mark.parametrize("name", ["codex", "gemini", "opencode"])
def test_each_agent_fixes_a_bug_on_the_host_and_replays_in_a_copy(any_user, name):
    lab.need((lab.AGENTS_BIN / name).exists(), "the pinned agents, which sandbox/test installs")
    any_user.write(any_user.home, {".codex/config.toml": 'sandbox_mode = "danger-full-access"\n'})
    project, recorded, _ = scenarios.record_scenario(any_user, AGENTS[name], scenarios.fix, HOST)
    assert recorded.json["changedFiles"] and any_user.git("diff", cwd=project)
    any_user.git("checkout", ".", cwd=project)
    before = fingerprint(project)
    replays_on_host(any_user, project, recorded.json["modelExchanges"])
    assert fingerprint(project) == before
