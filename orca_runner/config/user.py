"""The user's own `config.json`: a gateway, the models to compare, and prices."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import urlsplit

from msgspec import Meta, Struct, ValidationError, convert

from orca_runner.agents.documents import check_depth, read_settings_file, too_deep
from orca_runner.errors import UsageError
from orca_runner.files import private_dir, write_atomic
from orca_runner.host import Host

_Dollars = Annotated[float, Meta(ge=0, le=1e9)]


class OwnPrice(Struct, forbid_unknown_fields=True):
    """US dollars for a million tokens."""

    input: _Dollars
    output: _Dollars
    cache_read: _Dollars | None = None
    cache_write: _Dollars | None = None


class StoredGateway(Struct, forbid_unknown_fields=True):
    url: str
    url_source: str = "named"
    api_key: str | None = None
    api_key_env: str | None = None


class UserConfig(Struct):
    gateway: StoredGateway | None = None
    models: tuple[str, ...] = ()
    prices: dict[str, OwnPrice] = {}


@dataclass(frozen=True)
class Gateway:
    # With no `/v1`. It may hold a login.
    url: str = field(repr=False)
    key: str | None = field(repr=False)
    # The variable that should hold the key, where it does not.
    unset_variable: str | None = None

    def required_key(self) -> str | None:
        if self.unset_variable:
            raise UsageError(
                f"the gateway's key is to come from {self.unset_variable}, which is not set",
                "set it, or run `orca setup` again",
            )
        return self.key


def config_path(host: Host) -> Path:
    return host.config_dir / "config.json"


def load_user(host: Host) -> UserConfig:
    document = _document(host)
    for key in document.keys() - set(UserConfig.__struct_fields__):
        from difflib import get_close_matches

        # The file is shared with OrcaReplay, so only a near miss is taken for a slip.
        if near := get_close_matches(key.lower(), UserConfig.__struct_fields__, n=1, cutoff=0.8):
            raise UsageError(f"{config_path(host)} has an unknown key `{key}`", f"did you mean `{near[0]}`?")
    try:
        return convert(document, UserConfig)
    except ValidationError as error:
        raise UsageError(f"{config_path(host)}: {error}", "correct the file, or delete it") from None


def update_user(host: Host, changes: dict[str, Any]) -> None:
    """Other keys stay as they are."""
    text = json.dumps(_document(host) | changes, indent=2, ensure_ascii=False)
    private_dir(host.config_dir)
    write_atomic(config_path(host), f"{text}\n".encode(), sync=True)


def find_gateway(host: Host) -> Gateway | None:
    """The one in the environment, or else the stored one. A key goes only with its own origin."""
    named, stored = host.env.get("ORCA_GATEWAY_URL"), load_user(host).gateway
    if named and (key := host.env.get("ORCA_GATEWAY_KEY", "").strip()):
        return Gateway(without_version(named), key)
    if stored is None or (named and urlsplit(named.strip())[:2] != urlsplit(stored.url)[:2]):
        return Gateway(without_version(named), None) if named else None
    key = (host.env.get(stored.api_key_env or "") or stored.api_key or "").strip()
    return Gateway(without_version(named or stored.url), key or None, None if key else stored.api_key_env)


def without_version(url: str) -> str:
    return url.strip().rstrip("/").removesuffix("/v1")


def _document(host: Host) -> dict[str, Any]:
    path = config_path(host)
    content = read_settings_file(path) or b""
    try:
        document = json.loads(content) if content.strip() else {}
        # Half of a surrogate pair passes for JSON, but cannot be shown or written back.
        json.dumps(document, ensure_ascii=False).encode()
    except RecursionError:
        raise too_deep(path) from None
    except ValueError as error:
        raise UsageError(f"{path} is not valid JSON: {error}", "correct the file, or delete it") from None
    if not isinstance(document, dict):
        raise UsageError(f"{path} does not hold a JSON object", "correct the file, or delete it")
    check_depth(document, path)
    return document
