from kapso.agents.tuner.axes import axis_for
from kapso.agents.tuner.discovery import find_parameters, stable_names
from kapso.agents.tuner.trials import FAILED, Trials
from kapso.agents.tuner.tuner_agent import lesson_points
from kapso.brief.provider import Reference
from kapso.workspace.edit_rules import EditRules

CODE = """TILE = 16  # kapso: 1..64
RATE = 0.5
KERNEL = "rbf"  # kapso: "rbf" | "linear"
SHUFFLE = False
"""


def suggested(values):
    texts = {"model.py": CODE}
    parameters = find_parameters(texts, EditRules(texts), "", ["*"])
    names = stable_names(parameters, texts)
    trials = Trials([axis_for(parameter.constant) for parameter in parameters], FAILED)
    found = lesson_points([Reference("card", "id", "", "", {"values": [values]})], names, trials)
    return {names[parameter]: repr(value) for parameter, value in found.get("id", [()])[0]}


def test_a_lessons_values_take_the_range_type_and_spelling_of_this_code():
    assert suggested(
        {"TILE": 500.5, "RATE": 2, "KERNEL": "linear", "SHUFFLE": "true", "GONE": 1}
    ) == {
        "TILE": "64",
        "RATE": "2.0",
        "KERNEL": repr('"linear"'),
        "SHUFFLE": "'True'",
    }


def test_a_lesson_cannot_put_text_into_the_code():
    assert suggested({"TILE": "exit()", "KERNEL": "exit()", "RATE": None}) == {}
