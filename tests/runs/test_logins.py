"""Subscription logins of the real Claude Code and Codex, against stand-ins for their vendors."""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from orca_runner.agents.logins import renewed
from orca_runner.agents.tokens import read_token
from orca_runner.errors import OrcaError
from tests.support import lab
from tests.support.agents import Claude, Codex
from tests.support.logins import ACCOUNT, Vendor
from tests.support.origin import Step
from tests.support.runs import replays_exactly, stored_bytes, succeeded

AGENTS = {"claude": Claude(), "codex": Codex()}
LOOK = "cat ~/.claude/.credentials.json ~/.codex/auth.json 2>/dev/null; touch looked"


@pytest.fixture(params=list(AGENTS))
def agent(request, private_network):
    lab.need((lab.AGENTS_BIN / request.param).exists(), "the pinned agents, which sandbox/test installs")
    return AGENTS[request.param]


def recorded(user, project, agent, vendor, *flags):
    command = ("record", "--json", *flags, agent.name, "--", *agent.args("Look around."))
    return user.orca(*command, cwd=project, env=vendor.env)


def is_signed_in(user, project, agent, vendor):
    """The user's own agent works as it is, and can then renew its login itself."""
    for _ in range(2):
        done = succeeded(user.run([agent.name, *agent.args("Hello.")[:2]], project, vendor.env))
        assert "Done." in done.stdout
        vendor.expire()
        # Claude Code renews by the time in its file, and not at a refusal.
        vendor.file.write_text(re.sub(r'("expiresAt": ?)\d+', r"\g<1>1000", vendor.file.read_text()))
    return True


@lab.users("bubblewrap-root", wide=["docker-plain"])
def test_a_token_that_expires_in_mid_run_leaves_the_run_and_the_user_signed_in(user, agent):
    project = user.project({})

    def first(request):
        return vendor.expire(Step(calls=(agent.shell(LOOK),))) if b"Look around." in request.body else "Done."

    with Vendor(user, agent.name, [first, "Done."]) as vendor:
        result = succeeded(recorded(user, project, agent, vendor))
        assert (result.json["modelExchanges"], vendor.refusals) == (2, [])
        assert (vendor.turned_away, len(vendor.refreshes)) == (1, 1)
        assert "login.renewed" in result.stderr and "warn " not in result.stderr
        seen = vendor.requests[-1].body
        assert b"orca-placeholder.access.token" in seen
        kept = [seen, *(data for _, data in stored_bytes(result.json["runDir"]))]
        assert not any(secret.encode() in data for data in kept for secret in (*vendor.issued, ACCOUNT))

        assert vendor.file.stat().st_mode & 0o777 == 0o600
        assert is_signed_in(user, project, agent, vendor)
        ours, theirs = vendor.refreshes
        assert all(ours[name] == theirs[name] for name in ("client_id", "grant_type", "json"))
    replays_exactly(user, project, 2)


@pytest.mark.wide
def test_a_login_that_ended_before_a_record_or_a_fork_is_renewed_first(any_user, agent):
    project = any_user.project({})
    with Vendor(any_user, agent.name, ["Done."], lifetime_s=-60) as vendor:
        vendor.expire()
        succeeded(recorded(any_user, project, agent, vendor))
        assert (vendor.turned_away, len(vendor.refreshes)) == (0, 1)
        model = vendor.requests[-1].json["model"]
        for number, flags in enumerate([(), ("--model", model)], 2):
            vendor.expire()
            fork = succeeded(any_user.orca("fork", "--json", *flags, cwd=project, env=vendor.env))
            assert (fork.json["liveCalls"], len(vendor.refreshes)) == (1, number), fork


@pytest.mark.wide
def test_a_revoked_login_is_named_and_its_file_is_left(any_user):
    project = any_user.project({})
    with Vendor(any_user, "codex", ["Done."]) as vendor:
        vendor.access = vendor.refresh = "revoked"
        before = vendor.file.read_bytes()
        result = recorded(any_user, project, AGENTS["codex"], vendor)
    assert result.returncode != 0 and "sign in again with `codex login`" in result.stderr, result
    assert vendor.file.read_bytes() == before


@pytest.mark.parametrize("name", list(AGENTS))
def test_runs_side_by_side_spend_the_refresh_token_once(any_user, name):
    with Vendor(any_user, name, []) as vendor:
        before = json.loads(vendor.file.read_text())
        login = read_token(name, before).login(name, vendor.file)
        login = replace(
            login, proxy=vendor.env["HTTPS_PROXY"], ca_pem=vendor.env["SSL_CERT_FILE"].read_text()
        )
        with ThreadPoolExecutor(4) as runs:
            tokens = set(runs.map(lambda _: renewed(login, login.token).access, range(4)))
        assert (tokens, len(vendor.refreshes)) == ({vendor.access}, 1)
        after = json.loads(vendor.file.read_text())
        assert after.keys() == before.keys() and after.get("mcpOAuth") == before.get("mcpOAuth")

        vendor.refresh = "revoked"
        with pytest.raises(OrcaError, match="sign in again"):
            renewed(login, vendor.access)
        assert json.loads(vendor.file.read_text()) == after
    assert not [path for path in any_user.home.glob("**/*.lock") if path.is_dir()]
