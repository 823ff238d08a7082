"""The engine's side of a cluster.

Ray runs in a process of its own, the relay. In the engine it would write to the terminal, block
beyond cancelling, and end the whole process when it loses the cluster.
"""

import asyncio
import itertools
import os
import re
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from kapso.campaign.context import CampaignContext
from kapso.errors import InputError, KapsoError
from kapso.runtime import extras
from kapso.scoring.backend import EvaluationBackend, EvaluationRequest, Finding
from kapso.scoring.cluster.channel import NOTICE, OPENING, Channel, Delivery
from kapso.scoring.cluster.plan import Plan
from kapso.workspace.artifacts import Artifacts
from kapso.workspace.session import remove_tree

SECONDS_TO_CONNECT = 90
SECONDS_TO_CLOSE = 20
_RAY_SETTINGS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_NUM_REDIS_GET_RETRIES": "2",
    # Under `uv run`, Ray would upload the working folder.
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
}


@asynccontextmanager
async def open_ray_backend(
    context: CampaignContext, address: str
) -> AsyncIterator[EvaluationBackend]:
    """Raises `InputError` if the cluster cannot be reached, or cannot run this campaign."""
    _refuse_what_cannot_work(context, address)
    bench = RayBackend(context, address)
    try:
        await bench.open()
        yield bench
    finally:
        await bench.close()


class RayBackend:
    def __init__(self, context: CampaignContext, address: str) -> None:
        self._context, self._address = context, address
        self._artifacts = Artifacts(context.workspace.root)
        self._link: Channel | None = None
        self._answers: dict[int, asyncio.Future[Any]] = {}
        self._numbers = itertools.count(OPENING + 1)
        self._folder = context.sandbox.runner.scratch_path()
        self._folder.mkdir()
        self._relay = asyncio.create_task(self._run_relay())

    async def open(self) -> None:
        join = (
            "This machine must be a node of the cluster: "
            f"ray start --address={self._address} --num-cpus=0"
        )
        try:
            async with asyncio.timeout(SECONDS_TO_CONNECT):
                await self._answer(OPENING)
        except TimeoutError:
            raise InputError(f"Ray at {self._address} does not answer. {join}") from None
        except ConnectionError:
            raise InputError(f"Ray cannot connect to {self._address}. {join}") from None

    async def run(self, request: EvaluationRequest) -> Finding:
        number = next(self._numbers)
        self._send(number, request)
        try:
            delivery: Delivery = await self._answer(number)
        except asyncio.CancelledError:
            self._send(number, None)
            raise
        except ConnectionError:
            raise KapsoError(
                f"The connection to Ray at {self._address} is lost. "
                "When the cluster is back, go on with --resume."
            ) from None
        output, redact = delivery.finding.output, self._context.sandbox.redact
        if request.keep and not output.failure:
            self._artifacts.keep(request.node.id, delivery.folder, delivery.files)
        remove_tree(delivery.folder)
        # A node knows only the secrets that it was given.
        failure = output.failure and redact(output.failure)
        output = replace(output, log=redact(output.log), failure=failure)
        return replace(delivery.finding, output=output)

    async def close(self) -> None:
        """The relay clears the nodes when its link ends. If it is killed, they clear themselves."""
        try:
            if self._link:
                self._link.close()
                connected = self._answers.get(OPENING) is None
                await asyncio.wait([self._relay], timeout=SECONDS_TO_CLOSE if connected else 0)
        finally:
            self._relay.cancel()
            await asyncio.wait([self._relay])

    def _send(self, number: int, request: EvaluationRequest | None) -> None:
        if self._link:
            self._link.send(number, request)

    async def _answer(self, number: int) -> Any:
        answer = self._answers[number] = asyncio.get_running_loop().create_future()
        await asyncio.wait([answer, self._relay], return_when=asyncio.FIRST_COMPLETED)
        if not answer.done():
            self._relay.result()
            raise ConnectionError
        if isinstance(result := answer.result(), KapsoError):
            raise result
        return result

    async def _run_relay(self) -> None:
        socket = str(self._folder / "link")
        argv = [sys.executable, "-P", "-m", "kapso.scoring.cluster.driver", socket, self._address]
        server = await asyncio.start_unix_server(self._listen, socket)
        try:
            # Ray puts the working folder on its workers' import path.
            await self._context.sandbox.runner.run(
                argv, cwd=Path("/"), env={**os.environ, **_RAY_SETTINGS}
            )
        finally:
            server.close()

    async def _listen(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        (self._folder / "link").unlink()  # No agent has started yet, and none can connect now.
        self._link = link = Channel(reader, writer)
        link.send(OPENING, Plan.of(self._context))
        async for number, message in link:
            if number == NOTICE:
                self._context.progress.say(message)
            else:
                self._answers.pop(number).set_result(message)


def _refuse_what_cannot_work(context: CampaignContext, address: str) -> None:
    extras.require("ray", "--ray", "ray")
    if not re.fullmatch(r"auto|([\w.-]+|\[[\da-fA-F:]+\]):\d{1,5}", address):
        raise InputError(
            f"--ray {address} is not the address of a head node. Give HOST:PORT, as `ray start "
            "--head` printed it, or `auto`."
        )
    if context.launch.iteration_evaluator:
        raise InputError(
            "iteration_evaluator is a function of this process, so it cannot run on Ray. "
            "Use an evaluator script, or drop --ray."
        )
