"""This module chooses the target to deploy to, and writes the files that the target needs."""

import os
import shutil
from dataclasses import replace

from kapso.config import Config
from kapso.deployment.base import DeploymentFactory, DeployStrategy
from kapso.deployment.project_spec import ProjectSpec
from kapso.deployment.solution import Solution, inspect_python
from kapso.runtime.extras import installed
from kapso.runtime.process import ProcessRunner
from kapso.text import macros

# The macro of targets.j2 that writes each file.
_FILES = {
    "docker": {"Dockerfile": "dockerfile"},
    "bentoml": {"service.py": "bento_service"},
    "langgraph": {"graph.py": "graph", "langgraph.json": "graph_settings"},
    "modal": {"modal_app.py": "modal_app"},
}
_GPU_LIBRARIES = {"cupy", "triton", "vllm", "bitsandbytes", "flash_attn", "cudf"}


def registered_name(strategy: str) -> str:
    """Return the registered spelling of a strategy's name. Raises `InputError` if unknown."""
    known = [*DeploymentFactory.names(), DeployStrategy.AUTO.value]
    name = str(strategy)
    name = name if name in known else {each.lower(): each for each in known}.get(name.lower(), name)
    if name != DeployStrategy.AUTO:
        DeploymentFactory.lookup(name)
    return name


async def choose_target(
    solution: Solution, config: Config, runner: ProcessRunner
) -> tuple[str, str]:
    """Return a target on this machine that costs nothing, and the reason for it."""
    from kapso.deployment.strategies.docker import engine_problem

    remarks = []
    if config.sandbox.network:
        for name, server in (("langgraph", "langgraph_api"), ("bentoml", "bentoml")):
            if name in solution.imports and installed(server):
                return name, f"the code uses {name}, whose server is installed"
            if name in solution.imports:
                remarks.append(f"the code uses {name}, but Kapso's `{name}` extra is not installed")
        if base := config.deployment.docker.base_image:
            if not (problem := await engine_problem(runner)):
                return "docker", f"the config names the base image {base}, and Docker runs here"
            remarks.append(f"the config names a base image, but {problem}")
    if _wants_gpu(solution) and not _has_gpu():
        remarks.append("the code seems to want a GPU, and none is here (MODAL rents them)")
    return "local", "; ".join(remarks) or "the code needs nothing but its own Python"


async def with_target_files(
    project: ProjectSpec, target: str, runner: ProcessRunner
) -> ProjectSpec:
    """Add pinned requirements, the target's own files, and a README on running without Kapso."""
    from kapso.deployment.pins import pinned_requirements

    python = await inspect_python(runner, project.python)
    templates = macros(__package__, "targets.j2")
    lines = pinned_requirements(project.solution, python)
    context = {
        "name": project.name,
        "entry": project.entry,
        "python": python.markers["python_version"],
        "settings": project.config.deployment,
        "variables": list(project.env_vars),
        "has_requirements": bool(lines),
    }
    files = {"README.md": templates.readme(target, context)}
    files["requirements.txt"] = "".join(f"{line}\n" for line in lines)
    for name, macro in _FILES.get(target, {}).items():
        files[name] = getattr(templates, macro)(context)
    generated = {name: text.encode() for name, text in files.items()}
    return replace(project, generated={**project.generated, **generated})


def _wants_gpu(solution: Solution) -> bool:
    requires_cuda = ".cuda()" in solution.code and "is_available" not in solution.code
    return requires_cuda or not _GPU_LIBRARIES.isdisjoint(solution.imports)


def _has_gpu() -> bool:
    return bool(shutil.which("nvidia-smi")) or os.path.exists("/dev/kfd")
