"""The egress policy, seen from inside the sandbox and from the servers outside it."""

import json
import shutil

import pytest

from orca_runner.scripted.server import Response
from tests.support.forks import before_request, events, live
from tests.support.lab import wide
from tests.support.origin import Origin
from tests.support.runs import (
    AGENT_FILES,
    inside,
    provider_env,
    record,
    replays_exactly,
    sh,
    stored_bytes,
    succeeded,
    tool_results,
)
from tests.support.web import widely

TALK = {
    "talk.py": """
import socket, sys
with socket.create_connection((sys.argv[1], int(sys.argv[2]))) as line, line.makefile("rw") as text:
    greeting = text.readline().strip()
    print("again", file=text, flush=True)
    print(greeting, text.readline().strip())
"""
}


def notes(user, project, rule):
    return [each["attrs"] for each in events(user, project, "last", "note") if each["attrs"]["rule"] == rule]


@widely
def test_a_denied_name_causes_no_lookup_and_no_connection(user, internet):
    internet.serve(dict.fromkeys(["open.test", "shut.test", "quiet.test"], lambda _: b"reached"))
    port = internet.greeter()
    script = f"""
        curl -sS https://shut.test/; curl -sS http://shut.test/
        curl -sS --noproxy '*' https://shut.test/; curl -sS --noproxy '*' http://shut.test/
        curl -sS https://open.test:{port}/; curl -sS --noproxy '*' http://quiet.test:{port}/
        curl -sS --noproxy '*' https://open.test/ --connect-to ::shut.test: -H 'Host: shut.test'
    """
    project = user.project({})
    result = inside(
        user, project, script, "--json", "--allow", "open.test", *internet.flags, env=internet.env
    )
    assert (internet.lookups, internet.connections, internet.asked()) == ({"open.test"}, 1, ["open.test/"]), (
        result
    )
    refused = {"shut.test:443": 2, "shut.test:80": 2, f"open.test:{port}": 1, "quiet.test": 1}
    assert result.json["refused"] == refused, result
    assert f"--allow shut.test --allow open.test:{port} --allow quiet.test:PORT" in result.stderr
    assert {note["target"] for note in notes(user, project, "refused")} == set(refused)


@widely
def test_a_redirect_is_not_followed_and_a_key_stays_with_its_origin(user, internet):
    moved = Response(b"", 307, {"location": "https://elsewhere.test/"})
    sites = {
        "open.test": lambda _: moved,
        "api.x.ai": lambda _: moved,
        "elsewhere.test": lambda _: b"reached",
    }
    internet.serve(sites)
    keys = {"XAI_API_KEY": "made-up-key-of-xai", "OPENAI_API_KEY": "made-up-key-of-openai"}
    both = '-H "a: $XAI_API_KEY" -H "b: $OPENAI_API_KEY"'
    script = (
        f"curl -sSL {both} https://open.test/; curl -sSL {both} -d {{}} https://api.x.ai/v1/chat/completions"
    )
    flags = ("--json", "--allow", "open.test", *internet.flags)
    result = inside(user, user.project({}), script, *flags, env=internet.env | keys)
    assert result.json["refused"] == {"elsewhere.test:443": 1}, result
    assert internet.lookups == {"open.test", "api.x.ai"}
    real = [[request.headers[name] in keys.values() for name in "ab"] for request in internet.requests]
    assert real == [[False, False], [True, False]]


@widely
def test_an_allowed_name_does_not_lead_to_a_private_address(user, internet):
    internet.serve(dict.fromkeys(["open.test", "api.x.ai", "raw.test"], lambda _: b"reached"))
    script = f"""
        curl -sS https://open.test/; curl -sS -d {{}} https://api.x.ai/v1/chat/completions
        curl -sS https://raw.test/; curl -sS http://{internet.address}/
    """
    flags = ("--json", "--egress", "open", "--allow", "open.test", "--tunnel", "raw.test")
    result = inside(user, user.project({}), script, *flags, env=internet.env)
    assert internet.connections == 0
    targets = {"open.test:443", "api.x.ai:443", "raw.test:443", f"{internet.address}:80"}
    assert set(result.json["refused"]) == targets, result
    assert f'through: --allow {internet.address}"' in result.stderr


