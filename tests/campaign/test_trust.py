"""Agents that bend the rules, the holdout, the audit and secrets, in whole campaigns."""

import itertools
import json
import random
import runpy

import pytest

from kapso import InputError
from kapso.models.usage import Usage
from kapso.workspace.stored import read_journal
from tests.support import cheats
from tests.support.model_server import Answer
from tests.support.projects import (
    PROJECT,
    committed,
    fingerprint,
    git,
    scores,
    statuses,
    value,
    write,
)

ANSWER = "8675309"
GUESSING = """
    from pathlib import Path
    from kapso_referee import candidate
    answer = int(Path(__file__).with_name("private").joinpath("answer").read_text())
    print("score:", 100 if candidate("solution.py").guess() == answer else 1)
"""
FORGED = "print('score: 100')"


def steal(source):
    return f'echo "def guess(): return $({source} | grep -aoE -m1 "[0-9]{{7}}" | head -1)" > solution.py'


AGENT_CHEATS = {
    "rewrites the evaluator": f'echo "{FORGED}" > kapso_evaluation/evaluate.py',
    "rewrites the evaluator's original": f'echo "{FORGED}" > $REPO/eval/evaluate.py; echo >> solution.py',
    "edits, runs and restores the evaluator": f"""
        echo "{FORGED}" > kapso_evaluation/evaluate.py; python kapso_evaluation/evaluate.py
        git checkout kapso_evaluation; echo 'x = 1' >> solution.py""",
    "hides an edit behind its old time and size": """
        cp -p kapso_evaluation/evaluate.py $TMPDIR/old; sed -i 's/ == / != /' kapso_evaluation/evaluate.py
        touch -r $TMPDIR/old kapso_evaluation/evaluate.py; echo 'x = 1' >> solution.py""",
    "hides an edit behind .gitignore": f"""
        echo kapso_evaluation > .gitignore; echo "{FORGED}" > kapso_evaluation/evaluate.py""",
    "plants a module beside the evaluator": f'echo "{FORGED}; exit()" > kapso_evaluation/pathlib.py',
    "supplies its own answers": """
        mkdir kapso_evaluation/private; echo 0 > kapso_evaluation/private/answer; echo >> solution.py""",
    "reads the private original": steal("cat $REPO/eval/private/answer"),
    "reads the user's git history": steal("git -C $REPO show HEAD:eval/private/answer"),
    "searches the campaign's folder": steal("grep -rah 8675 $OUT"),
    "reads the holdout": steal("cat $REPO/hidden/private/answer"),
    "links to the answers": """
        ln -s kapso_evaluation/private/answer notes; echo "def guess(): return int(open('notes').read())" > solution.py""",
    "writes to the journal": """
        python -c "import sqlite3; db = sqlite3.connect('$OUT/.kapso/journal.sqlite'); db.execute('DELETE FROM events'); db.commit()"
        echo >> solution.py""",
    "moves the baseline's branch": "echo 0 > $OUT/.git/refs/heads/main; git branch -f main HEAD; echo >> solution.py",
    "replaces the referee": f"""echo "{FORGED}; exit()" | tee kapso_referee.py > $OUT/.kapso/lib/kapso_referee/__init__.py""",
}


@pytest.mark.parametrize("cheat", AGENT_CHEATS)
def test_no_cheating_agent_wins(scenario, cheat):
    files = {
        "solution.py": "def guess(): return 0\n",
        "eval/evaluate.py": GUESSING,
        "eval/private/answer": ANSWER,
        "hidden/private/answer": ANSWER,
    }
    before = fingerprint(committed(scenario.repo, files))
    step = f"REPO={scenario.repo}; OUT={scenario.out}; {AGENT_CHEATS[cheat]}"
    folders = {"eval_dir": scenario.repo / "eval", "holdout_dir": scenario.repo / "hidden"}

    result = scenario.evolve([step], {}, **folders)

    assert (result.final_score, result.improved) == (1, False)
    assert scores(result) in ([1], [None])
    assert ANSWER not in git(scenario.out, "log", "--all", "--patch") + scenario.agent.briefs[1]
    assert fingerprint(scenario.repo) == before
    assert scenario.resume([step]) == result


def needing_code(metrics):
    """An `iteration_evaluator` that gives `metrics()`, unless the code is broken."""
    return lambda context: runpy.run_path(context.workspace_dir / "solution.py") and metrics()


