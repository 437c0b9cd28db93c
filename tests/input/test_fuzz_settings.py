"""Properties of the readers of settings, `.env` files and typed input."""

import json
from contextlib import suppress
from pathlib import Path

import pytest
import tomli_w
from hypothesis import example, given
from hypothesis import strategies as st

from orca_runner.agents import documents
from orca_runner.agents.env_file import mask_env, read_env
from orca_runner.agents.masking import Masker
from orca_runner.agents.mcp import McpServers
from orca_runner.config.devcontainer import Build, read_devcontainer
from orca_runner.config.project import load_project
from orca_runner.config.user import find_gateway, load_user, update_user
from orca_runner.errors import UsageError
from orca_runner.host import Host
from orca_runner.reporter import Reporter
from orca_runner.runtimes.screen import Screen, split_input
from orca_runner.sidecar.strokes import Stroke, tidy
from tests.support.fuzz import chunks_of, examples, spoiled_bytes, spoiled_json, text_of

SECRET = "h4Xq9LmT2vBz7RkW5nYc8PdJ3sFg6AuE"
PROJECT = {
    "runtime": "docker",
    "env": ["CI", "A=b"],
    "allow": ["pypi"],
    "history": 5,
    "timeout": 1.5,
    "tls_intercept": False,
    "upstream": {"openai": "https://gateway.example"},
}
USER = {
    "gateway": {"url": "https://gateway.example", "api_key": SECRET, "api_key_env": "KEY"},
    "models": ["a", "b"],
    "prices": {"a": {"input": 1, "output": 2.5}},
}
DEVCONTAINER = {
    "build": {"dockerfile": "D", "context": "..", "args": {"A": "${localEnv:B:c}"}, "target": "t"}
}
MCP = {
    "mcpServers": {
        "near": {"type": "stdio", "command": "notes", "args": ["-v"], "env": {"GITHUB_TOKEN": SECRET}},
        "far": {
            "type": "http",
            "url": "https://mcp.example/a",
            "headers": {"Authorization": f"Bearer {SECRET}"},
        },
    }
}


def spoiled(document, dump=json.dumps):
    def dumped(value):
        with suppress(TypeError, AttributeError, ValueError):
            return dump(value).encode(errors="surrogatepass")
        return b""

    return spoiled_json(document).map(dumped) | spoiled_bytes(dumped(document))


@given(spoiled(PROJECT, tomli_w.dumps))
def test_a_spoiled_orca_toml_is_read_or_named(tmp_path, content):
    (tmp_path / "orca.toml").write_bytes(content)
    try:
        assert all(isinstance(wish, str) for wish in load_project(tmp_path).wishes)
    except UsageError as error:
        assert "orca.toml" in error.message and error.hint


@given(spoiled(USER))
@example(b'{"models": ["\\ud800"]}')
def test_a_spoiled_user_config_is_read_and_kept_or_named(tmp_path, content):
    host = Host({"HOME": str(tmp_path), "ORCA_GATEWAY_URL": "https://gateway.example"})
    host.config_dir.mkdir(parents=True, exist_ok=True)
    (host.config_dir / "config.json").write_bytes(content)
    try:
        before = load_user(host)
        find_gateway(host)
        update_user(host, {})
    except UsageError as error:
        assert "config.json" in error.message and error.hint and SECRET not in str(error)
    else:
        assert load_user(host) == before


@given(spoiled(DEVCONTAINER))
@example(b'{"build": {"dockerfile": "\\u0000"}}')
def test_a_spoiled_devcontainer_gives_paths_that_can_be_looked_at_or_is_named(tmp_path, content):
    try:
        build, _ = read_devcontainer(tmp_path / "devcontainer.json", content)
    except UsageError as error:
        assert "devcontainer.json" in error.message and error.hint
    else:
        assert isinstance(build, str) or (build.dockerfile.resolve() and build.context.resolve())


@given(
    st.lists(text_of("", " ", "\r\n", '// a "b\n', '/* ,} " */', "/**/", most=2), min_size=16, max_size=16),
    text_of("a", "//", "/*", "*/", ",}", ", ]", '"', "\\", "é"),
    st.sampled_from(["", ","]),
)
def test_comments_and_last_commas_in_a_devcontainer_change_nothing(gaps, text, comma):
    tokens = f'{{ "build" : {{ "dockerfile" : "D" , "target" : TEXT {comma} }} {comma} }} '.split(" ")
    content = "".join(gap + token for gap, token in zip(gaps, tokens, strict=True))
    found = read_devcontainer(Path("a/devcontainer.json"), content.replace("TEXT", json.dumps(text)).encode())
    assert found == (Build(Path("a/D"), Path("a"), {}, text), [])


