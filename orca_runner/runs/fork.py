"""Forking: a replay up to a checkpoint, and from there a recording with a live model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace

from orca_runner.agents.route import Destination, Provider, Route
from orca_runner.agents.variables import PLACEHOLDER
from orca_runner.config.user import config_path
from orca_runner.errors import UsageError
from orca_runner.reporter import Reporter
from orca_runner.routing.price_cache import cached_price
from orca_runner.runs.caller import Caller
from orca_runner.runs.cursor import Cursor, find_cursor
from orca_runner.runs.execute import execute
from orca_runner.runs.figures import live_figures
from orca_runner.runs.flags import LiveFlags
from orca_runner.runs.live import live_run
from orca_runner.runs.network import NetworkOptions, grouped
from orca_runner.runs.plan import Plan
from orca_runner.runs.reach import Reach
from orca_runner.runs.restage import Restaging, restage
from orca_runner.runs.results import Replayed, replayed
from orca_runner.runs.typed import check_keyboard
from orca_runner.sidecar.job import Fork
from orca_runner.trace.reader import Trace
from orca_runner.trace.store import Store
from orca_runner.workspace.inheritance import inherit


@dataclass(frozen=True)
class Going:
    """The flags that say how a fork goes live."""

    checkpoint: int | None = None
    prompt: str | None = None
    loose: bool = False
    max_cost: float | None = None
    upstreams: Mapping[Provider, str] = field(default_factory=dict)
    trust: bool = False
    network: NetworkOptions = field(default_factory=NetworkOptions)


def split_flags(flags: LiveFlags) -> tuple[Going, Restaging]:
    rest = grouped(flags)
    going = {field.name: rest.pop(field.name) for field in fields(Going) if field.name in rest}
    return Going(**going), Restaging(**rest)


def fork(caller: Caller, trace: Trace, model: str | None, going: Going, restaging: Restaging) -> Replayed:
    """Every refusal comes before a sandbox starts."""
    plan, runtime = restage(caller, trace, restaging)
    if going.loose and not (model or going.prompt) and going.checkpoint is None:
        point = max(event.seq for event in trace.events())
        cursor = find_cursor(trace, None, Reporter())
    else:
        cursor = find_cursor(trace, going.checkpoint, caller.reporter)
        point = cursor.point
    check_keyboard(caller, trace, plan, point)
    # An instruction is added, and a cost counted, on the way to a named model.
    named = going.prompt or going.max_cost is not None
    if model := model or trace.manifest.get("fork_model") or (cursor.model if named else None):
        plan, (destination,) = routed(caller, plan, [model], cursor, going)
        plan = forked(plan, point, going, destination)
    else:
        plan = forked(_with_own_routes(caller, plan, going), point, going, None)
    run_dir = Store(caller.root).new_run()
    with live_run(caller.host, caller.reporter, runtime, run_dir) as live:
        inherit(trace.dir, run_dir)
        facts = {"run": run_dir.name, "parent": trace.run_id, "checkpoint": point, "model": model}
        caller.reporter.log("info", "fork.start", **facts, runtime=runtime.name, egress=plan.egress)
        outcome = execute(caller, plan, live)
    figures = live_figures(Trace.open(run_dir))
    for rule, detail in figures.losses.items():
        caller.reporter.log("warn", "fork.loss", rule=rule, detail=detail)
    if outcome.over_budget:
        caller.reporter.log("warn", "fork.over_budget", limit=going.max_cost)
    elif figures.error:
        caller.reporter.log("warn", "fork.error", reason=figures.error)
    return replace(
        replayed(trace.run_id, plan.egress, runtime.name, outcome),
        mode="fork",
        fork_run_id=run_dir.name,
        fork_point=point,
        model=model,
        live_calls=figures.calls,
        cost=figures.cost,
        pending=outcome.pending,
    )


def routed(
    caller: Caller, plan: Plan, models: Sequence[str], cursor: Cursor, going: Going
) -> tuple[Plan, list[Destination]]:
    """Where each model is, and the plan with the secrets that finding out has brought to light."""
    plan, reach = _reaching(caller, plan, going)
    dialect = str(cursor.request.attrs.get("dialect", "anthropic"))
    destinations = []
    for found in reach.destinations(models, dialect, cursor.model):
        price = cached_price(found.name, caller.host)
        if going.max_cost is not None and price is None:
            raise UsageError(
                f"--max-cost needs the price of {found.name}",
                f"add it to `prices` in {config_path(caller.host)}",
            )
        own = found.own_route and _also_swapping(found.own_route, _held(plan), reach.setup.env)
        destinations.append(replace(found, price=price, own_route=own))
    return plan, destinations


def forked(plan: Plan, point: int, going: Going, destination: Destination | None) -> Plan:
    manifest = {
        **plan.manifest,
        "fork_point": point,
        **({"fork_model": destination.name} if destination else {}),
    }
    return replace(
        plan,
        manifest=manifest,
        fork=Fork(point, destination, going.prompt, going.max_cost, going.loose),
    )


def _held(plan: Plan) -> dict[str, str]:
    return {name: value for name, value in plan.recipe.env.items() if value.startswith(PLACEHOLDER)}


def _reaching(caller: Caller, plan: Plan, going: Going) -> tuple[Plan, Reach]:
    """The plan with the routes of a recording made now. Embeddings take them whatever the fork's model is."""
    reach = Reach(caller, plan, going.upstreams, trust=going.trust)
    plan, setup = reach.networked(plan, going.network), reach.setup
    routes = tuple(_also_swapping(route, _held(plan), setup.env) for route in setup.routes)
    return replace(plan, routes=routes, secrets=(*plan.secrets, *setup.secrets), mcp=setup.mcp.access), reach


def _with_own_routes(caller: Caller, plan: Plan, going: Going) -> Plan:
    """Requests go as they are, so they need the key that the recording had."""
    plan, held = _reaching(caller, plan, going)[0], _held(plan)
    if held and not (plan.network.keys or any(route.swaps for route in plan.routes)):
        raise UsageError(
            "the recording was made with a key, and there is none now", f"set {' or '.join(held)}"
        )
    return plan


def _also_swapping(route: Route, held: Mapping[str, str], now: Mapping[str, str]) -> Route:
    """A placeholder names the place that its key came from, which may have changed since the recording."""
    moved = {old: route.swaps[now[name]] for name, old in held.items() if now.get(name) in route.swaps}
    return replace(route, swaps={**moved, **route.swaps})
