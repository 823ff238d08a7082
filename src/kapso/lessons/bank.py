"""The bank's git repository. A change is one commit; the working files follow it."""

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import pygit2
from pygit2.enums import FileMode, RepositoryOpenFlag, RepositoryState

from kapso.errors import InputError, KapsoError
from kapso.files import locked, write_atomically
from kapso.lessons import card_file
from kapso.lessons.cards import Card
from kapso.lessons.layout import CARDS, LEARNERS, LOCAL, MARKER, card_id, card_path

FORMAT = 1
BRANCH = "main"
_OWN = (".", "README", "LICENSE", CARDS, LEARNERS, MARKER)
"""How the names in a folder or a repository begin that may become a bank."""

Files = Mapping[str, bytes | None]
"""None deletes the file."""


class BankBusy(KapsoError):
    """Another process is writing to the bank."""


class Bank:
    def __init__(self, home: Path) -> None:
        self.home = home
        if not (home / ".git").exists():
            raise InputError(f"There is no lesson bank in {home}. Make one with `kapso learn`.")
        self._folders: dict[tuple[str, str], pygit2.Tree | None] = {}
        with self.readable():
            self.git = pygit2.Repository(str(home), RepositoryOpenFlag.NO_SEARCH)
            self.check_format(self.head)

    @classmethod
    def create(cls, home: Path) -> "Bank":
        """The bank in `home`, which is made if there is none."""
        if home.is_file() or (
            not any((home / name).exists() for name in (MARKER, f"{LOCAL}/lock"))
            and any(not item.name.startswith(_OWN) for item in home.glob("*"))
        ):
            raise InputError(f"{home} holds something else. Name a bank, or a new folder for one.")
        with _locked(home, wait=True):
            if not (home / ".git").exists():  # it appears whole, or not at all
                fresh = home / LOCAL / f"new-{os.urandom(4).hex()}"
                pygit2.init_repository(str(fresh), initial_head=BRANCH)
                (fresh / ".git").rename(home / ".git")
                fresh.rmdir()
        return cls(home)

    @property
    def head(self) -> str | None:
        return None if self.git.head_is_unborn else str(self.git.head.target)

    @contextmanager
    def readable(self) -> Iterator[None]:
        try:
            yield
        except (pygit2.GitError, KeyError) as error:
            raise KapsoError(
                f"The bank in {self.home} is damaged or in use by git ({error}). "
                "Check it with `git fsck`, or clone it again."
            ) from None

    def check_format(self, commit: str | None) -> None:
        try:
            newer = json.loads(self.read(commit, MARKER) or '{"format": 1}')["format"] > FORMAT
        except (ValueError, TypeError, KeyError):
            raise InputError(f"{self.home / MARKER} is broken. Restore it with git.") from None
        if newer:
            raise InputError(
                f"The bank in {self.home} was written by a newer Kapso. Upgrade Kapso."
            )

    def read(self, commit: str | None, path: str) -> bytes | None:
        parent, _, name = path.rpartition("/")
        folder = self._folder(commit, parent)
        found = folder[name] if folder is not None and name and name in folder else None
        return found.data if isinstance(found, pygit2.Blob) else None

    def names(self, folder: str) -> list[str]:
        """Of the files in a folder at the head."""
        return [item.name or "" for item in self._folder(self.head, folder) or ()]

    def is_bank(self, commit: str) -> bool:
        tree = self._tree(commit)
        return MARKER in tree or all((item.name or "").startswith(_OWN) for item in tree)

    def card(self, commit: str | None, id_: str) -> Card | None:
        path = card_path(id_)
        return self.parsed(path, self.read(commit, path))

    def parsed(self, path: str, content: bytes | None, where: str | None = None) -> Card | None:
        id_ = card_id(path)
        if id_ is None or content is None:
            return None
        return card_file.parse(id_, content, f"{path} in {where or self.home}")

    def changed(self, old: str | None, new: str | None) -> list[str]:
        if not (old and new):
            whole = old or new
            diff = self._tree(whole).diff_to_tree() if whole else None
        else:
            diff = self._tree(old).diff_to_tree(self._tree(new))
        return list(dict.fromkeys(delta.new_file.path for delta in diff.deltas)) if diff else []

    def changed_cards(self, old: str | None, new: str | None) -> list[str]:
        return [id_ for id_ in map(card_id, self.changed(old, new)) if id_]

    @contextmanager
    def writing(self, *, wait: bool = True) -> Iterator[None]:
        """Hold the bank, with whatever a person has edited committed."""
        with _locked(self.home, wait=wait), self.readable():
            if self._pending.exists():
                self._recover()
            if edits := self._edits():
                self.commit(edits, "Take in cards that were edited by hand")
            yield

    def commit(self, files: Files, message: str, also_after: Sequence[str] = ()) -> str:
        """While `writing`."""
        head, index = self.head, pygit2.Index()
        if head:
            index.read_tree(self._tree(head))
        if self.read(head, MARKER) is None:
            files = {MARKER: json.dumps({"format": FORMAT}).encode() + b"\n", **files}
        for path, content in files.items():
            if content is not None:
                index.add(pygit2.IndexEntry(path, self.git.create_blob(content), FileMode.BLOB))
            elif path in index:
                index.remove(path)
        author = pygit2.Signature("Kapso", "kapso@localhost")
        parents = [pygit2.Oid(hex=each) for each in (head, *also_after) if each]
        tree = index.write_tree(self.git)
        commit = str(self.git.create_commit(None, author, author, message, tree, parents))
        self.advance(commit)
        return commit

    def advance(self, commit: str) -> None:
        """Move the head, in one step. After a kill, the next writer brings the files along."""
        old, target = self.head, self.git.references["HEAD"].target
        if not isinstance(target, str):
            raise InputError(f"The bank in {self.home} is on no branch. Run `git switch` there.")
        write_atomically(self._pending, json.dumps([old, commit]).encode())
        self.git.references.create(target, commit, force=True)
        self._check_out(old, commit)

    def merged(
        self, path: str, base: bytes | None, ours: bytes | None, theirs: bytes | None
    ) -> bytes | None:
        """An edit outlasts a deletion. Of a file that is no card, ours stays."""
        if base in (ours, theirs) or ours == theirs:
            return theirs if ours == base else ours
        own, their = self.parsed(path, ours), self.parsed(path, theirs)
        if not (own and their):
            return ours or theirs
        try:
            earlier = self.parsed(path, base)
        except card_file.BrokenCard:  # both have mended it
            earlier = None
        return card_file.render(card_file.merge(earlier, own, their)).encode()

    @property
    def _pending(self) -> Path:
        return self.home / LOCAL / "pending.json"

    def _recover(self) -> None:
        git = Path(self.git.path)
        for stale in [git / "index.lock", *git.glob("refs/heads/**/*.lock")]:
            stale.unlink(missing_ok=True)
        old, new = json.loads(self._pending.read_bytes())
        head = self.head
        if head and (head == new or self.git.descendant_of(head, new)):
            self._check_out(old, head)
        self._pending.unlink(missing_ok=True)

    def _check_out(self, old: str | None, new: str) -> None:
        index = self.git.index
        index.read()
        for path in self.changed(old, new):
            if _is_foreign(path):
                continue
            file, content, found = self.home / path, self.read(new, path), self._on_disk(path)
            wanted = self.merged(path, self.read(old, path), found, content)
            if wanted is None:
                file.unlink(missing_ok=True)
            elif wanted != found:
                write_atomically(file, wanted, scratch=self.home / LOCAL)
            if content is None:
                if path in index:
                    index.remove(path)
            elif wanted == content:
                index.add(path)  # with its time and size, which keep the next look for edits quick
            else:
                index.add(pygit2.IndexEntry(path, self.git.create_blob(content), FileMode.BLOB))
        index.write()
        self._pending.unlink()

    def _edits(self) -> Files:
        """Raises `BrokenCard`."""
        head, states = self.head, self.git.status()
        if states and self.git.state() != RepositoryState.NONE:
            raise InputError(
                f"A git merge or rebase is under way in {self.home}. Finish or abort it."
            )
        paths = (path for path in states if card_id(path) or path.startswith(f"{LEARNERS}/"))
        found = {path: self._on_disk(path) for path in paths}
        edits = {
            path: content for path, content in found.items() if content != self.read(head, path)
        }
        for path, content in edits.items():
            self.parsed(path, content)
        return edits

    def _on_disk(self, path: str) -> bytes | None:
        file = self.home / path
        return file.read_bytes() if file.is_file() else None

    def _tree(self, commit: str) -> pygit2.Tree:
        return self.git[commit].peel(pygit2.Tree)

    def _folder(self, commit: str | None, path: str) -> pygit2.Tree | None:
        """Kept, since libgit2 would unpack a large one again for each file."""
        if commit and (commit, path) not in self._folders:
            tree = self._tree(commit)
            found = tree / path if path and path in tree else None if path else tree
            self._folders[commit, path] = found if isinstance(found, pygit2.Tree) else None
        return self._folders[commit, path] if commit else None


def _is_foreign(path: str) -> bool:
    """A fetched commit must not write outside the bank, nor into git's files or the local ones."""
    return not {"", ".", "..", ".git", LOCAL}.isdisjoint(path.lower().split("/"))


@contextmanager
def _locked(home: Path, *, wait: bool) -> Iterator[None]:
    local = home / LOCAL
    if not (local / ".gitignore").exists():
        write_atomically(local / ".gitignore", b"*\n")
    busy = None if wait else BankBusy(f"Another process is writing to {home}. Try again.")
    with locked(local / "lock", busy=busy):
        yield