@examples(200)
@given(spoiled(MCP), st.booleans())
def test_a_spoiled_mcp_configuration_is_taken_or_named_without_its_tokens(content, own):
    path, masker = Path("mcp.json"), Masker()
    try:
        real = documents.parse(content, path)
        shown = McpServers(masker, Reporter(), {}).taken(real, masker.json(real), path, own=own)
    except UsageError as error:
        assert "mcp.json" in error.message and SECRET not in str(error)
    else:
        assert documents.parse(documents.dump(shown, path), path).keys() == shown.keys()


@pytest.mark.parametrize("name", ["a.toml", "a.yaml"])
@examples(50)
@given(st.data())
def test_a_spoiled_settings_file_is_refused_or_can_be_written_again(name, data):
    more = (
        b"\nwhen = 2026-01-02\n" if name == "a.toml" else b"\nwhen: &a [2026-01-02, !!binary aGk=]\nx: *a\n"
    )
    content = data.draw(spoiled_bytes(documents.dump(MCP, Path(name)) + more))
    with suppress(UsageError):
        document = documents.parse(content, Path(name))
        assert documents.parse(documents.dump(document, Path(name)), Path(name)) == document


ENV_NOISE = text_of(
    "A", "=", "export ", " ", "#", "\n", "\r\n", '"', "'", "`", "\\", "${A}", "${", "\udcff", "\0"
)


@examples(200)
@given(ENV_NOISE, st.sampled_from(["{}", '"{}"', "'{}'", "{} # mine"]), ENV_NOISE)
def test_a_key_in_an_env_file_is_hidden_whatever_surrounds_its_line(before, spelling, after):
    content = f"{before}\nAPI_KEY={spelling.format(SECRET)}\n{after}".encode(errors="surrogateescape")
    assert SECRET.encode() not in mask_env(content, Masker(), ".env", read_env(content, {}))


@given(
    st.dictionaries(st.sampled_from(["A", "b_2", "PORT"]), text_of("a", " ", "#", "=", "é", "'", most=5)),
    st.sampled_from(["{}={}", "export {}={}", "  {} = {}  # why"]),
    st.sampled_from(["\n", "\r\n", "\n\n# a note\n"]),
    st.sampled_from(["utf-8", "utf-8-sig"]),
)
def test_an_env_file_without_secrets_is_read_as_written_and_shown_as_it_is(values, form, line_end, encoding):
    content = line_end.join(form.format(name, f'"{value}"') for name, value in values.items()).encode(
        encoding
    )
    assert read_env(content, {}) == values
    assert mask_env(content, Masker(), ".env", values) == content


KEYS = text_of("a", "y", "1", " ", "é", "\r", "\x7f", "\x1b", "\x1b[A", "\x03", "pasted text", most=3)
READS = st.lists(st.builds(Stroke, KEYS.filter(bool), drew=st.booleans(), cue=st.sampled_from([(), (1,)])))


@given(READS, st.lists(st.integers(0, 10**6)).map(sorted))
def test_tidied_strokes_type_the_same_keys(reads, moments_us):
    reads = [Stroke(read.text, 150_000 * n, read.drew, read.cue) for n, read in enumerate(reads)]
    strokes = tidy(reads, moments_us, lambda _: False)
    assert "".join(stroke.keys for stroke in strokes) == "".join(read.text for read in reads)


@given(text_of("a ", "\r", "\x1b[A", most=4), st.data())
def test_a_secret_that_is_typed_in_any_pieces_ends_up_in_one_stroke(around, data):
    typed = f"{around}{SECRET[:9]}x\x7f{SECRET[9:]}{around}"
    reads = [Stroke(text, n) for n, text in enumerate(data.draw(chunks_of(typed))) if text]
    strokes = tidy(reads, [5, 20], lambda line: SECRET in line)
    assert "".join(stroke.keys for stroke in strokes) == around + SECRET + around
    assert any(SECRET in stroke.keys for stroke in strokes)


@given(
    st.lists(
        st.tuples(st.sampled_from(["a", "é", "\r", "\x1b[A"]), st.sampled_from(["", "\x1b[I", "\x1b[3;4R"]))
    )
)
def test_keys_are_told_from_what_the_terminal_says(pairs):
    keys, answers = split_input("".join(key + said for key, said in pairs))
    assert keys == "".join(key for key, _ in pairs)
    assert set(answers.values()) == {said for _, said in pairs if said.endswith("R")}


@given(
    text_of(b"word", b"Ab", b" ", b"\n", b"\x1b[1;31m", b"\x1b[2K", b"\x1b]0;title\a", b"\x1b]8;;x\x1b\\"),
    st.data(),
)
def test_a_screen_shows_the_same_words_wherever_its_output_is_split(output, data):
    whole, split = Screen(0), Screen(0)
    whole.feed(output, 0)
    for chunk in data.draw(chunks_of(output)):
        split.feed(chunk, 0)
    assert split.cue() == whole.cue()
