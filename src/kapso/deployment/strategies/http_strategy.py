"""This module has the base class of the strategies that serve over HTTP on this machine."""

import http.client
import json
import os
import socket
import sys
import threading
import time
from abc import ABC, abstractmethod
from concurrent.futures import Future, wait
from contextlib import suppress
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from kapso.config import Config
from kapso.deployment.base import DeployConfig
from kapso.deployment.serving import json_codec
from kapso.deployment.serving.engine import ENV_VARIABLE, TOKEN_VARIABLE
from kapso.errors import InputError, KapsoError
from kapso.runtime.process import Exit

_HEALTH_SECONDS = 5
_IDLE_SECONDS = 2  # Servers hang up on idle connections, uvicorn after 5 s.
_UNREACHABLE = (OSError, http.client.HTTPException)
_PYTHON_PARTS = ("bin", "lib", "lib64", "pyvenv.cfg")
_ANY_ADDRESS = {"0.0.0.0": "127.0.0.1", "::": "::1"}


class HttpStrategy(ABC):
    """Starts a server's command, and sends it the calls. A subclass supplies `launch`.

    If the command has ended, as when it broke a limit, the next call starts it again.
    """

    stays_here = True

    def __init__(self, config: DeployConfig) -> None:
        self.config, self.background = config, config.background
        passed = (name for name in config.shell.sandbox.settings.pass_env if name in os.environ)
        self.variables = {**{name: os.environ[name] for name in passed}, **config.env_vars}
        self.token = self.variables.get(TOKEN_VARIABLE)
        self.family, self.host, self.port = self._address()
        self._starting = threading.Lock()
        self._command: Future[Exit] | None = None
        self._idle: list[tuple[int, float, http.client.HTTPConnection]] = []

    @classmethod
    def requires(cls, config: Config) -> None:
        """Raise `InputError` if this strategy cannot work with `config`."""
        if not config.sandbox.network:
            raise InputError(f"{cls.__name__} needs the network, which is off. Use LOCAL.")

    @abstractmethod
    def launch(self) -> Future[Exit]:
        """Start the server in the background, listening on `host` and `port`."""

    def request_body(self, inputs: Any) -> Any:
        """Return what the server expects to be posted for `inputs`."""
        return inputs

    @property
    def endpoint(self) -> str | None:
        host = bracketed(_ANY_ADDRESS.get(self.host, self.host))
        return None if self.family == socket.AF_UNIX else f"http://{host}:{self.port}/predict"

    def start(self) -> None:
        with self._starting:
            if self._command is None or self._command.done():
                self._close_idle_connections()
                self._command = self.launch()
                self._wait_until_ready(self._command)

    def call(self, inputs: Any) -> dict[str, Any]:
        request = json_codec.dumps(self.request_body(inputs))
        if len(request) > json_codec.MAX_BYTES:
            raise KapsoError(f"The inputs have over {json_codec.MAX_BYTES >> 20} MB. Send fewer.")
        self.start()
        try:
            status, body = self._request("POST", "/predict", request, None)
        except _UNREACHABLE as error:
            raise KapsoError(
                f"The server did not answer: {self._exit_reason() or error}."
            ) from None
        with suppress(ValueError, KeyError, TypeError):
            answer: dict[str, Any] = json.loads(body, object_hook=json_codec.restore)
            if answer["status"] in ("success", "error"):
                return answer
        raise KapsoError(f"The server answered {status}: {body[:1000].decode(errors='replace')}")

    def is_healthy(self) -> bool:
        try:
            self.start()
        except KapsoError:
            return False
        return self._health() == 200

    def logs(self) -> str:
        return self.background.log()

    def stop(self) -> None:
        """Close the connections. The command itself ends when the background closes."""
        self._close_idle_connections()

    def serve_from_kapsos_python(self, module: str, *arguments: str, **env: str) -> Future[Exit]:
        """Start a server that is installed with Kapso, as `module`, in the sandbox.

        The solution still runs in its own Python, as the server's child.
        """
        spec, shell = find_spec(module), self.config.shell
        assert spec and spec.origin  # noqa: PT018
        prefixes = [
            Path(at, part) for at in {sys.prefix, sys.base_prefix} for part in _PYTHON_PARTS
        ]
        read = [*shell.read, *prefixes, Path(spec.origin).parents[1]]
        own = {name: value for name, value in shell.env.items() if name not in self.variables}
        own |= {ENV_VARIABLE: json.dumps(self.variables), TOKEN_VARIABLE: self.token or ""}
        shell = replace(shell, read=read, env={**own, "PYTHONUNBUFFERED": "1", **env})
        return self.background.confined(shell, [sys.executable, *arguments])

    def _address(self) -> tuple[socket.AddressFamily, str, int]:
        """Return the address to listen on.

        It is bound once as a test, or another program's answers could pass for ours.
        """
        host, port = self.config.settings.host, self.config.settings.port
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            with socket.create_server((host, port), family=family) as trial:
                return family, trial.getsockname()[0], trial.getsockname()[1]
        except OSError as error:
            raise InputError(
                f"Cannot listen on {host}, port {port}: {error.strerror}. Choose another."
            ) from None

    def _wait_until_ready(self, command: Future[Exit]) -> None:
        began, seconds = time.monotonic(), self.config.settings.start_seconds
        while (status := self._health()) != 200:
            waited = time.monotonic() - began
            if status == 503 or wait([command], min(0.005 + waited / 50, 0.2)).done:
                raise self.background.failure(f"The software did not start{_cause(command)}.")
            if waited > seconds:
                raise self.background.failure(f"The software was not ready after {seconds:g} s.")

    def _health(self) -> int | None:
        """Return the HTTP status of /health, or None if the server does not answer."""
        with suppress(*_UNREACHABLE):
            return self._request("GET", "/health", None, _HEALTH_SECONDS)[0]
        return None

    def _exit_reason(self) -> str | None:
        """Return and log why the server's command has ended. None if it is still running."""
        if self._command is None or not wait([self._command], _HEALTH_SECONDS).done:
            return None
        ended = self._command.result()
        self.background.note(why := ended.overrun or f"it ended with status {ended.status}")
        return why

    def _request(
        self, method: str, route: str, body: bytes | None, seconds: float | None
    ) -> tuple[int, bytes]:
        headers = {"Content-Type": "application/json"}
        if self.token:
            headers["Authorization"] = f"Bearer {self.token}"
        connection = self._connection()
        try:
            connection.sock.settimeout(seconds)
            connection.request(method, route, body, headers)
            response = connection.getresponse()
            content = response.read()
        except BaseException:
            connection.close()
            raise
        if not response.will_close:
            self._idle.append((os.getpid(), time.monotonic(), connection))
        return response.status, content

    def _connection(self) -> http.client.HTTPConnection:
        """Return a recently used connection of this process, or else a new one."""
        with suppress(IndexError):
            while True:
                owner, since, connection = self._idle.pop()
                # Forks that shared a connection would read each other's answers.
                if owner == os.getpid() and time.monotonic() - since < _IDLE_SECONDS:
                    return connection
                connection.close()
        on_file = self.family == socket.AF_UNIX
        host = "localhost" if on_file else _ANY_ADDRESS.get(self.host, self.host)
        connection = http.client.HTTPConnection(host, self.port, timeout=_HEALTH_SECONDS)
        if on_file:
            connection.sock = socket.socket(socket.AF_UNIX)
        connection.sock.connect(self.host) if on_file else connection.connect()
        return connection

    def _close_idle_connections(self) -> None:
        idle, self._idle = self._idle, []
        for *_, connection in idle:
            connection.close()


def _cause(command: Future[Exit]) -> str:
    """Return why the command ended, if that is known, as the end of a sentence."""
    if not command.done():
        return ""
    if error := command.exception():
        return f": {error} Where code cannot be confined, pass --no-sandbox"
    return f": {overrun}" if (overrun := command.result().overrun) else ""


def bracketed(host: str) -> str:
    """Return `host` as it is written before a port: in brackets if it is an IPv6 address."""
    return f"[{host}]" if ":" in host else host
