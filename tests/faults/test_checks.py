"""Each check fails when its promise is broken."""

import shutil
import subprocess

import pytest

from tests.faults import checks
from tests.faults.trial import Trial
from tests.faults.world import job
from tests.support import lab

pytestmark = pytest.mark.xdist_group("faults")


def cut(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def pending(world):
    (folder,) = world.state.glob(f"pending/*/{world.base}")
    return folder


def mount(world):
    (point := world.state / "live/point").mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "left", point], check=True)


def empty_the_largest_edit(world):
    (extra,) = pending(world).glob("contents/extra-*")
    extra.write_text("")


def apply_base(world):
    checks.edits_apply(world, world.base, job("a"))


HARMS = {
    "the checkout has changed": (lambda w: cut(w.project / "b/swap"), checks.checkout_is_intact),
    "neither old nor new": (
        lambda w: (w.project / "a/made.txt").write_text("W"),
        checks.checkout_is_old_or_new,
    ),
    "notes.txt is neither": (lambda w: (w.project / "a/notes.txt").unlink(), checks.checkout_is_old_or_new),
    "git sees": (lambda w: w.user.write(w.project, {".orca-apply-1/new": ""}), checks.checkout_is_old_or_new),
    "is not whole": (lambda w: cut(w.runs / w.base / "events.jsonl"), checks.runs_open),
    "answers, and 4 are kept": (lambda _: None, lambda w: checks.exchanges_are_kept(w, [w.base], 5)),
    "no edits of": (lambda w: shutil.rmtree(pending(w)), apply_base),
    "the edit of a/build/out is lost": (empty_the_largest_edit, apply_base),
    "commit is lost": (lambda w: shutil.rmtree(pending(w) / "git"), apply_base),
    "still mounted": (mount, checks.nothing_is_mounted),
    "left behind": (lambda w: (w.state / "live/run_0").mkdir(), lambda w: checks.nothing_is_left(w, None)),
    "litter": (lambda w: (w.runs / "stray").mkdir(), checks.gc_leaves_no_litter),
    "a run is lost": (
        lambda w: shutil.rmtree(w.runs / w.spare),
        lambda w: checks.is_finished_by_a_second_try(w, "scrub"),
    ),
}


@pytest.mark.parametrize("complaint", HARMS)
def test_a_check_sees_its_harm(world, complaint):
    harm, check = HARMS[complaint]
    world.reset()
    harm(world)
    with pytest.raises(AssertionError, match=complaint):
        check(world)


def test_a_command_that_does_not_end_is_seen(world):
    world.reset()
    with pytest.raises(AssertionError, match="still running"):
        Trial(world, ["record", "exec", "--", "sleep", "600"], lambda _: None, patience_s=0.2).run()


def test_an_error_that_hides_its_cause_is_seen():
    result = lab.Result([], 1, '{"error": {"message": "git failed"}}', "warn: the disk is full")
    with pytest.raises(AssertionError, match="cause is not named"):
        checks.cause_is_named(result, "is full")
