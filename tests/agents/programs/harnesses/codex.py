from importlib.util import find_spec
from pathlib import Path

from tests.support.model_server import Answer, Call
from tests.support.programs import Harness


class Codex(Harness):
    name, model, slow = "codex", "gpt-5.5", False

    def path(self):
        return Path(find_spec("codex_cli_bin").origin).parent / "bin/codex"

    def edit(self, file, old, new):
        patch = (
            f"*** Begin Patch\n*** Update File: {file.name}\n@@\n-{old}\n+{new}\n*** End Patch\n"
        )
        return [Answer(calls=[Call("apply_patch", patch, freeform=True)])]

    def shell(self, command):
        return [Answer(calls=[Call("exec_command", {"cmd": command})])]

    def mcp(self, tool, arguments):
        return [Answer(calls=[Call(tool, arguments, namespace="mcp__kapso")])]


HARNESS = Codex()
