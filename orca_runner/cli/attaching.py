"""The command for an agent that orca does not start."""

import shlex
from typing import TYPE_CHECKING, Annotated, Any

import typer

from orca_runner.cli import render
from orca_runner.cli.flags import Models, Strict, Switch, option, taking
from orca_runner.cli.invocation import begin
from orca_runner.errors import UsageError

if TYPE_CHECKING:
    from orca_runner.runs.attach import Attachment


@taking(Models)
def attach(
    context: typer.Context,
    agent: Annotated[str | None, option("--for", "AGENT", "Whose variables to print. Default: all.")] = None,
    replay: Annotated[str | None, option("--replay", "RUN", "Answer from this recording.")] = None,
    strict: Strict = False,
    bind: Annotated[str, option("--bind", "ADDRESS", "Beyond loopback, a token is required.")] = "127.0.0.1",
    port: Annotated[int, option("--port", "PORT", "Default: a free one.", min=0, max=65535)] = 0,
    advertise: Annotated[
        str | None, option("--advertise", "HOST[:PORT]", "The name by which the agent reaches us.")
    ] = None,
    timeout: Annotated[
        float | None, option("--timeout", "SECONDS", "Stop after this long.", min=0.001)
    ] = None,
    remote_ca_path: Annotated[
        str, option("--remote-ca-path", "FILE", "Where you will put the certificate for the agent.")
    ] = "/tmp/orca-ca.pem",
    loose: Switch = False,
    **flags: Any,
) -> int:
    """Record or replay the model calls of an agent that runs elsewhere, until Ctrl-C.

    Prints the variables to set where the agent runs. No files are recorded, and nothing is sandboxed.

    \b
    Examples:
      orca attach --for claude --port 8600
      orca attach --bind 0.0.0.0 --advertise laptop.internal
      orca attach --replay last
    """
    from orca_runner.runs.results import Replayed

    if loose:
        raise UsageError(
            "an attached replay never goes live",
            "record the agent with `orca record`, then `orca fork --loose`",
        )
    orca, output = begin(context)

    def ready(attachment: Attachment) -> None:
        lines = [f"export {name}={shlex.quote(value)}" for name, value in attachment.env.items()]
        if attachment.ca_file:
            lines.insert(0, f"# First copy {attachment.ca_file} to {attachment.env['SSL_CERT_FILE']} there.")
        if output.as_json:
            output.say("\n".join(lines))
        else:
            print(*lines, sep="\n", flush=True)
        output.log("info", "attach.ready", hint="set these where the agent runs; Ctrl-C ends the run")

    flags |= {"bind": bind, "port": port, "advertise": advertise, "remote_ca_path": remote_ca_path}
    result = orca.attach(ready, replay, agent=agent, strict=strict, timeout=timeout, **flags)
    if isinstance(result, Replayed):
        render.log_replayed(result, output)
    else:
        render.log_recorded(result, output)
    output.result(result)
    return result.exit_code
