from importlib.util import find_spec
from pathlib import Path

from tests.support.model_server import Answer, Call
from tests.support.programs import Harness


class ClaudeCode(Harness):
    name, model, slow = "claude_code", "claude-sonnet-4-5", False

    def path(self):
        return Path(find_spec("claude_agent_sdk").origin).parent / "_bundled/claude"

    def edit(self, file, old, new):
        change = {"file_path": str(file), "old_string": old, "new_string": new}
        return [
            Answer(calls=[Call("Read", {"file_path": str(file)})]),
            Answer(calls=[Call("Edit", change)]),
        ]

    def shell(self, command):
        return [Answer(calls=[Call("Bash", {"command": command})])]

    def mcp(self, tool, arguments):
        return [Answer(calls=[Call(f"mcp__kapso__{tool}", arguments)])]


HARNESS = ClaudeCode()
