"""Goals with no number."""

import json

import pytest

from kapso import Kapso
from tests.support.projects import scores, statuses

GOAL = "Make the README friendly to newcomers"
CRITERIA = ["It says how to install", "It shows an example"]
NO_SCORE = '{"task": "write_or_mend", "score": null}'


def model(request):
    if "into a contract" in request.text:
        return NO_SCORE
    if "names no number" in request.text:
        return json.dumps({"criteria": CRITERIA})
    if "GARBLE" in request.text:
        return "Looks great, ship it!"
    return json.dumps(
        {"feedback": "add more", "met": [word in request.text for word in ("INSTALL", "EXAMPLE")]}
    )


def readme(text):
    return {"README.md": text}


def test_a_model_judges_against_criteria_that_are_fixed_once(scenario, serve):
    server = serve(model)
    steps = [readme("INSTALL"), readme("GARBLE"), readme("INSTALL EXAMPLE"), readme("unused")]

    scenario.evolve(steps, readme("hello"), goal=GOAL, model="openai:any", max_iterations=1)
    result = scenario.resume(steps, max_iterations=4)

    assert (scores(result), statuses(result)[1]) == ([0.5, None, 1], "failed")
    assert (result.succeeded, result.final_feedback.stop, result.metadata["model_judged"]) == (
        True,
        True,
        True,
    )
    assert "model-judged" in result.explain()
    assert "Not met: It shows an example" in scenario.agent.briefs[2]
    assert sum("names no number" in request.text for request in server.requests) == 1


@pytest.mark.parametrize(
    ("goal", "before"),
    [("Get the parser working", [NO_SCORE, '{"criteria": []}']), ("Maximize accuracy", [])],
)
def test_what_a_program_can_score_gets_an_evaluator(scenario, serve, goal, before):
    code = "from kapso_referee import candidate\nprint('accuracy:', len(candidate('main.py').f()))"
    replies = [
        f"kapso_evaluation/evaluate.py\n```python\n{code}\n```",
        "main.py\n```python\ndef f(): return [1]\n```",
    ]
    serve(before + replies)
    result = Kapso().evolve(goal, mode="MINIMAL", max_iterations=1)
    assert (result.final_score, result.metadata["model_judged"]) == (1, False)
