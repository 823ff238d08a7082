"""Goals that are read with no model, and those that are refused."""

import re
import shlex
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kapso.errors import InputError
from kapso.scoring.measurement import read_measurement
from kapso.scoring.request import EvaluationOutcome
from tests.support.contracts import contract

ROOT = Path(__file__).parents[2]

# Each row: the goal, what the baseline printed, and the contract as it is described.
UNDERSTOOD = """
Train a spam filter with precision > 0.95 | precision: 0.8 | maximize precision, target > 0.95
Fine-tune GPT-2 on 3 books, target F1 ≥ 0.85 | loss: 1;f1: 0.5 | maximize f1, target >= 0.85
recall of at least 80% | Recall = 0.5 | maximize recall, target >= 0.8
Accuracy above 95 | accuracy: 0.9 | maximize accuracy, target > 0.95
accuracy>=0.95 | Test Acc: 91% | maximize test_acc, target >= 0.95
Achieve an F1 score of 0.8 | f1: 0.5;loss: 1 | maximize f1, target >= 0.8
passed >= 48 | passed: 40/50 | maximize passed, target >= 0.96
Lower the validation loss to 1e-2 | train_loss: 1;val_loss: 2 | minimize val_loss, target <= 0.01
minimize validation loss | loss: 0.4;eval_loss: 0.5;eval_runtime: 2 | minimize eval_loss
Minimize the loss | train_loss: 1;val_loss: 2;loss_std: 0.1 | minimize val_loss
Get the reward above -100 | reward: -300 | maximize reward, target > -100
Reduce the loss by at least 10% | loss: -2 | minimize loss, target <= -2.2
Cut latency by 40 ms | latency: 0.2 s | minimize latency, target <= 0.16 s
Cut p99 latency to under 80 ms | p50_ms: 20;p99_ms: 200 | minimize p99_ms, target < 80 ms
Reduce memory to 512 MB | peak_rss_gb: 2;seconds: 1 | minimize peak_rss_gb, target <= 0.512 GB
Optimize model inference speed to < 10ms | latency: 0.2 s | minimize latency, target < 0.01 s
Make it twice as fast | ops_per_sec: 50 | maximize ops_per_sec, target >= 100 /s
Make `parse()` in json.py 3 times faster! | time_ms: 30 | minimize time_ms, target <= 10 ms
Make it faster | throughput_tok_s: 120 | maximize throughput_tok_s
Improve the model while keeping seconds under 5 | accuracy: 0.8;seconds: 2 | maximize accuracy, keeping seconds < 5 s
Make the parser faster but keep accuracy | parse_ms: 2;accuracy: 0.8 | minimize parse_ms, keeping accuracy >= 0.8
Minimize params | params: 900;accuracy: 0.8 | minimize params, keeping accuracy >= 0.8
Minimize cost | cost: 5;valid: 1;output_correct: true;correct: true;violations: 0 | minimize cost, keeping valid >= 1 and output_correct >= 1 and violations <= 0
Double the throughput | throughput: 40 | maximize throughput, target >= 80
Use less memory | seconds: 1;peak_memory_mb: 9 | minimize peak_memory_mb
Get val_bpb as low as possible | val_bpb: 1;peak_vram_mb: 4 | minimize val_bpb
Increase survival time | survival_time: 3 | maximize survival_time
Maximize the sum of radii | sum_radii: 1;eval_time: 2 | maximize sum_radii
Minimize iterations | iterations: 40;residual: 1e-9 | minimize iterations
Improve the heuristic | SCORE: 12;rows: 3 | maximize score
Minimise the crossings | 17 | minimize score
Build a classifier with accuracy > 0.9 | SCORE: 0.5 | maximize score, target > 0.9
Keep latency under 10 ms | latency_ms: 30 | minimize latency_ms, target < 10 ms
accuracy > 0.9 and latency < 5 ms | accuracy: 0.5;latency_ms: 3 | maximize accuracy, target > 0.9, keeping latency_ms < 5 ms
Latency must be at most 10 ms. Improve accuracy. | accuracy: 0.5;latency_ms: 3 | maximize accuracy, keeping latency_ms <= 10 ms
Maximize qps with p95_ms <= 20 and memory below 1 GB | qps: 5;p95_ms: 9;mem_mb: 80 | maximize qps, keeping p95_ms <= 20 ms and mem_mb < 1000 MB
Maximize accuracy without making it slower | accuracy: 0.5;seconds: 2 | maximize accuracy, keeping seconds <= 2.2 s
cut latency in half w/o losing accuracy | accuracy: 0.81;latency_ms: 40 | minimize latency_ms, target <= 20 ms, keeping accuracy >= 0.81
reduce latency at the same accuracy | accuracy: 0.81;latency_ms: 40 | minimize latency_ms, keeping accuracy >= 0.81
Minimize total_ms without hurting dump_ms or parse_ms | parse_ms: 100;dump_ms: 10;total_ms: 110 | minimize total_ms, keeping dump_ms <= 11 ms and parse_ms <= 110 ms
Make it faster | seconds: 2;val_loss: 0.3;train_loss: 0.1;f1: 0.7;rows: 9 | minimize seconds, keeping val_loss <= 0.3 and f1 >= 0.7
Make it faster while keeping accuracy above 90% | seconds: 2;accuracy: 0.95 | minimize seconds, keeping accuracy > 0.9
"""

