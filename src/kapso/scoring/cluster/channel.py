"""The connection between the engine and its relay."""

import asyncio
import pickle
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kapso.scoring.backend import Finding

OPENING = 0
"""The number of the plan and of its answer. Orders count from 1."""
NOTICE = -1


@dataclass(frozen=True)
class Delivery:
    finding: Finding
    folder: Path
    files: list[str]
    """What the run wrote, as it now lies in `folder`."""


class Channel:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer

    def send(self, number: int, message: object) -> None:
        data = pickle.dumps((number, message))
        if not self._writer.is_closing():
            self._writer.write(len(data).to_bytes(8) + data)

    def close(self) -> None:
        self._writer.close()

    def __aiter__(self) -> "Channel":
        return self

    async def __anext__(self) -> tuple[int, Any]:
        try:
            size = int.from_bytes(await self._reader.readexactly(8))
            number, message = pickle.loads(await self._reader.readexactly(size))
        except (asyncio.IncompleteReadError, ConnectionError):
            raise StopAsyncIteration from None
        return number, message
