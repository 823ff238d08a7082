"""The edit rules decide which files an experiment may change."""

import re
from collections.abc import Collection, Iterable
from functools import cached_property
from pathlib import PurePosixPath

from pathspec import GitIgnoreSpec

from kapso.formatting import counted
from kapso.workspace.layout import DATA_DIR, EVALUATION_DIR, STATE_DIR

_TESTS = GitIgnoreSpec.from_lines(
    [
        "tests/",
        "test/",
        "__tests__/",
        "test_*.py",
        "*_test.py",
        "*_test.go",
        "*.test.[jt]s",
        "*.spec.[jt]s",
    ]
)
# A new one of these changes how existing tests run, so they are protected even where absent.
TEST_SETTINGS = (
    "conftest.py",
    "pytest.ini",
    ".pytest.ini",
    "pytest.toml",
    ".pytest.toml",
    "tox.ini",
)

_START, _END = "EVOLVE-BLOCK-START", "EVOLVE-BLOCK-END"
_PYTEST_SECTION = re.compile(
    r"^[ \t]*\[tool[.:]pytest.*?(?=^[ \t]*\[[\w.:-]+\]|\Z)", re.DOTALL | re.MULTILINE
)


class EditRules:
    """Which paths an experiment may write, create or delete.

    The evaluator, the data and Kapso's state are frozen: they may never change. With `editable`,
    only what it matches may change, protected or not. Without it, everything may but the existing
    tests, test settings and what `protect` matches. For the agent that is `writing_evaluator`, only
    the evaluation folder is editable.

    Globs are read as in `.gitignore`. Paths are relative to the root, with forward slashes.
    """

    def __init__(
        self,
        baseline_files: Iterable[str] = (),
        *,
        evaluator_files: Collection[str] = (),
        editable: Collection[str] = (),
        protect: Collection[str] = (),
        links: Collection[str] = (),
        writing_evaluator: bool = False,
    ) -> None:
        self.editable = tuple(editable)
        self._protect = tuple(protect)
        self._baseline_files = baseline_files
        self._frozen = (*evaluator_files, *links, DATA_DIR, STATE_DIR)
        if writing_evaluator:
            self.editable = (f"/{EVALUATION_DIR}/",)
        else:
            self._frozen = (EVALUATION_DIR, *self._frozen)
        self._editable_spec = glob_spec(self.editable)
        self._protect_spec = glob_spec(self._protect)

    def refusal(self, path: str) -> str | None:
        """Return why `path` may not be written, created or deleted, or None if it may."""
        parts = PurePosixPath(path).parts
        if not parts or parts[0] == "/" or ".." in parts or ".git" in parts:
            return f"{path} is outside the repository's files"
        path = "/".join(parts)
        if self.is_frozen(path):
            return f"{path} belongs to the evaluator or its data, which must not change"
        if self.editable:
            if self._editable_spec.match_file(path):
                return None
            return f"{path} is outside the editable files ({', '.join(self.editable)})"
        if parts[-1] in TEST_SETTINGS or path in self._existing_tests:
            return f"{path} is a test or a test setting, which must not change"
        return f"{path} is protected" if self._protect_spec.match_file(path) else None

    def is_frozen(self, path: str) -> bool:
        """Say whether `path` belongs to the evaluator, the data or Kapso's state."""
        return any(path == frozen or path.startswith(f"{frozen}/") for frozen in self._frozen)

    def breach(self, path: str, before: str, after: str) -> str | None:
        """Return why this change to a file's text is not allowed, or None if it is.

        Pass empty text for a file that does not exist.
        """
        if refusal := self.refusal(path):
            return refusal
        has_block = _END in before.partition(_START)[2].partition("\n")[2]
        if has_block and _outside_blocks(before) != _outside_blocks(after):
            return f"{path} changed outside its EVOLVE-BLOCK markers"
        shares_test_settings = PurePosixPath(path).name in ("pyproject.toml", "setup.cfg")
        if (
            shares_test_settings
            and not self.editable
            and _pytest_lines(before) != _pytest_lines(after)
        ):
            return f"the test settings in {path} must not change"
        return None

    def protected(self) -> list[str]:
        """List what must not change, in a few words each, for the launch and for briefs."""
        frozen = [path for path in self._frozen if path != STATE_DIR]
        if self.editable:
            return [*frozen, f"everything but {', '.join(self.editable)}"]
        tests = (
            [f"existing tests ({counted(len(self._existing_tests), 'file')})"]
            if self._existing_tests
            else []
        )
        return [*frozen, *tests, "conftest.py and test settings", *self._protect]

    @cached_property
    def _existing_tests(self) -> frozenset[str]:
        return frozenset(filter(is_test, self._baseline_files))


def is_test(path: str) -> bool:
    """Say whether `path` is named like a test, or lies in a folder of tests."""
    return ("test" in path or ".spec." in path) and _TESTS.match_file(path)


def glob_spec(globs: Iterable[str]) -> GitIgnoreSpec:
    """Compile the globs of `--editable` or `--protect`. One that starts with `./` is anchored."""
    return GitIgnoreSpec.from_lines(glob[1:] if glob.startswith("./") else glob for glob in globs)


def _outside_blocks(text: str) -> list[str]:
    """Return the lines outside EVOLVE-BLOCK markers. A block that is never closed is no block."""
    lines: list[str] = []
    opened = None
    for line in _content_lines(text):
        if opened is not None and _END in line:
            del lines[opened:]
            opened = None
        elif opened is None and _START in line:
            opened = len(lines) + 1
        lines.append(line)
    return lines


def _pytest_lines(text: str) -> list[str]:
    return _content_lines("".join(_PYTEST_SECTION.findall(text)))


def _content_lines(text: str) -> list[str]:
    return [line.rstrip() for line in text.splitlines() if line.strip()]
