"""A search may list its files in any order, and nothing else about it may change."""

import pytest

from tests.replay.builders import after, rules_used

A, B = "src/a.py:1:x\nsrc/a.py:7:y\n", "b.py:2:x\n"


@pytest.mark.parametrize(
    ("tool", "command", "recorded", "live"),
    [
        ("Bash", "rg -n x", A + B, B + A),
        ("Bash", "cd src && grep -n -r x .", f"Output: {A}{B}Done", f"Output: {B}{A}Done"),
        ("Bash", "rg -C1 x", "a.py-1-w\na.py:2:x\n--\nb.py:1:x", "b.py:1:x\n--\na.py-1-w\na.py:2:x"),
        ("Bash", "find . -type f", "./a\n./b/c\n", "./b/c\n./a\n"),
        ("grep", "", "/a:\n  Line 1: x\n\n/b:\n  Line 2: x\n", "/b:\n  Line 2: x\n\n/a:\n  Line 1: x\n"),
        (
            "grep_search",
            "",
            "File: a.c\nL1: x\n---\nFile: b.c\nL2: x",
            "File: b.c\nL2: x\n---\nFile: a.c\nL1: x",
        ),
    ],
)
def test_files_may_come_in_another_order(tool, command, recorded, live):
    assert rules_used(*(after(command, text, tool=tool) for text in (recorded, live))) == {"search-order"}


@pytest.mark.parametrize(
    ("command", "recorded", "live"),
    [
        ("rg -n x", A + B, B + A.replace("y", "z")),
        ("rg -n x", A + B, A),
        ("rg -n x", A + B, B + B + A),
        ("rg x", "a.py:x\na.py:y\n", "a.py:y\na.py:x\n"),
        ("rg --heading -n x", "a.py\n1:x\n\nb.py\n2:x", "b.py\n1:x\n\na.py\n2:x"),
        ("rg -l x; echo and now; rg -l y", "a.py\nand now\nb.py", "b.py\nand now\na.py"),
        ("rg --sortr modified -l x", "a.py\nb.py", "b.py\na.py"),
        ("find . | sort -r", "./a\n./b", "./b\n./a"),
        ("cat find.txt", "a.py\nb.py", "b.py\na.py"),
        ("grep py list", "a.py\nb.py", "b.py\na.py"),
    ],
)
def test_any_other_change_is_reported(command, recorded, live):
    assert rules_used(after(command, recorded), after(command, live)) is None
