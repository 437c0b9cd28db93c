"""The commands that run a recording's sandbox again."""

from pathlib import Path
from typing import Annotated, Any

import typer

from orca_runner.cli import render, render_forks, viewing
from orca_runner.cli.flags import (
    VERIFY,
    Agent,
    Fork,
    Hosts,
    Models,
    Protect,
    Sandbox,
    Strict,
    Switch,
    Value,
    agent_stdio,
    comma_list,
    option,
    taking,
)
from orca_runner.cli.invocation import RunArgument, begin
from orca_runner.errors import UsageError

Model = Annotated[
    str | None, option("--model", "MODEL", "As NAME or VENDOR/NAME. Default: the recorded one.")
]
Quiet = Annotated[bool, typer.Option("--quiet/--no-quiet", help="Hide the agent's output.")]
_DEFAULT_CARD = "compare.png"


@taking(Fork, Agent, Sandbox, Models, Hosts)
def replay(
    context: typer.Context,
    run: RunArgument = "last",
    strict: Strict = False,
    quiet: Quiet = False,
    trace: Annotated[bool, typer.Option("--trace/--no-trace", help="Write a report run.")] = True,
    ui: Annotated[bool, typer.Option("--ui/--no-ui", help="Then serve the viewer, until Ctrl-C.")] = False,
    port: viewing.Port = None,
    model: Model = None,
    # Honoured as it stands: a replay is in a copy.
    worktree: Switch = False,
    serialize: Switch = False,
    in_place: Annotated[
        bool, typer.Option("--in-place", help="With --no-sandbox: work in the checkout itself.")
    ] = False,
    mcp_config: Value = None,
    **flags: Any,
) -> int:
    """Run a recording again with no network, and check its effects.

    Exits with the agent's code, or 1 if a request is not in the recording or the conversation is left
    unfinished. With --from, --model, --prompt or --loose it is `orca fork`.

    \b
    Examples:
      orca replay
      orca replay run_7c41e2 --strict --json
    """
    forks = model is not None or flags["loose"] or "checkpoint" in flags or "prompt" in flags
    if port is not None and not ui:
        raise UsageError("--port is for the viewer", "add --ui")
    if in_place and (forks or worktree):
        raise UsageError(
            "--in-place is for a replay in the checkout, and this one is in a copy", "leave it out"
        )
    if not forks and any(map(flags.get, Hosts.__annotations__)):
        raise UsageError("a replay reaches no host", "leave the network flags out, or fork with --loose")
    if not forks and "max_cost" in flags:
        raise UsageError("a replay costs nothing", "leave --max-cost out")
    if forks and (strict or not trace):
        raise UsageError("--strict and --no-trace are for a replay, and this is a fork", "leave them out")
    if serialize:
        raise UsageError(
            "a replay matches requests in any order, and runs the command as it was recorded",
            "leave --serialize out, or record with the program's own option, such as --concurrency 1",
        )
    if mcp_config:
        raise UsageError("a run keeps its own MCP servers", "give --mcp-config to `orca record` alone")
    orca, output = begin(context)
    stdio = None if quiet else agent_stdio(output)
    if forks:
        result = orca.fork(run, model, stdio=stdio, **flags)
    else:
        own = {name: flags[name] for name in Agent.__annotations__ | Sandbox.__annotations__ if name in flags}
        result = orca.replay(run, strict=strict, trace=trace, in_place=in_place, stdio=stdio, **own)
    render.log_replayed(result, output)
    output.result(result)
    if ui:
        viewing.serve(orca.ui(result.fork_run_id or result.trace_run_id or run, port=port or 0), output)
    return result.exit_code


@taking(Fork, Agent, Sandbox, Models, Hosts)
def fork(
    context: typer.Context,
    run: RunArgument = "last",
    model: Model = None,
    quiet: Quiet = False,
    **flags: Any,
) -> int:
    """Replay up to a checkpoint, and go on with a live model. Costs money.

    The fork is a run of its own, whose edits wait for `orca apply`.

    \b
    Examples:
      orca fork --model openai/gpt-5
      orca fork run_7c41e2 --from 58 --prompt "leave the tests alone"
    """
    orca, output = begin(context)
    result = orca.fork(run, model, stdio=None if quiet else agent_stdio(output), **flags)
    render.log_replayed(result, output)
    output.result(result)
    return result.exit_code


@taking(Fork, Agent, Sandbox, Models, Hosts)
def compare(
    context: typer.Context,
    runs: Annotated[
        list[str] | None,
        typer.Argument(metavar="RUN", help="Runs, bundles, or folders of bundles. Default: last."),
    ] = None,
    models: Annotated[str, option("--models", "A,B", "Default: the list that `orca setup` saved.")] = "",
    verify: Annotated[str | None, option(*VERIFY)] = None,
    protect: Protect = None,
    samples: Annotated[int, option("--samples", "N", "Forks of each model.", min=1)] = 1,
    jobs: Annotated[
        int | None, option("--jobs", "N", "Forks at once. Default: the cores, or 4; on a cluster, 32.", min=1)
    ] = None,
    resume: Annotated[
        bool | None,
        typer.Option(
            "--resume/--no-resume",
            help="Keep the forks that this compare finished last time. Default: if it was cut short.",
            show_default=False,
        ),
    ] = None,
    share: Annotated[
        Path | None, option("--share", "[FILE]", f"Draw a card. Default: {_DEFAULT_CARD}.")
    ] = None,
    **flags: Any,
) -> int:
    """Fork one checkpoint onto several models, and grade each. Costs money.

    Without --verify, the agent's exit code is the verdict. Exits 0 whatever the verdicts are.

    \b
    Examples:
      orca compare --models claude-sonnet-4-5,openai/gpt-5 --verify "npm test"
      orca compare run_7c41e2 --from 58 --verify pytest --protect "tests/" --samples 5
      orca compare tests/recordings --verify pytest --samples 10 --runtime kubernetes
    """
    if share:
        from orca_runner.views.cards.formats import check_ending

        check_ending(share)
    orca, output = begin(context)
    if share and runs and (len(runs) > 1 or any(Path(runs[0]).glob("**/*.orca"))):
        raise UsageError("--share draws one recording's compare", "leave it out, or name one recording")
    survey = orca.compare_many(
        runs or ["last"],
        comma_list(models),
        verify=verify,
        protect=protect or (),
        samples=samples,
        jobs=jobs,
        resume=resume,
        **flags,
    )
    found, *others = survey.comparisons
    if output.as_json:
        output.result(render_forks.survey_rows(survey))
    elif others:
        output.result(survey, render_forks.survey)
    else:
        output.result(found, render_forks.comparison)
    if not others:
        view = f"orca ui {found.compare_id}"
        output.log("info", "compare.done", compare=found.compare_id, checkpoint=found.fork_point, view=view)
    if share:
        orca.share(found, share)
    if found.interrupted:
        hint = "the forks that had finished are kept; the same command goes on from there"
        output.log("warn", "compare.interrupted", hint=hint)
    return 130 if found.interrupted else 0


def with_default_card(args: list[str]) -> list[str]:
    """The parser has no options whose value may be left out, as that of --share may."""
    following = [*args[1:], "--"]
    return [
        f"--share={_DEFAULT_CARD}" if arg == "--share" and then.startswith("-") else arg
        for arg, then in zip(args, following, strict=False)
    ]
