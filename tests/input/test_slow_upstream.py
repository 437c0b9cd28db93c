"""An upstream may take as long as it likes."""

import pytest

from tests.input.rough import FILES, replayed, saw, told, with_orca
from tests.input.rough_upstream import LONG_S, MESSAGES
from tests.support.runs import succeeded


@pytest.mark.wide
@pytest.mark.timeout(LONG_S + 300)
def test_over_ten_minutes_may_pass_before_the_head_or_between_events(any_user):
    cases = ["long before the head", "long between events"]
    project = any_user.project(FILES)
    result, _ = with_orca(any_user, project, ["--at-once", *cases], timeout=LONG_S + 120)
    whole = {"status": 200, "body": b"".join(MESSAGES).decode("latin-1"), "whole": True}
    assert saw(succeeded(result)) == {case: [whole] for case in cases}
    trace = told(result.json["runDir"])
    assert all(trace[case]["duration_ms"] > 600_000 and "cut" not in trace[case] for case in cases)
    # Within the lab's two minutes for a command: a replay does not wait as the recording did.
    assert replayed(any_user, project) == saw(result)
