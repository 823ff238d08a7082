"""For a goal with no number: a model fixes criteria once, then judges each commit against them."""

import json
import time
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import Any

from kapso.errors import AgentFailed
from kapso.journal.objective import Objective
from kapso.journal.records import EvaluatorSpec
from kapso.scoring.evaluator import Job
from kapso.scoring.request import EvaluationOutcome
from kapso.text import clip, json_object, macros, one_line

JUDGED = Objective(
    metric="criteria_met", direction="maximize", target=1, exact_names=True, note="model-judged"
)
MOST_CRITERIA = 12

Ask = Callable[[str], Awaitable[str]]


async def fix_criteria(goal: str, files: Sequence[str], ask: Ask) -> EvaluatorSpec | None:
    """None if the model says that a program can score the goal, or cannot be understood."""
    answer = json_object(await ask(_prompts().criteria(goal, files))).get("criteria")
    if not (isinstance(answer, list) and answer and all(isinstance(each, str) for each in answer)):
        return None
    return EvaluatorSpec(
        kind="judged", criteria=tuple(one_line(each, 300) for each in answer[:MOST_CRITERIA])
    )


class FeedbackGenerator:
    """Stands where an evaluator would. The score is the share of criteria met, counted by code."""

    def __init__(self, spec: EvaluatorSpec, goal: str, ask: Ask, room: int) -> None:
        self.spec = spec
        self._goal = goal
        self._ask = ask
        self._room = room

    async def baseline(self, job: Job) -> EvaluationOutcome:
        return await self.run(job)

    async def run(self, job: Job) -> EvaluationOutcome:
        began, criteria = time.monotonic(), self.spec.criteria
        named = (
            path for path in job.files if path.rpartition("/")[2] in f"{self._goal} {criteria}"
        )
        shown = self._read(job, [*job.changed, *named, *job.files])
        prompt = _prompts().judgement(self._goal, criteria, shown, len(job.files) - len(shown))
        try:
            answer = json_object(await self._ask(prompt))
        except AgentFailed as error:
            return EvaluationOutcome(failure=f"the judging model failed: {error}")
        met = answer.get("met")
        if not (isinstance(met, list) and [type(each) for each in met] == [bool] * len(criteria)):
            return EvaluationOutcome(failure="the model's judgement could not be read")
        lines = [
            f"{'Met' if ok else 'Not met'}: {text}" for ok, text in zip(met, criteria, strict=True)
        ]
        return EvaluationOutcome(
            report=json.dumps({JUDGED.metric: sum(met) / len(met)}),
            log="\n".join([*lines, str(answer.get("feedback", ""))]),
            seconds=time.monotonic() - began,
        )

    def _read(self, job: Job, paths: Iterable[str]) -> dict[str, str]:
        shown, room = {}, self._room
        for path in dict.fromkeys(paths):
            file = job.shell.worktree / path
            if room > 200 and file.is_file() and not file.is_symlink():
                text = file.read_text("utf-8-sig", errors="replace")
                if "\0" not in text:
                    shown[path] = clip(text, room)
                    room -= len(shown[path]) + len(path) + 20
        return shown


def _prompts() -> Any:
    return macros("kapso.scoring", "feedback.md.j2")
