"""What is known about one commit's code: its shape, and the claims made along its branch."""

import json
import weakref
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile

from kapso.brief.agent_report import ContentId, read_report
from kapso.brief.architecture import describe_architecture
from kapso.journal.history import History
from kapso.journal.records import Claim, Submission

__all__ = ["ARCHITECTURE", "MOST_CLAIMS", "Recalled", "RepoMemory", "read_report"]

ARCHITECTURE = "architecture"
MOST_CLAIMS = 60
_VERSION = 1

_Claims = tuple[tuple[int, Claim], ...]
"""Each with the experiment that made it. The one most worth keeping is first."""

_inherited: dict[int, dict[int, _Claims]] = {}
"""By the `id` of a living history, then by experiment, so that no branch is walked twice."""


@dataclass(frozen=True)
class Recalled:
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
    claims: tuple[Recalled, ...]
    """The fresh ones first."""

    @classmethod
    def of(
        cls, history: History, experiment: int, content_id: ContentId, files: Sequence[str]
    ) -> "RepoMemory":
        """`content_id` and `files` are those of the experiment's commit."""
        held = _add(_from_ancestors(history, experiment), history.submissions.get(experiment))
        now = {path: content_id(path) for path in {p for _, c in held for p in c.evidence}}
        claims = [
            Recalled(claim, author, tuple(p for p, was in claim.evidence.items() if now[p] != was))
            for author, claim in held
        ]
        return cls(experiment, files, tuple(sorted(claims, key=lambda each: bool(each.changed))))

    @cached_property
    def architecture(self) -> list[str]:
        return describe_architecture(self.files)

    def sections(self) -> dict[str, list[Recalled]]:
        sections: dict[str, list[Recalled]] = {ARCHITECTURE: []}
        for each in self.claims:
            sections.setdefault(each.claim.section, []).append(each)
        return sections

    def most_useful(self, about: Collection[str], count: int) -> list[Recalled]:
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
