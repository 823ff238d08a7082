"""Each budget ends a campaign in time, and no finished work is thrown away."""

import asyncio
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from kapso import InputError
from kapso.errors import OutOfBudget
from kapso.models.usage import Usage
from tests.support.projects import PROJECT, Scenario, scores, statuses, value


def read_value(context):
    return float((context.workspace_dir / "solution.py").read_text().split("=")[1])


@settings(max_examples=20, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(
    cap=st.integers(1, 8),
    evaluations=st.integers(1, 25),
    workers=st.integers(1, 4),
    noise=st.booleans(),
)
def test_caps_hold_whatever_is_in_flight(cap, evaluations, workers, noise):
    runs = []

    def evaluator(context):
        if "VALUE" not in (context.workspace_dir / "solution.py").read_text():
            raise ValueError("the evaluator's own test is no evaluation")
        runs.append(context.iteration)
        return read_value(context) + noise * len(runs) % 3 / 10

    async def greedy(task):
        for _ in range(task.evaluations + 1):
            try:
                await task.evaluate()
            except OutOfBudget:
                break
        return value(task.id + 1)

    with tempfile.TemporaryDirectory() as folder:
        scenario = Scenario(Path(folder))
        options = {"max_iterations": cap, "max_evaluations": evaluations, "workers": workers}
        result = scenario.evolve(
            [greedy], iteration_evaluator=evaluator, no_sandbox=True, **options
        )

    assert result.metadata["evaluations"] == len(runs) <= evaluations
    assert statuses(result) == ["scored"] * len(scenario.agent.calls)
    assert len(scenario.agent.calls) <= cap
    exhausted = len(scenario.agent.calls) < cap
    assert result.metadata["stopped_reason"] == (
        "budget_exhausted" if exhausted else "max_iterations"
    )


@pytest.mark.parametrize("workers", [1, 4])
def test_the_cost_budget_counts_work_in_flight(scenario, workers):
    async def paid(task):
        task.meter.approve()
        await asyncio.sleep(0.05)
        task.meter.record(Usage(model_calls=1, cost_usd=0.3))
        return value(task.id + 1)

    result = scenario.evolve([paid], max_iterations=20, cost_budget=1, workers=workers)
    assert scores(result) == [2, 3, 4]
    assert result.metadata["cost_usd"] == pytest.approx(0.9)
    assert "larger --cost-budget" in result.explain()


def test_an_evaluators_cost_counts(scenario):
    files = PROJECT | {"evaluate.py": PROJECT["evaluate.py"] + "print('cost_usd: 0.1')"}
    result = scenario.evolve([value(n) for n in range(2, 30)], files, cost_budget=1)
    assert result.metadata["stopped_reason"] == "budget_exhausted"
    assert 0.6 < result.metadata["cost_usd"] <= 1 + 1e-9
    assert result.improved


def test_a_cost_budget_needs_a_price(scenario, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", "http://127.0.0.1:9/v1")
    with pytest.raises(InputError, match="input_price"):
        scenario.evolve([{}], model="openai:home-made", cost_budget=1)


def test_a_short_time_budget_runs_what_fits(scenario):
    async def step(task):
        await asyncio.sleep(0.2)
        return value(task.id + 1)

    result = scenario.evolve([step], max_iterations=1000, time_budget_minutes=0.15)
    assert result.metadata["stopped_reason"] == "budget_exhausted"
    assert "time budget" in result.metadata["stop_detail"]
    assert result.improved

    again = scenario.resume([step], max_iterations=2000)
    assert again.metadata["stopped_reason"] == "budget_exhausted"


def test_work_that_is_done_when_time_ends_is_scored_in_the_reserve(scenario):
    lingering = "echo 'VALUE = 2' > solution.py; sleep 600"
    options = {"time_budget_minutes": 0.2, "finalization_reserve_minutes": 0.1}
    result = scenario.evolve([lingering], max_iterations=5, **options)
    assert (scores(result), result.final_score) == ([2], 2)


def test_an_overrun_deadline_fails_one_experiment_and_is_no_crash(scenario):
    config = {"agents": {"deadline_minutes": 0.005}}
    result = scenario.evolve(["sleep 600"] * 3 + [value(2)], config=config)
    assert statuses(result) == ["failed", "failed", "failed", "scored"]
