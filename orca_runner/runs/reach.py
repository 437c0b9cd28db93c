"""What this user can reach now, on behalf of a recorded agent or of none."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from orca_runner.agents.registry import find_adapter
from orca_runner.agents.route import Destination, Provider
from orca_runner.agents.setup import Setup, prepare
from orca_runner.agents.variables import UPSTREAMS, base_url_variables
from orca_runner.config.project import load_project
from orca_runner.routing.catalogue import check_model, served_models
from orca_runner.routing.resolve import Resolver
from orca_runner.runs.caller import Caller
from orca_runner.runs.network import NetworkOptions, granted, live_plan, withheld
from orca_runner.runs.plan import Plan
from orca_runner.sidecar.egress import Egress


class Reach:
    def __init__(
        self,
        caller: Caller,
        plan: Plan | None = None,
        upstreams: Mapping[Provider, str] = {},
        *,
        trust: bool = False,
    ) -> None:
        project = load_project(caller.root)
        consent = caller.consent(trust)
        self._project, self._reporter = project, caller.reporter
        if project.upstream or (plan and project.network_wishes):
            consent(project.path, project.content, project.wishes)
        self._upstreams = {**project.upstream, **_recorded_upstreams(caller, plan), **upstreams}
        adapter = find_adapter(plan.manifest["adapter"]["id"] if plan else "exec")
        # Arguments can hold settings, and a stranger's must not say where this user's key goes.
        args = plan.manifest["argv"][1:] if plan and plan.own else [] if adapter.program else ["true"]
        config = plan.recipe.mcp_config if plan and plan.own else None
        self.setup: Setup = prepare(
            adapter if plan else replace(adapter, providers=()),
            args,
            host=caller.host,
            root=caller.root,
            cwd=caller.cwd,
            upstreams=self._upstreams,
            pass_env=(),
            consent=consent,
            reporter=caller.reporter,
            mcp_config=config if config and config.is_file() else None,
            capture_mcp=bool(plan and plan.own and plan.recipe.mcp_servers),
        )

    def networked(self, plan: Plan, options: NetworkOptions) -> Plan:
        """The plan with what its fork may reach once live. A stranger's run brings no grant with it."""
        egress = granted(plan.recipe.egress if plan.own else Egress(), self._project, options)
        if flags := withheld(plan.network.taped, egress):
            self._reporter.log("warn", "fork.withheld", hint=f"the recording also had: {' '.join(flags)}")
        return replace(plan, network=live_plan(egress, self.setup, plan.network.taped))

    def resolver(self, dialect: str = "openai") -> Resolver:
        return Resolver(self.setup.router, self._upstreams, dialect, self.setup.routes)

    def destinations(self, names: Sequence[str], dialect: str, recorded_model: str) -> list[Destination]:
        """Each is known to answer, to take its key and, as far as it says, to have the model."""
        found = list(map(self.resolver(dialect).destination, names))
        servers = {(each.api_root, each.target.dialect): each for each in found}
        served = {server: served_models(each) for server, each in servers.items()}
        for each in found:
            if each.target.model != recorded_model:
                check_model(each, served[each.api_root, each.target.dialect])
        return found


def _recorded_upstreams(caller: Caller, plan: Plan | None) -> dict[Provider, str]:
    """A key that a flag sent to a gateway must not go to the vendor because the flag is not typed again."""
    return {
        provider: url
        for provider, url in (plan.recipe.upstreams.items() if plan and plan.own else ())
        if caller.host.env.keys().isdisjoint((UPSTREAMS[provider], *base_url_variables(provider)))
    }
