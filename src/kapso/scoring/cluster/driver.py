"""Ray's driver is a process of its own, which runs the engine's requests until its channel ends."""

import asyncio
import itertools
import socket
import sys
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

import ray
from ray.exceptions import AuthenticationError

from kapso.errors import InputError, KapsoError
from kapso.scoring.cluster.channel import CONNECT, NOTICE, Channel, RemoteOutcome
from kapso.scoring.cluster.plan import Plan
from kapso.scoring.cluster.remote import NodeLost, RemoteNode
from kapso.scoring.cluster.scheduler import Reservation, Scheduler
from kapso.scoring.request import EvaluationOutcome, EvaluationRequest
from kapso.workspace.inputs import DataChanged
from kapso.workspace.layout import STATE_DIR
from kapso.workspace.session import remove_tree

MAX_LOSSES = 5
"""Code that brings down this many nodes in a row is taken to be the cause."""
SECONDS_TO_REACH = 5


class Driver:
    """Sends each request to a node, and again to another if that node is lost."""

    def __init__(self, plan: Plan, say: Callable[[str], None]) -> None:
        self._plan, self._say = plan, say
        self._scheduler = Scheduler(plan.config.ray, say)
        self._nodes: dict[str, RemoteNode] = {}
        self._numbers = itertools.count(1)
        self._incoming = plan.root / STATE_DIR / "incoming"

    async def open(self, address: str) -> None:
        """Connect to the cluster, and check that its nodes can evaluate."""
        remove_tree(self._incoming)
        _connect(address)
        self._scheduler.check()
        await asyncio.gather(*map(self._check, self._scheduler.fitting()))

    async def run(self, request: EvaluationRequest) -> RemoteOutcome:
        """Evaluate on the first node that is free."""
        losses = 0
        while losses < MAX_LOSSES:
            async with self._scheduler.take(request) as reservation:
                node = self._node(reservation.node)
                try:
                    if await self._is_fit(reservation.node, request):
                        return await self._run_on(node, reservation, request)
                except NodeLost:
                    losses += 1
                    await self._forget(reservation.node, node)
        failure = f"Ray lost the evaluation {MAX_LOSSES} times in a row, perhaps for lack of memory"
        if request.cold:  # This code has run before, or is the user's.
            raise KapsoError(f"{failure}. Check the nodes, and go on with --resume.")
        outcome = EvaluationOutcome(failure=failure)
        return RemoteOutcome(outcome, self._incoming / "nothing", [])

    async def close(self) -> None:
        """End Kapso's processes on all nodes, and delete the files there."""
        await asyncio.gather(*(node.close() for node in self._nodes.values()))
        remove_tree(self._incoming)

    def _node(self, id_: str) -> RemoteNode:
        if id_ not in self._nodes:
            self._nodes[id_] = RemoteNode(id_, self._scheduler.names[id_], self._plan, self._say)
        return self._nodes[id_]

    async def _check(self, id_: str) -> None:
        with suppress(NodeLost):
            await self._node(id_).check_version()

    async def _is_fit(self, id_: str, request: EvaluationRequest) -> bool:
        """Prepare the node. If that fails and there are others, bar it and return False."""
        try:
            await self._nodes[id_].open()
        except KapsoError as error:
            if (
                isinstance(error, DataChanged)
                or request.calibration
                or not self._scheduler.fitting() - {id_}
            ):
                raise
            if id_ not in self._scheduler.barred:
                self._scheduler.barred.add(id_)
                self._say(f"{error}\nThe campaign goes on without that node.")
            return False
        return True

    async def _run_on(
        self, node: RemoteNode, reservation: Reservation, request: EvaluationRequest
    ) -> RemoteOutcome:
        number = next(self._numbers)
        folder = self._incoming / str(number)
        try:
            return await node.run(number, request, reservation.gpus, folder)
        except BaseException:
            remove_tree(folder)
            raise

    async def _forget(self, id_: str, node: RemoteNode) -> None:
        if self._nodes.get(id_) is node:
            del self._nodes[id_]
            self._say(f"Lost Ray node {node.name}. Its evaluations run again.")
            await node.close()


async def serve(path: str, address: str) -> None:
    """Answer the engine at the socket `path`, from the cluster at `address`."""
    channel = Channel(*await asyncio.open_unix_connection(path))
    _, plan = await anext(channel)
    driver = Driver(plan, partial(channel.send, NOTICE))
    await _answer(channel, CONNECT, driver.open(address))
    runs: dict[int, asyncio.Task[None]] = {}
    async for number, request in channel:
        if request:
            runs[number] = asyncio.create_task(_answer(channel, number, driver.run(request)))
        elif number in runs:
            runs[number].cancel()
        runs = {number: run for number, run in runs.items() if not run.done()}
    for run in runs.values():
        run.cancel()
    await asyncio.gather(*runs.values(), return_exceptions=True)
    await driver.close()


async def _answer(channel: Channel, number: int, work: Awaitable[object]) -> None:
    try:
        channel.send(number, await work)
    except KapsoError as error:
        channel.send(number, error)
    except asyncio.CancelledError:
        channel.send(number, None)
        raise
    except Exception as error:  # noqa: BLE001 - The engine raises it, and else would wait for ever.
        channel.send(number, KapsoError(f"Evaluating on Ray failed: {error!r}"))


def _connect(address: str) -> None:
    try:
        if address != "auto":  # Ray would go on trying for minutes.
            host, _, port = address.rpartition(":")
            socket.create_connection((host.strip("[]"), int(port)), SECONDS_TO_REACH).close()
        ray.init(address, log_to_driver=False)
    except AuthenticationError:
        raise InputError(
            f"Ray at {address} wants its token, and did not get the right one. Put the head node's "
            "in RAY_AUTH_TOKEN or in ~/.ray/auth_token."
        ) from None
    except (OSError, OverflowError, RuntimeError, ValueError) as error:
        raise InputError(
            f"Cannot connect to Ray at {address}: {str(error).rstrip('.')}. Check the address, and "
            "that this machine is a node of that cluster (`ray status`)."
        ) from None


if __name__ == "__main__":
    asyncio.run(serve(*sys.argv[1:]))
