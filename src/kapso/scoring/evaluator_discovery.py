"""`find_evaluator` finds a campaign's evaluator, and tells its files from the solution's."""

import posixpath
import re
import shlex
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path, PurePosixPath

from kapso.errors import InputError
from kapso.journal.records import EvaluatorSpec
from kapso.scoring.peer_tasks import PeerTasks
from kapso.scoring.static_analysis import imports_of
from kapso.workspace.edit_rules import glob_spec, is_test
from kapso.workspace.layout import EVALUATION_DIR

SCRIPT_NAMES = ("evaluate.py", "evaluate.sh", "evaluator.py")
SOLUTION_NAMES = frozenset({"solution", "solver", "candidate", "submission"})
INTERPRETERS = {".py": "python", ".sh": "bash", ".js": "node", ".mjs": "node"}
BUILD_FILES = {
    "make": ("Makefile", "makefile", "GNUmakefile"),
    "npm": ("package.json",),
    "cargo": ("Cargo.toml",),
}

_BENCHMARK_FOLDER = re.compile(r"(?:bench|benches|benchmarks?)/")
_EVALUATOR_NAME = re.compile(
    r"(?:^|[\W_])(?:eval(?:uat\w+|s)?|bench(?:mark)?s?|scor(?:e|er|ing)|grade?r?|judge|tests?"
    r"|check(?:er)?|verif(?:y|ier)|validat(?:e|or)|measure|metrics?|harness|referee)(?:[\W_\d]|$)",
    re.IGNORECASE,
)
_ANSWERS_NAME = re.compile(r"(?:reference|answers|expected|oracle|ground_truth)\b")
_INTERPRETER = re.compile(r"python[\d.]*|pypy3?|(?:ba|z|da)?sh|node|ruby|perl|Rscript|julia|source")
_SOURCE = re.compile(r"\.(?:py|sh|c|cc|cpp|cu|rs|go|js|ts|java|jl|R|rb)$")
_VARIABLE_FOLDER = re.compile(r"^(?:\$\(.*\)|\$\{?\w+\}?)/")


def find_evaluator(
    worktree: Path,
    files: Sequence[str],
    *,
    eval_command: str | None,
    callback: bool,
    editable: Collection[str] = (),
) -> EvaluatorSpec | None:
    """Return how the code in `worktree` is evaluated, or None if an agent must write an evaluator.

    A callback comes first, then `eval_command`, and then a task or a script in the evaluation
    folder or the root. The globs in `editable` settle which scripts are the solution.
    """
    if callback:
        return EvaluatorSpec(kind="callback")
    repository = _EvaluatorFiles(worktree, files, editable)
    if eval_command is not None:
        if not eval_command.strip():
            raise InputError("--eval-command is empty. Give the command that prints the score.")
        own = tuple(dict.fromkeys(repository.run_by_shell(eval_command, "", set())))
        script = next(iter(own), None)
        return EvaluatorSpec(kind="command", command=eval_command, script=script, files=own)
    tasks = PeerTasks(worktree, repository.files, repository.is_editable)
    for folder in (f"{EVALUATION_DIR}/", ""):
        script = next(
            (folder + name for name in SCRIPT_NAMES if folder + name in repository.files), None
        )
        if spec := tasks.find(folder, script) or (repository.script(script) if script else None):
            return spec
    tasks.refuse_harbor_task()
    return None


def harness_files(
    worktree: Path,
    files: Collection[str],
    command: str,
    *,
    timed: bool = False,
    editable: Collection[str] = (),
) -> list[str]:
    """Return the files that define what `command` does, as opposed to the code that it runs.

    For a `timed` command, these include its data files, and its script unless that is all the
    code there is. What the globs in `editable` name is left out.
    """
    repository = _EvaluatorFiles(worktree, list(files), editable)
    words = [word.removeprefix("./") for word in re.findall(r"[^\s;&|<>=\"']+", command)]
    named = [word for word in words if word in files]
    found = list(repository.run_by_shell(command, "", set()))
    found += [file for word in words for file in BUILD_FILES.get(word, ()) if file in files]
    if timed:
        found += [path for path in named if not is_source(path)]
        scripts = [path for path in named if PurePosixPath(path).suffix in INTERPRETERS][:1]
        code = (path for path in files if is_source(path) and not is_test(path))
        if any(path not in scripts and not looks_like_evaluator(path) for path in code):
            found += scripts
        found += (path for path in files if _BENCHMARK_FOLDER.match(path))
    return [path for path in dict.fromkeys(found) if not repository.is_editable(path)]


def looks_like_evaluator(path: str) -> bool:
    """Say whether the file lies in the evaluation folder, or has a name such as `benchmark.py`."""
    name = PurePosixPath(path).stem
    return path.startswith(f"{EVALUATION_DIR}/") or bool(_EVALUATOR_NAME.search(name))


