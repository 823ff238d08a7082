import asyncio
import json
import re

import pytest
import yaml

from kapso.errors import AgentUnavailable
from kapso.journal.objective import Constraint
from kapso.journal.records import Result
from tests.support.tuning import LOSS, TuningCase, new_tuner, python_values

pytestmark = pytest.mark.anyio

BOWL = python_values(lambda v: (v["X"] - 3) ** 2 + (v["Y"] + 2) ** 2)


@pytest.fixture
def tuning(tmp_path):
    return TuningCase(tmp_path, {"model.py": "X = 1.0\nY = 1.0\n"}, BOWL)


def all_differ(trees):
    return len({tuple(tree.values()) for tree in trees}) == len(trees)


async def test_only_values_change(tmp_path):
    files = {
        "model.py": "\ufeff# é\r\nSEED = 7\r\nN  =  4   # four\r\nx = 1\r\nx = x-0.5",
        "config.yaml": "\ufeff# é\r\nrate:   0.001 # slow\r\nfast: no\r\n",
        "evaluate.py": "WEIGHT = 5",
    }

    def score(worktree):
        config = yaml.safe_load((worktree / "config.yaml").read_bytes())
        rest = python_values(lambda v: abs(v["N"] - 11) + abs(v["x"] - 3))(worktree)
        return abs(config["rate"] - 1e-6) * 1000 + rest - config["fast"]

    tuning = TuningCase(tmp_path, files, score)
    await tuning.experiment(40)
    assert tuning.best.score < 0
    number = r" ?-?\d+\.\d+(e[-+]\d+)?"
    python = rf"\ufeff# é\r\nSEED = 7\r\nN  =  \d+   # four\r\nx = 1\r\nx = x-{number}"
    config = rf"\ufeff# é\r\nrate:   {number} # slow\r\nfast: (no|yes)\r\n"
    for tree in tuning.tried:
        assert re.fullmatch(python, tree["model.py"].decode())
        assert re.fullmatch(config, tree["config.yaml"].decode())
        assert tree["evaluate.py"] == b"WEIGHT = 5"


@pytest.mark.parametrize(("share", "spent"), [(None, 30), (7, 7), (0, 0)])
async def test_it_spends_its_share(tuning, share, spent):
    await tuning.experiment(share)
    assert len(tuning.tried) == spent
    assert tuning.trees[1] != tuning.trees[0]


async def test_with_no_budget_for_a_trial_it_submits_a_new_point(tuning):
    tuning.budget = 0
    report = await tuning.experiment(5)
    assert report.summary.startswith("Try X 1.0 → ")
    assert tuning.trees[1] != tuning.trees[0]


async def test_the_best_point_is_left_when_the_budget_ends(tuning):
    tuning.budget = 9
    report = await tuning.experiment(50)
    losses = [(x - 3) ** 2 + (y + 2) ** 2 for x, y in map(values, tuning.tried)]
    assert tuning.best.score == min(losses)
    assert re.fullmatch(r"Tune X 1.0 → \S+, Y 1.0 → \S+ \(9 trials\)", report.summary)


def values(tree):
    return [float(line.split(b"=")[1]) for line in tree["model.py"].splitlines()]


async def test_the_parent_stays_when_nothing_beats_it(tmp_path):
    tuning = TuningCase(tmp_path, {"model.py": "X = 3.00\nY = -2e0"}, BOWL)
    report = await tuning.experiment(8)
    assert tuning.trees[1] == tuning.trees[0]
    assert len(report.memo["tuner"]["trials"]) == 8


async def test_it_stops_at_the_target(tuning):
    tuning.objective = LOSS.model_copy(update={"target": 4.0})
    await tuning.experiment(100)
    assert tuning.best.score <= 4
    assert tuning.tried[-1] == tuning.trees[1]


async def test_constraints_come_before_the_score(tmp_path):
    score = python_values(lambda v: {"loss": -v["X"], "memory": v["X"]})
    limit = Constraint(metric="memory", operator="<=", bound=2)
    objective = LOSS.model_copy(update={"constraints": (limit,)})
    tuning = TuningCase(tmp_path, {"model.py": "X = 9.0"}, score, objective)
    await tuning.experiment(25)
    assert 1.95 < tuning.history.results[1].metrics["memory"] <= 2


async def test_a_missing_constraint_metric_can_be_stored(tuning):
    limit = Constraint(metric="memory", operator="<=", bound=2)
    tuning.objective = LOSS.model_copy(update={"constraints": (limit,)})
    await tuning.experiment(20)
    assert tuning.best.score < 13


async def test_it_finds_a_way_out_of_a_failing_start(tmp_path):
    score = python_values(lambda v: v["SIZE"] if v["SIZE"] > 40 else None)
    tuning = TuningCase(tmp_path, {"model.py": "SIZE = 10\nOTHER = 0.5"}, score)
    await tuning.experiment(50)
    assert 40 < tuning.best.score < 50


@pytest.mark.parametrize("share", [0, 1, 6])
async def test_experiments_continue_each_other_across_resumes(tuning, share):
    for _ in range(30 // max(share, 1)):
        tuning.agent = new_tuner()
        await tuning.experiment(share)
    assert all_differ(tuning.tried if share else tuning.trees.values())
    assert tuning.best.score < 0.05


async def test_two_workers_share_a_study(tuning):
    await asyncio.gather(tuning.experiment(15, seed=1), tuning.experiment(15, seed=2))
    assert all_differ(tuning.tried)
    assert all_differ(tuning.trees.values())
    assert tuning.best.score < 0.05


async def test_a_trial_that_the_engine_refutes_is_not_offered_again(tuning):
    await tuning.experiment(12)
    tuning.history.results[1] = Result(experiment=1, status="failed")
    await tuning.experiment(1)
    assert tuning.trees[2] not in (tuning.trees[0], tuning.trees[1])


async def test_code_that_changed_since_starts_a_new_study(tuning):
    await tuning.experiment(10)
    tuning.trees[1] = {"model.py": b"# moved\nY = 5.0\nX = 5.0\n"}
    report = await tuning.experiment(5, parent=1)
    assert report.memo["tuner"]["origin"] == 1
    assert all(tree["model.py"].startswith(b"# moved\nY = ") for tree in tuning.tried[10:])


async def test_a_small_space_is_tried_once_and_its_range_is_kept(tmp_path):
    source = 'N = 2  # kapso: 1..4\nKIND = "a"  # kapso: "a" | "bb" | "ccc"'
    tuning = TuningCase(
        tmp_path, {"model.py": source}, python_values(lambda v: -v["N"] * len(v["KIND"]))
    )
    await tuning.experiment(50)
    assert (len(tuning.tried), tuning.best.score) == (11, -12)


async def test_a_long_study_is_silent_and_leaves_a_small_memo(tuning, capfd):
    report = await tuning.experiment(260)
    assert len(json.dumps(report.memo)) < 20_000
    assert capfd.readouterr() == ("", "")


async def test_nothing_to_tune_names_the_remedy(tmp_path):
    tuning = TuningCase(tmp_path, {"model.py": "SEED = 4"}, lambda _: 1.0)
    with pytest.raises(AgentUnavailable, match=r"no constants.*kapso: 1\.\.64"):
        await tuning.experiment(5)


async def test_it_cannot_write_an_evaluator(tuning):
    tuning.objective = None
    with pytest.raises(AgentUnavailable, match="--eval-command"):
        await tuning.experiment(5)
