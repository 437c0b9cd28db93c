"""What a model accepts, as far as its name tells. A later version is taken to be like the latest known."""

import re
from dataclasses import dataclass, replace
from typing import Literal

EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")
USUAL_EFFORTS = ("low", "medium", "high")
# The thinking tokens that a level stands for, where a model or an agent counts in tokens.
BUDGETS = {"none": 0, "minimal": 1024, "low": 2048, "medium": 8192, "high": 24576}

_CLAUDE = re.compile(r"claude-(?:([a-z]+)-)?(\d)(?:-(\d)(?!\d))?(?!\d)")
_OTHERS = re.compile(r"(gpt-|gemini-|o)(\d)(?:-(\d)(?![\db]))?(?!\d)")


@dataclass(frozen=True, slots=True)
class Abilities:
    """The defaults are for a model that nothing is known of."""

    family: Literal["claude", "gpt", "gemini"] | None = None
    version: tuple[int, int] = (0, 0)
    efforts: tuple[str, ...] = ()
    # Thinking is asked for in tokens, and not by level.
    budgeted: bool = False
    max_output_tokens: int | None = None
    sampling: bool = True
    forced_tools: bool = True
    verbosity: bool = True
    # Whether OpenAI serves it with tools on Chat Completions.
    chat_tools: bool = True
    # The rest depends on the API as well.
    stop_sequences: int = 4
    system_entries: Literal["anywhere", "before_reply"] | None = None
    free_text_tools: bool = False
    images_in_results: bool = False
    error_flag: bool = False
    media_types: tuple[str, ...] = ("image/png", "image/jpeg", "image/gif", "image/webp", "application/pdf")


_REASONER = Abilities(
    "gpt", efforts=USUAL_EFFORTS, max_output_tokens=128000, sampling=False, verbosity=False, stop_sequences=0
)


def same_model(one: str, other: str) -> bool:
    return _plain(one) == _plain(other)


def abilities_of(model: str) -> Abilities:
    name = _plain(model)
    if found := _CLAUDE.search(name):
        return _claude(found[1], (int(found[2]), int(found[3] or 0)))
    if not (found := _OTHERS.match(name)):
        return Abilities()
    version = int(found[2]), int(found[3] or 0)
    if found[1] == "gemini-":
        return _gemini(version)
    can = _gpt(name, version) if found[1] == "gpt-" else replace(_REASONER, max_output_tokens=100000)
    if "-pro" in name:
        efforts = ("medium", "high", "xhigh") if can.version >= (5, 2) else ("high",)
        return replace(can, efforts=efforts, chat_tools=False)
    return can


def level_of(budget: int) -> str:
    return next((level for level, tokens in BUDGETS.items() if budget <= tokens), "high")


def _gpt(name: str, version: tuple[int, int]) -> Abilities:
    if version < (5, 0) or "-chat" in name:
        cap = 32768 if version == (4, 1) else 16384 if "4o" in name or "-chat" in name else None
        return Abilities("gpt", version, max_output_tokens=cap, verbosity=False)
    codex = "-codex" in name
    always_reasons = codex or "-astra" in name or version > (6, 0)
    least = () if always_reasons else ("minimal",) if version == (5, 0) else ("none",)
    most = ("xhigh",) if version >= (5, 2) else ()
    efforts = (*least, *USUAL_EFFORTS, *most)
    return replace(
        _REASONER, version=version, efforts=efforts, verbosity=not codex, chat_tools=not always_reasons
    )


def _claude(size: str | None, version: tuple[int, int]) -> Abilities:
    if version < (3, 7):
        return Abilities("claude", version, max_output_tokens=8192 if version >= (3, 5) else 4096)
    if version < (4, 6):
        cap = 32000 if size == "opus" and version < (4, 5) else 64000
        return Abilities("claude", version, ("none", *USUAL_EFFORTS), budgeted=True, max_output_tokens=cap)
    largest = size in ("fable", "mythos")
    always_thinks = largest or (version >= (5, 5) and size != "haiku")
    most = ("xhigh", "max") if version >= (4, 7) else ("max",)
    return Abilities(
        "claude",
        version,
        (*(() if always_thinks else ("none",)), *USUAL_EFFORTS, *most),
        max_output_tokens=128000,
        sampling=version < (4, 7),
        forced_tools=version < ((5, 1) if largest else (5, 5)),
    )


def _gemini(version: tuple[int, int]) -> Abilities:
    if version < (2, 5):
        return Abilities("gemini", version, max_output_tokens=8192)
    efforts = ("low", "high") if version == (3, 0) else USUAL_EFFORTS
    return Abilities("gemini", version, efforts, budgeted=version < (3, 0), max_output_tokens=65536)


def _plain(model: str) -> str:
    """Without a gateway's prefix or a snapshot's date."""
    name = model.rpartition("/")[2].lower().replace(".", "-")
    return re.sub(r"[-@](?:\d{8}|\d{4}-\d\d-\d\d)$", "", name)
