"""The named rules: all that may differ between two requests that still count as the same.

A rule is anchored by where the text sits and by the whole line around the value. None applies to the
user's own words, to the model's, or to a file that the agent reads.
"""

from dataclasses import dataclass
from enum import Enum, auto

# Rules about the shape of a request. `compare` applies them.
JSON_FORM = "json-form"
STRING_OR_BLOCKS = "string-or-blocks"
TOOL_ORDER = "tool-order"
TOOL_RESULT_ORDER = "tool-result-order"
TOOL_CALL_ID = "tool-call-id"
SHAPE_RULES = (JSON_FORM, STRING_OR_BLOCKS, TOOL_ORDER, TOOL_RESULT_ORDER, TOOL_CALL_ID)

# Fields that never reach the model, each with its rule.
BLOCK_FIELDS = {
    "cache_control": "cache-marker",
    "prompt_cache_breakpoint": "cache-marker",
    "internal_chat_message_metadata_passthrough": "metadata",
}
MESSAGE_FIELDS = {**BLOCK_FIELDS, "id": "item-id"}
REQUEST_FIELDS = {
    **BLOCK_FIELDS,
    "metadata": "metadata",
    "client_metadata": "metadata",
    "user": "user-id",
    "safety_identifier": "user-id",
    "prompt_cache_key": "cache-key",
}


class Place(Enum):
    # The system prompt, a system entry, or a reminder that the agent adds to a message.
    HARNESS = auto()
    # A tool's result, other than the content of a file.
    OUTPUT = auto()
    # What an agent writes around a tool's result, whatever that holds.
    FRAME = auto()
    # What an agent writes around the user's words, in the same text.
    AROUND_QUESTION = auto()


@dataclass(frozen=True, eq=False)
class TextRule:
    """The groups of `pattern` are the values that may differ."""

    name: str
    place: Place
    pattern: str
    # The values are ids that can come back later, so they are mapped one to one instead of left out.
    mapped: bool = False
    # Only in the output of a git command that shows commits, once the agent has made one.
    in_git_history: bool = False
    # Only in the result of a tool whose whole name matches, and of a command in which this is found.
    tool: str = ".*"
    command: str = ""
    # The value is a list of these, and only their order may differ.
    items: str = ""
    # The value is the end of a longer text, and only how much of it is shown may differ.
    window: bool = False
    # The value marks where the middle was cut out, by bytes. Values of other lengths move that cut a little.
    cut: bool = False
    # It has no values. The text lists files, and only their order may differ.
    listing: bool = False
    # Two values that both have this form must be equal.
    steady: str = ""


COMMIT_HASH = "commit-hash"
PROCESS_ID = "process-id"
SKILL_ORDER = "skill-order"
# Gemini CLI lists skills as it finishes loading them, in its prompt and in this tool's definition.
SKILL_TOOL = "activate_skill"

# The start of a line, with a reading tool's line number, or an agent's label for the first line.
_LINE = r"^(?: *\d+(?:[\t→]|: )|Output: |\[Tool result\]: )?"
_UUID = r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
_HASH = r"([0-9a-f]{7,64})"
_ID = r"([A-Za-z0-9]{6,64})"
_DAY = (
    r"(\d{4}[-/]\d\d[-/]\d\d|[A-Z][a-z]{2} [A-Z][a-z]{2} \d\d \d{4}|[A-Z][a-z]+day, [A-Z][a-z]+ \d\d?, \d{4})"
)
_PYTEST_COUNT = (
    r"\d+ (?:subtests )?(?:x?passed|x?failed|skipped|deselected|warnings?|errors?|rerun|tests? collected)"
)
CODEX_TOOLS = r"exec|wait|exec_command|write_stdin|apply_patch|shell(?:_command)?"
_SEARCHING_TOOL = r"[Gg]lob|[Gg]rep|grep_search|search_file_content"
# Where the command sorts, the order is its result.
_SEARCHING_COMMAND = (
    r"(?s)\A(?!.*\bsortr?\b).*(?<![\w./-])"
    r"(?:(?:rg|find|fd)(?!\S)|[eu]?grep(?: +-\S+)* +-(?:\w*[rR]|-recursive))"
)
_GEMINI_SHELL = "run_shell_command"
_TIMED = r"(\d+m[\d.,]+s)"
_NAME = r"\w[\w.<>]{0,200}"
# After six months the year takes the place of the clock.
_LS_CLOCK = r"[A-Z][a-z]{2} [ \d]\d (?:\d\d:\d\d| \d{4})|[\d-]{10} \d\d:\d\d(?::\d\d\.\d+ [-+]\d{4})?"


