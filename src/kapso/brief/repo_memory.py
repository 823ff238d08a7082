"""What is known about one commit's code: its shape, and the claims made along its branch."""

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

_Claims = tuple[tuple[int, Claim], ...]
"""Each with the experiment that made it. The one most worth keeping is first."""

_inherited: dict[int, dict[int, _Claims]] = {}
"""By the `id` of a living history, then by experiment, so that no branch is walked twice."""


@dataclass(frozen=True)
class RememberedClaim:
    claim: Claim
    experiment: int
    changed: tuple[str, ...]
    """The evidence that is no longer as it was. Any makes the claim stale."""

    def describe(self) -> str:
        stale = f" (STALE: {', '.join(self.changed)} changed since)" if self.changed else ""
        return f"{self.claim.text} [{', '.join(self.claim.evidence)}]{stale}"


@dataclass(frozen=True)
class RepoMemory:
    experiment: int
    files: Sequence[str]
    claims: tuple[RememberedClaim, ...]
    """The fresh ones first."""

    @classmethod
    def of(
        cls, history: History, experiment: int, content_id: ContentId, files: Sequence[str]
    ) -> "RepoMemory":
        """`content_id` and `files` are those of the experiment's commit."""
        held = _add(_from_ancestors(history, experiment), history.submissions.get(experiment))
        now = {path: content_id(path) for path in {p for _, c in held for p in c.evidence}}
        claims = [
            RememberedClaim(
                claim, author, tuple(p for p, was in claim.evidence.items() if now[p] != was)
            )
            for author, claim in held
        ]
        return cls(experiment, files, tuple(sorted(claims, key=lambda each: bool(each.changed))))

    @cached_property
    def architecture(self) -> list[str]:
        return describe_architecture(self.files)

    def sections(self) -> dict[str, list[RememberedClaim]]:
        sections: dict[str, list[RememberedClaim]] = {ARCHITECTURE: []}
        for each in self.claims:
            sections.setdefault(each.claim.section, []).append(each)
        return sections

    def most_useful(self, about: Collection[str], count: int) -> list[RememberedClaim]:
        """Fresh claims: those on the files `about` first, and otherwise the newest."""
        fresh = [each for each in self.claims if not each.changed]
        fresh.sort(
            key=lambda each: (each.claim.evidence.keys().isdisjoint(about), -each.experiment)
        )
        return fresh[:count]

    def to_json(self) -> str:
        claims = [
            {**each.claim.model_dump(), "experiment": each.experiment, "stale": bool(each.changed)}
            for each in self.claims
        ]
        memory = {"version": _VERSION, "experiment": self.experiment}
        return json.dumps({**memory, ARCHITECTURE: self.architecture, "claims": claims}, indent=1)


def _from_ancestors(history: History, experiment: int) -> _Claims:
    if id(history) not in _inherited:
        _inherited[id(history)] = {}
        weakref.finalize(history, _inherited.pop, id(history))
    known = _inherited[id(history)]
    branch = list(takewhile(lambda id_: id_ not in known, history.ancestry(experiment)))
    held = known.get(history.experiments[branch[-1]].parent if branch else experiment, ())
    for child in reversed(branch):
        parent = history.submissions.get(history.experiments[child].parent)
        held = known[child] = _add(held, parent)
    return held


def _add(held: _Claims, work: Submission | None) -> _Claims:
    """A claim made again replaces the old one. Those whose files changed are the first to go."""
    if work is None or not (held or work.claims):
        return held
    changed = set(work.changed)
    older = sorted(held, key=lambda each: not changed.isdisjoint(each[1].evidence))
    by_text: dict[str, tuple[int, Claim]] = {}
    for each in (*((work.experiment, claim) for claim in work.claims), *older):
        by_text.setdefault(each[1].text.casefold().rstrip("."), each)
    return tuple(by_text.values())[:MOST_CLAIMS]


_FOLDERS = 24
_LINE = 220
_LANDMARKS = {
    "Start reading at": ("README", "CONTRIBUTING", "AGENTS", "CLAUDE", "ARCHITECTURE"),
    "Built by": (
        "pyproject", "setup", "requirements", "package", "Cargo", "go", "Makefile", "CMakeLists",
        "pom", "Dockerfile",
    ),
    "Entry points": ("main", "__main__", "cli", "app", "train", "run", "server", "lib", "index"),
}  # fmt: skip


def describe_architecture(files: Sequence[str]) -> list[str]:
    """At most 30 short lines, whatever the size of the repository."""
    files = sorted(files, key=lambda path: (path.count("/"), file_kind(path), path))
    suffixes = Counter(splitext(path)[1] or basename(path) for path in files)
    kinds = ", ".join(f"{count} {suffix}" for suffix, count in suffixes.most_common(6))
    lines = [f"Files: {len(files)} ({kinds})"]
    for title, stems in _LANDMARKS.items():
        found = [path for path in files if splitext(basename(path))[0] in stems]
        if found := [
            p for p in found if title != "Entry points" or file_kind(p) is FileKind.SOURCE
        ]:
            lines.append(f"{title}: {_some(found)}")
    return [one_line(line, _LINE) for line in (*lines, *_folders(files))]


def _folders(files: Sequence[str]) -> list[str]:
    """The folders with the most code, and the root."""
    folders: dict[str, list[str]] = defaultdict(list)
    for path in files:
        folders[dirname(path)].append(basename(path))
    code = Counter(dirname(path) for path in files if file_kind(path) is FileKind.SOURCE)
    ranked = sorted(folders, key=lambda name: (name != "", -code[name], name))
    lines = [f"{name or '.'}/: {_some(folders[name])}" for name in sorted(ranked[:_FOLDERS])]
    return lines + [f"and {len(ranked) - _FOLDERS} more folders"] * (len(ranked) > _FOLDERS)


def _some(names: Iterable[str], most: int = 8) -> str:
    names = [name for name in names if name != "__init__.py"] or ["__init__.py"]
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more
