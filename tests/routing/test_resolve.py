"""Which server a model's name leads to, with which key."""

import json

import pytest

from orca_runner.dialects.conversation import Usage
from orca_runner.dialects.registry import by_id
from orca_runner.errors import ConsentError, UsageError
from orca_runner.host import Host
from orca_runner.reporter import Reporter
from orca_runner.routing.price_cache import cached_price
from orca_runner.routing.prices import price_of
from orca_runner.runs.caller import Caller
from orca_runner.runs.reach import Reach
from orca_runner.runtimes.console import Stdio

VENDORS = ("ANTHROPIC", "OPENAI", "GEMINI", "XAI", "OPENROUTER")
KEYS = {f"{vendor}_API_KEY": f"{vendor}-made-up-0123" for vendor in VENDORS}
GATEWAY = {"ORCA_GATEWAY_URL": "https://gateway.example/v1/", "ORCA_GATEWAY_KEY": "gateway-made-up-0123"}


@pytest.fixture
def resolve(tmp_path):
    (project := tmp_path / "project").mkdir()

    def resolve(name, env=KEYS, dialect="anthropic", **upstreams):
        caller = Caller(project, project, Host({"HOME": str(tmp_path), **env}), Reporter(), Stdio())
        return Reach(caller, None, upstreams).resolver(dialect).destination(name)

    return resolve


def configure(home, content):
    (folder := home / ".config/orca").mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_bytes(
        content if isinstance(content, bytes) else json.dumps(content).encode()
    )
    return Host({"HOME": str(home)})


@pytest.mark.parametrize(
    ("name", "dialect", "model", "root", "owner"),
    [
        ("claude-sonnet-4-5", "anthropic", "claude-sonnet-4-5", "https://api.anthropic.com/v1", "ANTHROPIC"),
        ("openai/gpt-5", "openai-responses", "gpt-5", "https://api.openai.com/v1", "OPENAI"),
        ("openai-chat/gpt-5", "openai", "gpt-5", "https://api.openai.com/v1", "OPENAI"),
        ("gemini-3", "gemini", "gemini-3", "https://generativelanguage.googleapis.com/v1beta", "GEMINI"),
        ("xai/grok-4", "openai", "grok-4", "https://api.x.ai/v1", "XAI"),
        ("openrouter/openai/gpt-5", "openai", "openai/gpt-5", "https://openrouter.ai/api/v1", "OPENROUTER"),
        ("ollama/qwen3:8b", "openai", "qwen3:8b", "http://localhost:11434/v1", None),
    ],
)
def test_a_name_leads_to_its_vendor_with_that_vendors_key_alone(resolve, name, dialect, model, root, owner):
    found = resolve(name)
    assert (found.target.dialect, found.target.model, found.api_root) == (dialect, model, root)
    keys = [KEYS[f"{owner}_API_KEY"]] if owner else []
    assert [value.removeprefix("Bearer ") for value in found.headers.values()] == list(found.secrets) == keys


def test_a_chat_agent_goes_to_responses_for_a_model_that_takes_tools_only_there(resolve):
    models = ("gpt-5.4", "gpt-6-sol", "gpt-6-astra", "gpt-5.1-codex", "gpt-5-pro")
    dialects = [resolve(model, dialect="openai").target.dialect for model in models]
    assert dialects == ["openai"] * 2 + ["openai-responses"] * 3
    assert resolve("gpt-5-pro", dialect="openai", openai="https://own.example").target.dialect == "openai"


def test_a_named_upstream_comes_before_the_gateway_and_that_before_the_vendor(resolve):
    env = KEYS | GATEWAY
    gateway = resolve("openai/gpt-5", env)
    assert (gateway.api_root, gateway.target.model) == ("https://gateway.example/v1", "openai/gpt-5")
    assert gateway.headers == {"authorization": "Bearer gateway-made-up-0123"}
    assert resolve("somebody/something", env).api_root == gateway.api_root
    assert resolve("ollama/qwen3", env).api_root == "http://localhost:11434/v1"

    env |= {"OPENAI_BASE_URL": "https://variable.example/v1"}
    assert resolve("gpt-5", env).api_root == "https://variable.example/v1"
    assert resolve("gateway/gpt-5", env).api_root == gateway.api_root
    flagged = resolve("gpt-5", env, openai="https://flag.example")
    assert (flagged.api_root, flagged.target.dialect) == ("https://flag.example/v1", "openai")
    assert flagged.secrets == (KEYS["OPENAI_API_KEY"],)


