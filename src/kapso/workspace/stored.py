"""These functions find a campaign on disk and read its journal, without loading git."""

import os
from contextlib import closing
from pathlib import Path

from kapso.errors import InputError
from kapso.journal.store import Journal
from kapso.workspace.layout import JOURNAL_FILE, STATE_DIR


def is_campaign(folder: Path) -> bool:
    """Tell whether `folder` holds a campaign."""
    return (folder / STATE_DIR / JOURNAL_FILE).is_file()


def campaign_root(campaign: str | os.PathLike[str]) -> Path:
    """Return the absolute path of a campaign's folder. Raises `InputError` if it holds none."""
    root = Path(os.path.expanduser(campaign)).resolve()
    if not is_campaign(root):
        raise InputError(f"{root} holds no campaign. Name the folder that `kapso evolve` wrote.")
    return root


def read_journal(root: Path) -> "closing[Journal]":
    """Open the journal to read it as it is now, also while its campaign runs."""
    return closing(Journal(root.absolute() / STATE_DIR / JOURNAL_FILE, read_only=True))
