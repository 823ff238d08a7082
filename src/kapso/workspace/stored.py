"""A campaign on disk, for those who only read it."""

import os
from contextlib import closing
from pathlib import Path

from kapso.errors import InputError
from kapso.journal.store import Journal
from kapso.workspace.layout import JOURNAL_FILE, STATE_DIR


def campaign_root(campaign: str | os.PathLike[str]) -> Path:
    root = Path(os.path.expanduser(campaign)).resolve()
    if not (root / STATE_DIR / JOURNAL_FILE).exists():
        raise InputError(f"{root} holds no campaign. Name the folder that `kapso evolve` wrote.")
    return root


def read_journal(root: Path) -> "closing[Journal]":
    """The journal as it is now, also while its campaign runs."""
    return closing(Journal(root.absolute() / STATE_DIR / JOURNAL_FILE, read_only=True))
