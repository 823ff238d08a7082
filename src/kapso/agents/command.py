"""The command agent runs any shell command as an agent."""

import re

from kapso.agents.base import AgentSetup, Report, Task
from kapso.brief.agent_report import without_closing_lines
from kapso.errors import AgentCrashed, AgentUnavailable, InputError
from kapso.runtime.policy import named_paths
from kapso.runtime.process import CannotStart
from kapso.text import one_line, printable

_SHELL_COULD_NOT_START = (126, 127)
_NO_SCRIPT = re.compile(r"\S+: (?:\d+: cannot open|can't open file)")
_TAIL = 1000


class CommandAgent:
    """An agent whose command gets the brief on stdin and edits its working directory.

    The last line that it prints is the summary.
    """

    def __init__(self, setup: AgentSetup) -> None:
        if not setup.command or not setup.command.strip():
            raise InputError("The command agent needs a command. Give one with --agent-command.")
        self._command = setup.command
        self._readable = named_paths(setup.command)

    async def run(self, task: Task) -> Report:
        task.announce("running the agent's command")
        env = {"KAPSO_EXPERIMENT": str(task.id)}
        try:
            async with task.serve_tools() as endpoint:
                if endpoint:
                    env |= {"KAPSO_MCP_URL": endpoint.url, "KAPSO_MCP_TOKEN": endpoint.token}
                ended = await task.shell.run(
                    self._command,
                    stdin=task.brief.render() + "\n",
                    env=env,
                    read=self._readable,
                    keys=True,
                    on_line=task.transcribe,
                )
        except CannotStart as error:
            raise _unavailable(str(error)) from None
        tail = task.brief.redact(printable(f"{ended.stdout}\n{ended.stderr}")).strip()[-_TAIL:]
        no_script = ended.status == 2 and _NO_SCRIPT.match(ended.stderr)
        if ended.status in _SHELL_COULD_NOT_START or no_script:
            raise _unavailable(tail)
        if ended.status or ended.overrun:
            cause = ended.overrun or f"exit status {ended.status}"
            raise AgentCrashed(f"The agent's command failed ({cause}). {tail}".strip())
        text = task.brief.redact(ended.stdout).strip()
        last_line = without_closing_lines(text).strip().rpartition("\n")[2]
        return Report(one_line(last_line, 200) or "Ran the agent's command", text=text)


def _unavailable(cause: str) -> AgentUnavailable:
    return AgentUnavailable(
        f"The agent's command cannot start: {cause}\n"
        "Check --agent-command. It runs in a copy of the repository, so use absolute paths."
    )
