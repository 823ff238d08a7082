"""A project is the folder that is deployed.

It holds a copy of the solution, the serving code, and the files that its target needs.
"""

import json
import os
import re
import shutil
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from kapso.config import Config
from kapso.deployment import serving
from kapso.deployment.entry_point import EntryPoint, import_location
from kapso.deployment.serving.engine import FORMAT_VERSION, PYTHON_VARIABLE, TOKEN_VARIABLE
from kapso.deployment.solution import Solution
from kapso.runtime.process import ProcessRunner
from kapso.runtime.redaction import engine_secrets, is_secret
from kapso.runtime.sandbox import Sandbox, Shell

LINKED_ABOVE_BYTES = 32 * 2**20
SOLUTION_DIR = "solution"


@dataclass(frozen=True)
class ProjectSpec:
    """Everything that is needed to write a project.

    It is kept in memory, so that a stop can remove every file, and the next start needs no agent.
    """

    solution: Solution
    config: Config
    python: Path
    env_vars: Mapping[str, str] = field(repr=False)
    entry: EntryPoint = field(default=EntryPoint("main.py"))
    generated: Mapping[str, bytes] = field(default_factory=dict, repr=False)
    """The adapter's and the target's files, by their path in the project."""

    @property
    def name(self) -> str:
        """A name made from the solution's folder, valid for an image or an app."""
        words = re.findall(r"[a-z0-9]+", self.solution.root.name.lower()[:30])
        return "-".join(["kapso", *words])

    @property
    def passwords(self) -> list[str]:
        """The values of those `env_vars` whose names say that they are secret."""
        return [value for name, value in self.env_vars.items() if is_secret(name, "")]

    def write(self, folder: Path, *, link_large: bool = False) -> list[Path]:
        """Write the project into `folder`, and return the files that were linked and not copied."""
        linked = []
        (folder / SOLUTION_DIR).mkdir(parents=True)
        for name, source in self.solution.files.items():
            (copy := folder / SOLUTION_DIR / name).parent.mkdir(parents=True, exist_ok=True)
            if link_large and source.stat().st_size > LINKED_ABOVE_BYTES:
                copy.symlink_to(source)
                linked.append(source)
            else:
                shutil.copyfile(source, copy)
                copy.chmod(0o755 if source.stat().st_mode & 0o100 else 0o644)
        core = {f"kapso_serving/{f.name}": f for f in Path(serving.__path__[0]).glob("*.py")}
        generated = {name: file.read_bytes() for name, file in core.items()} | self._manifest()
        for name, content in (generated | dict(self.generated)).items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content)
        return linked

    def shell(
        self, runner: ProcessRunner, folder: Path, read: list[Path], *, system_only: bool = True
    ) -> Shell:
        """Return a shell that is confined to `folder`, and may also read `read`.

        Of the caller's secrets, it gets only `env_vars`, `sandbox.pass_env` and the token.
        """
        passed = (*self.config.sandbox.pass_env, *self.env_vars, TOKEN_VARIABLE)
        settings = self.config.sandbox.model_copy(update={"pass_env": passed})
        hidden = [self.solution.root, *Path.cwd().glob(".env*")]
        blank = dict.fromkeys(engine_secrets(self.config).keys() - set(passed), "")
        sandbox = Sandbox(
            runner, settings, python=self.python, hidden=hidden, env=blank, system_only=system_only
        )
        sandbox.keep_secret(*self.env_vars.values())
        sandbox.keep_secret(*self.passwords, even_plain=True)
        env = {
            "PATH": os.pathsep.join([str(self.python.parent), os.environ.get("PATH", os.defpath)]),
            "USER": os.environ.get("USER", "kapso"),  # /etc/passwd is out of reach
            "PYTHONDONTWRITEBYTECODE": "1",
            PYTHON_VARIABLE: str(self.python),
        }
        return sandbox.shell(folder, read=read, env={**env, **self.env_vars})

    def _manifest(self) -> dict[str, bytes]:
        """Return deployment.json, which tells the serving code what to load and how to call it."""
        settings, entry = self.config.deployment, self.entry
        root, module = import_location(self.solution, entry.file)
        manifest = {
            "version": FORMAT_VERSION,
            "paths": list(dict.fromkeys([root, *self.solution.source_roots])),
            "module": module,
            "function": entry.function,
            "spread": entry.spread,
            "tables": entry.tables,
            "timeout_seconds": settings.timeout_seconds,
            "start_seconds": settings.start_seconds,
        }
        return {"deployment.json": json.dumps(manifest, indent=2).encode() + b"\n"}
