"""A replica is a copy of the campaign's environment, with more of the user's files in sight."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from kapso.campaign.context import CampaignContext
from kapso.workspace.environment import ExecutionEnvironment, local_repository
from kapso.workspace.repository import Changes
from kapso.workspace.session import ExperimentSession, remove_tree


class Replica(ExecutionEnvironment):
    """An environment with further links, for finding out which of them a baseline needs.

    `links` maps places, which are relative to the worktree and may lie above it, to real paths.
    Those in the repository become readable, as with `--link`, except for `secrets`. For any other,
    the sandbox decides as it always does.
    """

    def __init__(
        self, context: CampaignContext, links: Mapping[str, Path], secrets: Sequence[Path]
    ) -> None:
        source = local_repository(context.launch)
        # Through a link, --allow-write would let the rerun change the user's own files.
        writable = [
            Path(path).expanduser().resolve() for path in context.config.sandbox.allow_write
        ]
        links = {
            place: real
            for place, real in links.items()
            if not any(
                real.resolve().is_relative_to(at) or at.is_relative_to(real.resolve())
                for at in writable
            )
        }
        opened = {
            place: str(real)
            for place, real in links.items()
            if source and real.resolve() == source.resolve() / place
        }
        origin = context.origin.model_copy(update={"links": context.origin.links | opened})
        self._others = {place: real for place, real in links.items() if place not in opened}
        self._stage = context.workspace.state / "worktrees" / "replica"
        runner, say = context.sandbox.runner, context.progress.say
        super().__init__(
            context.launch,
            origin,
            context.config,
            context.workspace,
            runner,
            context.environment.python,
            say,
            secrets,
        )

    def clear_worktrees(self) -> None:
        remove_tree(self._stage)

    @contextmanager
    def worktree(
        self,
        use: str,
        commit: str,
        baseline: str,
        extras: Changes | None = None,
        *,
        built: bool = False,
    ) -> Iterator[ExperimentSession]:
        """Lend a new worktree, deep enough that the places above it are still the campaign's."""
        depth = max((place.split("/").count("..") for place in self._others), default=0)
        session = ExperimentSession(self.workspace, self._stage.joinpath(*[".up"] * depth, use))
        try:
            session.reset(commit, {**self.links, **(extras or {})}, baseline)
            for place, real in self._others.items():
                if not os.path.lexists(link := os.path.normpath(session.path / place)):
                    os.symlink(real, link)
            yield session
        finally:
            self.clear_worktrees()
