"""The worker process loads the solution, and answers each line of JSON with a line of JSON."""

from __future__ import annotations

import functools
import inspect
import json
import os
import re
import shutil
import socket
import sys
import traceback
from collections.abc import Callable
from typing import Any

from . import json_codec
from .attachments import Attachments, NamedPathBlocker

_MAX_ERROR_CHARACTERS = 10_000
_MAY_NAME_A_PATH = re.compile(rb'/|"~|"\.\."')


def main() -> None:
    """Load the solution, tell the engine how that went, and answer calls until it hangs up."""
    project, temporary, descriptor = sys.argv[1:]
    del sys.argv[1:]
    link = socket.socket(fileno=int(descriptor))
    link.set_inheritable(False)
    with open(os.path.join(project, "deployment.json"), encoding="utf-8") as file:
        manifest = json.load(file)
    os.chdir(os.path.join(project, "solution"))
    sys.path[:2] = map(os.path.abspath, manifest["paths"])
    # A write for each word of a `print` would slow it several times over.
    sys.stdout.reconfigure(line_buffering=True, write_through=False)  # type: ignore[union-attr]
    files, blocker, process = Attachments(temporary), NamedPathBlocker(".", temporary), os.getpid()
    try:
        predict = _load(manifest)
    except BaseException as error:  # noqa: BLE001 - whatever it is, the engine is told
        link.sendall(_error_answer(error) + b"\n")
        return
    link.sendall(b'{"status":"success"}\n')
    for line in link.makefile("rb"):
        answer = files.with_callers_names(_answer(predict, line, files, blocker))
        if os.getpid() != process:  # a fork that the solution left running
            os._exit(0)
        files.clear()
        link.sendall(answer + b"\n")
    shutil.rmtree(temporary, ignore_errors=True)  # The server was ended before it could.


def _load(manifest: dict[str, Any]) -> Callable[[Any], Any]:
    """Import the entry point, and return it as a function of one argument."""

    def from_entry(name: str) -> Any:
        return getattr(None if name[:2] == "__" else sys.modules[manifest["module"]], name)

    # A model that was pickled by running the file as a script names its classes in `__main__`.
    vars(sys.modules["__main__"])["__getattr__"] = from_entry
    # Unlike importlib, this leaves its own frames out of an error.
    __import__(manifest["module"])
    function = from_entry(manifest["function"])
    if not callable(function):
        raise TypeError(f"{manifest['function']} is not a function")
    predict = functools.partial(_spread, function) if manifest["spread"] else function
    if not manifest["tables"]:
        return predict
    from .tables import TablePredictor

    return TablePredictor(predict, manifest["tables"])


def _spread(function: Callable[..., Any], inputs: Any) -> Any:
    """Call `function` with a mapping as keywords, or a list as arguments, where that fits."""
    parameters = inspect.signature(function).parameters.values()
    required = [p for p in parameters if p.default is p.empty and p.kind < p.VAR_POSITIONAL]
    several = len(required) > 1
    if isinstance(inputs, dict):
        names = {p.name for p in parameters}
        by_name = bool(inputs) and {p.name for p in required} <= inputs.keys() <= names
        return function(**inputs) if by_name or several else function(inputs)
    return function(*inputs) if several and isinstance(inputs, list) else function(inputs)


def _answer(
    predict: Callable[[Any], Any], line: bytes, files: Attachments, blocker: NamedPathBlocker
) -> bytes:
    try:
        inputs = json.loads(line, object_hook=files.unpack)
        if _MAY_NAME_A_PATH.search(line):
            blocker.forbid(inputs)
        output = predict(inputs)
        if inspect.isawaitable(output):
            output = _event_loop().run_until_complete(output)
        answer = {"status": "success", "output": json_codec.to_json_data(output)}
        return json_codec.dumps(
            {**answer, "files": written} if (written := files.written()) else answer
        )
    except BaseException as error:  # noqa: BLE001 - `sys.exit` too fails one call, not the server
        return _error_answer(error)
    finally:
        blocker.forbid(None)


@functools.lru_cache(maxsize=None)
def _event_loop() -> Any:
    """Return one loop for all calls, since clients that the solution keeps are bound to it."""
    import asyncio

    return asyncio.new_event_loop()


def _error_answer(error: BaseException) -> bytes:
    """Print the traceback to the log, and return the answer that reports `error`."""
    traceback.print_exc()
    return json_codec.dumps(
        json_codec.failure(f"{type(error).__name__}: {error}"[:_MAX_ERROR_CHARACTERS])
    )
