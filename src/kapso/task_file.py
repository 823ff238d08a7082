"""The task file: arguments of `kapso evolve` that are kept with a repository."""

import os
import reprlib
import shlex
from collections.abc import Iterator, Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from pydantic import ValidationError, create_model

from kapso.errors import InputError
from kapso.journal.launch import Launch
from kapso.user_files import read_yaml
from kapso.workspace.layout import TASK_FILE
from kapso.workspace.patterns import IGNORED, KEY_FILES, SECRETS, walk
from kapso.workspace.snapshot import is_url

VERSION = 1

_PATHS = (
    "initial_repo", "output_path", "goal_file", "context", "eval_dir", "data_dir", "holdout_dir",
    "link", "config", "kg_index", "bank", "allow_read", "allow_write", "hide",
)  # fmt: skip
# These loosen the sandbox, hand a command the user's keys, or name a server to send things to.
_FOR_THE_TRUSTED = (
    "no_sandbox", "allow_read", "allow_write", "pass_env", "config", "agent_command", "ray",
    "kg_index", "bank",
)  # fmt: skip
_ADDED_UP = ("protect", "hide")
_ONLY_IN_PYTHON = ("iteration_evaluator", "iteration_evaluator_failure_policy", "digests")


def with_task(flags: Mapping[str, Any], named: str | None) -> tuple[Path | None, dict[str, Any]]:
    """The task file that applies, if any, and its arguments with `flags` laid over them."""
    if named and flags["resume"]:
        raise InputError("A resume takes its arguments from the launch. Drop --task.")
    place = Path(os.path.expanduser(named or Path(flags["initial_repo"] or ".", TASK_FILE)))
    file = Path(os.path.realpath(place.parent), place.name)
    if flags["resume"] or not (named or os.path.isfile(file)):
        return None, dict(flags)
    task = read_task(file, trusted=bool(named))
    passed = {key: flag for key, flag in flags.items() if flag is not None and flag is not False}
    if not named and "initial_repo" in task:  # the flag only said where the file is
        passed.pop("initial_repo", None)
    if passed.keys() & {"goal", "goal_file"}:
        task |= {"goal": None, "goal_file": None}
    if passed.get("metric", task.get("metric")) != task.get("metric", passed.get("metric")):
        task |= {"direction": None, "target": None}  # they were meant for another metric
    task["protect"] = [*task.get("protect", ()), f"/{TASK_FILE}"]
    sums = {key: [*task.get(key, ()), *passed.get(key, ())] for key in _ADDED_UP}
    return file, {**flags, "initial_repo": str(file.parent), **task, **passed, **sums}


def read_task(file: Path, *, trusted: bool) -> dict[str, Any]:
    """One that is not `trusted` may have come with a clone, so it cannot reach past its folder."""
    task = _checked(file, read_yaml(file, "task file", "goal: Make it faster"))
    for key in task.keys() & _PATHS:
        task[key] = _located(file.parent, task[key])
    if not trusted and (reasons := list(_overreach(file.parent, task))):
        raise InputError(
            f"{file} {'; '.join(reasons)}. A task file that is merely found may not do that. If "
            f"you have read it and agree, pass --task {shlex.quote(str(file))}; "
            "else pass --no-task."
        )
    return task


def _checked(file: Path, written: dict[Any, Any]) -> dict[str, Any]:
    if (version := written.pop("version", VERSION)) not in (VERSION, str(VERSION)):
        raise InputError(
            f"{file} has version {reprlib.repr(version)}, and this Kapso reads version {VERSION}. "
            "Upgrade Kapso."
        )
    kinds = _kinds()
    for key in written.keys() - kinds.keys():
        near = get_close_matches(str(key)[:100].replace("-", "_"), kinds, n=1)
        advice = f"Is it {near[0]}?" if near else f"The keys are {', '.join(kinds)}."
        raise InputError(f"{file}: unknown key {reprlib.repr(key)}. {advice}")
    values = {
        key: [value] if kinds[key] == tuple[str, ...] and isinstance(value, str) else value
        for key, value in written.items()
        if value is not None
    }
    fields: dict[str, Any] = {key: (kinds[key], ...) for key in values}
    try:
        return create_model("Task", **fields)(**values).model_dump()  # type: ignore[no-any-return]
    except ValidationError as error:
        problem = error.errors()[0]
        raise InputError(
            f"{file}: {problem['loc'][0]}: {problem['msg'].lower()}, "
            f"not {reprlib.repr(problem['input'])}."
        ) from None


def _kinds() -> dict[str, Any]:
    kinds = {name: field.rebuild_annotation() for name, field in Launch.model_fields.items()}
    kinds |= dict.fromkeys(("output_path", "goal_file", "config"), str)
    kinds["serving_scope"] = dict[str, str]
    return {name: kind for name, kind in kinds.items() if name not in _ONLY_IN_PYTHON}


def _located(folder: Path, value: Any) -> Any:
    if isinstance(value, tuple):
        return [_located(folder, each) for each in value]
    if "\0" in value:
        raise InputError(f"{value!r} in the task file is not a path. Correct it.")
    return value if is_url(value) else os.path.normpath(folder / os.path.expanduser(value))


def _overreach(folder: Path, task: Mapping[str, Any]) -> Iterator[str]:
    for key, value in task.items():
        if key in _FOR_THE_TRUSTED:
            yield from [f"sets {key}"] if value else []
        elif key in _PATHS and key != "hide":
            paths = value if isinstance(value, list) else [value]
            yield from (
                f"has {path} as {key}" for path in paths if not _is_plain(folder, key, path)
            )


def _is_plain(folder: Path, key: str, path: str) -> bool:
    """It lies in the task's folder, and shows confined code nothing that a launch leaves out."""
    real = Path(os.path.realpath(path))
    if is_url(path) or not real.is_relative_to(folder):
        return False
    if real == folder:
        return key == "initial_repo"
    name = real.relative_to(folder).as_posix() + ("/" if real.is_dir() else "")
    if ".git" in name.split("/") or SECRETS.match_file(name) or KEY_FILES.match_file(name):
        return False
    is_shown_whole = key in ("link", "data_dir") and not IGNORED.match_file(name)
    return not (is_shown_whole and any(map(SECRETS.match_file, walk(real))))
