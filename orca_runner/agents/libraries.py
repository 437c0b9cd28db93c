"""What the libraries that agents are built on do on their own, beside calling a model."""

# tiktoken fetches its vocabulary from OpenAI on first use, and raises without it.
TOKENIZER_HOST = "openaipublic.blob.core.windows.net"
TOKENIZER_FILES = frozenset(
    (
        *(f"/encodings/{name}_base.tiktoken" for name in ("r50k", "p50k", "cl100k", "o200k")),
        *(f"/gpt-2/encodings/main/{name}" for name in ("vocab.bpe", "encoder.json")),
    )
)

# Refused like all else, but not worth a warning.
TELEMETRY = (
    *("us.i.posthog.com", "eu.i.posthog.com", "telemetry.crewai.com"),
    "api.openai.com/v1/traces/ingest",
)
# The user's own switches for it, which spare a library its retries.
TELEMETRY_SWITCHES = (
    *("DO_NOT_TRACK", "ANONYMIZED_TELEMETRY", "OTEL_SDK_DISABLED", "HAYSTACK_TELEMETRY_ENABLED"),
    *("CREWAI_DISABLE_*", "OPENAI_AGENTS_DISABLE_TRACING"),
)

# LiteLLM would try GitHub for these lists, again and again, and then use the copies that it came with.
BUNDLED_LISTS = {f"LITELLM_LOCAL_{name}": "True" for name in ("MODEL_COST_MAP", "ANTHROPIC_BETA_HEADERS")}

# With a new HOME, each run would ask a registry for a newer npm or pip, and could print the answer.
NO_UPDATE_CHECKS = {"NPM_CONFIG_UPDATE_NOTIFIER": "false", "PIP_DISABLE_PIP_VERSION_CHECK": "1"}
