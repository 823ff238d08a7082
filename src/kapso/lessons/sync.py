"""This module shares a bank through its `origin`.

It runs the git program, so that the user's own credentials apply.
"""

import asyncio
import random

import pygit2

from kapso.errors import InputError, KapsoError
from kapso.lessons.bank import BRANCH, Bank
from kapso.runtime.process import ProcessRunner
from kapso.runtime.redaction import without_credentials
from kapso.workspace.git import Git

REMOTE = "origin"
_ATTEMPTS = 8
_SECONDS = 120
_HEADS = "refs/heads/"


class RemoteError(KapsoError):
    """A git command on the remote failed. The local bank is as it was."""


def origin_of(bank: Bank) -> str | None:
    """Return the address of the bank's origin, or None if it has none."""
    return bank.git.remotes[REMOTE].url if REMOTE in list(bank.git.remotes.names()) else None


class BankSync:
    """Pulls from and pushes to a bank's remote, and merges cards field by field."""

    def __init__(self, bank: Bank, runner: ProcessRunner, remote: str = REMOTE) -> None:
        self._bank, self._runner, self._remote = bank, runner, remote

    async def connect(self, url: str) -> None:
        """Pull from `url`, and make it the origin.

        If it does not answer or holds no bank, the origin stays as it was.
        """
        if not url or url.startswith("-"):
            raise InputError(f"{url!r} is not the address of a git repository. Check it.")
        try:
            await BankSync(self._bank, self._runner, url).pull()
        except RemoteError as error:
            raise InputError(f"{error} Check the address and your access.") from None
        await self._git("remote", "set-url" if origin_of(self._bank) else "add", REMOTE, url)

    async def pull(self) -> None:
        """Merge the remote's lessons into the bank."""
        await self._merge_in(*await self._remote_head())

    async def push(self) -> None:
        """Merge the remote's lessons and push. Try again while others keep getting in first."""
        branch, theirs = await self._remote_head()
        for attempt in range(_ATTEMPTS):
            await self._merge_in(branch, theirs)
            if (head := self._bank.head) in (None, theirs):
                return
            try:
                branch = branch or await self._first_branch()
                await self._git("push", "--quiet", REMOTE, f"{head}:{branch}")
                return
            except RemoteError:
                await asyncio.sleep(random.uniform(0.05, 0.2) * (attempt + 1))
                before, (branch, theirs) = theirs, await self._remote_head()
                if (theirs == before and attempt) or attempt == _ATTEMPTS - 1:
                    raise

    async def _remote_head(self) -> tuple[str | None, str | None]:
        """Return the default branch and its commit. Both are None for an empty repository."""
        listed = await self._git("ls-remote", "--symref", self._remote, "HEAD", f"{_HEADS}*")
        rows = [line.split() for line in listed.splitlines()]
        heads = {row[1]: row[0] for row in rows if len(row) == 2 and row[1].startswith(_HEADS)}
        default = [row[1] for row in rows if row[:1] == ["ref:"]]
        branch = next((name for name in (*default, _HEADS + BRANCH, *heads) if name in heads), None)
        return branch, heads.get(branch or "")

    async def _first_branch(self) -> str:
        """Return the branch that an empty remote will check out, which only a clone is told."""
        scratch = self._runner.scratch_path()
        await self._git(
            "clone", "--quiet", "--bare", "--", origin_of(self._bank) or "", str(scratch)
        )
        return str(pygit2.Repository(str(scratch)).references["HEAD"].target)

    async def _merge_in(self, branch: str | None, theirs: str | None) -> None:
        """Fetch the remote's commit `theirs` if need be, and merge it."""
        if branch is None or theirs is None:
            return
        if theirs not in self._bank.git:
            # No reference is written, so a kill leaves no lock behind.
            options = ("--quiet", "--refmap=", "--no-tags", "--no-write-fetch-head", "--no-auto-gc")
            await self._git("fetch", *options, self._remote, branch)
        await asyncio.to_thread(self._merge, theirs)

    def _merge(self, theirs: str) -> None:
        bank = self._bank
        with bank.writing():
            bank.check_format(theirs)
            ours = bank.head
            base = str(found) if ours and (found := bank.git.merge_base(ours, theirs)) else None
            if base == theirs:
                return
            sides = {
                p: [bank.read(c, p) for c in (base, ours, theirs)]
                for p in bank.changed(base, theirs)
            }
            if base is None and not bank.is_bank(theirs):
                raise InputError("The origin holds something other than a bank. Connect another.")
            for path, (_, _, content) in sides.items():
                bank.parse_card(path, content, "the origin")  # a broken card must not spread
            if base == ours:
                bank.advance(theirs)
            else:
                files = {path: bank.merge_file(path, *contents) for path, contents in sides.items()}
                bank.commit(files, "Merge the team's lessons", also_after=[theirs])

    async def _git(self, *arguments: str) -> str:
        try:
            async with asyncio.timeout(_SECONDS):
                done = await Git(self._runner, self._bank.home).attempt(*arguments)
        except TimeoutError:
            raise RemoteError(f"git {arguments[0]} had no answer in {_SECONDS} s.") from None
        if done.status:
            said = " ".join(without_credentials(done.stderr).split())[:400].rstrip(".")
            raise RemoteError(f"git {arguments[0]} failed: {said}.")
        return done.output.decode(errors="replace")
