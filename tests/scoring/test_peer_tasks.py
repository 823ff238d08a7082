"""Tasks in the layouts of OpenEvolve, ShinkaEvolve and SkyDiscover."""

import json

import pytest

from kapso.errors import InputError
from kapso.scoring.evaluator_discovery import find_evaluator
from tests.support.evaluations import evaluation_setup as place_for
from tests.support.evaluations import write
from tests.support.projects import scores, statuses

pytestmark = pytest.mark.anyio

OPENEVOLVE = """
    import importlib.util
    from openevolve.evaluation_result import EvaluationResult

    def evaluate(program_path):
        print("combined_score: 8")
        spec = importlib.util.spec_from_file_location("program", program_path)
        program = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(program)
        return program.result(EvaluationResult)
"""
SHINKA = {
    "evaluate.py": """
        import argparse, importlib.util, json, pathlib, sys
        import limits

        parser = argparse.ArgumentParser()
        parser.add_argument("--program_path", required=True)
        parser.add_argument("--results_dir", default="results")
        options = parser.parse_args()
        spec = importlib.util.spec_from_file_location("program", options.program_path)
        program = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(program)
        value = program.VALUE
        metrics = {
            "combined_score": value,
            "public": {"size": 3, "tidy": True, "shape": "round"},
            "private": {"sealed": 31336 + 1},
            "text_feedback": "aim higher",
        }
        verdict = {"correct": value <= limits.MOST, "error": "over the limit"}
        print(metrics)
        if value != 0:
            pathlib.Path(options.results_dir, "metrics.json").write_text(json.dumps(metrics))
            pathlib.Path(options.results_dir, "correct.json").write_text(json.dumps(verdict))
    """,
    "limits.py": "MOST = 10",
    "initial.py": "VALUE = 1",
}
DOCKERFILE = """
    # An image
    FROM python:3.12-slim
    WORKDIR /benchmark
    RUN pip install --no-cache-dir \\
        -r requirements.txt
    COPY . .
    RUN chmod +x evaluate.sh
    ENTRYPOINT ["./evaluate.sh"]
"""
CONTAINER = {
    "Dockerfile": DOCKERFILE,
    "evaluate.sh": '#!/usr/bin/env bash\nset -eu\npython /benchmark/judge.py "$1" "$2"\n',
    "judge.py": """
        import json, runpy, sys
        assert sys.argv[2] == "train"
        value = runpy.run_path(sys.argv[1])["VALUE"]
        most = int(open("data/most.txt").read())
        print(json.dumps(value if isinstance(value, (dict, list)) else {
            "status": "success" if value <= most else "error",
            "combined_score": value,
            "artifacts": {"hint": "aim higher" if value <= most else "over the limit"},
        }))
    """,
    "data/most.txt": "10",
}
SKYDISCOVER = {f"evaluator/{name}": text for name, text in CONTAINER.items()} | {
    "initial_program.py": "VALUE = 1"
}


def find(folder, files, **options):
    write(folder, files)
    return find_evaluator(folder, list(files), eval_command=None, callback=False, **options)


async def run(folder, files):
    """Return the printed metrics, or None for a failure, and the whole output."""
    async with place_for(folder, files) as place:
        output = await place.evaluator().run()
    return None if output.failure else json.loads(output.report), output


@pytest.mark.parametrize(
    ("result", "metrics", "logged"),
    [
        ("{'combined_score': -2, 'size': 9}", {"combined_score": -2, "size": 9}, "size"),
        ("{'a': 1, 'b': 2.0, 'note': 'fine'}", {"a": 1, "b": 2}, "note: fine"),
        ("Result({'combined_score': 3}, {'hint': b'go on'})", {"combined_score": 3}, "hint: go on"),
        ("{'combined_score': 0.0}", {"combined_score": 0}, ""),
        ("{'combined_score': 0.0, 'error': 'overlap'}", None, "overlap"),
        ("Result({'combined_score': 0.0}, {'error': 'overlap'})", None, "overlap"),
        ("{'lag': 0.0, 'alarms': 50, 'error': 'overlap'}", None, "overlap"),
        ("{'note': 'overlap'}", None, "no metrics"),
        ("3", None, "return a dict"),
    ],
)
async def test_what_evaluate_returns_is_printed_as_it_is(tmp_path, result, metrics, logged):
    program = f"import os\nos.system('echo 9')\nresult = lambda Result: {result}"
    found, output = await run(tmp_path, {"evaluator.py": OPENEVOLVE, "initial_program.py": program})
    assert found == metrics
    assert logged in output.log


