"""This module finds the function to serve. It reads the solution's code, and never runs it."""

import ast
import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Literal

from kapso.deployment.solution import Solution

TRAINERS = ("train", "fit")
MODEL_SUFFIXES = (
    ".pkl", ".pickle", ".joblib", ".npy", ".npz", ".pt", ".pth", ".onnx", ".safetensors", ".h5",
    ".keras", ".cbm", ".ubj",
)  # fmt: skip
_TABLE_LIBRARIES = {"sklearn", "xgboost", "lightgbm", "catboost", "joblib", "statsmodels"}
_READS_COLUMNS_BY_NAME = re.compile(
    r"DictReader|to_dict\(|dict\(zip\(|^(from|import) pandas", re.MULTILINE
)

Function = ast.FunctionDef | ast.AsyncFunctionDef


@dataclass(frozen=True)
class EntryPoint:
    """The function that is served, and how inputs are passed to it."""

    file: str
    function: str = "predict"
    spread: bool = False
    """Whether a mapping or a list of inputs may be spread over several arguments."""
    tables: Literal["rows", "records"] | None = None
    """If set, the file at `data_path` is read for the function, and passed in this form first."""

    def __str__(self) -> str:
        return f"{self.function} in {self.file}"


def find_entry_point(solution: Solution) -> EntryPoint | None:
    """Return `predict`, preferably in main.py, or else the only function that could be meant.

    Among several candidates, one that the evaluator calls wins, and then one in main.py. None if
    that does not settle it.
    """
    if _has_predict(solution.sources.get("main.py", "")):
        return _entry_point(solution, "main.py", "predict")
    candidates = [(file, "predict") for file in files_defining(solution, "predict")]
    candidates = candidates or _outermost_functions(solution)
    evaluated = called_names(solution.evaluator_code)
    for preferred in (
        [each for each in candidates if each[1] in evaluated],
        [each for each in candidates if each[0] == "main.py"],
        candidates,
    ):
        if len(preferred) == 1:
            return _entry_point(solution, *preferred[0])
    return None


def top_level_functions(source: str) -> dict[str, Function]:
    """Return the functions that `source` defines at its top level, by name."""
    return {node.name: node for node in _parsed(source).body if isinstance(node, Function)}


def files_defining(solution: Solution, function: str) -> list[str]:
    """Return the files that define `function` at their top level, main.py first."""
    definition = re.compile(rf"^(async )?def {function}\(", re.MULTILINE)
    files = (file for file, source in solution.sources.items() if definition.search(source))
    return sorted(files, key=lambda file: file != "main.py")


def required_count(function: Function) -> int:
    """Return how many positional arguments `function` needs."""
    return len(_parameters(function)) - len(function.args.defaults)


def called_names(code: str) -> set[str]:
    """Return every name in `code` that a parenthesis follows."""
    return set(re.findall(r"\b(\w++)\(", code))


def table_form(solution: Solution) -> Literal["rows", "records"] | None:
    """Return the form in which a trained model most likely takes a table.

    None if the solution is no trained model, or if it handles `data_path` itself.
    """
    trains = any(files_defining(solution, trainer) for trainer in TRAINERS)
    saved = any(name.endswith((".pkl", ".pickle", ".joblib")) for name in solution.files)
    learns = trains or saved or not _TABLE_LIBRARIES.isdisjoint(solution.imports)
    if not learns or re.search("[\"']data_path[\"']", solution.code):
        return None
    evaluator = solution.evaluator_code
    return "rows" if evaluator and not _READS_COLUMNS_BY_NAME.search(evaluator) else "records"


def import_location(solution: Solution, file: str) -> tuple[str, str]:
    """Return the folder from which `file` is imported, and its module's name there."""
    path = PurePosixPath(file).with_suffix("")
    root = next(
        folder
        for folder in path.parents
        if not folder.name or f"{folder}/__init__.py" not in solution.files
    )
    return str(root), ".".join(path.relative_to(root).parts).removesuffix(".__init__")


def _entry_point(solution: Solution, file: str, name: str) -> EntryPoint:
    function = top_level_functions(solution.sources[file]).get(name)
    parameters = _parameters(function) if function else []
    if function and (required_count(function) > 1 or "data_path" in parameters):
        return EntryPoint(file, name, spread=True)
    spread = name != "predict" or len(parameters) > 1
    return EntryPoint(file, name, spread=spread, tables=table_form(solution))


def _parsed(source: str) -> ast.Module:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(source)
    except (SyntaxError, ValueError, RecursionError):  # Its own Python may be newer than ours.
        return ast.Module([], [])


def _has_predict(source: str) -> bool:
    """Tell whether `source` defines, imports or assigns `predict`.

    If it does not parse here, the mere word is enough, so that the solution's own Python gets to
    say what is wrong with it.
    """
    module = _parsed(source)
    return "predict" in (_bound_names(module) if module.body else source)


def _bound_names(scope: ast.AST) -> Iterator[str]:
    """Yield the names that a scope binds, also inside `if` and `try`."""
    for node in ast.iter_child_nodes(scope):
        if isinstance(node, Function | ast.ClassDef):
            yield node.name
        elif isinstance(node, ast.alias):
            yield node.asname or node.name
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            yield node.id
        elif not isinstance(node, ast.expr):
            yield from _bound_names(node)


def _takes_input(function: Function) -> bool:
    return _parameters(function) not in ([], ["argv"], ["args"])


def _parameters(function: Function) -> list[str]:
    return [each.arg for each in (*function.args.posonlyargs, *function.args.args)]


def _outermost_functions(solution: Solution) -> list[tuple[str, str]]:
    """Return the public functions that take input, and that no other such function uses."""
    tops = [(f, node) for f, source in solution.sources.items() for node in _parsed(source).body]
    found = {(f, n.name): n for f, n in tops if isinstance(n, Function) and _takes_input(n)}
    classes = [node for _, node in tops if isinstance(node, ast.ClassDef)]
    used = {
        name
        for user in (*found.values(), *classes)
        for node in ast.walk(user)
        if (name := getattr(node, "id", None) or getattr(node, "attr", None)) != user.name
    }
    used -= called_names(solution.evaluator_code)
    return [
        (f, name)
        for f, name in found
        if name not in TRAINERS and name[0] != "_" and name not in used
    ]
