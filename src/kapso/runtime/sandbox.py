"""The sandbox runs agents and evaluations where they can harm and learn as little as possible."""

import json
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import IO

from kapso.config import SandboxSettings
from kapso.errors import InputError
from kapso.runtime.confinement import Confinement
from kapso.runtime.policy import Policy, holds_no_credential
from kapso.runtime.process import TEMPORARY_PREFIX, CannotStart, Exit, ForkServer, ProcessRunner
from kapso.runtime.redaction import Redactor, is_secret
from kapso.runtime.scratch import Scratch
from kapso.runtime.stopwatch import Placement

Keys = bool | tuple[str, ...]
"""Which of the user's secret variables a command gets: none, all, or those with these prefixes."""

_PRINT_PYTHON_PATHS = """
import json, sys
prefixes = [sys.prefix, sys.exec_prefix, sys.base_prefix, sys.base_exec_prefix]
print(); print(json.dumps([prefixes, sys.path]))
"""
_SELF_CHECK = """
echo a > inside && echo a > "$TMPDIR/a" || { echo 'its own folders are not writable'; exit; }
cat ../secret > /dev/null && echo 'a hidden file could be read'
(echo a > ../outside) && echo 'a file could be written outside'
"$0" -c '' 2>&1 || echo "$0 does not start"
"""
# Tools look for these in every folder above theirs, and fail if they find one that is unreadable.
_PROJECT_FILES = (
    "pyproject.toml", "setup.cfg", "tox.ini", "pytest.ini", "Cargo.toml", "package.json",
    ".python-version",
)  # fmt: skip


