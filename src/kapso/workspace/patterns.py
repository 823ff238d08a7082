"""These patterns say which files are a project's own, and which never go into a campaign's git."""

import os
from collections.abc import Collection, Iterator
from pathlib import Path

from pathspec import GitIgnoreSpec

from kapso.workspace.layout import STATE_DIR

MAX_FILES = 500_000

IGNORED = GitIgnoreSpec.from_lines(
    [
        ".git",
        "__pycache__/",
        "*.py[co]",
        "*.egg-info/",
        ".*_cache/",
        ".hypothesis/",
        ".ipynb_checkpoints/",
        ".tox/",
        ".venv/",
        "node_modules/",
        ".DS_Store",
    ]
)
"""Caches and other generated files, which are not part of any project."""

SECRETS = GitIgnoreSpec.from_lines(
    [
        ".env",
        ".env.*",
        "*.env",
        "!.env.example",
        "!.env.sample",
        "!.env.template",
        ".envrc",
        ".aws/",
        ".ssh/",
        ".netrc",
        ".npmrc",
        ".pypirc",
        ".git-credentials",
        "id_rsa",
        "id_ecdsa",
        "id_ed25519",
        "kaggle.json",
        "credentials.json",
        "service[-_]account*.json",
        "secrets.json",
        "secrets.toml",
        "secrets.yaml",
        "secrets.yml",
    ]
)

# Projects commit files like these as test fixtures, so only untracked ones count as secrets.
KEY_FILES = GitIgnoreSpec.from_lines(["*.pem", "*.key", "*.p12", "*.pfx"])


def walk(folder: Path, left_out: Collection[Path] = ()) -> Iterator[str]:
    """Yield the relative paths of the files and links below `folder`, in a fixed order.

    It skips `IGNORED` files, campaigns and the folders in `left_out`, and follows no link.
    """
    for parent, folders, names in os.walk(folder):
        here = Path(parent)
        links = [name for name in folders if (here / name).is_symlink()]
        folders[:] = sorted(
            name
            for name in folders
            if here / name not in left_out
            and not IGNORED.match_file(f"{name}/")
            and not (here / name / STATE_DIR).exists()
        )
        for name in sorted(names + links):
            if not IGNORED.match_file(name):
                yield (here / name).relative_to(folder).as_posix()


def leads_to_data(link: Path, root: Path) -> bool:
    """Say whether `link` leads out of the repository at `root` to what may be data.

    Settings, secrets, and the folders above the repository or the user's home are not data.
    """
    if not link.is_symlink() or not link.exists():
        return False
    target = link.resolve()
    hidden = any(part.startswith(".") and part != ".cache" for part in target.parts)
    above = root.is_relative_to(target) or Path.home().is_relative_to(target)
    return not (target.is_relative_to(root) or hidden or above or SECRETS.match_file(target.name))
