"""This module turns a finished campaign into a trajectory. It only reads the campaign's folder.

Cards get pushed to others, so secrets are masked, and the evaluator's files are left out.
"""

import re
from collections.abc import Iterator
from datetime import UTC, datetime
from functools import lru_cache
from itertools import islice
from pathlib import Path

from kapso.agents.tuner.discovery import EVERYTHING, find_parameters, stable_names
from kapso.agents.tuner.saved_study import LESSONS_KEY
from kapso.errors import AgentUnavailable, InputError
from kapso.journal.launch import Launch, Outcome
from kapso.journal.objective import Objective
from kapso.journal.records import BASELINE, Experiment, Measurement, Operator, Result
from kapso.journal.store import Journal
from kapso.lessons.cards import Values, as_scope
from kapso.lessons.code_change import CodeChange
from kapso.lessons.keywords import slug
from kapso.lessons.trajectory import Runs, Step, Trajectory, short_hash
from kapso.runtime.redaction import PublishingRedactor
from kapso.scoring.evidence import Evidence
from kapso.text import one_line, printable
from kapso.workspace.campaign_reader import CampaignReader, ChangedFile
from kapso.workspace.edit_rules import EditRules
from kapso.workspace.stored import read_journal

_EXCEPTION = re.compile(r"^[\w.]{0,80}(?:Error|Exception)\b.*", re.MULTILINE)
_FOLDERS = re.compile(r"(?<![\w.])/(?:[\w.@+-]+/)+")
_LEAST_SHORTFALL, _MOST_SHORTFALL = 1e-12, 1e12
_MOST_LINES, _LONGEST_LINE = 60, 200
_MOST_FILES, _LARGEST_FILE = 20, 300_000


def import_campaign(root: Path, id_: str | None) -> Trajectory:
    """Return the campaign's trajectory. Without `id_`, it is named after its goal and digest."""
    with read_journal(root) as journal:
        if journal.find(Outcome) is None:
            raise InputError(
                f"The campaign in {root} has not ended. Wait for it, or finish it with --resume."
            )
        trajectory = _Importer(root, journal).trajectory()
    digest = trajectory.fingerprint()
    id_ = id_ or f"{slug(trajectory.goal, 32) or 'campaign'}-{digest[:8]}"
    return trajectory.model_copy(update={"id": id_, "digest": digest})


class _Importer:
    """Builds a trajectory from a journal, step by step."""

    def __init__(self, root: Path, journal: Journal) -> None:
        self._journal, self._history = journal, journal.history
        launch = self._launch = journal.latest(Launch)
        self._objective = journal.latest(Objective)
        self._evidence = Evidence(self._objective, journal.history)
        self._redact = PublishingRedactor(launch.pass_env)
        reader = CampaignReader(root, journal.history)
        self._changes = _ChangeExtractor(reader, launch.goal, self._redact)
        self._steps: dict[int, Step] = {}

    def trajectory(self) -> Trajectory:
        history, launch = self._history, self._launch
        verdict = self._journal.latest(Outcome).verdict
        for id_ in sorted(history.results.keys() & history.submissions.keys()):
            self._steps[id_] = self._step(history.results[id_])
        started = datetime.fromtimestamp(next(self._journal.events())[0], UTC)
        mark = short_hash([started.timestamp(), launch.goal], 4)
        seen = (each for listed in history.consulted.values() for each in listed)
        scope = as_scope(launch.serving_scope)
        return Trajectory(
            campaign=f"{started:%Y%m%d-%H%M%S.%f}"[:-3] + f"-{mark}",
            goal=one_line(self._redact(launch.goal), 2000),
            objective=self._objective.model_copy(update={"note": ""}),
            scope={key: list(map(self._redact, values)) for key, values in scope.items()},
            winner=verdict.winner,
            confirmed=verdict.improved,
            has_holdout=launch.holdout_dir is not None,
            served=tuple(dict.fromkeys(each.id for each in seen if each.kind == "card")),
            steps=self._steps,
        )

    def _step(self, result: Result) -> Step:
        id_, history = result.experiment, self._history
        experiment = history.experiments.get(id_)
        parent = self._steps.get(experiment.parent) if experiment else None
        invalid = result.status == "invalid" or (parent is not None and parent.status == "invalid")
        step = Step(
            id=id_,
            parent=experiment.parent if experiment else BASELINE,
            base=history.change_base(id_) if experiment else BASELINE,
            commit=history.commit_of(id_),
            operator=_operator(experiment),
            status="invalid" if invalid else result.status,
            score=None if invalid else result.score,
            runs=Runs() if invalid else self._runs(self._evidence.runs(id_)),
            error=self._error(result) if result.status == "failed" else "",
        )
        # What an invalid experiment wrote may be the very answers that it should not have had.
        return step if invalid or parent is None else self._with_work(step, parent)

    def _with_work(self, step: Step, parent: Step) -> Step:
        """Add the agent's work to a step: its summary, its diffs and the cards that it used."""
        history = self._history
        idea = history.experiments[step.id].merged or history.debug_root(step.id)[0]
        seen = history.consulted.get(step.id, ())
        repairs = parent.status == "failed" and parent.runs.failures
        work = {
            "summary": one_line(self._redact(history.submissions[idea].summary), 300),
            "change": self._changes.between(step.base, step.id),
            "repair": self._changes.between(parent.id, step.id) if repairs else None,
            "used": tuple(each.id for each in seen if (each.kind, each.how) == ("card", "used")),
            "trials": self._trials(step.id),
        }
        return step.model_copy(update=work)

    def _trials(self, id_: int) -> dict[str, Runs]:
        """Return the tuner's run of each card's values.

        The agent's memo only says which run was a card's. The figures come from the journal.
        """
        claimed = self._history.submissions[id_].memo.get(LESSONS_KEY)
        runs = self._evidence.runs(id_, "trial")
        return {
            card: self._runs([run])
            for card, metrics in (claimed.items() if isinstance(claimed, dict) else ())
            for run in runs
            if metrics == ({} if run.score is None else run.metrics)
        }

    def _runs(self, runs: list[Measurement]) -> Runs:
        ranks = [self._objective.rank(run.metrics) for run in runs if run.score is not None]
        misses = [max(_LEAST_SHORTFALL, -rank[1]) for rank in ranks if rank[0] < 1]
        return Runs(
            scores=tuple(run.score for run in runs if run.score is not None),
            failures=sum(run.score is None for run in runs),
            shortfall=min(max(misses, default=0.0), _MOST_SHORTFALL),
        )

    def _error(self, result: Result) -> str:
        """Return the line that names a failure.

        Where the evaluator has files of its own, the message may quote them, so only the type of
        the error is kept.
        """
        reason = result.reason or ""
        raised = _EXCEPTION.findall(self._redact(f"{reason}\n{result.diagnostics}"))
        line = raised[-1] if raised else self._redact(reason).partition("\n")[0]
        launch = self._launch
        if launch.eval_dir or launch.holdout_dir or launch.data_dir or launch.link:
            line = line.partition(":")[0]
        return one_line(_FOLDERS.sub("", line), 160)