class _EvaluatorFiles:
    """Finds which of a repository's files a script or a command uses to evaluate the others."""

    def __init__(self, root: Path, files: Sequence[str], editable: Collection[str]) -> None:
        self.root, self.files = root, frozenset(files)
        self._editable = glob_spec(editable) if editable else None

    def script(self, path: str) -> EvaluatorSpec:
        """Return the spec of the evaluator whose main file is `path`."""
        command = f"python {path}" if path.endswith(".py") else f"bash {path}"
        files = tuple(dict.fromkeys([path, *self._run_by(path, {path})]))
        return EvaluatorSpec(kind="script", command=command, script=path, files=files)

    def _run_by(self, script: str, seen: set[str]) -> Iterator[str]:
        """Yield the evaluator's other files that `script` runs or imports."""
        if script.endswith(".sh"):
            text = (self.root / script).read_text("utf-8-sig", errors="replace")
            yield from self.run_by_shell(text, posixpath.dirname(script), seen)
        elif script.endswith(".py"):
            yield from self._helpers_of(script)

    def _helpers_of(self, script: str) -> list[str]:
        """Return imported modules such as `metrics.py`, unless nothing else is left to evaluate."""
        names = imports_of(self.root / script)
        folders = {posixpath.dirname(script), "", "src"}
        places = (
            posixpath.join(at, name + end)
            for at in folders
            for name in names
            for end in (".py", "/__init__.py")
        )
        imported = sorted(self.files.intersection(places))
        helpers = [
            path
            for path in imported
            if looks_like_evaluator(path) or _ANSWERS_NAME.match(posixpath.basename(path))
        ]
        has_subject = len(helpers) < len(imported) or "kapso_referee" in names
        return [path for path in helpers if has_subject and not self.is_editable(path)]

    def run_by_shell(self, text: str, folder: str, seen: set[str]) -> Iterator[str]:
        """Yield the evaluator's files that the shell code `text` runs when started in `folder`."""
        for words in _simple_commands(text):
            if words[0] == "cd" and len(words) > 1:
                folder = words[1]
                continue
            for path in self._evaluators_among(words, folder):
                if path not in seen:
                    seen.add(path)
                    yield path
                    yield from self._run_by(path, seen)

    def _evaluators_among(self, words: list[str], folder: str) -> list[str]:
        """Return the evaluator's files in one command.

        That is its program, if it is an evaluator. The program's arguments are what it evaluates.
        """
        found = [
            self._file(word, before, folder)
            for before, word in zip(["", *words], words, strict=False)
        ]
        paths = [path for path in found if path]
        if not paths:
            return []
        leading = [word for word in words[: found.index(paths[0])] if "=" not in word]
        is_program = not leading or any(
            _INTERPRETER.fullmatch(posixpath.basename(w)) for w in leading
        )
        if is_program and self._is_evaluator(paths[0], paths[1:]):
            return paths[:1]
        # A compiler's or a test runner's arguments, which only their names tell apart.
        others = [] if is_program else [path for path in paths if not self.is_editable(path)]
        return [path for path in others if looks_like_evaluator(path) and is_source(path)]

    def _file(self, word: str, before: str, folder: str) -> str | None:
        """Return the repository's file that `word` names, where it follows the word `before`."""
        word = (
            _VARIABLE_FOLDER.sub("", word).lstrip("/") if "$" in word or word[:1] == "/" else word
        )
        module = word.replace(".", "/")
        names = [f"{module}.py", f"{module}/__main__.py"] if before == "-m" else [word]
        places = (posixpath.join(base, name) for base in (folder, "", "src") for name in names)
        return next((path for path in map(posixpath.normpath, places) if path in self.files), None)

    def _is_evaluator(self, program: str, arguments: list[str]) -> bool:
        if self._editable:
            return not self.is_editable(program)
        if looks_like_evaluator(program) or any(map(is_source, arguments)):
            return True
        imports = imports_of(self.root / program) if program.endswith(".py") else set()
        return bool(imports & {*SOLUTION_NAMES, "kapso_referee"})

    def is_editable(self, path: str) -> bool:
        """Say whether `--editable` names the file. It never opens the evaluation folder."""
        inside = path.startswith(f"{EVALUATION_DIR}/")
        return not inside and self._editable is not None and self._editable.match_file(path)


def is_source(path: str) -> bool:
    """Say whether the file's suffix is that of a programming language."""
    return bool(_SOURCE.search(path))


def _simple_commands(text: str) -> Iterator[list[str]]:
    """Yield the words of each command in shell code, substitutions included.

    This is only near enough to the shell's own reading to find file names.
    """
    text = re.sub(r"\$\(dirname [^()\n]{0,80}\)", "$HERE", text.replace("\\\n", " "))
    for line in text.splitlines():
        uncommented = re.split(r"(?:^|\s)#", line, maxsplit=1)[0]
        for part in re.split(r"[;&|()`]|[<>]+\s*[^\s;&|()]*", uncommented):
            try:
                words = shlex.split(part)
            except ValueError:  # The split above cut through a quotation.
                words = [word.strip("\"'") for word in part.split()]
            if words:
                yield words
