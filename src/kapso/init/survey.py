"""The survey finds how a repository runs its tests and benchmarks, and which files they use."""

import json
import re
import shlex
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from kapso.scoring.evaluator_discovery import BUILD_FILES, INTERPRETERS
from kapso.user_files import MAX_TEXT_CHARACTERS
from kapso.workspace.edit_rules import TEST_SETTINGS, is_test

_BENCHMARK = re.compile(r"(?:(?:bench|benchmarks?|scripts)/)?(?:run_)?bench\w*|bench\w*/run")
_BENCH_TARGETS = ("bench", "benchmark")
_TEST_FOLDER = re.compile(r"(?:specs?|testing|testdata|bench|benches|benchmarks?)/")
_TEST_FILE = re.compile(
    r"tests?\.\w+|.+\.(?:test|spec)\.\w+|(?:jest|vitest)\.config\.\w+|\.mocharc.*"
)
# An exit status of 0 is not enough: code under test can end the run early.
_COMPLETION_PATTERNS = {
    "pytest": r"\d+ passed",
    "unittest": r"Ran [1-9]\d* tests? in",
    "cargo test": "test result: ok",
}


@dataclass(frozen=True)
class Survey:
    """Answers questions about the repository at `root` by reading its `files`, and runs nothing."""

    root: Path
    files: Collection[str]

    def test_command(self) -> str | None:
        """Return the command that runs the tests, or None if none is found."""
        found = (
            self._python_tests(),
            "Cargo.toml" in self.files and "cargo test -q",
            "go.mod" in self.files and "go test -count=1 ./...",
            "no test specified" not in self._npm_scripts().get("test", "no test specified")
            and "npm test",
            self._make("test", "check"),
        )
        return next((command for command in found if command), None)

    def benchmarks(self) -> list[str]:
        """Return the commands that run benchmarks, the likeliest first."""
        paths = (PurePosixPath(path) for path in self.files if "bench" in path)
        scripts = sorted(filter(self._is_benchmark, paths), key=lambda p: (len(p.parts), p))
        found = [shlex.join([INTERPRETERS[path.suffix], str(path)]) for path in scripts]
        found += [f"npm run {name}" for name in _BENCH_TARGETS if name in self._npm_scripts()]
        return [*found, *filter(None, [self._make(*_BENCH_TARGETS)])]

    def setup(self, tests: str | None) -> str | None:
        """Return a command that compiles the code for `tests`, so that compiling is not timed."""
        builds = {"cargo test": "cargo test -q --no-run", "go test": "go test -run=^$ ./..."}
        return next(
            (build for start, build in builds.items() if (tests or "").startswith(start)), None
        )

    def unprotected_tests(self) -> list[str]:
        """Return the tests and benchmarks that a campaign does not protect by default."""
        others = [path for path in self.files if not is_test(path)]
        folders = {found[0] for path in others if (found := _TEST_FOLDER.match(path))}
        loose = (path for path in others if not _TEST_FOLDER.match(path))
        return sorted([*folders, *(p for p in loose if _TEST_FILE.fullmatch(p.rpartition("/")[2]))])

    def _is_benchmark(self, path: PurePosixPath) -> bool:
        if path.suffix not in INTERPRETERS or not _BENCHMARK.fullmatch(str(path.with_suffix(""))):
            return False
        # A suite for asv or pytest-benchmark does nothing when it is run as a script.
        text = self._text(str(path))
        return "__main__" in text or not re.search(r"def (?:time|test)_", text)

    def _python_tests(self) -> str | None:
        modules = [
            path for path in self.files if re.search(r"(?:^|/)test\w*\.py$|_test\.py$", path)
        ]
        if not modules or not self._is_mainly_python():
            return None
        settings = ("pyproject.toml", "setup.cfg", "tox.ini")
        wants_pytest = any(path.rpartition("/")[2] in TEST_SETTINGS[:3] for path in self.files)
        wants_pytest |= any("pytest" in self._text(path) for path in (*settings, *modules[:200]))
        if wants_pytest or not any("unittest" in self._text(path) for path in modules[:200]):
            return "python -m pytest -q -x"
        folder = min((PurePosixPath(path).parent for path in modules), key=lambda p: len(p.parts))
        is_found = not folder.parts or f"{folder.parts[0]}/__init__.py" in self.files
        return shlex.join(
            ["python", "-m", "unittest", "discover", *([] if is_found else ["-s", str(folder)])]
        )

    def _is_mainly_python(self) -> bool:
        packaged = any(name in self.files for name in ("pyproject.toml", "setup.py"))
        return packaged or not any(name in self.files for name in ("Cargo.toml", "go.mod"))

    def _make(self, *targets: str) -> str | None:
        """Return the `make` command for the first of `targets` that the Makefile has."""
        text = "\n".join(map(self._text, BUILD_FILES["make"]))
        found = (target for target in targets if re.search(rf"^{target} ?:(?!=)", text, re.M))
        return next((f"make {target}" for target in found), None)

    def _npm_scripts(self) -> dict[str, str]:
        with suppress(ValueError, KeyError, TypeError, AttributeError, RecursionError):
            scripts = json.loads(self._text("package.json"))["scripts"]
            return {name: str(script) for name, script in scripts.items()}
        return {}

    def _text(self, path: str) -> str:
        if path not in self.files or not (self.root / path).is_file():
            return ""
        with (self.root / path).open(encoding="utf-8-sig", errors="replace") as file:
            return file.read(MAX_TEXT_CHARACTERS)


def completion_pattern(tests: str | None) -> str:
    """Return a regular expression for what `tests` prints once it has run to its end, or ""."""
    return next(
        (completion for name, completion in _COMPLETION_PATTERNS.items() if name in (tests or "")),
        "",
    )
