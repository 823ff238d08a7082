"""This module does the work of `kapso apply`: it puts an experiment on a new branch."""

import json
import os
import re
import textwrap
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path

from kapso.campaign.commands.changes import choose_experiment, open_with_git
from kapso.campaign.result import solution
from kapso.campaign.setup.folder import slug
from kapso.errors import InputError, KapsoError
from kapso.formatting import counted, number
from kapso.journal.launch import Launch, Origin, Outcome
from kapso.journal.objective import Objective
from kapso.journal.records import BASELINE
from kapso.journal.store import Journal
from kapso.scoring.checks import checks_of
from kapso.status.outline import ancestry
from kapso.text import one_line
from kapso.workspace.environment import local_repository
from kapso.workspace.git import Git, Item
from kapso.workspace.layout import DATA_DIR, EVALUATION_DIR, STATE_DIR, TASK_FILE
from kapso.workspace.patching import Patcher, PatchResult

MOST_STEPS_LISTED = 20

_KAPSOS_FILES = (EVALUATION_DIR, DATA_DIR, STATE_DIR, TASK_FILE)
_CARRIED_MESSAGE = (
    "Add the uncommitted work that the campaign started from\n\n"
    "The next commit builds on it. It is yours, and no agent wrote it.\n"
)


@dataclass(frozen=True)
class Applied:
    """What `kapso apply` did. Its fields are the keys of the command's JSON."""

    repository: str
    experiment: int
    confirmed: bool
    """Whether fresh runs confirmed the gain."""
    evidence: list[str]
    """Lines that say what was measured, as they are in the commit's message."""
    branch: str | None
    """None if the repository has the change already."""
    commit: str
    created: bool
    """False if the commit was there already."""
    files: list[str]
    """The files that the experiment changes. `PatchResult` explains the next three lists."""
    carried: list[str]
    left_behind: list[str]
    changed_since: list[str]
    artifacts: list[str]
    """Files that the evaluation wrote, which no commit holds."""


async def apply(
    root: Path,
    *,
    repo: str | None = None,
    branch: str | None = None,
    experiment: int | None = None,
    onto: str | None = None,
    all_uncommitted: bool = False,
) -> Applied:
    """Commit an experiment of the campaign at `root` to a new branch of the user's repository.

    The keywords are the flags of `kapso apply`. Applying the same code twice makes no second
    branch. Raises `Conflict` if the change does not merge.
    """
    async with open_with_git(root) as (campaign, journal):
        id_, launch = _experiment_to_apply(journal, experiment), journal.latest(Launch)
        git, prefix = await _destination(campaign, launch, repo)
        ends = (journal.latest(Origin).commit, journal.history.submissions[id_].commit)
        patcher = Patcher(
            git, prefix, root, *[_without_kapsos_files(await campaign.files(end)) for end in ends]
        )
        tip = await _base_commit(git, onto)
        patch = await patcher.apply_onto(tip, all_uncommitted=all_uncommitted)
        confirmed, evidence = _evidence(journal, root, id_)
        evidence += _caveats(patch)
        name, commit = None, tip
        if patch.tree != patch.base_tree or not tip:
            name, commit = await _choose_branch(
                git, branch, f"kapso/{slug(launch.goal)}", patch.tree
            )
        created = commit is None
        if commit is None:
            if patch.carried:
                tip = await patcher.commit(patch.base_tree, tip, _CARRIED_MESSAGE)
            commit = await patcher.commit(patch.tree, tip, _commit_message(journal, id_, evidence))
            await git.output("update-ref", "-m", "kapso apply", f"refs/heads/{name}", commit, "")
        return Applied(
            repository=str(git.folder),
            experiment=id_,
            confirmed=confirmed,
            evidence=evidence,
            branch=name,
            commit=commit,
            created=created,
            files=patcher.touched,
            carried=patch.carried,
            left_behind=patch.left_behind,
            changed_since=patch.changed_since,
            artifacts=_artifacts(root, id_),
        )


def _experiment_to_apply(journal: Journal, wanted: int | None) -> int:
    """Return `wanted`, or else the winner. Raises if it is invalid, or is no gain."""
    id_, outcome = choose_experiment(journal, wanted), journal.find(Outcome)
    result = journal.history.results[id_]
    if id_ == BASELINE:
        raise KapsoError(
            "The best code is the baseline, so there is nothing to apply. "
            "To take an experiment all the same, name it with --experiment."
        )
    if result.status == "invalid":
        raise InputError(f"Experiment {id_} broke a rule: {result.reason}. Choose another.")
    if wanted is None and outcome and outcome.verdict.improved is False:
        raise KapsoError(
            f"The winner is no improvement. {outcome.verdict.note} "
            f"To take it all the same, pass --experiment {id_}."
        )
    return id_


