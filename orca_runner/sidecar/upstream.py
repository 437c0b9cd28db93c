"""Live answers: the one client that reaches a provider, and the one place that holds real keys."""

import re
import ssl
from collections.abc import AsyncIterator, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import cast, get_args
from urllib.parse import quote

import aiohttp
from multidict import CIMultiDict
from yarl import URL

from orca_runner.agents.route import SHOWN_TOKEN, Destination, Provider, Route, route_key, split_via
from orca_runner.dialects.registry import by_id
from orca_runner.sidecar.dial import Dialer, PrivateAddress, basic, broke_off, pieces, problem_of
from orca_runner.sidecar.exchange import Answer, Call, HungUp, error_answer, is_kept, without_hop
from orca_runner.sidecar.hosted import without_hosted_tools
from orca_runner.sidecar.hosts import Place, default_port, place_of
from orca_runner.sidecar.job import Notify
from orca_runner.sidecar.keys import MaskedStream, Masks, swap
from orca_runner.sidecar.policy import Refusal, ascii_excerpt, denied
from orca_runner.sidecar.refusals import Refusals
from orca_runner.sidecar.renewals import Renewals
from orca_runner.tls import trusting

REPLY_LIMIT = 128 << 20

# Some servers let these stand in for the method, path or host that the policy judged.
_NOT_FORWARDED = (
    *("x-http-method", "x-http-method-override", "x-method-override", "x-original-url", "x-rewrite-url"),
    *("forwarded", "x-forwarded-host"),
)
# An upstream that has never answered may hang up this often before it counts as wrongly set up.
_FIRST_BREAKS = 2
_DECODED = ("identity", "gzip", "deflate")


class _Origin:
    """One route, and how it has behaved."""

    def __init__(self, route: Route, *, named_by_agent: bool = False) -> None:
        self.route = route
        self.named_by_agent = named_by_agent
        # With a proxy, the name is resolved there.
        self.guarded = named_by_agent and route.proxy is None
        self.root = URL(route.api_root)
        self.name = str(self.root.origin())
        self.has_worked = False
        self.breaks = 0

    @cached_property
    def tls(self) -> ssl.SSLContext | bool:
        if self.route.ca_pem is None or "https://" not in f"{self.name} {self.route.proxy}":
            return True
        return trusting(self.route.ca_pem)

    def url(self, call: Call) -> URL:
        path, _, query = split_via(call.target)[1].partition("?")
        if not self.route.verbatim:
            path = re.sub(r"^/v1(beta)?(?=/)", "", path)
        if call.provider == "gemini":
            # Its API takes the key here too.
            query = swap(query, {shown: quote(real, safe="") for shown, real in self.route.swaps.items()})
        query = "&".join(part for part in (self.root.raw_query_string, query) if part)
        path = self.root.raw_path.rstrip("/") + path
        return URL(f"{self.name}{path}?{query}" if query else f"{self.name}{path}", encoded=True)

    def headers(self, call: Call) -> CIMultiDict[str]:
        headers = without_hop(
            CIMultiDict((name, swap(value, self.route.swaps)) for name, value in call.headers)
        )
        for name in _NOT_FORWARDED:
            headers.popall(name, None)
        # A compressing server may sit on a stream's events until its buffer is full.
        headers["Accept-Encoding"] = "identity"
        if self.root.user is not None:
            headers.setdefault("Authorization", f"Basic {basic(self.root)}")
        return headers

    def secrets(self) -> Iterator[tuple[str, str]]:
        """Each secret of this route, after what the agent may see in its place."""
        yield from self.route.swaps.items()
        for url in (self.root, URL(self.route.proxy or "")):
            if url.user is not None:
                yield "hidden-by-orca", url.password or url.user
                yield "hidden-by-orca", basic(url)


