"""What a secret looks like: vendors' key shapes, private keys, labelled values and random strings.

Every rule looks at one line, except that a private key's lines need its header, and .netrc's their machine.
"""

import re
from collections.abc import Iterator
from string import ascii_letters, digits
from typing import NamedTuple

from orca_runner.trace.known import occurrences
from orca_runner.trace.randomness import MIN_RANDOM, has_digit, looks_random

KEY_MARK = b"PRIVATE KEY"
# How far after its header a private key can reach.
KEY_BYTES = 16 << 10
TOKEN_ALPHABET = (ascii_letters + digits + "+/=_.-").encode()
_IN_TOKEN = bytes(b"x "[byte not in TOKEN_ALPHABET] for byte in range(256))

_VENDORS = {
    "jwt": r"(?<![_-])eyJ[\w-]{10,}+\.[\w-]{10,}+\.[\w-]{10,}",
    "sk_api_key": r"sk-(?!ecdsa-sha2-|ssh-ed25519)[\w-]{16,}",
    "github_token": r"gh[posur]_[A-Za-z0-9]{20,}|github_pat_\w{22,}",
    "aws_access_key_id": r"A[KS]IA[A-Z0-9]{16}(?![A-Za-z0-9])",
    "slack_token": r"(?:xox[baprse]|xapp)-[A-Za-z0-9-]{10,}",
    "google_api_key": r"AIza[\w-]{35,}",
    "google_token": r"ya29\.[\w.-]{20,}|GOCSPX-[\w-]{20,}",
    "gitlab_token": r"gl(?:pat|rt|dt)-[\w-]{20,}",
    "stripe_key": r"(?:[sr]k_(?:live|test)|whsec)_[A-Za-z0-9]{16,}",
    "sendgrid_key": r"SG\.[\w-]{16,}+\.[\w-]{16,}",
    "vendor_token": r"(?:npm_|hf_|gsk_|xai-|pplx-|do[por]_v1_|shp(?:at|ss)_|dapi)[A-Za-z0-9]{30,}"
    # PyPI, Docker Hub, Vault, age, a Telegram bot, and the path of a Slack webhook.
    r"|pypi-AgE[\w-]{50,}|dckr_(?:pat|oat)_[\w-]{27,}|hv[sb]\.[\w-]{80,}|AGE-SECRET-KEY-1[A-Z0-9]{58}"
    r"|(?<=\d{8}:)AA[\w-]{33}(?![\w-])|(?<=/)services/T[A-Z0-9]{8,}/B[A-Z0-9]{8,}/[A-Za-z0-9]{24}",
}
# Shapes that only a vendor issues, from a random source. An `sk-` key may be one that a person chose.
ISSUED = frozenset(_VENDORS) - {"sk_api_key"}
_VENDOR = re.compile(
    (
        r"(?=[esgAxyGrwSnhpd])(?:(?<![A-Za-z0-9])|(?<=%[0-9A-F]{2}))(?:"
        + "|".join(f"(?P<{kind}>{shape})" for kind, shape in _VENDORS.items())
        + ")"
    ).encode()
)

# Base64 with `+` or `/`, past any leading folders; else a word of the URL-safe alphabet.
_BASE64 = re.compile(rb"(?<![\w+/-])(?:/?[a-z]{3,}/)*+([A-Za-z0-9+/]{24,}+={0,2})(?![\w-])")
_WORD = re.compile(rb"[\w-]{20,}")
_ALNUM = re.compile(rb"[A-Za-z0-9]{20,}")
_PROTOCOL_ID = re.compile(
    rb"(?:srvtoolu|mcptoolu|toolu|call|msg|resp|req|fc|ctc|rs|ws|chatcmpl|gen)[_-]"
    # Anthropic's, for any object.
    rb"|[a-z]{2,8}_01[A-Za-z0-9]{22}\Z"
    # opencode's, for a sub-agent and for saved output.
    rb"|(?:ses|tool)_[0-9a-f]{12}[A-Za-z0-9]{14}\Z"
)
_CHECKSUM = re.compile(rb"(?:.*=)?(?:sha(?:1|224|256|384|512)|md5)[-=]")
# The base64 of the first bytes of PNG, JPEG, GIF, WebP or WAV, PDF, and WOFF.
_MEDIA = re.compile(rb"(?:iVBORw0KGgo|/9j/|R0lGOD[ld]|UklGR|JVBERi0|d09G[RM]g)[A-Za-z0-9+/]{32,}+={0,2}")
_OPAQUE_FIELD = re.compile(
    rb"""(?:"(?:id|(?:tool_use|tool_call|call|item|response|previous_response|file|container)_id
             |signature|thought_signature|thoughtSignature|encrypted_content|encrypted_index
             |embedding|obfuscation|responseId)
           |"redacted_thinking",\s*"data)"\s*:\s*"\Z""",
    re.VERBOSE,
)

