"""The submitter turns what an agent left in its worktree into a commit that may be scored.

Work that breaks a rule is `invalid`, and work that repeats earlier code is a `duplicate`. Both get
their result here, and cost no evaluation.
"""

import os
import posixpath
import re
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from pygit2.enums import FileMode

from kapso.agents.base import Report
from kapso.brief.agent_report import read_claims_and_notes
from kapso.campaign.context import CampaignContext
from kapso.journal.launch import Origin
from kapso.journal.records import Experiment, ExperimentStatus, Note, Pause, Result, Submission
from kapso.runtime.redaction import mask_new_credentials
from kapso.scoring.evaluator_discovery import is_source
from kapso.text import one_line
from kapso.workspace.edit_rules import EditRules
from kapso.workspace.python import project_modules
from kapso.workspace.repository import TreeEntry, text_entry
from kapso.workspace.requirements import PACKAGES, REQUIREMENT_FILES
from kapso.workspace.seeds import only_seeds_changed
from kapso.workspace.session import ExperimentSession

_IMPORT = re.compile(rb"^(?:import|from) (\w+)", re.MULTILINE)


@dataclass(frozen=True)
class WorktreeChanges:
    """What an agent did to its worktree."""

    changes: dict[str, TreeEntry | None]
    """The files to commit. None deletes one."""
    too_large: list[str]
    ignored: list[str]
    """The files that are never committed, such as caches and the outputs of evaluations."""
    breaches: list[str]
    """The rules that it broke in a way that the commit does not show."""


class Submitter:
    """Commits and journals the work of one campaign's experiments."""

    def __init__(self, context: CampaignContext, rules: EditRules) -> None:
        self._context = context
        self._rules = rules
        self._first_with_tree: dict[str, int] = {}
        for id_, submission in context.history.submissions.items():
            self._first_with_tree.setdefault(submission.tree, id_)

    async def submit(
        self,
        experiment: Experiment,
        worktree: ExperimentSession,
        report: Report,
        failure: str | None,
    ) -> None:
        """Journal the work as a `Submission`, with its `Result` if it is not to be scored."""
        context, workspace, id_ = self._context, self._context.workspace, experiment.id
        work, commit, summary = await self._commit(experiment, worktree, report)
        parent, text = (
            context.history.commit_of(experiment.parent),
            context.sandbox.redact(report.text),
        )
        claims, notes = read_claims_and_notes(text, partial(workspace.content_id, commit))
        for note in notes:
            leave_note(context, id_, note)
        submission = Submission(
            experiment=id_,
            commit=commit,
            tree=workspace.tree_id(commit),
            summary=summary,
            changed=tuple(workspace.changed(parent, commit)),
            memo=report.memo,
            claims=claims,
        )
        refused = ("failed", failure) if failure else self._refusal(work, parent, submission)
        if refused is None:
            self._first_with_tree[submission.tree] = id_
            context.journal.append(submission)
            return
        status, reason = refused
        result = Result(experiment=id_, status=status, reason=context.sandbox.redact(reason))
        context.journal.append(submission, result.model_copy(update=context.budget.spent_on(id_)))

    async def pause(
        self, experiment: Experiment, worktree: ExperimentSession, report: Report
    ) -> None:
        """Commit unfinished work, from which the agent goes on after a resume."""
        _, commit, idea = await self._commit(experiment, worktree, report)
        self._context.journal.append(Pause(experiment=experiment.id, commit=commit, idea=idea))

    def has_changes(self, worktree: ExperimentSession) -> bool:
        """Say whether there is anything to commit."""
        return bool(gather(self._context, worktree, self._rules).changes)

    async def _commit(
        self, experiment: Experiment, worktree: ExperimentSession, report: Report
    ) -> tuple[WorktreeChanges, str, str]:
        """Commit to the experiment's branch, and return the changes, the commit and its summary."""
        context, workspace = self._context, self._context.workspace
        work = gather(context, worktree, self._rules)
        summary = one_line(context.sandbox.redact(report.summary), 300)
        if work.too_large:
            summary += f" (too large to commit: {one_line(', '.join(work.too_large))})"
        message = f"Experiment {experiment.id}: {summary}"
        commit = workspace.commit(worktree.commit, work.changes, message)
        workspace.set_branch(experiment.branch, commit)
        await workspace.flush()
        return work, commit, summary

    def _refusal(
        self, work: WorktreeChanges, parent: str, submission: Submission
    ) -> tuple[ExperimentStatus, str] | None:
        """Return the status and the reason of work that is not to be scored."""
        context = self._context
        if reason := breach(context, self._rules, work, parent, submission.commit):
            return "invalid", reason
        if not submission.changed:
            left_out = one_line(", ".join(work.too_large + work.ignored[:5]))
            besides = f" but files that are never committed ({left_out})" if left_out else ""
            return "duplicate", f"nothing changed{besides}"
        if (twin := self._first_with_tree.get(submission.tree)) is not None:
            name = f"experiment {twin}" if twin else "the baseline"
            return "duplicate", f"the same code as {name}"
        others = {parent, context.history.commit_of(context.history.best)}
        if any(_differs_by_seeds(context, other, submission.commit) for other in others):
            return "duplicate", "only a random seed changed, which is not progress"
        return None