class Upstream:
    """Answers calls from the providers."""

    def __init__(
        self,
        routes: Sequence[Route],
        destination: Destination | None,
        dialer: Dialer,
        refusals: Refusals,
        notify: Notify,
        renewals: Renewals,
    ) -> None:
        self._dialer, self._refusals, self._renewals = dialer, refusals, renewals
        # The model hosts that the agent has called by name.
        self._hosts: dict[str, _Origin] = {}
        self._origins = {route.key: _Origin(route) for route in routes}
        self._destination = _Origin(route_to(destination)) if destination else None
        origins = filter(None, (*self._origins.values(), self._destination))
        secrets = [pair for origin in origins for pair in origin.secrets()]
        self._secrets = [*secrets, *(pair for swaps in dialer.plan.keys.values() for pair in swaps.items())]
        self._masks = Masks(self._secrets)
        self._notify = notify
        self._told: set[tuple[str, str]] = set()

    async def answer(self, call: Call, snapshot: object) -> Answer:
        if call.origin:
            origin = self._host(call, call.origin)
        else:
            origin = (
                self._destination
                if call.redirected
                else self._origins.get(route_key(call.provider, call.target))
            )
        if origin is None and call.origin:
            return self._refuse(call, denied(_place(call.origin)))
        if origin is None:
            return error_answer(call.provider, 400, "orca: your settings name no such model server")
        call = self._without_hosted_tools(call)
        try:
            response = await self._send(origin, call)
        except PrivateAddress as private:
            return self._refuse(call, private.refusal)
        except (aiohttp.ClientError, OSError, ValueError) as error:
            origin.breaks += 1
            passing = origin.has_worked or (broke_off(error) and origin.breaks <= _FIRST_BREAKS)
            return self._fault(origin, problem_of(error), _hint(error, origin), passing=passing)

        coding = response.headers.get("content-encoding", "identity").lower()
        if 300 <= response.status < 400:
            response.close()
            place = self._mask(response.headers.get("location", "").partition("?")[0].rpartition("@")[2])
            problem = f"it redirects to {ascii_excerpt(place)}, and a key never follows a redirect"
            return self._fault(origin, problem, f"if you trust that address, pass it to {_flag(origin)}")
        if coding not in _DECODED:
            response.close()
            problem = f"it answered in the content coding {ascii_excerpt(self._mask(coding))}, unasked"
            return self._fault(origin, problem, "turn that compression off in the gateway")

        origin.has_worked = True
        # Some agents retry this for minutes and show nothing.
        if response.status == 401 and call.dialect is not None:
            hint = "check the agent's key or login, and that it is meant for this upstream"
            self._tell("warn", "upstream.unauthorized", origin, "it does not accept the key", hint)
        headers = {
            name: ascii_excerpt(self._mask(value))
            for name, value in ((name.lower(), value) for name, value in response.headers.items())
            if is_kept(name)
        }
        facts = {"upstream": origin.name} if call.origin else {}
        return Answer(
            response.status, headers, self._body(origin, response, facts), done=response.close, facts=facts
        )

    async def _send(self, origin: _Origin, call: Call, refused: str | None = None) -> aiohttp.ClientResponse:
        """A call that a login signs is sent once more if its token turns out to have ended."""
        login, token = origin.route.login, None
        if login and any(SHOWN_TOKEN in value for _, value in call.headers):
            token = await self._renewals.token(login, refused)
            if token != origin.route.swaps[SHOWN_TOKEN]:
                origin.route = replace(origin.route, swaps={**origin.route.swaps, SHOWN_TOKEN: token})
                self._secrets.append((SHOWN_TOKEN, token))
                self._masks = Masks(self._secrets)
        send = partial(
            self._dialer.client(guarded=origin.guarded).request,
            call.method,
            origin.url(call),
            headers=origin.headers(call),
            data=call.sent or None,
            allow_redirects=False,
            proxy=origin.route.proxy,
            ssl=origin.tls,
        )
        response = await self._dialer.request(send)
        if token and response.status == 401 and refused is None:
            response.close()
            return await self._send(origin, call, token)
        if token and response.status < 400:
            self._renewals.accepted()
        return response

    def _host(self, call: Call, name: str) -> _Origin | None:
        """None unless it is open now. Only the keys that belong to this very origin are put in."""
        plan, place = self._dialer.plan, _place(name)
        if name not in self._hosts and (plan.live.serves_models(place) or plan.live.allows(place)):
            swaps = dict(plan.keys.get(name, {}))
            for own in self._origins.values():
                swaps |= own.route.swaps if own.name == name else {}
            proxy = self._dialer.proxy(URL(name).scheme, place)
            route = Route(call.provider, name, swaps, proxy, plan.ca_pem, verbatim=True)
            self._hosts[name] = _Origin(route, named_by_agent=True)
        return self._hosts.get(name)

    def _refuse(self, call: Call, refusal: Refusal) -> Answer:
        self._refusals.refused(refusal)
        return error_answer(call.provider, 400, refusal.message)

    def _without_hosted_tools(self, call: Call) -> Call:
        if self._dialer.plan.live.hosted_tools or not (found := without_hosted_tools(call.body)):
            return call
        body, names = found
        for name in names:
            reason = "the provider would run this tool outside the sandbox, so it is left out"
            self._refusals.refused(Refusal(ascii_excerpt(name), reason, 0, flag="--allow hosted-tools"))
        return call.with_body(body)

    async def _body(
        self, origin: _Origin, response: aiohttp.ClientResponse, facts: dict[str, str]
    ) -> AsyncIterator[bytes]:
        stream = MaskedStream(self._masks)
        size = 0
        try:
            async for chunk in pieces(response):
                if (size := size + len(chunk)) > REPLY_LIMIT:
                    facts["error"] = (
                        f"the reply is over the limit of {REPLY_LIMIT >> 20} MiB, and was cut off"
                    )
                    self._tell(
                        "warn", "upstream.too_large", origin, facts["error"], "ask for less in one call"
                    )
                    raise HungUp
                yield stream.feed(chunk)
        except HungUp:
            yield stream.end()
            raise
        yield stream.end()

    def _mask(self, text: str) -> str:
        return self._masks.apply(text.encode(errors="replace")).decode()

    def _tell(self, level: str, event: str, origin: _Origin, problem: str, hint: str) -> None:
        if (origin.name, event) not in self._told:
            self._told.add((origin.name, event))
            self._notify(level, event, {"upstream": origin.name, "reason": problem, "hint": hint})

    def _fault(self, origin: _Origin, problem: str, hint: str, *, passing: bool = False) -> Answer:
        level, event = ("warn", "upstream.interrupted") if passing else ("error", "upstream.failed")
        self._tell(level, event, origin, problem, hint)
        message = f"orca got no answer from {origin.name}: {problem}; {hint}"
        # 400 is the one status at which every agent stops promptly.
        return error_answer(origin.route.provider, 502 if passing else 400, message, retry=passing)


