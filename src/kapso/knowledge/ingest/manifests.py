"""This module reads a repository's manifests: its name, its purpose and what it needs installed."""

import ast
import json
import re
import tomllib
from configparser import ConfigParser
from configparser import Error as ConfigError
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from kapso.knowledge.ingest.checkout import Checkout
from kapso.knowledge.ingest.public_api import parse

_LISTS = re.compile(r"requirements[\w-]*\.txt|requirements/\w+\.txt|environment\.ya?ml|go\.mod")
_NEEDS = {
    "Python": ("requires-python", "python_requires"),
    "Rust": ("rust-version",),
    "Runtime": ("engines",),
    "Dependencies": ("dependencies", "install_requires", "peerDependencies"),
    "Optional dependencies": ("optional-dependencies", "extras_require", "extras"),
    "Commands": ("scripts", "bin"),
}


@dataclass
class ProjectMetadata:
    """What a repository's manifests say about it."""

    name: str = ""
    description: str = ""
    keywords: list[str] = field(default_factory=list)
    needs: dict[str, dict[str, list[str]]] = field(default_factory=dict)
    """The lines of its requirements, by file and then by heading."""


def read_manifests(checkout: Checkout) -> ProjectMetadata:
    """Gather the metadata from the manifests and lists of requirements in `checkout`."""
    project = ProjectMetadata()
    for path, text in checkout.files.items():
        if _LISTS.fullmatch(path):
            lines = (line.partition("#")[0].strip(" \t\\") for line in text.split("\n"))
            listed = [line for line in lines if line and not line.startswith("--hash")]
            project.needs[path] = {"Dependencies": listed}
        elif table := _manifest(path, text):
            project.name = project.name or _text(table, "name")
            project.description = project.description or _text(table, "description")
            words = ",".join(_lines(table.get("keywords")))
            project.keywords += filter(None, map(str.strip, words.split(",")))
            project.needs[path] = {
                heading: [line for key in keys for line in _lines(table.get(key))]
                for heading, keys in _NEEDS.items()
            }
    project.needs = {
        path: {heading: lines for heading, lines in needs.items() if lines}
        for path, needs in project.needs.items()
        if any(needs.values())
    }
    return project


def _manifest(path: str, text: str) -> dict[str, Any]:
    """Return the fields of a manifest.

    Any other file gives none, and so does a broken manifest, since the rest of the repository is
    still worth reading.
    """
    with suppress(ValueError, TypeError, AttributeError, RecursionError, ConfigError):
        match path:
            case "pyproject.toml":
                data = tomllib.loads(text)
                return {**data.get("tool", {}).get("poetry", {}), **data.get("project", {})}
            case "Cargo.toml":
                data = tomllib.loads(text)
                return {**data.get("package", {}), "dependencies": data.get("dependencies")}
            case "package.json":
                return {**json.loads(text), "scripts": None}
            case "setup.cfg":
                (parser := ConfigParser(interpolation=None)).read_string(text)
                named = (name for name in ("metadata", "options") if name in parser)
                return {key: value for name in named for key, value in parser[name].items()}
            case "setup.py" if tree := parse(text):
                return _setup_arguments(tree)
    return {}


def _setup_arguments(tree: ast.Module) -> dict[str, Any]:
    """Return the literal arguments of the `setup()` call in a `setup.py`."""
    assigned = {ast.unparse(n.targets[0]): n.value for n in tree.body if isinstance(n, ast.Assign)}
    arguments = {}
    for node in ast.walk(tree):
        if isinstance(node, ast.Call) and ast.unparse(node.func).endswith("setup"):
            for keyword in node.keywords:
                value = assigned.get(getattr(keyword.value, "id", ""), keyword.value)
                with suppress(ValueError, TypeError):
                    arguments[keyword.arg or ""] = ast.literal_eval(value)
    return arguments


def _text(table: dict[str, Any], key: str) -> str:
    value = table.get(key)
    return value if isinstance(value, str) and not value.startswith(("attr:", "file:")) else ""


def _lines(value: object) -> list[str]:
    """Return a manifest's value as lines, whether it is a table, a list or a text."""
    if isinstance(value, dict):
        versions = {key: v.get("version") if isinstance(v, dict) else v for key, v in value.items()}
        return [f"{key}: {', '.join(_lines(v))}".rstrip(": ") for key, v in versions.items()]
    items = value if isinstance(value, list | tuple) else str(value or "").split("\n")
    return [item.strip() for item in items if isinstance(item, str) and item.strip()]
