"""The evaluator's end: it starts the candidate's process and clears up after it."""

from __future__ import annotations

import atexit
import os
import shutil
import subprocess
import sys
import tempfile

from kapso_referee import CandidateError, mirror
from kapso_referee.guard.scene import setting
from kapso_referee.link import Link, Proxy, call

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_PACKAGE = os.path.dirname(os.path.abspath(__file__))
_EVALUATION_DIR = "kapso_evaluation"
_CACHE_VARIABLES = ("XDG_CACHE_HOME", "HF_HOME", "TORCH_HOME", "TRITON_CACHE_DIR")
_GRACE_SECONDS = 1


class _EvaluatorLink(Link):
    def refer(self, value: Any) -> Any:
        if not callable(value):
            kind = type(value).__name__
            raise TypeError(f"a candidate takes plain data and functions, not a {kind}")
        return super().refer(value)


def load(module: str, hide: list[str], write: list[str]) -> Proxy:
    root = os.getcwd()
    if module.endswith(".py") and not os.path.isfile(module):
        raise CandidateError(f"{module} does not exist")
    hidden = _evaluator_files(root) + [os.path.realpath(path) for path in hide]
    shared = [os.path.realpath(path) for path in write]
    for folder in shared:
        os.makedirs(folder, exist_ok=True)
    scratch = os.path.realpath(tempfile.mkdtemp(prefix="candidate-"))
    copy = os.path.join(scratch, "work")

    def mirrored(path: str) -> str:
        path = os.path.abspath(path)
        inside = mirror.within(path, root) and not mirror.within(path, sys.prefix)
        return copy + path[len(root) :] if inside else path

    mirror.build(root, copy, hidden + shared)
    for folder in shared:
        if mirrored(folder) != folder and not os.path.lexists(mirrored(folder)):
            os.symlink(folder, mirrored(folder))
    process, link = _start(scratch)
    atexit.register(_finish, os.getpid(), process, link, copy, root, hidden)
    path = [copy, *map(mirrored, sys.path)]
    if not link.request("enter", copy, path, [scratch, *shared, *_caches(root)], hidden):
        print("kapso_referee: no Landlock here, so the candidate is unconfined", file=sys.stderr)
    loaded = link.request("load", mirrored(module) if module.endswith(".py") else module)
    if not isinstance(loaded, Proxy):
        raise CandidateError(f"{module} did not load as a module")
    return loaded


def _evaluator_files(root: str) -> list[str]:
    """The evaluation folder, the running script, and the `private` folder of each."""
    folder = os.path.join(root, _EVALUATION_DIR)
    paths = [folder, os.path.join(folder, "private")]
    if script := getattr(sys.modules["__main__"], "__file__", None):
        paths += [script, os.path.join(os.path.dirname(script), "private")]
    paths += [os.path.join(root, path) for path in setting("FILES")]
    found = (os.path.realpath(path) for path in paths if os.path.exists(path))
    return [path for path in dict.fromkeys(found) if not mirror.within(path, _PACKAGE)]


def _caches(root: str) -> list[str]:
    places = [os.path.expanduser("~/.cache"), *map(os.environ.get, _CACHE_VARIABLES)]
    present = (os.path.realpath(place) for place in places if place and os.path.isdir(place))
    return [place for place in present if not mirror.within(root, place)]


def _start(scratch: str) -> tuple[subprocess.Popen[bytes], Link]:
    # PYTHONPATH is set once it is confined: a sitecustomize.py would run before that.
    env = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
    env.pop("KAPSO_GUARD", None)
    env["TMPDIR"] = scratch
    (their_input, requests), (answers, their_output) = os.pipe(), os.pipe()
    theirs = (their_input, their_output)
    command = [sys.executable, os.path.join(_PACKAGE, "__main__.py"), *map(str, theirs)]
    process = subprocess.Popen(
        command, stdin=subprocess.DEVNULL, stdout=2, pass_fds=theirs, env=env, cwd=scratch
    )
    for descriptor in theirs:
        os.close(descriptor)
    return process, _EvaluatorLink(answers, requests, {"call": call})


def _finish(
    owner: int,
    process: subprocess.Popen[bytes],
    link: Link,
    copy: str,
    root: str,
    hidden: list[str],
) -> None:
    if os.getpid() != owner:
        return
    link.hang_up()
    try:
        process.wait(_GRACE_SECONDS)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()
    try:
        mirror.keep_new_files(copy, root, hidden)
    finally:
        shutil.rmtree(os.path.dirname(copy), ignore_errors=True)
