"""Changes to a worktree that are written together or not at all."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from kapso.agents.builtin.reply import UnusableReply
from kapso.brief.files import Folder

_BOM = "\ufeff"
_LARGEST = 20_000_000


class Draft:
    """Texts have plain line endings here; each file gets its own back, and its BOM, when saved."""

    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._before: dict[str, str | None] = {}
        self._after: dict[str, str] = {}

    def read(self, path: str) -> str:
        """An absent file is empty."""
        return self._after.get(path, _plain(self._original(path) or ""))

    def write(self, path: str, text: str) -> None:
        self._original(path)
        self._after[path] = _plain(text)

    def save(self) -> list[str]:
        """The files that changed."""
        changed: list[str] = []
        try:
            for path, text in self._after.items():
                before = self._before[path]
                if before is None or _plain(before).rstrip("\n") != text.rstrip("\n"):
                    self._store(path, _styled(text, like=before or ""))
                    changed.append(path)
        except UnusableReply:
            for path in changed:
                self._store(path, self._before[path])
            raise
        return changed

    def _original(self, path: str) -> str | None:
        if path not in self._before:
            with _explained(path):
                try:
                    content = self._folder.read(path, _LARGEST)
                except FileNotFoundError:
                    self._before[path] = None
                    return None
            if len(content) == _LARGEST or b"\0" in content:
                raise UnusableReply(f"{path} is binary or too large to handle as text.")
            self._before[path] = content.decode(errors="surrogateescape")
        return self._before[path]

    def _store(self, path: str, text: str | None) -> None:
        with _explained(path):
            if text is None:
                self._folder.remove(path)
            else:
                self._folder.write(path, text.encode(errors="surrogateescape"))


def relative(path: str, folder: Folder) -> str:
    """Models also name files by their full path, or with a leading ./"""
    return os.path.normpath(path.removeprefix(f"{folder.root}/"))


@contextmanager
def _explained(path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UnusableReply(f"Cannot use {path}: {error.strerror}.") from None
    except UnicodeError:
        raise UnusableReply(f"The text for {path} is not valid Unicode.") from None


def _plain(text: str) -> str:
    return text.removeprefix(_BOM).replace("\r\n", "\n")


def _styled(text: str, like: str) -> str:
    mostly_crlf = like.count("\r\n") * 2 > like.count("\n")
    return _BOM * like.startswith(_BOM) + (text.replace("\n", "\r\n") if mostly_crlf else text)
