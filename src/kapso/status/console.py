"""The console prints progress on stderr: a line for each event, and a footer in a terminal."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

from kapso.journal.status import Status
from kapso.status.screen import footer
from kapso.text import printable

if TYPE_CHECKING:
    from rich.status import Status as Footer


class Console:
    """Where an operation's progress is printed. A `quiet` one prints nothing."""

    def __init__(self, *, quiet: bool) -> None:
        self._quiet = quiet
        self._footer: Footer | None = None

    @contextmanager
    def live(self) -> Iterator[None]:
        """Show a footer below the events while the block runs, if stderr is a terminal."""
        if self._quiet or not sys.stderr.isatty():
            yield
            return
        from rich.console import Console as RichConsole

        with RichConsole(stderr=True).status("starting", refresh_per_second=4) as self._footer:
            yield
        self._footer = None

    def say(self, text: str) -> None:
        """Print a line, without any terminal codes that it holds."""
        with suppress(OSError):  # a closed terminal must not end a campaign
            if self._footer:
                self._footer.console.out(printable(text), highlight=False)
            elif not self._quiet:
                print(printable(text), file=sys.stderr, flush=True)

    def show(self, status: Status) -> None:
        """Redraw the footer, if there is one."""
        if self._footer:
            from rich.text import Text

            self._footer.update(Text(printable(footer(status)), style="dim"))
