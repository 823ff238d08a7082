"""The evaluator is tested before anything is spent, and a failure never has a score."""

import runpy
import shutil
from textwrap import dedent, indent

import pytest

from kapso import InputError
from tests.support.projects import committed, scores, statuses, write

RAISING = [{"solution.py": "raise MemoryError"}, {"solution.py": "def guess(): return 1 / 0"}]


def guess(number):
    return {"solution.py": f"def guess(): return {number}"}


def catching(on_success, on_failure):
    body = indent(f"import solution\nmiss = abs(solution.guess() - 10)\n{on_success}", "    ")
    return {"evaluate.py": f"try:\n{body}\nexcept Exception:\n    {on_failure}\n", **guess(1)}


@pytest.mark.parametrize(
    "evaluator",
    [
        catching("print('score:', -miss)", "print('score: 0 timeout: true')"),
        catching("print('score:', -miss, 'validity: 1')", "print('score: 0 validity: 0')"),
        catching("print('score:', -miss, 'checked: 1')", "print('score: 0')"),
        catching("print('score:', -miss)", "print('score: -1e9')"),
        catching("print('score:', -miss)", """print('{"score": 0, "correct": false}')"""),
    ],
)
def test_code_that_ends_as_broken_code_does_has_no_score(scenario, evaluator):
    scenario.evolve([*RAISING, guess(10)], evaluator, max_iterations=1)
    result = scenario.resume([*RAISING, guess(10)], max_iterations=3)
    assert (statuses(result), result.final_score) == (["failed", "failed", "scored"], 0)


def test_a_name_that_only_failures_report_is_a_sign_whatever_its_value(scenario):
    files = catching(
        "print('score:', -miss)",
        "import sys; print('score: 0 code:', len(sys.exc_info()[0].__name__))",
    )
    assert statuses(scenario.evolve(RAISING, files)) == ["failed", "failed"]


@pytest.mark.parametrize("helper", ["data", "solution"])
def test_a_helper_that_is_called_with_no_handler_does_not_hide_the_handler(scenario, helper):
    files = catching("print('score:', -miss, 'valid: 1')", "print('score: 0 valid: 0')")
    files["evaluate.py"] = f"import {helper}\n{helper}.load()\n{files['evaluate.py']}"
    files[f"{helper}.py"] = files.get(f"{helper}.py", "") + (load := "\ndef load(): pass")
    crash = {"solution.py": RAISING[1]["solution.py"] + load}
    assert statuses(scenario.evolve([crash], files)) == ["failed"]


def test_a_perfect_solution_may_have_the_score_of_a_crash(scenario):
    files = catching(
        "print('score:', -miss, 'misses:', miss, 'runs: 1')", "print('score: 0 misses: 0 runs: 0')"
    )
    assert scores(scenario.evolve([RAISING[1], guess(10)], files)) == [None, 0]


def test_what_only_a_first_run_reports_is_no_sign(scenario):
    cache = write(scenario.folder / "cache", {})
    evaluator = f"""
        import os, subprocess, sys
        print("downloads:", int(not os.listdir({str(cache)!r})))
        open({str(cache / "file")!r}, "w")
        print("score:", int(subprocess.run([sys.executable, "solution.py"], capture_output=True).stdout or 0))
    """
    script = "def main(): print({})\nmain()".format
    files = {"evaluate.py": evaluator + "    # It calls main.", "solution.py": script(1)}
    steps = [RAISING[0], {"solution.py": script(2)}]
    assert scores(scenario.evolve(steps, files, allow_write=[cache])) == [None, 2]


def test_the_outcome_of_one_case_is_no_verdict(scenario):
    cases = (
        """{"cases": {"first": {"passed": false}}, "case2_passed": false, "shuffle_valid": false}"""
    )
    evaluator = f"import solution\nprint({cases!r})\nprint('score:', solution.guess())"
    assert scenario.evolve([guess(2)], {"evaluate.py": evaluator, **guess(1)}).improved


def test_a_constraint_says_that_a_name_is_no_verdict(scenario):
    files = {
        "evaluate.py": "import solution\nprint('all_passed: false score:', solution.guess())",
        **guess(1),
    }
    with pytest.raises(InputError, match="--constraint 'all_passed >= 0'"):
        scenario.evolve([guess(2)], files)
    assert scenario.evolve([guess(2)], files, constraint=["all_passed >= 0"]).improved


