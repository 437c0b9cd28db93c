"""What `orca export` writes and `orca ui` serves, as far as that needs no browser."""

import base64
import http.client
import io
import json
import random
import re
import shutil
import signal
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit
from xml.etree import ElementTree

import pytest
import resvg_py
from PIL import Image

from orca_runner import Orca
from orca_runner.errors import TraceError, UsageError
from orca_runner.views.comparison import Entry
from tests.support.forks import live
from tests.support.runs import AGENT_FILES, fingerprint, record, sh, succeeded
from tests.views.runs import HOSTILE, Run, bash, comparison_of, data_of, hostile_run


def texts_of(path):
    return [node.text for node in ElementTree.parse(path).iter() if node.tag.endswith("}text")]


def failing(reader):
    run = Run(reader, {"a.py": "1\n"})
    run.turn(("Edit", {"file_path": "/srv/shop/a.py"}), files={"a.py": "2\n"})
    run.turn(bash("make test"))
    run.shell("make test", 2)
    return run.end()


def test_diffs_lose_their_secrets_though_the_snapshots_keep_them(reader):
    noise = base64.b64encode(random.Random(1).randbytes(48 * 12)).decode()
    lines = [noise[at : at + 64] for at in range(0, len(noise), 64)]
    # A line that only its header, far above the hunk, gives away.
    plain_line = "Aa1a" * 16
    header = "-----BEGIN " + "PRIVATE KEY-----"
    shaped, in_vault, own_key = (
        "ghp_" + noise[:60].translate(str.maketrans("+/", "ab")),
        "tulip7garden",
        "plain-old-words",
    )
    run = Run(reader, {"k": "\n".join([header, *lines, ""])}, question=f'password="{in_vault}"')
    changed = {
        "k": "\n".join([header, *lines, plain_line, ""]),
        "notes": f"kept text\n{shaped}\nsay {in_vault} or {own_key}\n",
        "a.bin": b"\0" + shaped.encode(),
    }
    run.turn(bash("./setup"), files=changed)
    before = fingerprint(run.end().dir)
    secrets = (shaped, in_vault, own_key, plain_line, lines[-1])
    assert all(secret.encode() in reader.api.diff().patch for secret in secrets)

    comparison = comparison_of(run.dir, Entry(model="a", verdict="pass", baseline=True))
    comparison.save(reader.project)
    api = Orca(reader.project, env=reader.env | {"SOME_API_KEY": own_key})
    for name in (run.id, comparison.compare_id):
        written = api.export(name)
        page = written.path.read_text()
        assert [secret for secret in secrets if secret in page] == []
        assert "+kept text" in page and "binary file of" in page and written.redacted >= 4
    assert fingerprint(run.dir) == before


def test_a_secret_that_a_late_file_gives_away_leaves_the_early_events_too(reader):
    run = Run(reader, {"a": "1\n"})
    run.turn(bash("cat word"), output="it is tulip7garden")
    for turn in range(30):
        run.turn(bash(f"echo {turn}"))
    run.turn(bash("./setup"), files={"settings": 'password="tulip7garden"\n'})
    assert b"tulip7garden" in (run.end().dir / "events.jsonl").read_bytes()
    page = reader.api.export().path.read_text()
    assert "it is \\u003csecret:password:" in page and "tulip7garden" not in page


def test_export_says_what_it_writes_and_the_page_refers_to_nothing(reader):
    run = failing(reader)
    result = succeeded(reader.cli("export", "-o", "run.html", "--json"))
    path = Path(result.json["path"])
    assert f"export.writing path={path} bytes={path.stat().st_size}" in result.stderr
    assert "the system prompt" in result.stderr and "1 diff" in result.stderr
    page = path.read_text()
    assert "default-src 'none'" in page and "unsafe" not in page
    assert re.findall(r'https?:|url\(|@import|src="|href="(?!data:)', page) == []
    assert data_of(path)["runId"] == run.id


def test_a_page_names_the_blobs_and_snapshots_that_it_cannot_read(reader):
    run = Run(reader, {"a": "1\n"})
    run.turn(bash("cat big"), output="line\n" * 30_000, files={"a": "2\n"})
    run.end()
    assert "characters are left out of this page" in reader.api.export().path.read_text()
    shutil.rmtree(run.dir / "blobs")
    for folder in (run.dir / "fs/objects").glob("??"):
        shutil.rmtree(folder)
    data = data_of(reader.api.export().path)
    damage = " ".join(concern["text"] for concern in data["concerns"] if concern["kind"] == "damage")
    assert "blob" in damage and "tree" in damage
    assert ["model", "Model", "Done."] in [part for event in data["events"] for part in event["parts"]]


def test_ui_serves_its_page_on_loopback_and_nothing_else(reader):
    run = failing(reader)
    process = reader.popen(["orca", "ui", "--json"], reader.project)
    url = urlsplit(json.loads(process.stdout.readline())["url"])

    def ask(path=url.path, method="GET", host=url.netloc):
        connection = http.client.HTTPConnection(url.hostname, url.port)
        connection.request(method, path, headers={"Host": host})
        response = connection.getresponse()
        return response.status, run.id.encode() in response.read()

    assert ask() == ask(host=f"localhost:{url.port}") == (200, True)
    assert (
        ask(host=f"other.test:{url.port}") == ask(host="localhost.other.test") == ask(host="") == (403, False)
    )
    assert (
        ask("/")
        == ask(url.path[:-1])
        == ask("/manifest.json")
        == ask(f"/.orca/runs/{run.id}/events.jsonl")
        == (404, False)
    )
    assert ask(method="POST") == (501, False)
    sockets = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()]
    listening = [
        fields[1] for fields in sockets if fields[3] == "0A" and fields[1].endswith(f":{url.port:04X}")
    ]
    assert listening == [f"0100007F:{url.port:04X}"]
    with pytest.raises(UsageError, match="cannot listen"):
        reader.api.ui(port=url.port)
    process.send_signal(signal.SIGINT)
    assert (process.wait(), process.stdout.read()) == (0, "")


