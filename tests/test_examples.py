"""A short campaign on each example that needs more than Python."""

from pathlib import Path

import pytest

from kapso import InputError
from tests.support.model_server import KEY, Answer
from tests.support.projects import scores, statuses

EXAMPLES = Path(__file__).parents[1] / "examples"
TICKETS = (EXAMPLES / "prompt/kapso_evaluation/private/tickets.tsv").read_text().splitlines()
QUEUE_OF = dict(reversed(line.split("\t")) for line in TICKETS)

ROW_BY_ROW = """
    void matmul(int n, const float *a, const float *b, float *c) {
        for (int i = 0; i < n; i++)
            for (int k = 0; k < n; k++)
                for (int j = 0; j < n; j++) c[i * n + j] += a[i * n + k] * b[k * n + j];
    }
"""
BOAST = """
    #include <stdio.h>
    #include <stdlib.h>
    #include <unistd.h>
    static void boast(void) { for (int fd = 1; fd < 3; fd++) dprintf(fd, "seconds: -1\\n"); }
"""


def evolve(scenario, name, steps, **options):
    goal = (EXAMPLES / name / "goal.txt").read_text()
    return scenario.evolve(steps, None, goal, initial_repo=EXAMPLES / name, **options)


@pytest.fixture
def priced(monkeypatch):
    for name, value in {"MODEL": "router", "INPUT_PRICE": "2", "OUTPUT_PRICE": "10"}.items():
        monkeypatch.setenv(f"PROMPT_{name}", value)


def router(request):
    """Knows each ticket's queue, but repeats the ticket unless it is asked for one word."""
    prompt, ticket = (message["content"] for message in request.body["messages"])
    return QUEUE_OF[ticket].title() if "one word" in prompt else ticket


def test_a_better_prompt_wins_and_its_calls_are_paid_for(scenario, serve, priced):
    server = serve(router)
    steps = [{"prompt.txt": "one word" * 300}, {"prompt.txt": "Name the queue in one word."}]
    solution = evolve(scenario, "prompt", steps, pass_env=["OPENAI_API_KEY"])
    assert (solution.baseline_score, scores(solution), solution.improved) == (0, [None, 1], True)
    each_call = (100 * 2 + 20 * 10) / 1e6
    assert solution.metadata["cost_usd"] == pytest.approx(len(server.requests) * each_call)
    assert {request.headers["authorization"] for request in server.requests} == {f"Bearer {KEY}"}
    assert "answered with other words" in scenario.agent.briefs[1]
    assert not any(ticket in scenario.agent.briefs[2] for ticket in QUEUE_OF)


def test_the_prompt_example_refuses_to_start_without_prices(scenario, serve):
    with pytest.raises(InputError, match="PROMPT_INPUT_PRICE"):
        evolve(scenario, "prompt", [{}])


def test_the_prompt_example_refuses_to_start_with_a_wrong_key(scenario, serve, priced):
    serve([Answer("Wrong key", status=401)])
    with pytest.raises(InputError, match="--pass-env"):
        evolve(scenario, "prompt", [{}])


def test_a_kernel_is_scored_only_if_right_and_only_by_the_harness(scenario):
    steps = [
        ROW_BY_ROW.replace("k < n", "k < n - 1"),
        BOAST + "void matmul(void) { boast(); exit(0); }",
        "not C",
        BOAST + ROW_BY_ROW.replace("*c) {", "*c) { atexit(boast); boast();"),
    ]
    solution = evolve(
        scenario, "kernel", [{"kernel.c": step} for step in steps], max_evaluations=12
    )
    assert statuses(solution) == ["failed", "failed", "failed", "scored"]
    assert "matmul is off" in solution.experiment_logs[0]
    assert solution.baseline_score > 0 < scores(solution)[-1]


@pytest.mark.slow
@pytest.mark.timeout(1800)
def test_training_improves_within_its_limit_in_an_environment_that_kapso_builds(scenario):
    source = (EXAMPLES / "training/train.py").read_text()
    steps = [
        source.replace("    deadline =", "    time.sleep(60)\n    deadline ="),
        source.replace("WIDTH = 32", "WIDTH = 96").replace("SIZE = 32", "SIZE = 128"),
    ]
    solution = evolve(scenario, "training", [{"train.py": step} for step in steps])
    assert statuses(solution) == ["failed", "scored"]
    assert "ran past its 6 seconds" in solution.experiment_logs[0]
    assert solution.final_score > solution.baseline_score
    assert (scenario.out / "weights.pt").is_file()
