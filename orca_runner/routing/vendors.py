"""Who serves models, under which prefix, and from which variables their clients take a key and an address."""

from dataclasses import dataclass

from orca_runner.agents.route import Provider
from orca_runner.agents.variables import ORIGINS, base_url_variables


@dataclass(frozen=True)
class Vendor:
    # The first is its own name; the price list knows it by that too.
    names: tuple[str, ...]
    url: str
    key_variables: tuple[str, ...]
    url_variables: tuple[str, ...] = ()
    # How the names of its own models start. With none it serves other people's, and no gateway comes first.
    families: tuple[str, ...] = ()
    # Whose routes and `--upstream-*` flag are its own. The rest speak Chat Completions.
    provider: Provider | None = None
    # Runs on the user's own machine, and so may do without a key.
    local: bool = False
    # For a third party's API.
    dialect: str | None = None

    @property
    def name(self) -> str:
        return self.names[0]


def _routed(
    provider: Provider, names: tuple[str, ...], keys: tuple[str, ...], families: tuple[str, ...]
) -> Vendor:
    """`keys` leave out those that only one agent reads."""
    return Vendor(names, ORIGINS[provider], keys, base_url_variables(provider), families, provider)


VENDORS = (
    _routed("anthropic", ("anthropic",), ("ANTHROPIC_AUTH_TOKEN", "ANTHROPIC_API_KEY"), ("claude-",)),
    _routed(
        "openai",
        ("openai", "openai-chat", "openai-responses"),
        ("OPENAI_API_KEY",),
        ("gpt-", "chatgpt-", "codex-", "o1", "o3", "o4"),
    ),
    _routed("gemini", ("google", "gemini"), ("GEMINI_API_KEY", "GOOGLE_API_KEY"), ("gemini-",)),
    Vendor(("x-ai", "xai"), "https://api.x.ai", ("XAI_API_KEY",), families=("grok-",)),
    Vendor(("deepseek",), "https://api.deepseek.com", ("DEEPSEEK_API_KEY",), families=("deepseek-",)),
    Vendor(
        ("mistral", "mistralai"),
        "https://api.mistral.ai",
        ("MISTRAL_API_KEY",),
        families=("mistral-", "codestral-", "devstral-", "magistral-"),
    ),
    Vendor(("moonshotai", "moonshot"), "https://api.moonshot.ai", ("MOONSHOT_API_KEY",), families=("kimi-",)),
    Vendor(("groq",), "https://api.groq.com/openai", ("GROQ_API_KEY",)),
    Vendor(("together",), "https://api.together.xyz", ("TOGETHER_API_KEY",)),
    Vendor(("openrouter",), "https://openrouter.ai/api", ("OPENROUTER_API_KEY",)),
    Vendor(("orcarouter",), "https://api.orcarouter.ai", ("ORCAROUTER_API_KEY",)),
    Vendor(("litellm",), "http://localhost:4000", ("LITELLM_API_KEY",), ("LITELLM_BASE_URL",), local=True),
    Vendor(("ollama",), "http://localhost:11434", ("OLLAMA_API_KEY",), ("OLLAMA_BASE_URL",), local=True),
    Vendor(("vllm",), "http://localhost:8000", ("VLLM_API_KEY",), ("VLLM_BASE_URL",), local=True),
)


def split_name(name: str) -> tuple[Vendor | None, str]:
    """The vendor that a model's name gives or implies, and the name as that vendor spells it."""
    prefix, slash, rest = name.partition("/")
    for vendor in VENDORS:
        if slash and prefix.lower() in vendor.names:
            return vendor, rest
        if not slash and name.lower().startswith(vendor.families):
            return vendor, name
    return None, name


def vendor_of(provider: str) -> Vendor | None:
    return next((vendor for vendor in VENDORS if vendor.provider == provider), None)
