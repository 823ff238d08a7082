import json
import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kapso.journal.objective import Constraint, Objective
from kapso.scoring.measurement import read_measurement
from kapso.scoring.request import EvaluationOutcome


def measured(report, metric="loss", *, unit="", exact_names=False, constraints=(), **output):
    objective = Objective(
        metric=metric,
        direction="minimize",
        unit=unit,
        exact_names=exact_names,
        constraints=constraints,
    )
    return read_measurement(objective, EvaluationOutcome(report=report, **output))


@pytest.mark.parametrize(
    ("metric", "report", "score"),
    [
        ("score", "loading\n3 passed\n42\n", 42),
        ("score", "Score = 7\n12\n", 7),
        ("score", "__SCORE__: 2\nscore: 9", 2),
        ("loss", "\ufeffloss: 3\r\n", 3),
        ("loss", "step=1 loss=4 lr=0.1\nstep=2 loss=5 lr=0.1", 5),
        ("loss", "a=1,loss=2,b=3", 2),
        ("loss", "2031-04-05 10:11:12,345 INFO loss: 0.5", 0.5),
        ("loss", "INFO:root:Finished with loss: \u22121.5E+2.", -150),
        ("loss", "loss: 1\ntrain loss: 2\nloss std: 3", 1),
        ("loss", "train_loss: 2\nval_loss: 3", 3),
        ("loss", "**Loss**: 0.5 \u00b1 0.1", 0.5),
        ("loss", "loss: tensor(0.5000, device='cuda:0')", 0.5),
        ("loss", "{'acc': np.float32(1.0), 'loss': np.float32(0.25)}", 0.25),
        ("loss", 'result {"metrics": {"loss": 2}, "note": "loss: 9"}', 2),
        ("loss", '{\n  "val": {\n    "loss": "0.5"\n  },\n  "note": "loss: 9"\n}\ndone', 0.5),
        ("loss", "| loss | 0.5 |", 0.5),
        ("loss", "The loss is 0.5.", 0.5),
        ("loss", "\x1b]0;title\x07\x1b[1mloss\x1b[0m: 1\r\x1b[Kloss: 2", 2),
        ("loss", "loss: 1.234,5", 1234.5),
        ("loss", "loss: 0,125", 0.125),
        ("loss", "loss: 1_000", 1000),
        ("accuracy", "Accuracy (test): 57 %", 0.57),
        ("accuracy", "acc: 45/50", 0.9),
        ("top5_accuracy", "top1_accuracy: 0.5\ntop5_accuracy: 0.8", 0.8),
        ("throughput", "throughput: 1.5k req/s", 1500),
        ("seconds", "real\t1m2.5s\nseconds: 0:01:03", 63),
        ("seconds", "seconds: 2 min 30 sec", 150),
        ("seconds", "seconds: 1h 30m", 5400),
    ],
)
def test_forms_of_a_score(metric, report, score):
    measurement = measured(report, metric)
    assert (measurement.failure, measurement.score) == (None, score)
    assert measurement.metrics[metric] == score


@pytest.mark.parametrize(
    ("report", "reason"),
    [
        ("loss: 1\nloss: -inf", "not finite"),
        ('loss: 1\n{"loss": NaN}', "not finite"),
        ('loss: 1\n{"loss": null}', "not finite"),
        ("loss: 1\nloss: None", "not finite"),
        ("loss: 1e999", "not finite"),
        ("loss: 12,345", "two ways"),
        ("loss: 1,2,3", "not one number"),
        ("loss: 3fa2", "no loss"),
        ("loss: 0x1F", "no loss"),
        ("train_loss: 1\naccuracy: 0.5", "reports train_loss, accuracy"),
        ("", "`loss: 0.5`"),
    ],
)
def test_output_without_a_usable_score(report, reason):
    measurement = measured(report)
    assert measurement.score is None
    assert reason in measurement.failure


def test_a_failed_run_keeps_only_its_cost():
    measurement = measured("loss: 1\ncost_usd: 0.25", failure="timed out", cheated=True, seconds=2)
    assert (measurement.score, measurement.metrics) == (None, {"cost_usd": 0.25})
    assert (measurement.failure, measurement.cheated, measurement.seconds) == ("timed out", True, 2)


def test_the_score_is_never_read_from_the_log():
    assert measured("", log="loss: 0").score is None


@pytest.mark.parametrize(
    ("metric", "unit", "report", "score"),
    [
        ("latency", "s", "latency: 250ms", 0.25),
        ("latency", "s", "latency: 250 \u00b5s", 0.00025),
        ("latency_ms", "ms", "latency_s: 2", 2000),
        ("time_ms", "ms", "Time (s): 2", 2000),
        ("memory", "MB", "memory: 2 GB", 2000),
        ("speed", "MB/s", "speed: 1.5 GB/s", 1500),
        ("rate", "/s", "rate: 120 rows per minute", 2),
        ("accuracy", "%", "accuracy: 85%", 85),
    ],
)
def test_other_units_are_converted(metric, unit, report, score):
    assert measured(report, metric, unit=unit, exact_names=True).score == score


def test_no_other_metric_stands_in_for_one_that_the_baseline_printed():
    assert measured("val_loss: 1", exact_names=True).score is None


def test_constraint_metrics_are_converted_or_left_out():
    limit = (Constraint(metric="p99", operator="<", bound=50, unit="ms"),)
    assert measured("loss: 1\np99: 0.1 s", constraints=limit).metrics["p99"] == 100
    assert "p99" not in measured("loss: 1\np99: nan", constraints=limit).metrics


def test_diagnostics_are_short_and_plain():
    log = "\x1b[31mfirst\x1b[0m\r\n10%\r90%\rdone\n" + "filler\n" * 9999 + "last\x07"
    text = measured("loss: 1", log=log).diagnostics
    assert text.startswith("first\ndone\n")
    assert text.endswith("last")
    assert len(text) < 4200


@pytest.mark.parametrize(
    "piece", ["a", "a ", "1", "1,", ":", "a: ", "{", "{\n", '{"a":', "\x1b]", " "]
)
def test_long_hostile_output_is_read(piece):
    """Anything quadratic would run into the suite's time limit."""
    assert measured(piece * (200_000 // len(piece)) + "\nloss: 1").score == 1


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.floats(-1e100, 1e100), st.sampled_from(["loss: {!r}", "Loss={!r}\r\n", "json"]))
def test_a_printed_float_comes_back_exactly(value, form):
    report = json.dumps({"loss": value}) if form == "json" else form.format(value)
    assert measured(report).score == value


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.lists(st.sampled_from([*'0197.,:=/%e-{}"\n\r ms', "loss", "nan", "1e308", "min"])))
def test_any_output_gives_a_score_or_a_failure(pieces):
    measurement = measured("loss: " + "".join(pieces), unit="ns")
    assert (measurement.score is None) == (measurement.failure is not None)
    assert all(map(math.isfinite, measurement.metrics.values()))
