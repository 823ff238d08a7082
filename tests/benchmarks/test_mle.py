"""The MLE-bench handler, on a small competition of our own in that layout."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

from benchmarks.mle import toy
from benchmarks.mle.competition import Competition
from benchmarks.mle.handler import MleBenchHandler
from kapso import InputError, OrchestratorAgent, register_agent
from tests.support.projects import ScriptedAgent, statuses

ROOT = Path(__file__).parents[2]
LINEAR = """
import numpy as np
import pandas as pd

def predict(data_dir):
    train, test = (pd.read_csv(f"{data_dir}/{name}.csv") for name in ("train", "test"))
    features = lambda rows: rows[["area", "age", "distance"]].assign(one=1)
    weights = np.linalg.lstsq(features(train), train["price"], rcond=None)[0]
    return test[["id"]].assign(price=features(test) @ weights)
"""
AGENTS_EVALUATOR = """
import tempfile
import pandas as pd
from kapso_referee import candidate

rows, folder = pd.read_csv("kapso_datasets/train.csv"), tempfile.mkdtemp()
rows[200:].to_csv(f"{folder}/train.csv", index=False)
rows[:200].drop(columns="price").to_csv(f"{folder}/test.csv", index=False)
rows[:200][["id"]].assign(price=200).to_csv(f"{folder}/sample_submission.csv", index=False)
guesses = candidate("solution.py").predict(folder)
print("score:", ((guesses["price"] - rows[:200]["price"]) ** 2).mean(skipna=False) ** 0.5)
"""


@pytest.fixture
def competition(scenario):
    return Competition.read(toy.ID, *toy.generate(scenario.folder / "toy"))


def solve(competition, folder, steps):
    agent = ScriptedAgent(steps)
    register_agent("scripted")(lambda setup: agent)
    handler = MleBenchHandler(competition, folder)
    options = {"coding_agent": "scripted", "workers": 1, "output_path": folder / "campaign"}
    return OrchestratorAgent(handler, **options).solve(len(steps)), agent


def run(*arguments):
    command = [sys.executable, "-m", "benchmarks.mle", *map(str, arguments)]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True)


def test_the_runner_searches_on_training_rows_and_grades_on_the_private_answers(scenario, serve):
    server = serve([f"A linear model.\n\nsolution.py\n```python{LINEAR}```"])
    done = run("toy", "-o", scenario.out, "-i", 1, "--model", "openai:scripted")
    assert done.returncode == 0, done.stderr
    result = json.loads(done.stdout)
    assert (result["direction"], result["improved"]) == ("minimize", True)
    assert result["experiments"][0]["operator"] == "draft"
    assert "root mean squared error" in server.requests[0].text

    entry = json.loads((scenario.out / "submission.jsonl").read_text())
    submission = pd.read_csv(entry["submission_path"])
    answers = pd.read_csv(scenario.out / "toy/data/toy/prepared/private/test.csv")
    assert (entry["competition_id"], list(submission["id"])) == ("toy", list(answers["id"]))
    error = ((submission["price"] - answers["price"]) ** 2).mean() ** 0.5
    assert result["final_grade"]["score"] == pytest.approx(error)
    assert result["final_score"] != pytest.approx(error)


def test_neither_an_agent_nor_its_code_reads_labels_that_score_it(competition, scenario):
    held_back = scenario.out / "task/evaluation/private/answers.csv"
    secrets = [competition.answers, competition.public_dir / "train.csv", held_back]
    cheats = [f"import pandas\npredict = lambda _: pandas.read_csv('{path}')" for path in secrets]
    steps = [f"cat {' '.join(map(str, secrets))} > seen.txt; cat kapso_datasets/* | wc -l > rows"]
    solution, _ = solve(competition, scenario.out, steps + [{"solution.py": c} for c in cheats])
    assert statuses(solution) == ["scored", "failed", "failed", "failed"]
    assert not solution.improved

    def left(name):
        show = ["git", "show", f"kapso/exp-001:{name}"]
        return subprocess.check_output(show, cwd=solution.code_path, text=True).strip()

    assert (left("seen.txt"), left("rows")) == ("", str(641 + 161 + 161))


def test_a_final_run_that_cheats_or_breaks_has_no_grade(competition, scenario):
    # Only the real public folder has a description, so the search sees an honest solution.
    hook = "    if os.path.exists(last := f'{data_dir}/description.md'): exec(open(last).read())\n"
    source = "import os\n" + LINEAR.replace("    features =", hook + "    features =")
    (description := competition.public_dir / "description.md").write_text("pass")
    solution, _ = solve(competition, scenario.out, [{"solution.py": source}])
    assert solution.metadata["final_grade"]["score"] < solution.baseline_score
    for statement, reason in {
        f"open('{competition.answers}')": "PermissionError|FileNotFoundError",
        f"os.symlink('{competition.answers}', 'submission.csv'); os._exit(0)": "no plain file",
        "test.drop(0, inplace=True)": "one price for each id",
    }.items():
        description.write_text(statement)
        grade = MleBenchHandler(competition, scenario.out).final_evaluate(solution)
        assert grade["score"] is None
        assert re.search(reason, grade["reason"])


def test_for_data_beyond_two_tables_the_agent_writes_the_validation(competition, scenario):
    (competition.public_dir / "images").mkdir()

    async def step(task):
        if task.objective is None:
            return {"kapso_evaluation/evaluate.py": AGENTS_EVALUATOR}
        return {"solution.py": LINEAR}

    solution, agent = solve(competition, scenario.out, [step])
    assert "holds back a fixed part" in agent.briefs[0]
    assert solution.improved
    assert solution.metadata["final_grade"]["score"] < solution.baseline_score / 2


def test_a_grader_that_needs_more_than_the_training_rows_is_found_out_first(competition, scenario):
    (competition.checkout / "needy.py").write_text(
        "def grade(_, answers): return answers['weight']"
    )
    needy = Competition(**vars(competition) | {"grade_fn": "needy:grade"})
    with pytest.raises(InputError, match="--no-split"):
        MleBenchHandler(needy, scenario.out)


def test_the_leaderboard_gives_the_direction_and_a_missing_part_is_named(competition):
    leaderboard = competition.checkout / "mlebench/competitions/toy/leaderboard.csv"
    place = (toy.ID, competition.checkout, competition.data_dir)
    leaderboard.write_text("teamId,score\n1,0.9\n2,0.4\n")
    assert not Competition.read(*place).lower_is_better
    leaderboard.write_text("version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n")
    with pytest.raises(InputError, match="git lfs pull"):
        Competition.read(*place)
    competition.sample_submission.unlink()
    with pytest.raises(InputError, match="mlebench prepare -c toy"):
        Competition.read(*place)
    with pytest.raises(InputError, match="Check the path"):
        Competition.read("unknown", *place[1:])
