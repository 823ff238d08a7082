"""These functions recognise and convert units, and infer a metric's unit from its name."""

import re
from typing import Literal

Kind = Literal["duration", "rate", "size", "share"]

FRACTION = "fraction"
"""A share on the scale of 0 to 1. The unit "%" is the scale of 0 to 100."""

_UNITS: tuple[tuple[Kind, float, str], ...] = (
    ("duration", 1e-9, "ns nsec nanosecond nanoseconds"),
    ("duration", 1e-6, "us \u00b5s \u03bcs usec micros microsecond microseconds"),
    ("duration", 1e-3, "ms msec msecs millis millisecond milliseconds"),
    ("duration", 1, "s sec secs second seconds"),
    ("duration", 60, "min mins minute minutes"),
    ("duration", 3600, "h hr hrs hour hours"),
    ("rate", 1, "/s qps rps fps tps hz"),
    ("rate", 1 / 60, "/min rpm"),
    ("rate", 1 / 3600, "/h"),
    ("size", 1, "bytes byte"),
    ("size", 1e3, "KB kilobyte kilobytes"),
    ("size", 1e6, "MB megabyte megabytes"),
    ("size", 1e9, "GB gigabyte gigabytes"),
    ("size", 1e12, "TB"),
    ("size", 2**10, "KiB"),
    ("size", 2**20, "MiB"),
    ("size", 2**30, "GiB"),
    ("share", 0.01, "% percent pct percentage"),
    ("share", 1, FRACTION),
)
"""Each unit's kind, its size in that kind's base unit, and its spellings, the usual one first."""
_SCALES = {names.split()[0]: (kind, factor) for kind, factor, names in _UNITS}
_SPELLINGS = {name.lower(): names.split()[0] for _, _, names in _UNITS for name in names.split()}
_COUNTS = {"k": 1e3, "kops": 1e3, "m": 1e6, "mops": 1e6, "gops": 1e9}

_KIND_WORDS: dict[Kind, str] = {
    "rate": "throughput speedup speed bandwidth flops gflops tflops",
    "size": "memory mem ram vram rss heap",
    "duration": "time runtime walltime latency elapsed duration took p50 p90 p95 p99 ttft",
}
_WORD = re.compile(r"[^\W_]+|[%/]")
_CAMEL_HUMP = re.compile(r"(?<=[a-z]{2})(?=[A-Z][a-z])")


def words(name: str) -> list[str]:
    """Split a name into words, the same for `peakMemory`, `peak_memory` and `Peak memory`."""
    return _WORD.findall(_CAMEL_HUMP.sub(" ", name).lower().replace("speed-up", "speedup"))


def unit_named(text: str) -> str:
    """Return the usual spelling of a unit such as `secs` or `MB per second`, or "" for no unit."""
    parts = re.split(r"\s*/\s*|\s*\bper\s+", text.strip().lower())
    top, bottom = _SPELLINGS.get(parts[0], ""), _SPELLINGS.get(parts[-1], "")
    if len(parts) == 1 or _kind(top) == "duration" or _kind(bottom) != "duration":
        return top
    if _kind(top) == "size" or parts[0] in _COUNTS:
        return f"{top or parts[0]}/{bottom}"
    return f"/{bottom}"


def unit_in_name(name: str) -> str:
    """Return the unit that a name states: `ms` for `latency_ms`, `/s` for `tokens_per_sec`."""
    parts = ["per" if word == "/" else word for word in words(name)]
    if "per" in parts[1:-1]:
        at = parts.index("per", 1)
        return unit_named("/".join(parts[at - 1 : at + 2 : 2]))
    if parts[-1:] == ["min"] and not set(parts) & set(_KIND_WORDS["duration"].split()):
        return ""
    if parts[-1:] == ["s"] and set(parts) & set(_KIND_WORDS["rate"].split()):
        return "/s"
    ends = [word for word in parts[-1:] if word != "h" or len(parts) > 1]
    ends += [word for word in parts[:1] if word in ("seconds", "bytes", "percent", "pct")]
    return next(filter(None, map(unit_named, ends)), "")


def kind_of(name: str, unit: str = "") -> Kind | None:
    """Return what a metric measures, going by its unit or else by its name. None if unknown."""
    if kind := _kind(unit or unit_in_name(name)):
        return kind
    parts = set(words(name))
    return next((kind for kind, known in _KIND_WORDS.items() if parts & set(known.split())), None)


def is_timing(name: str, unit: str = "") -> bool:
    """Say whether the metric is a time or a rate, which differs from run to run."""
    return kind_of(name, unit) in ("duration", "rate")


def convert(value: float, unit: str, to: str) -> float:
    """Convert `value` from `unit` to the unit `to`.

    It stays as it is unless both are known and of one kind.
    """
    if unit == to or not _kind(unit) or _kind(unit) != _kind(to):
        return value
    return tidy(value * _factor(unit) / _factor(to))


def tidy(value: float) -> float:
    """Round away the error of floating-point arithmetic, so that 57% equals 0.57."""
    return float(f"{value:.14g}")


def _kind(unit: str) -> Kind | None:
    if "/" in unit:
        return "rate"
    return _SCALES[unit][0] if unit in _SCALES else None


def _factor(unit: str) -> float:
    """Return the size of `unit` in the base unit of its kind."""
    top, slash, bottom = unit.partition("/")
    amount = _SCALES[top][1] if top in _SCALES else _COUNTS.get(top, 1)
    return amount / _SCALES[bottom][1] if slash else amount
