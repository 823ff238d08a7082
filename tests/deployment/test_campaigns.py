"""From `evolve` to `run({"data_path": ...})`, with evaluators as agents write them."""

import json
import re

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_iris

from kapso import DeployStrategy, Kapso, KapsoError
from kapso.config import load_config
from kapso.deployment.deploying import export
from tests.support.deployments import VERSATILE, evaluate, files_in, success
from tests.support.projects import fingerprint, write

GOAL = "Build a random forest classifier for Iris with accuracy > 0.9"
EVALUATOR = '''"""main.py has {interface}."""
import json
import numpy as np
from kapso_referee import candidate

table = np.loadtxt("kapso_datasets/iris.csv", delimiter=",", skiprows=1)
X, y = table[:, :4], table[:, 4].astype(int)
solution = candidate("main.py")
{calls}
answers = [int(answer) for answer in answers]
assert len(answers) == 75
json.dump(answers, open("evaluated.json", "w"))
print("accuracy:", np.mean(answers == y[1::2]))
'''
# Left unseeded, so that only the very model that was evaluated gives the same answers for sure.
SAVES = """
import joblib
from sklearn.ensemble import RandomForestClassifier

def train(inputs, answers):
    joblib.dump(RandomForestClassifier(30).fit(inputs, answers), "model.joblib")

def predict(inputs):
    return joblib.load("model.joblib").predict(inputs)
"""
RETURNS = """
from sklearn.ensemble import RandomForestClassifier

def train(X, y):
    return RandomForestClassifier(5, random_state=0).fit(X, y)
"""
CENTROIDS = """
import numpy as np

class Centroids:
    def __init__(self, X, y):
        self.means = np.array([X[y == kind].mean(0) for kind in range(3)])

    def predict(self, X):
        return ((X[:, None] - self.means) ** 2).sum(2).argmin(1)
"""
REMEMBERS = (
    CENTROIDS
    + """
model = None

def train(inputs, answers):
    global model
    model = Centroids(inputs, answers)

def predict(inputs):
    return model.predict(inputs)
"""
)
TAKES_THE_MODEL = (
    CENTROIDS
    + """
def train(X, y):
    return Centroids(X, y)

def predict(model, X):
    return model.predict(X)
"""
)
TRAIN_THEN_PREDICT = "solution.train(X[0::2], y[0::2])\nanswers = solution.predict(X[1::2])"
KINDS = {
    "saves": (SAVES, TRAIN_THEN_PREDICT),
    "returns": (RETURNS, "answers = solution.train(X[0::2], y[0::2]).predict(X[1::2])"),
    "remembers": (REMEMBERS, TRAIN_THEN_PREDICT),
    "takes": (
        TAKES_THE_MODEL,
        "answers = solution.predict(solution.train(X[0::2], y[0::2]), X[1::2])",
    ),
}


@pytest.fixture
def evolve(serve, scenario):
    """A campaign in which a scripted model writes the evaluator, and then the solution."""

    def run(code, calls):
        iris = load_iris(as_frame=True).frame
        iris.to_csv(write(scenario.folder / "data", {}) / "iris.csv", index=False)
        iris[1::2].to_csv("labelled.csv")
        iris[1::2].drop(columns="target").to_csv("test.csv", index=False)
        evaluator = EVALUATOR.format(interface="train and predict", calls=calls)
        replies = {
            True: f"kapso_evaluation/evaluate.py\n```python\n{evaluator}```",
            False: f"main.py\n```python\n{code}```",
        }
        serve(lambda request: replies["Write the evaluator" in request.text])
        write(scenario.folder, {"quick.yaml": "evaluation: {max_repeats: 2}"})
        solution = Kapso(scenario.folder / "quick.yaml").evolve(
            GOAL, data_dir="data", max_iterations=1, mode="MINIMAL", model="openai:scripted"
        )
        return solution, json.loads(
            (scenario.folder / solution.code_path / "evaluated.json").read_text()
        )

    return run


