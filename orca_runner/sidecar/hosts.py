"""Hosts as an agent spells them, and the patterns that a user allows. Strict, and with no I/O."""

import re
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network
from typing import NamedTuple

WEB_PORTS = (80, 443)

Address = IPv4Address | IPv6Address

# A last label that is a number makes resolvers read the whole as an address: 127.1, 0x7f000001.
_NAME = re.compile(r"(?=.{1,253}\Z)(?:[a-z0-9_-]{1,63}\.)*(?!(?:\d+|0x[0-9a-f]*)\Z)[a-z0-9_][a-z0-9_-]{0,62}")
_AUTHORITY = re.compile(r"(?:\[([^\]:]*:[^\]]*)\]|([^:\[\]]*))(?::(\d{1,5}))?", re.ASCII)
_NAT64 = IPv6Network("64:ff9b::/96")


class Place(NamedTuple):
    """A host in its one spelling, and a port."""

    host: str
    port: int

    @property
    def url_host(self) -> str:
        return f"[{self.host}]" if ":" in self.host else self.host

    def __str__(self) -> str:
        return f"{self.url_host}:{self.port}"

    @property
    def pattern(self) -> str:
        """The shortest pattern that covers it."""
        return self.url_host if self.port in WEB_PORTS else str(self)

    def origin(self, scheme: str) -> str:
        return f"{scheme}://{self.url_host if self.port == default_port(scheme) else self}"


def default_port(scheme: str) -> int:
    return 80 if scheme == "http" else 443


def address_in(host: str) -> Address | None:
    with suppress(ValueError):
        return ip_address(host)
    return None


def host_of(text: str) -> str | None:
    """None for anything but a plain name or an address in its usual notation."""
    if not text.isascii() or "%" in text:
        return None
    if (address := address_in(text)) is not None:
        return str(getattr(address, "ipv4_mapped", None) or address)
    name = text.lower().removesuffix(".")
    return name if _NAME.fullmatch(name) else None


def place_of(authority: str, port: int) -> Place | None:
    """From `host[:port]`. None if it is malformed."""
    if not (parts := _AUTHORITY.fullmatch(authority)):
        return None
    host, port = host_of(parts[1] or parts[2]), int(parts[3] or port)
    return Place(host, port) if host and 0 < port < 1 << 16 else None


def is_public(address: Address) -> bool:
    if isinstance(address, IPv6Address):
        inner = address.ipv4_mapped or address.sixtofour
        if inner or address in _NAT64:
            return is_public(inner or IPv4Address(address.packed[-4:]))
        if address.is_site_local or address.is_reserved:
            return False
    return address.is_global and not address.is_multicast


@dataclass(frozen=True)
class Pattern:
    """A name, the names under one, or a range of addresses. Without a port it covers `WEB_PORTS`."""

    name: str | None
    wild: bool
    network: IPv4Network | IPv6Network | None
    ports: tuple[int, ...]

    def covers(self, place: Place) -> bool:
        return place.port in self.ports and self.covers_host(place.host)

    def covers_host(self, host: str) -> bool:
        address = address_in(host)
        if self.network is not None:
            return address is not None and address in self.network
        if self.name == "localhost" and address is not None and not self.wild:
            return host in ("127.0.0.1", "::1")
        return host.endswith(f".{self.name}") if self.wild else host == self.name


@cache
def pattern_of(text: str) -> Pattern:
    """Raises `ValueError`, which says what is wrong with it."""
    if "://" in text:
        raise ValueError("it is a URL; give the host alone")
    # An IPv6 address needs brackets only before a port.
    bare = text.count(":") > 1 and "[" not in text
    if not (parts := _AUTHORITY.fullmatch(f"[{text}]" if bare else text)):
        raise ValueError("its port is not a number from 1 to 65535")
    host = parts[1] or parts[2]
    if parts[3] and not 0 < int(parts[3]) < 1 << 16:
        raise ValueError("its port is not a number from 1 to 65535")
    ports = (int(parts[3]),) if parts[3] else WEB_PORTS
    wild = host.startswith("*.")
    if "*" in host.removeprefix("*."):
        raise ValueError("a wildcard is a leading `*.`")
    if "/" in host:
        try:
            return Pattern(None, False, ip_network(host), ports)
        except ValueError:
            raise ValueError("it is neither a host nor a range such as 10.0.0.0/8") from None
    if (name := host_of(host.removeprefix("*."))) is None:
        raise ValueError("it is no host name or address" if host.isascii() else "write it in its xn-- form")
    if wild and ("." not in name or address_in(name)):
        raise ValueError("a wildcard needs a domain of two labels or more")
    return (
        Pattern(None, False, ip_network(name), ports)
        if address_in(name)
        else Pattern(name, wild, None, ports)
    )
