"""Sends a recording's calls to the gateway of `orca setup`, where the user has named no other upstream."""

from collections.abc import Sequence
from dataclasses import replace

from orca_runner.agents.route import Provider, Route
from orca_runner.agents.upstream import Router
from orca_runner.agents.variables import ORIGINS, placeholder
from orca_runner.config.consent import public_url
from orca_runner.config.user import find_gateway

_BEARERS: dict[Provider, str] = {"anthropic": "ANTHROPIC_AUTH_TOKEN", "openai": "OPENAI_API_KEY"}


def through_gateway(
    router: Router, routes: Sequence[Route], flags: Sequence[Provider], any_program: bool
) -> tuple[tuple[Route, ...], dict[str, str]]:
    """The routes, and a placeholder for an agent that has no key. No vendor's key goes to the gateway."""
    context, env, changed = router.context, {}, []
    gateway = find_gateway(context.host)
    for route in routes:
        provider = route.provider
        unnamed = provider not in flags and route.api_root == f"{ORIGINS[provider]}/v1"
        if gateway and provider in _BEARERS and unnamed and not router.names(provider):
            key, shown = gateway.required_key() or "none", list(route.swaps)
            context.masker.remember(key, certain=True)
            if not shown:
                # Many libraries know no bearer token for Anthropic. Claude Code objects to having both.
                also = ["ANTHROPIC_API_KEY"] if any_program and provider == "anthropic" else []
                for name in (_BEARERS[provider], *also):
                    env[name] = placeholder(name, "gateway")
                    shown.append(env[name])
            route = replace(router.route(provider, gateway.url, {}), swaps=dict.fromkeys(shown, key))
            context.reporter.log("info", "upstream.gateway", provider=provider, url=public_url(gateway.url))
        changed.append(route)
    return tuple(changed), env
