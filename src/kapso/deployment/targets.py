"""Which target to deploy to, and the files that are particular to it."""

import os
import shutil
from dataclasses import replace

from kapso.config import Config
from kapso.deployment.base import DeploymentFactory, DeployStrategy
from kapso.deployment.project_spec import ProjectSpec
from kapso.deployment.solution import Solution, inspect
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


def named(strategy: str) -> str:
    """The registered name, in whatever case it is given. Raises `InputError`."""
    known = [*DeploymentFactory.names(), DeployStrategy.AUTO.value]
    name = str(strategy)
    name = name if name in known else {each.lower(): each for each in known}.get(name.lower(), name)
    if name != DeployStrategy.AUTO:
        DeploymentFactory.lookup(name)
    return name


async def choose(solution: Solution, config: Config, runner: ProcessRunner) -> tuple[str, str]:
    """A target on this machine that costs nothing, and why."""
    from kapso.deployment.strategies.docker import engine_fault

    remarks = []
    if config.sandbox.network:
        for name, server in (("langgraph", "langgraph_api"), ("bentoml", "bentoml")):
            if name in solution.imports and installed(server):
                return name, f"the code uses {name}, whose server is installed"
            if name in solution.imports:
                remarks.append(f"the code uses {name}, but Kapso's `{name}` extra is not installed")
        if base := config.deployment.docker.base_image:
            if not (fault := await engine_fault(runner)):
                return "docker", f"the config names the base image {base}, and Docker runs here"
            remarks.append(f"the config names a base image, but {fault}")
    if _wants_gpu(solution) and not _has_gpu():
        remarks.append("the code seems to want a GPU, and none is here (MODAL rents them)")
    return "local", "; ".join(remarks) or "the code needs nothing but its own Python"


async def furnished(project: ProjectSpec, target: str, runner: ProcessRunner) -> ProjectSpec:
    """With pinned requirements, the target's own files, and how to run them without Kapso."""
    from kapso.deployment.pins import pins

    python, templates = await inspect(runner, project.python), macros(__package__, "targets.j2")
    lines = pins(project.solution, python)
    facts = {
        "name": project.name,
        "entry": project.entry,
        "python": python.markers["python_version"],
        "settings": project.config.deployment,
        "variables": list(project.env_vars),
        "has_requirements": bool(lines),
    }
    files = {"README.md": templates.readme(target, facts)}
    files["requirements.txt"] = "".join(f"{line}\n" for line in lines)
    for name, macro in _FILES.get(target, {}).items():
        files[name] = getattr(templates, macro)(facts)
    made = {name: text.encode() for name, text in files.items()}
    return replace(project, made={**project.made, **made})


def _wants_gpu(solution: Solution) -> bool:
    insists = ".cuda()" in solution.code and "is_available" not in solution.code
    return insists or not _GPU_LIBRARIES.isdisjoint(solution.imports)


def _has_gpu() -> bool:
    return bool(shutil.which("nvidia-smi")) or os.path.exists("/dev/kfd")
