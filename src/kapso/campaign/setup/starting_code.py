"""`open_workspace` makes the campaign's repository from the user's code, or opens it again."""

import asyncio
import os
import shutil
from collections.abc import Callable, Collection
from pathlib import Path, PurePosixPath

from kapso.errors import InputError
from kapso.journal.launch import Launch, Origin
from kapso.journal.store import Journal
from kapso.runtime.process import ProcessRunner
from kapso.runtime.redaction import without_credentials
from kapso.text import one_line
from kapso.workspace.artifacts import move
from kapso.workspace.environment import local_repository, withheld
from kapso.workspace.layout import CLONED_EVALUATION, DATA_DIR, PRIVATE_DIR, RUNS_FOLDER, STATE_DIR
from kapso.workspace.python import Interpreter, active_python, install_library, project_modules
from kapso.workspace.repository import BASELINE_BRANCH, ExperimentWorkspace
from kapso.workspace.requirements import PACKAGES
from kapso.workspace.session import remove_tree
from kapso.workspace.snapshot import RepositorySnapshot, clone

LIBRARY = f"{STATE_DIR}/lib"


async def open_workspace(
    root: Path,
    journal: Journal,
    runner: ProcessRunner,
    url: str | None,
    find_starter: Callable[[], str | None],
    say: Callable[[str], None],
) -> tuple[ExperimentWorkspace, Interpreter]:
    """Return the campaign's repository and the Python that runs its code.

    At the first launch, this copies the user's files and records the `Origin`. `url` is the
    repository's address as the user gave it, with any credentials. If the user gave no repository,
    `find_starter` may return the address of one to start from.
    """
    if origin := journal.find(Origin):
        install_library(library := root / LIBRARY)
        if missing := [real for real in origin.links.values() if not Path(real).exists()]:
            raise InputError(f"This campaign reads {missing[0]}, which is gone. Put it back.")
        executable = Path(origin.python) if Path(origin.python).exists() else active_python()
        workspace = ExperimentWorkspace(root)
        workspace.discard_torn_files()
        return workspace, await Interpreter.inspect(runner, executable, library, PACKAGES)

    if not shutil.which("git"):
        raise InputError("Kapso needs git, which is not on PATH. Install it.")
    launch = journal.latest(Launch)
    if launch.initial_repo and not local_repository(launch):
        await _clone(runner, url or launch.initial_repo, root, submodules=True)
    starter = (
        None if launch.initial_repo else await _clone_starter(runner, find_starter(), root, say)
    )
    is_clone = (starter or launch.initial_repo) and not local_repository(launch)
    snapshot = await collect(root, launch, runner, root / STATE_DIR / "clone" if is_clone else None)
    for remark, paths in snapshot.remarks.items():
        say(f"{remark}: {one_line(', '.join(paths), 1000)}")
    workspace, python = await take_in(root, journal, runner, snapshot, starter)
    remove_tree(root / STATE_DIR / "clone")
    return workspace, python


async def take_in(
    root: Path,
    journal: Journal,
    runner: ProcessRunner,
    snapshot: RepositorySnapshot,
    starter: str | None = None,
    checkout: Path | None = None,
) -> tuple[ExperimentWorkspace, Interpreter]:
    """Make the repository in `root` from `snapshot`, inspect Python, and record the `Origin`.

    The files are checked out in `root`, unless the folder `checkout` holds them already.
    """
    launch = journal.latest(Launch)
    install_library(library := root / LIBRARY)
    workspace, commit = await asyncio.to_thread(ExperimentWorkspace.create, root, snapshot.files)
    python = await Interpreter.inspect(
        runner, active_python(), library, [*PACKAGES, *project_modules(snapshot.files)]
    )
    roots = python.source_roots(snapshot.files, local_repository(launch))
    if not checkout:
        await asyncio.to_thread(workspace.check_out, BASELINE_BRANCH, commit)
    original = local_repository(launch)
    await _verify_imports(runner, python, checkout or root, roots, snapshot.files, original)
    journal.append(
        Origin(
            commit=commit,
            links=snapshot.links,
            starter=starter,
            python=str(python.executable),
            source_roots=roots,
            evaluation_copy=_evaluation_copy(launch),
        )
    )
    return workspace, python


