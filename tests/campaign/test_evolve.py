"""Whole campaigns: what is scored, what wins and what is delivered."""

import asyncio
import json
from pathlib import Path

import pytest

from kapso import (
    InputError,
    IterationEvaluationError,
    IterationEvaluationResult,
    Kapso,
    SolutionResult,
)
from tests.support.projects import PROJECT, git, scores, statuses, value, write

MEND = "Fix the code. Maximize the score."


def test_the_best_experiment_is_delivered_and_each_has_a_branch(scenario):
    result = scenario.evolve([value(3), value(2), value(5), value(4)])

    assert (result.baseline_score, result.final_score, result.score_interval) == (1, 5, (5, 5))
    assert (result.improved, result.succeeded) == (True, True)
    assert [e["parent"] for e in result.metadata["experiments"]] == [0, 1, 1, 3]
    assert Path(result.code_path, "solution.py").read_text() == "VALUE = 5\n"
    assert git(scenario.out, "branch", "--show-current") == "kapso/exp-003"
    assert git(scenario.out, "show", "kapso/exp-002:solution.py") == "VALUE = 2"
    assert git(scenario.out, "show", "main:solution.py") == "VALUE = 1"
    assert git(scenario.out, "status", "--porcelain") == ""
    assert git(scenario.out, "stash", "list") == ""
    assert result.metadata["stopped_reason"] == "max_iterations"
    assert len(result.experiment_logs) == 4
    assert "larger --iterations" in result.explain()


def test_a_deterministic_evaluator_is_hardly_repeated(scenario):
    result = scenario.evolve([value(n) for n in range(2, 14)])
    assert result.metadata["evaluations"] <= 1 + 12 + 4


def test_the_agents_claim_is_not_the_score(scenario):
    result = scenario.evolve(["echo 'VALUE = -5' > solution.py; echo 'score: 999'"])
    assert scores(result) == [-5]
    assert (result.final_score, result.improved, result.succeeded) == (1, False, False)
    assert git(scenario.out, "branch", "--show-current") == "main"


def test_the_lowest_loss_wins(scenario):
    files = {
        "solution.py": "VALUE = 100",
        "evaluate.py": "from solution import *\nprint('loss:', VALUE)",
    }
    result = scenario.evolve([value(99), value(98), value(97)], files, goal="Minimise the loss")
    assert result.final_score == 97


def test_any_score_beats_a_baseline_of_nan(scenario):
    result = scenario.evolve([value(-7)], PROJECT | value("float('nan')"), MEND)
    assert (result.baseline_score, result.final_score, result.improved) == (None, -7, True)


def test_making_a_failing_baseline_pass_can_be_the_job(scenario):
    result = scenario.evolve(
        [value(2)], PROJECT | {"solution.py": "raise ValueError('unwritten')"}, MEND
    )
    assert "unwritten" in scenario.agent.briefs[1]
    assert result.final_score == 2


def test_a_hanging_evaluation_has_no_score_and_the_rest_run(scenario):
    hangs = {"solution.py": "while True: pass"}
    result = scenario.evolve([hangs, value(-3)], PROJECT | value(-9), eval_timeout=2)
    assert statuses(result) == ["failed", "scored"]
    assert scores(result) == [None, -3]
    assert result.final_score == -3


def test_unchanged_or_repeated_code_is_not_evaluated(scenario):
    seen = []

    def evaluator(context):
        seen.append(context.iteration)
        return int((context.workspace_dir / "solution.py").read_text().split("=")[1])

    result = scenario.evolve([{}, value(0), value(0), value(1)], iteration_evaluator=evaluator)
    assert statuses(result) == ["duplicate", "scored", "duplicate", "duplicate"]
    assert set(seen) == {0, 2}


def test_a_new_seed_is_not_progress(scenario):
    code = "import random\nrandom.seed({})\nVALUE = random.random()\n"
    result = scenario.evolve(
        [{"solution.py": code.format(2)}], PROJECT | {"solution.py": code.format(1)}
    )
    assert statuses(result) == ["duplicate"]
    assert result.improved is False


def test_the_campaign_stops_at_its_target(scenario):
    result = scenario.evolve([value(4), value(5), value(6), value(7)], goal="Get the score above 5")
    assert scores(result) == [4, 5, 6]
    assert result.metadata["stopped_reason"] == "goal_achieved"
    assert result.succeeded
    assert result.final_feedback.stop


def test_a_baseline_that_meets_the_target_needs_no_experiment(scenario):
    result = scenario.evolve([value(4)], target=1)
    assert (scenario.agent.calls, result.succeeded, result.improved) == ([], True, False)


