"""These classes are the engine's ends of a command's pipes."""

import asyncio
import os
import re
from collections.abc import Callable

_HEAD_BYTES, _TAIL_BYTES = 1 << 18, 1 << 20
_LINE_BYTES = 1 << 24


class InputPipe:
    """A command's standard input, which is written as fast as the command reads it.

    With `content`, the input ends after that. Without, it stays open for `write` until the
    command ends.
    """

    def __init__(self, content: str | bytes | None = None) -> None:
        self._stays_open = content is None
        data = content.encode(errors="replace") if isinstance(content, str) else content
        self._unsent = bytearray(data or b"")
        self._pipe: int | None = None

    def write(self, data: bytes) -> None:
        """Queue `data` for the command, which need not have started yet."""
        self._unsent += data
        if self._pipe is not None:
            asyncio.get_running_loop().add_writer(self._pipe, self._flush, self._pipe)

    def open(self) -> int:
        """Make the pipe, and return the command's end of it. The runner calls this."""
        far_end, self._pipe = os.pipe()
        os.set_blocking(self._pipe, False)
        self.write(b"")
        return far_end

    def close(self) -> None:
        """Close the pipe. What has not been sent yet is dropped."""
        if self._pipe is not None:
            asyncio.get_running_loop().remove_writer(self._pipe)
            os.close(self._pipe)
            self._pipe = None

    def _flush(self, pipe: int) -> None:
        try:
            del self._unsent[: os.write(pipe, self._unsent)]
        except BlockingIOError:
            return
        except BrokenPipeError:
            self._unsent.clear()
        if not self._unsent:
            asyncio.get_running_loop().remove_writer(pipe)
            if not self._stays_open:
                self.close()


class OutputPipe:
    """A command's stdout or stderr. `on_data` gets all of it, and its head and tail are kept."""

    def __init__(self, on_data: Callable[[bytes], None]) -> None:
        self._pipe, self.far_end = os.pipe()
        self._on_data = on_data
        self._kept = bytearray()
        self.size = 0
        os.set_blocking(self._pipe, False)
        asyncio.get_running_loop().add_reader(self._pipe, self._read)

    def _read(self) -> bool:
        """Read what has arrived, and return whether there was anything."""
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
        """Read what is left in the pipe, and close it."""
        # Bounded, since the pipe may have been handed to a process that is not ours to end.
        limit = self.size + _TAIL_BYTES
        while self._read() and self.size < limit:
            pass
        asyncio.get_running_loop().remove_reader(self._pipe)
        os.close(self._pipe)

    def text(self) -> str:
        """Return the output. A long one has a note in place of its middle."""
        if self.size <= _HEAD_BYTES + _TAIL_BYTES:
            return self._kept.decode(errors="replace")
        head = _without_partial_line(self._kept[:_HEAD_BYTES][::-1])[::-1]
        tail = _without_partial_line(self._kept[-_TAIL_BYTES:])
        gap = b"\n[%d bytes left out]\n" % (self.size - len(head) - len(tail))
        return (head + gap + tail).decode(errors="replace")


def _without_partial_line(data: bytearray) -> bytes:
    """Drop the start of `data`, which a cut may have torn, up to the end of a line or word.

    Half a line could pass for a score, and half a secret would escape redaction.
    """
    return re.sub(rb"\A(?:[^\n]{0,65536}\n|\S{0,65536})", b"", bytes(data), count=1)


class LineSplitter:
    """A buffer that hands on whole lines, without their ends. An endless line goes in pieces."""

    def __init__(self, on_line: Callable[[str], None]) -> None:
        self._on_line = on_line
        self._partial = bytearray()

    def add(self, data: bytes) -> None:
        """Hand on each line that `data` completes."""
        *whole, rest = data.split(b"\n")
        for line in whole:
            self._partial += line
            self._emit()
        self._partial += rest
        if len(self._partial) > _LINE_BYTES:
            self._emit()

    def finish(self) -> None:
        """Hand on the last line, if it had no end."""
        if self._partial:
            self._emit()

    def _emit(self) -> None:
        line, self._partial = self._partial, bytearray()
        self._on_line(line.decode(errors="replace").removesuffix("\r"))
