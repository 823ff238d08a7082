"""The `research` operation checks its arguments, opens a model and starts a `ResearchRun`."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import get_args

from kapso.errors import InputError
from kapso.operation import Operation
from kapso.research.base import ResearchContext, require_extra
from kapso.research.findings import ResearchDepth, ResearchFindings, ResearchMode
from kapso.runtime.redaction import Redactor

LONGEST_OBJECTIVE = 4000


async def research(
    operation: Operation,
    *,
    objective: str,
    mode: ResearchMode | Sequence[ResearchMode],
    depth: ResearchDepth,
    model: str | None,
) -> ResearchFindings:
    """Research `objective` on the web, and return the findings.

    Raises `InputError` if there is no way to search, and `KapsoError` if nothing is found.
    """
    modes = check_request(objective, mode, depth)
    require_extra()
    from kapso.research.research_run import ResearchRun

    settings = operation.config.research
    model = model or settings.model
    writer = searcher = await operation.open_model(model)
    if settings.search == "agent" and model:
        searcher = await operation.open_model(None)
    if writer is None:
        operation.event("No model: the findings will be extracts from the pages.")
    context = ResearchContext(writer, operation.notice, operation.enter)
    question = Redactor(os.environ)(objective)  # The search will send it off this machine.
    findings = await ResearchRun(settings, context, searcher, question, modes, depth).run()
    return replace(findings, query=objective)


def check_request(objective: object, mode: object, depth: object) -> list[ResearchMode]:
    """Return the modes that were asked for, each once. Raises `InputError` for a wrong argument."""
    if not isinstance(objective, str) or not any(map(str.isalnum, objective)):
        raise InputError("The objective is empty. Say in words what to research.")
    if len(objective) > LONGEST_OBJECTIVE:
        raise InputError(f"The objective has over {LONGEST_OBJECTIVE:,} characters. Shorten it.")
    if depth not in get_args(ResearchDepth):
        raise InputError(f"Unknown depth {depth!r}. Choose light or deep.")
    asked = list(mode) if isinstance(mode, Iterable) and not isinstance(mode, str) else [mode]
    if unknown := [each for each in asked or [mode] if each not in get_args(ResearchMode)]:
        raise InputError(f"Unknown mode {unknown[0]!r}. Choose from: idea, implementation, study.")
    return [each for each in get_args(ResearchMode) if each in asked]
