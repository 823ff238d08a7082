"""This module checks a lesson before anything is written, and records that it was learned."""

import json
from collections.abc import Iterable, Iterator
from functools import cache

from kapso.errors import InputError
from kapso.lessons.bank import RECEIPTS, Bank
from kapso.lessons.card_file import BrokenCard, parse, render
from kapso.lessons.cards import Card, LedgerEntry
from kapso.lessons.effects import level
from kapso.lessons.trajectory import Trajectory, TrajectoryStore


def learned_as(trajectory: Trajectory, bank: Bank) -> str | None:
    """Return the id under which anyone has learned this trajectory, or None if nobody has.

    Raises `InputError` if its id belongs to another trajectory.
    """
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
    """Return the file that records a learned campaign, by its path in the bank.

    Trajectories are not pushed, so this is all that a clone knows of the campaign.
    """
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
    """Yield each reason to refuse the lesson.

    The cards are checked as they will be read back, with every ledger entry whose trajectory is at
    hand.
    """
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
            if (
                source
                and source.campaign == entry.campaign
                and (mismatch := _mismatch(entry, source))
            ):
                yield f"{card.id} cites experiment {entry.experiment} of {source.id}, {mismatch}."


def _mismatch(entry: LedgerEntry, source: Trajectory) -> str | None:
    """Say how a ledger entry disagrees with its trajectory, or return None if it agrees."""
    step, base = source.steps.get(entry.experiment), source.steps.get(entry.base)
    if step is None or base is None or "invalid" in (step.status, base.status):
        return "which is missing or invalid, or whose base is"
    scored = (each for each in (step, base) if each.status == "scored")
    if any(each.score != next(iter(each.runs.scores), None) for each in scored):
        return "whose result, or whose base's, is not what the evaluator measured"
    runs = step.trials.values() if entry.link == "tried" else [step.runs]
    if entry.before != level(base.runs) or entry.after not in map(level, runs):
        return "with figures that are not the journal's"
    return None
