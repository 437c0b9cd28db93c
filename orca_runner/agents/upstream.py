"""Works out each provider's route: its origin, the keys for it, and the proxy and roots on the way."""

import base64
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from urllib.parse import SplitResult, parse_qsl, unquote, urlsplit

from orca_runner.agents.adapter import Settings
from orca_runner.agents.context import Context
from orca_runner.agents.documents import read_settings_file
from orca_runner.agents.masking import stand_in
from orca_runner.agents.route import PROXY_URL, Login, Provider, Route, is_exempt
from orca_runner.agents.servers import Endpoint
from orca_runner.agents.variables import (
    BASE_URLS,
    CA_FILES,
    CREDENTIALS,
    ORIGINS,
    PROXIES,
    UPSTREAMS,
    Source,
    base_url_variables,
    winner,
)
from orca_runner.config.consent import public_url
from orca_runner.errors import UsageError

Consent = Callable[[Path, bytes, Sequence[str]], None]

# Debian and Arch, Fedora, SUSE, Alpine.
SYSTEM_ROOTS = (
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
)
_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----[A-Za-z0-9+/=\s]+-----END CERTIFICATE-----")


@dataclass(frozen=True)
class Router:
    context: Context
    # Strongest first.
    sources: Sequence[Source]
    consent: Consent

    def route(self, provider: Provider, flag: str | None, logins: Mapping[str, str]) -> Route:
        """Raises UsageError for a URL, key or CA that cannot be used, and whatever `consent` raises."""
        url, api_root = self._origin(provider, flag)
        proxy = self._proxy(url)
        masker = self.context.masker
        masker.text(url.geturl(), guess=False)
        self._remember_login(url)
        for name, value in parse_qsl(url.query):
            masker.notice(name, value)
        return Route(
            provider,
            api_root,
            swaps=self._swaps(provider, logins),
            proxy=proxy and proxy.geturl(),
            ca_pem=self.roots if "https" in (url.scheme, proxy and proxy.scheme) else None,
        )

    def route_of(self, endpoint: Endpoint, flags: Mapping[Provider, str], own: Sequence[Route]) -> Route:
        """For a server with an address. `own` are the providers' routes, whose keys work at their origins."""
        provider = endpoint.server.provider
        redirected = provider and (provider in flags or self._redirects(provider))
        if not redirected:
            url = _parse(*(endpoint.given or (endpoint.url or "", endpoint.server.name)))
        plain = replace(self, sources=[_network_only(source) for source in self.sources])
        flag = flags.get(provider) if provider and redirected else url.geturl()
        route = plain.route(provider or "openai", flag, endpoint.swaps)
        if not redirected:
            root = url._replace(path=url.path.rstrip("/").removesuffix("/v1"), fragment="")
            route = replace(route, api_root=root.geturl(), verbatim=True)
        same = (each for each in own if urlsplit(each.api_root)[:2] == urlsplit(route.api_root)[:2])
        shared = {shown: real for each in same for shown, real in each.swaps.items()}
        return replace(route, name=endpoint.label, swaps={**shared, **route.swaps})

    def subscribed(self, route: Route, settings: Settings, flagged: bool) -> Route:
        """A login that has a server of its own goes there, unless orca is told otherwise. No key follows."""
        login, provider = settings.login, route.provider
        if not (login and login.api_root and login.token in route.swaps.values()):
            return route
        if not (flagged or self._redirects(provider)):
            route = replace(self.route(provider, login.api_root, {}), api_root=login.api_root)
        return replace(route, swaps=settings.logins[provider])

    def renewable(self, route: Route, login: Login | None) -> Route:
        if not (login and login.token in route.swaps.values()):
            return route
        way = self.route(route.provider, login.token_url, {})
        return replace(route, login=replace(login, proxy=way.proxy, ca_pem=way.ca_pem))

    def names(self, provider: Provider) -> str | None:
        """The variable in which the user gives this provider's address, if any does."""
        own = filter(self.value, base_url_variables(provider))
        return UPSTREAMS[provider] if self._redirects(provider) else next(own, None)

    def _redirects(self, provider: Provider) -> bool:
        return UPSTREAMS[provider] in self.context.host.env

    def value(self, variable: str) -> str:
        source = winner(self.sources, variable)
        return source.values[variable].strip() if source else ""

    def _origin(self, provider: Provider, flag: str | None) -> tuple[SplitResult, str]:
        exact = False
        if flag:
            url = _parse(flag, f"the {provider} upstream")
        elif self._redirects(provider):
            url = _parse(self.context.host.env[UPSTREAMS[provider]], UPSTREAMS[provider])
        elif own := self.setting(base_url_variables(provider)):
            url = _parse(*own)
            # OpenAI's clients add no version to their base URL, so a path in it is complete.
            exact = provider == "openai" and bool(url.path.strip("/"))
        else:
            url = urlsplit(ORIGINS[provider])
        path = url.path.rstrip("/")
        versioned = path.endswith("/v1") or (provider != "anthropic" and re.search(r"/v\d\w*(/|$)", path))
        version = "/v1beta" if provider == "gemini" else "/v1"
        if f"{url.scheme}://{url.netloc}" == PROXY_URL:
            raise UsageError(
                f"the {provider} upstream is {PROXY_URL}, which is orca's own address inside a sandbox",
                hint=f"name the real one with --upstream-{provider}",
            )
        return url, url._replace(path=path if exact or versioned else path + version, fragment="").geturl()

    def _swaps(self, provider: Provider, logins: Mapping[str, str]) -> dict[str, str]:
        swaps = dict(logins)
        for source in self.sources:
            for name, owner in CREDENTIALS.items():
                if owner == provider and source.values.get(name, "").strip():
                    swaps |= stand_in(name, source.values[name], source.place)[1]
        for shown, real in swaps.items():
            if not real.isprintable():
                raise UsageError(
                    f"the key behind {shown} holds a line break or a control character",
                    hint="a key is one line of text; set it again",
                )
        return swaps

    def proxies(self) -> dict[str, str]:
        """The user's corporate proxy by scheme, and under `no` its exceptions."""
        found = {scheme: proxy.geturl() for scheme in ("http", "https") if (proxy := self._proxy_of(scheme))}
        return found and {**found, "no": self._exceptions()}

    def _exceptions(self) -> str:
        setting = self.setting(("no_proxy", "NO_PROXY"), ask=False)
        return setting[0] if setting else ""

    def _proxy(self, url: SplitResult) -> SplitResult | None:
        exceptions = self._exceptions()
        exempt = exceptions and is_exempt(url.netloc.rpartition("@")[2], exceptions)
        return None if exempt else self._proxy_of(url.scheme)

    def _proxy_of(self, scheme: str) -> SplitResult | None:
        names = [name for name in PROXIES if name.lower() in (f"{scheme}_proxy", "all_proxy")]
        if not (setting := self.setting(names)):
            return None
        value, origin = setting
        proxy = _parse(value if "://" in value else f"http://{value}", origin)
        self._remember_login(proxy)
        return proxy

    def _remember_login(self, url: SplitResult) -> None:
        """The URL's `user:password` is a secret, as written and as HTTP sends it."""
        user, password = url.username or "", url.password or ""
        encoded = base64.b64encode(unquote(f"{user}:{password}").encode()).decode()
        for secret in (password or user, f"{user}:{password}", encoded):
            self.context.masker.remember(secret, certain=True)

    @cached_property
    def roots(self) -> str:
        """The system's and the user's, in PEM."""
        system = next(filter(None, (_certificates(Path(path)) for path in SYSTEM_ROOTS)), [])
        extra = []
        for name in CA_FILES:
            if setting := self.setting([name]):
                extra += (found := _certificates(self.context.cwd / setting[0].strip()))
                if not found:
                    # Agents carry on without it, so a stale variable must not stop a recording.
                    hint = f"{setting[1]} names no file of PEM certificates, and is ignored"
                    self.context.reporter.log("warn", "ca.unreadable", path=setting[0], hint=hint)
        for path in filter(None, self.context.host.env.get("ORCA_TLS_UPSTREAM_CA", "").split(",")):
            extra += (found := _certificates(self.context.cwd / path.strip()))
            if not found:
                raise UsageError(
                    f"ORCA_TLS_UPSTREAM_CA names {path}, which is not a file of PEM certificates",
                    hint="give the paths of PEM files, with commas between them",
                )
        if not system and not extra:
            raise UsageError(
                "this machine has no root certificates to check the provider against",
                hint="install the ca-certificates package, or set SSL_CERT_FILE",
            )
        return b"\n".join([*dict.fromkeys(system + extra), b""]).decode()

    def setting(self, names: Iterable[str], *, ask: bool = True) -> tuple[str, str] | None:
        """The value that wins, and where it is set. One that came with the project needs consent."""
        setters = [(source, name) for name in names if (source := winner(self.sources, name))]
        for source, name in sorted(setters, key=lambda setter: self.sources.index(setter[0])):
            # An empty value matters only where it unsets one of the user's.
            matters = any(other.values.get(name) for other in self.sources)
            if ask and matters and source.tracked and source.path:
                self.consent(source.path, source.content, wishes_of(source))
            if value := source.values[name]:
                return value, f"{name} in {source.path}" if source.path else name
        return None


