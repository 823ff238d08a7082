"""The engine's ends of a command's pipes."""

import asyncio
import os
import re
from collections.abc import Callable

_HEAD_BYTES, _TAIL_BYTES = 1 << 18, 1 << 20
_LINE_BYTES = 1 << 24


class Feed:
    """Writes text to a pipe as fast as the command reads it, then closes the pipe."""

    def __init__(self, text: str) -> None:
        self.far_end, self._pipe = os.pipe()
        self._left: memoryview | None = memoryview(text.encode(errors="replace"))
        os.set_blocking(self._pipe, False)
        asyncio.get_running_loop().add_writer(self._pipe, self._write)

    def _write(self) -> None:
        try:
            self._left = self._left and self._left[os.write(self._pipe, self._left) :]
        except BlockingIOError:
            return
        except BrokenPipeError:
            self._left = memoryview(b"")
        if not self._left:
            self.close()

    def close(self) -> None:
        if self._left is not None:
            self._left = None
            asyncio.get_running_loop().remove_writer(self._pipe)
            os.close(self._pipe)


class Capture:
    """Reads a pipe, and keeps the head and the tail of what came through."""

    def __init__(self, on_data: Callable[[bytes], None]) -> None:
        self._pipe, self.far_end = os.pipe()
        self._on_data = on_data
        self._kept = bytearray()
        self.size = 0
        os.set_blocking(self._pipe, False)
        asyncio.get_running_loop().add_reader(self._pipe, self._read)

    def _read(self) -> bool:
        try:
            data = os.read(self._pipe, 1 << 20)
        except BlockingIOError:
            return False
        if not data:
            asyncio.get_running_loop().remove_reader(self._pipe)
            return False
        self.size += len(data)
        self._kept += data
        if len(self._kept) > _HEAD_BYTES + 2 * _TAIL_BYTES:
            del self._kept[_HEAD_BYTES:-_TAIL_BYTES]
        self._on_data(data)
        return True

    def close(self) -> None:
        # Bounded, since the pipe may have been handed to a process that is not ours to end.
        limit = self.size + _TAIL_BYTES
        while self._read() and self.size < limit:
            pass
        asyncio.get_running_loop().remove_reader(self._pipe)
        os.close(self._pipe)

    def text(self) -> str:
        if self.size <= _HEAD_BYTES + _TAIL_BYTES:
            return self._kept.decode(errors="replace")
        head = _after_the_cut(self._kept[:_HEAD_BYTES][::-1])[::-1]
        tail = _after_the_cut(self._kept[-_TAIL_BYTES:])
        gap = b"\n[%d bytes left out]\n" % (self.size - len(head) - len(tail))
        return (head + gap + tail).decode(errors="replace")


def _after_the_cut(data: bytearray) -> bytes:
    """Half a line could pass for a score, and half a secret would escape redaction."""
    return re.sub(rb"\A(?:[^\n]{0,65536}\n|\S{0,65536})", b"", bytes(data), count=1)


class Lines:
    """Turns chunks into lines without their ends. An endless line is handed on in pieces."""

    def __init__(self, on_line: Callable[[str], None]) -> None:
        self._on_line = on_line
        self._partial = bytearray()

    def add(self, data: bytes) -> None:
        *whole, rest = data.split(b"\n")
        for line in whole:
            self._partial += line
            self._emit()
        self._partial += rest
        if len(self._partial) > _LINE_BYTES:
            self._emit()

    def finish(self) -> None:
        if self._partial:
            self._emit()

    def _emit(self) -> None:
        line, self._partial = self._partial, bytearray()
        self._on_line(line.decode(errors="replace").removesuffix("\r"))
