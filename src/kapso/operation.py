"""An operation is any long piece of work other than a campaign, such as research or a deploy."""

import os
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import AsyncExitStack, contextmanager, suppress
from pathlib import Path
from secrets import token_hex
from typing import TYPE_CHECKING, Any, TypeVar

from kapso.config import Config
from kapso.errors import KapsoError
from kapso.journal.status import Gauge
from kapso.models.usage import Usage
from kapso.runtime.blocking import run_blocking
from kapso.runtime.process import ProcessRunner
from kapso.status.console import Console
from kapso.status.reporter import StatusCallback, StatusReporter
from kapso.text import one_line

if TYPE_CHECKING:
    from kapso.agents.model_session import ModelSession

STATUS_FILES_KEPT = 100

T = TypeVar("T")


class Operation(StatusReporter):
    """What such work needs: a status reporter, a process runner and a way to open a model.

    It is also the `Meter` of its model calls. Run long computations in a thread, or else its status
    is not refreshed and it looks stalled.
    """

    def __init__(
        self,
        name: str,
        goal: str,
        config: Config,
        console: Console,
        on_status: StatusCallback | None,
    ) -> None:
        super().__init__(_new_status_file(name, config), console, on_status)
        self.config = config
        self.runner = ProcessRunner(config.limits, lazy=True)
        self.resources = AsyncExitStack()
        """Closed when the operation ends."""
        self.usage = Usage()
        self._name, self._goal = name, one_line(goal, 300)
        self._gauges: dict[str, Gauge] = {}

    def count(self, what: str, done: float, total: float | None = None) -> None:
        """Show a count of progress, such as pages embedded. Any thread may call this."""
        self._gauges = self._gauges | {what: Gauge(used=done, limit=total)}

    async def open_model(self, model: str | None, agent: str = "auto") -> "ModelSession | None":
        """Open `model`, or else one that is available, and report which. None if there is none."""
        from kapso.agents.model_session import open_model_session

        opening = open_model_session(agent, model, self.config, self.runner, self)
        if session := await self.resources.enter_async_context(opening):
            self.event(f"Model: {session.name}")
        return session

    def approve(self) -> None:
        """Allow every model call, since each operation bounds its own number of calls."""

    def record(self, usage: Usage) -> None:
        self.usage += usage
        self.count("model calls", self.usage.model_calls)
        self._gauges["dollars"] = Gauge(used=self.usage.cost_usd, limit=None)

    def waiting(self, reason: str) -> None:
        self.notice(reason)

    @contextmanager
    def resting(self, reason: str) -> Iterator[None]:
        self.notice(reason)
        yield

    def _status_fields(self) -> dict[str, Any]:
        return {"operation": self._name, "goal": self._goal, "budgets": self._gauges}


def operate(
    name: str,
    goal: str,
    config: Config,
    work: Callable[[Operation], Awaitable[T]],
    *,
    on_status: StatusCallback | None = None,
    quiet: bool = False,
) -> T:
    """Run `work` as the operation `name`, and return its result. The caller need not be async."""

    async def run() -> T:
        console = Console(quiet=quiet)
        operation = Operation(name, goal, config, console, on_status)
        with console.live():
            async with operation.reporting(), operation.runner, operation.resources:
                return await work(operation)

    try:
        return run_blocking(run())
    except OSError as error:
        raise KapsoError(f"{error}. Put that right, and run {name} again.") from error


def _new_status_file(name: str, config: Config) -> Path:
    """Return a new path in `status_dir`, and delete the oldest status files there."""
    folder = Path(os.path.expanduser(config.status_dir))
    with suppress(OSError):  # the work does not depend on being watched
        folder.mkdir(parents=True, exist_ok=True)
        for old in sorted(folder.glob("*-*-*-*.status.json"))[:-STATUS_FILES_KEPT]:
            old.unlink(missing_ok=True)
    return folder / f"{time.strftime('%Y%m%d-%H%M%S')}-{name}-{token_hex(3)}.status.json"
