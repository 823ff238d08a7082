"""This module picks the options of a campaign that `kapso compare` takes too."""

from dataclasses import replace

from kapso.evolve_options import options_of

_GROUPS = ("Scoring", "Sandbox")
_ONLY_FOR_A_SEARCH = ("screen_command", "holdout_dir", "target")
_OTHERS = {
    "goal": "What counts as better. A target in it is ignored.",
    "goal_file": None,
    "data_dir": None,
    "link": None,
    "editable": "These files are the code to compare, and no part of the benchmark.",
    "config": None,
    "max_evaluations": "The most runs of both sides together.",
    "time_budget_minutes": "The most time to take.",
    "cost_budget": "The most dollars that evaluations may report as cost_usd.",
}
"""Options of other groups, each with its help where a campaign's would mislead."""

COMPARE_OPTIONS = {
    name: replace(option, help=_OTHERS.get(name) or option.help)
    for name, option in options_of("task_file").items()
    if name in _OTHERS or (option.group in _GROUPS and name not in _ONLY_FOR_A_SEARCH)
}
