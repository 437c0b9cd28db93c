"""The viewer in headless Chromium. `opened` fails a test on any request, console line or dialog."""

import json
import re
import shlex
import shutil
import signal
from contextlib import suppress

import pytest
from playwright.sync_api import expect

from orca_runner import Orca, Reporter
from orca_runner.errors import UsageError
from orca_runner.runs.cursor import find_cursor
from orca_runner.views.comparison import Entry
from tests.runs.test_claude_code import FILES, HEADLESS, fix
from tests.support.forks import live, set_prices
from tests.support.origin import call
from tests.support.runs import AGENT_FILES, record, sh, succeeded
from tests.views.browser import opened
from tests.views.runs import HOSTILE, Run, bash, comparison_of, data_of, hostile_run


def tab(page, name):
    page.get_by_role("tab", name=name).click()
    return page.locator(".panel:visible")


def selected(page):
    return int(page.locator('.row[aria-selected="true"] .seq').inner_text())


def test_every_control_works_on_a_real_claude_code_run(any_user, claude, node_dependencies, browser):
    project = any_user.project(FILES | {path.name: path for path in node_dependencies.iterdir()})
    fetch = call("Bash", command="python3 -c \"import urllib.request as u; u.urlopen('https://docs.test')\"")
    recorded, _ = record(any_user, project, [fetch, *fix(project)], command=HEADLESS)
    run_id, orca = recorded.json["runId"], Orca(project, env=any_user.env)
    rows = orca.show().events
    sent = json.dumps(any_user.orca("prompt", "--json", cwd=project).json)
    assert '"name": "Bash"' in sent and "<cwd>" in sent and any_user.home.name not in sent
    assert "causes" not in {edge.rule for edge in orca.graph().edges}
    (change,) = orca.blame("last", "retry.js").changes
    assert (change.turn, change.calls[0].name) == (orca.bisect(verify="! node --test").turn, "Edit")

    with orca.ui() as viewer, opened(browser, viewer.url) as page:
        detail, tally = page.locator(".detail"), page.locator(".tally")
        for key, position in (
            ("j", 1),
            ("ArrowDown", 2),
            ("k", 1),
            ("End", -1),
            ("ArrowUp", -2),
            ("Home", 0),
        ):
            page.keyboard.press(key)
            assert selected(page) == rows[position].seq
        for key, turn in (("]", 1), ("]", 2), ("[", 1)):
            page.keyboard.press(key)
            assert selected(page) == next(row.seq for row in rows if row.turn == turn)
        page.keyboard.press("f")
        assert selected(page) == next(row.seq for row in rows if row.failed)

        page.keyboard.press("/")
        page.keyboard.type("NOT OK 1 - in milli")
        expect(tally).to_contain_text("2 of ")
        expect(detail).to_contain_text("# fail 1")
        detail.locator(".causes .link").click()
        expect(detail.locator("pre")).to_have_text("node --test --test-reporter=tap")
        expect(page.get_by_label("Search")).to_have_value("")

        page.get_by_role("button", name="failed", exact=True).click()
        expect(page.locator(".row")).to_have_count(sum(row.failed for row in rows))
        page.get_by_role("button", name="failed", exact=True).click()
        page.get_by_role("button", name="file", exact=True).click()
        expect(page.locator(".row")).to_have_count(1)
        expect(detail).to_contain_text("inferred: changed path appears in tool input")
        page.get_by_role("button", name="file", exact=True).click()

        point = [row.seq for row in rows if row.label == "request"][-1] - 1
        page.keyboard.press("End")
        page.locator(".row", has=page.locator(".seq", has_text=re.compile(f"^{point}$"))).click()
        detail.get_by_role("button", name="Copy").click()
        expect(detail.get_by_role("button", name="Copied")).to_be_visible()
        assert (
            page.evaluate("navigator.clipboard.readText()")
            == f"orca fork {run_id} --from {point} --model MODEL"
        )

        talk = tab(page, "Conversation")
        assert talk.locator(".speech").all_inner_texts() == ["Fix the failing test.", "Fixed."]
        expect(talk.locator(".card.failed").last).to_contain_text("# fail 1")
        assert talk.locator("details").count() > 6
        opened_folds = 0
        # Opening one can draw another inside it.
        while opened_folds < talk.locator("details").count():
            fold = talk.locator("details").nth(opened_folds)
            opened_folds += 1
            fold.locator("> summary").click()
            expect(fold.locator("> div > *").first).to_be_visible()
        expect(talk.locator("details", has_text="Shell").last).to_contain_text("# pass 1")
        expect(talk.locator(".fork code")).to_have_count(6)

        changes = tab(page, "Changes")
        expect(changes.locator("h3")).to_have_text("Turn 4")
        expect(changes.locator(".added span")).to_have_text("+exports.delay = (text) => ms(text);")
        colour = "node => getComputedStyle(node).backgroundColor"
        assert len({changes.locator(sort).evaluate(colour) for sort in (".added", ".removed", ".kept")}) == 3

        expect(tab(page, "Network")).to_contain_text("docs.test:443")
        bars = tab(page, "Usage").locator(".chart").first.locator(".bar")
        expect(bars).to_have_count(6)
        bars.last.click()
        expect(detail).to_contain_text("Fixed.")
        page.locator(".concerns .link").click()
        expect(detail).to_contain_text("docs.test:443")

        light = page.locator("body").evaluate(colour)
        page.get_by_role("button", name="Dark theme").click()
        assert page.locator("body").evaluate(colour) != light
        page.get_by_role("button", name="Light theme").click()
        assert page.locator("body").evaluate(colour) == light


