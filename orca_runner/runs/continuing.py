"""Finds the conversation that `claude --continue` or `--resume` means, in a run or outside orca."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from orca_runner.agents.adapter import Adapter
from orca_runner.agents.claude_sessions import sessions_folder, wanted_session
from orca_runner.agents.documents import read_settings_file
from orca_runner.agents.registry import find_adapter
from orca_runner.errors import UsageError
from orca_runner.runs.caller import Caller
from orca_runner.runs.recipe import RECIPE_FILE, read_recipe
from orca_runner.sidecar.transcripts import MAX_TRANSCRIPT_BYTES, SESSION_FILE
from orca_runner.trace.manifest import epoch_s
from orca_runner.trace.store import ENTRY_FILE, Store
from orca_runner.trace.vault import user_key
from orca_runner.workspace.carrying import waiting_edits
from orca_runner.workspace.pending import discard, pending_dir, waiting

_SESSION_ID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


@dataclass(frozen=True)
class _Conversation:
    id: str
    ended_s: float
    transcript: str = field(repr=False)
    # None for one that the user had outside orca.
    run_id: str | None = None


@dataclass(frozen=True)
class Continuation:
    argv: tuple[str, ...]
    # The folder under HOME where the agent keeps its conversations, if it is known to.
    sessions: str | None = None
    home_texts: dict[str, str] = field(default_factory=dict, repr=False)
    # The pending folder of the run that is gone on from, if its edits still wait.
    pending: Path | None = None

    @property
    def run_id(self) -> str | None:
        return self.pending.name if self.pending else None

    def settle(self, caller: Caller) -> None:
        """Call once the new run has ended. Its edits include the earlier run's, but for commits."""
        if self.pending and (edits := waiting_edits(self.pending)) and not (edits.commits or edits.not_kept):
            discard(caller.host, caller.root, self.pending.name)


def continuation(
    caller: Caller, adapter: Adapter, argv: Sequence[str], env: Mapping[str, str], mask: Callable[[str], str]
) -> Continuation:
    """`env` is the agent's, and `mask` takes the user's keys out of a text."""
    if adapter.id != find_adapter("claude").id:
        return Continuation(tuple(argv))
    host, root = caller.host, caller.root
    sessions = sessions_folder(env, host.home, caller.cwd).relative_to(host.home).as_posix()
    if (wanted := wanted_session(argv[1:])) is None:
        return Continuation(tuple(argv), sessions)
    found = [next(_recorded(caller, wanted), None), next(_own(caller, wanted), None)]
    chosen = max(filter(None, found), key=lambda one: one.ended_s, default=None)
    if chosen is None:
        raise UsageError(
            f"there is no conversation {f'{wanted!r} ' if wanted else ''}to go on with in {caller.cwd}",
            "give --resume a session id or the id of a run, or start a new conversation",
        )
    waits = chosen.run_id is not None and chosen.run_id in waiting(host, root)
    caller.reporter.log(
        "info",
        "record.continues",
        run=chosen.run_id,
        session=chosen.id,
        files="the checkout, with that run's edits" if waits else "the checkout",
    )
    named = {wanted: chosen.id, f"--resume={wanted}": f"--resume={chosen.id}"} if wanted else {}
    return Continuation(
        tuple(named.get(arg, arg) for arg in argv),
        sessions,
        {f"{sessions}/{chosen.id}.jsonl": mask(chosen.transcript)},
        pending_dir(host, root, chosen.run_id) if waits and chosen.run_id else None,
    )


def _recorded(caller: Caller, wanted: str) -> Iterator[_Conversation]:
    """Newest first, and only this user's: a stranger's conversation is a stranger's instructions."""
    from orca_runner.trace.reader import Trace
    from orca_runner.trace.restore import Restorer

    key = user_key(caller.host.config_dir)
    for run in Store(caller.root).runs():
        by_run = wanted.startswith("run_") and run.run_id.startswith(wanted)
        # Which fork of a compare is the newest is a matter of chance.
        passed_over = wanted.startswith("run_") or (run.dir / ENTRY_FILE).exists()
        if run.problem or not (run.dir / SESSION_FILE).exists() or (passed_over and not by_run):
            continue
        trace = Trace.open(run.dir)
        restorer = Restorer(trace, key)
        recipe, own = read_recipe(trace, restorer.value(trace.side_file(RECIPE_FILE)), key)
        match restorer.value(trace.side_file(SESSION_FILE)):
            case {"id": str(session), "transcript": str(text)} if own and _SESSION_ID.fullmatch(session):
                if by_run or wanted == session or (not wanted and recipe.cwd == caller.cwd):
                    ended = epoch_s(trace.manifest.get("ended_at", run.created_at)) or 0
                    yield _Conversation(session, ended, text, run.run_id)


def _own(caller: Caller, wanted: str) -> Iterator[_Conversation]:
    files = sessions_folder(caller.host.env, caller.host.home, caller.cwd).glob("*.jsonl")
    for file in sorted(files, key=lambda file: -file.stat().st_mtime_ns):
        if _SESSION_ID.fullmatch(file.stem) and wanted in ("", file.stem):
            text = (read_settings_file(file, MAX_TRANSCRIPT_BYTES) or b"").decode(errors="replace")
            yield _Conversation(file.stem, file.stat().st_mtime, text)