async def _clone(runner: ProcessRunner, url: str, root: Path, *, submodules: bool) -> None:
    """Clone `url` into the state folder, and move its private evaluation files out of the clone."""
    for earlier in (into := root / STATE_DIR / "clone", root / CLONED_EVALUATION):
        remove_tree(earlier)
    await clone(runner, url, into, submodules=submodules)
    if (private := into / PRIVATE_DIR).is_dir() and private.resolve() == private:
        move(private, root / CLONED_EVALUATION / "private")


async def _clone_starter(
    runner: ProcessRunner, url: str | None, root: Path, say: Callable[[str], None]
) -> str | None:
    """Clone the wiki's starter repository and return its address, or None to start empty."""
    if url is None:
        return None
    try:  # The user did not choose it, and a submodule's address can name any host.
        await _clone(runner, url, root, submodules=False)
    except InputError as error:
        say(f"Starting empty, since the wiki's starter repository cannot be had. {error}")
        return None
    say(f"Starting from {without_credentials(url)}, which the wiki names for this kind of goal.")
    return without_credentials(url)


async def collect(
    root: Path,
    launch: Launch,
    runner: ProcessRunner,
    copy: Path | None = None,
    tracked: Collection[str] | None = None,
) -> RepositorySnapshot:
    """Gather the files and the links of the baseline.

    They come from the user's folder, or else from `copy`. That is a clone, or a folder that holds
    the `tracked` files of another revision of the user's.
    """
    source = local_repository(launch)
    private = launch.eval_dir and Path(launch.eval_dir, "private")  # it may be a link
    apart = (root, Path(RUNS_FOLDER).resolve(), launch.data_dir, private, *withheld(launch))
    left_out = [Path(path) for path in apart if path]
    links = _links(launch, source)
    left_out += [source / path for path in links if source]
    if copy and source:
        left_out += [copy / at.relative_to(source) for at in left_out if at.is_relative_to(source)]
    is_local = bool(source) or not copy
    snapshot = RepositorySnapshot(runner, left_out, withheld(launch), is_local=is_local)
    if copy and tracked is not None:
        snapshot.add_files(copy, dict.fromkeys(tracked, True))
    elif folder := copy or source:
        await snapshot.add_repository(folder)
    if launch.eval_dir:
        snapshot.add_evaluation(Path(launch.eval_dir))
    snapshot.links |= links
    return snapshot


def _evaluation_copy(launch: Launch) -> str | None:
    """Return the evaluation folder's path inside the repository, or None if it lies outside."""
    source = local_repository(launch)
    inside = source and launch.eval_dir and Path(launch.eval_dir).is_relative_to(source)
    return os.path.relpath(launch.eval_dir or "", source) if inside else None


def _links(launch: Launch, source: Path | None) -> dict[str, str]:
    """Return the real path of each `--link` and of `--data-dir`, by its path in a worktree."""
    links = {}
    for given in launch.link:
        path = Path(os.path.normpath((source or Path.cwd()) / os.path.expanduser(given)))
        if not path.exists():
            path = Path(os.path.abspath(given))
        if not path.exists():
            raise InputError(
                f"link {given} does not exist. Give a path from the repository's root."
            )
        inside = source is not None and path != source and path.is_relative_to(source)
        links[path.relative_to(source).as_posix() if source and inside else path.name] = path
    if launch.data_dir:
        links[DATA_DIR] = data = Path(launch.data_dir)
        if source and data != source and data.is_relative_to(source):
            links[data.relative_to(source).as_posix()] = data  # where the code already looks
    outermost = (name for name in links if not links.keys() & map(str, PurePosixPath(name).parents))
    return {name: str(links[name].resolve()) for name in outermost}


async def _verify_imports(
    runner: ProcessRunner,
    python: Interpreter,
    checkout: Path,
    roots: tuple[str, ...],
    files: Collection[str],
    original: Path | None,
) -> None:
    """Raise `InputError` if Python would import the project from the user's own repository.

    An import hook of an editable install can win over PYTHONPATH, and hide every change.
    """

    def from_original(found: Interpreter) -> list[str]:
        origins = (
            (name, Path(at).resolve()) for name, at in found.description.origins.items() if at
        )
        return [
            name
            for name, at in origins
            if original
            and at.is_relative_to(original)
            and at.relative_to(original).as_posix() in files
        ]

    if suspects := from_original(python):
        path = python.python_path(checkout, roots, original)
        again = await Interpreter.inspect(runner, python.executable, python.library, suspects, path)
        if stuck := from_original(again):
            raise InputError(
                f"Python would import {', '.join(stuck)} from {original}, not from an experiment. "
                "Uninstall the project from this environment. --setup can build it."
            )
