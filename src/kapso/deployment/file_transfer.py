"""Carries the caller's files there and back, so that no target needs the caller's file system."""

import base64
import functools
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from kapso.deployment.serving import json_codec
from kapso.deployment.serving.attachments import below
from kapso.workspace.patterns import SECRETS, walk

MAX_STAGED_BYTES = json_codec.MAX_BYTES // 2

_WORD_START = re.compile(r"(?<=[a-z])(?=[A-Z])|[- .]")
_PATH_KEY = re.compile(r"(^|_)(path|file|filename|filepath|folder|dir|directory)s?$")
_FOLDER_KEY = re.compile(r"(folder|dir|directory)s?$", re.I)
_OUTPUT_KEY = re.compile(r"(^|_)(out|output|save|dest|destination)_")
_TEXT_KEY = re.compile(
    r"(^|_)(text|prompt|query|question|message|content|sentence|word|name|title|code|url)s?$"
)
_DATA_FILE = re.compile(
    r"\.(csv|tsv|jsonl?|parquet|feather|xlsx?|np[yz]|txt|pdf|png|jpe?g|tiff?|wav|mp[34]|gz|zip)$",
    re.I,
)


class FileTransfer:
    """For one call. Raises OSError, TypeError or ValueError."""

    def __init__(self) -> None:
        self._room = MAX_STAGED_BYTES
        self._outputs: set[str] = set()

    def staged(self, value: Any, key: str = "", depth: int = 0) -> Any:
        """`value` as JSON data, with each of its paths replaced by an attachment."""
        if type(value) in (int, float):
            return json_codec.plain(value)
        if isinstance(value, os.PathLike) or (isinstance(value, str) and _is_path(value, key)):
            return self._attachment(os.fspath(value), key)
        if depth <= json_codec.MAX_DEPTH and isinstance(value, list | tuple):
            return [self.staged(item, key, depth + 1) for item in value]
        if depth <= json_codec.MAX_DEPTH and isinstance(value, Mapping):
            return {json_codec.key(k): self.staged(v, str(k), depth + 1) for k, v in value.items()}
        return json_codec.plain(value, depth)

    def deliver(self, files: Mapping[str, str]) -> None:
        """Saves what the solution wrote, which must be where the caller asked for it."""
        for name, content in files.items():
            output = next((o for o in self._outputs if f"{name}/".startswith(f"{o}/")), None)
            if output is None:
                raise ValueError(f"nobody asked for {name!r}")
            path = os.path.abspath(os.path.expanduser(output))
            file = Path(below(path, name[len(output) + 1 :]) if name != output else path)
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(base64.b64decode(content))

    def _attachment(self, name: str, key: str) -> dict[str, Any]:
        path, is_folder = Path(os.path.expanduser(name)), name.endswith("/")
        if os.path.basename(name := name.rstrip("/")) in ("", ".", "..", "~"):
            name = os.path.abspath(path)
        if _kind(key) != "output":
            return self._existing(path, name)
        self._outputs.add(name)
        if path.exists():
            return self._existing(path, name) | {"back": True}
        if is_folder or _FOLDER_KEY.search(key):
            return {"$folder": name, "files": {}, "back": True}
        return {"$file": name, "base64": None, "back": True}

    def _existing(self, path: Path, name: str) -> dict[str, Any]:
        if not path.is_dir():
            return {"$file": name, "base64": self._content(path)}
        inside = (each for each in walk(path) if not SECRETS.match_file(each))
        files = {each: self._content(path / each) for each in inside if (path / each).is_file()}
        return {"$folder": name, "files": files}

    def _content(self, path: Path) -> str:
        if not path.is_file():
            raise FileNotFoundError(f"there is no file {os.path.abspath(path)}")
        self._room -= path.stat().st_size
        if self._room < 0:
            raise ValueError(f"their files have over {MAX_STAGED_BYTES >> 20} MB. Send fewer")
        return base64.b64encode(path.read_bytes()).decode()


def _is_path(text: str, key: str) -> bool:
    """That a file of this name exists is not enough: the key or the spelling must say so too."""
    if len(text) > 4096 or "://" in text or not text.strip("/"):
        return False
    if (kind := _kind(key)) in ("data", "output"):
        return True
    if kind == "path":
        return os.path.exists(os.path.expanduser(text))
    spelled = text.startswith(("./", "../", "/", "~/")) or _DATA_FILE.search(text)
    return bool(spelled) and kind != "text" and os.path.isfile(os.path.expanduser(text))


@functools.lru_cache
def _kind(key: str) -> Literal["data", "output", "path", "text"] | None:
    key = _WORD_START.sub("_", key).lower()
    if key == "data_path":
        return "data"
    if _PATH_KEY.search(key):
        return "output" if _OUTPUT_KEY.search(key) else "path"
    return "text" if _TEXT_KEY.search(key) else None
