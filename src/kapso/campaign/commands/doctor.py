"""What this machine offers a campaign, and how to close each gap."""

import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Literal

from kapso.agents.auto import choose_agent, ollama_models
from kapso.agents.base import CodingAgentFactory
from kapso.agents.programs.runner import ProgramAgent
from kapso.config import Config
from kapso.errors import KapsoError
from kapso.models import providers
from kapso.record import Record
from kapso.runtime import extras
from kapso.runtime.process import ProcessRunner
from kapso.runtime.sandbox import Sandbox
from kapso.text import one_line
from kapso.workspace.python import active_python
from kapso_referee.confine import landlock_abi

PROGRAMS = ("claude_code", "codex", "gemini", "aider", "openhands")
_OPEN_BEFORE_ABI = {
    2: "files cannot be renamed between folders",
    3: "files outside can be truncated",
    6: "processes outside can be signalled",
    9: "Unix sockets outside, such as Docker's, can be reached",
}
_TRY_MOUNTS = "from kapso.runtime.mounts import available; raise SystemExit(not available())"


class Check(Record):
    subject: str
    state: Literal["ok", "gap", "problem"]
    """A campaign can start with a gap, but not with a problem."""
    detail: str
    fix: str | None = None


async def run_checks(config: Config) -> list[Check]:
    async with ProcessRunner(config.limits) as runner:
        python = active_python()
        sandbox = Sandbox(runner, config.sandbox, python=python)
        findings = [
            await _version("git", shutil.which("git"), "Install git.", runner),
            await _version("python", str(python), "Activate a working environment.", runner),
            await _confinement(sandbox),
            *_programs(config),
            *_models(),
            *_extras(),
            _choice(config),
        ]
    return [each.model_copy(update={"detail": sandbox.redact(each.detail)}) for each in findings]


async def _version(subject: str, path: str | None, fix: str, runner: ProcessRunner) -> Check:
    with suppress(KapsoError):
        argv = [path or subject, "--version"]
        ended = await runner.run(argv, cwd=Path.cwd(), env=os.environ, seconds=20)
        if not ended.status:
            return Check(subject=subject, state="ok", detail=f"{one_line(ended.stdout)}, {path}")
    detail = f"{path} does not start" if path else "not installed"
    return Check(subject=subject, state="problem", detail=detail, fix=fix)


async def _confinement(sandbox: Sandbox) -> Check:
    def finding(state: Literal["ok", "gap", "problem"], detail: str, fix: str | None) -> Check:
        return Check(subject="confinement", state=state, detail=detail, fix=fix)

    if not sandbox.settings.enabled:
        return finding("gap", "turned off", "Set sandbox.enabled to true in the config.")
    try:
        await sandbox.self_check()
    except KapsoError as error:
        return finding("problem", str(error), "Use a newer kernel, or pass --no-sandbox.")
    if sys.platform == "darwin":
        return finding("ok", "sandbox-exec; a process that detaches itself is not ended", None)
    abi = landlock_abi()
    lacks = [words for since, words in _OPEN_BEFORE_ABI.items() if abi < since]
    fixes = [f"Use a kernel with Landlock ABI {max(_OPEN_BEFORE_ABI)}."] if lacks else []
    argv = [sys.executable, "-c", _TRY_MOUNTS]  # It forks, which this process should not.
    if (await sandbox.runner.run(argv, cwd=Path.cwd(), env=os.environ, seconds=20)).status:
        lacks.append("modes and times of your files can be changed")
        fixes.append("Allow unprivileged user namespaces.")
    if lacks:
        return finding("gap", f"Landlock ABI {abi}, but {'; '.join(lacks)}", " ".join(fixes))
    return finding("ok", f"Landlock ABI {abi} and a mount namespace", None)


def _programs(config: Config) -> Iterator[Check]:
    for name in PROGRAMS:
        program = CodingAgentFactory.lookup(name)
        if isinstance(program, type) and issubclass(program, ProgramAgent):
            yield _program(program, config)


def _program(program: type[ProgramAgent], config: Config) -> Check:
    name, path = program.name, program.locate(config.agents)
    if path is None:
        return Check(subject=name, state="gap", detail="not installed", fix=program.install)
    if way := program.signed_in():
        return Check(subject=name, state="ok", detail=f"{path}, signed in {way}")
    detail = f"{path}, not signed in"
    return Check(subject=name, state="gap", detail=detail, fix=program.sign_in_help)


def _models() -> Iterator[Check]:
    for provider, service in providers.HOSTED.items():
        variable = providers.key_variable(provider)
        fix = f"Set {service.key_variables[-1]}."
        yield _optional(f"{provider} key", variable and f"{variable} is set", "not set", fix)
    try:
        held = one_line(", ".join(ollama_models()))
        fix = "Start Ollama, and run: ollama pull MODEL"
        yield _optional("ollama", held, "not running, or without a chat model", fix)
    except KapsoError as error:
        yield _optional("ollama", None, "its address cannot be read", str(error))


def _extras() -> Iterator[Check]:
    for extra, modules in extras.MODULES.items():
        found = "installed" if extras.installed(*modules) else None
        yield _optional(f"{extra} extra", found, "not installed", extras.remedy(extra))


def _optional(subject: str, found: str | None, otherwise: str, fix: str) -> Check:
    if found:
        return Check(subject=subject, state="ok", detail=found)
    return Check(subject=subject, state="gap", detail=otherwise, fix=fix)


def _choice(config: Config) -> Check:
    wanted = config.mode(None).coding_agent
    try:
        choice = choose_agent(
            wanted.type, wanted.model, wanted.command, config.models, config.agents
        )
    except KapsoError as error:
        return Check(subject="agent", state="problem", detail="none", fix=str(error))
    who = " with ".join(filter(None, [choice.agent, choice.model]))
    return Check(subject="agent", state="ok", detail=f"{who}: {choice.why}")
