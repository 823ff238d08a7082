"""This module turns a finished campaign into wiki pages: what worked, its code, and what did not.

Later agents read these pages, so they hold nothing of the holdout or of the evaluation folder, nor
the evaluator's output, which can echo private files.
"""

from pathlib import Path

from kapso.errors import InputError
from kapso.formatting import number
from kapso.journal.launch import Launch, Outcome
from kapso.journal.objective import Objective
from kapso.journal.records import BASELINE
from kapso.knowledge.ingest.drafts import Drafts, PageBlock
from kapso.knowledge.pages import Citation
from kapso.runtime.redaction import PublishingRedactor
from kapso.text import one_line
from kapso.workspace.campaign_reader import CampaignReader
from kapso.workspace.stored import read_journal

MOST_FILES = 12
MOST_LISTED = 40


class CampaignPages:
    """The pages about one finished campaign, which are in `drafts`."""

    def __init__(self, root: Path) -> None:
        self._root = root
        with read_journal(root) as journal:
            outcome, self._history = journal.find(Outcome), journal.history
            if outcome is None:
                raise InputError("This campaign has not ended. Let it end, or resume it.")
            launch, self._objective = journal.latest(Launch), journal.latest(Objective)
        self._mask = PublishingRedactor(launch.pass_env)
        self._goal = self._mask(launch.goal)
        self._verdict = outcome.verdict
        self._topic = topic(self._goal)
        self._citation = Citation("Campaign", root.name, root.as_uri())
        self.drafts = Drafts(f"Campaign {root.name}", ["Campaign", self._objective.metric])
        steps = [*self._history.ancestry(self._verdict.winner)][::-1]
        workflow = self._workflow_page(steps)
        self.drafts.link(workflow, [*self._code_page(steps), *self._dead_ends_page(steps)])

    def _workflow_page(self, steps: list[int]) -> str:
        """Add the page on the goal and the `steps` that led to the winner, and return its id."""
        verdict, objective = self._verdict, self._objective
        moved = f"from {number(verdict.baseline_score)} to {number(verdict.final_score)}"
        if not steps:
            text = (
                f"Nothing beat the baseline's {objective.metric} of {number(verdict.final_score)}."
            )
        else:
            doubt = "" if verdict.improved else " That was not confirmed as an improvement."
            text = f"{objective.metric} ({objective.direction}) went {moved}.{doubt}"
            text += f" The last step: {self._summary(steps[-1])}"
        body = [PageBlock("Goal", "heading"), PageBlock(self._goal)]
        body += (
            [PageBlock("What worked, in order", "heading"), self._bullets(steps)] if steps else []
        )
        overview = f"A campaign for: {self._topic.rstrip('.')}. {text}"
        return self.drafts.add("Workflow", "Result", self._topic, overview, body, [self._citation])

    def _code_page(self, steps: list[int]) -> list[str]:
        """Add the page with the winner's diff, if it has one, and return the ids added."""
        if not steps:
            return []
        changed = CampaignReader(self._root, self._history).changed_files(BASELINE, steps[-1])
        commit = self._history.commit_of(steps[-1])
        body, cited = [], [self._citation]
        for file in sorted(file for file in changed if file.is_shareable)[:MOST_FILES]:
            if hunks := file.patch(self._mask).text:
                body += [PageBlock(file.path, "heading"), PageBlock(hunks, "code", "diff")]
            cited.append(Citation("Commit", f"{file.path} at {commit[:12]}", self._root.as_uri()))
        if not body:
            return []
        overview = f"The winning change for: {self._topic.rstrip('.')}. {self._summary(steps[-1])}"
        title = f"Code for: {self._topic}"
        return [self.drafts.add("Implementation", "Change", title, overview, body, cited)]

    def _dead_ends_page(self, steps: list[int]) -> list[str]:
        """Add the page on the other experiments, if there are any, and return the ids added."""
        history, kept = self._history, {BASELINE, *steps}
        others = [
            i for i, r in history.results.items() if i not in kept and r.status != "duplicate"
        ]
        if not others:
            return []
        title = f"Tried and not kept, for: {self._topic}"
        overview = f"{len(others)} experiments that did not lead to the result, for: {self._topic}"
        body = [self._bullets(sorted(others))]
        return [self.drafts.add("Heuristic", "Not Kept", title, overview, body, [self._citation])]

    def _bullets(self, experiments: list[int]) -> PageBlock:
        return PageBlock("\n".join(map(self._line, experiments[-MOST_LISTED:])))

    def _line(self, id_: int) -> str:
        results, parent = self._history.results, self._history.experiments[id_].parent
        outcome: str = results[id_].status
        if results[id_].score is not None:
            before = number(results[parent].score)
            outcome = f"{self._objective.metric} {number(results[id_].score)}, from {before}"
        return f"* Experiment {id_} ({outcome}): {self._summary(id_)}"

    def _summary(self, id_: int) -> str:
        submission = self._history.submissions.get(id_)
        text = (
            (submission.summary or f"changed {', '.join(submission.changed)}") if submission else ""
        )
        return one_line(self._mask(text), 400)


def topic(goal: str) -> str:
    """Return the goal's first line, short enough for a title."""
    return one_line(goal.strip().partition("\n")[0], 140)
