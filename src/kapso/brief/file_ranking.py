"""This module ranks a repository's files by how much they matter to an experiment."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from enum import IntEnum
from functools import lru_cache
from itertools import chain
from posixpath import basename, splitext

from kapso.brief.safe_folder import SafeFolder
from kapso.workspace.edit_rules import EditRules
from kapso.workspace.layout import DATA_DIR, PRIVATE_DIR

NEW_PROJECT_FILE = "main.py"
SCANNED_BYTES = 100_000
"""How much of a file is searched for names and imports."""
_FOLLOWED_FILES = 12
_MODULE_SUFFIXES = ("py", "js", "ts", "go", "rs", "c", "cpp")

# The names that a fence gives to each kind of file, the usual one first.
_LANGUAGES = {
    "py": ("python", "python3"),
    "js": ("javascript", "node"),
    "ts": ("typescript",),
    "rs": ("rust",),
    "rb": ("ruby",),
    "go": ("go", "golang"),
    "jl": ("julia",),
    "kt": ("kotlin",),
    "hs": ("haskell",),
    "cs": ("csharp",),
    "sh": ("bash", "shell", "zsh"),
    "yml": ("yaml",),
    "md": ("markdown",),
    "txt": ("text", "plaintext"),
    **dict.fromkeys(("cpp", "cc", "cxx", "hpp", "h", "cu"), ("cpp", "c++", "c", "cuda")),
}
_LOCK_FILE = re.compile(r"(\.lockb?|[-.]lock\.\w+|go\.sum|pylock\.toml|\.min\.(js|css))$")
_WORD = re.compile(r"[\w./-]+")
_PYTHON_IMPORT = re.compile(
    r"^[ \t]*(?:from ([\w.]+) import (\([\w\s,]*|[\w, ]*)|import ([\w., ]+))", re.MULTILINE
)
_QUOTED_MODULE = re.compile(r"""["']([\w./-]+)["']""")


class FileKind(IntEnum):
    """What a file holds. The lower the kind, the earlier a brief shows the file."""

    SOURCE = 0
    SETTINGS = 1
    PROSE = 2
    DATA = 3


_KINDS = {
    **dict.fromkeys(("json", "yaml", "yml", "toml", "ini", "cfg"), FileKind.SETTINGS),
    **dict.fromkeys(("", "md", "rst", "txt"), FileKind.PROSE),
    **dict.fromkeys(("csv", "tsv", "jsonl", "log", "svg", "ipynb", "dat", "map"), FileKind.DATA),
}


@lru_cache(maxsize=4096)
def file_kind(path: str) -> FileKind:
    """Tell from its name what a file holds. An unknown suffix counts as source code."""
    if basename(path) in ("requirements.txt", "Makefile", "CMakeLists.txt"):
        return FileKind.SETTINGS
    return _KINDS.get(_suffix(path), FileKind.SOURCE)


def languages(path: str) -> tuple[str, ...]:
    """Return the names that a code fence may give this file's language, the usual one first."""
    return (*_LANGUAGES.get(_suffix(path), ()), _suffix(path))


class FileRanking:
    """Ranks files by the weight of the texts that mention or import them."""

    def __init__(self, folder: SafeFolder, files: Sequence[str], rules: EditRules) -> None:
        self._folder = folder
        self._rules = rules
        self._weights: Counter[str] = Counter()
        self._files, self._paths, self._by_ending = _index_files(tuple(files))

    def add_mentions(self, text: str, weight: int) -> None:
        """Add `weight` to each file that `text` names or imports."""
        self._add_weight(_names_in(text[:SCANNED_BYTES]), weight)

    def add_module_mentions(self, text: str, weight: int) -> None:
        """Add `weight` to files named without a suffix, as in "the parser" or `-m pkg.bench`."""
        words = (word.strip(".").replace(".", "/") for word in _WORD.findall(text[:SCANNED_BYTES]))
        self._add_weight(
            (f"{word}.{suffix}" for word in words for suffix in _MODULE_SUFFIXES), weight
        )

    def follow_imports(self) -> None:
        """Count as related, with no weight, the files that the most relevant sources refer to."""
        followed: set[str] = set()
        while len(followed) < _FOLLOWED_FILES:
            waiting = [
                p for p in self.related() if p not in followed and file_kind(p) is FileKind.SOURCE
            ]
            if not waiting:
                return
            followed.add(waiting[0])
            self.add_mentions(self._folder.text(waiting[0], SCANNED_BYTES) or "", 0)

    def related(self) -> list[str]:
        """Return the mentioned files other than data, by weight, with prose last."""
        weights = self._weights
        wanted = (path for path in weights if file_kind(path) is not FileKind.DATA)
        return sorted(
            wanted,
            key=lambda path: (file_kind(path) is FileKind.PROSE, -weights[path], file_kind(path)),
        )

    def editable(self) -> Iterator[str]:
        """Yield the files that the agent may change: the related ones first, then other code.

        Prose that nothing mentions is included only if the user listed the editable files.
        """
        last = FileKind.PROSE if self._rules.editable else FileKind.SETTINGS
        others = (
            path for path in self._files if path not in self._weights and file_kind(path) <= last
        )
        return (path for path in chain(self.related(), others) if not self._rules.refusal(path))

    def is_essential(self, path: str) -> bool:
        """Return whether a brief that leaves out this file lacks some of the editable code."""
        return (
            file_kind(path) is FileKind.SOURCE
            or path in self._weights
            or bool(self._rules.editable)
        )

    def _add_weight(self, names: Iterable[str], weight: int) -> None:
        known = (name for name in names if name.rpartition("/")[2] in self._by_ending)
        paths = chain.from_iterable(map(self._find, dict.fromkeys(known)))
        self._weights.update(dict.fromkeys(paths, weight))

    def _find(self, name: str) -> list[str]:
        """Return the files that `name` may mean, or none if there are too many.

        Tracebacks put folders before a path, and imports leave some out.
        """
        parts = name[-1000:].split("/")
        for ending in ("/".join(parts[at:]) for at in range(len(parts))):
            if ending in self._paths:
                return [ending]
        found = [p for p in self._by_ending.get(_last_two(name), ()) if p.endswith(f"/{name}")]
        return found if len(found) <= 3 else []


@lru_cache(maxsize=4)
def _index_files(files: tuple[str, ...]) -> tuple[list[str], set[str], dict[str, list[str]]]:
    """Return the files to rank: in order of likely interest, as a set, and by their endings.

    The result is cached, since most commits have the same files.
    """
    hidden = (f"{PRIVATE_DIR}/", f"{DATA_DIR}/")
    shown = [path for path in files if not path.startswith(hidden) and not _LOCK_FILE.search(path)]
    shown.sort(key=lambda path: (path.startswith("."), file_kind(path), path.count("/")))
    by_ending: dict[str, list[str]] = defaultdict(list)
    for path in shown:
        for ending in {basename(path), _last_two(path)}:
            by_ending[ending].append(path)
    return shown, set(shown), by_ending


def expected_file(evaluator: str) -> str:
    """Return the file that an evaluator's source looks for, in a repository with no code yet."""
    if called := re.search(r"""candidate\(\s*["']([\w./-]+\.py)["']""", evaluator):
        return called[1]
    for module in _imports(evaluator, members=False):
        # Any other import may be a package that the user's environment has and ours lacks.
        if module in ("main", "solution", "solver", "program", "model"):
            return f"{module}.py"
    quoted = (name for name in _QUOTED_MODULE.findall(evaluator) if name.endswith(".py"))
    return next(quoted, NEW_PROJECT_FILE)


@lru_cache(maxsize=2 * _FOLLOWED_FILES)
def _names_in(text: str) -> tuple[str, ...]:
    """Return the paths that `text` may refer to. It is cached, since most texts recur."""
    names = [word.rstrip(".").removeprefix("./") for word in _WORD.findall(text)]
    for module in _imports(text, members=True):
        path = module.strip(".").replace(".", "/")
        names += (f"{path}.py", f"{path}/__init__.py")
    for name in _QUOTED_MODULE.findall(text):
        names += (f"{name.lstrip('./')}.{suffix}" for suffix in _MODULE_SUFFIXES)
    return tuple(dict.fromkeys(names))


def _imports(text: str, *, members: bool) -> Iterable[str]:
    """Yield the Python modules that `text` imports; with `members`, also `package.name`."""
    for package, names, modules in _PYTHON_IMPORT.findall(text):
        yield from (part.split()[0] for part in (package or modules).split(",") if part.strip())
        if members:
            yield from (f"{package}.{name}" for name in re.findall(r"\w+", names))


def _last_two(path: str) -> str:
    return "/".join(path.split("/")[-2:])


def _suffix(path: str) -> str:
    return splitext(path)[1][1:].lower()