def _harness(name: str, *patterns: str) -> list[TextRule]:
    return [TextRule(name, Place.HARNESS, pattern) for pattern in patterns]


def _lines(name: str, *patterns: str, mapped: bool = False, in_git_history: bool = False) -> list[TextRule]:
    return [TextRule(name, Place.OUTPUT, _LINE + pattern, mapped, in_git_history) for pattern in patterns]


def _ids(name: str, *patterns: str) -> list[TextRule]:
    places = (Place.HARNESS, Place.OUTPUT)
    return [TextRule(name, place, pattern, mapped=True) for place in places for pattern in patterns]


def _frame(name: str, tool: str, *patterns: str, mapped: bool = False) -> list[TextRule]:
    return [TextRule(name, Place.FRAME, pattern, mapped, tool=tool) for pattern in patterns]


TEXT_RULES = (
    *_harness(
        "date",
        rf"Today's date(?: is|:) {_DAY}\.?$",
        rf"<current_date>{_DAY}</current_date>",
        rf"^(?:Conversation started|Current date): {_DAY}$",
        r"<environment_details>\nMessage time: ([\d:T+Z-]+)$",
        r"^Today's date is (.{6,60}) \(formatted according to the user's locale\)",
        # Aider, CrewAI and OpenHands.
        rf"^- Shell: .*\n(?:- Language: .*\n)?- Current date: {_DAY}$",
        rf"\n\nCurrent Date: {_DAY}\Z",
        r"^<CURRENT_DATETIME>\nThe current date and time is: ([\dT:.+-]+)$",
    ),
    *_frame(
        "command-stamp",
        CODEX_TOOLS,
        r"\A(?:Chunk ID: ([0-9a-f]+)\n|Exit code: \d+\n|Script \w+.*\n)?Wall time:? ([\d.]+) seconds$"
        r"(?:\nProcess .*)?(?:\nOriginal token count: (\d+)$)?",
        r'\{"chunk_id":"([0-9a-f]+)","wall_time_seconds":([\d.e-]+),'
        r'(?:"(?:exit_code|session_id)":-?\d+,)*(?:"original_token_count":(\d+),)?',
    ),
    # Gemini CLI puts a line break after what a command has printed in its first 200 ms.
    *_frame("log-break", "read_background_output", r"(?<=\n)(\n+)|(\n+)\Z"),
    *_frame("process-group", _GEMINI_SHELL, r"^Process Group PGID: (\d+)(?:\n</untrusted_context>)?\Z"),
    *_frame(
        PROCESS_ID,
        CODEX_TOOLS,
        r"\A(?:.*\n){1,2}Process running with session ID (\d+)$",
        r'"wall_time_seconds":[\d.e-]+,"session_id":(\d+),',
        mapped=True,
    ),
    *_frame(PROCESS_ID, _GEMINI_SHELL, r"[Bb]ackground\b.*\bPIDs?: (\d+)", mapped=True),
    TextRule(
        PROCESS_ID, Place.OUTPUT, _LINE + r"(?:.*\b(?i:pid)\W{1,3})?(\d+)\)?$", True, command=r"\$!|\bpgrep "
    ),
    TextRule(
        SKILL_ORDER,
        Place.HARNESS,
        r"^<available_skills>$((?s:.*?))^</available_skills>",
        items=r"(?s)<skill>.*?</skill>",
    ),
    TextRule("output-cut", Place.FRAME, r"…(\d{1,12}) tokens truncated…", tool=CODEX_TOOLS, cut=True),
    *_frame("command-stamp", CODEX_TOOLS, r"^Warning: truncated output \(original token count: (\d+)\)$"),
    TextRule(
        "output-window",
        Place.FRAME,
        r"\A\.\.\.output truncated\.\.\.\n\nFull output saved to: .*\n\n((?s:.+))",
        tool="bash",
        window=True,
    ),
    TextRule("search-order", Place.FRAME, "", tool=_SEARCHING_TOOL, listing=True),
    TextRule("search-order", Place.FRAME, "", command=_SEARCHING_COMMAND, listing=True),
    TextRule(
        "message-stamp",
        Place.AROUND_QUESTION,
        r"\A\[(\w{3} [\d-]{10} [\d:]{5} [\w+:-]+)\] (?s:.*)\n\nRuntime: agent=\S+ \| session=(\S+) \| "
        r"sessionId=(\S+) \| .* \| os=Linux (\S+) .*\Z",
    ),
    *_harness("install-path", r"<location>(/[^<>\n]*)/bundle/builtin/[\w-]+/SKILL\.md</location>"),
    *_frame("install-path", SKILL_TOOL, r"^\s*(/.*)/bundle/builtin/[\w-]+/$"),
    *_harness("time-zone", r"<timezone>([\w/+-]+)</timezone>"),
    # Codex lists its running commands in the order of their random ids.
    *_harness(PROCESS_ID, r"\b(\d+)(?=[^<>]{0,400}</command_sessions>)"),
    *_harness("kernel-release", r"OS Version: Linux (\S+)$", r"^- Platform: Linux-(\S+)-\w+-with-\S+$"),
    *_harness("billing-line", r"\Ax-anthropic-billing-header:((?: \w+=[^\s;]*;)+)"),
    *_harness("task-duration", r"<duration_ms>(\d+)</duration_ms></usage>"),
    *_lines("task-duration", r"tool_uses: \d+\nduration_ms: (\d+)</usage>"),
    *_lines(
        "pytest-timing",
        # The rows of `=` shrink as the time grows.
        rf"(=+ |)(?:{_PYTEST_COUNT}(?:, {_PYTEST_COUNT})*|no tests ran) in "
        r"(\d+\.\d+s(?: \(\d+:\d\d:\d\d\))?(?: =+)?)$",
        # The whole table: timing decides which rows it has, and their order.
        r"=+ slowest (?:\d+ )?durations =+"
        r"((?:\n\d+\.\d\ds (?:setup|call|teardown) .*)*(?:\n\n\(\d+ durations < .*\))?)",
    ),
    *_lines("unittest-timing", r"Ran \d+ tests? in (\d+\.\d+)s$"),
    *_lines(
        "node-test-timing",
        rf" +---\n{_LINE} +duration_ms: ([\d.]+)$",
        r"[#\u2139] duration_ms ([\d.]+)$",
        r" *[✔✖▶⚠\ufe63] .*( \(\d+\.\d+ms\))(?: # .*)?$",
    ),
    *_lines(
        "jest-timing",
        r" +[✓✕] .*( \(\d+ ms\))$",
        r" ?(?:PASS|FAIL) +\S+( \([\d.]+ s\))$",
        rf"(?:Tests|Snapshots): .* total\n{_LINE}Time: +([\d.]+ m?s(?:, estimated \d+ m?s)?)$",
    ),
    *_lines(
        "vitest-timing",
        r" +[✓\u00d7\u276f↓] .*\S( +\d+ms)$",
        r" +Start at  (\d\d:\d\d:\d\d)$",
        r" +Duration  ([\d.]+m?s \((?:[a-z]+ [\d.]+(?:m?s|%)(?:, )?)+\))$",
    ),
    *_lines("mocha-timing", r" +\d+ passing \((\d+(?:ms|s|m))\)$", r" *[✔✓] .*( \(\d+ms\))$"),
    *_lines(
        "go-test-timing",
        r" *--- (?:PASS|FAIL|SKIP): \S+ \((\d+\.\d+)s\)$",
        r"(?:ok  |FAIL)\t\S+\t(\d+\.\d+s|\(cached\))",
    ),
    *_lines(
        "cargo-timing",
        r"test result: .* filtered out; finished in (\d+\.\d+)s$",
        r" *Finished .* target\(s\) in ((?:\d+m )?[\d.]+s)$",
    ),
    *_lines("shell-timing", rf"real\t{_TIMED}\n{_LINE}user\t{_TIMED}\n{_LINE}sys\t{_TIMED}$"),
    *_lines(
        "npm-timing", r"(?:up to date|(?:added|removed|changed) \d+ packages?)(?:, .*)? in (\d+m?s|\d+m)$"
    ),
    *_lines("rust-thread-id", r"thread '[^'\n]+' \((\d+)\) panicked at "),
    *(
        TextRule("python-address", Place.OUTPUT, pattern + r"(?=[>,;:]| [^<>\n]{0,200}>)")
        for pattern in (
            rf"<(?:(?:function|\w+ object) {_NAME}|(?:\w+ |built-in method \w+ of )?{_NAME} object"
            r"(?: owner=\d+ count=\d+)?) at (0x[0-9a-f]{6,16})",
            # With nothing else to tell it from an address in a binary, only one in the range of a heap.
            rf"(?:<{_NAME}|; to '{_NAME}') at (0x[57af][0-9a-f]{{11}})",
        )
    ),
    TextRule("python-address", Place.OUTPUT, r"<\w*Mock(?: \w+='[^'\n]{0,200}')*? id='(\d{9,16})'>"),
    TextRule(
        "ls-time",
        Place.OUTPUT,
        _LINE + rf"[-dl][-rwxsStT]{{9}}[.+@]? +\d+ +\S+ +(?:\S+ +)?[\d.]+[KMGT]? ({_LS_CLOCK}) ",
        steady=r".*  \d{4}",
    ),
    *_lines(
        "commit-date",
        r"commit [0-9a-f]{7,64}.*\n(?:Merge: .*\n)?Author: .*\n(?:Author)?Date: +(.+)$"
        r"(?:\nCommit: .*\nCommitDate: (.+)$)?",
        r"\^?[0-9a-f]{7,64} (?:\S+ +)?\(.*? (\d{4}-\d\d-\d\d \d\d:\d\d:\d\d [-+]\d{4}) +\d+\) ",
        in_git_history=True,
    ),
    *_lines(COMMIT_HASH, rf"\[(?:detached HEAD|\S+)(?: \(root-commit\))? {_HASH}\] ", mapped=True),
    *_lines(
        COMMIT_HASH,
        rf"(?:[*|/\\][*|/\\ ]*)?(?:commit |HEAD is now at )?{_HASH}(?:$| (?! ))",
        rf"Saved working directory and index state WIP on .+?: {_HASH} ",
        rf"Dropped \S+ \({_HASH}\)$",
        rf"Updating {_HASH}\.\.{_HASH}$",
        rf"[* ] \S+ +{_HASH} ",
        mapped=True,
        in_git_history=True,
    ),
    *_ids(
        "task-id",
        rf"(?:in|to the) background (?:with |\()ID: {_ID}\b",
        rf"^agentId: {_ID} \(",
        rf"<task-id>{_ID}</task-id>",
        rf'\A<task id="ses_{_ID}"',
    ),
    *_ids(
        "saved-output-path",
        rf"/({_UUID})/(?:tool-results|tasks)/",
        rf"/tool-results/(?:\w+[-_])?{_ID}\.(?:txt|json)\b",
        rf"/tasks/{_ID}\.output\b",
        rf"/tool-output/tool_{_ID}\b",
        rf"/tool-outputs/session-({_UUID})/",
        r"/tool-outputs/(?:[\w-]+/)?\w+_(\d{13})_\d+\.txt\b",
    ),
)

