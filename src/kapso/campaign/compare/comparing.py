"""`compare` takes a comparison of two revisions from its arguments to its result."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from pygit2 import GitError

from kapso.campaign.compare.request import CompareRequest, read_request
from kapso.campaign.setup.arguments import settings_of
from kapso.compare_options import COMPARE_OPTIONS
from kapso.errors import InputError, KapsoError, OutOfBudget
from kapso.runtime.blocking import run_blocking
from kapso.runtime.process import ProcessRunner

if TYPE_CHECKING:
    from kapso.campaign.compare.findings import CompareResult


def compare(
    base: str,
    head: str | None = None,
    *,
    repo: str | os.PathLike[str] | None = None,
    harness: str | Sequence[str] = (),
    task: str | os.PathLike[str] | bool = True,
    quiet: bool = False,
    **options: Any,
) -> "CompareResult":
    """Measure the git revision `head`, by default the working tree, against the revision `base`.

    `repo` is the project, by default the one around the current folder. It is only read. `harness`
    has globs of further files of the benchmark, of which both sides get the same version. `task`
    names a task file; True reads the project's `kapso.yaml` if it has one, and False none.
    `options` are the other flags of `kapso compare`, such as `bench_command` and `direction`.

    Raises `InputError` for input that cannot work, which includes a `base` that fails.
    """
    if unknown := options.keys() - COMPARE_OPTIONS.keys():
        raise TypeError(f"compare() got an unexpected keyword argument {min(unknown)!r}")
    globs = (harness,) if isinstance(harness, str) else tuple(harness)
    request = read_request(base, head, options, repo=repo, harness=globs, task=task)
    return run_blocking(run_comparison(request, quiet=quiet))


async def run_comparison(request: CompareRequest, *, quiet: bool) -> "CompareResult":
    """Carry out `compare`, for a caller that has an event loop of its own."""
    config = settings_of(request.launch)
    try:
        async with ProcessRunner(config.limits) as runner:
            # Imported only now, so that the runner's own process starts in the meantime.
            from kapso.campaign.compare.judging import judge

            return await judge(request, config, runner, quiet=quiet)
    except OutOfBudget as error:
        raise InputError(f"There is no verdict: {str(error).rstrip('.')}.") from None
    except (OSError, GitError) as error:
        raise KapsoError(
            f"{error}. Put that right. Both sides are copied to the folder that TMPDIR names."
        ) from error
