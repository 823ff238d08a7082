"""`InputWatcher` notices when the files that evaluations read from outside git have changed.

Scores from before and after such a change cannot be compared.
"""

import asyncio
import hashlib
import json
import os
import stat
import threading
import time
from collections.abc import Awaitable, Callable, Collection, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple, Self, TypeVar

from kapso.errors import InputError, KapsoError, OutOfBudget
from kapso.files import write_atomically
from kapso.text import one_line
from kapso.workspace.layout import STATE_DIR
from kapso.workspace.patterns import IGNORED

FORMAT_VERSION = 1
HASHED_BYTES = 8 * 2**30
"""Files are hashed whole up to this total, smallest first. The rest are only sampled."""
ATTEMPTS = 3

_FRESH_FOR = 3  # A scan may be used again for this many times as long as it took.
_SAMPLED = "sampled "
_SAMPLES, _SAMPLE_BYTES = 16, 4096
_CLOCK_TICK_NS = 2 * 10**9  # The coarsest of any common file system.

T = TypeVar("T")


class DataChanged(OutOfBudget):
    """The files behind the scores have changed.

    No more evaluations may run, so agents and repeat runs wind up as they do on a spent budget.
    """


class FileStat(NamedTuple):
    """A file's stamp: what `stat` says of it.

    No program can set `ctime_ns`, so every write changes the stamp.
    """

    size: int
    mtime_ns: int
    ctime_ns: int
    inode: int


class InputScan(NamedTuple):
    """The stamps of everything below the roots. A key is a root's name, then the path below it."""

    files: dict[str, FileStat]
    folders: dict[str, FileStat]
    aliases: dict[str, str]
    """Each further name of a folder, such as a link `latest`, and the name it is listed under."""


