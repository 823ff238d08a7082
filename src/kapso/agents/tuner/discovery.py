"""This module finds a repository's parameters: the constants that the tuner may change."""

import hashlib
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath

from pathspec import GitIgnoreSpec

from kapso.agents.tuner.constants import Constant, Role, own_words, vocabulary, words
from kapso.agents.tuner.declarations import read_declarations
from kapso.agents.tuner.python_source import PythonSource
from kapso.agents.tuner.settings_files import json_constants, toml_constants, yaml_constants
from kapso.workspace.edit_rules import EditRules
from kapso.workspace.seeds import is_seed_name

EVERYTHING = "*"
MOST_PARAMETERS = 64  # and every declared one
_MOST_PARSED_FILES = 150
_LARGEST_FILE_BYTES = 300_000
_LARGEST_SETTINGS_FILE = 40_000  # characters; beyond this, or the next two, it is data
_MOST_SETTINGS = 200
_LIST_OF_DATA = re.compile(r"\[(?:[89]|\d\d+)\]|\]\[")

_SETTINGS_READERS: dict[str, Callable[[str], Iterator[Constant]]] = {
    ".json": json_constants,
    ".toml": toml_constants,
    ".yaml": yaml_constants,
    ".yml": yaml_constants,
}
_PROSE = (".md", ".rst", ".txt", ".adoc", ".ipynb", ".csv", ".tsv", ".jsonl", ".log")
_NOT_THE_PROGRAM = """
    .* *.lock *-lock.* *.lock.* *.schema.json package.json composer.json deno.json [tj]sconfig*.json
    pyproject.toml Cargo.toml uv.toml ruff.toml pixi.toml poetry.toml rustfmt.toml clippy.toml
    setup.py noxfile.py _version.py version.py mkdocs.y*ml *compose*.y*ml environment.y*ml
    codecov.y*ml azure-pipelines.y*ml appveyor.y*ml renovate.json pyrightconfig.json openapi.*
    doc/ docs/ node_modules/ vendor/ third_party/ site-packages/ migrations/
"""
_DATA_FOLDERS = vocabulary("data dataset datasets fixtures instances results outputs logs")
_UNTUNABLE_WORDS = vocabulary(
    "version verbose verbosity debug quiet silent logging loglevel progress print show plot exit "
    "errno dpi figsize inplace keepdim keepdims exist"
)
_UNTUNABLE_ENDINGS = vocabulary(
    "id pid port index idx col column axis status code indent pi reverse daemon flush strict check"
)
_UNTUNABLE_NAMES = re.compile(r"(?i)(?:^|\.)(?:__\w+__|n_jobs|log_(?:level|every|interval)\w*)$")
_STORED_ROLES = {0: "INLINE", 2: "LOCAL", 3: "ARGUMENT", 4: "SETTING", 5: "NAMED", 100: "DECLARED"}
_NUMBER = re.compile(r"(?<![\w.])[-+]?\.?\d[\w.]*(?:(?<=[eE])[-+]\d+)?")
_EVOLVE_BLOCK = re.compile(r"EVOLVE-BLOCK-START[^\n]*\n|EVOLVE-BLOCK-END")


@dataclass(frozen=True)
class Parameter:
    """A constant that the tuner could change, with the file and line that hold it."""

    path: str
    line: int
    constant: Constant

    @property
    def name(self) -> str:
        """The name that `--tune` matches. A number inside an expression has none."""
        return "" if self.constant.role is Role.INLINE else self.constant.name

    @property
    def label(self) -> str:
        """What the user sees: the name, or else the file and line."""
        return self.name or f"{self.path}:{self.line}"

    @property
    def is_declared(self) -> bool:
        """Whether a `kapso:` comment declares it."""
        return self.constant.role is Role.DECLARED

    def matches(self, glob: str) -> bool:
        """Match a `--tune` glob. Brackets stand for themselves, as in `layers[0]`."""
        if not self.name:
            return glob == EVERYTHING
        return fnmatchcase(self.name, glob.replace("[", "[[]"))


def read_texts(root: Path, files: Sequence[str]) -> dict[str, str]:
    """Read those of `files` that may hold constants."""
    texts = {}
    for path in files:
        file = root / path
        if file.is_symlink() or not file.is_file() or file.stat().st_size > _LARGEST_FILE_BYTES:
            continue
        if (text := source_text(path, file.read_bytes())) is not None:
            texts[path] = text
    return texts


