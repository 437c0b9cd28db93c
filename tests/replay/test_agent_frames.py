"""What Codex, Gemini CLI and opencode write around a tool's output may differ. The output may not."""

import json

import pytest

from orca_runner.replay.calls import call_key
from tests.replay.builders import after, encode, find, level, ran, request, rules_used, tape_of, user


def codex(output, chunk="aaa111", seconds="0.0100", state="exited with code 0"):
    head = f"Chunk ID: {chunk}\nWall time: {seconds} seconds\nProcess {state}\n"
    return f"{head}Original token count: 3\nOutput:\n{output}"


def scripted(command, output, chunk="aaa111"):
    call, result = ran("", "", tool="exec")
    call["content"][0]["input"] = f"text(await tools.exec_command({{cmd: {json.dumps(command)}}}))"
    fields = {"chunk_id": chunk, "wall_time_seconds": 0.1, "exit_code": 0, "output": output}
    result["content"][0]["content"] = json.dumps(fields, separators=(",", ":"))
    return request(user("Fix it."), call, result)


def cut(lines):
    return "...output truncated...\n\nFull output saved to: /saved\n\n" + "".join(f"row {n}\n" for n in lines)


@pytest.mark.parametrize(
    ("tool", "recorded", "live", "rule"),
    [
        ("exec_command", codex("x"), codex("x", "bbb222", "1.2000"), "command-stamp"),
        ("exec_command", codex("x"), codex("x", state="exited with code 1"), None),
        ("exec_command", codex(codex("x")), codex(codex("x", "bbb222")), None),
        ("Bash", codex("x"), codex("x", "bbb222"), None),
        ("run_shell_command", "x\nProcess Group PGID: 7", "x\nProcess Group PGID: 81", "process-group"),
        ("run_shell_command", "Process Group PGID: 7\nx", "Process Group PGID: 8\nx", None),
        ("exec", "row 1\nro…90 tokens truncated…w 9", "row 1…91 tokens truncated…ow 9", "output-cut"),
        ("exec", "row 1\nro…90 tokens truncated…w 9", "row 2…90 tokens truncated…w 9", None),
        ("exec", "row 1…90 tokens truncated…row 9", "row 1…90 tokens truncated…row 8", None),
        ("exec", "row 1…90 tokens truncated…row 9", "row 1…900 tokens truncated…row 9", None),
        ("exec", "row 1\n" * 9 + "…90 tokens truncated…", "row 1\n…90 tokens truncated…", None),
        ("read_background_output", "Full Log Output:\nup\n", "Full Log Output:\nup", "log-break"),
        ("read_background_output", "Full Log Output:\nup\n\nok", "Full Log Output:\nup\nok", "log-break"),
        ("read_background_output", "Full Log Output:\nup\n\nok", "Full Log Output:\nup\nno", None),
        ("run_shell_command", "up\n\nok", "up\nok", None),
        ("bash", cut(range(9)), cut(range(5, 9)), "output-window"),
        ("bash", cut(range(9)), cut(range(5, 8)), None),
        ("bash", "row 1\nrow 2\n", "row 2\n", None),
    ],
)
def test_only_the_agents_own_frame_may_differ(tool, recorded, live, rule):
    used = rules_used(after("cat log", recorded, tool=tool), after("cat log", live, tool=tool))
    assert used == (rule and {rule})


def test_a_scripted_command_has_the_rules_of_that_command():
    slow, quick = "ok\nRan 1 test in 0.900s\n", "ok\nRan 1 test in 0.001s\n"
    used = rules_used(scripted("make test", slow), scripted("make test", quick, "bbb222"))
    assert used == {"command-stamp", "unittest-timing"}
    assert rules_used(scripted("cat log", slow), scripted("cat log", quick)) is None


def test_skills_may_come_in_any_order_but_must_be_the_same():
    def listing(*names):
        skills = "".join(f"  <skill>\n    <name>{name}</name>\n  </skill>\n" for name in names)
        schema = {"properties": {"name": {"enum": names}}}
        tool = {"name": "activate_skill", "description": f"One of {names}", "input_schema": schema}
        return request(user("Go."), system=f"<available_skills>\n{skills}</available_skills>", tools=[tool])

    assert rules_used(listing("a", "b"), listing("b", "a")) == {"skill-order"}
    assert rules_used(listing("a", "b"), listing("c", "a")) is None


def test_a_process_id_is_swapped_where_it_is_named_and_nowhere_else():
    def started(pid):
        return after("serve & echo $!", f"{pid}\n")

    def reply(pid):
        return encode({"text": f"kill -9 {pid}; sed -n 28p f; echo 28", "input": {"pid": pid, "lines": 28}})

    tape = tape_of(started(28))
    assert (level(find(tape, started(131))), set(tape.normalised)) == ("exact", {"process-id"})
    assert tape.to_live(reply(28), False) == reply(131)
    assert rules_used(after("wc -l < f", "28\n"), after("wc -l < f", "131\n")) is None


def test_a_token_count_is_found_whatever_its_ids_but_not_for_other_text():
    def key(call_id, text, path="/v1beta/models/m:countTokens"):
        part = {"functionResponse": {"id": call_id, "name": "read_file", "response": {"output": text}}}
        return call_key("POST", path, encode({"contents": [{"parts": [part]}]}))

    assert key("a_1", "x") == key("a_2", "x") != key("a_1", "y")
    assert key("a_1", "x", "/v1/rerank") != key("a_2", "x", "/v1/rerank")


def test_a_stamp_around_the_prompt_may_differ_but_not_one_that_the_user_wrote():
    def asked(clock, words="Go.", runtime=True):
        line = f"\n\nRuntime: agent=main | session=s{clock} | sessionId=i{clock} | host=h | os=Linux 6 (x64)"
        return request(user(f"[Mon 2027-01-04 {clock} UTC] {words}{line if runtime else ''}"))

    assert rules_used(asked("10:00"), asked("11:30")) == {"message-stamp"}
    assert rules_used(asked("10:00", "Go at 10:00."), asked("11:30", "Go at 11:30.")) is None
    assert rules_used(asked("10:00", runtime=False), asked("11:30", runtime=False)) is None


def test_in_a_transcript_only_the_output_of_commands_has_rules():
    def summarise(said="0.001", read="0.001", printed="0.001"):
        entries = (
            f"[User]: It says\nRan 1 test in {said}s\n",
            f'[Assistant tool call]: read({{"filePath":"log"}})\n[Tool result]: Ran 1 test in {read}s\n',
            f'[Assistant tool call]: bash({{"command":"make"}})\n[Tool result]: Ran 1 test in {printed}s\n',
        )
        return request(user("\n".join(("<conversation>", *entries, "</conversation>"))))

    assert rules_used(summarise(), summarise(printed="0.250")) == {"unittest-timing"}
    assert rules_used(summarise(), summarise(read="0.250")) is None
    assert rules_used(summarise(), summarise(said="0.250")) is None
