"""This module sends plain data as JSON and raw buffers. Decoding never runs the sender's code."""

from __future__ import annotations

import json
import sys
from array import array
from collections import deque
from itertools import chain

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_SCALARS = frozenset({type(None), bool, float, str})
_PACKED = {int: "q", float: "d"}
_SHORT = 32
_BIG = 2**63
_AS_TEXT = {
    ("decimal", "Decimal"),
    ("fractions", "Fraction"),
    ("pathlib", "Path"),
}


def encode(value: Any, refer: Callable[[Any], Any], kinds: set[type] | None = None) -> list[bytes]:
    """Return the JSON for `value`, then its buffers. `refer` replaces what is not plain data.

    The classes of the containers and other objects in `value` are added to `kinds`.
    """
    encoder = _Encoder(refer, set() if kinds is None else kinds)
    return [json.dumps(encoder.write(value)).encode(), *encoder.buffers]


def decode(parts: list[bytes], resolve: Callable[[Any], Any]) -> Any:
    """Rebuild the value that `encode` wrote. `resolve` turns each reference into an object."""

    def rebuild(tagged: dict[str, Any]) -> Any:
        ((tag, content),) = tagged.items()
        if tag == "buffer":
            return parts[content]
        return resolve(content) if tag == "reference" else _READERS[tag](content)

    return json.loads(parts[0].decode(), object_hook=rebuild)


class _Encoder:
    """An encoder of one message. A subclass is sent as its base, so its `__eq__` stays behind."""

    def __init__(self, refer: Callable[[Any], Any], kinds: set[type]) -> None:
        self.buffers: list[bytes] = []
        self._refer = refer
        self._kinds = kinds

    def write(self, value: Any) -> Any:
        if type(value) in _SCALARS:
            return value
        self._kinds.add(type(value))
        if type(value) is bytes:
            return self._buffer(value)
        if isinstance(value, int):
            return value if -_BIG < value < _BIG else {"int": hex(value)}
        if isinstance(value, (list, deque)):
            return self._items(value)
        if isinstance(value, dict):
            return {"dict": [self._items(value.keys()), self._items(value.values())]}
        for collection in (tuple, set, frozenset):
            if isinstance(value, collection):
                return {collection.__name__: self._items(value)}
        written = self._numpy(value) or self._pandas(value) or self._other(value)
        return value if isinstance(value, (str, float)) and not written else written

    def _items(self, items: Any) -> Any:
        kinds = set(map(type, items))
        if len(items) > _SHORT and len(kinds) == 1 and (code := _PACKED.get(next(iter(kinds)))):
            try:
                return {"packed": [code, self._buffer(array(code, items).tobytes())]}
            except OverflowError:
                pass
        if kinds <= _SCALARS or (kinds == {list} and _are_short_integer_rows(items)):
            return list(items)
        return [self.write(item) for item in items]

    def _buffer(self, content: bytes) -> Any:
        self.buffers.append(content)
        return {"buffer": len(self.buffers)}

    def _numpy(self, value: Any) -> Any:
        numpy = sys.modules.get("numpy")
        if not numpy or not isinstance(value, (numpy.ndarray, numpy.generic)):
            return None
        plain = numpy.asarray(value)
        if plain.dtype.hasobject:
            return {"objects": [plain.shape, self._items(plain.ravel().tolist())]}
        dtype = self.write(numpy.lib.format.dtype_to_descr(plain.dtype))
        tag = "array" if isinstance(value, numpy.ndarray) else "scalar"
        order = "F" if plain.flags.f_contiguous else "C"
        # `tobytes` alone takes a strided array apart one item at a time.
        content = numpy.asarray(plain, order=order).tobytes(order)
        return {tag: [plain.shape, dtype, self._buffer(content), order]}

    def _pandas(self, value: Any) -> Any:
        pandas = sys.modules.get("pandas")
        if pandas and isinstance(value, pandas.DataFrame):
            columns = [value.iloc[:, number] for number in range(value.shape[1])]
            return {"frame": self._items([columns, value.index, value.columns])}
        if pandas and isinstance(value, pandas.Series):
            parts = [value.to_numpy(), value.index, str(value.dtype), value.name]
            return {"series": self._items(parts)}
        if pandas and isinstance(value, pandas.Index):
            return {"index": self._items([value.to_numpy(), list(value.names)])}
        return None

    def _other(self, value: Any) -> Any:
        if isinstance(value, (str, float)):
            return None
        if isinstance(value, (bytes, bytearray)):
            buffer = self._buffer(memoryview(value).tobytes())
            return buffer if isinstance(value, bytes) else {"bytearray": buffer}
        if isinstance(value, complex):
            return {"complex": [value.real, value.imag]}
        if isinstance(value, range):
            return {"range": self._items([value.start, value.stop, value.step])}
        if isinstance(value, slice):
            return {"slice": self._items([value.start, value.stop, value.step])}
        for module, name in _AS_TEXT:
            if isinstance(value, getattr(sys.modules.get(module), name, ())):
                return {"text": [module, name, str(value)]}
        return {"reference": self._refer(value)}


def _are_short_integer_rows(rows: Any) -> bool:
    """Return whether JSON can take `rows` as they are, such as the many edges of a graph."""
    if len(rows) <= _SHORT or max(map(len, rows)) > _SHORT:
        return False
    cells = list(chain.from_iterable(rows))
    return set(map(type, cells)) == {int} and min(cells) > -_BIG and max(cells) < _BIG


def _from_text(module: str, name: str, text: str) -> Any:
    if (module, name) not in _AS_TEXT:
        raise ValueError("not plain data")
    return getattr(__import__(module), name)(text)


def _array(shape: list[int], dtype: Any, content: bytes, order: str = "C") -> Any:
    numpy = __import__("numpy")
    # frombuffer refuses a dtype that holds pointers. The copy is writable.
    flat = numpy.frombuffer(content, numpy.lib.format.descr_to_dtype(dtype))
    return flat.reshape(shape, order=order).copy(order)


def _objects(shape: list[int], items: list[Any]) -> Any:
    flat = __import__("numpy").empty(len(items), object)
    for position, item in enumerate(items):
        flat[position] = item
    return flat.reshape(shape)


def _index(labels: Any, names: list[Any]) -> Any:
    pandas = __import__("pandas")
    if len(names) > 1:
        return pandas.MultiIndex.from_tuples(list(labels), names=names)
    return pandas.Index(labels, name=names[0])


def _frame(columns: list[Any], index: Any, labels: Any) -> Any:
    frame = __import__("pandas").DataFrame(dict(enumerate(c.array for c in columns)), index=index)
    frame.columns = labels
    return frame


_READERS: dict[str, Callable[[Any], Any]] = {
    "int": lambda text: int(text, 16),
    "tuple": tuple,
    "set": set,
    "frozenset": frozenset,
    "bytearray": bytearray,
    "dict": lambda content: dict(zip(*content)),
    "packed": lambda content: array(*content).tolist(),
    "complex": lambda content: complex(*content),
    "range": lambda content: range(*content),
    "slice": lambda content: slice(*content),
    "text": lambda content: _from_text(*content),
    "array": lambda content: _array(*content),
    "scalar": lambda content: _array(*content)[()],
    "objects": lambda content: _objects(*content),
    "index": lambda content: _index(*content),
    "series": lambda content: __import__("pandas").Series(*content[:4]),
    "frame": lambda content: _frame(*content),
}
