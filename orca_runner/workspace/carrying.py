"""Edits that wait for `orca apply`, carried into a run that goes on from them."""

import os
from collections.abc import Mapping
from pathlib import Path

from orca_runner.files import private_dir
from orca_runner.workspace import layout, paths
from orca_runner.workspace.edits import Edit, Edits, Side
from orca_runner.workspace.listing import File, Folder, Store, graft_all
from orca_runner.workspace.packs import link_or_copy
from orca_runner.workspace.pending import EDITS_FILE

# In a pending folder, until its run ends: the edits that the run started with.
EARLIER = "earlier"


def waiting_edits(folder: Path) -> Edits | None:
    return layout.read_versioned(folder / EDITS_FILE, Edits)


def with_edits(top: Folder, folder: Path, store: Store) -> Folder:
    """The checkout's listing with the edits in the pending `folder` laid over it."""
    if (edits := waiting_edits(folder)) is None:
        return top

    def file_of(side: Side) -> File:
        source = folder / "contents" / side.content
        return File(side.mode, source.stat().st_mtime_ns, store(b"blob", source.read_bytes()))

    wanted = (edit for edit in edits.edits if not paths.within(edit.path, edits.protected))
    return graft_all(
        top, [(paths.split(edit.path), file_of(edit.new) if edit.new else None) for edit in wanted]
    )


def carry(earlier: Path, folder: Path) -> None:
    """Put the edits of the pending folder `earlier` where the end of the run of `folder` finds them."""
    carried = private_dir(folder / EARLIER)
    for file in (earlier / EDITS_FILE, *(earlier / "contents").iterdir()):
        link_or_copy(file, carried / file.name)


def on_top_of_earlier(folder: Path, edits: Mapping[bytes, Edit]) -> dict[bytes, Edit]:
    """A run's `edits`, and those that it started with, as edits to the checkout that neither has reached."""
    earlier = waiting_edits(folder / EARLIER)
    if earlier is None:
        return dict(edits)

    def taken(side: Side | None) -> Side | None:
        if side is None:
            return None
        name = f"extra-{side.content}" if side.content.startswith("extra-") else side.content
        link_or_copy(folder / EARLIER / os.path.basename(side.content), folder / "contents" / name)
        return Side(side.mode, name)

    merged = dict(edits)
    for edit in earlier.edits:
        new = edits[edit.path].new if edit.path in edits else taken(edit.new)
        merged[edit.path] = Edit(edit.path, taken(edit.base), new, edit.ignored)
    return {path: edit for path, edit in merged.items() if edit.base != edit.new}
