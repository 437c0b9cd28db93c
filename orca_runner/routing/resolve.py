"""Decides where a named model's requests go: a named upstream, else the gateway, else its vendor."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from orca_runner.agents.route import Destination, Provider, Route
from orca_runner.agents.upstream import Router
from orca_runner.agents.variables import HEADERS
from orca_runner.config.user import Gateway, find_gateway
from orca_runner.dialects.abilities import abilities_of
from orca_runner.dialects.registry import added, by_id
from orca_runner.dialects.target import Target
from orca_runner.errors import UsageError
from orca_runner.routing.vendors import VENDORS, Vendor, split_name, vendor_of

_CHAT, _RESPONSES = "openai", "openai-responses"
_GATEWAY = "gateway/"


@dataclass(frozen=True)
class Resolver:
    router: Router
    upstreams: Mapping[Provider, str]
    # The recorded agent's dialect, and its routes as they would be now.
    dialect: str = _CHAT
    routes: Sequence[Route] = ()

    @cached_property
    def gateway(self) -> Gateway | None:
        return find_gateway(self.router.context.host)

    def destination(self, name: str, gateway: Gateway | None = None) -> Destination:
        """Contacts nothing. Raises UsageError for a name that says too little, or a missing key."""
        if not name.isprintable() or name.split() != [name] or name.endswith("/"):
            raise UsageError(f"{name!r} is not a model's name", "write NAME or VENDOR/NAME")
        gateway = gateway or self.gateway
        if name.startswith(_GATEWAY):
            if gateway is None:
                raise UsageError(f"{name} needs a gateway, and none is set up", "run `orca setup`")
            return self.at_gateway(gateway, name, name.removeprefix(_GATEWAY))
        vendor, model = split_name(name)
        prefix, slash, rest = name.partition("/")
        if vendor is None and slash and any(dialect.id == prefix for dialect in added()):
            return self._at_vendor(self._third_party(prefix), name, rest)
        if vendor is None:
            # A name that no vendor claims is looked for on the servers that the user has named.
            usual = (vendor_of(by_id(self.dialect).provider), vendor_of("openai"))
            vendor = next((each for each in usual if each and self._named(each)), None)
        if gateway and (vendor is None or (vendor.families and not self._named(vendor))):
            return self.at_gateway(gateway, name, name)
        if vendor is None:
            raise UsageError(
                f"orca does not know who serves the model {name}",
                f"write VENDOR/{name} with one of {', '.join(each.name for each in VENDORS)}, "
                "or set up a gateway with `orca setup`",
            )
        return self._at_vendor(vendor, name, model)

    def at_gateway(self, gateway: Gateway, name: str, model: str) -> Destination:
        route = self.router.route("openai", gateway.url, {})
        target = Target(_CHAT, model, None)
        found = self._made(name, target, route, "the gateway", "check the key with `orca setup`")
        return self._signed(found, gateway.required_key())

    def is_set_up(self, vendor: Vendor) -> bool:
        return bool(self._named(vendor)) or any(map(self.router.value, vendor.key_variables))

    def _third_party(self, dialect: str) -> Vendor:
        key, url = (f"{dialect.upper().replace('-', '_')}_{what}" for what in ("API_KEY", "BASE_URL"))
        if not self.router.value(url):
            raise UsageError(f"the dialect {dialect} has no server", f"set {url}")
        return Vendor((dialect,), "", (key,), (url,), dialect=dialect)

    def _at_vendor(self, vendor: Vendor, name: str, model: str) -> Destination:
        named = self._named(vendor)
        if vendor.provider:
            route = self.router.route(vendor.provider, self.upstreams.get(vendor.provider), {})
        else:
            url = self.router.setting(vendor.url_variables)
            route = self.router.route("openai", url[0] if url else vendor.url, {})
        own_api = route.api_root.startswith(f"{vendor.url}/") and bool(vendor.families)
        target = Target(self._dialect(vendor, name, model, own_api), model, vendor.name if own_api else None)
        hint = f"set {vendor.key_variables[-1]} to a key for it"
        found = self._made(name, target, route, named or f"the API of {vendor.name}", hint)
        if vendor.provider and vendor.provider == by_id(self.dialect).provider:
            own = (route for route in self.routes if route.key == vendor.provider and route.swaps)
            found = replace(found, own_route=next(own, None))
        # A subscription with a server of its own is good nowhere else, and no key is good there.
        if (signed := found.own_route) and signed.login and signed.login.api_root:
            return replace(found, api_root=signed.api_root, proxy=signed.proxy, reason="your subscription")
        variable = next(filter(self.router.value, vendor.key_variables), None)
        if not (variable or found.own_route or named or vendor.local):
            raise UsageError(f"there is no key for {name}", f"{hint}, or set up a gateway with `orca setup`")
        lines = [self.router.value(each) for each, owner in HEADERS.items() if owner == vendor.provider]
        pairs = (line.partition(":") for line in "\n".join(lines).splitlines())
        headers = {header.strip().lower(): value.strip() for header, colon, value in pairs if colon}
        key = self.router.value(variable) if variable else None
        return self._signed(found, key, headers, bearer=variable == "ANTHROPIC_AUTH_TOKEN")

    def _dialect(self, vendor: Vendor, name: str, model: str, own_api: bool) -> str:
        if vendor.provider != "openai":
            return vendor.dialect or vendor.provider or _CHAT
        if asked := {"openai-chat": _CHAT, _RESPONSES: _RESPONSES}.get(name.partition("/")[0].lower()):
            return asked
        if self.dialect == _RESPONSES or (self.dialect == _CHAT and abilities_of(model).chat_tools):
            return self.dialect
        # OpenAI serves some models on Responses alone, and most other servers lack it.
        return _RESPONSES if own_api else _CHAT

    def _named(self, vendor: Vendor) -> str | None:
        """Where the user has given this vendor's address, if anywhere."""
        if vendor.provider in self.upstreams:
            return f"the {vendor.provider} upstream"
        if vendor.provider:
            return self.router.names(vendor.provider)
        return next(filter(self.router.value, vendor.url_variables), None)

    def _made(self, name: str, target: Target, route: Route, reason: str, key_hint: str) -> Destination:
        return Destination(name, target, route.api_root, route.proxy, route.ca_pem, reason, key_hint)

    def _signed(
        self, found: Destination, key: str | None, extra: Mapping[str, str] = {}, *, bearer: bool = False
    ) -> Destination:
        masker, headers = self.router.context.masker, {}
        if key:
            if not (key.isascii() and key.isprintable()):
                raise UsageError(f"the key for {found.name} is not one line of plain text", found.key_hint)
            masker.remember(key, certain=True)
            headers = dict(by_id(_CHAT if bearer else found.target.dialect).key_headers(key))
        headers |= extra
        secrets = tuple(
            secret for secret in masker.secrets if any(secret in text for text in headers.values())
        )
        return replace(found, headers=headers, secrets=secrets)
