"""This module defines `Software`, which is what `Kapso.deploy` returns."""

import atexit
import os
import threading
from collections.abc import Callable, Iterable, Mapping
from secrets import token_hex
from typing import Any, Self

from kapso.deployment.background import Background
from kapso.deployment.base import DeployConfig, Deployment, DeploymentFactory
from kapso.deployment.file_transfer import FileTransfer
from kapso.deployment.project_spec import ProjectSpec
from kapso.deployment.serving import json_codec
from kapso.deployment.serving.engine import TOKEN_VARIABLE
from kapso.errors import InputError, KapsoError
from kapso.runtime.redaction import Redactor

_EARLIER_LOG_CHARACTERS = 2**20


class Software:
    """A deployed solution, which any thread may call.

    It runs until `stop`, or until the process that deployed it ends.
    """

    def __init__(self, project: ProjectSpec, strategy: str, reason: str) -> None:
        self._project, self._strategy, self._reason = project, strategy, reason
        self._strategy_class = DeploymentFactory.lookup(strategy)
        self._redact = Redactor(os.environ, [*project.config.sandbox.pass_env, TOKEN_VARIABLE])
        self._redact.add(*project.env_vars.values())
        self._redact.add(*project.passwords, even_plain=True)
        self._state_lock = threading.RLock()
        self._background: Background | None = None
        self._running: Deployment | None = None
        self._earlier_log = ""
        self._owner_pid = os.getpid()

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def __repr__(self) -> str:
        state = self.get_endpoint() or ("running" if self._running else "stopped")
        return f"<Software {self._project.name} on {self._strategy}: {state}>"

    def run(self, inputs: Any) -> dict[str, Any]:
        """Call the solution, and return its answer.

        That is `{"status": "success", "output": ...}` or `{"status": "error", "error": ...}`. The
        files that `inputs` names are sent along, and the solution gets the paths of copies. What it
        writes to a path under a key such as `output_path` comes back.
        """
        if (running := self._running) is None:
            return json_codec.failure("The software is stopped. Call start() first.")
        transfer = FileTransfer()
        try:
            request = transfer.attach(inputs)
        except (OSError, TypeError, ValueError) as error:
            return json_codec.failure(f"The inputs cannot be sent: {error}.")
        try:
            answer = running.call(request)
        except (KapsoError, ValueError) as error:
            answer = json_codec.failure(str(error))
        try:
            transfer.save_outputs(answer.pop("files", {}))
        except (OSError, ValueError) as error:
            answer = json_codec.failure(f"The files that it wrote cannot be saved: {error}.")
        return json_codec.failure(self._redact(answer["error"])) if "error" in answer else answer

    def run_batch(self, inputs: Iterable[Any]) -> list[dict[str, Any]]:
        """Return one answer for each input, in order. A failure does not stop the rest."""
        if isinstance(inputs, str | Mapping) or hasattr(inputs, "columns"):
            raise InputError("run_batch takes a list of inputs. For a single one, call run.")
        return [self.run(each) for each in inputs]

    def start(self) -> None:
        """Start the software, unless it is running.

        If that fails, this raises `KapsoError` and leaves nothing behind.
        """
        with self._state_lock:
            if self._running:
                return
            self._background = background = Background(self._project.config.limits, self._redact)
            atexit.register(self.stop)
            deployment = None
            try:
                deployment = self._strategy_class(self._write_project(background))
                deployment.start()
                self._running = deployment
            except OSError as error:
                raise KapsoError(f"The software cannot start: {error}.") from None
            finally:
                if self._running is None:
                    self._clean_up(deployment)

    def stop(self) -> None:
        """End the software's processes and remove its files. A call in progress gets an error."""
        if os.getpid() != self._owner_pid:  # A fork that exits must not end its parent's.
            return
        if self._running is None and (starting := self._background):
            starting.close()  # This interrupts a start on another thread, which holds the lock.
        with self._state_lock:
            running, self._running = self._running, None
            self._clean_up(running)

    def is_healthy(self) -> bool:
        """Tell whether it takes calls. If the solution has crashed, start it again first."""
        return (running := self._running) is not None and running.is_healthy()

    def logs(self) -> str:
        """Return the end of what the solution has printed, with secrets masked."""
        running = self._running
        return self._earlier_log + (self._redact(running.logs()) if running else "")

    def follow_logs(self, listener: Callable[[str], None]) -> None:
        """Call `listener` with each new line of the log, on another thread, until the stop."""
        if background := self._background:
            background.listener = listener

    def get_endpoint(self) -> str | None:
        """Return the URL to POST inputs to. None if it is stopped, or is not served over HTTP."""
        return running.endpoint if (running := self._running) else None

    def get_deployment_info(self) -> dict[str, Any]:
        """Return the strategy and why it was chosen, the endpoint, the entry point and more."""
        project = self._project
        return {
            "name": project.name,
            "strategy": self._strategy,
            "reason": self._reason,
            "running": self._running is not None,
            "endpoint": self.get_endpoint(),
            "code_path": str(project.solution.root),
            "entry_point": f"{project.entry.file}:{project.entry.function}",
            "python": str(project.python),
            "env_vars": sorted(project.env_vars),
        }

    def _write_project(self, background: Background) -> DeployConfig:
        project, folder = self._project, background.runner.scratch_path()
        linked = project.write(
            folder, link_large=getattr(self._strategy_class, "stays_here", False)
        )
        return DeployConfig(
            name=f"{project.name}-{token_hex(4)}",
            folder=folder,
            python=project.python,
            env_vars=project.env_vars,
            settings=project.config.deployment,
            shell=project.shell(background.runner, folder, linked),
            background=background,
        )

    def _clean_up(self, deployment: Deployment | None) -> None:
        background, self._background = self._background, None
        atexit.unregister(self.stop)
        try:
            if deployment:
                log = self._earlier_log + self._redact(deployment.logs())
                self._earlier_log = log[-_EARLIER_LOG_CHARACTERS:]
                deployment.stop()
        finally:
            if background:
                background.close()
