"""Sharing a bank through its `origin`. The git program does the talking, as the user."""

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
    """The remote did not do as it was asked. The local bank is as it was."""


def origin_of(bank: Bank) -> str | None:
    return bank.git.remotes[REMOTE].url if REMOTE in list(bank.git.remotes.names()) else None


class BankSync:
    def __init__(self, bank: Bank, runner: ProcessRunner, remote: str = REMOTE) -> None:
        self._bank, self._runner, self._remote = bank, runner, remote

    async def connect(self, url: str) -> None:
        """An address that does not answer, or holds no bank, replaces none."""
        if not url or url.startswith("-"):
            raise InputError(f"{url!r} is no address of a git repository. Check it.")
        try:
            await BankSync(self._bank, self._runner, url).pull()
        except RemoteError as error:
            raise InputError(f"{error} Check the address and your access.") from None
        await self._git("remote", "set-url" if origin_of(self._bank) else "add", REMOTE, url)

    async def pull(self) -> None:
        await self._merge_in(*await self._remote_head())

    async def push(self) -> None:
        """Merges what others have pushed, for as long as they keep getting in first."""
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
        """The default branch and its commit. Both are None for an empty repository."""
        listed = await self._git("ls-remote", "--symref", self._remote, "HEAD", f"{_HEADS}*")
        rows = [line.split() for line in listed.splitlines()]
        heads = {row[1]: row[0] for row in rows if len(row) == 2 and row[1].startswith(_HEADS)}
        default = [row[1] for row in rows if row[:1] == ["ref:"]]
        branch = next((name for name in (*default, _HEADS + BRANCH, *heads) if name in heads), None)
        return branch, heads.get(branch or "")

    async def _first_branch(self) -> str:
        """Only a clone is told which branch an empty repository will check out."""
        scratch = self._runner.scratch_path()
        await self._git(
            "clone", "--quiet", "--bare", "--", origin_of(self._bank) or "", str(scratch)
        )
        return str(pygit2.Repository(str(scratch)).references["HEAD"].target)

    async def _merge_in(self, branch: str | None, theirs: str | None) -> None:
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
                bank.parsed(path, content, "the origin")  # a broken card must not spread
            if base == ours:
                bank.advance(theirs)
            else:
                files = {path: bank.merged(path, *contents) for path, contents in sides.items()}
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