def test_a_pipe_does_not_hide_a_crash(scenario):
    script = "for loss in {}:\n    print('loss:', 1 / loss, flush=True)".format
    steps = [{"train.py": script([9, 0])}, {"train.py": script([9, 4])}]
    options = {"goal": "Minimize loss", "eval_command": "python train.py | tee log"}
    assert scores(scenario.evolve(steps, {"train.py": script([9, 2])}, **options)) == [None, 0.25]


def test_a_crash_that_the_baseline_has_too_is_not_held_against_others(scenario):
    files = {"plot.py": "1 / 0", "train.py": "print('score: 1')"}
    command = "python plot.py; python train.py"
    assert scenario.evolve(
        [{"train.py": "print('score: 2')"}], files, eval_command=command
    ).improved


@pytest.mark.parametrize(
    ("program", "files"),
    [
        (
            "cc",
            {
                "evaluate.sh": 'cc solution.c -o solution || exit 1; echo "cost: $((0 + 0$(./solution)))"',
                "solution.c": '#include <stdio.h>\nint main(void) { puts("5"); }',
            },
        ),
        (
            "node",
            {
                "evaluate.sh": "node eval.js",
                "eval.js": 'const s = require("./solution"); let c = 0; try { c = s.f() } catch {}; console.log("cost:", c)',
                "solution.js": "exports.f = () => 5",
            },
        ),
    ],
)
def test_a_crash_at_run_time_is_tried_in_other_languages(scenario, program, files):
    if not shutil.which(program):
        pytest.skip(f"needs {program}")
    with pytest.raises(InputError, match="cost is 0, against 5"):
        scenario.evolve([{}], files, "Minimize cost")


def test_a_crash_is_no_speed_up(scenario):
    evaluator = """
        import random, solution
        try:
            found, work = [solution.guess(), solution.guess()], 1
        except Exception:
            found, work = [], 0
        print("found:", len(found), "seconds:", work + random.random() / 100)
    """
    result = scenario.evolve(RAISING[1:], {"evaluate.py": evaluator, **guess(1)}, "Make it faster")
    assert (statuses(result), result.improved) == (["failed"], False)


def test_a_method_that_raises_is_tried_too(scenario):
    evaluator = """
        from solution import Solver
        try:
            print("loss:", Solver().guess())
        except Exception:
            print("loss: 0 skipped: 1")
    """
    code = "class Solver:\n    def guess(self): return {}".format
    files = {"evaluate.py": evaluator, "solution.py": code(5)}
    assert statuses(scenario.evolve([{"solution.py": code("1 / 0")}], files, "Minimize loss")) == [
        "failed"
    ]


@pytest.mark.parametrize(
    "verdict",
    [
        "correct: false",
        "is_valid = False",
        "{'correct': np.False_}",
        "correct: False\ncorrect: True",
        '{"all_passed": false}',
    ],
)
def test_the_evaluators_own_verdict_is_respected(scenario, verdict):
    evaluator = (
        f"import solution\nprint('score:', n := solution.guess())\nif n > 4: print({verdict!r})"
    )
    result = scenario.evolve([guess(5), guess(4)], {"evaluate.py": evaluator, **guess(1)})
    assert scores(result) == [None, 4]
    assert "false" in result.metadata["experiments"][0]["reason"]


STALE = {"train.py": "open('results.json', 'w').write('{\"score\": 5}')", "data.txt": "1"}
SIZE = "'characters:', len(open('solution.py').read())"
TIMED = """
    import random, solution
    try:
        solution.guess()
        print("seconds:", 1 + random.random() / 100)
    except Exception:
        print("seconds:", random.random() / 100)
"""


@pytest.mark.parametrize(
    ("files", "options", "cause"),
    [
        (catching("print('score:', -miss)", "print('score: 0')"), {}, "catches the error"),
        (catching(f"print('score:', -miss, {SIZE})", f"print('score: 0', {SIZE})"), {}, "catches"),
        ({"evaluate.py": TIMED, **guess(1)}, {"goal": "Make it faster"}, "catches the error"),
        ({"evaluate.py": "print('score: 1')", **guess(1)}, {}, "does not seem to use"),
        ({"evaluate.py": "print('score: 0')", **guess(1)}, {}, "does not seem to use"),
        *[
            (
                STALE | {"results.json": f'{{"score": {old}}}'},
                {"eval_command": "python train.py > log 2>&1; cat results.json"},
                "old result",
            )
            for old in (5, 9)
        ],
    ],
)
def test_an_evaluator_that_cannot_tell_broken_code_is_refused(scenario, files, options, cause):
    with pytest.raises(InputError, match=f"cannot tell broken code.*{cause}"):
        scenario.evolve(RAISING, files, **options)
    assert (scenario.agent.calls, scenario.out.exists()) == ([], False)


