"""The engine's side of the guard in `kapso_referee.guard`: its settings, and what it noted."""

import os
import re
import shlex
from codecs import BOM_UTF8
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from kapso.evaluation.discovery import imports_of
from kapso.journal.evaluator import EvaluatorSpec
from kapso.workspace.layout import EVALUATION_DIR

# The first entry of PYTHONPATH holds kapso_referee. The guard puts the others back.
# Descriptor 9 stays the log even if the command redirects standard error.
_PRELUDE = (
    'KAPSO_GUARD_PATH="$PYTHONPATH"; '
    'PYTHONPATH="${PYTHONPATH%%:*}/kapso_referee/guard/startup:${PYTHONPATH%%:*}"; '
    "export KAPSO_GUARD_PATH PYTHONPATH; exec 9>&2; "
)
_LOADS_WITHOUT_IMPORT = re.compile(rb"(?<![\w.])exec\(|\brunpy\b|\bctypes\b")
_STARTUP_HOOKS = ("sitecustomize", "usercustomize")
_EARLY_EXIT = "the code ended the evaluator early. Return, or raise an ordinary exception"


class Guard:
    def __init__(self, spec: EvaluatorSpec, worktree: Path, *, confined: bool) -> None:
        """Reads the evaluator's files, which are the same in every worktree."""
        named = [worktree / file for file in spec.files if file.endswith(".py")]
        sources = {*named, *(worktree / EVALUATION_DIR).glob("*.py")}
        sources = {path for path in sources if path.is_file()}
        self._needs = sorted({name for path in sources for name in imports_of(path)})
        self._eager = spec.kind == "openevolve" or any(
            _LOADS_WITHOUT_IMPORT.search(path.read_bytes()) for path in sources
        )
        self._confined = confined
        self.command = _PRELUDE + _runnable(spec, worktree)

    def environment(
        self, spec: EvaluatorSpec, worktree: Path, private: Path | None, notes: str, baseline: bool
    ) -> dict[str, str]:
        modes = {
            "baseline": baseline,
            "plain": spec.plain_stdout,
            "eager": self._eager,
            "unconfined": not self._confined,
        }
        return {
            "KAPSO_GUARD": notes,
            "KAPSO_GUARD_ROOT": str(worktree.resolve()),
            "KAPSO_GUARD_PRIVATE": str(private or ""),
            "KAPSO_GUARD_FILES": "\n".join([EVALUATION_DIR, *spec.files]),
            "KAPSO_GUARD_NEEDS": "\n".join(self._needs),
            "KAPSO_GUARD_MODES": "\n".join(mode for mode, is_on in modes.items() if is_on),
            "KAPSO_GUARD_TOLERATED": "\n".join(spec.tolerated),
        }


@dataclass(frozen=True)
class Notes:
    breaches: dict[str, str]
    """Reasons, by the key under which a baseline's breach is tolerated."""
    loaded_candidate: bool

    @classmethod
    def read(cls, text: str, *, exited_cleanly: bool) -> "Notes":
        rows = [line.split("\t") for line in text.splitlines()]
        breaches = {row[1]: row[2] for row in rows if row[0] == "breach" and len(row) == 3}
        began, ended = ({r[-1] for r in rows if r[0] == kind} for kind in ("began", "ended"))
        if exited_cleanly and began - ended:
            breaches["exit"] = _EARLY_EXIT
        return cls(breaches, bool(rows))


def startup_hook(changed: Iterable[str], worktree: Path) -> str | None:
    """Python would run such a file before the evaluator. The guard never does, so it is refused."""
    for path in changed:
        names = (part.partition(".")[0] for part in PurePosixPath(path).parts[-2:])
        if any(name in _STARTUP_HOOKS for name in names) and (worktree / path).exists():
            return f"{path} would run inside the evaluator as Python starts. Remove it"
    return None


def _runnable(spec: EvaluatorSpec, worktree: Path) -> str:
    """Bash cannot read a script with CRLF line ends or a byte order mark, so it gets the text."""
    if spec.kind == "script" and spec.script and spec.script.endswith(".sh"):
        saved = (worktree / spec.script).read_bytes()
        clean = saved.removeprefix(BOM_UTF8).replace(b"\r\n", b"\n")
        if clean != saved:
            return shlex.join(["bash", "-c", os.fsdecode(clean), spec.script])
    return spec.command or ""
