"""This package reads named workloads from the output of benchmark tools.

Such a tool repeats each workload for a fixed duration, so timing the tool itself says nothing.
"""

from kapso.scoring.suites.known_tools import tool_in
from kapso.scoring.suites.run_output import read_suite
from kapso.scoring.suites.workloads import Suite, UnreadableSuite

__all__ = ["Suite", "UnreadableSuite", "read_suite", "tool_in"]