def leave_note(context: CampaignContext, experiment: int, text: str) -> None:
    """Journal a few words from one experiment's agent, for the briefs of the others."""
    note = Note(experiment=experiment, text=one_line(context.sandbox.redact(text), 300))
    context.journal.append(note)


def gather(
    context: CampaignContext, worktree: ExperimentSession, rules: EditRules
) -> WorktreeChanges:
    """Collect the worktree's changes, with secrets masked and missing requirements declared."""
    workspace = context.workspace
    before = workspace.files(worktree.commit)
    touched = worktree.touched()
    new = touched.keys() - before.keys()
    linked = {
        path
        for path in new
        if any(f"{path}/".startswith(f"{link}/") for link in context.environment.links)
    }
    written = touched.keys() & context.journal.latest(Origin).evaluation_outputs
    # A checkpoint in the baseline is still an output. Source that a build step rewrites is not.
    outputs = {path for path in written if path in new or not is_source(path)}
    dropped = linked | outputs | worktree.ignored(new)
    replaced = (
        path for path in linked if touched[path] not in (None, context.environment.links.get(path))
    )
    breaches = [f"{path} is read-only data, which must not change" for path in sorted(replaced)]
    work = WorktreeChanges({}, [], sorted(dropped - linked), breaches)
    limit = context.config.workspace.max_file_mb * 2**20
    for path in sorted(touched.keys() - dropped):
        entry, old = touched[path], before.get(path)
        if entry and isinstance(entry.content, Path):
            if entry.content.stat().st_size > max(limit, 2 * len(workspace.read(old))):
                work.too_large.append(path)
                continue
            text, was = (os.fsdecode(workspace.read(each)) for each in (entry, old))
            known, passed = context.replies.secrets(), context.config.sandbox.pass_env
            masked = text
            if text != was:
                masked = mask_new_credentials(text, was, context.sandbox.redact, known, passed)
            entry = TreeEntry(entry.mode, os.fsencode(masked))
            if masked != text:
                work.breaches.append(f"{path} holds a secret. Read it from the environment")
        if _content(context, entry) != _content(context, old):
            work.changes[path] = entry
    _declare_imports(context, worktree.commit, work.changes, rules)
    return work


def breach(
    context: CampaignContext, rules: EditRules, work: WorktreeChanges, parent: str, commit: str
) -> str | None:
    """Return why `commit` is invalid, or None if it keeps the rules."""
    if work.breaches:
        return work.breaches[0]
    workspace = context.workspace
    for path in workspace.changed(parent, commit):
        texts = workspace.text(parent, path), workspace.text(commit, path)
        if reason := rules.breach(path, *texts) or _stray_link(context, commit, path):
            return reason
    return None


def _differs_by_seeds(context: CampaignContext, other: str, commit: str) -> bool:
    workspace = context.workspace
    paths = workspace.changed(other, commit)
    texts = ((workspace.text(other, path), workspace.text(commit, path)) for path in paths)
    return bool(paths) and all(only_seeds_changed(*pair) for pair in texts)


def _declare_imports(
    context: CampaignContext, commit: str, changes: dict[str, TreeEntry | None], rules: EditRules
) -> None:
    """Add to the requirements each well-known package that new code imports. Models forget to."""
    workspace = context.workspace
    code = b"\n".join(
        workspace.read(entry) for path, entry in changes.items() if path.endswith(".py")
    )
    imported = {name.decode() for name in _IMPORT.findall(code)} & PACKAGES.keys()
    file = next((path for path in REQUIREMENT_FILES if not rules.refusal(path)), None)
    if imported and file:
        files = {**workspace.files(commit), **changes}
        listed = workspace.read(files.get(file)).decode("utf-8-sig", errors="replace")
        if missing := context.environment.undeclared(
            imported - set(project_modules(files)), commit, listed
        ):
            changes[file] = text_entry(
                "".join(f"{line}\n" for line in [*listed.splitlines(), *missing])
            )


def _content(context: CampaignContext, entry: TreeEntry | None) -> tuple[int, bytes] | None:
    return (entry.mode, context.workspace.read(entry)) if entry else None


def _stray_link(context: CampaignContext, commit: str, path: str) -> str | None:
    """Refuse a link out of the repository.

    The evaluator would follow it, perhaps to the answers.
    """
    files = context.workspace.files(commit)
    if path not in files or files[path].mode != FileMode.LINK:
        return None
    target = context.workspace.text(commit, path)
    goal = files.get(posixpath.normpath(posixpath.join(posixpath.dirname(path), target)))
    if target == posixpath.normpath(target) and goal and goal.mode != FileMode.LINK:
        return None
    return f"{path} is a link to something other than a file of the repository"
