"""The DOCKER strategy builds the project's image, and runs it on this machine's engine."""

import json
import os
import shutil
from concurrent.futures import Future
from pathlib import Path
from urllib.parse import urlsplit

from kapso.config import Config
from kapso.deployment.base import DeployConfig
from kapso.deployment.serving.access import is_loopback
from kapso.deployment.strategies.http_strategy import HttpStrategy, bracketed
from kapso.errors import InputError
from kapso.runtime.process import Exit, ProcessRunner

_REMOVE = 'docker rm --force --volumes "$0"; docker rmi "$0"'
_ENGINE = "docker context inspect --format '{{.Endpoints.docker.Host}}'"
_ANSWER_SECONDS = 30


class Docker(HttpStrategy):
    """Serves from a container. The container and its image are removed at the stop."""

    stays_here = False

    def __init__(self, config: DeployConfig) -> None:
        super().__init__(config)
        self._built = False

    @classmethod
    def requires(cls, config: Config) -> None:
        super().requires(config)
        if any(map(str.isspace, config.deployment.docker.base_image or "")):
            raise InputError(
                "deployment.docker.base_image must be an image's name, without spaces."
            )

    def launch(self) -> Future[Exit]:
        name = self.config.name
        if self._built:
            self._docker("rm", "--force", "--volumes", name).result()
        else:
            self._build()
        return self._docker(
            *("run", "--name", name, "--interactive", "--init", "--pull=never"),
            *("--cap-drop=ALL", "--security-opt=no-new-privileges", "--log-driver=none"),
            f"--publish={bracketed(self.host)}:{self.port}:8000",
            *(name, "--env-stdin", *(["--behind-loopback"] if is_loopback(self.host) else [])),
            # The engine would write variables given with --env into its own files.
            stdin=json.dumps(self.variables),
        )

    def _build(self) -> None:
        background, name = self.background, self.config.name
        if problem := background.submit(engine_problem(background.runner)).result():
            raise InputError(f"Cannot deploy to Docker: {problem}. Put that right, or use LOCAL.")
        background.runner.run_at_end(["/bin/sh", "-c", _REMOVE, name], os.environ)
        if self._docker("build", "--force-rm", "--tag", name, ".").result().status:
            raise background.failure(
                "The image did not build. Its base, deployment.docker.base_image, needs python3 "
                "and pip."
            )
        self._built = True

    def _docker(self, *arguments: str, stdin: str = "") -> Future[Exit]:
        return self.background.trusted(
            ["docker", *arguments], self.config.folder, os.environ, stdin
        )


async def engine_problem(runner: ProcessRunner) -> str | None:
    """Return why Docker cannot be used, or None if it can.

    An engine on another machine is never contacted.
    """

    async def ask(command: str) -> Exit:
        argv = ["/bin/sh", "-c", command]
        return await runner.run(argv, cwd=Path("/"), env=os.environ, seconds=_ANSWER_SECONDS)

    if not shutil.which("docker"):
        return "the docker program is not installed"
    engine = urlsplit((await ask(_ENGINE)).stdout.strip())
    if engine.scheme != "unix" and not is_loopback(engine.hostname or ""):
        return f"its engine is not on this machine but on {engine.hostname}"
    return "its engine does not answer" if (await ask("docker version")).status else None
