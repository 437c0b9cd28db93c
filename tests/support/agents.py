"""How to start each real agent without a terminal, and how a scripted model calls its tools."""

import json
import re

from tests.support.origin import Call, Step


class Agent:
    name: str
    # Scenarios that it has no tools for.
    lacks = ()
    # What a model reports as used, for the agent to find its context full.
    nearly_full_tokens: int
    # A pattern for the path at which it saves output that is too long.
    saved_output = None

    def asks_aside(self, request, news):
        """Whether a request is for a title or a summary."""
        return not request.json.get("tools")

    def aside(self, request, text):
        return text

    def own_searches(self, text, names):
        """Calls of the tools that it has for searching, beside its shell."""
        return []

    def report(self, text):
        """How a sub-agent ends."""
        return text

    def fill_context(self):
        yield Step(calls=[self.shell("python3 -B -m unittest")], cache_read=self.nearly_full_tokens)

    def home(self):
        """The files of a user who has set the agent up."""
        return {}

    def env(self, origin):
        return {"OPENAI_BASE_URL": f"{origin.url}/v1", "OPENAI_API_KEY": origin.key}


class Claude(Agent):
    name = "claude"
    nearly_full_tokens = 990_000

    def args(self, prompt):
        return ["-p", prompt, "--dangerously-skip-permissions"]

    def env(self, origin):
        return {"ANTHROPIC_BASE_URL": origin.url, "ANTHROPIC_API_KEY": origin.key}

    def shell(self, command):
        return Call("Bash", {"command": command})

    def read(self, path):
        return Call("Read", {"file_path": str(path)})

    look = read

    def edit(self, path, old, new):
        return Call("Edit", {"file_path": str(path), "old_string": old, "new_string": new})

    saved_output = r"/\S+/tool-results/\S+\.txt"

    def asks_aside(self, request, news):
        return "<summary>" in news and "<task-notification>" not in news

    def delegate(self, task):
        fields = {"description": "Look", "prompt": task, "subagent_type": "general-purpose"}
        return (yield Call("Agent", fields | {"run_in_background": False}))

    def start(self, command):
        return Call("Bash", {"command": command, "run_in_background": True})

    def poll(self, started):
        return self.shell("sleep 1; cat " + re.search(r"/\S+\.output", started)[0])

    def finish(self, started, command):
        yield self.shell(f"{command}; sleep 1")
        assert "all-served" in (yield self.poll(started))


class Codex(Agent):
    """With its default model, which calls every tool from a line of JavaScript."""

    name = "codex"
    nearly_full_tokens = 990_000

    def args(self, prompt):
        return ["exec", prompt]

    def tool(self, name, input):
        return Call("exec", f"text(await tools.{name}({json.dumps(input)}))")

    def shell(self, command):
        return self.tool("exec_command", {"cmd": command, "yield_time_ms": 30_000})

    def read(self, path):
        return self.shell(f"cat {path}")

    def edit(self, path, old, new):
        patch = f"*** Begin Patch\n*** Update File: {path}\n@@\n-{old}\n+{new}\n*** End Patch\n"
        return self.tool("apply_patch", patch)

    def look(self, path):
        return Call("exec", f"image(await tools.view_image({json.dumps({'path': str(path)})}))")

    def asks_aside(self, request, news):
        return "compaction" in request.json.get("client_metadata", {}).get("x-codex-turn-metadata", "")

    def delegate(self, task):
        yield Call("collaboration.spawn_agent", {"task_name": "look", "message": task, "fork_turns": "none"})
        return (yield Call("collaboration.wait_agent", {"timeout_ms": 60_000}))

    def start(self, command):
        return self.tool("exec_command", {"cmd": command, "yield_time_ms": 2000})

    def poll(self, started, wait_ms=250):
        number = int(re.search(r"session[ _]id\W+(\d+)", started, re.IGNORECASE)[1])
        return self.tool("write_stdin", {"session_id": number, "chars": "", "yield_time_ms": wait_ms})

    def finish(self, started, command):
        yield self.shell(f"{command}; sleep 1")
        assert "all-served" in (yield self.poll(started))


class CodexClassic(Codex):
    """With a model that calls its tools directly."""

    lacks = ("sub-agent",)

    def args(self, prompt):
        return ["exec", "--model", "gpt-5.5", prompt]

    def tool(self, name, input):
        return Call(name, input)

    def look(self, path):
        return Call("view_image", {"path": str(path)})