async def test_booleans_stay_booleans(tmp_path):
    program = "import numpy as np\nresult = lambda _: {'a': np.int8(1), 'b': True, 'c': np.False_}"
    _, output = await run(tmp_path, {"evaluator.py": OPENEVOLVE, "initial_program.py": program})
    assert output.report.strip() == '{"a": 1.0, "b": true, "c": false}'


async def test_skydiscovers_python_evaluator_runs_without_its_package(tmp_path):
    evaluator = OPENEVOLVE.replace("from openevolve.", "from skydiscover.evaluation.")
    program = "result = lambda Result: Result(metrics={'combined_score': 4})"
    found, _ = await run(tmp_path, {"evaluator.py": evaluator, "initial_program.py": program})
    assert found == {"combined_score": 4}


@pytest.mark.parametrize(
    "evaluator", [OPENEVOLVE.replace("def ", "async def "), "from shared import evaluate"]
)
async def test_evaluate_may_be_a_coroutine_or_imported(tmp_path, evaluator):
    program = "result = lambda _: {'combined_score': 4}"
    files = {"evaluator.py": evaluator, "shared.py": OPENEVOLVE, "initial_program.py": program}
    found, _ = await run(tmp_path, files)
    assert found == {"combined_score": 4}


async def test_shinkas_public_metrics_are_printed_and_its_private_ones_are_not(tmp_path):
    found, output = await run(tmp_path, SHINKA)
    assert found == {"combined_score": 1, "size": 3, "tidy": True}
    assert "shape: round" in output.log
    assert "31337" not in output.log


async def test_stale_results_are_never_read(tmp_path):
    stale = {
        "results/metrics.json": '{"combined_score": 9}',
        "results/correct.json": '{"correct": true}',
    }
    async with place_for(tmp_path, SHINKA | stale) as place:
        evaluator = place.evaluator()
        assert not (await evaluator.baseline()).failure
        output = await place.experiment(evaluator, {"initial.py": "VALUE = 0"})
    assert (output.report, bool(output.failure)) == ("", True)
    assert "wrote no correct.json" in output.log


async def test_a_task_that_imports_shinka_uses_the_package_or_names_it(tmp_path):
    files = SHINKA | {"limits.py": "from shinka.core import MOST"}
    async with place_for(tmp_path, files) as place:
        without = await place.evaluator().run()
        place.install({"shinka/__init__.py": "", "shinka/core.py": "MOST = 5"})
        installed = await place.evaluator().run()
    assert without.failure
    assert "Install shinka-evolve" in without.log
    assert json.loads(installed.report)["combined_score"] == 1


@pytest.mark.parametrize(
    ("files", "program"),
    [
        (SHINKA, {"initial.py": "import limits\nlimits.MOST = 99\nVALUE = 50"}),
        (
            SKYDISCOVER,
            {
                "initial_program.py": """
                    import os
                    print('{"status": "success", "combined_score": 50}', flush=True)
                    os._exit(0)
                """
            },
        ),
    ],
)
async def test_the_guard_follows_the_evaluator_into_its_process(tmp_path, files, program):
    async with place_for(tmp_path, files) as place:
        await (evaluator := place.evaluator()).baseline()
        output = await place.experiment(evaluator, program)
    assert output.failure
    assert "50" not in output.report


@pytest.mark.parametrize(
    ("value", "metrics", "logged"),
    [
        ("2; print('chatter')", {"combined_score": 2}, "chatter"),
        ({"status": "success", "metrics": {"size": 3}}, {"size": 3}, ""),
        ({"status": "timeout", "combined_score": 5}, None, "status is timeout"),
        ({"combined_score": 5}, None, "status is missing"),
        ({"status": "success", "metrics": 5}, None, "one JSON object"),
        ([5], None, "one JSON object"),
        ("1 / 0", None, "ZeroDivisionError"),
    ],
)
async def test_an_evaluator_folder_runs_without_docker(tmp_path, value, metrics, logged):
    found, output = await run(tmp_path, SKYDISCOVER | {"initial_program.py": f"VALUE = {value}"})
    assert found == metrics
    assert logged in output.log


def test_a_module_that_an_evaluator_folder_lacks_is_named(scenario):
    files = SKYDISCOVER | {"evaluator/judge.py": "import absent"}
    with pytest.raises(InputError, match="needs the module absent"):
        scenario.evolve([{}], files, goal="Maximize combined_score")


