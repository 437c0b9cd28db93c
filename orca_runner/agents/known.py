"""The adapters that come with orca. pyproject.toml lists each as an entry point, as any package can."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from importlib import import_module
from typing import TYPE_CHECKING

from orca_runner.agents.adapter import Adapter, Server, ServerTable, Settings, SettingsFile
from orca_runner.agents.libraries import BUNDLED_LISTS, TELEMETRY, TELEMETRY_SWITCHES, TOKENIZER_HOST
from orca_runner.agents.model_hosts import MODEL_HOSTS

if TYPE_CHECKING:
    from orca_runner.agents.context import Context


def _reader(module: str) -> Callable[[Adapter, Context, Sequence[str]], Settings]:
    """Imported when it is called: replay looks adapters up too, and reads no settings."""
    return lambda *arguments: import_module(f"orca_runner.agents.{module}").read_settings(*arguments)


CLAUDE_CODE = Adapter(
    id="claude-code",
    aliases=("claude",),
    program="claude",
    package="@anthropic-ai/claude-code",
    providers=("anthropic",),
    env={"DISABLE_AUTOUPDATER": "1"},
    passes=(
        "ANTHROPIC_*MODEL*",
        "ANTHROPIC_BETAS",
        "API_TIMEOUT_MS",
        "BASH_*_TIMEOUT_MS",
        "BASH_MAX_OUTPUT_LENGTH",
        "CLAUDE_BASH_MAINTAIN_PROJECT_WORKING_DIR",
        "CLAUDE_CODE_ATTRIBUTION_HEADER",
        "CLAUDE_CODE_DISABLE_*",
        "CLAUDE_CODE_EFFORT_LEVEL",
        "CLAUDE_CODE_MAX_*",
        "CLAUDE_CODE_SUBAGENT_MODEL",
        "DISABLE_AUTO_COMPACT",
        "DISABLE_COST_WARNINGS",
        "DISABLE_ERROR_REPORTING",
        "DISABLE_PROMPT_CACHING*",
        "DISABLE_TELEMETRY",
        "MAX_MCP_OUTPUT_TOKENS",
        "MAX_THINKING_TOKENS",
        "MCP_*TIMEOUT",
    ),
    refuses={
        "CLAUDE_CODE_USE_BEDROCK": "Amazon Bedrock",
        "CLAUDE_CODE_USE_ANTHROPIC_AWS": "Claude on AWS",
        "CLAUDE_CODE_USE_VERTEX": "Google Vertex AI",
        "CLAUDE_CODE_USE_FOUNDRY": "Microsoft Foundry",
    },
    quiet_hosts=(
        *("api.anthropic.com", "downloads.claude.ai", "github.com", "raw.githubusercontent.com"),
        # With no proxy set, it warms up a connection to its base URL.
        "HEAD /api/hello",
    ),
    system_paths=("/etc/claude-code",),
    pinned=True,
    read_settings=_reader("claude"),
)

CODEX = Adapter(
    id="codex",
    program="codex",
    package="@openai/codex",
    providers=("openai",),
    home=(
        *(f".codex/{name}" for name in ("AGENTS.md", "AGENTS.override.md", "agents", "prompts", "rules")),
        *(".codex/skills", ".codex/hooks.json", ".agents/skills"),
    ),
    moved_by={".codex": "CODEX_HOME"},
    track=("AGENTS.override.md",),
    passes=("OPENAI_ORGANIZATION", "OPENAI_PROJECT"),
    quiet_hosts=(
        "github.com",
        "api.github.com",
        "chatgpt.com",
        "ab.chatgpt.com",
        "raw.githubusercontent.com",
    ),
    system_paths=("/etc/codex",),
    pinned=True,
    paced=True,
    read_settings=_reader("codex"),
)

_GEMINI_SANDBOX_OFF = {"tools.sandbox": False, "security.toolSandboxing": False}
_GEMINI_KEY = {"security.auth.selectedType": "gemini-api-key"}
GEMINI = Adapter(
    id="gemini",
    aliases=("gemini-cli",),
    program="gemini",
    package="@google/gemini-cli",
    providers=("gemini",),
    files=(
        SettingsFile(".gemini/.env"),
        SettingsFile(".gemini/settings.json", forced=_GEMINI_SANDBOX_OFF | _GEMINI_KEY),
        SettingsFile("~/.gemini/.env"),
        SettingsFile(
            "~/.gemini/settings.json",
            forced={
                **_GEMINI_SANDBOX_OFF,
                **_GEMINI_KEY,
                "general.enableAutoUpdate": False,
                "general.enableAutoUpdateNotification": False,
                "privacy.usageStatisticsEnabled": False,
            },
        ),
    ),
    home=(
        *(f".gemini/{name}" for name in ("GEMINI.md", "agents", "commands", "policies", "skills")),
        ".agents/skills",
    ),
    moved_by={"": "GEMINI_CLI_HOME"},
    env={"GEMINI_SANDBOX": "false"},
    passes=("GEMINI_MODEL", "GEMINI_CLI_TRUST_WORKSPACE", "GEMINI_SYSTEM_MD"),
    refuses={"GOOGLE_GENAI_USE_VERTEXAI": "Google Vertex AI"},
    quiet_hosts=("play.googleapis.com",),
    system_paths=("/etc/gemini-cli",),
    pinned=True,
    paced=True,
    read_settings=_reader("gemini"),
)

_XDG = {
    ".config": "XDG_CONFIG_HOME",
    ".cache": "XDG_CACHE_HOME",
    ".local/share": "XDG_DATA_HOME",
    ".local/state": "XDG_STATE_HOME",
}
_OPENROUTER = Server("openrouter", "https://openrouter.ai/api/v1", key_variables=("OPENROUTER_API_KEY",))
_DEEPSEEK = Server("deepseek", "https://api.deepseek.com", key_variables=("DEEPSEEK_API_KEY",))
_GROQ = Server("groq", "https://api.groq.com/openai/v1", key_variables=("GROQ_API_KEY",))
_XAI = Server("xai", "https://api.x.ai/v1", key_variables=("XAI_API_KEY",))
_OPENAI = Server("openai", provider="openai", key_variables=("OPENAI_API_KEY",))
_ANTHROPIC = Server("anthropic", provider="anthropic", key_variables=("ANTHROPIC_API_KEY",))
_GOOGLE = Server(
    "google",
    provider="gemini",
    key_variables=("GEMINI_API_KEY", "GOOGLE_API_KEY", "GOOGLE_GENERATIVE_AI_API_KEY"),
    path="/v1beta",
)


def _opencode_like(name: str, package: str, hosts: tuple[str, ...], aliases: tuple[str, ...] = ()) -> Adapter:
    prefix = name.upper()
    kinds = ("AGENTS.md", "tui.json", "agent", "agents", "command", "commands", "skill", "skills", "themes")
    return Adapter(
        id=name,
        aliases=aliases,
        program=name,
        package=package,
        # Its own list of providers adds to these, where the user has run it before.
        servers=(
            *(replace(_ANTHROPIC, path="/v1"), _OPENAI, _GOOGLE, _OPENROUTER, _DEEPSEEK, _GROQ, _XAI),
            Server("mistral", "https://api.mistral.ai/v1", key_variables=("MISTRAL_API_KEY",)),
            Server("cerebras", "https://api.cerebras.ai/v1", key_variables=("CEREBRAS_API_KEY",)),
            Server("togetherai", "https://api.together.xyz/v1", key_variables=("TOGETHER_API_KEY",)),
        ),
        home=(
            *(f".config/{name}/{kind}" for kind in kinds),
            *(".claude/CLAUDE.md", ".claude/skills", ".agents/skills"),
        ),
        moved_by=_XDG,
        env={f"{prefix}_DISABLE_{what}": "1" for what in ("AUTOUPDATE", "MODELS_FETCH", "LSP_DOWNLOAD")},
        passes=tuple(f"{prefix}_{end}" for end in ("DISABLE_*", "ENABLE_*", "EXPERIMENTAL*", "PERMISSION")),
        quiet_hosts=(*hosts, "models.dev", "github.com", "registry.npmjs.org"),
        system_paths=(f"/etc/{name}",),
        pinned=True,
        paced=True,
        read_settings=_reader("opencode"),
    )


OPENCODE = _opencode_like("opencode", "opencode-ai", ("models.opencode.ai",))
KILO = _opencode_like("kilo", "@kilocode/cli", ("api.kilo.ai", "us.i.posthog.com"), ("kilocode", "kilo-code"))

_QWEN_SERVERS = (
    ServerTable("modelProviders.*.*", "baseUrl", "", "envKey", "generationConfig.customHeaders"),
    ServerTable("security.auth", "baseUrl", "apiKey", name="openai"),
)
QWEN = Adapter(
    id="qwen",
    aliases=("qwen-code",),
    program="qwen",
    model_hosts=MODEL_HOSTS,
    package="@qwen-code/qwen-code",
    servers=(_OPENAI,),
    options={"--openai-api-key": "OPENAI_API_KEY", "--openai-base-url": "OPENAI_BASE_URL"},
    files=(
        SettingsFile(".qwen/.env"),
        SettingsFile("~/.qwen/.env"),
        SettingsFile(".qwen/settings.json", _QWEN_SERVERS, env="env"),
        SettingsFile(
            "~/.qwen/settings.json",
            _QWEN_SERVERS,
            env="env",
            forced={"general.enableAutoUpdate": False, "privacy.usageStatisticsEnabled": False},
        ),
    ),
    home=(*(f".qwen/{name}" for name in ("QWEN.md", "agents", "commands", "skills")), ".agents/skills"),
    moved_by={".qwen": "QWEN_HOME"},
    env={"QWEN_SANDBOX": "false"},
    passes=("OPENAI_MODEL", "QWEN_MODEL", "ANTHROPIC_MODEL", "GEMINI_MODEL"),
    pinned=True,
    paced=True,
)
GROK = Adapter(
    id="grok",
    aliases=("grok-cli",),
    program="grok",
    package="@vibe-kit/grok-cli",
    providers=(),
    servers=(
        replace(_XAI, provider="openai", url_variables=("GROK_BASE_URL",), key_variables=("GROK_API_KEY",)),
    ),
    options={
        **dict.fromkeys(("-k", "--api-key"), "GROK_API_KEY"),
        **dict.fromkeys(("-u", "--base-url"), "GROK_BASE_URL"),
    },
    files=(
        SettingsFile(".grok/settings.json"),
        SettingsFile("~/.grok/user-settings.json", (ServerTable("", "baseURL", "apiKey", name="xai"),)),
    ),
    home=(".grok/GROK.md",),
    passes=("GROK_MODEL", "GROK_MAX_TOKENS"),
)
OPENCLAW = Adapter(
    id="openclaw",
    program="openclaw",
    model_hosts=MODEL_HOSTS,
    package="openclaw",
    servers=(_OPENAI, _ANTHROPIC),
    files=(
        SettingsFile("~/.openclaw/.env"),
        SettingsFile(
            "~/.openclaw/openclaw.json",
            (ServerTable("models.providers.*", "baseUrl", "apiKey", headers="headers"),),
            env="env",
        ),
    ),
    home=(".openclaw/workspace", ".openclaw/skills", ".agents/skills"),
    moved_by={".openclaw": "OPENCLAW_STATE_DIR"},
)
GOOSE = Adapter(
    id="goose",
    program="goose",
    model_hosts=MODEL_HOSTS,
    servers=(
        replace(_OPENAI, url_variables=("OPENAI_HOST",), path=""),
        replace(_ANTHROPIC, url_variables=("ANTHROPIC_HOST",)),
        replace(_GOOGLE, url_variables=("GOOGLE_HOST",), path=""),
    ),
    files=tuple(SettingsFile(f"~/.config/goose/{name}.yaml", env="") for name in ("config", "secrets")),
    home=tuple(f".config/goose/{name}" for name in (".goosehints", "permission.yaml", "prompts", "recipes")),
    moved_by=_XDG,
    # No keyring can be reached from a sandbox.
    env={"GOOSE_DISABLE_KEYRING": "1"},
    passes=("GOOSE_*", "OPENAI_BASE_PATH"),
)
HERMES = Adapter(
    id="hermes",
    aliases=("hermes-agent", "nous-hermes"),
    program="hermes",
    model_hosts=MODEL_HOSTS,
    package="hermes-agent",
    servers=(
        replace(_OPENROUTER, url_variables=("OPENROUTER_BASE_URL",)),
        Server("model", provider="openai"),
    ),
    files=(
        SettingsFile("~/.hermes/.env"),
        SettingsFile(
            "~/.hermes/config.yaml",
            (
                ServerTable("model", "base_url", "api_key", name="model"),
                ServerTable("providers.*", "base_url", "api_key", "key_env"),
                ServerTable("custom_providers.*", "base_url", "api_key", "key_env"),
                ServerTable("auxiliary.*", "base_url", "api_key"),
            ),
            # The probe races the first request, so its line is in the prompt of only some runs.
            forced={"agent.environment_probe": False},
        ),
    ),
    home=tuple(f".hermes/{name}" for name in ("SOUL.md", "memories", "skills")),
    moved_by={".hermes": "HERMES_HOME"},
    passes=("HERMES_INFERENCE_*", "TERMINAL_CWD"),
    quiet_hosts=("models.dev", "openrouter.ai", "pypi.org"),
)
CURSOR = Adapter(
    id="cursor", aliases=("cursor-agent",), program="cursor-agent", providers=(), sets_base_urls=False
)

_AIDER_NAMES = {
    "openai-api-key": "OPENAI_API_KEY",
    "openai-api-base": "OPENAI_API_BASE",
    "anthropic-api-key": "ANTHROPIC_API_KEY",
}
AIDER = Adapter(
    id="aider",
    program="aider",
    model_hosts=MODEL_HOSTS,
    package="aider-chat",
    servers=(
        replace(_GOOGLE, url_variables=("GEMINI_API_BASE",)),
        replace(_ANTHROPIC, url_variables=("ANTHROPIC_API_BASE",)),
        replace(_OPENROUTER, url_variables=("OPENROUTER_API_BASE",)),
        replace(_DEEPSEEK, url_variables=("DEEPSEEK_API_BASE",)),
        replace(_GROQ, url_variables=("GROQ_API_BASE",)),
        replace(_XAI, url_variables=("XAI_API_BASE",)),
    ),
    options={f"--{option}": name for option, name in _AIDER_NAMES.items()},
    files=(
        *(SettingsFile(f"{folder}.aider.conf.yml", variables=_AIDER_NAMES) for folder in ("", "~/")),
        SettingsFile("~/.aider/oauth-keys.env"),
    ),
    home=(".aider.model.settings.yml", ".aider.model.metadata.json"),
    env={f"AIDER_{name}": "false" for name in ("CHECK_UPDATE", "ANALYTICS", "SHOW_RELEASE_NOTES")}
    | BUNDLED_LISTS,
    passes=("AIDER_*",),
    quiet_hosts=("raw.githubusercontent.com",),
)

GENERIC_OPENAI = Adapter(
    id="generic-openai",
    model_hosts=(*MODEL_HOSTS, TOKENIZER_HOST),
    # LiteLLM's and LangChain's own names. Unheeded, a gateway's key would be sent to the vendor.
    servers=(
        replace(_ANTHROPIC, url_variables=("ANTHROPIC_API_BASE",)),
        replace(_ANTHROPIC, name="anthropic-api-url", url_variables=("ANTHROPIC_API_URL",)),
        replace(_GOOGLE, url_variables=("GEMINI_API_BASE",)),
    ),
    env=BUNDLED_LISTS,
    passes=("ANTHROPIC_MODEL", "OPENAI_MODEL", "OPENAI_ORG_ID", "OPENAI_PROJECT_ID", *TELEMETRY_SWITCHES),
    quiet_hosts=TELEMETRY,
)
EXEC = Adapter(
    id="exec",
    model_hosts=GENERIC_OPENAI.model_hosts,
    aliases=("any",),
    sets_base_urls=False,
    quiet_hosts=TELEMETRY,
)
NODE = replace(GENERIC_OPENAI, id="node", aliases=("vercel-ai", "ai-sdk"))
INDEXRAG = replace(
    GENERIC_OPENAI,
    id="indexrag",
    base_url_variables=("INDEXRAG_EMBEDDING_BASE_URL",),
    passes=(*GENERIC_OPENAI.passes, "INDEXRAG_*"),
    track=("cache", "vector_store", "dataset", "test_results_*.json"),
)
