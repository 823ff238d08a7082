"""Any program as an agent: it gets the brief on stdin and edits its working directory."""

import os
import shlex
from contextlib import suppress
from pathlib import Path

from kapso.agents.base import AgentSetup, Report, Task
from kapso.errors import AgentCrashed, AgentUnavailable, InputError
from kapso.memory.text import one_line, printable
from kapso.runtime.process import CannotStart

_SHELL_COULD_NOT_START = (126, 127)
_TAIL = 1000


class CommandAgent:
    def __init__(self, setup: AgentSetup) -> None:
        if not setup.command or not setup.command.strip():
            raise InputError("The command agent needs a command. Give one with --agent-command.")
        self._command = setup.command
        self._readable = _named_paths(setup.command)

    async def run(self, task: Task) -> Report:
        task.announce("running the agent's command")
        try:
            ended = await task.shell.run(
                self._command,
                stdin=task.brief.render() + "\n",
                env={"KAPSO_EXPERIMENT": str(task.id)},
                read=self._readable,
                keys=True,
            )
        except CannotStart as error:
            raise _unavailable(str(error)) from None
        tail = task.brief.redact(printable(f"{ended.stdout}\n{ended.stderr}")).strip()[-_TAIL:]
        if ended.status in _SHELL_COULD_NOT_START:
            raise _unavailable(tail)
        if ended.status or ended.overrun:
            cause = ended.overrun or f"exit status {ended.status}"
            raise AgentCrashed(f"The agent's command failed ({cause}). {tail}".strip())
        last_line = task.brief.redact(ended.stdout).strip().rpartition("\n")[2]
        return Report(one_line(last_line, 200) or "Ran the agent's command")


def _unavailable(cause: str) -> AgentUnavailable:
    return AgentUnavailable(
        f"The agent's command cannot start: {cause}\n"
        "Check --agent-command. It runs in a copy of the repository, so use absolute paths."
    )


def _named_paths(command: str) -> list[Path]:
    """What the command names by absolute path, with the folder of each file for its imports."""
    words = shlex.shlex(command, posix=True, punctuation_chars=True)
    words.whitespace_split, words.commenters = True, ""
    named = []
    # A here-document can hold quotes that a shell accepts and shlex does not.
    with suppress(ValueError):
        for word in words:
            named.append(os.path.expanduser(word if word[:1] in "/~" else word.partition("=")[2]))
    paths = [Path(name) for name in named if os.path.isabs(name) and os.path.exists(name)]
    folders = [path.parent for path in paths if path.is_file()]
    # A script that lies in the home folder does not open all of it.
    too_wide = {Path.home(), *Path.home().parents, Path("/tmp"), Path("/etc"), Path("/proc")}
    return [path for path in dict.fromkeys([*paths, *folders]) if path.resolve() not in too_wide]
