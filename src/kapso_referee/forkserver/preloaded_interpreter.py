"""This module preloads the libraries, and makes sure that a fork behaves as a new process would."""

from __future__ import annotations

import _socket
import ctypes
import gc
import os
import struct
import sys
from posix import _exit  # The guard wraps the one in `os`.

import kapso_referee.guard.patches  # noqa: F401 - Each fork needs it.
from kapso_referee import confine
from kapso_referee.guard.guard_state import ENGINE_LOG, GuardState

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_STREAMS = struct.Struct("3i")
_MAX_REQUEST_BYTES = 1 << 17
_CHOSEN_SEEDS = 2**32  # A larger one came from the system.
_PREFORK = "kapso_referee.forkserver.prefork"
_CLEARED = ("__main__", "sys", "builtins")


class _ExitCleanup:
    """An object that frees the project's variables as Python ends, which flushes their open files.

    A library that is not torn down could otherwise keep them alive, through any function it was
    given.
    """

    def __init__(self, modules: list[object]) -> None:
        self._spaces = [vars(module) for module in modules]
        self._streams = (sys.__stdout__, sys.__stderr__)

    def __del__(self) -> None:
        for space in self._spaces:
            while space:
                space.popitem()  # The newest first, so a finaliser still finds the imports.
        for stream in self._streams:
            if stream and not stream.closed:
                stream.flush()


def _is_the_projects(module: object) -> bool:
    file = vars(module).get("__file__") if issubclass(type(module), type(sys)) else None
    return isinstance(file, str) and not file.startswith((sys.prefix, sys.base_prefix))


class PreloadedInterpreter:
    """The process that holds the libraries and forks. It never runs the project's code."""

    def __init__(self, state: GuardState) -> None:
        self._state = state
        names = os.environ.pop("KAPSO_GUARD_PRELOAD").split()
        self._hosts_candidates = "kapso_referee.launcher" in names
        if self._hosts_candidates:
            names.append(_PREFORK)
        self._libraries = PreloadedLibraries(names)
        state.note("drawing", *self._libraries.drawing)
        self._ruleset = None if "unconfined" in state.modes else confine.signal_ruleset()
        self._modules = {name: each for name, each in sys.modules.items() if name not in _CLEARED}
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._modules))

    def skip_library_teardown(self) -> None:
        """Keep Python from tearing the libraries down at exit: that only copies their pages."""
        own = [sys.modules["__main__"], *filter(_is_the_projects, self._state.new_modules())]
        for name in self._modules:
            sys.modules.pop(name, None)
        sys.modules["kapso_referee.exit_cleanup"] = _ExitCleanup(own)  # type: ignore[assignment]

    def serve(self) -> None:
        """Fork for each request on standard input. The call returns only in a fork."""
        channel = _socket.socket(fileno=0)
        buffer, room = bytearray(_MAX_REQUEST_BYTES), _socket.CMSG_SPACE(_STREAMS.size)
        compile("", "", "exec")  # The first call sets up the compiler.
        self._state.trust_what_is_loaded()
        gc.freeze()  # Collecting would copy every page that holds an object.
        channel.send(b"ready")
        while True:
            size, extra, _, _ = channel.recvmsg_into([buffer], room)
            if not size:
                _exit(0)
            streams = _STREAMS.unpack(extra[0][2])
            pid = os.fork()
            if pid == 0:
                channel.detach()
                return self._set_up_fork(streams, bytes(buffer[:size]))
            channel.send(b"%d" % pid)
            for stream in streams:
                os.close(stream)
            channel.send(b"%d" % os.waitpid(pid, 0)[1])

    def _set_up_fork(self, streams: tuple[int, ...], changes: bytes) -> None:
        """Give this fork its own session, streams, variables and random seeds."""
        os.setsid()
        if self._ruleset is not None:  # Or a fork could write to the memory of all later ones.
            confine.enter(self._ruleset)
            os.close(self._ruleset)
        for number, stream in enumerate(streams):
            os.dup2(stream, number)
            os.close(stream)
        os.dup2(2, ENGINE_LOG)
        for change in changes.split(b"\0")[:-1]:
            name, _, value = change.partition(b"=")
            os.environb[name] = value
        if self._hosts_candidates:
            sys.modules[_PREFORK].fork(self._state, self._libraries.reseed)
        self._libraries.reseed()


