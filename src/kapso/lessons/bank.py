"""The bank is a git repository of cards. Each change is one commit, and the files follow it.

People may edit the files by hand. The next writer commits their edits first.
"""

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

MARKER = "bank.json"
CARDS = "cards"
RECEIPTS = "lessons"
LEARNERS = "learners"

LOCAL = ".local"
"""This folder is never committed, so never pushed. A clone works without it."""
TRAJECTORIES = f"{LOCAL}/trajectories"
REPORTS = f"{LOCAL}/reports"
CACHE = f"{LOCAL}/cache"

FORMAT = 1
BRANCH = "main"
_BANK_NAMES = (".", "README", "LICENSE", CARDS, LEARNERS, MARKER)
"""A folder or a repository may become a bank only if every name in it begins like this."""

Files = Mapping[str, bytes | None]
"""The new content by path. None deletes the file."""


def card_path(id_: str) -> str:
    """Return the path of a card's file within the bank."""
    return f"{CARDS}/{id_}.md"


def card_id(path: str) -> str | None:
    """Return the id of the card at `path`. None for another file, such as an editor's copy."""
    folder, _, name = path.partition("/")
    is_card = folder == CARDS and name.endswith(".md") and "/." not in path
    return name.removesuffix(".md") if is_card else None


class BankBusy(KapsoError):
    """Another process is writing to the bank."""