_KEY_HEADER = re.compile(rb"-----BEGIN [A-Z0-9 ]{0,24}PRIVATE KEY(?: BLOCK)?-----")
_KEY_LINE = re.compile(rb"[A-Za-z0-9+/]{16,}={0,2}")
_URL_PASSWORD = re.compile(rb"://([\w.%+~-]{0,128}):([!$%&*+,.:;=^~\w-]{4,256})@[\w\[]")
_LABELS = (b"pass", b"secret", b"token", b"key", b"bearer ", b"basic ")
_COOKIES = re.compile(rb"cookie:[ ]?((?:[\w.-]{1,64}=[^\s;]{0,4096}+(?:;[ ]?)?){1,64})")
_COOKIE_VALUE = re.compile(rb"=([\w%+./~-]{16,}+={0,2})")
# Passwords that only their place gives away: in .netrc, and after curl's -u. By a word that each must hold.
_LOGINS = {
    b"machine ": re.compile(
        rb"machine [\w.:-]{1,253}\s{1,16}login \S{1,128}\s{1,16}password ([^\s\"']{8,256})"
    ),
    b"curl ": re.compile(
        rb"curl [^\n]{0,256}?(?<= )(?:-u|--user) [\"']?[\w.@+-]{0,128}:([^\s\"'`;|)]{8,256})"
    ),
}
_LABELLED = re.compile(
    rb"""(?:(?P<password>pass(?:word|wd|phrase)|(?<=_)pass)|(?<!<)secret|token
          |(?:(?<=api)|(?<=api[_-])|(?<=(?:access|secret|master|client))|(?<=(?:access|secret|master|client)[_-])
             |(?<=private_)|(?<=account)|(?<=auth[_-])|(?<=(?:signing|session|license)[_-])
             |(?<=encryption[_-]))key)
        (?P<joint>["']?[ ]{0,8}(?::=|=>|[:=])[ ]{0,8}|(?P<flag>[ ]|",[ ]?))
        (?:["'](?P<quoted>[^\0- "'\\<>,:}\]\x7f-\xff][^\0- "'\\<>\x7f-\xff]{7,511})["']
          |(?P<bare>[\w!#%*+./=@^~-][\w!#$%*+./=?@^~-]{7,511}+)(?![(\[<:]))
      |(?:bearer|basic)[ ](?P<header>[\w%+./~-]{16,}+={0,2})""",
    re.VERBOSE,
)
# The id of one of our placeholders follows its kind as a value does its label.
_PLACEHOLDER_END = re.compile(rb"<secret:\w+:[0-9a-f]{8}>\Z")
# An API's place in a list.
_CURSORS = (b"page", b"page_", b"page-", b"continuation", b"continuation_", b"next", b"next_")
# A module, a class or a variable that is named after the label, as in `"secret": "V1SecretSource"`.
_NAMESAKE = re.compile(
    rb"[.a-z0-9_]*_(?:secret|token|key)|(?:V\d)?(?:[A-Z][a-z]+)*(?:Secret|Token)(?:[A-Z][a-z]+)+"
)
_LONG_PART = re.compile(rb"[a-z0-9]{12}")
_FLAG = re.compile(rb"--[a-z-]*\Z")
_TEMPLATE = re.compile(
    rb"\$[{(]|\A\$[A-Z_]+\Z|\{\w*\}|\{\{|%[s(]|://|\A[./~]*/[\w./-]*\.\w+\Z|\A[\^~=]*\d+\.\d|\.\.\."
)
_ATTRIBUTE = re.compile(rb"\*{0,2}[A-Za-z_]\w*(?:\.[A-Za-z_]\w*)+\.?|[A-Z][A-Z0-9]*(?:_[A-Z0-9]+)+")
_CLASS_NAME = re.compile(rb"[A-Z][A-Za-z0-9]*[a-z]{2}")
_DUMMY = re.compile(
    rb"(?i)\A(?:my|the|new|old|super)?[_-]?(?:pass(?:word|wd)?|pwd|secret|admin|root|guest|postgres|mysql)+\Z"
    rb"|your|example|placeholder|change[_-]?me|dummy|redacted|xxxx|\*\*\*"
)


