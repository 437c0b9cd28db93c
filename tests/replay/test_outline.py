"""What is decoded of a request, while many conversations take turns."""

import json

from orca_runner.dialects.conversation import ToolCall
from orca_runner.dialects.registry import by_id
from orca_runner.replay.outline import Outliner
from orca_runner.sidecar.tools import Asked, ToolLedger

CONVERSATIONS, TURNS = 12, 40


def requests():
    """Each request, with the call that its reply makes."""
    histories = [[{"role": "user", "content": f"Task {number}"}] for number in range(CONVERSATIONS)]
    for turn in range(TURNS):
        for number, history in enumerate(histories):
            call = {
                "id": f"toolu_{number:02}_{turn:02}",
                "name": "sh",
                "input": {"command": f"make {turn} {number}!"},
            }
            yield json.dumps({"tools": [{"name": "sh"}], "messages": history}).encode(), call
            history.append({"role": "assistant", "content": [{"type": "tool_use", **call}]})
            history.append({"role": "user", "content": [{"type": "tool_result", "tool_use_id": call["id"]}]})


def counting(monkeypatch):
    dialect, decoded = by_id("anthropic"), []
    decode = dialect._message
    monkeypatch.setattr(dialect, "_message", lambda wire: decoded.append(1) or decode(wire))
    return dialect, decoded


def test_an_outline_decodes_only_the_new_messages(monkeypatch):
    (dialect, decoded), outliner = counting(monkeypatch), Outliner()
    sizes = [len(outliner.outline(dialect, body).steps) for body, _ in requests()]
    assert sizes[-1] == 2 * TURNS - 1
    assert len(decoded) <= 4 * len(sizes)


def test_the_ledger_decodes_only_the_ends_of_a_request(monkeypatch):
    (dialect, decoded), ledger, answered = counting(monkeypatch), ToolLedger(), 0
    for seq, (body, call) in enumerate(requests()):
        asked = Asked(dialect, body)
        answered += sum(opened is not None for _, opened in ledger.read(asked).results)
        ledger.called(ToolCall(**call), seq, asked)
    assert answered == CONVERSATIONS * (TURNS - 1)
    assert len(decoded) <= 16 * CONVERSATIONS * TURNS
