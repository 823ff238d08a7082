"""What metrics are usually called, and which printed name a wanted one means."""

from collections.abc import Mapping
from functools import lru_cache

from kapso.evaluation.readings import SCORE, Reading
from kapso.journal.objective import Direction
from kapso.journal.units import kind_of, unit_named, words


def vocabulary(text: str) -> frozenset[str]:
    return frozenset(text.split())


_HIGH = vocabulary(
    "accuracy precision recall f1 auc r2 bleu rouge ndcg mrr iou miou dice psnr ssim sharpe mcc "
    "coverage reward specificity sensitivity"
)
_LOW = vocabulary("rmse mse mae mape smape rmsle perplexity bpb bpc wer cer nll fid logloss brier")
SPECIFIC = _HIGH | _LOW
"""Each means one thing, so no other metric can stand in for it."""
SHARES = vocabulary("accuracy precision recall f1 auc coverage iou miou dice")
_BETTER_HIGH = _HIGH | vocabulary(
    "fitness profit revenue quality passed correct correctness success win solved hit efficiency "
    "utilization map likelihood"
)
_BETTER_LOW = _LOW | vocabulary(
    "loss error cost regret gap makespan penalty violation failure failed miss waste excess cycle "
    "allocation distance length size drawdown residual"
)
QUALIFIERS = vocabulary(
    "test val eval final mean average avg overall total holdout cv dev median peak macro best wall"
)
_OTHER_QUANTITY = vocabulary(
    "train std stdev stddev var variance sem ci baseline reference ref initial previous target "
    "threshold limit budget delta diff"
)
_BOOKKEEPING = vocabulary(
    "n epoch step iteration iter seed row sample fold run trial batch lr version pid line repeat"
)
_SAME = {
    "acc": "accuracy",
    "auroc": "auc",
    "ppl": "perplexity",
    "r\u00b2": "r2",
    "err": "error",
    "mem": "memory",
    "ram": "memory",
    "validation": "val",
    "training": "train",
    "testing": "test",
    "runtime": "time",
    "len": "length",
    "params": "parameter",
    "radii": "radius",
}
_SPELLED_OUT = {
    "root mean squared error": "rmse",
    "root mean square error": "rmse",
    "mean squared error": "mse",
    "mean absolute error": "mae",
    "word error rate": "wer",
    "bits per byte": "bpb",
    "log loss": "logloss",
    "r squared": "r2",
    "run time": "time",
    "f1 score": "f1",
}


@lru_cache(maxsize=4096)
def stem(name: str) -> tuple[str, ...]:
    """The words that say what is measured: `Test Acc (%)` gives test and accuracy."""
    text = with_abbreviations(" ".join(words(name)))
    parts = [word for word in text.split() if word not in ("of", "the", "per", "/", "in")]
    if len(parts) > 1 and parts[0] in ("n", "num", "number"):
        del parts[0]
    parts = [word for word in parts if not unit_named(word) or word == "min"] or parts
    return tuple(_SAME.get(word) or _singular(word) for word in parts)


def with_abbreviations(text: str) -> str:
    for long, short in _SPELLED_OUT.items():
        text = text.replace(long, short)
    return text


def _singular(word: str) -> str:
    plural = len(word) > 3 and word.endswith("s") and not word.endswith(("ss", "us", "ps"))
    return word[:-1] if plural else word


def usual_direction(name: str, unit: str = "") -> Direction | None:
    """None when the name does not say, as with `value` or `negative_loss`."""
    parts = stem(name)
    if {"neg", "negative", "inverse", "inv", "reduction", "saved"}.intersection(parts):
        return None
    if (kind := kind_of(name, unit)) and kind != "share" and SCORE not in parts[1:]:
        return "maximize" if kind == "rate" else "minimize"
    for word in reversed(parts):
        if word in _BETTER_HIGH or word in _BETTER_LOW:
            return "maximize" if word in _BETTER_HIGH else "minimize"
        if word == SCORE and not _LOW.intersection(parts):
            return "maximize"
    return None


def is_metric_word(word: str) -> bool:
    return word in _BETTER_HIGH or word in _BETTER_LOW or word == SCORE or bool(kind_of(word))


def ends_in_metric_word(name: str) -> bool:
    return any(map(is_metric_word, stem(name)[-1:]))


def is_bookkeeping(name: str) -> bool:
    return name == "cost_usd" or _BOOKKEEPING.issuperset(set(stem(name)) - {"count"})


def candidates(readings: Mapping[str, Reading]) -> list[str]:
    """The names that could be the score when nothing says which."""
    names = [
        name
        for name, reading in readings.items()
        if not reading.casual and not is_bookkeeping(name)
    ]
    return [name for name in names if not _OTHER_QUANTITY.intersection(stem(name))] or names


def find(wanted: str, readings: Mapping[str, Reading], *, loosely: bool = True) -> str | None:
    """The printed name that means `wanted`, or None if none does or several do equally well."""
    if wanted in readings:
        return wanted
    core = set(stem(wanted))
    same = [name for name in readings if set(stem(name)) == core]
    if same or not loosely or not core:
        return same[-1] if same else None
    longer = [
        name
        for name in readings
        if core < set(stem(name)) and not _OTHER_QUANTITY.intersection(set(stem(name)) - core)
    ]
    qualified = [name for name in longer if set(stem(name)) - core <= QUALIFIERS]
    final = [name for name in qualified if {"test", "final"}.intersection(stem(name))]
    shorter = [name for name in readings if set(stem(name)) == core - QUALIFIERS]
    return next(
        (names[0] for names in (final, qualified, longer, shorter) if len(names) == 1), None
    )
