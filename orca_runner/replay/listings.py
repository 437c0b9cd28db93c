"""The order of the files in what a search prints, which follows the file system and the search's threads."""

import re

# A path, alone or before a match or a line of context. An agent may put a label before it.
_FILE = re.compile(r"(Output: |\[Tool result\]: )?(?:File: )?((?=[^\s:]*[./])[^\s:]+?)(?::|-\d+-|$)")
# A line under a file's name.
_WITHIN = re.compile(r"(?: +Line |L)?\d+[:-]")
_BETWEEN = ("", "--", "---")


def by_file(text: str) -> str:
    """`text` with each unbroken listing sorted by file. The lines of one file keep their order."""
    done: list[str] = []
    listing: list[tuple[str, str]] = []
    for line in [*text.split("\n"), " "]:
        if listing and _WITHIN.match(line):
            listing.append((listing[-1][0], line))
        elif found := _FILE.match(line):
            done += filter(None, [found[1]])
            listing.append((found[2], line.removeprefix(found[1] or "")))
        elif not (listing and line in _BETWEEN):
            done += [*(each for _, each in sorted(listing, key=lambda pair: pair[0])), line]
            listing = []
    return "\n".join(done)
