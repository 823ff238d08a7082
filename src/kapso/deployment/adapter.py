"""Gives a solution its entry point: its own, a recovered model, or one that an agent writes."""

from dataclasses import replace
from typing import TYPE_CHECKING

from kapso.deployment.entry_point import EntryPoint, find_entry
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
    project: ProjectSpec, goal: str, agent: str, model: str | None, operation: Operation
) -> ProjectSpec:
    solution = project.solution
    entry = find_entry(solution)
    if trainer := unsaved_trainer(solution, entry):
        return await with_trained_model(project, *trainer, operation)
    if entry:
        return replace(project, entry=entry)
    if not solution.files:
        raise InputError(f"{solution.root} holds no code. Name the solution's folder.")
    if session := await operation.open_model(model, agent):
        return await _written_by(session, project, goal, operation)
    raise InputError(
        f"{solution.root} has no obvious entry point, and there is no model to write one. "
        f"{_REMEDY}, or name a model or a coding agent."
    )


async def _written_by(
    session: "ModelSession", project: ProjectSpec, goal: str, operation: Operation
) -> ProjectSpec:
    solution, templates = project.solution, macros("kapso.deployment", "adapters.j2")
    names = clip("\n".join(solution.files), session.room // 10)
    sources = _sources(solution, session.room * 2 // 3)
    code = fault = ""
    for _ in range(ATTEMPTS):
        try:
            prompt = templates.prompt(goal, names, sources, ADAPTER_FILE, code, fault)
            code = _code_in(await session.ask(prompt))
            made = {f"{SOLUTION_DIR}/{ADAPTER_FILE}": code.encode()}
            adapted = replace(project, entry=EntryPoint(ADAPTER_FILE), made=made)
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


def _sources(solution: Solution, room: int) -> dict[str, str]:
    """The files most likely to show how the code is used, while they fit."""
    guides = [name for name in solution.files if name.lower().startswith("readme")]
    code = [name for name in solution.files if name in solution.sources or name.endswith(".sh")]
    sources = {}
    for name in sorted([*guides, *code], key=lambda name: (name != "main.py", name.count("/"))):
        if room > 200:
            sources[name] = clip(solution.text(name), min(room, 12_000))
            room -= len(sources[name]) + len(name) + 20
    return sources


def _code_in(reply: str) -> str:
    from kapso.agents.builtin.reply import CodeBlock, parse

    blocks = [part.text for part in parse(reply).parts if isinstance(part, CodeBlock)]
    if adapters := [block for block in blocks if "def predict" in block]:
        return adapters[-1]
    raise AgentFailed("The reply has no fenced code block that defines predict.")


async def _smoke_test(project: ProjectSpec, operation: Operation) -> str:
    """Calls the adapter with its own example, as it will be served. Raises `AgentFailed`."""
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
