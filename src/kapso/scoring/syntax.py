"""Reads facts from the syntax of a Python file, without running it."""

import ast
from pathlib import Path


def parse(path: Path) -> ast.Module:
    """Return the file's syntax tree, which is empty if this Python cannot parse it."""
    try:
        return ast.parse(path.read_bytes())
    except (SyntaxError, ValueError):  # The baseline run reports it, in the project's Python.
        return ast.Module([], [])


def imports_of(path: Path) -> set[str]:
    """Return the top-level modules that the file imports anywhere."""
    names: set[str] = set()
    for node in ast.walk(parse(path)):
        if isinstance(node, ast.Import):
            names.update(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            names.add(node.module)
    return {name.partition(".")[0] for name in names}


def strings_of(path: Path) -> set[str]:
    """Return the file's string literals."""
    constants = (node.value for node in ast.walk(parse(path)) if isinstance(node, ast.Constant))
    return {value for value in constants if isinstance(value, str)}
