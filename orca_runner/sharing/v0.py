"""A run as plain orca-trace v0, for readers that lack our extensions; and the gateway's zip of one."""

import hashlib
import re
import stat
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from orca_runner.files import private_dir, write_atomic
from orca_runner.sharing.contents import BLOB_NAME, CORE_FILES, Contents, Entry, object_name
from orca_runner.sharing.limits import Budget
from orca_runner.sharing.objects import Objects
from orca_runner.trace import edits, jsontext
from orca_runner.trace.blobs import Blobs
from orca_runner.trace.body import to_text
from orca_runner.trace.disk import read_file
from orca_runner.trace.event import is_blob
from orca_runner.trace.format import EVENTS, MANIFEST, REDACTIONS, RUN_ID
from orca_runner.trace.reader import Trace

_INLINE_BYTES = 4096
_MAX_NAME = 512
_GIT_FILE = re.compile(r"fs/objects/(pack/pack-[0-9a-f]{40}\.(pack|idx)|[0-9a-f]{2}/[0-9a-f]{38})")
_RECIPE = "sandbox.json"


def snapshots_only(trace: Trace) -> Contents:
    """v0 has no place for HOME, history or dependencies."""
    contents = Contents(trace)
    contents.side_files.clear()
    return contents


def plain_entries(contents: Contents, *, fs: bool) -> Iterator[Entry]:
    trace, lines, digests = contents.trace, [], set()
    for event in trace.events():
        raw, blob = dict(event.raw), None
        if edits.edits_of(event):
            raw["attrs"] = {key: value for key, value in event.attrs.items() if key != edits.ATTR}
            raw["payload"] = to_text(trace.body(event))
        if is_blob(raw.get("payload")):
            blob = Blobs(trace.dir).get(event.payload)
        elif len(data := jsontext.dumps(raw.get("payload"))) > _INLINE_BYTES:
            blob, name = data, f"sha256:{hashlib.sha256(data).hexdigest()}"
            raw["payload"] = {"$blob": name, "bytes": len(data), "media_type": "application/json"}
        if blob is not None and (digest := raw["payload"]["$blob"].removeprefix("sha256:")) not in digests:
            digests.add(digest)
            yield Entry(f"blobs/{digest[:2]}/{digest}", blob)
        lines.append(jsontext.dumps(raw) + b"\n")
    yield Entry(EVENTS, log := b"".join(lines))
    seal = {
        "counts": {"events": len(lines), "blobs": len(digests)},
        "integrity": {"events_sha256": hashlib.sha256(log).hexdigest(), "blob_count": len(digests)},
    }
    yield Entry(MANIFEST, jsontext.dumps(trace.manifest | seal, indent=True) + b"\n")
    if (redactions := read_file(trace.dir / REDACTIONS)) is not None:
        yield Entry(REDACTIONS, redactions)
    if fs:
        yield from contents.objects(history=False)


def write_zip(run_dir: Path, file: IO[bytes]) -> None:
    """Raises `zipfile.LargeZipFile` for one that would need zip64."""
    with zipfile.ZipFile(file, "w", allowZip64=False) as archive:
        for path in sorted(filter(Path.is_file, run_dir.rglob("*")), key=str):
            entry = zipfile.ZipInfo(str(path.relative_to(run_dir.parent)))
            archive.writestr(entry, path.read_bytes(), zipfile.ZIP_DEFLATED)


def read_zip(file: IO[bytes], scratch: Path) -> Iterator[Entry]:
    """What we know of a gateway's archive; the rest is passed over. Raises ValueError, with the reason."""
    try:
        with zipfile.ZipFile(file) as archive:
            budget = Budget()
            for name, member in _checked(archive.infolist(), budget).items():
                if _GIT_FILE.fullmatch(name):
                    write_atomic(
                        private_dir((scratch / name).parent) / Path(name).name, _content(archive, member)
                    )
                elif name in CORE_FILES or BLOB_NAME.fullmatch(name):
                    yield Entry(name, _content(archive, member))
                elif name == _RECIPE:
                    check_recipe(jsontext.loads(_content(archive, member)))
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError) as error:
        raise ValueError(f"it is no sound zip file ({error})") from None
    # Git's files are compressed too, so each object counts at its full size.
    objects = Objects(scratch / "fs/objects")
    for oid in sorted(set(objects)):
        if header := objects.header(oid):
            budget.spend(name := object_name("fs", header[0], oid), header[1])
            yield Entry(name, objects.read(oid))


def check_recipe(recipe: object) -> None:
    if isinstance(recipe, dict) and recipe.get("mounts"):
        raise ValueError("it asks for folders of this host to be mounted")


def _content(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> bytes:
    with archive.open(member) as file:
        # Without a size, all of a member that lies about its own would be inflated at once.
        return file.read(member.file_size + 1)


def _checked(members: list[zipfile.ZipInfo], budget: Budget) -> dict[str, zipfile.ZipInfo]:
    """By their names in the run folder. All are checked before any is read."""
    tops, files = set(), {}
    for member in members:
        name = member.orig_filename
        top, _, inside = name.partition("/")
        if not RUN_ID.fullmatch(top) or ".." in name.split("/") or "\\" in name or len(name) > _MAX_NAME:
            raise ValueError(f"{name[:_MAX_NAME]!r} leads outside the run's folder")
        if stat.S_IFMT(member.external_attr >> 16) not in (0, stat.S_IFREG, stat.S_IFDIR):
            raise ValueError(f"{name!r} is a link, or something else that is no plain file")
        if member.header_offset < 0:
            raise ValueError(f"{name!r} begins before the file does")
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) or member.flag_bits & 1:
            raise ValueError(f"{name!r} is encrypted, or neither stored nor deflated")
        tops.add(top)
        if not member.is_dir():
            budget.spend(name, member.file_size)
            files[inside] = member
    if len(tops) != 1:
        raise ValueError(f"it holds {len(tops)} runs")
    return files