# Each of these has a plausible reading that is wrong.
REFUSED = """
Accuracy below 0.9 is unacceptable | accuracy: 0.8
Latency above 100 ms is a problem, fix it | latency_ms: 300
latency above 100 ms | latency_ms: 300
Our last model got accuracy over 0.7. Do better. | accuracy: 0.7
Improve accuracy for ages over 65 | accuracy: 0.8
Minimize memory for files under 100 MB | memory_mb: 300
Improve accuracy over 5 folds | accuracy: 0.8
Improve accuracy by 5% | accuracy: 0.8
Triple the throughput | throughput: 4
Maximize qps; memory is capped at 500 MB | qps: 4;memory_mb: 9
MAXIMIZE ACCURACY!!! LATENCY 50MS MAX | accuracy: 0.8;latency_ms: 40
Latenz senken, ohne dass die Accuracy sinkt | accuracy: 0.8;latency_ms: 40
Minimize total_ms; no benchmark may regress | parse_ms: 1;total_ms: 2
Minimize loss of the model leaving prepare.py untouched | loss: 1
Minimize loss in train.py exclusively | loss: 1
Minimize the loss of accuracy | loss: 1;accuracy: 0.5
Maximize accuracy on the hard subset | accuracy: 0.9;hard_accuracy: 0.5
Maximize accuracy and minimize latency | accuracy: 0.8;latency_ms: 40
get the maximum resident set size under 150 MB | Maximum resident set size (kbytes): 300000;Page size (bytes): 4096
Minimize loss | loss: 0.4;val_loss: 0.5
Minimize loss | val_loss: 0.4;test_loss: 0.5
Minimize loss | train_loss: 0.4
Minimize validation loss | loss: 0.4
Minimize latency | mean_latency_ms: 4;p99_latency_ms: 9
Minimize the time | train_time: 4;eval_time: 9
Make it faster | parse_ms: 4;dump_ms: 9
Make it faster | 1.5
Build the best classifier with seconds under 1 | accuracy: 0.8;seconds: 2
Build a tiny model with accuracy above 0.7 | accuracy: 0.8;size_mb: 20
Speed up inference | train_seconds: 2;accuracy: 0.8
Maximize accuracy on the test set | train_accuracy: 1;val_accuracy: 0.8
Get the score to -100 | score: -50
Maximize recall without increasing false positives | recall: 0.6;false_positives: 12
Make it faster | tok_s: 120
Make it faster without hurting recall | seconds: 2
Reduce memory | seconds: 3
Reduce overfitting | score: 0.7
Improve the fairness | accuracy: 0.7
Improve the model | overall_score: 0.1;false_alarms: 10
Maximize recall | precision: 0.7;f1: 0.6
Maximize qps with p99_ms < 9 | qps: 3;p50_ms: 1
Minimize loss. Do not edit x.py | loss: 1
Minimize loss. Only edit trian.py | loss: 1
"""


def rows(table):
    return [row.split(" | ") for row in table.strip().splitlines()]


@pytest.mark.parametrize(("goal", "report", "expected"), rows(UNDERSTOOD))
def test_a_goal_that_is_understood_in_full(goal, report, expected):
    assert contract(goal, report).describe() == expected


