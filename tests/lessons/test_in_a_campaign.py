"""Real campaigns, from `evolve` through `learn` to the next `evolve`."""

import pytest

from kapso import Kapso, register_agent
from kapso.workspace.stored import read_journal
from tests.support.projects import ScriptedAgent, write

MODEL = "STEP_RATE = 0.001\nWINDOW_SIZE = 4\n"
EVALUATOR = "from math import log\nfrom model import *\nprint('loss:', log(STEP_RATE / {})**2 + log(WINDOW_SIZE / {})**2)\n"


@pytest.fixture
def evolve(lessons):
    def run(name, rate, size, **options):
        repo = write(
            lessons.folder / name, {"model.py": MODEL, "evaluate.py": EVALUATOR.format(rate, size)}
        )
        options = {"coding_agent": "tuner", "max_iterations": 1, "max_evaluations": 60} | options
        options.setdefault("tune", "*")
        result = Kapso(bank=lessons.bank).evolve(
            "Minimize the loss",
            initial_repo=repo,
            output_path=lessons.folder / f"{name}-out",
            target=0.3,
            workers=1,
            quiet=True,
            **options,
        )
        with read_journal(lessons.folder / f"{name}-out") as journal:
            return result, journal.history

    return run


def test_the_tuner_starts_from_what_a_similar_repository_taught(lessons, evolve):
    first, cold = evolve("a", 0.02, 20)
    [id_] = lessons.learn(first).cards_created
    second, warm = evolve("b", 0.025, 18)
    assert (first.succeeded, second.succeeded) == (True, True)
    assert len(warm.evaluations) < len(cold.evaluations)
    assert [(each.id, each.how) for each in warm.consulted[1]] == [(id_, "shown"), (id_, "used")]
    assert lessons.learn(second).cards_updated == [id_]
    assert lessons.cards()[0].status == "active"


def test_false_values_cost_one_trial_and_get_no_credit_for_the_search(lessons, evolve):
    lessons.learn(lessons.gain())
    lessons.write_card(
        "false", "---\nvalues: {STEP_RATE: 0.000001, WINDOW_SIZE: 1}\n---\n# Go small\n"
    )
    result, history = evolve("a", 0.004, 4)
    trials = [run.measurement.score for run in history.evaluations if run.purpose == "trial"]
    assert [score > 50 for score in trials] == [True] + [False] * (len(trials) - 1)
    lesson = lessons.learn(result)
    [card] = [card for card in lessons.cards() if card.id == "false"]
    assert [(entry.verdict, entry.link, entry.after) for entry in card.ledger] == [
        ("against", "tried", pytest.approx(trials[0]))
    ]
    assert (result.succeeded, len(lesson.cards_created)) == (True, 1)


@pytest.mark.parametrize(("tune", "tuned"), [(None, False), ("STEP_RATE", True)])
def test_a_card_does_not_permit_the_tuner_to_change_a_constant(lessons, evolve, tune, tuned):
    lessons.learn(lessons.campaign(code=MODEL, goal="Minimize the loss").end())
    lessons.write_card("ours", "---\nvalues: {STEP_RATE: 0.02, WINDOW_SIZE: 20}\n---\n# Ours\n")
    register_agent("scripted")(lambda setup: ScriptedAgent([{"notes.py": "pass\n"}]))
    result, history = evolve("a", 0.02, 20, coding_agent="scripted", max_iterations=2, tune=tune)
    assert any(each.agent == "tuner" for each in history.experiments.values()) == tuned
    assert result.improved == tuned
    assert "WINDOW_SIZE = 4\n" in (lessons.folder / "a-out/model.py").read_text()


@pytest.mark.parametrize(("iterations", "agents"), [(5, ["tuner"]), (1, ["scripted"])])
def test_in_the_default_mode_values_are_tried_before_any_agent_runs(
    lessons, evolve, iterations, agents
):
    lessons.learn(lessons.campaign(code=MODEL, goal="Minimize the loss").end())
    lessons.write_card("ours", "---\nvalues: {STEP_RATE: 0.02, WINDOW_SIZE: 20}\n---\n# Ours\n")
    agent = ScriptedAgent([{"notes.py": "pass\n"}])
    register_agent("scripted")(lambda setup: agent)
    result, history = evolve("a", 0.02, 20, coding_agent="scripted", max_iterations=iterations)
    assert [each.agent for each in history.experiments.values()] == agents
    if agents == ["tuner"]:
        assert result.succeeded
        assert sum(run.purpose == "trial" for run in history.evaluations) == 1
    else:
        assert "[ours] Set STEP_RATE = 0.02, WINDOW_SIZE = 20 (untested)" in agent.briefs[1]
