"""This script describes the user's Python, 3.8 or later, and says where it finds some modules.

`Interpreter.inspect` runs it there, with the library's folder and the modules' names as arguments.
"""

import compileall
import json
import platform
import site
import sys
from importlib import metadata, util
from typing import Optional


def origin(name: str) -> Optional[str]:  # noqa: UP045
    """Return the file from which the module would be imported, or None if there is none."""
    try:
        spec = util.find_spec(name)
    except (ImportError, ValueError):
        return None
    return spec.origin if spec and spec.has_location else None


if __name__ == "__main__":
    library, *modules = sys.argv[1:]
    # Confined code cannot write bytecode there, and would compile it on every run.
    compileall.compile_dir(library, quiet=2)
    installed = reversed([found.metadata for found in metadata.distributions()])
    user_site = [site.getusersitepackages()] if site.ENABLE_USER_SITE else []
    description = {
        "version": platform.python_version(),
        "prefix": sys.prefix,
        "path": sys.path,
        "site": [*user_site, *site.getsitepackages()],
        "installed": {each["Name"]: each["Version"] for each in installed if each["Name"]},
        "origins": {name: origin(name) for name in modules},
    }
    print("\n" + json.dumps(description))
