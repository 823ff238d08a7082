"""This module reads a solution's folder, and decides which of its files are deployed."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from packaging.utils import canonicalize_name

from kapso.errors import InputError
from kapso.journal.launch import Launch, Origin, Outcome
from kapso.journal.records import EvaluatorSpec
from kapso.runtime.process import ProcessRunner
from kapso.scoring.evaluator_discovery import SCRIPT_NAMES
from kapso.user_files import read_user_text
from kapso.workspace import requirements
from kapso.workspace.layout import DATA_DIR, EVALUATION_DIR, JOURNAL_FILE, RUNS_FOLDER, STATE_DIR
from kapso.workspace.patterns import KEY_FILES, MAX_FILES, SECRETS, leads_to_data, walk
from kapso.workspace.python import Interpreter, active_python
from kapso.workspace.stored import read_journal

_LARGEST_SOURCE_BYTES = 2**20
_NOT_SOURCE_MARKERS = ("pyvenv.cfg", "conda-meta", "kapso_serving")  # environments and exports
_TEST = re.compile(r"(^|/)(tests?/|test_[^/]*$|conftest\.py$|setup\.py$)|_test\.py$")
_IMPORT = re.compile(
    r"(?:^|[;:])[ \t]*(?:from +(\w[\w.]*) +import\b|import +([\w., ]+))", re.MULTILINE
)


class Solution:
    """The code to deploy: a campaign's folder, or any other. Nothing is written to it.

    `launch`, `origin` and `evaluator` come from the campaign's journal, and are None for a plain
    folder.
    """

    def __init__(self, root: Path) -> None:
        self.root = root = Path(os.path.expanduser(root)).resolve()
        if not root.is_dir() or Path.home().is_relative_to(root):
            raise InputError(f"{root} is not a solution's folder. Name the one with its code.")
        self.launch: Launch | None = None
        self.origin: Origin | None = None
        self.evaluator: EvaluatorSpec | None = None
        self.is_unfinished = False
        if (root / STATE_DIR / JOURNAL_FILE).exists():
            with read_journal(root) as journal:
                self.launch, self.origin = journal.find(Launch), journal.find(Origin)
                self.evaluator = journal.find(EvaluatorSpec)
                self.is_unfinished = journal.find(Outcome) is None
        self.secrets: list[str] = []
        """The files that are left out because they may hold secrets."""
        self.files: dict[str, Path] = {}
        """The files that are deployed, each with its real path."""
        self.evaluation: dict[str, Path] = {}
        """The evaluator and its data, which are not deployed."""
        self._classify_files()

    @cached_property
    def sources(self) -> dict[str, str]:
        """The Python files that may be served, with their text."""
        served = (name for name in self.files if name.endswith(".py") and not _TEST.search(name))
        small = (name for name in served if self.files[name].stat().st_size < _LARGEST_SOURCE_BYTES)
        return {name: self.text(name) for name in small}

    @cached_property
    def code(self) -> str:
        """The text of all the `sources`, joined."""
        return "\n".join(self.sources.values())

    @cached_property
    def imports(self) -> set[str]:
        """The top-level modules that the code imports.

        They are found by a pattern, since parsing a large project takes seconds.
        """
        listed = (
            name for match in _IMPORT.findall(self.code) for name in "".join(match).split(",")
        )
        return {name.split()[0].partition(".")[0] for name in listed if name.strip()}

    @cached_property
    def evaluator_code(self) -> str:
        """The text of the evaluator's Python files, joined."""
        return "\n".join(self.text(name) for name in self.evaluation if name.endswith(".py"))

    @property
    def source_roots(self) -> list[str]:
        """The folders that the code is imported from."""
        has_src = (self.root / "src").is_dir() and "src/__init__.py" not in self.files
        return [".", *(self.origin.source_roots if self.origin else ["src"] * has_src)]

    def text(self, name: str) -> str:
        """Return the text of one of `files` or `evaluation`."""
        path = self.files.get(name) or self.evaluation[name]
        return path.read_text(encoding="utf-8-sig", errors="replace")

    def requirements(self, *, with_evaluator: bool = False) -> tuple[str, ...]:
        """Return the requirements that the solution's files declare."""
        files = self.files | self.evaluation if with_evaluator else self.files
        return requirements.declared(
            lambda name: read_user_text(files[name], "file") if name in files else ""
        )

    async def python(self, runner: ProcessRunner, say: Callable[[str], None]) -> Path:
        """Return the interpreter to serve with: the campaign's, or else the active one.

        If that lacks declared requirements, a virtual environment is built for them.
        """
        python = Path(self.origin.python) if self.origin else active_python()
        python = python if python.exists() else active_python()
        declared = self.requirements(with_evaluator=self.origin is not None)
        if not declared or _has_installed(python, declared):
            return python
        from kapso.workspace.virtualenvs import Virtualenvs

        environments = Virtualenvs(runner, await inspect_python(runner, python), say)
        built = await environments.environment_for(declared, self._users_requirements())
        return built / "bin" / "python" if built else python

    def _users_requirements(self) -> tuple[str, ...]:
        """Return the requirements that the user declared, as opposed to an agent.

        In a campaign, those are the baseline's.
        """
        if self.origin is None:
            return self.requirements()
        import pygit2

        with suppress(pygit2.GitError, KeyError):  # A copy may have left `.git` behind.
            tree = pygit2.Repository(str(self.root))[self.origin.commit].peel(pygit2.Tree)
            return requirements.declared(
                lambda name: tree[name].read_raw().decode("utf-8-sig") if name in tree else ""
            )
        return ()

    def _classify_files(self) -> None:
        """Put each file into `files`, `evaluation` or `secrets`."""
        own = {*SCRIPT_NAMES, *(self.evaluator.files if self.evaluator else ())}
        copy = self.origin.evaluation_copy if self.origin else None
        folders = (f"{EVALUATION_DIR}/", f"{copy or EVALUATION_DIR}/")
        for name, path in self._walk(self.root, ""):
            if SECRETS.match_file(name) or _is_private_key(name, path):
                self.secrets.append(name)
            elif name in own or name.startswith(folders) or path.is_dir():
                self.evaluation[name] = path
            else:
                self.files[name] = path
            if len(self.files) > MAX_FILES:
                raise InputError(f"{self.root} has over {MAX_FILES:,} files. Move the data out.")
        # A file of the evaluator is deployed after all if the solution imports it.
        if shared := {f"{name}.py" for name in self.imports} & own & self.evaluation.keys():
            self.files |= {name: self.evaluation[name] for name in shared}
            del self.sources, self.code, self.imports  # cached without those files

    def _walk(self, folder: Path, prefix: str) -> Iterator[tuple[str, Path]]:
        """Yield each file's name and real path, following the links that may be followed.

        A folder is yielded only if it holds the campaign's data.
        """
        excluded = {folder / name for name in (STATE_DIR, RUNS_FOLDER, DATA_DIR)}
        marks = [mark for name in _NOT_SOURCE_MARKERS for mark in folder.glob(f"*/{name}")]
        data = self.launch and self.launch.data_dir and Path(self.launch.data_dir).resolve()
        if (folder / DATA_DIR).is_dir():
            yield prefix + DATA_DIR, (folder / DATA_DIR).resolve()
        for name in walk(folder, excluded | {mark.parent for mark in marks}):
            path, real = folder / name, Path(os.path.realpath(folder / name))
            if path.is_symlink() and not self._may_follow(prefix + name, path, real):
                continue
            if real == data or (real.is_file() and not self._is_withheld(real)):
                yield prefix + name, real
            elif real.is_dir() and not prefix and name != DATA_DIR:
                yield from self._walk(real, f"{name}/")

    def _is_withheld(self, real: Path) -> bool:
        return not real.is_relative_to(self.root) and any(
            map(real.is_relative_to, self._withheld_folders)
        )

    @cached_property
    def _withheld_folders(self) -> list[str]:
        """The campaign's data and hidden answers, which a linked folder may contain."""
        if not (launch := self.launch) or not self.origin:
            return []
        private = (f"{each}/private" for each in (launch.eval_dir, launch.holdout_dir) if each)
        # A linked folder stays readable inside a hidden one, as it does for agents.
        open_above = {str(up) for link in self.origin.links.values() for up in Path(link).parents}
        folders = (launch.data_dir, launch.holdout_dir, *private, *set(launch.hide) - open_above)
        return [os.path.realpath(folder) for folder in folders if folder]

    def _may_follow(self, name: str, link: Path, real: Path) -> bool:
        """Tell whether a link may be followed. It must not bring in what is left out."""
        if self.origin and self.origin.links.get(name) == str(real):
            return True
        if real.is_relative_to(self.root):
            inner = real.relative_to(self.root).as_posix()
            excluded = inner.partition("/")[0] in (".", ".git", STATE_DIR, EVALUATION_DIR, DATA_DIR)
            return not excluded and not SECRETS.match_file(inner)
        # In a campaign, an agent may have made the link. One in a linked folder is the user's.
        is_users = self.origin is None or not link.is_relative_to(self.root)
        return is_users and leads_to_data(link, self.root)


async def inspect_python(runner: ProcessRunner, python: Path) -> Interpreter:
    """Ask an interpreter for its version and its packages, from an empty folder."""
    (empty := runner.scratch_path()).mkdir()
    return await Interpreter.inspect(runner, python, empty, ())


def _is_private_key(name: str, path: Path) -> bool:
    """Tell whether a file is a key. A certificate has the same ending, but code may need it."""
    is_certificate = name.endswith(".pem") and b"PRIVATE KEY" not in path.read_bytes()
    return KEY_FILES.match_file(name) and not is_certificate


def _has_installed(python: Path, declared: tuple[str, ...]) -> bool:
    """Tell whether a virtual environment meets `declared`, from the names of its folders.

    This is much faster than asking the interpreter. False also means that it cannot be told this
    way.
    """
    if not (python.parents[1] / "pyvenv.cfg").exists() or ";" in "".join(declared):
        return False
    folders = python.parents[1].glob("lib/*/site-packages/*.dist-info")
    parts = (folder.stem.partition("-") for folder in folders)
    installed = {str(canonicalize_name(name)): version for name, _, version in parts}
    return not requirements.lacking(declared, installed, {})
