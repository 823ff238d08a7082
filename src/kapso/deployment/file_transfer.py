"""This module sends the caller's files with a call, and saves the files that come back.

That way no target needs access to the caller's file system. `serving/attachments.py` is the other
end.
"""

import base64
import functools
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from kapso.deployment.serving import json_codec
from kapso.deployment.serving.attachments import path_inside
from kapso.workspace.patterns import SECRETS, walk

MAX_ATTACHED_BYTES = json_codec.MAX_BYTES // 2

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
    """The files of one call. Its methods raise OSError, TypeError or ValueError."""

    def __init__(self) -> None:
        self._bytes_left = MAX_ATTACHED_BYTES
        self._outputs: set[str] = set()

    def attach(self, value: Any, key: str = "", depth: int = 0) -> Any:
        """Return `value` as JSON data, with each path in it replaced by an attachment."""
        if type(value) in (int, float):
            return json_codec.to_json_data(value)
        if isinstance(value, os.PathLike) or (isinstance(value, str) and _is_path(value, key)):
            return self._attachment(os.fspath(value), key)
        if depth <= json_codec.MAX_DEPTH and isinstance(value, list | tuple):
            return [self.attach(item, key, depth + 1) for item in value]
        if depth <= json_codec.MAX_DEPTH and isinstance(value, Mapping):
            return {json_codec.key(k): self.attach(v, str(k), depth + 1) for k, v in value.items()}
        return json_codec.to_json_data(value, depth)

    def save_outputs(self, files: Mapping[str, str]) -> None:
        """Save the files that the solution wrote, but only where the caller asked for output."""
        for name, content in files.items():
            output = next((o for o in self._outputs if f"{name}/".startswith(f"{o}/")), None)
            if output is None:
                raise ValueError(f"nobody asked for {name!r}")
            path = os.path.abspath(os.path.expanduser(output))
            file = Path(path_inside(path, name[len(output) + 1 :]) if name != output else path)
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(base64.b64decode(content))

    def _attachment(self, name: str, key: str) -> dict[str, Any]:
        """Return the attachment for a path. One under an output's key is marked to come back."""
        path, is_folder = Path(os.path.expanduser(name)), name.endswith("/")
        if os.path.basename(name := name.rstrip("/")) in ("", ".", "..", "~"):
            name = os.path.abspath(path)
        if _key_kind(key) != "output":
            return self._read_attachment(path, name)
        self._outputs.add(name)
        if path.exists():
            return self._read_attachment(path, name) | {"back": True}
        if is_folder or _FOLDER_KEY.search(key):
            return {"$folder": name, "files": {}, "back": True}
        return {"$file": name, "base64": None, "back": True}

    def _read_attachment(self, path: Path, name: str) -> dict[str, Any]:
        if not path.is_dir():
            return {"$file": name, "base64": self._content(path)}
        inside = (each for each in walk(path) if not SECRETS.match_file(each))
        files = {each: self._content(path / each) for each in inside if (path / each).is_file()}
        return {"$folder": name, "files": files}

    def _content(self, path: Path) -> str:
        if not path.is_file():
            raise FileNotFoundError(f"there is no file {os.path.abspath(path)}")
        self._bytes_left -= path.stat().st_size
        if self._bytes_left < 0:
            raise ValueError(f"their files have over {MAX_ATTACHED_BYTES >> 20} MB. Send fewer")
        return base64.b64encode(path.read_bytes()).decode()


def _is_path(text: str, key: str) -> bool:
    """Tell whether `text` is meant as a path.

    That a file of this name exists is not enough: the key or the spelling must say so too.
    """
    if len(text) > 4096 or "://" in text or not text.strip("/"):
        return False
    if (kind := _key_kind(key)) in ("data", "output"):
        return True
    if kind == "path":
        return os.path.exists(os.path.expanduser(text))
    spelled = text.startswith(("./", "../", "/", "~/")) or _DATA_FILE.search(text)
    return bool(spelled) and kind != "text" and os.path.isfile(os.path.expanduser(text))


@functools.lru_cache
def _key_kind(key: str) -> Literal["data", "output", "path", "text"] | None:
    """Tell what a key such as `outputDir` or `prompt` says about its value, if anything."""
    key = _WORD_START.sub("_", key).lower()
    if key == "data_path":
        return "data"
    if _PATH_KEY.search(key):
        return "output" if _OUTPUT_KEY.search(key) else "path"
    return "text" if _TEXT_KEY.search(key) else None