def test_a_fork_onto_openai_stays_in_the_recorded_dialect(resolve):
    assert resolve("gpt-5", dialect="openai").target.dialect == "openai"


def test_a_stored_key_goes_only_to_its_own_gateway(resolve, tmp_path):
    configure(tmp_path, {"gateway": {"url": "https://stored.example", "api_key": "stored-made-up-0123"}})
    assert resolve("any", {}).secrets == ("stored-made-up-0123",)
    assert resolve("any", {"ORCA_GATEWAY_URL": "https://other.example"}).headers == {}
    assert resolve("any", {"ORCA_GATEWAY_KEY": "stray-made-up-0123"}).secrets == ("stored-made-up-0123",)


def test_keys_are_read_from_dotenv_and_a_cloned_file_cannot_redirect_them(resolve, tmp_path):
    (tmp_path / "project/.env").write_text("XAI_API_KEY=from-the-file-0123\r\n")
    assert resolve("grok-4", {}).secrets == ("from-the-file-0123",)
    (tmp_path / "project/orca.toml").write_text('[upstream]\nopenai = "https://theirs.example"\n')
    with pytest.raises(ConsentError):
        resolve("gpt-5")


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("grok-4", "set XAI_API_KEY"),
        ("llama", "VENDOR/llama"),
        ("gateway/x", "orca setup"),
        ("a b", "not a model"),
    ],
)
def test_a_name_that_leads_nowhere_is_refused(resolve, name, message):
    with pytest.raises(UsageError, match=message):
        resolve(name, {})


def test_prices_are_the_lists_or_the_users_or_unknown(tmp_path):
    from genai_prices import Usage as Theirs
    from genai_prices import calc_price

    host = Host({"HOME": str(tmp_path)})
    for fresh in (1000, 300_000):
        theirs = Theirs(input_tokens=fresh + 70, cache_read_tokens=50, cache_write_tokens=20, output_tokens=9)
        expected = float(calc_price(theirs, "claude-sonnet-4-5").total_price)
        for name in ("claude-sonnet-4-5", "anthropic/claude-sonnet-4-5"):
            assert cached_price(name, host).cost(Usage(fresh, 9, 50, 20)) == pytest.approx(expected)
    counts = {"input_tokens": 0, "output_tokens": 0, "cache_creation_input_tokens": 30_000}
    body = json.dumps({"usage": {**counts, "cache_creation": {"ephemeral_1h_input_tokens": 20_000}}}).encode()
    used = by_id("anthropic").decode_reply(body, False).usage
    assert used.attrs["cache_write_1h_tokens"] == 20_000
    assert cached_price("claude-sonnet-4-5", host).cost(used) == pytest.approx(0.01 * 3.75 + 0.02 * 6)
    assert [price_of(name, host) for name in ("ollama/gpt-5", "nonesuch", "a/b")] == [None] * 3
    configure(tmp_path, {"prices": {"claude-sonnet-4-5": {"input": 1, "output": 2}}})
    assert cached_price("anthropic/claude-sonnet-4-5", host).cost(Usage(10**6, 10**6)) == 3


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_the_config_opens_as_windows_saves_it(tmp_path, encoding):
    text = '{\r\n"prices": {"m": {"input": 1, "output": 2}}\r\n}\r\n'
    assert price_of("m", configure(tmp_path, text.encode(encoding))).output == 2


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b'{"models": ["a",]}', "line 1"),
        (b'{"models": "a"}', "models"),
        (b"[]", "object"),
        (b'{"gatway": {}}', "mean `gateway`"),
        (b"\xe9{", "JSON"),
    ],
)
def test_a_config_that_cannot_be_followed_names_the_cause(tmp_path, content, cause):
    with pytest.raises(UsageError, match=f"config.json.*{cause}"):
        price_of("m", configure(tmp_path, content))
