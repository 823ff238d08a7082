"""The Ray backend is the engine's side of a cluster.

Ray runs in a process of its own, the driver. In the engine it would write to the terminal, block
beyond cancelling, and end the whole process when it loses the cluster.
"""

import asyncio
import itertools
import os
import re
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

from kapso.errors import InputError, KapsoError
from kapso.runtime import extras
from kapso.scoring.backend import EvaluationBackend, redacted
from kapso.scoring.cluster.channel import CONNECT, NOTICE, Channel, RemoteOutcome
from kapso.scoring.cluster.plan import Plan
from kapso.scoring.request import EvaluationOutcome, EvaluationRequest
from kapso.workspace.artifacts import Artifacts
from kapso.workspace.environment import ExecutionEnvironment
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
    environment: ExecutionEnvironment, address: str, say: Callable[[str], None]
) -> AsyncIterator[EvaluationBackend]:
    """Connect to a cluster.

    Raises `InputError` if it is out of reach, or cannot run the campaign.
    """
    _refuse_what_cannot_work(environment, address)
    backend = RayBackend(environment, address, say)
    try:
        await backend.open()
        yield backend
    finally:
        await backend.close()


class RayBackend:
    """Starts the driver's process, and exchanges requests and outcomes with it."""

    def __init__(
        self, environment: ExecutionEnvironment, address: str, say: Callable[[str], None]
    ) -> None:
        self._environment, self._address, self._say = environment, address, say
        self._artifacts = Artifacts(environment.workspace.root)
        self._channel: Channel | None = None
        self._answers: dict[int, asyncio.Future[Any]] = {}
        self._numbers = itertools.count(CONNECT + 1)
        self._folder = environment.sandbox.runner.scratch_path()
        self._folder.mkdir()
        self._driver = asyncio.create_task(self._run_driver())

    async def open(self) -> None:
        """Wait until the driver has connected to the cluster."""
        join = (
            "This machine must be a node of the cluster: "
            f"ray start --address={self._address} --num-cpus=0"
        )
        try:
            async with asyncio.timeout(SECONDS_TO_CONNECT):
                await self._answer(CONNECT)
        except TimeoutError:
            raise InputError(f"Ray at {self._address} does not answer. {join}") from None
        except ConnectionError:
            raise InputError(f"Ray cannot connect to {self._address}. {join}") from None

    async def run(self, request: EvaluationRequest) -> EvaluationOutcome:
        number = next(self._numbers)
        self._send(number, request)
        try:
            result: RemoteOutcome = await self._answer(number)
        except asyncio.CancelledError:
            self._send(number, None)
            raise
        except ConnectionError:
            raise KapsoError(
                f"The connection to Ray at {self._address} is lost. "
                "When the cluster is back, go on with --resume."
            ) from None
        if request.keeps_artifacts and not result.outcome.failure:
            self._artifacts.keep(request.experiment.id, result.folder, result.files)
        remove_tree(result.folder)
        return redacted(result.outcome, self._environment)  # A node knows only some of the secrets.

    async def close(self) -> None:
        """End the driver, which clears the nodes. If it is killed, they clear themselves."""
        try:
            if self._channel:
                self._channel.close()
                connected = self._answers.get(CONNECT) is None
                await asyncio.wait([self._driver], timeout=SECONDS_TO_CLOSE if connected else 0)
        finally:
            self._driver.cancel()
            await asyncio.wait([self._driver])

    def _send(self, number: int, request: EvaluationRequest | None) -> None:
        if self._channel:
            self._channel.send(number, request)

    async def _answer(self, number: int) -> Any:
        answer = self._answers[number] = asyncio.get_running_loop().create_future()
        await asyncio.wait([answer, self._driver], return_when=asyncio.FIRST_COMPLETED)
        if not answer.done():
            self._driver.result()
            raise ConnectionError
        if isinstance(result := answer.result(), KapsoError):
            raise result
        return result

    async def _run_driver(self) -> None:
        socket = str(self._folder / "link")
        argv = [sys.executable, "-P", "-m", "kapso.scoring.cluster.driver", socket, self._address]
        server = await asyncio.start_unix_server(self._listen, socket)
        try:
            # Ray puts the working folder on its workers' import path.
            await self._environment.sandbox.runner.run(
                argv, cwd=Path("/"), env={**os.environ, **_RAY_SETTINGS}
            )
        finally:
            server.close()

    async def _listen(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        (self._folder / "link").unlink()  # No agent has started yet, and none can connect now.
        self._channel = channel = Channel(reader, writer)
        channel.send(CONNECT, Plan.of(self._environment))
        async for number, message in channel:
            if number == NOTICE:
                self._say(message)
            else:
                self._answers.pop(number).set_result(message)


def _refuse_what_cannot_work(environment: ExecutionEnvironment, address: str) -> None:
    extras.require("ray", "--ray", "ray")
    if not re.fullmatch(r"auto|([\w.-]+|\[[\da-fA-F:]+\]):\d{1,5}", address):
        raise InputError(
            f"--ray {address} is not the address of a head node. Give HOST:PORT, as `ray start "
            "--head` printed it, or `auto`."
        )
    if environment.launch.iteration_evaluator:
        raise InputError(
            "iteration_evaluator is a function of this process, so it cannot run on Ray. "
            "Use an evaluator script, or drop --ray."
        )
