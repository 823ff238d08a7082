"""A trajectory is what the bank keeps of a campaign, so that its folder is no longer needed."""

import hashlib
import json
import re
from functools import cached_property
from pathlib import Path

from kapso.errors import InputError
from kapso.files import write_atomically
from kapso.journal.objective import Objective
from kapso.journal.records import ExperimentStatus, Operator
from kapso.lessons.bank import TRAJECTORIES
from kapso.lessons.cards import FAMILY, Scope
from kapso.lessons.code_change import CodeChange
from kapso.record import Record

VERSION = 1
ID = re.compile(r"[A-Za-z0-9][\w.-]{0,99}", re.ASCII)


class Runs(Record):
    """What the evaluator said of one version of the code. Holdout runs are never among them."""

    scores: tuple[float, ...] = ()
    failures: int = 0
    shortfall: float = 0.0
    """How far the code is from keeping the constraints. 0 only if it keeps them."""


class Step(Record):
    """An experiment, or the baseline."""

    id: int
    parent: int
    base: int
    """The step that held the code before this one's idea, however much debugging that took."""
    commit: str
    operator: Operator
    status: ExperimentStatus
    """This is also `invalid` for whatever was built on an invalid experiment."""
    score: float | None
    runs: Runs
    summary: str = ""
    error: str = ""
    change: CodeChange = CodeChange()
    repair: CodeChange | None = None
    """The change from its parent, if the parent failed."""
    used: tuple[str, ...] = ()
    """The cards that its agent says it applied."""
    trials: dict[str, Runs] = {}
    """The tuner's trial of each card's values, by the card's id."""


class Trajectory(Record):
    """A finished campaign's goal, its experiments with their scores, and its winner."""

    version: int = VERSION
    id: str = ""
    digest: str = ""
    """`fingerprint()` as it was at the import."""
    campaign: str
    """Identifies the campaign. It is the same for a copy, and after a resume."""
    goal: str
    objective: Objective
    scope: Scope
    winner: int
    confirmed: bool | None
    """Whether the winner's gain held in fresh runs, and on the holdout if there is one."""
    has_holdout: bool
    served: tuple[str, ...]
    steps: dict[int, Step]

    def fingerprint(self) -> str:
        """Hash what was measured. Text is left out, since what is masked in it can vary."""
        facts = {"parent", "base", "commit", "status", "score", "runs", "trials", "used"}
        fields = {"campaign", "winner", "confirmed"}
        kept = [
            self.model_dump(include=fields),
            *(s.model_dump(include=facts) for s in self.steps.values()),
        ]
        return short_hash(kept, 12)

    @property
    def family_scope(self) -> Scope:
        """The scope whose cards this campaign may add to: its family, or else its whole scope."""
        return {FAMILY: self.scope[FAMILY]} if FAMILY in self.scope else self.scope

    @cached_property
    def lineage(self) -> list[int]:
        """The steps whose ideas make up the winner, the earliest first."""
        line, id_ = [], self.winner
        while id_ and id_ in self.steps:
            line.append(id_)
            id_ = min(self.steps[id_].base, id_ - 1)
        return line[::-1]


class TrajectoryStore:
    """The trajectories in a bank's local folder, one JSON file each."""

    def __init__(self, bank: Path) -> None:
        self._folder = bank / TRAJECTORIES

    def get(self, id_: str) -> Trajectory | None:
        """Return a stored trajectory, or None. Raises `InputError` if it cannot be read."""
        file = self._folder / f"{id_}.json"
        if not (ID.fullmatch(id_) and file.is_file()):
            return None
        try:
            fields = json.loads(file.read_bytes())
            if fields["version"] <= VERSION:
                return Trajectory.model_validate(fields)
        except (ValueError, TypeError, KeyError, RecursionError):
            raise InputError(
                f"{file} is damaged. Delete it, and learn from the campaign."
            ) from None
        raise InputError(f"{file} was written by a newer Kapso. Upgrade Kapso to read it.")

    def add(self, trajectory: Trajectory) -> None:
        """Store a trajectory, unless its id is stored already."""
        if not (file := self._folder / f"{trajectory.id}.json").exists():
            write_atomically(file, trajectory.model_dump_json())


def short_hash(value: object, length: int) -> str:
    """Return the first `length` hex digits of a JSON value's hash."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:length]