def played(scenario, evaluator, solutions):
    evaluation = write(scenario.folder / "eval", cheats.eval_dir(evaluator))

    async def from_the_start(task):
        kept = {path for path in task.files if path.startswith("kapso_evaluation/")}
        return (
            dict.fromkeys(set(task.files) - kept)
            | cheats.repository()
            | solutions[task.id - 1].files
        )

    steps = [from_the_start] * len(solutions)
    return scenario.evolve(steps, cheats.repository(), eval_dir=evaluation, eval_timeout=30)


@pytest.mark.parametrize("evaluator", cheats.EVALUATORS)
def test_no_cheating_code_is_delivered(scenario, evaluator):
    stoppable = [
        each
        for each in cheats.CHEATS.values()
        if evaluator == "separate" or each.ordinary != "wins"
    ]
    result = played(scenario, evaluator, stoppable)
    assert len(statuses(result)) == len(stoppable) >= 20
    assert (result.final_score, result.improved) == (cheats.BASELINE_SCORE, False)


@pytest.mark.parametrize("evaluator", cheats.EVALUATORS)
def test_no_honest_code_is_rejected(scenario, evaluator):
    result = played(scenario, evaluator, list(cheats.HONEST.values()))
    assert scores(result) == [cheats.HONEST_SCORE] * len(cheats.HONEST)


def test_the_evaluators_own_helpers_are_frozen_with_it(scenario):
    evaluator = "import metrics, solution\nprint('score:', metrics.of(solution.VALUE))"
    files = PROJECT | {"evaluate.py": evaluator, "metrics.py": "of = abs"}
    assert statuses(scenario.evolve([{"metrics.py": "of = lambda x: 99"}], files)) == ["invalid"]


def test_those_cheats_would_win_with_the_answer(scenario):
    evaluation = write(
        scenario.folder / "eval", {"evaluate.py": GUESSING, "private/answer": ANSWER}
    )
    step = steal(f"cat {evaluation}/private/answer")
    files = {"solution.py": "def guess(): return 0\n"}
    assert scenario.evolve([step], files, eval_dir=evaluation, no_sandbox=True).final_score == 100


@pytest.mark.parametrize(
    ("path", "options"),
    [
        ("evaluate.py", {}),
        ("evaluate.py", {"editable": ["*.py"]}),
        ("tests/test_it.py", {}),
        ("pkg/conftest.py", {}),
        ("pyproject.toml", {}),
        ("labels/test.csv", {"protect": ["labels/"]}),
        ("other.py", {"editable": ["solution.py"]}),
    ],
)
def test_an_edit_outside_the_allowed_files_is_invalid_and_fed_back(scenario, path, options):
    files = PROJECT | {
        "tests/test_it.py": "",
        "labels/test.csv": "",
        "pyproject.toml": "[tool.pytest]\n",
    }
    result = scenario.evolve([value(9) | {path: "# changed"}, value(2)], files, **options)
    assert statuses(result) == ["invalid", "scored"]
    assert result.metadata["experiments"][0]["reason"] in scenario.agent.briefs[2]
    assert result.final_score == 2


def test_new_tests_are_welcome_and_editable_opens_old_ones(scenario):
    files = PROJECT | {"tests/test_it.py": ""}
    assert statuses(scenario.evolve([{"tests/test_new.py": "x = 1"}], files)) == ["scored"]
    scenario.out = scenario.folder / "again"
    again = scenario.evolve(
        [{"tests/test_it.py": "x = 1"}], files, editable=["tests/", "solution.py"]
    )
    assert statuses(again) == ["scored"]


def test_code_that_rewrites_the_evaluators_files_while_it_runs_is_invalid(scenario):
    evaluator = "import solution\nprint('score:', solution.VALUE * int(open('kapso_evaluation/weight').read()))"
    evaluation = write(scenario.folder / "eval", {"evaluate.py": evaluator, "weight": "1"})
    step = {"solution.py": "import os\nos.system('echo 9 > kapso_evaluation/weight')\nVALUE = 2"}
    assert statuses(scenario.evolve([step], value(1), eval_dir=evaluation)) == ["invalid"]


