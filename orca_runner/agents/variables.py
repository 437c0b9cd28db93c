"""The variables that say where model traffic goes and as whom, and what the agent gets in their place.

Each place that sets a key gets a placeholder of its own. The agent then chooses among placeholders as it
would have among the keys, and the sidecar swaps whichever one arrives.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import get_args

from orca_runner.agents.route import PROXY_URL, Provider

PLACEHOLDER = "orca-placeholder"

KEYS: dict[str, Provider] = {
    "ANTHROPIC_API_KEY": "anthropic",
    "ANTHROPIC_AUTH_TOKEN": "anthropic",
    "CLAUDE_CODE_OAUTH_TOKEN": "anthropic",
    "OPENAI_API_KEY": "openai",
    "CODEX_API_KEY": "openai",
    "GOOGLE_GENERATIVE_AI_API_KEY": "gemini",
    "GEMINI_API_KEY": "gemini",
    "GOOGLE_API_KEY": "gemini",
}
# `Name: value`, one header to a line.
HEADERS: dict[str, Provider] = {"ANTHROPIC_CUSTOM_HEADERS": "anthropic", "OPENAI_CUSTOM_HEADERS": "openai"}
CREDENTIALS = KEYS | HEADERS
# Within a provider, the first name wins.
BASE_URLS: dict[str, Provider] = {
    "ANTHROPIC_BASE_URL": "anthropic",
    "OPENAI_BASE_URL": "openai",
    "OPENAI_API_BASE": "openai",
    "GOOGLE_GEMINI_BASE_URL": "gemini",
}
# These outrank them, and are orca's own.
UPSTREAMS: dict[Provider, str] = {name: f"ORCA_UPSTREAM_{name.upper()}" for name in get_args(Provider)}
ORIGINS: dict[Provider, str] = {
    "anthropic": "https://api.anthropic.com",
    "openai": "https://api.openai.com",
    "gemini": "https://generativelanguage.googleapis.com",
}
PROXY_BASES: dict[Provider, str] = {"anthropic": PROXY_URL, "openai": f"{PROXY_URL}/v1", "gemini": PROXY_URL}
CA_FILES = ("SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE")
PROXIES = ("https_proxy", "HTTPS_PROXY", "http_proxy", "HTTP_PROXY", "all_proxy", "ALL_PROXY")
# These describe the host's network, so only the sidecar has a use for them.
NETWORK = (*PROXIES, "no_proxy", "NO_PROXY", *CA_FILES)
ROUTING = frozenset((*CREDENTIALS, *BASE_URLS, *NETWORK))


@dataclass(frozen=True)
class Source:
    """One place that sets variables: the environment, a settings file, a `.env`."""

    # Ends its placeholders. No place's name may begin with another's, as swaps replace substrings.
    place: str
    values: Mapping[str, str] = field(repr=False)
    path: Path | None = None
    content: bytes = field(default=b"", repr=False)
    # The file came with the repository, so it is not the user's word.
    tracked: bool = False


def winner(sources: Sequence[Source], name: str) -> Source | None:
    """The strongest source that has `name`. An empty value there unsets the variable."""
    return next((source for source in sources if name in source.values), None)


def base_url_variables(provider: Provider) -> tuple[str, ...]:
    return tuple(name for name, owner in BASE_URLS.items() if owner == provider)


def swapped(keys: Mapping[str, str], text: str) -> str:
    """`text` with each real key replaced by its placeholder, which works as well."""
    for real in sorted(keys, key=len, reverse=True):
        text = text.replace(real, keys[real])
    return text


def has_key(sources: Sequence[Source], provider: Provider) -> bool:
    return any(
        (source := winner(sources, name)) and source.values[name].strip()
        for name, owner in KEYS.items()
        if owner == provider
    )


def placeholder(name: str, place: str) -> str:
    # The dots keep every run of characters too short for an entropy rule.
    return f"{PLACEHOLDER}.{name.lower().replace('_', '.')}.{place}"
