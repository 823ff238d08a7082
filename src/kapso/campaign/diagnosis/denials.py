"""`Denials` lists what a failed run asked for and Kapso kept from it, each with its remedy.

To grant these takes the user's flag, so no rerun can show that one of them is the cause.
"""

import errno
import os
import re
import shlex
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from kapso.campaign.context import CampaignContext
from kapso.campaign.diagnosis.original_files import OriginalFiles, is_secret
from kapso.runtime import redaction
from kapso.scoring.tracing import Access, Trace
from kapso.text import printable
from kapso.workspace.environment import withheld

MAX_LISTED = 5

_REFUSED = (errno.EACCES, errno.EPERM, errno.EROFS)


class Denials:
    """Finds the files, variables and sockets that a run by hand would have had."""

    def __init__(self, context: CampaignContext, originals: OriginalFiles) -> None:
        self._context, self._originals = context, originals
        sandbox = context.config.sandbox
        secret = {name for name, value in os.environ.items() if redaction.is_secret(name, value)}
        self._variables = secret - set(sandbox.pass_env)

    def of(self, traces: Sequence[Trace], scripts: str) -> list[str]:
        """Describe the last few denials, since a run tends to end soon after the one that matters.

        A shell reads variables unseen, so those that the text `scripts` expands count as asked for.
        """
        expanded = self._variables.intersection(re.findall(r"\$\{?(\w+)", scripts))
        lines = [*self._nearby(traces)]
        lines += [self._denial(trace, access) for trace in traces for access in trace.accesses]
        lines += map(_variable, sorted(expanded))
        return [printable(line) for line in dict.fromkeys(lines) if line][-MAX_LISTED:]

    def _nearby(self, traces: Sequence[Trace]) -> Iterator[str]:
        """Describe what the run sought beside its worktree, and lies beside the original."""
        # Tools try a name in every folder above theirs. That is a search, and not a need.
        missed = {access.path for trace in traces for access in trace.accesses if access.error}
        tries = Counter(
            os.path.basename(path)
            for path in missed
            if f"{traces[0].worktree}/".startswith(os.path.join(os.path.dirname(path), ""))
        )
        for place, real in self._originals.sought_nearby(traces).items():
            if tries[real.name] < 2 and not self._is_withheld(real):
                yield f"{place}, which by hand is {real}. {remedy_for_nearby(real)}"

    def _denial(self, trace: Trace, access: Access) -> str:
        """Describe the access if Kapso denied it, and else return ""."""
        if access.kind == "variable":
            return _variable(access.path) if access.path in self._variables else ""
        if access.kind == "network":
            sandbox = self._context.config.sandbox
            return "" if sandbox.network or not sandbox.enabled else "A socket. Drop --no-network"
        if not access.error or "__pycache__" in access.path:
            return ""
        place = trace.inside(access.path) or trace.inside(access.real)
        if place and not self._is_linked(Path(access.real)):
            return "" if access.kind == "write" else self._left_out(place)
        if not self._context.config.sandbox.enabled:
            return ""
        path = Path(access.real)
        if trace.home and path.is_relative_to(trace.home):  # The command has a home of its own.
            if access.kind == "write" or access.error != errno.ENOENT:
                return ""
            path = Path.home() / path.relative_to(trace.home)
        if path.is_relative_to("/proc") or self._is_withheld(path):
            return ""
        return self._write(path, access) if access.kind == "write" else self._read(path, access)

    def _left_out(self, place: str) -> str:
        """Describe the file if the launch left it out and no rerun was given it."""
        source = self._originals.repository
        if not (source and os.path.isfile(path := source / place)):
            return ""
        if self._is_withheld(path.resolve()) or self._originals.is_present(place):
            return ""
        if is_secret(place):
            return f"{place}, left out as a secret. Pass --link {shlex.quote(place)}"
        if self._context.config.sandbox.enabled and path.resolve() == path:
            return ""
        top = next(up for up in reversed((path, *path.parents)) if self._is_absent(up, source))
        return f"{place}, left out. Pass --link {shlex.quote(str(top.relative_to(source)))}"

    def _is_absent(self, path: Path, source: Path) -> bool:
        is_inside = path.is_relative_to(source)
        return is_inside and not self._originals.is_present(str(path.relative_to(source)))

    def _is_linked(self, path: Path) -> bool:
        return any(map(path.is_relative_to, self._context.origin.links.values()))

    def _read(self, path: Path, access: Access) -> str:
        # Where the sandbox has a mount namespace, a hidden folder looks empty.
        if access.error not in (*_REFUSED, errno.ENOENT) or not os.access(path, os.R_OK):
            return ""
        source = self._originals.repository
        if source and path.is_relative_to(source):
            relative = path.relative_to(source)
            return f"{path}, in the original repository. Have the code name it as {relative}"
        if access.kind == "look" and access.error in _REFUSED:
            return ""  # The sandbox refuses no look, so the answer is the same by hand.
        if not any(map(path.is_relative_to, (Path.home(), *self._originals.closed))):
            return ""  # The run itself made it later.
        return f"{path}, to read. Pass --allow-read {shlex.quote(str(path))}"

    def _write(self, path: Path, access: Access) -> str:
        # The sandbox can open only what exists, and a new file takes a right to its folder.
        nearest = next(each for each in (path, *path.parents) if os.path.exists(each))
        is_hidden = access.error == errno.ENOENT and nearest in (path, path.parent)
        is_hidden = is_hidden and any(map(nearest.is_relative_to, self._originals.closed))
        if not (access.error in _REFUSED or is_hidden) or not os.access(nearest, os.W_OK):
            return ""
        source = self._originals.repository
        if source and path.is_relative_to(source) and not self._is_linked(path):
            return (
                f"{path}, to write in the original repository. Have the code write in its own copy"
            )
        return f"{path}, to write. Pass --allow-write {shlex.quote(str(nearest))}"

    def _is_withheld(self, path: Path) -> bool:
        """Say whether `path` is never offered: what the user hid, git's history, the campaign."""
        closed = (*withheld(self._context.launch), self._context.workspace.root)
        return ".git" in path.parts or any(map(path.is_relative_to, closed))


def remedy_for_nearby(real: Path) -> str:
    """Tell the user how to reach `real`, which lies beside the repository and not in it."""
    return f"Have the code name it by that path, and pass --allow-read {shlex.quote(str(real))}"


def _variable(name: str) -> str:
    return f"The variable {name}, withheld as a secret. Pass --pass-env {name}"
