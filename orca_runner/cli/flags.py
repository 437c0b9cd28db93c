"""The flags that several commands share, in groups. Each has the name of the API's keyword."""

from collections.abc import Callable
from functools import wraps
from inspect import Parameter, signature
from typing import TYPE_CHECKING, Annotated, Any

import typer

from orca_runner.cli.output import Output

if TYPE_CHECKING:
    from orca_runner.runtimes.console import Stdio

Command = Callable[..., int | None]


def option(name: str, metavar: str, help: str, **more: object) -> typer.models.OptionInfo:
    return typer.Option(name, metavar=metavar, help=help, **more)  # type: ignore[call-overload, no-any-return]


def taking(*groups: type) -> Callable[[Command], Command]:
    """Adds the groups' flags to a command, whose `**flags` gets those that have a value."""
    shared = {
        name: Parameter(name, Parameter.KEYWORD_ONLY, default=getattr(group, name), annotation=kind)
        for group in groups
        for name, kind in group.__annotations__.items()
    }

    def extend(command: Command) -> Command:
        @wraps(command)
        def call(**values: Any) -> int | None:
            return command(**{k: v for k, v in values.items() if v is not None or k not in shared})

        *own, _ = signature(command).parameters.values()
        call.__signature__ = signature(command).replace(parameters=[*own, *shared.values()])  # type: ignore[attr-defined]
        return call

    return extend


Runtime = Annotated[
    str | None,
    option("--runtime", "NAME", "docker or bubblewrap, by default the first that works; or kubernetes."),
]
Timeout = Annotated[
    float | None, option("--timeout", "SECONDS", "Stop the agent after this long.", min=0.001)
]
Trust = Annotated[bool, typer.Option("--trust", help="Allow what the project's own files ask for.")]
Strict = Annotated[bool, typer.Option("--strict/--no-strict", help="Fail on any divergence.")]
Protect = Annotated[
    list[str] | None, option("--protect", "GLOB", "Undo edits to these files before the check. Repeatable.")
]
Gateway = Annotated[
    str | None, option("--gateway", "URL", "Default: ORCA_GATEWAY_URL, or that of `orca setup`.")
]
VERIFY = ("--verify", "COMMAND", "A shell command that passes by exiting 0.")
# Flags that other recorders have, and that there is no need for here.
Switch = Annotated[bool, typer.Option(hidden=True)]
Value = Annotated[str | None, typer.Option(hidden=True)]


class Agent:
    sandbox: Annotated[
        bool, typer.Option("--sandbox/--no-sandbox", help="Without one, nothing holds the agent back.")
    ] = True
    fs: Annotated[bool, typer.Option("--fs/--no-fs", help="Snapshot the files at every turn.")] = True
    timeout: Timeout = None


class Sandbox:
    runtime: Runtime = None
    image: Annotated[
        str | None,
        option("--image", "IMAGE", "Take the tools from this image, Dockerfile or devcontainer.json."),
    ] = None
    env: Annotated[
        list[str] | None, option("--env", "NAME[=VALUE]", "Give the agent a variable. Repeatable.")
    ] = None
    mount: Annotated[
        list[str] | None, option("--mount", "SOURCE[:TARGET][:rw]", "Show the agent a host path. Repeatable.")
    ] = None
    expose: Annotated[
        list[str] | None,
        option("--expose", "PATH", "Show a hidden path of the project as it is. Repeatable."),
    ] = None
    setup_allow: Annotated[
        list[str] | None, option("--setup-allow", "HOSTS", "Let the setup command reach these. Repeatable.")
    ] = None


class Models:
    upstream_anthropic: Annotated[
        str | None, option("--upstream-anthropic", "URL", "Send Anthropic calls here.")
    ] = None
    upstream_openai: Annotated[str | None, option("--upstream-openai", "URL", "Send OpenAI calls here.")] = (
        None
    )
    upstream_gemini: Annotated[str | None, option("--upstream-gemini", "URL", "Send Gemini calls here.")] = (
        None
    )
    trust: Trust = False
    tls_intercept: Annotated[
        bool | None,
        typer.Option(
            "--tls-intercept/--no-tls-intercept", help="Open every known model host, or decrypt nothing."
        ),
    ] = None
    tls_hosts: Annotated[
        str | None,
        option("--tls-hosts", "A,B|+A,+B", "Replace, or add to, the hosts whose model calls are recorded."),
    ] = None
    retrieval_store: Annotated[
        str | None, option("--retrieval-store", "MODE", "full, the default, or digest: keep no embeddings.")
    ] = None


class Hosts:
    allow: Annotated[
        list[str] | None,
        option(
            "--allow",
            "HOST[:PORT]",
            "Open a host, *.DOMAIN, pypi, npm, github, apt, crates, go or hosted-tools. Repeatable.",
        ),
    ] = None
    tunnel: Annotated[
        list[str] | None,
        option("--tunnel", "HOST[:PORT]", "Allow a host, undecrypted: it will not replay. Repeatable."),
    ] = None
    egress: Annotated[
        str | None, option("--egress", "MODE", "allowlist, the default, or open: any public host.")
    ] = None


class Fork:
    checkpoint: Annotated[
        int | None,
        option(
            "--from",
            "SEQ",
            "The event to fork at. Default: before the first reply to the last prompt.",
            min=0,
        ),
    ] = None
    prompt: Annotated[str | None, option("--prompt", "TEXT", "An instruction to add at the fork.")] = None
    loose: Annotated[
        bool, typer.Option("--loose/--no-loose", help="Go live at a request that was not recorded.")
    ] = False
    max_cost: Annotated[
        float | None, option("--max-cost", "DOLLARS", "Stop a fork once it has cost this.", min=0)
    ] = None


def comma_list(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


def agent_stdio(output: Output, *, interactive: bool = True) -> Stdio:
    from orca_runner.runtimes.console import Stdio

    return Stdio(0 if interactive else None, 2 if output.as_json else 1, 2)
