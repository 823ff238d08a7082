"""Only one process at a time may run a campaign."""

import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from kapso.errors import InputError
from kapso.files import locked


class CampaignBusy(InputError):
    """Another process holds the campaign."""


@contextmanager
def hold(path: Path) -> Iterator[None]:
    """Lock a campaign for this process, and write into the lock who holds it."""
    holder = (path.exists() and path.read_text()) or "another process"
    busy = CampaignBusy(
        f"This campaign is already running, held by {holder}. Wait for it to end, or stop it first."
    )
    with locked(path, busy=busy) as file:
        file.truncate(0)
        file.write(f"pid {os.getpid()} on {socket.gethostname()}")
        file.flush()
        yield
