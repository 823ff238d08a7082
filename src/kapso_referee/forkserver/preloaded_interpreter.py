"""The process that holds the libraries. It never runs the project's code."""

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
from kapso_referee.forkserver.libraries import Libraries

TYPE_CHECKING = False
if TYPE_CHECKING:
    from kapso_referee.guard.guard_state import Scene

_STREAMS = struct.Struct("3i")
_MAX_REQUEST_BYTES = 1 << 17
_ENGINE_LOG = 9
_CLEARED = ("__main__", "sys", "builtins")


class _Farewell:
    """Frees the project's variables as Python ends, which flushes the files that it left open.

    A library that is spared could otherwise keep them alive, through any function it was given.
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


class Origin:
    def __init__(self, scene: Scene) -> None:
        self._scene = scene
        names = os.environ.pop("KAPSO_GUARD_PRELOAD").split()
        self._hosts_candidates = "kapso_referee.launcher" in names
        if self._hosts_candidates:
            names.append("kapso_referee.forkserver.prefork")
        self._libraries = Libraries(names)
        scene.note("drawing", *self._libraries.drawing)
        self._fence = None if "unconfined" in scene.modes else confine.fence()
        self._modules = {name: each for name, each in sys.modules.items() if name not in _CLEARED}
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._modules))

    def spare_libraries(self) -> None:
        """At exit, Python takes every module apart. For ours, that would only copy their pages."""
        own = [sys.modules["__main__"], *filter(_is_the_projects, self._scene.new_modules())]
        for name in self._modules:
            sys.modules.pop(name, None)
        sys.modules["kapso_referee.farewell"] = _Farewell(own)  # type: ignore[assignment]

    def serve(self) -> None:
        channel = _socket.socket(fileno=0)
        buffer, room = bytearray(_MAX_REQUEST_BYTES), _socket.CMSG_SPACE(_STREAMS.size)
        compile("", "", "exec")  # The first call sets up the compiler.
        self._scene.trust_what_is_loaded()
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
                return self._become(streams, bytes(buffer[:size]))
            channel.send(b"%d" % pid)
            for stream in streams:
                os.close(stream)
            channel.send(b"%d" % os.waitpid(pid, 0)[1])

    def _become(self, streams: tuple[int, ...], changes: bytes) -> None:
        os.setsid()
        if self._fence is not None:  # Or one evaluation could change the memory of all later ones.
            confine.enter(self._fence)
            os.close(self._fence)
        for number, stream in enumerate(streams):
            os.dup2(stream, number)
            os.close(stream)
        os.dup2(2, _ENGINE_LOG)
        for change in changes.split(b"\0")[:-1]:
            name, _, value = change.partition(b"=")
            os.environb[name] = value
        if self._hosts_candidates:
            sys.modules["kapso_referee.forkserver.prefork"].fork(
                self._scene, self._libraries.reseed
            )
        self._libraries.reseed()