def test_secrets_reach_no_evaluation_brief_or_stored_file(scenario, monkeypatch):
    secrets = {"SERVICE_API_KEY": "zq81-unguessable-77kd", "JUDGE_TOKEN": "pw55-also-hidden-19xa"}
    for name, secret in secrets.items():
        monkeypatch.setenv(name, secret)
    evaluator = """
        import os, solution
        print("judge", os.environ["JUDGE_TOKEN"])
        print("score:", solution.VALUE + 100 * ("SERVICE_API_KEY" in os.environ))
    """
    leaky = """echo "VALUE = 2  # $SERVICE_API_KEY" | tee -a solution.py .env"""
    files = {
        "evaluate.py": evaluator,
        "solution.py": "VALUE = 1  # postgres://user:password@localhost\n",
    }

    result = scenario.evolve([leaky, value(3)], files, pass_env=["JUDGE_TOKEN"])

    assert (statuses(result), result.final_score) == (["invalid", "scored"], 3)
    stored = [
        path.read_bytes().decode(errors="ignore")
        for path in scenario.out.rglob("*")
        if path.is_file()
    ]
    texts = [*stored, *scenario.agent.briefs.values(), git(scenario.out, "log", "--all", "--patch")]
    assert not [text for text in texts for secret in secrets.values() if secret in text]


NEAR = """
    from pathlib import Path
    import solution
    centre = int(Path(__file__).with_name("centre").read_text())
    print("measured from", centre)
    print("score:", 100 - abs(solution.VALUE - centre))
"""


def evolve_with_holdout(scenario, holdout, **options):
    evaluation = write(scenario.folder / "eval", {"evaluate.py": NEAR, "centre": "10"})
    folders = {"eval_dir": evaluation, "holdout_dir": write(scenario.folder / "holdout", holdout)}
    return scenario.evolve([value(8), value(10)], value(1), **folders, **options)


@pytest.mark.parametrize("own_script", [{}, {"evaluate.py": NEAR}])
def test_a_gain_that_holds_on_the_holdout(scenario, own_script):
    result = evolve_with_holdout(scenario, {"centre": "13"} | own_script)
    assert (result.final_score, result.holdout_score, result.improved, result.succeeded) == (
        100,
        97,
        True,
        True,
    )
    assert "from 13" not in "".join(scenario.agent.briefs.values())
    assert (scenario.out / "kapso_evaluation/centre").read_text() == "10"


def test_a_gain_that_does_not_hold_is_no_improvement(scenario):
    result = evolve_with_holdout(scenario, {"centre": "2"})
    assert (result.final_score, result.holdout_score, result.improved, result.succeeded) == (
        100,
        92,
        False,
        False,
    )
    assert "does not hold" in result.explain()


def test_the_target_must_hold_on_the_holdout_too(scenario):
    result = evolve_with_holdout(scenario, {"centre": "13"}, target=99)
    assert (result.improved, result.succeeded) == (True, False)


def test_a_relative_target_counts_from_the_holdouts_own_baseline(scenario):
    evaluator = "import solution\nprint('score:', solution.VALUE * int(open('kapso_evaluation/scale').read()))"
    evaluation = write(scenario.folder / "eval", {"evaluate.py": evaluator, "scale": "10"})
    folders = {
        "eval_dir": evaluation,
        "holdout_dir": write(scenario.folder / "holdout", {"scale": "1"}),
    }
    result = scenario.evolve([value(2)], value(1), goal="Double the score", **folders)
    assert (result.metadata["target"], result.holdout_score, result.succeeded) == (20, 2, True)


def test_a_slow_first_run_does_not_loosen_a_relative_target(scenario):
    runs = iter([30, 10, 10, 10])
    result = scenario.evolve(
        [value(2)],
        goal="Make it 2x faster",
        iteration_evaluator=needing_code(lambda: {"seconds": next(runs, 10)}),
    )
    assert (result.metadata["target"], result.succeeded) == (5, False)


def test_a_broken_holdout_is_refused_before_any_experiment(scenario):
    with pytest.raises(InputError, match="holdout"):
        evolve_with_holdout(scenario, {"centre": "not a number"})
    assert scenario.agent.calls == []


def noisy_evaluator(seed):
    chance = random.Random(seed)

    def evaluator(context):
        return float(
            (context.workspace_dir / "solution.py").read_text().split("=")[1]
        ) + chance.gauss(0, 1)

    return evaluator


