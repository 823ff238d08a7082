"""`read_sides` gathers the files of both sides by the rules of a campaign's baseline."""

import filecmp
import os
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from kapso.campaign.compare.request import CompareRequest
from kapso.campaign.compare.revisions import Export, Revision, RevisionReader
from kapso.campaign.setup.starting_code import collect
from kapso.runtime.process import ProcessRunner
from kapso.text import one_line
from kapso.workspace.git import Git
from kapso.workspace.layout import EVALUATION_DIR
from kapso.workspace.snapshot import EMPTY_SUBMODULES, RepositorySnapshot, digest


@dataclass(frozen=True)
class Side:
    """A revision or the working tree, with its files."""

    revision: Revision
    snapshot: RepositorySnapshot
    export: Export | None
    """None for the working tree, whose files are read where they are."""


async def read_sides(
    request: CompareRequest, root: Path, runner: ProcessRunner
) -> tuple[Side, Side]:
    """Return BASE and HEAD. `root` is the folder of the comparison's own repository."""
    reader = await RevisionReader.open(Git(runner, request.folder))

    async def read(revision: Revision, other: Revision) -> Side:
        if revision.commit is None:
            return Side(revision, await collect(root, request.launch, runner), None)
        export = await reader.export(revision, runner.scratch_path())
        await reader.refuse_absent_changes(export, other)
        snapshot = await collect(root, request.launch, runner, export.folder, export.paths)
        if export.absent_submodules:
            snapshot.remarks[EMPTY_SUBMODULES] = list(export.absent_submodules)
        return Side(revision, snapshot, export)

    base, head = await reader.find(request.base), await reader.find(request.head)
    return await read(base, head), await read(head, base)


def share_links(base: RepositorySnapshot, head: RepositorySnapshot) -> Iterator[str]:
    """Give both sides the same links to data, and yield a note if their own data differed."""
    links = base.links | head.links
    differing = [path for path, real in base.links.items() if not _is_same(real, links[path])]
    for side in (base, head):
        for path in [*in_the_way(side.files, links), *side.files.keys() & links.keys()]:
            differing.append(path)
            del side.files[path]
    # No link may be made inside another, which leads to the user's own folder.
    base.links = head.links = {
        path: real for path, real in links.items() if links.keys().isdisjoint(_folders_above(path))
    }
    if differing:
        yield (
            f"The sides differ in {listing(differing)}. Large files and links to data are shared, "
            "so that change was not measured."
        )


def changed_evaluation(request: CompareRequest, *sides: Side) -> Iterator[str]:
    """Yield a note if a revision's evaluation folder is not the one that both sides are given."""
    folder = Path(request.launch.eval_dir or "/")
    if request.folder in folder.parents:
        inside = folder.relative_to(request.folder)
        copies = [folder, *(side.export.folder / inside for side in sides if side.export)]
        if len({digest(copy, [copy / "private"]) for copy in copies}) > 1:
            yield (
                f"The evaluation folder {inside}/ has changed. Both sides had the working tree's, "
                f"as {EVALUATION_DIR}/."
            )


def in_the_way(files: Iterable[str], paths: Collection[str]) -> list[str]:
    """Return the `files` that lie inside one of `paths`, or where one of those needs a folder."""
    taken = set(paths)
    folders = {folder for path in taken for folder in _folders_above(path)}
    return [file for file in files if file in folders or not taken.isdisjoint(_folders_above(file))]


def listing(paths: list[str], most: int = 5) -> str:
    """Name the first few paths, and count the others."""
    named = ", ".join(one_line(path) for path in paths[:most])
    return f"{named} and {len(paths) - most} more" if paths[most:] else named


def _is_same(one: str, other: str) -> bool:
    return one == other or (os.path.isfile(one) and filecmp.cmp(one, other, shallow=False))


def _folders_above(path: str) -> Iterator[str]:
    while path := path.rpartition("/")[0]:
        yield path
