"""Keeps the candidate's files from standing in for modules that the evaluation needs."""

from __future__ import annotations

import os
import sys
from _frozen_importlib_external import PathFinder

from kapso_referee.guard.guard_state import CANDIDATE, LIBRARY, Scene, frames, instruction, setting

_GUARD = os.path.dirname(__file__)
_EVALUATION_DIR = "kapso_evaluation"


class Imports:
    def __init__(self, scene: Scene) -> None:
        self._scene = scene
        self._first_path = list(
            filter(None, [*sys.path, *os.environ["KAPSO_GUARD_PATH"].split(":")])
        )
        prefixes = (sys.prefix, sys.base_prefix)
        self._installed = [
            entry for entry in sys.path if entry.startswith(prefixes) or entry.endswith("-packages")
        ]

    def refuse_shadow(self, name: str, path: str) -> None:
        if self._shadows(name):
            file = os.path.relpath(path, self._scene.root)
            reason = f"{file} shadows the module {name}, which the evaluation needs. Rename it"
            self._scene.breach(f"shadow {name}", reason)

    def refuse_intruder(self, path: str) -> None:
        """An evaluator that uses `candidate()` loads no changed file that it did not before."""
        if "kapso_referee" not in self._scene.needs:
            return
        file = os.path.relpath(path, self._scene.root)
        if {file, "*"}.intersection(setting("CHANGED")):
            reason = f"{file} would run inside the evaluator's process. Rename it"
            self._scene.breach(f"load {file}", reason)

    def path_leads_elsewhere(self) -> bool:
        """Whether the code has put a folder on the path that is neither installed nor its own."""
        usual = (sys.prefix, sys.base_prefix, *self._first_path)
        added = (str(entry) for entry in sys.path if not str(entry).startswith(usual))
        return any(self._scene.owner(entry) == LIBRARY for entry in added)

    def _shadows(self, name: str) -> bool:
        machinery = ("<frozen", _GUARD)
        importer = next(
            (f for f in frames() if not f.f_code.co_filename.startswith(machinery)), None
        )
        owner = self._scene.owner(importer.f_code.co_filename) if importer else LIBRARY
        # A library that names a module means an installed one, even if it is optional and absent.
        if importer and owner == LIBRARY and instruction(importer) == "IMPORT_NAME":
            return True
        return (name in self._scene.needs or owner != CANDIDATE) and self._exists_elsewhere(name)

    def _exists_elsewhere(self, name: str) -> bool:
        # A folder without __init__.py, such as private/, loses to any file of its name.
        own = PathFinder.find_spec(name, [os.path.join(self._scene.root, _EVALUATION_DIR)])
        installed = PathFinder.find_spec(name, self._installed)
        return name == _EVALUATION_DIR or bool(own or (installed and installed.origin))
