"""A long output reads as it would if all of it were held in memory."""

import io
import json
import random

import pytest

from kapso.runtime.redaction import Redactor
from kapso.scoring import guard, long_output
from kapso.scoring.long_output import read_file
from kapso.scoring.readings import BLOCK_CHARACTERS, OutputTooLong, read_metrics
from tests.support.projects import scores, value


def read(text, redact=str):
    return read_file(io.BytesIO(text.encode()), redact)


def mixed_log(seed, lines):
    draw = random.Random(seed)

    def line():
        n, x = draw.randrange(12), round(draw.random() * 10 ** draw.randrange(3), 2)
        return draw.choice(
            [
                f"epoch {n}, Test Accuracy: {x}% loss={x}\n",
                f"top{n}: {x} step={n} recall@{n + 1} = {x}\r\n",
                f"top {n} error: {n}/12\n",
                f"\r\x1b[3{n % 8}m{n}%\x1b[0m|██| [{n}:3{n % 10}<00:10, f{n}={x}]",
                f"\nlatency (p{n}) {x} ms\n",
                f"\nloss {x}\n{x}\n",
                f"size: {n},{draw.randrange(1000):03}\n",
                f"\n{json.dumps({str(n): x, chr(0x5170 + n): x, 'correct': n > 5})}\n",
                f"\n{json.dumps({'metrics': {f'fold {n}': {'auc': x}}}, indent=2)}\n",
                f"__score__: {x}\n" if n == 0 else "saving\n",
            ]
        )

    return "".join(line() for _ in range(lines))


@pytest.mark.parametrize("seed", range(6))
def test_names_values_and_order_are_those_of_the_whole_text(seed, monkeypatch):
    if seed % 2:  # so that lines, characters and objects straddle the chunks
        monkeypatch.setattr(long_output, "_CHUNK_BYTES", 37)
        monkeypatch.setattr(long_output, "_PENDING_BYTES", 50_000)
    text = mixed_log(seed, 3000)
    assert repr(read(text)) == repr(read_metrics(text))  # as text, since NaN equals nothing


def test_a_secret_becomes_no_name():
    redact = Redactor({"SERVICE_KEY": "zq81_unguessable"})
    assert list(read("zq81_unguessable: 5\nloss: 1\n", redact)) == ["redacted", "loss"]


def test_an_endless_row_of_dots_hides_no_score():
    dots = "." * (BLOCK_CHARACTERS + 2**20)
    readings = read(f"loss: 2 {dots} accuracy: 0.9\n")
    assert {name: each.value for name, each in readings.items()} == {"loss": 2, "accuracy": 0.9}


def test_what_cannot_be_read_in_bounded_memory_is_refused(monkeypatch):
    result = {"score": 2, "rows": ["x" * 1000] * 18_000}
    for indent in (None, 2):
        with pytest.raises(OutputTooLong, match="over 16 MB"):
            read("score: 1\n" + json.dumps(result, indent=indent))
    monkeypatch.setattr(long_output, "MAX_NAMES", 100)
    with pytest.raises(OutputTooLong, match="more than 100 names"):
        read("".join(f"case_{number}: 1\n" for number in range(101)))


BURIED = """
    import solution
    print("accuracy: 0.1")
    print("step ...\\n" * 50_000)
    print("accuracy:", solution.VALUE)
    print("saving shard ok\\n" * 100_000)
"""


@pytest.mark.parametrize("command", ["python evaluate.py", "python evaluate.py | cat"])
def test_a_campaign_finds_a_score_in_the_middle_in_cold_runs_and_in_forks(scenario, command):
    files = value(0.6) | {"evaluate.py": BURIED}
    result = scenario.evolve([value(0.9)], files, "Maximize accuracy", eval_command=command)
    assert (result.baseline_score, scores(result), result.score_interval) == (
        0.6,
        [0.9],
        (0.9, 0.9),
    )


def test_an_output_that_cannot_be_read_fails_its_experiment(scenario):
    evaluator = "import solution\nprint('score: 1')\nprint('a=1 ' * solution.VALUE)"
    result = scenario.evolve([value(5_000_000)], value(1) | {"evaluate.py": evaluator})
    (experiment,) = result.metadata["experiments"]
    assert experiment["status"] == "failed"
    assert "Print details to standard error" in experiment["reason"]


def test_guard_notes_that_are_too_long_to_read_give_no_score(scenario, monkeypatch):
    async def step(task):
        monkeypatch.setattr(guard, "_MAX_LOG_BYTES", 3)
        return value(2)

    (experiment,) = scenario.evolve([step]).metadata["experiments"]
    assert (experiment["score"], "too much to check" in experiment["reason"]) == (None, True)
