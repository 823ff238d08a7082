"""Tells a package that the evaluator lacks from a solution that is yet to be written.

A trace cannot: to Python, both are a module that a new file would supply.
"""

import re
from pathlib import Path

from kapso.journal.records import EvaluatorSpec
from kapso.scoring.request import EvaluationOutcome
from kapso.scoring.static_analysis import imports_of
from kapso.workspace.layout import EVALUATION_DIR
from kapso.workspace.requirements import PACKAGES

_FRAME = re.compile(r'^  File "([^"\n]+)", line \d+', re.MULTILINE)
_NO_MODULE = re.compile(r"(?:ModuleNotFoundError|python[\d.]*): No module named '?(\w+)")


def missing_package(
    spec: EvaluatorSpec, worktree: Path, ran_in: str, output: EvaluationOutcome
) -> str | None:
    """The module that ended the evaluator, if it is a package and not the solution.

    `worktree` holds the same files as `ran_in`, which may lie on another machine.
    """
    errors = output.log[-20_000:].rstrip() if output.failure else ""
    frames = _FRAME.findall(errors)
    culprit = _own_file(spec, frames[-1].removeprefix(f"{ran_in}/")) if frames else None
    last = errors.rpartition("\n")[2]
    missing = _NO_MODULE.search(last) if culprit or not frames else None  # no frames: `python -m`
    if missing and (spec.kind == "openevolve" or _is_package(missing[1], culprit, worktree)):
        return missing[1]
    return None


def _own_file(spec: EvaluatorSpec, file: str) -> str | None:
    path = Path(file).as_posix()
    return path if path in spec.files or path.startswith(f"{EVALUATION_DIR}/") else None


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
