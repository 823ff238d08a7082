"""The launcher runs in the evaluator. It starts the candidate's process, and cleans up after it."""

from __future__ import annotations

import atexit
import glob
import os
import shutil
import subprocess
import sys
import tempfile
import weakref

from kapso_referee import mirror
from kapso_referee.candidate_error import CandidateError
from kapso_referee.guard.guard_state import EVALUATION_DIR, log_descriptor, note, setting
from kapso_referee.rpc import Proxy, RpcChannel, call

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, Protocol

    class Process(Protocol):
        """The part of `subprocess.Popen` that names and ends a candidate's process."""

        pid: int

        def wait(self, timeout: float = ..., /) -> object: ...
        def kill(self) -> None: ...


_PACKAGE = os.path.dirname(os.path.abspath(__file__))
HOST = os.path.join(_PACKAGE, "__main__.py")
_CACHES = ("~/.cache", "~/.cache/*", "~/.cache/huggingface/*", "~/.triton", "~/.nv")
_CACHE_VARIABLES = ("XDG_CACHE_HOME", "HF_HOME", "TORCH_HOME", "TRITON_CACHE_DIR")
# For GPUs and multiprocessing. Landlock keeps it out of other processes' /proc all the same.
_DEVICES = ("/dev", "/proc")
_GRACE_SECONDS = 1
_MAX_NOTED_CHARACTERS = 150_000  # The engine reads only so much, and breaches come later.
_noted: set[str] = set()

preforked: dict[int, Callable[[tuple[int, ...], dict[str, str], str], Process | None]] = {}
"""After a warm start: the function that starts a ready candidate's process, by its parent's id."""


class _EvaluatorChannel(RpcChannel):
    def refer(self, value: Any) -> Any:
        if not callable(value):
            kind = type(value).__name__
            raise TypeError(f"a candidate takes plain data and functions, not a {kind}")
        return super().refer(value)


def load(module: str, hide: list[str], write: list[str]) -> Proxy:
    """Start a confined process in a copy of the working folder, and load `module` there."""
    root = os.environ.get("KAPSO_GUARD_ROOT") or os.getcwd()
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
    process, channel = _start(scratch)
    stop = weakref.finalize(channel, _stop, os.getpid(), process, channel.closer())
    atexit.register(_clean_up, os.getpid(), stop, copy, root, hidden)
    path = [copy, *map(mirrored, sys.path)]
    writable = [scratch, *_DEVICES, *shared, *_caches(root)]
    if "unconfined" not in setting("MODES") and not channel.request("confine", writable, hidden):
        print("kapso_referee: no Landlock here, so the candidate is unconfined", file=sys.stderr)
    channel.request("enter", copy, path)
    loaded = channel.request("load", mirrored(module) if module.endswith(".py") else module)
    if not isinstance(loaded, Proxy):
        raise CandidateError(f"{module} did not load as a module")
    if "learn" in setting("MODES") and "KAPSO_GUARD" in os.environ and os.getpid() == os.getsid(0):
        _note_imports(channel, root)
    return loaded


def _note_imports(channel: RpcChannel, root: str) -> None:
    """Tell the engine what the candidate imported, so that a warm start can preload it."""
    modules, files = (str(text).split("\n") for text in channel.request("imports"))
    files = [os.path.join(root, file) for file in files]
    for kind, names in (("modules", modules), ("files", files)):
        fresh = [name for name in names if name not in _noted and name.isprintable()]
        _noted.update(fresh)
        if fresh and sum(map(len, _noted)) < _MAX_NOTED_CHARACTERS:
            note(os.environ["KAPSO_GUARD"], kind, *fresh)


def _evaluator_files(root: str) -> list[str]:
    """Return what to hide: the evaluator's folder, script and files, and any `private` folder."""
    folder = os.path.join(root, EVALUATION_DIR)
    paths = [folder, os.path.join(folder, "private")]
    if script := getattr(sys.modules["__main__"], "__file__", None):
        paths += [script, os.path.join(os.path.dirname(script), "private")]
    paths += [os.path.join(root, path) for path in setting("FILES")]
    found = (os.path.realpath(path) for path in paths if os.path.exists(path))
    return [path for path in dict.fromkeys(found) if not mirror.within(path, _PACKAGE)]


def _caches(root: str) -> list[str]:
    """Return the cache folders that the candidate may write to."""
    # Under Kapso, the entries of ~/.cache are links to the user's real caches.
    places = [found for pattern in _CACHES for found in glob.glob(os.path.expanduser(pattern))]
    places += [os.environ.get(name, "") for name in _CACHE_VARIABLES]
    present = (os.path.realpath(place) for place in places if place and os.path.isdir(place))
    return [place for place in present if not mirror.within(root, place)]


def _start(scratch: str) -> tuple[Process, RpcChannel]:
    """Start the candidate's process in `scratch`, or take the preforked one if there is one."""
    # PYTHONPATH is set once it is confined: a sitecustomize.py would run before that.
    env = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
    env.pop("KAPSO_GUARD", None)
    env["TMPDIR"] = scratch
    (their_input, requests), (answers, their_output) = os.pipe(), os.pipe()
    theirs = (their_input, their_output)
    start_preforked = preforked.pop(os.getpid(), None)
    process = (
        start_preforked and start_preforked((*theirs, log_descriptor()), env, scratch)
    ) or subprocess.Popen(
        [sys.executable, HOST, *map(str, theirs)],
        stdin=subprocess.DEVNULL,
        stdout=log_descriptor(),
        stderr=subprocess.STDOUT,
        pass_fds=theirs,
        env=env,
        cwd=scratch,
    )
    for descriptor in theirs:
        os.close(descriptor)
    channel = _EvaluatorChannel(answers, requests, {"call": call})
    channel.peer = process.pid
    return process, channel


def _stop(owner: int, process: Process, close_channel: Callable[[], None]) -> None:
    """End the candidate's process. A fork of the evaluator, which is not `owner`, leaves it be."""
    if os.getpid() != owner:
        return
    close_channel()
    try:
        process.wait(_GRACE_SECONDS)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()


def _clean_up(owner: int, stop: Callable[[], Any], copy: str, root: str, hidden: list[str]) -> None:
    """Bring back the candidate's new files, and remove its copy of the working folder.

    This runs only at exit, when those files can no longer mislead the evaluator.
    """
    if os.getpid() != owner:
        return
    stop()
    try:
        mirror.keep_new_files(copy, root, hidden)
    finally:
        shutil.rmtree(os.path.dirname(copy), ignore_errors=True)