@pytest.mark.parametrize(("goal", "report"), rows(REFUSED))
def test_any_other_goal_is_refused_with_flags_that_settle_it(goal, report):
    with pytest.raises(InputError, match="will not guess") as refusal:
        contract(goal, report)
    offered = [shlex.split(line) for line in str(refusal.value).splitlines() if line[:4] == "  --"]
    scores = [words for words in offered if words[0] == "--metric"]
    protect, limits = (
        [w[-1] for w in offered if w[0] == f] for f in ("--editable", "--constraint")
    )
    assert scores
    for _, metric, direction, *rest in scores:
        flags = {"metric": metric, "direction": direction[2:], "constraint": rest[1::2] + limits}
        settled = contract(goal, report, **flags, protect=protect)
        assert (settled.metric, settled.direction) == (metric, direction[2:])


def test_the_manual_is_right():
    manual = (ROOT / "docs" / "reference" / "contract.md").read_text()
    table = re.findall(r"^\| (.+) \| `(.+)` \| (m..imize .+) \|$", manual, re.MULTILINE)
    assert len(table) > 10
    assert [contract(goal, report).describe() for goal, report, _ in table] == [r[2] for r in table]


@pytest.mark.parametrize(
    ("goal", "report", "words"),
    [
        ("Improve the result", "value: 3", ["higher or a lower value", "--maximize", "--minimize"]),
        ("Maximize AUC", "accuracy: 0.7;f1: 0.1", ["auc is not reported", "accuracy, f1"]),
        ("Minimize loss", "loss: 1;val_loss: 2", ["loss or val_loss", "--metric val_loss"]),
        ("latency < 10 ms", "latency: 0.2", ["without a unit", "--target"]),
        ("Make it 0.5x faster", "seconds: 2", ["seconds <= 4 s", "worse than the baseline"]),
        ("Cut memory by 150%", "memory_mb: 200", ["cannot be reached"]),
        ("Double the accuracy", "accuracy: 0.8", ["cannot be reached"]),
        ("Make it quick but accurate", "seconds: 2;accuracy: 0.8", ["--metric seconds --minimize"]),
        ("error under 0.5", "error: 3%", ["0.5% or 50%"]),
        ("Cut the loss by 10%", "loss: nan", ["counts from the baseline"]),
        (
            "Minimize loss. Only edit train.py. Never edit train.py",
            "loss: 1",
            ["allows and forbids"],
        ),
    ],
)
def test_a_refusal_names_the_cause(goal, report, words):
    with pytest.raises(InputError) as refusal:
        contract(goal, report)
    assert all(word in str(refusal.value) for word in words), refusal.value


@pytest.mark.parametrize(
    ("words", "editable", "protect"),
    [
        (". Only edit train.py. Do not modify prepare.py.", ["/train.py"], ["/prepare.py"]),
        (", and don't touch api.py or ./prepare.py", [], ["/src/api.py", "/prepare.py"]),
        ("; edit only train.py, a/x.py and src/", ["/train.py", "/a/x.py", "/src"], []),
        (" by changing `model.py`", ["/src/model.py"], []),
        (" without touching src/*.py", [], ["src/*.py"]),
        (" of the model in train.py", [], []),
    ],
)
def test_the_files_that_may_change(words, editable, protect):
    objective = contract(f"Minimize loss{words}", "loss: 1")
    assert (list(objective.editable), list(objective.protect)) == (editable, protect)


@pytest.mark.parametrize(
    ("text", "kept"),
    [
        ("p99_ms < 50", "p99_ms < 50 ms"),
        ("p99_ms<=0.05s", "p99_ms <= 50 ms"),
        ("accuracy >= baseline", "accuracy >= 0.8"),
        ("accuracy >= baseline - 0.01", "accuracy >= 0.79"),
        ("accuracy > 75%", "accuracy > 0.75"),
        ("p99_ms <= 1.5 * baseline", "p99_ms <= 60 ms"),
        (" p99_ms  <= baseline*2 ", "p99_ms <= 80 ms"),
    ],
)
def test_a_constraint_flag(text, kept):
    objective = contract("Maximize score", "score: 1;accuracy: 0.8;p99_ms: 40", constraint=[text])
    assert objective.describe() == f"maximize score, keeping {kept}"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        *[
            (text, "Write one comparison")
            for text in ("x", "x = 3", "1 < x < 2", "x < 1e999", "x < 3 apples")
        ],
        ("recall > 0.5", "no recall"),
        ("x < 3 ms", "without a unit"),
    ],
)
def test_a_constraint_flag_that_cannot_be_followed(text, words):
    with pytest.raises(InputError, match=words):
        contract("Maximize score", "score: 1;x: 2", constraint=[text])


