"""This module passes a table to a trained model's `predict`, in the form that it takes.

Nothing says whether that is rows, records, an array or a DataFrame, so the forms are tried until
one gives an answer for each row.
"""

from __future__ import annotations

import csv
import re
import sys
from collections.abc import Callable, Iterator, Sized
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from typing import Any

_NOT_FEATURES = {"", "unnamed: 0", "id", "target", "label", "class", "species"}
_COLUMN_NAME_ERROR = re.compile("(?i)feature.names")  # scikit-learn's and XGBoost's words


@dataclass
class Table:
    """A table's column names and rows."""

    names: list[str]
    """Empty if the table has no header."""
    rows: list[list[Any]]

    def records(self) -> list[dict[str, Any]]:
        """Return each row as a mapping from column names to values."""
        return [dict(zip(self.names, row)) for row in self.rows]

    def named(self) -> Iterator[tuple[str, Any]]:
        """Yield the forms that have column names, each with a description for error messages."""
        if self.names:
            yield "records", self.records()
        if self.names and (pandas := sys.modules.get("pandas")):
            yield "a DataFrame", pandas.DataFrame(self.rows, columns=self.names)

    def positional(self) -> Iterator[tuple[str, Any]]:
        """Yield the forms that have no column names, each with a description."""
        numpy = sys.modules.get("numpy")
        if numpy and not any(isinstance(cell, str) for row in self.rows for cell in row):
            yield "an array", numpy.array(self.rows)
        yield "rows", self.rows
        if all(len(row) == 1 for row in self.rows):
            yield "values", [row[0] for row in self.rows]

    def features(self) -> Table:
        """Return the table without its id and label columns, or itself if nothing is left out."""
        names = [name.lower() for name in self.names]
        others = _NOT_FEATURES if "x" in names else {*_NOT_FEATURES, "y"}
        kept = [at for at, name in enumerate(names) if name not in others]
        if len(kept) in (0, len(names)):
            return self
        rows = [[row[at] for at in kept] for row in self.rows]
        return Table([self.names[at] for at in kept], rows)


@dataclass
class TablePredictor:
    """Wraps `predict`, so that it takes a CSV file's path, or a table in any form."""

    predict: Callable[[Any], Any]
    first: str
    """`rows` or `records`: the form that is tried first."""

    def __call__(self, inputs: Any) -> Any:
        """Read the table at `data_path`. Other inputs go as they are, unless that fails."""
        if isinstance(inputs, dict) and inputs.keys() == {"data_path"}:
            return self._in_any_form(_read(inputs["data_path"]))
        try:
            return self.predict(inputs)
        except (AttributeError, IndexError, KeyError, TypeError, ValueError):
            if (table := _table_of(inputs)) is None:
                raise
        return self._in_any_form(table)

    def _in_any_form(self, whole: Table) -> Any:
        errors: dict[str, str] = {}
        for form, inputs in self._forms(whole, errors):
            one_by_one = form.startswith("single")
            try:
                answers = list(map(self.predict, inputs)) if one_by_one else self.predict(inputs)
            except Exception as error:  # noqa: BLE001 - reported below, unless another form works
                errors.setdefault(form, f"{type(error).__name__}: {str(error)[:300]}")
                continue
            if _count(answers) in (None, len(whole.rows)):
                return answers
            errors.setdefault(form, f"{_count(answers)} answers for {len(whole.rows)} rows")
        tried = "".join(f"\n  as {form}: {fault}" for form, fault in errors.items())
        raise ValueError(f"predict takes this table in no form:{tried}")

    def _forms(self, whole: Table, errors: dict[str, str]) -> Iterator[tuple[str, Any]]:
        """Yield the forms to try, in order. `errors` fills up as the earlier ones fail."""
        features = whole.features()
        tables = [whole] if features is whole else [whole, features]
        if all(len(row) == 1 and isinstance(row[0], str) for row in features.rows):
            # Code that loops over texts would take a DataFrame's headings for them.
            yield "values", [row[0] for row in features.rows]
        named = (form for table in tables for form in table.named())
        if self.first == "records":
            yield from named
        # A model that refuses the columns by name would take them by place, and be wrong.
        if not any(map(_COLUMN_NAME_ERROR.search, errors.values())):
            yield from (form for table in reversed(tables) for form in table.positional())
            yield "single rows", features.rows
        yield from named  # unless they came first
        if whole.names:
            yield "single records", whole.records()


def _count(answers: Any) -> int | None:
    """Return the number of answers. None for several results, such as labels and probabilities."""
    if isinstance(answers, (dict, tuple)):
        return None
    is_scalar = isinstance(answers, str) or getattr(answers, "ndim", None) == 0
    return len(answers) if isinstance(answers, Sized) and not is_scalar else 1


def _table_of(inputs: Any) -> Table | None:
    """Return a list of rows or of records as a table, and None for anything else."""
    if not isinstance(inputs, list) or not inputs:
        return None
    if all(isinstance(row, list) for row in inputs):
        return Table([], inputs)
    if all(isinstance(row, dict) and row.keys() == inputs[0].keys() for row in inputs):
        return Table(list(inputs[0]), [[row[name] for name in inputs[0]] for row in inputs])
    return None


def _read(path: str) -> Table:
    with open(path, newline="", encoding="utf-8-sig") as file:
        first = file.readline()
        delimiter = next((each for each in "\t,;" if each in first), ",")
        rows = csv.reader(chain([first], file), delimiter=delimiter)
        lines = [row for row in rows if len(row) > 1 or "".join(row).strip()]
    names = [name.strip() for name in lines.pop(0)] if lines and _is_header(lines[0]) else []
    if not lines or any(len(row) != len(names or lines[0]) for row in lines):
        raise ValueError("data_path must be a CSV or TSV file with rows, all of the same length")
    return Table(names, [list(row) for row in zip(*map(_typed, zip(*lines)))])


def _is_header(row: list[str]) -> bool:
    """Tell whether a first row names columns: it has no numbers, or pandas' 0, 1, 2 and so on."""
    cells = [cell.strip() for cell in row if cell.strip()]
    numbers = [cell for cell in cells if not isinstance(_typed([cell])[0], str)]
    return not numbers or (len(numbers) > 1 and numbers == list(map(str, range(len(numbers)))))


def _typed(column: Any) -> list[Any]:
    """Return a column as integers, or else as floats, or else as it is."""
    with suppress(ValueError):
        return list(map(int, column))
    with suppress(ValueError):
        return [float("nan" if cell.strip() in ("", "NA") else cell) for cell in column]
    return list(column)
