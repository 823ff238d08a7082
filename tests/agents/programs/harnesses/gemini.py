from tests.agents.programs.harnesses._installed import installed
from tests.support.model_server import Answer, Call
from tests.support.programs import Harness


class Gemini(Harness):
    name, model = "gemini", "gemini-3.8-flash"

    def path(self):
        return installed("bin/gemini")

    def edit(self, file, old, new):
        change = {"file_path": str(file), "old_string": old, "new_string": new}
        return [Answer(calls=[Call("replace", {**change, "instruction": "Change the line."})])]

    def shell(self, command):
        return [Answer(calls=[Call("run_shell_command", {"command": command})])]

    def mcp(self, tool, arguments):
        return [Answer(calls=[Call(f"mcp_kapso_{tool}", arguments)])]


HARNESS = Gemini()
