"""The MODAL strategy deploys the project to the user's Modal account, until the stop."""

import json
import os
import sys
from contextlib import suppress
from typing import Any

from kapso.config import Config
from kapso.deployment.background import LOG_LINES
from kapso.deployment.base import DeployConfig
from kapso.deployment.serving import json_codec
from kapso.errors import KapsoError
from kapso.runtime.extras import require


class Modal:
    """Serves from a Modal app, which it calls through the SDK."""

    endpoint = None
    """Only the SDK can call the app, with the account's token. A web endpoint would be public."""

    def __init__(self, config: DeployConfig) -> None:
        import modal

        self._config, self._background = config, config.background
        self._errors = (modal.exception.Error, OSError)
        environment = config.settings.modal.environment
        self._options = ["--env", environment] if environment else []
        self._function = modal.Function.from_name(
            config.name, "predict", environment_name=environment
        )
        self._deployed = False

    @classmethod
    def requires(cls, config: Config) -> None:
        """Raise `InputError` unless the Modal SDK is installed."""
        require("modal", "Deploying to Modal", "modal")

    def start(self) -> None:
        config, modal = self._config, [sys.executable, "-m", "modal"]
        stop = [*modal, "app", "stop", "--yes", *self._options, config.name]
        self._background.runner.run_at_end(stop, os.environ)
        deploy = [*modal, "deploy", "--name", config.name, *self._options, "modal_app.py"]
        env = {**os.environ, **config.env_vars}
        if self._background.trusted(deploy, config.folder, env).result().status:
            raise self._background.failure(
                "Modal did not deploy the app. If you are not signed in, run `modal setup`."
            )
        self._deployed = True
        if error := self._remote(only_load=True).get("error"):
            self._background.note(error)
            raise self._background.failure("The software did not start on Modal.")

    def call(self, inputs: Any) -> dict[str, Any]:
        return self._remote(inputs)

    def is_healthy(self) -> bool:
        """Ask Modal whether the app exists. Asking the solution would wake a billed container."""
        with suppress(*self._errors):
            self._function.get_current_stats()
            return True
        return False

    def logs(self) -> str:
        log = self._background.log()
        with suppress(*self._errors):
            entries = self._function.logs.tail(LOG_LINES) if self._deployed else ()
            log += "".join(entry.message for entry in entries)
        return log

    def stop(self) -> None:
        """Do nothing: the app is stopped when the background closes, which also covers a kill."""

    def _remote(self, *inputs: Any, **options: bool) -> dict[str, Any]:
        try:
            answer = self._function.remote(*inputs, **options)
        except self._errors as error:
            raise KapsoError(f"Modal did not answer: {error}") from None
        restored: dict[str, Any] = json.loads(
            json_codec.dumps(answer), object_hook=json_codec.restore
        )
        return restored
