"""The git program, for repositories whose settings count. No hook runs, and no index is touched."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from kapso.errors import KapsoError
from kapso.runtime.process import ProcessRunner

_REPOSITORY_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR")
_SETTINGS = ("core.fsmonitor=false", "core.hooksPath=/dev/null", "core.splitIndex=false")
# The runner passes text, and keeps only the ends of long output.
_THROUGH_FILES = 'exec "$@" < "$0.in" > "$0.out"'


class GitResult(NamedTuple):
    status: int
    output: bytes
    stderr: str


class Item(NamedTuple):
    """A line of a tree."""

    mode: str
    id: str


@dataclass(frozen=True)
class Git:
    runner: ProcessRunner
    folder: Path
    env: Mapping[str, str] = field(default_factory=dict)

    async def attempt(self, *arguments: str, stdin: bytes = b"") -> GitResult:
        env = {key: value for key, value in os.environ.items() if key not in _REPOSITORY_VARIABLES}
        env |= {"GIT_TERMINAL_PROMPT": "0", "GIT_OPTIONAL_LOCKS": "0", **self.env}
        stem = self.runner.scratch_path()
        source, sink = stem.with_suffix(".in"), stem.with_suffix(".out")
        source.write_bytes(stdin)
        git = ["git", *(part for setting in _SETTINGS for part in ("-c", setting)), *arguments]
        done = await self.runner.run(
            ["sh", "-c", _THROUGH_FILES, stem, *git], cwd=self.folder, env=env
        )
        answer = GitResult(done.status, sink.read_bytes(), done.stderr.strip())
        source.unlink()
        sink.unlink()
        return answer

    async def output(self, *arguments: str, stdin: bytes = b"") -> bytes:
        answer = await self.attempt(*arguments, stdin=stdin)
        if answer.status:
            raise KapsoError(f"git {arguments[0]} failed in {self.folder}: {answer.stderr}")
        return answer.output

    async def line(self, *arguments: str, stdin: bytes = b"") -> str:
        return os.fsdecode(await self.output(*arguments, stdin=stdin)).removesuffix("\n")

    async def find(self, *arguments: str) -> str | None:
        """The line that git answers with; None if it fails."""
        answer = await self.attempt(*arguments)
        return None if answer.status else os.fsdecode(answer.output).removesuffix("\n")

    async def fields(self, command: str, *arguments: str) -> list[str]:
        return os.fsdecode(await self.output(command, "-z", *arguments)).split("\0")[:-1]

    async def files(self, tree: str) -> dict[str, Item]:
        rows = (row.split("\t", 1) for row in await self.fields("ls-tree", "-r", tree))
        return {path: Item(about.split()[0], about.split()[2]) for about, path in rows}