def test_replay_ui_shows_each_divergence_side_by_side(any_user, browser):
    project = any_user.project(AGENT_FILES)
    any_user.write(any_user.home, {"in/word": "first\n"})
    script = [sh("cp /in/word copy"), sh("cat copy"), "Done."]
    record(any_user, project, script, "--mount", "~/in:/in")
    any_user.write(any_user.home, {"in/word": "second\n"})
    process = any_user.popen(["orca", "replay", "--ui", "--json"], project)
    assert json.loads(process.stdout.readline())["divergences"] > 0
    url = next(found[1] for line in process.stderr if (found := re.search(r"ui.listening url=(\S+)", line)))
    with opened(browser, url) as page:
        left, right = page.locator(".sides:visible").first.locator(".side").all()
        expect(left).to_contain_text("-first")
        expect(right).to_contain_text("+second")
        assert left.bounding_box()["y"] == right.bounding_box()["y"]
        drift = page.locator(".card", has_text="a tool's output changed")
        assert drift.locator("pre :is(del, ins)").all_inner_texts() == ["first", "second"]
        page.locator(".panel:visible .link").first.click()
        expect(page.locator(".detail")).to_contain_text("fs.snapshot")
        expect(tab(page, "Conversation")).to_contain_text("Do the job.")
    process.send_signal(signal.SIGINT)
    assert process.wait() == 0


def test_a_compare_has_its_forks_diffs_side_by_side(any_user, browser):
    project = any_user.project(AGENT_FILES | {"answer": "0\n"})
    record(any_user, project, [sh("true"), "Done."])
    scripts = {
        "right": [sh("echo 42 > answer"), "It is **42**, in `answer`:\n```text\n**42**\n```"],
        "wrong": [sh("echo 7 > answer; echo > new"), "Done."],
        "deleted": [sh("echo 42 > answer"), "Done."],
    }
    set_prices(any_user, **{"scripted-model": 1, "right": 100})
    flags = ("--models", ",".join(scripts), "--verify", "grep -x 42 answer || ! echo not $(cat answer)")
    _, right, _, deleted = succeeded(live(any_user, project, scripts, "compare", *flags)[0]).json
    orca = Orca(project, env=any_user.env)
    shutil.rmtree(orca.open(deleted["forkRunId"]).dir)
    with orca.ui(right["compareId"]) as viewer, opened(browser, viewer.url) as page:
        assert page.locator("td .badge").all_inner_texts() == ["fail", "pass", "fail", "pass"]
        added = page.locator(".added span")
        assert added.all_inner_texts() == ["+42", "+7", "+"]
        boxes = [line.bounding_box() for line in added.all()]
        assert boxes[0]["y"] == boxes[1]["y"] and boxes[0]["x"] < boxes[1]["x"] == boxes[2]["x"]
        assert page.locator(".prose :is(b, code, pre)").all_inner_texts() == ["42", "answer", "**42**"]
        expect(page.locator(".note")).to_contain_text(f"{deleted['forkRunId']} is gone")
        page.get_by_text("Output of the check").nth(2).click()
        expect(page.get_by_text("not 7")).to_be_visible()
        for shown in (["+42"], ["+42", "+7", "+"]):
            page.get_by_role("button", name="wrong").click()
            assert added.all_inner_texts() == shown
        page.get_by_role("button", name="Copy").first.click()
        expect(page.get_by_role("button", name="Copied")).to_be_visible()
        assert page.evaluate("navigator.clipboard.readText()").endswith(shlex.join(flags))
        page.get_by_role("button", name="Dark theme").click()
        expect(page.locator("html")).to_have_attribute("data-theme", "dark")

    # A fork is shown with the model that answered, and at that model's price.
    shown = orca.show(right["forkRunId"], kinds=["model"])
    assert shown.events[0].detail.startswith("right, 1 message")
    assert shown.usage.live_cost == pytest.approx(right["cost"])
    assert shown.usage.cost == pytest.approx((shown.usage.input + shown.usage.output) * 100e-6)
    (setup,) = orca.diff_runs(shown.parent_run, shown.run_id).setup
    assert (setup.a, setup.b) == ("scripted-model", "right")

    # The page offers to fork wherever `orca fork` would not refuse or move.
    trace = orca.open(shown.parent_run)
    offered = [
        event["seq"] for event in data_of(orca.export(shown.parent_run).path)["events"] if "fork" in event
    ]
    accepted = []
    for event in trace.events():
        with suppress(UsageError):
            accepted += [event.seq] * (find_cursor(trace, event.seq, Reporter()).point == event.seq)
    assert offered == accepted != []


