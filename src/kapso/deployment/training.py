"""This module recovers a model that the evaluator trained and that nothing saved.

It runs the evaluator once more, on a copy whose training function also pickles its result.
"""

import os
import re
import shutil
from dataclasses import replace
from pathlib import Path

from kapso.deployment.entry_point import (
    MODEL_SUFFIXES,
    TRAINERS,
    EntryPoint,
    called_names,
    files_defining,
    import_location,
    required_count,
    table_form,
    top_level_functions,
)
from kapso.deployment.project_spec import SOLUTION_DIR, ProjectSpec
from kapso.deployment.solution import Solution
from kapso.errors import KapsoError
from kapso.operation import Operation
from kapso.runtime.policy import named_paths
from kapso.text import macros, one_line
from kapso.workspace.layout import PRIVATE_DIR
from kapso.workspace.python import install_library

ADAPTER_FILE = "kapso_adapter.py"
MODEL_FILE = "kapso_model.pkl"


def unsaved_trainer(solution: Solution, entry: EntryPoint | None) -> tuple[str, str] | None:
    """Return the file and the name of the function that the evaluator trains with.

    None if there is none, or if `entry` can be served without training, as when it loads a saved
    model.
    """
    if not (solution.evaluator and solution.evaluator.command):
        return None
    evaluated = called_names(solution.evaluator_code)
    trainers = [
        (f, name) for name in TRAINERS if name in evaluated for f in files_defining(solution, name)
    ]
    if not trainers or entry is None:
        return next(iter(trainers), None)
    if (entry.file, entry.function) == (trainers[0][0], "predict"):
        needs_no_training = _predict_arguments(solution, entry.file) < 2 and _has_saved_model(
            solution
        )
    else:
        needs_no_training = entry.function in evaluated
    return None if needs_no_training else trainers[0]


async def with_trained_model(
    project: ProjectSpec, file: str, trainer: str, operation: Operation
) -> ProjectSpec:
    """Train by running the evaluator, and add the model and an adapter that loads it."""
    operation.event(f"What `{trainer}` learned was never saved, so the evaluator runs once more.")
    solution, templates = project.solution, macros("kapso.deployment", "adapters.j2")
    hook = templates.keep_model(trainer, MODEL_FILE).encode()
    model = await _train_by_evaluating(replace(project, env_vars={}), file, hook, operation)
    root, module = import_location(solution, file)
    adapter = templates.trained(root, module, MODEL_FILE, _predict_arguments(solution, file))
    generated = {MODEL_FILE: model, ADAPTER_FILE: adapter.encode()}
    return replace(
        project,
        entry=EntryPoint(ADAPTER_FILE, tables=table_form(solution)),
        generated={f"{SOLUTION_DIR}/{name}": content for name, content in generated.items()},
    )


def _predict_arguments(solution: Solution, file: str) -> int:
    """Return how many arguments the file's `predict` needs. With two, the first is the model."""
    predict = top_level_functions(solution.sources[file]).get("predict")
    return required_count(predict) if predict else 0


def _has_saved_model(solution: Solution) -> bool:
    """Tell whether any file has a model's ending, or is a data file that the code names."""
    named = set(re.findall(r"[\w.-]+", solution.code))
    others = [name for name in solution.files if not name.endswith((".py", ".md", ".toml"))]
    return any(name.endswith(MODEL_SUFFIXES) or Path(name).name in named for name in others)


async def _train_by_evaluating(
    project: ProjectSpec, file: str, hook: bytes, operation: Operation
) -> bytes:
    """Evaluate a confined copy with `hook` appended to `file`, and return the pickled model."""
    solution, folder = project.solution, operation.runner.scratch_path()
    assert solution.launch and solution.evaluator and solution.evaluator.command  # noqa: PT018
    here = folder / SOLUTION_DIR
    hooked = {f"{SOLUTION_DIR}/{file}": solution.files[file].read_bytes() + b"\n\n" + hook}
    linked = replace(project, generated=hooked).write(folder, link_large=True)
    linked += _add_evaluation(solution, here)
    install_library(folder / "lib")
    command = " && ".join(filter(None, (solution.launch.setup, solution.evaluator.command)))
    paths = [folder / "lib", *(here / root for root in solution.source_roots)]
    shell = project.shell(operation.runner, here, [folder, *linked], system_only=False)
    ended = await shell.run(
        command,
        env={"PYTHONPATH": os.pathsep.join(map(str, paths))},
        read=[*named_paths(command), *map(Path, solution.launch.allow_read)],
        seconds=solution.launch.eval_timeout,
    )
    if ended.status or not (here / MODEL_FILE).is_file() or (here / MODEL_FILE).is_symlink():
        raise KapsoError(
            f"The trained model could not be recovered:\n{ended.overrun or ended.stderr[-2000:]}\n"
            "Give main.py a `predict(inputs)` that loads what its training saved."
        )
    operation.event(f"It printed: {one_line(ended.stdout.strip().rpartition(os.linesep)[2])}")
    return (here / MODEL_FILE).read_bytes()


def _add_evaluation(solution: Solution, here: Path) -> list[Path]:
    """Put the evaluator and its data into the copy at `here`, and return the linked folders."""
    files = dict(solution.evaluation)
    if solution.launch and solution.launch.eval_dir:
        files[PRIVATE_DIR] = Path(solution.launch.eval_dir, "private")
    for name, source in files.items():
        (here / name).parent.mkdir(parents=True, exist_ok=True)
        if source.is_dir():
            (here / name).symlink_to(source)
        elif source.is_file() and not (here / name).exists():
            shutil.copy(source, here / name)
    return [source for source in files.values() if source.is_dir()]
