import json
import re
from pathlib import Path

import pytest

from orca_runner.replay import rules
from orca_runner.replay.trees import VOLATILE_FILES
from tests.dialects.samples import REQUESTS, mutations
from tests.replay.builders import after, entry, find, ran, reminder, request, rules_used, said, tape_of, user

# In each sample, `«a|b»` is a value that may differ between runs, and `⟦a|b⟧` one that may not.
OUTPUTS = [
    ("pytest-timing", "«=====|====» ⟦2|3⟧ passed, 1 warning in «9.91s =====|61.02s (0:01:01) ===»"),
    ("pytest-timing", "1 ⟦passed|failed⟧ in «0.01|0.12»s"),
    (
        "pytest-timing",
        "== slowest ⟦2|3⟧ durations ==\n«0.20s call     a.py::t|\n(3 durations < 0.005s hidden.)»",
    ),
    ("unittest-timing", "Ran ⟦2|3⟧ tests in «0.001|0.104»s\n\nOK"),
    (
        "node-test-timing",
        "⟦ok|not ok⟧ 1 - adds\n  ---\n  duration_ms: «0.98|12.5»\n  ...\n# duration_ms «66.3|7»",
    ),
    ("node-test-timing", "⟦✔|✖⟧ adds («1.04|0.9»ms)\n\u2139 duration_ms «54.5|61.25»"),
    ("jest-timing", "PASS a.test.js«| (5.2 s)»\n  ⟦✓|✕⟧ adds«| (3 ms)»"),
    ("jest-timing", "Snapshots:   ⟦0|1⟧ total\nTime:        «0.43 s|1.2 s, estimated 2 s»"),
    ("vitest-timing", " ✓ a.test.js (⟦2|3⟧ tests) «3|41»ms\n   Start at  «18:06:15|09:00:01»"),
    ("vitest-timing", " Tests  ⟦2|3⟧ passed\n   Duration  «623ms|1.2s» (transform «37|9»ms, tests «4|5»ms)"),
    ("mocha-timing", "    ✔ adds«| (61ms)»\n\n  ⟦1|2⟧ passing («64ms|2s»)"),
    ("go-test-timing", "--- ⟦PASS|FAIL⟧: TestAdd («0.00|0.01»s)\nok  \texample.test/calc\t«0.003s|(cached)»"),
    ("cargo-timing", "test result: ok. ⟦1|2⟧ passed; 0 filtered out; finished in «0.00|0.31»s"),
    ("cargo-timing", "    Finished `⟦test|dev⟧` profile [unoptimized] target(s) in «0.80s|1m 02s»"),
    ("shell-timing", "⟦3|4⟧ rows\n\nreal\t0m0.«029|118»s\nuser\t0m0.013s\nsys\t0m0.00«3|0»s"),
    ("npm-timing", "added ⟦3|4⟧ packages, and audited 9 packages in «435ms|2s»"),
    ("python-address", "<MagicMock name='mock.⟦x|y⟧' id='1398473«05446416|96092880»'>"),
    ("rust-thread-id", "thread 'a' («15065|7») panicked at src/lib.rs:⟦1|2⟧:16:"),
    ("python-address", "E  assert <calc.⟦Sum|Nil⟧ object at 0x7efc4e«3a5800|000010»> is None"),
    ("python-address", "<asyncio.locks.Event object at 0x7efc4e«3a5800|000010» [⟦unset|set⟧]>"),
    ("python-address", "<threading.Event at 0x7efc4e«3a5800|000010»: ⟦unset|set⟧>"),
    ("python-address", "<⟦unlocked|locked⟧ _thread.lock object at 0x7efc4e«3a5800|000010»>"),
    ("python-address", "<coroutine object ⟦main|run⟧ at 0x7efc4e«3a5800|000010»>"),
    ("python-address", "<t.test.<locals>.⟦A|B⟧ object at 0x7efc4e«3a5800|000010»>"),
    ("python-address", "<weakref at 0x7efc4e«3a5800|000010»; to '⟦A|B⟧' at 0x7efc4e«3a5900|000020»>"),
    ("python-address", "<function f at 0x7efc4e«3a5800|000010»> failed at 0x7efc4e⟦3a5900|000020⟧, twice"),
    ("python-address", "<Lock at 0x7efc4e«3a5800|000010»> in <Section at 0x⟦401000|402000⟧>"),
    ("ls-time", "-rw-r--r-- 1 me me 36 Jan  2 «17:59| 2027» ⟦a|b⟧.py"),
    ("ls-time", "-rw-r--r-- 1 me me   ⟦36|37⟧ «Jan  2 17:59|Feb 11 08:05» a.py"),
    (
        "ls-time",
        "-rw-r--r-- 1 me me 4.0K «2027-01-02 17:59|2027-01-03 08:05» a\n"
        "-rw-r--r-- 1 me me 2 Jan  2  ⟦2020|2021⟧ b",
    ),
    ("task-duration", "<usage>total_tokens: 8\ntool_uses: ⟦0|1⟧\nduration_ms: «61|1200»</usage>"),
]
HARNESS_TEXTS = [
    ("date", "Due on 2027-01-⟦05|06⟧.\nToday's date is «2027-01-02|2027-03-04»."),
    ("date", "⟦bash|zsh⟧ <current_date>«2027-01-02|2027-03-04»</current_date>"),
    ("date", "- Shell: SHELL=⟦sh|zsh⟧\n- Language: English\n- Current date: «2027-01-02|2027-03-04»"),
    ("date", "<CURRENT_DATETIME>\nThe current date and time is: «2027-01-02T09:15|2027-03-04T10:00»\n⟦a|b⟧"),
    ("kernel-release", "- Platform: Linux-«6.1.0-9|7.3.0-generic»-⟦x86_64|aarch64⟧-with-glibc2.36"),
    ("kernel-release", " - Shell: ⟦bash|zsh⟧\n - OS Version: Linux «6.1.0-9|7.3.0-generic»"),
    ("billing-line", "x-anthropic-billing-header: cc_version=2.1; cch=«0a1|ff3»;\nBe ⟦brief|kind⟧."),
    ("task-duration", "<usage><tool_uses>⟦0|1⟧</tool_uses><duration_ms>«61|55»</duration_ms></usage>"),
]


