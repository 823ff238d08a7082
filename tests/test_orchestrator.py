"""A handler's problem, solved by the orchestrator."""

import pytest

from kapso import (
    GenericProblemHandler,
    InputError,
    Kapso,
    OrchestratorAgent,
    ProblemHandler,
    register_agent,
)
from kapso.errors import AgentUnavailable
from tests.support.projects import PROJECT, ScriptedAgent, scores, value, write


class Numbers(ProblemHandler):
    """Scores in Python, and remembers what it was asked."""

    direction = "minimize"

    def __init__(self, repo, enough=None):
        self.repo, self.enough, self.seen, self.graded = repo, enough, [], []

    def get_goal(self):
        return "Improve the score"

    def get_problem_context(self):
        return "Last year's winner got a score below 900."

    def get_options(self):
        return {"initial_repo": self.repo, "mode": "MINIMAL"}

    def evaluate(self, context):
        self.seen.append(int((context.workspace_dir / "solution.py").read_text().split("=")[1]))
        return {"score": self.seen[-1], "cost_usd": 0.25}

    def stop_condition(self):
        return self.enough in self.seen

    def final_evaluate(self, solution):
        self.graded.append(solution.final_score)
        return {"double": 2 * solution.final_score}


@pytest.fixture
def numbers(scenario):
    return Numbers(write(scenario.repo, value(9)))


def orchestrate(handler, steps, **options):
    agent = ScriptedAgent(steps)
    register_agent("scripted")(lambda setup: agent)
    return OrchestratorAgent(handler, coding_agent="scripted", **options), agent


def test_a_handler_supplies_context_scores_direction_and_the_final_grade(numbers):
    orchestrator, agent = orchestrate(numbers, [value(5), value(7)], additional_context="Be brief.")
    solution = orchestrator.solve(2)
    assert (solution.baseline_score, scores(solution), solution.final_score) == (9, [5, 7], 5)
    assert solution.metadata["target"] is None
    assert "Last year's winner" in agent.briefs[1]
    assert "Be brief." in agent.briefs[1]
    assert solution.to_dict()["final_grade"] == {"double": 10}
    assert numbers.graded == [5]


def test_the_stop_condition_ends_the_campaign_with_the_best_so_far(numbers):
    numbers.enough = 7
    orchestrator, agent = orchestrate(numbers, [value(5), value(7), value(1)])
    solution = orchestrator.solve(experiment_max_iter=10)
    assert agent.calls == [1, 2]
    assert (solution.final_score, solution.improved) == (5, True)
    assert solution.metadata["stopped_reason"] == "finished"
    assert "stop condition" in solution.metadata["stop_detail"]
    assert Kapso.status(solution.code_path).state == "done"


def test_a_stop_condition_that_holds_at_once_delivers_the_baseline(numbers):
    numbers.enough = 9
    orchestrator, agent = orchestrate(numbers, [value(5)])
    assert (orchestrator.solve(3).final_score, agent.calls) == (9, [])


def test_solving_again_goes_on_and_the_cost_adds_up(numbers):
    orchestrator, agent = orchestrate(numbers, [value(5), value(3)])
    assert orchestrator.get_cumulative_cost() == 0
    first = orchestrator.solve(1)
    spent = orchestrator.get_cumulative_cost()
    assert spent == first.metadata["cost_usd"] == 0.25 * len(numbers.seen)
    second = orchestrator.solve(2)
    assert (second.code_path, second.final_score, agent.calls) == (first.code_path, 3, [1, 2])
    assert orchestrator.get_cumulative_cost() == 0.25 * len(numbers.seen) > spent


def test_solving_again_with_no_new_budget_grades_nothing_twice(numbers):
    orchestrator, _ = orchestrate(numbers, [value(5)])
    assert orchestrator.solve(1) == orchestrator.solve(1)
    assert numbers.graded == [5]


def test_the_cost_budget_ends_the_search_and_the_cost_is_known_meanwhile(numbers):
    costs = []
    orchestrator, _ = orchestrate(
        numbers,
        [value(number) for number in range(8, -20, -1)],
        on_status=lambda status: costs.append(orchestrator.get_cumulative_cost()),
    )
    solution = orchestrator.solve(25, cost_budget=2)
    assert solution.metadata["stopped_reason"] == "budget_exhausted"
    assert 0 < costs[-1] == orchestrator.get_cumulative_cost() <= 2


def test_a_campaign_that_is_only_paused_is_not_graded(numbers):
    async def refuse(task):
        raise AgentUnavailable("wrong key")

    solution = orchestrate(numbers, [refuse])[0].solve(3)
    assert solution.metadata["stopped_reason"] == "agent_unavailable"
    assert (solution.metadata["final_grade"], numbers.graded) == (None, [])


def test_the_generic_handler_scores_with_a_confined_command(scenario):
    outside = scenario.folder / "outside"
    escape = {"solution.py": f"open({str(outside)!r}, 'w')\nVALUE = 50\n"}
    handler = GenericProblemHandler(
        "Get the score above 3",
        initial_repo=write(scenario.repo, PROJECT),
        eval_command="python evaluate.py",
        mode="MINIMAL",
    )
    orchestrator, agent = orchestrate(handler, [escape, value(4), value(5)])
    solution = orchestrator.solve(time_budget_minutes=5)
    assert (scores(solution), solution.succeeded, outside.exists()) == ([None, 4], True, False)
    assert agent.briefs[1].count("Get the score above 3") == 1


def test_the_generic_handler_takes_a_direction_and_a_stop_condition(scenario):
    handler = GenericProblemHandler(
        "Work on the solution",
        initial_repo=write(scenario.repo, PROJECT),
        direction="minimize",
        stop_condition=lambda: bool(agent.calls),
        workers=2,
    )
    orchestrator, agent = orchestrate(handler, [value(0), value(-1)], mode="MINIMAL", workers=1)
    assert (orchestrator.solve().final_score, agent.calls) == (0, [1])


@pytest.mark.parametrize(
    ("attempt", "words"),
    [
        (lambda: OrchestratorAgent("Go faster"), "GenericProblemHandler"),
        (lambda: OrchestratorAgent(GenericProblemHandler("x"), wrkers=2), "wrkers"),
        (lambda: OrchestratorAgent(GenericProblemHandler("x"), stop_condition=bool), "handler"),
        (lambda: OrchestratorAgent(GenericProblemHandler("x", eval_dri=".")).solve(), "eval_dri"),
        (lambda: OrchestratorAgent(GenericProblemHandler(" ")).solve(), "Give a goal"),
        (lambda: OrchestratorAgent(GenericProblemHandler("x")).solve(0), "max_iterations"),
    ],
)
def test_bad_input_is_refused_by_name(scenario, attempt, words):
    with pytest.raises(InputError, match=words):
        attempt()
