"""With no evaluator, an agent writes one first."""

import pytest

from kapso import InputError, Kapso, KapsoError
from tests.support.projects import git, statuses

IRIS_EVALUATOR = '''
"""Expects predict(inputs) in main.py, with inputs holding train_x, train_y and test_x."""
from sklearn.datasets import load_iris
from kapso_referee import candidate

x, y = load_iris(return_X_y=True)
labels = candidate("main.py").predict({"train_x": x[::2], "train_y": y[::2], "test_x": x[1::2]})
assert len(labels) == 75
print("accuracy:", sum(int(a) == b for a, b in zip(labels, y[1::2])) / 75)
'''
IRIS_SOLUTION = """
from sklearn.ensemble import RandomForestClassifier

def predict(inputs):
    forest = RandomForestClassifier(20, random_state=0).fit(inputs["train_x"], inputs["train_y"])
    return forest.predict(inputs["test_x"])
"""
SOUND = "from kapso_referee import candidate\nprint('score:', len(candidate('main.py').f()))"
SOLUTION = "def f(): return [1, 2, 3]"


def reply(path, code):
    return f"{path}\n```python\n{code}\n```"


def evaluator(code):
    return reply("kapso_evaluation/evaluate.py", code)


def test_the_iris_example_runs_as_written(serve):
    serve([evaluator(IRIS_EVALUATOR), reply("main.py", IRIS_SOLUTION)])
    kapso = Kapso()

    solution = kapso.evolve(
        goal="Build a random forest classifier for Iris with accuracy > 0.9",
        max_iterations=10,
        output_path="./iris_solution",
    )

    assert solution.succeeded
    assert 0.9 < solution.final_score < 1
    assert "goal_achieved" in solution.explain()
    assert git("iris_solution", "stash", "list") == ""
    assert git("iris_solution", "ls-files").split() == ["kapso_evaluation/evaluate.py", "main.py"]


@pytest.mark.parametrize(
    ("unsound", "complaint"),
    [
        ("print('score: 1')", "scores an empty solution"),
        (
            "from kapso_referee import candidate\ncandidate('main.py').f()\nprint('score: 1')",
            "only returns None",
        ),
        (f"undefined_name\n{SOUND}", "undefined_name"),
        (f"{SOUND}\nprint([y for y in later])", "uses later, which"),
        (SOUND.replace("len(", "float("), "takes the solution's word"),
        ("def broken(:", "SyntaxError"),
    ],
)
def test_an_unsound_evaluator_is_sent_back(serve, unsound, complaint):
    server = serve([evaluator(unsound), evaluator(SOUND), reply("main.py", SOLUTION)])
    result = Kapso().evolve("Maximize the score", mode="MINIMAL", max_iterations=1)
    assert complaint in server.requests[1].text
    assert (result.final_score, result.metadata["model_calls"]) == (3, 3)


def test_the_evaluator_is_frozen_once_it_is_written(serve):
    first = evaluator(SOUND) + "\n" + reply("main.py", "def f(): return [1] * 8")
    serve([first, evaluator("print('score: 99')"), reply("main.py", SOLUTION)])
    result = Kapso().evolve("Maximize the score", mode="MINIMAL", max_iterations=2)
    assert (result.baseline_score, statuses(result)) == (None, ["invalid", "scored"])


def test_an_evaluator_may_import_a_module_that_is_yet_to_be_written(serve):
    serve(
        [
            evaluator("from answer import f\nprint('score:', len(f()))"),
            reply("answer.py", SOLUTION),
        ]
    )
    assert Kapso().evolve("Maximize the score", mode="MINIMAL", max_iterations=1).final_score == 3


def test_an_agent_that_never_writes_a_sound_one_ends_the_campaign(serve):
    serve([evaluator("print('score: 1')")])
    with pytest.raises(KapsoError, match="--eval-dir"):
        Kapso().evolve("Maximize the score")


def test_an_unclear_goal_is_refused_before_the_agent_runs(scenario):
    with pytest.raises(InputError, match="--maximize"):
        scenario.evolve([{}], None, goal="Improve it", metric="value")
    assert scenario.agent.calls == []


def test_one_reply_is_one_model_call_per_experiment(scenario, serve):
    server = serve([reply("solution.py", f"VALUE = {n}") for n in range(2, 12)])
    result = scenario.evolve([{}], coding_agent="auto", model="openai:any", max_iterations=10)
    assert (result.final_score, result.metadata["model_calls"], len(server.requests)) == (
        11,
        10,
        10,
    )


@pytest.mark.parametrize("unsound", ["import os\nos.nothing_here", "from os import nothing_here"])
def test_an_evaluator_that_cannot_reach_any_solution_is_sent_back(serve, unsound):
    server = serve([evaluator(unsound), evaluator(SOUND), reply("main.py", SOLUTION)])
    assert Kapso().evolve("Maximize the score", mode="MINIMAL", max_iterations=1).final_score == 3
    assert "before it calls the solution" in server.requests[1].text