def source_text(path: str, content: bytes) -> str | None:
    """Decode a small UTF-8 file that is not prose, keeping line ends and byte order mark."""
    if path.endswith(_PROSE) or len(content) > _LARGEST_FILE_BYTES:
        return None
    try:
        return content.decode()
    except UnicodeDecodeError:
        return None


def find_parameters(
    texts: Mapping[str, str], rules: EditRules, goal: str, tune: Sequence[str]
) -> list[Parameter]:
    """Find the constants that are declared or match a glob in `tune`, the likeliest first."""
    return permitted(find_candidates(texts, rules, goal, undeclared=bool(tune)), tune)


def permitted(candidates: Sequence[Parameter], tune: Sequence[str]) -> list[Parameter]:
    """Return the candidates that are declared or match `tune`, up to `MOST_PARAMETERS`."""
    parameters = [
        parameter
        for parameter in candidates
        if parameter.is_declared or any(map(parameter.matches, tune))
    ]
    return parameters[
        : max(sum(parameter.is_declared for parameter in parameters), MOST_PARAMETERS)
    ]


def find_candidates(
    texts: Mapping[str, str], rules: EditRules, goal: str, *, undeclared: bool = True
) -> list[Parameter]:
    """Find all that could be permitted, the likeliest first. Offsets skip a byte order mark.

    Raises `AgentUnavailable` for a declaration that cannot be followed.
    """
    texts = {path: text.removeprefix("\ufeff") for path, text in sorted(texts.items())}
    goal_words = set(words(goal))
    relevance = _relevance(texts, rules, goal)
    editable = sorted((p for p in texts if not rules.refusal(p)), key=lambda p: -relevance[p])
    found = _undeclared(texts, editable) if undeclared else {}
    parameters = [
        p for path in editable for p in _parameters_in(path, texts[path], found.get(path, []))
    ]

    def priority(parameter: Parameter) -> float:
        name = own_words(parameter.constant.name)
        named_in_goal = bool(name) and name <= goal_words
        return parameter.constant.role + relevance[parameter.path] + 4 * named_in_goal

    return sorted(parameters, key=priority, reverse=True)


def stable_names(parameters: Sequence[Parameter], texts: Mapping[str, str]) -> list[str]:
    """Name each parameter in a way that holds in other versions of the code, and in similar code.

    One with no name of its own is named by its line, with the numbers blanked out.
    """
    lines = {path: texts[path].split("\n") for path in {parameter.path for parameter in parameters}}
    names: dict[Parameter, str] = {}
    seen: Counter[tuple[str, str]] = Counter()
    for parameter in sorted(parameters, key=lambda parameter: parameter.constant.start):
        name = parameter.constant.name
        if parameter.label != name:
            line = lines[parameter.path][parameter.line - 1].strip("\ufeff \t\r")[:200]
            name = _NUMBER.sub("_", line)[:60]
        seen[parameter.path, name] += 1
        count = seen[parameter.path, name]
        names[parameter] = name if count == 1 else f"{name} ({count})"
    return [names[parameter] for parameter in parameters]


def fingerprint(parameters: Sequence[Parameter]) -> str:
    """Return a hash that identifies a search space, so that a later study can reuse its trials.

    Journals store this hash, so the text that is hashed must never change, even if the classes
    are renamed. A different hash would silently discard the tuning history on resume.
    """
    entries = []
    for parameter in parameters:
        constant, bounds = parameter.constant, parameter.constant.bounds
        role = f"<Role.{_STORED_ROLES[constant.role]}: {constant.role.value}>"
        limits = bounds and f"Bounds(low={bounds.low!r}, high={bounds.high!r}, log={bounds.log})"
        entries.append(
            f"Knob(path={parameter.path!r}, line={parameter.line}, "
            f"constant=Constant(start={constant.start}, end={constant.end}, "
            f"name={constant.name!r}, value={constant.value!r}, role={role}, "
            f"choices={constant.choices!r}, bounds={limits}))"
        )
    return hashlib.sha256(f"[{', '.join(entries)}]".encode()).hexdigest()[:12]


