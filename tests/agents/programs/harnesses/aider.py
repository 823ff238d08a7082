from tests.agents.programs.harnesses._installed import installed
from tests.support.model_server import Answer
from tests.support.programs import Harness


def block(name, old, new):
    return f"{name}\n```\n<<<<<<< SEARCH\n{old}=======\n{new}>>>>>>> REPLACE\n```\n"


class Aider(Harness):
    name, model = "aider", "openai:gpt-4.1"
    runs_commands = speaks_mcp = False

    def path(self):
        return installed("bin/aider")

    def edit(self, file, old, new):
        return [Answer(block(file.name, f"{old}\n", f"{new}\n"))]

    def last_message(self, replies, text):
        return [Answer("\n\n".join([text, *(reply.text for reply in replies)]))]


HARNESS = Aider()
