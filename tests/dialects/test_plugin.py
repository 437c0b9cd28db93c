"""A third party's dialect loads through an entry point, and then works with all of ours."""

import json
from importlib.metadata import entry_points
from pathlib import Path

import pytest

from orca_runner import plugins
from orca_runner.dialects import registry
from orca_runner.dialects.conversation import Text
from orca_runner.dialects.translation import Target, Translator
from orca_runner.errors import UsageError
from orca_runner.scripted.server import Response, Server
from tests.dialects.agents import TARGETS, send
from tests.dialects.forks import question, translate
from tests.dialects.samples import sse
from tests.replay.builders import level, outcome
from tests.support.runs import replays_exactly, succeeded

MORSE = "morse = tests.dialects.plugin:Morse"
ASKED = {"model": "m", "lines": [{"who": "user", "says": "Hi."}], "stream": True}


@pytest.fixture
def install(tmp_path, monkeypatch):
    def package(*lines, newline="\n"):
        info = tmp_path / "orca_morse-1.0.dist-info"
        info.mkdir()
        (info / "METADATA").write_text("Metadata-Version: 2.1\nName: orca-morse\nVersion: 1.0\n")
        declared = [f"[{registry.GROUP}]", *lines, "", "[console_scripts]", "tap = orca_morse:main", ""]
        (info / "entry_points.txt").write_text("\n".join(declared), newline=newline)
        monkeypatch.syspath_prepend(tmp_path)
        registry.installed.cache_clear()

    yield package
    registry.installed.cache_clear()


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_entry_points_are_read_as_python_reads_them(install, newline):
    install("# old = orca_morse:Old", f"{MORSE} [fast]", newline=newline)
    declared = {(point.name, f"{point.module}:{point.attr}") for point in entry_points(group=registry.GROUP)}
    assert set(plugins.entry_points(registry.GROUP).items()) == declared
    assert registry.for_path("/v1/tap").id == "morse"


@pytest.mark.parametrize("ours", TARGETS)
def test_it_is_translated_to_and_from_each_of_ours(install, origin, ours):
    install(MORSE)
    outbound = Translator(TARGETS[ours]).request("morse", "/v1/tap", {}, json.dumps(ASKED).encode())
    response = send(origin(["Hello to you."]), TARGETS[ours], outbound)
    reply = outbound.reply(response.status, "text/event-stream")
    given = b"".join(map(reply.feed, response.body)) + reply.end()
    assert given == b'data: {"says":"Hello to"}\n\ndata: {"says":" you."}\n\ndata: {"over":true}\n\n'

    sent = translate(ours, question(ours, stream=True), Target("morse", "m", None))
    assert (sent.outbound.path, sent.wire["lines"]) == ("/tap", ASKED["lines"])
    reply = sent.outbound.reply(200, "text/event-stream")
    given = reply.feed(sse([{"says": "Dot "}, {"says": "dash.", "over": True}])) + reply.end()
    heard = registry.by_id(ours).decode_reply(given, True)
    assert ([b.text for b in heard.blocks if isinstance(b, Text)], heard.stop_reason) == (
        ["Dot dash."],
        "end_turn",
    )


def test_its_requests_are_matched(install):
    install(MORSE)
    assert level(outcome(ASKED, dict(reversed(ASKED.items())), "morse")) == "exact"
    assert level(outcome(ASKED, {**ASKED, "lines": [{"who": "user", "says": "Bye."}]}, "morse")) == "miss"


def test_it_cannot_take_the_id_of_one_of_ours(install):
    install("anthropic = tests.dialects.plugin:Morse")
    assert registry.by_id("anthropic").history_field == "messages"


@pytest.mark.parametrize("place", ["no_such_module:Morse", "tests.dialects.plugin:MorseBridge"])
def test_one_that_is_broken_is_named(install, place):
    install(f"morse = {place}")
    with pytest.raises(UsageError, match=place):
        registry.installed()


class Tapper(Server):
    def respond(self, request):
        if request.route != "/v1/tap":
            return Response(b"{}", 404)
        self.key = request.headers.get("x-key")
        return Response(json.dumps({"says": f"From {request.json['model']}.", "over": True}).encode())


def test_it_is_recorded_replayed_and_forked_onto(any_user):
    declared = f"[{registry.GROUP}]\nmorse = orca_morse:Morse\n"
    package = {
        "orca_morse.py": Path(__file__).with_name("plugin.py"),
        "m-1.dist-info/entry_points.txt": declared,
    }
    any_user.write(any_user.home / "site", package)
    any_user.env["PYTHONPATH"] = str(any_user.home / "site")
    project = any_user.project({})
    agent = f"curl -s --json '{json.dumps(ASKED | {'stream': False})}' $OPENAI_BASE_URL/tap"
    with Tapper() as server:
        env = {"OPENAI_BASE_URL": server.url}
        assert (
            "From m."
            in succeeded(any_user.orca("record", "--", "sh", "-c", agent, cwd=project, env=env)).stdout
        )
        replays_exactly(any_user, project, 1)
        env = {"MORSE_BASE_URL": server.url, "MORSE_API_KEY": "made-up-0123"}
        forked = succeeded(any_user.orca("fork", "--model", "morse/other", cwd=project, env=env))
    assert ("From other." in forked.stdout, server.key) == (True, "made-up-0123")