class Opencode(Agent):
    name = "opencode"
    nearly_full_tokens = 190_000

    def args(self, prompt):
        return ["run", "--auto", prompt]

    def home(self):
        options = {"baseURL": "{env:WORK_URL}", "apiKey": "{env:WORK_KEY}"}
        model = {
            "limit": {"context": 200_000, "output": 16_000},
            "modalities": {"input": ["text", "image"], "output": ["text"]},
        }
        provider = {"npm": "@ai-sdk/openai-compatible", "options": options, "models": {"coder": model}}
        return {
            ".config/opencode/opencode.json": json.dumps(
                {"model": "work/coder", "provider": {"work": provider}}
            )
        }

    def env(self, origin):
        return {"WORK_URL": f"{origin.url}/v1", "WORK_KEY": origin.key}

    def shell(self, command):
        return Call("bash", {"command": command, "description": "Run"})

    def read(self, path):
        return Call("read", {"filePath": str(path)})

    look = read

    def edit(self, path, old, new):
        return Call("edit", {"filePath": str(path), "oldString": old, "newString": new})

    def delegate(self, task):
        return (yield Call("task", {"description": "Look", "prompt": task, "subagent_type": "general"}))

    def own_searches(self, text, names):
        return [Call("grep", {"pattern": text}), Call("glob", {"pattern": names})]

    saved_output = r"/\S+/tool-output/\w+"

    def start(self, command):
        """It has no tool for this, so a model uses the shell."""
        return self.shell(f'({command}) > /tmp/served.log 2>&1 & echo "PID: $!"')

    def poll(self, started):
        pid = re.search(r"PID: (\d+)", started)[1]
        return self.shell(f"sleep 1; kill -0 {pid} && cat /tmp/served.log")

    def finish(self, started, command):
        assert "all-served" in (yield self.shell(f"{command}; sleep 1; cat /tmp/served.log"))


class Gemini(Agent):
    name = "gemini"
    nearly_full_tokens = 700_000

    def args(self, prompt):
        return ["--yolo", "--skip-trust", "--model", "gemini-2.5-pro", "--prompt", prompt]

    def env(self, origin):
        return {"GOOGLE_GEMINI_BASE_URL": origin.url, "GEMINI_API_KEY": origin.key}

    def shell(self, command):
        return Call("run_shell_command", {"command": command})

    def read(self, path):
        return Call("read_file", {"file_path": str(path)})

    look = read

    def edit(self, path, old, new):
        fields = {"file_path": str(path), "instruction": "Mend it.", "old_string": old, "new_string": new}
        return Call("replace", fields)

    def own_searches(self, text, names):
        return [Call("grep_search", {"pattern": text}), Call("glob", {"pattern": names})]

    saved_output = r"/\S+/tool-outputs/\S+\.txt"

    def home(self):
        """It compacts only at a prompt, so a hook gives it a second one when asked to."""
        hook = {
            "type": "command",
            "command": "if rm /tmp/go-on 2>/dev/null; then echo 'Go on.' >&2; exit 2; fi",
        }
        return {".gemini/settings.json": json.dumps({"hooks": {"AfterAgent": [{"hooks": [hook]}]}})}

    def fill_context(self):
        yield self.shell("touch /tmp/go-on")
        yield Step("That is a lot to read.", cache_read=self.nearly_full_tokens)

    def aside(self, request, text):
        """It asks for JSON to choose a model, and in a long session to look for a loop."""
        if not (schema := request.json["generationConfig"].get("responseJsonSchema")):
            return text
        least = {"string": text, "number": 0, "integer": 1}
        fields = schema["properties"].items()
        return json.dumps({name: each.get("enum", [least[each["type"].lower()]])[0] for name, each in fields})

    def report(self, text):
        return Call("complete_task", {"result": {"response": text}})

    def delegate(self, task):
        return (yield Call("invoke_agent", {"agent_name": "generalist", "prompt": task}))

    def start(self, command):
        return Call("run_shell_command", {"command": command, "is_background": True})

    def poll(self, started):
        pid = int(re.search(r"PID\W+(\d+)", started)[1])
        return Call("read_background_output", {"pid": pid, "delay_ms": 1000})

    def finish(self, started, command):
        yield Call("list_background_processes", {})
        yield self.shell(f"{command}; sleep 1")
        assert "all-served" in (yield self.poll(started))


AGENTS = {
    "claude": Claude(),
    "codex": Codex(),
    "codex-classic": CodexClassic(),
    "opencode": Opencode(),
    "gemini": Gemini(),
}