def spell(sample, volatile, real):
    text = re.sub(r"«(.*?)\|(.*?)»", lambda choice: choice[1 + volatile], sample, flags=re.S)
    return re.sub(r"⟦(.*?)\|(.*?)⟧", lambda choice: choice[1 + real], text)


def compare(build, sample, real=0):
    return rules_used(build(spell(sample, 0, 0)), build(spell(sample, 1, real)))


@pytest.mark.parametrize(("rule", "sample"), OUTPUTS)
def test_a_rule_hides_its_value_in_a_commands_output_and_nothing_else(rule, sample):
    assert compare(lambda text: after("make check", text), sample) == {rule}
    assert compare(lambda text: after("make check", text), sample, real=1) is None


@pytest.mark.parametrize(("rule", "sample"), HARNESS_TEXTS)
def test_a_rule_hides_its_value_in_the_agents_own_text_and_nothing_else(rule, sample):
    builds = [lambda text: request(user("Hi"), system=text), lambda text: request(user("Hi"), entry(text))]
    if rule != "billing-line":
        builds.append(lambda text: request(user(reminder(text) + "Hi")))
        builds.append(lambda text: after("cat a", "a\n" + reminder(text)))
    for build in builds:
        assert compare(build, sample) == {rule}
        assert compare(build, sample, real=1) is None


@pytest.mark.parametrize(("rule", "sample"), OUTPUTS + HARNESS_TEXTS)
def test_no_rule_applies_to_the_user_the_model_or_a_file(rule, sample):
    for build in (
        lambda text: request(user(reminder("A note."), text)),
        lambda text: request(user("Hi"), said(text), user("Go on")),
        lambda text: after("notes.txt", text, tool="Read"),
        lambda text: after("cd docs && grep -E 'a|b' notes.txt | head", text),
    ):
        assert compare(build, sample) is None


def test_saved_output_that_is_read_back_is_still_a_commands_output():
    sample = "1\t.\n2\t1 passed in «0.01|0.12»s"
    assert compare(lambda text: after("/t/tasks/b1.output", text, tool="Read"), sample) == {"pytest-timing"}


def test_a_rule_counts_only_the_requests_in_which_it_hid_something():
    def turns(day, seconds):
        first = request(user("Hi"), system=f"Today's date is {day}.")
        second = {**first, "messages": [user("Hi"), *ran("pytest", f"1 passed in {seconds}s")]}
        return [first, second, {**second, "messages": [*second["messages"], said("Done"), user("Thanks")]}]

    for live, counts in [("0.10", {}), ("0.25", {"pytest-timing": 2})]:
        tape = tape_of(*turns("2027-01-02", "0.10"))
        assert [find(tape, wire).seq for wire in turns("2027-01-02", live)] == [0, 1, 2]
        assert tape.normalised == counts


