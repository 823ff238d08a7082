"""This module reads all of an evaluator's long output, in bounded memory and off the event loop.

A long log is the same few lines over and over with other numbers. Lines that differ only in their
digits report the same names, so only the last of them needs to be parsed.
"""

import asyncio
import codecs
import re
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import replace
from itertools import chain
from operator import itemgetter
from tempfile import SpooledTemporaryFile
from typing import IO, Protocol

from kapso.runtime.process import Exit
from kapso.scoring.readings import (
    BLOCK_CHARACTERS,
    LongReport,
    MetricReading,
    OutputTooLong,
    blocks,
    precedence,
    read_block,
    with_marked_score,
    without_codes,
)

SHORT_BYTES = 1 << 16
MAX_NAMES = 100_000

_CHUNK_BYTES = 1 << 18
_PENDING_BYTES, _BYTES_PER_ENTRY = 1 << 24, 400
_LINE_ENDS_KEPT = 1024
_ZEROED = bytes.maketrans(b"123456789", b"0" * 9)
_OTHER_DIGIT = bytes.maketrans(b"0123456789", b"1211111111")
_DIGITS = re.compile(rb"\d+")

Redact = Callable[[str], str]
NameDigits = Callable[[bytes], object]
"""Picks those digits of a line that are part of a name, such as the 5 of `top5: 0.9`."""


class RunCommand(Protocol):
    """Runs a command to its end, and copies all of its standard output into a file."""

    def __call__(self, *, copy_stdout: IO[bytes]) -> Awaitable[Exit]: ...


async def run_and_read(command: RunCommand, redact: Redact) -> Exit:
    """Run the command. If it prints much, its `stdout` is a `LongReport` with all the readings.

    The output is read only after the command has ended, so that reading does not slow it down.
    """
    # Closing the file also ends the thread, if this call is cancelled.
    with SpooledTemporaryFile(SHORT_BYTES) as file:
        ended = await command(copy_stdout=file)
        if file.tell() <= SHORT_BYTES or (ended.overrun and not ended.timed_out):
            return ended
        file.seek(0)
        try:
            readings = await asyncio.to_thread(read_file, file, redact)
        except OutputTooLong as error:
            why = f"{error}, which is too much to read. Print details to standard error"
            return ended if ended.status else replace(ended, status=1, overrun=why)
    return replace(ended, stdout=LongReport.of(ended.stdout, readings))


def read_file(file: IO[bytes], redact: Redact) -> dict[str, MetricReading]:
    """Return what `read_metrics` finds in the file's redacted text, or raise `OutputTooLong`."""
    reader = _LogReader(redact)
    reader.read(blocks(chain.from_iterable(_lines(file))))
    return with_marked_score({name: reading for name, (_, reading) in reader.best.items()})


class _LogReader:
    """Finds the reading of each name that `read_metrics` would, while parsing few of the lines."""

    def __init__(self, redact: Redact) -> None:
        self.best: dict[str, tuple[tuple[int, int], MetricReading]] = {}
        """For each name: the best reading's precedence and line number, and that reading."""
        self._redact = redact

    def read(self, texts: Iterator[str]) -> None:
        """Read the blocks, of which only the last of each shape and set of names is parsed.

        A block's shape is its text with every digit set to zero.
        """
        pending: dict[object, tuple[int, str]] = {}
        shapes: dict[bytes, NameDigits | None] = {}
        size = 0
        for number, block in enumerate(texts):
            raw = block.encode()
            shape = raw.translate(_ZEROED)
            key: object
            if name_digits := shapes.get(shape):
                key = shape, name_digits(raw)
            elif shape in shapes:  # It repeats, so a closer look pays.
                name_digits = shapes[shape] = self._name_digits(raw)
                key = shape, name_digits(raw)
            else:
                shapes[shape], key = None, number
            if key not in pending:
                size += 2 * len(raw) + _BYTES_PER_ENTRY
            pending[key] = number, block
            if size > _PENDING_BYTES:
                self._parse(pending)
                pending, shapes, size = {}, {}, 0
        self._parse(pending)

    def _parse(self, pending: dict[object, tuple[int, str]]) -> None:
        for number, block in pending.values():
            for name, reading in self._readings(block):
                rank, earlier = (precedence(reading), number), self.best.get(name)
                if earlier is None or rank >= earlier[0]:
                    self.best[name] = rank, reading
                if len(self.best) > MAX_NAMES:
                    raise OutputTooLong(f"it printed numbers under more than {MAX_NAMES:,} names")

    def _name_digits(self, raw: bytes) -> NameDigits:
        """Return a function that picks the digits that are part of a name in lines of this shape.

        They are found by trial: with other digits in their place, the line has other names.
        """
        names = self._names(raw)
        spelled = set(_DIGITS.findall(" ".join(names).encode(errors="replace")))
        has_escapes = b"\\u" in raw  # JSON spells other alphabets with digits.
        runs = [run for run in _DIGITS.finditer(raw) if has_escapes or run[0] in spelled]
        if len(runs) > 32:  # Each trial parses the whole line.
            return bytes
        places = [
            slice(start, end)
            for start, end in (run.span() for run in runs)
            if self._names(raw[:start] + raw[start:end].translate(_OTHER_DIGIT) + raw[end:])
            != names
        ]
        return itemgetter(*places or [slice(0)])

    def _names(self, raw: bytes) -> list[str]:
        return [name for name, _ in self._readings(raw.decode())]

    def _readings(self, block: str) -> Iterator[tuple[str, MetricReading]]:
        return read_block(self._redact(block))


def _lines(file: IO[bytes]) -> Iterator[list[str]]:
    """Yield the file's lines, a chunk's worth at a time."""
    decoder, rest = codecs.getincrementaldecoder("utf-8")(errors="replace"), ""
    while data := file.read(_CHUNK_BYTES):
        text = decoder.decode(data)
        # Progress bars end their lines with a carriage return alone.
        if end := max(text.rfind("\n"), text.rfind("\r")) + 1:
            yield without_codes(rest + text[:end]).splitlines()
            rest = ""
        rest += text[end:]
        if len(rest) > BLOCK_CHARACTERS:
            rest = _shortened(rest)
    yield without_codes(rest + decoder.decode(b"", final=True)).splitlines()


def _shortened(line: str) -> str:
    """Drop the middle of a very long line, such as a row of dots, if no metric can be there."""
    if "{" in line or any(sign in line[_LINE_ENDS_KEPT // 2 :] for sign in (":", "=", "->")):
        raise OutputTooLong
    return line[:_LINE_ENDS_KEPT] + line[-_LINE_ENDS_KEPT:]