class InputWatcher:
    """Compares the files below `roots` with a record of their content.

    The record knows each root by its name, which has no slash, so a root may move. A file is read
    again only when its stamp has changed. With `file`, the record lasts between processes.
    """

    def __init__(self, roots: Mapping[str, Path], file: Path | None = None) -> None:
        self.change: str | None = None
        """Why no more evaluations may run in this process, once a change has been found."""
        self._roots, self._file = roots, file
        self._unwatched: set[str] = set()
        self._digests: dict[str, str] = {}
        """The reference: a hash of each file's content at the launch, or of samples of it."""
        self._verified: dict[str, FileStat] = {}
        """The stamp that each file had when it was last found to match its digest."""
        self._aliases: dict[str, str] = {}
        self._interrupted: list[int] = []
        self._latest, self._fresh_until = InputScan({}, {}, {}), 0.0
        self._lock = threading.Lock()

    def load(self, file: Path) -> Self:
        """Read the record from `file`. Raise `InputError` if it is damaged or too new."""
        try:
            stored = json.loads(file.read_bytes())
            version = stored["version"]
            if version == FORMAT_VERSION:
                self._unwatched, self._aliases = set(stored["unwatched"]), stored["aliases"]
                self._digests, self._interrupted = stored["digests"], stored["interrupted"]
                self._verified = {name: FileStat(*at) for name, at in stored["verified"].items()}
        except (ValueError, KeyError, TypeError):
            raise InputError(f"{file} is damaged. Restore it from a backup.") from None
        if version != FORMAT_VERSION:
            raise InputError(f"{file} was written by a newer Kapso. Upgrade Kapso to open it.")
        return self

    async def record(self, unwatched: Collection[Path] = ()) -> None:
        """Take the files as they are now as the reference, except those at or below `unwatched`."""
        self._unwatched = set(map(str, unwatched))
        await asyncio.to_thread(self._record)

    async def check(self) -> InputScan:
        """Raise `DataChanged` unless the files have the recorded content. Return their stamps."""
        began = time.monotonic()
        scan = await asyncio.to_thread(self._compare) if self._roots else InputScan({}, {}, {})
        if self.change:
            raise DataChanged(self.change)
        ended = time.monotonic()
        self._latest, self._fresh_until = scan, ended + _FRESH_FOR * (ended - began)
        return scan

    async def unchanged_during(self, work: Callable[[], Awaitable[T]]) -> T:
        """Return the result of a run of `work` during which nothing was written to the files.

        A file that was only touched looks the same afterwards as one that was changed and put
        back, so in both cases `work` runs again. Raises `DataChanged` after the last attempt.
        """
        # An older scan misses nothing, since the next is compared with it. It only finds a
        # change later, so it serves while runs follow each other closely.
        is_fresh = time.monotonic() < self._fresh_until and not self.change
        after = self._latest if is_fresh else await self.check()
        for _ in range(ATTEMPTS):
            before = after
            try:
                result = await work()
            except (KapsoError, OSError):
                await self.check()  # The change is the likelier cause.
                raise
            if (after := await self.check()) == before:
                return result
        written = _differing(before.files, after.files) or _differing(before.folders, after.folders)
        self.change = (
            f"The data was written to during {ATTEMPTS} runs in a row, so their scores cannot be "
            f"trusted: {self._shown(written[0])}. Stop what writes there and go on, or, if that "
            "is the code's own cache, start a new campaign with --allow-write for it."
        )
        raise DataChanged(self.change)

    def interrupted(self, experiment: int) -> bool:
        """Note that a change fell into this experiment's evaluation. True if one did before."""
        with self._lock:
            self._interrupted.append(experiment)
            self._save()
        return self._interrupted.count(experiment) > 1

    def sampled(self) -> list[str]:
        """Return the paths of the files that were too large to hash whole."""
        names = (name for name, digest in self._digests.items() if digest.startswith(_SAMPLED))
        return [self._shown(name) for name in names]

    def modified_since(self, moment: float) -> list[str]:
        """Return the paths of the files that were modified after the Unix time `moment`."""
        files = self._scan().files.items()
        return [self._shown(name) for name, stamp in files if stamp.mtime_ns > moment * 1e9]

    def _record(self) -> None:
        scan, total = self._scan(), 0
        self._aliases = scan.aliases
        for name, stamp in sorted(scan.files.items(), key=lambda each: each[1].size):
            if not _is_ignored(os.path.basename(name)):
                total += stamp.size
                self._digests[name] = self._digest(name, stamp, whole=total <= HASHED_BYTES)
        self._save()

    def _compare(self) -> InputScan:
        """Scan the files, and set `change` if their content differs from the record."""
        with self._lock:
            scan = self._scan()
            for name in scan.files.keys() - self._digests.keys():
                if _is_ignored(os.path.basename(name)):
                    del scan.files[name]
            if self.change:
                return scan
            verified = dict(self._verified)
            if difference := next(self._differences(scan), None):
                self._verified = verified
                self.change = (
                    f"The data has changed since the launch: {difference}. Scores from before and "
                    "after cannot be compared. Put it back to go on, or start a new campaign."
                )
            elif verified != self._verified:
                self._save()
            return scan

    def _differences(self, scan: InputScan) -> Iterator[str]:
        """Describe each difference from the record, those that need no reading first."""
        files = scan.files
        for name in sorted(self._digests.keys() ^ files.keys()):
            yield f"{self._shown(name)} {'is new' if name in files else 'is gone'}"
        for name in _differing(self._aliases, scan.aliases):
            yield f"{self._shown(name)} leads elsewhere"
        for name, stamp in files.items():
            if (recorded := self._digests.get(name)) is None or stamp == self._verified.get(name):
                continue
            whole = not recorded.startswith(_SAMPLED)
            if (found := self._digest(name, stamp, whole=whole)) == recorded:
                continue
            content, _, mtime = recorded.partition("@")
            if not whole and found.startswith(content):
                yield (
                    f"{self._shown(name)}, which is too large to compare in full, has a new "
                    f"modification time (if it was only touched, run `touch -d @{mtime}` on it)"
                )
            else:
                yield f"{self._shown(name)} has other content"

    def _digest(self, name: str, stamp: FileStat, *, whole: bool) -> str:
        """Return the hash of the `whole` file, or else of samples, with its size and time."""
        # A second write within the same tick of the clock would leave the stamp as it is.
        if abs(time.time_ns() - stamp.ctime_ns) > _CLOCK_TICK_NS:
            self._verified[name] = stamp
        try:
            with self._path(name).open("rb", buffering=0) as file:
                if whole:
                    return hashlib.file_digest(file, "sha256").hexdigest()
                last = max(0, stamp.size - _SAMPLE_BYTES)
                starts = (last * index // (_SAMPLES - 1) for index in range(_SAMPLES))
                sample = b"".join(os.pread(file.fileno(), _SAMPLE_BYTES, at) for at in starts)
        except (FileNotFoundError, PermissionError):
            return "unreadable"
        seconds, nanoseconds = divmod(stamp.mtime_ns, 10**9)
        content = f"{stamp.size} {hashlib.sha256(sample).hexdigest()}"
        return f"{_SAMPLED}{content}@{seconds}.{nanoseconds:09}"

    def _scan(self) -> InputScan:
        """Stamp every file and folder below the roots.

        Links are followed, as an evaluation would follow them, and each folder is read once.
        """
        scan, seen = InputScan({}, {}, {}), dict[tuple[int, int], str]()
        pending = [(name, str(root)) for name, root in self._roots.items()]
        for name, path in pending:
            if path in self._unwatched:
                continue
            try:
                found = os.stat(path)
            except OSError:  # It is gone, or is a link that leads nowhere.
                continue
            stamp = FileStat(found.st_size, found.st_mtime_ns, found.st_ctime_ns, found.st_ino)
            if stat.S_ISREG(found.st_mode):
                scan.files[name] = stamp
            elif stat.S_ISDIR(found.st_mode) and (found.st_dev, found.st_ino) in seen:
                scan.aliases[name] = seen[found.st_dev, found.st_ino]
            elif stat.S_ISDIR(found.st_mode) and ("/" not in name or _holds_data(path)):
                seen[found.st_dev, found.st_ino] = name
                scan.folders[name] = stamp
                with suppress(FileNotFoundError, NotADirectoryError, PermissionError):
                    below = sorted(os.listdir(path))
                    pending += [(f"{name}/{each}", f"{path}/{each}") for each in below]
        return scan

    def _path(self, name: str) -> Path:
        root, _, below = name.partition("/")
        return self._roots.get(root, Path(root)) / below

    def _shown(self, name: str) -> str:
        """Return the file's path, in a form that is safe to put in a message."""
        path = os.fsencode(self._path(name)).decode(errors="replace")
        return one_line(path, 1000)

    def _save(self) -> None:
        if self._file is None:
            return
        stored = {
            "version": FORMAT_VERSION,
            "unwatched": sorted(self._unwatched),
            "digests": self._digests,
            "aliases": self._aliases,
            "verified": self._verified,
            "interrupted": self._interrupted,
        }
        write_atomically(self._file, json.dumps(stored), durable=True, sole_writer=True)


def _differing(before: Mapping[str, T], after: Mapping[str, T]) -> list[str]:
    return sorted({name for name, _ in before.items() ^ after.items()})


def _holds_data(folder: str) -> bool:
    """Say whether to watch `folder`.

    A cache, a campaign, and a link to the user's home or to a folder above itself are not watched.
    """
    if _is_ignored(f"{os.path.basename(folder)}/") or os.path.exists(f"{folder}/{STATE_DIR}"):
        return False
    if not os.path.islink(folder):
        return True
    target = os.path.realpath(folder)
    return not any(path.is_relative_to(target) for path in (Path(folder), Path.home()))


@lru_cache(2**14)
def _is_ignored(name: str) -> bool:
    return IGNORED.match_file(name)
