"""This module pins a solution's packages to the versions that it was evaluated with."""

import bz2
import lzma
import pickle
import sys
import zlib
from collections.abc import Iterator
from contextlib import suppress
from importlib.metadata import Distribution, distributions
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from kapso.deployment.entry_point import MODEL_SUFFIXES
from kapso.deployment.solution import Solution
from kapso.runtime.redaction import without_credentials
from kapso.workspace.python import Interpreter, project_modules
from kapso.workspace.requirements import PACKAGES, is_plain

_SCANNED_BYTES = 2**20


def pinned_requirements(solution: Solution, python: Interpreter) -> list[str]:
    """Return requirement lines for what the code declares or imports, and its dependencies."""
    found = reversed(list(distributions(path=python.description.path)))
    installed = {str(canonicalize_name(each.name)): each for each in found if each.name}
    declared = solution.requirements()
    modules = {*solution.imports, *_pickled_modules(solution)}
    modules -= {*sys.stdlib_module_names, *project_modules(solution.files)}
    wanted = [Requirement(line) for line in declared if is_plain(line)]
    wanted += [Requirement(name) for name, each in installed.items() if modules & _modules(each)]
    sources = [without_credentials(line) for line in declared if not is_plain(line)]
    from_sources = {canonicalize_name(line.partition("@")[0].strip()) for line in sources}
    names = _with_dependencies(wanted, installed, python.markers) - from_sources
    versions = (f"{name}=={installed[name].version.partition('+')[0]}" for name in sorted(names))
    return [*sources, *versions]


def _with_dependencies(
    wanted: list[Requirement], installed: dict[str, Distribution], markers: dict[str, str]
) -> set[str]:
    """Return the names of the installed packages that `wanted` needs, directly or not."""
    seen: set[tuple[str, str]] = set()
    pending = [(requirement, "") for requirement in wanted]
    for requirement, asked_for in pending:
        name, marker = canonicalize_name(requirement.name), requirement.marker
        if name in installed and (not marker or marker.evaluate(markers | {"extra": asked_for})):
            fresh = {(name, extra) for extra in ("", *requirement.extras)} - seen
            seen |= fresh
            pending += [
                (each, extra) for _, extra in fresh for each in _dependencies(installed[name])
            ]
    return {name for name, _ in seen}


def _dependencies(distribution: Distribution) -> Iterator[Requirement]:
    for line in distribution.requires or ():
        try:
            yield Requirement(line)
        except InvalidRequirement:  # Old packages have such lines; pip resolves them.
            continue


def _modules(distribution: Distribution) -> set[str]:
    """Return a package's top-level modules.

    RECORD is read as text, since `Distribution.files` takes seconds over a large environment.
    """
    if record := distribution.read_text("RECORD"):
        paths = (line.partition(",")[0] for line in record.splitlines())
        return {p.partition("/")[0].partition(".")[0] for p in paths if p.endswith((".py", ".so"))}
    return set((distribution.read_text("top_level.txt") or "").split())


def _pickled_modules(solution: Solution) -> Iterator[str]:
    """Yield the libraries that saved models import when loaded, which the code may never name."""
    for name, path in solution.files.items():
        start = _first_bytes(path)
        if name.endswith(MODEL_SUFFIXES) or start.startswith(pickle.PROTO):
            yield from (each for each in PACKAGES if len(each) > 3 and f"{each}.".encode() in start)
            if b"feature_names_in_" in start:  # Only a DataFrame lets it check a table's columns.
                yield "pandas"


def _first_bytes(path: Path) -> bytes:
    """Return the start of a file, decompressed if joblib or the like has compressed it."""
    with path.open("rb") as file:
        start = file.read(_SCANNED_BYTES)
    zlib_or_gzip = zlib.decompressobj(zlib.MAX_WBITS + 32)
    for unpacker in (zlib_or_gzip, bz2.BZ2Decompressor(), lzma.LZMADecompressor()):
        with suppress(zlib.error, OSError, lzma.LZMAError):
            return unpacker.decompress(start, _SCANNED_BYTES) or start
    return start
