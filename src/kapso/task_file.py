"""The task file, `kapso.yaml`, keeps the options of `kapso evolve` with a repository."""

import os
import reprlib
import shlex
from collections.abc import Collection, Iterator, Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from pydantic import ValidationError, create_model

from kapso.errors import InputError
from kapso.evolve_options import TYPES, is_list, options_of
from kapso.user_files import read_yaml
from kapso.workspace.layout import TASK_FILE
from kapso.workspace.patterns import IGNORED, KEY_FILES, SECRETS, walk
from kapso.workspace.snapshot import is_url

VERSION = 1

_KEYS = options_of("task_file")


def with_task(
    flags: Mapping[str, Any], named: str | None, keys: Collection[str] = _KEYS
) -> tuple[Path | None, dict[str, Any]]:
    """Return the task file that applies, if any, and its options with `flags` laid over them.

    `named` is the value of `--task`. Of the file's keys, only those among `keys` are used.
    """
    if named and flags["resume"]:
        raise InputError("A resume takes its arguments from the launch. Drop --task.")
    place = Path(os.path.expanduser(named or Path(flags["initial_repo"] or ".", TASK_FILE)))
    file = Path(os.path.realpath(place.parent), place.name)
    if flags["resume"] or not (named or os.path.isfile(file)):
        return None, dict(flags)
    task = read_task(file, trusted=bool(named), keys=keys)
    passed = {key: flag for key, flag in flags.items() if flag is not None and flag is not False}
    if not named and "initial_repo" in task:  # the flag only said where the file is
        passed.pop("initial_repo", None)
    if passed.keys() & {"goal", "goal_file"}:
        task |= {"goal": None, "goal_file": None}
    if passed.get("metric", task.get("metric")) != task.get("metric", passed.get("metric")):
        task |= {"direction": None, "target": None}  # they were meant for another metric
    task["protect"] = [*task.get("protect", ()), f"/{TASK_FILE}"]
    sums = {
        key: [*task.get(key, ()), *passed.get(key, ())]
        for key, option in _KEYS.items()
        if option.adds_up
    }
    return file, {**flags, "initial_repo": str(file.parent), **task, **passed, **sums}


def read_task(file: Path, *, trusted: bool, keys: Collection[str] = _KEYS) -> dict[str, Any]:
    """Read a task file's options, with absolute paths.

    One that is not `trusted` may have come with a clone, so it may not reach past its folder.
    """
    task = _checked(file, read_yaml(file, "task file", "goal: Make it faster"))
    task = {key: value for key, value in task.items() if key in keys}
    task |= {key: _located(file.parent, task[key]) for key in task if _KEYS[key].path}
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
    for key in written.keys() - _KEYS.keys():
        near = get_close_matches(str(key)[:100].replace("-", "_"), _KEYS, n=1)
        advice = f"Is it {near[0]}?" if near else f"The keys are {', '.join(_KEYS)}."
        raise InputError(f"{file}: unknown key {reprlib.repr(key)}. {advice}")
    values = {
        key: [value] if is_list(key) and isinstance(value, str) else value
        for key, value in written.items()
        if value is not None
    }
    fields: dict[str, Any] = {key: (TYPES[key], ...) for key in values}
    try:
        return create_model("Task", **fields)(**values).model_dump()  # type: ignore[no-any-return]
    except ValidationError as error:
        problem = error.errors()[0]
        raise InputError(
            f"{file}: {problem['loc'][0]}: {problem['msg'].lower()}, "
            f"not {reprlib.repr(problem['input'])}."
        ) from None


def _located(folder: Path, value: Any) -> Any:
    if isinstance(value, tuple):
        return [_located(folder, each) for each in value]
    if "\0" in value:
        raise InputError(f"{value!r} in the task file is not a path. Correct it.")
    return value if is_url(value) else os.path.normpath(folder / os.path.expanduser(value))


def _overreach(folder: Path, task: Mapping[str, Any]) -> Iterator[str]:
    """Yield each way in which the options need the user's trust."""
    for key, value in task.items():
        if _KEYS[key].trusted_only:
            yield from [f"sets {key}"] if value else []
        elif _KEYS[key].path and key != "hide":
            paths = value if isinstance(value, list) else [value]
            yield from (
                f"has {path} as {key}" for path in paths if not _is_plain(folder, key, path)
            )


def _is_plain(folder: Path, key: str, path: str) -> bool:
    """Say whether the path is in the task's folder, and holds nothing that a launch omits."""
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
