"""The contract holds in whole campaigns."""

import json

import pytest

from kapso import InputError
from tests.support.projects import kapso, processes_in, start_kapso, statuses, wait_until, write

EVALUATOR = (
    "import solution\nfor name, value in solution.METRICS.items(): print(f'{name}: {value}')"
)


def metrics(**values):
    return {"solution.py": f"METRICS = {values}"}


def project(**values):
    return {"evaluate.py": EVALUATOR, **metrics(**values)}


def test_a_refused_goal_spends_nothing_and_its_flags_can_be_pasted(scenario):
    goal, files = "LATENCY DOWN!! accuracy 0.8 min", project(accuracy=0.81, latency_ms=40)
    script = "echo \"METRICS = {'accuracy': 0.3, 'latency_ms': 5}\" > solution.py"
    arguments = scenario.command_line(script, "-i", 1, goal=goal, files=files)

    refused = kapso(*arguments)
    flags = ["--metric", "latency_ms", "--minimize", "--constraint", "accuracy >= baseline"]
    settled = kapso(*arguments, *flags)

    assert (refused.returncode, refused.stdout) == (2, "")
    assert "--metric latency_ms --minimize --constraint 'accuracy >= baseline'" in refused.stderr
    assert "keeping accuracy >= 0.81" in settled.stderr
    assert json.loads(settled.stdout)["improved"] is False


def test_quality_holds_when_the_score_is_a_cost(scenario):
    steps = [metrics(size_mb=1, accuracy=0.8), metrics(size_mb=5, accuracy=0.9)]
    result = scenario.evolve(steps, project(size_mb=9, accuracy=0.9), goal="Minimize size_mb")
    assert (result.final_score, result.succeeded) == (5, True)


def test_a_rounding_error_is_no_loss_of_quality_and_a_real_one_is_named(scenario):
    steps = [metrics(size_mb=5, error=2e-16), metrics(size_mb=1, error=1e-3)]
    result = scenario.evolve(steps, project(size_mb=9, error=0.0), goal="Minimize size_mb")
    assert result.final_score == 5
    assert "it breaks error <= 0" in result.experiment_logs[1]


def test_an_agent_that_writes_the_evaluator_is_told_what_the_constraints_need(scenario):
    code = "import main\nprint('score:', len(main.f()), 'lag_ms: 1')"

    async def step(task):
        return (
            {"main.py": "def f(): return [1]"}
            if task.id
            else {"kapso_evaluation/evaluate.py": code}
        )

    assert scenario.evolve([step], None, constraint=["lag < 5 ms"]).succeeded
    assert "`lag_ms: NUMBER`" in scenario.agent.briefs[0]


def noisy_project(runs):
    evaluator = f"""
        import os, solution, tempfile
        tempfile.mkstemp(dir={str(runs)!r})
        print("accuracy:", solution.ACCURACY - 0.002 * (len(os.listdir({str(runs)!r})) % 4))
        print("size_mb:", solution.SIZE)
    """
    return {"evaluate.py": evaluator, **noisy(0.9, 9)}


def noisy(accuracy, size):
    return {"solution.py": f"ACCURACY, SIZE = {accuracy}, {size}"}


def test_a_quality_that_varies_is_held_only_beyond_its_noise(scenario):
    runs = write(scenario.folder / "runs", {})
    steps = [noisy(0.8, 1), noisy(0.9, 5)]
    result = scenario.evolve(
        steps, noisy_project(runs), goal="Minimize size_mb", allow_write=[runs]
    )
    assert (result.final_score, result.succeeded) == (5, True)


def test_a_launch_that_is_killed_after_the_baseline_allows_for_noise_on_resume(scenario):
    runs = write(scenario.folder / "runs", {})
    files = noisy_project(runs)
    files["evaluate.py"] += (
        f"    import time; time.sleep(60 * (len(os.listdir({str(runs)!r})) == 2))"
    )
    script, goal = "echo 'ACCURACY, SIZE = 0.897, 5' > solution.py", "Minimize size_mb"
    launch = scenario.command_line(script, "-i", 1, "--allow-write", runs, goal=goal, files=files)
    engine = start_kapso(*launch)
    wait_until(lambda: len(list(runs.iterdir())) == 2)
    engine.kill()
    engine.communicate()
    wait_until(lambda: not processes_in(scenario.out))
    resumed = kapso("evolve", "--resume", "-o", scenario.out, "--json")
    assert json.loads(resumed.stdout)["final_score"] == 5


def test_on_the_holdout_a_constraint_counts_from_the_baseline_there(scenario):
    harder = EVALUATOR.replace("{value}", "{value - 0.1}")
    holdout = write(scenario.folder / "holdout", {"evaluate.py": harder})
    files, steps = project(size_mb=9, accuracy=0.9), [metrics(size_mb=5, accuracy=0.9)]
    assert scenario.evolve(steps, files, goal="Minimize size_mb", holdout_dir=holdout).succeeded