def _operator(experiment: Experiment | None) -> Operator:
    if experiment is None:
        return "draft"
    return "tune" if experiment.agent == "tuner" else experiment.operator


class _ChangeExtractor:
    """Reduces the difference between two experiments to what a card can hold."""

    def __init__(self, reader: CampaignReader, goal: str, redact: PublishingRedactor) -> None:
        self._reader, self._goal, self._redact = reader, goal, redact
        self._split = lru_cache(maxsize=2 * _MOST_FILES)(self._split_off_constants)

    def between(self, old: int, new: int) -> CodeChange:
        files = list(islice(self._reader.changed_files(old, new), _MOST_FILES))
        kept = [file for file in files if file.is_shareable and _is_small_text(file)]
        lines = (line for file in kept for line in self._diff_lines(file))
        text = "\n".join(islice(lines, _MOST_LINES))
        if len(kept) == len(files) < _MOST_FILES and (moved := self._moved_constants(files)):
            return CodeChange(diff=text, old=moved[0], new=moved[1])
        return CodeChange(diff=text)

    def _diff_lines(self, file: ChangedFile) -> Iterator[str]:
        old, new = (printable(_text(content)).encode() for content in (file.old, file.new))
        for line in (
            ChangedFile(file.path, old, new).patch(self._redact, context=2).text.split("\n")
        ):
            if line.startswith("@@"):
                yield f"@@ {one_line(self._redact(file.path))}"
            elif line.startswith(("+", "-", " ")):
                yield line[0] + " ".join(line[1:].splitlines())[:_LONGEST_LINE]

    def _moved_constants(self, files: list[ChangedFile]) -> tuple[Values, Values] | None:
        """Return the constants before and after, or None if anything else changed."""
        old: Values = {}
        new: Values = {}
        for path, before, after in files:
            if len(before.split()) != len(after.split()):  # which saves parsing most files
                return None
            (rest, was), (rest_now, now) = self._split(path, before), self._split(path, after)
            if rest != rest_now or was.keys() != now.keys():
                return None
            moved = [name for name in now if now[name] != was[name]]
            old |= {name: was[name] for name in moved}
            new |= {name: now[name] for name in moved}
        spelled = repr([old, new])
        return (old, new) if new and self._redact(spelled) == spelled else None

    def _split_off_constants(self, path: str, content: bytes) -> tuple[list[str], Values]:
        """Split a file into the words around its constants, and their values by name.

        The constants are those that the tuner would find.
        """
        text = _text(content)
        try:
            parameters = find_parameters({path: text}, EditRules(), self._goal, [EVERYTHING])
        except AgentUnavailable:  # a declaration that cannot be followed
            parameters = []
        constants = [parameter.constant for parameter in parameters]
        edges = sorted([0, len(text), *(at for c in constants for at in (c.start, c.end))])
        rest = " ".join(text[a:b] for a, b in zip(edges[::2], edges[1::2], strict=True))
        named = zip(stable_names(parameters, {path: text}), constants, strict=True)
        return rest.split(), {name: constant.value for name, constant in named}


def _is_small_text(file: ChangedFile) -> bool:
    return all(len(text) <= _LARGEST_FILE and b"\0" not in text for text in (file.old, file.new))


def _text(content: bytes) -> str:
    return content.decode("utf-8-sig", errors="replace")
