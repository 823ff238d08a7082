from tests.agents.programs.harnesses._installed import installed
from tests.support.model_server import Answer, Call
from tests.support.programs import Harness


class OpenHands(Harness):
    name, model = "openhands", "anthropic:claude-sonnet-4-5"

    def path(self):
        return installed("openhands/bin/python")

    def edit(self, file, old, new):
        change = {"command": "str_replace", "path": str(file), "old_str": old, "new_str": new}
        return [Answer(calls=[Call("file_editor", change)])]

    def shell(self, command):
        return [Answer(calls=[Call("terminal", {"command": command})])]

    def mcp(self, tool, arguments):
        return [Answer(calls=[Call(tool, arguments)])]


HARNESS = OpenHands()
