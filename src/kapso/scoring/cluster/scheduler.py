"""The scheduler chooses a node for each evaluation, and holds resources there while it runs."""

import asyncio
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from typing import Any

import ray
from ray.exceptions import RayError
from ray.util.placement_group import PlacementGroup, placement_group, remove_placement_group
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from kapso.config import RaySettings
from kapso.errors import InputError, KapsoError
from kapso.scoring.request import EvaluationRequest

MINUTES_TO_WAIT_FOR_A_NODE = 10
_SECONDS_BETWEEN_LOOKS = 1


@dataclass(frozen=True)
class Reservation:
    """The node, and the GPUs on it, that one evaluation may use."""

    node: str
    gpus: list[str]


class Scheduler:
    """Keeps repeats on one node, so that they compare, and gives a timed run a node to itself."""

    def __init__(self, settings: RaySettings, say: Callable[[str], None]) -> None:
        wanted = {**settings.resources, "CPU": settings.cpus, "GPU": settings.gpus}
        self._wanted = {name: amount for name, amount in wanted.items() if amount}
        self._say = say
        self.names: dict[str, str] = {}
        self.barred: set[str] = set()
        self._taken = Counter[str]()
        self._vacated = asyncio.Event()
        self._reference: str | None = None
        """The node of all the runs that are compared with each other."""
        self._alone_since: float | None = None
        self._locate: Any = ray.remote(max_calls=0)(_locator())

    def check(self) -> None:
        """Raise `InputError` unless some node has what one evaluation takes."""
        wanted = ", ".join(f"{amount:g} {name}" for name, amount in self._wanted.items())
        if any(amount > 1 and amount % 1 for amount in self._wanted.values()):
            raise InputError(f"Ray cannot reserve {wanted}. Use whole numbers above 1 under `ray`.")
        if not self.fitting():
            offers = [node["Resources"] for node in _living_nodes()]
            most = (
                f"{max(each.get(name, 0) for each in offers):g} {name}" for name in self._wanted
            )
            raise InputError(
                f"No Ray node has what one evaluation takes: {wanted}. The most on any node is "
                f"{', '.join(most)}. Ask for less in the config's `ray` section, or add a node."
            )

    def fitting(self) -> set[str]:
        """Return the living nodes that are large enough, and not barred."""
        found = set()
        for node in _living_nodes():
            id_, offer = node["NodeID"], node["Resources"]
            self.names[id_] = f"{node['NodeManagerAddress']} ({id_[:8]})"
            if all(offer.get(name, 0) >= amount for name, amount in self._wanted.items()):
                found.add(id_)
        return found - self.barred

    @asynccontextmanager
    async def take(self, request: EvaluationRequest) -> AsyncIterator[Reservation]:
        """Wait for a node that may run the request, and hold its resources."""
        while True:
            if not (allowed := self._allowed(request)):
                self._vacated.clear()
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._vacated.wait(), _SECONDS_BETWEEN_LOOKS)
                continue
            selector = {"ray.io/node-id": f"in({','.join(sorted(allowed))})"}
            group = placement_group([self._wanted], bundle_label_selector=[selector])
            try:
                reservation = await self._granted(group, request, allowed)
                # Another of ours may have been quicker.
                if reservation and reservation.node in self._allowed(request):
                    async with self._occupied(reservation, request):
                        yield reservation
                    return
            finally:
                remove_placement_group(group)

    @asynccontextmanager
    async def _occupied(
        self, reservation: Reservation, request: EvaluationRequest
    ) -> AsyncIterator[None]:
        if request.cold:
            self._reference = reservation.node
        self._taken[reservation.node] += 1
        try:
            yield
        finally:
            self._taken[reservation.node] -= 1
            self._vacated.set()

    def _allowed(self, request: EvaluationRequest) -> set[str]:
        nodes = self.fitting()
        self._note_absence(nodes)
        if request.cold and self._reference in nodes:
            nodes = {self._reference}
        return {node for node in nodes if not (request.timed and self._taken[node])}

    def _note_absence(self, nodes: set[str]) -> None:
        if nodes:
            self._alone_since = None
        elif self._alone_since is None:
            self._alone_since = time.monotonic()
            self._say("No Ray node can run an evaluation now. Waiting for one to join.")
        elif time.monotonic() - self._alone_since > MINUTES_TO_WAIT_FOR_A_NODE * 60:
            raise KapsoError(
                f"No Ray node has been able to evaluate for {MINUTES_TO_WAIT_FOR_A_NODE} minutes. "
                "Add one, and go on with --resume."
            )

    async def _granted(
        self, group: PlacementGroup, request: EvaluationRequest, allowed: set[str]
    ) -> Reservation | None:
        """Wait for the group. Return None if the choice of nodes changes, or its node dies."""
        task = self._locate.options(
            num_cpus=self._wanted["CPU"],
            num_gpus=self._wanted.get("GPU", 0),
            scheduling_strategy=PlacementGroupSchedulingStrategy(group),
            max_retries=0,
        )
        located = asyncio.ensure_future(task.remote())
        try:
            while not (await asyncio.wait([located], timeout=_SECONDS_BETWEEN_LOOKS))[0]:
                if self._allowed(request) != allowed:
                    return None
            return Reservation(*located.result())
        except RayError:
            return None
        finally:
            located.cancel()


def _living_nodes() -> list[dict[str, Any]]:
    return [node for node in ray.nodes() if node["Alive"]]  # type: ignore[no-untyped-call]


def _locator() -> Callable[[], tuple[str, list[str]]]:
    def locate() -> tuple[str, list[str]]:
        # Nested, so that a worker need not import Kapso to run it.
        return ray.get_runtime_context().get_node_id(), list(map(str, ray.get_gpu_ids()))

    return locate