@pytest.mark.parametrize("flag", ["--card", "--graph-card"])
def test_a_card_has_a_legend_and_a_command_that_draws_it_again(reader, flag):
    failing(reader)
    succeeded(reader.cli("export", flag, "card.svg"))
    path = reader.project / "card.svg"
    texts, drawn = texts_of(path), path.read_bytes()
    assert {"recorded", "failed", "exit 2", "make test"} <= set(texts)
    assert any("argv matches tool input" in text for text in texts)
    path.unlink()
    Run(reader).end()
    (command,) = (text[2:] for text in texts if text.startswith("$ "))
    succeeded(reader.run(["sh", "-c", command], reader.project))
    assert path.read_bytes() == drawn


def test_a_card_ends_where_it_is_told_to(reader):
    change = next(event.seq for event in reader.api.events(failing(reader).id) if event.type == "fs.change")
    for graph in (False, True):
        texts = texts_of(reader.api.card("last", "card.svg", to=change, graph=graph).path)
        assert [text for text in texts if text.startswith("#")][-1] == f"#{change}"


def test_png_and_gif_have_their_text_on_a_machine_with_no_fonts(reader, monkeypatch):
    monkeypatch.setattr(resvg_py, "svg_to_bytes", partial(resvg_py.svg_to_bytes, skip_system_fonts=True))
    failing(reader)
    png, gif = (
        Image.open(io.BytesIO(reader.api.card("last", name).path.read_bytes())) for name in ("a.png", "a.GIF")
    )
    assert (png.format, gif.format, png.width, gif.n_frames > 3) == ("PNG", "GIF", 2 * gif.width, True)
    for image in (png.reduce(2), gif):
        # Nothing but the title is drawn there.
        assert image.convert("L").crop((40, 36, 400, 64)).getextrema()[1] > 200


def test_a_compares_card_gives_verdicts_rates_and_its_command(reader):
    entries = [
        Entry(model="a", verdict="pass", cost=0.5),
        Entry(model="a", verdict="fail", sample=2, cost=0.25, edited_tests=("test_a.py",)),
        Entry(model="b", verdict="error", error="status 500"),
    ]
    comparison = comparison_of(failing(reader).dir, *entries)
    texts = texts_of(reader.api.share(comparison, "compare.svg").path)
    assert {"1/2 pass", "$0.3750", "error", "status 500", f"$ {comparison.command}"} <= set(texts)
    assert "pass rate 9% to 91% (95% interval); edited the tests" in texts


def test_recorded_text_stays_text_in_a_card(reader):
    run = hostile_run(reader)
    comparison = comparison_of(run.dir, Entry(model=HOSTILE, verdict="error", error=HOSTILE), command=HOSTILE)
    draws = [partial(reader.api.card, run.id, graph=graph) for graph in (False, True)]
    for draw in (*draws, partial(reader.api.share, comparison)):
        path = draw("card.svg").path
        tags = {node.tag.partition("}")[2] for node in ElementTree.parse(path).iter()}
        assert tags == {"svg", "title", "rect", "text", "path", "circle"}
        assert any("</script><img" in text for text in texts_of(path) if text)
        assert all(line.isprintable() for line in path.read_text().split("\n"))
    assert Image.open(draws[1]("card.png").path).format == "PNG"


def test_a_diff_shows_carriage_returns_only_where_they_are_the_change(reader):
    run = Run(reader, {"dos": "a\r\nb\r\n", "turned": "a\n"})
    run.turn(bash("./edit"), files={"dos": "a\r\nc\r\n", "turned": "a\r\n"})
    changes = reader.api.show(run.end().id, kinds=["file"]).events
    diffs = [reader.api.event(run.id, change.seq).parts[0].text.partition("\n")[2] for change in changes]
    assert diffs == [" a\n-b\n+c\n", "-a\n+a\r\n"]


def test_the_replay_and_the_compare_of_a_bundle_are_shown_with_its_recording(any_user):
    source, project = any_user.project(AGENT_FILES), any_user.project({})
    run_id = record(any_user, source, [sh("echo made >file"), "Done."])[0].json["runId"]
    succeeded(any_user.orca("export", "-o", project / "fix.orca", cwd=source))
    orca = Orca(project, env=any_user.env)
    page = data_of(orca.export(orca.replay("fix.orca").trace_run_id, "pages/new/replay.html").path)
    assert (page["runId"], page["turns"]) == (run_id, 2)

    rows = live(any_user, project, {"other": ["No."]}, "compare", "fix.orca", "--models", "other")[0].json
    baseline = data_of(orca.export(rows[0]["compareId"][:8]).path)["entries"][0]
    assert (baseline["problems"], [file["path"] for file in baseline["files"]]) == ([], ["file"])
    with pytest.raises(TraceError, match=f"name one of {rows[0]['compareId']}"):
        orca.export("cmp_x")
    with pytest.raises(TraceError, match="orca ui cmp_"):
        orca.show(rows[0]["compareId"])
