"""`PeerTasks` recognises tasks that are laid out for OpenEvolve, ShinkaEvolve or SkyDiscover."""

import ast
import posixpath
import re
import shlex
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Literal, NoReturn

from kapso.errors import InputError
from kapso.journal.records import EvaluatorSpec
from kapso.scoring.static_analysis import imports_of, parse, strings_of
from kapso.workspace.layout import EVALUATION_DIR
from kapso_referee.skydiscover import CONTAINER_FOLDER

_HARBOR_FILES = ("instruction.md", "tests/test.sh", "environment/Dockerfile")
# The steps of a Dockerfile that Kapso's own Python and the folder itself can stand in for.
# SkyDiscover overrides ENTRYPOINT and CMD.
_PLAIN_STEP = re.compile(
    r"""FROM \s+ python(?::\S+)?
      | WORKDIR \s+ /benchmark/?
      | COPY (?:\s+ (?:\.|[\w*][\w.*-]*))+ \s+ (?:\.|/benchmark)/?
      | RUN \s+ (?:pip3?\s+install|chmod) \s [^;&|]+
      | (?:ENTRYPOINT|CMD|LABEL) \s .+""",
    re.VERBOSE | re.IGNORECASE,
)


@dataclass(frozen=True)
class PeerTasks:
    """Finds a task among `files`, which are relative to `root`."""

    root: Path
    files: Collection[str]
    is_editable: Callable[[str], bool]
    """Whether `--editable` names a file."""

    def find(self, folder: str, script: str | None) -> EvaluatorSpec | None:
        """Return the task in `folder`, whose own evaluation script is `script`, if it has one.

        `folder` is empty or ends in a slash. Raises `InputError` if the task cannot run unchanged.
        """
        if self._is_container(folder) and (spec := self._skydiscover(folder, folder)):
            return spec
        if script:
            return self._openevolve(folder, script) or self._shinka(folder, script)
        if not self._is_container(inner := f"{folder}evaluator/"):
            return None
        if spec := self._skydiscover(folder, inner):
            return spec
        raise InputError(
            f"{inner} is a SkyDiscover evaluator, but there is no program to improve. "
            "Add one beside that folder, with a name such as initial_program.py."
        )

    def refuse_harbor_task(self) -> None:
        """Raise `InputError` if the repository is a task in Harbor's layout."""
        if all(path in self.files for path in _HARBOR_FILES):
            _needs_docker("it is a Harbor task, whose tests run in environment/Dockerfile's image")

    def _openevolve(self, folder: str, script: str) -> EvaluatorSpec | None:
        if script != f"{folder}evaluator.py" or "evaluate" not in _functions(self.root / script):
            return None
        program = self._program(folder, "initial_program", "initial_prompt")
        return _spec("openevolve", script, program, []) if program else None

    def _shinka(self, folder: str, script: str) -> EvaluatorSpec | None:
        path, wanted = self.root / script, {"program_path", "results_dir"}
        if script != f"{folder}evaluate.py" or not wanted <= _options(path):
            return None
        if not (program := self._program(folder, "initial")):
            return None
        imported = (f"{folder}{name}.py" for name in sorted(imports_of(path) - {"initial"}))
        helpers = [file for file in imported if file in self.files and not self.is_editable(file)]
        return _spec("shinka", script, program, helpers)

    def _skydiscover(self, folder: str, container: str) -> EvaluatorSpec | None:
        if not (program := self._program(folder, "initial_program", "initial_prompt")):
            return None
        inside = sorted(path for path in self.files if path.startswith(container))
        self._refuse_if_bound_to_its_image(container, inside)
        modules = [
            path
            for path in inside
            if path.endswith(".py") and "/" not in path.removeprefix(container) and path != program
        ]
        whole = [container.rstrip("/")] if container != folder else []
        return _spec("skydiscover", f"{container}evaluate.sh", program, [*modules, *whole])

    def _is_container(self, folder: str) -> bool:
        """Say whether `folder` builds an image in which SkyDiscover would find `evaluate.sh`."""
        has_files = all(folder + name in self.files for name in ("Dockerfile", "evaluate.sh"))
        return has_files and bool(CONTAINER_FOLDER.search(self._text(f"{folder}Dockerfile")))

    def _refuse_if_bound_to_its_image(self, container: str, inside: Iterable[str]) -> None:
        """Raise `InputError` if the evaluator cannot run outside its Docker image."""
        dockerfile = f"{container}Dockerfile"
        for step in _statements(self._text(dockerfile)):
            if not _PLAIN_STEP.fullmatch(step):
                _needs_docker(f"{dockerfile} has the step `{' '.join(step.split())}`")
        for path in inside:
            if path.endswith(".py"):
                is_bound = any(map(CONTAINER_FOLDER.match, strings_of(self.root / path)))
            elif path.endswith(".sh") and path != f"{container}evaluate.sh":
                is_bound = any(map(CONTAINER_FOLDER.search, _statements(self._text(path))))
            else:
                continue
            if is_bound:
                _needs_docker(f"{path} uses the path /benchmark, which exists only in its image")

    def _program(self, folder: str, *stems: str) -> str | None:
        """Return the starting program. One at the root comes before one in `folder`."""
        named = sorted(path for path in self.files if PurePosixPath(path).stem in stems)
        for place in ("", folder.rstrip("/")):
            here = [path for path in named if posixpath.dirname(path) == place]
            for stem in stems:
                if found := [path for path in here if PurePosixPath(path).stem == stem]:
                    return self._only(found)
        return None

    def _only(self, programs: list[str]) -> str:
        """Return the one program, or the one that `--editable` names. Else raise `InputError`."""
        chosen = [path for path in programs if self.is_editable(posixpath.basename(path))]
        if len(chosen or programs) > 1:
            raise InputError(
                f"The task's program could be {' or '.join(programs)}. Name one with --editable."
            )
        return (chosen or programs)[0]

    def _text(self, path: str) -> str:
        return (self.root / path).read_text("utf-8-sig", errors="replace")


