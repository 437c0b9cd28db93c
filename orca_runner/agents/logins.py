"""Renews a subscription's token as its agent would: under the agent's lock, and into the agent's own file.

A refresh token works once, so the new one is on disk before anything else is done with it.
"""

import fcntl
import json
import os
import time
import urllib.request
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime
from http.client import HTTPException
from pathlib import Path
from typing import Any

from orca_runner.agents.documents import Document, dump_json, load_json, table
from orca_runner.agents.route import EARLY_S, Login
from orca_runner.agents.tokens import CLAUDE, Token, read_token
from orca_runner.errors import OrcaError, UsageError
from orca_runner.files import write_atomic
from orca_runner.tls import trusting

# Each agent's public OAuth client.
_CLAUDE_CLIENT = "9d1c250a-e61b-44d9-88ed-5944d1962f5e"
_CODEX_CLIENT = "app_EMoamEEZ73f0CkXaXp7hrann"
TIMEOUT_S = 30
# A lock that is older than this was left by a process that died.
_STALE_LOCK_S = 45


def renewed(login: Login, spent: str) -> Token:
    """A token other than `spent`: the file's if another process has renewed it, else a new one.

    Raises `OrcaError`, and leaves the file as it was.
    """
    path = Path(login.file)
    try:
        with _locked(login, path):
            token = read_token(login.agent, load_json(path)[0])
            if token and token.access != spent and token.expires_s > time.time() + EARLY_S:
                return token
            if not (token and token.refresh):
                raise UsageError("it has no refresh token", _sign_in(login))
            # Better to find this out while the old refresh token still works.
            if not os.access(path.resolve().parent, os.W_OK):
                raise UsageError(f"{path} cannot be written", f"run `{login.agent}` once outside orca")
            answer = _ask(login, token)
            stored = _updated(login, load_json(path)[0], answer)
            write_atomic(path.resolve(), dump_json(stored), sync=True)
    except OSError as error:
        raise OrcaError(
            f"{path}: {error.strerror}", "check its permissions and the free disk space"
        ) from None
    token = read_token(login.agent, stored)
    assert token
    return token


def _ask(login: Login, token: Token) -> Document:
    asked = {"grant_type": "refresh_token", "refresh_token": token.refresh}
    asked["client_id"] = token.client or (_CLAUDE_CLIENT if login.agent == CLAUDE else _CODEX_CLIENT)
    asked |= {"scope": " ".join(token.scopes)} if token.scopes else {}
    headers = {"content-type": "application/json", "accept": "application/json", "user-agent": "orca-runner"}
    # These handlers alone, so that no redirect is followed.
    opener = urllib.request.OpenerDirector()
    opener.add_handler(urllib.request.ProxyHandler({"https": login.proxy} if login.proxy else {}))
    opener.add_handler(urllib.request.HTTPSHandler(context=trusting(login.ca_pem or None)))
    request = urllib.request.Request(login.token_url, json.dumps(asked).encode(), headers)
    try:
        with opener.open(request, timeout=TIMEOUT_S) as response:
            status, body = response.status, response.read(1 << 20)
    except OSError, HTTPException:
        raise OrcaError(f"{login.token_url} cannot be reached", "check the network and HTTPS_PROXY") from None
    with suppress(ValueError):
        if status == 200 and isinstance((answer := table(json.loads(body))).get("access_token"), str):
            return answer
    hint = _sign_in(login) if status in (400, 401) else "try again later"
    raise OrcaError(f"{login.token_url} answered with status {status}, and no token", hint)


def _updated(login: Login, stored: Document, answer: Document) -> Document:
    """All else in the file stays."""
    if login.agent == CLAUDE:
        new: dict[str, Any] = {
            "accessToken": answer["access_token"],
            "refreshToken": answer.get("refresh_token"),
        }
        if isinstance(lifetime_s := answer.get("expires_in"), int | float):
            new["expiresAt"] = round((time.time() + lifetime_s) * 1000)
        if isinstance(scope := answer.get("scope"), str):
            new["scopes"] = scope.split()
        return stored | {"claudeAiOauth": table(stored.get("claudeAiOauth")) | _given(new)}
    new = {name: answer.get(name) for name in ("id_token", "access_token", "refresh_token")}
    now = datetime.now(UTC).isoformat().replace("+00:00", "Z")
    return stored | {"tokens": table(stored.get("tokens")) | _given(new), "last_refresh": now}


def _given(values: Document) -> Document:
    return {name: value for name, value in values.items() if value}


def _sign_in(login: Login) -> str:
    return f"sign in again with `{'claude auth login' if login.agent == CLAUDE else 'codex login'}`"


@contextmanager
def _locked(login: Login, path: Path) -> Iterator[None]:
    with ExitStack() as stack:
        if login.agent == CLAUDE:
            # Its newer lock and its older one. Each is a folder.
            for lock in (path.with_name(".oauth_refresh.lock"), Path(f"{path.parent.resolve()}.lock")):
                stack.enter_context(_lock_folder(lock))
        else:
            fcntl.flock(stack.enter_context(open(f"{path}.lock", "a")), fcntl.LOCK_EX)
        yield


@contextmanager
def _lock_folder(lock: Path) -> Iterator[None]:
    while True:
        try:
            lock.mkdir()
            break
        except FileExistsError:
            with suppress(FileNotFoundError):
                if abs(time.time() - lock.stat().st_mtime) > _STALE_LOCK_S:
                    lock.rmdir()
            time.sleep(0.05)
    # Its holder is expected to keep touching it. A time ahead does as well, for as long as we may take.
    os.utime(lock, (time.time(), time.time() + TIMEOUT_S))
    try:
        yield
    finally:
        with suppress(OSError):
            lock.rmdir()
