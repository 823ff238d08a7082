"""These functions match a metric's name to the printed names, and know which way it improves."""

from collections.abc import Mapping
from functools import lru_cache

from kapso.journal.objective import Direction
from kapso.journal.units import kind_of, unit_in_name, unit_named, words
from kapso.scoring.readings import SCORE, MetricReading


def vocabulary(text: str) -> frozenset[str]:
    """Return the set of the words in `text`."""
    return frozenset(text.split())


# The next three are the table of names in docs/reference/contract.md.
# Nothing else makes two names match.
SPELLINGS = {
    "acc": "accuracy",
    "ppl": "perplexity",
    "mem": "memory",
    "avg": "mean",
    "average": "mean",
    "validation": "val",
    "eval": "val",
    "training": "train",
}
QUANTITIES = {
    "time": vocabulary("time runtime latency duration elapsed second"),
    "memory": vocabulary("memory ram rss"),
    "throughput": vocabulary("throughput qps rps"),
}
QUALIFIERS = vocabulary("val test final mean median total overall peak wall macro roc")
"""Words that a printed name may add and still be the same metric, as in `test_accuracy`."""

SHARES = vocabulary("accuracy precision recall f1 auc coverage iou miou dice")
"""Metrics that lie between 0 and 1, or between 0 and 100 percent."""
_BETTER_HIGH = SHARES | vocabulary(
    "r2 bleu rouge ndcg mrr psnr ssim sharpe mcc reward specificity sensitivity fitness profit "
    "revenue quality passed correct correctness success win solved hit efficiency utilization map "
    "likelihood"
)
_BETTER_LOW = vocabulary(
    "rmse mse mae mape smape rmsle perplexity bpb bpc wer cer nll fid logloss brier loss error "
    "cost regret gap makespan penalty violation failure failed miss waste excess cycle allocation "
    "distance length size drawdown residual"
)
FAULTS = vocabulary("violation failure failed mismatch mismatche")
"""Counts of what is wrong with a solution, as `stem` spells them."""
_COSTS = vocabulary("size cycle allocation param parameter")
_INVERTING = vocabulary("neg negative inverse inv reduction saved")
"""Words that may turn a metric's direction around, as in `neg_loss`."""
_HELD_OUT = vocabulary("val test")
_ABOUT_ANOTHER = vocabulary(
    "std stdev stddev var variance sem ci baseline reference ref initial previous target "
    "threshold limit budget delta diff"
)
"""Words that make a value a remark on another metric, as in `accuracy_std`."""
_BOOKKEEPING = vocabulary(
    "n epoch step iteration iter seed row sample fold run trial batch lr version pid line repeat"
)


@lru_cache(maxsize=4096)
def stem(name: str) -> tuple[str, ...]:
    """Return the words that say what is measured: test and accuracy for `Test Acc (%)`."""
    parts = ["per" if word == "/" else word for word in words(name) if word not in ("of", "the")]
    parts = [word for word in parts if not unit_named(word) or word == "min"] or parts
    if parts[-1:] == [SCORE] and _BETTER_HIGH.intersection(parts[-2:-1]):  # "F1 score"
        del parts[-1]
    return tuple(SPELLINGS.get(word) or _singular(word) for word in parts)


def meaning(name: str, unit: str = "") -> frozenset[str]:
    """Return the name's words with one word for each quantity: p99 and time for `p99_ms`."""
    found = {
        next((quantity for quantity, names in QUANTITIES.items() if word in names), word)
        for word in stem(name)
    }
    unit = unit or unit_in_name(name)
    implied = {"duration": "time", "rate": "throughput"}.get(kind_of("", unit) or "")
    return frozenset(found | {implied} if implied else found)


def same_name(wanted: str, readings: Mapping[str, MetricReading]) -> str | None:
    """Return the one printed name that differs from `wanted` in spelling or unit at most."""
    if wanted in readings:
        return wanted
    same = [name for name in readings if set(stem(name)) == set(stem(wanted))]
    return same[0] if len(same) == 1 else None


def matching_names(wanted: str, readings: Mapping[str, MetricReading]) -> list[str]:
    """Return the printed names that `wanted` may mean. More than one is a question for the user."""
    core = meaning(wanted)
    extra = {
        name: said - core
        for name in candidates(readings)
        if core and core <= (said := meaning(name, readings[name].unit))
    }
    if same := same_name(wanted, readings):
        # Beside `val_loss`, training frameworks print the training loss as plain `loss`.
        rivals = [name for name, more in extra.items() if more and more <= _HELD_OUT]
        return [same] if is_cost(same, readings[same].unit) else [same, *rivals]
    if not is_cost(wanted):
        extra = {name: more for name, more in extra.items() if "train" not in more}
    is_any_rate = core == {"throughput"}
    if len(extra) == 1 and not (is_any_rate or QUALIFIERS.issuperset(*extra.values())):
        return []
    return list(extra)


def candidates(readings: Mapping[str, MetricReading]) -> list[str]:
    """Return the printed names that could be a score: not counters, spreads or reference values."""
    return [
        name
        for name, reading in readings.items()
        if not (
            reading.incidental or _is_bookkeeping(name) or _ABOUT_ANOTHER.intersection(stem(name))
        )
    ]


def usual_direction(name: str, unit: str = "") -> Direction | None:
    """Return the way in which this metric improves, or None for a name such as `value`."""
    parts = stem(name)
    # `parse_s` is a time and `tok_s` a rate, and nothing in the names tells them apart.
    is_either = (
        not unit and [unit_in_name(name)] == words(name)[-1:] == ["s"] and not _says_time(parts)
    )
    if is_either or _INVERTING.intersection(parts):
        return None
    if (kind := kind_of(name, unit)) and kind != "share" and SCORE not in parts[1:]:
        return "maximize" if kind == "rate" else "minimize"
    for word in reversed(parts):
        if word in _BETTER_HIGH or word in _BETTER_LOW:
            return "maximize" if word in _BETTER_HIGH else "minimize"
        if word == SCORE and not _BETTER_LOW.intersection(parts):
            return "maximize"
    return None


def is_cost(name: str, unit: str = "") -> bool:
    """Say whether the metric is what the code takes to run: a time, a rate, memory or a size."""
    return kind_of(name, unit) not in (None, "share") or bool(_COSTS.intersection(stem(name)))


def _says_time(parts: tuple[str, ...]) -> bool:
    return not (QUANTITIES["time"] | {"wall", "total"}).isdisjoint(parts)


def _is_bookkeeping(name: str) -> bool:
    is_measured = kind_of(name) not in (None, "share")
    return name == "cost_usd" or (
        not is_measured and _BOOKKEEPING.issuperset(set(stem(name)) - {"count"})
    )


def _singular(word: str) -> str:
    plural = len(word) > 3 and word.endswith("s") and not word.endswith(("ss", "us", "ps"))
    return word[:-1] if plural else word
