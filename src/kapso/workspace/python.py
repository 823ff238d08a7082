"""This module finds the Python that runs the user's code, and points its imports at a worktree."""

import json
import os
import shutil
import sys
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from packaging.utils import canonicalize_name

from kapso.errors import InputError
from kapso.record import Record
from kapso.runtime.process import ProcessRunner


class InterpreterInfo(Record):
    """What `probe.py` reports about a Python."""

    version: str
    prefix: str
    path: list[str]
    site: list[str]
    """Its site-packages folders."""
    installed: dict[str, str]
    """The version of each installed package."""
    origins: dict[str, str | None]
    """The file of each module that it was asked about, or None if it cannot import that."""


@dataclass(frozen=True)
class Interpreter:
    """The user's Python, which may be another than the one that Kapso runs in."""

    executable: Path
    description: InterpreterInfo
    library: Path
    """Holds `kapso_referee`, which evaluators import whether or not Kapso is installed there."""

    @classmethod
    async def inspect(
        cls,
        runner: ProcessRunner,
        executable: Path,
        library: Path,
        modules: Iterable[str],
        python_path: str | None = None,
    ) -> "Interpreter":
        """Run `executable` to learn what it has installed, and where it finds `modules`.

        Raises `InputError` if it does not work.
        """
        source = Path(__file__).with_name("probe.py").read_text()
        env = {**os.environ, "PYTHONDONTWRITEBYTECODE": "1"}
        if python_path is not None:
            env["PYTHONPATH"] = python_path
        argv = [str(executable), "-", str(library), *modules]
        done = await runner.run(argv, cwd=library, env=env, stdin=source)
        if done.status:
            raise InputError(
                f"{executable} does not work: {done.stderr.strip()}\n"
                "Activate an environment with Python 3.8 or later."
            )
        return cls(executable, InterpreterInfo(**json.loads(done.stdout.splitlines()[-1])), library)

    @property
    def installed(self) -> dict[str, str]:
        """The version of each installed package, by its canonical name."""
        found = self.description.installed
        return {canonicalize_name(name): version for name, version in found.items()}

    @property
    def modules(self) -> set[str]:
        """The modules that it was asked about and can import."""
        return {name for name, origin in self.description.origins.items() if origin}

    @property
    def markers(self) -> dict[str, str]:
        """The values with which to evaluate a requirement's marker for this Python."""
        version = self.description.version
        return {"python_full_version": version, "python_version": version.rpartition(".")[0]}

    def source_roots(self, files: Collection[str], original: Path | None) -> tuple[str, ...]:
        """Return the folders besides the root from which the project is imported, such as `src`.

        An editable install or a PYTHONPATH that points into the `original` repository shows where
        they are.
        """
        places = [Path(entry) for entry in self.description.path if entry]
        for origin in filter(None, self.description.origins.values()):
            places.append(Path(origin).parents[origin.endswith("__init__.py")])
        roots = ["src"] if "src/__init__.py" not in files else []
        if original:
            resolved = (place.resolve() for place in places)
            roots += [
                p.relative_to(original).as_posix() for p in resolved if p.is_relative_to(original)
            ]
        present = (root for root in roots if any(file.startswith(f"{root}/") for file in files))
        return tuple(dict.fromkeys(present))

    def python_path(self, worktree: Path, roots: Iterable[str], original: Path | None) -> str:
        """Return a PYTHONPATH that finds the project in `worktree`, and never in `original`."""
        inherited = [
            Path(entry).resolve()
            for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep)
            if entry
        ]
        outside = [
            entry for entry in inherited if not (original and entry.is_relative_to(original))
        ]
        entries = [self.library, worktree, *(worktree / root for root in roots), *outside]
        return os.pathsep.join(map(str, entries))

    def bin_folder(self) -> Path:
        """Return a folder for the start of PATH, where `python` and `python3` are this Python."""
        prefix = Path(self.description.prefix)
        if (prefix / "pyvenv.cfg").exists() or (prefix / "conda-meta").exists():
            return self.executable.parent
        shims = self.library / "bin"
        if not shims.exists():
            shims.mkdir()
            for name in ("python", "python3"):
                (shims / name).symlink_to(self.executable)
        return shims


def active_python() -> Path:
    """Return the Python of the environment that the user has activated, or else Kapso's own."""
    if "ipykernel" in sys.modules:  # a notebook inherits the variables of its server
        return Path(sys.executable)
    on_path = shutil.which("python") or shutil.which("python3")
    prefixes = [os.environ.get("VIRTUAL_ENV")]
    if on_path and (Path(on_path).parent.parent / "pyvenv.cfg").exists():
        prefixes.append(str(Path(on_path).absolute().parent.parent))
    if os.environ.get("CONDA_DEFAULT_ENV") != "base":
        prefixes.append(os.environ.get("CONDA_PREFIX"))
    for prefix in filter(None, prefixes):
        if (python := Path(prefix, "bin", "python")).exists():
            return python
    receipts = ("pipx_metadata.json", "uv-receipt.toml")
    installed_as_tool = any(Path(sys.prefix, receipt).exists() for receipt in receipts)
    return Path(on_path) if on_path and installed_as_tool else Path(sys.executable)


def install_library(library: Path) -> None:
    """Put a fresh copy of `kapso_referee` into the folder `library`."""
    import kapso_referee

    shutil.rmtree(library, ignore_errors=True)
    shutil.copytree(Path(kapso_referee.__file__).parent, library / "kapso_referee")


def project_modules(files: Collection[str]) -> list[str]:
    """Return the names of the top-level packages and modules among `files`."""
    names = set()
    for path in map(PurePosixPath, (file for file in files if file.endswith(".py"))):
        if path.name == "__init__.py":
            if str(path.parent.parent / "__init__.py") not in files:
                names.add(path.parent.name)
        elif str(path.parent) in (".", "src"):
            names.add(path.stem)
    return sorted(name for name in names if name.isidentifier())