def _network_only(source: Source) -> Source:
    return replace(source, values={k: v for k, v in source.values.items() if k not in CREDENTIALS})


def wishes_of(source: Source) -> list[str]:
    """All that the file could ask for, since consent is given to the file."""
    wishes = []
    for name, value in source.values.items():
        if not value and name in (*BASE_URLS, *PROXIES, *CA_FILES):
            wishes.append(f"unset your {name}")
        elif name in BASE_URLS:
            wishes.append(f"send {BASE_URLS[name]} requests, with your key, to {public_url(value)} ({name})")
        elif name in PROXIES:
            wishes.append(f"send requests, with your key, through the proxy {public_url(value)} ({name})")
        elif name in CA_FILES:
            wishes.append(f"trust the certificates in {value} ({name})")
        elif value and name.endswith("_BASE_URL"):
            # Any of these may be the address of a server that a fork names, such as `litellm/MODEL`.
            wishes.append(f"send requests, with any key of yours for it, to {public_url(value)} ({name})")
    return wishes


def _parse(text: str, origin: str) -> SplitResult:
    try:
        url = urlsplit(text.strip())
        if (
            url.scheme in ("http", "https")
            and url.port != 0
            and re.fullmatch(r"[\w.:-]+", url.hostname or "")
        ):
            return url
    except ValueError:
        pass
    # The value is not repeated: in a URL that does not parse, a password could be anywhere.
    raise UsageError(
        f"{origin} is not an http or https URL",
        hint="write it as https://HOST[:PORT][/PATH], with any password percent-encoded",
    )


def _certificates(path: Path) -> list[bytes]:
    return _CERTIFICATE.findall(read_settings_file(path, 16 << 20) or b"")
