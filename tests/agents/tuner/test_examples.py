"""The evaluators of the tuner's examples accept their own code, and reject wrong answers."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[3] / "examples"


def evaluate(example, tmp_path, replaced=None):
    root = shutil.copytree(EXAMPLES / example, tmp_path / example, dirs_exist_ok=True)
    for name, source in (replaced or {}).items():
        (root / name).write_text(source)
    return subprocess.run([sys.executable, "evaluate.py"], cwd=root, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("example", "metric"), [("classifier", "accuracy"), ("routing", "distance")]
)
def test_the_score_repeats(tmp_path, example, metric):
    first, second = (evaluate(example, tmp_path).stdout for _ in range(2))
    assert re.fullmatch(rf"{metric}: [\d.]+\n", first)
    assert first == second


@pytest.mark.parametrize(
    "answer",
    ["None", "[]", "[list(range(1, 61))]", "[[n] for n in range(61)]", "[[float('nan')]] * 60"],
)
def test_wrong_routes_get_no_score(tmp_path, answer):
    run = evaluate("routing", tmp_path, {"solver.py": f"def solve(*_): return {answer}"})
    assert (run.returncode, run.stdout) == (1, "")
    assert "route" in run.stderr.splitlines()[-1]


@pytest.mark.parametrize("answer", ["None", "[3]", "[float('nan')] * len(x)", "[10] * len(x)"])
def test_wrong_digits_get_no_score(tmp_path, answer):
    run = evaluate("classifier", tmp_path, {"model.py": f"def classify(a, b, x): return {answer}"})
    assert (run.returncode, run.stdout) == (1, "")
    assert "one digit" in run.stderr
