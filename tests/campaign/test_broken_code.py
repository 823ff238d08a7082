"""The evaluator is tested before anything is spent, and a failure never has a score."""

import runpy
from textwrap import dedent, indent

import pytest

from kapso import InputError
from tests.support.projects import committed, scores, statuses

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
def test_code_that_ends_as_broken_code_does_has_no_score(bench, evaluator):
    bench.evolve([*RAISING, guess(10)], evaluator, max_iterations=1)
    result = bench.resume([*RAISING, guess(10)], max_iterations=3)
    assert (statuses(result), result.final_score) == (["failed", "failed", "scored"], 0)


def test_a_name_that_only_failures_report_is_a_sign_whatever_its_value(bench):
    files = catching(
        "print('score:', -miss)",
        "import sys; print('score: 0 code:', len(sys.exc_info()[0].__name__))",
    )
    assert statuses(bench.evolve(RAISING, files)) == ["failed", "failed"]


def test_a_crash_is_no_speed_up(bench):
    evaluator = """
        import random, solution
        try:
            found, work = [solution.guess()], 1
        except Exception:
            found, work = [], 0
        print("found:", len(found), "seconds:", work + random.random() / 100)
    """
    result = bench.evolve(RAISING[1:], {"evaluate.py": evaluator, **guess(1)}, "Make it faster")
    assert (statuses(result), result.improved) == (["failed"], False)


def test_a_method_that_raises_is_tried_too(bench):
    evaluator = """
        from solution import Solver
        try:
            print("loss:", Solver().guess())
        except Exception:
            print("loss: 0 skipped: 1")
    """
    code = "class Solver:\n    def guess(self): return {}".format
    files = {"evaluate.py": evaluator, "solution.py": code(5)}
    assert statuses(bench.evolve([{"solution.py": code("1 / 0")}], files, "Minimize loss")) == [
        "failed"
    ]


@pytest.mark.parametrize("verdict", ["correct: false", "is_valid = False", '{"all_passed": false}'])
def test_the_evaluators_own_verdict_is_respected(bench, verdict):
    evaluator = (
        f"import solution\nprint('score:', n := solution.guess())\nif n > 4: print({verdict!r})"
    )
    result = bench.evolve([guess(5), guess(4)], {"evaluate.py": evaluator, **guess(1)})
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
def test_an_evaluator_that_cannot_tell_broken_code_is_refused(bench, files, options, cause):
    with pytest.raises(InputError, match=f"cannot tell broken code.*{cause}"):
        bench.evolve(RAISING, files, **options)
    assert (bench.agent.calls, bench.out.exists()) == ([], False)


def test_a_zero_that_hides_a_missing_file_is_traced_to_it(bench):
    evaluator = "import os\nprint('score:', __import__('solution').guess() if os.path.exists('big.bin') else 0)"
    committed(
        bench.repo, {"evaluate.py": evaluator, ".gitignore": "*.bin", "big.bin": "", **guess(1)}
    )
    with pytest.raises(InputError, match="--link big"):
        bench.evolve(RAISING, None, initial_repo=bench.repo)


def test_a_function_as_the_evaluator_is_tested_too(bench):
    def judge(context):
        try:
            return -runpy.run_path(context.workspace_dir / "solution.py")["guess"]()
        except RuntimeError:
            return 0

    with pytest.raises(InputError, match="cannot tell broken code"):
        bench.evolve(RAISING, guess(1), iteration_evaluator=judge)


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
def test_a_sound_evaluator_is_not_refused(bench, files, step):
    assert bench.evolve([step], files).final_score == 2


SOUND = "import solution\nprint('score:', solution.guess(), 'seconds: 1')"


@pytest.mark.parametrize(
    ("goal", "remedy"),
    [
        ("Maximize the score", 'start the goal with "Fix the code."'),
        ("Make it faster", "cannot be made faster or smaller"),
        ("Fix the code and make it faster", "cannot be made faster or smaller"),
    ],
)
def test_a_failed_baseline_is_refused(bench, goal, remedy):
    with pytest.raises(InputError, match=f"(?s)no score.*{remedy}.*ZeroDivisionError"):
        bench.evolve([guess(1)], {"evaluate.py": SOUND, **RAISING[1]}, goal)
    assert bench.agent.calls == []


@pytest.mark.parametrize(
    ("goal", "code"),
    [("Fix the code. Maximize the score.", RAISING[1]), ("Maximize the score", {})],
)
def test_it_goes_on_when_the_code_is_to_be_mended_or_written(bench, goal, code):
    result = bench.evolve([guess(1)], {"evaluate.py": SOUND, **code}, goal)
    assert (result.baseline_score, result.final_score, result.improved) == (None, 1, True)


def test_a_baseline_that_ends_as_broken_code_does_has_failed(bench):
    files = catching("print('score:', -miss)", "print('score: 0')") | RAISING[1]
    result = bench.evolve([guess(7)], files, "Implement guess. Maximize the score.")
    assert (result.baseline_score, result.final_score) == (None, -3)


def test_with_no_code_yet_the_evaluator_is_tested_on_the_first_that_it_scores(bench):
    evaluator = dedent("""
        import solution
        try:
            print("loss:", solution.guess())
        except Exception:
            print("loss: 0 crashes: 1")
    """)
    result = bench.evolve([guess(5), RAISING[1]], {"evaluate.py": evaluator}, "Minimize loss")
    assert (scores(result), result.final_score) == ([5, None], 5)
