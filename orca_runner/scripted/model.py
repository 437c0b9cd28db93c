"""A scripted model that speaks Anthropic Messages on loopback, and takes any key."""

from collections.abc import Mapping, Sequence

from orca_runner.scripted import messages
from orca_runner.scripted.script import Step
from orca_runner.scripted.server import Request, Response, Server, encode


class Refusal(Exception):
    """A request gets an error status in place of a reply."""

    def __init__(self, message: str, status: int = 400) -> None:
        super().__init__(message)
        self.status = status


def script_for[Step](scripts: Sequence[Step] | Mapping[str, Sequence[Step]], model: str) -> Sequence[Step]:
    """One script serves every model name. A mapping serves only the names in it."""
    if not isinstance(scripts, Mapping):
        return scripts
    if model not in scripts:
        raise Refusal(f"model: {model} is not one of {', '.join(scripts)}", 404)
    return scripts[model]


def step_at[Step](script: Sequence[Step], position: int) -> Step:
    if position >= len(script):
        raise Refusal(f"the script has {len(script)} steps, and this conversation is past them")
    return script[position]


class ScriptedModel(Server):
    """`with ScriptedModel(script) as model:` serves at `model.url`. `script` may map model names to scripts.

    The conversation in a request picks the step, so retries and parallel agents each get the right one.
    """

    def __init__(self, script: Sequence[Step] | Mapping[str, Sequence[Step]]) -> None:
        super().__init__()
        self._script = script

    def respond(self, request: Request) -> Response:
        try:
            position = _position(request)
            step = step_at(script_for(self._script, request.json["model"]), position)
        except Refusal as refusal:
            return Response(encode(messages.error(refusal.status, str(refusal))), refusal.status)
        message = messages.reply(step, request)
        return Response(messages.stream(message) if request.json.get("stream") else encode(message))


def _position(request: Request) -> int:
    if (request.method, request.route) != ("POST", messages.ROUTE):
        raise Refusal(f"the scripted model answers only POST {messages.ROUTE}", 404)
    try:
        if isinstance(request.json["model"], str):
            return messages.position(request.json)
    except ValueError, LookupError, TypeError:
        pass
    raise Refusal("the body must be a JSON object with `model` and `messages`")
