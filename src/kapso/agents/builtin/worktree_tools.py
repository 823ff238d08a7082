"""This module holds the builtin agent's own tools. The model reads their docstrings."""

import os
from pathlib import Path

from kapso.agents.base import Task
from kapso.agents.builtin.edits import PendingChanges, check_complete, relative_path, replace_once
from kapso.agents.builtin.reply import UnusableReply
from kapso.brief.safe_folder import SafeFolder
from kapso.text import printable
from kapso.workspace.layout import DATA_DIR, PRIVATE_DIR

_READ_BYTES = 2_000_000


class WorktreeTools:
    """The tools that read, edit and run code in one task's worktree.

    A tool refuses by raising `UnusableReply`, whose message goes back to the model.
    """

    def __init__(self, task: Task, output_limit: int) -> None:
        self._task = task
        self._folder = task.brief.folder
        self._output_limit = output_limit

    async def read(self, path: str, start: int = 1, lines: int = 400) -> str:
        """Read lines of a text file, from line `start`. Only its first 2 MB are in reach."""
        folder, name = self._locate(path)
        text = folder.text(name, _READ_BYTES)
        if text is None:
            raise UnusableReply(f"{path} is not a text file in the repository.")
        every = self._task.brief.redact(text).removesuffix("\n").split("\n")
        first = max(start, 1)
        wanted = "\n".join(every[first - 1 : first - 1 + max(lines, 1)])
        if len(wanted) > (room := self._output_limit - 100):
            wanted = wanted[:room].rpartition("\n")[0] or wanted[:room]
        if first > len(every):
            return f"The file has only {len(every)} lines."
        last = first + wanted.count("\n")
        return f"[lines {first}-{last} of {len(every)}]\n{wanted}"

    async def edit(self, path: str, old: str, new: str) -> str:
        """Replace the one place in a file that has the text `old`."""
        changes, path = PendingChanges(self._folder), self._editable(path)
        old, new = (text.replace("\r\n", "\n") for text in (old, new))
        return self._save(changes, path, replace_once(path, changes.read(path), old, new))

    async def write(self, path: str, content: str) -> str:
        """Create a file, or replace all of it."""
        changes, path = PendingChanges(self._folder), self._editable(path)
        old = changes.read(path)
        if self._task.brief.redact(old) != old:
            raise UnusableReply(f"A part of {path} is hidden from you and would be lost. Use edit.")
        check_complete(path, old, content)
        return self._save(changes, path, content)

    async def run(self, command: str, seconds: int = 120) -> str:
        """Run a shell command in the repository's root, for at most `seconds`."""
        if "\0" in command or len(command.encode(errors="replace")) > 100_000:
            raise UnusableReply("That is too long for a command, or not text. Write a script.")
        ended = await self._task.shell.run(command, seconds=max(seconds, 1))
        outcome = "Timed out" if ended.timed_out else ended.overrun or f"Exit status {ended.status}"
        return printable(f"{outcome}\n{ended.stdout}{ended.stderr}")

    def _locate(self, path: str) -> tuple[SafeFolder, str]:
        """Return the folder that holds `path`, and the path within it.

        Data is read where the user keeps it, since the worktree's link to it can be swapped.
        """
        folder, name = self._folder, relative_path(path, self._folder)
        data = self._task.brief.data
        if data is not None and name.startswith(f"{DATA_DIR}/"):
            folder, name = data, name.removeprefix(f"{DATA_DIR}/")
        if not name.isprintable():
            raise UnusableReply("That is not a usable file name.")
        real = Path(os.path.realpath(folder.root / name))
        if not real.is_relative_to(folder.root) or real.is_relative_to(folder.root / PRIVATE_DIR):
            raise UnusableReply(f"{path} is outside the repository's files.")
        return folder, str(real.relative_to(folder.root))

    def _editable(self, path: str) -> str:
        """Return the relative path, or raise `UnusableReply` if the rules protect the file."""
        path = relative_path(path, self._folder)
        if refusal := self._task.rules.refusal(path):
            raise UnusableReply(f"{refusal}.")
        return path

    def _save(self, changes: PendingChanges, path: str, text: str) -> str:
        if breach := self._task.rules.breach(path, changes.read(path), text):
            raise UnusableReply(f"{breach}.")
        changes.write(path, text)
        return f"Saved {path}." if changes.save() else f"{path} already has that text."
