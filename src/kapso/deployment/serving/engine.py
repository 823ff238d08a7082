"""The engine keeps the solution loaded in a worker process, and sends it one call at a time.

It replaces a worker that crashes or hangs.
"""

from __future__ import annotations

import atexit
import functools
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from typing import Any

from .json_codec import dumps, failure

FORMAT_VERSION = 1
PYTHON_VARIABLE = "KAPSO_DEPLOY_PYTHON"
TOKEN_VARIABLE = "KAPSO_DEPLOY_TOKEN"
ENV_VARIABLE = "KAPSO_DEPLOY_ENV"
"""The solution's variables as JSON, so that the server neither obeys nor overwrites them."""

_WORKER = "import sys; sys.path.insert(0, sys.argv[1]); import kapso_serving.worker as w; w.main()"
_POLL_SECONDS = 0.1


class Broken(Exception):
    """The worker has crashed, has timed out or could not load the solution."""


class Engine:
    """Runs the solution of the exported or deployed `project`. Any thread may call it.

    The solution runs in `python`, with `env` laid over this process's environment.
    """

    def __init__(
        self,
        project: str | os.PathLike[str],
        python: str | os.PathLike[str] = sys.executable,
        env: Any = (),
    ) -> None:
        self._project, self._python = os.path.abspath(project), python
        with open(os.path.join(project, "deployment.json"), encoding="utf-8") as file:
            self._manifest = json.load(file)
        if self._manifest["version"] > FORMAT_VERSION:
            sys.exit("deployment.json is newer than this server. Export the project again.")
        self._env = {**os.environ, **dict(env)}
        self._env.update(json.loads(self._env.pop(ENV_VARIABLE, "{}")))
        self._env.pop(TOKEN_VARIABLE, None)
        self._call_lock = threading.Lock()
        self._worker: _Worker | None = None

    def call(self, inputs: Any) -> dict[str, Any]:
        """Run the solution on JSON data, and return a `status` with an `output` or an `error`."""
        answer: dict[str, Any] = json.loads(self.call_json(dumps(inputs)))
        return answer

    def call_json(self, line: bytes) -> bytes:
        """Do as `call` does, on JSON without a line break. Waiting for other calls is not timed."""
        with self._call_lock:
            try:
                return self._running_worker().exchange(
                    line + b"\n", self._manifest["timeout_seconds"]
                )
            except Broken as error:
                print(error, file=sys.stderr, flush=True)
                self.close()
                return dumps(failure(str(error)))

    def health(self) -> dict[str, Any]:
        """Load the solution if need be, and return a `status`. A busy worker is healthy."""
        worker = self._worker
        try:
            if not (worker and worker.is_alive()):
                with self._call_lock:
                    self._running_worker()
        except Broken as error:
            return failure(str(error))
        return {"status": "success"}

    def close(self) -> None:
        """End the worker. The next call starts a new one."""
        worker, self._worker = self._worker, None
        if worker:
            worker.end()

    def _running_worker(self) -> _Worker:
        if self._worker and self._worker.is_alive():
            return self._worker
        self.close()
        worker = _Worker(self._python, self._project, self._env)
        try:
            loaded = json.loads(worker.exchange(b"", self._manifest["start_seconds"]))
            if "error" in loaded:
                lacks = loaded["error"].startswith("ModuleNotFoundError")
                remedy = ". Name its package in requirements.txt." if lacks else ""
                raise Broken(f"The solution does not load: {loaded['error']}{remedy}")
            self._worker = worker
        finally:
            if self._worker is None:
                worker.end()
        return worker


@functools.lru_cache(maxsize=None)
def shared() -> Engine:
    """Return the one engine of the project that this package lies in."""
    project = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
    engine = Engine(project, os.environ.get(PYTHON_VARIABLE, sys.executable))
    atexit.register(engine.close)
    return engine


class _Worker:
    def __init__(self, python: str | os.PathLike[str], project: str, env: dict[str, str]) -> None:
        self._temporary = os.path.realpath(tempfile.mkdtemp(prefix="requests-"))
        self._socket, far = socket.socketpair()
        with far:
            self._process = subprocess.Popen(
                [python, "-u", "-c", _WORKER, project, self._temporary, str(far.fileno())],
                stdin=subprocess.DEVNULL,
                pass_fds=[far.fileno()],
                env=env,
                start_new_session=True,
            )

    def is_alive(self) -> bool:
        return self._process.poll() is None

    def exchange(self, request: bytes, seconds: float) -> bytes:
        """Send `request`, and return the line that answers it. Raises `Broken`."""
        deadline, answer = time.monotonic() + seconds, bytearray()
        with suppress(OSError):  # Reading finds out what became of it.
            self._socket.settimeout(seconds)
            self._socket.sendall(request)
        while not answer.endswith(b"\n"):
            if time.monotonic() > deadline:
                raise Broken(f"The solution timed out after {seconds:g} s, and was ended.")
            answer += self._receive()
        return bytes(answer[:-1])

    def end(self) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()
        self._socket.close()
        shutil.rmtree(self._temporary, ignore_errors=True)

    def _receive(self) -> bytes:
        """Return what arrives within a moment, and raise `Broken` if the worker has died.

        A child of a dead worker may hold the socket open, so the process is watched too.
        """
        with suppress(OSError):
            self._socket.settimeout(_POLL_SECONDS)
            if data := self._socket.recv(1 << 16):
                return data
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(_POLL_SECONDS)
        if (status := self._process.poll()) is None:
            return b""
        how = f"exit status {status}" if status >= 0 else signal.strsignal(-status)
        raise Broken(f"The solution crashed ({how}).")
