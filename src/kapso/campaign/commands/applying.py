"""Puts an experiment's code on a new branch of the user's repository."""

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
from kapso.status.outline import ancestry
from kapso.text import one_line
from kapso.workspace.environment import local_repository
from kapso.workspace.git import Git, Item
from kapso.workspace.layout import DATA_DIR, EVALUATION_DIR, STATE_DIR, TASK_FILE
from kapso.workspace.patching import Patcher, PatchResult

MOST_STEPS_LISTED = 20

_KAPSOS_OWN = (EVALUATION_DIR, DATA_DIR, STATE_DIR, TASK_FILE)
_CARRIED = (
    "Add the uncommitted work that the campaign started from\n\n"
    "The next commit builds on it. It is yours, and no agent wrote it.\n"
)


@dataclass(frozen=True)
class Applied:
    repository: str
    experiment: int
    confirmed: bool
    evidence: list[str]
    branch: str | None
    """None if the repository has the change already."""
    commit: str
    created: bool
    files: list[str]
    carried: list[str]
    left_behind: list[str]
    changed_since: list[str]
    artifacts: list[str]


async def apply(
    root: Path,
    *,
    repo: str | None = None,
    branch: str | None = None,
    experiment: int | None = None,
    onto: str | None = None,
    all_uncommitted: bool = False,
) -> Applied:
    async with open_with_git(root) as (campaign, journal):
        id_, launch = _worth_applying(journal, experiment), journal.latest(Launch)
        git, prefix = await _destination(campaign, launch, repo)
        ends = (journal.latest(Origin).commit, journal.history.submissions[id_].commit)
        graft = Patcher(git, prefix, root, *[_users(await campaign.files(end)) for end in ends])
        tip = await _tip(git, onto)
        made = await graft.onto(tip, all_uncommitted=all_uncommitted)
        confirmed, evidence = _evidence(journal, root, id_)
        evidence += _reservations(made)
        name, commit = None, tip
        if made.tree != made.ground or not tip:
            name, commit = await _branch(git, branch, f"kapso/{slug(launch.goal)}", made.tree)
        created = commit is None
        if commit is None:
            if made.carried:
                tip = await graft.commit(made.ground, tip, _CARRIED)
            commit = await graft.commit(made.tree, tip, _message(journal, id_, evidence))
            await git.output("update-ref", "-m", "kapso apply", f"refs/heads/{name}", commit, "")
        return Applied(
            repository=str(git.folder),
            experiment=id_,
            confirmed=confirmed,
            evidence=evidence,
            branch=name,
            commit=commit,
            created=created,
            files=graft.touched,
            carried=made.carried,
            left_behind=made.left_behind,
            changed_since=made.changed_since,
            artifacts=_artifacts(root, id_),
        )


def _worth_applying(journal: Journal, wanted: int | None) -> int:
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
    """The repository, at its top, and the folder in it that the campaign's root stands for."""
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


async def _tip(git: Git, onto: str | None) -> str | None:
    """None in a repository that has no commit yet."""
    name = f"{onto or 'HEAD'}^{{commit}}"
    tip = await git.find("rev-parse", "--verify", "--end-of-options", name)
    if onto and not tip:
        raise InputError(f"{git.folder} has no commit {onto}. Check the name given to --onto.")
    return tip


def _users(files: dict[str, Item]) -> dict[str, Item]:
    return {path: item for path, item in files.items() if path.split("/")[0] not in _KAPSOS_OWN}


async def _branch(git: Git, wanted: str | None, stem: str, tree: str) -> tuple[str, str | None]:
    """A name that is free, or else one whose commit, also returned, has this very code."""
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
    """Whether the gain is confirmed, and what is known of it."""
    outcome, results = journal.find(Outcome), journal.history.results
    if outcome and outcome.verdict.winner == id_:
        lines = [f"{label}: {text}" for label, text in solution(journal, root).evidence_rows()]
        return outcome.verdict.improved is True, lines
    score, start = (number(results[each].score) for each in (id_, BASELINE))
    why = "it is not the campaign's winner" if outcome else "the campaign had not ended"
    return False, [
        f"Result: improvement not confirmed; {why}",
        f"Score: {journal.latest(Objective).metric} {score} in one run, from {start}",
    ]


def _reservations(made: PatchResult) -> list[str]:
    notes = {
        "The code has changed since. This merge was not measured.": made.changed_since,
        "It was measured together with uncommitted work that is not here.": made.left_behind,
    }
    return [note for note, files in notes.items() if files]


def _message(journal: Journal, id_: int, evidence: list[str]) -> str:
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
    """What the delivered code's evaluation wrote, which no commit holds."""
    manifest = root / STATE_DIR / "delivered.json"
    delivered, files = json.loads(manifest.read_bytes()) if manifest.exists() else (None, {})
    return [str(root / path) for path in files] if delivered == id_ else []
