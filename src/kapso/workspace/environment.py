"""The execution environment is where a campaign's code runs.

It lends worktrees of the campaign's repository, and confined shells with the right Python and GPUs.
"""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal

from kapso.config import Config
from kapso.errors import InputError
from kapso.journal.launch import Launch, Origin
from kapso.runtime.gpus import Gpus
from kapso.runtime.process import ProcessRunner
from kapso.runtime.redaction import engine_secrets
from kapso.runtime.sandbox import Sandbox, Shell
from kapso.workspace import requirements
from kapso.workspace.inputs import InputWatcher
from kapso.workspace.layout import RUNS_FOLDER, STATE_DIR
from kapso.workspace.python import Interpreter
from kapso.workspace.repository import Changes, ExperimentWorkspace, link_entry
from kapso.workspace.requirements import PACKAGES
from kapso.workspace.session import ExperimentSession, remove_tree
from kapso.workspace.snapshot import is_url
from kapso.workspace.virtualenvs import Virtualenvs

INPUTS_FILE = f"{STATE_DIR}/inputs.json"
KEPT_BUILDS = 4
"""Enough for the baseline, the best, and two experiments under way."""


class ExecutionEnvironment:
    """One machine's part in a campaign. `launch` and `origin` name folders as they lie there."""

    def __init__(
        self,
        launch: Launch,
        origin: Origin,
        config: Config,
        workspace: ExperimentWorkspace,
        runner: ProcessRunner,
        python: Interpreter,
        say: Callable[[str], None],
        also_hidden: Iterable[Path] = (),
        gpus: Gpus | None = None,
    ) -> None:
        self.launch = launch
        self.origin = origin
        self.config = config
        self.workspace = workspace
        self.python = python
        self.gpus = gpus or Gpus(launch.workers or config.mode(launch.mode).workers)
        self.links = {path: link_entry(real) for path, real in origin.links.items()}
        readable = [python.library, workspace.objects, *map(Path, origin.links.values())]
        self.hidden = [*_hidden(launch, workspace.root), *also_hidden]
        secrets = engine_secrets(config)
        self.sandbox = Sandbox(
            runner,
            config.sandbox,
            python=python.executable,
            hidden=self.hidden,
            readable=readable,
            env=dict.fromkeys(secrets, ""),
        )
        self.sandbox.keep_secret(*secrets.values())
        self._environments = Virtualenvs(runner, python, say)
        self._declared = lru_cache(maxsize=16)(self._requirements)
        self._idle: dict[str, list[tuple[ExperimentSession, bool]]] = {}
        self._made = 0
        self.inputs = InputWatcher(input_roots(launch, origin), workspace.root / INPUTS_FILE)
        self.clear_worktrees()

    @contextmanager
    def empty_shell(self) -> Iterator[Shell]:
        """Lend a confined shell in an empty folder, for an agent program that only answers."""
        (worktrees := self.workspace.state / "worktrees").mkdir(exist_ok=True)
        with TemporaryDirectory(dir=worktrees) as folder:
            yield self.sandbox.shell(Path(folder))

    @contextmanager
    def worktree(
        self,
        use: Literal["agent", "evaluation"],
        commit: str,
        baseline: str,
        extras: Changes | None = None,
        *,
        built: bool = False,
    ) -> Iterator[ExperimentSession]:
        """Lend a worktree that holds `commit` and `extras`, and in which `main` names `baseline`.

        Worktrees are reused, but one that an agent has had never serves an evaluation. With
        `built`, it is one that has kept its build of this code, if there is such a one.
        """
        idle, extras = self._idle.setdefault(use, []), {**self.links, **(extras or {})}
        if chosen := _most_suitable(idle, commit, extras, baseline, built=built):
            idle.remove(chosen)
            session, ended_well = chosen
        else:
            self._made += 1
            # Names of one length, since even that can move a timing.
            path = self.workspace.state / "worktrees" / f"{use}-{self._made:02}"
            session, ended_well = ExperimentSession(self.workspace, path), False
        # A use that ended well has listed what it touched, and no confined process has outlived it.
        # So nothing else can have changed, and the reset need not scan the worktree again.
        untouched = ended_well and self.config.sandbox.enabled
        if not (built and session.has_build_of(commit, extras) and session.restore_build()):
            session.reset(commit, extras, baseline, idle=untouched)
        ended_well = False
        try:
            yield session
            ended_well = True
        finally:
            idle.append((session, ended_well))

    async def shell(self, session: ExperimentSession, gpus: Mapping[str, str]) -> Shell:
        """Return a confined shell in the worktree, whose Python has what the code there declares.

        Raises `InputError` when that cannot be installed.
        """
        declared = self._declared(session.commit)
        trusted = () if self.origin.starter else self._declared(self.origin.commit)
        built = await self._environments.environment_for(declared, trusted)
        return self._shell(session, built, gpus)

    async def agent_shell(self, session: ExperimentSession, worker: int = 0) -> Shell:
        """Return an agent's shell, even if what the code declares cannot be installed."""
        gpus = self.gpus.environment(worker)
        try:
            return await self.shell(session, gpus)
        except InputError:  # mending the requirements may be the agent's job
            return self._shell(session, None, gpus)

    def _shell(
        self, session: ExperimentSession, built: Path | None, gpus: Mapping[str, str]
    ) -> Shell:
        folders = [*([built / "bin"] if built else []), self.python.bin_folder()]
        roots, original = self.origin.source_roots, local_repository(self.launch)
        env = {
            "PATH": os.pathsep.join([*map(str, folders), os.environ.get("PATH", os.defpath)]),
            "PYTHONPATH": self.python.python_path(session.path, roots, original),
            "PYTHONDONTWRITEBYTECODE": "1",
            **gpus,
        }
        return self.sandbox.shell(session.path, read=[built] if built else [], env=env)

    def undeclared(self, modules: Iterable[str], commit: str, listed: str) -> list[str]:
        """Return the well-known packages among `modules` that are neither installed nor listed."""
        known = " ".join([*self._declared(commit), listed]).lower()
        wanted = (
            PACKAGES[name]
            for name in modules
            if name in PACKAGES and name not in self.python.modules
        )
        return sorted(
            {
                package
                for package in wanted
                if not re.search(rf"(?<![\w-]){package}(?![\w-])", known)
            }
        )

    def writable_data(self) -> list[Path]:
        """Return the parts of the linked data that the user lets code write to."""
        allowed = (Path(path).expanduser().resolve() for path in self.config.sandbox.allow_write)
        return [
            path for path in allowed if any(map(path.is_relative_to, self.origin.links.values()))
        ]

    def unwatched(self) -> list[Path]:
        """Return the data that may change freely, since it is hidden or is the code's own."""
        roots = input_roots(self.launch, self.origin).values()
        return [*(path for path in self.hidden if path not in roots), *self.writable_data()]

    def clear_worktrees(self) -> None:
        """Delete all worktrees, also those that a killed run left."""
        self._idle.clear()
        remove_tree(self.workspace.state / "worktrees")

    def _requirements(self, commit: str) -> tuple[str, ...]:
        return requirements.declared(partial(self.workspace.text, commit))


