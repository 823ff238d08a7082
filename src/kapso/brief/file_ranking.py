"""Which of a repository's files matter to an experiment."""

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
    if basename(path) in ("requirements.txt", "Makefile", "CMakeLists.txt"):
        return FileKind.SETTINGS
    return _KINDS.get(_suffix(path), FileKind.SOURCE)


def languages(path: str) -> tuple[str, ...]:
    return (*_LANGUAGES.get(_suffix(path), ()), _suffix(path))


class FileRanking:
    """Files by how strongly the texts given to `notice` name or import them."""

    def __init__(self, folder: SafeFolder, files: Sequence[str], rules: EditRules) -> None:
        self._folder = folder
        self._rules = rules
        self._weights: Counter[str] = Counter()
        self._files, self._paths, self._by_ending = _catalogue(tuple(files))

    def notice(self, text: str, weight: int) -> None:
        self._credit(_names_in(text[:SCANNED_BYTES]), weight)

    def notice_modules(self, text: str, weight: int) -> None:
        """For prose and commands, where "the parser" or `-m pkg.bench` may mean a file."""
        words = (word.strip(".").replace(".", "/") for word in _WORD.findall(text[:SCANNED_BYTES]))
        self._credit((f"{word}.{suffix}" for word in words for suffix in _MODULE_SUFFIXES), weight)

    def follow_imports(self) -> None:
        followed: set[str] = set()
        while len(followed) < _FOLLOWED_FILES:
            waiting = [
                p for p in self.related() if p not in followed and file_kind(p) is FileKind.SOURCE
            ]
            if not waiting:
                return
            followed.add(waiting[0])
            self.notice(self._folder.text(waiting[0], SCANNED_BYTES) or "", 0)

    def related(self) -> list[str]:
        weights = self._weights
        wanted = (path for path in weights if file_kind(path) is not FileKind.DATA)
        return sorted(
            wanted,
            key=lambda path: (file_kind(path) is FileKind.PROSE, -weights[path], file_kind(path)),
        )

    def editable(self) -> Iterator[str]:
        """The related files first, then other code. Prose comes only when the user chose it."""
        last = FileKind.PROSE if self._rules.editable else FileKind.SETTINGS
        others = (
            path for path in self._files if path not in self._weights and file_kind(path) <= last
        )
        return (path for path in chain(self.related(), others) if not self._rules.refusal(path))

    def is_essential(self, path: str) -> bool:
        return (
            file_kind(path) is FileKind.SOURCE
            or path in self._weights
            or bool(self._rules.editable)
        )

    def _credit(self, names: Iterable[str], weight: int) -> None:
        known = (name for name in names if name.rpartition("/")[2] in self._by_ending)
        paths = chain.from_iterable(map(self._find, dict.fromkeys(known)))
        self._weights.update(dict.fromkeys(paths, weight))

    def _find(self, name: str) -> list[str]:
        """Tracebacks put folders before a path, and imports leave some out."""
        parts = name[-1000:].split("/")
        for ending in ("/".join(parts[at:]) for at in range(len(parts))):
            if ending in self._paths:
                return [ending]
        found = [p for p in self._by_ending.get(_last_two(name), ()) if p.endswith(f"/{name}")]
        return found if len(found) <= 3 else []


@lru_cache(maxsize=4)
def _catalogue(files: tuple[str, ...]) -> tuple[list[str], set[str], dict[str, list[str]]]:
    """In order of likely interest, as a set, and by their endings. Most commits have the same."""
    hidden = (f"{PRIVATE_DIR}/", f"{DATA_DIR}/")
    shown = [path for path in files if not path.startswith(hidden) and not _LOCK_FILE.search(path)]
    shown.sort(key=lambda path: (path.startswith("."), file_kind(path), path.count("/")))
    by_ending: dict[str, list[str]] = defaultdict(list)
    for path in shown:
        for ending in {basename(path), _last_two(path)}:
            by_ending[ending].append(path)
    return shown, set(shown), by_ending


def expected_file(evaluator: str) -> str:
    """The file that an evaluator looks for in a repository that has no code yet."""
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
    """Most texts are the same from one experiment to the next."""
    names = [word.rstrip(".").removeprefix("./") for word in _WORD.findall(text)]
    for module in _imports(text, members=True):
        path = module.strip(".").replace(".", "/")
        names += (f"{path}.py", f"{path}/__init__.py")
    for name in _QUOTED_MODULE.findall(text):
        names += (f"{name.lstrip('./')}.{suffix}" for suffix in _MODULE_SUFFIXES)
    return tuple(dict.fromkeys(names))


def _imports(text: str, *, members: bool) -> Iterable[str]:
    for package, names, modules in _PYTHON_IMPORT.findall(text):
        yield from (part.split()[0] for part in (package or modules).split(",") if part.strip())
        if members:
            yield from (f"{package}.{name}" for name in re.findall(r"\w+", names))


def _last_two(path: str) -> str:
    return "/".join(path.split("/")[-2:])


def _suffix(path: str) -> str:
    return splitext(path)[1][1:].lower()
