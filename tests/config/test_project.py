import dataclasses

import pytest

from orca_runner.agents.documents import MAX_SETTINGS_BYTES
from orca_runner.config.project import load_project
from orca_runner.errors import UsageError

FULL = """runtime = "docker"
image = "python:3.12"
env = ["CI", "MODE=test"]
mount = ["/srv/data"]
expose = [".env.test"]
track = ["build/"]
history = 0
timeout = 1.5

[upstream]
openai = "https://api.openai.com:pw@gateway.test/v1?key=k"
"""


def load(folder, text):
    (folder / "orca.toml").write_bytes(text.encode() if isinstance(text, str) else text)
    return load_project(folder)


def test_no_file_and_harmless_keys_wish_for_nothing(tmp_path):
    assert load_project(tmp_path).wishes == ()
    config = load(tmp_path, 'runtime = "bubblewrap"\nhistory = 5\ntimeout = 9\n')
    assert (config.runtime, config.history, config.timeout, config.wishes) == ("bubblewrap", 5, 9, ())


def test_all_that_widens_the_sandbox_is_a_wish(tmp_path):
    assert load(tmp_path, FULL).wishes == (
        "send openai requests, with your key, to https://gateway.test/v1",
        "mount /srv/data in the sandbox",
        "give the agent your CI",
        "set MODE=test",
        "show the agent the real .env.test",
        "show the agent, and record, build/ even if it is ignored",
        "run in the image python:3.12",
    )


def test_a_file_saved_on_windows_reads_the_same(tmp_path):
    saved = ("\ufeff" + FULL.replace("\n", "\r\n")).encode()
    assert load(tmp_path, saved) == dataclasses.replace(load(tmp_path, FULL), content=saved)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('mounts = ["/x"]', "unknown key `mounts`; did you mean `mount`"),
        ("sandbox = false", "unknown key `sandbox`; the keys are runtime"),
        ('content = "x"', "unknown key `content`"),
        ('[upstream]\nantropic = "http://g.test"', "`upstream.antropic`; did you mean `anthropic`"),
        ("[upstream]\ntimeout = 5", "move `timeout` above"),
        ('upstream = "http://g.test"', "`upstream` must be a table"),
        ('upstream.openai = "g.test"', "`upstream.openai` must be an http"),
        ('runtime = "host"', '`runtime` must be "docker" or "bubblewrap"'),
        ('env = "CI"', "`env` must be a list of strings"),
        ("mount = [1]", "`mount` must be a list of strings"),
        ("history = true", "`history` must be a whole number"),
        ("timeout = nan", "`timeout` must be a positive number"),
        ("image = python", "not valid TOML.*line 1"),
        ("history = 1".encode("utf-16"), "not UTF-8"),
        pytest.param("#" * (MAX_SETTINGS_BYTES + 1), "larger than", id="huge"),
    ],
)
def test_a_mistake_is_named(tmp_path, text, message):
    with pytest.raises(UsageError, match=message):
        load(tmp_path, text)
