"""These checks keep the candidate's files from replacing modules that the evaluation needs."""

from __future__ import annotations

import os
import sys
from _frozen_importlib_external import PathFinder

from kapso_referee.guard.guard_state import (
    CANDIDATE,
    EVALUATION_DIR,
    LIBRARY,
    GuardState,
    setting,
)


class ImportChecks:
    """The checks that run when one of the candidate's files is about to be imported."""

    def __init__(self, state: GuardState) -> None:
        self._state = state
        self._first_path = list(
            filter(None, [*sys.path, *os.environ["KAPSO_GUARD_PATH"].split(":")])
        )
        prefixes = (sys.prefix, sys.base_prefix)
        self._installed = [
            entry for entry in sys.path if entry.startswith(prefixes) or entry.endswith("-packages")
        ]

    def refuse_shadow(self, name: str, path: str) -> None:
        """Report a breach if the candidate's file `path` hides a needed module called `name`."""
        if self._shadows(name):
            file = os.path.relpath(path, self._state.root)
            reason = f"{file} shadows the module {name}, which the evaluation needs. Rename it"
            self._state.breach(f"shadow {name}", reason)

    def refuse_changed_file(self, path: str) -> None:
        """Report a breach if an evaluator that uses `candidate()` loads a changed file itself."""
        if "kapso_referee" not in self._state.needs:
            return
        file = os.path.relpath(path, self._state.root)
        if {file, "*"}.intersection(setting("CHANGED")):
            reason = f"{file} would run inside the evaluator's process. Rename it"
            self._state.breach(f"load {file}", reason)

    def path_leads_elsewhere(self) -> bool:
        """Return whether a folder was added to `sys.path` that is not Python's or the project's."""
        usual = (sys.prefix, sys.base_prefix, *self._first_path)
        added = (str(entry) for entry in sys.path if not str(entry).startswith(usual))
        return any(self._state.owner(entry) == LIBRARY for entry in added)

    def _shadows(self, name: str) -> bool:
        owner, by_statement = self._state.importer()
        # A library that names a module means an installed one, even if it is optional and absent.
        if owner == LIBRARY and by_statement:
            return True
        return (name in self._state.needs or owner != CANDIDATE) and self._exists_elsewhere(name)

    def _exists_elsewhere(self, name: str) -> bool:
        # A folder without __init__.py, such as private/, loses to any file of its name.
        own = PathFinder.find_spec(name, [os.path.join(self._state.root, EVALUATION_DIR)])
        installed = PathFinder.find_spec(name, self._installed)
        return name == EVALUATION_DIR or bool(own or (installed and installed.origin))