class Found(NamedTuple):
    kind: str
    start: int
    end: int


def find_secrets(text: str, *, guess: bool = True) -> Iterator[Found]:
    """The secrets in decoded text, in order and not overlapping. With `guess`, looking random is enough."""
    # One byte for each character keeps the offsets, and no rule looks past ASCII.
    every = scan(text.encode("ascii", "replace"), guess=guess)
    reached = 0
    for found in sorted(every, key=lambda found: (found.start, -found.end)):
        if found.end > reached:
            yield found._replace(start=max(found.start, reached))
            reached = found.end


def scan(text: bytes, *, guess: bool = True) -> Iterator[Found]:
    """What every rule finds. Findings may overlap; the more specific rule comes first."""
    yield from _private_keys(text)
    for start, end in token_runs(text, 15):
        # Only the shortest keys that start `sk-` or `xoxb-` are shorter than a random string.
        if end - start >= MIN_RANDOM or text.find(b"-", start, end) >= 0:
            if guess:
                yield from _in_run(text, start, end)
            elif _VENDOR.search(text, start, end):
                yield from (one for one in _in_run(text, start, end) if one.kind != "high_entropy")
    yield from _labelled(text)
    for match in _URL_PASSWORD.finditer(text):
        user, password = match.groups()
        if password != user and not _TEMPLATE.search(password) and not _DUMMY.search(password):
            yield Found("url_password", *match.span(2))


def token_runs(text: bytes, shortest: int) -> Iterator[tuple[int, int]]:
    """The long runs of TOKEN_ALPHABET. Several times as quick as a regular expression."""
    classes = text.translate(_IN_TOKEN) + b" "
    needle = b"x" * shortest
    end = 0
    while (start := classes.find(needle, end)) >= 0:
        end = classes.find(b" ", start)
        yield start, end


def _private_keys(text: bytes) -> Iterator[Found]:
    # Line by line, so that a key is known again under line numbers or diff marks, and code is left alone.
    reached = 0
    for header in _KEY_HEADER.finditer(text):
        start, limit = max(header.end(), reached), header.end() + KEY_BYTES
        footer = text.find(b"-----END", header.end(), limit)
        # With no footer this is a key that was cut short, or only a header in code: it ends with its string.
        quote = text.find(b'"', header.end(), limit)
        reached = footer if footer >= 0 else quote if quote >= 0 else limit
        for line in _KEY_LINE.finditer(text, start, reached):
            if looks_random(line[0], shortest=16) or (len(line[0]) >= 60 and has_digit(line[0])):
                yield Found("private_key", *line.span())


def _in_run(text: bytes, start: int, end: int) -> Iterator[Found]:
    run = text[start:end]
    if _MEDIA.fullmatch(run):
        return
    if text.startswith(b'"', end) and _OPAQUE_FIELD.search(text, max(0, start - 48), start):
        # A long signature holds some key shape by chance, so only a value that is itself a key counts.
        if (match := _VENDOR.match(text, start, end)) and _is_key(match):
            yield Found(str(match.lastgroup), *match.span())
        return
    for match in _VENDOR.finditer(text, start, end):
        if _is_key(match):
            yield from _random_strings(text, start, match.start())
            yield Found(str(match.lastgroup), *match.span())
            start = match.end()
    if not _CHECKSUM.match(run, 0, 40) and not text.endswith((b"h1:", b"sha256:", b"sha512:"), 0, start):
        yield from _random_strings(text, start, end)


