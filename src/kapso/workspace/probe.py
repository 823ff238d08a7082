"""This script describes the user's Python, 3.8 or later, and says where it finds some modules.

`Interpreter.inspect` runs it there, with the library's folder and the modules' names as arguments.
"""

import compileall
import json
import platform
import re
import site
import sys
from importlib import metadata, util
from typing import Optional, Tuple  # noqa: UP035


def origin(name: str) -> Optional[str]:  # noqa: UP045
    """Return the file from which the module would be imported, or None if there is none."""
    try:
        spec = util.find_spec(name)
    except (ImportError, ValueError):
        return None
    return spec.origin if spec and spec.has_location else None


def name_and_version(found: metadata.Distribution) -> Tuple[str, str]:  # noqa: UP006
    """Return a package's name and version, or empty text for what it does not state.

    `found.metadata` would parse the whole README too, which is slow with hundreds of packages.
    """
    text = found.read_text("METADATA") or found.read_text("PKG-INFO") or found.read_text("") or ""
    headers = (re.search(rf"(?im)^{key}:(.*)", text) for key in ("Name", "Version"))
    name, version = (header[1].strip() if header else "" for header in headers)
    return name, version


if __name__ == "__main__":
    library, *modules = sys.argv[1:]
    # Confined code cannot write bytecode there, and would compile it on every run.
    compileall.compile_dir(library, quiet=2)
    installed = reversed([name_and_version(found) for found in metadata.distributions()])
    user_site = [site.getusersitepackages()] if site.ENABLE_USER_SITE else []
    description = {
        "version": platform.python_version(),
        "prefix": sys.prefix,
        "path": sys.path,
        "site": [*user_site, *site.getsitepackages()],
        "installed": {name: version for name, version in installed if name},
        "origins": {name: origin(name) for name in modules},
    }
    print("\n" + json.dumps(description))