class Sandbox:
    """The confinement of one campaign, from which each worktree gets a `Shell`.

    Commands cannot read `hidden`, except for what is `readable` in it. With `system_only`, they can
    read nothing else either, but the operating system and what Python and PATH lead to. `env` adds
    to the user's environment, whose secrets are withheld from commands and redacted from their
    output.
    """

    def __init__(
        self,
        runner: ProcessRunner,
        settings: SandboxSettings,
        *,
        python: Path,
        hidden: Sequence[Path] = (),
        readable: Sequence[Path] = (),
        env: Mapping[str, str] = {},
        system_only: bool = False,
    ) -> None:
        self._system_only = system_only
        self.runner, self.settings, self._python = runner, settings, python
        self._hidden = [path.resolve() for path in hidden]
        self._read = [*readable, *_expand(settings.allow_read)]
        self._write = _expand(settings.allow_write)
        self._extra_env = dict(env)
        self._env = {**os.environ, **env}
        self._withheld = {
            (name, value)
            for name, value in self._env.items()
            if is_secret(name, value) and name not in settings.pass_env
        }
        self._redactor = Redactor(self._env, also_secret=settings.pass_env)
        self._python_paths: list[Path] | None = None

    async def self_check(self) -> None:
        """Run a test command, and raise `InputError` unless it was confined as it should be."""
        if not self.settings.enabled:
            return
        worktree = self.runner.scratch_path() / "worktree"
        worktree.mkdir(parents=True)
        worktree.with_name("secret").write_text("secret")
        try:
            ended = await self.shell(worktree).run(
                ["/bin/sh", "-c", _SELF_CHECK, str(self._python)]
            )
            faults = ended.stdout.splitlines() + ([ended.stderr] if ended.status else [])
        except CannotStart as error:
            faults = [str(error).rstrip(".")]
        if faults:
            raise InputError(
                f"Code cannot be confined on this machine: {'; '.join(faults)}. Confinement needs "
                "macOS, or Linux 5.13 or later with Landlock on. To run without it, pass "
                "--no-sandbox."
            )

    def shell(
        self,
        worktree: Path,
        *,
        read: Sequence[Path] = (),
        write: Sequence[Path] = (),
        env: Mapping[str, str] = {},
    ) -> "Shell":
        """Return a shell whose commands may write to `worktree` and `write`, and read `read`."""
        return Shell(self, worktree, read, write, env)

    def redact(self, text: str) -> str:
        """Return `text` with its secrets masked."""
        return self._redactor(text)

    def keep_secret(self, *values: str, even_plain: bool = False) -> None:
        """Redact `values` from here on, like the secrets of the environment."""
        self._redactor.add(*values, even_plain=even_plain)

    def installation(self, program: Path) -> list[Path]:
        """Return the paths that a command must be able to read to start `program`."""
        return [
            part
            for path in {program, program.resolve()}
            for part in self._policy.installation(path)
        ]

    @cached_property
    def _policy(self) -> Policy:
        return Policy(self._env, self._hidden, system_only=self._system_only)

    def _environment(self, shell: "Shell", scratch: Path, keys: Keys) -> dict[str, str]:
        """Return a command's whole environment, with only those secrets that `keys` allows."""
        env = self._env
        if self.settings.enabled:
            env = self._policy.environment(env, scratch / "home")
        env = env | dict.fromkeys(("TMPDIR", "TMP", "TEMP"), str(scratch / "tmp"))
        # What a caller sets on purpose stays, unless it is a mere copy of the user's own.
        env |= {name: value for name, value in self._extra_env.items() if os.getenv(name) != value}
        env |= {"PWD": os.path.abspath(shell.worktree), **shell.env}
        given = keys if isinstance(keys, tuple) else ("",) if keys else ()
        return {
            name: value
            for name, value in env.items()
            if name.startswith(given) or (name, value) not in self._withheld
        }

    async def _confinement(
        self, shell: "Shell", scratch: Path, online: bool
    ) -> tuple[Confinement | None, Scratch]:
        """Return a command's confinement, None if the sandbox is off, and its scratch folder."""
        if not self.settings.enabled:
            return None, Scratch(path=str(scratch), links={})
        policy = self._policy
        read, write = [*self._read, *shell.read], [*self._write, *shell.write]
        named = {path.resolve() for path in (shell.worktree, scratch, *read, *write)}
        writable = _absolute([shell.worktree, scratch, *write, *policy.write])
        tools = _absolute(
            [*policy.read, *await self._find_python_paths(), *_project_files(shell.worktree)]
        )
        temporary = _absolute(scratch.parent.parent.glob(f"{TEMPORARY_PREFIX}*"))
        confinement = Confinement(
            write=writable,
            read=_absolute(read) + _outside(writable, tools),
            hide=_absolute(policy.hide - named) + _outside(writable, temporary),
            network=self.settings.network or online,
        )
        links = policy.links(Path(os.path.abspath(path)) for path in (*read, *write))
        return confinement, Scratch(path=str(scratch), links=links)

    async def _find_python_paths(self) -> list[Path]:
        """Return the paths that the project's Python must read. It is asked only once."""
        if self._python_paths is None:
            argv = [str(self._python), "-c", _PRINT_PYTHON_PATHS]
            answer = await self.runner.run(argv, cwd=Path("/"), env=self._env, seconds=60)
            if answer.status:
                why = self.redact(answer.overrun or answer.stderr.strip())
                raise InputError(f"{self._python} fails to start ({why}). Repair or deactivate it.")
            self._python_paths = self._importable(*json.loads(answer.stdout.splitlines()[-1]))
        return self._python_paths

    def _importable(self, prefixes: list[str], search_path: list[str]) -> list[Path]:
        """Return Python's installation and search path, less editable installs of hidden code."""
        # The parts are named too, since an environment can be made at the root of a hidden folder.
        parts = ("", "bin", "lib", "pyvenv.cfg")
        installed = [Path(prefix, part) for prefix in set(prefixes) for part in parts]
        folders = [Path(entry).resolve() for entry in search_path if os.path.exists(entry)]
        folders += [path for folder in folders for path in _editable_modules(folder)]
        elsewhere = [path for path in folders if not any(map(path.is_relative_to, self._hidden))]
        return [path for path in installed + elsewhere if os.path.exists(path)]


