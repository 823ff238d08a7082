"""The user's notes to agents. They are kept apart, because one may hold a secret."""

import os
import re
from collections.abc import Container
from pathlib import Path

from kapso.files import write_atomically
from kapso.journal.history import Inbox
from kapso.journal.records import Request
from kapso.workspace.layout import STATE_DIR

_ABOUT_CREDENTIALS = re.compile(
    r"(?<![a-z])(?:(?:api)?key|token|secret"
    r"|pass(?:word|wd|phrase)|credential|log ?in|auth)s?(?![a-z])",
    re.I,
)
_NAMED_SECRET = re.compile(
    r"(?:key|token|secret|password|passphrase)\w*(?: is|\s*[:=])\s*[\"']?([^\s\"']{6,})", re.I
)
_WORD = re.compile(r"[^\s\"'`:=]{6,}")
_PLAIN_URL = re.compile(r"https?://[\w./-]+(?=\s|$)")
_LIKE_A_PASSWORD = re.compile(r"\d.*[A-Za-z]|[A-Za-z].*\d|[!#%&*]|[A-Za-z]{20}")
_LIKE_A_TOKEN = re.compile(r"(?=[A-Za-z]{0,15}\d)[A-Za-z\d]{16}")
_NAME_IN_CODE = re.compile(r"\$?[A-Z]+(?:_[A-Z]+)+|[a-z]+(?:_[a-z]+)+|[\w/-]+\.[a-z]{2,7}")


class Replies:
    def __init__(self, root: Path, inbox: Inbox) -> None:
        self._folder = root / STATE_DIR / "replies"
        self._inbox = inbox

    def save(self, request: int, note: str) -> None:
        self._folder.mkdir(mode=0o700, exist_ok=True)
        write_atomically(self._folder / str(request), note, durable=True)

    def for_brief(self, experiment: int) -> list[str]:
        """Its own replies, and the latest to others, so that the user is not asked twice."""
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
        return [secret for pair in self._answered() for secret in _secrets(*pair)]

    def forget_secrets(self, finished: Container[int]) -> None:
        for request, note in self._answered():
            if request.experiment in finished and _secrets(request, note):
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
    """The parts of a note that may be a secret. Paths and names in code are none."""
    expected = _ABOUT_CREDENTIALS.search(f"{request.key} {request.fix} {note}")
    words = [word.strip(".,;()<>") for word in _WORD.findall(_PLAIN_URL.sub(" ", note))]
    shape = _LIKE_A_PASSWORD if expected else _LIKE_A_TOKEN
    found = [word for word in words if shape.search(word)]
    found += [word for word in words if expected and word == note.strip()]
    found += [value.rstrip(".,;") for value in _NAMED_SECRET.findall(note)]
    return [
        word for word in found if not _NAME_IN_CODE.fullmatch(word) and not os.path.exists(word)
    ]