def _relevance(texts: Mapping[str, str], rules: EditRules, goal: str) -> dict[str, float]:
    """Score each file: highest if the evaluator or the goal names it, then if such a file does."""
    by_stem: dict[str, list[str]] = {}
    for path in texts:
        stem = PurePosixPath(path.removesuffix("/__init__.py")).stem
        by_stem.setdefault(stem, []).append(path)
    relevance = {path: -0.1 * path.count("/") for path in texts}
    frozen = tuple(rules.protected())
    naming = [goal, *(text for path, text in texts.items() if path.startswith(frozen))]
    for bonus in (6, 5, 4, 3):
        names = {name for text in naming for name in re.findall(r"[\w-]+", text)}
        reached = [path for name in names for path in by_stem.pop(name, ())]
        for path in reached:
            relevance[path] += bonus
        naming = [texts[path] for path in reached]
    return relevance


def _undeclared(texts: Mapping[str, str], paths: list[str]) -> dict[str, list[Constant]]:
    """Find the constants that have no declaration, in the first of `paths` that can be parsed."""
    skipped = GitIgnoreSpec.from_lines(_NOT_THE_PROGRAM.split())
    known = (path for path in paths if path.endswith((".py", *_SETTINGS_READERS)))
    found, seeds = {}, set()
    for path in (path for path in known if not skipped.match_file(path)):
        if path.endswith(".py"):
            source = PythonSource(texts[path])
            found[path] = list(source.constants())
            seeds |= source.seed_names()
        else:
            found[path] = _settings(PurePosixPath(path), texts[path])
        if len(found) == _MOST_PARSED_FILES:
            break
    return {path: [c for c in found[path] if _is_tunable(c.name, seeds)] for path in found}


def _settings(path: PurePosixPath, text: str) -> list[Constant]:
    """Return the constants of a settings file, or none if it looks like data."""
    in_data = _DATA_FOLDERS.intersection([*path.parts[:-1], path.stem])
    if len(text) > _LARGEST_SETTINGS_FILE or (in_data and "conf" not in str(path)):
        return []
    constants = list(_SETTINGS_READERS[path.suffix](text))
    if len(constants) > _MOST_SETTINGS:
        return []
    data = tuple(
        c.name[: m.start()] + "[" for c in constants if (m := _LIST_OF_DATA.search(c.name))
    )
    return [constant for constant in constants if not constant.name.startswith(("[", *data))]


def _is_tunable(name: str, seeds: set[str]) -> bool:
    """Return False if the name suggests a seed, an id or a switch for logging or the like."""
    own_name = name.rpartition(".")[2].partition("[")[0]
    if own_name in seeds or _UNTUNABLE_NAMES.search(name):
        return False
    parts = words(own_name)
    return _UNTUNABLE_WORDS.isdisjoint(parts) and _UNTUNABLE_ENDINGS.isdisjoint(parts[-1:])


def _parameters_in(path: str, text: str, undeclared: list[Constant]) -> Iterator[Parameter]:
    """Yield a file's parameters in order, except seeds, fixed ones and those outside blocks."""
    declared = read_declarations(path, text)
    if not (undeclared or declared.constants):
        return
    closed = [*declared.fixed, *_outside_blocks(text)]
    line, end = 1, 0
    # A declared constant sorts first, and so displaces the same one found without its comment.
    for constant in sorted(declared.constants + undeclared, key=lambda c: (c.start, -c.role)):
        is_seed = any(map(is_seed_name, re.findall(r"\w+", constant.name)))
        if constant.start >= end and not is_seed and not any(constant.start in s for s in closed):
            line += text.count("\n", end, constant.start)
            end = constant.end
            yield Parameter(path, line, constant)


def _outside_blocks(text: str) -> list[range]:
    """Return the spans outside EVOLVE blocks, with the markers' lines. Without blocks, none."""
    outside, start = [], 0
    opened: int | None = None
    for marker in _EVOLVE_BLOCK.finditer(text):
        if "START" in marker[0]:
            opened = opened or marker.end()
        elif opened:
            outside.append(range(start, opened))
            start, opened = text.rfind("\n", 0, marker.start()), None
    return [*outside, range(start, len(text))] if outside else []
