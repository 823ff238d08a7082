"""Decides, from the traces of an evaluation, whether any experiment could change how it ends."""

from collections.abc import Collection, Iterator, Sequence
from pathlib import PurePosixPath

from kapso.journal.records import EvaluatorSpec
from kapso.scoring.evaluator_discovery import is_source, looks_like_evaluator
from kapso.scoring.tracing import Access, Trace
from kapso.workspace.edit_rules import EditRules
from kapso.workspace.layout import EVALUATION_DIR


class Dependence:
    """`files` are the baseline's, and `rules` say which paths an experiment may change."""

    def __init__(self, spec: EvaluatorSpec, files: Collection[str], rules: EditRules) -> None:
        self._spec, self._files, self._rules = spec, files, rules
        self._folders = {str(folder) for file in files for folder in PurePosixPath(file).parents}
        self._folders |= {".", EVALUATION_DIR}

    def is_possible(self, setups: Sequence[Trace], runs: Sequence[Trace]) -> bool:
        """False only if the traces prove that the command which failed ignores the code.

        `runs` are the evaluator's. There are none if the setup command failed.
        """
        if not (setups or runs) or not all(trace.complete for trace in (*setups, *runs)):
            return True
        builds_the_code = any(map(self._reaches_the_code, setups))
        if not runs:
            return builds_the_code
        if any(map(self._reaches_the_code, runs)):
            return True
        return builds_the_code and any(self._reaches_a_product(run, setups) for run in runs)

    def _reaches_the_code(self, trace: Trace) -> bool:
        return any(self._may_change(path, access) for path, access in self._in_worktree(trace))

    def _reaches_a_product(self, run: Trace, setups: Sequence[Trace]) -> bool:
        """Whether it asked for what the setup command wrote, or with other code might write."""
        written = {
            access.real
            for setup in setups
            for access in setup.accesses
            if access.kind == "write" and not access.error and access.real != "/dev/null"
        }
        return any(access.real in written for access in run.accesses) or any(
            path not in self._files for path, _ in self._in_worktree(run)
        )

    def _in_worktree(self, trace: Trace) -> Iterator[tuple[str, Access]]:
        """What it asked for there, but for bytecode caches and the mere presence of a folder."""
        for access in trace.accesses:
            for path in filter(None, map(trace.inside, {access.path, access.real})):
                is_passing_through = access.kind == "look" and path in self._folders
                if not (is_passing_through or "__pycache__" in path.split("/")):
                    yield path, access

    def _may_change(self, path: str, access: Access) -> bool:
        if self._rules.is_frozen(path) or self._is_the_missing_evaluator(path):
            return False
        if not self._rules.refusal(path) or path.partition("/")[0] == ".git":
            return True
        if self._rules.editable and self._rules.editable == self._spec.editable:
            # A task names its files exactly, so only the folders above them can gain one.
            return path == "." or any(name.startswith(f"{path}/") for name in self._spec.editable)
        # A glob may match a new file in any folder, and an absent path may be meant as a folder.
        return path not in self._files and not (access.error and PurePosixPath(path).suffix)

    def _is_the_missing_evaluator(self, path: str) -> bool:
        """An experiment could add it, but would then score itself."""
        words = [word.removeprefix("./") for word in (self._spec.command or "").split()]
        is_missing = not self._spec.files and path in words[:2] and path not in self._files
        return is_missing and is_source(path) and looks_like_evaluator(path)
