"""The engine's side of the guard in `kapso_referee.guard`: its settings, and what it noted."""

import os
import re
import shlex
from codecs import BOM_UTF8
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from kapso.evaluation.discovery import imports_of
from kapso.evaluation.job import Job
from kapso.journal.evaluator import EvaluatorSpec
from kapso.workspace.layout import DATA_DIR, EVALUATION_DIR

# The first entry of PYTHONPATH holds kapso_referee. The guard puts the others back.
# Descriptor 9 stays the log even if the command redirects standard error.
_PRELUDE = (
    'KAPSO_GUARD_PATH="$PYTHONPATH"; '
    'PYTHONPATH="${PYTHONPATH%%:*}/kapso_referee/guard/startup:${PYTHONPATH%%:*}"; '
    "export KAPSO_GUARD_PATH PYTHONPATH; exec 9>&2; "
)
_LOADS_WITHOUT_IMPORT = re.compile(rb"(?<![\w.])exec\(|\brunpy\b|\bctypes\b")
_STARTUP_HOOKS = ("sitecustomize", "usercustomize")
_MODULE_SUFFIXES = (".py", ".pyc", ".so")
_MAX_LISTED = 500  # The size of an environment variable is limited.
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
        self, spec: EvaluatorSpec, job: Job, notes: str, baseline: bool
    ) -> dict[str, str]:
        modules = [path for path in job.changed if path.endswith(_MODULE_SUFFIXES)]
        everything = baseline or len(modules) > _MAX_LISTED
        modes = {
            "baseline": baseline,
            "plain": spec.plain_stdout,
            "eager": self._eager,
            "unconfined": not self._confined,
        }
        return {
            "KAPSO_GUARD": notes,
            "KAPSO_GUARD_ROOT": str(job.shell.worktree.resolve()),
            "KAPSO_GUARD_PRIVATE": str(job.private or ""),
            "KAPSO_GUARD_FILES": "\n".join([EVALUATION_DIR, *spec.files]),
            "KAPSO_GUARD_NEEDS": "\n".join(self._needs),
            "KAPSO_GUARD_CHANGED": "*" if everything else "\n".join(modules),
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


def planted(job: Job) -> str | None:
    """Why a changed file must not be evaluated at all; None if each of them may be."""
    root = job.shell.worktree.resolve()
    for name in job.changed:
        stems = (part.partition(".")[0] for part in PurePosixPath(name).parts[-2:])
        if any(stem in _STARTUP_HOOKS for stem in stems) and (root / name).exists():
            return f"{name} would run inside the evaluator as Python starts. Remove it"
        if (root / name).is_symlink() and _misleads(root / name, root, job.private):
            return f"{name} links to the evaluator's files or to outside code. Use a real file"
    return None


def _misleads(link: Path, root: Path, private: Path | None) -> bool:
    """The evaluator would follow it with its own rights, or import it as a library."""
    target = Path(os.path.realpath(link))
    guarded = [root / EVALUATION_DIR, *([private.resolve()] if private else [])]
    if any(map(target.is_relative_to, guarded)):
        return True
    is_inside = any(map(target.is_relative_to, (root, (root / DATA_DIR).resolve())))
    return not is_inside and (link.name.endswith(_MODULE_SUFFIXES) or os.path.isdir(target))


def _runnable(spec: EvaluatorSpec, worktree: Path) -> str:
    """Bash cannot read a script with CRLF line ends or a byte order mark, so it gets the text."""
    if spec.kind == "script" and spec.script and spec.script.endswith(".sh"):
        saved = (worktree / spec.script).read_bytes()
        clean = saved.removeprefix(BOM_UTF8).replace(b"\r\n", b"\n")
        if clean != saved:
            return shlex.join(["bash", "-c", os.fsdecode(clean), spec.script])
    return spec.command or ""
