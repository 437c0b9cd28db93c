"""Recording or replaying for an agent that runs elsewhere: the proxy alone, with no files."""

import re
import secrets
import socket
import threading
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from ipaddress import ip_address
from pathlib import Path
from typing import Any

from orca_runner.agents.registry import find_adapter
from orca_runner.agents.route import PROXY_URL, Provider
from orca_runner.agents.setup import Setup, prepare
from orca_runner.agents.variables import BASE_URLS, PLACEHOLDER, PROXY_BASES
from orca_runner.config.project import load_project
from orca_runner.errors import UsageError
from orca_runner.files import private_dir
from orca_runner.plain import from_plain, to_plain
from orca_runner.runs.adopting import adopted
from orca_runner.runs.caller import Caller
from orca_runner.runs.link import linked
from orca_runner.runs.live import LiveRun, live_run
from orca_runner.runs.network import NetworkOptions, granted, live_plan, taped_plan, with_vendor_keys
from orca_runner.runs.results import Recorded, Replayed, replayed
from orca_runner.runs.watch import Watch
from orca_runner.runtimes.base import Site
from orca_runner.runtimes.console import Stdio
from orca_runner.runtimes.unboxed import OnHost, Unboxed
from orca_runner.sidecar.egress import NETWORK_FILE, Egress, EgressPlan
from orca_runner.sidecar.job import Ending, Files, Job, Outcome, Outside
from orca_runner.trace.reader import Trace
from orca_runner.trace.restore import Restorer
from orca_runner.trace.store import Store
from orca_runner.trace.vault import user_key
from orca_runner.workspace import layout
from orca_runner.workspace.listing import Folder
from orca_runner.workspace.shadow import Shadow
from orca_runner.workspace.start import Start

_CA_VARIABLES = ("NODE_EXTRA_CA_CERTS", "SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")


@dataclass(frozen=True)
class AttachOptions:
    """The flags of `orca attach`."""

    agent: str | None = None
    bind: str = "127.0.0.1"
    advertise: str | None = None
    port: int = 0
    timeout: float | None = None
    remote_ca_path: str = "/tmp/orca-ca.pem"
    upstreams: Mapping[Provider, str] = field(default_factory=dict)
    network: NetworkOptions = field(default_factory=NetworkOptions)
    trust: bool = False
    strict: bool = False


@dataclass(frozen=True)
class Attachment:
    """An open proxy. It serves until `stop` is called, Ctrl-C is pressed, or its time is up."""

    url: str
    # The variables to set where the agent runs.
    env: dict[str, str]
    # The authority's certificate, to be copied to where `env` names it. None if nothing is decrypted.
    ca_file: Path | None
    stop: Callable[[], None] = field(repr=False)


def attach(
    caller: Caller, tape: Trace | None, options: AttachOptions, ready: Callable[[Attachment], None]
) -> Recorded | Replayed:
    host, reporter = caller.host, caller.reporter
    address, token = _address(options)
    tape = tape and adopted(caller, tape, sandbox=False)
    if tape and (options.upstreams or options.network != NetworkOptions()):
        raise UsageError(
            "a replay takes its routes from the recording", "leave out the upstream and TLS flags"
        )
    if options.strict and not tape:
        raise UsageError("--strict is for a replay", "add --replay RUN")
    adapter = find_adapter(options.agent or (tape.manifest["adapter"]["id"] if tape else "generic-openai"))
    vault_key = user_key(host.config_dir)
    manifest = {"adapter": {"id": adapter.id}, "argv": [adapter.id], "cwd": str(caller.cwd)}
    job: dict[str, Any] = {"secrets": (token,) if token else ()}
    if tape:
        network = taped_plan(tape.run_id, Restorer(tape, vault_key).value(tape.side_file(NETWORK_FILE)))
        manifest["parent_run"] = tape.run_id
        job |= {"tape": tape.dir.resolve(), "strict": options.strict}
        env = dict.fromkeys(("ANTHROPIC_API_KEY", "OPENAI_API_KEY", "GEMINI_API_KEY"), PLACEHOLDER)
    else:
        setup, network = _live(caller, adapter.id, options)
        job |= {"routes": setup.routes, "secrets": (*job["secrets"], *setup.secrets)}
        env = {name: value for name, value in setup.env.items() if PLACEHOLDER in value or PROXY_URL in value}
    env = {name: PROXY_BASES[owner] for name, owner in BASE_URLS.items() if owner in adapter.providers} | env

    run_dir = Store(caller.root).new_run()
    with live_run(host, reporter, Unboxed(options.bind, options.port), run_dir) as live:
        files = _no_files(live)
        site = Site(run_dir.name, live.scratch, files.view)
        live.begin(site, Job(run_dir, manifest, files, vault_key=b""))
        network, ca_file = _with_authority(network, live.scratch)
        attrs = {"runtime": "attach", "egress": "unenforced"}
        with linked(live.runtime, site, uplink=tape is None) as link:
            assert isinstance(link.sandbox, OnHost)
            outside = Outside(token=token)
            link.order(
                "run",
                Job(
                    run_dir,
                    manifest,
                    files,
                    vault_key,
                    egress=network,
                    outside=outside,
                    start_attrs=attrs,
                    **job,
                ),
            )
            site.started.touch()
            link.sandbox.open_port()
            netloc = address if _has_port(address) else f"{address}:{link.sandbox.port}"
            url = f"http://{netloc}/{token}" if token else f"http://{netloc}"
            env = {name: value.replace(PROXY_URL, url) for name, value in env.items()} | {
                "ORCA_PROXY_URL": url
            }
            if ca_file:
                proxy = f"http://orca:{token}@{netloc}" if token else url
                env |= dict.fromkeys(("HTTPS_PROXY", "https_proxy"), proxy)
                env |= dict.fromkeys(_CA_VARIABLES, options.remote_ca_path)
            reporter.log(
                "info", "attach.start", run=run_dir.name, listening=f"{options.bind}:{link.sandbox.port}"
            )
            absent = _Absent(lambda: ready(Attachment(url, env, ca_file, absent.leave)))
            watch = Watch(replace(caller, stdio=Stdio()), link)
            watch.follow(
                absent,
                terminal=False,
                script=b"",
                timeout_s=options.timeout,
                farewell=lambda _: to_plain(Ending(0)),
            )
            outcome = from_plain(watch.expect("outcome"), Outcome)
            absent.check()
    if tape:
        return replace(replayed(tape.run_id, "unenforced", "attach", outcome), trace_run_id=run_dir.name)
    if not outcome.model_exchanges:
        reporter.log(
            "warn", "capture.empty", reason="no model call arrived", hint="check the agent's base URL"
        )
    return Recorded(
        run_dir.name, run_dir, "attach", outcome.events, outcome.model_exchanges, 0, 0, False, outcome.refused
    )


