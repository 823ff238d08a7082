"""This module runs `learn`: it imports a campaign, draws the lesson, and commits it to the bank."""

import asyncio
import os
from collections.abc import Awaitable, Mapping
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from kapso.errors import AgentFailed, AgentUnavailable, InputError, KapsoError
from kapso.lessons import admission, wording
from kapso.lessons.analysis import CampaignAnalysis
from kapso.lessons.bank import Bank, card_path
from kapso.lessons.card_file import render
from kapso.lessons.catalog import Catalog, prepare_serving
from kapso.lessons.importing import import_campaign
from kapso.lessons.lesson import Lesson, Wording
from kapso.lessons.lesson_result import LessonResult
from kapso.lessons.reports import Reports
from kapso.lessons.sync import BankSync, origin_of
from kapso.lessons.trajectory import ID, Trajectory, TrajectoryStore
from kapso.operation import Operation
from kapso.runtime.redaction import PublishingRedactor
from kapso.workspace.layout import STATE_DIR
from kapso.workspace.stored import campaign_root


async def learn(
    operation: Operation,
    *,
    source: str,
    bank: Path,
    trajectory_id: str | None,
    learner_version: str | None,
    exam: bool,
    push: bool | None,
    model: str | None,
) -> LessonResult:
    """Learn from a campaign's folder or a stored trajectory. `Kapso.learn` explains the options.

    A bank with an origin is pulled first and pushed afterwards. If either fails, the lesson is
    still kept.
    """
    settings = operation.config.learning.update_crew
    version = learner_version or settings.default_version
    prompt = wording.instructions(version, bank)
    operation.enter("importing")
    trajectory = await asyncio.to_thread(_trajectory, source, trajectory_id, bank)
    shared = (bank / ".git").exists() and origin_of(Bank(bank)) is not None
    if push and not shared:
        raise InputError("The bank has no origin to push to. Run `kapso bank connect URL`.")
    learner = _Learner(await asyncio.to_thread(Bank.create, bank), trajectory, version, exam)
    sync = BankSync(learner.bank, operation.runner) if shared and push is not False else None
    if sync and (failure := await _failure_of(sync.pull())):
        operation.event(f"Going on without the team's latest lessons. {failure}")

    operation.enter("mining")
    draft = await asyncio.to_thread(learner.draft)
    words, author = await _ask_for_wording(operation, draft, prompt, model or settings.model)
    operation.enter("admitting")
    result = await asyncio.to_thread(learner.admit, words, author)
    if sync and result.admitted:
        operation.enter("pushing")
        failure = await _failure_of(sync.push())
        advice = failure and f"{failure} The lesson is kept; `kapso bank connect` pushes it."
        result = replace(result, pushed=not failure, push_error=advice)
        if advice:
            operation.event(advice)
    await asyncio.to_thread(prepare_serving, learner.bank)
    return result


class _Learner:
    """Works out one trajectory's lesson, and commits it.

    The bank is not locked while a model words the draft, so `admit` works the lesson out again.
    """

    def __init__(self, bank: Bank, trajectory: Trajectory, version: str, exam: bool) -> None:
        self.bank, self._trajectory, self._version, self._exam = bank, trajectory, version, exam
        self._analysis = CampaignAnalysis(trajectory)
        self._store = TrajectoryStore(bank.home)

    def draft(self) -> Lesson | None:
        """Return the lesson for the bank as it is, or None if the bank has it already."""
        with self.bank.writing():
            return None if admission.learned_as(self._trajectory, self.bank) else self._lesson()

    def admit(self, words: Mapping[str, Wording], author: str | None) -> LessonResult:
        """Commit the lesson with the `words` of the model `author`, and write the reports."""
        bank, reports = self.bank, Reports(self.bank.home, self._trajectory, self._version)
        with bank.writing():
            if id_ := admission.learned_as(self._trajectory, bank):
                return self._already_learned(self._trajectory.model_copy(update={"id": id_}))
            lesson = self._lesson()
            lesson.reword(words)
            exam = reports.exam(lesson, bank.head) if self._exam else None
            result = self._commit(lesson)
            report = reports.lesson(lesson, bank.head, author, result.problems)
            return replace(result, exam_report_path=exam, lesson_report_path=report)

    def _lesson(self) -> Lesson:
        with closing(Catalog(self.bank, self.bank.head)) as catalog:
            return Lesson(self._analysis, catalog)

    def _already_learned(self, trajectory: Trajectory) -> LessonResult:
        self._store.add(trajectory)  # a teammate's clone has none yet
        reports = Reports(self.bank.home, trajectory, self._version)
        return self._result(
            trajectory,
            already_learned=True,
            exam_report_path=reports.existing("exam") if self._exam else None,
            lesson_report_path=reports.existing("lesson"),
        )

    def _commit(self, lesson: Lesson) -> LessonResult:
        trajectory, updated = self._trajectory, lesson.updated()
        cards = [*lesson.new.values(), *updated.values()]
        if problems := list(admission.problems(trajectory, cards, self._store)):
            return self._result(trajectory, admitted=False, problems=problems)
        self._store.add(trajectory)
        files = {card_path(card.id): render(card).encode() for card in cards}
        message = f"Learn from {trajectory.id}\n\nLearner: {self._version}\n"
        self.bank.commit(files | admission.receipt(trajectory, self._version), message)
        return self._result(trajectory, cards_created=[*lesson.new], cards_updated=[*updated])

    def _result(self, trajectory: Trajectory, **facts: Any) -> LessonResult:
        head = self.bank.head or ""
        return LessonResult(trajectory.id, head, learner_version=self._version, **facts)


def _trajectory(source: str, id_: str | None, bank: Path) -> Trajectory:
    """Return the trajectory that `source` names: a stored one, or that of a campaign's folder."""
    if id_ is not None and not ID.fullmatch(id_):
        raise InputError(
            f"{id_[:120]!r} cannot be a trajectory_id. Use up to 100 letters, digits, dots, "
            "dashes and underscores, with a letter or a digit first."
        )
    is_campaign = os.path.isdir(os.path.expanduser(os.path.join(source, STATE_DIR)))
    if not is_campaign and (stored := TrajectoryStore(bank).get(source)):
        if id_ not in (None, source):
            raise InputError(f"{source} is stored under that id already. Drop trajectory_id.")
        return stored
    if not os.path.exists(os.path.expanduser(source)):
        raise InputError(
            f"{source!r} is neither a campaign's folder nor a trajectory in {bank}. Check it."
        )
    return import_campaign(campaign_root(source), id_)


async def _ask_for_wording(
    operation: Operation, lesson: Lesson | None, prompt: str, model: str | None
) -> tuple[dict[str, Wording], str | None]:
    """Return a model's wording of the new cards and the model's name, or nothing and None."""
    if lesson is None or not wording.cards_to_word(lesson.new.values()):
        return {}, None
    if not (session := await operation.open_model(model)):
        return {}, None
    operation.enter("wording")
    try:
        answer = await session.ask(wording.question(prompt, lesson, session.room))
    except (AgentFailed, AgentUnavailable) as error:
        operation.event(f"The cards keep their plain wording. {session.redact(str(error))}")
        return {}, None
    words = wording.read_answer(answer, lesson, PublishingRedactor())
    return words, session.name if words else None


async def _failure_of(sharing: Awaitable[None]) -> str | None:
    """Await a pull or a push, and return why it failed, or None if it did not."""
    try:
        await sharing
    except KapsoError as error:
        return str(error)
    return None
