"""What is kept of a campaign, and the store that keeps it."""

import hashlib
import json
import re
from functools import cached_property
from pathlib import Path

from pydantic import ValidationError

from kapso.errors import InputError
from kapso.files import write_atomically
from kapso.journal.objective import Objective
from kapso.journal.records import ExperimentStatus, Operator
from kapso.lessons.cards import FAMILY, Scope
from kapso.lessons.code_change import CodeChange
from kapso.lessons.layout import TRAJECTORIES
from kapso.record import Record

VERSION = 1
ID = re.compile(r"[A-Za-z0-9][\w.-]{0,99}", re.ASCII)


class Runs(Record):
    """What the evaluator said of one version of the code. Never the holdout."""

    scores: tuple[float, ...] = ()
    failures: int = 0
    shortfall: float = 0.0
    """How far it is from keeping the constraints. 0 only if it keeps them."""


class Step(Record):
    """An experiment, or the baseline."""

    id: int
    parent: int
    base: int
    """The code before its idea, however much debugging that took."""
    commit: str
    operator: Operator
    status: ExperimentStatus
    """`invalid` also for whatever was built on an invalid experiment."""
    score: float | None
    runs: Runs
    summary: str = ""
    error: str = ""
    change: CodeChange = CodeChange()
    repair: CodeChange | None = None
    """From its parent, if that failed."""
    used: tuple[str, ...] = ()
    trials: dict[str, Runs] = {}
    """By card: the tuner's trial of its values."""


class Trajectory(Record):
    version: int = VERSION
    id: str = ""
    digest: str = ""
    """`fingerprint()` as it was at the import."""
    campaign: str
    """The same for a copy of the campaign, and after a resume."""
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
        """Of what was measured. Words are left out, since what is masked in them can vary."""
        facts = {"parent", "base", "commit", "status", "score", "runs", "trials", "used"}
        fields = {"campaign", "winner", "confirmed"}
        kept = [
            self.model_dump(include=fields),
            *(s.model_dump(include=facts) for s in self.steps.values()),
        ]
        return short_hash(kept, 12)

    @property
    def home(self) -> Scope:
        """Families keep their cards apart. Without one, each scope has its own."""
        return {FAMILY: self.scope[FAMILY]} if FAMILY in self.scope else self.scope

    @cached_property
    def lineage(self) -> list[int]:
        """The ideas that make up the winner, the first one first."""
        line, id_ = [], self.winner
        while id_ and id_ in self.steps:
            line.append(id_)
            id_ = min(self.steps[id_].base, id_ - 1)
        return line[::-1]


class TrajectoryStore:
    def __init__(self, bank: Path) -> None:
        self._folder = bank / TRAJECTORIES

    def get(self, id_: str) -> Trajectory | None:
        file = self._folder / f"{id_}.json"
        if not (ID.fullmatch(id_) and file.is_file()):
            return None
        try:
            fields = json.loads(file.read_bytes())
            if fields["version"] <= VERSION:
                return Trajectory.model_validate(fields)
        except (ValidationError, ValueError, TypeError, KeyError, RecursionError):
            raise InputError(
                f"{file} is damaged. Delete it, and learn from the campaign."
            ) from None
        raise InputError(f"{file} was written by a newer Kapso. Upgrade Kapso to read it.")

    def add(self, trajectory: Trajectory) -> None:
        if not (file := self._folder / f"{trajectory.id}.json").exists():
            write_atomically(file, trajectory.model_dump_json().encode())


def short_hash(value: object, length: int) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:length]
