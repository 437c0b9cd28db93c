"""The docs stay in step with the code."""

import re
import shlex
from pathlib import Path

import pytest
import typer

from orca_runner.cli.forking import with_default_card
from orca_runner.cli.main import build_app
from tests.cli.reference import reference

ROOT = Path(__file__).parents[1]
PAGES = sorted(page for pattern in ("*.md", "docs/*.md", "spec/*.md") for page in ROOT.glob(pattern))
SHARED = {"--json", "--ci", "--verbose", "--no-color", "--help", "--version"}
# Those of agents and other programs. The pages about agents and matching have little else.
FOREIGN = {"--continue", "--dangerously-skip-permissions", "--token", "--wait"}
COMMANDS = typer.main.get_group(build_app()).commands


def flags_of(*names):
    params = (param for name in names for param in COMMANDS[name].params)
    return SHARED | {flag for param in params for flag in (*param.opts, *param.secondary_opts)}


def test_the_command_reference_is_current():
    assert (ROOT / "docs/cli.md").read_text() == reference(), "docs/architecture.md says how to make it anew"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]


def test_the_index_leads_to_every_page():
    index = (ROOT / "docs/README.md").read_text()
    assert [page.name for page in ROOT.glob("docs/*.md") if f"({page.name})" not in index] == ["README.md"]


def test_every_example_parses():
    text = "\n".join(page.read_text() for page in PAGES)
    blocks = "\n".join(re.findall(r"(?s)(?:```sh|Examples:)\n(.*?)(?:```|\n\nOptions|\n\nArguments)", text))
    lines = re.findall(r"(?m)^ *(?:\w+=\S+ |.* && )?orca (.*?)(?: -- .*| \| .*)?$", blocks)
    assert len(lines) > 100
    for line in lines:
        name, *args = (arg for arg in shlex.split(line, comments=True) if arg not in SHARED)
        COMMANDS[name].make_context(name, with_default_card(args))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_command_and_flag_that_the_text_names_exists(page):
    spans = re.findall(r"`([^`]+)`", re.sub(r"(?s)```.*?```", "", page.read_text()))
    for first, *words in filter(None, (span.partition(" -- ")[0].split() for span in spans)):
        flags = {word for word in (first, *words) if re.fullmatch(r"--[a-z0-9-]+", word)}
        if first == "orca" and words and words[0][0].islower():
            assert flags <= flags_of(words[0])
        elif first in flags and page.name not in ("agents.md", "matching.md"):
            assert flags <= flags_of(*COMMANDS) | FOREIGN
