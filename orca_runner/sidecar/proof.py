"""Proves a replay's effects, by comparing its trees with the recorded ones."""

import asyncio
import time
from collections import Counter

from orca_runner.replay.trees import volatile_rule
from orca_runner.sidecar.recording import Recorded, Recording
from orca_runner.sidecar.report import Report
from orca_runner.sidecar.trees import Snapshot, Trees

# How long a tree that differs may take to catch up, while something is still at work on it.
SETTLE_S = 2.0
_POLL_S = 0.05
_PATHS_NAMED = 5
_WORDS = {"added": "extra", "renamed": "extra", "deleted": "missing"}


class TreeProof:
    def __init__(self, recording: Recording, trees: Trees, report: Report) -> None:
        self._recording = recording
        self._trees = trees
        self._report = report
        # The seq of the latest recorded reply that has set a tool going in this replay.
        self._furthest = -1
        # The requests not yet asked, by the seq of their snapshots.
        self._unasked = {item.question.snapshot or 0 for item in recording.answered if not item.aside}
        self._known_wrong: set[str] = set()
        self._crowded = _crowded([item for item in recording.answered if not item.aside])
        self.matched = 0
        self.total = 0
        self.unsettled = 0
        self.normalised: Counter[str] = Counter()

    async def at_request(self, exchange: Recorded, snapshot: asyncio.Future[Snapshot]) -> None:
        """Compare the trees at a matched request, before its reply is released."""
        seq = exchange.question.snapshot
        if seq is not None and (recorded := self._recording.trees.get(seq)):
            self._unasked.discard(seq)
            # A replay has no model to wait for, so a conversation that ran beside this one may lag.
            early = min(self._unasked, default=seq) < seq
            live = await asyncio.shield(snapshot)
            if tree := exchange.result.files_set_to:
                await self._set_to(tree, live.tree, exchange)
            elif recorded.unsettled:
                self.unsettled += 1
            else:
                place = f"at turn {exchange.request.turn}"
                await self._compare(seq, live.tree, place, settle=live.busy or early)
        if exchange.calls_tools:
            self._furthest = max(self._furthest, exchange.response.seq)

    async def at_cursor(self, exchange: Recorded, snapshot: asyncio.Future[Snapshot]) -> str | None:
        """See to it that a fork starts from the recorded files. Gives their tree if they had to be set."""
        live = await asyncio.shield(snapshot)
        recorded = self._recording.trees.get(exchange.question.snapshot or -1)
        if recorded is None or recorded.unsettled:
            return None
        tree = exchange.result.files_set_to or recorded.tree
        return tree if await self._set_to(tree, live.tree, exchange) else None

    async def _set_to(self, tree: str, live: str, exchange: Recorded) -> bool:
        paths, _ = await self._difference(tree, live)
        if paths:
            await self._trees.rewind(tree, paths, self._report.snapshot)
            # A replay of a fork only does again what the fork did, and reported.
            if not exchange.result.files_set_to:
                detail = (
                    f"the files differed from the recording at the fork, and were set to it: {_listed(paths)}"
                )
                self._report.diverged("minor", detail, exchange.request.seq, rule="tree")
        return bool(paths)

    async def at_end(self, tree: str) -> None:
        for seq, recorded in self._recording.trees.items():
            if recorded.final:
                await self._compare(seq, tree, "at the end", settle=False)

    async def _compare(self, seq: int, tree: str, place: str, *, settle: bool) -> None:
        recorded = self._recording.trees[seq].tree
        paths, hidden = await self._difference(recorded, tree)
        deadline = time.monotonic() + SETTLE_S
        # What has been wrong before is not waited for again at every turn.
        while (
            settle
            and self._furthest < seq
            and paths.keys() - self._known_wrong
            and time.monotonic() < deadline
        ):
            await asyncio.sleep(_POLL_S)
            paths, hidden = await self._difference(recorded, await self._trees.peek())
        if paths and self._furthest > seq:
            # A tool has run that, in the recording, came after this snapshot.
            self.unsettled += 1
            return
        if paths and seq in self._crowded:
            self._known_wrong = set(paths)
            self.unsettled += 1
            return
        self.total += 1
        self.normalised += hidden
        self._known_wrong = set(paths)
        if not paths:
            self.matched += 1
            return
        detail = f"the files differ from the recording {place}: {_listed(paths)}"
        self._report.diverged("major", detail, seq, rule="tree", paths=list(paths)[:_PATHS_NAMED])

    async def _difference(self, recorded: str, live: str) -> tuple[dict[str, str], Counter[str]]:
        """The paths that count, each with how it differs, and the rules that hid the others."""
        paths: dict[str, str] = {}
        hidden: Counter[str] = Counter()
        for change in await self._trees.changes(recorded, live) if recorded != live else ():
            sides = {change.path: _WORDS.get(change.status, "differs")}
            if change.old_path is not None:
                sides[change.old_path] = "missing"
            for path, word in sides.items():
                if rule := volatile_rule(path):
                    hidden[rule] += 1
                else:
                    paths[path] = word
        return paths, hidden


def _crowded(exchanges: list[Recorded]) -> set[int | None]:
    """The snapshots of requests that were open at the same time as another, and of the next one.

    What a program has saved of their replies by then depends on the order in which they ended.
    """
    found: set[int | None] = set()
    longest, overlaps = None, False
    for exchange in sorted(exchanges, key=lambda each: each.request.mono_us):
        follows, overlaps = overlaps, bool(longest and exchange.request.mono_us < longest.response.mono_us)
        if longest and (overlaps or follows):
            found |= {longest.question.snapshot, exchange.question.snapshot}
        if not longest or exchange.response.mono_us > longest.response.mono_us:
            longest = exchange
    return found


def _listed(paths: dict[str, str]) -> str:
    named = list(paths)[:_PATHS_NAMED]
    more = f", and {len(paths) - len(named)} more" if len(paths) > len(named) else ""
    return ", ".join(f"{path!r} ({paths[path]})" for path in named) + more
