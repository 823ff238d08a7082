"""From a folder to running software, or to a project that runs without Kapso."""

import asyncio
import os
import re
import shutil
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from kapso.config import Config
from kapso.deployment import targets
from kapso.deployment.adapter import adapt
from kapso.deployment.base import DeploymentFactory, DeployStrategy
from kapso.deployment.project_spec import ProjectSpec
from kapso.deployment.serving.access import is_loopback
from kapso.deployment.serving.engine import TOKEN_VARIABLE
from kapso.deployment.software import Software
from kapso.deployment.solution import Solution
from kapso.errors import InputError
from kapso.operation import Operation, operate
from kapso.status.reporter import StatusCallback
from kapso.workspace.layout import DATA_DIR


def deploy(
    path: Path,
    config: Config,
    *,
    goal: str | None = None,
    strategy: DeployStrategy | str = DeployStrategy.AUTO,
    env_vars: Mapping[str, str] | None = None,
    coding_agent: str | None = None,
    model: str | None = None,
    on_status: StatusCallback | None = None,
    quiet: bool = False,
) -> Software:
    order = _Order(path, config, goal, strategy, _checked(env_vars or {}), coding_agent, model)
    _check_address(config, order.env_vars)
    return operate("deploy", goal or str(path), config, order.run, on_status=on_status, quiet=quiet)


def export(
    path: Path,
    config: Config,
    folder: Path,
    *,
    strategy: DeployStrategy | str = DeployStrategy.AUTO,
    env_vars: Mapping[str, str] | None = None,
    coding_agent: str | None = None,
    model: str | None = None,
    quiet: bool = False,
) -> str:
    """Writes the project into `folder`, which must be new or empty. Returns the strategy."""
    order = _Order(path, config, None, strategy, _checked(env_vars or {}), coding_agent, model)
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} is not empty. Export into a new folder.")
    return operate("deploy", str(path), config, lambda op: order.export(op, folder), quiet=quiet)


@dataclass(frozen=True)
class _Order:
    path: Path
    config: Config
    goal: str | None
    strategy: str
    env_vars: Mapping[str, str] = field(repr=False)
    coding_agent: str | None
    model: str | None

    async def run(self, operation: Operation) -> Software:
        solution, target, reason = await self._choose(operation)
        if requires := getattr(DeploymentFactory.lookup(target), "requires", None):
            requires(self.config)
        project = await self._adapt(solution, operation)
        if target != DeployStrategy.LOCAL:  # It needs no pins, and finding them takes a while.
            project = await targets.furnished(project, target, operation.runner)
        software = Software(project, target, reason)
        operation.enter(f"starting on {target}")
        try:
            await asyncio.to_thread(software.start)
        except asyncio.CancelledError:
            software.stop()
            raise
        endpoint = software.get_endpoint()
        operation.event(f"Ready at {endpoint}" if endpoint else "Ready")
        return software

    async def export(self, operation: Operation, folder: Path) -> str:
        solution, target, _ = await self._choose(operation)
        project = await self._adapt(solution, operation)
        project = await targets.furnished(project, target, operation.runner)
        try:
            project.write(folder)
        except OSError:
            shutil.rmtree(folder, ignore_errors=True)
            raise
        return target

    async def _choose(self, operation: Operation) -> tuple[Solution, str, str]:
        target, reason = targets.named(self.strategy), "as asked"
        if self.coding_agent not in (None, "auto"):  # A slip shows even if no agent is needed.
            from kapso.agents.base import CodingAgentFactory

            CodingAgentFactory.lookup(str(self.coding_agent))
        solution = Solution(self.path)
        if target == DeployStrategy.AUTO:
            target, reason = await targets.choose(solution, self.config, operation.runner)
        operation.event(f"Strategy: {target} ({reason})")
        if solution.is_unfinished:
            operation.event("The campaign has delivered no winner yet, so this is its baseline.")
        if solution.secrets:
            operation.event(f"Left out as secrets: {', '.join(solution.secrets)}")
        if DATA_DIR in solution.code:
            operation.event(f"The code names {DATA_DIR}, which does not go along.")
        return solution, target, reason

    async def _adapt(self, solution: Solution, operation: Operation) -> ProjectSpec:
        operation.enter("adapting")
        settings, python = (
            self.config.deployment,
            await solution.python(operation.runner, operation.event),
        )
        project = await adapt(
            ProjectSpec(solution, self.config, python, self.env_vars),
            self.goal or (solution.launch.goal if solution.launch else ""),
            self.coding_agent or settings.coding_agent,
            self.model or settings.model,
            operation,
        )
        operation.event(f"Entry point: {project.entry}")
        return project


def _checked(env_vars: Mapping[str, str]) -> dict[str, str]:
    """No message shows a value, or a name that might be one."""
    if not isinstance(env_vars, Mapping):
        raise InputError('env_vars must map names to text, as in {"API_KEY": "..."}.')
    for name, value in env_vars.items():
        if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
            raise InputError("A name in env_vars must be made of letters, digits and underscores.")
        if not isinstance(value, str) or "\0" in value:
            raise InputError(f"The value of {name} in env_vars must be text, without a NUL.")
    return dict(env_vars)


def _check_address(config: Config, env_vars: Mapping[str, str]) -> None:
    host, token = config.deployment.host, {**os.environ, **env_vars}.get(TOKEN_VARIABLE)
    if config.deployment.port > 65535:
        raise InputError(f"There is no port {config.deployment.port}. Choose one up to 65535.")
    if not is_loopback(host) and not token:
        raise InputError(f"Listening on {host} needs a token. Set {TOKEN_VARIABLE} to a secret.")
    if token and not re.fullmatch(r"[!-~]+", token):
        raise InputError(f"{TOKEN_VARIABLE} must be printable ASCII, without spaces.")
