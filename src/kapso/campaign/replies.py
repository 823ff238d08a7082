"""The user's notes to agents. They are kept apart, because one may hold a secret."""

import os
import re
from pathlib import Path

from kapso.journal.inbox import Inbox, Request
from kapso.workspace.layout import STATE_DIR

_ABOUT_CREDENTIALS = re.compile(r"key|token|secret|passw|passphrase|credential|login|auth", re.I)
_NAMED_SECRET = re.compile(
    r"(?:key|token|secret|password|passphrase)\w*(?: is|\s*[:=])\s*[\"']?([^\s\"']{6,})", re.I
)
_WORD = re.compile(r"[^\s\"'`]{6,}")
_VARIABLE_NAME = re.compile(r"\$?[A-Z]+(?:_[A-Z]+)+")


class Replies:
    def __init__(self, root: Path, inbox: Inbox) -> None:
        self._folder = root / STATE_DIR / "replies"
        self._inbox = inbox

    def save(self, request: int, note: str) -> None:
        self._folder.mkdir(mode=0o700, exist_ok=True)
        with (self._folder / str(request)).open("w", encoding="utf-8") as file:
            file.write(note)
            file.flush()
            os.fsync(file.fileno())

    def for_brief(self, experiment: int) -> list[str]:
        """Its own replies, and the latest to others, so that the user is not asked twice."""
        answered = self._answered()
        shown = [
            pair for pair in answered if pair[0].experiment == experiment or pair in answered[-3:]
        ]
        return [
            f"Asked for {request.key} ({request.fix}). The user replied: {note or 'done'}"
            + (f"\nYour plan was: {request.next_steps}" if request.experiment == experiment else "")
            + (
                "\nSecrets are removed from any file that you write."
                if _secrets(request, note)
                else ""
            )
            for request, note in shown
        ]

    def secrets(self) -> list[str]:
        return [secret for pair in self._answered() for secret in _secrets(*pair)]

    def forget_secrets(self) -> None:
        for request, note in self._answered():
            if _secrets(request, note):
                (self._folder / str(request.id)).unlink()

    def _answered(self) -> list[tuple[Request, str]]:
        inbox = self._inbox
        files = (
            (inbox.requests[id_], self._folder / str(id_))
            for id_ in inbox.requests
            if id_ not in inbox.open
        )
        return [
            (request, file.read_text(encoding="utf-8")) for request, file in files if file.exists()
        ]


def _secrets(request: Request, note: str) -> list[str]:
    """The parts of a note that may be a secret. Paths and the names of variables are none."""
    expected = _ABOUT_CREDENTIALS.search(f"{request.key} {request.hit} {request.fix} {note}")
    words = [word.strip(".,;:()<>") for word in _WORD.findall(note)]
    words = [word.partition("=")[2] if re.match(r"\w+=[^=]", word) else word for word in words]
    if expected:
        found = [
            word for word in words if not word.isalpha() or len(word) > 15 or word == note.strip()
        ]
    else:
        found = [word for word in words if re.search(r"(?=[A-Za-z]*\d)[A-Za-z\d]{16}", word)]
    found += [value.rstrip(".,;") for value in _NAMED_SECRET.findall(note)]
    return [
        word
        for word in found
        if word and not _VARIABLE_NAME.fullmatch(word) and not os.path.exists(word)
    ]
