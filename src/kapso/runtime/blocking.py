"""This module runs the asynchronous engine for a synchronous caller."""

import asyncio
import threading
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any, TypeVar

T = TypeVar("T")


def run_blocking(coroutine: Coroutine[Any, Any, T]) -> T:
    """Run `coroutine` and return its result.

    Each Ctrl-C cancels the coroutine, which may clean up and still return a result. It runs in a
    thread of its own, so that this also works where a loop is running, as in a notebook, and so
    that an interrupt never lands in the middle of a write.
    """
    runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)
    loop = runner.get_loop()
    task = loop.create_task(coroutine)
    ended = threading.Event()

    def serve() -> None:
        try:
            with runner:
                runner.run(asyncio.wait([task]))
        finally:
            ended.set()

    threading.Thread(target=serve, name="kapso").start()
    while not ended.is_set():
        try:
            # Another thread may receive the signal, which this one notices only when it wakes.
            ended.wait(0.2)
        except KeyboardInterrupt:
            with suppress(RuntimeError):  # the loop has just closed
                loop.call_soon_threadsafe(task.cancel)
    if task.cancelled():
        raise KeyboardInterrupt
    return task.result()