@dataclass(frozen=True)
class Shell:
    """A runner of confined commands in one worktree. It redacts secrets from their output."""

    sandbox: Sandbox
    worktree: Path
    read: Sequence[Path]
    write: Sequence[Path]
    env: Mapping[str, str]

    async def run(
        self,
        command: str | Sequence[str],
        *,
        stdin: str = "",
        env: Mapping[str, str] = {},
        read: Sequence[Path] = (),
        write: Sequence[Path] = (),
        keys: Keys = False,
        online: bool = False,
        seconds: float | None = None,
        on_line: Callable[[str], None] | None = None,
        exclusive: bool = False,
        fork_server: ForkServer | None = None,
        copy_stdout: IO[bytes] | None = None,
        benchmark: Placement | None = None,
    ) -> Exit:
        """Run a program, or a string through `sh`, and return how it ended.

        `env`, `read` and `write` add to the shell's own. `keys` says which of the user's secret
        variables the command gets, and `online` overrides `--no-network`. The other options are
        those of `ProcessRunner.run`. What `copy_stdout` gets is not redacted.
        """
        sandbox, redact = self.sandbox, self.sandbox.redact
        shell = replace(
            self, read=[*self.read, *read], write=[*self.write, *write], env={**self.env, **env}
        )
        folder = sandbox.runner.scratch_path()
        confinement, scratch = await sandbox._confinement(shell, folder, online)
        ended = await sandbox.runner.run(
            ["/bin/sh", "-c", command] if isinstance(command, str) else command,
            cwd=self.worktree,
            env=sandbox._environment(shell, folder, keys),
            stdin=stdin,
            seconds=seconds,
            on_line=(lambda line: on_line(redact(line))) if on_line else None,
            exclusive=exclusive,
            confinement=confinement,
            scratch=scratch,
            fork_server=fork_server,
            copy_stdout=copy_stdout,
            benchmark=benchmark,
        )
        return self._redacted(ended)

    async def fork(
        self,
        fork_server: ForkServer,
        *,
        env: Mapping[str, str],
        seconds: float | None,
        exclusive: bool,
        copy_stdout: IO[bytes] | None = None,
    ) -> Exit:
        """Run a fork of the command that `run` left on `fork_server`, in the same confinement."""
        runner = self.sandbox.runner
        ended = await runner.fork(
            fork_server, env=env, seconds=seconds, exclusive=exclusive, copy_stdout=copy_stdout
        )
        return self._redacted(ended)

    def _redacted(self, ended: Exit) -> Exit:
        redact = self.sandbox.redact
        return replace(ended, stdout=redact(ended.stdout), stderr=redact(ended.stderr))


def _editable_modules(site_packages: Path) -> list[Path]:
    """Return where setuptools' editable installs point. They use a finder, not the search path."""
    finders = [path.read_text() for path in site_packages.glob("__editable___*_finder.py")]
    mappings = [line for text in finders for line in text.splitlines() if line[:7] == "MAPPING"]
    targets = [target for line in mappings for target in re.findall(r": '(/[^']+)'", line)]
    return [Path(target + suffix).resolve() for target in targets for suffix in ("", ".py")]


def _project_files(worktree: Path) -> list[str]:
    """Return the project files, such as `pyproject.toml`, in the folders above `worktree`."""
    folders = worktree.resolve().parents
    paths = [f"{folder}/{name}" for folder in folders for name in _PROJECT_FILES]
    # Cargo reads these too. One may be the user's own, with a registry's token.
    settings = (folder / ".cargo/config.toml" for folder in folders)
    paths += [str(file) for file in settings if os.path.isfile(file) and holds_no_credential(file)]
    return [path for path in paths if os.path.isfile(path) and not os.path.islink(path)]


def _outside(folders: list[str], paths: list[str]) -> list[str]:
    """Return those `paths` that lie in none of the writable `folders`.

    A stricter rule inside a writable folder would keep that folder from taking new files.
    """
    prefixes = tuple(os.path.join(folder, "") for folder in folders)
    return [path for path in paths if not path.startswith(prefixes)]


def _expand(paths: Iterable[str]) -> list[Path]:
    return [Path(os.path.abspath(os.path.expanduser(path))) for path in paths]


def _absolute(paths: Iterable[Path | str]) -> list[str]:
    return [os.path.abspath(path) for path in paths]
