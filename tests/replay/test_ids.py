import json

import pytest

from orca_runner.dialects.registry import by_id
from orca_runner.replay.flowing import FlowingIds
from orca_runner.replay.ids import IdMap
from tests.dialects.samples import REPLIES, sse
from tests.replay.builders import after, entry, find, level, ran, request, rules_used, tape_of, user

OLD = "0d" * 20
RECORDED = {"hash": "a1" * 20, "task": "bfkn92a31", "file": "bhjd8izp6", "time": "17:59:14",
            "session": "11111111-2222-4333-8444-555555555555"}  # fmt: skip
LIVE = {"hash": "b2" * 20, "task": "bzpasjaqixy", "file": "b00000aaa", "time": "08:05:01",
        "session": "99999999-2222-4333-8444-555555555555"}  # fmt: skip


def conversation(run):
    folder = f"/t/{run['session']}"
    log = f"commit {run['hash']}\nAuthor: A <a@b.test>\nDate:   Sat Jan 2 {run['time']} 2027\n\ncommit {OLD}"
    steps = [
        ("git add . && git commit -m two", f"[main {run['hash'][:7]}] two"),
        (f"git log {run['hash'][:7]}", log),
        ("make &", f"Running in background with ID: {run['task']}. See {folder}/tasks/{run['task']}.output"),
        ("seq 99999", f"Saved to: {folder}/tool-results/{run['file']}.txt"),
    ]
    history = [user("Hi"), *(m for n, step in enumerate(steps) for m in ran(*step, call_id=f"c{n}"))]
    return [*history, entry(f"<task-id>{run['task']}</task-id> ended")]


def mention(run):
    path = f"/t/{run['session']}/tool-results/{run['file']}.txt"
    return f"é {run['task']}\n{run['hash'][:9]} {run['hash']} {path} x{RECORDED['task']} {OLD}"


@pytest.fixture
def tape():
    tape = tape_of(request(*conversation(RECORDED)), request(user(mention(RECORDED))))
    assert level(find(tape, request(*conversation(LIVE)))) == "exact"
    return tape


def test_each_kind_of_id_is_counted_under_its_rule(tape):
    assert set(tape.normalised) == {"commit-hash", "commit-date", "task-id", "saved-output-path"}


def test_a_learned_id_matches_in_another_conversation(tape):
    assert level(find(tape, request(user(mention(LIVE))))) == "exact"


@pytest.mark.parametrize("dialect", REPLIES)
@pytest.mark.parametrize("size", [1, 2, 3, 7, 11, 999])
def test_replies_carry_live_ids_however_the_deltas_split_them(tape, dialect, size):
    def reply(run):
        return REPLIES[dialect](mention(run), [{"command": mention(run)}, {"id": run["task"]}], size)

    decode = by_id(dialect).decode_reply
    (whole, events), (live_whole, live_events) = reply(RECORDED), reply(LIVE)
    assert json.loads(tape.to_live(json.dumps(whole).encode(), False)) == live_whole
    assert decode(tape.to_live(sse(events), True), True) == decode(sse(live_events), True)
    # Without the events that restate an item whole, the deltas must be right by themselves.
    deltas = [event for event in events if not event.get("type", "").endswith((".done", ".completed"))]
    blocks = decode(tape.to_live(sse(deltas).replace(b"\n", b"\r\n"), False), True).blocks
    assert (blocks[1].text, blocks[2].input) == (mention(LIVE), {"command": mention(LIVE)})


def flowed(ids, dialect, chunks, streamed=True):
    """What is given for each chunk, and then at the end."""
    flowing = FlowingIds(ids, by_id(dialect), streamed)
    return [*map(flowing.feed, chunks), flowing.end()]


