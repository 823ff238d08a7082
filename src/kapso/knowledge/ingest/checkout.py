"""This module reads a repository's files as text, with secrets masked. It runs none of them."""

import asyncio
import os
import re
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote, unquote

import pygit2
from pathspec import GitIgnoreSpec
from pygit2.enums import RepositoryOpenFlag

from kapso.errors import InputError
from kapso.knowledge.pages import Citation
from kapso.runtime.process import ProcessRunner
from kapso.runtime.redaction import PublishingRedactor
from kapso.text import printable
from kapso.workspace.layout import EVALUATION_DIR
from kapso.workspace.patterns import KEY_FILES
from kapso.workspace.snapshot import RepositorySnapshot, clone, is_url

MOST_FILE_BYTES = 2_000_000
MOST_BYTES = 200_000_000
CLONE_SECONDS = 900

_WANTED_FILES = GitIgnoreSpec.from_lines(
    [
        *(f"*.{suffix}" for suffix in "py md mdx markdown rst txt ipynb toml cfg sh".split()),  # noqa: SIM905
        *(f"*.{suffix}" for suffix in "js mjs ts tsx go rs java kt c h cpp hpp cu".split()),  # noqa: SIM905
        *("README", "METADATA", "package.json", "go.mod", "environment.y*ml", "Dockerfile"),
        *(f"!**/{name}/**" for name in (EVALUATION_DIR, "private", "holdout", "node_modules")),
        *(f"!**/{name}/**" for name in ("vendor", "_vendor", "third_party", "test", "tests", ".*")),
        *("!test_*.py", "!*_test.*", "!*.test.*", "!*.spec.*", "!conftest.py", "!*.min.js"),
    ]
)
_ADDRESS = re.compile(r"([a-z+]+://)(?:([^/]*)@)?([^?#]*)")
_FORGE = re.compile(r"(?:\w+://)?(?:git@)?(github\.com|gitlab\.com)[:/](.+)")


@dataclass(frozen=True)
class Checkout:
    """The text files of a repository, and where they came from."""

    address: str
    """A URL without credentials, or an absolute path."""
    files: dict[str, str]
    """The text by path, those near the top first. Masking keeps the lines' numbers."""
    commit: str | None = None

    @property
    def owner(self) -> str:
        """The account on GitHub or GitLab, which tells repositories of one name apart."""
        forge = _FORGE.fullmatch(self.address)
        return forge[2].split("/")[0] if forge else ""

    @property
    def name(self) -> str:
        return re.split("[/:]", self.address)[-1].removesuffix(".git") or "repository"

    @property
    def url(self) -> str:
        return self.address if is_url(self.address) else Path(self.address).as_uri()

    def cite(self, path: str, first: int | None = None, last: int | None = None) -> Citation:
        """Return a citation of a file, or of its lines from `first` to `last`."""
        title = f"{path}:{first}-{last}" if first else path
        place = quote(path) + (f"#L{first}-L{last}" if first else "")
        if forge := _FORGE.fullmatch(self.address):
            home = f"https://{forge[1]}/{forge[2].removesuffix('.git')}"
            return Citation("Doc", title, f"{home}/blob/{self.commit}/{place}")
        return Citation("Doc", title, self.url if self.commit else f"{self.url}/{quote(path)}")


def public_address(source: str) -> str:
    """Return `source` without a password, a token or a query. A path is made absolute."""
    if not is_url(source):
        return os.path.realpath(os.path.expanduser(source))
    if not (parts := _ADDRESS.match(source)):
        return source.rstrip("/")
    user = parts[2].partition(":")[0] + "@" if parts[2] and "ssh" in parts[1] else ""
    address = f"{parts[1]}{user}{parts[3]}".rstrip("/")
    return address.removesuffix(".git") if _FORGE.fullmatch(address) else address


def _redactor(source: str) -> PublishingRedactor:
    """Return a redactor that also knows the password or token in the address `source`."""
    redact = PublishingRedactor()
    if (parts := _ADDRESS.match(source)) and parts[2]:
        secret = parts[2].rpartition(":")[2]
        redact.add(secret, unquote(secret))
    return redact


async def check_out(source: str, runner: ProcessRunner, wiki_dir: Path) -> Checkout:
    """Read the repository at a path or a URL, apart from a wiki that lies inside it."""
    address, commit = public_address(source), None
    if is_url(source):
        root = runner.scratch_path()
        commit = await _clone(runner, source, root)
    elif not (root := Path(address)).is_dir():
        raise InputError(f"There is no folder at {address}. Give a repository's path or URL.")
    snapshot = RepositorySnapshot(runner, left_out=[wiki_dir], is_local=False)
    await snapshot.add_repository(root)
    files = await asyncio.to_thread(_read, root.resolve(), list(snapshot.files), _redactor(source))
    return Checkout(address, files, commit)


async def _clone(runner: ProcessRunner, url: str, into: Path) -> str:
    """Clone the repository, and return its head commit, or "" if it has none."""
    try:
        async with asyncio.timeout(CLONE_SECONDS):
            await clone(runner, url, into, submodules=False)  # they could name any host
    except TimeoutError:
        raise InputError("Cloning took too long. Clone it yourself, and give the path.") from None
    except InputError as error:
        message = str(error).replace(url, public_address(url))
        raise InputError(_redactor(url)(re.sub(r"\?\S+", "", message))) from None
    git = pygit2.Repository(str(into), RepositoryOpenFlag.NO_SEARCH)
    return "" if git.head_is_unborn else str(git.head.target)


def _read(root: Path, paths: list[str], redact: PublishingRedactor) -> dict[str, str]:
    files, total = {}, 0
    for path in sorted(paths, key=lambda path: (path.count("/"), path)):
        if not (path.isprintable() and _WANTED_FILES.match_file(path)) or KEY_FILES.match_file(
            path
        ):
            continue
        file = root / path
        if file.resolve() != file or (size := file.stat().st_size) > MOST_FILE_BYTES:
            continue
        if (total := total + size) > MOST_BYTES:
            raise InputError(f"It has over {MOST_BYTES // 10**6} MB of text. Give a folder of it.")
        files[path] = redact(printable(file.read_text("utf-8-sig", "replace")), path)
    return files