def _is_key(match: re.Match[bytes]) -> bool:
    if match[0].lower().endswith(b"x" * 12):
        return False
    # `sk-` also starts names, such as a style sheet's `sk-fading-circle-item`.
    return match.lastgroup != "sk_api_key" or has_digit(match[0]) or max(map(len, match[0].split(b"-"))) >= 16


def _random_strings(text: bytes, start: int, end: int) -> Iterator[Found]:
    # Most runs are dotted names and paths, which end here.
    if end - start < MIN_RANDOM or (text[start:end].islower() and not has_digit(text[start:end])):
        return
    for match in _BASE64.finditer(text, start, end):
        if looks_random(match[1]):
            yield from _random_words(text, start, match.start())
            yield Found("high_entropy", *match.span(1))
            start = match.end()
    yield from _random_words(text, start, end)


def _random_words(text: bytes, start: int, end: int) -> Iterator[Found]:
    for word in _WORD.finditer(text, start, end):
        if _PROTOCOL_ID.match(word[0]):
            continue
        if looks_random(word[0]):
            yield Found("high_entropy", *word.span())
        elif not word[0].isalnum():
            parts = _ALNUM.finditer(text, *word.span())
            yield from (Found("high_entropy", *part.span()) for part in parts if looks_random(part[0]))


def _labelled(text: bytes) -> Iterator[Found]:
    lower = text.lower()
    for label in _LABELS:
        for start in occurrences(lower, label):
            if (match := _LABELLED.match(lower, start)) and (found := _labelled_value(text, match)):
                yield found
    for start in occurrences(lower, b"cookie:"):
        if cookies := _COOKIES.match(lower, start):
            values = _COOKIE_VALUE.finditer(text, *cookies.span(1))
            yield from (Found("authorization", *one.span(1)) for one in values if _is_token(one[1]))
    for word, login in _LOGINS.items():
        for start in occurrences(text, word):
            if (match := login.match(text, start)) and not _is_stock(match[1]) and b"<" not in match[1]:
                yield Found("password", *match.span(1))


def _is_stock(value: bytes) -> bool:
    return bool(_TEMPLATE.search(value) or _DUMMY.search(value) or _ATTRIBUTE.fullmatch(value))


def _is_mixed(value: bytes) -> bool:
    return has_digit(value) and value.lower() != value.upper()


def _is_token(value: bytes) -> bool:
    return not _is_stock(value) and (_is_mixed(value) or looks_random(value, shortest=16))


def _labelled_value(text: bytes, match: re.Match[bytes]) -> Found | None:
    form = str(match.lastgroup)
    start, end = match.span(form)
    value = text[start:end]
    if match["flag"] and not _FLAG.search(text, max(0, match.start() - 32), match.start()):
        return None
    if _PLACEHOLDER_END.search(text, max(0, start - 48), end + 1):
        return None
    lower, at = match.string, match.start()
    if _is_stock(value) or (lower.startswith(b"token", at) and lower.endswith(_CURSORS, 0, at)):
        return None
    if form == "header":
        return Found("authorization", start, end) if _is_token(value) else None
    # `PASSWORD=word` and `--password=word` are settings; `password = word` and `f(password=word)` are code.
    setting = match["joint"] == b"=" and (
        text[match.start() : match.start("joint")].isupper()
        or text.endswith((b"-", b"?", b"&", b";"), 0, match.start())
    )
    if match["password"] and (setting or match["flag"] or (form == "quoted" and not value.islower())):
        return Found("password", start, end)
    if form == "bare" and not setting and not match["flag"]:
        variable = b"=" in match["joint"] and len(value) < 20
        annotation = not match["password"] and _CLASS_NAME.fullmatch(value) and not looks_random(value)
        if variable or annotation:
            return None
    if not match["password"] and not setting and _NAMESAKE.fullmatch(value) and not _LONG_PART.search(value):
        return None
    return (
        Found("password" if match["password"] else "labelled_secret", start, end)
        if _is_mixed(value)
        else None
    )
