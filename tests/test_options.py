"""An option is the same through every interface."""

import inspect

import pytest

from kapso import InputError, Kapso
from kapso.evolve_options import OPTIONS
from tests.support.projects import value

FIXED = {
    "goal": "Minimize the score",
    "eval_command": "python evaluate.py",
    "setup": "true",
    "metric": "score",
    "direction": "maximize",
    "target": 9,
    "bench_command": "true",
    "test_command": "true",
    "constraint": ["score < 9"],
    "editable": ["solution.py"],
    "protect": ["notes.txt"],
    "link": ["data"],
    "initial_repo": ".",
    "data_dir": ".",
    "iteration_evaluator": lambda context: 1,
}


def test_evolve_explains_every_parameter():
    explained = {line.split(":")[0].strip() for line in Kapso.evolve.__doc__.splitlines()}
    assert inspect.signature(Kapso.evolve).parameters.keys() - explained == {"self"}


@pytest.mark.parametrize("keyword", ["iterations", "bank", "goal_file"])
def test_evolve_refuses_a_keyword_that_it_does_not_list(keyword):
    with pytest.raises(TypeError, match=keyword):
        Kapso().evolve("Maximize the score", **{keyword: "x"})


def test_a_resume_refuses_each_fixed_option_by_name(scenario):
    assert {name for name, option in OPTIONS.items() if option.fixed} == {
        *FIXED,
        "config",
        "kg_index",
    }
    scenario.evolve([value(2)])
    for name, other in FIXED.items():
        with pytest.raises(InputError, match=f"different {name}"):
            scenario.resume([value(2)], **{name: other})
