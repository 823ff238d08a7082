"""The channel carries pickled, numbered messages between the engine and Ray's driver."""

import asyncio
import pickle
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kapso.scoring.request import EvaluationOutcome

CONNECT = 0
"""The number of the plan and of its answer. Requests count from 1."""
NOTICE = -1


@dataclass(frozen=True)
class RemoteOutcome:
    """An outcome from a node, with the files that the run wrote."""

    outcome: EvaluationOutcome
    folder: Path
    files: list[str]
    """What the run wrote, as it now lies in `folder`."""


class Channel:
    """One end of the socket. Iterate over it for the other end's messages."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer

    def send(self, number: int, message: object) -> None:
        """Send a message, unless the channel is closed."""
        data = pickle.dumps((number, message))
        if not self._writer.is_closing():
            self._writer.write(len(data).to_bytes(8) + data)

    def close(self) -> None:
        """Close this end, which ends the other's iteration."""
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
