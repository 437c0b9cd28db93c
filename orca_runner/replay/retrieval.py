"""Embeddings and rerankings: their keys, an answer for a batch in another order, and context in a prompt."""

import hashlib
import re
from collections import deque
from typing import Any

import msgspec

from orca_runner.dialects.wire import as_dict, as_list, parse_json

# By the end of a path: the rule's name, and the field of a request that holds its batch.
_RULES = {
    "/embeddings": ("openai-embeddings", "input"),
    "/embed": ("cohere-embed", "texts"),
    "/rerank": ("rerank", "documents"),
    ":embedContent": ("gemini-embed", ""),
    ":batchEmbedContents": ("gemini-embed", "requests"),
}
_CONTEXT = re.compile(
    r"^[#* \t]*(?:(?:retrieved|relevant) )?(?:context|passages|documents|sources)\**:\**", re.I | re.M
)
_QUESTION = re.compile(r"^[#* \t]*(?:user )?(?:question|query)\**:\**", re.I | re.M)
_ANSWER = re.compile(r"\n[#* \t]*(?:helpful )?answer\**:\**\s*\Z", re.I)


def rule_of(path: str) -> str | None:
    return _rule(path)[0] or None


def keys_of(path: str, body: bytes) -> dict[str, str]:
    """The attrs of a retrieval's request, and none for any other."""
    rule, field = _rule(path)
    if not rule or not isinstance(request := parse_json(body), dict):
        return {}
    keys = {"rule": rule, "replay_key": _digest(request)}
    batch = as_list(request.get(field))
    # A list of numbers is one text, in tokens.
    if len(batch) > 1 and not any(isinstance(item, int) for item in batch):
        ordered = sorted(batch, key=lambda item: item if isinstance(item, str) else _encoded(item).decode())
        keys["batch_key"] = _digest({**request, field: ordered})
    return keys


def reordered(path: str, recorded_request: bytes, reply: bytes, request: bytes) -> bytes | None:
    """The recorded reply for the same batch in another order. None if it has a shape that we do not know."""
    rule, field = _rule(path)
    then, now = (as_list(as_dict(parse_json(body)).get(field)) for body in (recorded_request, request))
    places: dict[bytes, deque[int]] = {}
    for index, item in enumerate(now):
        places.setdefault(_encoded(item), deque()).append(index)

    def moved(entries: list[Any]) -> list[Any]:
        return [entry for _, entry in sorted(zip(new_index, entries, strict=True), key=lambda pair: pair[0])]

    document = as_dict(parse_json(reply))
    try:
        new_index = [places[_encoded(item)].popleft() for item in then]
        match document:
            case {"results": list(entries)} | {"data": list(entries)}:
                for entry in entries:
                    entry["index"] = new_index[entry["index"]]
                # A reranking stays in the order of its scores.
                if rule != "rerank":
                    entries.sort(key=lambda entry: entry["index"])
            case {"embeddings": list(vectors)}:
                document["embeddings"] = moved(vectors)
            case {"embeddings": dict(by_type)}:
                document["embeddings"] = {kind: each and moved(each) for kind, each in by_type.items()}
            case _:
                return None
        if document.get("texts"):
            document["texts"] = moved(document["texts"])
    except LookupError, TypeError, ValueError:
        return None
    return msgspec.json.encode(document)


def context_in(prompt: str) -> tuple[str, list[str]] | None:
    """The query and the passages of a prompt that labels its context, and then its question."""
    if not (context := _CONTEXT.search(prompt)):
        return None
    if not (questions := list(_QUESTION.finditer(prompt, context.end()))):
        return None
    query = _ANSWER.sub("", prompt[questions[-1].end() :]).strip()
    pieces = re.split(r"\n\s*\n", prompt[context.end() : questions[-1].start()])
    passages = [piece.strip() for piece in pieces if piece.strip(" \t\r\n-=")]
    return (query, passages) if query and passages else None


def _rule(path: str) -> tuple[str, str]:
    route = path.partition("?")[0]
    return next((rule for suffix, rule in _RULES.items() if route.endswith(suffix)), ("", ""))


def _encoded(value: object) -> bytes:
    return msgspec.json.encode(value, order="sorted")


def _digest(request: object) -> str:
    return hashlib.sha256(_encoded(request)).hexdigest()
