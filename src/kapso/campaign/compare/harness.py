"""`align` commits both sides with the same benchmark, so that only the code under test differs.

A change to a benchmark changes what is measured. If each side ran its own, a smaller input would
count as a gain, and a new benchmark could not be tried on the old code at all.
"""

import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, repeat
from pathlib import Path
from typing import NamedTuple

from pygit2.enums import FileMode

from kapso.campaign.compare.request import CompareRequest
from kapso.campaign.compare.revisions import WORKING_TREE
from kapso.campaign.compare.sides import Side, in_the_way, listing
from kapso.campaign.setup.baseline import BaselineRunner
from kapso.campaign.setup.starting_code import collect
from kapso.errors import InputError
from kapso.journal.records import EvaluatorSpec
from kapso.scoring.evaluator_discovery import (
    BUILD_FILES,
    INTERPRETERS,
    is_source,
    looks_like_evaluator,
)
from kapso.workspace.edit_rules import TEST_SETTINGS, glob_spec, is_test
from kapso.workspace.repository import Changes, ExperimentWorkspace, Files

_BUILD_FILES = frozenset(chain(*BUILD_FILES.values()))


@dataclass(frozen=True)
class AlignedSides:
    """The two commits to measure, in the comparison's own repository."""

    base: str
    head: str
    spec: EvaluatorSpec
    notes: list[str]
    """What a reader must know to trust that like is compared with like."""


class _Version(NamedTuple):
    """A place to look for the benchmark: its name, and its commit in the workspace."""

    name: str
    commit: str


async def align(request: CompareRequest, runner: BaselineRunner, head: Side) -> AlignedSides:
    """Find the benchmark, and lay it over both sides. BASE is the workspace's first commit.

    The benchmark is HEAD's. If HEAD lacks it, it is the working tree's, and else BASE's.
    """
    workspace, old = runner.context.workspace, runner.context.baseline
    new = _commit(workspace, old, head.snapshot.files, "HEAD")
    versions = [_Version(head.revision.name, new), _Version(request.base, old)]
    if head.export:
        here = await collect(workspace.root, request.launch, head.snapshot.runner)
        for path in in_the_way(here.files, head.snapshot.links):
            del here.files[path]
        versions.insert(1, _Version(WORKING_TREE, _commit(workspace, old, here.files, "Here")))
    source, spec = _find(runner, versions)
    wanted = {source: _to_share(workspace, spec, source.commit, old, new)}
    for glob in request.harness:
        source, paths = _matching(workspace, glob, versions)
        wanted.setdefault(source, []).extend(paths)
    base, last, notes = old, new, []
    for source, paths in wanted.items():
        entries = {path: workspace.files(source.commit).get(path) for path in paths}
        changes = [_changes(workspace, side, entries) for side in (base, last)]
        base, last = map(workspace.commit, (base, last), changes, repeat("Share the benchmark"))
        if differing := [path for path in entries if any(path in each for each in changes)]:
            notes.append(
                f"The sides differ in the benchmark, so both ran the version of {source.name}: "
                f"{listing(differing)}."
            )
    if not (changed := workspace.changed(base, last)):
        advice = " If the code to compare is in those files, name them with --editable."
        notes.append(f"The same code ran on both sides.{advice if notes else ''}")
    return AlignedSides(base, last, spec, [*notes, *_own_versions(request, spec, changed)])


def _find(runner: BaselineRunner, versions: list[_Version]) -> tuple[_Version, EvaluatorSpec]:
    """Return the benchmark of the first version, unless only a later one has what it runs."""
    chosen = None
    for version in versions:
        if chosen and version is versions[-1] and chosen[1].files:
            break  # BASE may name a file that HEAD has done away with.
        if (spec := runner.find(version.commit)) is None:
            continue
        commands = f"{spec.command} {runner.context.launch.setup or ''}"
        had: Files = runner.context.workspace.files(chosen[0].commit) if chosen else {}
        lacking = [path for path in spec.files if path not in had]
        is_needed = (path == spec.script or path in commands for path in lacking)
        if not chosen or any(is_needed) or (lacking and not chosen[1].files):
            chosen = version, spec
    if chosen is None:
        raise InputError(
            "There is nothing to measure. Give --bench-command with a command to time, or "
            "--eval-command with one that prints a score, or run `kapso init`."
        )
    return chosen


def _to_share(
    workspace: ExperimentWorkspace, spec: EvaluatorSpec, source: str, *sides: str
) -> list[str]:
    """Return the files of the benchmark or the evaluator that both sides must have alike.

    A campaign also freezes a timed command's program and its build files, so that no agent can cut
    the work short. A person's change to them is just what a comparison should measure.
    """
    if spec.kind != "bench":
        return list(spec.files)
    files, versions = workspace.files(source), [workspace.files(side) for side in sides]

    def is_program(path: str) -> bool:
        is_code = is_source(path) or Path(path).suffix in INTERPRETERS
        is_run = is_code or files[path].mode == FileMode.BLOB_EXECUTABLE or path in _BUILD_FILES
        is_benchmark = "bench" in path.lower() or looks_like_evaluator(path)
        return is_run and not is_benchmark and all(path in each for each in versions)

    # A benchmark that was deleted or renamed would otherwise remain on one side.
    tops = {path.partition("/")[0] for path in spec.files}
    folders = tuple(f"{top}/" for top in tops if "bench" in top)
    gone = (p for each in versions for p in each if p.startswith(folders) and p not in files)
    return [*(path for path in spec.files if not is_program(path)), *gone]


def _matching(
    workspace: ExperimentWorkspace, glob: str, versions: list[_Version]
) -> tuple[_Version, list[str]]:
    """Return the first version in which `glob` matches a file, and its matches in any version."""
    match = glob_spec([glob]).match_file
    found = {each: list(filter(match, workspace.files(each.commit))) for each in versions}
    for version, paths in found.items():
        if paths:
            return version, list(chain(*found.values()))
    raise InputError(f"--harness {glob} matches no file. Write it as in .gitignore.")


def _commit(workspace: ExperimentWorkspace, parent: str, files: Files, message: str) -> str:
    """Commit exactly `files`. Even if they are the parent's, that is a commit of its own."""
    gone = dict.fromkeys(workspace.files(parent).keys() - files.keys())
    return workspace.commit(parent, {**gone, **files}, message)


def _changes(workspace: ExperimentWorkspace, commit: str, wanted: Changes) -> Changes:
    """Return the changes that give `commit` the `wanted` files."""
    files = workspace.files(commit)
    changes = {path: entry for path, entry in wanted.items() if files.get(path) != entry}
    return dict.fromkeys(in_the_way(files, [path for path in changes if changes[path]])) | changes


def _own_versions(
    request: CompareRequest, spec: EvaluatorSpec, changed: list[str]
) -> Iterator[str]:
    """Point out changed files that may be part of the measuring, and that were not shared."""
    words = set(map(posixpath.normpath, re.split(r"""[\s"'=<>;&|()]+""", spec.command or "")))
    editable = glob_spec(request.launch.editable)
    suspects = [
        path
        for path in changed
        if ("bench" in path.lower() or path in words or path in spec.files)
        and not editable.match_file(path)
    ]
    if suspects:
        yield (
            f"Each side had its own version of {listing(suspects)}. If that is part of the "
            "benchmark, name it with --harness."
        )
    tests = [path for path in changed if is_test(path) or posixpath.basename(path) in TEST_SETTINGS]
    if tests := [path for path in tests if path not in suspects]:
        yield f"The tests differ, and each side had its own: {listing(tests)}."
