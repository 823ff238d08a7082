"""Recovers a model that the evaluator trained and nothing saved, by evaluating once more."""

import os
import re
import shutil
from dataclasses import replace
from pathlib import Path

from kapso.deployment.entry_point import (
    MODEL_SUFFIXES,
    TRAINERS,
    EntryPoint,
    calls,
    defining,
    functions,
    importable,
    required,
    table_form,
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
    """The file and the function that the evaluator trains with, unless its work was saved."""
    if not (solution.evaluator and solution.evaluator.command):
        return None
    evaluated = calls(solution.evaluator_code)
    trainers = [
        (f, name) for name in TRAINERS if name in evaluated for f in defining(solution, name)
    ]
    if not trainers or entry is None:
        return next(iter(trainers), None)
    if (entry.file, entry.function) == (trainers[0][0], "predict"):
        stands_alone = _arguments(solution, entry.file) < 2 and _has_saved_model(solution)
    else:
        stands_alone = entry.function in evaluated
    return None if stands_alone else trainers[0]


async def with_trained_model(
    project: ProjectSpec, file: str, trainer: str, operation: Operation
) -> ProjectSpec:
    operation.event(f"What `{trainer}` learned was never saved, so the evaluator runs once more.")
    solution, templates = project.solution, macros("kapso.deployment", "adapters.j2")
    spy = templates.keep_model(trainer, MODEL_FILE).encode()
    model = await _evaluated(replace(project, env_vars={}), file, spy, operation)
    root, module = importable(solution, file)
    adapter = templates.trained(root, module, MODEL_FILE, _arguments(solution, file))
    made = {MODEL_FILE: model, ADAPTER_FILE: adapter.encode()}
    return replace(
        project,
        entry=EntryPoint(ADAPTER_FILE, tables=table_form(solution)),
        made={f"{SOLUTION_DIR}/{name}": content for name, content in made.items()},
    )


def _arguments(solution: Solution, file: str) -> int:
    """How many its `predict` needs. With two, the first is the model."""
    predict = functions(solution.sources[file]).get("predict")
    return required(predict) if predict else 0


def _has_saved_model(solution: Solution) -> bool:
    named = set(re.findall(r"[\w.-]+", solution.code))
    others = [name for name in solution.files if not name.endswith((".py", ".md", ".toml"))]
    return any(name.endswith(MODEL_SUFFIXES) or Path(name).name in named for name in others)


async def _evaluated(project: ProjectSpec, file: str, spy: bytes, operation: Operation) -> bytes:
    solution, folder = project.solution, operation.runner.scratch_path()
    assert solution.launch and solution.evaluator and solution.evaluator.command  # noqa: PT018
    here = folder / SOLUTION_DIR
    spied = {f"{SOLUTION_DIR}/{file}": solution.files[file].read_bytes() + b"\n\n" + spy}
    linked = replace(project, made=spied).write(folder, link_large=True)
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
    """Returns the folders that it linked."""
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
