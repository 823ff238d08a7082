"""The LANGGRAPH strategy runs the project's graph on the server of `langgraph dev`."""

from concurrent.futures import Future

from kapso.config import Config
from kapso.deployment.strategies.http_strategy import HttpStrategy
from kapso.runtime.extras import require
from kapso.runtime.process import Exit

# `langgraph dev` cannot be kept from writing every request and error to disk. Its server can.
# It starts queued runs only twice a second, so it is given many at once.
_SERVE = """
import json, sys
from langgraph_api.cli import run_server
it = json.load(open("langgraph.json"))
run_server(
    sys.argv[1], int(sys.argv[2]), graphs=it["graphs"], http=it["http"],
    n_jobs_per_worker=32, disable_persistence=True,
)
"""


class LangGraph(HttpStrategy):
    """Serves through LangGraph, confined. The solution runs in a child process."""

    @classmethod
    def requires(cls, config: Config) -> None:
        require("langgraph", "Deploying to LangGraph", "langgraph_api")
        super().requires(config)

    def launch(self) -> Future[Exit]:
        return self.serve_from_kapsos_python(
            "langgraph_api",
            *("-c", _SERVE, self.host, str(self.port)),
            LANGGRAPH_NO_VERSION_CHECK="true",
            LANGSMITH_TRACING="false",
            LOG_LEVEL="WARNING",
            LOG_COLOR="false",
        )