class Bank:
    """The lesson bank in the folder `home`. A commit of None stands for the empty bank."""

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
        """Open the bank in `home`, and make it first if there is none."""
        if home.is_file() or (
            not any((home / name).exists() for name in (MARKER, f"{LOCAL}/lock"))
            and any(not item.name.startswith(_BANK_NAMES) for item in home.glob("*"))
        ):
            raise InputError(f"{home} holds something else. Name a bank, or a new folder for one.")
        with _locked(home, wait=True):
            if not (home / ".git").exists():  # renamed into place, so a kill leaves no half
                fresh = home / LOCAL / f"new-{os.urandom(4).hex()}"
                pygit2.init_repository(str(fresh), initial_head=BRANCH)
                (fresh / ".git").rename(home / ".git")
                fresh.rmdir()
        return cls(home)

    @property
    def head(self) -> str | None:
        """The latest commit, or None while there is none."""
        return None if self.git.head_is_unborn else str(self.git.head.target)

    @contextmanager
    def readable(self) -> Iterator[None]:
        """Turn git's errors within the block into a message that the bank is damaged."""
        try:
            yield
        except (pygit2.GitError, KeyError) as error:
            raise KapsoError(
                f"The bank in {self.home} is damaged or in use by git ({error}). "
                "Check it with `git fsck`, or clone it again."
            ) from None

    def check_format(self, commit: str | None) -> None:
        """Raise `InputError` unless this version of Kapso can read the bank at `commit`."""
        try:
            newer = json.loads(self.read(commit, MARKER) or '{"format": 1}')["format"] > FORMAT
        except (ValueError, TypeError, KeyError):
            raise InputError(f"{self.home / MARKER} is broken. Restore it with git.") from None
        if newer:
            raise InputError(
                f"The bank in {self.home} was written by a newer Kapso. Upgrade Kapso."
            )

    def read(self, commit: str | None, path: str) -> bytes | None:
        """Return the content of a file at `commit`, or None if it is absent."""
        parent, _, name = path.rpartition("/")
        folder = self._folder(commit, parent)
        found = folder[name] if folder is not None and name and name in folder else None
        return found.data if isinstance(found, pygit2.Blob) else None

    def names(self, folder: str) -> list[str]:
        """Return the names of the files in a folder at the head."""
        return [item.name or "" for item in self._folder(self.head, folder) or ()]

    def is_bank(self, commit: str) -> bool:
        """Tell whether `commit` holds a bank, or nothing that would be out of place in one."""
        tree = self._tree(commit)
        return MARKER in tree or all((item.name or "").startswith(_BANK_NAMES) for item in tree)

    def card(self, commit: str | None, id_: str) -> Card | None:
        """Return a card as it is at `commit`, or None if it is absent."""
        path = card_path(id_)
        return self.parse_card(path, self.read(commit, path))

    def parse_card(self, path: str, content: bytes | None, where: str | None = None) -> Card | None:
        """Parse a file's content, or return None if the file is absent or is not a card.

        Raises `BrokenCard`, whose message says `where` the file came from.
        """
        id_ = card_id(path)
        if id_ is None or content is None:
            return None
        return card_file.parse(id_, content, f"{path} in {where or self.home}")

    def changed(self, old: str | None, new: str | None) -> list[str]:
        """Return the paths that differ between two commits."""
        if old and new:
            diff = self._tree(old).diff_to_tree(self._tree(new))
        elif only := old or new:
            diff = self._tree(only).diff_to_tree()
        else:
            return []
        return list(dict.fromkeys(delta.new_file.path for delta in diff.deltas))

    def changed_cards(self, old: str | None, new: str | None) -> list[str]:
        """Return the ids of the cards that differ between two commits."""
        return [id_ for id_ in map(card_id, self.changed(old, new)) if id_]

    @contextmanager
    def writing(self, *, wait: bool = True) -> Iterator[None]:
        """Hold the bank's lock, after committing whatever a person has edited.

        Without `wait`, raises `BankBusy` if another process has the lock.
        """
        with _locked(self.home, wait=wait), self.readable():
            if self._pending.exists():
                self._recover()
            if edits := self._edits():
                self.commit(edits, "Take in cards that were edited by hand")
            yield

    def commit(self, files: Files, message: str, also_after: Sequence[str] = ()) -> str:
        """Commit `files` to the bank. Call this inside `writing()`, which holds the lock.

        `also_after` names the other parents of a merge.
        """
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
        """Move the head to `commit` in one step, and then update the files.

        After a kill, the next writer finishes updating them.
        """
        old, target = self.head, self.git.references["HEAD"].target
        if not isinstance(target, str):
            raise InputError(f"The bank in {self.home} is on no branch. Run `git switch` there.")
        write_atomically(self._pending, json.dumps([old, commit]).encode())
        self.git.references.create(target, commit, force=True)
        self._check_out(old, commit)

    def merge_file(
        self, path: str, base: bytes | None, ours: bytes | None, theirs: bytes | None
    ) -> bytes | None:
        """Merge two versions of a file. None stands for an absent one.

        An edit wins over a deletion. Where both sides changed a file that is not a card, ours
        stays.
        """
        if base in (ours, theirs) or ours == theirs:
            return theirs if ours == base else ours
        own, their = self.parse_card(path, ours), self.parse_card(path, theirs)
        if not (own and their):
            return ours or theirs
        try:
            earlier = self.parse_card(path, base)
        except card_file.BrokenCard:  # both sides have repaired it
            earlier = None
        return card_file.render(card_file.merge(earlier, own, their)).encode()

    @property
    def _pending(self) -> Path:
        return self.home / LOCAL / "pending.json"

    def _recover(self) -> None:
        """Finish the `advance` of a writer that was killed."""
        git = Path(self.git.path)
        for stale in [git / "index.lock", *git.glob("refs/heads/**/*.lock")]:
            stale.unlink(missing_ok=True)
        old, new = json.loads(self._pending.read_bytes())
        head = self.head
        if head and (head == new or self.git.descendant_of(head, new)):
            self._check_out(old, head)
        self._pending.unlink(missing_ok=True)

    def _check_out(self, old: str | None, new: str) -> None:
        """Bring the files and the index from `old` to `new`, and keep a person's edits."""
        index = self.git.index
        index.read()
        for path in self.changed(old, new):
            if _is_off_limits(path):
                continue
            file, content, found = self.home / path, self.read(new, path), self._on_disk(path)
            wanted = self.merge_file(path, self.read(old, path), found, content)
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
        """Return the cards and prompts that a person has edited. Raises `BrokenCard`."""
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
            self.parse_card(path, content)
        return edits

    def _on_disk(self, path: str) -> bytes | None:
        file = self.home / path
        return file.read_bytes() if file.is_file() else None

    def _tree(self, commit: str) -> pygit2.Tree:
        return self.git[commit].peel(pygit2.Tree)

    def _folder(self, commit: str | None, path: str) -> pygit2.Tree | None:
        """Return a folder's tree. It is cached, as libgit2 would unpack it again for each file."""
        if commit and (commit, path) not in self._folders:
            tree = self._tree(commit)
            found = (tree / path if path in tree else None) if path else tree
            self._folders[commit, path] = found if isinstance(found, pygit2.Tree) else None
        return self._folders[commit, path] if commit else None


def _is_off_limits(path: str) -> bool:
    """Tell whether a fetched path leads out of the bank, or into git's or the local files."""
    return not {"", ".", "..", ".git", LOCAL}.isdisjoint(path.lower().split("/"))


@contextmanager
def _locked(home: Path, *, wait: bool) -> Iterator[None]:
    local = home / LOCAL
    if not (local / ".gitignore").exists():
        write_atomically(local / ".gitignore", b"*\n")
    busy = None if wait else BankBusy(f"Another process is writing to {home}. Try again.")
    with locked(local / "lock", busy=busy):
        yield
