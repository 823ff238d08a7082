"""This module carries calls between the evaluator's process and the candidate's, over two pipes."""

from __future__ import annotations

import builtins
import os
import sys
from _thread import RLock
from array import array

from kapso_referee.candidate_error import CandidateError
from kapso_referee.serialization import decode, encode

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

# Raised to end a loop or to answer hasattr, so not worth a traceback in the log.
_ROUTINE = {"__next__": StopIteration, "getattr": AttributeError}
BARE = "bare"
"""The operation whose request and answer are empty messages, which take no time to encode."""


class RpcChannel:
    """One end of the channel. The other end may ask only for `operations`, on what it was sent."""

    def __init__(self, read: int, write: int, operations: dict[str, Callable[..., Any]]) -> None:
        self._incoming = os.fdopen(read, "rb")
        self._outgoing = os.fdopen(write, "wb")
        self._operations = operations
        self.lock = RLock()
        """Hold this to keep other threads from coming between several requests."""
        self.peer = 0
        """The id of the process at the other end, where it is known."""
        self._process = os.getpid()
        self._objects: dict[int, Any] = {}
        """The objects for which the other end holds proxies, by number."""
        self._last_number = 0
        self._in_sync = True
        self.released: list[int] = []
        """The numbers of collected proxies, which go out with the next message."""

    def request(self, operation: str, *arguments: Any) -> Any:
        """Have the other end run `operation`, and return its result.

        Raises CandidateError if the operation raises or the other process ends.
        """
        if os.getpid() != self._process:
            raise RuntimeError("call candidate() in the process that uses it, after the fork")
        with self.lock:
            if not self._in_sync:
                raise CandidateError("an earlier call to the candidate never finished")
            message = [] if operation == BARE else self._encode(operation, arguments)
            try:
                self._send(message)
                outcome, content = self.serve()
            except BaseException:
                self._in_sync = False
                raise
        if outcome == "raised":
            raise self._error(content)
        return content

    def serve(self) -> tuple[str, Any]:
        """Answer requests until the answer to one of ours arrives, and return that."""
        while True:
            kind, content = self._receive()
            if kind in ("returned", "raised"):
                return kind, content
            self._send(self._answer(kind, content))

    def closer(self) -> Callable[[], None]:
        """Return a function that closes the pipes, and does not keep this object alive."""
        incoming, outgoing = self._incoming, self._outgoing

        def close() -> None:
            outgoing.raw.close()  # Whatever is still buffered has no reader.
            incoming.raw.close()

        return close

    def refer(self, value: Any) -> Any:
        """Return the reference that is sent in place of `value`, which is not plain data."""
        if isinstance(value, Proxy) and value._kapso_channel is self:
            return ["yours", value._kapso_number]
        self._last_number += 1
        self._objects[self._last_number] = value
        return ["mine", self._last_number]

    def resolve(self, reference: Any) -> Any:
        """Return our own object, or a proxy for theirs, that `reference` stands for."""
        owner, number = reference
        return self._objects[number] if owner == "yours" else Proxy(self, int(number))

    def _answer(self, operation: str, arguments: Any) -> list[bytes]:
        try:
            result = self._operations[operation](*arguments)
            return [] if operation == BARE else self._encode("returned", result)
        except Exception as error:  # noqa: BLE001 - it is raised again at the other end
            if not isinstance(error, _ROUTINE.get(operation, ())):
                sys.excepthook(type(error), error, error.__traceback__)
            known = next(kind for kind in type(error).__mro__ if kind.__module__ == "builtins")
            return self._encode("raised", known.__name__)

    def _encode(self, kind: str, content: Any) -> list[bytes]:
        released = [self.released.pop() for _ in range(len(self.released))]
        return encode([kind, content, released], self.refer)

    def _send(self, parts: list[bytes]) -> None:
        try:
            self._outgoing.writelines([array("Q", [len(parts), *map(len, parts)]), *parts])
            self._outgoing.flush()
        except BrokenPipeError:
            raise CandidateError("the candidate's process has ended") from None

    def _receive(self) -> tuple[str, Any]:
        (count,) = array("Q", self._read(8))
        if not count:
            return (BARE, ()) if BARE in self._operations else ("returned", None)
        parts = [self._read(size) for size in array("Q", self._read(8 * count))]
        try:
            kind, content, released = decode(parts, self.resolve)
            for number in released:
                self._objects.pop(number, None)
            if kind not in ("returned", "raised", *self._operations):
                raise ValueError(kind)
        except Exception:  # noqa: BLE001 - its text could quote the candidate
            raise CandidateError("the candidate sent something that is not plain data") from None
        return kind, content

    def _read(self, size: int) -> bytes:
        content = self._incoming.read(size)
        if len(content) < size:
            raise CandidateError("the candidate's process ended during a call")
        return content

    @staticmethod
    def _error(name: Any) -> CandidateError:
        """Return an error that is also of the built-in class `name`, so `except` clauses work."""
        kind = getattr(builtins, name, None) if isinstance(name, str) else None
        if not (isinstance(kind, type) and issubclass(kind, Exception)) or "Group" in name:
            kind = Exception
        if issubclass(kind, UnicodeError):
            kind = UnicodeError  # Its subclasses take other arguments.
        both: type[CandidateError] = type("CandidateError", (CandidateError, kind), {})
        return both(f"the candidate raised {kind.__name__}; its traceback is in the log")


class Proxy:
    """A stand-in for an object in the other process. It equals nothing, and its text is fixed."""

    __slots__ = ("__dict__", "_kapso_channel", "_kapso_number")
    _kapso_channel: RpcChannel
    _kapso_number: int

    def __init__(self, channel: RpcChannel, number: int) -> None:
        object.__setattr__(self, "_kapso_channel", channel)
        object.__setattr__(self, "_kapso_number", number)

    def __getattr__(self, name: str) -> Any:
        # NumPy and others probe for hooks such as __array_interface__, which holds an address.
        if name.startswith(("__", "_kapso_")) and name not in ("__name__", "__all__"):
            raise AttributeError(name)
        value, is_function = self._kapso_channel.request("getattr", self, name)
        if is_function:
            self.__dict__[name] = value  # Saves a round trip on each call.
        return value

    def __setattr__(self, name: str, value: Any) -> None:
        self.__dict__.pop(name, None)
        self._kapso_channel.request("setattr", self, name, value)

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        return self._kapso_channel.request("call", self, arguments, keywords)

    def __getitem__(self, key: Any) -> Any:
        return self._kapso_channel.request("__getitem__", self, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        self._kapso_channel.request("__setitem__", self, key, value)

    def __contains__(self, item: Any) -> Any:
        return self._kapso_channel.request("__contains__", self, item)

    def __len__(self) -> Any:
        return self._kapso_channel.request("__len__", self)

    def __iter__(self) -> Any:
        return self._kapso_channel.request("__iter__", self)

    def __next__(self) -> Any:
        return self._kapso_channel.request("__next__", self)

    def __bool__(self) -> bool:
        return True

    def __eq__(self, other: object) -> bool:
        return False

    __hash__ = object.__hash__

    def __repr__(self) -> str:
        return "<object of the candidate>"

    def __reduce__(self) -> Any:
        raise TypeError("an object in the candidate's process cannot be copied or pickled")

    def __del__(self) -> None:
        self._kapso_channel.released.append(self._kapso_number)


def call(function: Any, arguments: Any, keywords: Any) -> Any:
    """Call `function`. This is the operation behind calling a proxy."""
    return function(*arguments, **keywords)
