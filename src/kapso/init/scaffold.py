"""This module writes a first evaluator and a task file into a repository, overwriting nothing."""

import json
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from kapso.config import load_config
from kapso.errors import InputError
from kapso.init.survey import Survey, completion_pattern
from kapso.runtime.process import ProcessRunner
from kapso.scoring.evaluator_discovery import find_evaluator, harness_files
from kapso.task_file import VERSION
from kapso.text import macros
from kapso.workspace.layout import EVALUATION_DIR, RUNS_FOLDER, TASK_FILE
from kapso.workspace.snapshot import RepositorySnapshot

EVALUATOR = f"{EVALUATION_DIR}/evaluate.py"


@dataclass(frozen=True)
class InitOptions:
    """The flags of `kapso init`. What is None is found from the repository."""

    goal: str | None = None
    command: str | None = None
    test_command: str | None = None
    metric: str | None = None
    direction: str | None = None


@dataclass(frozen=True)
class Scaffold:
    """What `kapso init` wrote and found. Its fields are the keys of the command's JSON."""

    folder: str
    written: list[str]
    evaluator: str
    """The command that runs the evaluator by hand."""
    test_command: str | None
    command: str | None
    """The command that is timed, or that prints the metric."""
    other_commands: list[str]
    """Other benchmarks that were found."""
    task: dict[str, Any]
    """The keys of the task file."""
    cautions: list[str]


async def scaffold(folder: str, options: InitOptions) -> Scaffold:
    """Write a task file into `folder`, and an evaluator unless the repository has its own."""
    root = Path(os.path.expanduser(folder)).resolve()
    if not root.is_dir():
        raise InputError(f"There is no folder {folder}. Run `kapso init` in your repository.")
    _refuse_to_replace(root / TASK_FILE)
    async with ProcessRunner(load_config().limits) as runner:
        snapshot = RepositorySnapshot(runner, [root / RUNS_FOLDER])
        await snapshot.add_repository(root)
    survey = Survey(root, snapshot.files.keys())
    own = find_evaluator(root, list(survey.files), eval_command=None, callback=False)
    if own and own.command and not (options.command or options.test_command):
        task = _task(root, options.goal or f"Improve the {options.metric or 'score'}", options)
        return Scaffold(str(root), _write(root, task, {}), own.command, None, None, [], task, [])
    return _with_new_evaluator(survey, options)


def _with_new_evaluator(survey: Survey, options: InitOptions) -> Scaffold:
    root, metric = survey.root, options.metric
    _refuse_to_replace(root / EVALUATOR)
    if options.direction == "maximize" and not metric:
        raise InputError("Without --metric the score is a time. Name the metric to maximize.")
    tests = survey.test_command() if options.test_command is None else options.test_command or None
    command, *others = [options.command] if options.command else survey.benchmarks() or [""]
    if not (score := command or (None if metric else tests)):
        raise InputError(
            f"Found no benchmark{'' if tests else ' and no tests'} in {root}. Name what to "
            f"{'run for the metric' if metric else 'time'} with --command, as in "
            '--command "python bench.py".'
        )
    harness = harness_files(root, survey.files, command, timed=not metric) if command else []
    protected = [
        *harness,
        *(harness_files(root, survey.files, tests) if tests else ()),
        *survey.unprotected_tests(),
    ]
    if metric:
        task = _task(root, options.goal or f"Improve the {metric} of `{score}`", options)
    else:
        goal = f"Speed up `{score}`. Keep the code's behaviour and the command's output."
        timed = InitOptions(metric="seconds", direction="minimize")
        task = _task(root, options.goal or goal, timed)
    more = {"setup": survey.setup(tests), "protect": _globs(protected)}
    task |= {key: value for key, value in more.items() if value}
    completion = completion_pattern(tests)
    evaluator = macros("kapso.init", "starter.jinja").evaluator(
        _literal(tests), completion and f'r"{completion}"', _literal(command), metric
    )
    return Scaffold(
        folder=str(root),
        written=_write(root, task, {EVALUATOR: evaluator}),
        evaluator=f"PYTHONPATH=.{':src' * (root / 'src').is_dir()} python {EVALUATOR}",
        test_command=tests,
        command=command or None,
        other_commands=others,
        task=task,
        cautions=_cautions(tests, command, harness, timed=not metric),
    )


def _task(root: Path, goal: str, options: InitOptions) -> dict[str, Any]:
    """Return the keys that every new task file has."""
    keys = {
        "version": VERSION,
        "goal": goal,
        "metric": options.metric,
        "direction": options.direction,
        "link": ["node_modules"] if (root / "node_modules").is_dir() else None,
    }
    return {key: value for key, value in keys.items() if value}


def _cautions(
    tests: str | None, command: str | None, harness: list[str], *, timed: bool
) -> list[str]:
    """Return a warning for each way in which the new evaluator could be fooled."""
    cautions = [
        (not tests, "No tests guard the score, so wrong code can win. Give --test-command."),
        (
            not command,
            "The tests' time is a rough score. Your own workload, as --command, is better.",
        ),
        (
            command and timed,
            "What the command prints must not change, timings aside: the evaluator compares "
            "checksums named unchanged_*. If it prints no results, "
            "only the tests notice skipped work.",
        ),
        (command and not harness, "Agents may change all that the command runs. See `protect`."),
        ("cargo" in (tests or ""), "Tests inside source files are not protected; tests/ is."),
    ]
    return [caution for applies, caution in cautions if applies]


def _write(root: Path, task: dict[str, Any], others: dict[str, str]) -> list[str]:
    """Write the task file and the `others`, and return their names."""
    keys = yaml.safe_dump(task, sort_keys=False, allow_unicode=True, width=100)
    files = {**others, TASK_FILE: macros("kapso.init", "starter.jinja").task(keys)}
    try:
        for name, text in files.items():
            (root / name).parent.mkdir(exist_ok=True)
            with (root / name).open("x", encoding="utf-8", errors="backslashreplace") as file:
                file.write(text)
    except OSError as error:
        raise InputError(f"Cannot write {error.filename}: {error.strerror}.") from None
    return list(files)


def _refuse_to_replace(file: Path) -> None:
    if os.path.lexists(file):
        raise InputError(f"{file} is there already. Edit it, or delete it to start over.")


def _literal(text: str | None) -> str | None:
    """Return `text` as a Python string literal."""
    return text and json.dumps(text, ensure_ascii=False)


def _globs(paths: list[str]) -> list[str]:
    """Return patterns that match exactly these paths. A path that ends in / is a folder."""
    folders = tuple(path for path in paths if path.endswith("/"))
    needed = (path for path in paths if path in folders or not path.startswith(folders))
    return ["/" + re.sub(r"[][*?\\]", r"\\\g<0>", path) for path in dict.fromkeys(needed)]
