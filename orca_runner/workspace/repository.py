"""Reads one of the user's repositories: what it tracks, and the small files of its private `.git`."""

import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from orca_runner.host import Host
from orca_runner.workspace.bundles import SUFFIX, is_bundle
from orca_runner.workspace.git import Git, GitError
from orca_runner.workspace.nofollow import open_root

_ALLOWED_SETTING = re.compile(
    rb"user\.(name|email)|init\.defaultbranch|index\.sparse|(pull\.(rebase|ff))|merge\.conflictstyle"
    rb"|core\.(autocrlf|eol|filemode|ignorecase|quotepath|sparsecheckout|sparsecheckoutcone|symlinks)"
    rb"|branch\..+\.(remote|merge)|remote\..+\.(url|fetch)|submodule\..+\.(url|active)"
)
# A copy has other inodes and ctimes. Without these two, git would hash every file again.
_OWN_SETTINGS = (
    b"[core]\n\trepositoryformatversion = 0\n\tbare = false\n\tcheckStat = minimal\n\ttrustctime = false\n"
    b"[gc]\n\tauto = 0\n"
)
# These say that a merge is under way, which the agent may be asked to finish.
_OPERATION_HEADS = ("MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD")
_COPIED = ("index", "info/sparse-checkout", "MERGE_MSG", "MERGE_MODE", *_OPERATION_HEADS)
# Paths in a row that have the same folder.
_NEIGHBOURS = re.compile(rb"((?:[^/\0]*+/)*+)[^\0]*+\0(?:\1[^/\0]*+\0)*+")


class Ref(NamedTuple):
    name: bytes
    oid: bytes
    # The commit that it leads to, through a tag if need be. Empty if it leads to something else.
    commit: bytes
    # For a symbolic ref.
    target: bytes
    upstream: bytes


class Source:
    """Raises GitError if git cannot read the repository. Object ids are in hex."""

    def __init__(self, root: Path, path: bytes, host: Host) -> None:
        self.path = path
        self.prefix = path + b"/" if path else b""
        self.git = git = Git(root / os.fsdecode(path), host.env | {"HOME": str(host.home)})
        self._tracked = git.run("ls-files", "-z")
        self.file_count = self._tracked.count(b"\0")
        named = self._tracked.split(b"\0") if SUFFIX.encode() + b"\0" in self._tracked else []
        with open_root(git.folder) as top:
            self.bundles = [file for file in named if is_bundle(top, file)]
        lines = git.run("rev-parse", "--git-dir", "--git-common-dir", "--show-object-format").splitlines()
        self._git_dir, self.common_dir = (git.folder / os.fsdecode(line) for line in lines[:2])
        self._sha1 = lines[2] == b"sha1"

        items = (item.partition(b"\n") for item in git.run("config", "--list", "-z").split(b"\0")[:-1])
        self._config = [(key, value if given else b"true") for key, given, value in items]
        for key, _ in self._config:
            if key.startswith(b"filter."):
                git.settings[os.fsdecode(key)] = ""

        default = host.config_dir.parent / "git" / "ignore"
        given = os.fsdecode(dict(self._config).get(b"core.excludesfile", bytes(default)))
        own = host.home / given[2:] if given.startswith("~/") else git.folder / given
        self.excludes = b"\n".join(filter(None, map(_read, (own, self.common_dir / "info" / "exclude"))))

    def tracked(self) -> Iterator[tuple[bytes, list[bytes]]]:
        """A folder's prefix, and names that git tracks in it. A folder may come more than once."""
        for run in _NEIGHBOURS.finditer(self._tracked):
            yield run[1], (b"\0" + run[0][:-1]).split(b"\0" + run[1])[1:]

    def read_state(self) -> None:
        """The rest, which a scan of the files does not have to wait for."""
        git = self.git
        if not self._sha1:
            raise GitError(f"{git.folder} is a SHA-256 repository, which orca cannot copy")
        self.branch = git.run("symbolic-ref", "-q", "HEAD", check=False).strip()
        self.head = git.run("rev-parse", "-q", "--verify", "HEAD^{commit}", check=False).strip()
        self.refs = list(self._refs())
        self.shallow = set(_read(self.common_dir / "shallow").split())

        self.index_mtime_ns = 0
        with suppress(FileNotFoundError):
            self.index_mtime_ns = (self._git_dir / "index").stat().st_mtime_ns
        names = [*_COPIED, *(path.name for path in self._git_dir.glob("sharedindex.*"))]
        self.files = {name.encode(): data for name in names if (data := _read(self._git_dir / name))}
        if self.bundles:
            self.files[b"index"] = self._index_without_bundles()
        self.operation_heads = [
            oid for n in _OPERATION_HEADS for oid in self.files.get(n.encode(), b"").split()
        ]
        self.files |= {
            b"HEAD": (b"ref: " + self.branch if self.branch else self.head) + b"\n",
            b"config": _OWN_SETTINGS + b"".join(_setting(*item) for item in self._config),
            b"info/exclude": self.excludes + b"\n",
        }

    def _index_without_bundles(self) -> bytes:
        """The agent's git does not miss them, and its commits keep them."""
        with tempfile.TemporaryDirectory() as folder:
            index = Path(shutil.copy2(self._git_dir / "index", folder))
            options = "--no-split-index", "--skip-worktree", "-z", "--stdin"
            self.git.run("update-index", *options, stdin=b"\0".join(self.bundles), GIT_INDEX_FILE=str(index))
            return index.read_bytes()

    def _refs(self) -> Iterator[Ref]:
        """Newest first."""
        fields = ("refname", "objectname", "objecttype", "*objectname", "*objecttype", "symref", "upstream")
        form = "--format=" + " ".join(f"%({field})" for field in fields)
        found = self.git.run(
            "for-each-ref", "--sort=-creatordate", form, "refs/heads", "refs/tags", "refs/remotes"
        )
        for line in found.splitlines():
            name, oid, kind, peeled, peeled_kind, target, upstream = line.split(b" ")
            commit = oid if kind == b"commit" else peeled if peeled_kind == b"commit" else b""
            yield Ref(name, oid, commit, target, upstream)


def _read(path: Path) -> bytes:
    return path.read_bytes() if os.path.isfile(path) and os.access(path, os.R_OK) else b""


def _setting(key: bytes, value: bytes) -> bytes:
    if not _ALLOWED_SETTING.fullmatch(key):
        return b""
    section, _, rest = key.partition(b".")
    subsection, _, name = rest.rpartition(b".")
    if name in (b"url", b"remote"):
        # A token may be the user, the password or part of the query.
        value = re.sub(rb"(?<=://)[^/]*@|[?#].*", b"", value)
    heading = b"%s %s" % (section, _quoted(subsection)) if subsection else section
    return b"[%s]\n\t%s = %s\n" % (heading, name, _quoted(value))


def _quoted(text: bytes) -> bytes:
    return b'"%s"' % re.sub(rb'["\\]', rb"\\\g<0>", text).replace(b"\n", b"\\n")
