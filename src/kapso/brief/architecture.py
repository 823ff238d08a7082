"""A repository's shape, from the names of its files alone."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from posixpath import basename, dirname, splitext

from kapso.brief.code import Kind, kind
from kapso.text import one_line

_FOLDERS = 24
_LINE = 220
_LANDMARKS = {
    "Start reading at": ("README", "CONTRIBUTING", "AGENTS", "CLAUDE", "ARCHITECTURE"),
    "Built by": (
        "pyproject", "setup", "requirements", "package", "Cargo", "go", "Makefile", "CMakeLists",
        "pom", "Dockerfile",
    ),
    "Entry points": ("main", "__main__", "cli", "app", "train", "run", "server", "lib", "index"),
}  # fmt: skip


def describe_architecture(files: Sequence[str]) -> list[str]:
    """At most 30 short lines, whatever the size of the repository."""
    files = sorted(files, key=lambda path: (path.count("/"), kind(path), path))
    suffixes = Counter(splitext(path)[1] or basename(path) for path in files)
    kinds = ", ".join(f"{count} {suffix}" for suffix, count in suffixes.most_common(6))
    lines = [f"Files: {len(files)} ({kinds})"]
    for title, stems in _LANDMARKS.items():
        found = [path for path in files if splitext(basename(path))[0] in stems]
        if found := [p for p in found if title != "Entry points" or kind(p) is Kind.SOURCE]:
            lines.append(f"{title}: {_some(found)}")
    return [one_line(line, _LINE) for line in (*lines, *_folders(files))]


def _folders(files: Sequence[str]) -> list[str]:
    """The folders with the most code, and the root."""
    folders: dict[str, list[str]] = defaultdict(list)
    for path in files:
        folders[dirname(path)].append(basename(path))
    code = Counter(dirname(path) for path in files if kind(path) is Kind.SOURCE)
    ranked = sorted(folders, key=lambda name: (name != "", -code[name], name))
    lines = [f"{name or '.'}/: {_some(folders[name])}" for name in sorted(ranked[:_FOLDERS])]
    return lines + [f"and {len(ranked) - _FOLDERS} more folders"] * (len(ranked) > _FOLDERS)


def _some(names: Iterable[str], most: int = 8) -> str:
    names = [name for name in names if name != "__init__.py"] or ["__init__.py"]
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more
