"""Only one process at a time may run a campaign."""

import fcntl
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from kapso.errors import InputError


class CampaignBusy(InputError):
    """Another process holds the campaign."""


@contextmanager
def hold(path: Path) -> Iterator[None]:
    """The kernel releases the lock when its holder dies, so it never goes stale."""
    with path.open("a+") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            holder = path.read_text() or "another process"
            raise CampaignBusy(
                f"This campaign is already running, held by {holder}. "
                "Wait for it to end, or stop it first."
            ) from None
        file.truncate(0)
        file.write(f"pid {os.getpid()} on {socket.gethostname()}")
        file.flush()
        yield
