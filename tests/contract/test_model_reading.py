"""A model's reading of a goal counts only once it has passed the checks."""

import pytest

from kapso.errors import InputError
from tests.support.contracts import answering, contract

GOAL = "Latenz 4x schneller, die accuracy darf um 2 Punkte sinken. Finger weg von prepare.py."
REPORT = "accuracy: 0.8;latency_ms: 40;f1: 0.5;error_rate: 0.1"
SCORE = {"metric": "latency_ms", "direction": "minimize", "quote": "Latenz"}
TARGET = {"operator": "<=", "number": 4, "kind": "times_faster", "quote": "4x schneller"}
LIMIT = {
    "metric": "accuracy",
    "operator": ">=",
    "number": -2,
    "kind": "change",
    "unit": "%",
    "quote": "die accuracy darf um 2 Punkte sinken",
}
SOUND = {
    "task": "make_faster_or_smaller",
    "score": SCORE,
    "target": TARGET,
    "constraints": [LIMIT],
    "released": [{"metric": "error_rate", "quote": "darf um 2 Punkte sinken"}],
    "protect": [{"path": "prepare.py", "quote": "Finger weg von prepare.py"}],
}


def test_the_model_quotes_and_the_program_calculates():
    model = answering(f'<think>{{"task": "x"}}</think>Here: {SOUND}'.replace("'", '"'))
    objective = contract(GOAL, REPORT, model=model)
    assert objective.describe() == (
        "minimize latency_ms, target <= 10 ms, keeping accuracy >= 0.78 and f1 >= 0.5"
    )
    assert objective.protect == ("/prepare.py",)
    assert [GOAL in prompt and "latency_ms = 40" in prompt for prompt in model.prompts] == [True]


def test_a_goal_that_the_grammar_knows_costs_no_call():
    model = answering("")
    assert contract("Maximize f1", REPORT, model=model).metric == "f1"
    assert model.prompts == []


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"score": SCORE | {"metric": "latency"}}, "latency is not reported"),
        ({"score": SCORE | {"quote": "make it quick"}}, "not a quotation"),
        ({"score": SCORE | {"direction": "down"}}, "score.direction"),
        ({"target": TARGET | {"number": 5}}, "5 is not the number"),
        ({"target": TARGET | {"operator": ">="}}, "does not fit minimize"),
        ({"target": TARGET | {"kind": "absolute", "unit": "MB"}}, "not a unit of latency_ms"),
        ({"constraints": []}, "names accuracy"),
        ({"protect": []}, "names prepare.py"),
        ({"protect": [SOUND["protect"][0] | {"path": "prep.py"}]}, "not in the repository"),
        (
            {
                "score": SCORE | {"direction": "maximize"},
                "target": TARGET | {"operator": ">", "kind": "absolute"},
            },
            "the baseline meets that target",
        ),
    ],
)
def test_a_faulty_reading_is_sent_back_once_and_then_refused(change, complaint):
    learns = answering(SOUND | change, SOUND)
    assert contract(GOAL, REPORT, model=learns).target == 10
    assert complaint in learns.prompts[1]
    stubborn = answering(SOUND | change)
    with pytest.raises(InputError, match=f"{complaint}(?s:.*)--metric"):
        contract(GOAL, REPORT, model=stubborn)
    assert len(stubborn.prompts) == 2


@pytest.mark.parametrize(
    "answer", ["", "up", "{oops}", '{"task": 3}', '{"unclear": "Which\\u001b[2J one?"}']
)
def test_no_reading_is_a_refusal_unless_the_flags_settle_it(answer):
    with pytest.raises(InputError, match="--metric") as refusal:
        contract("Aufräumen", REPORT, model=answering(answer))
    assert "\x1b" not in str(refusal.value)
    flags = {"metric": "f1", "direction": "maximize"}
    assert contract("Aufräumen", REPORT, model=answering(answer), **flags).metric == "f1"


def test_the_model_is_asked_what_the_grammar_leaves_open():
    score = {"metric": "ratio", "direction": "maximize", "quote": "ratio"}
    model = answering({"task": "improve", "score": score})
    assert contract("Improve the ratio", "ratio: 2", model=model).describe() == "maximize ratio"


def test_flags_come_before_the_model():
    objective = contract(
        GOAL, REPORT, model=answering(SOUND), target=30, constraint=["accuracy > 0.1"]
    )
    assert (objective.target, objective.constraints[0].bound) == (30, 0.1)
