"""The commands that show a run in a browser or as a picture."""

import sys
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from orca_runner.cli.invocation import begin
from orca_runner.cli.output import Output
from orca_runner.cli.render_sharing import log_bundled, log_secrets
from orca_runner.errors import UsageError

if TYPE_CHECKING:
    from orca_runner.views.server import Viewer

Subject = Annotated[str, typer.Argument(metavar="RUN", help="A run, as for `orca show`, or a compare's id.")]
Port = Annotated[
    int | None, typer.Option(metavar="N", min=0, max=65535, help="The viewer's port. Default: a free one.")
]


def ui(context: typer.Context, run: Subject = "last", port: Port = None) -> None:
    """Serve a run or a compare to your browser, on loopback, until Ctrl-C.

    \b
    Examples:
      orca ui
      orca ui cmp_5d1e09a7c3b2 --port 8080
    """
    orca, output = begin(context)
    viewer = orca.ui(run, port=port or 0)
    output.result({"url": viewer.url}, lambda _: [viewer.url])
    serve(viewer, output)


def serve(viewer: Viewer, output: Output) -> None:
    with viewer, suppress(KeyboardInterrupt):
        sys.stdout.flush()
        output.log("info", "ui.listening", url=viewer.url, stop="Ctrl-C")
        viewer.wait()


def export(
    context: typer.Context,
    run: Subject = "last",
    out: Annotated[
        Path | None,
        typer.Option(
            "--out", "-o", metavar="FILE", help="A page, or a bundle: NAME.orca. Default: RUN.html."
        ),
    ] = None,
    card: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Draw what led to one event, or a compare's verdicts.")
    ] = None,
    graph_card: Annotated[Path | None, typer.Option(metavar="FILE", help="Draw the causal graph.")] = None,
    to: Annotated[
        int | None, typer.Option(metavar="N", min=0, help="The event at which a card ends.")
    ] = None,
    v0: Annotated[
        Path | None, typer.Option("--v0", metavar="DIR", help="Write a plain orca-trace v0 run folder.")
    ] = None,
    with_deps: Annotated[
        bool, typer.Option("--with-deps", help="Put the installed dependencies in the bundle.")
    ] = False,
    force: Annotated[bool, typer.Option("--force", help="Write it even if it holds secrets.")] = False,
) -> None:
    """Write a bundle that replays anywhere, the viewer as one HTML file, or a card as .svg, .png or .gif.

    A page has its secrets taken out, and a bundle with secrets is refused. Both still hold the prompts and
    the source that the agent saw, so read them before you share them.

    \b
    Examples:
      orca export -o fix.orca --with-deps
      orca export -o run.html
      orca export run_7c41e2 --card bug.png
      orca export --graph-card graph.svg --to 58
    """
    if sum(path is not None for path in (out, card, graph_card, v0)) > 1:
        raise UsageError("--out, --v0, --card and --graph-card do not go together", "export once for each")
    picture = card or graph_card
    if to is not None and not picture:
        raise UsageError("--to is for a card", "add --card FILE or --graph-card FILE")
    bundle = out if out and out.suffix == ".orca" else None
    if not bundle and (with_deps or (force and not v0)):
        raise UsageError("--with-deps and --force are for a bundle", "add -o NAME.orca")
    orca, output = begin(context)
    if v0:
        plain = orca.export_v0(run, v0, force=force)
        log_secrets(plain.secrets, output)
        output.result(plain, lambda plain: [str(plain.path)])
        return
    if bundle:
        bundled = orca.bundle(run, bundle, with_deps=with_deps, force=force)
        log_bundled(bundled, output)
        output.result(bundled, lambda bundled: [str(bundled.path)])
        return
    written = orca.card(run, picture, to=to, graph=not card) if picture else orca.export(run, out)
    output.result(written, lambda written: [str(written.path)])
