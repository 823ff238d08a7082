"""This module keeps the user's replies to agents out of the journal, as one may hold a secret."""

from collections.abc import Container
from pathlib import Path

from kapso.files import write_atomically
from kapso.journal.history import Inbox
from kapso.journal.records import Request
from kapso.runtime.redaction import secrets_in_reply
from kapso.workspace.layout import STATE_DIR


class Replies:
    """The user's replies to agents' requests, one private file for each."""

    def __init__(self, root: Path, inbox: Inbox) -> None:
        self._folder = root / STATE_DIR / "replies"
        self._inbox = inbox

    def save(self, request: int, note: str) -> None:
        """Store the user's reply to a request, so that it survives a power cut."""
        self._folder.mkdir(mode=0o700, exist_ok=True)
        write_atomically(self._folder / str(request), note, durable=True, sole_writer=True)

    def for_brief(self, experiment: int) -> list[str]:
        """Return the replies that an experiment's brief shows.

        Those are its own, and the latest to other experiments, so that the user is not asked twice.
        """
        answered = self._answered()
        shown = [
            pair for pair in answered if pair[0].experiment == experiment or pair in answered[-3:]
        ]
        return [
            f"Asked for {request.key} ({request.fix}). The user replied: {note or 'done'}"
            + (f"\nYour plan was: {request.next_steps}" if request.experiment == experiment else "")
            + ("\nDo not write a secret into any file." if _secrets(request, note) else "")
            for request, note in shown
        ]

    def secrets(self) -> list[str]:
        """Return the words in all stored replies that may be a secret."""
        return [secret for pair in self._answered() for secret in _secrets(*pair)]

    def forget_secrets(self, finished: Container[int]) -> None:
        """Delete the replies to `finished` experiments that may hold a secret."""
        for request, note in self._answered():
            if request.experiment in finished and _secrets(request, note):
                (self._folder / str(request.id)).unlink()

    def _answered(self) -> list[tuple[Request, str]]:
        closed = (each for each in self._inbox.requests.values() if each.id not in self._inbox.open)
        files = ((request, self._folder / str(request.id)) for request in closed)
        return [
            (request, file.read_text(encoding="utf-8")) for request, file in files if file.exists()
        ]


def _secrets(request: Request, note: str) -> list[str]:
    return secrets_in_reply(f"{request.key} {request.fix}", note)
