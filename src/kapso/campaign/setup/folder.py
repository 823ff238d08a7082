"""These functions choose, find and lock a campaign's folder."""

import re
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import mkdtemp
from unicodedata import normalize

from kapso.campaign.commands.stopping import is_running
from kapso.errors import InputError
from kapso.journal.launch import Launch
from kapso.journal.records import BASELINE
from kapso.journal.store import Journal, lock_campaign
from kapso.workspace.layout import JOURNAL_FILE, RUNS_FOLDER, STATE_DIR
from kapso.workspace.stored import campaign_root


def default_folder(goal: str) -> Path:
    """Create a folder in `kapso-runs`, named after the time and the goal, and return it."""
    runs = Path(RUNS_FOLDER).resolve()
    runs.mkdir(exist_ok=True)
    # It often lies in the user's repository, whose `git status` should not change.
    if not (ignore := runs / ".gitignore").exists():
        ignore.write_text("*\n")
    return Path(mkdtemp(prefix=f"{time.strftime('%Y%m%d-%H%M')}-{slug(goal)}-", dir=runs))


def slug(goal: str) -> str:
    """Return the goal's first few words in a form fit for the name of a folder or a branch."""
    plain = normalize("NFKD", goal[:200]).encode("ascii", "ignore").decode()
    return "-".join(re.findall(r"[a-z0-9]+", plain.lower())[:4])[:40] or "goal"


def named_or_latest(campaign: str | None) -> Path:
    """Return the folder of the named campaign, or else of the one that the user must mean.

    That is the current folder's campaign, or else the running or the last one started from here.
    Raises `InputError` if there is none, or if several run.
    """
    if campaign is not None or Path(STATE_DIR, JOURNAL_FILE).exists():
        return campaign_root(campaign or ".")
    found = [file.parents[1] for file in Path(RUNS_FOLDER).glob(f"*/{STATE_DIR}/{JOURNAL_FILE}")]
    if not found:
        raise InputError(f"There is no campaign in ./{RUNS_FOLDER}. Name the campaign's folder.")
    if len(running := sorted(filter(is_running, found))) > 1:
        raise InputError(f"Several campaigns run. Name one: {', '.join(map(str, running))}.")
    # Each run writes its name into the lock, and no reader does.
    latest = max(found, key=lambda root: _modified_at(root / STATE_DIR / "lock"))
    return campaign_root(running[0] if running else latest)


@contextmanager
def claim(root: Path, *, resume: bool, disposable: bool = False) -> Iterator[Journal]:
    """Lock the campaign in `root` and yield its journal.

    Raises `InputError` if the folder does not fit `resume`. A new launch that is refused inside the
    block leaves no files behind, and no folder if that is `disposable`: made for this launch.
    """
    state = root / STATE_DIR
    disposable = disposable or not root.exists()
    if not (state / JOURNAL_FILE).exists():
        if resume:
            raise _no_campaign(root)
        if root.is_file() or (root.exists() and _holds_other_files(root)):
            raise _not_empty(root)
    state.mkdir(parents=True, exist_ok=True)
    with lock_campaign(state / "lock"), closing(Journal(state / JOURNAL_FILE)) as journal:
        if resume != bool(journal.find(Launch)):
            raise _no_campaign(root) if resume else _has_campaign(root)
        if not resume and _holds_other_files(root):
            raise _not_empty(root)
        try:
            yield journal
        except InputError:
            history = journal.history
            # A launch that is refused before its baseline is on record leaves nothing to resume.
            paid_for = BASELINE in history.results and history.usage.model_calls
            if not (resume or history.experiments or paid_for):
                _clear(root, keep_folder=not disposable)
            raise


def _modified_at(path: Path) -> int:
    return path.stat().st_mtime_ns if path.exists() else 0


def _holds_other_files(root: Path) -> bool:
    return any(item.name != STATE_DIR for item in root.iterdir())


def _clear(root: Path, *, keep_folder: bool) -> None:
    from kapso.workspace.session import remove_tree  # reading an inbox should not load git

    for item in root.iterdir():
        remove_tree(item) if item.is_dir() and not item.is_symlink() else item.unlink()
    if not keep_folder:
        root.rmdir()


def _no_campaign(root: Path) -> InputError:
    return InputError(f"{root} holds no campaign to resume. Check the path, or drop --resume.")


def _has_campaign(root: Path) -> InputError:
    return InputError(f"{root} holds a campaign. Go on with --resume, or name another folder.")


def _not_empty(root: Path) -> InputError:
    return InputError(f"The output folder {root} is not empty. Name a new or an empty folder.")
