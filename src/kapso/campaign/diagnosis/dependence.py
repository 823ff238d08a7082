"""This module decides whether any experiment could repair a baseline whose evaluation fails.

None could if the failing command never looks at the code that experiments may change, which
`Dependence` tells from its traces, or if the evaluator lacks a package (`missing_package`).
"""

import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path, PurePosixPath

from kapso.journal.records import EvaluatorSpec
from kapso.scoring.evaluator_discovery import is_source, looks_like_evaluator
from kapso.scoring.request import EvaluationOutcome
from kapso.scoring.static_analysis import imports_of
from kapso.scoring.tracing import Access, Trace
from kapso.workspace.edit_rules import EditRules
from kapso.workspace.layout import EVALUATION_DIR
from kapso.workspace.requirements import PACKAGES


class Dependence:
    """Tells whether an evaluation depends on any path that an experiment may change.

    `files` are the baseline's, and `rules` say which paths those are.
    """

    def __init__(self, spec: EvaluatorSpec, files: Collection[str], rules: EditRules) -> None:
        self._spec, self._files, self._rules = spec, files, rules
        self._folders = {str(folder) for file in files for folder in PurePosixPath(file).parents}
        self._folders |= {".", EVALUATION_DIR}

    def is_possible(self, setups: Sequence[Trace], runs: Sequence[Trace]) -> bool:
        """Return False only if the traces prove that the command which failed ignores the code.

        `setups` are the traces of the setup command, and `runs` the evaluator's. There are no
        `runs` if the setup command failed.
        """
        if not (setups or runs) or not all(trace.complete for trace in (*setups, *runs)):
            return True
        builds_the_code = any(map(self._reaches_the_code, setups))
        if not runs:
            return builds_the_code
        if any(map(self._reaches_the_code, runs)):
            return True
        return builds_the_code and any(self._reaches_a_product(run, setups) for run in runs)

    def _reaches_the_code(self, trace: Trace) -> bool:
        return any(self._may_change(path, access) for path, access in self._in_worktree(trace))

    def _reaches_a_product(self, run: Trace, setups: Sequence[Trace]) -> bool:
        """Say whether `run` asked for what the setup command wrote, or with other code might."""
        written = {
            access.real
            for setup in setups
            for access in setup.accesses
            if access.kind == "write" and not access.error and access.real != "/dev/null"
        }
        return any(access.real in written for access in run.accesses) or any(
            path not in self._files for path, _ in self._in_worktree(run)
        )

    def _in_worktree(self, trace: Trace) -> Iterator[tuple[str, Access]]:
        """Yield the accesses in the worktree, except to bytecode and mere looks at a folder."""
        for access in trace.accesses:
            for path in filter(None, map(trace.inside, {access.path, access.real})):
                is_passing_through = access.kind == "look" and path in self._folders
                if not (is_passing_through or "__pycache__" in path.split("/")):
                    yield path, access

    def _may_change(self, path: str, access: Access) -> bool:
        """Say whether an experiment could change what this access to `path` finds."""
        if self._rules.is_frozen(path) or self._is_the_missing_evaluator(path):
            return False
        if not self._rules.refusal(path) or path.partition("/")[0] == ".git":
            return True
        if self._rules.editable and self._rules.editable == self._spec.editable:
            # A task names its files exactly, so only the folders above them can gain one.
            return path == "." or any(name.startswith(f"{path}/") for name in self._spec.editable)
        # A glob may match a new file in any folder, and an absent path may be meant as a folder.
        return path not in self._files and not (access.error and PurePosixPath(path).suffix)

    def _is_the_missing_evaluator(self, path: str) -> bool:
        """Say whether `path` is the script that the command names and the repository lacks.

        An experiment could add it, but would then score itself.
        """
        words = [word.removeprefix("./") for word in (self._spec.command or "").split()]
        is_missing = not self._spec.files and path in words[:2] and path not in self._files
        return is_missing and is_source(path) and looks_like_evaluator(path)


_FRAME = re.compile(r'^  File "([^"\n]+)", line \d+', re.MULTILINE)
_NO_MODULE = re.compile(r"(?:ModuleNotFoundError|python[\d.]*): No module named '?(\w+)")


def missing_package(
    spec: EvaluatorSpec, worktree: Path, ran_in: str, output: EvaluationOutcome
) -> str | None:
    """Return the module whose absence ended the evaluator, if it is a package and not the solution.

    A trace cannot tell the two apart: to Python, both are a module that a new file would supply.
    `worktree` holds the same files as `ran_in`, which may lie on another machine.
    """
    errors = output.log[-20_000:].rstrip() if output.failure else ""
    frames = _FRAME.findall(errors)
    file = Path(frames[-1].removeprefix(f"{ran_in}/")).as_posix() if frames else ""
    culprit = file if file in spec.files or file.startswith(f"{EVALUATION_DIR}/") else None
    last = errors.rpartition("\n")[2]
    missing = _NO_MODULE.search(last) if culprit or not frames else None  # no frames: `python -m`
    if missing and (spec.kind == "openevolve" or _is_package(missing[1], culprit, worktree)):
        return missing[1]
    return None


def _is_package(name: str, importer: str | None, worktree: Path) -> bool:
    if _in_repository(name, worktree):
        return False
    others = imports_of(worktree / importer) if importer and (worktree / importer).exists() else ()
    has_its_solution = "kapso_referee" in others or any(_in_repository(n, worktree) for n in others)
    # An evaluator that misses any other module may be asking for the solution, yet to be written.
    return has_its_solution or name in PACKAGES


def _in_repository(module: str, worktree: Path) -> bool:
    names = (module, f"{module}.py", f"src/{module}", f"src/{module}.py")
    return module != EVALUATION_DIR and any((worktree / name).exists() for name in names)