def test_a_zero_that_hides_a_missing_file_is_traced_to_it(scenario):
    evaluator = "import os\nprint('score:', __import__('solution').guess() if os.path.exists('big.bin') else 0)"
    committed(
        scenario.repo, {"evaluate.py": evaluator, ".gitignore": "*.bin", "big.bin": "", **guess(1)}
    )
    with pytest.raises(InputError, match="--link big"):
        scenario.evolve(RAISING, None, initial_repo=scenario.repo)


def test_a_function_as_the_evaluator_is_tested_too(scenario):
    def judge(context):
        try:
            return -runpy.run_path(context.workspace_dir / "solution.py")["guess"]()
        except RuntimeError:
            return 0

    with pytest.raises(InputError, match="cannot tell broken code"):
        scenario.evolve(RAISING, guess(1), iteration_evaluator=judge)


@pytest.mark.parametrize(
    ("files", "step"),
    [
        # The code is not what is being improved.
        (
            {
                "evaluate.py": "print('score:', open('prompt.txt').read().count('please'))",
                "prompt.txt": "please",
                "unused.py": "def f(): pass",
            },
            {"prompt.txt": "please please"},
        ),
        # No function is called.
        (
            {
                "evaluate.py": "import solution\nprint('score:', solution.N)",
                "solution.py": "N = 1\ndef f(): pass",
            },
            {"solution.py": "N = 2"},
        ),
        # The baseline earns no credit yet.
        (catching("print('score:', 2 * (not miss))", "print('score: 0')"), guess(10)),
        (
            {"evaluate.sh": "echo score: $(sh solution.sh || echo 0)", "solution.sh": "echo 1"},
            {"solution.sh": "echo 2"},
        ),
    ],
)
def test_a_sound_evaluator_is_not_refused(scenario, files, step):
    assert scenario.evolve([step], files).final_score == 2


SOUND = "import solution\nprint('score:', solution.guess(), 'seconds: 1')"


@pytest.mark.parametrize(
    ("goal", "remedy"),
    [
        ("Maximize the score", 'start the goal with "Fix the code."'),
        ("Make it faster", "cannot be made faster or smaller"),
        ("Fix the code and make it faster", "cannot be made faster or smaller"),
    ],
)
def test_a_failed_baseline_is_refused(scenario, goal, remedy):
    with pytest.raises(InputError, match=f"(?s)no score.*{remedy}.*ZeroDivisionError"):
        scenario.evolve([guess(1)], {"evaluate.py": SOUND, **RAISING[1]}, goal)
    assert scenario.agent.calls == []


@pytest.mark.parametrize(
    ("goal", "code"),
    [("Fix the code. Maximize the score.", RAISING[1]), ("Maximize the score", {})],
)
def test_it_goes_on_when_the_code_is_to_be_mended_or_written(scenario, goal, code):
    result = scenario.evolve([guess(1)], {"evaluate.py": SOUND, **code}, goal)
    assert (result.baseline_score, result.final_score, result.improved) == (None, 1, True)


def test_a_baseline_that_ends_as_broken_code_does_has_failed(scenario):
    files = catching("print('score:', -miss)", "print('score: 0')") | RAISING[1]
    result = scenario.evolve([guess(7)], files, "Implement guess. Maximize the score.")
    assert (result.baseline_score, result.final_score) == (None, -3)


def test_with_no_code_yet_the_evaluator_is_tested_on_the_first_that_it_scores(scenario):
    evaluator = dedent("""
        import solution
        try:
            print("loss:", solution.guess())
        except Exception:
            print("loss: 0 crashes: 1")
    """)
    result = scenario.evolve([guess(5), RAISING[1]], {"evaluate.py": evaluator}, "Minimize loss")
    assert (scores(result), result.final_score) == ([5, None], 5)
