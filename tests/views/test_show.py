"""`orca show`, `graph` and `blame`."""

import json
from pathlib import Path

import pytest

from orca_runner.errors import UsageError
from tests.support.runs import fingerprint, succeeded
from tests.views.runs import Run, bash, hostile_run


def concerns(reader, run):
    return [(concern.kind, concern.text) for concern in reader.api.show(run.id).concerns]


def test_a_failed_check_in_a_run_that_exited_0_comes_first(reader):
    run = Run(reader)
    run.turn(bash("cd api && python -m pytest -q"), output="boom", failed=True)
    run.refuse("registry.test:443")
    run.end()
    lines = succeeded(reader.cli("show")).stdout.splitlines()
    assert lines[2] == "Looks wrong:"
    assert "`cd api && python -m pytest -q` failed the last time it ran, yet the run exited 0" in lines[3]
    assert "registry.test:443" in lines[4]


@pytest.mark.parametrize(
    ("turns", "worrying"),
    [
        ([("pytest -x", "boom", True), ("pytest", "3 passed", False)], False),
        ([("pytest", "3 passed", False), ("pytest", "boom", True)], True),
        ([("pytest", "boom", True), ("ruff check", "fine", False)], True),
        ([("npm test | tail", "Tests: 1 failed, 13 passed", False)], True),
        ([("cargo test", "3 passed; 0 failed", False)], False),
        ([("grep -r pytest .", "", True), ("cat pytest.ini", "no such file", True)], False),
    ],
)
def test_a_check_counts_by_how_it_last_ended(reader, turns, worrying):
    run = Run(reader)
    for command, output, failed in turns:
        run.turn(bash(command), output=output, failed=failed)
    assert [kind for kind, _ in concerns(reader, run.end())] == ["check"] * worrying


def test_shells_show_what_the_model_asked_and_housekeeping_is_folded(reader):
    run = Run(reader)
    run.turn(bash("make test"))
    run.shell("git status", 128, housekeeping=True)
    run.refuse("telemetry.test:443", quiet=True)
    result = run.shell("make test", 2, "building\n", "no rule\n")
    shown = reader.api.show(run.end().id, kinds=["shell", "net"])
    assert [(row.label, row.detail) for row in shown.events] == [
        ("exec", "make test"),
        ("exit 2", "make test  stderr: no rule"),
    ]
    assert (shown.folded, [(concern.kind, concern.seq) for concern in shown.concerns]) == (
        3,
        [("check", result)],
    )
    assert len(reader.cli("show", "--kind", "shell,net", "--all", "--json").json["events"]) == 5
    assert "stdout:\n  building\n\nstderr:\n  no rule\n" in reader.cli("show", "--event", result).stdout


def test_errors_and_refusals_of_the_model_are_named_once_each(reader):
    run = Run(reader)
    for _ in range(2):
        run.turn(status=529, error="Overloaded")
    run.turn(stop_reason="refusal")
    assert concerns(reader, run.end(3)) == [
        ("exit", "the run exited 3"),
        ("model", "a call of the model failed: Overloaded (2 times)"),
        ("model", "the model refused to answer"),
    ]


@pytest.mark.parametrize(
    ("commands", "loops"),
    [
        ("abcd", []),
        ("aab", []),
        ("abacad", []),
        ("xaaaay", [[2, 3, 4, 5]]),
        ("abababc", [[1, 2, 3, 4, 5, 6]]),
    ],
)
def test_a_loop_is_the_same_calls_again_and_again(reader, commands, loops):
    run = Run(reader)
    for number, command in enumerate(commands):
        run.turn(("Bash", {"command": f"cat {command}", "description": f"Try {number}"}))
    assert [loop.turns for loop in reader.api.show(run.end().id).loops] == loops


