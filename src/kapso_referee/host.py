"""The host runs in the candidate's process. It loads the module and answers the evaluator."""

from __future__ import annotations

import importlib
import importlib.util
import operator
import os
import sys
from types import BuiltinFunctionType, FunctionType, MethodType

from kapso_referee.candidate_error import CandidateError
from kapso_referee.confine import confine
from kapso_referee.rpc import BARE, RpcChannel, call
from kapso_referee.timed_call import TimedCall

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any


def serve(read: int, write: int) -> None:
    """Answer the evaluator's requests on two pipes, until it closes them."""
    for descriptor in (read, write):
        os.set_inheritable(descriptor, False)
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    timed = TimedCall()
    operations: dict[str, Callable[..., Any]] = {
        "confine": _confine,
        "enter": _enter,
        "load": _load,
        "imports": _imports,
        "call": call,
        "getattr": _attribute,
        "setattr": setattr,
        "__getitem__": operator.getitem,
        "__setitem__": operator.setitem,
        "__contains__": operator.contains,
        "__len__": _length,
        "__iter__": _iterator,
        "__next__": next,
        "timed_prepare": timed.prepare,
        "timed_load": lambda parts: timed.load(parts, channel.resolve),
        BARE: timed.run,
        "timed_dump": timed.dump,
        "timed_finish": timed.finish,
    }
    channel: RpcChannel = RpcChannel(read, write, operations)
    try:
        channel.serve()
    except CandidateError:
        return  # The evaluator has finished.


def _confine(write: list[str], hide: list[str]) -> bool:
    """Confine this process, and return whether the system could."""
    try:
        confine(write=write, hide=hide)
    except OSError:
        return False
    return True


def _enter(folder: str, path: list[str]) -> None:
    """Move into the candidate's copy of the working folder, with `path` to import from."""
    os.chdir(folder)
    sys.path[:] = path
    os.environ["PYTHONPATH"] = os.pathsep.join(path)


def _load(module: str) -> Any:
    """Import a dotted name, or a file as part of the package that it lies in."""
    if not module.endswith(".py"):
        return importlib.import_module(module)
    folder, name = os.path.split(os.path.abspath(module)[: -len(".py")])
    parts = [name]
    while os.path.exists(os.path.join(folder, "__init__.py")) and folder != os.getcwd():
        folder, package = os.path.split(folder)
        parts.insert(0, package)
    sys.path.insert(0, folder)
    if len(parts) > 1:
        return importlib.import_module(".".join(parts))
    spec = importlib.util.spec_from_file_location(name, os.path.abspath(module))
    assert spec is not None
    assert spec.loader is not None
    loaded = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(loaded)
    return loaded


def _imports() -> tuple[str, str]:
    """Return the names of all loaded modules, and the files of the project's own, one to a line."""
    modules, root = dict(sys.modules), os.environ["PYTHONPATH"].split(os.pathsep)[0] + os.sep
    files = (str(vars(m).get("__file__")) for m in modules.values() if type(m) is type(sys))
    own = (file[len(root) :] for file in files if file.startswith(root))
    return "\n".join(map(str, modules)), "\n".join(own)


def _attribute(owner: Any, name: str) -> tuple[Any, bool]:
    """Return an attribute, and whether it is a function, which the proxy may cache."""
    value = getattr(owner, name)
    is_function = isinstance(value, (FunctionType, BuiltinFunctionType, MethodType, type))
    return value, is_function


def _length(value: Any) -> int | None:
    # list() asks every iterable for its length. None gives it the TypeError that it expects.
    return len(value) if hasattr(value, "__len__") else None


def _iterator(value: Any) -> Any:
    """Return a generator over `value`. Unlike some iterators, it is never copied as plain data."""
    return (item for item in value)
