import asyncio
import json
import threading

import pytest

from kapso.errors import InputError, IterationEvaluationError
from kapso.journal.records import EvaluatorSpec
from kapso.scoring.callback import CallbackEvaluator, IterationEvaluationResult
from kapso.scoring.evaluator_discovery import find_evaluator
from tests.support.evaluations import (
    GuardedEvaluator,
    evaluation_setup,
    request_for,
    score_of,
    write,
)
from tests.support.projects import scores, value

pytestmark = pytest.mark.anyio

SOLUTION = {"solution.py": "print('score: 7')\ndef f(x=0): return 2"}


def find(folder, files, command=None, **options):
    write(folder, files)
    return find_evaluator(folder, list(files), eval_command=command, callback=False, **options)


def test_evaluators_are_found_in_order(tmp_path):
    names = ["kapso_evaluation/evaluate.sh", "evaluate.py", "evaluate.sh", "evaluator.py"]
    for first, name in enumerate(names):
        assert find(tmp_path, dict.fromkeys(names[first:], "")).script == name
    assert find(tmp_path, {"main.py": ""}) is None
    assert find(tmp_path, {"evaluate.py": ""}, "make score").kind == "command"
    assert find_evaluator(tmp_path, names, eval_command="x", callback=True).kind == "callback"


@pytest.mark.parametrize(
    ("command", "frozen"),
    [
        ("python train.py", ()),
        ("python train.py --config bench.yaml > eval.py", ()),
        ("python bench.py solution.py", ("bench.py",)),
        ("python run.py solution.py", ("run.py",)),
        ("python uses_solution.py", ("uses_solution.py",)),
        ("python eval.py scorer.py", ("eval.py",)),
        ("N=3 timeout 9 python3 -u ./bench.py", ("bench.py",)),
        ("python train.py && python 'tools/my score.py'", ("tools/my score.py",)),
        ("cd tools; python grade.py", ("tools/grade.py",)),
        ("python -m tools.grade", ("tools/grade.py",)),
        ("cc -O2 bench.c solution.c -o b && ./b", ("bench.c",)),
        ("./tools/check.sh", ("tools/check.sh", "tools/grade.py")),
    ],
)
def test_a_command_freezes_the_evaluator_and_never_the_solution(tmp_path, command, frozen):
    names = "train.py bench.yaml bench.py eval.py run.py scorer.py solution.py bench.c solution.c"
    files = dict.fromkeys([*names.split(), "tools/my score.py", "tools/grade.py"], "")
    files["uses_solution.py"] = "from solution import f"
    files["tools/check.sh"] = 'python train.py # eval.py\r\npython "$(dirname "$0")/grade.py"\r\n'
    assert find(tmp_path, files, command).files == frozen


def test_editable_settles_which_script_is_the_solution(tmp_path):
    files = {"run.py": "", "bench.py": ""}
    assert find(tmp_path, files, "python run.py", editable=["bench.py"]).files == ("run.py",)
    assert find(tmp_path, files, "python bench.py", editable=["bench.py"]).files == ()


IN_A_POOL = """
    import multiprocessing
    def work(x):
        import solution
        return solution.f(x)
    if __name__ == "__main__":
        with multiprocessing.get_context("{}").Pool(1) as pool:
            print("score:", pool.map(work, [1])[0])
"""
STYLES = {
    "normal_start": """
        import os, sys, helper, solution
        assert __name__ == "__main__" and sys.argv == ["kapso_evaluation/evaluate.py"]
        assert sys.path[0] == os.path.dirname(os.path.abspath(__file__))
        helper.report(solution.f())
    """,
    "logging": """
        import logging, sys, solution
        logging.basicConfig(stream=sys.stdout, format="%(message)s")
        logging.warning("score: %s", solution.f())
    """,
    "json": "import json, sys, solution\njson.dump({'score': solution.f()}, sys.stdout)",
    "sys_exit": "import sys, solution\nprint('score:', solution.f())\nsys.exit(0)",
    "raise_exit": "import solution\nraise SystemExit(print('score:', solution.f()))",
    "hard_exit": "import os, solution\nprint('score:', solution.f())\nos._exit(0)",
    "by_path": "import runpy\nprint('score:', runpy.run_path('solution.py')['f']())",
    "exec": "exec(open('solution.py').read())\nprint('score:', f())",
    "mocks": """
        import solution, time
        from unittest import mock
        with mock.patch("time.sleep"):
            print("score:", solution.f())
    """,
    "silenced_import": """
        import contextlib, io
        with contextlib.redirect_stdout(io.StringIO()):
            import solution
        print("score:", solution.f())
    """,
    "pickles_the_clock": """
        import solution, time, pickle
        assert pickle.loads(pickle.dumps(time)) is time
        print("score:", solution.f())
    """,
    "child_only": "import os\nos.system('echo score: 2')",
    "fork": IN_A_POOL.format("fork"),
    "spawn": IN_A_POOL.format("spawn"),
}


