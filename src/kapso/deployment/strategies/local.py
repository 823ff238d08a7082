"""The LOCAL strategy runs the project in a confined child process, in the solution's Python."""

import socket
from concurrent.futures import Future

from kapso.config import Config
from kapso.deployment.strategies.http_strategy import HttpStrategy
from kapso.runtime.process import Exit


class Local(HttpStrategy):
    """Serves on a port or, if the sandbox has no network, on a Unix socket."""

    @classmethod
    def requires(cls, config: Config) -> None:
        """Accept any config, since this works even without the network."""

    def launch(self) -> Future[Exit]:
        if self.family == socket.AF_UNIX:
            (self.config.folder / "socket").unlink(missing_ok=True)
        address = ["--host", self.host, "--port", str(self.port)]
        argv = [str(self.config.python), "-m", "kapso_serving", *address]
        return self.background.confined(self.config.shell, argv)

    def _address(self) -> tuple[socket.AddressFamily, str, int]:
        if self.config.shell.sandbox.settings.network:
            return super()._address()
        return socket.AF_UNIX, str(self.config.folder / "socket"), 80
