"""The checks of `kapso doctor` find what this machine offers, and how to fix what it lacks."""

import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Literal

from kapso.agents.auto import choose_agent, ollama_models
from kapso.agents.base import CodingAgentFactory
from kapso.agents.programs.runner import ProgramAgent
from kapso.config import Config
from kapso.errors import KapsoError
from kapso.models import providers
from kapso.runtime import extras
from kapso.runtime.process import ProcessRunner
from kapso.runtime.sandbox import Sandbox
from kapso.text import one_line
from kapso.workspace.python import active_python
from kapso_referee.confine import landlock_abi

PROGRAMS = ("claude_code", "codex", "gemini", "aider", "openhands")
# What confinement lacks under a Landlock ABI below each version.
_OPEN_BEFORE_ABI = {
    2: "files cannot be renamed between folders",
    3: "files outside can be truncated",
    6: "processes outside can be signalled",
    9: "Unix sockets outside, such as Docker's, can be reached",
}
_TRY_MOUNTS = (
    "from kapso.runtime.confinement import has_mount_namespaces; "
    "raise SystemExit(not has_mount_namespaces())"
)


@dataclass(frozen=True)
class Check:
    """What was found about one subject, such as git or an API key."""

    subject: str
    state: Literal["ok", "gap", "problem"]
    """A campaign can start with a gap, but not with a problem."""
    detail: str
    fix: str | None = None


async def run_checks(config: Config) -> list[Check]:
    """Check the programs, the sandbox, the agents, the models and the extras."""
    async with ProcessRunner(config.limits) as runner:
        python = active_python()
        sandbox = Sandbox(runner, config.sandbox, python=python)
        checks = [
            await _version("git", shutil.which("git"), "Install git.", runner),
            await _version("python", str(python), "Activate a working environment.", runner),
            await _confinement(sandbox),
            *_programs(config),
            *_models(),
            *_extras(),
            _default_agent(config),
        ]
    return [replace(check, detail=sandbox.redact(check.detail)) for check in checks]


async def _version(subject: str, path: str | None, fix: str, runner: ProcessRunner) -> Check:
    with suppress(KapsoError):
        argv = [path or subject, "--version"]
        ended = await runner.run(argv, cwd=Path.cwd(), env=os.environ, seconds=20)
        if not ended.status:
            return Check(subject, "ok", f"{one_line(ended.stdout)}, {path}")
    detail = f"{path} does not start" if path else "not installed"
    return Check(subject, "problem", detail, fix)


async def _confinement(sandbox: Sandbox) -> Check:
    check = partial(Check, "confinement")
    if not sandbox.settings.enabled:
        return check("gap", "turned off", "Set sandbox.enabled to true in the config.")
    try:
        await sandbox.self_check()
    except KapsoError as error:
        return check("problem", str(error), "Use a newer kernel, or pass --no-sandbox.")
    if sys.platform == "darwin":
        return check("ok", "sandbox-exec; a process that detaches itself is not ended")
    abi = landlock_abi()
    lacks = [words for since, words in _OPEN_BEFORE_ABI.items() if abi < since]
    fixes = [f"Use a kernel with Landlock ABI {max(_OPEN_BEFORE_ABI)}."] if lacks else []
    argv = [sys.executable, "-c", _TRY_MOUNTS]  # It forks, which this process should not.
    if (await sandbox.runner.run(argv, cwd=Path.cwd(), env=os.environ, seconds=20)).status:
        lacks.append("modes and times of your files can be changed")
        fixes.append("Allow unprivileged user namespaces.")
    if lacks:
        return check("gap", f"Landlock ABI {abi}, but {'; '.join(lacks)}", " ".join(fixes))
    return check("ok", f"Landlock ABI {abi} and a mount namespace")


def _programs(config: Config) -> Iterator[Check]:
    for name in PROGRAMS:
        program = CodingAgentFactory.lookup(name)
        if not (isinstance(program, type) and issubclass(program, ProgramAgent)):
            continue
        if (path := program.locate(config.agents)) is None:
            yield Check(program.name, "gap", "not installed", program.install)
        elif way := program.signed_in():
            yield Check(program.name, "ok", f"{path}, signed in {way}")
        else:
            yield Check(program.name, "gap", f"{path}, not signed in", program.sign_in_help)


def _models() -> Iterator[Check]:
    for provider, service in providers.HOSTED.items():
        variable = providers.key_variable(provider)
        fix = f"Set {service.key_variables[-1]}."
        yield _optional(f"{provider} key", variable and f"{variable} is set", "not set", fix)
    try:
        models = one_line(", ".join(ollama_models()))
        fix = "Start Ollama, and run: ollama pull MODEL"
        yield _optional("ollama", models, "not running, or without a chat model", fix)
    except KapsoError as error:
        yield _optional("ollama", None, "its address cannot be read", str(error))


def _extras() -> Iterator[Check]:
    for extra, modules in extras.MODULES.items():
        found = "installed" if extras.installed(*modules) else None
        yield _optional(f"{extra} extra", found, "not installed", extras.remedy(extra))


def _optional(subject: str, found: str | None, otherwise: str, fix: str) -> Check:
    """Return the check of something that a campaign can do without."""
    return Check(subject, "ok", found) if found else Check(subject, "gap", otherwise, fix)


def _default_agent(config: Config) -> Check:
    """Check which agent a campaign would use if none were named."""
    wanted = config.mode(None).coding_agent
    try:
        choice = choose_agent(
            wanted.type, wanted.model, wanted.command, config.models, config.agents
        )
    except KapsoError as error:
        return Check("agent", "problem", "none", str(error))
    who = " with ".join(filter(None, [choice.agent, choice.model]))
    return Check("agent", "ok", f"{who}: {choice.why}")
