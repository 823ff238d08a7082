"""This module learns about Python files from their text, without running them.

`ImportScan` follows imports from file to file, to decide what a warm start may load in advance. It
uses patterns, since it runs before every evaluation and must be fast. The functions at the end read
one file's syntax tree.
"""

import ast
import os
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from enum import Flag, auto
from functools import lru_cache
from pathlib import Path
from stat import S_ISREG

_IMPORT = re.compile(
    rb"(?:^|[:;])[ \t]*(?:from[ \t]+([\w.]+)[ \t]+)?import[ \t]+(\([^()]*\)|[\w., \t]*)", re.M
)
_NOT_A_NAME = re.compile(rb"#.*|\bas[ \t]+\w+")
_MAX_BYTES = 1 << 20


class WarmStartHazard(Flag):
    """What code may do that makes a warm start differ from a cold one."""

    INSPECTS_ITS_PROCESS = auto()
    PREPARES_IMPORTS = auto()
    SEEDS_RANDOM = auto()


# Each pattern starts with plain text, which makes the search fast.
_HAZARD_PATTERNS = {
    WarmStartHazard.INSPECTS_ITS_PROCESS: rb"""
        getrusage  tracemalloc  memory_(full_)?info  /proc/  getppid  os\.wait  gc\.get_
    """,
    WarmStartHazard.PREPARES_IMPORTS: rb"""
        environb?\b(?<!in\sos.environ)(?!\.(get|copy|items|keys)\(|\[[^][\n]{0,99}\](?![\s+]{0,99}=[^=]))
        del\s[\w.]{0,20}environ  putenv  unsetenv  dotenv  affinity  setrlimit  setdlopenflags
        RTLD_GLOBAL  meta_path  addsitedir  monkey  filter(warnings)?\(\s{0,99}(action=)?.error
    """,
    WarmStartHazard.SEEDS_RANDOM: rb"""
        seed(?<!np\.random\.seed)(?<!manual_seed)(_\w{1,20})?\(  setstate\(
    """,
}


class ImportScan:
    """What `files` import, and what the files in `folders` that they lead to import in turn."""

    def __init__(self, files: Iterable[str], folders: Sequence[str]) -> None:
        self.imports: set[str] = set()
        """Dotted names, with their parents. Not each of them is a module."""
        self.hazards = WarmStartHazard(0)
        self._listings = {folder: _stems(folder) for folder in folders}
        pending, seen = list(files), set()
        for file in pending:
            with suppress(OSError):
                found = os.stat(file)
                # Told apart by inode, since links can give one file endless names.
                if S_ISREG(found.st_mode) and found.st_ino not in seen:
                    seen.add(found.st_ino)
                    pending += self._read(file)

    @property
    def own_modules(self) -> set[str]:
        """The top-level names that the project's files may answer to."""
        return set().union(*self._listings.values())

    def leading_imports(self, main: str) -> set[str]:
        """Return what the file `main` imports before any of the project's own code has run."""
        names, own = set[str](), self.own_modules
        with suppress(OSError, SyntaxError, ValueError), open(main, "rb") as source:
            for imported in _imports_at_top(source.read(_MAX_BYTES)):
                if imported.partition(".")[0] in own:
                    break
                names.update(_with_parents(imported))
        return names

    def _read(self, file: str) -> list[str]:
        """Note the file's imports and hazards, and return the files that it may import."""
        with open(file, "rb") as source:
            text = source.read(_MAX_BYTES)
        names, hazards = _scan(text)
        self.hazards |= hazards if len(text) < _MAX_BYTES else ~WarmStartHazard(0)
        self.imports.update(names)
        folder = top = os.path.dirname(file)
        while top not in self._listings and os.path.exists(f"{top}/__init__.py") and top != "/":
            top = os.path.dirname(top)
        if top not in self._listings:  # Code can put any folder on the path.
            self._listings[top] = _stems(top)
        places = (place for name in names for place in self._places(name, folder))
        return [place + end for place in places for end in (".py", "/__init__.py")]

    def _places(self, name: str, folder: str) -> list[str]:
        """Return the paths, without a suffix, where a file in `folder` may find the module."""
        parts = name.lstrip(".").split(".")
        if dots := len(name) - len(name.lstrip(".")):
            return [os.path.normpath(os.path.join(folder, *[".."] * (dots - 1), *parts))]
        holders = (each for each, stems in self._listings.items() if parts[0] in stems)
        return [os.path.join(holder, *parts) for holder in holders]


def _stems(folder: str) -> set[str]:
    with suppress(OSError):
        return {name.partition(".")[0] for name in os.listdir(folder)}
    return set()


@lru_cache(512)
def _scan(text: bytes) -> tuple[frozenset[str], WarmStartHazard]:
    """Return the dotted names that the code imports, and its hazards."""
    names: set[str] = set()
    joined = text.removeprefix(b"\xef\xbb\xbf").replace(b"\r", b"").replace(b"\\\n", b" ")
    for package, listed in _IMPORT.findall(joined):
        prefix = package + b"." if package.strip(b".") else package
        members = re.findall(rb"[\w.]+", _NOT_A_NAME.sub(b"", listed))
        for name in (package, *(prefix + member for member in members)):
            names.update(_with_parents(name[:200].decode()))
    hazards = WarmStartHazard(0)
    for hazard, patterns in _HAZARD_PATTERNS.items():
        if any(re.search(pattern, text) for pattern in patterns.split()):
            hazards |= hazard
    return frozenset(names), hazards


@lru_cache(8)
def _imports_at_top(text: bytes) -> tuple[str, ...]:
    """Return the names that the code imports before its first other statement."""
    names: list[str] = []
    for node in ast.parse(text).body:
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and not node.level:
            names += [f"{node.module}.{alias.name}" for alias in node.names]
        elif not (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)):
            break
    return tuple(names)


def _with_parents(name: str) -> Iterable[str]:
    """Yield `a`, `a.b` and `a.b.c` for `a.b.c`."""
    return (name[: word.end()] for word in re.finditer(r"\w+", name))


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
