"""This module converts inputs and results to JSON and back.

A value that JSON cannot hold, such as NaN or bytes, becomes an object whose key starts with `$`.
"""

from __future__ import annotations

import base64
import dataclasses
import datetime
import decimal
import enum
import json
import math
import numbers
import os
import uuid
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import Any

MAX_BYTES = 2**30
MAX_DEPTH = 100

_SCALARS = frozenset((str, int, bool, type(None)))


def failure(error: str) -> dict[str, Any]:
    """Return the answer to a call that failed."""
    return {"status": "error", "error": error}


def dumps(value: object) -> bytes:
    """Return compact JSON, on one line."""
    return json.dumps(value, separators=(",", ":")).encode()


def to_json_data(value: Any, depth: int = 0) -> Any:
    """Return `value` as data that strict JSON can hold. Raises TypeError or ValueError."""
    if type(value) in _SCALARS:
        return value
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else {"$float": repr(float(value))}
    if depth > MAX_DEPTH:
        raise ValueError(f"it is nested more than {MAX_DEPTH} deep")
    if isinstance(value, (list, tuple)):
        return [item if type(item) in _SCALARS else to_json_data(item, depth + 1) for item in value]
    if isinstance(value, Mapping):
        return {key(name): to_json_data(item, depth + 1) for name, item in value.items()}
    return to_json_data(_simplify(value), depth + 1)


def restore(item: dict[str, Any]) -> Any:
    """Turn `$float` and `$bytes` objects back into values. Pass this as an `object_hook`."""
    if len(item) == 1:
        if item.get("$float") in ("nan", "inf", "-inf"):
            return float(item["$float"])
        with suppress(KeyError, TypeError, ValueError):
            return base64.b64decode(item["$bytes"], validate=True)
    return item


def key(name: Any) -> str:
    """Return a mapping's key as text."""
    name = to_json_data(name)
    return name if isinstance(name, str) else json.dumps(name)


def _simplify(value: Any) -> Any:
    """Take one step toward JSON data. Libraries are recognised without being imported."""
    for kind in type(value).__mro__:
        if kind.__module__.startswith("pandas") and kind.__name__ in _PANDAS:
            return _PANDAS[kind.__name__](value)
    if getattr(getattr(value, "dtype", None), "kind", "") in ("M", "m") and hasattr(value, "flat"):
        return value.astype(str).tolist()  # `tolist` alone gives bare counts of nanoseconds
    for kinds, convert in _CONVERSIONS:
        if isinstance(value, kinds):
            return convert(value)
    for method in ("toarray", "tolist", "model_dump", "to_dicts", "numpy"):
        if hasattr(value, method):
            return getattr(value, method)()
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, Iterable):
        return list(value)
    raise TypeError(f"a {type(value).__name__} is not plain data")


def _is_labelled(index: Any) -> bool:
    """Tell whether a pandas index is worth keeping.

    Integers in order say nothing, and integers that repeat only come from joining tables.
    """
    if index.name is not None or index.dtype.kind not in "iu":
        return True
    return bool(index.is_unique) and index.tolist() != list(range(len(index)))


def _from_frame(frame: Any) -> Any:
    if _is_labelled(frame.index):
        frame = frame.reset_index(drop=set(frame.index.names) <= set(frame.columns))
    if not frame.columns.is_unique:
        raise ValueError("a DataFrame's columns must have different names")
    return frame.to_dict("records")


def _from_series(series: Any) -> Any:
    if not _is_labelled(series.index):
        return series.tolist()
    return series.to_dict() if series.index.is_unique else list(series.items())


_PANDAS: dict[str, Callable[[Any], Any]] = {
    "DataFrame": _from_frame,
    "Series": _from_series,
    "Interval": str,
    "Period": str,
    "NAType": lambda _: None,
    "NaTType": lambda _: None,
}
_CONVERSIONS: list[tuple[type | tuple[type, ...], Callable[[Any], Any]]] = [
    (enum.Enum, lambda member: member.value),
    ((str, decimal.Decimal, uuid.UUID), str),
    (numbers.Integral, int),
    (numbers.Real, float),
    ((bytes, bytearray), lambda data: {"$bytes": base64.b64encode(data).decode()}),
    ((datetime.date, datetime.time), lambda moment: moment.isoformat()),
    (datetime.timedelta, lambda span: span.total_seconds()),
    (os.PathLike, os.fspath),
]
