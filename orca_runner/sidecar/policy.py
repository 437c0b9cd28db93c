"""Which requests may pass, and to which provider or host. No I/O."""

import re
import socket
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import cast

from orca_runner.agents.libraries import TOKENIZER_FILES, TOKENIZER_HOST
from orca_runner.agents.route import PROXY_PORT, Provider, split_via
from orca_runner.dialects.registry import added
from orca_runner.sidecar.egress import Egress
from orca_runner.sidecar.hosts import Place, default_port, place_of
from orca_runner.sidecar.incoming import Via

_NAME = r"[A-Za-z0-9][A-Za-z0-9_.:@+-]*"
_GEMINI_METHODS = "(generateContent|streamGenerateContent|countTokens|embedContent|batchEmbedContents)"

# Whole paths, so a dot segment, an escape or a doubled slash matches nothing. No route here reads or
# stores an account's data. A provider of None means that each has the route.
_ROUTES: tuple[tuple[str, str, Provider | None], ...] = (
    ("POST", r"/v1/messages(/count_tokens)?", "anthropic"),
    ("POST", r"/v1/(chat/)?completions", "openai"),
    ("POST", r"/v1/responses(/input_tokens|/compact)?", "openai"),
    ("POST", r"/v1/(embeddings|moderations|rerank)", "openai"),
    ("POST", rf"/v1(beta)?/(models|tunedModels)/{_NAME}:{_GEMINI_METHODS}", "gemini"),
    ("GET", rf"/v1beta/models(/{_NAME})?", "gemini"),
    ("GET", rf"/v1/models((/|%2F){_NAME})*", None),
)
_ADDED_ROUTE = rf"/v1(/{_NAME})+"
# Other vendors serve the same routes under prefixes of their own.
_VENDOR_ROUTE = re.compile(
    r"(?:/[A-Za-z0-9][\w.-]*){0,4}?"
    r"(/v1/messages(?:/count_tokens)?|/(?:chat/)?completions|/responses(?:/input_tokens|/compact)?"
    r"|/embeddings|/embed|/moderations|/rerank|/models)",
    re.ASCII,
)
_OWN_HOSTS: dict[str, Provider] = {
    "api.anthropic.com": "anthropic",
    "api.openai.com": "openai",
    "generativelanguage.googleapis.com": "gemini",
}
_URL = re.compile(r"(https?)://(?:[^/?#]*@)?([^/?#]*)(.*)", re.IGNORECASE)
_QUERY = re.compile(r"[!\"$-~]*")
_PLAIN_PARAMETERS = frozenset(
    {"after", "after_id", "alt", "api-version", "before_id", "beta", "client_version", "limit", "order"}
)
_PARAMETER_NAME = re.compile(r"[A-Za-z_.\[\]-]{1,32}")
_LONGEST_TARGET = 200


@dataclass(frozen=True)
class Pass:
    """A call to a model route."""

    provider: Provider
    # As in `Call`.
    origin: str | None = None
    # The path and query, where the request's target was a whole URL or lacked the API's version.
    target: str | None = field(default=None, repr=False)


@dataclass(frozen=True)
class Fetch:
    """Any other request to an allowed host."""

    scheme: str
    place: Place
    target: str = field(repr=False)

    @property
    def origin(self) -> str:
        return self.place.origin(self.scheme)


@dataclass(frozen=True)
class Refusal:
    # `host:port` or `METHOD path`, fit to be stored and shown.
    target: str
    reason: str
    status: int = 403
    # Set where the agent expected a provider's answer, so the reason should come in that shape.
    provider: Provider | None = None
    # Set where the agent asked for another host than ours.
    host: str | None = None
    # What would let it through.
    flag: str | None = None
    # What it asked of `host`, if that was heard. Never stored.
    path: str = field(default="", repr=False)

    @property
    def message(self) -> str:
        """What the agent is told."""
        advice = f" (the user can allow it with {self.flag})" if self.flag else ""
        return f"orca refused {self.target}: {self.reason}{advice}"


def denied(place: Place) -> Refusal:
    reason = "the sandbox does not allow this host"
    return Refusal(ascii_excerpt(str(place)), reason, host=place.host, flag=f"--allow {place.pattern}")


def malformed(authority: str) -> Refusal:
    return Refusal(ascii_excerpt(authority.rpartition("@")[2]), "it is no plain host name or address")


