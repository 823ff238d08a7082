"""This module times a call on the evaluator's clock. `timed_call` is the candidate's half.

A call has three steps: the arguments are copied in, the function runs, and the result is copied
out. The candidate's process could do its work in any of them, so all three are timed, with no gap
between them. A copy is then left out only if it took about as long as the same copy takes here,
where none of the candidate's code runs.
"""

from __future__ import annotations

import gc
import sys
import time
from time import perf_counter

from kapso_referee.candidate_error import CandidateError
from kapso_referee.rpc import BARE, Proxy
from kapso_referee.serialization import decode, encode

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from kapso_referee.rpc import RpcChannel

# A copy's allowance is a multiple of its cost here, plus the pipe's cost for a message and a byte.
_ARGUMENTS_MULTIPLE = 3
_RESULT_MULTIPLE = 8  # Items that lie all over memory, as after sorting, take 6 times as long.
_MESSAGE_SECONDS = 1e-3
_BYTE_SECONDS = 3e-9
# Waiting for a core is excused only so far, since a candidate can keep the cores busy itself.
_BUSY_MULTIPLE = 4
_NOTABLE_SECONDS = 0.01
_TICK = time.get_clock_info("perf_counter").resolution
_cpu_clock = getattr(time, "thread_time", time.process_time)  # macOS has it from Python 3.10.
_REASONS = {
    "slow": "it took far longer than copying alone does",
    "background": "the candidate's other threads or processes ran meanwhile",
    "patched": "the candidate replaced or traced the code that copies",
    "subclass": "the result holds a subclass, whose methods run as it is read",
}
_explained: set[str] = set()


def time_call(function: Any, arguments: Any, keywords: Any) -> tuple[Any, float]:
    """Call `function`, here or behind its proxy, and return its result and its seconds."""
    if not callable(function):
        raise TypeError(
            f"timed() takes a function, not a {type(function).__name__}. "
            "Write timed(solution.solve, problem), and leave the call to it"
        )
    if isinstance(function, Proxy):
        collects = gc.isenabled()
        gc.disable()  # A collection here would be timed, or would widen an allowance.
        try:
            with function._kapso_channel.lock:
                return _time_candidate(function, arguments, keywords)
        finally:
            if collects:
                gc.enable()
    start = perf_counter()
    result = function(*arguments, **keywords)
    return result, max(perf_counter() - start, _TICK)


def _time_candidate(function: Proxy, arguments: Any, keywords: Any) -> tuple[Any, float]:
    channel = function._kapso_channel
    kinds: set[type] = set()
    sent = encode([arguments, keywords], channel.refer, kinds)
    allowed_in = _ARGUMENTS_MULTIPLE * _cpu_seconds(decode, sent, _ignore)[1] + _pipe_seconds(sent)
    channel.request("timed_prepare", function, sorted({kind.__module__ for kind in kinds}))
    copy_in = _CopyTimer(channel)
    channel.request("timed_load", sent)
    copy_in.read_load()
    start = perf_counter()
    channel.request(BARE)
    end = perf_counter()
    copy_out = _CopyTimer(channel, end)
    received = channel.request("timed_dump")
    copy_out.read_load()
    copied = perf_counter()
    doubt = channel.request("timed_finish")

    result = _plain_result(received)
    # The size of the candidate's own message is not used, since it could be padded.
    again, cost = _cpu_seconds(encode, result, _ignore)
    allowed_out = _RESULT_MULTIPLE * cost + _pipe_seconds(again)
    copying = copy_in.charge(start, allowed_in) + copy_out.charge(copied, allowed_out)
    if doubt is not None:
        copying = (start - copy_in.start) + (copied - end)
    if copying > max(0.1 * (end - start), _NOTABLE_SECONDS):
        _explain(doubt if isinstance(doubt, str) and doubt in _REASONS else "slow")
    return result, max(end - start, _TICK) + copying


class _CopyTimer:
    """The time of one copy, and how much of it the two processes spent waiting for a core."""

    def __init__(self, channel: RpcChannel, start: float | None = None) -> None:
        self.start = perf_counter() if start is None else start
        self._tasks = (str(channel.peer), "thread-self")
        self._before = self._after = [_scheduled(task) for task in self._tasks]

    def read_load(self) -> None:
        """Read what the kernel has counted. Call this when the copy is done."""
        self._after = [_scheduled(task) for task in self._tasks]

    def charge(self, end: float, allowance: float) -> float:
        """Return 0 if the copy kept to `allowance`, and otherwise all the seconds that it took."""
        elapsed = end - self.start
        ran = self._after[0][0] - self._before[0][0]
        waited = sum(after[1] - before[1] for before, after in zip(self._before, self._after))
        is_plausible = max(ran, elapsed - waited, elapsed / _BUSY_MULTIPLE) <= allowance
        return 0.0 if is_plausible else elapsed


def _scheduled(task: str) -> tuple[float, float]:
    """Return the seconds that a thread has run, and has waited for a core. Only Linux tells."""
    try:
        with open(f"/proc/{task}/schedstat", "rb", buffering=0) as file:
            ran, waited, _ = file.read(100).split()
    except (OSError, ValueError):
        return 0.0, 0.0
    return int(ran) / 1e9, int(waited) / 1e9


def _pipe_seconds(parts: list[bytes]) -> float:
    return _MESSAGE_SECONDS + _BYTE_SECONDS * sum(map(len, parts))


def _cpu_seconds(function: Callable[..., Any], *arguments: Any) -> tuple[Any, float]:
    """Return a call's result and its CPU time, which a candidate cannot stretch by being busy."""
    start = _cpu_clock()
    result = function(*arguments)
    return result, _cpu_clock() - start


def _ignore(_: Any) -> None:
    return None


def _plain_result(parts: Any) -> Any:
    """Decode the result, and refuse one that leaves an object in the candidate's process."""
    references: list[Any] = []
    try:
        result = decode(parts, references.append)
    except Exception:  # noqa: BLE001 - its text could quote the candidate
        raise CandidateError("the candidate sent something that is not plain data") from None
    if references:
        raise CandidateError(
            "a timed call must return plain data, such as numbers, lists, dicts or NumPy arrays. "
            "A generator or another object could put off its work until it is read"
        )
    return result


def _explain(reason: str) -> None:
    """Say in the log, once for each reason, why a copy was counted."""
    if reason not in _explained:
        _explained.add(reason)
        print(f"kapso_referee: copying was timed too, since {_REASONS[reason]}", file=sys.stderr)
