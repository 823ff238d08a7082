"""This module runs the git program, for repositories whose filters and credentials matter.

No hook runs, and git does not refresh the index unasked.
"""

import io
import os
import shutil
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from kapso.errors import KapsoError
from kapso.runtime.process import CannotStart, ProcessRunner

_REPOSITORY_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR")
_SETTINGS = ("core.fsmonitor=false", "core.hooksPath=/dev/null", "core.splitIndex=false")


class GitResult(NamedTuple):
    """The exit status and the output of one git command."""

    status: int
    output: bytes
    stderr: str


class Item(NamedTuple):
    """The mode and the object id of one file in a git tree."""

    mode: str
    id: str


@dataclass(frozen=True)
class Git:
    """The git program, run in `folder` with `env` added to the environment."""

    runner: ProcessRunner
    folder: Path
    env: Mapping[str, str] = field(default_factory=dict)

    async def attempt(self, *arguments: str, stdin: bytes = b"") -> GitResult:
        """Run git, and return its result even if it fails. Status 127 means that it is missing."""
        env = {key: value for key, value in os.environ.items() if key not in _REPOSITORY_VARIABLES}
        env |= {"GIT_TERMINAL_PROMPT": "0", "GIT_OPTIONAL_LOCKS": "0", **self.env}
        git = ["git", *(part for setting in _SETTINGS for part in ("-c", setting)), *arguments]
        output = io.BytesIO()
        try:
            ended = await self.runner.run(
                git, cwd=self.folder, env=env, stdin=stdin, copy_stdout=output, limit_output=False
            )
        except CannotStart as error:
            if shutil.which("git", path=env.get("PATH")):
                raise
            return GitResult(127, b"", str(error))
        return GitResult(ended.status, output.getvalue(), ended.stderr.strip())

    async def output(self, *arguments: str, stdin: bytes = b"") -> bytes:
        """Run git and return its output. Raise `KapsoError` if it fails."""
        result = await self.attempt(*arguments, stdin=stdin)
        if result.status:
            raise KapsoError(f"git {arguments[0]} failed in {self.folder}: {result.stderr}")
        return result.output

    async def line(self, *arguments: str, stdin: bytes = b"") -> str:
        """Run git and return its output as text, without the last newline. Raise if it fails."""
        return os.fsdecode(await self.output(*arguments, stdin=stdin)).removesuffix("\n")

    async def find(self, *arguments: str) -> str | None:
        """Run git and return its output as `line` does, or None if it fails."""
        result = await self.attempt(*arguments)
        return None if result.status else os.fsdecode(result.output).removesuffix("\n")

    async def fields(self, command: str, *arguments: str) -> list[str]:
        """Run a git command with `-z`, and return the NUL-separated fields of its output."""
        return os.fsdecode(await self.output(command, "-z", *arguments)).split("\0")[:-1]

    async def files(self, tree: str) -> dict[str, Item]:
        """Return every file in `tree` by its path."""
        rows = (row.split("\t", 1) for row in await self.fields("ls-tree", "-r", tree))
        return {path: Item(about.split()[0], about.split()[2]) for about, path in rows}