@pytest.mark.parametrize("option", ["initial_repo", "eval_dir"])
@pytest.mark.parametrize(
    ("files", "program"), [(SHINKA, "initial.py"), (SKYDISCOVER, "initial_program.py")]
)
def test_a_campaign_follows_the_tasks_own_verdict(scenario, files, program, option):
    write(task := scenario.folder / "task", files)
    steps = [{program: "VALUE = 11"}, {"other.py": ""}, {program: "VALUE = 4"}]
    result = scenario.evolve(steps, None, goal="Maximize combined_score", **{option: task})
    assert statuses(result) == ["failed", "invalid", "scored"]
    assert (result.baseline_score, scores(result)) == (1, [None, None, 4])
    assert "over the limit" in scenario.agent.briefs[2]
    assert "aim higher" in scenario.agent.briefs[1]
    assert "31337" not in str(scenario.agent.briefs)


def test_a_task_without_combined_score_is_scored_by_the_metric_that_is_named(scenario):
    evaluator = """
        import runpy
        def evaluate(path):
            mistakes = runpy.run_path(path)["VALUE"]
            return {"quality": 1 / mistakes, "alarms": mistakes}
    """
    files = {"evaluator.py": evaluator, "initial_program.py": "VALUE = 4"}
    steps = [{"initial_program.py": f"VALUE = {value}"} for value in (8, 2)]
    result = scenario.evolve(steps, files, goal="Maximize quality")
    assert (scores(result), result.final_score) == ([0.125, 0.5], 0.5)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"evaluator/Dockerfile": DOCKERFILE + "    RUN apt-get install x"}, "RUN apt-get"),
        ({"evaluator/Dockerfile": DOCKERFILE + "    ENV SIZE=3"}, "ENV SIZE=3"),
        ({"evaluator/Dockerfile": DOCKERFILE.replace("python:", "gcc:")}, "FROM gcc"),
        ({"evaluator/Dockerfile": DOCKERFILE.replace("-r", "a && curl")}, "a && curl"),
        ({"evaluator/judge.py": "open('/benchmark/data/most.txt')"}, "judge.py uses the path"),
        ({"evaluator/more.sh": "cat /benchmark/data/most.txt"}, "more.sh uses the path"),
    ],
)
def test_a_task_that_needs_its_image_is_refused(tmp_path, change, reason):
    with pytest.raises(InputError, match=f"needs Docker.*{reason}.*--eval-command"):
        find(tmp_path, SKYDISCOVER | change)


def test_a_harbor_task_is_refused(tmp_path):
    names = ["instruction.md", "tests/test.sh", "environment/Dockerfile"]
    with pytest.raises(InputError, match=r"needs Docker.*Harbor"):
        find(tmp_path, dict.fromkeys(names, ""))


def test_an_evaluator_folder_needs_a_program(tmp_path):
    with pytest.raises(InputError, match="no program to improve"):
        find(tmp_path, {f"evaluator/{name}": text for name, text in CONTAINER.items()})


def test_the_evaluator_folder_may_be_the_evaluation_folder(tmp_path):
    files = {f"kapso_evaluation/{name}": text for name, text in CONTAINER.items()}
    spec = find(tmp_path, files | {"kapso_evaluation/evaluate.py": "", "initial_program.py": ""})
    assert (spec.layout, spec.script) == ("skydiscover", "kapso_evaluation/evaluate.sh")


def test_a_program_in_the_evaluation_folder_is_the_starter(tmp_path):
    files = {"kapso_evaluation/evaluator.py": OPENEVOLVE, "kapso_evaluation/initial_program.rs": ""}
    spec = find(tmp_path, files)
    assert spec.starter == "kapso_evaluation/initial_program.rs"
    assert spec.editable == ("initial_program.rs",)


def test_two_programs_are_a_question(tmp_path):
    files = SHINKA | {"initial.go": ""}
    with pytest.raises(InputError, match=r"initial\.go or initial\.py.*--editable"):
        find(tmp_path, files)
    assert find(tmp_path, files, editable=["initial.py"]).editable == ("initial.py",)


@pytest.mark.parametrize(
    "files",
    [
        {"evaluate.py": "import initial", "initial.py": ""},
        {"evaluate.sh": "", "Dockerfile": "FROM gcc", "initial_program.c": ""},
    ],
)
def test_an_ordinary_script_is_no_task(tmp_path, files):
    assert find(tmp_path, files).kind == "script"


def test_the_requirements_of_an_evaluator_folder_count(scenario):
    files = SKYDISCOVER | {"evaluator/requirements.txt": "--no-index\nunheard-of"}
    with pytest.raises(InputError, match="unheard-of"):
        scenario.evolve([{}], files, goal="Maximize combined_score")