def _most_suitable(
    idle: list[tuple[ExperimentSession, bool]],
    commit: str,
    extras: Changes,
    baseline: str,
    *,
    built: bool,
) -> tuple[ExperimentSession, bool] | None:
    """Choose among the `idle` worktrees, which are in order of use. None asks for a new one."""
    ready = [each for each in idle if built and each[0].has_build_of(commit, extras)]
    if usable := ready or [each for each in idle if not each[0].is_built]:
        return usable[-1]
    spared = [each for each in idle if each[0].commit == baseline][-1:]
    return next(each for each in idle if each not in spared) if len(idle) >= KEPT_BUILDS else None


def input_roots(launch: Launch, origin: Origin) -> dict[str, Path]:
    """Return all that evaluations read from outside git, by names that survive a move."""
    linked = dict.fromkeys(path for _, path in sorted(origin.links.items()))
    roots = {f"link {number}": Path(path) for number, path in enumerate(linked)}
    if launch.eval_dir:
        roots["private"] = Path(launch.eval_dir, "private")
    if launch.holdout_dir:
        roots["holdout"] = Path(launch.holdout_dir)
        roots["holdout's private"] = Path(launch.holdout_dir, "private")
    return roots


def private_folder(folder: str | None) -> Path | None:
    """Return the real `private/` of an evaluation folder, if it has one."""
    return (
        Path(folder, "private").resolve() if folder and Path(folder, "private").is_dir() else None
    )


def withheld(launch: Launch) -> list[Path]:
    """Return what no agent may see, wherever it lies."""
    private = map(private_folder, (launch.eval_dir, launch.holdout_dir))
    return [Path(path) for path in (launch.holdout_dir, *private, *launch.hide) if path]


def local_repository(launch: Launch) -> Path | None:
    """Return the user's repository, unless it is a URL or there is none."""
    source = launch.initial_repo
    return Path(source) if source and not is_url(source) else None


def _hidden(launch: Launch, root: Path) -> list[Path]:
    """Return what the sandbox must hide: the originals, their histories, and other campaigns."""
    named = (local_repository(launch), launch.eval_dir, launch.holdout_dir)
    folders = [Path(folder) for folder in named if folder]
    # A repository above one of these folders holds their files in its history.
    histories = [_history(above) for folder in folders for above in (folder, *folder.parents)]
    nearby = [Path(RUNS_FOLDER).resolve(), *Path.cwd().glob(".env*")]
    paths = dict.fromkeys([root, *folders, *histories, *withheld(launch), *nearby])
    return [path for path in paths if path.exists()]


def _history(folder: Path) -> Path:
    """Return the folder's `.git`. For what `git worktree` made, return the main checkout."""
    if not (git := folder / ".git").is_file():
        return git
    real = (folder / os.fsdecode(git.read_bytes()).removeprefix("gitdir:").strip()).resolve()
    shared = real.parents[1] if real.parent.name == "worktrees" else real
    return shared.parent if shared.name == ".git" else shared
