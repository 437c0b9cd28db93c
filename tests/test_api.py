"""The `Orca` class, called in this process."""

import asyncio
import shutil

import pytest

from orca_runner import Orca, OrcaError, Reporter
from tests.support.origin import Origin
from tests.support.runs import AGENT, AGENT_FILES, provider_env, sh


class Listener(Reporter):
    def __init__(self):
        self.events = []

    def log(self, level, event, /, **fields):
        self.events.append(event)


def test_a_whole_round_prints_nothing_and_works_inside_a_running_event_loop(any_user, capfd):
    project, listener = any_user.project(AGENT_FILES), Listener()

    async def notebook_cell():
        with Origin([sh("echo hi >file"), "Done."]) as origin:
            orca = Orca(project, env=any_user.env | provider_env(origin), reporter=listener)
            return orca, orca.record("generic-openai", AGENT), orca.replay(strict=True)

    orca, recorded, replayed = asyncio.run(notebook_cell())
    assert (recorded.model_exchanges, replayed.matched_exact, replayed.exit_code) == (2, 2, 0)
    assert [run.run_id for run in orca.runs()] == [replayed.trace_run_id, recorded.run_id]
    assert orca.verify().ok
    assert [change.path for change in orca.diff().changes] == ["file"]
    orca.apply()
    assert (project / "file").read_text() == "hi\n"
    assert {"record.start", "replay.start"} <= set(listener.events)
    assert capfd.readouterr() == ("", "")


def test_a_failure_is_an_exception_with_a_hint(tmp_path):
    with pytest.raises(OrcaError, match="no runs") as caught:
        Orca(tmp_path, env={"HOME": str(tmp_path / "home")}).show()
    assert "orca record" in caught.value.hint


def test_a_lone_string_is_a_list_of_one_and_a_path_starts_from_the_orcas_folder(any_user, monkeypatch):
    project, elsewhere = any_user.project(AGENT_FILES), any_user.project({})
    orca = Orca(project, env=any_user.env)
    script = 'echo "$COLOUR" >a.py; touch a'
    recorded = orca.record("exec", ["sh", "-c", script], env="COLOUR=red")
    assert b"+red" in orca.diff().patch
    assert orca.apply(skip="a.py").added == ("a",)

    shutil.copytree(recorded.run_dir, project / "kept")
    shutil.copytree(orca.record("exec", "true").run_dir, elsewhere / "kept")
    monkeypatch.chdir(elsewhere)
    assert orca.open("kept").run_id == recorded.run_id

    (project / "last").mkdir()
    assert orca.test("last").passed == 1
    for blank in ("", " "):
        for call in (orca.test, orca.compare, orca.bisect):
            with pytest.raises(OrcaError, match="the check is empty"):
                call("last", verify=blank)
