"""The tuner against random search, on the same ranges and with the same evaluations."""

import math
import random

import pytest

from kapso.agents.tuner.axes import axis_for
from kapso.agents.tuner.constants import Constant, Role
from tests.support.tuning import TuningCase, python_values

pytestmark = pytest.mark.anyio

EVALUATIONS = 40
THIRTY = {f"A{n}": 1.0 + n for n in range(30)}


def two_of_thirty(v):
    return (v["A11"] / 30 - 1) ** 2 + (v["A26"] / 9 - 1) ** 2


PROBLEMS = {
    "far away": ({"X": 1.0, "Y": 2.0}, lambda v: (v["X"] / 5000 - 1) ** 2 + (v["Y"] / 3 - 1) ** 2),
    "orders of magnitude": (
        {"LR": 0.01, "N": 10},
        lambda v: math.log(v["LR"] / 3e-7) ** 2 + math.log(v["N"] / 900) ** 2,
    ),
    "other signs": (
        {"X": 2.0, "Y": 0.0, "Z": -1.0},
        lambda v: (v["X"] + 3) ** 2 + (v["Y"] - 1.5) ** 2 + (v["Z"] - 4) ** 2,
    ),
    "two of thirty": (THIRTY, two_of_thirty),
    "beside a cliff": (
        {"X": 1.0, "Y": 1.0},
        lambda v: None if v["X"] > 3.2 else (v["X"] - 3) ** 2 + (v["Y"] - 2) ** 2,
    ),
}


def tuning_for(root, start, loss):
    source = "".join(f"{name} = {value}\n" for name, value in start.items())
    return TuningCase(root, {"model.py": source}, python_values(loss))


def random_search(start, loss, seed):
    rng = random.Random(seed)
    axes = {name: axis_for(Constant(0, 0, name, v, Role.NAMED)) for name, v in start.items()}
    points = ({n: a.value(rng.uniform(-1, 1)) for n, a in axes.items()} for _ in range(EVALUATIONS))
    return min(value for value in map(loss, points) if value is not None)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("problem", PROBLEMS)
async def test_it_beats_random_search(tmp_path, problem, seed):
    start, loss = PROBLEMS[problem]
    tuning = tuning_for(tmp_path, start, loss)
    await tuning.experiment(EVALUATIONS, seed=seed)
    assert tuning.best.score < min(loss(start) / 50, random_search(start, loss, seed) / 2)


async def test_constants_without_effect_keep_their_values(tmp_path):
    tuning = tuning_for(tmp_path, THIRTY, two_of_thirty)
    await tuning.experiment(25)
    before, after = (set(tuning.trees[n]["model.py"].splitlines()) for n in (0, 1))
    assert {line.split()[0] for line in after - before} == {b"A11", b"A26"}


async def test_a_constant_that_matters_only_far_away_is_found(tmp_path):
    start = {"X": 1.0, "LIMIT": 50}
    tuning = tuning_for(tmp_path, start, lambda v: abs(v["X"] - 1) - (v["LIMIT"] > 150))
    await tuning.experiment(80)
    assert tuning.best.score < -0.9


async def test_it_leaves_a_low_hill_for_a_higher_one(tmp_path):
    def loss(v):
        here = (math.log(v["LR"]), math.log(v["SIGMA"]))
        return min(1 + math.dist(here, (0, 0)) ** 2, math.dist(here, (1.6, -1.5)) ** 2)

    tuning = tuning_for(tmp_path, {"LR": 1.0, "SIGMA": 1.0}, loss)
    await tuning.experiment(80)
    assert tuning.best.score < 0.1


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("sign", [1, -1])
async def test_a_constant_that_starts_far_too_small_to_matter_grows_soon(tmp_path, sign, seed):
    start = {"X": 1.0, "Y": 2.0, "Z": sign * 0.0001}

    def loss(v):
        return (v["X"] - 2) ** 2 + (v["Y"] - 1) ** 2 + 10 * (v["Z"] / 20 - sign) ** 2

    tuning = tuning_for(tmp_path, start, loss)
    await tuning.experiment(20, seed=seed)
    assert tuning.best.score < loss(start) / 2
