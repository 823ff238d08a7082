"""This module gives a solution the entry point that will be served.

That is a function of its own if there is an obvious one. Otherwise it is an adapter: a small file
with a `predict`, which either loads a recovered model or is written by an agent.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

from kapso.deployment.entry_point import EntryPoint, find_entry_point
from kapso.deployment.project_spec import SOLUTION_DIR, ProjectSpec
from kapso.deployment.solution import Solution
from kapso.deployment.training import ADAPTER_FILE, unsaved_trainer, with_trained_model
from kapso.errors import AgentFailed, InputError, KapsoError
from kapso.operation import Operation
from kapso.text import clip, macros, one_line

if TYPE_CHECKING:
    from kapso.agents.model_session import ModelSession

ATTEMPTS = 3

_REMEDY = "Add `def predict(inputs)` to main.py"


async def adapt(
    solution: Solution,
    env_vars: Mapping[str, str],
    goal: str | None,
    agent: str | None,
    model: str | None,
    operation: Operation,
) -> ProjectSpec:
    """Return the project that serves `solution`, with its Python and its entry point.

    By default, `goal` is the campaign's, and `agent` and `model` are the config's.
    """
    operation.enter("adapting")
    python = await solution.python(operation.runner, operation.event)
    project = ProjectSpec(solution, operation.config, python, env_vars)
    settings = operation.config.deployment
    agent, model = agent or settings.coding_agent, model or settings.model
    entry = find_entry_point(solution)
    if trainer := unsaved_trainer(solution, entry):
        project = await with_trained_model(project, *trainer, operation)
    elif entry:
        project = replace(project, entry=entry)
    elif not solution.files:
        raise InputError(f"{solution.root} holds no code. Name the solution's folder.")
    elif session := await operation.open_model(model, agent):
        goal = goal or (solution.launch.goal if solution.launch else "")
        project = await _with_written_adapter(session, project, goal, operation)
    else:
        raise InputError(
            f"{solution.root} has no obvious entry point, and there is no model to write one. "
            f"{_REMEDY}, or name a model or a coding agent."
        )
    operation.event(f"Entry point: {project.entry}")
    return project


async def _with_written_adapter(
    session: "ModelSession", project: ProjectSpec, goal: str, operation: Operation
) -> ProjectSpec:
    """Have a model write an adapter, and let it repair one that fails the smoke test."""
    solution, templates = project.solution, macros("kapso.deployment", "adapters.j2")
    names = clip("\n".join(solution.files), session.room // 10)
    sources = _sources_to_show(solution, session.room * 2 // 3)
    code = fault = ""
    for _ in range(ATTEMPTS):
        try:
            prompt = templates.prompt(goal, names, sources, ADAPTER_FILE, code, fault)
            code = _adapter_in(await session.ask(prompt))
            generated = {f"{SOLUTION_DIR}/{ADAPTER_FILE}": code.encode()}
            adapted = replace(project, entry=EntryPoint(ADAPTER_FILE), generated=generated)
            operation.event(f"The adapter works: {await _smoke_test(adapted, operation)}")
        except AgentFailed as error:
            fault = str(error)
            operation.event(f"The adapter fails: {one_line(fault.splitlines()[-1], 300)}")
        else:
            return adapted
    raise KapsoError(
        f"{session.name} wrote no working adapter in {ATTEMPTS} tries. The last fault:\n"
        f"{fault}\n{_REMEDY}, or use a stronger model."
    )


def _sources_to_show(solution: Solution, room: int) -> dict[str, str]:
    """Return the files most likely to show how the code is used, up to `room` characters."""
    guides = [name for name in solution.files if name.lower().startswith("readme")]
    code = [name for name in solution.files if name in solution.sources or name.endswith(".sh")]
    sources = {}
    for name in sorted([*guides, *code], key=lambda name: (name != "main.py", name.count("/"))):
        if room > 200:
            sources[name] = clip(solution.text(name), min(room, 12_000))
            room -= len(sources[name]) + len(name) + 20
    return sources


def _adapter_in(reply: str) -> str:
    from kapso.agents.builtin.reply import CodeBlock, parse

    blocks = [part.text for part in parse(reply).parts if isinstance(part, CodeBlock)]
    if adapters := [block for block in blocks if "def predict" in block]:
        return adapters[-1]
    raise AgentFailed("The reply has no fenced code block that defines predict.")


async def _smoke_test(project: ProjectSpec, operation: Operation) -> str:
    """Serve the adapter, call it with its own example, and return a line about the result.

    Raises `AgentFailed` if that does not work.
    """
    folder, settings = operation.runner.scratch_path(), project.config.deployment
    shell = project.shell(operation.runner, folder, project.write(folder, link_large=True))
    ended = await shell.run(
        [str(project.python), "-"],
        stdin=macros("kapso.deployment", "adapters.j2").smoke_test(ADAPTER_FILE[:-3]),
        seconds=settings.start_seconds + settings.timeout_seconds,
    )
    if ended.status or not ended.stdout.strip():
        fault = ended.overrun or ended.stderr.strip() or "It exits instead of returning."
        raise AgentFailed(clip(fault, 3000))
    return one_line(ended.stdout.splitlines()[-1], 200)
