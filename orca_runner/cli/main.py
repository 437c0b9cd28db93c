"""The entry point: the options that every command shares, and the one place where errors are printed."""

import gc
import io
import os
import signal
import sys
import time
from importlib import import_module
from typing import Any

import typer

from orca_runner.cli.invocation import Invocation
from orca_runner.cli.output import Output
from orca_runner.errors import OrcaError, UsageError
from orca_runner.host import Host
from orca_runner.version import __version__

_SHARED_HELP = """\b
Options of every command:
  --json      Print one JSON document; all else goes to stderr.
  --ci        Ask nothing, and show no progress or colour.
  --verbose   Also print debug lines.
  --no-color  Print no colour."""
_SHARED = ("json", "ci", "verbose", "color")
_OVERVIEW = """Record a coding agent in a sandbox, and replay the run with no network.

\b
Examples:
  orca quickstart
  orca record claude -- -p "fix the failing test"
  orca replay last
"""
_USAGE_EXIT_CODE = 2
# A closing terminal sends several signals at once. Each would cut short the winding up that the last began.
_ECHO_S = 0.2
# Each command and its module, in the order of the help.
_COMMANDS = {
    command: module
    for module, commands in {
        "running": "quickstart record apply doctor",
        "forking": "replay fork compare",
        "attaching": "attach",
        "probing": "bisect shell",
        "reading": "list show graph blame diff prompt events checkpoints verify",
        "viewing": "ui export",
        "sharing": "test import push pull scrub gc",
        "imaging": "image",
        "serving": "mcp",
        "settings": "setup models",
    }.items()
    for command in commands.split()
}
_FUNCTIONS = {"list": "list_runs", "import": "import_runs"}
# A command makes many objects and few cycles, which Python would look for after every 700.
_ALLOCATIONS_PER_COLLECTION = 200_000


def build_app(only: str = "") -> typer.Typer:
    """If `only` is a command, no other is loaded."""
    app = typer.Typer(
        help=_OVERVIEW,
        epilog=f"{_SHARED_HELP}\n  --version   Print the version.",
        add_completion=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["--help", "-h"], "max_content_width": 110},
    )
    for name in [only] if only in _COMMANDS else _COMMANDS:
        module = import_module(f"orca_runner.cli.{_COMMANDS[name]}")
        app.command(name, epilog=_SHARED_HELP)(getattr(module, _FUNCTIONS.get(name, name)))
    return app


def main() -> None:
    gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)
    args = sys.argv[1:]
    ours, agent_args = (
        (args[: args.index("--")], args[args.index("--") + 1 :]) if "--" in args else (args, None)
    )
    host = Host()
    switches = {"ci": host.env.get("CI", "false") not in ("false", "0"), "color": "NO_COLOR" not in host.env}
    spellings = {f"--{no}{name}": (name, not no) for name in _SHARED for no in ("", "no-")}
    switches |= dict(spellings[arg] for arg in ours if arg in spellings)
    output = Output(
        as_json=switches.get("json", False),
        ci=switches["ci"],
        verbose=switches.get("verbose", False),
        colour=switches["color"],
    )
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    _hear_signals()
    try:
        code = _run([arg for arg in ours if arg not in spellings], Invocation(output, agent_args))
        sys.stdout.flush()
    except BrokenPipeError:
        # The reader has what it wanted, as after `| head`. Python would complain again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        code = 128 + signal.SIGPIPE
    # Or Python would search all objects for cycles on its way out.
    gc.freeze()
    sys.exit(code)


def _hear_signals() -> None:
    """A run is wound up in the same way, whoever asks us to stop."""
    heard_at = -_ECHO_S

    def interrupt(*_: object) -> None:
        nonlocal heard_at
        if (now := time.monotonic()) - heard_at >= _ECHO_S:
            heard_at = now
            raise KeyboardInterrupt

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) in (signal.SIG_DFL, signal.default_int_handler):
            signal.signal(number, interrupt)


def _run(args: list[str], invocation: Invocation) -> int:
    output = invocation.output
    if args == ["--version"]:
        output.result({"version": __version__}, lambda _: [__version__])
        return 0
    if args[:1] in ([], ["help"]):
        args = [*args[1:], "--help"]
    if "--share" in args:
        from orca_runner.cli.forking import with_default_card

        args = with_default_card(args)
    group = typer.main.get_group(build_app(args[0]))
    command = group.commands.get(args[0])
    try:
        if command:
            args = without_negations(args, command.params)
            _check(args, command.params, invocation)
            for param in command.params:
                _spare_conversion(param)
        # Typer would load pydantic for this option too.
        unasked: dict[str, Any] = (
            {} if {"--help", "-h"} & set(args) or not command else {"help_option_names": []}
        )
        with group.make_context("orca", list(args), obj=invocation, **unasked) as context:
            return int(group.invoke(context) or 0)
    except typer.Exit as leaving:
        return leaving.exit_code
    except typer.TyperException as error:
        output.error(error.format_message(), f"see `orca {args[0] + ' ' if command else ''}--help`")
        return 1 if command else _USAGE_EXIT_CODE
    except OrcaError as error:
        output.error(error.message, error.hint)
    except BrokenPipeError:
        raise
    except OSError as error:
        output.error(str(error), "check the permissions there and the free disk space, or run `orca doctor`")
    except KeyboardInterrupt:
        output.error("interrupted", None)
        return 128 + signal.SIGINT
    return 1


def without_negations(args: list[str], params: list[Any]) -> list[str]:
    """A switch that is off by default takes `--no-` too, though the help does not list it."""
    plain = {
        param.opts[0] for param in params if getattr(param, "is_flag", False) and not param.secondary_opts
    }
    valued = {name for param in params if not getattr(param, "is_flag", False) for name in param.opts}
    kept: list[str] = []
    for before, arg in zip(["", *args], args, strict=False):
        switch = arg.replace("--no-", "--", 1)
        if switch != arg and switch in plain and not (before.startswith("-") and before in valued):
            kept = [other for other in kept if other != switch]
        else:
            kept.append(arg)
    return kept


def _spare_conversion(param: Any) -> None:
    """Typer loads pydantic, which takes 50 ms, even for text and for options that were not given."""
    convert, is_text = param.process_value, param.type_descriptor.item_type is str

    def process_value(context: typer.Context, value: Any) -> Any:
        if (
            not (is_text or value is None)
            or param.callback
            or (param.required and param.value_is_missing(value))
        ):
            return convert(context, value)
        return list(value) if isinstance(value, tuple) else value

    param.process_value = process_value


def _check(args: list[str], params: list[Any], invocation: Invocation) -> None:
    """Refuse what the parser would drop in silence."""
    if invocation.agent_args is not None and args[0] not in ("record", "shell"):
        raise UsageError(f"`orca {args[0]}` takes nothing after --", f"see `orca {args[0]} --help`")
    names = [arg.partition("=")[0] for arg in args]
    for param in params:
        if not param.multiple and sum(name in param.opts for name in names if name.startswith("-")) > 1:
            raise UsageError(f"{param.opts[0]} is given more than once", "give it once")
