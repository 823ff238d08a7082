"""A model judges a goal that has no number, against criteria that it fixes once."""

import json
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kapso.errors import AgentFailed
from kapso.journal.objective import Objective
from kapso.journal.records import EvaluatorSpec
from kapso.runtime.sandbox import Shell
from kapso.scoring.request import EvaluationOutcome, EvaluationRequest
from kapso.text import clip, json_object, macros, one_line
from kapso.workspace.repository import ExperimentWorkspace

if TYPE_CHECKING:  # A comparison has no model, and starts sooner without the agents.
    from kapso.agents.model_session import ModelSession
JUDGED = Objective(
    metric="criteria_met", direction="maximize", target=1, exact_names=True, note="model-judged"
)
MOST_CRITERIA = 12


async def fix_criteria(
    goal: str, files: Sequence[str], model: "ModelSession"
) -> EvaluatorSpec | None:
    """Have the model write the criteria.

    Return None if it says that a program can score the goal, or if its answer cannot be read.
    """
    answer = json_object(await model.ask(_prompts().criteria(goal, files))).get("criteria")
    if not (isinstance(answer, list) and answer and all(isinstance(each, str) for each in answer)):
        return None
    return EvaluatorSpec(
        kind="judged", criteria=tuple(one_line(each, 300) for each in answer[:MOST_CRITERIA])
    )


@dataclass(frozen=True)
class FeedbackGenerator:
    """The evaluator that asks a model. The score is the share of criteria met, counted by code."""

    goal: str
    model: "ModelSession"
    workspace: ExperimentWorkspace

    async def run(self, request: EvaluationRequest, shell: Shell) -> EvaluationOutcome:
        began, criteria = time.monotonic(), request.spec.criteria
        files = self.workspace.files(request.commit)
        named = (path for path in files if path.rpartition("/")[2] in f"{self.goal} {criteria}")
        shown = self._read(shell.worktree, [*request.changed, *named, *files])
        prompt = _prompts().judgement(self.goal, criteria, shown, len(files) - len(shown))
        try:
            answer = json_object(await self.model.ask(prompt))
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

    def _read(self, worktree: Path, paths: Iterable[str]) -> dict[str, str]:
        """Return the text of as many of `paths` as fit in the model's context."""
        shown, room = {}, self.model.room
        for path in dict.fromkeys(paths):
            file = worktree / path
            if room > 200 and file.is_file() and not file.is_symlink():
                text = file.read_text("utf-8-sig", errors="replace")
                if "\0" not in text:
                    shown[path] = clip(text, room)
                    room -= len(shown[path]) + len(path) + 20
        return shown


def _prompts() -> Any:
    return macros("kapso.scoring", "feedback.md.j2")