def test_flags_come_first():
    report = "accuracy: 0.5;loss: 2;seconds: 4;p99_ms: 9"
    described = contract("accuracy > 0.9", report, metric="loss", target=1).describe()
    assert described == "minimize loss, target <= 1, keeping accuracy > 0.9"
    assert contract("Minimize loss", report, direction="maximize").direction == "maximize"
    loosened = contract("Make it 2x faster", report, metric="seconds", constraint=["loss < 9"])
    assert (
        loosened.describe()
        == "minimize seconds, target <= 2 s, keeping loss < 9 and accuracy >= 0.5"
    )
    assert contract("Minimize loss", "loss: 1;val_loss: 2", metric="loss").metric == "loss"


def test_flags_must_cover_each_metric_and_file_that_the_goal_names():
    goal, report = (
        "让latency更低,accuracy别降,别动prepare.py和evaluate.py",
        "latency_ms: 9;accuracy: 0.8;f1: 0.1",
    )
    score = {"metric": "latency_ms", "direction": "minimize"}
    with pytest.raises(InputError, match=r"'accuracy >= baseline'\n.*\n.*--protect prepare.py$"):
        contract(goal, report, **score)
    settled = contract(goal, report, **score, constraint=["accuracy > 0.7"], protect=["prepare.py"])
    assert settled.source == "the flags alone"


def test_the_evaluator_may_name_its_score():
    report = "combined_score: 0.3;length: 9;eval_time: 2"
    assert (
        contract("Improve the packing", report, primary="combined_score").metric == "combined_score"
    )
    assert contract("Minimize length", report, primary="combined_score").metric == "length"
    with pytest.raises(InputError, match="--metric"):
        contract("Make it faster", report, primary="combined_score")
    assert contract("Minimize the waste", "score: 3", primary="score").direction == "minimize"


@pytest.mark.parametrize(
    ("goal", "later", "score", "met"),
    [
        ("Build a classifier with accuracy > 90%", "Test accuracy: 85", 0.85, False),
        ("Build a classifier with accuracy > 0.9", "train_accuracy: 1\nval_acc: 0.95", 0.95, True),
        ("Build a classifier with accuracy > 0.9", "train_accuracy: 1", None, False),
        ("Write a parser with latency < 10 ms", "latency: 0.2 s", 0.2 * 1000, False),
        ("Write a parser with latency < 10 ms", "latency: 0.2", None, False),
        ("Write a sudoku solver", "solved: 12", 12, False),
        ("Write a sudoku solver", "mistakes: 12", None, False),
    ],
)
def test_with_no_baseline_names_are_matched_when_they_appear(goal, later, score, met):
    objective = contract(goal, None)
    measurement = read_measurement(objective, EvaluationOutcome(report=later))
    assert (measurement.score, objective.met(measurement.metrics)) == (score, met)


@pytest.mark.parametrize("piece", ["loss < 1 ", "1", " of ", "`", ", ", "a.b/", "keep a "])
@pytest.mark.parametrize("length", [980, 200_000])
def test_a_huge_goal_is_read(piece, length):
    """Anything quadratic would run into the suite's time limit."""
    goal = "Minimize loss. " + piece * (length // len(piece))
    assert contract(goal, "loss: 3", metric="loss", direction="minimize").metric == "loss"


WORDS = sorted({word for goal, *_ in rows(UNDERSTOOD) + rows(REFUSED) for word in goal.split()})


@settings(derandomize=True, max_examples=500, deadline=None)
@given(
    st.lists(st.sampled_from([*WORDS, "0", "0x", "_", "1e999", "*", "[", "/", "\n"]), max_size=7),
    st.sampled_from([None, "loss: 0", "seconds: -2;accuracy: 3%", "7", "speedup: nan"]),
)
def test_any_goal_gives_a_contract_or_a_refusal(words, report):
    try:
        message = contract(" ".join(words), report).describe()
    except InputError as refusal:
        message = str(refusal)
    assert re.search("m..imize|--target", message)


@settings(derandomize=True, max_examples=300, deadline=None)
@given(
    st.sampled_from(rows(UNDERSTOOD)),
    st.sampled_from(["not", "never", "unless", "except", "only", "nicht 2", "不要"]),
    st.integers(0, 20),
)
def test_no_word_is_skipped(row, word, place):
    words = row[0].split()
    words.insert(place % (len(words) + 1), word)
    with pytest.raises(InputError):
        contract(" ".join(words), row[1])
