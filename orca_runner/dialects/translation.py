"""A fork's requests, from the agent's dialect to the target's, each with the way back for its reply."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import count

import msgspec

from orca_runner.dialects.abilities import same_model
from orca_runner.dialects.bridge import Bridge, Conversation
from orca_runner.dialects.conversation import Reply, Request, ToolCall
from orca_runner.dialects.dialect import Dialect
from orca_runner.dialects.history import Arranger
from orca_runner.dialects.instruction import Instruction
from orca_runner.dialects.losses import Loss, Losses, Untranslatable
from orca_runner.dialects.memory import Kept, Memory
from orca_runner.dialects.options import Options, fit_options
from orca_runner.dialects.registry import by_id
from orca_runner.dialects.relay import ReplyTranslator, Rewording
from orca_runner.dialects.sequencer import Sequencer
from orca_runner.dialects.target import Target
from orca_runner.dialects.toolbox import Toolbox, digest, free_id
from orca_runner.dialects.turns import calls_in, mark_of, question_of, turns_of
from orca_runner.dialects.wire import Wire, as_dict, parse_json
from orca_runner.dialects.writer import MARK
from orca_runner.nesting import MAX_LEVELS

__all__ = ["Loss", "Outbound", "ReplyTranslator", "Target", "Translator", "Untranslatable"]


@dataclass(frozen=True)
class Outbound:
    # Below the API's root, with its query.
    path: str
    # All that the target needs besides its key.
    headers: Mapping[str, str]
    body: bytes = field(repr=False)
    losses: tuple[Loss, ...]
    # Takes the reply's status and content type. It may be called again for each attempt.
    reply: Callable[[int, str], ReplyTranslator] = field(repr=False)
    # Whether it carries this fork's own instruction.
    instructed: bool = False


class Translator:
    """One for each fork. Wherever it takes a dialect, that is the agent's, or its id. Not thread-safe."""

    def __init__(self, target: Target, *, prompt: str | None = None) -> None:
        self._target = target
        self._dialect = by_id(target.dialect)
        self._instruction = Instruction(prompt) if prompt else None
        self._inherited: list[Instruction] = []
        self._memory = Memory()
        self._bridges: dict[str, Bridge] = {}
        self._replies = count()

    def remember(
        self, dialect: Dialect | str, path: str, request: bytes, reply: bytes, streamed: bool, maker: str
    ) -> None:
        """An exchange of the prefix, in order, and the model that really made the reply."""
        agent = _dialect(dialect)
        bridge = self._bridge(agent)
        bridge.remember(request, reply)
        decoded = agent.decode_reply(reply, streamed)
        # A reply that an earlier fork translated holds nothing that its maker could read.
        self._note(bridge, decoded, own=same_model(maker, self._target.model) and MARK not in decoded.id)
        self._memory.call_ids.update(call.id for call in calls_in(decoded.blocks))
        if self._instruction and not self._instruction.prefix_had_tools:
            asked = agent.decode_request(as_dict(parse_json(request)))
            self._instruction.prefix_had_tools = bridge.offers_tools(asked)

    def inherit(self, dialect: Dialect | str, path: str, request: bytes, text: str) -> None:
        """An earlier fork added the instruction `text` to this request of the prefix, so it stays there."""
        agent = _dialect(dialect)
        wire = as_dict(parse_json(agent.with_path(path, request)))
        self._bridge(agent).complete(wire, Losses())
        self._inherited.append(Instruction(text))
        for instruction in self._inherited:
            self._instruct(agent, wire, instruction)

    def request(self, dialect: Dialect | str, path: str, headers: Mapping[str, str], body: bytes) -> Outbound:
        """Raises `Untranslatable` where nothing sensible can be sent."""
        agent, losses = _dialect(dialect), Losses()
        wire = parse_json(agent.with_path(path, body))
        if not isinstance(wire, dict):
            what = f"the request is no JSON object of at most {MAX_LEVELS} levels"
            raise Untranslatable(what, "check what the agent sends to its model")
        try:
            self._bridge(agent).complete(wire, losses)
            for instruction in self._inherited:
                self._instruct(agent, wire, instruction)
            instructed = self._instruction is not None and self._instruct(agent, wire, self._instruction)
            request = agent.decode_request(wire)
            if agent is self._dialect and self._bridge(agent).can_pass(request, self._target):
                outbound = self._within(wire, request, path, headers, body, losses)
            else:
                outbound = self._across(agent, request, body, losses)
            return replace(outbound, instructed=instructed)
        except RecursionError:
            raise Untranslatable("the request is nested too deeply") from None

    def _instruct(self, agent: Dialect, wire: Wire, instruction: Instruction) -> bool:
        """Put it into `wire`, if that is the conversation which it belongs to."""
        request, bridge = agent.decode_request(wire), self._bridge(agent)
        history = wire.get(agent.history_field)
        if not isinstance(history, list):
            return False
        if (index := instruction.index_in(request.messages, bridge.offers_tools(request))) is not None:
            history.insert(index, bridge.user_entry(instruction.text))
        return index is not None

    def _within(
        self, wire: Wire, request: Request, path: str, headers: Mapping[str, str], body: bytes, losses: Losses
    ) -> Outbound:
        target, bridge = self._target, self._bridge(self._dialect)
        # Reasoning from before the run is taken to be that of the model which the agent asks for.
        own = partial(self._memory.is_own, otherwise=same_model(request.model, target.model))
        bridge.drop_foreign_reasoning(wire, own, losses)
        bridge.retarget(wire, request, target, losses)
        sent = bridge.headers(target, {name.lower(): value for name, value in headers.items()}, losses)

        def remember(reply: Reply, given: bytes) -> None:
            bridge.remember(body, given)
            self._note(bridge, reply, own=True)

        return Outbound(
            bridge.path(target, request.stream, path),
            sent,
            msgspec.json.encode(wire),
            losses.all(),
            lambda status, content_type: ReplyTranslator(self._dialect, status, content_type, remember),
        )

    def _across(self, agent: Dialect, request: Request, body: bytes, losses: Losses) -> Outbound:
        target, memory = self._target, self._memory
        near, far = self._bridge(agent), self._bridge(self._dialect)
        can, asked = far.abilities(target), near.read(request, losses)
        tools = Toolbox(asked.tools, far.tool_name, can, losses)
        messages = Arranger(tools, far.call_id, can, memory, losses).arrange(asked.messages)
        options = fit_options(_with_tools(asked.options, tools, losses), can, losses)
        wire = far.write(Conversation(messages, tools.offered, options), target, request.stream, losses)
        turns = turns_of(asked.messages)
        memory.call_ids.update(call.id for turn in turns for call in calls_in(turn.blocks))
        mark = partial(mark_of, question_of(asked.messages), len(turns))

        def new_id(call: ToolCall) -> str:
            # A call that came without an id goes by its name.
            return free_id("" if call.id == call.name else call.id, near.call_id, memory.call_ids)

        def reply(status: int, content_type: str) -> ReplyTranslator:
            unique = digest(f"{target.model} {next(self._replies)} {len(memory.call_ids)} {len(body)}")
            writer = near.writer(request, MARK + unique)
            writer.model = target.model

            def remember(made: Reply, given: bytes) -> None:
                near.remember(body, given)
                memory.keep(Kept(made.blocks, tuple(writer.blocks), mark(writer.blocks)))

            sequencer = partial(Sequencer, writer, tools, new_id, asked.options.shows_reasoning)
            return Rewording(self._dialect, agent, status, request.stream, writer, sequencer, remember)

        path, headers = far.path(target, request.stream, None), far.headers(target, {}, losses)
        return Outbound(path, headers, msgspec.json.encode(wire), losses.all(), reply)

    def _note(self, bridge: Bridge, reply: Reply, *, own: bool) -> None:
        self._memory.note_seals((seal for block in reply.blocks for seal in bridge.seals(block)), own)

    def _bridge(self, dialect: Dialect) -> Bridge:
        if dialect.id not in self._bridges:
            self._bridges[dialect.id] = dialect.bridge()
        return self._bridges[dialect.id]


def _dialect(dialect: Dialect | str) -> Dialect:
    return by_id(dialect) if isinstance(dialect, str) else dialect


def _with_tools(options: Options, tools: Toolbox, losses: Losses) -> Options:
    if not tools.offered:
        return replace(options, tool_choice=None, tool_name=None, parallel_calls=None)
    if options.tool_name is None:
        return options
    name = tools.name(options.tool_name)
    if any(tool.name == name for tool in tools.offered):
        return replace(options, tool_name=name)
    losses.note("tool-choice", f"{options.tool_name} is not among the tools")
    return replace(options, tool_choice="auto", tool_name=None)