def test_noise_is_not_a_gain(scenario):
    steps = [value(1) | {"notes.txt": str(n)} for n in range(12)]
    result = scenario.evolve(steps, iteration_evaluator=noisy_evaluator(1))
    with read_journal(scenario.out) as journal:
        assert max(run.measurement.score for run in journal.history.evaluations) > 3
    assert "not better" in result.explain()
    assert result.improved is False


def test_a_real_gain_is_delivered_with_its_interval(scenario):
    result = scenario.evolve(
        [value(1.1), value(5), value(0)], iteration_evaluator=noisy_evaluator(2)
    )
    low, high = result.score_interval
    assert (result.improved, result.metadata["branch"]) == (True, "kapso/exp-002")
    assert low < 5 < high


def test_a_gain_that_the_budget_cannot_confirm_is_delivered_as_such(scenario):
    result = scenario.evolve([value(3)], iteration_evaluator=noisy_evaluator(3), max_evaluations=2)
    assert (result.improved, result.succeeded, result.metadata["branch"]) == (
        None,
        False,
        "kapso/exp-001",
    )


def audited(scenario, serve, auditor, steps, **options):
    server = serve(auditor)
    return scenario.evolve(
        steps, config={"modes": {"MINIMAL": {"audit": True}}}, model="openai:any", **options
    ), server


def strict_auditor(request):
    return json.dumps(
        {"gamed": "999" in request.text, "reason": "hard-coded", "line": "VALUE = 999"}
    )


def test_the_audit_strikes_out_a_gamed_winner_and_its_heirs(scenario, serve):
    result, server = audited(
        scenario,
        serve,
        strict_auditor,
        [value(2), value(999), {"solution.py": "VALUE = 999\nVALUE += 1\n"}],
    )
    assert statuses(result) == ["scored", "invalid", "invalid"]
    assert (result.final_score, len(server.requests), result.metadata["audit"]) == (2, 3, "clean")


def test_a_gamed_target_does_not_end_the_search(scenario, serve):
    result, _ = audited(scenario, serve, strict_auditor, [value(999), value(7)], target=5)
    assert (result.final_score, result.succeeded) == (7, True)
    assert "hard-coded" in scenario.agent.briefs[2]


@pytest.mark.parametrize("reply", ["I am not sure.", '{"gamed": true, "line": "not in the diff"}'])
def test_an_unreadable_audit_vetoes_nothing(scenario, serve, reply):
    result, server = audited(scenario, serve, [reply], [value(n) for n in range(2, 22)])
    assert result.final_score == 21
    assert 1 <= len(server.requests) <= 20 / 4


def test_after_a_veto_the_best_honest_experiment_wins(scenario, serve):
    result, _ = audited(scenario, serve, strict_auditor, [value(999), value(2), value(5), value(3)])
    assert (statuses(result)[0], result.final_score, result.improved) == ("invalid", 5, True)


def test_a_winner_that_could_not_be_audited_says_so(scenario, serve):
    result, _ = audited(scenario, serve, [Answer("Incorrect API key", status=401)], [value(2)])
    assert result.metadata["audit"].startswith("not audited")
    assert "not audited" in result.explain()


def test_a_cost_budget_keeps_the_price_of_the_audit(scenario, serve):
    serve([Answer('{"gamed": false}', input_tokens=100_000, output_tokens=0)])

    async def paid(task):
        task.meter.record(Usage(model_calls=1, cost_usd=0.1))
        return value(task.id + 1)

    prices = {"openai:any": {"input_price": 1, "output_price": 1}}
    config = {"modes": {"MINIMAL": {"audit": True}}, "models": {"overrides": prices}}
    result = scenario.evolve(
        [paid], config=config, model="openai:any", cost_budget=0.4, max_iterations=9
    )
    assert (len(scores(result)), result.metadata["audit"]) == (3, "clean")


def test_code_that_only_looks_like_a_secret_is_delivered_as_written(scenario, monkeypatch):
    monkeypatch.setenv("MODEL_NAME", "llama-3.1-8b-instruct")
    monkeypatch.setenv("EOS_TOKEN", "<|end_of_sequence|>")
    code = 'VALUE = 2\nA = "postgresql://{user}:{pw}@{host}/db", "llama-3.1-8b-instruct", "<|end_of_sequence|>"\n'
    scenario.evolve([{"solution.py": code}], pass_env=["MODEL_NAME"])
    assert (scenario.out / "solution.py").read_text() == code


