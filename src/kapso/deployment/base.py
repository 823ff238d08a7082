"""This module defines what a deployment strategy is, and keeps the registry of strategies.

`Kapso` imports it, so it must stay cheap to import.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from kapso.runtime.registry import Registry

if TYPE_CHECKING:
    from kapso.config import DeploymentSettings
    from kapso.deployment.background import Background
    from kapso.runtime.sandbox import Shell


class DeployStrategy(StrEnum):
    """The built-in targets. `AUTO` picks one on this machine that costs nothing."""

    AUTO = "auto"
    LOCAL = "local"
    DOCKER = "docker"
    MODAL = "modal"
    BENTOML = "bentoml"
    LANGGRAPH = "langgraph"


@dataclass(frozen=True)
class DeployConfig:
    """What a strategy is constructed from. Each start gets a new one."""

    name: str
    """Unique to this start, and valid as the name of an image, a container or an app."""
    folder: Path
    """The project, as `--export` writes it. It is removed after the stop."""
    python: Path
    """An interpreter that has the packages which the solution needs."""
    env_vars: Mapping[str, str] = field(repr=False)
    settings: "DeploymentSettings"
    shell: "Shell" = field(repr=False)
    """Runs commands in `folder`, confined, with `env_vars`."""
    background: "Background" = field(repr=False)
    """Keeps commands running until the stop."""


class Deployment(Protocol):
    """A strategy: it runs a project on one kind of target. It is made from a `DeployConfig`.

    Its class may also have `requires(config)`, which raises `InputError` before any work is done,
    and `stays_here = True` if the project may link to large files instead of holding copies.
    """

    endpoint: str | None
    """The URL to POST inputs to, or None if there is none."""

    def start(self) -> None:
        """Start the solution, and return when it takes calls. Raises `KapsoError`."""
        ...

    def call(self, inputs: Any) -> dict[str, Any]:
        """Run the solution on JSON data, and return a `status` with an `output` or an `error`.

        Any thread may call this.
        """
        ...

    def is_healthy(self) -> bool:
        """Tell whether the solution takes calls."""
        ...

    def logs(self) -> str:
        """Return the end of what the solution has printed."""
        ...

    def stop(self) -> None:
        """Release what `start` set up. This is also called after a start that failed."""
        ...


DeploymentFactory: Registry[Deployment] = Registry(
    "deployment strategy",
    "kapso.deployments",
    {
        "local": "kapso.deployment.strategies.local:Local",
        "docker": "kapso.deployment.strategies.docker:Docker",
        "modal": "kapso.deployment.strategies.modal:Modal",
        "bentoml": "kapso.deployment.strategies.bentoml:BentoML",
        "langgraph": "kapso.deployment.strategies.langgraph:LangGraph",
    },
)
register_deployment = DeploymentFactory.register
