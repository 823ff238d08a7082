"""These functions read the packages that a commit requires, and find those that are missing."""

import posixpath
import re
import tomllib
from collections.abc import Callable, Iterator, Mapping

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from kapso.errors import InputError
from kapso.workspace.layout import EVALUATION_DIR

REQUIREMENT_FILES = ("requirements.txt", f"{EVALUATION_DIR}/requirements.txt")
_SKYDISCOVER_FOLDERS = ("evaluator", f"{EVALUATION_DIR}/evaluator")
_INCLUDE = re.compile(r"(?:-r|--requirement)[\s=]*(\S+)")
_INDEX_OPTIONS = ("-i", "--index-url", "--extra-index-url", "-f", "--find-links", "--no-index")

_SAME_NAME = """
    anthropic catboost cvxpy datasets gymnasium httpx hypothesis jax joblib keras lightgbm
    matplotlib networkx nltk numba numpy openai ortools pandas polars psutil pyarrow pydantic
    pytest requests scipy seaborn spacy statsmodels sympy tensorflow torch torchvision tqdm
    transformers triton xgboost
"""

PACKAGES = {name: name for name in _SAME_NAME.split()} | {
    "PIL": "pillow",
    "cv2": "opencv-python-headless",
    "skimage": "scikit-image",
    "sklearn": "scikit-learn",
    "yaml": "pyyaml",
}
"""Well-known packages: the name to install, by the name that code imports."""


def declared(read: Callable[[str], str]) -> tuple[str, ...]:
    """Return a commit's requirements, from its `requirements.txt` files and `pyproject.toml`.

    `read` returns the text of one of its files, or "" if there is no such file. Each requirement is
    a line for a requirements file.
    """
    try:
        project = tomllib.loads(read("pyproject.toml")).get("project", {})
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"pyproject.toml is not valid TOML ({error}). Correct it.") from None
    seen: set[str] = set()
    of_images = [
        f"{folder}/requirements.txt"
        for folder in _SKYDISCOVER_FOLDERS
        if read(f"{folder}/Dockerfile") and read(f"{folder}/evaluate.sh")
    ]
    paths = (*REQUIREMENT_FILES, *of_images)
    lines = [line for path in paths for line in _lines(path, read, seen)]
    return tuple(dict.fromkeys([*lines, *map(str, project.get("dependencies", []))]))


def lacking(
    lines: tuple[str, ...], installed: Mapping[str, str], python: Mapping[str, str]
) -> list[str]:
    """Return the requirements that `installed` does not meet. `python` holds its marker values."""
    missing = []
    for line in lines:
        if line.startswith(_INDEX_OPTIONS):
            continue
        if (requirement := _parsed(line)) is None:
            missing.append(line)
        elif requirement.marker is None or requirement.marker.evaluate(dict(python)):
            version = installed.get(canonicalize_name(requirement.name))
            if version is None or not requirement.specifier.contains(version, prereleases=True):
                missing.append(line)
    return missing


def is_plain(line: str) -> bool:
    """Say whether the requirement is only a name and versions, for the user's own index."""
    requirement = _parsed(line)
    return requirement is not None and requirement.url is None


def _parsed(line: str) -> Requirement | None:
    try:
        return Requirement(line)
    except InvalidRequirement:
        return None


def _lines(path: str, read: Callable[[str], str], seen: set[str]) -> Iterator[str]:
    """Yield the requirements and index options of a file, and of the files that it includes."""
    if path in seen:
        return
    seen.add(path)
    for raw in re.sub(r"\\\r?\n", " ", read(path)).splitlines():
        line = re.split(r"(?:^|\s)#|\s--hash", raw, maxsplit=1)[0].strip()
        line = re.sub(r"^(-e|--editable)[\s=]+", "", line)
        if include := _INCLUDE.fullmatch(line):
            target = posixpath.normpath(posixpath.join(posixpath.dirname(path), include[1]))
            yield from _lines(target, read, seen)
        # The project's own folders are imported from the worktree, never installed.
        elif line.startswith(_INDEX_OPTIONS) or (line and not line.startswith(("-", ".", "file:"))):
            yield line
