"""This module lends a program's own sign-in to confined runs, without the rest of its folder.

All workers share one copy. Refresh tokens work only once, so a refresh on either side is carried to
the other within moments.
"""

import asyncio
import json
import os
import re
import subprocess
import time
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from kapso.agents.programs.run import json_event, read_untrusted
from kapso.errors import AgentUnavailable
from kapso.files import write_atomically
from kapso.runtime.sandbox import Sandbox

SECURITY = "/usr/bin/security"
CHECK_SECONDS = 0.2
_SECRET_FIELD = re.compile("token|key|secret", re.IGNORECASE)

Credentials = dict[str, Any]


class CredentialStore(Protocol):
    """The place where a program keeps its sign-in."""

    def read(self) -> Credentials:
        """Return the credentials. They are empty if there is nothing to read."""

    def write(self, document: Credentials) -> None:
        """Store the credentials. Raises `OSError`."""


@dataclass(frozen=True)
class CredentialFile:
    """A JSON file that holds credentials."""

    path: Path

    def read(self) -> Credentials:
        return json_event(read_untrusted(self.path).decode("utf-8-sig", errors="replace"))

    def write(self, document: Credentials) -> None:
        """Write in place, which keeps owner and mode, and works on a container's mounted file."""
        flags = os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW | os.O_NONBLOCK
        with open(os.open(self.path, flags, 0o600), "w") as file:
            file.write(json.dumps(document))
            file.truncate()

    def replace(self, document: Credentials) -> None:
        """Replace the file atomically, even if confined code has left something else there."""
        write_atomically(self.path, json.dumps(document), mode=0o600)


@dataclass(frozen=True)
class Keychain:
    """An item in the login keychain of macOS."""

    service: str
    account: str

    def read(self) -> Credentials:
        with suppress(OSError):
            item = ["-a", self.account, "-s", self.service]
            return json_event(self._security(["find-generic-password", "-w", *item]))
        return {}

    def write(self, document: Credentials) -> None:
        item = f'-a "{self.account}" -s "{self.service}" -X "{json.dumps(document).encode().hex()}"'
        self._security(["-i"], f"add-generic-password -U {item}\n")  # Arguments are public.

    def _security(self, arguments: list[str], stdin: str = "") -> str:
        """Run macOS's `security` command and return its output. Raises `OSError`."""
        try:
            done = subprocess.run(
                [SECURITY, *arguments], input=stdin, capture_output=True, text=True, timeout=5
            )
        except subprocess.TimeoutExpired:
            raise OSError("the keychain does not answer") from None
        if done.returncode:
            raise OSError(f"the keychain answered with status {done.returncode}")
        return done.stdout


class SignIn:
    """A user's stored sign-in, and the copy of it that confined runs use.

    `renewed` names the fields that a refresh changes. The `fixed` fields are lent too, but never
    copied back. A program with no lock around its refresh gets a `head_start` in seconds over the
    next one that starts.
    """

    def __init__(
        self,
        store: CredentialStore,
        file_name: str,
        renewed: Sequence[str],
        fixed: Sequence[str] = (),
        head_start: float = 0,
    ) -> None:
        self._store, self._file_name, self._head_start = store, file_name, head_start
        self._renewed, self._fields = renewed, {*renewed, *fixed}
        self._copy: CredentialFile | None = None
        self._last_synchronized: Credentials = {}
        self._borrowers = 0
        self._next_start = 0.0
        self.renewals = 0

    def exists(self) -> bool:
        """Return whether the store holds a token or a key."""
        return any(secrets_in(self._lent_fields(self._store.read())))

    @asynccontextmanager
    async def lend(self, sandbox: Sandbox) -> AsyncIterator[Path | None]:
        """Yield the folder of the copy, and keep the copy and the original in step meanwhile.

        Without a sandbox this yields None, since the program can reach the original.
        """
        await self._take_turn()
        if sandbox.settings.enabled and not (self._copy and self._copy.path.parent.exists()):
            self._copy = CredentialFile(sandbox.runner.scratch_path() / self._file_name)
            self._copy.path.parent.mkdir()
        self._synchronize(sandbox)
        self._borrowers += 1
        watching = asyncio.create_task(self._watch(sandbox))
        try:
            yield self._copy.path.parent if self._copy else None
        finally:
            watching.cancel()
            self._borrowers -= 1
            self._synchronize(sandbox)

    async def _take_turn(self) -> None:
        """Wait out another run's head start, so that two do not spend the same refresh token."""
        while self._borrowers and time.monotonic() < self._next_start:
            await asyncio.sleep(CHECK_SECONDS)
        self._next_start = time.monotonic() + self._head_start

    async def _watch(self, sandbox: Sandbox) -> None:
        """Synchronize at intervals, and as soon as the copy changes."""
        # Asking the keychain takes a process, so it is asked less often.
        checks = 1 if isinstance(self._store, CredentialFile) else 25
        while True:
            for _ in range(checks):
                await asyncio.sleep(CHECK_SECONDS)
                if self._copy and self._copy.read() != self._last_synchronized:
                    break
            with suppress(AgentUnavailable):  # It is tried again, and raised, when the run ends.
                self._synchronize(sandbox)

    def _synchronize(self, sandbox: Sandbox) -> None:
        """Carry a refresh from the copy to the user's store, or the other way.

        If both sides have changed, the user's wins: they may have signed out, or in again.
        """
        original = self._store.read()
        users, copy = self._lent_fields(original), self._copy.read() if self._copy else {}
        sandbox.keep_secret(*secrets_in(users), *secrets_in(self._lent_fields(copy)))
        renewal = {name: copy[name] for name in self._renewed if name in copy}
        if users == self._last_synchronized != users | renewal and _can_replace(users, renewal):
            self._save(original | renewal)
            users |= renewal
        if self._last_synchronized and users and users != self._last_synchronized:
            self.renewals, self._next_start = self.renewals + 1, 0.0
        # An empty reading may be a file half written, which must not undo a refresh.
        settled = copy or not self._borrowers or users != self._last_synchronized
        if self._copy and users and copy != users and settled:
            with suppress(OSError):  # The run has put something else in its place.
                self._copy.replace(users)
        self._last_synchronized = users or self._last_synchronized

    def _save(self, document: Credentials) -> None:
        try:
            self._store.write(document)
        except OSError as error:
            raise AgentUnavailable(
                f"A refreshed sign-in cannot be saved ({error}). Make its place writable, and "
                "sign in again."
            ) from None

    def _lent_fields(self, document: Credentials) -> Credentials:
        return {name: value for name, value in document.items() if name in self._fields}


def secrets_in(value: object, name: str = "") -> Iterator[str]:
    """Yield the strings in nested credentials whose field names suggest a secret."""
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from secrets_in(inner, key)
    elif isinstance(value, str) and _SECRET_FIELD.search(name):
        yield value


def _can_replace(old: Credentials, renewal: Credentials) -> bool:
    """Return whether a renewal has real tokens.

    A program blanks its tokens when a refresh fails, which must not sign the user out.
    """
    before = sum(map(bool, secrets_in({name: old.get(name) for name in renewal})))
    return 0 < min(before, 2) <= sum(map(bool, secrets_in(renewal)))  # access and refresh
