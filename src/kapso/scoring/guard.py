"""The guard watches an evaluator's Python processes for cheating. This is the engine's side.

It starts a command with `kapso_referee.guard` loaded, and reads what that has logged.
"""

import os
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path, PurePosixPath

from kapso.journal.records import EvaluatorSpec
from kapso.runtime.process import Exit, ForkServer
from kapso.runtime.sandbox import Shell
from kapso.scoring.long_output import run_and_read
from kapso.scoring.request import EvaluationRequest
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
_MAX_LOG_BYTES = 1 << 24
_NOT_ABOUT_THE_CANDIDATE = ("main", "files", "modules", "crashed")
_LOADS_WITHOUT_IMPORT = re.compile(rb"(?<![\w.])exec\(|\brunpy\b|\bctypes\b")
_STARTUP_HOOKS = ("sitecustomize", "usercustomize")
_MODULE_SUFFIXES = (".py", ".pyc", ".so")
_MAX_LISTED = 500  # The size of an environment variable is limited.
_EARLY_EXIT = "the code ended the evaluator early. Return, or raise an ordinary exception"


class Guard:
    """The guard's settings for one evaluator."""

    def __init__(
        self,
        spec: EvaluatorSpec,
        worktree: Path,
        private: Path | None,
        *,
        confined: bool = True,
        on: bool = True,
    ) -> None:
        """Read the evaluator's files from `worktree`. They are the same in every worktree.

        `private` is the real folder behind `kapso_evaluation/private`. The guard is off only to
        find out whether it is why a baseline fails.
        """
        self.private = private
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
        shell: Shell,
        env: dict[str, str],
        log: "GuardLog",
        seconds: float | None,
        *,
        exclusive: bool,
        fork_server: ForkServer | None = None,
    ) -> Exit:
        """Run the evaluator's command with `env` from `environment()`."""
        command = partial(
            shell.run,
            self._command,
            env=env | {"KAPSO_GUARD": str(log.path)},
            read=[self.private] if self.private else [],
            write=[log.path],
            seconds=seconds,
            exclusive=exclusive,
            fork_server=fork_server,
        )
        return await run_and_read(command, shell.sandbox.redact)

    def environment(
        self, request: EvaluationRequest, shell: Shell, *, learn: bool = False
    ) -> dict[str, str]:
        """Return the variables that configure the guard. `learn` has it log what is imported."""
        spec, baseline = request.spec, bool(request.calibration)
        modules = [path for path in request.changed if path.endswith(_MODULE_SUFFIXES)]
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
            "KAPSO_GUARD_ROOT": os.path.realpath(shell.worktree),
            "KAPSO_GUARD_PRIVATE": str(self.private or ""),
            "KAPSO_GUARD_FILES": "\n".join([EVALUATION_DIR, *spec.files]),
            "KAPSO_GUARD_NEEDS": "\n".join(self._needs),
            CHANGED: "*" if everything else "\n".join(modules),
            "KAPSO_GUARD_MODES": "\n".join(mode for mode, is_on in modes.items() if is_on),
            "KAPSO_GUARD_TOLERATED": "\n".join(spec.tolerated),
        }


@dataclass(frozen=True)
class GuardFindings:
    """What the guard saw in one run."""

    breaches: dict[str, str]
    """Reasons, by the key under which a baseline's breach is tolerated."""
    loaded_candidate: bool
    """The evaluator imported code that experiments may change."""
    rows: list[list[str]] = field(default_factory=list)

    @property
    def crashes(self) -> dict[str, str]:
        """The programs that died within a shell command, by the key that tolerates each."""
        return {
            f"crash {name}": f"{name} ended with an exception" for name in self.listed("crashed")
        }

    def listed(self, kind: str) -> list[str]:
        """Return the items of all the log's rows of one kind."""
        return [item for row in self.rows if row[0] == kind for item in row[1:]]


class GuardLog:
    """The file to which the guard writes.

    Only the file is writable, and not its folder, so it cannot be swapped for a link.
    """

    def __init__(self, shell: Shell) -> None:
        self.path = shell.sandbox.runner.scratch_path()
        self.path.touch()

    def clear(self) -> None:
        """Empty the log for the next run of a warm interpreter."""
        self.path.chmod(0o600)
        os.truncate(self.path, 0)

    def read(self, *, exited_cleanly: bool) -> GuardFindings:
        """Parse the log. A clean exit that the guard did not see coming is a breach."""
        self.path.chmod(0o600)
        with self.path.open("rb") as file:
            text = file.read(_MAX_LOG_BYTES).decode(errors="replace")
        rows = [line.split("\t") for line in text.splitlines()]
        breaches = {row[1]: row[2] for row in rows if row[0] == "breach" and len(row) == 3}
        if self.path.stat().st_size > _MAX_LOG_BYTES:  # A breach may be in the unread part.
            breaches["notes"] = "the guard noted too much to check. Start fewer processes"
        began, ended = ({r[-1] for r in rows if r[0] == kind} for kind in ("began", "ended"))
        if exited_cleanly and began - ended:
            breaches["exit"] = _EARLY_EXIT
        return GuardFindings(
            breaches, any(row[0] not in _NOT_ABOUT_THE_CANDIDATE for row in rows), rows
        )


def planted_file(worktree: Path, changed: Sequence[str], private: Path | None) -> str | None:
    """Return why a changed file would subvert the evaluator merely by being there, if one would."""
    root = worktree.resolve()
    for name in changed:
        stems = (part.partition(".")[0] for part in PurePosixPath(name).parts[-2:])
        if any(stem in _STARTUP_HOOKS for stem in stems) and (root / name).exists():
            return f"{name} would run inside the evaluator as Python starts. Remove it"
        if (root / name).is_symlink() and _misleads(root / name, root, private):
            return f"{name} links to the evaluator's files or to outside code. Use a real file"
    return None


def _misleads(link: Path, root: Path, private: Path | None) -> bool:
    """Say whether the evaluator would follow `link` with its own rights, or import it."""
    target = Path(os.path.realpath(link))
    guarded = [root / EVALUATION_DIR, *([private.resolve()] if private else [])]
    if any(map(target.is_relative_to, guarded)):
        return True
    is_inside = any(map(target.is_relative_to, (root, (root / DATA_DIR).resolve())))
    return not is_inside and (link.name.endswith(_MODULE_SUFFIXES) or os.path.isdir(target))


def _runnable(spec: EvaluatorSpec, worktree: Path) -> str:
    """Return the command to run.

    Bash cannot read a script with CRLF line ends or a byte order mark, so it gets the clean text.
    """
    if spec.kind == "script" and spec.script and spec.script.endswith(".sh"):
        saved = os.fsdecode((worktree / spec.script).read_bytes())
        clean = _keeping_the_guard(spec, saved.removeprefix("\ufeff").replace("\r\n", "\n"))
        if clean != saved:
            return shlex.join(["bash", "-c", _OWN_NAME.sub("${0}", clean), spec.script])
    return _keeping_the_guard(spec, spec.command or "")


def _keeping_the_guard(spec: EvaluatorSpec, text: str) -> str:
    """Rewrite `PYTHONPATH=src python ...`, which would start no guard, so that it does."""
    if not (spec.keeps_guard and _SETS_PATH.search(text)):
        return text
    return _READS_PATH.sub(r"\1KAPSO_GUARD_PATH", _SETS_PATH.sub(r"\1KAPSO_GUARD_PATH", text))
