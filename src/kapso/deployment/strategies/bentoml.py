"""The BENTOML strategy runs the project's service under `bentoml serve`."""

from concurrent.futures import Future
from typing import Any

from kapso.config import Config
from kapso.deployment.strategies.http_strategy import HttpStrategy
from kapso.runtime.extras import require
from kapso.runtime.process import Exit


class BentoML(HttpStrategy):
    """Serves through BentoML, confined. The solution runs in a child process."""

    @classmethod
    def requires(cls, config: Config) -> None:
        require("bentoml", "Deploying to BentoML", "bentoml")
        super().requires(config)

    def launch(self) -> Future[Exit]:
        return self.serve_from_kapsos_python(
            "bentoml",
            *("-m", "bentoml", "serve", "service:Solution"),
            *("--host", self.host, "--port", str(self.port)),
            BENTOML_DO_NOT_TRACK="True",
            BENTOML_HOME=str(self.config.folder / ".bentoml"),
        )

    def request_body(self, inputs: Any) -> Any:
        return {"inputs": inputs}
