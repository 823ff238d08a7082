"""The process that is Ray's driver. It carries out the engine's orders until their link ends."""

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
from kapso.scoring.backend import EvaluationRequest, Finding
from kapso.scoring.cluster.channel import NOTICE, OPENING, Channel, Delivery
from kapso.scoring.cluster.plan import Plan
from kapso.scoring.cluster.remote import NodeLost, RemoteNode
from kapso.scoring.cluster.scheduler import Reservation, Scheduler
from kapso.scoring.request import EvaluationOutcome
from kapso.workspace.inputs import DataChanged
from kapso.workspace.layout import STATE_DIR
from kapso.workspace.session import remove_tree

MAX_LOSSES = 5
"""Code that brings down this many nodes in a row is taken to be the cause."""
SECONDS_TO_REACH = 5


class Driver:
    def __init__(self, plan: Plan, say: Callable[[str], None]) -> None:
        self._plan, self._say = plan, say
        self._seats = Scheduler(plan.config.ray, say)
        self._nodes: dict[str, RemoteNode] = {}
        self._numbers = itertools.count(1)
        self._incoming = plan.root / STATE_DIR / "incoming"

    async def open(self, address: str) -> None:
        remove_tree(self._incoming)
        _connect(address)
        self._seats.check()
        await asyncio.gather(*map(self._check, self._seats.fitting()))

    async def run(self, request: EvaluationRequest) -> Delivery:
        losses = 0
        while losses < MAX_LOSSES:
            async with self._seats.take(request) as seat:
                node = self._node(seat.node)
                try:
                    if await self._is_fit(seat.node, request):
                        return await self._run_on(node, seat, request)
                except NodeLost:
                    losses += 1
                    await self._forget(seat.node, node)
        failure = f"Ray lost the evaluation {MAX_LOSSES} times in a row, perhaps for lack of memory"
        if request.cold:  # This code has run before, or is the user's.
            raise KapsoError(f"{failure}. Check the nodes, and go on with --resume.")
        finding = Finding(EvaluationOutcome(failure=failure), request.spec)
        return Delivery(finding, self._incoming / "nothing", [])

    async def close(self) -> None:
        await asyncio.gather(*(node.close() for node in self._nodes.values()))
        remove_tree(self._incoming)

    def _node(self, id_: str) -> RemoteNode:
        if id_ not in self._nodes:
            self._nodes[id_] = RemoteNode(id_, self._seats.names[id_], self._plan, self._say)
        return self._nodes[id_]

    async def _check(self, id_: str) -> None:
        with suppress(NodeLost):
            await self._node(id_).check_version()

    async def _is_fit(self, id_: str, request: EvaluationRequest) -> bool:
        """One bad node does not end a campaign that has others."""
        try:
            await self._nodes[id_].open()
        except KapsoError as error:
            if (
                isinstance(error, DataChanged)
                or request.opening
                or not self._seats.fitting() - {id_}
            ):
                raise
            if id_ not in self._seats.barred:
                self._seats.barred.add(id_)
                self._say(f"{error}\nThe campaign goes on without that node.")
            return False
        return True

    async def _run_on(
        self, node: RemoteNode, seat: Reservation, request: EvaluationRequest
    ) -> Delivery:
        number = next(self._numbers)
        folder = self._incoming / str(number)
        try:
            return await node.run(number, request, seat.gpus, folder)
        except BaseException:
            remove_tree(folder)
            raise

    async def _forget(self, id_: str, node: RemoteNode) -> None:
        if self._nodes.get(id_) is node:
            del self._nodes[id_]
            self._say(f"Lost Ray node {node.name}. Its evaluations run again.")
            await node.close()


async def serve(path: str, address: str) -> None:
    link = Channel(*await asyncio.open_unix_connection(path))
    _, plan = await anext(link)
    relay = Driver(plan, partial(link.send, NOTICE))
    await _answer(link, OPENING, relay.open(address))
    runs: dict[int, asyncio.Task[None]] = {}
    async for number, request in link:
        if request:
            runs[number] = asyncio.create_task(_answer(link, number, relay.run(request)))
        elif number in runs:
            runs[number].cancel()
        runs = {number: run for number, run in runs.items() if not run.done()}
    for run in runs.values():
        run.cancel()
    await asyncio.gather(*runs.values(), return_exceptions=True)
    await relay.close()


async def _answer(link: Channel, number: int, work: Awaitable[object]) -> None:
    try:
        link.send(number, await work)
    except KapsoError as error:
        link.send(number, error)
    except asyncio.CancelledError:
        link.send(number, None)
        raise
    except Exception as error:  # noqa: BLE001 - The engine raises it, and else would wait for ever.
        link.send(number, KapsoError(f"Evaluating on Ray failed: {error!r}"))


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