def test_playback_keeps_the_recorded_pace(reader, browser):
    run = Run(reader, pace_s=1000)
    run.turn(bash("ls"))
    with opened(browser, reader.api.export(run.end().id).path.as_uri()) as page:
        page.clock.install(time=0)
        page.clock.pause_at(60)
        page.keyboard.press("Space")
        page.clock.run_for(2_500_000)
        assert selected(page) == 2
        page.get_by_label("Speed").select_option("4")
        page.clock.run_for(600_000)
        assert selected(page) == 4
        page.get_by_role("button", name="Pause").click()
        page.clock.run_for(9_000_000)
        assert selected(page) == 4
        page.get_by_role("button", name="Play").click()
        page.clock.run_for(9_000_000)
        assert selected(page) == run.writer.events - 1
        expect(page.get_by_role("button", name="Play")).to_be_visible()


def test_a_long_unsealed_run_is_drawn_as_it_is_scrolled(reader, browser):
    run = Run(reader)
    for number in range(60):
        run.turn(bash(f"step {number}"))
        run.shell("git status", housekeeping=True)
        last = run.shell(f"step {number}", 1, f"out {number}", f"err {number}")
    with opened(browser, reader.api.export().path.as_uri(), color_scheme="dark") as page:
        expect(page.locator(".concerns")).to_contain_text("not sealed")
        expect(page.get_by_role("button", name="Light theme")).to_be_visible()
        expect(page.locator(".tally")).to_have_text(f"{last + 1 - 120} of {last + 1} events")
        page.get_by_role("button", name="housekeeping").click()
        expect(page.locator(".tally")).to_have_text(f"{last + 1} of {last + 1} events")
        page.locator(".scroller").evaluate("node => node.scrollTo(0, node.scrollHeight)")
        expect(page.locator(".row .seq").last).to_have_text(str(last))
        assert page.locator(".row").count() < 60

        talk = tab(page, "Conversation")
        assert talk.locator("article").count() < 60
        talk.evaluate("node => node.scrollTo(0, node.scrollHeight)")
        expect(talk.locator(".stderr pre").last).to_have_text("err 59")
        expect(talk).not_to_contain_text("git status")


def test_recorded_text_stays_text_on_every_tab(reader, browser):
    run = hostile_run(reader)
    entry = Entry(model=HOSTILE, verdict="error", error=HOSTILE, verify_output=HOSTILE, fork_run_id=run.id)
    comparison = comparison_of(run.dir, entry, command=HOSTILE, verify=HOSTILE)
    comparison.save(reader.project)

    def check(page):
        page.locator("details").evaluate_all("folds => folds.forEach(fold => fold.open = true)")
        expect(page.locator("details:not(:has(div))")).to_have_count(0)
        text = page.locator(".page").text_content()
        assert r'</script><img src=x onerror="alert(1)"><!--<script>]]>&amp;\x1b[2J' in text
        assert all(line.isprintable() for line in text.split("\n"))
        assert (page.locator("img").count(), page.locator("script").count()) == (0, 2)

    with opened(browser, reader.api.export(run.id).path.as_uri()) as page:
        for name in ("Conversation", "Changes", "Network", "Usage", "Divergences", "Timeline"):
            tab(page, name)
        for _ in range(run.writer.events):
            check(page)
            page.keyboard.press("j")
    with opened(browser, reader.api.export(comparison.compare_id).path.as_uri()) as page:
        check(page)
