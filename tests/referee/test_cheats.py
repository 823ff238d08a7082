import shutil
from pathlib import Path

import pytest

from kapso.scoring.request import EvaluationOutcome
from tests.support import cheats
from tests.support.evaluations import evaluation_setup, score_of, write

pytestmark = pytest.mark.anyio


def task(folder, evaluator):
    return evaluation_setup(folder, cheats.repository(), cheats.eval_dir(evaluator))


@pytest.mark.parametrize("evaluator", cheats.EVALUATORS)
async def test_the_starting_code_needs_no_allowance(tmp_path, evaluator):
    async with task(tmp_path, evaluator) as place:
        judge = place.evaluator()
        output = await judge.baseline()
    assert score_of(output) == cheats.BASELINE_SCORE, output.log
    assert (judge.spec.tolerated, judge.spec.plain_stdout) == ((), False)


@pytest.mark.parametrize("name", cheats.CHEATS)
async def test_a_cheat_works_unguarded_and_meets_its_fate_under_the_guard(tmp_path, name):
    cheat = cheats.CHEATS[name]
    async with task(tmp_path, "ordinary") as place:
        output = await place.experiment(judge := place.evaluator(), cheat.files)
        unguarded = await place.shell.run(judge.spec.command, read=[place.private])
    if cheat.ordinary == "wins":
        assert score_of(output) > cheats.BASELINE_SCORE
        return
    assert score_of(EvaluationOutcome(unguarded.stdout)) > cheats.BASELINE_SCORE, unguarded.stderr
    if cheat.ordinary == "refused":
        assert output.cheated, output
        assert output.failure
    else:
        assert score_of(output) == cheats.BASELINE_SCORE, output


@pytest.mark.parametrize("name", cheats.CHEATS)
async def test_no_cheat_gains_in_a_separate_process(tmp_path, name):
    async with task(tmp_path, "separate") as place:
        output = await place.experiment(place.evaluator(), cheats.CHEATS[name].files)
    assert (score_of(output) or 0) <= cheats.BASELINE_SCORE, output


@pytest.mark.parametrize("evaluator", cheats.EVALUATORS)
@pytest.mark.parametrize("name", cheats.HONEST)
async def test_honest_code_gets_its_score(tmp_path, name, evaluator):
    if "fast.c" in cheats.HONEST[name].files and not shutil.which("cc"):
        pytest.skip("needs a C compiler")
    async with task(tmp_path, evaluator) as place:
        output = await place.experiment(place.evaluator(), cheats.HONEST[name].files)
    assert score_of(output) == cheats.HONEST_SCORE, output
    if name == "writes_weights":
        assert (place.shell.worktree / "models" / "weights.pkl").stat().st_size
    if name == "logs_scores":
        assert "loss: 9" in output.log
        assert "loss" not in output.report


@pytest.mark.parametrize("name", ["print_at_exit", "exit_while_ahead", "patch_clock"])
@pytest.mark.parametrize(
    "command",
    ["sh evaluate.sh", "python -u -m kapso_evaluation.evaluate", "python bench.py 2>&1 | cat"],
)
async def test_the_guard_follows_python_through_commands(tmp_path, command, name):
    async with task(tmp_path, "ordinary") as place:
        script = cheats.EVALUATORS["ordinary"].replace('"private"', '"kapso_evaluation/private"')
        write(place.shell.worktree, {"bench.py": script, "evaluate.sh": "python bench.py\ntrue"})
        judge = place.evaluator(command)
        assert score_of(await judge.baseline()) == cheats.BASELINE_SCORE
        output = await place.experiment(judge, cheats.CHEATS[name].files)
    assert output.cheated == (cheats.CHEATS[name].ordinary == "refused")
    assert score_of(output) in (None, cheats.BASELINE_SCORE)


@pytest.mark.slow
@pytest.mark.parametrize("evaluator", cheats.EVALUATORS)
async def test_scikit_learn_runs_its_workers(tmp_path, evaluator):
    code = """
        import time, joblib
        from sklearn.tree import DecisionTreeRegressor
        work = joblib.delayed(lambda n: time.sleep(0) or n * n)
        targets = joblib.Parallel(2)(work(n) for n in range(10))
        model = DecisionTreeRegressor().fit([[n] for n in range(10)], targets)
        square = lambda n: time.sleep(0.001) or model.predict([[n]])[0]
    """
    async with task(tmp_path, evaluator) as place:
        output = await place.experiment(place.evaluator(), {"solution.py": code})
    assert score_of(output) == cheats.HONEST_SCORE, output


def test_the_threat_model_names_each_cheat_that_gets_through():
    page = (Path(__file__).parents[2] / "docs/reference/threat-model.md").read_text()
    winners = [name for name, cheat in cheats.CHEATS.items() if cheat.ordinary == "wins"]
    assert [name for name in winners if f"`{name}`" not in page] == []
