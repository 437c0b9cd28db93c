"""An agent's command line, as far as it is its own."""

from collections.abc import Sequence


def own_arguments(args: Sequence[str]) -> Sequence[str]:
    return args[: args.index("--")] if "--" in args else args


def option_value(args: Sequence[str], name: str) -> str | None:
    own = own_arguments(args)
    for arg, following in zip(own, [*own[1:], ""], strict=False):
        if arg.partition("=")[0] == name:
            return arg.partition("=")[2] if "=" in arg else following
    return None
