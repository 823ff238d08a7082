"""The plan is all that the cluster is told about a campaign."""

import os
from dataclasses import dataclass, field
from pathlib import Path

from kapso.config import Config, load_config
from kapso.journal.launch import Launch, Origin
from kapso.workspace.environment import ExecutionEnvironment, private_folder

# Evaluations need none of these, and some can hold keys.
_STAYS_HERE = {"config", "mode", "agent_command", "context", "additional_context", "initial_repo"}
_SECTIONS = ("evaluation", "workspace", "sandbox", "limits", "ray")


@dataclass(frozen=True)
class Plan:
    """The settings that evaluations need. Its paths are those of the user's machine."""

    root: Path
    launch: Launch
    origin: Origin
    config: Config
    hidden: list[Path]
    variables: dict[str, str] = field(repr=False)

    @classmethod
    def of(cls, environment: ExecutionEnvironment) -> "Plan":
        """Copy the settings from the engine's environment, without those that can hold keys."""
        config, root = environment.config, environment.workspace.root
        sections = {name: getattr(config, name) for name in _SECTIONS}
        return cls(
            root=root,
            launch=Launch(**environment.launch.model_dump(exclude=_STAYS_HERE)),
            origin=environment.origin,
            config=load_config().model_copy(update=sections),
            hidden=[path.resolve() for path in environment.hidden],
            variables={
                name: os.environ[name] for name in config.sandbox.pass_env if name in os.environ
            },
        )

    def inputs(self) -> list[Path]:
        """Return all that evaluations read and git does not hold."""
        launch = self.launch
        private = filter(None, map(private_folder, (launch.eval_dir, launch.holdout_dir)))
        named = [*self.origin.links.values(), launch.holdout_dir, *private]
        if launch.eval_dir and (link := Path(launch.eval_dir, "private")).is_symlink():
            named.append(link)
        return list(dict.fromkeys(Path(path) for path in named if path))
