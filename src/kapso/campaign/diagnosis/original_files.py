"""`OriginalFiles` finds the user's files that a run by hand would have, and a worktree lacks."""

import errno
import os
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import islice
from pathlib import Path, PurePosixPath

from kapso.campaign.context import CampaignContext
from kapso.runtime.policy import Policy
from kapso.scoring.tracing import Trace
from kapso.workspace.environment import local_repository
from kapso.workspace.layout import DATA_DIR, EVALUATION_DIR, STATE_DIR
from kapso.workspace.patterns import KEY_FILES, SECRETS

MAX_LINKS = 2000
"""Each link costs a rule of the sandbox."""

_NEVER_NEEDED = (".git", "__pycache__", STATE_DIR)


class OriginalFiles:
    """Compares the user's repository, and the folders around it, with a worktree of `commit`.

    A place is a path relative to the worktree. Nothing here writes to the user's files.
    """

    def __init__(self, context: CampaignContext, commit: str) -> None:
        source = local_repository(context.launch)
        self.repository = source.resolve() if source else None
        self._eval_dir = (
            Path(context.launch.eval_dir).resolve() if context.launch.eval_dir else None
        )
        self._present = {*context.workspace.files(commit), *context.origin.links}
        self._folders = {str(up) for path in self._present for up in PurePosixPath(path).parents}
        self._present |= {DATA_DIR, *([EVALUATION_DIR] if self._eval_dir else [])}
        self.closed = Policy(os.environ, context.environment.hidden).hide

    def is_present(self, place: str) -> bool:
        """Say whether a worktree has a file, a link or a folder at `place`."""
        return place == "." or place in self._present or place in self._folders

    def left_out(self, written: Sequence[str] = ()) -> dict[str, Path]:
        """Return the repository's outermost paths that the launch left out, by their place.

        Secrets are not among them. They are to become read-only links, so none covers a place in
        `written`.
        """
        # In a home folder, what git ignores is not the project's.
        if self.repository is None or Path.home().resolve().is_relative_to(self.repository):
            return {}
        above = {str(folder) for place in written for folder in PurePosixPath(place).parents}
        found = self._left_out_in(self.repository, "", self._folders | above, {*written})
        return dict(islice(found, MAX_LINKS))

    @cached_property
    def secrets(self) -> list[Path]:
        """The secrets and git histories inside the folders that were left out."""
        found = []
        for top in self.left_out().values():
            for parent, folders, files in os.walk(top) if not top.is_symlink() else ():
                closed = {name for name in folders if name == ".git" or is_secret(f"{name}/")}
                folders[:] = set(folders) - closed
                found += [Path(parent, name) for name in (*closed, *filter(is_secret, files))]
        return [path for path in found if not path.is_symlink()]

    def sought_nearby(self, traces: Sequence[Trace]) -> dict[str, Path]:
        """Return what a run missed above its worktree and would find above the original."""
        found: dict[str, Path] = {}
        for trace in traces:
            for access in trace.accesses:
                if access.error == errno.ENOENT and access.path.startswith("/"):
                    found |= self._nearby(trace, access.path)
        return found

    def _nearby(self, trace: Trace, path: str) -> dict[str, Path]:
        for copy, real in (("", self.repository), (EVALUATION_DIR, self._eval_dir)):
            parts = Path(os.path.relpath(path, Path(trace.worktree, copy))).parts
            if real is None or not 0 < (up := parts.count("..")) < min(len(parts), len(real.parts)):
                continue
            place = os.path.normpath(Path(copy, *parts[: up + 1]))
            top = real.parents[up - 1] / parts[up]
            is_free = not self.is_present(place)
            is_elsewhere = os.path.normpath(Path(trace.worktree, place)) != str(top)
            if is_free and is_elsewhere and os.path.exists(top.joinpath(*parts[up + 1 :])):
                return {place: top}
        return {}

    def _left_out_in(
        self, folder: Path, prefix: str, entered: set[str], written: set[str]
    ) -> Iterator[tuple[str, Path]]:
        """Yield the left-out paths in `folder`, and in those folders below that are `entered`."""
        for path in sorted(folder.iterdir()) if os.access(folder, os.R_OK | os.X_OK) else ():
            place, is_folder = prefix + path.name, os.path.isdir(path)
            if place in self._present or path.name in _NEVER_NEEDED or path in self.closed:
                continue
            if is_secret(place + "/" * is_folder) or os.path.exists(path / STATE_DIR):
                continue
            if place in entered and is_folder and not path.is_symlink():
                yield from self._left_out_in(path, f"{place}/", entered, written)
            elif place not in entered and place not in written and os.path.exists(path):
                yield place, path


def is_secret(path: str) -> bool:
    """Say whether `path` is named like a file or a folder that holds secrets."""
    return SECRETS.match_file(path) or KEY_FILES.match_file(path)
