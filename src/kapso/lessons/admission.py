"""The checks that a lesson passes before anything is written."""

import json
from collections.abc import Iterable, Iterator
from functools import cache

from kapso.errors import InputError
from kapso.lessons.bank import Bank
from kapso.lessons.card_file import BrokenCard, parse, render
from kapso.lessons.cards import Card
from kapso.lessons.effects import level
from kapso.lessons.layout import RECEIPTS
from kapso.lessons.ledger import LedgerEntry
from kapso.lessons.trajectory import Trajectory, TrajectoryStore


def learned_as(trajectory: Trajectory, bank: Bank) -> str | None:
    """The id under which any member of the team learned it. Refuses an id of other content."""
    receipts = [name.removesuffix(".json").partition("@") for name in bank.names(RECEIPTS)]
    stored = TrajectoryStore(bank.home).get(trajectory.id)
    digests = {stored.digest} if stored else {d for id_, _, d in receipts if id_ == trajectory.id}
    if digests and trajectory.digest not in digests:
        raise InputError(
            f"The trajectory {trajectory.id} is already in the bank, with other content. "
            "Pass another trajectory_id, or none."
        )
    return next((id_ for id_, _, digest in receipts if digest == trajectory.digest), None)


def receipt(trajectory: Trajectory, learner_version: str) -> dict[str, bytes]:
    """What a clone knows of a campaign whose trajectory it does not have."""
    facts = trajectory.model_dump(include={"id", "digest", "campaign", "goal", "scope"}) | {
        "objective": trajectory.objective.describe(),
        "learner_version": learner_version,
        "commits": {step.id: step.commit for step in trajectory.steps.values()},
    }
    path = f"{RECEIPTS}/{trajectory.id}@{trajectory.digest}.json"
    return {path: json.dumps(facts, indent=1, ensure_ascii=False).encode() + b"\n"}


def problems(
    trajectory: Trajectory, cards: Iterable[Card], store: TrajectoryStore
) -> Iterator[str]:
    """Checks the cards as they will be read back, with every row whose trajectory is at hand."""
    if trajectory.fingerprint() != trajectory.digest:
        yield f"The stored trajectory {trajectory.id} was changed after its import."
    stored = cache(store.get)
    for card in cards:
        try:
            ledger = parse(card.id, render(card).encode(), card.id).ledger
        except BrokenCard as error:
            yield str(error)
            continue
        for entry in ledger:
            source = trajectory if entry.trajectory == trajectory.id else stored(entry.trajectory)
            if source and source.campaign == entry.campaign and (fault := _fault(entry, source)):
                yield f"{card.id} cites experiment {entry.experiment} of {source.id}, {fault}."


def _fault(entry: LedgerEntry, source: Trajectory) -> str | None:
    step, base = source.steps.get(entry.experiment), source.steps.get(entry.base)
    if step is None or base is None or "invalid" in (step.status, base.status):
        return "which is missing or invalid, or whose base is"
    if any(
        each.score != next(iter(each.runs.scores), None)
        for each in (step, base)
        if each.status == "scored"
    ):
        return "whose result, or whose base's, is not what the evaluator measured"
    runs = step.trials.values() if entry.link == "tried" else [step.runs]
    if entry.before != level(base.runs) or entry.after not in map(level, runs):
        return "with figures that are not the journal's"
    return None
