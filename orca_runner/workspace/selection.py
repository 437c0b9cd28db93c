"""Which paths a tree holds: git's ignore rules, `--track`, and what counts as a dependency or a cache."""

import os
import re
import warnings
from collections.abc import Iterable, Mapping, Sequence, Set
from contextlib import suppress
from enum import Enum
from fnmatch import fnmatchcase
from functools import cached_property, lru_cache

from orca_runner.workspace.nofollow import may, read_or_empty

MAX_RULES_BYTES = 1 << 20
IGNORE_FILE = b".gitignore"
VENV_MARK = b"pyvenv.cfg"

DEPENDENCY_NAMES = frozenset(
    b"node_modules bower_components jspm_packages .yarn .pnpm-store vendor .bundle Pods deps "
    b".venv venv .conda .pixi .tox .nox __pypackages__ .terraform".split()
)
_CACHE = re.compile(
    rb"__pycache__|\.?[\w.-]*[._-]cache|\.(hypothesis|gradle|turbo|DS_Store|coverage|eslintcache|idea)"
    rb"|.*\.(py[co]|sw[op]|tsbuildinfo)",
    re.DOTALL,
)


class Reason(Enum):
    """Why a path is not in a tree."""

    IGNORED = "ignored"
    DEPENDENCY = "dependency"
    BUNDLE = "bundle"
    KEY_FILE = "key file"
    TOO_LARGE = "too large"
    TOO_DEEP = "too deep"
    UNREADABLE = "unreadable"


def is_cache(name: bytes) -> bool:
    """What a tool makes again by itself, and nobody would miss."""
    return _CACHE.fullmatch(name) is not None


def is_dependency(parent: int, name: bytes) -> bool:
    """Whether an ignored folder holds installed packages."""
    return name in DEPENDENCY_NAMES or holds(parent, name, VENV_MARK) or holds(parent, name, b"conda-meta")


def holds(parent: int, folder: bytes, name: bytes) -> bool:
    return may(parent, folder + b"/" + name, os.F_OK)


class _Rules:
    """One ignore file, asked about one path and never about the folders above that path."""

    def __init__(self, text: bytes) -> None:
        from pathspec.patterns.gitignore.spec import GitIgnoreSpecPattern

        self._patterns: list[tuple[re.Pattern[str], bool]] = []
        # Latin-1, because git compares bytes.
        for line in text.removeprefix(b"\xef\xbb\xbf").decode("latin-1").split("\n"):
            # The expressions that pathspec makes of a last `*` or `**` match only the start of a path.
            line = re.sub(r"(^!?|/)\*\*(/?) *$", r"\1**/?*\2", line.removesuffix("\r"))
            line = re.sub(r"(^!?|/)\*(/?) *$", r"\1?*\2", line)
            # Git passes over a malformed pattern too.
            with suppress(ValueError, re.error), warnings.catch_warnings(action="ignore"):
                expression, ignores = GitIgnoreSpecPattern.pattern_to_regex(line)
                if expression is not None:
                    self._patterns.append((re.compile(expression, re.DOTALL), bool(ignores)))
        self._patterns.reverse()

    def verdict(self, path: bytes) -> bool | None:
        text = path.decode("latin-1")
        return next((ignores for pattern, ignores in self._patterns if pattern.fullmatch(text)), None)


_rules = lru_cache(maxsize=1024)(_Rules)


class Place:
    """An open folder on a walk. Its ignore file is read only once a path needs it."""

    def __init__(self, fd: int, name: bytes, parent: Place | None, excludes: bytes, unlock: bool) -> None:
        self.fd = fd
        self.names: tuple[bytes, ...] = (*parent.names, name) if parent else ()
        self.prefix: bytes = parent.prefix + name + b"/" if parent else b""
        self._parent = parent
        self._excludes = excludes
        self._unlock = unlock

    def child(self, fd: int, name: bytes) -> Place:
        return Place(fd, name, self, b"", self._unlock)

    def ignores(self, name: bytes, is_folder: bool) -> bool:
        if self.is_ignored:
            return True
        path = self.prefix + name + b"/" * is_folder
        for start, rules in self._rules:
            if (verdict := rules.verdict(path[start:])) is not None:
                return verdict
        return False

    @cached_property
    def is_ignored(self) -> bool:
        return self._parent is not None and self._parent.ignores(self.names[-1], True)

    @cached_property
    def _rules(self) -> list[tuple[int, _Rules]]:
        """Nearest first, each with the length of the prefix that it does not see."""
        own = read_or_empty(self.fd, IGNORE_FILE, MAX_RULES_BYTES, unlock=self._unlock)
        here = [(len(self.prefix), _rules(text)) for text in (own, self._excludes) if text]
        return here + (self._parent._rules if self._parent else [])


class Selection:
    def __init__(
        self,
        known: Mapping[bytes, Set[bytes]],
        excludes: bytes,
        track: Iterable[str],
        withheld: Iterable[bytes],
    ) -> None:
        # By a folder's prefix, the files in it that no rule can leave out. Their parents are keys too.
        self.known = known
        # Rules that rank below every `.gitignore`.
        self.excludes = excludes
        self._track = [os.fsencode(pattern).strip(b"/").split(b"/") for pattern in track]
        # By a folder's prefix, the names in it that are not even looked at.
        self.withheld: dict[bytes, set[bytes]] = {}
        for path in withheld:
            folder, slash, name = path.rpartition(b"/")
            self.withheld.setdefault(folder + slash, set()).add(name)

    def why_not(self, place: Place, name: bytes, is_folder: bool) -> Reason | None:
        """For a path that is not `known`."""
        reach = {_reach(pattern, (*place.names, name)) for pattern in self._track}
        if True in reach:
            return None
        if not place.ignores(name, is_folder):
            # Many a venv is ignored only by a rule inside it.
            return Reason.DEPENDENCY if is_folder and holds(place.fd, name, VENV_MARK) else None
        if is_folder and is_dependency(place.fd, name):
            return Reason.DEPENDENCY
        return None if is_folder and None in reach else Reason.IGNORED


def _reach(pattern: Sequence[bytes], names: Sequence[bytes]) -> bool | None:
    """Whether a `--track` pattern names this path or one above it. None if it may name one below."""
    if not pattern:
        return True
    if not names:
        return None
    if pattern[0] == b"**":
        return any(_reach(pattern[1:], names[start:]) for start in range(len(names))) or None
    return (names[0] == pattern[0] or fnmatchcase(names[0], pattern[0])) and _reach(pattern[1:], names[1:])