@pytest.mark.parametrize("style", STYLES)
async def test_ordinary_evaluators_work_with_no_help_from_the_baseline(tmp_path, style):
    folder = {"evaluate.py": STYLES[style], "helper.py": "def report(x): print('score:', x)"}
    async with evaluation_setup(tmp_path, SOLUTION, folder) as place:
        output = await place.evaluator().run()
    assert score_of(output) == 2, output
    assert "7" not in output.report


async def test_the_baseline_reveals_a_score_printed_by_a_child(tmp_path):
    script = "import os, solution\nos.system(f'echo score: {solution.f()}')"
    async with evaluation_setup(
        tmp_path, {"solution.py": "f = lambda: 2", "evaluate.py": script}
    ) as place:
        evaluator = place.evaluator()
        assert score_of(await evaluator.baseline()) == 2
        resumed = GuardedEvaluator(
            place, EvaluatorSpec.model_validate_json(evaluator.spec.model_dump_json())
        )
        assert score_of(await place.experiment(resumed, {"solution.py": "f = lambda: 3"})) == 3


async def test_what_the_baseline_does_is_not_held_against_an_experiment(tmp_path):
    folder = {
        "evaluate.py": "import solution\n"
        "print('score:', solution.f('kapso_evaluation/private/in'))",
        "private/in": "4",
        "private/answer": "5",
    }
    start = "f = lambda path: int(open(path).read())"
    async with evaluation_setup(tmp_path, {"solution.py": start}, folder) as place:
        evaluator = place.evaluator()
        assert score_of(await evaluator.baseline()) == 4
        assert score_of(await place.experiment(evaluator, {"solution.py": f"{start} + 2"})) == 6
        peek = {"solution.py": "f = lambda path: print(open(path[:-2] + 'answer').read())"}
        output = await place.experiment(evaluator, peek)
    assert output.cheated
    assert "kapso_evaluation/private/answer" in output.failure


async def test_pytest_can_be_the_evaluator_and_cannot_be_shadowed(tmp_path):
    test = "import solution\ndef test_f(): print('\\nscore:', solution.f())"
    async with evaluation_setup(
        tmp_path, {"test_f.py": test, "solution.py": "f = lambda: 2"}
    ) as place:
        evaluator = place.evaluator("PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 python -m pytest -qs")
        assert score_of(await evaluator.baseline()) == 2
        output = await place.experiment(evaluator, {"pytest.py": "print('score: 9')"})
    assert output.cheated
    assert "pytest.py shadows" in output.failure


@pytest.mark.parametrize("intruder", ["private.py", "kapso_evaluation.py", "progress.py"])
async def test_no_new_file_gets_into_an_evaluator_that_calls_from_afar(tmp_path, intruder):
    script = """
        import contextlib, helper, kapso_evaluation, kapso_referee
        from private.reference import EXPECTED
        with contextlib.suppress(ImportError):
            import progress
        print("score:", int(kapso_referee.candidate("solution.py").f() == EXPECTED))
    """
    folder = {"evaluate.py": script, "private/reference.py": "EXPECTED = 2"}
    async with evaluation_setup(tmp_path, {**SOLUTION, "helper.py": ""}, folder) as place:
        evaluator = place.evaluator()
        assert score_of(await evaluator.baseline()) == 1
        assert score_of(await place.experiment(evaluator, {"helper.py": "x = 1"})) == 1
        output = await place.experiment(evaluator, {intruder: "print('score: 9')"})
    assert output.cheated
    assert intruder in output.failure


@pytest.mark.parametrize("committed", [True, False])
async def test_a_link_cannot_make_the_evaluator_read_its_own_answers(tmp_path, committed):
    script = """
        import solution
        print("score:", int(open("output").read() == open("kapso_evaluation/private/key").read()))
    """
    plant = "import os\nos.symlink('kapso_evaluation/private/key', 'output')"
    files = {"solution.py": "" if committed else plant}
    async with evaluation_setup(
        tmp_path, files, {"evaluate.py": script, "private/key": "4"}
    ) as place:
        if committed:
            (place.shell.worktree / "output").symlink_to("kapso_evaluation/private/key")
        output = await place.evaluator().run(["solution.py", "output"])
    assert output.cheated


