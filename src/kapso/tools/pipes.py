"""This transport speaks MCP over the stdio of a program, which the process runner ends for sure."""

import asyncio
import math
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import anyio
from anyio.streams.memory import MemoryObjectReceiveStream, MemoryObjectSendStream
from mcp.shared.message import SessionMessage
from mcp.types import jsonrpc_message_adapter

from kapso.runtime.process import CannotStart, ProcessRunner
from kapso.runtime.streams import InputPipe

_Incoming = SessionMessage | Exception
_Streams = tuple[MemoryObjectReceiveStream[_Incoming], MemoryObjectSendStream[SessionMessage]]


@asynccontextmanager
async def stdio_transport(
    runner: ProcessRunner,
    argv: Sequence[str],
    env: Mapping[str, str],
    on_exit: Callable[[str], None],
) -> AsyncIterator[_Streams]:
    """Start `argv`, and yield the streams of messages from it and to it.

    If the program cannot start or ends by itself, `on_exit` is told why.
    """
    received, incoming = anyio.create_memory_object_stream[_Incoming](math.inf)
    outgoing, to_send = anyio.create_memory_object_stream[SessionMessage](math.inf)
    stdin = InputPipe()

    def receive(line: str) -> None:
        # Some servers print banners among their messages.
        with suppress(ValueError, anyio.BrokenResourceError):
            message = jsonrpc_message_adapter.validate_json(line, by_name=False)
            received.send_nowait(SessionMessage(message))

    async def send() -> None:
        with to_send:
            async for each in to_send:
                text = each.message.model_dump_json(by_alias=True, exclude_unset=True)
                stdin.write(f"{text}\n".encode())

    async def run() -> None:
        with received:
            try:
                end = await runner.run(argv, cwd=Path.cwd(), env=env, stdin=stdin, on_line=receive)
                on_exit(f"{end.overrun or f'exit status {end.status}'}. {end.stderr}")
            except CannotStart as error:
                on_exit(str(error))

    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(send()), group.create_task(run())]
        with incoming, outgoing:
            yield incoming, outgoing
        for task in tasks:
            task.cancel()
