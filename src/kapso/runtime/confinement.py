"""Puts a process that is about to become a command under the system's own confinement."""

import json
import sys
from typing import TypedDict

from kapso.runtime import mounts
from kapso_referee.confine import HIDE, READ, WRITE, access_levels, confine


class Confinement(TypedDict):
    """Everything is readable but `hide`, and only `write` is writable. The longest path wins."""

    write: list[str]
    read: list[str]
    hide: list[str]
    network: bool


def enter(confinement: Confinement | None, argv: list[str]) -> list[str]:
    """Confines this process, or wraps `argv` in a program that will. Returns what to execute."""
    if confinement is None:
        return argv
    if sys.platform == "darwin":
        return ["/usr/bin/sandbox-exec", "-p", macos_profile(confinement), *argv]
    if mounts.available():
        mounts.narrow(
            write=confinement["write"], read=confinement["read"], hide=confinement["hide"]
        )
    try:
        confine(**confinement)
    except OSError as error:
        raise OSError(f"this system cannot confine it with Landlock ({error.strerror})") from None
    return argv


def macos_profile(confinement: Confinement) -> str:
    """The same rules for `sandbox-exec`, where the last rule that matches wins."""
    rules = {
        HIDE: "(deny file-read-data file-write* {0})",
        READ: "(allow file-read-data {0}) (deny file-write* {0})",
        WRITE: "(allow file-read-data file-write* {0}) (allow network* (local unix-socket {0})"
        " (remote unix-socket {0}))",
    }
    lines = ["(version 1)", "(allow default)", "(deny signal network* file-link appleevent-send)"]
    lines.append("(allow signal (target same-sandbox))")
    levels = access_levels(confinement["write"], confinement["read"], confinement["hide"])
    for path, level in levels.items():
        lines.append(rules[level].format(f"(subpath {json.dumps(path, ensure_ascii=False)})"))
    lines.append('(allow file-read-data file-write* (regex #"^/dev/(ttys[0-9]+|fd/[0-9]+)$"))')
    if confinement["network"]:
        lines.append("(allow network* (local ip) (remote ip))")
        lines.append('(allow network-outbound (literal "/private/var/run/mDNSResponder"))')
    return "\n".join(lines)
