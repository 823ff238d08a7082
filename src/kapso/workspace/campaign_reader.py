"""The campaign reader tells what changed between two experiments, without writing anything.

The report, the wiki and the lesson bank all take their patches from here, so they mask the same
secrets and withhold the same files.
"""

import os
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import pygit2
from pygit2.enums import RepositoryOpenFlag

from kapso.errors import InputError
from kapso.journal.history import History
from kapso.runtime.redaction import PublishingRedactor
from kapso.workspace.layout import DATA_DIR, EVALUATION_DIR, PRIVATE_DIR
from kapso.workspace.patterns import KEY_FILES, SECRETS


class MissingHistory(InputError):
    """The campaign's git repository lacks the code that was asked for."""


class FilePatch(NamedTuple):
    """The change to one file as a unified diff, with its secrets masked."""

    text: str
    """The hunks, without the header that names the file. Empty for a binary file."""
    added: int
    removed: int
    is_binary: bool
    is_cut: bool


class ChangedFile(NamedTuple):
    """A file's content before and after a change. An absent file is empty."""

    path: str
    old: bytes
    new: bytes

    @property
    def is_private(self) -> bool:
        """Whether the file holds keys or the evaluator's answers, and so is shown nowhere."""
        holds_secrets = SECRETS.match_file(self.path) or KEY_FILES.match_file(self.path)
        return holds_secrets or self.path.startswith(f"{PRIVATE_DIR}/")

    @property
    def is_shareable(self) -> bool:
        """Whether agents of other campaigns may see it. They see no evaluator and no data."""
        return not (self.is_private or self.path.startswith((f"{EVALUATION_DIR}/", f"{DATA_DIR}/")))

    def patch(
        self, redact: PublishingRedactor, *, context: int = 3, limit: int | None = None
    ) -> FilePatch:
        """Return the masked diff, with `context` lines around each change, in `limit` bytes."""
        patch = pygit2.Patch.create_from(self.old, self.new, context_lines=context)
        hunks = b"".join(patch.data.partition(b"\n@@")[1:])[1:]
        is_cut = limit is not None and len(hunks) > limit
        if is_cut:  # at a line's end, since half a secret would not be masked
            hunks = hunks[:limit].rpartition(b"\n")[0]
        lines = hunks.decode(errors="replace").replace("\r\n", "\n").split("\n")
        # The + and - in front would hide a key that spans lines, so they are put back afterwards.
        masked = redact("\n".join(line[1:] for line in lines), self.path).split("\n")
        text = "\n".join(line[:1] + code for line, code in zip(lines, masked, strict=True))
        _, added, removed = patch.line_stats
        return FilePatch(text, added, removed, bool(patch.delta.is_binary), is_cut)


class CampaignReader:
    """Reads the code of a campaign's experiments, also while the campaign runs."""

    def __init__(self, root: Path, history: History) -> None:
        self._root, self._history = root, history

    def changed_files(self, old: int, new: int) -> Iterator[ChangedFile]:
        """Yield the files that differ between two experiments. A folder's new files come last.

        Raises `MissingHistory` if the code of either is not in git, or not yet.
        """
        try:
            commits = (self._git[self._history.commit_of(id_)] for id_ in (old, new))
            before, after = (commit.peel(pygit2.Tree) for commit in commits)
            yield from _changed_files(before, after, "")
        except (pygit2.GitError, KeyError, ValueError) as error:
            raise MissingHistory(
                f"The campaign in {self._root} lacks a part of its history ({error}). "
                "Restore its .git."
            ) from None

    @cached_property
    def _git(self) -> pygit2.Repository:
        """Opened on first use, since a campaign that has just started has no repository."""
        return pygit2.Repository(str(self._root), RepositoryOpenFlag.NO_SEARCH)


def _changed_files(
    old: pygit2.Object | None, new: pygit2.Object | None, path: str
) -> Iterator[ChangedFile]:
    """Compare two files or folders. Unlike libgit2's diff, this skips an unchanged folder."""
    if isinstance(old, pygit2.Blob) or isinstance(new, pygit2.Blob):
        contents = (each.data if isinstance(each, pygit2.Blob) else b"" for each in (old, new))
        yield ChangedFile(path, *contents)
    before, after = (
        {os.fsdecode(item.raw_name or b""): item for item in each}
        if isinstance(each, pygit2.Tree)
        else {}
        for each in (old, new)
    )
    for name in before | after:
        was, now = before.get(name), after.get(name)
        if was is None or now is None or (was.id, was.filemode) != (now.id, now.filemode):
            yield from _changed_files(was, now, f"{path}/{name}".removeprefix("/"))
