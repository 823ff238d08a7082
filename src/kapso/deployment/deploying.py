"""This module deploys a solution's folder, or exports it as a project that needs no Kapso."""

import asyncio
import os
import re
import shutil
from collections.abc import Mapping
from pathlib import Path

from kapso.config import Config
from kapso.deployment import targets
from kapso.deployment.adapter import adapt
from kapso.deployment.base import DeploymentFactory, DeployStrategy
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
    """Start the solution at `path`, and return it when it takes calls.

    `coding_agent`, `model` and `goal` are used only if an adapter has to be written.
    """
    variables = _checked_env_vars(env_vars or {})
    _check_address(config, variables)

    async def work(operation: Operation) -> Software:
        solution, target, reason = await _read_and_choose(path, strategy, coding_agent, operation)
        if requires := getattr(DeploymentFactory.lookup(target), "requires", None):
            requires(config)
        project = await adapt(solution, variables, goal, coding_agent, model, operation)
        if target != DeployStrategy.LOCAL:  # It needs no pins, and finding them takes a while.
            project = await targets.with_target_files(project, target, operation.runner)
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

    return operate("deploy", goal or str(path), config, work, on_status=on_status, quiet=quiet)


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
    """Write the project into `folder`, which must be new or empty, and return its strategy."""
    variables = _checked_env_vars(env_vars or {})
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} is not empty. Export into a new folder.")

    async def work(operation: Operation) -> str:
        solution, target, _ = await _read_and_choose(path, strategy, coding_agent, operation)
        project = await adapt(solution, variables, None, coding_agent, model, operation)
        project = await targets.with_target_files(project, target, operation.runner)
        try:
            project.write(folder)
        except OSError:
            shutil.rmtree(folder, ignore_errors=True)
            raise
        return target

    return operate("deploy", str(path), config, work, quiet=quiet)


async def _read_and_choose(
    path: Path, strategy: str, coding_agent: str | None, operation: Operation
) -> tuple[Solution, str, str]:
    """Return the solution, the target and the reason for it, and say what is not deployed."""
    target, reason = targets.registered_name(strategy), "as asked"
    if coding_agent not in (None, "auto"):  # A typo is reported even if no agent is needed.
        from kapso.agents.base import CodingAgentFactory

        CodingAgentFactory.lookup(str(coding_agent))
    solution = Solution(path)
    if target == DeployStrategy.AUTO:
        target, reason = await targets.choose_target(solution, operation.config, operation.runner)
    operation.event(f"Strategy: {target} ({reason})")
    if solution.is_unfinished:
        operation.event("The campaign has delivered no winner yet, so this is its baseline.")
    if solution.secrets:
        operation.event(f"Left out as secrets: {', '.join(solution.secrets)}")
    if DATA_DIR in solution.code:
        operation.event(f"The code names {DATA_DIR}, but that folder is not deployed.")
    return solution, target, reason


def _checked_env_vars(env_vars: Mapping[str, str]) -> dict[str, str]:
    """Return a checked copy. No message shows a value, or a name that might be one."""
    if not isinstance(env_vars, Mapping):
        raise InputError('env_vars must map names to text, as in {"API_KEY": "..."}.')
    for name, value in env_vars.items():
        if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
            raise InputError("A name in env_vars must be made of letters, digits and underscores.")
        if not isinstance(value, str) or "\0" in value:
            raise InputError(f"The value of {name} in env_vars must be text, without a NUL.")
    return dict(env_vars)


def _check_address(config: Config, env_vars: Mapping[str, str]) -> None:
    """Refuse a bad port or token, and any address but loopback if there is no token."""
    host, token = config.deployment.host, {**os.environ, **env_vars}.get(TOKEN_VARIABLE)
    if config.deployment.port > 65535:
        raise InputError(f"There is no port {config.deployment.port}. Choose one up to 65535.")
    if not is_loopback(host) and not token:
        raise InputError(f"Listening on {host} needs a token. Set {TOKEN_VARIABLE} to a secret.")
    if token and not re.fullmatch(r"[!-~]+", token):
        raise InputError(f"{TOKEN_VARIABLE} must be printable ASCII, without spaces.")