class Policy:
    """Lets through the model routes of some providers, and what the grants of the moment allow.

    Each provider is given with its placeholder keys.
    """

    def __init__(
        self, providers: Mapping[Provider, Collection[str]], egress: Callable[[], Egress] = Egress
    ) -> None:
        self._providers = providers
        self.egress = egress

    def admits(self, connection: socket.socket) -> bool:
        """Whether a client is served at all. In a sandbox there is only the agent."""
        return True

    def connects(self, head: bytes) -> bool:
        """Whether the client that sent this CONNECT may use us as its proxy."""
        return True

    def judge(
        self, method: str, target: str, headers: Mapping[str, str], via: Via | None = None
    ) -> Pass | Fetch | Refusal:
        """`headers` must ignore the case of names."""
        if method == "CONNECT":
            place = place_of(target, 443)
            return denied(place) if place else malformed(target)
        scheme, authority, port = "http", headers.get("host", ""), 80
        if url := _URL.fullmatch(target):
            scheme, authority, target = url[1].lower(), url[2], "/" + url[3].removeprefix("/")
            port = default_port(scheme)
        elif via is None:
            return self._judge_own(method, target, headers)
        place = place_of(authority, port)
        if via:
            # The connection decides, so a Host header cannot lead past the host that was judged.
            host = via.host or (place and place.host)
            scheme, place = via.scheme, Place(host, via.port) if host else None
        if place is None or not target.startswith("/"):
            return malformed(authority)
        if place == ("127.0.0.1", PROXY_PORT):
            verdict = self._judge_own(method, target, headers)
            return replace(verdict, target=verdict.target or target) if isinstance(verdict, Pass) else verdict
        return self._judge_host(method, Fetch(scheme, place, target), headers)

    def _judge_own(self, method: str, target: str, headers: Mapping[str, str]) -> Pass | Refusal:
        # The Vercel AI SDK takes ANTHROPIC_BASE_URL to end in /v1, and Anthropic's own clients add it.
        if target.partition("?")[0] != "/messages":
            return self._judge_route(method, target, headers)
        verdict = self._judge_route(method, f"/v1{target}", headers)
        return replace(verdict, target=f"/v1{target}") if isinstance(verdict, Pass) else verdict

    def _judge_host(self, method: str, fetch: Fetch, headers: Mapping[str, str]) -> Pass | Fetch | Refusal:
        egress, place = self.egress(), fetch.place
        if place.host == TOKENIZER_HOST:
            bodiless = "content-length" not in headers and "transfer-encoding" not in headers
            if (
                egress.serves_models(place)
                and method == "GET"
                and bodiless
                and fetch.target in TOKENIZER_FILES
            ):
                return fetch
        elif egress.serves_models(place):
            verdict = self._judge_vendor(method, fetch, headers)
            if isinstance(verdict, Pass):
                return replace(verdict, target=fetch.target)
            if verdict.status == 426:
                return verdict
            if not egress.allows(place):
                reason = "only the model routes of this host are open"
                return replace(denied(place), reason=reason, path=fetch.target.partition("?")[0])
        if not egress.allows(place):
            return denied(place)
        if "websocket" in headers.get("upgrade", "").lower():
            return Refusal(str(place), "WebSockets are not recorded", 501, flag=f"--tunnel {place.pattern}")
        return fetch

    def _judge_vendor(self, method: str, fetch: Fetch, headers: Mapping[str, str]) -> Pass | Refusal:
        # That would name one of the run's own routes.
        if fetch.target.startswith("/via/"):
            return denied(fetch.place)
        owner = _OWN_HOSTS.get(fetch.place.host)
        if owner and owner in self._providers:
            verdict = Policy({owner: ()})._judge_route(method, fetch.target, headers)
            if isinstance(verdict, Pass) or verdict.status == 426:
                return verdict
        path, mark, query = fetch.target.partition("?")
        # Anthropic and OpenAI keep an account's data under other paths that end alike.
        if owner in (None, "gemini") and (route := _VENDOR_ROUTE.fullmatch(path)):
            path = "/v1/embeddings" if route[1] == "/embed" else "/v1" + route[1].removeprefix("/v1")
        anyone = Policy({"openai": (), "anthropic": (), "gemini": ()})
        verdict = anyone._judge_route(method, path + mark + query, headers)
        return replace(verdict, origin=fetch.origin) if isinstance(verdict, Pass) else verdict

    def _judge_route(self, method: str, target: str, headers: Mapping[str, str]) -> Pass | Refusal:
        path, _, query = target.partition("?")
        shown = ascii_excerpt(f"{method} {path}")
        server, path = split_via(path)
        # Another server's base URL may end in any version, or in none.
        if server and not re.match(r"/v1(beta)?/", path):
            path = f"/v1{path}"
        theirs = (("POST", _ADDED_ROUTE, each.provider) for each in added() if each.serves(path))
        for route_method, pattern, named in chain(_ROUTES, theirs):
            owner = cast(Provider | None, named)
            if not re.fullmatch(pattern, path):
                continue
            provider = owner or self._provider_of(headers)
            if provider not in self._providers and not server:
                return Refusal(shown, f"this run has no route to {provider}", provider=provider)
            if "websocket" in headers.get("upgrade", "").lower():
                return Refusal(shown, "WebSockets are not recorded; use HTTP", 426, provider)
            if method == route_method and _QUERY.fullmatch(query):
                return Pass(provider)
        return Refusal(shown, "only a provider's model routes can be reached from the sandbox")

    def _provider_of(self, headers: Mapping[str, str]) -> Provider:
        if "anthropic-version" in headers:
            return "anthropic"
        if "x-goog-api-key" in headers:
            return "gemini"
        owners = [
            provider
            for provider, placeholders in self._providers.items()
            if any(placeholder in value for placeholder in placeholders for value in headers.values())
        ]
        if len(owners) == 1:
            return owners[0]
        if len(self._providers) == 1:
            return next(iter(self._providers))
        return "anthropic" if "x-api-key" in headers else "openai"


def without_tokens(target: str) -> str:
    """A path and query, keeping only those query values that are known to be no secret."""
    path, _, query = target.partition("?")
    kept = []
    for parameter in query.split("&"):
        name, equals, _ = parameter.partition("=")
        if name in _PLAIN_PARAMETERS:
            kept.append(parameter)
        elif equals and _PARAMETER_NAME.fullmatch(name):
            kept.append(f"{name}=")
    return f"{path}?{'&'.join(kept)}" if kept else path


def ascii_excerpt(text: str) -> str:
    """Text from the agent, short and without anything that a terminal would act on."""
    return re.sub(r"[^ -~]", "?", text[:_LONGEST_TARGET])
