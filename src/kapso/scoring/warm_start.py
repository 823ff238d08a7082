"""A warm start forks an interpreter that has imported the libraries, where that is safe.

Each such interpreter is the evaluation's own command, confined as usual, and paused as Python
starts.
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
from kapso.runtime.sandbox import Shell
from kapso.scoring.guard import CHANGED, Guard, GuardFindings, GuardLog
from kapso.scoring.long_output import run_and_read
from kapso.scoring.request import EvaluationRequest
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
    log: GuardLog


class WarmStarts:
    """The warm interpreters of one evaluator, one for each worktree."""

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

    def can_serve(self, request: EvaluationRequest) -> bool:
        """Say whether forks could ever serve.

        They skip imports and fault pages in, which skews a time.
        """
        return sys.platform == "linux" and self._guard.is_plain_python and not request.timed

    def learn(self, shell: Shell, findings: GuardFindings) -> None:
        """Note the files and modules that a successful cold run loaded."""
        root = shell.worktree.resolve()
        for file in map(Path, [*findings.listed("main"), *findings.listed("files")]):
            if file.is_relative_to(root) and ".." not in file.parts:
                self._files.add(str(file.relative_to(root)))
            elif self._guard.private and file.is_relative_to(self._guard.private):
                self._files.add(str(file))
        if not self._main and (main := findings.listed("main")):
            self._main = main[-1].removeprefix(f"{root}/")
        for name in findings.listed("modules"):
            self._modules.setdefault(name, len(self._modules))

    async def run(
        self, request: EvaluationRequest, shell: Shell
    ) -> tuple[Exit, GuardFindings] | None:
        """Run the evaluation as a fork.

        Return None, having run nothing, if it needs a cold start.
        """
        if request.cold or not self._main or not self.can_serve(request):
            return None
        sources = self._sources(request, shell)
        has_settings = any(map(_SETTINGS_FILE.fullmatch, request.changed))
        if has_settings or WarmStartHazard.INSPECTS_ITS_PROCESS in sources.hazards:
            return None
        env = self._guard.environment(request, shell)
        changed = {CHANGED: env.pop(CHANGED)}
        place = shell.worktree, shell.env.get("CUDA_VISIBLE_DEVICES")
        interpreter = await self._suitable(
            self._idle.pop(place, None), shell, request.spec, env, sources
        )
        if interpreter is None:
            return None
        try:
            interpreter.log.clear()
            fork = partial(
                shell.fork,
                interpreter.fork_server,
                env=changed,
                seconds=request.seconds,
                exclusive=request.timed,
            )
            ended = await run_and_read(fork, shell.sandbox.redact)
        except CannotStart:
            interpreter.fork_server.close()
            return None
        finally:
            self._put_back(place, interpreter)
        return ended, interpreter.log.read(exited_cleanly=ended.status == 0)

    def _sources(self, request: EvaluationRequest, shell: Shell) -> ImportScan:
        root = str(shell.worktree)
        files = [*self._files, *(name for name in request.changed if name.endswith(".py"))]
        _, *folders = shell.env.get("PYTHONPATH", "").split(os.pathsep)
        return ImportScan((os.path.join(root, file) for file in files), [root, *folders])

    async def _suitable(
        self,
        present: _Interpreter | None,
        shell: Shell,
        spec: EvaluatorSpec,
        env: dict[str, str],
        sources: ImportScan,
    ) -> _Interpreter | None:
        """Return an interpreter that fits the code, which may be `present`, or None if none can.

        It fits if it has imported every package that the code imports, and nothing else.
        """
        wanted, surroundings = (
            self._libraries(shell, spec, sources),
            _surroundings(shell, self._guard.private, env),
        )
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
        started = await self._start(shell, env, wanted, surroundings)
        # Starting it has shown more of what its libraries do, so it is judged again.
        return started and await self._suitable(started, shell, spec, env, sources)

    def _is_shadowed(self, libraries: tuple[str, ...], sources: ImportScan) -> bool:
        return not self._lookups.get(libraries, frozenset()).isdisjoint(sources.own_modules)

    def _libraries(self, shell: Shell, spec: EvaluatorSpec, sources: ImportScan) -> tuple[str, ...]:
        """Return the libraries that the code imports, if importing them early changes nothing."""
        names, hazards = sources.imports, sources.hazards
        first: tuple[str, ...] = _NEEDED_FOR_OPENEVOLVE if spec.kind == "openevolve" else ()
        is_disturbed = WarmStartHazard.SEEDS_RANDOM in hazards and not self._drawing.isdisjoint(
            names
        )
        if is_disturbed or WarmStartHazard.PREPARES_IMPORTS in hazards:
            main = spec.script if first else None if " -m " in str(spec.command) else self._main
            names = sources.leading_imports(f"{shell.worktree}/{main}") if main else set()
        elif "kapso_referee" in names:
            first += (_NEEDED_FOR_CANDIDATES,)
        own = sources.own_modules | {"__main__"}
        known = (name for name in names if name in self._modules)
        wanted = (name for name in known if name.partition(".")[0] not in own)
        return (*first, *sorted(wanted, key=self._modules.__getitem__))

    async def _start(
        self, shell: Shell, env: dict[str, str], libraries: tuple[str, ...], surroundings: Hashable
    ) -> _Interpreter | None:
        kind = shell.env.get("PATH"), libraries
        if kind in self._unfit:
            return None
        for place in [place for place in self._idle if not place[0].exists()]:
            self._idle.pop(place).fork_server.close()
        fork_server, log, is_ready = ForkServer(), GuardLog(shell), False
        env = env | {"KAPSO_GUARD_PRELOAD": " ".join(libraries)}
        try:
            started = await self._guard.run(
                shell, env, log, _START_SECONDS, exclusive=False, fork_server=fork_server
            )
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
        noted = log.read(exited_cleanly=True)
        self._lookups[libraries] = frozenset(noted.listed("lookups"))
        self._drawing.update(noted.listed("drawing"))
        return _Interpreter(surroundings, libraries, fork_server, log)

    def _put_back(self, place: tuple[Path, str | None], interpreter: _Interpreter) -> None:
        if (
            interpreter.fork_server.is_open
            and self._idle.setdefault(place, interpreter) is not interpreter
        ):
            interpreter.fork_server.close()


def _surroundings(shell: Shell, private: Path | None, env: dict[str, str]) -> Hashable:
    """Return all that an interpreter is bound to. Confinement is by inode, and not by name."""
    paths = (shell.worktree, *shell.read, *shell.write, *filter(None, [private]))
    files = tuple((path, os.path.exists(path) and os.stat(path).st_ino) for path in paths)
    return shell.sandbox, files, tuple(shell.env.items()), tuple(env.items())
