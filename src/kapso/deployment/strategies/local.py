"""LOCAL: a warm, confined child process, in the solution's own Python."""

import socket
from concurrent.futures import Future

from kapso.config import Config
from kapso.deployment.strategies.http_strategy import HttpStrategy
from kapso.runtime.process import Exit


class Local(HttpStrategy):
    @classmethod
    def requires(cls, config: Config) -> None:
        """Nothing, not even the network."""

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
