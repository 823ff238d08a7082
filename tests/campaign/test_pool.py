"""What the workers do while another's experiment is being scored, and what must not change."""

from tests.support.projects import EVALUATOR, PROJECT, statuses, value


def test_a_duplicate_waits_for_the_score_of_its_twin(scenario):
    slow = f"{EVALUATOR}import time\ntime.sleep(2 * (solution.VALUE == 2))\n"

    async def same_until_it_is_scored(task):
        return value(2 if "VALUE = 1" in (task.worktree / "solution.py").read_text() else task.id)

    result = scenario.evolve(
        [same_until_it_is_scored] * 4, PROJECT | {"evaluate.py": slow}, workers=2
    )
    assert sorted(statuses(result)) == ["duplicate", "scored", "scored", "scored"]


def test_a_slow_baseline_is_repeated_to_learn_what_it_reproduces(scenario):
    evaluator = (
        f"{EVALUATOR}import time\nprint('unchanged_clock:', time.time_ns() % 10**12)\n"
        "print('unchanged_parity:', solution.VALUE % 2)\n"
    )
    files, config = PROJECT | {"evaluate.py": evaluator}, {"evaluation": {"slow_seconds": 0.0001}}
    result = scenario.evolve([value(3), value(4)], files, config=config)
    assert (statuses(result), result.final_score) == (["scored", "failed"], 3)
