"""Resuming a campaign on an OpenEvolve task that was stored before format 3."""

import sqlite3
from contextlib import closing

import pytest

from kapso.errors import InputError
from tests.support.projects import scores

TASK = {
    "evaluator.py": """
        import os, runpy
        def evaluate(path):
            value = runpy.run_path(path)["VALUE"]
            mean = {"combined_score": 2 * value} if os.environ["PRINTS_THE_MEAN"] else {}
            return {"quality": value, "alarms": 3 * value, **mean}
    """,
    "initial_program.py": "VALUE = 1",
}
STEPS = [{"initial_program.py": f"VALUE = {value}"} for value in (2, 3)]


def store(scenario, monkeypatch, goal):
    """Leave the journal that an earlier release wrote, whose runner added the mean."""
    monkeypatch.setenv("PRINTS_THE_MEAN", "yes")
    scenario.evolve(STEPS[:1], TASK, goal=goal)
    with closing(sqlite3.connect(scenario.out / ".kapso/journal.sqlite")) as journal, journal:
        journal.execute("UPDATE events SET body = json_remove(body, '$.layout')")


def test_a_campaign_that_was_scored_by_the_mean_opens_and_does_not_go_on(scenario, monkeypatch):
    store(scenario, monkeypatch, "Maximize combined_score")
    monkeypatch.setenv("PRINTS_THE_MEAN", "")
    assert scenario.resume(STEPS).final_score == 4
    with pytest.raises(InputError, match=r"mean of quality, alarms.*--metric"):
        scenario.resume(STEPS, max_iterations=2)
    assert scenario.agent.calls == []


@pytest.mark.parametrize(
    ("metric", "prints_the_mean", "expected"),
    [("combined_score", "yes", [4, 6]), ("quality", "", [2, 3])],
)
def test_one_that_was_scored_by_a_reported_metric_goes_on(
    scenario, monkeypatch, metric, prints_the_mean, expected
):
    store(scenario, monkeypatch, f"Maximize {metric}")
    monkeypatch.setenv("PRINTS_THE_MEAN", prints_the_mean)
    assert scores(scenario.resume(STEPS, max_iterations=2)) == expected
