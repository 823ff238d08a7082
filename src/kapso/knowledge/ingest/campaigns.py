"""A finished campaign as pages: what worked, its code, and what did not.

Later agents read these pages, so they hold nothing of the holdout or of the evaluation folder,
nor the evaluator's output, which can echo private files.
"""

from pathlib import Path

import pygit2

from kapso.errors import InputError
from kapso.formatting import number
from kapso.journal.history import History
from kapso.journal.launch import Launch, Outcome
from kapso.journal.objective import Objective
from kapso.journal.records import BASELINE
from kapso.knowledge.ingest.checkout import masker
from kapso.knowledge.ingest.drafts import Drafts, PageBlock
from kapso.knowledge.pages import Citation
from kapso.text import one_line
from kapso.workspace.layout import EVALUATION_DIR, JOURNAL_FILE, STATE_DIR
from kapso.workspace.stored import read_journal

MOST_FILES = 12
MOST_LISTED = 40


def is_campaign(folder: Path) -> bool:
    return (folder / STATE_DIR / JOURNAL_FILE).is_file()


class CampaignPages:
    def __init__(self, root: Path) -> None:
        self._root, self._mask = root, masker()
        with read_journal(root) as journal:
            outcome, self._history = journal.find(Outcome), journal.history
            if outcome is None:
                raise InputError("This campaign has not ended. Let it end, or resume it.")
            self._goal = self._mask(journal.latest(Launch).goal)
            self._objective = journal.latest(Objective)
        self._verdict = outcome.verdict
        self._topic = topic(self._goal)
        self._home = Citation("Campaign", root.name, root.as_uri())
        self.drafts = Drafts(f"Campaign {root.name}", ["Campaign", self._objective.metric])
        steps = _lineage(self._history, self._verdict.winner)
        workflow = self._workflow(steps)
        self.drafts.link(workflow, [*self._change(steps), *self._dead_ends(steps)])

    def _workflow(self, steps: list[int]) -> str:
        verdict, objective = self._verdict, self._objective
        moved = f"from {number(verdict.baseline_score)} to {number(verdict.final_score)}"
        if not steps:
            told = (
                f"Nothing beat the baseline's {objective.metric} of {number(verdict.final_score)}."
            )
        else:
            doubt = "" if verdict.improved else " That was not confirmed as an improvement."
            told = f"{objective.metric} ({objective.direction}) went {moved}.{doubt}"
            told += f" The last step: {self._summary(steps[-1])}"
        body = [PageBlock("Goal", "heading"), PageBlock(self._goal)]
        body += (
            [PageBlock("What worked, in order", "heading"), self._listed(steps)] if steps else []
        )
        overview = f"A campaign for: {self._topic.rstrip('.')}. {told}"
        return self.drafts.add("Workflow", "Result", self._topic, overview, body, [self._home])

    def _change(self, steps: list[int]) -> list[str]:
        if not steps:
            return []
        old, new = (self._history.submissions[id_].commit for id_ in (BASELINE, steps[-1]))
        try:
            patches = list(filter(None, pygit2.Repository(str(self._root)).diff(old, new)))
        except (pygit2.GitError, KeyError, ValueError):
            raise InputError("Its git history is missing. Restore the folder's .git.") from None
        shown = [p for p in patches if not p.delta.new_file.path.startswith(f"{EVALUATION_DIR}/")]
        body, cited = [], [self._home]
        for patch in shown[:MOST_FILES]:
            path = patch.delta.new_file.path
            hunks = self._mask("".join(patch.data.decode(errors="replace").partition("@@")[1:]))
            body += [PageBlock(path, "heading"), PageBlock(hunks, "code", "diff")] if hunks else []
            cited.append(Citation("Commit", f"{path} at {new[:12]}", self._root.as_uri()))
        if not body:
            return []
        overview = f"The winning change for: {self._topic.rstrip('.')}. {self._summary(steps[-1])}"
        title = f"Code for: {self._topic}"
        return [self.drafts.add("Implementation", "Change", title, overview, body, cited)]

    def _dead_ends(self, steps: list[int]) -> list[str]:
        history, kept = self._history, {BASELINE, *steps}
        others = [
            i for i, r in history.results.items() if i not in kept and r.status != "duplicate"
        ]
        if not others:
            return []
        title = f"Tried and not kept, for: {self._topic}"
        overview = f"{len(others)} experiments that did not lead to the result, for: {self._topic}"
        body = [self._listed(sorted(others))]
        return [self.drafts.add("Heuristic", "Not Kept", title, overview, body, [self._home])]

    def _listed(self, experiments: list[int]) -> PageBlock:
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
        told = (
            (submission.summary or f"changed {', '.join(submission.changed)}") if submission else ""
        )
        return one_line(self._mask(told), 400)


def topic(goal: str) -> str:
    return one_line(goal.strip().partition("\n")[0], 140)


def _lineage(history: History, winner: int) -> list[int]:
    return [*history.ancestry(winner)][::-1]
