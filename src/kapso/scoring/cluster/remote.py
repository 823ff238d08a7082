"""The driver uses a `RemoteNode` to send one node its inputs and to run evaluations there."""

import asyncio
import math
from collections.abc import Awaitable, Callable, Iterator
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any, TypeVar

import pygit2
import ray
from ray.exceptions import RayError, RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from kapso.errors import InputError, KapsoError
from kapso.scoring.cluster import transfer
from kapso.scoring.cluster.channel import RemoteOutcome
from kapso.scoring.cluster.node import Node
from kapso.scoring.cluster.plan import Plan
from kapso.scoring.request import EvaluationOutcome, EvaluationRequest
from kapso.workspace.environment import INPUTS_FILE, input_roots
from kapso.workspace.inputs import DataChanged, InputWatcher

DISTRIBUTION = "kapso-engine"
SECONDS_FOR_A_NODE_TO_DIE = 2
SECONDS_TO_CLEAR = 15

T = TypeVar("T")


class NodeLost(Exception):
    """The node, or Kapso's process on it, is gone. That says nothing about the code."""


class RemoteNode:
    """The driver's side of one node. A call raises `NodeLost` if the node dies meanwhile."""

    def __init__(self, id_: str, name: str, plan: Plan, say: Callable[[str], None]) -> None:
        self.name, self._plan, self._say = name, plan, say
        self._here = NodeAffinitySchedulingStrategy(id_, soft=False)
        self._actor: Any = None
        self._opening: asyncio.Task[None] | None = None
        self._held: set[str] = set()
        self._sending = asyncio.Lock()

    async def check_version(self) -> None:
        """Raise `InputError` unless the node has this release of Kapso."""
        task = _version_task().options(num_cpus=0, scheduling_strategy=self._here)
        theirs, ours = await self._answer(task.remote(DISTRIBUTION)), version(DISTRIBUTION)
        if theirs != ours:
            has = f"has Kapso {theirs}" if theirs else "lacks Kapso"
            raise InputError(
                f"Ray node {self.name} {has}. Install Kapso {ours} where it has Ray installed."
            )

    async def open(self) -> None:
        """Send the inputs, once, however many evaluations wait for them or give up."""
        self._opening = self._opening or asyncio.create_task(self._open())
        await asyncio.shield(self._opening)

    async def run(
        self, number: int, request: EvaluationRequest, gpus: list[str], folder: Path
    ) -> RemoteOutcome:
        """Run the request on the node, and fetch what it wrote into `folder`."""
        await self._send_commits(self._plan.origin.commit, request.baseline, request.commit)
        try:
            outcome: EvaluationOutcome = await self._answer(
                self._actor.run.remote(number, request, gpus)
            )
            if "killed" in (outcome.failure or ""):
                # A machine that is going down may end the code before it ends Ray.
                await asyncio.sleep(SECONDS_FOR_A_NODE_TO_DIE)
                await self._answer(self._actor.ping.remote())
            return RemoteOutcome(outcome, folder, await self._fetch(number, folder))
        finally:
            await _tried(self._actor.drop.remote(number))

    async def close(self) -> None:
        """End Kapso's process on the node, and delete the files there."""
        if self._opening:
            self._opening.cancel()
        if self._actor:
            await _tried(self._actor.close.remote())
            ray.kill(self._actor)

    async def _open(self) -> None:
        plan = self._plan
        await self.check_version()
        variables = {
            "OMP_NUM_THREADS": str(math.ceil(plan.config.ray.cpus)),
            # Ray would kill the supervisor, which is what cleans up after a kill.
            "RAY_kill_child_processes_on_worker_exit": "0",
        }
        options = {"scheduling_strategy": self._here, "runtime_env": {"env_vars": variables}}
        self._actor = ray.remote(Node).options(num_cpus=0, **options).remote()
        await self._answer(self._actor.begin.remote(plan))
        strays: dict[str, Path] = {}
        pieces = transfer.inputs(plan.inputs(), plan.hidden, lambda link: strays.update(last=link))
        recorded = InputWatcher(input_roots(plan.launch, plan.origin)).load(plan.root / INPUTS_FILE)
        before = await recorded.check()
        sent = await self._send(self._actor.take_inputs, transfer.batches(pieces))
        if await recorded.check() != before:
            self._say(
                f"The data was written to as it went to {self.name}, so that copy is dropped."
            )
            raise NodeLost
        await self._answer(self._actor.open.remote())
        self._say(f"Ray node {self.name} is ready, with {sent / 1e6:,.1f} MB of data.")
        if strays:
            self._say(f"{strays['last']} leads to what nodes are not sent. Name that with --link.")

    async def _send_commits(self, *commits: str) -> None:
        async with self._sending:
            git, found = pygit2.Repository(str(self._plan.root)), set[str]()
            objects = transfer.git_objects(git, commits, self._held, found)
            await self._send(self._actor.take_objects, transfer.batches(objects))
            self._held |= found

    async def _send(self, method: Any, stream: Iterator[list[transfer.Item]]) -> int:
        size = 0
        while batch := await asyncio.to_thread(next, stream, None):
            await self._answer(method.remote(batch))
            size += sum(len(item.data) for item in batch)
        return size

    async def _fetch(self, number: int, folder: Path) -> list[str]:
        files: set[str] = set()
        while batch := await self._answer(self._actor.next_output.remote(number)):
            files.update(transfer.unpack_outputs(folder, batch))
        return sorted(files)

    async def _answer(self, call: Awaitable[T]) -> T:
        try:
            return await call
        except RayTaskError as error:
            cause = error.cause
            if isinstance(cause, RayError):
                raise NodeLost from error
            kind = next((k for k in (InputError, DataChanged) if isinstance(cause, k)), KapsoError)
            text = str(cause) if isinstance(cause, KapsoError | OSError) else repr(cause)
            raise kind(f"On Ray node {self.name}: {text}") from None
        except RayError as error:
            raise NodeLost from error


async def _tried(call: Awaitable[object]) -> None:
    """Await a call that cleans up. A node that is gone has nothing left to clean."""
    with suppress(RayError, TimeoutError):
        await asyncio.wait_for(call, SECONDS_TO_CLEAR)


@cache
def _version_task() -> Any:
    def installed(distribution: str) -> str | None:
        # Nested, so that Ray sends it whole, and it also runs where Kapso is missing.
        from importlib import metadata

        try:
            return metadata.version(distribution)
        except metadata.PackageNotFoundError:
            return None

    return ray.remote(installed)