def route_to(destination: Destination) -> Route:
    """The destination as the upstream client takes it. Its secrets are masked if they are echoed."""
    hidden = {f"hidden-by-orca-{number}": secret for number, secret in enumerate(destination.secrets)}
    if own := destination.own_route:
        return replace(own, swaps={**own.swaps, **hidden})
    # A third party's provider is spoken to as OpenAI's is, in what errors we make ourselves.
    named = by_id(destination.target.dialect).provider
    provider = cast(Provider, named if named in get_args(Provider) else "openai")
    return Route(provider, destination.api_root, hidden, destination.proxy, destination.ca_pem)


def _flag(origin: _Origin) -> str:
    route = origin.route
    if origin.named_by_agent:
        return "the agent's own settings"
    return f"the settings of {route.name}" if route.verbatim else f"--upstream-{route.provider}"


def _place(origin: str) -> Place:
    scheme, _, authority = origin.partition("://")
    place = place_of(authority, default_port(scheme))
    assert place, "the policy made this origin"
    return place


def _hint(error: Exception, origin: _Origin) -> str:
    match error:
        case aiohttp.ClientConnectorCertificateError():
            return "name its authority's file in SSL_CERT_FILE or ORCA_TLS_UPSTREAM_CA"
        case aiohttp.ClientSSLError():
            return f"check the scheme and the port given to {_flag(origin)}"
        case ssl.SSLError():
            return "check the file that SSL_CERT_FILE names"
        case ValueError():
            return "check the key and the upstream's URL"
        case _ if origin.route.proxy:
            return "check the proxy in HTTPS_PROXY or HTTP_PROXY, or list this host in NO_PROXY"
        case _:
            return f"check that it is running and reachable, or name another with {_flag(origin)}"