class CannotFork(Exception):
    """A fork would differ from a new process."""


class PreloadedLibraries:
    """The imported libraries, and their random generators that each fork must seed anew.

    Creating it imports `names`, and raises `CannotFork` if they hold what a fork cannot inherit.
    """

    def __init__(self, names: list[str]) -> None:
        held = _shared_with_forks()
        self._reseeds: list[Callable[[], Any]] = []
        self.drawing: list[str] = []
        """The libraries that drew from `random`. Code that seeds it first would notice that."""
        for name in names:
            if name.startswith("kapso_referee"):
                __import__(name)
        if others := [name for name in names if not name.startswith("kapso_referee")]:
            self._import_watching_random(others)
        self._reseeds += _numpy_reseeds() + _torch_reseeds()
        sys.stdout.flush()
        sys.stderr.flush()
        if extra := _shared_with_forks() - held:
            raise CannotFork(f"a library holds {min(extra)} open")
        if _threads_after_a_fork() > 1:
            raise CannotFork("a library runs threads")

    def reseed(self) -> None:
        """Seed the libraries' unseeded generators anew. `random` does so for its shared one."""
        for reseed in self._reseeds:
            reseed()

    def _import_watching_random(self, names: list[str]) -> None:
        """Import `names`, and note which of them create generators or draw from `random`."""
        import random

        twin, seed = random.Random(), random.Random.seed
        twin.setstate(random.getstate())
        unseeded = {}

        def watched(generator: Any, a: Any = None, version: int = 2) -> None:
            unseeded[id(generator)] = generator.seed if a is None else None
            seed(generator, a, version)

        random.Random.seed = watched  # type: ignore[method-assign,assignment]
        for name in names:
            state = random.getstate()
            __import__(name)
            if random.getstate() != state:
                self.drawing.append(name)
        random.Random.seed = seed  # type: ignore[method-assign]
        self._reseeds += [each.__self__.seed for each in unseeded.values() if each]
        twin.random()  # The first draw renews all 624 words, and the next few hundred only read.
        if self.drawing and random.getstate()[1][:-1] != twin.getstate()[1][:-1]:
            raise CannotFork("a library seeded `random`")


def _numpy_reseeds() -> list[Callable[[], Any]]:
    random = sys.modules.get("numpy.random")
    if random is None:
        return []
    if not hasattr(random, "BitGenerator"):
        raise CannotFork("NumPy is older than 1.19")
    shared = random.mtrand._rand._bit_generator
    if _is_unseeded(shared) and repr(type(shared)(shared._seed_seq).state) != repr(shared.state):
        raise CannotFork("a library used `numpy.random`")
    found = (each for each in gc.get_objects() if issubclass(type(each), random.BitGenerator))
    return [each.__init__ for each in found if _is_unseeded(each)]


def _is_unseeded(generator: Any) -> bool:
    entropy = getattr(generator._seed_seq, "entropy", None)
    return isinstance(entropy, int) and entropy >= _CHOSEN_SEEDS


def _torch_reseeds() -> list[Callable[[], Any]]:
    generator = getattr(sys.modules.get("torch"), "default_generator", None)
    return [generator.seed] if generator and generator.initial_seed() >= _CHOSEN_SEEDS else []


def _shared_with_forks() -> set[str]:
    """Return the open files, such as a GPU's once CUDA has started, and the shared memory."""
    links = [f"/proc/self/fd/{number}" for number in os.listdir("/proc/self/fd")]
    with open("/proc/self/maps", "rb") as maps:
        shared = {os.fsdecode(line.split()[-1]) for line in maps if b" rw-s " in line}
    return shared | {os.readlink(link) for link in links if os.path.lexists(link)}


def _threads_after_a_fork() -> int:
    """Return how many threads run after a fork. The fork would lack all but one.

    OpenBLAS stops its own threads for a fork and starts them on demand, so those do not count.
    """
    pid = os.fork()
    if pid == 0:
        _exit(0)
    os.waitpid(pid, 0)
    return len(os.listdir("/proc/self/task"))
