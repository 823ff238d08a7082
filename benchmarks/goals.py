"""Launches Kapso on goals as people type them, and counts the contracts that it gets right.

The goals in goals.json, and their right readings, are model-written and model-labelled.
"""

import argparse
import json
import math
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

from kapso import InputError, Kapso
from kapso.contract.bounds import TIMING_ALLOWANCE
from kapso.journal.launch import Launch
from kapso.journal.objective import Objective
from kapso.journal.units import kind_of
from kapso.scoring.permissions import file_globs
from kapso.workspace.edit_rules import EditRules
from kapso.workspace.stored import read_journal

CODE = "# ok\n"


def launch(case, model):
    """Return the contract for a repository whose evaluator prints the case's output."""
    with TemporaryDirectory() as top:
        repo, evaluation, out = (Path(top, name) for name in ("repo", "evaluation", "out"))
        for name in case["files"]:
            (repo / name).parent.mkdir(parents=True, exist_ok=True)
            (repo / name).write_text(CODE)
        evaluation.mkdir()
        (evaluation / "evaluate.py").write_text(
            f"assert all(open(name).read() == {CODE!r} for name in {case['files']!r})\n"
            f"print({case['output']!r})\n"
        )
        options = {"coding_agent": "external", "model": model, "quiet": True}
        Kapso().evolve(
            case["goal"], initial_repo=repo, eval_dir=evaluation, output_path=out, **options
        )
        with read_journal(out) as journal:
            return journal.latest(Objective)


def close(ours, theirs):
    return ours == theirs or (
        None not in (ours, theirs) and math.isclose(ours, theirs, rel_tol=2e-3)
    )


def fits(rule, wanted):
    bounds = [wanted["bound"]]
    if kind_of(rule.metric, rule.unit) in ("duration", "rate") and rule.relative_to == bounds[0]:
        bounds += [bounds[0] * (1 + TIMING_ALLOWANCE), bounds[0] * (1 - TIMING_ALLOWANCE)]
    is_same = (rule.metric, rule.operator[0]) == (wanted["metric"], wanted["side"][0])
    return is_same and any(close(rule.bound, bound) for bound in bounds)


def is_right(objective, case):
    """Constraints that hold a metric at the baseline may be added, since Kapso adds its own."""
    if "refuse" in case:
        return False
    rules, wanted = objective.constraints, case["constraints"]
    stated = [rule for rule in rules if rule.bound != rule.relative_to]
    editable, protect = file_globs(Launch(goal=""), objective)
    ours = EditRules(case["files"], editable=editable, protect=protect)
    theirs = EditRules(case["files"], editable=case["editable"], protect=case["protect"])
    return (
        (objective.metric, objective.direction) == (case["metric"], case["direction"])
        and close(objective.target, case["target"])
        and all(any(fits(rule, each) for rule in rules) for each in wanted)
        and all(any(fits(rule, each) for each in wanted) for rule in stated)
        and all(bool(ours.refusal(name)) == bool(theirs.refusal(name)) for name in case["files"])
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", help="the model that reads what the grammar does not")
    parser.add_argument("--cases", type=Path, default=Path(__file__).with_suffix(".json"))
    arguments, counts = parser.parse_args(), Counter()
    for case in json.loads(arguments.cases.read_text("utf-8")):
        try:
            objective = launch(case, arguments.model)
            outcome = "right" if is_right(objective, case) else "misread"
        except InputError:
            outcome = "refused"
        if outcome == "misread":
            print(f"Misread: {case['goal']!r} as {objective.describe()}")
        counts["no right reading" if "refuse" in case else "one reading", outcome] += 1
    for (kind, outcome), count in sorted(counts.items()):
        print(f"{kind}, {outcome}: {count}")


if __name__ == "__main__":
    main()
