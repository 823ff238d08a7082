"""This module divides a machine's GPUs among workers, and lets one evaluation use each share."""

import asyncio
import glob
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

VISIBLE = "CUDA_VISIBLE_DEVICES"


class Gpus:
    """The machine's GPUs, divided into equal shares for `workers`.

    With fewer workers than GPUs each has several, so code that spans GPUs still can. With more,
    workers take turns on a share.
    """

    def __init__(self, workers: int) -> None:
        devices = _devices()
        count = min(workers, len(devices))
        each = len(devices) // count if count else 0
        self._shares = [devices[at * each : (at + 1) * each] for at in range(count)]
        self._locks = [asyncio.Lock() for _ in self._shares]

    def environment(self, worker: int) -> dict[str, str]:
        """Return the variable that limits a command to `worker`'s share, if there are several."""
        shares = self._shares
        return {VISIBLE: ",".join(shares[worker % len(shares)])} if len(shares) > 1 else {}

    @asynccontextmanager
    async def lease(self, worker: int) -> AsyncIterator[dict[str, str]]:
        """Wait until `worker`'s share is free, hold it for the block, and yield its variables."""
        if not self._locks:
            yield {}
            return
        async with self._locks[worker % len(self._locks)]:
            yield self.environment(worker)


def _devices() -> list[str]:
    if (visible := os.environ.get(VISIBLE)) is not None:
        return [name for name in visible.replace(" ", "").split(",") if name not in ("", "-1")]
    if nvidia := glob.glob("/dev/nvidia[0-9]*"):
        return [str(index) for index in range(len(nvidia))]
    return ["0"] if os.path.exists("/dev/kfd") or os.path.exists("/dev/dxg") else []
