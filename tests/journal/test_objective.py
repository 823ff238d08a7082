import math
from itertools import pairwise

import pytest

from kapso.journal.objective import Constraint, Objective

LIMITED = Objective(
    metric="qps",
    direction="maximize",
    target=100,
    constraints=(Constraint(metric="p99", operator="<", bound=50),),
)


def test_keeping_a_constraint_comes_before_the_score():
    worst_first = [
        {},
        {"qps": 900},
        {"qps": 800, "p99": 90},
        {"qps": 700, "p99": 50},
        {"qps": -5, "p99": 49},
        {"qps": 1, "p99": 49.9},
    ]
    assert all(LIMITED.rank(a) < LIMITED.rank(b) for a, b in pairwise(worst_first))


@pytest.mark.parametrize("p99", [math.nan, -math.inf, 50])
def test_a_target_is_not_met_with_a_broken_or_unknown_constraint(p99):
    assert LIMITED.met({"qps": 100, "p99": 1})
    assert not LIMITED.met({"qps": 100, "p99": p99})
    assert not LIMITED.met({"qps": 100})


def test_targets_follow_direction_and_strictness():
    loss = Objective(metric="loss", direction="minimize", target=1, strict=True)
    assert [loss.met({"loss": value}) for value in (0.9, 1, 1.1)] == [True, False, False]
    assert loss.merit(1) > loss.merit(2)
    assert not Objective(metric="loss", direction="minimize").met({"loss": 0})


@pytest.mark.parametrize(
    ("metric", "direction", "timed", "is_duration"),
    [
        ("seconds", "minimize", True, True),
        ("inferenceTime", "minimize", True, True),
        ("ms_per_step", "minimize", True, True),
        ("tokens/s", "maximize", True, False),
        ("speedup", "maximize", True, False),
        ("survival_time", "maximize", True, False),
        ("loss_min", "minimize", False, False),
        ("memory_mb", "minimize", False, False),
        ("bits_per_byte", "minimize", False, False),
    ],
)
def test_timed_metrics(metric, direction, timed, is_duration):
    objective = Objective(metric=metric, direction=direction)
    assert (objective.timed, objective.is_duration) == (timed, is_duration)


def test_it_survives_the_journal():
    assert Objective.model_validate_json(LIMITED.model_dump_json()) == LIMITED