@pytest.mark.parametrize("dialect", REPLIES)
@pytest.mark.parametrize("size", [1, 3, 11])
def test_a_live_reply_gets_the_same_ids_while_it_streams(tape, dialect, size):
    ids = tape.own_ids.with_pair("process-id", "42", "777")
    text = f"{mention(RECORDED)} kill 42, pid 420, 42 {RECORDED['task']}"
    whole, events = REPLIES[dialect](text, [{"command": text}], size)
    body = sse(events)
    wanted = ids.to_live(body, True)
    assert "kill 777, pid 420, 42 " + LIVE["task"] in by_id(dialect).decode_reply(wanted, True).blocks[1].text
    for step in (7, 150, len(body)):
        given = flowed(ids, dialect, [body[at : at + step] for at in range(0, len(body), step)])
        assert (b"".join(given), given[-1]) == (wanted, b"")
    plain = json.dumps(whole, indent=1).replace(",\n", ",\n\n").encode()
    assert b"".join(flowed(ids, dialect, plain.splitlines(True), False)) == ids.to_live(plain, False)


@pytest.mark.parametrize("dialect", REPLIES)
def test_only_what_may_be_the_start_of_an_id_is_held_back(dialect):
    ids = IdMap().with_pair("task-id", "QQQQZZZZ", "live0000")
    chunks = [sse([event]) for event in REPLIES[dialect]("See QQQQ or QQQQZZZZ now", [], 4)[1]]
    held = [chunk for chunk, given in zip(chunks, flowed(ids, dialect, chunks), strict=False) if not given]
    assert [b'"QQQQ"' in chunk or b'"ZZZZ"' in chunk for chunk in held] == [True] * 3


@pytest.mark.parametrize("dialect", REPLIES)
def test_a_reply_without_ids_keeps_its_bytes(tape, dialect):
    body = b": hello\r\n\r\n" + sse(REPLIES[dialect]("é", [{"a": 1}], 2)[1]) + b"data: {\xff"
    assert tape.to_live(body, True) == body


def test_a_request_that_is_not_served_teaches_nothing():
    tape = tape_of(request(*conversation(RECORDED)))
    assert level(find(tape, request(user("Bye"), *conversation(LIVE)[1:]))) == "miss"
    assert tape.to_live(mention(RECORDED).encode(), False) == mention(RECORDED).encode()


def test_two_recorded_ids_cannot_be_one_live_id():
    def commits(*hashes):
        return after("git commit", "\n".join(f"[main {value}] m" for value in hashes))

    assert rules_used(commits("aaaaaa1", "aaaaaa2"), commits("bbbbbb1", "bbbbbb2")) == {"commit-hash"}
    assert rules_used(commits("aaaaaa1", "aaaaaa2"), commits("bbbbbb1", "bbbbbb1")) is None


@pytest.mark.parametrize(
    ("command", "output", "rules"),
    [
        ("git commit -qm m && git log --oneline", "{:.7} m", {"commit-hash"}),
        ("git commit -qm m && git rev-parse HEAD", "{}", {"commit-hash"}),
        ("git stash; git stash pop", "Dropped refs/stash@{{0}} ({})", {"commit-hash"}),
        ("git commit -qm m; git branch -v", "* fix  {:.7} m", {"commit-hash"}),
        ("git merge fix", "Updating 0d0d0d0..{:.7}", {"commit-hash"}),
        ("git branch -v", "* fix  {:.7} m", None),
        ("git log --oneline", "{:.7} m", None),
        ("git commit -qm m; git log -0; sha1sum a", "{}  a", None),
        ("git commit -qm m; git hash-object a", "{}", None),
    ],
)
def test_only_the_hash_of_a_commit_that_the_agent_made_is_mapped(command, output, rules):
    assert rules_used(*(after(command, output.format(run["hash"])) for run in (RECORDED, LIVE))) == rules


def test_one_old_commit_does_not_stand_for_another():
    def wire(head):
        listing = ran("git commit -q; git log --oneline", "aaaaaa1 one\naaaaaa2 two")
        return request(user("Hi"), *listing, *ran("git rev-parse --short HEAD", head, call_id="c2"))

    assert rules_used(wire("aaaaaa1"), wire("aaaaaa2")) is None
