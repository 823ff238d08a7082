"""These errors are meant for users to read. Each message names the cause and the remedy."""


class KapsoError(Exception):
    """A failure that the command line prints as one message, without a traceback."""

    exit_status = 1


class InputError(KapsoError, ValueError):
    """An argument, a file or a setting that Kapso cannot work with."""

    exit_status = 2


class AgentUnavailable(KapsoError):
    """The agent cannot work until the user acts: a wrong key, a missing program or model."""


class AgentFailed(KapsoError):
    """The agent ran but made nothing usable. This fails one experiment."""


class AgentCrashed(AgentFailed):
    """The agent broke down. Three in a row stop the campaign."""


class OutOfBudget(KapsoError):
    """The budget does not cover another evaluation or model call."""


class IterationEvaluationError(KapsoError):
    """The user's `iteration_evaluator` failed under the `raise` policy."""
