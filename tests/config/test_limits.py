"""Settings that are far beyond what people write get a refusal, and no hang or traceback."""

from pathlib import Path

import pytest

from orca_runner.agents import documents
from orca_runner.config.devcontainer import read_devcontainer
from orca_runner.errors import UsageError


@pytest.mark.timeout(60)
@pytest.mark.parametrize(
    ("start", "unit"),
    [('{"a": 1 ', "/* "), ('{"a": "', '\\"'), ('{"a": ', "[")],
    ids=["comment", "string", "list"],
)
def test_a_devcontainer_that_never_closes_what_it_opens_is_refused(start, unit):
    with pytest.raises(UsageError, match=r"is not valid JSON|nested more than 100"):
        read_devcontainer(Path("devcontainer.json"), (start + unit * 300_000).encode())


def test_aliases_that_multiply_are_refused():
    lines = ["a0: &a0 [x]", *(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]" for n in range(40))]
    with pytest.raises(UsageError, match="more than 200,000 values"):
        documents.parse("\n".join(lines).encode(), Path("a.yaml"))


@pytest.mark.parametrize(
    "read",
    [lambda path: documents.load_json(path)[0], lambda path: documents.parse(path.read_bytes(), path)],
)
def test_settings_may_be_nested_a_hundred_levels_deep(tmp_path, read):
    path = tmp_path / "settings.json"
    path.write_text('{"a":' + "[" * 99 + "]" * 99 + "}")
    assert list(read(path)) == ["a"]
    path.write_text('{"a":' + "[" * 100 + "]" * 100 + "}")
    with pytest.raises(UsageError, match="more than 100 levels"):
        read(path)