def test_json_has_the_keys_of_v0_and_filters_narrow_only_the_events(reader):
    run = Run(reader)
    run.turn(bash("ls"))
    run.turn(bash("pwd"))
    shown = reader.cli("show", run.end().id, "--kind", "TOOL", "--turn", "2-3", "--json").json
    assert shown.keys() >= {"runId", "adapter", "eventCount", "exitCode", "usage", "events", "loops"}
    assert shown["events"][0].keys() >= {"seq", "turn", "kind", "label", "detail", "meta"}
    assert [(row["turn"], row["detail"]) for row in shown["events"]] == [
        (2, "returned: ok"),
        (2, "pwd"),
        (3, "returned: ok"),
    ]
    assert (shown["usage"]["input"], shown["usage"]["output"]) == (3000, 300)


def test_cost_follows_the_users_prices_and_names_what_it_leaves_out(reader):
    run = Run(reader)
    run.turn(bash("ls"), model="no-such-model")
    run.end()
    usage = reader.api.show().usage
    assert (usage.cost, usage.unpriced) == (pytest.approx(0.003), ["no-such-model"])
    warm = reader.run(["orca", "show"], reader.project, {"PYTHONPROFILEIMPORTTIME": "1"})
    assert "cost: $0.0030" in warm.stdout and "orca_runner.views.costs" in warm.stderr
    assert "genai_prices" not in warm.stderr

    prices = {"prices": {"scripted-model": {"input": 4, "output": 20}}}
    reader.write(reader.home, {".config/orca/config.json": json.dumps(prices)})
    assert reader.api.show().usage.cost == pytest.approx(0.006)
    (reader.home / ".cache/orca/shown-prices.json").write_text("[")
    assert reader.api.show().usage.cost == pytest.approx(0.006)


@pytest.mark.parametrize(
    "args",
    [
        ("show", "--kind", "tools"),
        ("show", "--turn", "5-3"),
        ("show", "--event", "999"),
        ("show", "--event", "1", "--all"),
        ("graph", "--to", "999"),
        ("prompt", "--turn", "9"),
        ("diff", "last", "last", "--stat"),
        ("export", "--to", "1"),
        ("export", "-o", "run.png"),
        ("export", "--card", "card.jpg"),
        ("export", "-o", ".git/HEAD/run.html"),
        ("ui", "cmp_000000000000"),
        ("replay", "--port", "1"),
    ],
    ids=" ".join,
)
def test_bad_arguments_are_refused_with_a_hint(reader, args):
    Run(reader).end()
    result = reader.cli(*args, "--json")
    assert (result.returncode, result.json["error"].keys()) == (1, {"message", "hint"}), result


def test_recorded_text_cannot_reach_the_terminal_as_controls(reader):
    run, other = hostile_run(reader), Run(reader, {"a": "1\n"}).end()
    full = [event.seq for event in reader.api.events(run.id) if event.type in ("model.response", "fs.change")]
    views = [["show"], ["graph"], ["prompt"], ["blame", "."], ["diff", other.id]]
    for command, *rest in views + [["show", "--event", seq] for seq in full[:2]]:
        printed = succeeded(reader.cli(command, run.id, *rest)).stdout
        assert "script>" in printed and all(line.isprintable() for line in printed.split("\n"))


def test_a_damaged_run_is_shown_as_far_as_it_reads(reader):
    run = Run(reader)
    run.turn(bash("ls"))
    with (run.dir / "events.jsonl").open("a") as log:
        log.write('{"seq": 6, "ts"')
    assert [kind for kind, _ in concerns(reader, run)] == ["damage", "damage"]
    shown = succeeded(reader.cli("show")).stdout
    assert "not sealed" in shown and "line 7 was skipped" in shown and "Bash" in shown
    assert "line 7 was skipped" in succeeded(reader.cli("graph")).stderr


