"""Tells a broken evaluator from a broken solution, by how the baseline failed."""

import re
from pathlib import Path

from kapso.evaluation.discovery import imports_of, looks_like_evaluator
from kapso.journal.evaluator import EvaluatorSpec
from kapso.runtime.process import Exit
from kapso.workspace.layout import EVALUATION_DIR
from kapso.workspace.packages import PACKAGES

_FRAME = re.compile(r'^  File "([^"\n]+)", line (\d+)', re.MULTILINE)
_NOT_RUN = re.compile(
    r": ([^\s:]+): (?:(?:command )?not found|No such file or directory|Permission denied)$"
    r"|can't open file '([^'\n]+)'|cannot open ([^\s:]+): No such",
    re.MULTILINE,
)
_NO_MODULE = re.compile(r"(?:ModuleNotFoundError|python[\d.]*): No module named '?(\w+)")
_SHELL_SYNTAX = re.compile(r"^([^\s:]+): (?:-c: )?(?:line )?\d+: [Ss]yntax error.*", re.MULTILINE)


def evaluator_fault(spec: EvaluatorSpec, worktree: Path, ended: Exit) -> str | None:
    """The cause and the remedy, if the evaluator could not run whatever the solution did."""
    if ended.status == 0 or ended.overrun:
        return None
    errors = ended.stderr[-20_000:].rstrip()
    frames = _FRAME.findall(errors)
    culprit = _own_file(spec, worktree, frames[-1][0]) if frames else None
    last = errors.rpartition("\n")[2]
    if culprit and last.startswith(("SyntaxError", "IndentationError", "TabError")):
        return f"{culprit}, line {frames[-1][1]}: {last}. Correct it"
    if (broken := _SHELL_SYNTAX.search(errors)) and (
        broken[1] == "/bin/sh" or _own_file(spec, worktree, broken[1])
    ):
        return f"{broken[0]}. Correct it"
    missing = _NO_MODULE.search(last) if culprit or not frames else None  # no frames: `python -m`
    if missing and (spec.kind == "openevolve" or _is_package(missing[1], culprit, worktree)):
        return f"it needs the module {missing[1]}. Install it, or add it to requirements.txt"
    return _missing_program(ended.status, errors, worktree)


def _own_file(spec: EvaluatorSpec, worktree: Path, file: str) -> str | None:
    path, root = (worktree / file).resolve(), worktree.resolve()
    relative = path.relative_to(root).as_posix() if path.is_relative_to(root) else ""
    return relative if relative in spec.files or relative.startswith(f"{EVALUATION_DIR}/") else None


def _is_package(name: str, importer: str | None, worktree: Path) -> bool:
    if _in_repository(name, worktree):
        return False
    others = imports_of(worktree / importer) if importer else set()
    has_its_solution = "kapso_referee" in others or any(_in_repository(n, worktree) for n in others)
    # An evaluator that misses any other module may be asking for the solution, yet to be written.
    return has_its_solution or name in PACKAGES


def _in_repository(module: str, worktree: Path) -> bool:
    names = (module, f"{module}.py", f"src/{module}", f"src/{module}.py")
    return module != EVALUATION_DIR and any((worktree / name).exists() for name in names)


def _missing_program(status: int, errors: str, worktree: Path) -> str | None:
    for match in _NOT_RUN.finditer(errors):
        program = next(filter(None, match.groups())).removeprefix(f"{worktree.resolve()}/")
        on_path = status == 127 and not re.search(r"[/.]", program)
        if on_path or (status in (2, 126, 127) and looks_like_evaluator(program)):
            return f"{program} is missing or cannot be run. Install it, or correct the command"
    return None