def _spec(
    layout: Literal["openevolve", "shinka", "skydiscover"],
    script: str,
    program: str,
    helpers: Iterable[str],
) -> EvaluatorSpec:
    name = posixpath.basename(program)
    return EvaluatorSpec(
        kind="openevolve",
        layout=layout,
        command=shlex.join(["python", "-m", f"kapso_referee.{layout}", script, name]),
        script=script,
        files=tuple(dict.fromkeys([script, *helpers])),
        editable=(name,),
        starter=program if program.startswith(f"{EVALUATION_DIR}/") else None,
    )


def _functions(script: Path) -> set[str]:
    """Return the names that the script defines as functions, or imports from other modules."""
    body = parse(script).body
    defined = {n.name for n in body if isinstance(n, ast.FunctionDef | ast.AsyncFunctionDef)}
    imported = (alias for node in body if isinstance(node, ast.ImportFrom) for alias in node.names)
    return defined | {alias.asname or alias.name for alias in imported}


def _options(script: Path) -> set[str]:
    """Return the script's `--options`, and its parameters, of which libraries make options."""
    parameters = {node.arg for node in ast.walk(parse(script)) if isinstance(node, ast.arg)}
    return parameters | {text[2:] for text in strings_of(script) if text.startswith("--")}


def _statements(text: str) -> list[str]:
    """Return the lines of a Dockerfile or a shell script, joined where they are continued."""
    code = "\n".join(line for line in map(str.strip, text.splitlines()) if line[:1] not in "#")
    return code.replace("\\\n", " ").splitlines()


def _needs_docker(reason: str) -> NoReturn:
    raise InputError(
        f"This task needs Docker, in which Kapso does not evaluate: {reason}. Install what it "
        "needs on this machine, and give the command that prints its score with --eval-command."
    )
