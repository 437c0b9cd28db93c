"""The commands that test, share and clean up runs."""

from pathlib import Path
from typing import Annotated, Any

import typer

from orca_runner.cli import render_sharing
from orca_runner.cli.flags import Gateway, Protect, Sandbox, Timeout, Trust, option, taking
from orca_runner.cli.invocation import RunArgument, begin

DryRun = Annotated[bool, typer.Option("--dry-run", help="Say what would go, and change nothing.")]
Replace = Annotated[bool, typer.Option("--force", help="Replace the run if this project has it.")]


@taking(Sandbox)
def test(
    context: typer.Context,
    paths: Annotated[
        list[str] | None,
        typer.Argument(metavar="PATH", help="Bundles, folders to search for them, or runs. Default: here."),
    ] = None,
    verify: Annotated[
        str | None, option("--verify", "COMMAND", "A shell command to pass after each replay.")
    ] = None,
    protect: Protect = None,
    workspace: Annotated[
        str | None, option("--workspace", "WHICH", "recorded, the default, or current: today's checkout.")
    ] = None,
    update: Annotated[
        bool, typer.Option("--update", help="Record those again that fail on today's checkout. Needs a key.")
    ] = False,
    jobs: Annotated[
        int | None, option("--jobs", "N", "Replays at a time. Default: cores, at least 4.", min=1)
    ] = None,
    resume: Annotated[
        bool, typer.Option("--resume", help="Skip those that passed when this command last ran.")
    ] = False,
    junit: Annotated[Path | None, option("--junit", "FILE", "Write a JUnit report.")] = None,
    timeout: Timeout = None,
    trust: Trust = False,
    **flags: Any,
) -> int:
    """Replay bundles strictly and side by side, with no key and no network.

    Exits 1 unless all pass. In GitHub Actions it also writes the job's summary.

    \b
    Examples:
      orca test tests/recordings --junit report.xml
      orca test fix.orca --verify "npm test"
      orca test --workspace current
    """
    orca, output = begin(context)
    suite = orca.test(
        paths or (),
        verify=verify,
        protect=protect or (),
        workspace=workspace,
        update=update,
        jobs=jobs,
        junit=junit,
        resume=resume,
        summary=True,
        trust=trust,
        timeout=timeout,
        **flags,
    )
    output.result(suite, render_sharing.suite_lines)
    return 0 if suite.ok else 1


def import_runs(
    context: typer.Context,
    path: Annotated[Path, typer.Argument(metavar="BUNDLE", help="A file from `orca export`.")],
    force: Replace = False,
) -> None:
    """Add a bundle's run to this project's runs.

    \b
    Examples:
      orca import fix.orca
      orca import fix.orca --force --json
    """
    orca, output = begin(context)
    output.result(orca.import_bundle(path, force=force), lambda arrived: [arrived.run_id])


def push(
    context: typer.Context,
    run: RunArgument = "last",
    gateway: Gateway = None,
    fs: Annotated[bool, typer.Option("--fs/--no-fs", help="Also send the snapshots: your source.")] = False,
    force: Annotated[bool, typer.Option("--force", help="Send it even if it holds secrets.")] = False,
) -> None:
    """Send a run to a gateway that you have named.

    \b
    Examples:
      orca push
      orca push run_7c41e2 --gateway https://runs.example.com --fs
    """
    orca, output = begin(context)
    pushed = orca.push(run, gateway=gateway, fs=fs, force=force)
    render_sharing.log_secrets(pushed.secrets, output)
    output.log(
        "info",
        "push.done",
        run=pushed.run_id,
        to=pushed.gateway,
        bytes=pushed.bytes,
        replaced=pushed.replaced,
    )
    output.result(pushed)


def pull(
    context: typer.Context,
    key: Annotated[str, typer.Argument(metavar="RUN", help="A key from `orca list --remote`.")],
    gateway: Gateway = None,
    force: Replace = False,
) -> None:
    """Fetch a run from a gateway, to read it here.

    \b
    Examples:
      orca pull run_7c41e2a90b3f
      orca pull run_7c41e2a90b3f --force
    """
    orca, output = begin(context)
    output.result(orca.pull(key, gateway=gateway, force=force), lambda arrived: [arrived.run_id])


def scrub(
    context: typer.Context,
    run: RunArgument = "last",
    match: Annotated[list[str] | None, option("--match", "TEXT", "Erase this text. Repeatable.")] = None,
    matches: Annotated[str | None, option("--matches", "A,B", "Erase each of these.")] = None,
    dry_run: DryRun = False,
    drop_fs: Annotated[
        bool, typer.Option("--drop-fs", help="Also delete the snapshots and history. It will not replay.")
    ] = False,
    check: Annotated[
        bool, typer.Option("--check/--no-check", help="Replay it afterwards, to see if that is still exact.")
    ] = True,
) -> None:
    """Erase text from a run or a bundle: events, vault, snapshots and history, all or nothing.

    Without --match, it erases the secrets for which `orca export` would refuse the run.

    \b
    Examples:
      orca scrub
      orca scrub run_7c41e2 --match db.internal.example --dry-run
    """
    orca, output = begin(context)
    listed = [text.strip() for text in matches.split(",")] if matches is not None else []
    scrubbed = orca.scrub(run, [*(match or ()), *listed], dry_run=dry_run, drop_fs=drop_fs, check=check)
    output.result(scrubbed, render_sharing.scrubbed)


def gc(
    context: typer.Context,
    older_than: Annotated[
        str | None, option("--older-than", "AGE", "Delete runs older than this, as in 30d. Units: s m h d w.")
    ] = None,
    keep: Annotated[int | None, option("--keep", "N", "Delete all runs but the newest N.", min=0)] = None,
    caches: Annotated[
        bool, typer.Option("--caches", help="Empty the caches, not only of what has lain 30 days.")
    ] = False,
    discard_edits: Annotated[
        bool, typer.Option("--discard-edits", help="Do not ask about edits that were never applied.")
    ] = False,
    dry_run: DryRun = False,
) -> None:
    """Delete old runs, unused caches and stale containers.

    No run goes without --older-than or --keep; with both, it must meet both.

    \b
    Examples:
      orca gc --older-than 30d --keep 20
      orca gc --caches --dry-run
    """
    orca, output = begin(context)
    collected = orca.gc(
        older_than=older_than, keep=keep, caches=caches, discard_edits=discard_edits, dry_run=dry_run
    )
    output.result(collected, render_sharing.collected)
