"""This package lets an evaluator call the code under test in a separate, confined process.

    from kapso_referee import candidate, timed

    solution = candidate("solution.py")
    answer = solution.solve(problem)
    answer, seconds = timed(solution.solve, problem)

This package runs in the project's Python, so it uses only the standard library of Python 3.8.
"""

from __future__ import annotations

from kapso_referee.candidate_error import CandidateError

TYPE_CHECKING = False  # Importing `typing` would slow every evaluation.
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable
    from os import PathLike
    from typing import Any

__all__ = ["CandidateError", "candidate", "timed"]


def candidate(
    module: str | PathLike[str],
    *,
    hide: Iterable[str | PathLike[str]] = (),
    write: Iterable[str | PathLike[str]] = (),
) -> Any:
    """Load a file or a dotted module in a new process, and return a proxy for it.

    Plain data is copied across; any other object stays there, behind another proxy. The process
    cannot read the evaluator's files or `hide`, and writes only to its own copy of the working
    folder and to the folders in `write`. Raises CandidateError if the module does not load.
    """
    from kapso_referee.launcher import load

    return load(str(module), [str(path) for path in hide], [str(path) for path in write])


def timed(function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> tuple[Any, float]:
    """Call `function`, and return its result and the seconds that it took, which are above 0.

    For a function of a `candidate()`, copying the arguments and the result is left out, unless
    the candidate may have worked meanwhile. Its result must be plain data, or CandidateError is
    raised. Any other function is simply called, with the arguments themselves.
    """
    from kapso_referee.timing import time_call

    return time_call(function, arguments, keywords)
