"""The engine's side of the guard in `kapso_referee.guard`: its settings, and what it noted."""

import os
import re
import shlex
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path, PurePosixPath

from kapso.journal.records import EvaluatorSpec
from kapso.runtime.process import Exit, ForkServer
from kapso.scoring.job import Job
from kapso.scoring.long_output import run_and_read
from kapso.scoring.static_analysis import imports_of
from kapso.workspace.layout import DATA_DIR, EVALUATION_DIR

# The first entry of PYTHONPATH holds kapso_referee. The guard puts the others back.
# Descriptor 9 stays the log even if the command redirects standard error.
_PRELUDE = (
    'KAPSO_GUARD_PATH="$PYTHONPATH"; '
    'PYTHONPATH="${PYTHONPATH%%:*}/kapso_referee/guard/startup:${PYTHONPATH%%:*}"; '
    "export KAPSO_GUARD_PATH PYTHONPATH; exec 9>&2; "
)
_SETS_PATH = re.compile(
    r"((?:^|[;&|(]|\bexport |\benv )[ \t]*+(?:\w+=\S*+ +){0,9})PYTHONPATH(?=\+?=)", re.MULTILINE
)
_READS_PATH = re.compile(r"(\$\{?)PYTHONPATH\b")
_OWN_NAME = re.compile(r"\$\{BASH_SOURCE(?:\[0\])?\}|\$BASH_SOURCE\b")
CHANGED = "KAPSO_GUARD_CHANGED"
# One Python program, with nothing for the shell to do.
_PLAIN_PYTHON = re.compile(
    r"python[\d.]*(?: +-[uBO]+)* +(?:-m +[\w.]+|\w[\w./-]*\.py)(?: [\w./=,:+ -]*)?"
)
_MAX_NOTES_BYTES = 1 << 24
_NOT_ABOUT_THE_CANDIDATE = ("main", "files", "modules", "crashed")
_LOADS_WITHOUT_IMPORT = re.compile(rb"(?<![\w.])exec\(|\brunpy\b|\bctypes\b")
_STARTUP_HOOKS = ("sitecustomize", "usercustomize")
_MODULE_SUFFIXES = (".py", ".pyc", ".so")
_MAX_LISTED = 500  # The size of an environment variable is limited.
_EARLY_EXIT = "the code ended the evaluator early. Return, or raise an ordinary exception"


class Guard:
    def __init__(
        self, spec: EvaluatorSpec, worktree: Path, *, confined: bool, on: bool = True
    ) -> None:
        """Reads the evaluator's files, which are the same in every worktree.

        It is off only to find out whether the guard is why a baseline fails.
        """
        named = [worktree / file for file in spec.files if file.endswith(".py")]
        sources = {*named, *(worktree / EVALUATION_DIR).glob("*.py")}
        sources = {path for path in sources if path.is_file()}
        self._needs = sorted({name for path in sources for name in imports_of(path)})
        self._eager = spec.kind == "openevolve" or any(
            _LOADS_WITHOUT_IMPORT.search(path.read_bytes()) for path in sources
        )
        self._confined = confined
        command = _runnable(spec, worktree)
        self.is_plain_python = bool(_PLAIN_PYTHON.fullmatch(command))
        self._command = _PRELUDE + ("exec " if self.is_plain_python else "") + command
        if not on:
            self._command = f"unset KAPSO_GUARD; {spec.command}"

    async def run(
        self,
        job: Job,
        env: dict[str, str],
        notes: "NotesFile",
        seconds: float | None,
        fork_server: ForkServer | None = None,
    ) -> Exit:
        command = partial(
            job.shell.run,
            self._command,
            env=env | {"KAPSO_GUARD": str(notes.path)},
            read=[job.private] if job.private else [],
            write=[notes.path],
            seconds=seconds,
            exclusive=job.exclusive,
            fork_server=fork_server,
        )
        return await run_and_read(command, job.shell.sandbox.redact)

    def environment(
        self, spec: EvaluatorSpec, job: Job, *, baseline: bool = False, learn: bool = False
    ) -> dict[str, str]:
        modules = [path for path in job.changed if path.endswith(_MODULE_SUFFIXES)]
        everything = baseline or len(modules) > _MAX_LISTED
        modes = {
            "baseline": baseline,
            "learn": learn,
            "plain": spec.plain_stdout,
            "eager": self._eager,
            "shell": not self.is_plain_python,
            "unconfined": not self._confined,
        }
        return {
            "KAPSO_GUARD_ROOT": os.path.realpath(job.shell.worktree),
            "KAPSO_GUARD_PRIVATE": str(job.private or ""),
            "KAPSO_GUARD_FILES": "\n".join([EVALUATION_DIR, *spec.files]),
            "KAPSO_GUARD_NEEDS": "\n".join(self._needs),
            CHANGED: "*" if everything else "\n".join(modules),
            "KAPSO_GUARD_MODES": "\n".join(mode for mode, is_on in modes.items() if is_on),
            "KAPSO_GUARD_TOLERATED": "\n".join(spec.tolerated),
        }


@dataclass(frozen=True)
class Notes:
    breaches: dict[str, str]
    """Reasons, by the key under which a baseline's breach is tolerated."""
    loaded_candidate: bool
    rows: list[list[str]] = field(default_factory=list)

    def listed(self, kind: str) -> list[str]:
        return [item for row in self.rows if row[0] == kind for item in row[1:]]


class NotesFile:
    """Only the file is writable, not its folder, so it cannot be swapped for a link."""

    def __init__(self, job: Job) -> None:
        self.path = job.shell.sandbox.runner.scratch_path()
        self.path.touch()

    def clear(self) -> None:
        self.path.chmod(0o600)
        os.truncate(self.path, 0)

    def read(self, *, exited_cleanly: bool) -> Notes:
        self.path.chmod(0o600)
        with self.path.open("rb") as file:
            text = file.read(_MAX_NOTES_BYTES).decode(errors="replace")
        rows = [line.split("\t") for line in text.splitlines()]
        breaches = {row[1]: row[2] for row in rows if row[0] == "breach" and len(row) == 3}
        if self.path.stat().st_size > _MAX_NOTES_BYTES:  # A breach may be in the unread part.
            breaches["notes"] = "the guard noted too much to check. Start fewer processes"
        began, ended = ({r[-1] for r in rows if r[0] == kind} for kind in ("began", "ended"))
        if exited_cleanly and began - ended:
            breaches["exit"] = _EARLY_EXIT
        return Notes(breaches, any(row[0] not in _NOT_ABOUT_THE_CANDIDATE for row in rows), rows)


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
        saved = os.fsdecode((worktree / spec.script).read_bytes())
        clean = _keeping_the_guard(spec, saved.removeprefix("\ufeff").replace("\r\n", "\n"))
        if clean != saved:
            return shlex.join(["bash", "-c", _OWN_NAME.sub("${0}", clean), spec.script])
    return _keeping_the_guard(spec, spec.command or "")


def _keeping_the_guard(spec: EvaluatorSpec, text: str) -> str:
    """`PYTHONPATH=src python ...` would start no guard, so the guard is given that path instead."""
    if not (spec.keeps_guard and _SETS_PATH.search(text)):
        return text
    return _READS_PATH.sub(r"\1KAPSO_GUARD_PATH", _SETS_PATH.sub(r"\1KAPSO_GUARD_PATH", text))
