"""What runs on a node: the same machine, bench and sandbox as anywhere else."""

import asyncio
import os
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path

import pygit2

from kapso.journal.launch import Launch, Origin
from kapso.runtime.gpus import VISIBLE, Gpus
from kapso.runtime.process import ProcessRunner
from kapso.scoring.backend import EvaluationRequest, Finding, LocalBackend
from kapso.scoring.cluster import transfer
from kapso.scoring.cluster.plan import Plan
from kapso.scoring.cluster.transfer import GitObject, Piece
from kapso.workspace.environment import ExecutionEnvironment, input_roots
from kapso.workspace.inputs import DataChanged, InputWatcher
from kapso.workspace.python import Interpreter, active_python, install_library
from kapso.workspace.repository import ExperimentWorkspace
from kapso.workspace.session import remove_tree


class Node:
    """A Ray actor. Its folder is its runner's, which is private and goes even after a kill."""

    async def begin(self, plan: Plan) -> None:
        os.environ.update(plan.variables)  # This process serves one campaign.
        self._plan, self._runner = plan, ProcessRunner(plan.config.limits)
        self._folder = self._runner.scratch_path()
        self._folder.mkdir(mode=0o700)
        self._inputs = self._folder / "inputs"
        self._workspace, _ = ExperimentWorkspace.create(self._folder / "campaign", {})
        self._git = pygit2.Repository(str(self._workspace.root))
        pygit2.settings.enable_fsync_gitdir(False)  # The user's machine has the lasting copy.
        self._runs: dict[int, asyncio.Task[Finding]] = {}
        self._outputs: dict[int, Iterator[list[Piece]]] = {}
        self._dropped: set[int] = set()

    async def take_inputs(self, parcel: list[Piece]) -> None:
        transfer.unpack_inputs(self._inputs, parcel)

    async def take_objects(self, parcel: list[GitObject]) -> None:
        for item in parcel:
            self._git.odb.write(item.kind, item.data)

    async def open(self) -> None:
        """Once the inputs are here. Raises `InputError` if this node cannot confine code."""
        install_library(sources := self._workspace.state / "lib")
        python = await Interpreter.inspect(self._runner, active_python(), sources, ())
        self._environment = NodeMachine(
            self._plan, self._inputs, self._workspace, self._runner, python
        )
        await self._environment.sandbox.self_check()
        self._bench = LocalBackend(self._environment)
        # Only unconfined code can change the node's copy.
        self._copy = InputWatcher(
            {} if self._plan.config.sandbox.enabled else self._environment.roots
        )
        await self._copy.record(self._environment.unwatched())

    async def run(self, number: int, request: EvaluationRequest, gpus: list[str]) -> Finding | None:
        if number in self._dropped:  # Calls can overtake each other.
            return None
        self._environment.baseline_commit = request.baseline
        self._environment.assigned.devices[number] = gpus
        run = self._evaluate(number, request.model_copy(update={"worker": number}))
        self._runs[number] = asyncio.create_task(run)
        return await self._runs[number]

    async def next_output(self, number: int) -> list[Piece]:
        return next(self._outputs[number], [])

    async def drop(self, number: int) -> None:
        """Ends the run with its whole process tree, and removes what it wrote."""
        if run := self._runs.pop(number, None):
            run.cancel()
            await asyncio.wait([run])
        else:
            self._dropped.add(number)
        self._environment.assigned.devices.pop(number, None)
        self._outputs.pop(number, None)
        remove_tree(self._folder / f"output-{number}")

    async def ping(self) -> None:
        pass

    async def close(self) -> None:
        await self._runner.__aexit__()

    async def _evaluate(self, number: int, request: EvaluationRequest) -> Finding:
        try:
            finding = await self._copy.unchanged_during(partial(self._bench.run, request))
        except DataChanged:
            raise DataChanged(
                "Unconfined code has written to the node's copy of the data. Your own files are "
                "sent again when you go on."
            ) from None
        folder = self._folder / f"output-{number}"
        # Set aside at once, since another run of the same experiment would replace them.
        if (kept := self._workspace.state / "artifacts" / str(request.node.id)).exists():
            kept.rename(folder)
        self._outputs[number] = transfer.parcels(transfer.outputs(folder))
        return finding


class AssignedGpus(Gpus):
    """Ray has shared them out already."""

    def __init__(self) -> None:
        self.devices: dict[int, list[str]] = {}

    def environment(self, worker: int) -> dict[str, str]:
        return {VISIBLE: ",".join(self.devices[worker])}

    @asynccontextmanager
    async def lease(self, worker: int) -> AsyncIterator[dict[str, str]]:
        yield self.environment(worker)


class NodeMachine(ExecutionEnvironment):
    def __init__(
        self,
        plan: Plan,
        inputs: Path,
        workspace: ExperimentWorkspace,
        runner: ProcessRunner,
        python: Interpreter,
    ) -> None:
        launch, origin = _mirrored(plan, inputs)
        # The originals are in sight if this node is the user's machine, or mounts its disk.
        others = filter(os.path.exists, [*plan.hidden, *_files_of_ray()])
        super().__init__(launch, origin, plan.config, workspace, runner, python, print, others)
        self.roots = input_roots(launch, origin)
        self.baseline_commit = origin.commit
        self.gpus = self.assigned = AssignedGpus()

    @property
    def baseline(self) -> str:
        return self.baseline_commit


def _mirrored(plan: Plan, inputs: Path) -> tuple[Launch, Origin]:
    folders = plan.launch.model_dump(include={"eval_dir", "data_dir", "holdout_dir"})
    moved = {name: str(transfer.mirror(inputs, path)) for name, path in folders.items() if path}
    links = {name: str(transfer.mirror(inputs, path)) for name, path in plan.origin.links.items()}
    return plan.launch.model_copy(update=moved), plan.origin.model_copy(update={"links": links})


def _files_of_ray() -> list[Path]:
    """Its token, and its session's folder, with sockets and with parcels that it put on disk."""
    import ray

    node = ray._private.worker.global_worker.node
    session = node and node.get_session_dir_path()
    return [Path(path) for path in (session, os.environ.get("RAY_AUTH_TOKEN_PATH")) if path]