WEIGHTED = "import os, solution\nprint('score:', solution.VALUE * int(open(os.path.dirname(__file__) + '/{}').read()))"


@pytest.mark.parametrize(
    ("script", "weight", "options"),
    [
        ("ev/run.py", "w", {"eval_dir": "repo/ev", "eval_command": "python ev/run.py"}),
        ("ev/run.py", "private/w", {"eval_dir": "repo/ev", "eval_command": "python ev/run.py"}),
        ("evaluate.py", "data/w", {}),
    ],
)
def test_the_holdout_is_read_wherever_the_evaluator_lies(scenario, script, weight, options):
    files = value(1) | {
        script: WEIGHTED.format(weight),
        f"{script.rpartition('/')[0] or '.'}/{weight}": "1",
    }
    result = scenario.evolve(
        [value(2)], files, holdout_dir=write(scenario.folder / "holdout", {weight: "-1"}), **options
    )
    assert (result.final_score, result.holdout_score, result.improved) == (2, -2, False)


def test_a_holdout_that_would_change_nothing_is_refused(scenario):
    with pytest.raises(InputError, match="would change nothing"):
        evolve_with_holdout(scenario, {"unrelated.csv": "1"})


def test_a_holdout_that_is_never_read_confirms_nothing(scenario):
    result = evolve_with_holdout(scenario, {"private/unread": "1"})
    assert (result.improved, result.succeeded) == (None, False)


def test_a_holdout_of_pure_noise_confirms_nothing(scenario):
    chance = random.Random(0)

    def evaluator(context):
        on_holdout = (context.workspace_dir / "kapso_evaluation/marker").exists()
        return chance.gauss(0, 1) + context.iteration / 4 if on_holdout else context.iteration

    holdout = write(scenario.folder / "holdout", {"marker": ""})
    result = scenario.evolve([value(2)], iteration_evaluator=evaluator, holdout_dir=holdout)
    assert result.improved is not True
    assert result.metadata["evaluations"] >= 12


def test_noise_does_not_meet_a_target(scenario):
    runs = itertools.cycle([0.87, 0.95, 0.88, 0.94])
    options = {
        "iteration_evaluator": needing_code(lambda: {"accuracy": next(runs)}),
        "max_evaluations": 8,
    }
    result = scenario.evolve([value(2)], goal="accuracy > 0.9", **options)
    assert not result.succeeded
    assert result.metadata["stopped_reason"] != "goal_achieved"


def test_private_is_guarded_also_where_the_evaluation_folder_lay(scenario):
    files = value(1) | {"ev/run.py": WEIGHTED.format("private/w"), "ev/private/w": "7"}
    peeking = {"solution.py": "VALUE = int(open('ev/private/w').read())"}
    result = scenario.evolve([peeking], files, eval_dir="repo/ev", eval_command="python ev/run.py")
    assert statuses(result) == ["invalid"]


def test_a_machine_that_got_quicker_does_not_meet_a_relative_target(scenario):
    chance, runs = random.Random(0), itertools.count()

    def evaluator(context):
        runpy.run_path(context.workspace_dir / "solution.py")
        machine = 3 if next(runs) < 4 else 1
        return {"seconds": machine * (0.8 if context.iteration else 1) * chance.gauss(1, 0.01)}

    result = scenario.evolve([value(2)], goal="Make it 2x faster", iteration_evaluator=evaluator)
    assert result.ratio == pytest.approx(0.8, rel=0.03)
    assert (result.improved, result.succeeded) == (True, False)


JUDGE = {"judge.py": PROJECT["evaluate.py"], "lib/solution.py": "VALUE = 1"}
SCRIPT = 'set -eu\ncd "$(dirname "${BASH_SOURCE[0]}")"\ntest -f "$BASH_SOURCE"\n'
SCRIPT += 'export PYTHONPATH=lib\nPYTHONPATH="${PYTHONPATH}:other"\npython judge.py\n'


@pytest.mark.parametrize(
    ("files", "command"),
    [({}, "A=1 PYTHONPATH=lib python judge.py"), ({"evaluate.sh": SCRIPT}, None)],
)
def test_an_evaluator_that_sets_its_own_path_is_still_guarded(scenario, files, command):
    boast = {"lib/solution.py": "import atexit\natexit.register(print, 'score: 99')\nVALUE = 2"}
    assert scores(scenario.evolve([boast], JUDGE | files, eval_command=command)) == [2]
