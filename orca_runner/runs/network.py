"""From the user's network flags to what a run may reach."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, get_args

from msgspec import ValidationError

from orca_runner.agents.model_hosts import MODEL_HOSTS
from orca_runner.agents.route import PROXY_PORT, Provider
from orca_runner.agents.setup import Setup
from orca_runner.agents.variables import CREDENTIALS, placeholder
from orca_runner.config.project import ProjectConfig
from orca_runner.errors import TraceError, UsageError
from orca_runner.plain import from_plain
from orca_runner.reporter import Reporter
from orca_runner.routing.vendors import VENDORS
from orca_runner.sidecar.doors import MOST_DOORS
from orca_runner.sidecar.egress import NETWORK_FILE, Egress, EgressPlan, Phase
from orca_runner.sidecar.hosts import Place, pattern_of, place_of
from orca_runner.sidecar.job import Outcome

HOSTED_TOOLS = "hosted-tools"
PRESETS = {
    "pypi": ("pypi.org", "files.pythonhosted.org"),
    "npm": ("registry.npmjs.org", "registry.yarnpkg.com"),
    "github": ("github.com", "api.github.com", "codeload.github.com", "*.githubusercontent.com"),
    "apt": (
        *("deb.debian.org", "security.debian.org"),
        *("archive.ubuntu.com", "*.archive.ubuntu.com", "security.ubuntu.com", "ports.ubuntu.com"),
    ),
    "crates": ("crates.io", "index.crates.io", "static.crates.io"),
    # The proxy redirects some archives to the last.
    "go": ("proxy.golang.org", "sum.golang.org", "storage.googleapis.com"),
}
_MOST_SHOWN = 12


@dataclass(frozen=True)
class NetworkOptions:
    """The flags of these names. None leaves it to `orca.toml` or the recording; lists add to theirs."""

    allow: Sequence[str] = ()
    tunnel: Sequence[str] = ()
    egress: str | None = None
    tls_intercept: bool | None = None
    tls_hosts: str | None = None
    retrieval_store: str | None = None


def grouped(flags: Mapping[str, Any]) -> dict[str, Any]:
    """A call's keywords, with those of the upstreams as `upstreams` and those of the network as `network`."""
    rest = dict(flags)
    upstreams = {name: url for name in get_args(Provider) if (url := rest.pop(f"upstream_{name}", None))}
    network = {field.name: rest.pop(field.name) for field in fields(NetworkOptions) if field.name in rest}
    return rest | {"upstreams": upstreams, "network": NetworkOptions(**network)}


def granted(base: Egress, project: ProjectConfig, options: NetworkOptions) -> Egress:
    """`base` with what the project's file and then the flags add. Raises `UsageError`."""
    tls_hosts = ",".join(project.tls_hosts) or None
    wished = NetworkOptions(project.allow, project.tunnel, project.egress, project.tls_intercept, tls_hosts)
    from_file = _with(base, wished, lambda flag: f"`{flag.replace('-', '_')}` in {project.path}")
    egress = _with(from_file, options, lambda flag: f"--{flag}")
    if len(EgressPlan(egress).doors()) > MOST_DOORS:
        raise UsageError("too many hosts are allowed with a port", "name up to 50, or use a wildcard")
    return egress


def _with(egress: Egress, options: NetworkOptions, named: Callable[[str], str]) -> Egress:
    if options.egress not in (None, "allowlist", "open"):
        raise UsageError(f"{named('egress')} cannot be {options.egress!r}", "give allowlist or open")
    if options.retrieval_store not in (None, "full", "digest"):
        raise UsageError(f"--retrieval-store cannot be {options.retrieval_store!r}", "give full or digest")
    if options.tls_hosts and options.tls_intercept is False:
        raise UsageError(
            f"{named('tls-hosts')} names hosts to decrypt, and decryption is off", "leave one out"
        )
    allowed = list(_entries(options.allow))
    hosts = [entry for entry in allowed if entry != HOSTED_TOOLS]
    intercept = bool(options.tls_hosts) or (
        egress.intercept if options.tls_intercept is None else options.tls_intercept
    )
    model_hosts = (*egress.model_hosts, *(MODEL_HOSTS if options.tls_intercept else ()))
    if options.tls_hosts is not None:
        entries = list(_entries([options.tls_hosts]))
        adding = {entry.startswith("+") for entry in entries}
        if len(adding) > 1:
            raise UsageError(
                f"{named('tls-hosts')} both replaces the list and adds to it",
                "write a,b to replace, or +a,+b to add",
            )
        listed = _checked([entry.removeprefix("+") for entry in entries], named("tls-hosts"), {})
        model_hosts = (*(model_hosts if True in adding else ()), *listed)
    return Egress(
        allow=_unique(*egress.allow, *_checked(hosts, named("allow"), PRESETS)),
        tunnel=_unique(*egress.tunnel, *_checked(list(_entries(options.tunnel)), named("tunnel"), PRESETS)),
        model_hosts=_unique(*model_hosts) if intercept else (),
        open=options.egress == "open" if options.egress else egress.open,
        intercept=intercept,
        hosted_tools=egress.hosted_tools or HOSTED_TOOLS in allowed,
        retrieval_digest=options.retrieval_store == "digest"
        if options.retrieval_store
        else egress.retrieval_digest,
    )


