"""This module runs commands under `kapso_referee.trace`, and reads back what they accessed."""

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

from pydantic import TypeAdapter

from kapso.runtime.process import Exit
from kapso.runtime.sandbox import Shell
from kapso.workspace.python import Interpreter

_MAX_BYTES = 1 << 27
_TRACER = (
    "import sys; sys.path.append(sys.argv[1]); "
    "from kapso_referee.trace import main; main(*sys.argv[2:])"
)


class Access(NamedTuple):
    """One access that a command made or attempted."""

    kind: str
    """`read`, `write`, `list` or `look` for a path; `network`; or an unset `variable`."""
    path: str
    real: str
    """The path with its links followed."""
    error: int
    """The `errno`, or 0."""


@dataclass(frozen=True)
class Trace:
    """The accesses of one command and its descendants, each listed once and in order."""

    command: str
    worktree: str
    home: str
    accesses: tuple[Access, ...]
    complete: bool
    """True if nothing escaped the tracer, so what is not listed did not happen."""

    def inside(self, path: str) -> str | None:
        """Return `path` relative to the worktree, or None if it lies outside."""
        is_inside = f"{path}/".startswith(f"{self.worktree}/")
        return os.path.relpath(path, self.worktree) if is_inside else None


@dataclass(frozen=True)
class TracedShell(Shell):
    """A shell that runs commands as usual, and adds a trace of each to `traces`."""

    python: Interpreter
    traces: list[Trace]

    @classmethod
    def of(cls, shell: Shell, python: Interpreter, traces: list[Trace]) -> Self:
        """Return a traced shell with the same worktree and rights as `shell`."""
        return cls(
            shell.sandbox, shell.worktree, shell.read, shell.write, shell.env, python, traces
        )

    async def run(
        self, command: str | Sequence[str], *, write: Sequence[Path] = (), **options: Any
    ) -> Exit:
        """Run `command` under the tracer, with the options of `Shell.run`."""
        record = self.sandbox.runner.scratch_path()
        record.touch()
        tracer = [self.python.executable, "-I", "-S", "-c", _TRACER, self.python.library, record]
        argv = ["/bin/sh", "-c", command] if isinstance(command, str) else command
        ended = await super().run([*map(str, tracer), *argv], write=[*write, record], **options)
        self.traces.append(_read(record, str(command), os.path.realpath(self.worktree)))
        record.unlink()
        return ended


def _read(record: Path, command: str, worktree: str) -> Trace:
    """Parse the tracer's record. One that cannot be parsed gives an empty, incomplete trace."""
    record.chmod(0o600)
    with record.open("rb") as file:
        lines = file.read(_MAX_BYTES).splitlines()
    complete = lines[-1:] == [b"complete"]
    try:  # The last line of an incomplete record may be torn.
        home, *accesses = TypeAdapter(list[Access]).validate_python([*map(json.loads, lines[:-1])])
    except ValueError:  # It is empty, or the command wrote into it.
        return Trace(command, worktree, "", (), complete=False)
    return Trace(command, worktree, home.path, tuple(accesses), complete)
