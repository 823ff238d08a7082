"""`Virtualenvs` builds and caches environments for code that needs more than the user's Python."""

import asyncio
import hashlib
import os
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

from kapso.errors import InputError
from kapso.runtime.process import ProcessRunner
from kapso.workspace import requirements
from kapso.workspace.python import Interpreter


class Virtualenvs:
    """The virtual environments that extend one Python, which is itself never changed.

    Each holds only what is lacking and sees the user's packages behind its own, so a large library
    such as torch is not installed twice.
    """

    def __init__(
        self, runner: ProcessRunner, base: Interpreter, say: Callable[[str], None]
    ) -> None:
        self._runner = runner
        self._base = base
        self._say = say
        self._known: dict[tuple[str, ...], Path | None] = {}
        self._building = asyncio.Lock()

    async def environment_for(
        self, declared: tuple[str, ...], trusted: tuple[str, ...]
    ) -> Path | None:
        """Return an environment that meets the `declared` requirements, or None if the user's does.

        Lines beyond `trusted` come from an agent. They must not make this unconfined process run
        foreign code, so they are held to plain names and ready-made wheels. Raises `InputError` if
        they cannot be installed.
        """
        if declared not in self._known:
            async with self._building:
                self._known[declared] = await self._find_or_build(declared, trusted)
        return self._known[declared]

    async def _find_or_build(
        self, declared: tuple[str, ...], trusted: tuple[str, ...]
    ) -> Path | None:
        base = self._base
        lacking = requirements.lacking(declared, base.installed, base.markers)
        added = [line for line in declared if line not in trusted]
        if odd := [line for line in added if not requirements.is_plain(line)]:
            raise InputError(f"The requirement {odd[0]!r} is not a package name with versions.")
        if not lacking:
            return None
        identity = repr((base.executable, base.markers, sorted(base.installed.items()), declared))
        cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "kapso", "envs")
        folder = cache / hashlib.sha256(identity.encode()).hexdigest()[:16]
        if not folder.exists():
            self._say(f"Installing {', '.join(lacking)} into {folder}")
            cache.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=cache) as scratch:
                await self._build(Path(scratch), declared, ["--no-build"] if added else [])
                if not folder.exists():  # another campaign may have been quicker
                    Path(scratch, "env").rename(folder)
        return folder

    async def _build(self, scratch: Path, declared: Sequence[str], options: Sequence[str]) -> None:
        """Create `scratch/env`, with only those packages that the user's Python lacks."""
        env = scratch / "env"
        have = {
            f"{name}=={version.split('+')[0]}" for name, version in self._base.installed.items()
        }
        (scratch / "wanted.in").write_text("\n".join(declared), encoding="utf-8")
        # uv prefers the versions that it finds in its output file.
        (scratch / "pins.txt").write_text("\n".join(have))
        await self._uv(
            scratch, "venv", "--relocatable", "--python", str(self._base.executable), "env"
        )
        options = ["--python", str(env / "bin" / "python"), *options]
        plain = ("--no-header", "--no-annotate", "--emit-index-url", "--emit-find-links")
        await self._uv(scratch, "pip", "compile", "wanted.in", "-o", "pins.txt", *plain, *options)
        pins = (scratch / "pins.txt").read_text(encoding="utf-8").splitlines()
        new = [pin for pin in pins if pin.split("+")[0] not in have]
        (scratch / "new.txt").write_text("\n".join(new), encoding="utf-8")
        install = ("pip", "install", "--no-deps", "--compile-bytecode", "-r", "new.txt")
        await self._uv(scratch, *install, *options)
        lines = [f"import site; site.addsitedir({path!r})" for path in self._base.description.site]
        site = next(env.glob("lib/*/site-packages"))
        (site / "kapso_base.pth").write_text("\n".join(lines), encoding="utf-8")

    async def _uv(self, cwd: Path, *arguments: str) -> None:
        from uv import find_uv_bin

        done = await self._runner.run(
            [find_uv_bin(), "--quiet", *arguments], cwd=cwd, env=os.environ
        )
        if done.status:
            raise InputError(
                f"The declared requirements cannot be installed:\n{done.stderr.strip()}\n"
                "Correct them, or install them in your own environment."
            )