class _Absent:
    """Stands where an agent would, and ends at any signal. `announce` is called once signals are heard."""

    def __init__(self, announce: Callable[[], None]) -> None:
        self._announce = announce
        self._gone = threading.Event()
        self._failure: BaseException | None = None

    def leave(self) -> None:
        self._gone.set()

    def check(self) -> None:
        if self._failure:
            raise self._failure

    def output(self) -> Iterator[tuple[int, bytes]]:
        return iter(())

    def write(self, data: bytes) -> None:
        raise BrokenPipeError

    def close_input(self) -> None:
        """It has none."""

    def resize(self, rows: int, columns: int) -> None:
        """It has no terminal."""

    def signal(self, number: int) -> None:
        self.leave()

    def wait(self) -> int:
        try:
            self._announce()
            self._gone.wait()
        except BaseException as error:
            self._failure = error
        return 0


def _address(options: AttachOptions) -> tuple[str, str | None]:
    """The host that the agent is told, and the token that it needs."""
    try:
        bound = ip_address(options.bind)
    except ValueError:
        raise UsageError(
            f"--bind takes an address, not {options.bind!r}", "give one such as 0.0.0.0"
        ) from None
    own = socket.gethostname() if bound.is_unspecified else f"[{bound}]" if bound.version == 6 else str(bound)
    if (named := options.advertise) and not re.fullmatch(
        r"([\w.-]+|\[[\da-fA-F:]+\])(:\d+)?", named, re.ASCII
    ):
        raise UsageError(f"--advertise cannot take {named!r}", "write HOST or HOST:PORT")
    # What is advertised under another name comes through a forwarder, which may let anyone in.
    return named or own, None if bound.is_loopback and not named else f"orca-{secrets.token_hex(16)}"


def _has_port(address: str) -> bool:
    return ":" in address.rpartition("]")[2]


def _live(caller: Caller, adapter_id: str, options: AttachOptions) -> tuple[Setup, EgressPlan]:
    """This user's keys and upstreams. The agent's own settings are on its own machine."""
    project = load_project(caller.root)
    consent = caller.consent(options.trust)
    consent(project.path, project.content, project.wishes)
    adapter = replace(find_adapter(adapter_id), program=None, read_settings=None, files=(), home=())
    setup = prepare(
        adapter,
        ["attach"],
        host=caller.host,
        root=caller.root,
        cwd=caller.cwd,
        upstreams={**project.upstream, **options.upstreams},
        pass_env=(),
        consent=consent,
        reporter=caller.reporter,
    )
    asked = granted(Egress(), project, options.network)
    # The agent has a network of its own, and is lent nothing of this machine's but the model hosts.
    egress = Egress(model_hosts=asked.model_hosts, hosted_tools=True, retrieval_digest=asked.retrieval_digest)
    return with_vendor_keys(setup, egress), live_plan(egress, setup)


def _with_authority(network: EgressPlan, scratch: Path) -> tuple[EgressPlan, Path | None]:
    if not any(egress.decrypts for egress in network.grants):
        return network, None
    from orca_runner.sidecar.authority import new_authority

    certificate, key = new_authority()
    (scratch / "authority.pem").write_text(certificate + (network.ca_pem or ""))
    return replace(network, authority_pem=key), scratch / "authority.pem"


def _no_files(live: LiveRun) -> Files:
    listing = live.scratch / "listing"
    layout.write(listing, layout.Leased(Folder(), None, b"", {}))
    start = Start(Shadow(live.run_dir / "fs").write_files({}))
    return Files(private_dir(live.scratch / "empty"), start, listing, None, every_turn=False)