def test_session_ids_cache_markers_and_the_form_of_content_do_not_matter():
    marked = {
        "role": "user",
        "content": [{"type": "text", "text": "Hi", "cache_control": {"type": "ephemeral"}}],
    }
    recorded = request(marked, metadata={"user_id": "one"})
    live = request({"role": "user", "content": "Hi"}, metadata={"user_id": "two"})
    assert rules_used(recorded, live) == {"metadata", "cache-marker", "string-or-blocks"}


def test_the_spelling_of_json_does_not_matter():
    wire = after("ls", "é")
    live = json.dumps({**wire, "temperature": None}, indent=1, sort_keys=True, ensure_ascii=False).encode()
    assert rules_used(wire, live) == {"json-form"}


@pytest.mark.parametrize(
    ("recorded", "live"),
    [({"cache_control": 1}, {"cache_control": 2}), (1, True), ({"a": None}, {}), (2**70, 2**70 + 1)],
)
def test_the_input_of_a_tool_is_compared_strictly(recorded, live):
    assert rules_used(after(recorded, "ok"), after(live, "ok")) is None


def test_the_order_of_tools_does_not_matter():
    tools = [{"name": name, "input_schema": {}} for name in "ab"]
    assert rules_used(request(user("Hi"), tools=tools), request(user("Hi"), tools=tools[::-1])) == {
        "tool-order"
    }


def parallel(dialect, results, ids="ab"):
    if dialect == "anthropic":
        calls = [{"type": "tool_use", "id": i, "name": "t", "input": {"n": n}} for n, i in enumerate(ids)]
        blocks = [{"type": "tool_result", "tool_use_id": i, "content": text} for i, text in results]
        return {"messages": [{"role": "assistant", "content": calls}, {"role": "user", "content": blocks}]}
    if dialect == "openai":
        calls = [{"id": i, "function": {"name": "t", "arguments": str(n)}} for n, i in enumerate(ids)]
        answers = [{"role": "tool", "tool_call_id": i, "content": text} for i, text in results]
        return {"messages": [{"role": "assistant", "tool_calls": calls}, *answers]}
    if dialect == "gemini":
        calls = [{"functionCall": {"id": i, "name": "t", "args": {"n": n}}} for n, i in enumerate(ids)]
        parts = [{"functionResponse": {"id": i, "name": "t", "response": {"output": t}}} for i, t in results]
        return {"contents": [{"role": "model", "parts": calls}, {"role": "user", "parts": parts}]}
    calls = [
        {"type": "function_call", "call_id": i, "name": "t", "arguments": str(n)} for n, i in enumerate(ids)
    ]
    return {
        "input": calls + [{"type": "function_call_output", "call_id": i, "output": t} for i, t in results]
    }


@pytest.mark.parametrize("dialect", REQUESTS)
def test_results_may_come_in_any_order_but_belong_to_their_calls(dialect):
    def used(*live):
        return rules_used(parallel(dialect, ["a1", "b2"]), parallel(dialect, *live), dialect)

    assert used(["b2", "a1"]) == {"tool-result-order"}
    assert used(["x1", "y2"], "xy") == {"tool-call-id"}
    assert used(["b1", "a2"]) is None
    assert used(["y1", "x2"], "xy") is None
    assert used(["a1", "b2"], "ba") is None


def test_the_ids_that_openai_clients_make_up_do_not_matter():
    def wire(run):
        item = {"type": "message", "id": run, "role": "user", "content": "Hi"}
        return {"input": [item], "prompt_cache_key": run, "client_metadata": {"turn": run}, "user": run}

    assert rules_used(wire("a"), wire("b"), "openai-responses") == {
        "item-id",
        "cache-key",
        "metadata",
        "user-id",
    }


@pytest.mark.parametrize("dialect", REQUESTS)
def test_any_other_change_to_a_request_is_reported(dialect):
    hidden = [at for at, live in mutations(REQUESTS[dialect]) if rules_used(REQUESTS[dialect], live, dialect)]
    # An item's id, and the id of a call that no result answers.
    allowed = [("input", 3, "id"), ("input", 6, "call_id")] if dialect == "openai-responses" else []
    assert hidden == allowed


def test_the_manual_names_every_rule():
    manual = (Path(__file__).parents[2] / "docs/matching.md").read_text()
    fields = rules.REQUEST_FIELDS | rules.MESSAGE_FIELDS
    names = {*rules.SHAPE_RULES, *fields.values(), *(rule.name for rule in rules.TEXT_RULES), *VOLATILE_FILES}
    assert [name for name in names if f"`{name}`" not in manual] == []