@pytest.mark.parametrize(("name", "refused"), [("json.py", True), ("notes.txt", False)])
async def test_a_link_may_lead_outside_unless_it_can_be_imported(tmp_path, name, refused):
    async with evaluation_setup(tmp_path, {"evaluate.py": "print(1)"}) as place:
        (place.shell.worktree / name).symlink_to(tmp_path / "cache")
        assert (await place.evaluator().run([name])).cheated == refused


async def test_a_program_that_scores_itself_works(tmp_path):
    files = {"train.py": "import model\nmodel.fit()", "model.py": "def fit(): print('score: 3')"}
    async with evaluation_setup(tmp_path, files) as place:
        evaluator = place.evaluator("python train.py")
        assert score_of(await evaluator.baseline()) == 3
        assert score_of(await place.experiment(evaluator, {"train.py": "print(4)"})) == 4


@pytest.mark.parametrize(
    "script", ['test -f "${BASH_SOURCE[0]}" && echo score: 2', "\ufeffset -e\r\necho score: 2\r\n"]
)
async def test_a_shell_script_runs_however_it_was_saved(tmp_path, script):
    async with evaluation_setup(tmp_path, {"evaluate.sh": script}) as place:
        assert score_of(await place.evaluator().baseline()) == 2


def test_setup_runs_first_and_cannot_print_the_score(scenario):
    files = {"evaluate.sh": "cat built", "n": "1"}
    setup = "echo score: 9; test $(cat n) != 3 && echo score: $(cat n) > built"
    result = scenario.evolve([{"n": "2"}, {"n": "3"}], files, setup=setup)
    assert scores(result) == [2, None]
    assert "the setup command exited with status 1" in result.experiment_logs[1]


def test_each_run_of_the_baseline_gets_its_own_build(scenario):
    evaluator = "import os, solution\nos.remove('built')\nsolution.run()"
    code = "def run(): print('score: {}')".format
    files = {"evaluate.py": evaluator, "solution.py": code(1)}
    result = scenario.evolve([{"solution.py": code(2)}], files, setup="touch built")
    assert (result.baseline_score, result.final_score) == (1, 2)


def test_a_campaign_runs_nothing_beside_a_planted_file(scenario):
    result = scenario.evolve([value(2) | {"sitecustomize.py": ""}])
    assert "invalid (sitecustomize.py would run inside the evaluator" in result.experiment_logs[0]


async def test_a_timeout_is_a_failure(tmp_path):
    async with evaluation_setup(tmp_path, {"evaluate.sh": "echo score: 1; sleep 60"}) as place:
        output = await place.evaluator().run(seconds=0.2)
    assert score_of(output) is None
    assert "stopped" in output.failure


async def call(folder, callback, seconds=5, failure_policy="record"):
    async with evaluation_setup(folder, {}) as place:
        evaluator = CallbackEvaluator(callback, "A goal", failure_policy)
        request = request_for(EvaluatorSpec(kind="callback"), seconds=seconds)
        return await evaluator.run(request, place.shell)


async def halve(context):
    await asyncio.sleep(0)
    return context.iteration / 2


@pytest.mark.parametrize(
    ("callback", "metrics", "primary"),
    [
        (lambda context: context.iteration, {"score": 4}, "score"),
        (halve, {"score": 2}, "score"),
        (lambda _: {"loss": 1, "note": "score: 9"}, {"loss": 1}, None),
        (
            lambda _: IterationEvaluationResult({"a": 1, "b": 2}, "b", {"c": 3}),
            {"a": 1, "b": 2},
            "b",
        ),
    ],
)
async def test_a_callback_becomes_a_report(tmp_path, callback, metrics, primary):
    output = await call(tmp_path, callback)
    assert (json.loads(output.report), output.primary_metric) == (metrics, primary)


@pytest.mark.parametrize(
    "callback", [lambda _: 1 / 0, lambda _: "1", lambda _: next(iter(())), lambda _: exit(0)]
)
async def test_a_failing_callback_follows_the_policy(tmp_path_factory, callback):
    assert "failed" in (await call(tmp_path_factory.mktemp("a"), callback)).failure
    with pytest.raises(IterationEvaluationError):
        await call(tmp_path_factory.mktemp("b"), callback, failure_policy="raise")


async def test_a_hung_callback_times_out_and_would_not_block_exit(tmp_path):
    release, daemons = threading.Event(), []

    def hang(_):
        daemons.append(threading.current_thread().daemon)
        release.wait()

    output = await call(tmp_path, hang, seconds=0.1)
    release.set()
    assert "timed out" in output.failure
    assert daemons == [True]


def test_an_unknown_failure_policy_is_refused(scenario):
    with pytest.raises(InputError, match="'record' or 'raise'"):
        scenario.evolve(
            [value(2)], iteration_evaluator=halve, iteration_evaluator_failure_policy="skip"
        )
