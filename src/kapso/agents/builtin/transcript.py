"""The agent's turns, one JSON object a line. The brief is left out: it may hold a user's secret."""

import json

from kapso.agents.base import Task


def transcribe(task: Task, kind: str, **texts: object) -> None:
    # Redacted first, since JSON's escapes would disguise a secret.
    safe = {name: _redacted(task, text) for name, text in texts.items()}
    task.transcribe(json.dumps({"type": kind, **safe}))


def _redacted(task: Task, value: object) -> object:
    if isinstance(value, dict):
        return {name: _redacted(task, each) for name, each in value.items()}
    if isinstance(value, list):
        return [_redacted(task, each) for each in value]
    return task.brief.redact(value) if isinstance(value, str) else value
