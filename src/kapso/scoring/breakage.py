"""Makes copies of a solution's files that fail when they are loaded, or when they are called."""

import re
from collections.abc import Callable, Collection, Iterable, Sequence
from pathlib import PurePosixPath

TRACE = "kapso-broken-code-ran"
"""What broken code says as it fails. Python also leaves a file, in case the error is swallowed."""

_RAISER = f"""
def _kapso_raiser(part):
    def fail(*args, **kwargs):
        import os, time
        try:
            if not vars(fail):
                fail.has_run = True
                name = "{TRACE}.%d.%s" % (time.time_ns(), part)
                open(os.path.join(os.path.dirname(__file__), name), "w").close()
        finally:
            error = RuntimeError("{TRACE}")
            error.kapso_broke_it = True
            raise error
    return fail
"""
# Appended to a module, so that what it does while it is imported still works.
_REPLACE_FUNCTIONS = """
for _name, _value in list(globals().items()):
    if getattr(_value, "__module__", None) != __name__ or _name == "_kapso_raiser":
        continue
    if isinstance(_value, type):
        for _key, _member in list(vars(_value).items()):
            if isinstance(_member, (type(_kapso_raiser), staticmethod, classmethod)):
                if _key[:2] != "__" and (_KAPSO_NAMES is None or _key in _KAPSO_NAMES):
                    type.__setattr__(_value, _key, _kapso_raiser(_key))
    elif callable(_value) and (_KAPSO_NAMES is None or _name in _KAPSO_NAMES):
        globals()[_name] = _kapso_raiser(_name)
"""
_C_CRASH = f"""
#include <stdio.h>
__attribute__((constructor)) static void kapso_crash(void) {{
    fputs("{TRACE}\\n", stderr);
    __builtin_trap();
}}
"""
_JAVASCRIPT_CRASH = f"""
;if (typeof module === "object") {{
    const fail = function () {{ throw new Error("{TRACE}"); }};
    for (const key of Object.keys(module.exports || {{}}))
        if (typeof module.exports[key] === "function") module.exports[key] = fail;
    if (typeof module.exports === "function") module.exports = Object.assign(fail, module.exports);
}}
"""
_CRASHES = {
    **dict.fromkeys((".c", ".cc", ".cpp", ".cu"), _C_CRASH),
    ".go": f'\nfunc init() {{ panic("{TRACE}") }}\n',
    ".js": _JAVASCRIPT_CRASH,
}
"""Endings with which a file still builds, and fails only when it runs."""
_NONSENSE = b")]} This file is broken on purpose.\n"
"""A syntax error in every language, and nonsense as a prompt or a setting."""
_DEFINED = re.compile(rb"\bdef +(\w+)|^(\w+) *= *(?:lambda\b|[a-z_]\w*\s*$)", re.MULTILINE)
_WORD = re.compile(r"\w+")


class Breakage:
    """Parts are the names of modules or functions, which are broken wherever they are defined."""

    def __init__(self, files: Sequence[str], read: Callable[[str], bytes], evaluator: str) -> None:
        """`evaluator` is the text of the evaluator's command and code."""
        self._files = files
        self._read = read
        self._mentioned = frozenset(_WORD.findall(evaluator))
        self._functions = {
            path: names
            for path in files
            if path.endswith(".py") and (names := _defined_in(read(path)))
        }

    def named_modules(self) -> set[str]:
        """Return the Python modules that the evaluator mentions."""
        modules = (_module(path) for path in self._files if path.endswith(".py"))
        return set(self._mentioned.intersection(modules))

    def named_functions(self) -> set[str]:
        """Return the functions and methods that the evaluator mentions."""
        return set(self._mentioned & set().union(*self._functions.values()))

    def unloadable_modules(self, parts: Collection[str]) -> dict[str, bytes]:
        python = (path for path in self._files if path.endswith(".py"))
        return unloadable(path for path in python if _module(path) in parts)

    def raising_functions(self, parts: Collection[str] | None) -> dict[str, bytes]:
        """Return the files in which these functions, or with None all, raise when called."""
        names = None if parts is None else sorted(parts)
        ending = f"\n{_RAISER}_KAPSO_NAMES = {names!a}\n{_REPLACE_FUNCTIONS}".encode()
        return {
            path: self._read(path) + ending
            for path, defined in self._functions.items()
            if parts is None or not defined.isdisjoint(parts)
        }

    def crashing_programs(self) -> dict[str, bytes]:
        """Return the files in other languages than Python, made to fail at run time."""
        endings = ((path, _CRASHES.get(PurePosixPath(path).suffix)) for path in self._files)
        return {path: self._read(path) + ending.encode() for path, ending in endings if ending}


def unloadable(paths: Iterable[str]) -> dict[str, bytes]:
    """Return new contents for these files, with which none can be loaded, compiled or read."""
    raising = f"{_RAISER}_kapso_raiser(__name__.rpartition('.')[2])()\n".encode()
    return {path: raising if path.endswith(".py") else _NONSENSE for path in paths}


def parts_that_raised(written: Iterable[str]) -> list[str]:
    """Return the broken parts that ran, in order, from the paths that a run wrote."""
    names = (PurePosixPath(path).name.split(".", 2) for path in written)
    return [name[2] for name in sorted(names) if name[0] == TRACE and name[2:]]


def _module(path: str) -> str:
    file = PurePosixPath(path)
    return file.parent.name if file.stem in ("__init__", "__main__") else file.stem


def _defined_in(code: bytes) -> set[str]:
    return {(function or alias).decode() for function, alias in _DEFINED.findall(code)}
