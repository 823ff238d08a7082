"""Decides when an evaluation may be a fork of a warm interpreter, and keeps those interpreters.

Each one is the evaluation's own command, in its own confinement, held up as Python starts.
"""

import os
import re
import sys
from collections.abc import Hashable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from kapso.journal.records import EvaluatorSpec
from kapso.runtime.process import CannotStart, Exit, ForkServer
from kapso.scoring.guard import CHANGED, Guard, Notes, NotesFile
from kapso.scoring.job import Job
from kapso.scoring.long_output import run_and_read
from kapso.scoring.static_analysis import ImportScan, WarmStartHazard

# Libraries read these from the working folder as they are imported.
_SETTINGS_FILE = re.compile(r"\.(?!git)[^/]*|[^/.]*rc|[^/]*\.(?:dist|egg)-info/.*")
_NEEDED_FOR_OPENEVOLVE = ("runpy", "importlib.util", "json")
_NEEDED_FOR_CANDIDATES = "kapso_referee.launcher"
_START_SECONDS = 120


@dataclass
class _Interpreter:
    surroundings: Hashable
    libraries: tuple[str, ...]
    fork_server: ForkServer
    notes: NotesFile


class WarmStarts:
    def __init__(self, guard: Guard) -> None:
        self._guard = guard
        self._files: set[str] = set()
        """The project's files that cold runs have loaded, relative to the worktree."""
        self._main = ""
        self._modules: dict[str, int] = {}
        """What cold runs have imported, with its place in their order."""
        self._drawing: set[str] = set()
        """The libraries that draw from `random` as they are imported."""
        self._lookups: dict[tuple[str, ...], frozenset[str]] = {}
        self._unfit: set[tuple[str | None, tuple[str, ...]]] = set()
        self._idle: dict[tuple[Path, str | None], _Interpreter] = {}

    def can_serve(self, job: Job) -> bool:
        return sys.platform == "linux" and self._guard.is_plain_python and not job.timed

    def learn(self, job: Job, notes: Notes) -> None:
        """From a cold run that went well."""
        root = job.shell.worktree.resolve()
        for file in map(Path, [*notes.listed("main"), *notes.listed("files")]):
            if file.is_relative_to(root) and ".." not in file.parts:
                self._files.add(str(file.relative_to(root)))
            elif job.private and file.is_relative_to(job.private):
                self._files.add(str(file))
        if not self._main and (main := notes.listed("main")):
            self._main = main[-1].removeprefix(f"{root}/")
        for name in notes.listed("modules"):
            self._modules.setdefault(name, len(self._modules))

    async def run(self, job: Job, spec: EvaluatorSpec) -> tuple[Exit, NotesFile] | None:
        """None if nothing has run, and a cold start is needed."""
        if job.cold or not self._main or not self.can_serve(job):
            return None
        sources = self._sources(job)
        has_settings = any(map(_SETTINGS_FILE.fullmatch, job.changed))
        if has_settings or WarmStartHazard.INSPECTS_ITS_PROCESS in sources.hazards:
            return None
        env = self._guard.environment(spec, job)
        changed = {CHANGED: env.pop(CHANGED)}
        place = job.shell.worktree, job.shell.env.get("CUDA_VISIBLE_DEVICES")
        interpreter = await self._suitable(self._idle.pop(place, None), job, spec, env, sources)
        if interpreter is None:
            return None
        try:
            interpreter.notes.clear()
            fork = partial(
                job.shell.fork,
                interpreter.fork_server,
                env=changed,
                seconds=job.seconds,
                exclusive=job.exclusive,
            )
            ended = await run_and_read(fork, job.shell.sandbox.redact)
        except CannotStart:
            interpreter.fork_server.close()
            return None
        finally:
            self._put_back(place, interpreter)
        return ended, interpreter.notes

    def _sources(self, job: Job) -> ImportScan:
        root = str(job.shell.worktree)
        files = [*self._files, *(name for name in job.changed if name.endswith(".py"))]
        _, *folders = job.shell.env.get("PYTHONPATH", "").split(os.pathsep)
        return ImportScan((os.path.join(root, file) for file in files), [root, *folders])

    async def _suitable(
        self,
        present: _Interpreter | None,
        job: Job,
        spec: EvaluatorSpec,
        env: dict[str, str],
        sources: ImportScan,
    ) -> _Interpreter | None:
        """One that holds nothing which this code does not import, and each package that it does."""
        wanted, surroundings = self._libraries(job, spec, sources), _surroundings(job, env)
        if present:
            held = set(present.libraries)
            lacking = {name for name in wanted if "." not in name} - held - sys.stdlib_module_names
            if present.surroundings == surroundings and not lacking:
                if held.issubset(wanted) and not self._is_shadowed(present.libraries, sources):
                    return present
                # What differs between experiments is left for each of them to import.
                wanted = tuple(name for name in wanted if name in held)
            present.fork_server.close()
        if self._is_shadowed(wanted, sources):
            return None
        started = await self._start(job, env, wanted, surroundings)
        # Starting it has shown more of what its libraries do, so it is judged again.
        return started and await self._suitable(started, job, spec, env, sources)

    def _is_shadowed(self, libraries: tuple[str, ...], sources: ImportScan) -> bool:
        return not self._lookups.get(libraries, frozenset()).isdisjoint(sources.own_modules)

    def _libraries(self, job: Job, spec: EvaluatorSpec, sources: ImportScan) -> tuple[str, ...]:
        """What this code imports, and could not tell from having been imported beforehand."""
        names, hazards = sources.imports, sources.hazards
        first: tuple[str, ...] = _NEEDED_FOR_OPENEVOLVE if spec.kind == "openevolve" else ()
        is_disturbed = WarmStartHazard.SEEDS_RANDOM in hazards and not self._drawing.isdisjoint(
            names
        )
        if is_disturbed or WarmStartHazard.PREPARES_IMPORTS in hazards:
            main = spec.script if first else None if " -m " in str(spec.command) else self._main
            names = sources.leading_imports(f"{job.shell.worktree}/{main}") if main else set()
        elif "kapso_referee" in names:
            first += (_NEEDED_FOR_CANDIDATES,)
        own = sources.own_modules | {"__main__"}
        known = (name for name in names if name in self._modules)
        wanted = (name for name in known if name.partition(".")[0] not in own)
        return (*first, *sorted(wanted, key=self._modules.__getitem__))

    async def _start(
        self, job: Job, env: dict[str, str], libraries: tuple[str, ...], surroundings: Hashable
    ) -> _Interpreter | None:
        kind = job.shell.env.get("PATH"), libraries
        if kind in self._unfit:
            return None
        for place in [place for place in self._idle if not place[0].exists()]:
            self._idle.pop(place).fork_server.close()
        fork_server, notes, is_ready = ForkServer(), NotesFile(job), False
        env = env | {"KAPSO_GUARD_PRELOAD": " ".join(libraries)}
        try:
            started = await self._guard.run(job, env, notes, _START_SECONDS, fork_server)
            # What a library prints as it is imported would be missing from each run's output.
            is_ready = not (started.status or started.stdout or started.stderr)
        except CannotStart:
            pass  # If the fault is not the warm start's, the cold one reports it.
        finally:
            if not is_ready:
                fork_server.close()
        if not is_ready:
            self._unfit.add(kind)
            return None
        noted = notes.read(exited_cleanly=True)
        self._lookups[libraries] = frozenset(noted.listed("lookups"))
        self._drawing.update(noted.listed("drawing"))
        return _Interpreter(surroundings, libraries, fork_server, notes)

    def _put_back(self, place: tuple[Path, str | None], interpreter: _Interpreter) -> None:
        if (
            interpreter.fork_server.is_open
            and self._idle.setdefault(place, interpreter) is not interpreter
        ):
            interpreter.fork_server.close()


def _surroundings(job: Job, env: dict[str, str]) -> Hashable:
    """All that an interpreter is bound to. Its confinement holds files, and not their names."""
    shell = job.shell
    paths = (shell.worktree, *shell.read, *shell.write, *filter(None, [job.private]))
    files = tuple((path, os.path.exists(path) and os.stat(path).st_ino) for path in paths)
    return shell.sandbox, files, tuple(shell.env.items()), tuple(env.items())