@pytest.mark.parametrize(
    "kind",
    [
        "saves",
        "remembers",
        *(pytest.param(kind, marks=pytest.mark.slow) for kind in ("returns", "takes")),
    ],
)
def test_the_deployed_model_predicts_as_the_evaluated_one(evolve, kind):
    solution, evaluated = evolve(*KINDS[kind])
    before = fingerprint(solution.code_path)

    deployed = Kapso().deploy(solution, strategy=DeployStrategy.LOCAL, model="none")
    result = deployed.run({"data_path": "./test.csv"})
    rows = load_iris().data[1::2]
    others = deployed.run_batch(
        [{"data_path": "labelled.csv"}, rows, rows.tolist(), pd.read_csv("test.csv")]
    )
    deployed.stop()

    assert result == success(evaluated)
    assert np.mean(evaluated == load_iris().target[1::2]) > 0.85
    assert others == [result] * 4
    assert fingerprint(solution.code_path) == before


@pytest.mark.slow
@pytest.mark.timeout(900)
@pytest.mark.parametrize("strategy", ["docker", "bentoml", "langgraph"])
def test_so_it_does_on_the_servers(evolve, deploy, strategy, request, tmp_path, monkeypatch):
    (solution, evaluated), config = evolve(*KINDS["saves"]), {}
    if strategy == "docker":
        engine = request.getfixturevalue("engine")
        monkeypatch.setenv("DOCKER_HOST", engine.host)
        export(tmp_path / solution.code_path, load_config(), tmp_path / "exported")
        pins = (tmp_path / "exported/requirements.txt").read_text().split()
        config = {
            "deployment": {"docker": {"base_image": engine.base_with(pins, tmp_path / "base")}}
        }
    assert deploy(solution, strategy, config).run({"data_path": "./test.csv"}) == success(evaluated)


@pytest.mark.slow
def test_a_model_that_cannot_be_kept_says_what_to_do(evolve, deploy):
    code = REMEMBERS.replace(
        "model = Centroids(inputs, answers)",
        "model = Centroids(inputs, answers); model.f = lambda: 0",
    )
    with pytest.raises(
        KapsoError, match=re.compile("could not be recovered.*pickle.*Give main.py", re.S)
    ):
        deploy(evolve(code, TRAIN_THEN_PREDICT)[0])


def test_links_go_along_and_data_evaluators_and_state_do_not(scenario, deploy, tmp_path):
    files = VERSATILE | {
        "solution.py": "VALUE = 1\n",
        "score.py": "import solution\nopen('artifact.bin', 'w').write('made')\nprint('score:', solution.VALUE)\n",
        ".gitignore": "store/\n",
        "store/weights.bin": "linked",
        "store/answers/test.csv": "hidden",
        "data/train.csv": "1,2\n",
    }
    options = {
        "eval_command": "python score.py",
        "data_dir": scenario.repo / "data",
        "link": ["store"],
        "hide": [scenario.repo / "store/answers"],
    }
    result = scenario.evolve([{"solution.py": "VALUE = 2\n"}], files, **options)
    (scenario.out / "planted.txt").symlink_to(write(tmp_path, {"diary.txt": "dear"}) / "diary.txt")
    (scenario.out / "peek.csv").symlink_to("kapso_datasets/train.csv")

    export(scenario.out, load_config(), tmp_path / "exported")

    assert files_in(tmp_path / "exported/solution") == [
        ".gitignore", "artifact.bin", "main.py", "solution.py", "store/weights.bin", "weights.txt",
    ]  # fmt: skip
    software = deploy(result)
    assert evaluate(
        software, "__import__('solution').VALUE, open('store/weights.bin').read()"
    ) == success([2, "linked"])
    assert (
        "Permission" in evaluate(software, f"open('{scenario.repo}/data/' + 'train.csv')")["error"]
    )
