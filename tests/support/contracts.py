"""Reads a goal against an evaluator's output, with no campaign around it."""

import json

from kapso.contract.goal_reader import ContractReader
from kapso.contract.model_reading import GoalModel
from kapso.contract.terms import Baseline
from kapso.journal.launch import Launch
from kapso.scoring.readings import read_metrics
from kapso.workspace.edit_rules import EditRules

FILES = ["evaluate.py", "train.py", "prepare.py", "src/model.py", "src/api.py", "a/x.py", "b/x.py"]


def contract(goal, report, *, model=None, primary=None, **flags):
    """`report` has a semicolon between its lines, and is None where the baseline failed."""
    readings = None if report is None else read_metrics(report.replace(";", "\n"))
    baseline, frozen = Baseline(FILES, readings, primary), EditRules(evaluator_files=FILES[:1])
    reader = ContractReader(Launch(goal=goal, **flags), model and GoalModel(model, 100_000))
    try:
        reader.terms(baseline, frozen).send(None)  # The models here answer at once.
    except StopIteration as done:
        return reader.objective(done.value, baseline, frozen)
    raise AssertionError("the reader waited")


def answering(*answers):
    """A model that gives these answers in turn, and keeps its `prompts`."""

    async def ask(prompt):
        answer = answers[min(len(ask.prompts), len(answers) - 1)]
        ask.prompts.append(prompt)
        return answer if isinstance(answer, str) else json.dumps(answer)

    ask.prompts = []
    return ask
