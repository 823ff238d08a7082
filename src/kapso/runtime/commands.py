"""What a command that the user wrote needs to read."""

import os
import re
import shlex
from contextlib import suppress
from pathlib import Path


def named_paths(command: str) -> list[Path]:
    """What the command names by absolute path and, for a script, the code beside it.

    Not the script's whole folder, which may hold secrets or be the home folder.
    """
    words = shlex.shlex(command, posix=True, punctuation_chars=True)
    words.whitespace_split, words.commenters = True, ""
    named = []
    # A here-document can hold quotes that a shell accepts and shlex does not.
    with suppress(ValueError):
        for word in words:
            path = word if word[:1] in "/~$" else word.partition("=")[2]
            named.append(os.path.expanduser(re.sub(r"^\$\{?HOME\b\}?", "~", path)))
    paths = [Path(name) for name in named if os.path.isabs(name) and os.path.exists(name)]
    scripts = [path for path in paths if path.suffix in (".py", ".sh", ".js")]
    beside = [file for path in scripts for file in path.parent.glob(f"*{path.suffix}")]
    too_wide = {Path.home(), *Path.home().parents, Path("/tmp"), Path("/etc"), Path("/proc")}
    return [path for path in dict.fromkeys([*paths, *beside]) if path.resolve() not in too_wide]
