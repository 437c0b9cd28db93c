"""Asks a destination which models it serves, which also shows a dead server or a wrong key, at no cost."""

import json
import re
from base64 import b64encode
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from difflib import get_close_matches
from fnmatch import fnmatchcase
from http.client import HTTPException, HTTPResponse
from urllib.parse import quote, unquote, urlsplit
from urllib.request import HTTPHandler, HTTPSHandler, OpenerDirector, Request

from orca_runner.agents.route import Destination
from orca_runner.config.consent import public_url
from orca_runner.dialects.abilities import same_model
from orca_runner.errors import UsageError
from orca_runner.tls import trusting

_TIMEOUT_S = 15
_MAX_BYTES = 32 << 20
# Both of these APIs give a short first page unless asked; 1,000 is the most that either takes.
_WHOLE_PAGE = {"anthropic": "limit=1000", "gemini": "pageSize=1000"}
# Gemini's word for 401 is a 400, and so is that of a LiteLLM server that has no database of keys.
_BAD_KEY = re.compile(rb"API_KEY_INVALID|no_db_connection")


def served_models(destination: Destination) -> list[str] | None:
    """None where the server has no list, or keeps it from this key.

    Raises:
        UsageError: It cannot be reached, or turns the key down.
    """
    status, body = _get(destination, "/models", _WHOLE_PAGE.get(destination.target.dialect, ""))
    # A key that may generate but not list is told which scope it lacks.
    refused = (status == 401 and b"scope" not in body) or (status == 400 and bool(_BAD_KEY.search(body)))
    signed = bool(destination.headers)
    if refused and (signed or not destination.own_route):
        raise UsageError(
            f"{public_url(destination.api_root)} {'does not accept the key' if signed else 'asks for a key'}",
            destination.key_hint,
        )
    with suppress(ValueError, LookupError, TypeError, AttributeError):
        document = json.loads(body)
        entries = document if isinstance(document, list) else document.get("data") or document["models"]
        if status == 200:
            return [str(entry.get("id") or entry["name"]).removeprefix("models/") for entry in entries]
    return None


def check_model(destination: Destination, served: list[str] | None) -> None:
    """Refuse a model that a server with a list does not know."""
    model = destination.target.model
    # What follows a colon is a tag to Ollama and a variant to OpenRouter. LiteLLM lists wildcards.
    stem = model.partition(":")[0]
    if not served or any(
        same_model(stem, name.partition(":")[0]) or fnmatchcase(model, name) for name in served
    ):
        return
    # An alias is in no list.
    if _get(destination, f"/models/{quote(model, safe='')}")[0] != 200:
        near = get_close_matches(model, served, n=3, cutoff=0.5)
        raise UsageError(
            f"{public_url(destination.api_root)} has no model {model}",
            f"did you mean {' or '.join(near)}?" if near else f"it has {', '.join(served[:8])}",
        )


def _get(destination: Destination, path: str, query: str = "") -> tuple[int, bytes]:
    with called(destination, path, query) as response:
        return response.status, response.read(_MAX_BYTES)


@contextmanager
def called(
    destination: Destination,
    path: str,
    query: str = "",
    body: Iterable[bytes] | None = None,
    more_headers: Mapping[str, str] = {},
    timeout_s: float = _TIMEOUT_S,
) -> Iterator[HTTPResponse]:
    """A GET, or with `body` a POST, whatever its status. Raises UsageError if the connection fails."""
    root = urlsplit(destination.api_root)
    url = root._replace(
        netloc=root.netloc.rpartition("@")[2],
        path=root.path.rstrip("/") + path,
        query="&".join(filter(None, (root.query, query))),
    )
    headers = {"user-agent": "orca", **_login("authorization", destination.api_root)}
    if destination.target.dialect == "anthropic":
        headers["anthropic-version"] = "2023-06-01"
    request = Request(url.geturl(), body, {**headers, **destination.headers, **more_headers})
    if destination.proxy:
        proxy = urlsplit(destination.proxy)
        request.set_proxy(proxy.netloc.rpartition("@")[2], proxy.scheme)
        for name, value in _login("Proxy-authorization", destination.proxy).items():
            request.add_header(name, value)
    # With these handlers alone, a key follows no redirect and the process's own proxy variables do nothing.
    opener = OpenerDirector()
    opener.add_handler(HTTPHandler())
    if destination.ca_pem:
        opener.add_handler(HTTPSHandler(context=trusting(destination.ca_pem)))
    try:
        response: HTTPResponse = opener.open(request, timeout=timeout_s)
        with response:
            yield response
    except (OSError, HTTPException) as error:
        reason = getattr(error, "reason", error) if isinstance(error, OSError) else "it does not speak HTTP"
        reason = getattr(reason, "strerror", None) or reason
        raise UsageError(
            f"{public_url(destination.api_root)} cannot be reached: {reason}",
            f"check that it is running and that its address is right ({destination.reason})",
        ) from None


def _login(header: str, url: str) -> dict[str, str]:
    login, at, _ = urlsplit(url).netloc.rpartition("@")
    pair = unquote(login if ":" in login else f"{login}:")
    return {header: f"Basic {b64encode(pair.encode()).decode()}"} if at else {}