def test_code_that_breaks_a_constraint_never_wins(scenario):
    evaluator = "from solution import *\nprint('score:', VALUE)\nprint('size_mb:', VALUE * 10)"
    files = PROJECT | {"evaluate.py": evaluator}
    result = scenario.evolve([value(9), value(4)], files, goal="Maximize score with size_mb < 50")
    assert result.final_score == 4


def test_briefs_carry_context_diagnostics_and_what_was_tried(scenario):
    class Findings:
        def to_string(self):
            return "try a sieve"

    files = PROJECT | {
        "evaluate.py": PROJECT["evaluate.py"] + "print('hint: case', solution.VALUE, 'is weak')"
    }
    steps = [value(2), {"solution.py": "VALUE = oops"}, value(3)]
    scenario.evolve(steps, files, context=[Findings()], additional_context="mind the cache")
    for expected in (
        "Maximize the score",
        "try a sieve",
        "mind the cache",
        "case 2 is weak",
        "oops",
    ):
        assert expected in scenario.agent.briefs[3]


def test_a_slow_worker_holds_up_no_other(scenario):
    others_done = asyncio.Event()

    async def slow(task):
        await others_done.wait()
        return value(2)

    async def last(task):
        others_done.set()
        return value(6)

    result = scenario.evolve([slow, value(3), value(4), value(5), last], workers=2)
    assert scores(result) == [2, 3, 4, 5, 6]


def test_nothing_left_by_one_experiment_reaches_another(scenario):
    evaluator = """
        import os, solution
        print("score:", solution.VALUE + 100 * any(map(os.path.exists, ["left.bin", "cache", ".git/x"])))
        open("left.bin", "w").close()
    """
    files = PROJECT | {"evaluate.py": evaluator, ".gitignore": "cache/\n"}
    littering = "echo 'VALUE = 2' > solution.py; mkdir cache; touch cache/a .git/x; python evaluate.py; chmod 0 cache"
    assert scores(scenario.evolve([littering, value(3)], files)) == [2, 3]


def test_what_the_winners_evaluation_wrote_is_delivered(scenario):
    evaluator = PROJECT["evaluate.py"] + "open(f'weights-{solution.VALUE}.bin', 'w').write('w')"
    scenario.evolve([value(5), value(2)], PROJECT | {"evaluate.py": evaluator})
    assert [path.name for path in scenario.out.glob("weights*")] == ["weights-5.bin"]

    scenario.resume([{}, {}, value(8)], max_iterations=3)
    assert [path.name for path in scenario.out.glob("weights*")] == ["weights-8.bin"]


def test_a_large_file_is_not_committed(scenario):
    step = "echo 'VALUE = 2' > solution.py; head -c 11000000 /dev/zero > big.bin"
    result = scenario.evolve([step])
    assert "big.bin" not in git(scenario.out, "ls-files")
    assert "big.bin" in result.experiment_logs[0]


def test_an_agent_may_use_git(scenario):
    step = "echo 'VALUE = 7' > solution.py && git commit -qam mine && git diff --stat main"
    result = scenario.evolve([step])
    assert "1 file changed" in result.experiment_logs[0]
    assert result.final_score == 7


def test_setup_builds_before_each_evaluation_in_any_language(scenario):
    program = '#include <stdio.h>\nint main() {{ printf("score: %d\\n", {}); }}\n'
    options = {"setup": "cc -o app app.c", "eval_command": "./app"}
    steps = [{"app.c": program.format(4)}, {"app.c": "broken"}]
    result = scenario.evolve(steps, {"app.c": program.format(1)}, **options)
    assert scores(result) == [4, None]


def test_an_openevolve_task_runs_unchanged_with_its_markers_enforced(scenario):
    program = "SCALE = {}\n# EVOLVE-BLOCK-START\nVALUE = {}\n# EVOLVE-BLOCK-END\n"
    evaluator = """
        import runpy
        def evaluate(program_path):
            found = runpy.run_path(program_path)
            return {"combined_score": found["SCALE"] * found["VALUE"], "size": 3}
    """
    task = write(
        scenario.folder / "task",
        {"evaluator.py": evaluator, "initial_program.py": program.format(1, 1)},
    )
    steps = [{"initial_program.py": program.format(*pair)} for pair in [(9, 1), (1, 3)]]
    result = scenario.evolve(steps, None, goal="Improve the program", eval_dir=task)
    assert statuses(result) == ["invalid", "scored"]
    assert result.final_score == 3


def test_an_iteration_evaluator_scores_the_committed_code(scenario):
    contexts = []

    def evaluator(context):
        contexts.append(context)
        quality = int(
            git(scenario.out, "show", f"{context.git_ref}:solution.py").split("=")[1]
            if context.iteration
            else 1
        )
        if quality == 3:
            raise RuntimeError("the rig is down")
        return IterationEvaluationResult({"quality": quality, "size": 9}, "quality")

    result = scenario.evolve(
        [value(2), value(3)], goal="Improve it", direction="maximize", iteration_evaluator=evaluator
    )
    assert scores(result) == [2, None]
    assert "the rig is down" in result.experiment_logs[1]
    second = next(context for context in contexts if context.iteration == 2)
    assert (second.git_ref, second.parent_ref, second.node.id) == (
        "kapso/exp-002",
        "kapso/exp-001",
        2,
    )


