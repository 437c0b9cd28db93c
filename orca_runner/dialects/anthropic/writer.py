"""A reply in Anthropic's words."""

from typing import Any

from orca_runner.dialects.conversation import Reasoning, Text, ToolCall, Usage
from orca_runner.dialects.wire import Wire
from orca_runner.dialects.writer import MARK, Ending, ReplyWriter, Said, event


class MessagesWriter(ReplyWriter):
    needs_objects = True

    def __init__(self, reply_id: str, safeguards: list[Wire]) -> None:
        super().__init__(reply_id)
        self._safeguards = safeguards

    def status(self, status: int) -> int:
        return 529 if status == 503 else status

    def overflow(self, error: Wire) -> Wire:
        error["error"]["message"] = f"prompt is too long: {error['error']['message']}"
        return error

    def begin(self, usage: Usage) -> bytes:
        return event({"type": "message_start", "message": self._message([], None, usage)})

    def open(self, block: Said) -> bytes:
        return self._event("start", content_block=_block(block, signature=""))

    def grow(self, block: Said, text: str) -> bytes:
        match block:
            case Text():
                return self._event("delta", delta={"type": "text_delta", "text": text})
            case Reasoning():
                return self._event("delta", delta={"type": "thinking_delta", "thinking": text})
        return self._event("delta", delta={"type": "input_json_delta", "partial_json": text})

    def close(self, block: Said) -> bytes:
        signed = b""
        if isinstance(block, Reasoning):
            signed = self._event("delta", delta={"type": "signature_delta", "signature": MARK})
        return signed + self._event("stop")

    def finish(self, ending: Ending) -> bytes:
        delta = {"stop_reason": ending.reason, "stop_sequence": None, **self._no_verdicts()}
        last = event({"type": "message_delta", "delta": delta, "usage": _usage(ending.usage)})
        return last + event({"type": "message_stop"})

    def fail(self, error: Wire) -> bytes:
        return event(error)

    def whole(self, ending: Ending) -> Wire:
        content = [_block(block, MARK) for block in self.blocks]
        return self._message(content, ending.reason, ending.usage) | self._no_verdicts()

    def _no_verdicts(self) -> Wire:
        """Says that nobody judged the calls, so that Claude Code's auto mode asks its own classifier.

        With no result at all it would first wait for the user to dismiss a notice.
        """
        none = {"type": "unavailable", "reason": "error"}
        calls = {block.id: none for block in self.blocks if isinstance(block, ToolCall)}
        status = {"type": "available", "tool_uses": calls}
        results = [{"type": check.get("type"), "status": status} for check in self._safeguards]
        return {"safeguard_results": results} if results else {}

    def _event(self, kind: str, **fields: Any) -> bytes:
        return event({"type": f"content_block_{kind}", "index": len(self.blocks), **fields})

    def _message(self, content: list[Wire], stop_reason: str | None, usage: Usage) -> Wire:
        return {
            "id": f"msg_{self.id}",
            "type": "message",
            "role": "assistant",
            "model": self.model,
            "content": content,
            "stop_reason": stop_reason,
            "stop_sequence": None,
            "usage": _usage(usage),
        }


def _block(block: Said, signature: str) -> Wire:
    match block:
        case Text():
            return {"type": "text", "text": block.text}
        case Reasoning():
            return {"type": "thinking", "thinking": block.text, "signature": signature}
    return {"type": "tool_use", "id": block.id, "name": block.name, "input": block.input}


def _usage(usage: Usage) -> Wire:
    # Clients add these up, so the first two must be numbers even when they are unknown.
    return {
        "input_tokens": usage.input or 0,
        "output_tokens": usage.output or 0,
        "cache_read_input_tokens": usage.cache_read,
        "cache_creation_input_tokens": usage.cache_write,
    }