@pytest.mark.parametrize(
    "odd", [None, True, -1, 1e300, 10**400, "", [], [[], 1], {"a": None}], ids=lambda odd: str(odd)[:9]
)
def test_attrs_of_any_shape_break_no_view(reader, odd):
    run = hostile_run(reader)
    log = run.dir / "events.jsonl"
    events = [json.loads(line) for line in log.read_bytes().split(b"\n")[:-1]]
    spoiled = [
        event
        | {"attrs": dict.fromkeys([*event["attrs"], "duration_ms", "cost", "served_by", "snapshot"], odd)}
        for event in events
    ]
    log.write_text("".join(json.dumps(event) + "\n" for event in spoiled))
    api = reader.api
    assert len(api.show(housekeeping=True).events) == len(api.graph().nodes) == len(events)
    assert api.blame("last", ".").run_id == api.export().id == api.card("last", "a.svg", graph=True).id


def test_edges_are_recorded_or_inferred_by_a_named_rule_and_none_is_stored(reader):
    run = Run(reader)
    edit, _ = run.turn(("Write", {"file_path": "/srv/shop/a.py"}), bash("ls"), files={"a.py": "1"})
    (build,) = run.turn(bash("make"), files={"out.txt": "1"})
    run.shell("make")
    run.turn(bash("cat b.py"), bash("touch b.py"), files={"b.py": "1"})
    before = fingerprint(run.end().dir)
    found = reader.cli("graph", "--json").json
    nodes = {node["seq"]: node for node in found["nodes"]}
    inferred = [edge for edge in found["edges"] if edge["kind"] == "inferred"]
    assert [(edge["from"], nodes[edge["to"]]["attrs"].get("path"), edge["rule"]) for edge in inferred] == [
        (edit, "a.py", "changed path appears in tool input, same or previous turn"),
        (build, None, "argv matches tool input, same or previous turn"),
        (build, "out.txt", "the only tool call at work since the snapshot before"),
    ]
    recorded = {(edge["from"], edge["to"]) for edge in found["edges"] if edge["kind"] == "recorded"}
    assert recorded == {(cause, event.seq) for event in reader.api.events() for cause in event.causes}
    ancestors = reader.api.graph(to=inferred[0]["to"]).nodes
    assert [node.type for node in ancestors] == ["model.request", "model.response", "tool.call", "fs.change"]
    assert fingerprint(run.dir) == before


def test_blame_follows_a_file_through_a_rename_to_its_deletion(reader):
    run = Run(reader, {"src/a.py": "one\n", "src/ab.py": "x\n"})
    other, edit = run.turn(bash("ls"), ("Edit", {"file_path": "src/a.py"}), files={"src/a.py": "two\n"})
    run.turn(bash("touch it"), files={"src/ab.py": "y\n"})
    (move,) = run.turn(bash("./move"), files={"src/a.py": None, "b.py": "two\n"})
    (remove,) = run.turn(bash("rm *.py"), files={"b.py": None})
    run.end()
    (reader.project / "src").mkdir()
    for path in ("a.py", "../b.py", "/srv/shop/b.py"):
        changes = reader.orca("blame", path, "--json", cwd=reader.project / "src").json["changes"]
        assert [(c["turn"], c["status"], [call["seq"] for call in c["calls"]]) for c in changes] == [
            (1, "modified", [edit, other]),
            (3, "renamed", [move]),
            (4, "deleted", [remove]),
        ]
    assert [change.path for change in reader.api.diff(turn=1).changes] == ["src/a.py"]
    assert "shows a change to absent" in reader.cli("blame", run.id, "absent").stdout
    with pytest.raises(UsageError, match="outside the project"):
        reader.api.blame("last", Path("/etc/passwd"))


def test_a_title_that_comes_between_a_call_and_its_effect_is_not_blamed(reader):
    run = Run(reader)
    run.turn(bash("./build"), say="Building\nit.")
    run.turn(say="A title", tools=[], files={"out": "1"}, stop_reason="max_tokens")
    run.end()
    assert [change.turn for change in reader.api.blame("last", "out").changes] == [1]
    assert [len(reader.api.diff(turn=turn).changes) for turn in range(4)] == [0, 1, 0, 0]
    replies = [row for row in reader.api.show().events if row.label == "response"]
    assert [(row.detail, "max_tokens" in row.meta) for row in replies[:2]] == [
        ("Building it.", False),
        ("A title", True),
    ]
