"""This module holds the one exception that `kapso_referee` raises to evaluators."""


class CandidateError(Exception):
    """The candidate raised, died or cannot be loaded. Its own message goes only to the log."""

    __module__ = "kapso_referee"  # Tracebacks show the public name.
