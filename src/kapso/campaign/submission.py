"""Turns what an agent left in its worktree into a commit, and says whether it may be scored."""

import os
import posixpath
import re
from dataclasses import dataclass
from pathlib import Path

from pygit2.enums import FileMode

from kapso.campaign.context import CampaignContext
from kapso.journal.launch import Origin
from kapso.runtime.redaction import mask_new_credentials
from kapso.scoring.evaluator_discovery import is_source
from kapso.workspace.edit_rules import EditRules
from kapso.workspace.python import project_modules
from kapso.workspace.repository import TreeEntry, text_entry
from kapso.workspace.requirements import PACKAGES, REQUIREMENT_FILES
from kapso.workspace.seeds import only_seeds_changed
from kapso.workspace.session import ExperimentSession

_IMPORT = re.compile(rb"^(?:import|from) (\w+)", re.MULTILINE)


@dataclass(frozen=True)
class WorktreeChanges:
    changes: dict[str, TreeEntry | None]
    too_large: list[str]
    breaches: list[str]
    ignored: list[str]


def gather(
    context: CampaignContext, worktree: ExperimentSession, rules: EditRules
) -> WorktreeChanges:
    """The worktree's changes, less litter, large files and what evaluations write."""
    workspace = context.workspace
    before = workspace.files(worktree.commit)
    touched = worktree.touched()
    new = touched.keys() - before.keys()
    linked = {
        path for path in new if any(f"{path}/".startswith(f"{link}/") for link in context.links)
    }
    written = touched.keys() & context.journal.latest(Origin).evaluation_outputs
    # A checkpoint in the baseline is still an output. Source that a build step rewrites is not.
    outputs = {path for path in written if path in new or not is_source(path)}
    dropped = linked | outputs | worktree.ignored(new)
    replaced = (path for path in linked if touched[path] not in (None, context.links.get(path)))
    draft = WorktreeChanges(
        {},
        [],
        [f"{path} is read-only data, which must not change" for path in sorted(replaced)],
        sorted(dropped - linked),
    )
    limit = context.config.workspace.max_file_mb * 2**20
    for path in sorted(touched.keys() - dropped):
        entry, old = touched[path], before.get(path)
        if entry and isinstance(entry.content, Path):
            if entry.content.stat().st_size > max(limit, 2 * len(workspace.read(old))):
                draft.too_large.append(path)
                continue
            text, was = (os.fsdecode(workspace.read(each)) for each in (entry, old))
            known, passed = context.replies.secrets(), context.config.sandbox.pass_env
            masked = text
            if text != was:
                masked = mask_new_credentials(text, was, context.sandbox.redact, known, passed)
            entry = TreeEntry(entry.mode, os.fsencode(masked))
            if masked != text:
                draft.breaches.append(f"{path} holds a secret. Read it from the environment")
        if _content(context, entry) != _content(context, old):
            draft.changes[path] = entry
    _declare_imports(context, worktree.commit, draft.changes, rules)
    return draft


def breach(
    context: CampaignContext, rules: EditRules, draft: WorktreeChanges, parent: str, commit: str
) -> str | None:
    """Why `commit` is invalid; None if it keeps the rules."""
    if draft.breaches:
        return draft.breaches[0]
    workspace = context.workspace
    for path in workspace.changed(parent, commit):
        texts = workspace.text(parent, path), workspace.text(commit, path)
        if reason := rules.breach(path, *texts) or _stray_link(context, commit, path):
            return reason
    return None


def differs_by_seeds(context: CampaignContext, other: str, commit: str) -> bool:
    workspace = context.workspace
    paths = workspace.changed(other, commit)
    texts = ((workspace.text(other, path), workspace.text(commit, path)) for path in paths)
    return bool(paths) and all(only_seeds_changed(*pair) for pair in texts)


def _declare_imports(
    context: CampaignContext, commit: str, changes: dict[str, TreeEntry | None], rules: EditRules
) -> None:
    """Models often import a well-known package and forget to declare it."""
    workspace = context.workspace
    code = b"\n".join(
        workspace.read(entry) for path, entry in changes.items() if path.endswith(".py")
    )
    imported = {name.decode() for name in _IMPORT.findall(code)} & PACKAGES.keys()
    file = next((path for path in REQUIREMENT_FILES if not rules.refusal(path)), None)
    if imported and file:
        files = {**workspace.files(commit), **changes}
        listed = workspace.read(files.get(file)).decode("utf-8-sig", errors="replace")
        if missing := context.undeclared(imported - set(project_modules(files)), commit, listed):
            changes[file] = text_entry(
                "".join(f"{line}\n" for line in [*listed.splitlines(), *missing])
            )


def _content(context: CampaignContext, entry: TreeEntry | None) -> tuple[int, bytes] | None:
    return (entry.mode, context.workspace.read(entry)) if entry else None


def _stray_link(context: CampaignContext, commit: str, path: str) -> str | None:
    """The evaluator would follow a link with its own rights, to the answers for one."""
    files = context.workspace.files(commit)
    if path not in files or files[path].mode != FileMode.LINK:
        return None
    target = context.workspace.text(commit, path)
    goal = files.get(posixpath.normpath(posixpath.join(posixpath.dirname(path), target)))
    if target == posixpath.normpath(target) and goal and goal.mode != FileMode.LINK:
        return None
    return f"{path} is a link to something other than a file of the repository"