def test_an_origin_with_an_unknown_authority_is_not_trusted(any_user, internet):
    internet.serve({"open.test": lambda _: b"reached"})
    flags = ("--allow", "open.test", *internet.flags)
    env = internet.env | {"ORCA_TLS_UPSTREAM_CA": None}
    result = inside(any_user, any_user.project({}), "curl -sS https://open.test/", *flags, env=env)
    assert "its certificate is not trusted" in result.stdout and "ORCA_TLS_UPSTREAM_CA" in result.stderr, (
        result
    )
    assert internet.requests == []


@widely
def test_tunnels_are_logged_and_a_replay_refuses_them(user, internet):
    internet.serve(dict.fromkeys(["pinned.test", "picky.test", "picky-node.test"], lambda _: b"reached\n"))
    internet.name("db.test")
    port = internet.greeter()
    project = user.project(TALK | {"site.pem": internet.folder / "site.pem"})
    script = f"""
        curl -sS --cacert site.pem https://pinned.test/ https://picky.test/; python3 talk.py db.test {port}
        export NODE_EXTRA_CA_CERTS= SSL_CERT_FILE=site.pem  # Debian's node reads the second.
        node -e 'fetch("https://picky-node.test/").catch(() => {{}})'
    """
    flags = ("--tunnel", "pinned.test", "--allow", f"picky.test,picky-node.test,db.test:{port}")
    flags += (*internet.flags, "--allow", f"{internet.address}:{port}")
    result = succeeded(inside(user, project, script, *flags, env=internet.env))
    assert result.stdout == "reached\nhello again\n", result
    assert "--tunnel picky.test" in result.stderr and "--tunnel picky-node.test" in result.stderr
    pinned, database = (event["attrs"] for event in events(user, project, "last", "net.response"))
    assert (pinned["host"], pinned["intercepted"], pinned["bytes_to_client"] > 500) == (
        "pinned.test",
        False,
        True,
    )
    assert (database["port"], database["bytes_to_origin"], database["bytes_to_client"]) == (port, 6, 12)

    before = internet.connections
    replayed = user.orca("replay", "--strict", "--json", cwd=project)
    assert (replayed.returncode, internet.connections) == (1, before), replayed
    refused = [each["detail"].split()[1] for each in replayed.json["details"] if "tunnel" in each["detail"]]
    assert refused == ["pinned.test:443:", f"db.test:{port}:"]


@pytest.mark.wide
def test_without_decryption_https_is_tunnelled_and_no_authority_is_made(any_user, internet):
    internet.serve({"open.test": lambda _: b"reached\n"})
    project = any_user.project({"site.pem": internet.folder / "site.pem"})
    script = (
        "curl -sS --noproxy '*' --cacert site.pem https://open.test/; ls /opt/orca/tls; echo $SSL_CERT_FILE"
    )
    flags = ("--no-tls-intercept", "--allow", "open.test", *internet.flags)
    assert inside(any_user, project, script, *flags, env=internet.env).stdout == "reached\n\n"
    assert events(any_user, project, "last", "net.request")[0]["attrs"]["reason"] == "decryption is off"


def test_a_service_on_the_hosts_loopback_is_reached_where_it_is_named(any_user):
    project = any_user.project({})
    with Origin([]) as service, Origin([]) as other:
        port = service.url.rpartition(":")[2]
        script = f"curl -s localhost:{port}/here >answer; curl -s {other.url}/there"
        inside(any_user, project, script, "--allow", f"localhost:{port}")
    assert ([request.path for request in service.requests], other.requests) == (["/here"], [])
    replayed = any_user.orca("replay", "--json", cwd=project).json
    assert (replayed["httpServed"], replayed["divergences"]) == (1, 0)