@pytest.mark.parametrize(
    "words",
    [
        "Only edit solution.py",
        "Do not modify lib/data.py",
        "Only edit lib/ and solution.py, but never touch data.py",
    ],
)
def test_the_goal_says_which_files_may_change_also_after_a_resume(scenario, words):
    files = project(loss=3) | {"lib/data.py": "ROWS = 9"}
    meddling = "import pathlib; pathlib.Path('lib/data.py').write_text('')\nMETRICS = {'loss': 0}"
    steps = [metrics(loss=2), metrics(loss=1) | {"lib/data.py": "ROWS = 1"}]
    steps += [{"solution.py": meddling}] * ("data.py" in words)

    scenario.evolve(steps, files, goal=f"Minimize loss. {words}.", max_iterations=1)
    result = scenario.resume(steps, max_iterations=len(steps))

    assert statuses(result) == ["scored", *["invalid"] * (len(steps) - 1)]


def test_a_script_that_the_goal_lets_change_is_no_evaluator(scenario):
    result = scenario.evolve(
        [{"bench.py": "print('loss: 1')"}],
        {"bench.py": "print('loss: 2')"},
        goal="Minimize loss. Only edit bench.py.",
        eval_command="python bench.py",
    )
    assert result.final_score == 1


def test_a_goal_that_leaves_nothing_to_change_is_refused(scenario):
    with pytest.raises(InputError, match="belongs to the evaluator"):
        scenario.evolve([{}], project(loss=1), goal="Minimize loss. Only edit evaluate.py")


def test_a_model_reads_the_goal_once(scenario, serve):
    limit = {
        "operator": "<=",
        "number": 1,
        "kind": "times_baseline",
        "quote": "nothing may regress",
    }
    score = {"metric": "total", "direction": "minimize", "quote": "Total down"}
    server = serve(
        [
            json.dumps(
                {"task": "improve", "score": score, "constraints": [limit | {"metric": "dump"}]}
            )
        ]
    )
    steps = [metrics(total=5, dump=3), metrics(total=7, dump=2)]

    scenario.evolve(
        steps,
        project(total=9, dump=2),
        "Total down; nothing may regress",
        model="openai:any",
        max_iterations=1,
    )
    result = scenario.resume(steps, max_iterations=2)

    assert (result.final_score, result.metadata["model_calls"], len(server.requests)) == (7, 1, 1)


def test_the_folder_of_a_goal_that_the_model_cannot_read_is_free_again(scenario, serve):
    serve(['{"unclear": "Either could be meant."}'])
    options = {"goal": "Besser", "files": project(x=1, b=2), "model": "openai:any"}
    with pytest.raises(InputError, match="Either could be meant"):
        scenario.evolve([metrics(x=2, b=2)], **options)
    assert scenario.evolve(
        [metrics(x=2, b=2)], **options, metric="x", direction="maximize"
    ).improved


def test_a_constraint_is_a_key_of_the_task_file_and_fixed_on_resume(scenario):
    task = "goal: Maximize x\nconstraint: b <= baseline\ncoding_agent: external\n"
    write(scenario.repo, project(x=1, b=2) | {"kapso.yaml": task})
    assert "keeping b <= 2" in kapso("evolve", "-o", scenario.out, cwd=scenario.repo).stderr
    changed = kapso("evolve", "--resume", "-o", scenario.out, "--constraint", "b < 9")
    assert "different constraint" in changed.stderr


@pytest.mark.parametrize("digest", ["d077f2", "0832c1ab", "12-ab", "12e45678"])
def test_a_checksum_that_is_no_number_is_refused(scenario, digest):
    with pytest.raises(InputError, match=r"cannot compare unchanged_hash.*crc32"):
        scenario.evolve([{}], project(size_mb=9, unchanged_hash=digest), goal="Minimize size_mb")
    assert not scenario.agent.calls


@pytest.mark.parametrize("name", ["pass_rate", "exact_match"])
def test_a_share_of_unknown_direction_is_refused_and_its_flag_holds_it(scenario, name):
    files, steps = project(size_mb=9, **{name: 0.75}), [metrics(size_mb=1, **{name: 0})]
    with pytest.raises(InputError, match=f"--constraint '{name} >= baseline'"):
        scenario.evolve(steps, files, goal="Minimize size_mb")
    held = scenario.evolve(
        steps, files, goal="Minimize size_mb", constraint=[f"{name} >= baseline"]
    )
    assert held.improved is False


def test_the_result_names_what_changed_outside_the_contract(scenario):
    steps = [metrics(size_mb=1, matches=0)]
    result = scenario.evolve(steps, project(size_mb=9, matches=6), goal="Minimize size_mb")
    assert "what else changed: matches from 6 to 0" in result.summary()


def test_the_result_names_a_constraint_that_the_winner_still_breaks(scenario):
    files, steps = project(accuracy=0.75, size_mb=9), [metrics(accuracy=0.1, size_mb=8)]
    result = scenario.evolve(steps, files, goal="Maximize accuracy", constraint=["size_mb < 5"])
    assert not result.succeeded
    assert "It still breaks size_mb < 5" in result.summary()
