"""Lends a program's own sign-in to confined runs, without the rest of its folder.

All workers share one copy. Refresh tokens work only once, so a refresh on either side is carried
to the other within moments.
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
    def read(self) -> Credentials:
        """Empty if there is nothing to read."""

    def write(self, document: Credentials) -> None:
        """Raises `OSError`."""


@dataclass(frozen=True)
class CredentialFile:
    path: Path

    def read(self) -> Credentials:
        return json_event(read_untrusted(self.path).decode("utf-8-sig", errors="replace"))

    def write(self, document: Credentials) -> None:
        """In place, which keeps its owner and mode, and works on a file mounted in a container."""
        flags = os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW | os.O_NONBLOCK
        with open(os.open(self.path, flags, 0o600), "w") as file:
            file.write(json.dumps(document))
            file.truncate()

    def replace(self, document: Credentials) -> None:
        """All at once, and whatever confined code has left in its place."""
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
    """`renewed` names the fields that a refresh changes; `fixed` are lent too, but never returned.

    A program with no lock around its refresh gets a `head_start` in seconds over the next one.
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
        self._agreed: Credentials = {}
        self._borrowers = 0
        self._next_start = 0.0
        self.renewals = 0

    def exists(self) -> bool:
        return any(secrets_in(self._lent(self._store.read())))

    @asynccontextmanager
    async def lend(self, sandbox: Sandbox) -> AsyncIterator[Path | None]:
        """Gives the folder of the copy; without confinement None, as the original is in reach."""
        await self._take_turn()
        if sandbox.settings.enabled and not (self._copy and self._copy.path.parent.exists()):
            self._copy = CredentialFile(sandbox.runner.scratch_path() / self._file_name)
            self._copy.path.parent.mkdir()
        self._reconcile(sandbox)
        self._borrowers += 1
        watching = asyncio.create_task(self._watch(sandbox))
        try:
            yield self._copy.path.parent if self._copy else None
        finally:
            watching.cancel()
            self._borrowers -= 1
            self._reconcile(sandbox)

    async def _take_turn(self) -> None:
        """Two that start together with an expired token would both spend the refresh token."""
        while self._borrowers and time.monotonic() < self._next_start:
            await asyncio.sleep(CHECK_SECONDS)
        self._next_start = time.monotonic() + self._head_start

    async def _watch(self, sandbox: Sandbox) -> None:
        # Asking the keychain takes a process, so it is asked less often.
        checks = 1 if isinstance(self._store, CredentialFile) else 25
        while True:
            for _ in range(checks):
                await asyncio.sleep(CHECK_SECONDS)
                if self._copy and self._copy.read() != self._agreed:
                    break
            with suppress(AgentUnavailable):  # It is tried again, and raised, when the run ends.
                self._reconcile(sandbox)

    def _reconcile(self, sandbox: Sandbox) -> None:
        """If both sides have changed, the user's wins: they may have signed out, or in again."""
        original = self._store.read()
        theirs, ours = self._lent(original), self._copy.read() if self._copy else {}
        sandbox.keep_secret(*secrets_in(theirs), *secrets_in(self._lent(ours)))
        renewal = {name: ours[name] for name in self._renewed if name in ours}
        if theirs == self._agreed != theirs | renewal and _can_replace(theirs, renewal):
            self._save(original | renewal)
            theirs |= renewal
        if self._agreed and theirs and theirs != self._agreed:
            self.renewals, self._next_start = self.renewals + 1, 0.0
        # An empty reading may be a file half written, which must not undo a refresh.
        if self._copy and theirs and ours != theirs and (ours or self._settled(theirs)):
            with suppress(OSError):  # The run has put something else in its place.
                self._copy.replace(theirs)
        self._agreed = theirs or self._agreed

    def _settled(self, theirs: Credentials) -> bool:
        return not self._borrowers or theirs != self._agreed

    def _save(self, document: Credentials) -> None:
        try:
            self._store.write(document)
        except OSError as error:
            raise AgentUnavailable(
                f"A refreshed sign-in cannot be saved ({error}). Make its place writable, and "
                "sign in again."
            ) from None

    def _lent(self, document: Credentials) -> Credentials:
        return {name: value for name, value in document.items() if name in self._fields}


def secrets_in(value: object, name: str = "") -> Iterator[str]:
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from secrets_in(inner, key)
    elif isinstance(value, str) and _SECRET_FIELD.search(name):
        yield value


def _can_replace(old: Credentials, renewal: Credentials) -> bool:
    """A program blanks its tokens when a refresh fails, which must not sign the user out."""
    before = sum(map(bool, secrets_in({name: old.get(name) for name in renewal})))
    return 0 < min(before, 2) <= sum(map(bool, secrets_in(renewal)))  # access and refresh
