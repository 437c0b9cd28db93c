"""The subscription logins of Claude Code and Codex as their files hold them, and their stand-ins. No I/O."""

import base64
import json
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from orca_runner.agents.documents import Document, table
from orca_runner.agents.route import SHOWN_TOKEN, Login
from orca_runner.agents.variables import placeholder

CLAUDE, CODEX = "claude", "codex"
CHATGPT_API = "https://chatgpt.com/backend-api/codex"

_TOKEN_URLS = {
    CLAUDE: "https://platform.claude.com/v1/oauth/token",
    CODEX: "https://auth.openai.com/oauth/token",
}
# The year 2100, so that an agent never tries to refresh its placeholder.
_NEVER_S = 4_102_444_800
_CHATGPT_CLAIM = "https://api.openai.com/auth"


@dataclass(frozen=True)
class Token:
    access: str = field(repr=False)
    refresh: str = field(repr=False)
    expires_s: float
    scopes: tuple[str, ...] = ()
    client: str = ""

    def login(self, agent: str, file: Path, api_root: str | None = None) -> Login:
        return Login(agent, str(file), self.access, self.expires_s, _TOKEN_URLS[agent], api_root)


def read_token(agent: str, stored: Document) -> Token | None:
    if agent == CODEX:
        tokens = table(stored.get("tokens"))
        access = str(tokens.get("access_token") or "")
        refresh, scopes, client = tokens.get("refresh_token"), None, None
        expires = _claims(access).get("exp")
    else:
        tokens = table(stored.get("claudeAiOauth"))
        access, expires = str(tokens.get("accessToken") or ""), tokens.get("expiresAt")
        refresh, scopes, client = tokens.get("refreshToken"), tokens.get("scopes"), tokens.get("clientId")
        expires = expires / 1000 if isinstance(expires, int | float) else None
    return (
        Token(
            access,
            str(refresh or ""),
            expires if isinstance(expires, int | float) else _NEVER_S,
            tuple(map(str, scopes)) if isinstance(scopes, list) else (),
            str(client or ""),
        )
        if access
        else None
    )


def claude_stand_in(stored: Document) -> Document:
    login = table(stored.get("claudeAiOauth"))
    plan = {key: login[key] for key in ("scopes", "subscriptionType", "rateLimitTier") if key in login}
    tokens = {"accessToken": SHOWN_TOKEN, "refreshToken": None, "expiresAt": _NEVER_S * 1000}
    return {"claudeAiOauth": tokens | plan}


def codex_stand_in(stored: Document) -> tuple[Document, dict[str, str]]:
    """An `auth.json` that tells only the plan, and the real value of each placeholder in it."""
    tokens = table(stored.get("tokens"))
    facts = table(_claims(str(tokens.get("id_token"))).get(_CHATGPT_CLAIM))
    account = placeholder("account_id", "login")
    plan = {
        name: facts[name] for name in ("chatgpt_plan_type", "chatgpt_account_is_fedramp") if name in facts
    }
    parts: tuple[Document, ...] = (
        {"alg": "none"},
        {_CHATGPT_CLAIM: {**plan, "chatgpt_account_id": account}},
        {},
    )
    identity = ".".join(
        base64.urlsafe_b64encode(json.dumps(part).encode()).decode().rstrip("=") for part in parts
    )
    shown = {"id_token": identity, "access_token": SHOWN_TOKEN, "refresh_token": "", "account_id": account}
    swaps = {
        SHOWN_TOKEN: str(tokens["access_token"]),
        account: str(tokens.get("account_id") or facts.get("chatgpt_account_id") or ""),
    }
    return {"auth_mode": "chatgpt", "tokens": shown, "last_refresh": "2100-01-01T00:00:00Z"}, swaps


def _claims(jwt: str) -> Document:
    with suppress(ValueError, IndexError):
        return table(json.loads(base64.urlsafe_b64decode(jwt.split(".")[1] + "==")))
    return {}
