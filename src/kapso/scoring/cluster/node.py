"""A node evaluates with the same environment, backend and sandbox as the user's machine."""

import asyncio
import os
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

import pygit2

from kapso.journal.launch import Launch, Origin
from kapso.runtime.gpus import VISIBLE, Gpus
from kapso.runtime.process import ProcessRunner
from kapso.scoring.backend import LocalBackend
from kapso.scoring.cluster import transfer
from kapso.scoring.cluster.plan import Plan
from kapso.scoring.cluster.transfer import GitObject, Piece
from kapso.scoring.request import EvaluationOutcome, EvaluationRequest
from kapso.workspace.environment import ExecutionEnvironment, input_roots
from kapso.workspace.inputs import DataChanged, InputWatcher
from kapso.workspace.python import Interpreter, active_python, install_library
from kapso.workspace.repository import ExperimentWorkspace
from kapso.workspace.session import remove_tree


class Node:
    """A Ray actor. Its folder is its runner's, which is private and goes even after a kill."""

    async def begin(self, plan: Plan) -> None:
        """Make an empty repository and folders. A failure in `__init__` would lose its message."""
        os.environ.update(plan.variables)  # This process serves one campaign.
        self._plan, self._runner = plan, ProcessRunner(plan.config.limits)
        self._folder = self._runner.scratch_path()
        self._folder.mkdir(mode=0o700)
        self._inputs = self._folder / "inputs"
        self._workspace, _ = ExperimentWorkspace.create(self._folder / "campaign", {})
        self._git = pygit2.Repository(str(self._workspace.root))
        pygit2.settings.enable_fsync_gitdir(False)  # The user's machine has the lasting copy.
        self._runs: dict[int, asyncio.Task[EvaluationOutcome]] = {}
        self._outputs: dict[int, Iterator[list[Piece]]] = {}
        self._dropped: set[int] = set()

    async def take_inputs(self, batch: list[Piece]) -> None:
        """Store a batch of the data and private files."""
        transfer.unpack_inputs(self._inputs, batch)

    async def take_objects(self, batch: list[GitObject]) -> None:
        """Store a batch of git objects."""
        for item in batch:
            self._git.odb.write(item.kind, item.data)

    async def open(self) -> None:
        """Get ready, once the inputs are here. Raises `InputError` if code cannot be confined."""
        install_library(sources := self._workspace.state / "lib")
        python = await Interpreter.inspect(self._runner, active_python(), sources, ())
        plan, self._gpus = self._plan, AssignedGpus()
        launch, origin = _mirrored(plan, self._inputs)
        # The originals are in sight if this node is the user's machine, or mounts its disk.
        others = filter(os.path.exists, [*plan.hidden, *_files_of_ray()])
        self._environment = ExecutionEnvironment(
            launch,
            origin,
            plan.config,
            self._workspace,
            self._runner,
            python,
            print,
            others,
            self._gpus,
        )
        await self._environment.sandbox.self_check()
        self._backend = LocalBackend(self._environment)
        # Only unconfined code can change the node's copy.
        self._copy = InputWatcher(
            {} if self._plan.config.sandbox.enabled else input_roots(launch, origin)
        )
        await self._copy.record(self._environment.unwatched())

    async def run(
        self, number: int, request: EvaluationRequest, gpus: list[str]
    ) -> EvaluationOutcome | None:
        """Evaluate on `gpus`. Return None if that run has been dropped already."""
        if number in self._dropped:  # Calls can overtake each other.
            return None
        self._gpus.devices[number] = gpus
        run = self._evaluate(number, replace(request, worker=number))
        self._runs[number] = asyncio.create_task(run)
        return await self._runs[number]

    async def next_output(self, number: int) -> list[Piece]:
        """Return the next batch of what a run wrote, or an empty one at the end."""
        return next(self._outputs[number], [])

    async def drop(self, number: int) -> None:
        """End the run with its whole process tree, and remove what it wrote."""
        if run := self._runs.pop(number, None):
            run.cancel()
            await asyncio.wait([run])
        else:
            self._dropped.add(number)
        self._gpus.devices.pop(number, None)
        self._outputs.pop(number, None)
        remove_tree(self._folder / f"output-{number}")

    async def ping(self) -> None:
        """Do nothing, to show that the node is alive."""

    async def close(self) -> None:
        """End all runs, and delete the node's folder."""
        await self._runner.__aexit__()

    async def _evaluate(self, number: int, request: EvaluationRequest) -> EvaluationOutcome:
        try:
            outcome = await self._copy.unchanged_during(partial(self._backend.run, request))
        except DataChanged:
            raise DataChanged(
                "Unconfined code has written to the node's copy of the data. Your own files are "
                "sent again when you go on."
            ) from None
        folder = self._folder / f"output-{number}"
        # Set aside at once, since another run of the same experiment would replace them.
        if (kept := self._workspace.state / "artifacts" / str(request.experiment.id)).exists():
            kept.rename(folder)
        self._outputs[number] = transfer.batches(transfer.outputs(folder))
        return outcome


class AssignedGpus(Gpus):
    """The GPUs that Ray has reserved, by the number of the run."""

    def __init__(self) -> None:
        self.devices: dict[int, list[str]] = {}

    def environment(self, worker: int) -> dict[str, str]:
        return {VISIBLE: ",".join(self.devices[worker])}

    @asynccontextmanager
    async def lease(self, worker: int) -> AsyncIterator[dict[str, str]]:
        yield self.environment(worker)


def _mirrored(plan: Plan, inputs: Path) -> tuple[Launch, Origin]:
    folders = plan.launch.model_dump(include={"eval_dir", "data_dir", "holdout_dir"})
    moved = {name: str(transfer.mirror(inputs, path)) for name, path in folders.items() if path}
    links = {name: str(transfer.mirror(inputs, path)) for name, path in plan.origin.links.items()}
    return plan.launch.model_copy(update=moved), plan.origin.model_copy(update={"links": links})


def _files_of_ray() -> list[Path]:
    """Return Ray's token file and session folder, which has sockets and spilled batches."""
    import ray

    node = ray._private.worker.global_worker.node
    session = node and node.get_session_dir_path()
    return [Path(path) for path in (session, os.environ.get("RAY_AUTH_TOKEN_PATH")) if path]
