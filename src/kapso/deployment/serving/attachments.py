"""This module handles the files of a request, in the worker.

It unpacks those that the request brings, and returns those that it asks for. It also keeps the
solution from opening a file of the server that a request merely names.
"""

from __future__ import annotations

import base64
import os
import re
import shutil
import sys
from collections.abc import Iterator
from typing import Any

from .json_codec import MAX_BYTES, dumps, restore

_OPENING_EVENTS = {"open", "os.listdir", "os.scandir", "sqlite3.connect"}
_ENVIRON = re.compile(r"/+proc/.*/environ")
_FILE_URL = re.compile(r"file:(//[^/]*)?", re.IGNORECASE)


class Attachments:
    """The copies of one request's files, until `clear`.

    Each folder of the caller's gets a numbered folder here, so files that lay together still do.
    """

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._caller_folders: list[str] = []
        self._numbers: dict[str, int] = {}
        self._wanted_back: dict[str, str] = {}
        self._received: dict[str, str] = {}

    def unpack(self, item: dict[str, Any]) -> Any:
        """Write an attachment to disk, and return its path. Pass this as an `object_hook`."""
        if (keys := item.keys() - {"back"}) == {"$file", "base64"}:
            path = self._path_for(item["$file"], item.get("back"))
            if item["base64"] is not None:
                self._write(path, item["base64"])
        elif keys == {"$folder", "files"}:
            os.mkdir(path := self._path_for(item["$folder"], item.get("back")))
            for inner, content in item["files"].items():
                os.makedirs(os.path.dirname(file := path_inside(path, inner)), exist_ok=True)
                self._write(file, content)
        else:
            return restore(item)
        return path

    def written(self) -> dict[str, str]:
        """Return the new or changed files that are wanted back, in base64 by the caller's names."""
        names = {}
        for path, name in self._wanted_back.items():
            inside = (f"{parent}/{each}" for parent, _, files in os.walk(path) for each in files)
            for file in filter(os.path.isfile, (path, *inside)):
                names[file] = name + file[len(path) :]
        if sum(map(os.path.getsize, names)) > MAX_BYTES // 2:
            raise ValueError(f"the files that it wrote have over {MAX_BYTES >> 21} MB")
        contents = {file: _read(file) for file in names}
        return {names[f]: new for f, new in contents.items() if new != self._received.get(f)}

    def with_callers_names(self, answer: bytes) -> bytes:
        """Replace the paths of copies in `answer` with the caller's own paths."""
        if not self._caller_folders:
            return answer
        folders = {
            b"%d" % number: dumps(folder)[1:-1]
            for number, folder in enumerate(self._caller_folders)
        }
        copies = re.escape(dumps(self._folder)[1:-1]) + rb"/(\d+)/"
        return re.sub(copies, lambda copy: folders.get(copy[1], copy[0]), answer)

    def clear(self) -> None:
        """Delete the copies, ready for the next request."""
        for number in range(len(self._caller_folders)):
            shutil.rmtree(f"{self._folder}/{number}", ignore_errors=True)
        self._caller_folders, self._numbers, self._wanted_back, self._received = [], {}, {}, {}

    def _path_for(self, name: str, back: object) -> str:
        """Return an unused path for the caller's file `name`, and note if it is wanted `back`."""
        above, slash, last = (name := name.rstrip("/")).rpartition("/")
        number = self._numbers.get(folder := above + slash)
        if number is None or os.path.lexists(f"{self._folder}/{number}/{last}"):
            number = self._numbers[folder] = len(self._caller_folders)
            self._caller_folders.append(folder)
            os.makedirs(f"{self._folder}/{number}", exist_ok=True)
        path = path_inside(f"{self._folder}/{number}", last)
        if back:
            self._wanted_back[path] = name
        return path

    def _write(self, path: str, content: str) -> None:
        with open(path, "xb") as file:
            file.write(base64.b64decode(content))
        self._received[path] = content


class NamedPathBlocker:
    """Keeps the solution from opening paths that a request names, outside its `own` folders.

    Text may just look like a path, so it is refused only when the solution comes to open it.
    """

    def __init__(self, *own: str) -> None:
        self._own = tuple(os.path.join(os.path.realpath(folder), "") for folder in own)
        self._named: set[str] = set()
        self._watching = False

    def forbid(self, inputs: Any) -> None:
        """Block the paths that `inputs` names, and all below them, until the next `forbid`."""
        self._named = set()
        for text in set(_texts(inputs)):
            path = os.path.expanduser(_from_url(text))
            if ".." in path.split("/") or (path[:1] == "/" and not path.startswith(self._own)):
                real = os.path.realpath(path)
                # These hold the process's secrets, and compiled code would open them unseen.
                if real.startswith("/proc/") and os.path.exists(real):
                    raise PermissionError(_refusal(text))
                self._named |= {real, os.path.normpath("/" + path.lstrip("/"))}
        if self._named and not self._watching:  # A hook slows all code, and cannot be removed.
            sys.addaudithook(self._watch)
            self._watching = True

    def _watch(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event not in _OPENING_EVENTS or not self._named or isinstance(arguments[0], int):
            return
        path = os.path.abspath(os.fsdecode(arguments[0] or "."))
        if not os.path.join(path, "").startswith(self._own) and self._is_named(path):
            raise PermissionError(_refusal(path))

    def _is_named(self, path: str) -> bool:
        slashes = [at for at, letter in enumerate(path) if letter == "/"]
        # The solution may have put a folder of its own before the name.
        if _ENVIRON.fullmatch(path) or any(path[at:] in self._named for at in slashes):
            return True
        # A lone slash is too often mere text, and a call must be able to import.
        libraries = tuple(os.path.join(folder, "") for folder in (sys.prefix, *sys.path) if folder)
        is_below = any(path[:at] in self._named for at in slashes)
        return is_below and not os.path.join(path, "").startswith(libraries)


def path_inside(folder: str, name: str) -> str:
    """Join `name` to `folder`. Raises ValueError if that leads outside it."""
    path = os.path.normpath(os.path.join(folder, name))
    if not path.startswith(os.path.join(folder, "")):
        raise ValueError(f"{name!r} is no name for an attachment")
    return path


def _read(path: str) -> str:
    with open(path, "rb") as file:
        return base64.b64encode(file.read()).decode()


def _from_url(text: str) -> str:
    if scheme := _FILE_URL.match(text):
        from urllib.parse import unquote

        return unquote(text[scheme.end() :]).replace("\0", "")
    return text


def _texts(value: Any) -> Iterator[str]:
    """Yield each string in `value`, keys included, that could be a path."""
    pending = [value]
    while pending:
        item = pending.pop()
        if isinstance(item, str) and len(item) < 4096 and item.isprintable():
            yield item
        elif isinstance(item, list):
            pending += item
        elif isinstance(item, dict):
            pending += [*item, *item.values()]


def _refusal(path: str) -> str:
    return (
        f"a request cannot open {path} on the server. "
        'Send the file itself, as {"$file": NAME, "base64": CONTENT}'
    )
