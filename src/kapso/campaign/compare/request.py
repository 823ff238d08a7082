"""`read_request` turns the arguments of a comparison, and `kapso.yaml`, into a checked request."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pathspec import GitIgnoreSpec

from kapso.campaign.setup.arguments import given, new_launch
from kapso.compare_options import COMPARE_OPTIONS
from kapso.config import read_config
from kapso.errors import InputError
from kapso.journal.launch import Launch
from kapso.task_file import with_task
from kapso.user_files import read_user_text
from kapso.workspace.layout import TASK_FILE
from kapso.workspace.snapshot import is_url

_NO_GOAL = "Compare two revisions"
"""Stands in the launch, which must have a goal. It is never read for its meaning."""


@dataclass(frozen=True)
class CompareRequest:
    """What to compare, and how."""

    base: str
    head: str | None
    """None stands for the working tree."""
    launch: Launch
    harness: tuple[str, ...]
    """Globs of further files that belong to the benchmark."""
    task_file: Path | None

    @property
    def folder(self) -> Path:
        """The project's folder, in which the commands run: a repository, or a part of one."""
        return Path(self.launch.initial_repo or "")

    @property
    def has_goal(self) -> bool:
        return self.launch.goal != _NO_GOAL


def read_request(
    base: str,
    head: str | None,
    options: Mapping[str, Any],
    *,
    repo: str | os.PathLike[str] | None,
    harness: tuple[str, ...],
    task: str | os.PathLike[str] | bool,
) -> CompareRequest:
    """Lay `options` over the task file, and check them. Raise `InputError` if they cannot work.

    `task` names the task file. True takes the project's own, if it has one, and False none.
    """
    flags = {name: _listed(name, options.get(name)) for name in COMPARE_OPTIONS}
    named = None if isinstance(task, bool) else os.fspath(task)
    flags["initial_repo"] = os.fspath(repo) if repo else None if named else str(_project_folder())
    file, arguments = None, flags
    if task is not False:
        keys = (*COMPARE_OPTIONS, "initial_repo", "holdout_dir")
        file, arguments = with_task(flags | {"resume": False}, named, keys)
    if flags["metric"] and not (flags["goal"] or flags["goal_file"]):
        arguments |= {"goal": None, "goal_file": None}  # The file's goal asks another question.
    for glob in harness:
        try:
            GitIgnoreSpec.from_lines([glob])
        except ValueError:
            raise InputError(
                f"{glob!r} is not a glob. Write it as in .gitignore, such as benchmarks/."
            ) from None
    return CompareRequest(base, head, _launch(arguments), harness, file)


def _launch(arguments: Mapping[str, Any]) -> Launch:
    if is_url(repo := arguments["initial_repo"]):
        raise InputError("A comparison needs a local repository. Clone it, and run this there.")
    if not os.path.isdir(os.path.expanduser(repo)):
        raise InputError(f"The repository {repo} is not a folder. Check the path.")
    options = {name: arguments[name] for name in (*COMPARE_OPTIONS, "initial_repo")}
    if goal_file := options.pop("goal_file"):
        if options["goal"]:
            raise InputError("Give the goal once: with --goal or with --goal-file.")
        options["goal"] = read_user_text(goal_file, "goal file")
    options["goal"] = options["goal"] or _NO_GOAL
    options["config"] = read_config(options["config"]) if options["config"] else None
    # The holdout is not scored here, and still no code may read it.
    if (holdout := arguments.get("holdout_dir")) and os.path.exists(holdout):
        options["hide"] = [*options["hide"], holdout]
    launch = new_launch(given(options | {"workers": 1}))
    if launch.max_evaluations == 1:
        raise InputError("max_evaluations is 1, and each side must run. Allow 8 or more.")
    return launch


def _listed(name: str, value: object) -> object:
    """Return a single value as a list, where the task file's values will be added to it."""
    is_single = isinstance(value, str | os.PathLike)
    return [value] if is_single and COMPARE_OPTIONS[name].adds_up else value


def _project_folder() -> Path:
    """Return the nearest folder, from the current one up, that has a task file or a `.git`."""
    here = Path.cwd()
    marks = (TASK_FILE, ".git")
    marked = (at for at in (here, *here.parents) if any(os.path.exists(at / m) for m in marks))
    return next(marked, here)