async def _destination(campaign: Git, launch: Launch, repo: str | None) -> tuple[Git, str]:
    """Return the user's repository, and the folder in it that matches the campaign's root."""
    source = local_repository(launch)
    folder = Path(os.path.expanduser(repo)).resolve() if repo else source
    if folder is None:
        began = f"from {launch.initial_repo}" if launch.initial_repo else "with no repository"
        raise InputError(f"The campaign began {began}. Name one on this machine with --repo.")
    if not folder.is_dir():
        raise InputError(f"There is no folder {folder}. Name your repository with --repo.")
    git = replace(campaign, folder=folder)
    found = await git.attempt("rev-parse", "--show-toplevel")
    if found.status or (not (folder / ".git").exists() and await git.find("check-ignore", ".")):
        why = one_line(found.stderr) or "git ignores it"
        raise InputError(
            f"{folder} is not in a git repository ({why}). "
            "Run `git init` there, name another with --repo, or change its files with "
            "`kapso diff CAMPAIGN | patch -p1`."
        )
    top = Path(await git.line("rev-parse", "--show-toplevel"))
    if top == campaign.folder:
        raise InputError(f"{top} is the campaign itself. Name your repository with --repo.")
    prefix = await git.line("rev-parse", "--show-prefix")
    if not prefix and source and source.is_dir():  # another clone has the same subfolder
        inner = await replace(git, folder=source).find("rev-parse", "--show-prefix")
        prefix = inner if inner and (top / inner).is_dir() else ""
    return replace(git, folder=top), prefix


async def _base_commit(git: Git, onto: str | None) -> str | None:
    """Return the commit that `onto` names, or else HEAD. None if there is no commit yet."""
    name = f"{onto or 'HEAD'}^{{commit}}"
    tip = await git.find("rev-parse", "--verify", "--end-of-options", name)
    if onto and not tip:
        raise InputError(f"{git.folder} has no commit {onto}. Check the name given to --onto.")
    return tip


def _without_kapsos_files(files: dict[str, Item]) -> dict[str, Item]:
    return {path: item for path, item in files.items() if path.split("/")[0] not in _KAPSOS_FILES}


async def _choose_branch(
    git: Git, wanted: str | None, stem: str, tree: str
) -> tuple[str, str | None]:
    """Return a free branch name and None, or a branch that has `tree` and its commit."""
    current = await git.find("symbolic-ref", "--quiet", "HEAD")
    for place in count(1):
        name = wanted or (stem if place == 1 else f"{stem}-{place}")
        if await git.find("check-ref-format", "--branch", name) != name:
            raise InputError(f"git does not take {name!r} as a name. Give another with --branch.")
        commit = await git.find("rev-parse", "--verify", reference := f"refs/heads/{name}")
        is_free = commit is None and reference != current
        if is_free or (commit and await git.line("rev-parse", f"{commit}^{{tree}}") == tree):
            break
        if wanted:
            raise InputError(f"There is a branch {wanted} already. Give another with --branch.")
    return name, commit


def _evidence(journal: Journal, root: Path, id_: int) -> tuple[bool, list[str]]:
    """Return whether the gain is confirmed, and lines that say what was measured."""
    outcome, results = journal.find(Outcome), journal.history.results
    if outcome and outcome.verdict.winner == id_:
        lines = [f"{label}: {text}" for label, text in solution(journal, root).evidence_rows()]
        return outcome.verdict.improved is True, lines
    score, start = (number(results[each].score) for each in (id_, BASELINE))
    tests = checks_of(journal, id_)["tests"]
    why = "it is not the campaign's winner" if outcome else "the campaign had not ended"
    return False, [
        f"Result: improvement not confirmed; {why}",
        f"Score: {journal.latest(Objective).metric} {score} in the search, from {start}",
        *(
            [f"Tests: {tests.status.replace('_', ' ')}"]
            if journal.latest(Launch).test_command
            else []
        ),
    ]


def _caveats(patch: PatchResult) -> list[str]:
    """Return a note for each way in which the applied code is not the code that was measured."""
    notes = {
        "The code has changed since. This merge was not measured.": patch.changed_since,
        "The branch omits uncommitted work that the measured code had.": patch.left_behind,
    }
    return [note for note, files in notes.items() if files]


def _commit_message(journal: Journal, id_: int, evidence: list[str]) -> str:
    line, work = ancestry(journal.history, id_)[1:], journal.history.submissions
    steps = [
        f"- Experiment {step}: {one_line(work[step].summary, 300) or '(no summary)'}"
        for step in line[-MOST_STEPS_LISTED:]
    ]
    if earlier := len(line) - len(steps):
        steps.insert(0, f"- {counted(earlier, 'earlier experiment')}")
    sentence = re.split(r"\.(?:\s|$)|\n", journal.latest(Launch).goal[:400])[0]
    subject = textwrap.shorten(one_line(sentence, 400).lstrip("# "), 72, placeholder="...")
    objective = f"Objective: {journal.latest(Objective).describe()}"
    paragraphs = (steps, [objective, *evidence])
    body = (
        "\n".join(textwrap.fill(one_line(line, 1000), 72, subsequent_indent="  ") for line in lines)
        for lines in paragraphs
    )
    return "\n\n".join([subject, *body, "Made and measured by Kapso.\n"])


def _artifacts(root: Path, id_: int) -> list[str]:
    """Return the files that the evaluation wrote, if this experiment is the delivered one."""
    manifest = root / STATE_DIR / "delivered.json"
    delivered, files = json.loads(manifest.read_bytes()) if manifest.exists() else (None, {})
    return [str(root / path) for path in files] if delivered == id_ else []
