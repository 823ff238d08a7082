"""The repository memory holds what is known about one commit's code.

That is its layout, and the claims that agents made along its branch. A claim goes stale when a file
that it cites changes.
"""

import json
import weakref
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile
from posixpath import basename, dirname, splitext

from kapso.brief.agent_report import ContentId
from kapso.brief.file_ranking import FileKind, file_kind
from kapso.journal.history import History
from kapso.journal.records import Claim, Submission
from kapso.text import one_line

ARCHITECTURE = "architecture"
MOST_CLAIMS = 60
_VERSION = 1
_MOST_FOLDERS = 24
_LONGEST_LINE = 220
_KEY_FILES = {
    "Start reading at": ("README", "CONTRIBUTING", "AGENTS", "CLAUDE", "ARCHITECTURE"),
    "Built by": (
        "pyproject", "setup", "requirements", "package", "Cargo", "go", "Makefile", "CMakeLists",
        "pom", "Dockerfile",
    ),
    "Entry points": ("main", "__main__", "cli", "app", "train", "run", "server", "lib", "index"),
}  # fmt: skip

_Claims = tuple[tuple[int, Claim], ...]
"""Claims, each with the experiment that made it. The one most worth keeping is first."""

_inherited: dict[int, dict[int, _Claims]] = {}
"""A cache by the `id` of a living history, then by experiment, so no branch is walked twice."""


@dataclass(frozen=True)
class RememberedClaim:
    """A claim, the experiment that made it, and whether its evidence has changed since."""

    claim: Claim
    experiment: int
    changed: tuple[str, ...]
    """The cited files that have changed since. Any such file makes the claim stale."""

    def describe(self) -> str:
        """Return the claim as one line, with its evidence and a warning if it is stale."""
        stale = f" (STALE: {', '.join(self.changed)} changed since)" if self.changed else ""
        return f"{self.claim.text} [{', '.join(self.claim.evidence)}]{stale}"


@dataclass(frozen=True)
class RepoMemory:
    """What is known about the code of one experiment: its architecture and agents' claims."""

    experiment: int
    files: Sequence[str]
    claims: tuple[RememberedClaim, ...]
    """The fresh claims come first, then the stale ones."""

    @classmethod
    def of(
        cls, history: History, experiment: int, content_id: ContentId, files: Sequence[str]
    ) -> "RepoMemory":
        """Collect an experiment's memory. `content_id` and `files` are those of its commit."""
        inherited = _add_claims(
            _from_ancestors(history, experiment), history.submissions.get(experiment)
        )
        now = {path: content_id(path) for path in {p for _, c in inherited for p in c.evidence}}
        claims = [
            RememberedClaim(
                claim, author, tuple(p for p, was in claim.evidence.items() if now[p] != was)
            )
            for author, claim in inherited
        ]
        return cls(experiment, files, tuple(sorted(claims, key=lambda each: bool(each.changed))))

    @cached_property
    def architecture(self) -> list[str]:
        """The repository's layout in at most 30 short lines, from the names of its files alone."""
        files = sorted(self.files, key=lambda path: (path.count("/"), file_kind(path), path))
        suffixes = Counter(splitext(path)[1] or basename(path) for path in files)
        kinds = ", ".join(f"{count} {suffix}" for suffix, count in suffixes.most_common(6))
        lines = [f"Files: {len(files)} ({kinds})"]
        for title, stems in _KEY_FILES.items():
            found = [path for path in files if splitext(basename(path))[0] in stems]
            if title == "Entry points":
                found = [path for path in found if file_kind(path) is FileKind.SOURCE]
            if found:
                lines.append(f"{title}: {_list_some(found)}")
        return [one_line(line, _LONGEST_LINE) for line in (*lines, *_describe_folders(files))]

    def sections(self) -> dict[str, list[RememberedClaim]]:
        """Group the claims by section. The architecture is always one of the sections."""
        sections: dict[str, list[RememberedClaim]] = {ARCHITECTURE: []}
        for each in self.claims:
            sections.setdefault(each.claim.section, []).append(each)
        return sections

    def most_useful(self, about: Collection[str], count: int) -> list[RememberedClaim]:
        """Return `count` fresh claims: first those on the files in `about`, then the newest."""
        fresh = [each for each in self.claims if not each.changed]
        fresh.sort(
            key=lambda each: (each.claim.evidence.keys().isdisjoint(about), -each.experiment)
        )
        return fresh[:count]

    def to_json(self) -> str:
        """Return the memory in its stored form."""
        claims = [
            {**each.claim.model_dump(), "experiment": each.experiment, "stale": bool(each.changed)}
            for each in self.claims
        ]
        memory = {"version": _VERSION, "experiment": self.experiment}
        return json.dumps({**memory, ARCHITECTURE: self.architecture, "claims": claims}, indent=1)


def _from_ancestors(history: History, experiment: int) -> _Claims:
    """Return the claims that an experiment inherits from its ancestors."""
    if id(history) not in _inherited:
        _inherited[id(history)] = {}
        weakref.finalize(history, _inherited.pop, id(history))
    known = _inherited[id(history)]
    branch = list(takewhile(lambda id_: id_ not in known, history.ancestry(experiment)))
    inherited = known.get(history.experiments[branch[-1]].parent if branch else experiment, ())
    for child in reversed(branch):
        parent = history.submissions.get(history.experiments[child].parent)
        inherited = known[child] = _add_claims(inherited, parent)
    return inherited


def _add_claims(inherited: _Claims, submission: Submission | None) -> _Claims:
    """Put a submission's claims before the inherited ones, and drop what exceeds the limit.

    A claim made again replaces the old one. Those whose files changed are the first to go.
    """
    if submission is None or not (inherited or submission.claims):
        return inherited
    changed = set(submission.changed)
    older = sorted(inherited, key=lambda each: not changed.isdisjoint(each[1].evidence))
    by_text: dict[str, tuple[int, Claim]] = {}
    for each in (*((submission.experiment, claim) for claim in submission.claims), *older):
        by_text.setdefault(each[1].text.casefold().rstrip("."), each)
    return tuple(by_text.values())[:MOST_CLAIMS]


def _describe_folders(files: Sequence[str]) -> list[str]:
    """Return a line for the root and for each of the folders with the most code."""
    folders: dict[str, list[str]] = defaultdict(list)
    for path in files:
        folders[dirname(path)].append(basename(path))
    code = Counter(dirname(path) for path in files if file_kind(path) is FileKind.SOURCE)
    ranked = sorted(folders, key=lambda name: (name != "", -code[name], name))
    lines = [
        f"{name or '.'}/: {_list_some(folders[name])}" for name in sorted(ranked[:_MOST_FOLDERS])
    ]
    return lines + [f"and {len(ranked) - _MOST_FOLDERS} more folders"] * (
        len(ranked) > _MOST_FOLDERS
    )


def _list_some(names: Iterable[str], most: int = 8) -> str:
    names = [name for name in names if name != "__init__.py"] or ["__init__.py"]
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more
