"""Files as people save them: an ordinary one reads as a clean one does, and a slip gets its cause named."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from orca_runner.agents import documents
from orca_runner.config.devcontainer import read_devcontainer
from orca_runner.config.project import load_project
from orca_runner.config.user import load_user
from orca_runner.errors import OrcaError
from orca_runner.host import Host
from orca_runner.trace.reader import Trace

EXAMPLE = next((Path(__file__).parents[2] / "spec/examples").glob("run_*"))
MCP = json.dumps({"mcpServers": {"notes": {"command": "café", "args": ["-v"]}}}, indent=2, ensure_ascii=False)


def stored(path):
    trace = Trace.open(
        shutil.copytree(EXAMPLE, path.parent, ignore=lambda *_: [path.name], dirs_exist_ok=True)
    )
    return trace.manifest, [(event, trace.body(event)) for event in trace.events()], trace.problems


# A file's name, its clean text, its reader, and something that the reader must find in it.
FILES = {
    "orca.toml": (
        'setup = "café"\n[upstream]\n  openai = "https://gateway.example"\n',
        lambda path: replace(load_project(path.parent), content=b""),
        "café",
    ),
    "config.json": (
        '{\n  "models": ["café"],\n  "prices": {"a": {"input": 1, "output": 2.5}}\n}\n',
        lambda path: load_user(Host({"HOME": "/nowhere", "XDG_CONFIG_HOME": str(path.parents[1])})),
        "café",
    ),
    ".mcp.json": (MCP, lambda path: documents.load_json(path)[0], "café"),
    "opencode.json": (MCP, lambda path: documents.parse(path.read_bytes(), path), "café"),
    "devcontainer.json": (
        '{\n  "build": {"dockerfile": "café"}\n}\n',
        lambda path: read_devcontainer(path, path.read_bytes()),
        "café",
    ),
    "manifest.json": ((EXAMPLE / "manifest.json").read_text(), stored, EXAMPLE.name),
    "events.jsonl": ((EXAMPLE / "events.jsonl").read_text(), stored, "run.end"),
}
ORDINARY = {
    "mark": lambda text: "\ufeff" + text,
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "no last line end": str.rstrip,
    "blank lines": lambda text: "\n" + text.replace("\n", "\n\n"),
    "spaces at line ends": lambda text: text.replace("\n", "  \n"),
    "tabs": lambda text: text.replace("\n  ", "\n\t"),
}
COMMENTED = ("opencode.json", "devcontainer.json")


@pytest.fixture
def read(tmp_path):
    def read(name, content):
        (path := tmp_path / "orca" / name).parent.mkdir(exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return FILES[name][1](path)

    return read


@pytest.mark.parametrize("name", FILES)
def test_an_ordinary_file_reads_as_a_clean_one(read, name):
    text, _, telling = FILES[name]
    clean = read(name, text)
    assert telling in repr(clean)
    for form, change in ORDINARY.items():
        assert read(name, change(text)) == clean, form
    if name in COMMENTED:
        assert read(name, f"// Mine.\n{text.rstrip()[:-1]}, /* last */ }}") == clean


@pytest.mark.parametrize("name", [name for name in FILES if name != "events.jsonl"])
def test_a_slip_is_named_with_its_line_and_another_encoding_is_never_misread(read, name):
    text = FILES[name][0]
    with pytest.raises(OrcaError, match=rf"{name}.* line 2\b"):
        read(name, text.replace("\n", "\n```\n", 1))
    clean = read(name, text)
    for encoding in ("utf-16", "cp1252"):
        try:
            assert read(name, text.encode(encoding)) == clean
        except OrcaError as error:
            assert name in error.message and "utf-8" in error.message.lower()


@pytest.mark.parametrize("name", ["a.toml", "a.yaml"])
def test_a_slip_in_an_agents_settings_is_placed_but_not_quoted(name):
    text = "a = 1\nkey = hunter2 x\n" if name == "a.toml" else "a: 1\nkey: hunter2: x\n"
    with pytest.raises(OrcaError, match="at line 2") as refused:
        documents.parse(text.encode(), Path(name))
    assert "hunter2" not in str(refused.value)
