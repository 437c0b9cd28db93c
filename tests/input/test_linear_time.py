"""No parser takes quadratic time over one piece repeated, which is what an endless line or event is."""

import time
from contextlib import suppress
from pathlib import Path

import pytest

from orca_runner.agents import documents
from orca_runner.agents.env_file import mask_env, read_env
from orca_runner.agents.masking import Masker
from orca_runner.config.devcontainer import read_devcontainer
from orca_runner.dialects.dialect import ReplyReader
from orca_runner.dialects.registry import by_id
from orca_runner.errors import OrcaError
from orca_runner.runs.project_image import _READS_CONTEXT
from orca_runner.runtimes.screen import Screen, answer_questions, split_input
from orca_runner.sidecar.hosts import pattern_of, place_of
from orca_runner.sidecar.strokes import Stroke, tidy
from tests.dialects.forks import relayed
from tests.support.lab import wide

SMALL, FACTOR = 20_000, 8


def pieces(text, size=64):
    return [text[at : at + size].encode() for at in range(0, len(text), size)]


def reply(text):
    reader = ReplyReader(by_id("anthropic"))
    return [*map(reader.feed, pieces(text, 8)), reader.close()]


def screen(text):
    shown = Screen(0)
    for piece in pieces(text, 4096):
        shown.feed(piece, 0)
        answer_questions(piece, {})


def pattern(text):
    place_of(text, 443)
    with suppress(ValueError):
        pattern_of(text)


def settings(name):
    return lambda text: Masker().json(documents.parse(text.encode(), Path(name)))


CHAT_TEXT = 'data: {"choices":[{"delta":{"content":"a"}}]}\n\n'
CHAT_CALL = (
    'data: {"choices":[{"delta":{"tool_calls":[{"index":0,"function":{"name":"a","arguments":"1"}}]}}]}\n\n'
)
COMMON = [
    "a",
    " ",
    "\n",
    "\r",
    "\\",
    '"',
    "'",
    "#",
    "a ",
    "a\n",
    "-",
    "a.",
    "a:",
    "a=",
    "[",
    "{",
    "${",
    "/",
    "@",
]
# A parser, the texts that it is begun with, and pieces to repeat besides the common ones.
PARSERS = {
    "reply": (reply, ["", "data: ", "{", "x\n{"], ["data:\n", "data: {}\n\n", ":\n"]),
    "reworded reply": (
        lambda text: relayed("anthropic", "openai", pieces(text)),
        [""],
        [CHAT_TEXT, CHAT_CALL],
    ),
    "host": (pattern, ["", "[", "*."], [":", "1."]),
    "env": (
        lambda text: mask_env(text.encode(), Masker(), ".env", read_env(text.encode(), {})),
        ["", "A=", 'A="', "# ", "A=b #"],
        ["A=b\n", 'A="\n', "${A}", "${A:-", "export ", "://"],
    ),
    "devcontainer": (
        lambda text: read_devcontainer(Path("a"), (text + '"}').encode()),
        ["", ",", '{"image": "'],
        ["/*", "//", ", ", "${env:", "${env:a:"],
    ),
    "dockerfile": (lambda text: _READS_CONTEXT.search(text.encode()), ["", "ONBUILD"], ["ONBUILD "]),
    "json": (lambda text: settings("a.json")(text + '"}'), ['{"a": "', '{"'], ["://", "--key "]),
    "toml": (settings("a.toml"), ["", "a = ", "["], []),
    "yaml": (settings("a.yaml"), ["", "a: "], ["- ", "1:"]),
    "screen": (screen, ["", "\x1b[", "\x1b]"], ["\x1b", "\x1b[", "\x1b]", "1;"]),
    "keys": (split_input, ["\x1b", "\x1b[", "\x1b[<"], ["\x1b[", "1", "1;", "1:", "\x1bP>|"]),
    "strokes": (
        lambda text: tidy([Stroke(one.decode()) for one in pieces(text, 4)], [], lambda line: "k" in line),
        [""],
        ["k\r", "\x7f", "\x1b["],
    ),
}


def cpu_s(parse, text):
    began = time.thread_time()
    with suppress(OrcaError):
        parse(text)
    return time.thread_time() - began


def grows_faster(parse, start, unit):
    """By CPU time, with room for noise: in quadratic time, eight times the text takes 64 times as long."""
    small, large = (start + unit * (size // len(unit)) for size in (SMALL, SMALL * FACTOR))
    return all(cpu_s(parse, large) > 0.2 + 3 * FACTOR * cpu_s(parse, small) for _ in range(2))


@pytest.mark.parametrize(
    ("name", "start", "unit"),
    [
        ("reply", "", " "),
        ("reply", "x\n{", "{"),
        ("host", "[", ":"),
        ("dockerfile", "", "\n"),
        ("toml", "", "a."),
    ],
)
def test_time_grows_with_the_text_for_the_likeliest_pieces(name, start, unit):
    assert not grows_faster(PARSERS[name][0], start, unit)


@pytest.mark.wide
def test_the_measure_notices_quadratic_time():
    assert grows_faster(lambda text: sum(n * m for n in range(len(text) // 25) for m in range(n)), "", "a")


@pytest.mark.timeout(1800)
@pytest.mark.parametrize("name", [wide(name) for name in PARSERS])
def test_time_grows_with_the_text_whatever_is_repeated(name):
    parse, starts, own = PARSERS[name]
    assert [
        (start, unit) for start in starts for unit in COMMON + own if grows_faster(parse, start, unit)
    ] == []
