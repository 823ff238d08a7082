"""This adapter runs OpenHands through its SDK, which needs a Python environment of its own."""

import json
import os
from pathlib import Path

from kapso.agents.programs.litellm_agent import LiteLLMAgent
from kapso.agents.programs.run import SERVER, Invocation, Run, json_event
from kapso.config import AgentSettings

_HOME = "~/.local/share/kapso/openhands"
_SCRIPT = Path(__file__).with_name("openhands_script.py")
_ENV = {"OPENHANDS_SUPPRESS_BANNER": "1", "FASTMCP_CHECK_FOR_UPDATES": "off", "LOG_LEVEL": "ERROR"}


class OpenHandsAgent(LiteLLMAgent):
    """OpenHands, driven by `openhands_script.py`."""

    name, title, executable = "openhands", "OpenHands", f"{_HOME}/bin/python"
    install = (
        f"uv venv --python 3.12 {_HOME} && "
        f"uv pip install --python {_HOME} 'openhands-sdk~=1.58' 'openhands-tools~=1.58'"
    )

    @classmethod
    def locate(cls, settings: AgentSettings) -> Path | None:
        """Return the Python of OpenHands' environment, if OpenHands is installed in it."""
        python = super().locate(settings)
        tools = "lib/python*/site-packages/openhands/tools"
        return python if python and any(python.parent.parent.glob(tools)) else None

    def command(self, run: Run) -> Invocation:
        own_server = self.provider == "openai" and os.getenv("OPENAI_BASE_URL")
        job = {
            "prompt": run.prompt,
            "llm": {"model": self.litellm_name, "api_mode": "chat" if own_server else "auto"},
            "folder": str(run.folder),
            "session": run.session,
            "works": run.task_id is not None,
            "servers": {SERVER: vars(run.tools)} if run.tools else {},
        }
        # Isolated, or the project's modules and the script's neighbours would shadow the SDK's.
        arguments = ["-I", str(_SCRIPT)]
        return Invocation(arguments, json.dumps(job), self.litellm_env | _ENV, [_SCRIPT])

    def read(self, line: str, run: Run) -> None:
        match json_event(line):
            case {"type": "usage", "session": session, "call": call}:
                run.session = session
                run.spend(self.usage_of_call(**call))
            case {"type": "action", "tool": tool, "arguments": given}:
                run.announce_step(tool, f"{given.get('command', '')} {given.get('path', '')}")
            case {"type": "failed", "message": message, "status": status}:
                run.failure = self.failure(message, status)
            case {"type": "finished", "text": text}:
                run.text, run.finished = text, True
