"""The keywords that several calls of the API share. Each is the command line's flag of that name."""

from collections.abc import Sequence
from pathlib import Path
from typing import TypedDict


class SandboxFlags(TypedDict, total=False):
    """For whatever starts a sandbox."""

    sandbox: bool
    runtime: str | None
    image: str | None
    env: Sequence[str]
    mount: Sequence[str]
    expose: Sequence[str]
    timeout: float | None
    fs: bool
    setup_allow: Sequence[str]


class ModelFlags(TypedDict, total=False):
    """For whatever may reach a model."""

    upstream_anthropic: str | None
    upstream_openai: str | None
    upstream_gemini: str | None
    trust: bool
    tls_intercept: bool | None
    tls_hosts: str | None
    retrieval_store: str | None


class NetworkFlags(ModelFlags, total=False):
    """For a sandbox that may reach other hosts too."""

    allow: Sequence[str]
    tunnel: Sequence[str]
    egress: str | None


class RecordFlags(SandboxFlags, NetworkFlags, total=False):
    setup: str | None
    track: Sequence[str]
    history: int | None
    shell: bool
    agent_spans: bool
    mcp_config: str | Path | None


class LiveFlags(SandboxFlags, NetworkFlags, total=False):
    """For whatever leaves a recording for a live model."""

    # `--from`.
    checkpoint: int | None
    prompt: str | None
    loose: bool
    max_cost: float | None


class AttachFlags(ModelFlags, total=False):
    # `--for`.
    agent: str | None
    bind: str
    advertise: str | None
    port: int
    timeout: float | None
    strict: bool
    remote_ca_path: str
