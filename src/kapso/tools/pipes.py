"""MCP over the stdio of a program that the process runner started, and will therefore end."""

import asyncio
import math
import os
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import ExitStack, asynccontextmanager, suppress
from pathlib import Path

import anyio
from anyio.streams.memory import MemoryObjectReceiveStream, MemoryObjectSendStream
from mcp.shared.message import SessionMessage
from mcp.types import jsonrpc_message_adapter

from kapso.runtime.process import ProcessRunner

_Incoming = SessionMessage | Exception
_Streams = tuple[MemoryObjectReceiveStream[_Incoming], MemoryObjectSendStream[SessionMessage]]
# The runner feeds a command one fixed text, so a conversation goes through a named pipe.
_FROM_PIPE = ("/bin/sh", "-c", 'pipe=$1; shift; exec "$@" < "$pipe"', "sh")


@asynccontextmanager
async def stdio_transport(
    runner: ProcessRunner,
    argv: Sequence[str],
    env: Mapping[str, str],
    on_exit: Callable[[str], None],
) -> AsyncIterator[_Streams]:
    """`on_exit` is told why, if the program ends by itself."""
    heard, incoming = anyio.create_memory_object_stream[_Incoming](math.inf)
    outgoing, said = anyio.create_memory_object_stream[SessionMessage](math.inf)
    pipe = runner.scratch_path()
    os.mkfifo(pipe, 0o600)

    def hear(line: str) -> None:
        # Some servers print banners among their messages.
        with suppress(ValueError, anyio.BrokenResourceError):
            message = jsonrpc_message_adapter.validate_json(line, by_name=False)
            heard.send_nowait(SessionMessage(message))

    async def run() -> None:
        with heard:
            command = [*_FROM_PIPE, str(pipe), *argv]
            ended = await runner.run(command, cwd=Path.cwd(), env=env, on_line=hear)
            on_exit(f"{ended.overrun or f'exit status {ended.status}'}. {ended.stderr}")

    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(_write(pipe, said)), group.create_task(run())]
        with incoming, outgoing:
            yield incoming, outgoing
        for task in tasks:
            task.cancel()


async def _write(pipe: Path, messages: MemoryObjectReceiveStream[SessionMessage]) -> None:
    with messages, ExitStack() as opened:
        # With a reader of our own, neither end waits for the other to open.
        opened.callback(os.close, os.open(pipe, os.O_RDONLY | os.O_NONBLOCK))
        loop = asyncio.get_running_loop()
        writer, _ = await loop.connect_write_pipe(asyncio.Protocol, pipe.open("wb", buffering=0))
        opened.callback(writer.abort)
        async for each in messages:
            text = each.message.model_dump_json(by_alias=True, exclude_unset=True)
            writer.write(f"{text}\n".encode())