def _entries(lists: Sequence[str]) -> Iterator[str]:
    for text in lists:
        yield from [entry.strip().lower() for entry in text.split(",") if entry.strip()] or [""]


def _unique(*patterns: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(patterns))


def _checked(entries: Sequence[str], where: str, presets: Mapping[str, Sequence[str]]) -> list[str]:
    patterns = [pattern for entry in entries for pattern in presets.get(entry, (entry,))]
    for text in patterns:
        hint = "write HOST, HOST:PORT or *.DOMAIN" + (f", or one of {', '.join(presets)}" if presets else "")
        try:
            pattern = pattern_of(text)
            if pattern.covers(Place("127.0.0.1", PROXY_PORT)):
                raise ValueError("that is orca's own address in a sandbox")
            if pattern.name not in (None, "localhost") and not {".", ":"} & set(text):
                hint = f"for a host of that name, add its port; the presets are {', '.join(PRESETS)}"
                raise ValueError("it is no preset, and no full name of a host")
        except ValueError as error:
            hint = "for any public host, pass --egress open" if text == "*" else hint
            raise UsageError(f"{where} cannot take {text!r}: {error}", hint) from None
    return patterns


def setup_hosts(entries: Sequence[str]) -> tuple[str, ...]:
    """The patterns that `--setup-allow` stands for."""
    return _unique(*_checked(list(_entries(entries)), "--setup-allow", PRESETS))


def with_vendor_keys(setup: Setup, egress: Egress) -> Setup:
    env = _vendor_keys(egress, setup)[0]
    private = {name: value for name, value in setup.private_env.items() if name not in env}
    return replace(setup, env=setup.env | env, private_env=private)


def _vendor_keys(egress: Egress, setup: Setup) -> tuple[dict[str, str], dict[str, dict[str, str]]]:
    """For the model hosts that have no route: placeholders by variable, and by origin what they stand for."""
    env: dict[str, str] = {}
    keys: dict[str, dict[str, str]] = {}
    for vendor in VENDORS:
        place = place_of(vendor.url.split("/")[2], 443)
        if vendor.local or not place or not egress.serves_models(place) or egress.tunnels(place):
            continue
        for name in vendor.key_variables:
            if name not in CREDENTIALS and (real := setup.router.value(name)):
                env[name] = placeholder(name, "vendor")
                keys.setdefault(place.origin("https"), {})[env[name]] = real
                setup.router.context.masker.remember(real, certain=True)
    return env, keys


def live_plan(egress: Egress, setup: Setup, taped: tuple[Phase, ...] = ()) -> EgressPlan:
    """With the user's keys, roots and proxies, where anything could need them."""
    if not (egress.patterns or egress.open or setup.mcp.access.remotes):
        return EgressPlan(egress, taped)
    router = setup.router
    return EgressPlan(egress, taped, None, router.roots, router.proxies(), _vendor_keys(egress, setup)[1])


def taped_plan(run_id: str, document: object) -> EgressPlan:
    """From a recording's side file, if it has one."""
    if document is None:
        return EgressPlan()
    try:
        plan = EgressPlan(taped=from_plain(document, _NetworkFile).phases)
        doors = plan.doors()
        if len(doors) > MOST_DOORS or ("127.0.0.1", PROXY_PORT) in doors:
            raise ValueError("its hosts cannot be listened for")
    except (ValidationError, ValueError) as error:
        raise TraceError(f"{NETWORK_FILE} of {run_id} is damaged: {error}", "record the run again") from None
    return plan


@dataclass(frozen=True)
class _NetworkFile:
    phases: tuple[Phase, ...]


def withheld(taped: Sequence[Phase], live: Egress) -> list[str]:
    """The flags that would give a fork what its recording had."""
    had = taped[-1].egress if taped else Egress()
    flags = [f"--allow {each}" for each in had.allow if each not in live.allow]
    flags += [f"--tunnel {each}" for each in had.tunnel if each not in live.tunnel]
    flags += ["--egress open"] if had.open and not live.open else []
    return flags + ([f"--allow {HOSTED_TOOLS}"] if had.hosted_tools and not live.hosted_tools else [])


def report_refusals(outcome: Outcome, reporter: Reporter) -> None:
    if not outcome.refused:
        return
    targets = list(outcome.refused)
    more = f", and {len(targets) - _MOST_SHOWN} more" if len(targets) > _MOST_SHOWN else ""
    hint = (
        f"to let them through: {' '.join(outcome.allow_flags[:_MOST_SHOWN])}"
        if outcome.allow_flags
        else "`orca show` gives the reasons"
    )
    reporter.log("warn", "egress.refused", targets=", ".join(targets[:_MOST_SHOWN]) + more, hint=hint)