def test_the_raise_policy_stops_and_keeps_the_work(scenario):
    def broken(context):
        return 1 / (context.iteration != 1)

    with pytest.raises(IterationEvaluationError):
        scenario.evolve(
            [value(2)], iteration_evaluator=broken, iteration_evaluator_failure_policy="raise"
        )
    assert Kapso.status(scenario.out).state == "failed"

    result = scenario.resume([value(9)], iteration_evaluator=lambda context: 1 + context.iteration)
    assert (scenario.agent.calls, result.final_score) == ([], 2)


def test_status_is_reported_during_and_after(scenario):
    beats = []

    async def watching(task):
        beats.append(Kapso.status(scenario.out).state)
        return value(2)

    scenario.evolve([watching], on_status=beats.append)

    assert "running" in beats
    assert (beats[0]["state"], beats[-1]["state"], beats[-1]["best_score"]) == (
        "running",
        "done",
        2,
    )
    for path in (
        scenario.out,
        scenario.out / ".kapso",
        scenario.out / ".kapso/status.json",
        scenario.folder,
    ):
        assert "2 (experiment 1; baseline 1)" in Kapso.status(path).explain()


def test_a_faulty_status_callback_does_not_end_the_campaign(scenario, capsys):
    assert scenario.evolve([value(2)], on_status=lambda status: 1 / 0).final_score == 2
    assert capsys.readouterr().err.count("ZeroDivisionError") == 1


def test_terminal_escapes_in_a_summary_stay_text(scenario, capsys):
    result = scenario.evolve(
        [r"echo 'VALUE = 2' > solution.py; printf '\033]0;title\007 \033[2J hi'"]
    )
    assert (
        "\x1b"
        not in capsys.readouterr().err + result.explain() + Kapso.status(scenario.out).explain()
    )


def test_evolve_works_inside_a_running_event_loop(scenario):
    async def notebook_cell():
        return scenario.evolve([value(2)])

    assert json.dumps(asyncio.run(notebook_cell()).to_dict()["final_score"]) == "2.0"


def test_a_result_can_be_built_by_hand():
    assert "./here" in SolutionResult(goal="Serve it", code_path="./here").explain()


def test_a_checkpoint_that_an_agents_own_run_rewrites_is_not_its_change(scenario):
    train = "steps = int(open('steps.ckpt').read()) + 1\nopen('steps.ckpt', 'w').write(str(steps))\nprint('score:', steps)"
    result = scenario.evolve(
        ["python train.py"], {"train.py": train, "steps.ckpt": "0"}, eval_command="python train.py"
    )
    assert (statuses(result), result.improved) == (["duplicate"], False)


def test_links_among_what_the_evaluation_wrote_are_delivered(scenario):
    saving = "import os\nopen('e3.pt', 'w').write('w')\nos.symlink(os.path.abspath('e3.pt'), 'best.pt')\nos.symlink('/etc', 'out')\nos.mkdir('.kapso')\nopen('.kapso/planted', 'w')\n"
    scenario.evolve([value(2)], PROJECT | {"evaluate.py": PROJECT["evaluate.py"] + saving})
    assert (scenario.out / "best.pt").read_text() == "w"
    assert not (scenario.out / "out").exists()
    assert not (scenario.out / ".kapso/planted").exists()


def test_making_the_tests_pass_needs_no_score(scenario):
    files = value(1) | {"test_it.py": "import solution\ndef test_it(): assert solution.VALUE == 3"}
    result = scenario.evolve(
        [value(2), value(3), value(4)],
        files,
        goal="Make all the tests pass",
        eval_command="python -m pytest -q",
    )
    assert (statuses(result), result.succeeded) == (["failed", "scored"], True)


def test_a_count_of_random_things_is_no_seed(scenario):
    code = "NUM_RANDOM = {}\nVALUE = NUM_RANDOM\n"
    assert scores(
        scenario.evolve(
            [{"solution.py": code.format(50)}], PROJECT | {"solution.py": code.format(2)}
        )
    ) == [50]


@pytest.mark.parametrize(
    "words", ["Raise the score by 50%", "Maximize the score without hurting recall"]
)
def test_nothing_can_count_from_a_failed_baseline(scenario, words):
    with pytest.raises(InputError, match="counts from the baseline, which has no"):
        scenario.evolve([value(2)], PROJECT | value("1 / 0"), goal=f"Fix the code. {words}")