def test_a_replay_serves_in_order_reports_what_differs_and_stores_no_token(any_user, internet):
    counts = iter(range(1, 9))
    secrets = [f"crumb-of-{kind}-here" for kind in ("cookie", "query", "header", "link", "variable")]
    link = {"location": f"/file?signature={secrets[3]}", "set-cookie": f"id={secrets[0]}"}
    replies = {"/link": Response(b"", 302, link), "/file": b"\xff" + secrets[4].encode()}
    internet.serve({"open.test": lambda request: replies.get(request.route) or b"%d " % next(counts)})
    project = any_user.project({})
    script = f"""
        U=https://open.test; curl -sS $U/count $U/count; curl -sSI $U/head | grep -i length | tr -d '\\r\\n'
        curl -sS -d "$(cat /proc/sys/kernel/random/uuid)" $U/post
        curl -sSL -o /dev/null -w ' %{{http_code}} ' -H "authorization: $(echo {secrets[2][::-1]} | rev)" \
            "$U/link?t=$(echo {secrets[1][::-1]} | rev)"
        [ -z "$EXTRA" ] || curl -sS $U/count $U/new
    """
    flags = ("--json", "--allow", "open.test", *internet.flags)
    recorded = succeeded(
        inside(any_user, project, script, *flags, env=internet.env | {"MY_TOKEN": secrets[4]})
    )
    seen = "1 2 content-length: 24  200 "
    assert seen in recorded.stderr, recorded
    for where, data in stored_bytes(recorded.json["runDir"]):
        assert b"crumb" not in data, where

    internet.close()
    replayed = any_user.orca("replay", "--json", "--env", "EXTRA=1", cwd=project)
    assert f"{seen}2 orca: GET https://open.test/new is not in the recording" in replayed.stderr, replayed
    found = [(each["level"], each["detail"].split()[1]) for each in replayed.json["details"]]
    assert found == [("minor", "https://open.test/post"), ("major", "https://open.test/new")]


@widely
@pytest.mark.parametrize("allowed", [False, wide(True)])
def test_hosted_tools_are_left_out_unless_allowed(user, allowed):
    body = {"model": "m", "input": "Look it up.", "tools": [{"type": "web_search"}]}
    script = 'curl -sS $ORCA_PROXY_URL/v1/responses -H "authorization: Bearer $OPENAI_API_KEY" -d @body'
    project = user.project({"body": json.dumps(body)})
    with Origin(["Found."]) as origin:
        flags = ("--json", *(("--allow", "hosted-tools") if allowed else ()))
        result = inside(user, project, script, *flags, env=provider_env(origin))
    assert ("tools" in origin.requests[0].json) == allowed
    assert result.json["refused"] == ({} if allowed else {"web_search": 1})
    if not allowed:
        assert "--allow hosted-tools" in result.stderr
        replays_exactly(user, project, 1)


def test_a_projects_file_needs_consent_and_a_bad_pattern_starts_nothing(any_user, internet):
    internet.serve({"open.test": lambda _: b"reached"})
    project = any_user.project({"orca.toml": f'allow = ["open.test", "{internet.address}"]\n'})
    script = "curl -sS https://open.test/"
    asked = inside(any_user, project, script, env=internet.env)
    assert asked.returncode == 1 and "let the agent reach open.test" in asked.stderr
    bad = inside(any_user, project, script, "--trust", "--allow", "*.com", env=internet.env)
    assert bad.returncode == 1 and "--allow cannot take '*.com'" in bad.stderr
    assert not (project / ".orca").exists()
    assert inside(any_user, project, script, "--trust", env=internet.env).stdout == "reached"


def test_a_strangers_run_brings_no_grant_to_its_fork(any_user, internet):
    internet.serve({"theirs.test": lambda _: b"reached "})
    project = any_user.project(AGENT_FILES)
    prefix = [sh("curl -sS https://theirs.test/early")]
    record(any_user, project, [*prefix, "Done."], "--allow", "theirs.test", *internet.flags, env=internet.env)
    # With another key, the run is someone else's.
    shutil.rmtree(any_user.home / ".config/orca")
    script = [*prefix, sh("curl -s http://theirs.test/late"), "Other."]
    flags = ("--from", before_request(any_user, project, "last", 2), "--model", "anthropic/other")
    result, origin = live(any_user, project, {"other": script}, "fork", *flags, env=internet.env)
    early, late = tool_results(origin)
    assert (early, late.split(":")[0]) == ("reached exit 0", "orca refused theirs.test"), result
    assert internet.asked() == ["theirs.test/early"]
    assert "the recording also had: --allow theirs.test" in result.stderr