# What an agent wraps around text of its own inside a user's message or a tool's result.
HARNESS_TAGS = (
    "system-reminder",
    "task-notification",
    "environment_context",
    "environment_details",
    "session_context",
)
# A line of a reminder that only stamps it. It is no rule, so a change in it is still reported.
STAMP_LINE = r"(?m)^[\w -]{1,40}: (?:\d{4}-\d\d-\d\d[T ][\d:.]+(?:Z|[-+][\d:]+)?|[0-9a-f-]{16,})$"

# What a tool call is, by its name or its command.
READING_TOOL = r"(?i)(?:\w+__)?(?:read|view|grep|open_?file|get_?file|str_replace)"
READING_PROGRAMS = frozenset({"cat", "head", "tail", "sed", "grep", "rg", "nl", "awk", "cd", "echo"})
SAVED_OUTPUT = r"/tool-(?:results|outputs?)/|/tasks/\w+\.output"
_GIT = r"\bgit(?: -[cC] \S+| --[\w-]+)* "
MAKES_COMMIT = _GIT + r"(?:commit|merge|rebase|cherry-pick|revert|am|stash)(?![\w-])"
SHOWS_COMMITS = _GIT + r"(?:log|show|reflog|reset|rev-list|rev-parse|stash|merge|branch|blame)(?![\w-])"
# An id is always a whole match of this. JSON escapes come first, so that the `n` of `\n` joins no id.
TOKEN = rf"\\u[0-9a-fA-F]{{4}}|\\[nrt]|{_UUID}|[A-Za-z0-9]+"
# A process id is a small number like any other, so it is known only after words such as these.
PROCESS_MENTION = (
    r"(?:(?:(?i:\bpids?\b|\bsession[ _]id\b)|\bbackground-|/proc/)[\\\"' :=]{0,6}"
    r"|\b(?:kill(?: -\w+| --)*|ps(?: -\w+)* -\w*p|wait) -?)(\d+)\b"
)
